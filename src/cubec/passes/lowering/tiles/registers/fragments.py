"""A unit's part of a tile. Rearranging it writes no code, and an op on it is a few ops on vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter, word_type
from cubec.passes.lowering.tiles.registers.layouts import BitMap, TileLayout, inverse, move
from cubec.passes.utils.evaluate import evaluate

_MOST_LANES = 16

Held = tuple[Value, int]
"""A lane of a vector, or a scalar and 0."""


class Fragment(NamedTuple):
    layout: TileLayout
    element: t.Element
    held: dict[int, Held]
    """By each of the layout's offsets."""

    def listed(self) -> list[Held]:
        return [self.held[offset] for offset in self.layout.offsets()]

    def moved(self, bits: BitMap) -> Fragment:
        """With its bits renamed."""
        return self.seen_in(self.layout.moved(bits), inverse(bits))

    def seen_in(self, layout: TileLayout, bits: BitMap) -> Fragment:
        """As a tile whose `bits` are at those places in this one, and that repeats along its others."""
        held = {offset: self.held[move(offset, bits)] for offset in layout.offsets()}
        return Fragment(layout, self.element, held)

    def half(self, bit: int, is_upper: bool) -> Fragment:
        """The elements that have that value in a bit of the registers."""
        layout = self.layout.without([bit])
        return Fragment(layout, self.element, {x: self.held[x | is_upper << bit] for x in layout.offsets()})


@lru_cache(maxsize=1024)
def _literal(element: t.Type, value: int) -> Literal:
    """Equal literals are one object, so that equal work is found."""
    return Literal(element, value)


def lanes_in(value: Value) -> list[Held]:
    if isinstance(value, Literal):
        return [(_literal(t.lane_of(value.ty), value.value), 0)] * t.lanes_of(value.ty)
    return [(value, lane) for lane in range(t.lanes_of(value.ty))]


def filled(layout: TileLayout, value: Value) -> Fragment:
    """From a scalar, or a literal of any type."""
    return Fragment(layout, t.element_of(value.ty), dict.fromkeys(layout.offsets(), lanes_in(value)[0]))


def from_vectors(layout: TileLayout, vectors: Sequence[Value]) -> Fragment:
    lanes = [lane for vector in vectors for lane in lanes_in(vector)]
    return Fragment(layout, t.element_of(vectors[0].ty), dict(zip(layout.offsets(), lanes, strict=True)))


def to_vectors(w: CubeWriter, fragment: Fragment, layout: TileLayout) -> list[Value]:
    """In the order of an equal layout's registers."""
    return [pack(w, [fragment.held[offset] for offset in run]) for run in _runs(layout.offsets())]


def _runs(items: list[Any]) -> Iterator[list[Any]]:
    start = 0
    while start < len(items):
        count = min(1 << (len(items) - start).bit_length() - 1, _MOST_LANES)
        yield items[start : start + count]
        start += count


def scalar(w: CubeWriter, held: Held) -> Value:
    value, lane = held
    if not isinstance(value.ty, t.Vector):
        return value
    if isinstance(source := defining_op(value), ops.Vec | ops.Splat):
        return source.args[lane % len(source.args)]
    return w.insert(
        ops.Extract.make((value, _literal(t.INDEX, lane)), (value.ty.element,), None, w.loc)
    ).result


def pack(w: CubeWriter, lanes: Sequence[Held]) -> Value:
    first = lanes[0][0]
    ty = t.with_lanes(t.element_of(first.ty), len(lanes))
    if first.ty == ty and all(held == (first, lane) for lane, held in enumerate(lanes)):
        return first
    scalars = {held: scalar(w, held) for held in dict.fromkeys(lanes)}
    if len(scalars) > 1:
        return w.insert(ops.Vec.make([scalars[held] for held in lanes], (ty,), None, w.loc)).result
    only = scalars[lanes[0]]
    if isinstance(only, Literal):
        return Literal(ty, only.value)
    return only if len(lanes) == 1 else w.op(ops.Splat, only, ty=ty)


def to_words(w: CubeWriter, lanes: Sequence[Held]) -> Value:
    """The bytes that they take in memory."""
    value = pack(w, lanes)
    value = w.cast(value, t.like(value.ty, t.U8)) if t.element_of(value.ty) is t.BOOL else value
    return w.bitcast(value, word_type(w.size_of(value.ty)))


def from_words(w: CubeWriter, words: Value, element: t.Element) -> list[Held]:
    ty = t.with_lanes(element, w.size_of(words.ty) // w.size_of(element))
    return lanes_in(w.cast(w.bitcast(words, t.like(ty, t.U8 if element is t.BOOL else element)), ty))


def apply(
    w: CubeWriter, kind: type[Op], *operands: Fragment, gives: t.Element | None = None, detail: Any = None
) -> Fragment:
    """A lane-wise op, in the first operand's layout. It is written once for elements that repeat."""
    layout, element = operands[0].layout, gives or operands[-1].element
    rows = {offset: tuple(each.held[offset] for each in operands) for offset in layout.offsets()}
    results = {row: _known(w, kind, row, element) for row in dict.fromkeys(rows.values())}
    for run in _runs([row for row, known in results.items() if known is None]):
        args = [pack(w, column) for column in zip(*run, strict=True)]
        value = w.insert(kind.make(args, (t.with_lanes(element, len(run)),), detail, w.loc)).result
        results.update(zip(run, lanes_in(value), strict=True))
    return Fragment(layout, element, {offset: results[row] for offset, row in rows.items()})  # type: ignore[misc]


def _known(w: CubeWriter, kind: type[Op], row: tuple[Held, ...], element: t.Element) -> Held | None:
    """Stacks and slices of tiles are selects and maxima, which vanish here if their axis is in registers."""
    literals = [value for value, _ in row if isinstance(value, Literal)]
    if not literals:
        return None
    if kind is ops.Select and literals[0] is row[0][0]:
        return row[1 if literals[0].value else 2]
    if kind is ops.Maximum and element.kind is t.Kind.UNSIGNED and literals[0].value == 0:
        return row[row[0][0] is literals[0]]
    if len(literals) == len(row) and (value := evaluate(kind.make(literals, (element,)), literals, w.kernel)):
        return lanes_in(value)[0]
    return None


def converted(w: CubeWriter, fragment: Fragment, element: t.Element) -> Fragment:
    if fragment.element is element:
        return fragment
    distinct = list(dict.fromkeys(fragment.listed()))
    is_vectors = len(distinct) % 2 == 0 and all(isinstance(value.ty, t.Vector) for value, _ in distinct)
    if (fragment.element, element) != (t.BF16, t.F32) or not is_vectors:
        return apply(w, ops.Cast, fragment, gives=element)
    # Each half of a word widens with one op.
    results: dict[Held, Held] = {}
    for run in _runs(distinct):
        words = w.term(to_words(w, run))
        for lanes, wide in ((run[::2], words << 16), (run[1::2], words & 0xFFFF0000)):
            results.update(zip(lanes, lanes_in(wide.bitcast(t.F32).value), strict=True))
    return Fragment(fragment.layout, element, {x: results[held] for x, held in fragment.held.items()})


def exchanged(w: CubeWriter, fragment: Fragment, lane_bit: int) -> Fragment:
    """That of the unit whose lane differs in one bit."""
    results: dict[Held, Held] = {}
    for run in _runs(list(dict.fromkeys(fragment.listed()))):
        theirs = w.op(ops.PlaneShuffleXor, pack(w, run), 1 << lane_bit)
        results.update(zip(run, lanes_in(theirs), strict=True))
    return fragment._replace(held={offset: results[held] for offset, held in fragment.held.items()})


def by_unit(w: CubeWriter, unit_bit: int, clear: Fragment, set_: Fragment) -> Fragment:
    """One or the other, as that bit of the unit's number says."""
    return apply(w, ops.Select, filled(clear.layout, w.has_bit(unit_bit).value), set_, clear)


def mapped(w: CubeWriter, call: ops.Call, operands: Sequence[Fragment | Value]) -> list[Fragment]:
    layout = next(each.layout for each in operands if isinstance(each, Fragment))
    results: dict[tuple[Held, ...], Op] = {}
    calls = {}
    for offset in layout.offsets():
        row = tuple(each.held[offset] for each in operands if isinstance(each, Fragment))
        if row not in results:
            args = [scalar(w, x.held[offset]) if isinstance(x, Fragment) else x for x in operands]
            results[row] = w.emit(ops.Call, args, detail=call.detail)
        calls[offset] = results[row]
    return [
        Fragment(layout, t.element_of(ty), {x: (each.outputs[number], 0) for x, each in calls.items()})
        for number, ty in enumerate(call.detail.gives)
    ]


class FragmentVar:
    def __init__(self, w: CubeWriter, first: Fragment, layout: TileLayout, name: str | None = None) -> None:
        self._w, self._layout = w, layout
        self._vars = [w.var(vector, name=name) for vector in to_vectors(w, first, layout)]

    def get(self) -> Fragment:
        return from_vectors(self._layout, [self._w.load(var) for var in self._vars])

    def set(self, fragment: Fragment) -> None:
        for var, vector in zip(self._vars, to_vectors(self._w, fragment, self._layout), strict=True):
            self._w.store(var, vector)
