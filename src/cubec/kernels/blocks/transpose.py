"""The kernels of a copy whose source and destination are contiguous along different axes.

Each moves tiles of a batch of matrices, which it names as the source sees them: the source is contiguous
along a row, and the destination down a column.
"""

import math
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.ir.limits import MAX_RANK
from cubec.kernels.blocks.elementwise import window
from cubec.kernels.framework.nesting import (
    Divisor,
    buffer,
    divisors,
    indices,
    launch_nested,
    offset_of,
    unravel,
)
from cubec.kernels.framework.planning import Plan, ceil_div, is_plain, power_of_two
from cubec.kernels.framework.views import ArrayView
from cubec.lang import (
    Comptime,
    MutTensor,
    Tensor,
    Vec,
    cube_pos_x,
    index,
    shared,
    sync_cube,
    unit_pos_x,
    unroll,
)
from cubec.lang.kernels import func
from cubec.lang.parameters.survey import Typed
from cubec.runtime.addresses import KNOWN_ALIGNMENT

T = TypeVar("T")
_RANK = "rank"
_SECTOR_BYTES = 32
"""A GPU writes less than this slowly."""
_VECTOR_TILES = {1: (512, 256, 128), 2: (512, 128, 128), 4: (512, 64, 128), 8: (256, 64, 32)}
"""By the size of an element: a cube's units, and a tile's rows and columns."""
_ROOMY_SHARED_BYTES = 64 << 10


class Matrices(NamedTuple):
    memory: Any
    first: Any
    batch_strides: tuple[Any, ...]
    pitch: Any
    """The stride of the axis that is not contiguous."""


class VectorTranspose(NamedTuple):
    units: int
    rows: int
    columns: int
    lanes: int = 1
    shifted: bool = False
    """Whether the source's rows may start or end inside a vector."""
    skew: int = 0
    """If the destination's columns may, the elements to which each cube aligns its share of one."""
    down_first: bool = True
    """Whether successive cubes go down a column of tiles."""


def _origin(
    source: Matrices, out: Matrices, grid: tuple[Divisor, ...], config: VectorTranspose
) -> tuple[Any, ...]:
    """Where this cube's matrix starts in each array, and its tile's first row and column."""
    *batch, slow, fast = unravel(cube_pos_x(), grid)
    down, across = (fast, slow) if config.down_first else (slow, fast)
    starts = (offset_of(array.first, batch, array.batch_strides) for array in (source, out))
    return *starts, down * config.rows, across * config.columns


@func
def transpose_vectors(
    source: Matrices, out: Matrices, grid: Any, rows: Any, columns: Any, config: VectorTranspose
) -> None:
    """For a GPU. Unlike tiles, it moves aligned vectors alone, whatever the arrays' own alignment."""
    read, write, top, left = _origin(source, out, grid, config)
    item, lanes, unit = source.memory.item, config.lanes, unit_pos_x()
    vector, top = Vec[item, lanes], index(top - config.skew)
    height, width = config.rows + config.skew, config.columns // lanes + config.shifted
    # A spare vector after every few rows avoids bank conflicts among the units that share a column.
    staged, vectors = shared(vector, height * width + height // lanes), source.memory.view(vector)

    def row_start(row: Any) -> Any:
        return read + min(top + row, index(rows - 1)) * source.pitch

    def place_of(number: Any) -> Any:
        start = row_start(min(number // width, height - 1))
        return min((start + left) // lanes + number % width, index(start + columns - 1) // lanes)

    numbers = [unit + first for first in range(0, height * width, config.units)]
    places = [place_of(number) for number in numbers]
    loads = [vectors[min(place, index(len(vectors) - 1)) if config.shifted else place] for place in places]
    for number, place, loaded in zip(numbers, places, loads, strict=True):
        if config.shifted and place == len(vectors):  # The array ends inside this one.
            loaded = vector(*[source.memory.padded[place * lanes + lane] for lane in range(lanes)])
        if number < height * width:
            staged[number + number // width // lanes] = loaded
    sync_cube()

    def staged_start(row: Any) -> Any:
        lead = (read + (top + row) * source.pitch) % lanes if config.shifted else 0
        return (row * width + row // lanes) * lanes + lead

    down = config.rows // lanes
    for first in unroll(range(0, config.columns, config.units // down)):
        column, row = unit // down + first, unit % down * lanes
        if config.skew:
            same_skew = left + unit // down + first % config.skew
            row = index(row + config.skew - (write + same_skew * out.pitch) % config.skew)
        values = vector(*[staged.view(item)[staged_start(row + lane) + column] for lane in range(lanes)])
        place = write + (left + column) * out.pitch + top + row
        if left + column < columns:
            if top + row < index(rows - (lanes - 1)):
                out.memory.view(vector)[place // lanes] = values
            elif config.skew:
                for step, value in enumerate(values):
                    if top + row + step < rows:
                        out.memory[place + step] = value


@tile.kernel(units=256)
def transpose_tiles(
    source: Tensor[T, _RANK],
    out: MutTensor[T, _RANK],
    shape: Comptime[tuple[int, int]],
    rank: Comptime[int],
) -> None:
    """Both arrays have the source's order of axes."""
    number = cube_pos_x()
    corner: tuple[Any, ...] = ()
    for axis, side in zip(reversed(range(rank)), (*shape[::-1], *[1] * rank), strict=False):
        number, place = divmod(number, (source.shape[axis] + (side - 1)) // side)
        corner = (place * side, *corner)
    tile.store(out, corner, tile.load(source, corner, shape))


def _vector_config(plan: Plan, source: ArrayView, transposed: ArrayView) -> VectorTranspose:
    itemsize, (rows, columns) = source.dtype.itemsize, source.shape[-2:]
    lanes = KNOWN_ALIGNMENT // itemsize
    shifted, sector = source.lanes() < lanes, _SECTOR_BYTES // itemsize
    skew = (
        sector if transposed.lanes() < lanes or any(step % sector for step in transposed.strides[:-1]) else 0
    )
    units, height, width = _VECTOR_TILES[itemsize]
    if itemsize == 1 and (shifted or skew):  # Sixteen lanes' addresses take many registers.
        units, height = units // 2, height // 2
    if plan.properties.hardware.max_shared_memory_size < _ROOMY_SHARED_BYTES:
        units, width = units // 2, width // 2
    while width >= 2 * columns and width > 4 * lanes and rows > height:
        height, width = height * 2, width // 2
    while height >= 2 * (rows + skew) and height > 8 * lanes:
        height, width = height // 2, width * 2
    # Shifted tiles share sectors with those beside them, which a long way down would drop from the cache.
    down_first = not shifted or rows <= 2 * columns
    return VectorTranspose(units, height, width, lanes, shifted, skew, down_first)


def _cpu_side(length: int, side: int) -> int:
    """What lies past an edge costs a CPU more than what lies inside."""
    while side > 16 and -length % side > length // 4:
        side //= 2
    return min(side, power_of_two(length))


def _plan_by_tiles(plan: Plan, source: ArrayView, out: ArrayView) -> bool:
    """For a CPU, and for matrices too narrow for vectors."""
    *batch, rows, columns = source.shape
    itemsize = source.dtype.itemsize
    if plan.is_cpu:
        height, width = (_cpu_side(length, 256 if itemsize == 1 else 128) for length in (rows, columns))
        pays = min(rows, columns) >= min(32 // itemsize, 8)
    else:
        area, short = 4096 if itemsize < 8 else 2048, min(power_of_two(min(rows, columns)), 32)
        height, width = (area // short, short) if columns < rows else (short, area // short)
        pays = 4 * rows * columns >= area
    if not (pays and source.ndim <= MAX_RANK and is_plain(source) and is_plain(out)):
        return False
    cubes = math.prod(batch) * ceil_div(rows, height) * ceil_div(columns, width)
    plan.launch(transpose_tiles, cubes, source, out, (height, width), source.ndim)
    return True


def plan_transpose(plan: Plan, source: ArrayView, out: ArrayView) -> bool:
    """The source is contiguous on the last axis, and `out` on the one before. False if tiles do not pay."""
    *batch, rows, columns = source.shape
    transposed = out.transpose(*range(len(batch)), -1, -2)
    config = _vector_config(plan, source, transposed)
    is_narrow = 2 * rows < config.rows or 2 * columns < config.columns
    if (
        plan.is_cpu
        or is_narrow
        or not (window(plan, source, config.lanes) and window(plan, out, config.lanes))
    ):
        return _plan_by_tiles(plan, source, out)

    def matrices(view: ArrayView, writable: bool) -> Matrices:
        found = window(plan, view, config.lanes)
        assert found
        *strides, pitch = indices(*view.strides[:-1])
        return Matrices(buffer(found[0], writable), Typed(index, found[1]), tuple(strides), pitch)

    down, across = ceil_div(rows + max(config.skew - 1, 0), config.rows), ceil_div(columns, config.columns)
    grid = (*batch, across, down) if config.down_first else (*batch, down, across)
    sizes = divisors(grid), *indices(rows, columns)
    args = matrices(source, False), matrices(transposed, True), *sizes, config
    launch_nested(plan, transpose_vectors, math.prod(grid), args, units=config.units)
    return True
