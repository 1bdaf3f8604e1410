"""Plane ops cover the active units, and combine them in the stated order.

The cubes here end in a partial plane, and each plane has its own pattern of active units.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cubec.target.device import TypeUsage
from cubec.tools.conformance.elements import (
    BYTE_FLOATS,
    FLOATS,
    INTEGERS,
    PACKED,
    Values,
    bits_of,
    blank,
    dtype,
    float_edges,
    noise,
    spell,
    spread,
    wrap,
)
from cubec.tools.conformance.meanings import compute
from cubec.tools.conformance.rounding import round_doubles
from cubec.tools.conformance.suite import case
from cubec.tools.conformance.trial import Trial, fill

_CUBES = 6
_COMBINE = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_SCANS = ("inclusive_sum", "exclusive_sum", "inclusive_prod", "exclusive_prod")
_ARITHMETIC = (*_COMBINE, *_SCANS)
_EXCHANGES = {
    "broadcast": lambda lane, i: i,
    "shuffle": lambda lane, i: i,
    "shuffle_xor": lambda lane, i: lane ^ i,
    "shuffle_up": lambda lane, i: lane - i,
    "shuffle_down": lambda lane, i: lane + i,
}


# A masked store takes long to compile, so the rows take turns at one.
_ROWS = """
  for %row in range($rows) {
    %result: var<$T> = alloc $zero
    switch %row {
      $cases
    }
    %at = fma %row, $units, %i; %value = load %result; store %out$n[%at], %value inbounds
  }"""
_ROW = "case $row { %given = $op; %value: $T = cast %given; store %result, %value }"


class _Output(NamedTuple):
    element: str
    lanes: int
    rows: Sequence[str]
    """Each is an op with its operands."""


class _PlaneLaunch:
    """The expected values are worked out with one row for each plane, and one column for each lane."""

    def __init__(self, trial: Trial, size: int, divergent: bool) -> None:
        trial.require_features("plane.ops", *["plane.non_uniform_control_flow"] * divergent)
        trial.require_plane_dim(size)
        self.trial, self.size, self.divergent = trial, size, divergent
        self.units = 3 * size - size * 3 // 8
        self.lane = np.tile(np.arange(size), (3 * _CUBES, 1))
        self.exists = np.tile(np.arange(3 * size) < self.units, _CUBES).reshape(-1, size)
        self.active = self.exists & _patterns(size) if divergent else self.exists

    def run(self, inputs: Sequence[tuple[str, Values]], outputs: Sequence[_Output]) -> list[Values]:
        """Input n is `%xn`. Gives each output's rows, with the items of the active units."""
        takes = self.active[self.exists]
        parameters = [f"%in{n}: buffer<{ty}>" for n, (ty, _) in enumerate(inputs)]
        loads = "; ".join(f"%x{n} = load %in{n}[%i] inbounds" for n in range(len(inputs)))
        body, blanks = "", []
        for n, (element, lanes, rows) in enumerate(outputs):
            ty = spell(element, lanes)
            parameters.append(f"%out{n}: mut buffer<{ty}>")
            blanks.append(blank(element, len(rows), len(takes), lanes))
            cases = "\n".join(fill(_ROW, row=row, op=op, T=ty) for row, op in enumerate(rows))
            body += fill(
                _ROWS,
                n=n,
                T=ty,
                zero="false" if element == "bool" else 0,
                rows=len(rows),
                units=len(takes),
                cases=cases,
            )
        if self.divergent:
            body = f"%takes = load %active[%i] inbounds; if %takes {{ {body} }}"
        head = (
            f"(%active: buffer<bool>, {', '.join(parameters)}) cube_dim({self.units}) plane_dim({self.size})"
        )
        text = f"kernel @plane{head} {{ %i = absolute_pos; {loads}\n{body} }}"
        arrays = self.trial.run(text, _CUBES, takes, *(values[self.exists] for _, values in inputs), *blanks)
        results = arrays[-len(outputs) :]
        for result, output in zip(results, outputs, strict=True):
            self.trial.expect(
                f"inactive units in planes of {self.size}", result[:, ~takes], blank(output.element, 1)
            )
        return [result[:, takes] for result in results]

    def expect(self, label: str, got: Values, expected: Values, *operands: Values) -> None:
        """A failure shows the unit's lane, the active lanes, and then the operands."""
        ballots = np.broadcast_to(_ballot(self.active), self.active.shape)
        shown = [each[self.active] for each in (self.lane, np.vectorize(hex)(ballots), *operands)]
        self.trial.expect(
            f"{label} in planes of {self.size}",
            got,
            expected[self.active].reshape(got.shape),
            shown,
            flushable=True,
        )


def _patterns(size: int) -> Values:
    lane = np.arange(size)
    fixed = [lane >= 0, lane % 2 == 1, lane >= 0, lane == size - 1, lane < size // 3, lane > 0, lane < 0]
    fixed += [lane >= size // 2, lane % 8 > 4, lane != 1, lane % 16 == 3]
    chance = noise("u8", 7 * size).reshape(7, size)
    return np.concatenate([fixed, chance < np.arange(60, 256, 28)[:, None]])


def _ballot(truths: Values) -> Values:
    return wrap((sum(1 << int(lane) for lane in np.flatnonzero(row)) for row in truths), "u64")[:, None]


def _merge(
    op: str, element: str, x: Values, has_x: Values, y: Values, has_y: Values
) -> tuple[Values, Values]:
    return np.where(has_x & has_y, compute(op, element, x, y), np.where(has_x, x, y)), has_x | has_y


def _combined(op: str, element: str, x: Values, active: Values) -> Values:
    """`x` has a last axis for the lanes of a vector."""
    lane, size = np.arange(x.shape[1]), x.shape[1]
    kind, _, name = op.rpartition("_")
    present = active[..., None]
    for distance in (1 << step for step in range(size.bit_length() - 1)):
        other = lane - distance if kind else lane ^ distance
        x, present = _merge(
            _COMBINE[name], element, x, present, x[:, other], present[:, other] & (other >= 0)[:, None]
        )
    if kind != "exclusive":
        return x
    below = present[:, lane - 1] & (lane > 0)[:, None]
    return np.where(below, x[:, lane - 1], np.array(name == "prod").astype(x.dtype))


@cache
def _numbers(element: str, size: int, lanes: int, any_order: bool) -> Values:
    count = 3 * _CUBES * size * lanes
    values: Values
    if element not in FLOATS:
        # Even factors would soon leave a product of zero.
        values = noise(element, count) | (np.arange(count) % 13 != 0).astype(dtype(element))
    elif any_order:
        values = np.array([1, -1, 1, 2, -1, 0.5, -1, 1])[noise("u8", count) % 8].astype(dtype(element))
    else:
        values = round_doubles(spread(0.4, 1.7, count) * np.where(noise("bool", count), 1, -1), element)
        last = values[-4 * size * lanes :].reshape(4, -1)
        last[0], last[1], last[2, ::5] = -0.0, np.resize([0.0, -0.0, -0.0], size * lanes), np.nan
        last[3] = np.resize(float_edges(element), size * lanes)
    return values.reshape(-1, size, lanes)


def _check_arithmetic(launch: _PlaneLaunch, element: str, ops: Sequence[str], lanes: int = 1) -> None:
    trial = launch.trial
    trial.require(element, TypeUsage.Arithmetic)
    any_order = trial.is_apple and element in FLOATS
    if any_order:
        trial.note("the operands are exact in any order: Apple leaves the order of plane reductions open")
    x = _numbers(element, launch.size, lanes, any_order)
    (out,) = launch.run(
        [(spell(element, lanes), x)], [_Output(element, lanes, [f"plane_{op} %x0" for op in ops])]
    )
    for op, got in zip(ops, out, strict=True):
        launch.expect(
            f"plane_{op} on {spell(element, lanes)}", got, _combined(op, element, x, launch.active), x
        )


def _small_plane(trial: Trial) -> int:
    """For the cases that vary the type: a CPU's compile time grows with the size of the plane."""
    return min(max(8, trial.properties.hardware.plane_size_min), 64)


@case((*INTEGERS, *FLOATS))
def divergent_arithmetic(trial: Trial, element: str) -> None:
    size = 32 if element in ("i32", "f16", "f32") else _small_plane(trial)
    _check_arithmetic(_PlaneLaunch(trial, size, divergent=True), element, _ARITHMETIC)


@case([("f32", 1), ("i32", 1), ("f32", 4), ("u16", 2)])
def whole_arithmetic(trial: Trial, element: str, lanes: int) -> None:
    ops = _ARITHMETIC if lanes == 1 else ("sum", "max", "exclusive_sum")
    _check_arithmetic(_PlaneLaunch(trial, 32, divergent=False), element, ops, lanes)


@case([1, 2, 4, 8, 16, 64])
def arithmetic_at_plane_dim(trial: Trial, size: int) -> None:
    _check_arithmetic(_PlaneLaunch(trial, size, divergent=True), "f32", ("sum", "min", *_SCANS[:2]))


def _exchanged(launch: _PlaneLaunch, op: str, x: Values, index: Values) -> Values:
    source = _EXCHANGES[op](launch.lane, index.astype(np.int64))
    plane = np.arange(len(x))[:, None]
    found = (source >= 0) & (source < launch.size) & launch.active[plane, source % launch.size]
    moved: Values = x[plane, np.where(found, source, launch.lane)]
    return moved


def _indices(size: int) -> tuple[Values, Values]:
    """One for each unit, and one for each cube. Some name no lane."""
    own = noise("index", 3 * _CUBES * size) % (size + 3)
    own[::17] = 2**31 + 1
    same = np.repeat(wrap([1, size - 1, 0, size + 1, size // 2, 3], "index"), 3 * size)
    return own.reshape(-1, size), same.reshape(-1, size)


@case([(32, "whole"), *((size, "divergent") for size in (1, 2, 4, 8, 16, 32, 64))])
def votes_and_shuffles(trial: Trial, size: int, way: str) -> None:
    launch = _PlaneLaunch(trial, size, way == "divergent")
    own, same = _indices(size)
    x = noise("u64", own.size).reshape(own.shape) >> 32
    truths = noise("u8", own.size).reshape(own.shape) < np.resize([256, 128, 0, 250, 8], (len(own), 1))
    active = launch.active
    shuffles = [(op, "%x3", same) for op in _EXCHANGES] + [(op, "%x2", own) for op in list(_EXCHANGES)[1:]]
    shuffles += [(op, "2", np.full_like(own, 2)) for op in _EXCHANGES]
    rows = {f"plane_{op} %x0, {name}": _exchanged(launch, op, x, index) for op, name, index in shuffles}
    rows |= {
        "plane_all %x1": _ballot(~truths & active) == 0,
        "plane_any %x1": _ballot(truths & active) != 0,
        "plane_ballot %x1": _ballot(truths & active),
        "plane_ballot true": _ballot(active),
        "plane_elect": launch.lane == active.argmax(axis=1)[:, None],
        "plane_sum 1: u32": active.sum(axis=1, keepdims=True),
        "plane_exclusive_sum 1: u32": active.cumsum(axis=1) - 1,
        "plane_dim": np.array(size),
        "plane_pos": np.arange(len(own))[:, None] % 3,
        "unit_pos_plane": launch.lane,
    }
    inputs = [("u32", x.astype(np.uint32)), ("bool", truths), ("index", own), ("index", same)]
    (out,) = launch.run(inputs, [_Output("u64", 1, list(rows))])
    for got, (row, expected) in zip(out, rows.items(), strict=True):
        launch.expect(row, got, np.broadcast_to(expected, own.shape), x, truths, own, same)


_SHUFFLED = {
    "integers": [(element, 1) for element in ("bool", *INTEGERS)],
    "floats": [(element, 1) for element in ("f16", "bf16", "f32", "flex32", "tf32", *BYTE_FLOATS, PACKED)],
    "f64": [("f64", 1)],
    "vectors": [("bool", 4), ("f16", 2), ("f32", 4), ("i64", 2), ("u8", 8)],
}


@case(_SHUFFLED)
def shuffles_keep_bits(trial: Trial, group: str) -> None:
    launch, shapes = _PlaneLaunch(trial, _small_plane(trial), divergent=True), _SHUFFLED[group]
    index = _indices(launch.size)[1]
    ops = ["shuffle_down"] if group == "vectors" else list(_EXCHANGES)
    inputs, outputs = [("index", index)], []
    for n, (element, lanes) in enumerate(shapes):
        trial.require(element)
        inputs.append(
            (spell(element, lanes), noise(element, index.size * lanes).reshape(-1, launch.size, lanes))
        )
        outputs.append(_Output(element, lanes, [f"plane_{op} %x{n + 1}, %x0" for op in ops]))
    for (ty, x), out in zip(inputs[1:], launch.run(inputs, outputs), strict=True):
        for op, got in zip(ops, out, strict=True):
            launch.expect(
                f"plane_{op} on {ty}", bits_of(got), _exchanged(launch, op, bits_of(x), index), index
            )


@case([32, 8])
def who_is_active(trial: Trial, size: int) -> None:
    """Units meet in the same iteration of a loop, and rejoin after each `if`, `switch`, loop and call."""
    launch = _PlaneLaunch(trial, size, divergent=True)
    text = """
    func @mark(%out: mut tensor<u64, 2>, %row: index) {
      %i = absolute_pos; %here = plane_ballot true; store %out[%i, %row], %here inbounds
    }
    func @early(%out: mut tensor<u64, 2>, %leaves: bool) {
      if %leaves { return }
      call @mark(%out, 5)
    }
    kernel @active(%x: buffer<index>, %out: mut tensor<u64, 2>) cube_dim($units) plane_dim($size) {
      %i = absolute_pos; %n = load %x[%i]; %low = lt %n, 3; %bit = and %n, 1; %odd = ne %bit, 0
      if %low { call @mark(%out, 0) } else { call @mark(%out, 0) }
      call @mark(%out, 1)
      switch %n {
        case 0, 5 { call @mark(%out, 2) }
        case 1 { call @mark(%out, 2) }
        default { if %odd { call @mark(%out, 3) } }
      }
      call @mark(%out, 4)
      call @early(%out, %odd)
      call @mark(%out, 6)
      for %k in range(%n) {
        %skips = eq %k, %bit; %stops = eq %k, 4
        if %skips { continue }
        %row = add %k, 12; call @mark(%out, %row)
        if %stops { break }
      }
      call @mark(%out, 7)
      for %k in range(8) {
        %done = eq %k, %n
        if %done { call @mark(%out, 8); break }
      }
      call @mark(%out, 9)
      if %odd { if %low { return } }
      call @mark(%out, 10)
      for %k in range(2) { %quits = eq %n, 6; if %quits { return } }
      call @mark(%out, 11)
    }"""
    n = (noise("index", launch.lane.size) % 8).reshape(-1, size)
    everyone, odd = np.ones_like(n), n % 2
    stays = (odd == 0) | (n >= 3)
    # Units with the same number meet at a mark; those with 0 never reach it.
    groups = [1 + (n < 3), everyone, np.isin(n, (0, 5)) + 2 * (n == 1), np.isin(n, (3, 7)), everyone, 1 - odd]
    groups += [everyone, everyone, n + 1, everyone, stays, stays & (n != 6)]
    groups += [(k < n) & (odd != k) for k in range(5)]
    x, text = n[launch.exists], fill(text, units=launch.units, size=size)
    out = trial.run(text, _CUBES, x, blank("u64", len(x), len(groups)))[1]
    for mark, group in enumerate(groups):
        expected = blank("u64", *n.shape)
        for number in np.unique(group[group != 0]):
            expected = np.where(group == number, _ballot((group == number) & launch.exists), expected)
        trial.expect(f"the active units at mark {mark}", out[:, mark], expected[launch.exists], [x])


@case([32, 4])
def uniform_values(trial: Trial, size: int) -> None:
    """Only the active units need agree, and in the first arm lane 0 is not among them."""
    trial.require_plane_dim(size)
    text = """
    kernel @same(%x: buffer<i64>, %out: mut tensor<i64, 2>) cube_dim($units) plane_dim($size) {
      %i = absolute_pos; %lane = unit_pos_plane; %v = load %x[%i]; %bit = and %lane, 1; %odd = ne %bit, 0
      if %odd {
        %same = plane_uniform %v; store %out[0, %i], %same
      } else {
        %low: i16 = cast %v; %pair = vec 1, %low; %both = plane_uniform %pair
        %second = extract %both, 1; %wide: i64 = cast %second; store %out[0, %i], %wide
      }
      %id = unit_pos; %plane = div %id, $size; %number = plane_uniform %plane
      %truth = eq %plane, 1; %holds = plane_uniform %truth
      if %holds { %marked: i64 = cast %number; store %out[1, %i], %marked }
    }"""
    units = 2 * size + 3
    cube, unit = np.divmod(np.arange(2 * units), units)
    plane, odd = unit // size, unit % 2
    x = np.array(noise("i64", 12))[6 * cube + 2 * plane + odd]
    out = trial.run(fill(text, units=units, size=size), 2, x, blank("i64", 2, len(x)))[1]
    trial.expect("plane_uniform in each arm", out[0], np.where(odd, x, x.astype(np.int16)), [x])
    trial.expect("plane_uniform of a position", out[1], np.where(plane == 1, 1, blank("i64", 1)))
