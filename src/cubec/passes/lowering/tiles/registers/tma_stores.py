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

LEAST_BUFFERS = 2


def boxes_of_plane(box: TensorBox, layout: TileLayout) -> list[int]:
    """The position at which each starts."""
    return combinations(bit for bit in layout.registers if bit not in box.bits)


class TmaStores:
    def __init__(self, w: CubeWriter, features: Features, boxes: dict[Op, TensorBox], buffers: int) -> None:
        self._w, self._features, self._boxes, self._buffers = w, features, boxes, buffers
        self._maps = {op: box.describe(w) for op, box in boxes.items()}
        size = buffers * STORE_BOX_BYTES * w.units >> w.lane_bits
        self._start = w.allocate(size, ops.SWIZZLE_PERIOD).start if boxes else 0
        self._last: Op | None = None
        self._count = 0

    def store(self, op: Op, subscripts: list[Value], fragment: Fragment) -> None:
        w, box, layout, buffers = self._w, self._boxes[op], fragment.layout, self._buffers
        lanes, planes = layout.units[: w.lane_bits], layout.units[w.lane_bits :]
        moves = [box.distances(0 if bit is None else 1 << bit) for bit in planes]
        corner = [
            x + w.position([0] * w.lane_bits + [each[axis] for each in moves]).cast(x.element)
            for axis, x in enumerate(box.corner(w, subscripts))
        ]
        within = TileLayout.of(
            [*lanes, *[None] * len(planes)], (x for x in layout.registers if x in box.bits)
        )
        # Stores in a row take the buffers in turn.
        follows = self._last and self._last.block is op.block and None not in layout.units
        boxes, before = boxes_of_plane(box, layout), self._count if follows else 0
        self._last, self._count = None if None in layout.units else op, before + len(boxes)
        with w.first_copy(layout):
            for number, first in enumerate(boxes, before):
                start, size = self._start + number % buffers * STORE_BOX_BYTES, w.size_of(fragment.element)
                tile = SharedTile(fragment.element, box.format, start, w.plane, buffers * STORE_BOX_BYTES)
                if not 0 < number < buffers:
                    with w.if_(w.lane.eq(0).value):
                        w.emit(ops.TmaWait, detail=min(number, buffers - 1))
                    w.emit(ops.SyncPlane)
                held = {x: fragment.held[first | x] for x in within.offsets()}
                write(w, self._features, tile, Fragment(within, fragment.element, held))
                w.emit(ops.FenceAsync)
                w.emit(ops.SyncPlane)
                place = [_not_negative(x + by) for x, by in zip(corner, box.distances(first), strict=True)]
                with w.if_(w.lane.eq(0).value):
                    source = w.shared(fragment.element), tile.origin(w, size).value
                    w.emit(ops.TmaStore, (self._maps[op], *place, *source))
                    w.emit(ops.TmaCommit)

    def close(self) -> None:
        if self._boxes:
            with self._w.if_(self._w.lane.eq(0).value):
                self._w.emit(ops.TmaWait, detail=0)


def _not_negative(x: Term) -> Value:
    """A box before the array's start goes past its end instead."""
    return x.unsigned().min(MOST_DERIVED_MAP_LENGTH).signed().value
