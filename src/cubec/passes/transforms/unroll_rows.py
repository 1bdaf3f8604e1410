"""On the CPU, partly unrolls a loop in which each unit goes along a row of its own.

One load then fetches several iterations' items for a unit, where each of them would take a gather.
"""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.loops import LoopInvariants
from cubec.passes.analysis.neighbours import MOST_BYTES, is_seldom_consecutive, split_subscript
from cubec.passes.analysis.sizes import total_weight
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.context import Context
from cubec.passes.utils.cloning import clone_into

_MOST_OPS = 40
_MOST_COPIES = 4


def unroll_rows(kernel: Kernel, context: Context) -> None:
    loops = [
        op for op in kernel.body.all_ops() if isinstance(op, ops.For) and _is_simple(op, kernel.index_bits)
    ]
    if not loops or kernel.units == 1:
        return
    row = kernel.cube_dim[0]
    uniformity = Uniformity.of_gang(kernel, row & -row if row < kernel.units else 2)
    for loop in loops:
        loads = [
            op for op in loop.body.statements() if _goes_along_a_row(op, loop, uniformity, kernel.index_bits)
        ]
        if loads and not uniformity.diverges(loop):
            size = max(t.size_of(op.result.ty, kernel.index_bits) for op in loads)
            if (copies := min(MOST_BYTES // size, _MOST_COPIES)) > 1:
                _unroll(loop, copies, Writer.ahead_of(loop, kernel.index_bits))


def _is_simple(loop: ops.For, index_bits: int) -> bool:
    statements = loop.body.statements()
    is_straight = not any(
        op.blocks or isinstance(op, ops.Jump | ops.SyncCube | ops.Alloc) for op in statements
    )
    return is_straight and loop.literal_step(index_bits) == 1 and total_weight(loop.body) <= _MOST_OPS


def _goes_along_a_row(op: Op, loop: ops.For, uniformity: Uniformity, index_bits: int) -> bool:
    if not (isinstance(op, ops.Load) and op.detail is ops.Guard.INBOUNDS and t.lanes_of(op.item) == 1):
        return False
    *outer, last = op.subscripts
    terms = split_subscript(last, index_bits)[0]
    changing = [each for each in (*outer, *terms) if each in LoopInvariants(loop).variant]
    is_scattered = any(map(uniformity.varies, outer)) or (
        uniformity.varies(last) and is_seldom_consecutive(last, uniformity.varies)
    )
    is_ours = op.container.space is t.Space.LOCAL
    return is_scattered and not is_ours and changing == [loop.counter] and loop.counter in terms


def _unroll(loop: ops.For, copies: int, writer: Writer) -> None:
    """`loop` is left with the last few iterations."""
    invariants = LoopInvariants(loop)
    for op in loop.body.statements():
        if op.outputs and op.result not in invariants.variant:
            invariants.hoist(op.result)
    start, stop = (Term(writer, arg) for arg in loop.args[:2])
    end = (start < stop).select(stop - ((stop - start) & copies - 1), start)
    unrolled = writer.open_for([start.value, end.value, copies])
    unrolled.counter.name = loop.counter.name
    with writer.inside(unrolled.body):
        for copy in range(copies):
            clone_into(
                unrolled.body, loop.body, {loop.counter: (Term(writer, unrolled.counter) + copy).value}
            )
    loop.args = (end.value, *loop.args[1:])
