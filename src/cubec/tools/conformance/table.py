"""Runs many ops on many operands in one kernel, since compiling takes far longer than running.

A table runs in one of several ways, each of which takes another path through the compiler:
`loaded` gives each unit its own operands; `uniform` gives a whole cube the same ones; `literals` leaves
the work to the constant folder; and `vec4` and the like group the operands into vectors.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import ml_dtypes
import numpy as np

from cubec.tools.conformance.elements import INDEX64, Values, blank, dtype, is_subnormal, literal, spell
from cubec.tools.conformance.trial import Trial

_CUBE = 32
_MOST_UNIFORM = 640
_GUARD = 2
_MOVES = ("select", "bitcast", "vec", "splat", "extract", "insert")


@dataclass(frozen=True, eq=False)
class Column:
    """One operand's values: one for each item, or a row of lanes for each."""

    element: str
    values: Values
    fixed: bool = False
    """Whether it holds one value throughout, which the kernel has as a literal."""


@dataclass(frozen=True)
class TableRow:
    op: str
    operands: tuple[Column, ...]
    gives: str
    expected: Values
    """With `ulps`, the true results in a wider type."""
    ulps: float = 0
    steps: tuple[Values, ...] = ()
    """What the op computes on the way."""


def fixed(element: str, value: float, count: int) -> Column:
    return Column(element, np.full(count, value, dtype(element)), fixed=True)


def check_table(
    trial: Trial, rows: Sequence[TableRow], way: str, *, literals: int = 12, fast_math: str = ""
) -> None:
    """The way `literals` takes only that many operands of a row: the first that differ."""
    elements = {element for row in rows for element in (row.gives, *(each.element for each in row.operands))}
    attributes = f"{'index(64)' * (INDEX64 in elements)} {fast_math}"
    if way == "literals":
        outputs = _run_folded(trial, rows, literals, attributes)
    else:
        outputs = _run_loaded(trial, rows, way, attributes)
    for row, got, places in outputs:
        types = (literal(each.values[0]) if each.fixed else _type_of(each) for each in row.operands)
        label = f"{row.op} {', '.join(types)} -> {_item(row.gives, row.expected)} ({way})"
        operands, expected = [each.values[places] for each in row.operands], row.expected[places]
        got = got.reshape(expected.shape)
        if not row.ulps:
            trial.expect(label, got, expected, operands, row.op not in _MOVES, [x[places] for x in row.steps])
            continue
        wrong = ~_is_near(got, expected, row.ulps)
        trial.report(f"{label}, to {row.ulps:g} ULP", got, expected, wrong, operands, flushable=True)
        if not fast_math:
            trial.record(label, got)
            tiny = reduce(np.logical_or, map(is_subnormal, [expected.astype(got.dtype), *operands]))
            trial.record(f"{label}, but for subnormals", got[~tiny])


_Outputs = list[tuple[TableRow, Values, Values]]
"""Each row, with what it gave and the places of the operands that it was given."""


class _Results:
    """The output buffers: one for each type, in which each row has a stretch."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, int], int] = defaultdict(int)
        self._claims: list[tuple[TableRow, Values, tuple[str, int], int]] = []

    def claim(self, row: TableRow, places: Values, lanes: int) -> tuple[str, int]:
        """The name of the row's buffer, and the item at which its stretch starts."""
        key = row.gives, lanes * _lanes(row.expected)
        start = self._sizes[key]
        self._sizes[key] += len(places) // lanes
        self._claims.append((row, places, key, start))
        return f"%out{list(self._sizes).index(key)}", start

    def parameters(self) -> list[str]:
        return [f"%out{number}: mut buffer<{spell(*key)}>" for number, key in enumerate(self._sizes)]

    def run(self, trial: Trial, text: str, cubes: int, inputs: Sequence[Values]) -> _Outputs:
        blanks = [blank(element, size + _GUARD, lanes) for (element, lanes), size in self._sizes.items()]
        filled = dict(zip(self._sizes, trial.run(text, cubes, *blanks, *inputs), strict=False))
        for (element, lanes), values in filled.items():
            trial.expect(
                f"the end of the {spell(element, lanes)} output", values[-_GUARD:], blank(element, 1)
            )
        return [
            (row, filled[key][start:].ravel()[: len(places) * _lanes(row.expected)], places)
            for row, places, key, start in self._claims
        ]


def _run_loaded(trial: Trial, rows: Sequence[TableRow], way: str, attributes: str) -> _Outputs:
    lanes = int(way.removeprefix("vec")) if way.startswith("vec") else 1
    longest = max(len(row.expected) for row in rows)
    if way == "uniform":
        cubes = items = min(longest, _MOST_UNIFORM)
    else:
        cubes = max(2, -(-longest // (_CUBE * lanes)))
        items = cubes * _CUBE
    results, lines = _Results(), []
    inputs: dict[str, list[Values]] = defaultdict(list)
    names: dict[Column, str] = {}

    def operand(column: Column) -> str:
        ty = spell(column.element, lanes * _lanes(column.values))
        if column.fixed:
            return f"{literal(column.values[0])}: {ty}"
        if column not in names:
            name = names[column] = f"%x{len(names)}"
            start = len(inputs[ty]) * items
            inputs[ty].append(column.values[np.arange(items * lanes) % len(column.values)])
            lines.append(f"{name}.at = add %i, {start}")
            lines.append(f"{name} = load %in{list(inputs).index(ty)}[{name}.at] inbounds")
        return names[column]

    stores: list[str] = []
    for number, row in enumerate(rows):
        output, start = results.claim(row, np.arange(items * lanes) % len(row.expected), lanes)
        operands = ", ".join(map(operand, row.operands))
        lines.append(f"%r{number}: {spell(row.gives, lanes * _lanes(row.expected))} = {row.op} {operands}")
        (stores if way == "uniform" else lines).append(
            f"%at{number} = add %i, {start}; store {output}[%at{number}], %r{number} inbounds"
        )
    if way == "uniform":
        lines = ["%i = cube_pos", *lines, "%unit = unit_pos; %last = eq %unit, 7", "if %last {", *stores, "}"]
    else:
        lines.insert(0, "%i = absolute_pos")
    parameters = results.parameters() + [f"%in{number}: buffer<{ty}>" for number, ty in enumerate(inputs)]
    text = _kernel(parameters, f"cube_dim({8 if way == 'uniform' else _CUBE}) {attributes}", lines)
    return results.run(trial, text, cubes, [np.concatenate(columns) for columns in inputs.values()])


def _run_folded(trial: Trial, rows: Sequence[TableRow], count: int, attributes: str) -> _Outputs:
    results, lines = _Results(), ["%cube = cube_pos", "switch %cube {"]
    for number, row in enumerate(rows):
        places = _first_distinct(row, count)
        output, start = results.claim(row, places, 1)
        lines.append(f"case {number} {{")
        for at, place in enumerate(places, start):
            operands: list[str] = []
            for column in row.operands:
                if column.values.ndim == 1:
                    operands.append(f"{literal(column.values[place])}: {_type_of(column)}")
                else:
                    operands.append(f"%v{at}.{len(operands)}")
                    lanes = ", ".join(map(literal, column.values[place]))
                    lines.append(f"{operands[-1]}: {_type_of(column)} = vec {lanes}")
            lines.append(f"%r{at}: {_item(row.gives, row.expected)} = {row.op} {', '.join(operands)}")
            lines.append(f"store {output}[{at}], %r{at} inbounds")
        lines.append("}")
    text = _kernel(results.parameters(), f"cube_dim(1) {attributes}", [*lines, "}"])
    return results.run(trial, text, len(rows), [])


def _first_distinct(row: TableRow, count: int) -> Values:
    places: dict[bytes, int] = {}
    for place in range(len(row.expected)):
        places.setdefault(b"".join(column.values[place].tobytes() for column in row.operands), place)
        if len(places) == count:
            break
    return np.array(list(places.values()))


def _kernel(parameters: Sequence[str], attributes: str, lines: Sequence[str]) -> str:
    return "\n".join([f"kernel @table({', '.join(parameters)}) {attributes} {{", *lines, "}"])


def _lanes(values: Values) -> int:
    return int(values.shape[1]) if values.ndim > 1 else 1


def _item(element: str, values: Values) -> str:
    return spell(element, _lanes(values))


def _type_of(column: Column) -> str:
    return _item(column.element, column.values)


def _is_near(got: Values, exact: Values, ulps: float) -> Values:
    """A zero, an infinity, a NaN and a clear overflow must be met exactly, and a sign always."""
    info = ml_dtypes.finfo(got.dtype)
    wide = got.astype(np.float64).astype(exact.dtype)
    two = exact.dtype.type(2)
    exponent = np.clip(np.frexp(exact)[1] - 1, info.minexp, info.maxexp - 1)
    tolerance = ulps * two ** (exponent - info.nmant)
    # At the edge of overflow, infinity counts as the next power of two.
    top = two**info.maxexp
    close = np.abs(np.clip(wide, -top, top) - exact) <= tolerance
    overflows = np.abs(exact) >= top + tolerance
    near = np.where(overflows, np.isinf(wide), np.where(exact == 0, wide == 0, close))
    found: Values = np.where(np.isnan(exact), np.isnan(wide), near & (np.signbit(wide) == np.signbit(exact)))
    return found
