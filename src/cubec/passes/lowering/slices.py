"""Rewrites accesses through slices as accesses to the memory under them.

What is left for the emitters is a `view` of a whole buffer, array or tensor, which changes no address.
The views of tensors move to the kernel's start.
"""

from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term, from_lanes
from cubec.ir.writer import Writer
from cubec.passes.analysis.multiples import power_of_two_dividing
from cubec.passes.context import Context


class _Subview(NamedTuple):
    """A slice, as `length` items that start `offset` grains into `root`."""

    root: Value
    grain: int
    """Bytes. It divides the item's size, and is less only if the start may not be a whole item in."""
    offset: Value
    length: Value


def lower_slices(kernel: Kernel, context: Context) -> None:
    _SliceLowering(kernel.index_bits).run(kernel)


class _SliceLowering:
    def __init__(self, index_bits: int) -> None:
        self.index_bits = index_bits
        self.subviews: dict[Value, _Subview] = {}

    def run(self, kernel: Kernel) -> None:
        derived, of_tensors = [], []
        for op in kernel.body.all_ops():
            if isinstance(op, ops.View) and op.detail is not None:
                of_tensors.append(op)
            elif isinstance(op, ops.Slice | ops.View):
                derive = self._slice if isinstance(op, ops.Slice) else self._view
                self.subviews[op.result] = derive(op, Writer.ahead_of(op, self.index_bits))
                derived.append(op)
            elif isinstance(op, ops.Len) and op.args[0] in self.subviews:
                op.replace_with(self.subviews[op.args[0]].length)
            elif isinstance(op, ops.Access) and op.memory in self.subviews:
                self._access(op, Writer.ahead_of(op, self.index_bits))
            elif isinstance(op, ops.IntrinsicOp) and any(arg in self.subviews for arg in op.args):
                self._rebase(op, Writer.ahead_of(op, self.index_bits))
        for op in reversed(derived):
            op.remove()
        if of_tensors:
            first = next((op for op in kernel.body.statements() if op not in of_tensors), None)
            kernel.body.adopt(of_tensors, first)

    def _size(self, memory: Value) -> int:
        return t.size_of(ops.container_type(memory).item, self.index_bits)

    def _subview(self, memory: Value, writer: Writer) -> _Subview:
        whole = self.subviews.get(memory)
        return whole or _Subview(memory, self._size(memory), Literal(t.INDEX, 0), writer.op(ops.Len, memory))

    def _slice(self, op: Op, writer: Writer) -> _Subview:
        parent = self._subview(op.args[0], writer)
        stop = Term(writer, op.args[2]).min(Term(writer, parent.length))
        start = Term(writer, op.args[1])
        # An empty slice is never accessed, so its offset needs no clamp, and keeps the start's alignment.
        offset = start * (self._size(op.result) // parent.grain) + Term(writer, parent.offset)
        return parent._replace(offset=offset.value, length=(stop - start.min(stop)).value)

    def _view(self, op: Op, writer: Writer) -> _Subview:
        parent = self._subview(op.args[0], writer)
        old, new = self._size(op.args[0]), self._size(op.result)
        grain = min(new, parent.grain * power_of_two_dividing(parent.offset))
        offset = _rescale(Term(writer, parent.offset), parent.grain, grain)
        length = _rescale(Term(writer, parent.length), old, new)
        return _Subview(parent.root, grain, offset.value, length.value)

    def _access(self, access: ops.Access, writer: Writer) -> None:
        subview = self.subviews[access.memory]
        if access.detail is not ops.Guard.PADDED:
            access.replace_with(*self._unguarded(access, subview, writer))
            return
        results = [writer.var(Literal(output.ty, 0)) for output in access.outputs]
        with writer.if_(writer.op(ops.Lt, access.subscripts[0], subview.length)):
            for var, value in zip(results, self._unguarded(access, subview, writer), strict=True):
                writer.store(var, value)
        access.replace_with(*map(writer.load, results))

    def _rebase(self, op: ops.IntrinsicOp, writer: Writer) -> None:
        """These ops are promised whole items. Only a buffer's may be out of bounds, and must stay so."""
        args = list(op.args)
        for place, memory in enumerate(op.args):
            if subview := self.subviews.get(memory):
                index, container = Term(writer, args[place + 1]), ops.container_type(memory)
                moved = index + _rescale(Term(writer, subview.offset), subview.grain, self._size(memory))
                if container.space is t.Space.GLOBAL:
                    moved = (index < Term(writer, subview.length)).select(moved, (1 << self.index_bits) - 1)
                args[place : place + 2] = _viewed(subview.root, container.item, writer), moved.value
        op.args = tuple(args)

    def _unguarded(self, access: ops.Access, subview: _Subview, writer: Writer) -> tuple[Value, ...]:
        pieces = self._size(access.memory) // subview.grain
        first = Term(writer, access.subscripts[0]) * pieces + Term(writer, subview.offset)
        if pieces == 1:
            memory = _viewed(subview.root, access.container.item, writer)
            operands = (memory, first.value, *access.values)
            return writer.emit(type(access), operands, detail=ops.Guard.INBOUNDS).outputs
        # The item may straddle its own alignment, so it moves as words that cannot.
        word_bytes = min(subview.grain, 8)
        word = t.UNSIGNED[8 * word_bytes]
        first *= subview.grain // word_bytes
        memory = _viewed(subview.root, word, writer)
        item = access.item
        stored = t.like(item, t.U8) if t.lane_of(item) is t.BOOL else item
        lane_bytes = t.size_of(t.lane_of(item), self.index_bits)
        group = t.with_lanes(word, max(lane_bytes // word_bytes, 1))
        lane = t.lane_of(stored)
        assert isinstance(lane, t.Element | t.Packed)
        part = t.with_lanes(lane, max(word_bytes // lane_bytes, 1))
        starts = range(0, self._size(access.memory) // word_bytes, t.lanes_of(group))
        if access.writes:
            lanes = Term(writer, writer.cast(access.values[0], stored)).lanes()
            for number, start in enumerate(starts):
                chunk = from_lanes(lanes[number * t.lanes_of(part) :][: t.lanes_of(part)])
                words = Term(writer, writer.bitcast(chunk.value, group)).lanes()
                for position, piece in enumerate(words, start):
                    writer.store(memory, (first + position).value, piece.value, guard=ops.Guard.INBOUNDS)
            return ()
        lanes = []
        for start in starts:
            indices = [(first + (start + n)).value for n in range(t.lanes_of(group))]
            words = [Term(writer, writer.load(memory, index, guard=ops.Guard.INBOUNDS)) for index in indices]
            lanes += Term(writer, writer.bitcast(from_lanes(words).value, part)).lanes()
        return (writer.cast(from_lanes(lanes).value, item),)


def _viewed(root: Value, item: t.Type, writer: Writer) -> Value:
    container = ops.container_type(root)
    if container.item == item:
        return root
    return writer.op(ops.View, root, ty=t.Slice(item, container.space, container.mutable))


def _rescale(count: Term, old_bytes: int, new_bytes: int) -> Term:
    if old_bytes >= new_bytes:
        return count * (old_bytes // new_bytes)
    return count >> (new_bytes // old_bytes).bit_length() - 1
