"""The kernels of reductions: one for contiguous rows, and one for columns and every other layout."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cubec.kernels.blocks.accumulators import add_compensated, multiply, scaled, unscaled
from cubec.kernels.blocks.groups import (
    OPERATORS,
    State,
    aligned_run,
    difference,
    group_pos,
    lanes_of,
    pairwise,
    reduce_group,
    reduce_lanes,
    store_state,
    widen,
)
from cubec.lang import (
    Buffer,
    Comptime,
    MutBuffer,
    Vec,
    absolute_pos,
    bitcast,
    cube_pos,
    i64,
    index,
    select,
    shared,
    sync_cube,
    u32,
    unit_pos,
    unroll,
)
from cubec.lang.kernels import kernel
from cubec.lang.values.annotations import ValueType

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S")

_SHRINK = 2.0**-40
"""Times this, no array's sum overflows."""


class ReduceOp(NamedTuple):
    """How elements combine. A state is a value, and with `finds_index` or `avoids_overflow` a second one."""

    operator: str
    wide: ValueType
    """The type that it computes in."""
    identity: float
    finds_index: bool = False
    """Whether the second value is the first's position in the part."""
    avoids_overflow: bool = False
    """Whether the second value guards against overflow: a product's exponent, or a sum times `_SHRINK`."""
    averages: bool = False
    is_last: bool = True
    """Whether the results are the caller's, and not partial ones for another launch."""
    of_partials: bool = False
    """Whether the elements are partial results, whose second values are in `seconds`."""
    of_bools: bool = False
    """Whether the elements are bools, read as bytes."""

    @property
    def scales(self) -> bool:
        return self.avoids_overflow and self.operator == "prod"

    def start(self, lanes: int) -> State:
        value = Vec[self.wide, lanes](self.identity)
        if not (self.finds_index or self.avoids_overflow):
            return (value,)
        return value, Vec[u32 if self.finds_index else i64 if self.scales else self.wide, lanes](0)

    def term(self, value: Any, position: Any, second: Callable[[Any], Any], is_inside: Any = None) -> State:
        """The state of one load, which gives 0 if it is out of bounds. `position` is its first lane's."""
        value = widen(_truths(value) if self.of_bools else value, self.wide)
        if is_inside is not None and self.identity:
            value = select(is_inside, value, self.identity)
        if self.finds_index:
            return value, Vec[u32, value.type.lanes](u32(position))
        if not self.avoids_overflow:
            return (value,)
        if self.of_partials:
            return value, second(position) if is_inside is None else select(is_inside, second(position), 0)
        return scaled(value) if self.scales else (value, value * _SHRINK)

    def take(self, state: State, terms: list[State]) -> State:
        """The terms are in order, and come after all that `state` has seen."""
        if self.finds_index:
            for term in terms:
                wins = self._beats(term[0], state[0])
                state = select(wins, term[0], state[0]), select(wins, term[1], state[1])
        elif self.scales:
            for first in range(0, len(terms), 4):
                state = multiply(*terms[first : first + 4], state)
        else:  # Among themselves first, which loses less to rounding.
            state = self.combine(state, pairwise(terms, self.combine))
        return state

    def take_compensated(self, state: State, lost: Any, terms: list[State]) -> tuple[State, Any]:
        """For long chains. `lost` is what rounding has taken from a sum of floats."""
        if self.operator != "sum" or not self.wide.is_float:
            return self.take(state, terms), lost
        term = pairwise(terms, self.combine)
        total, lost = add_compensated(state[0], lost, term[0])
        return (total, *self.combine(state[1:], term[1:])), lost

    def placed(self, state: State) -> State:
        """With each lane's own position."""
        lanes = state[0].type.lanes
        return (state[0], state[1] + Vec[u32, lanes](*range(lanes))) if self.finds_index else state

    def combine(self, a: State, b: State) -> State:
        if self.scales:
            return multiply(a, b)
        if not self.finds_index:
            return tuple(map(OPERATORS[self.operator], a, b))
        wins = self._beats(b[0], a[0]) | ((self._beats(a[0], b[0]) ^ True) & (b[1] < a[1]))
        return select(wins, b[0], a[0]), select(wins, b[1], a[1])

    def _beats(self, new: Any, best: Any) -> Any:
        """A NaN beats all but another."""
        wins = (new <= best if self.operator == "max" else new >= best) ^ True
        return wins & (best == best) if self.wide.is_float else wins

    def finish(
        self,
        state: State,
        out: Any,
        at: Any,
        seconds: Any,
        new_seconds: Any,
        first: Any,
        source: Any,
        count: Any,
    ) -> None:
        """`first` is where the part starts on its axis, and `source` gives the subscript of a position."""
        if self.finds_index:
            found = seconds[source(index(state[1]))] if self.of_partials else i64(first) + i64(state[1])
            state = state[0], found
        if self.is_last:
            out[at] = out.item(self._result(state, count))
        else:
            store_state([out, new_seconds][: len(state)], at, state)

    def _result(self, state: State, count: Any) -> Any:
        if self.finds_index:
            return state[1]
        if self.scales:
            return unscaled(state)
        if not self.averages:
            return state[0]
        mean = state[0] / self.wide(count)
        if not self.avoids_overflow:
            return mean
        return select(abs(mean) < math.inf, mean, state[1] / self.wide(count) * (1 / _SHRINK))


def _truths(values: Any) -> Any:
    """1 for each byte that is not 0. It takes four at a time, where a load of bools would test each."""
    if values.type.lanes % 4:
        return (u32(values) + 255) >> 8
    words = bitcast(values, Vec[u32, values.type.lanes // 4])
    return bitcast((((words & 0x7F7F7F7F) + 0x7F7F7F7F | words) >> 7) & 0x01010101, values.type)


@kernel(cube_dim="units", plane_dim="plane", mode="checked")
def reduce_rows(
    x: Buffer[T], out: MutBuffer[R], seconds: Buffer[S], new_seconds: MutBuffer[S],
    lead: index, inner: index, outer_stride: index, inner_stride: index,
    length: index, parts: index, part_length: index, count: i64,
    op: Comptime[ReduceOp], units: Comptime[int], group: Comptime[int], lanes: Comptime[int],
    depth: Comptime[int], ragged: Comptime[bool], spread: Comptime[bool], plane: Comptime[int],
) -> None:  # fmt: skip
    """A group of units reduces one part of a row, with `depth` loads in flight. Results are [row, part].

    If `spread`, those loads are far apart, since a CPU prefetches several streams faster than one.
    """
    at, unit = group_pos(group, units)
    row, first = at, index(0)
    if parts > 1:
        row, first = at // parts, at % parts * part_length
    start = row * inner_stride
    if row >= inner:
        start = row // inner * outer_stride + row % inner * inner_stride
    start += lead + first
    size = select(at < len(out), min(part_length, difference(length, first)), 0)
    run = aligned_run(x, start, size, Vec[T, lanes], lanes, ragged)

    head, vectors, step = run.head, len(run.vectors), depth * group
    whole = vectors // step * step
    state = op.start(lanes)

    def second(position: Any) -> Any:
        return seconds.padded[start + position]

    for base in range(0, whole // depth if spread else whole, 1 if spread else step):
        numbers = [base + k * (whole // depth if spread else group) + unit for k in range(depth)]
        state = op.take(state, [op.term(run.vectors[n], head + n * lanes, second) for n in numbers])
    if whole < vectors:
        numbers = [whole + k * group + unit for k in range(depth)]
        loads = zip(numbers, [run.vectors.padded[number] for number in numbers], strict=True)
        state = op.take(state, [op.term(value, head + n * lanes, second, n < vectors) for n, value in loads])
    total = reduce_lanes(op.placed(state), op.combine)
    if ragged:
        for number in range(unit, difference(size, vectors * lanes), group):
            edge = run.edge(number, lanes)
            total = op.combine(total, op.term(run.elements[edge], edge, second))
    total = reduce_group(total, op.combine, group)
    if unit == 0 and at < len(out):
        op.finish(total, out, at, seconds, new_seconds, first, lambda position: start + position, count)


@kernel(cube_dim="units", mode="unchecked")
def reduce_columns(
    x: Buffer[T], out: MutBuffer[R], seconds: Buffer[S], new_seconds: MutBuffer[S],
    inner: index, outer_stride: index, inner_stride: index, stride: index,
    length: index, parts: index, part_length: index, count: i64,
    op: Comptime[ReduceOp], units: Comptime[int], width: Comptime[int], lanes: Comptime[int],
    depth: Comptime[int], tiled: Comptime[bool], consecutive: Comptime[bool],
) -> None:  # fmt: skip
    """A cube reduces one part of `width` columns of vectors. Results are [outer, part, inner].

    Lengths and strides count vectors. If `tiled`, a cube's columns are all of one matrix.
    """
    levels = units // width
    side, level = (unit_pos(), 0) if levels == 1 else (unit_pos() % width, unit_pos() // width)
    if tiled:
        tiles = (inner + (width - 1)) // width
        slab, column = cube_pos() // tiles, cube_pos() % tiles * width + side
        offset, is_inside = column if consecutive else column * inner_stride, column < inner
    else:
        number = absolute_pos() if levels == 1 else cube_pos() * width + side
        slab, column = number // inner, number % inner
        offset, is_inside = column * inner_stride, number < len(out) // lanes
    first = slab % parts * part_length
    start = slab // parts * outer_stride + first * stride + offset
    size = min(part_length, difference(length, first))

    vectors = x.view(Vec[T, lanes])

    def term(row: Any) -> State:
        return op.term(vectors[start + row * stride], row, lambda row: seconds[start + row * stride])

    state, lost = op.start(lanes), Vec[op.wide, lanes](0)
    whole = size // (depth * levels) * (depth * levels)
    for base in range(0, whole, depth * levels):
        if is_inside:
            terms = [term(base + k * levels + level) for k in range(depth)]
            state, lost = op.take_compensated(state, lost, terms)
        if consecutive:
            sync_cube()  # So that a CPU goes along these rows, and not down the columns.
    if is_inside:
        for rest in range(whole + level, size, levels):
            state, lost = op.take_compensated(state, lost, [term(rest)])
    if levels > 1:
        exchange = [shared(value.type, units) for value in state]
        for bit in unroll(range(1, levels.bit_length())):
            half = units >> bit
            if half <= unit_pos() < 2 * half:
                store_state(exchange, unit_pos(), state)
            sync_cube()
            if unit_pos() < half:
                state = op.combine(state, tuple(array[unit_pos() + half] for array in exchange))
    if is_inside and level == 0:
        for lane, total in enumerate(zip(*map(lanes_of, state), strict=True)):
            at = (slab * inner + column) * lanes + lane
            source = lambda position, lane=lane: (start + position * stride) * lanes + lane  # noqa: E731
            op.finish(total, out, at, seconds, new_seconds, first, source, count)
