"""An element's row-major index, as bits. Sides are powers of two, so a rearrangement only moves bits."""

from collections.abc import Sequence

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value

Order = tuple[int, ...]
"""The bits of a tile's index, from the one that changes fastest. The first few are a vector's lanes."""


def tile_of(value: Value) -> t.Tile:
    """Its own type, or that of what a var holds."""
    return ops.TileOp.tile(value.ty.item if isinstance(value.ty, t.Var) else value.ty)


def tiles_among(values: Sequence[Value]) -> list[Value]:
    return [each for each in values if isinstance(each.ty, t.Tile)]


def axis_bits(tile: t.Tile) -> list[Order]:
    found, low = [], 0
    for side in reversed(tile.shape):
        found.append(tuple(range(low, low + side.bit_length() - 1)))
        low += len(found[-1])
    return found[::-1]


def row_major(tile: t.Tile) -> Order:
    return tuple(range(tile.items.bit_length() - 1))


def starting_with(first: Order, tile: t.Tile) -> Order:
    return (*first, *(bit for bit in row_major(tile) if bit not in first))


def source_bits(op: Op) -> Order:
    """For each bit of a rearrangement's operand, the bit of its result that has the same value."""
    source, axes = tile_of(op.args[0]), axis_bits(tile_of(op.result))
    if isinstance(op, ops.TileReshape):
        return row_major(source)
    if isinstance(op, ops.TileTranspose):
        axes = [axes[op.detail.index(axis)] for axis in range(len(axes))]
    pairs = zip(reversed(source.shape), reversed(axes), strict=False)
    return tuple(bit for side, bits in pairs if side > 1 for bit in bits)


def runs_of(bits: Order, tile: t.Tile) -> list[Order]:
    """Cuts them into runs of consecutive bits of one axis."""
    starts = {axis[0] for axis in axis_bits(tile) if axis}
    runs: list[Order] = []
    for bit in bits:
        if runs and bit == runs[-1][-1] + 1 and bit not in starts:
            runs[-1] += (bit,)
        else:
            runs.append((bit,))
    return runs
