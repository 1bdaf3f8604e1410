"""The boxes in which TMA copies a tile between an array and shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from cubec import types as t
from cubec.artifact.conditions import MOST_DERIVED_MAP_LENGTH
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.limits import MAX_TILE_ITEMS
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES, CubeWriter
from cubec.passes.lowering.tiles.registers.facts import Facts, bits_by_axis
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, extract, log2
from cubec.passes.lowering.tiles.registers.shared_tiles import ROW_BYTES, SharedFormat, in_panels

_SIDE_BITS = 8
STORE_BOX_BYTES = 2048


class TensorBox(NamedTuple):
    op: ops.TileAccess
    format: SharedFormat
    bits: list[int]
    """The tile's bits that one copy covers. They are the first in the format."""
    axes: tuple[int, ...]
    """The array's axes in the order of its map, whose last has a stride of 1."""

    def describe(self, w: CubeWriter) -> Value:
        by_axis = bits_by_axis(self.op)
        sides = tuple(1 << len(set(by_axis[axis]).intersection(self.bits)) for axis in self.axes)
        ty = t.TensorMap(self.op.moved.element, sides, bool(self.format.row_bytes), self.op.writes)
        return w.op(ops.TensorMapOf, self.op.memory, ty=ty, detail=self.axes)

    def corner(self, w: CubeWriter, subscripts: Sequence[Value]) -> list[Term]:
        return [_coordinate(w.term(subscripts[axis])) for axis in self.axes]

    def distances(self, position: int) -> list[int]:
        by_axis = bits_by_axis(self.op)
        return [extract(position, by_axis[axis]) for axis in self.axes]


def _coordinate(x: Term) -> Term:
    x = x.min(MOST_DERIVED_MAP_LENGTH) if x.bits >= 32 else x
    return (x.max(-MAX_TILE_ITEMS) if x.element.is_signed and x.bits > 32 else x).cast(t.I32)


def tile_format(op: ops.TileAccess, facts: Facts, size: int) -> SharedFormat:
    """That of a copy of a whole tile."""
    along = facts.contiguity(op).along
    return in_panels(along, [bit for bit in range(log2(op.moved.items)) if bit not in along], size)


def _map_axes(op: ops.TileAccess, facts: Facts, size: int) -> tuple[int, ...] | None:
    lies = facts.contiguity(op)
    axes = (*(axis for axis in range(len(op.subscripts)) if axis != lies.axis), lies.axis)
    is_aligned = size << lies.vector == VECTOR_BYTES
    return axes if is_aligned and facts.launch.suits_tensor_map(op.memory, axes, op.writes) else None


def _fits_side(op: ops.TileAccess, bit: int) -> bool:
    return not any(bit in bits[_SIDE_BITS:] for bits in bits_by_axis(op))


def load_box(op: ops.TileLoad, facts: Facts, size: int) -> TensorBox | None:
    if (axes := _map_axes(op, facts, size)) is None:
        return None
    format = tile_format(op, facts, size)
    later_panels = facts.contiguity(op).along[log2(format.row_bytes // size) :] if format.row_bytes else []
    bits = takewhile(lambda bit: bit not in later_panels and _fits_side(op, bit), format.order())
    return TensorBox(op, format, list(bits), axes)


def store_box(
    op: ops.TileAccess, layout: TileLayout, facts: Facts, size: int, lanes: int
) -> TensorBox | None:
    """One that a plane fills by itself, so that it needs no barrier."""
    along, planes = facts.contiguity(op).along, layout.units[lanes:]
    row = list(takewhile(lambda bit: bit not in planes, along[: log2(ROW_BYTES // size)]))
    others = [bit for bit in range(log2(op.moved.items)) if bit not in along]
    others = list(takewhile(lambda bit: bit not in planes and _fits_side(op, bit), others))
    across = others[: log2(STORE_BOX_BYTES // size) - len(row)]
    bits = row + across
    if size << len(row) < t.SWIZZLE_BYTES[0] or not set(layout.units[:lanes]) <= set(bits):
        return None
    # No box may start before an edge and end after it.
    for at, side in zip(op.subscripts, bits_by_axis(op), strict=True):
        if t.element_of(at.ty).is_signed and not facts.is_multiple(at, 1 << len(set(side) & set(bits))):
            return None
    axes = _map_axes(op, facts, size)
    return TensorBox(op, in_panels(row, across, size), bits, axes) if axes else None
