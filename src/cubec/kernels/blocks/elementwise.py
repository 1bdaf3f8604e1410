"""The kernel behind maps and copies: a function of operands of any strides, applied to each element.

A *slot* is one aligned vector of the destination. Rows of any length and alignment are cut into slots, and
only a slot that hangs over the end of its row goes lane by lane.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from cubec.kernels.framework.nesting import (
    Divisor,
    buffer,
    divisors,
    indices,
    launch_nested,
    offset_of,
    unravel,
)
from cubec.kernels.framework.planning import Plan, ceil_div
from cubec.kernels.framework.views import ArrayView, merge_axes
from cubec.lang import Vec, bitcast, cube_pos_x, index, select, u32, u64, unit_pos_x, unroll
from cubec.lang.kernels import func
from cubec.lang.parameters.survey import Typed
from cubec.runtime.addresses import KNOWN_ALIGNMENT

Access = Literal["aligned", "shifted", "repeated", "strided"]
"""Along a row: contiguous and in step with the destination, contiguous but not, constant, or other."""


class Strided(NamedTuple):
    memory: Any
    first: Any
    strides: tuple[Any, ...]
    access: Access


class ElementwiseTiling(NamedTuple):
    units: int
    repeats: int
    """The slots of each unit."""
    lanes: int
    ragged: bool
    """Whether a slot may hang over either end of its row."""
    rows_apart: bool
    """Whether a cube stays in one row, and so finds that row once."""


class VectorSlot(NamedTuple):
    row: tuple[Any, ...]
    column: Any
    """Of its first lane. It wraps if that lies before the row."""
    exists: Any
    whole: Any


def window(plan: Plan, view: ArrayView, lanes: int) -> tuple[ArrayView, int] | None:
    """All that a view spans, from the aligned vector in which that starts, and where its first element is.

    None if the device cannot be given that.
    """
    flat, itemsize = view.flat(), view.dtype.itemsize
    lead = (flat.skew + flat.offset) // itemsize % lanes
    # The lead could be another argument's, and Metal lets no arguments overlap.
    if lead and plan.properties.arch.startswith("apple"):
        return None
    return flat.strided((flat.size + lead,), (1,), -lead), lead + (view.offset - flat.offset) // itemsize


def vector_of(lanes: Sequence[Any]) -> Any:
    return Vec[lanes[0].type, len(lanes)](*lanes)


def _place(array: Strided, row: tuple[Any, ...], column: Any) -> Any:
    start = offset_of(array.first, row, array.strides[:-1])
    if array.access == "repeated":
        return start
    return start + (column * array.strides[-1] if array.access == "strided" else column)


def _shift_down(low: Any, high: Any, lanes: Any) -> Any:
    """The vector that starts so many lanes into `low`, and goes on into `high`."""
    itemsize, count = low.type.element.size, low.type.size // 4
    words = [*bitcast(low, Vec[u32, count]), *bitcast(high, Vec[u32, count])]
    distance = u32(lanes) * itemsize
    for step in (2, 1):
        if step < count and 4 * step >= itemsize:
            moves = distance & 4 * step != 0
            words = [select(moves, far, near) for near, far in zip(words, words[step:], strict=False)]
    if itemsize < 4:
        pairs = (bitcast(vector_of(words[word : word + 2]), u64) for word in range(count))
        words = [u32(pair >> distance % 4 * 8) for pair in pairs]
    return bitcast(vector_of(words[:count]), low.type)


@func
def _locate(
    number: Any, row: Any, out: Strided, grid: Any, rows: Any, columns: Any, tiling: ElementwiseTiling
) -> VectorSlot:
    if not tiling.rows_apart:
        *row, number = unravel(number, grid)
    column = number * tiling.lanes
    if tiling.ragged:
        lead = _place(out, row, 0) % tiling.lanes
        exists = column < columns + lead
        column = index(column - lead)
        whole = column < index(columns - (tiling.lanes - 1))
    else:
        exists = whole = column < columns
    if not tiling.rows_apart:
        exists, whole = exists & (row[0] < rows), whole & (row[0] < rows)
    return VectorSlot(row, column, exists, whole)


@func
def _load(array: Strided, slot: VectorSlot, columns: Any, tiling: ElementwiseTiling) -> Any:
    """The arguments of `_shift_down`, which waits for the loads and so must come after all of them."""
    lanes, memory = tiling.lanes, array.memory
    vector = Vec[memory.item, lanes]
    low, high, shift = vector(0), vector(0), index(0)
    place = _place(array, slot.row, slot.column)
    is_wide = lanes > 1 and array.access in ("aligned", "shifted")
    at_once = slot.whole if is_wide else False
    if array.access == "shifted":
        at_once = at_once & (place // lanes + 1 < len(memory.view(vector)))
    if at_once:
        low = memory.view(vector)[place // lanes]
        if array.access == "shifted":
            high, shift = memory.view(vector)[place // lanes + 1], place % lanes
    elif (tiling.ragged or not is_wide or array.access == "shifted") and slot.exists:
        wanted = [slot.column + lane for lane in range(lanes)]
        if tiling.ragged:  # A lane outside the row repeats one of the slot's own.
            nearest = select(slot.column < columns, slot.column, 0)
            wanted = [select(column < columns, column, nearest) for column in wanted]
        low = vector(*[memory[_place(array, slot.row, column)] for column in wanted])
    return low, high, shift


@func
def _store(out: Strided, slot: VectorSlot, columns: Any, tiling: ElementwiseTiling, values: Any) -> None:
    place = _place(out, slot.row, slot.column)
    if tiling.lanes == 1:
        out.memory[place] = values
    elif not tiling.ragged or slot.whole:
        out.memory.view(values.type)[place // tiling.lanes] = values
    else:
        for lane in unroll(range(tiling.lanes)):
            if slot.column + lane < columns:
                out.memory[place + lane] = values[lane]


def _values(operand: Any, loaded: Any) -> Any:
    if not isinstance(operand, Strided):
        return operand
    return _shift_down(*loaded) if operand.access == "shifted" else loaded[0]


@func
def elementwise(
    function: Any,
    operands: tuple[Any, ...],
    out: Strided,
    grid: tuple[Divisor, ...],
    rows: Any,
    columns: Any,
    tiling: ElementwiseTiling,
) -> None:
    row, chunk = (), cube_pos_x()
    if tiling.rows_apart:
        *row, chunk = unravel(chunk, grid)  # type: ignore[assignment]
    first = chunk * (tiling.units * tiling.repeats) + unit_pos_x()
    slots = [
        _locate(first + repeat * tiling.units, row, out, grid, rows, columns, tiling)
        for repeat in range(tiling.repeats)
    ]
    loads = [
        [_load(each, slot, columns, tiling) if isinstance(each, Strided) else None for each in operands]
        for slot in slots
    ]
    for slot, loaded in zip(slots, loads, strict=True):
        if slot.exists:
            results = function(*[_values(*pair) for pair in zip(operands, loaded, strict=True)])
            _store(out, slot, columns, tiling, Vec[out.memory.item, tiling.lanes](results))


def in_order_of(destination: ArrayView, *sources: ArrayView) -> list[ArrayView]:
    """The views, with their axes sorted by the destination's strides, and merged."""
    order = sorted(range(destination.ndim), key=lambda axis: -abs(destination.strides[axis]))
    return merge_axes(*(view.transpose(*order) for view in (destination, *sources)))


def _gpu_shape(lanes: int) -> tuple[int, int]:
    """A cube's units, and the slots of each."""
    return (128, 2) if lanes > 1 else (128, 8)


def _tiling(plan: Plan, out: ArrayView, sources: Sequence[ArrayView]) -> ElementwiseTiling:
    columns = out.shape[-1]
    if plan.is_cpu:  # Its units are the lanes of a vector already.
        return ElementwiseTiling(1024 if out.ndim == 1 else 256, 1, 1, False, out.ndim == 1 or columns >= 48)
    widest = max(view.dtype.itemsize for view in (out, *sources))
    lanes = KNOWN_ALIGNMENT // widest
    ragged = out.lanes() < lanes
    if out.strides[-1] != 1 or (ragged and columns < 4 * lanes) or not window(plan, out, lanes):
        lanes, ragged = 1, False
    units, repeats = _gpu_shape(lanes)
    is_long = columns >= 8 * units * repeats * lanes
    return ElementwiseTiling(units, repeats, lanes, ragged, out.ndim == 1 or is_long)


def _access(plan: Plan, view: ArrayView, out: ArrayView, lanes: int) -> Access:
    if view.strides[-1] != 1:
        return "strided" if view.strides[-1] else "repeated"
    own, outs = window(plan, view, lanes), window(plan, out, lanes)
    if not own or not outs:
        return "strided"
    steps = zip((own[1], *view.strides), (outs[1], *out.strides), strict=True)
    if all((step - other) % lanes == 0 for step, other in steps):
        return "aligned"
    return "shifted" if lanes * view.dtype.itemsize >= 4 else "strided"


def plan_elementwise(
    plan: Plan,
    function: Callable[..., Any],
    operands: Sequence[ArrayView | Typed],
    destination: ArrayView,
    fast_math: tuple[str, ...] = (),
) -> None:
    """`function` takes a vector from each view, and each scalar as it is. The views have one shape."""
    if not destination.size:
        return
    out, *sources = in_order_of(destination, *(each for each in operands if isinstance(each, ArrayView)))
    tiling = _tiling(plan, out, sources)

    def strided(view: ArrayView, writable: bool = False) -> Strided:
        access = _access(plan, view, out, tiling.lanes)
        found = window(plan, view, tiling.lanes if access in ("aligned", "shifted") else 1)
        assert found
        memory, first = found
        return Strided(buffer(memory, writable), Typed(index, first), indices(*view.strides), access)

    *rows, columns = out.shape
    most_lead = tiling.lanes - 1 if tiling.ragged else 0
    slots, per_cube = ceil_div(columns + most_lead, tiling.lanes), tiling.units * tiling.repeats
    grid = (*rows, ceil_div(slots, per_cube) if tiling.rows_apart else slots)
    cubes = math.prod(grid) if tiling.rows_apart else ceil_div(math.prod(grid), per_cube)
    arrays = iter(sources)
    passed = tuple(strided(next(arrays)) if isinstance(each, ArrayView) else each for each in operands)
    sizes = divisors(grid), *indices(grid[0], columns)
    args = function, passed, strided(out, writable=True), *sizes, tiling
    launch_nested(plan, elementwise, cubes, args, units=tiling.units, fast_math=fast_math)


def _zero() -> int:
    return 0


def plan_zeros(plan: Plan, destination: ArrayView) -> None:
    plan_elementwise(plan, _zero, [], destination)
