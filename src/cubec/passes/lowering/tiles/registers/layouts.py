"""Which unit holds which element of a tile.

Every side is a power of two, so an element's row-major position is a string of bits. A layout says which of
those bits come from the unit's number, and which choose among its registers. A reshape then changes nothing,
a transpose permutes bits, and a reduction removes some.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value

BitMap = Mapping[int, int]
"""Where each bit of one tile's positions is in another's. A bit that the other lacks is left out."""


@dataclass(frozen=True)
class TileLayout:
    units: tuple[int | None, ...]
    """The bit of the position that each bit of the unit's number gives. With None, two units hold copies."""
    registers: tuple[int, ...] = field(compare=False)
    """The other bits. Their order only decides which elements share a vector."""

    @classmethod
    def of(cls, units: Iterable[int | None], bits: Iterable[int]) -> TileLayout:
        """The `bits` that are not among the `units` are its registers."""
        taken = tuple(units)
        return cls(taken, tuple(bit for bit in dict.fromkeys(bits) if bit not in taken))

    def offsets(self) -> list[int]:
        """The positions that unit 0 holds."""
        return combinations(self.registers)

    def moved(self, bits: BitMap) -> TileLayout:
        units = tuple(None if bit is None else bits.get(bit) for bit in self.units)
        return TileLayout(units, tuple(bits[bit] for bit in self.registers if bit in bits))

    def without(self, bits: Sequence[int]) -> TileLayout:
        units = tuple(None if bit in bits else bit for bit in self.units)
        return TileLayout(units, tuple(bit for bit in self.registers if bit not in bits))

    def covers(self, other: TileLayout) -> bool:
        """Whether each unit already holds all that it would hold in the other layout."""
        return all(own in (None, theirs) for own, theirs in zip(self.units, other.units, strict=True))


def blocked(order: Sequence[int], run: int, lane_bits: int, unit_bits: int) -> TileLayout:
    """The layout for coalesced accesses. `order` has the bits as they lie in memory, the lowest first.

    A unit holds runs of up to 2 ** `run` neighbours. The planes take the highest bits, so that a row stays
    within a plane if it can.
    """
    run = max(min(run, len(order) - unit_bits), 0)
    lanes, rest = order[run : run + lane_bits], order[run + lane_bits :]
    planes = rest[max(len(rest) - (unit_bits - lane_bits), 0) :]
    units: list[int | None] = [*lanes, *planes]
    return TileLayout.of(units + [None] * (unit_bits - len(units)), order)


def log2(number: int) -> int:
    return number.bit_length() - 1


def tile_of(value: Value) -> t.Tile:
    """Of a tile, or of a var that holds one."""
    ty = value.ty.item if isinstance(value.ty, t.Var) else value.ty
    assert isinstance(ty, t.Tile)
    return ty


def holds_tile(value: Value) -> bool:
    return isinstance(value.ty.item if isinstance(value.ty, t.Var) else value.ty, t.Tile)


def all_bits(tile: t.Tile) -> range:
    return range(log2(tile.items))


def axis_bits(shape: Sequence[int]) -> list[list[int]]:
    """The bits of each axis, the lowest first."""
    found, first = [], 0
    for side in reversed(shape):
        found.append(list(range(first, first + log2(side))))
        first += log2(side)
    return found[::-1]


def combinations(bits: Iterable[int]) -> list[int]:
    """Every position that has only these bits. The first bit varies fastest."""
    found = [0]
    for bit in bits:
        found += [offset | 1 << bit for offset in found]
    return found


def extract(position: int, bits: Sequence[int]) -> int:
    return sum((position >> bit & 1) << place for place, bit in enumerate(bits))


def move(position: int, bits: BitMap) -> int:
    return sum((position >> bit & 1) << other for bit, other in bits.items())


def inverse(bits: BitMap) -> dict[int, int]:
    return {other: bit for bit, other in bits.items()}


def operand_bits(op: Op) -> dict[int, int]:
    """Where each bit of the result is in the operand, for a rearrangement or a reduction."""
    if not holds_tile(op.args[0]) or not holds_tile(op.result):
        return {}
    old, new = (axis_bits(tile_of(each).shape) for each in (op.args[0], op.result))
    if isinstance(op, ops.TileReshape):
        return {bit: bit for bit in all_bits(tile_of(op.result))}
    if isinstance(op, ops.TileTranspose):
        old = [old[axis] for axis in op.detail]
    elif isinstance(op, ops.TileReduction):
        del old[op.detail]
    axes = zip(reversed(new), reversed(old), strict=False)
    return {bit: source for own, theirs in axes for bit, source in zip(own, theirs, strict=False)}
