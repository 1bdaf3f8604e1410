"""The nests that visit each element once, and write it to an array or to memory."""

from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.loops.bits import row_major, tile_of, tiles_among
from cubec.passes.lowering.tiles.loops.elements import TileElements
from cubec.passes.lowering.tiles.loops.memory import accessed, scatter
from cubec.passes.lowering.tiles.loops.nests import constants, counted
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
    if tiles.layouts.copies.get(op):
        _transpose(tiles.arrays[op.args[0]], arrays[0], tiles)
    elif isinstance(op, ops.Call):
        tile = tile_of(tiles_among(op.args)[0])
        for _ in tiles.versions(op.args):
            with tiles.writer.each_vector(arrays[0].order if arrays else row_major(tile), tile) as position:
                operands = [each.value for each in tiles.elements(op.args, position)]
                for array, result in zip(arrays, tiles.on_elements(op, operands), strict=True):
                    array.write(position, result)
    else:
        copy_to_array(op.args[0] if op in tiles.layouts.copies else op.result, arrays[0], tiles)
    tiles.arrays |= zip(op.outputs, arrays, strict=True)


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
    """A few vectors at a time, in registers. Each step brings one bit to its place among the lanes."""
    writer, lanes, wanted = (
        tiles.writer,
        list(tiles.layouts.lanes(source.order)),
        tiles.layouts.lanes(target.order),
    )
    across = [bit for bit in wanted if bit not in lanes]
    others = tuple(bit for bit in source.order if bit not in (*lanes, *across))
    with writer.loops(others, source.tile) as outer:
        start = outer | counted(tuple(lanes), writer.unit.value)
        vectors = [source.read(start | each) for each in constants(tuple(across))]
        for place, bit in enumerate(wanted):
            if bit in across:
                vectors = _exchanged(vectors, 1 << across.index(bit), 1 << place, writer.unit)
                across[across.index(bit)] = lanes[place]
            elif (other := lanes.index(bit)) != place:
                is_alike = ((writer.unit >> place ^ writer.unit >> other) & 1).eq(0)
                both = 1 << place | 1 << other
                vectors = [is_alike.select(each, each.apply(ops.PlaneShuffleXor, both)) for each in vectors]
                lanes[other] = lanes[place]
            lanes[place] = bit
        start = outer | counted(wanted, writer.unit.value)
        for each, vector in zip(constants(tuple(across)), vectors, strict=True):
            target.write(start | each, vector)


def _exchanged(vectors: list[Term], apart: int, distance: int, unit: Term) -> list[Term]:
    """Swaps the bit `apart` of a vector's number with the bit `distance` of a lane's."""
    is_low, found = (unit & distance).eq(0), []
    for number, own in enumerate(vectors):
        theirs = vectors[number ^ apart].apply(ops.PlaneShuffleXor, distance)
        found.append(is_low.select(theirs, own) if number & apart else is_low.select(own, theirs))
    return found
