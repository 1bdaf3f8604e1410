"""Asks for what a buffer's access will touch soon. The hardware's prefetcher stops at each page."""

from cubec import types as t
from cubec.codegen.cpu.gang import GangValues
from cubec.codegen.mlir.builder import FunctionBuilder, const
from cubec.codegen.mlir.model import I32, V
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value, defining_op

CACHE_LINE = 64
_BYTES_AHEAD = 2048 + CACHE_LINE
"""No multiple of a page, or the line would evict the one in use."""
_ITERATIONS_AHEAD = 2
_MOST_TERMS = 6
_MOST_STREAMS = 2
"""In one buffer. More accesses than these are a stencil's, which share their lines."""


class Prefetcher:
    def __init__(self, gang: GangValues, by_rows: bool) -> None:
        self._gang, self._by_rows = gang, by_rows
        self._streams: dict[tuple[Value, Block], list[Op]] = {}

    def ahead_of(self, op: ops.Access, address: V, size: int) -> None:
        streams = self._streams.setdefault((op.memory, op.block), [])
        if op.container.space is not t.Space.GLOBAL or (op not in streams and len(streams) == _MOST_STREAMS):
            return
        if op.writes and any(_reads_the_same(op, user) for user in op.subscripts[-1].users()):
            return
        if ahead := self._later(op, address, size):
            streams += [op] * (op not in streams and self._by_rows)
            for line in range(0, size, CACHE_LINE):
                prefetch(self._gang.b, self._gang.b.offset(ahead, line))

    def _later(self, op: ops.Access, address: V, size: int) -> V | None:
        """An address that a later gang, cube or iteration will want."""
        gang, b = self._gang, self._gang.b
        loop = next((each for each in op.ancestors() if isinstance(each, ops.Repetition)), None)
        is_flat = gang.kernel.cube_dim[0] == gang.kernel.units and len(op.subscripts) == 1
        is_only_gang = gang.width >= gang.kernel.units
        # In the loop of a cube's only gang, the hardware follows the loads well enough, but not the stores.
        if is_flat and (loop is None or (op.writes and is_only_gang)):
            return b.offset(address, _BYTES_AHEAD)
        if loop is None:
            return None if self._by_rows else b.offset(address, 2 * max(size, CACHE_LINE))
        if not isinstance(loop, ops.For):
            return None
        if _is_one_phase(loop) and len(op.subscripts) == 1:
            advance = _advance(gang, op.subscripts[0], loop, _MOST_TERMS)
            return advance and b.offset(address, advance, _ITERATIONS_AHEAD * gang.item_bytes(op.memory))
        # A loop down a column, beside which the next gang will go, or the next cube if they run in step.
        if any(isinstance(each, ops.SyncCube) for each in loop.body.statements()):
            size = max(size, gang.kernel.cube_dim[0] * gang.item_bytes(op.memory))
        return b.offset(address, max(size, CACHE_LINE)) if _skips(op, loop) and not is_only_gang else None


def _skips(op: ops.Access, loop: ops.For) -> bool:
    """Whether the counter picks a row, as in `a[k, j]` or `a[k * n + j]`."""
    pending = [(each, each is not op.subscripts[-1], _MOST_TERMS) for each in op.subscripts]
    for value, is_scaled, depth in pending:
        source = defining_op(value)
        if value is loop.counter and is_scaled:
            return True
        if depth and isinstance(source, ops.Add | ops.Mul | ops.Cast):
            pending += [(arg, is_scaled or isinstance(source, ops.Mul), depth - 1) for arg in source.args]
    return False


def prefetch(b: FunctionBuilder, address: V, for_writing: bool = False) -> None:
    flags = (const(number, I32) for number in (for_writing, 3, 1))
    b.do("llvm.call_intrinsic", address, *flags, callee="llvm.prefetch")


def _reads_the_same(store: ops.Access, other: Op) -> bool:
    return isinstance(other, ops.Load) and other.memory is store.memory and other.block is store.block


def _is_one_phase(loop: ops.For) -> bool:
    """Whether its only barrier ends its body, so that all the body's earlier values are available."""
    return [op for op in loop.body.all_ops() if isinstance(op, ops.SyncCube)] == [loop.body.last]


def _advance(gang: GangValues, value: Value, loop: ops.For, depth: int) -> V | None:
    """How much a value grows with each iteration, if that is easily told."""
    b, op = gang.b, defining_op(value)
    if value is loop.counter:
        step = loop.args[2]
        return b.resize(gang.operand(step), gang.index) if isinstance(step, Literal) else None
    if not depth or not isinstance(op, ops.Add | ops.Mul | ops.Cast) or op.block is not loop.body:
        return None
    if not t.element_of(op.args[0].ty).is_integer:
        return None
    for place, arg in enumerate(op.args):
        if (advance := _advance(gang, arg, loop, depth - 1)) is not None:
            if not isinstance(op, ops.Mul):
                return advance
            if gang.stride(factor := op.args[1 - place]) == 0:
                return b.arith("muli", advance, b.resize(gang.operand(factor), gang.index))
    return None
