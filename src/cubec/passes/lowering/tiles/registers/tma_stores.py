"""Stores by TMA. Each plane stages boxes of its own part of the tile, and goes on while they leave."""

from __future__ import annotations

from cubec.artifact.conditions import MOST_DERIVED_MAP_LENGTH
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.boxes import STORE_BOX_BYTES, TensorBox
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, combinations
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile, write
from cubec.target.device import Features

BUFFERS = 2


class TmaStores:
    def __init__(self, w: CubeWriter, features: Features, boxes: dict[Op, TensorBox]) -> None:
        self._w, self._features, self._boxes = w, features, boxes
        self._maps = {op: box.describe(w) for op, box in boxes.items()}
        size = BUFFERS * STORE_BOX_BYTES * w.units >> w.lane_bits
        self._start = w.allocate(size, ops.SWIZZLE_PERIOD).start if boxes else 0

    def store(self, op: Op, subscripts: list[Value], fragment: Fragment) -> None:
        corner = self.corner(op, subscripts, fragment.layout)
        with self._w.first_copy(fragment.layout):
            for number, first in enumerate(self.box_starts(op, fragment.layout)):
                self.store_box(op, corner, fragment, first, number)

    def corner(self, op: Op, subscripts: list[Value], layout: TileLayout) -> list[Term]:
        """Of the plane's own part."""
        w, box = self._w, self._boxes[op]
        moves = [box.distances(0 if bit is None else 1 << bit) for bit in layout.units[w.lane_bits :]]
        return [
            x + w.position([0] * w.lane_bits + [each[axis] for each in moves]).cast(x.element)
            for axis, x in enumerate(box.corner(w, subscripts))
        ]

    def box_starts(self, op: Op, layout: TileLayout) -> list[int]:
        return combinations(bit for bit in layout.registers if bit not in self._boxes[op].bits)

    def store_box(self, op: Op, corner: list[Term], fragment: Fragment, first: int, number: int) -> None:
        """`number` counts the boxes that the plane stores in a row."""
        w, box, layout, size = self._w, self._boxes[op], fragment.layout, self._w.size_of(fragment.element)
        units = [*layout.units[: w.lane_bits], *[None] * (w.unit_bits - w.lane_bits)]
        within = TileLayout.of(units, (bit for bit in layout.registers if bit in box.bits))
        start = self._start + number % BUFFERS * STORE_BOX_BYTES
        tile = SharedTile(fragment.element, box.format, start, w.plane, BUFFERS * STORE_BOX_BYTES)
        if not 0 < number < BUFFERS:
            with w.if_(w.lane.eq(0).value):
                w.emit(ops.TmaWait, detail=min(number, BUFFERS - 1))
            w.emit(ops.SyncPlane)
        held = {x: fragment.held[first | x] for x in within.offsets()}
        write(w, self._features, tile, Fragment(within, fragment.element, held))
        w.emit(ops.FenceAsync)
        w.emit(ops.SyncPlane)
        place = [_not_negative(x + by) for x, by in zip(corner, box.distances(first), strict=True)]
        with w.if_(w.lane.eq(0).value):
            w.emit(ops.TmaStore, (self._maps[op], *place, w.shared(tile.element), tile.origin(w, size).value))
            w.emit(ops.TmaCommit)

    def close(self) -> None:
        if self._boxes:
            with self._w.if_(self._w.lane.eq(0).value):
                self._w.emit(ops.TmaWait, detail=0)


def _not_negative(x: Term) -> Value:
    """A box before the array's start goes past its end instead."""
    return x.unsigned().min(MOST_DERIVED_MAP_LENGTH).signed().value
