"""Makes each shuffle name a lane that is there, since Vulkan leaves any other undefined."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.context import Context
from cubec.passes.lowering.expansions.planes import source_lane
from cubec.passes.utils.jumps import with_ancestors


def settle_shuffles(kernel: Kernel, context: Context) -> None:
    """It also folds `plane_ballot true` wherever the whole plane is active, and so each reduction's test."""
    plane_ops = [op for op in kernel.body.all_ops() if isinstance(op, ops.PlaneExchange | ops.PlaneBallot)]
    size, whole = kernel.plane_dim, _in_whole_planes(kernel) if plane_ops else set()
    for op in plane_ops:
        writer, operand = Writer.ahead_of(op, kernel.index_bits), op.args[-1]
        known = operand.value if isinstance(operand, Literal) else None
        if isinstance(op, ops.PlaneBallot):
            if op in whole and known:
                op.replace_with(Literal(t.U64, (1 << size) - 1))
        elif not (isinstance(op, ops.PlaneShuffleXor) and op in whole and known is not None and known < size):
            lane = Term(writer, writer.op(ops.UnitPos)) & size - 1
            source = source_lane(op, lane, lane.wrap(operand), size)
            is_there = source < size
            if op not in whole:
                is_there &= (lane.wrap(writer.op(ops.PlaneBallot, True)) >> source.cast(t.U64) & 1).ne(0)
            op.replace_with(writer.op(ops.PlaneShuffle, op.args[0], is_there.select(source, lane).value))


def _in_whole_planes(kernel: Kernel) -> set[Op]:
    uniformity, whole = Uniformity.of_gang(kernel, kernel.plane_dim), set[Op]()
    leaving = with_ancestors(op for op in uniformity.divergent_jumps if isinstance(op, ops.Return))
    for statement in kernel.body.statements() if kernel.units % kernel.plane_dim == 0 else ():
        if statement in leaving:
            break
        whole.update(op for op in statement.all_ops() if op not in uniformity.divergences)
    return whole
