"""The nests that visit each element once, and write it to an array or to memory."""

from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.passes.lowering.tiles.loops.bits import row_major, tile_of, tiles_among
from cubec.passes.lowering.tiles.loops.elements import TileElements
from cubec.passes.lowering.tiles.loops.memory import accessed, scatter
from cubec.passes.lowering.tiles.loops.nests import constants
from cubec.passes.lowering.tiles.loops.storage import TileArray


def copy_to_array(value: Value, array: TileArray, tiles: TileElements) -> None:
    """It goes in the order of the source if it can, since that may have to come from main memory."""
    own, lanes = tiles.layouts.order(value), tiles.layouts.lanes
    order = own if lanes(own) == lanes(array.order) else array.order
    for _ in tiles.versions([value]):
        with tiles.writer.each_vector(order, array.tile) as position:
            array.write(position, tiles.element(value, position))


def map_to_arrays(op: Op, tiles: TileElements) -> None:
    arrays = [tiles.reserve(result) for result in op.outputs]
    if op in tiles.layouts.transposing:
        _transpose(tiles.arrays[op.args[0]], arrays[0], tiles)
    elif isinstance(op, ops.Call):
        tile = tile_of(tiles_among(op.args)[0])
        for _ in tiles.versions(op.args):
            with tiles.writer.each_vector(arrays[0].order if arrays else row_major(tile), tile) as position:
                operands = [each.value for each in tiles.elements(op.args, position)]
                for array, result in zip(arrays, tiles.on_elements(op, operands), strict=True):
                    array.write(position, result)
    else:
        copy_to_array(
            op.args[0] if isinstance(op, ops.TileReshape) and _is_copy(op) else op.result, arrays[0], tiles
        )
    tiles.arrays |= zip(op.outputs, arrays, strict=True)


def _is_copy(op: Op) -> bool:
    return op.args[0].ty == op.result.ty


def store_to_memory(op: ops.TileAccess, tiles: TileElements) -> None:
    writer, tile = tiles.writer, op.moved
    memory = accessed(op, writer) if op.is_indexed else op.memory
    writer.sync()
    for _ in tiles.versions(op.args, op):
        with writer.each_vector(tiles.layouts.of_access.get(op) or row_major(tile), tile) as position:
            if op.is_indexed:
                scatter(
                    memory, [each.value for each in tiles.elements(op.args[1:], position)], op.adds, writer
                )
            else:
                tiles.windows[op].write(position, tiles.element(op.args[-1], position), tiles.at_an_edge)


def _transpose(source: TileArray, target: TileArray, tiles: TileElements) -> None:
    """A square at a time, in registers. Each step swaps one bit of the lanes with one of the vectors."""
    writer, rows, columns = tiles.writer, *map(tiles.layouts.lanes, (target.order, source.order))
    others = tuple(bit for bit in source.order if bit not in rows + columns)
    with writer.loops(others, source.tile) as outer:
        with writer.across_lanes(columns) as lanes:
            vectors = [source.read(outer | lanes | row) for row in constants(rows)]
        for distance in (1 << place for place in range(len(rows))):
            is_low = (writer.unit & distance).eq(0)
            swapped = [vector.apply(ops.PlaneShuffleXor, distance) for vector in vectors]
            vectors = [
                is_low.select(swapped[row ^ distance], vector)
                if row & distance
                else is_low.select(vector, swapped[row ^ distance])
                for row, vector in enumerate(vectors)
            ]
        with writer.across_lanes(rows) as lanes:
            for column, vector in zip(constants(columns), vectors, strict=True):
                target.write(outer | lanes | column, vector)
