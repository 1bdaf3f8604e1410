"""The kernels of a copy whose source and destination are contiguous along different axes.

Each moves tiles of a batch of matrices, which it names as the source sees them: the source is contiguous
along a row, and the destination down a column.
"""

import math
from typing import Any, NamedTuple

from cubec.kernels.blocks.elementwise import vector_of, window
from cubec.kernels.framework.nesting import (
    Divisor,
    buffer,
    divisors,
    indices,
    launch_nested,
    offset_of,
    unravel,
)
from cubec.kernels.framework.planning import Plan, ceil_div, power_of_two
from cubec.kernels.framework.views import ArrayView
from cubec.lang import Vec, cube_pos_x, index, shared, sync_cube, unit_pos_x, unroll
from cubec.lang.kernels import func
from cubec.lang.parameters.survey import Typed
from cubec.runtime.addresses import KNOWN_ALIGNMENT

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


class TransposeTile(NamedTuple):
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
    source: Matrices, out: Matrices, grid: tuple[Divisor, ...], tile: TransposeTile
) -> tuple[Any, ...]:
    """Where this cube's matrix starts in each array, and its tile's first row and column."""
    *batch, slow, fast = unravel(cube_pos_x(), grid)
    down, across = (fast, slow) if tile.down_first else (slow, fast)
    starts = (offset_of(array.first, batch, array.batch_strides) for array in (source, out))
    return *starts, down * tile.rows, across * tile.columns


@func
def transpose_vectors(
    source: Matrices, out: Matrices, grid: Any, rows: Any, columns: Any, tile: TransposeTile
) -> None:
    """Both arrays are accessed in aligned vectors alone, whatever their own alignment."""
    read, write, top, left = _origin(source, out, grid, tile)
    item, lanes, unit = source.memory.item, tile.lanes, unit_pos_x()
    vector, top = Vec[item, lanes], index(top - tile.skew)
    height, width = tile.rows + tile.skew, tile.columns // lanes + tile.shifted
    # A spare vector after every few rows avoids bank conflicts among the units that share a column.
    staged, vectors = shared(vector, height * width + height // lanes), source.memory.view(vector)

    def row_start(row: Any) -> Any:
        return read + min(top + row, index(rows - 1)) * source.pitch

    def place_of(number: Any) -> Any:
        start = row_start(min(number // width, height - 1))
        return min((start + left) // lanes + number % width, index(start + columns - 1) // lanes)

    numbers = [unit + first for first in range(0, height * width, tile.units)]
    places = [place_of(number) for number in numbers]
    loads = [vectors[min(place, index(len(vectors) - 1)) if tile.shifted else place] for place in places]
    for number, place, loaded in zip(numbers, places, loads, strict=True):
        if tile.shifted and place == len(vectors):  # The array ends inside this one.
            loaded = vector(*[source.memory.padded[place * lanes + lane] for lane in range(lanes)])
        if number < height * width:
            staged[number + number // width // lanes] = loaded
    sync_cube()

    def staged_start(row: Any) -> Any:
        lead = (read + (top + row) * source.pitch) % lanes if tile.shifted else 0
        return (row * width + row // lanes) * lanes + lead

    down = tile.rows // lanes
    for first in unroll(range(0, tile.columns, tile.units // down)):
        column, row = unit // down + first, unit % down * lanes
        if tile.skew:
            same_skew = left + unit // down + first % tile.skew
            row = index(row + tile.skew - (write + same_skew * out.pitch) % tile.skew)
        values = vector(*[staged.view(item)[staged_start(row + lane) + column] for lane in range(lanes)])
        place = write + (left + column) * out.pitch + top + row
        if left + column < columns:
            if top + row < index(rows - (lanes - 1)):
                out.memory.view(vector)[place // lanes] = values
            elif tile.skew:
                for step, value in enumerate(values):
                    if top + row + step < rows:
                        out.memory[place + step] = value


@func
def transpose_scalars(
    source: Matrices, out: Matrices, grid: Any, rows: Any, columns: Any, tile: TransposeTile
) -> None:
    """For matrices too narrow for vectors."""
    read, write, top, left = _origin(source, out, grid, tile)
    item = source.memory.item
    pitch = tile.columns + (max(4 // item.size, 1) if tile.columns * item.size > 4 else 0)
    staged = shared(item, tile.rows * pitch)
    numbers = [unit_pos_x() + first for first in range(0, tile.rows * tile.columns, tile.units)]
    last_row, last_column = index(rows - 1), index(columns - 1)
    cells = [divmod(number, tile.columns) for number in numbers]
    loads = [
        source.memory[read + min(top + row, last_row) * source.pitch + min(left + column, last_column)]
        for row, column in cells
    ]
    for (row, column), loaded in zip(cells, loads, strict=True):
        staged[row * pitch + column] = loaded
    sync_cube()
    for number in numbers:
        column, row = divmod(number, tile.rows)
        value = staged[row * pitch + column]
        if (top + row < rows) & (left + column < columns):
            out.memory[write + (left + column) * out.pitch + top + row] = value


def _transposed(block: list[Any]) -> list[Any]:
    """A square of vectors, transposed. Each round zips the rows of its two halves."""
    half = len(block) // 2
    for _ in range(half.bit_length()):
        block = [
            vector_of([row[start + lane] for lane in range(half) for row in pair])
            for pair in zip(block[:half], block[half:], strict=True)
            for start in (0, half)
        ]
    return block


@func
def _copy_run(source: Any, read: Any, out: Any, write: Any, count: Any, units: int) -> None:
    """The units of a CPU's cube are the lanes of a vector, which needs no alignment."""
    whole = count // units * units
    for first in range(0, whole, units):
        out[write + first + unit_pos_x()] = source[read + first + unit_pos_x()]
    if whole + unit_pos_x() < count:
        out[write + whole + unit_pos_x()] = source[read + whole + unit_pos_x()]


@func
def transpose_blocks(
    source: Matrices, out: Matrices, grid: Any, rows: Any, columns: Any, tile: TransposeTile
) -> None:
    """For a CPU. It reads rows and writes columns in long runs, and squares are transposed in registers."""
    read, write, top, left = _origin(source, out, grid, tile)
    item, lanes, unit = source.memory.item, tile.lanes, unit_pos_x()
    height, width = min(index(rows - top), tile.rows), min(index(columns - left), tile.columns)
    # The spare vector keeps the lines of a square in different sets of the cache.
    row_pitch, column_pitch = tile.columns // lanes + 1, tile.rows // lanes + 1
    vector = Vec[item, lanes]
    by_rows, by_columns = shared(vector, tile.rows * row_pitch), shared(vector, tile.columns * column_pitch)
    for row in range(height):
        start = read + (top + row) * source.pitch + left
        _copy_run(source.memory, start, by_rows.view(item), row * row_pitch * lanes, width, tile.units)
    # The squares at an edge are whole too: zeros fill them out, and the last row stands for those below it.
    if width % lanes != 0:
        for row in range(height):
            for column in range(width + unit, (width // lanes + 1) * lanes, tile.units):
                by_rows.view(item)[row * row_pitch * lanes + column] = 0
    sync_cube()
    if unit == 0:
        for down in range((height + lanes - 1) // lanes):
            lines = [min(down * lanes + line, index(height - 1)) * row_pitch for line in range(lanes)]
            for across in range((width + lanes - 1) // lanes):
                square = [by_rows[line + across] for line in lines]
                for number, values in enumerate(_transposed(square)):
                    by_columns[(across * lanes + number) * column_pitch + down] = values
    sync_cube()
    for column in range(width):
        start = write + (left + column) * out.pitch + top
        _copy_run(by_columns.view(item), column * column_pitch * lanes, out.memory, start, height, tile.units)


def _cpu_tile(itemsize: int) -> TransposeTile:
    return TransposeTile(16, 256 // itemsize, 512 // itemsize, min(32 // itemsize, 8), down_first=False)


def _vector_tile(plan: Plan, source: ArrayView, transposed: ArrayView) -> TransposeTile:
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
    return TransposeTile(units, height, width, lanes, shifted, skew, down_first)


def _scalar_tile(itemsize: int, rows: int, columns: int) -> TransposeTile:
    area = 4096 if itemsize < 8 else 2048
    if columns < rows:
        width = min(power_of_two(columns), 32)
        return TransposeTile(256, area // width, width, down_first=False)
    height = min(power_of_two(rows), 32)
    return TransposeTile(256, height, area // height)


def plan_tiles(plan: Plan, source: ArrayView, out: ArrayView) -> bool:
    """The source is contiguous on the last axis, and `out` on the one before. False if tiles do not pay."""
    *batch, rows, columns = source.shape
    itemsize, transposed = source.dtype.itemsize, out.transpose(*range(len(batch)), -1, -2)
    lanes = KNOWN_ALIGNMENT // itemsize
    tile = _vector_tile(plan, source, transposed)
    body = transpose_vectors
    if plan.is_cpu:
        body, tile = transpose_blocks, _cpu_tile(itemsize)
        if min(rows, columns) < tile.lanes:
            return False
    elif (
        2 * rows < tile.rows
        or 2 * columns < tile.columns
        or not (window(plan, source, lanes) and window(plan, out, lanes))
    ):
        body, tile = transpose_scalars, _scalar_tile(itemsize, rows, columns)
        if 4 * rows * columns < tile.rows * tile.columns:
            return False

    def matrices(view: ArrayView, writable: bool) -> Matrices:
        found = window(plan, view, 1 if plan.is_cpu else tile.lanes)
        assert found
        *strides, pitch = indices(*view.strides[:-1])
        return Matrices(buffer(found[0], writable), Typed(index, found[1]), tuple(strides), pitch)

    down, across = ceil_div(rows + max(tile.skew - 1, 0), tile.rows), ceil_div(columns, tile.columns)
    grid = (*batch, across, down) if tile.down_first else (*batch, down, across)
    sizes = divisors(grid), *indices(rows, columns)
    args = matrices(source, False), matrices(transposed, True), *sizes, tile
    launch_nested(plan, body, math.prod(grid), args, units=tile.units)
    return True
