"""Kernels as people write them in Python: a unit for each item of a grid, with stencils, loops and tiles.

A unit writes only its own items, so long as the sizes fit. The sanitizer weeds out the launches that race.
"""

import math
import re
import runpy
import tempfile
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tests.fuzz.case import Case
from tests.fuzz.launches import Operand, series
from tests.fuzz.numbers import Choices

_CUBE_DIMS = {
    1: [(n,) for n in (1, 4, 8, 8, 16, 24, 32, 32, 33, 64, 64, 100, 128, 256)],
    2: [(16, 16), (24, 3), (32, 8), (8, 8), (8, 4), (4, 4), (16, 2), (5, 7), (64, 1), (1, 16), (32, 2)],
    3: [(8, 4, 2), (4, 4, 4), (16, 2, 2), (5, 3, 3), (32, 1, 2), (8, 8, 1)],
}
_ITEMS = [
    *[("f32", 1), ("i32", 1)] * 4,
    ("f32", 2),
    ("u32", 1),
    ("i64", 1),
    ("f64", 1),
    ("f32", 4),
    ("i32", 2),
]
_CUBES = {1: [1, 2, 3, 5, 9, 20], 2: [1, 2, 3, 3, 5], 3: [1, 2, 2, 3]}
_INTEGERS = ["i32", "i32", "index", "index", "i64", "u32"]


class Axis(NamedTuple):
    """An expression that is meant to lie below another, of the scalars."""

    at: str
    extent: str


def generate(seed, properties):
    rng = Choices(f"algorithms {seed}", properties)
    k = _Kernel(rng, properties)
    _write(k)
    names = [*k.scalars, *k.operands]
    k.order = rng.sample(names, len(names))
    python = k.source()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"fuzz{seed}.py")).write_text(python)
        module = runpy.run_path(str(path))["fuzz"].module(properties)
    # Without the locations, faults and the shrinker refer to the lines of the text.
    source = re.sub(r"(?m) loc\(.*\)|^ +line .*\n", "", str(module))
    source += "".join(f"// {line}\n" for line in python.splitlines()[2:])
    (first, *later), blocks = series(k)
    mode, specialise = rng.choice(["checked", "validate"]), rng.random() < 0.88
    return Case(source, *first, blocks, mode, specialise, tuple(later))


class _Kernel:
    def __init__(self, rng, properties):
        self.rng, self.pick = rng, rng.choice
        self.rank = self.pick([1, 1, 1, 2, 2, 2, 3])
        self.cube_dim = self.pick(_CUBE_DIMS[self.pick([self.rank, self.rank, 1])])
        self.units = math.prod(self.cube_dim)
        self.index_bits = self.pick([32] * 9 + [64])
        self.element, self.lanes = self.pick([each for each in _ITEMS if properties.type_usage(each[0])])
        self.item = self.element if self.lanes == 1 else f"Vec[{self.element}, {self.lanes}]"
        self.tensors, self.twists = self.pick([0, 0, 0.5, 1]), self.pick([0.1, 0.3, 0.6])
        self.integer = self.pick(_INTEGERS)
        self.scalars, self.operands = {}, {}
        """The type and the usual value of each scalar, and an Operand for each array."""
        self.loop_bounds = set()
        """The scalars that would keep a loop going for too long if they were huge."""
        self.order, self.cubes = [], []
        """The parameters, and for each axis an expression for how many cubes would cover the grid."""
        self.own, self.axes, self.lines, self.depth, self.loops = [], [], [], 1, 0
        self._serial = count()

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem):
        return f"{stem}{next(self._serial)}"

    def emit(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    @contextmanager
    def block(self, heading, *axes):
        self.emit(f"{heading}:")
        outer, self.axes = self.axes, [*self.axes, *axes, *axes]
        is_loop = heading.startswith(("for", "while"))
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        yield
        self.depth, self.loops, self.axes = self.depth - 1, self.loops - is_loop, outer

    def scalar(self, stem, value, bounds_a_loop=False):
        name = self.name(stem)
        self.scalars[name] = self.pick([self.integer] * 9 + _INTEGERS), value
        self.loop_bounds |= {name} if bounds_a_loop else set()
        return name

    def access(self, stem, axes, element=None):
        """An item of a new or an earlier array of that shape. The stem tells what the array is for."""
        extents = tuple(axis.extent for axis in axes)
        alike = [name for name, each in self.operands.items() if (name[0], each.extents) == (stem, extents)]
        if alike and self.chance(0.7):
            name = self.pick(alike)
        else:
            name, lanes = self.name(stem), 1 if element else self.lanes
            if not element and lanes == 1 and stem == "x" and self.chance(0.1):
                element = self.pick(["u8", "i16"])
            self.operands[name] = Operand(element or self.element, lanes, extents, self.chance(self.tensors))
        subscript = ", ".join(axis.at for axis in axes)
        if not self.operands[name].is_tensor:
            subscript = axes[0].at
            for at, extent in axes[1:]:
                subscript = self.pick(
                    [f"({subscript}) * ({extent}) + ({at})"] * 3 + [f"({at}) + ({extent}) * ({subscript})"]
                )
        return f"{name}{'.padded' * self.chance(0.05)}[{subscript}]"

    def source(self):
        types = {name: ty for name, (ty, _) in self.scalars.items()}
        for name, each in self.operands.items():
            item = self.item if each.lanes > 1 else each.element
            item = f"Atomic[{item}]" if name[0] == "a" else item
            container = f"Tensor[{item}, {len(each.extents)}]" if each.is_tensor else f"Buffer[{item}]"
            types[name] = "Mut" * (name[0] in "ay") + container
            if self.chance(0.06):
                qualifier = self.pick(["NoAlias", "Contiguous" if each.is_tensor else "Aligned"])
                types[name] = f"{qualifier}[{types[name]}]"
        parameters = [f"{name}: {types[name]}" for name in self.order]
        head = f"@cubec.kernel(cube_dim={self.cube_dim}, index={self.index_bits})"
        lines = ["import cubec", "from cubec.lang import *", head, f"def fuzz({', '.join(parameters)}):"]
        return "\n".join([*lines, *self.lines, ""])


# The grid


def _write(k):
    dims = (*k.cube_dim, 1, 1)[: k.rank]
    is_flat = len(k.cube_dim) < k.rank or k.rank == 1
    for dim in (
        [k.pick([3, 7, 8, 16, 20, 33][: 12 // k.rank]) for _ in dims] if is_flat and k.rank > 1 else dims
    ):
        size = dim * k.pick(_CUBES[k.rank])
        k.own.insert(0, Axis(k.name("i"), k.scalar("n", max(size + k.pick([0, 0, 0, -1, -3, 1, 5]), 1))))
    k.emit(f"acc = {k.item}({', '.join(['1'] * k.lanes)})")
    with ExitStack() as stack:
        tests = _flat_grid(k, stack) if is_flat else _grid(k)
        k.axes = [*k.own]
        while not k.loops and k.chance(0.22):
            k.pick([_tile, _tile, _tree])(k)
        _guard(k, tests, stack)
        for _ in range(k.pick([1, 1, 2, 2, 3])):
            _statement(k)
        k.emit(f"{k.access('y', k.own)} {k.pick(['=', '=', '+='])} acc")


def _position(k, axis):
    written_out = f"cube_pos_{axis}() * cube_dim_{axis}() + unit_pos_{axis}()"
    position = k.pick(
        [f"absolute_pos_{axis}()", written_out, *["absolute_pos()"] * 2 * (len(k.cube_dim) == 1)]
    )
    return k.pick([position] * 4 + [f"i32({position})", f"i64({position})"])


def _grid(k):
    for axis, (at, extent), dim in zip("xyz", k.own[::-1], k.cube_dim, strict=False):
        k.emit(f"{at} = {_position(k, axis)}")
        k.cubes.append(f"-(-{extent} // {dim})")
    return [_below(k, place) for place in range(k.rank)]


def _flat_grid(k, stack):
    extents = [axis.extent for axis in k.own]
    total, flat = " * ".join(extents), k.own[0].at if k.rank == 1 else "flat"
    form = k.pick(["one"] * 5 + ["while", "for", "rows" if k.rank == 2 else "several"])
    k.cubes.append(f"-(-{total} // {k.units * (1 if form == 'one' else 3)})")
    k.loop_bounds |= set() if form in ("one", "several") else set(extents)
    test = _below(k, 0) if k.rank == 1 else f"flat < {total}"
    stride = k.pick(["cube_count() * cube_dim()", "cube_count_x() * cube_dim_x()"])
    if form == "rows":
        k.cubes[0] = extents[0]
        k.emit(f"{k.own[0].at} = cube_pos()")
        stack.enter_context(k.block(f"for {k.own[1].at} in range(unit_pos(), {extents[1]}, {k.units})"))
        return [_below(k, 0)]
    if form == "for":
        stack.enter_context(k.block(f"for {flat} in range({_position(k, 'x')}, {total}, {stride})"))
    elif form == "several":
        stack.enter_context(k.block("for part in range(3)"))
        coalesced = f"(cube_pos() * 3 + part) * {k.units} + unit_pos()"
        k.emit(f"{flat} = {k.pick([coalesced, 'absolute_pos() * 3 + part'])}")
    else:
        k.emit(f"{flat} = {_position(k, 'x')}")
    if form == "while":
        stack.enter_context(k.block(f"while {test}"))
        stack.callback(k.emit, f"{flat} += {stride}")
    for place, (at, extent) in enumerate(k.own if k.rank > 1 else ()):
        inner = " * ".join(extents[place + 1 :])
        k.emit(f"{at} = flat{f' // ({inner})' * bool(inner)}{f' % {extent}' * bool(place)}")
    return [] if form in ("for", "while") else [test]


def _below(k, place):
    at, extent = k.own[place]
    name = k.access("y", k.own).partition("[")[0].removesuffix(".padded")
    if k.chance(0.4) and (k.operands[name].is_tensor or k.rank == 1):
        extent = f"{name}.shape[{place}]" if k.operands[name].is_tensor else f"len({name})"
    if k.chance(0.12):
        return k.pick([f"0 < {at} < {extent} - 1", f"{at} + 1 < {extent}", f"1 <= {at} <= {extent} - 1"])
    return f"{at} < {extent}"


def _guard(k, tests, stack):
    form = k.pick(["and", "and", "nested", "flag", *["return"] * 3 * (not k.loops)])
    if not tests or k.chance(0.06):
        return
    if form == "return":
        opposites = [test.replace(" < ", " >= ") if test.count("<") == 1 else f"not {test}" for test in tests]
        k.emit(f"if {' or '.join(opposites)}: return", *["sync_cube()"] * k.chance(0.1))
    elif form == "flag":
        k.emit(f"inside = {k.pick([' and ', ' & ']).join(f'({test})' for test in tests)}")
        stack.enter_context(k.block("if inside"))
    else:
        for test in tests if form == "nested" else [" and ".join(tests)]:
            stack.enter_context(k.block(f"if {test}"))


# Expressions


def _moved(k, axis):
    """Another place on the axis, which may well lie outside it."""
    at, n = axis
    if k.chance(0.12):
        return Axis(k.access("g", [axis], k.pick(["i32", "u32", "i64"])), n)
    if k.chance(0.15):
        factor, offset = k.pick([2, 3, 4]), k.pick([0, 1, 2])
        return k.pick(
            [Axis(f"({at}) * {factor} + {offset}", f"({n}) * {factor}"), Axis(f"{at} + {offset}", f"{n} + 2")]
        )
    by = k.pick(["1", "1", "2", k.pick(k.axes).at, None]) or k.scalar("s", k.pick([0, 1, 2, 3]))
    near, size = f"{at} {k.pick('+-')} {by}", k.pick([3, 8, 16, 32, 64])
    forms = [
        *(near, f"min(max({near}, 0), {n} - 1)", f"max({at} - {by}, 0)", f"min({at} + {by}, {n} - 1)"),
        *(f"({near}) % ({n})", f"({near} + {n}) % ({n})", f"({near}) & ({n} - 1)", f"{n} - 1 - ({at})"),
        *(f"({at}) // {by}", f"({at}) >> 1", f"({at}) ^ 1", f"({at}) * {by}", f"abs({near})"),
        *(f"({at} - 1 if {at} > 0 else {n} - 1)", f"({at} + 1 if {at} + 1 < {n} else 0)"),
        *(f"({at}) // {size}", f"({at}) % {size}", f"({at}) // {size} * {size}", f"({at}) ^ {size}"),
        *(f"i32({near})", f"index({near})", f"u8({near})"),
    ]
    return Axis(k.pick(forms), n)


def _read(k, *wanted):
    axes = [*wanted, *(k.pick(k.axes) for _ in range(k.pick([0, 1, 1] if wanted else [1, 1, 2])))]
    axes = k.own if not wanted and k.chance(0.4) else k.rng.sample(axes, len(axes))
    item = k.access("x", [_moved(k, axis) if k.chance(k.twists) else axis for axis in axes])
    return item if k.lanes > 1 else f"{k.element}({item})"


def _mix(k, value):
    k.emit(k.pick([f"acc += {value}", f"acc = acc * 3 + {value}", f"acc = {value} - acc"]))


def _condition(k):
    at, extent = k.pick(k.axes)
    moved = _moved(k, Axis(at, extent)).at
    simple = [f"{at} > 0", f"{at} % 2 == 0", f"{at} != {extent} - 1", f"{moved} < {extent}", f"{at} == 0"]
    test = k.pick([*simple, f"{at} <= {k.pick(k.axes).at}", f"{'acc[0]' if k.lanes > 1 else 'acc'} > 40"])
    return f"{test} {k.pick(['and', 'or'])} {_condition(k)}" if k.chance(0.25) else test


# Statements


def _statement(k):
    plain = [
        _neighbour,
        _neighbour,
        _update,
        _update,
        _atomic,
        _count,
        _record,
        _record,
        lambda k: _mix(k, _read(k)),
    ]
    plain += [_exchange] * k.chance(0.3)
    nested = [_branch, _local, _walk, _search, *[_loop] * 5] * (k.loops < 2 and k.depth < 6)
    k.pick(plain + nested)(k)


def _neighbour(k):
    axes, near = list(k.own if k.chance(0.6) else [k.pick(k.axes)]), k.name("j")
    place = k.rng.randrange(len(axes))
    at, extent = _moved(k, axes[place])
    k.emit(f"{near} = {at}")
    axes[place] = Axis(near, extent)
    if k.chance(0.3):
        k.emit(f"if {near} < 0: {near} {k.pick(['= 0', f'+= {extent}', f'= -{near}'])}")
        k.emit(f"if {near} >= {extent}: {near} {k.pick([f'= {extent} - 1', f'-= {extent}'])}")
        _mix(k, _read(k, *axes))
        return
    tests = [f"0 <= {near} < {extent}", f"{near} >= 0 and {near} < {extent}", f"0 <= {near} <= {extent}"]
    with k.block(f"if {k.pick([*tests, f'{near} < {extent}', f'{near} >= 0'])}", axes[place]):
        _mix(k, _read(k, *axes) if len(axes) < 3 else k.access("x", axes))


def _update(k):
    """The arrays `y` and `o` are touched at the unit's own items only, so they may be the same."""
    for _ in range(k.pick([1, 2, 3])):
        if k.chance(0.4):
            _mix(k, k.access(k.pick("yo"), k.own))
        else:
            value = k.pick(["acc", k.access("o", k.own)]) if k.chance(0.5) else _read(k, k.axes[-1])
            k.emit(f"{k.access('y', k.own)} {k.pick(['+=', '+=', '='])} {value}")


def _record(k):
    """Neighbouring items for each unit, as of a struct in an array of them."""
    size = k.pick([2, 3, 3, 4, 4, 5, 8])
    fields = k.pick([range(size), range(size), k.rng.choices(range(size), k=size)])
    stems = k.pick(["x", "x", "y", "y", "xy", "oy", "yy"])
    *outer, last = [_moved(k, k.pick(k.axes))] if stems == "x" and k.chance(0.5) else k.own
    merged = Axis(f"({last.at}) * {size} + FIELD", f"({last.extent}) * {size}")
    axes = [*outer, *k.pick([[merged], [last, Axis("FIELD", str(size))]])]
    items = [k.access(stem, axes) for stem in stems]
    steps = [(place, field) for field in fields for place in range(len(stems))]
    for place, field in sorted(steps, key=lambda step: step[0]) if k.chance(0.5) else steps:
        item = items[place].replace("FIELD", str(field))
        if stems[place] == "y" and place == len(stems) - 1:
            k.emit(f"{item} {k.pick(['=', '=', '=', '+='])} acc + {field}")
        else:
            k.emit(f"acc = acc * 3 + {item if k.lanes > 1 else f'{k.element}({item})'}")


def _atomic(k):
    axis = k.pick(k.axes)
    axis = k.pick([Axis("0", "1"), Axis(f"{axis.at} % 5", "5"), axis, _moved(k, axis)])
    k.emit(f"atomic_add({k.access('a', [axis], 'i32')}, i32({k.pick(k.axes).at}) + 1)")


def _count(k):
    """A subscript's own value shows, so arithmetic that is narrowed wrongly does too."""
    a, b = (_moved(k, k.pick(k.axes)) for _ in range(2))
    forms = [
        a.at,
        f"({a.at}) * ({b.extent}) + ({b.at})",
        f"({a.at}) // ({b.extent})",
        f"({a.at}) % ({b.extent})",
    ]
    _mix(k, f"{k.element}(i64({k.pick(forms)}){k.pick(['', '', ' >> 20', ' // 3', ' < 2'])})")


def _exchange(k):
    _mix(k, f"{k.element}({k.pick(['plane_sum', 'plane_max'])}(i32({k.pick(k.axes).at})))")


def _branch(k):
    with k.block(f"if {_condition(k)}"):
        _statement(k)
    if k.chance(0.4):
        with k.block("else"):
            _statement(k)


def _loop(k):
    j, at = k.name("j"), k.pick(k.own).at
    size = k.pick([2, 3, 4, 5] if k.loops else [1, 3, 4, 8, 9, 16, 17, 35])
    n = str(size) if k.chance(0.3) else k.scalar("k", size, bounds_a_loop=True)
    form = k.pick(["for"] * 6 + ["while", "while", "halve", "data", "window"])
    step = None
    if form == "for":
        ranges = [
            f"1, {n}",
            f"0, {n}, 2",
            f"{n} - 1, -1, -1",
            f"{at} % 4, {n}, 4",
            f"min({at} + 1, {n})",
            f"{n} + 1",
        ]
        heading = f"for {j} in range({k.pick([n] * 6 + ranges)})"
    elif form == "data":
        k.emit(f"{j}_start = {k.access('g', [k.own[-1]], 'i32')}")
        end = k.access("g", [Axis(f"{k.own[-1].at} + 1", f"{k.own[-1].extent} + 1")], "i32")
        heading = f"for {j} in range({j}_start, min({end}, {j}_start + 6))"
    elif form == "window":
        (at, n), radius = k.pick(k.own), k.pick(["1", "2", k.scalar("k", 2, bounds_a_loop=True)])
        clipped = f"max({at} - {radius}, 0), min({at} + {radius} + 1, {n})"
        heading = f"for {j} in range({k.pick([clipped, f'{at} - {radius}, {at} + {radius} + 1'])})"
    elif form == "while":
        k.emit(f"{j} = {k.pick(['0', '0', f'{at} % 3', 'i64(0)', 'index(1)'])}")
        heading, step = f"while {j} {k.pick(['<', '<', '<='])} {n}", f"{j} += {k.pick([1, 1, 2, 3])}"
    else:
        k.emit(f"{j} = {k.pick([f'{n} // 2', f'{n} - 1', f'{at} % 16'])}")
        heading, step = f"while {j} > 0", f"{j} {k.pick(['>>= 1', '//= 2'])}"
    with k.block(heading, Axis(j, n)):
        if is_early := step and k.chance(0.15):
            k.emit(step)
        if k.chance(0.15):
            k.emit(f"if {_condition(k)}: {'break' if step else k.pick(['break', 'continue'])}")
        if k.chance(0.6):
            _mix(k, " * ".join(_read(k, Axis(j, n)) for _ in range(k.pick([1, 2]))))
        else:
            _statement(k)
        if k.chance(0.3):
            k.pick([_update, _statement])(k)
        k.emit(*[step] * bool(step and not is_early))
    if step and k.chance(0.3):
        _mix(k, _read(k, Axis(j, n)))


def _walk(k):
    """A subscript and a flag that live in vars, as in a search."""
    (at, extent), p, found = k.pick(k.axes), k.name("p"), k.name("found")
    k.emit(f"{p} = {k.pick([at, f'i64({at})', '0'])}", f"{found} = False")
    with k.block(
        f"for _ in range({k.pick(['3', '9', k.scalar('k', 3, bounds_a_loop=True)])})", Axis(p, extent)
    ):
        steps = [
            f"if {k.pick([f'{p} < {extent}', _condition(k)])}: {found} = {k.pick(['True', f'{p} >= 0'])}",
            f"if {k.pick([found, found, f'not {found}'])}: acc += {_read(k, Axis(p, extent))}",
            f"{p} = {_moved(k, Axis(p, extent)).at}",
        ]
        k.emit(*k.rng.sample(steps, 3))
    k.emit(f"if {found}: acc += {_read(k, Axis(p, extent))}")


def _search(k):
    """Flags that are set in different iterations say nothing of how the two limits compare."""
    at, extent = f"{k.pick(k.axes).at} % 12", k.scalar("n", 5)
    j, flags = k.name("j"), [k.name("found") for _ in range(2)]
    k.emit(f"{j}_at = {at}", f"{' = '.join(flags)} = False")
    with k.block(f"for {j} in range({k.scalar('k', 20, bounds_a_loop=True)})"):
        for flag, test in zip(flags, [f"{j} < {extent}", f"{j} >= {j}_at"], strict=True):
            with k.block(f"if {test}"):
                k.emit(f"{flag} = True")
                _mix(k, _read(k, Axis(j, extent)))
    k.emit(f"if {' and '.join(flags)}: acc += {_read(k, Axis(f'{j}_at', extent))}")


def _local(k):
    name, j, size = k.name("kept"), k.name("j"), k.pick([2, 3, 4, 9])
    k.emit(f"{name} = local({k.item}, {size})")
    with k.block(f"for {j} in range({size})", Axis(j, str(size))):
        k.emit(f"{name}[{j}] = {_read(k, Axis(j, str(size)))}")
    places = [f"{k.pick(k.axes).at} % {size + k.pick([0, 0, 1])}" for _ in range(2)]
    k.emit(f"{name}[{places[0]}] += acc")
    _mix(k, f"{name}[{k.pick([*places, '1'])}]")


# Statements that the whole cube runs


def _tile(k):
    tile, base, halo = k.name("tile"), k.name("base"), k.pick([0, 0, 2])
    size = k.units + halo
    k.emit(
        f"{tile} = shared({k.item}, {size})", f"{base} = {k.pick(['0', 'cube_pos()', 'i64(cube_pos_x())'])}"
    )
    by_rows = f"unit_pos_y() * {k.cube_dim[0]} + unit_pos_x()"
    unit = by_rows if len(k.cube_dim) == 2 and k.chance(0.7) else "unit_pos()"
    with ExitStack() as stack:
        if k.chance(0.5):
            j, n = k.name("j"), k.scalar("k", k.pick([2, 3]), bounds_a_loop=True)
            stack.enter_context(k.block(f"for {j} in range({n})", Axis(j, n)))
        item = _read(k)
        k.emit(
            f"{tile}[{unit}] = {k.pick([item, f'{item} if {k.own[-1].at} < {k.own[-1].extent} else acc'])}"
        )
        k.emit(*[f"if {unit} < {halo}: {tile}[{unit} + {k.units}] = acc"] * bool(halo), "sync_cube()")
        k.emit(f"{base} += {k.pick(['1', '2', 'cube_pos_y()'])}")
        across = f"unit_pos_x() * {k.units // k.cube_dim[0]} + unit_pos_y()"
        places = [unit, across, f"{base} % {size}", f"{unit} + {base}", f"{unit} + 1", f"{unit} - 1"]
        if k.chance(0.4):
            j = k.name("j")
            with k.block(f"for {j} in range({k.pick([3, min(k.cube_dim[0], 16)])})"):
                row, column = f"unit_pos_y() * {k.cube_dim[0]} + {j}", f"{j} * {k.cube_dim[0]} + unit_pos_x()"
                _mix(k, f"{tile}[{k.pick([row, f'{unit} + {j}'])}] * {tile}[{k.pick([column, j])}]")
        else:
            with k.block(f"if {k.pick(['True', _condition(k)])}"):
                _mix(k, f"{tile}[{k.pick([*places, _moved(k, Axis(unit, str(size))).at])}]")
        k.emit("sync_cube()")
        if k.chance(0.4):
            k.emit(f"if {_condition(k)}: {tile}[{unit}] += acc", "sync_cube()")
            k.emit(f"acc += {tile}[{k.pick(places)}]", "sync_cube()")


def _tree(k):
    tile, s = k.name("tile"), k.name("s")
    k.emit(f"{tile} = shared({k.item}, {k.units})", f"{tile}[unit_pos()] = acc + {_read(k)}", "sync_cube()")
    is_scan = k.chance(0.3)
    k.emit(f"{s} = {1 if is_scan else k.pick([k.units // 2, 'cube_dim() // 2'])}")
    with k.block(f"while {s} < {k.units}" if is_scan else f"while {s} > 0"):
        if is_scan:
            k.emit(f"if unit_pos() >= {s}: acc = {tile}[unit_pos() - {s}]", "sync_cube()")
            k.emit(f"if unit_pos() >= {s}: {tile}[unit_pos()] += acc")
        else:
            k.emit(f"if unit_pos() < {s}: {tile}[unit_pos()] += {tile}[unit_pos() + {s}]")
        k.emit("sync_cube()", f"{s} *= 2" if is_scan else f"{s} {k.pick(['>>= 1', '//= 2'])}")
    _mix(k, f"{tile}[{k.pick(['0', 'unit_pos()'])}]")
