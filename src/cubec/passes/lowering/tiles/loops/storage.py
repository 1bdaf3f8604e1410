"""The arrays that hold tiles. A tile takes over the array of one that is no longer read."""

from dataclasses import dataclass
from typing import NamedTuple

from cubec import types as t
from cubec.diagnostics import CompileError, Location
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.arrays import ARRAY_ALIGNMENT
from cubec.passes.context import Context
from cubec.passes.lowering.tiles.loops.bits import Order, runs_of
from cubec.passes.lowering.tiles.loops.nests import NestWriter, Position
from cubec.passes.remarks import Remark

_CACHE_LINE = 64
_PADDED_ROW = 512
"""Rows of so many bytes lie a cache line further apart, or a column would fall into a few of its sets."""
_CACHE_BYTES = 2 << 20
"""The largest second-level cache that is common."""


class TileArray(NamedTuple):
    writer: NestWriter
    memory: Value
    tile: t.Tile
    order: Order
    strides: dict[int, int]
    """Of each bit."""

    def _subscript(self, position: Position) -> Value:
        return self.writer.weighted([(position[bit], self.strides[bit]) for bit in self.order]).value

    def read(self, position: Position) -> Term:
        subscript = self._subscript(position)
        return self.writer.term(self.writer.load(self.memory, subscript, guard=ops.Guard.INBOUNDS))

    def write(self, position: Position, element: Term) -> None:
        self.writer.store(self.memory, self._subscript(position), element.value, guard=ops.Guard.INBOUNDS)


@dataclass
class _Slot:
    memory: Value
    length: int
    tile: t.Tile
    """The first to be held there."""
    place: Location | None
    taken_until: int


class TileStorage:
    def __init__(self, writer: NestWriter) -> None:
        self._writer = writer
        self._slots: list[_Slot] = []
        self.now = 0

    def take(self, tile: t.Tile, order: Order, until: int, may_pad: bool) -> TileArray:
        size = t.size_of(tile.element, self._writer.kernel.index_bits)
        row = len(runs_of(order, tile)[0]) if order else 0
        strides, length = {}, 1
        for place, bit in enumerate(order):
            if may_pad and place == row and length * size >= _PADDED_ROW:
                length += _CACHE_LINE // size
            strides[bit], length = length, 2 * length
        free = [
            slot
            for slot in self._slots
            if slot.taken_until < self.now and slot.tile.element is tile.element and slot.length >= length
        ]
        slot = min(free, key=lambda each: each.length) if free else self._new_slot(tile, length)
        slot.taken_until = until
        return TileArray(self._writer, slot.memory, tile, order, strides)

    def _new_slot(self, tile: t.Tile, length: int) -> _Slot:
        kernel, place = self._writer.kernel, self._writer.loc
        top = Writer(kernel.body, kernel.index_bits, place, kernel.body.first)
        memory = top.op(ops.Alloc, ty=t.Array(t.Space.SHARED, tile.element, length))
        memory.name = "tile"
        self._slots.append(_Slot(memory, length, tile, place, self.now))
        return self._slots[-1]

    def check_size(self, context: Context) -> None:
        kernel, device = self._writer.kernel, context.options.properties
        sizes = [t.size_of(slot.memory.ty, kernel.index_bits) for slot in self._slots]
        total = sum(size + -size % ARRAY_ALIGNMENT for size in sizes)
        limit = device.hardware.max_shared_memory_size
        if total <= min(limit, _CACHE_BYTES):
            return
        largest = self._slots[sizes.index(max(sizes))]
        needs = f"the tiles of {kernel} take {total:,} bytes at once"
        if total > limit:
            message = f"{needs}, but {device.arch} has {limit:,} for them"
            raise CompileError.at(largest.place, message, _advice(largest.tile, total, limit))
        if context.remarks is not None:
            message = f"{needs}, which is more than a core's cache holds"
            context.remarks.append(Remark(largest.place, message, _advice(largest.tile, total, _CACHE_BYTES)))


def _advice(tile: t.Tile, total: int, limit: int) -> str:
    shape, factor = list(tile.shape), 1
    while total > limit * factor:
        longest = shape.index(max(shape))
        shape[longest], factor = max(shape[longest] // 2, 1), 2 * factor
    return f"make them {factor} times smaller: the largest, here, {tuple(shape)} in place of {tile.shape}"
