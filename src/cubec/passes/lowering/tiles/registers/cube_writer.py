"""Writes the code of the units that hold a kernel's tiles, and keeps account of their shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from operator import xor
from typing import NamedTuple

from cubec import types as t
from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.core import Block, Number, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.counting import CountingWriter
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, log2
from cubec.passes.remarks import Remark

VECTOR_BYTES = 16
_NEVER_REUSED = 256
"""A region of up to so many bytes is not worth the barrier that its reuse would take."""


class SharedRange(NamedTuple):
    """Bytes of shared memory."""

    start: int
    end: int


class Touch(NamedTuple):
    """A read or a write of memory by the cube, which a barrier may have to order with another."""

    what: SharedRange | Value | None
    """Shared memory or a parameter. None stands for every parameter."""
    writes: bool
    by: Op | None = None
    """The op of the tiled kernel, for a parameter."""


class CubeWriter(CountingWriter):
    def __init__(self, kernel: Kernel, units: int) -> None:
        super().__init__(kernel, Block())
        self.units, self.top = units, self.block
        self.lane_bits, self.unit_bits = log2(kernel.plane_dim), log2(units)
        self.remarks: dict[Remark, None] = {}
        self.touches: dict[Op, Touch] = {}
        """A `sync_cube` stands before each, until it is known which of those are needed."""
        self.needed: list[Op] = []
        """The barriers that stay, whatever the accesses around them."""
        self.shared_bytes = self.barrier_sets = 0
        self.largest_region: tuple[int, Location | None] = 0, None
        self._taken: list[SharedRange] = []
        self._views: dict[tuple[Value, t.Type, int | None], Value] = {}
        self._memory = self.op(ops.Alloc, ty=t.Array(t.Space.SHARED, t.U32, 1))
        self._memory.name = "tiles"
        self.lane = self.term(self.op(ops.UnitPosPlane))
        self.plane = self.term(self.op(ops.PlanePos))

    def term(self, value: Value) -> Term:
        return Term(self, value)

    def constant(self, number: Number, ty: t.Type = t.INDEX) -> Term:
        return self.term(self.literal(number, ty))

    def size_of(self, ty: t.Type) -> int:
        return t.size_of(ty, self.kernel.index_bits)

    def remark(self, message: str, advice: str = "") -> None:
        self.remarks[Remark(self.loc, message, advice)] = None

    # The unit's place

    def spread(self, number: Term, weights: Sequence[int]) -> list[Term]:
        """Terms whose xor is that of the weights of the bits that are set in a number."""
        masks: dict[int, int] = {}
        for place, weight in enumerate(weights):
            for bit in range(weight.bit_length()):
                if weight >> bit & 1:
                    masks[bit - place] = masks.get(bit - place, 0) | 1 << place
        return [(number & mask) << by if by >= 0 else (number & mask) >> -by for by, mask in masks.items()]

    def position(self, weights: Sequence[int]) -> Term:
        """The xor of the weights of the bits that are set in the unit's number."""
        terms = self.spread(self.lane, weights[: self.lane_bits])
        terms += self.spread(self.plane, weights[self.lane_bits :])
        return reduce(xor, terms) if terms else self.constant(0)

    def has_bit(self, bit: int) -> Term:
        return self.position([0] * bit + [1]).ne(0)

    @contextmanager
    def first_copy(self, layout: TileLayout | None = None) -> Iterator[None]:
        """Only one of the units that hold the same elements runs what is written. With no layout, unit 0."""
        units = layout.units if layout else [None] * self.unit_bits
        if None not in units:
            yield
            return
        with self.if_(self.position([(bit is None) << at for at, bit in enumerate(units)]).eq(0).value):
            yield

    def only_if(self, condition: Value | None) -> AbstractContextManager[object]:
        return self.if_(condition) if condition else nullcontext()

    # Memory

    def allocate(self, size: int, alignment: int = VECTOR_BYTES) -> SharedRange:
        start = 0
        for taken in sorted(self._taken):
            if start + size <= taken.start:
                break
            start = taken.end + -taken.end % alignment
        self._taken.append(SharedRange(start, start + size))
        self.shared_bytes = max(self.shared_bytes, start + size + -size % VECTOR_BYTES)
        if size > self.largest_region[0]:
            self.largest_region = size, self.loc
        return self._taken[-1]

    def free(self, region: SharedRange) -> None:
        if region.end - region.start > _NEVER_REUSED:
            self._taken.remove(region)

    def shared(self, item: t.Type) -> Value:
        """All the shared memory, as such items."""
        return self.view(self._memory, item)

    def view(self, memory: Value, item: t.Type, axis: int | None = None) -> Value:
        key, old = (memory, item, axis), ops.container_type(memory)
        if key not in self._views:
            source = defining_op(self._memory)
            assert source
            is_tensor = isinstance(old, t.Tensor)
            ty = t.Tensor(item, old.rank, old.mutable) if is_tensor else t.Slice(item, old.space, old.mutable)
            writer = Writer.behind(source, self.kernel.index_bits)
            self._views[key] = writer.op(ops.View, memory, ty=ty, detail=axis if is_tensor else None)
            self._views[key].name = memory.name
        return self._views[key]

    def touch(self, what: SharedRange | Value | None, writes: bool, by: Op | None = None) -> Op:
        barrier = self.emit(ops.SyncCube)
        self.touches[barrier] = Touch(what, writes, by)
        return barrier

    def finish(self) -> None:
        self._memory.ty = t.Array(t.Space.SHARED, t.U32, self.shared_bytes // 4)
        if not self._memory.uses and (unused := defining_op(self._memory)):
            unused.remove()


def word_type(size: int) -> t.Type:
    """What so many bytes are moved as."""
    return t.UNSIGNED[8 * size] if size < 4 else t.with_lanes(t.U32, size // 4)
