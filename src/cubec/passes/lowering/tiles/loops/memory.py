"""One element's access to a buffer or a tensor."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import and_
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.loops.bits import Order, axis_bits
from cubec.passes.lowering.tiles.loops.nests import NestWriter, Position

_FAR = 1 << 62
"""Beyond every edge, and near enough that no difference overflows."""


class _Side(NamedTuple):
    bits: Order
    start: Value
    """It has wrapped if the tile starts outside."""
    low: Term | None
    high: Term
    """The elements from `low` up to this one are inside the array."""


class TileWindow:
    """The part of an array that a load or a store covers."""

    def __init__(self, op: ops.TileAccess, writer: NestWriter) -> None:
        self._op, self._writer = op, writer
        self._memory = accessed(op, writer)
        self._sides: list[_Side] = []
        axes = axis_bits(op.moved)
        tests = []
        for axis, bits in enumerate([()] * (len(op.subscripts) - len(axes)) + axes):
            given, side = writer.term(op.subscripts[axis]), 1 << len(bits)
            near = given.min(_FAR) if given.bits == 64 else given
            start, low = near.cast(t.I64), None
            if given.element.is_signed:
                start = start.max(-_FAR) if given.bits == 64 else start
                low = (-start).max(0).min(side).cast(t.INDEX)
                tests.append(start >= 0)
            room = writer.term(writer.length(op.memory, axis)).cast(t.I64) - start
            tests.append(room >= side)
            high = room.max(0).min(side).cast(t.INDEX)
            self._sides.append(_Side(bits, given.cast(t.INDEX).value, low, high))
        self.is_inside: Term = reduce(and_, tests)

    @contextmanager
    def _where_inside(self, position: Position, at_an_edge: bool) -> Iterator[list[Value]]:
        writer, tests = self._writer, []
        for side in self._sides if at_an_edge else ():
            along = writer.number(position, side.bits)
            tests += [along < side.high] if side.low is None else [along >= side.low, along < side.high]
        with ExitStack() as stack:
            if tests:
                stack.enter_context(writer.if_(reduce(and_, tests).value))
            yield [writer.number(position, side.bits, side.start).value for side in self._sides]

    def read(self, position: Position, at_an_edge: bool) -> Term:
        writer = self._writer
        result = writer.term(self._op.args[-1]).var() if at_an_edge else None
        with self._where_inside(position, at_an_edge) as subscripts:
            item = writer.term(writer.load(self._memory, *subscripts, guard=ops.Guard.INBOUNDS))
            if result is None:
                return item
            result.set(item)
        return result.get()

    def write(self, position: Position, element: Term, at_an_edge: bool) -> None:
        with self._where_inside(position, at_an_edge) as subscripts:
            kind = ops.AtomicAdd if self._op.adds else ops.Store
            self._writer.emit(kind, (self._memory, *subscripts, element.value), detail=ops.Guard.INBOUNDS)


def accessed(op: ops.TileAccess, writer: NestWriter) -> Value:
    """The op's array, with atomic items if it adds."""
    array = ops.container_type(op.memory)
    if not op.adds or isinstance(array.item, t.Atomic):
        return op.memory
    item = t.Atomic(op.moved.element)
    if isinstance(array, t.Tensor):
        return writer.op(ops.View, op.memory, ty=t.Tensor(item, array.rank, True), detail=array.rank - 1)
    return writer.op(ops.View, op.memory, ty=t.Slice(item, array.space, True))


def _as_subscripts(indices: Sequence[Value], writer: NestWriter) -> list[Value]:
    return [each if each.ty is t.INDEX else writer.op(ops.ToIndex, each) for each in indices]


def gather(memory: Value, operands: Sequence[Value], writer: NestWriter) -> Term:
    """The operands are the indices, and then the fill."""
    subscripts = _as_subscripts(operands[:-1], writer)
    item = writer.term(writer.load(memory, *subscripts, guard=ops.Guard.PADDED))
    tests = [
        writer.term(each) < writer.term(writer.length(memory, axis)) for axis, each in enumerate(subscripts)
    ]
    inside: Term = reduce(and_, tests)
    return inside.select(item, writer.term(operands[-1]))


def scatter(memory: Value, operands: Sequence[Value], adds: bool, writer: NestWriter) -> None:
    """The operands are the indices, and then the element."""
    subscripts, kind = _as_subscripts(operands[:-1], writer), ops.AtomicAdd if adds else ops.Store
    writer.emit(kind, (memory, *subscripts, operands[-1]), detail=ops.Guard.PADDED)
