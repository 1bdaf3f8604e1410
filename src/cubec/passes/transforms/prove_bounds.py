"""Drops the check of each access, and each `fault_unless`, that the range analysis shows cannot fail.

Comparisons and clamps that the ranges decide go too.
"""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.ranges import Ranges
from cubec.passes.context import Context
from cubec.passes.remarks import Remark, name_of
from cubec.passes.transforms.cse import merge_common
from cubec.passes.transforms.dce import remove_dead_code
from cubec.passes.transforms.forward_vars import forward_vars
from cubec.passes.transforms.narrow import as_cast
from cubec.passes.utils.bounds_tests import bounds_tests, guarded_access, keep_tests

_ORDERED = (ops.Lt, ops.Le, ops.Gt, ops.Ge, ops.Min, ops.Max)


def prove_bounds(kernel: Kernel, context: Context) -> None:
    ranges = Ranges(kernel, context.launch)
    exact: list[ops.ToIndex] = []
    relaxed: dict[ops.If, list[Op]] = {}
    decided: dict[Op, int] = {}
    from_start: list[Op] = []

    def visit(op: Op) -> None:
        if isinstance(op, ops.Access) and op.detail is ops.Guard.PADDED:
            subscripts = enumerate(op.subscripts)
            doubtful = [axis for axis, index in subscripts if not ranges.is_inside(index, op.memory, axis)]
            if not doubtful:
                op.set_detail(ops.Guard.INBOUNDS)
            elif context.remarks is not None and not isinstance(defining_op(op.memory), ops.FaultBuffer):
                context.remarks.append(_why_it_stays(op, doubtful[0], ranges))
        elif isinstance(op, ops.FaultUnless) and ranges.ensures(op.args[0]):
            op.remove()
        elif isinstance(op, ops.If) and (access := guarded_access(op)):
            tests = bounds_tests(op)
            doubtful_tests = [test for test in tests if not ranges.ensures(test.result)]
            if len(doubtful_tests) < len(tests):
                relaxed[op] = doubtful_tests
            if doubtful_tests and context.remarks is not None:
                message = f"this {access.opcode} is tested against the length of its slice or view"
                context.remarks.append(
                    Remark(op.loc, message, "compare the subscript with that length first")
                )
        elif isinstance(op, ops.ToIndex):
            low, high = ranges.of(op.args[0])
            # As an index, -1 is the largest.
            is_small = low >= -1 and high < 1 << kernel.index_bits
            if is_small or ranges.relations.fits(ranges.relations.form(op.args[0]), t.INDEX):
                exact.append(op)
        elif ranges.relations.counts_from_start(op):
            from_start.append(op)
        elif isinstance(op, _ORDERED) and t.is_integer(op.args[0].ty):
            a, b = map(ranges.of, op.args)
            gap = isinstance(op, ops.Lt | ops.Ge), isinstance(op, ops.Gt | ops.Le)
            if a.high + gap[0] <= b.low or b.high + gap[1] <= a.low:
                decided[op] = (a.high + gap[0] <= b.low) == isinstance(op, ops.Lt | ops.Le | ops.Min)

    ranges.walk(visit)
    for branch, remaining in relaxed.items():
        keep_tests(branch, remaining, kernel.index_bits)
    for op, is_first in decided.items():
        op.replace_with(
            op.args[not is_first] if isinstance(op, ops.Min | ops.Max) else Literal(t.BOOL, int(is_first))
        )
    for op in from_start:
        op.replace_with(op.args[2])
    for op in exact:
        as_cast(op, kernel.index_bits)
    if from_start or not all(relaxed.values()):
        # Where an `if` has gone, what it loaded needs no var, and its subscript may be another's.
        forward_vars(kernel, context)
        merge_common(kernel, context)
        remove_dead_code(kernel, context)


def _why_it_stays(op: ops.Access, axis: int, ranges: Ranges) -> Remark:
    written = ops.as_written(op.subscripts[axis])
    index, memory = name_of(written, "the subscript"), name_of(op.memory, "its array")
    if isinstance(op.container, t.Array):
        low, high = ranges.of(written)
        reason = f"{index} may be as high as {high}, and {memory} has {int(op.container.length)} items"
        advice = "test or mask the subscript first"
    else:
        low = ranges.of(written).low
        length = f"axis {axis} of {memory}" if isinstance(op.container, t.Tensor) else memory
        reason = f"nothing shows that {index} is below the length of {length}"
        advice = "compare the subscript, or its limit, with this length first"
    if low < 0 and not ranges.relations.proves(ranges.relations.form(written)):
        reason = f"{index} may be negative"
        advice = "test both its ends first, as in 0 <= i < len(x)"
    return Remark(op.loc, f"this {op.opcode} keeps its bounds check: {reason}", advice)
