"""The `if` around an access through a slice or a view, which tests its subscripts."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from cubec.ir import ops
from cubec.ir.core import Op, defining_op
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.utils.jumps import replace_with_block


def bounds_tests(branch: ops.If) -> list[Op]:
    """The `lt`s whose `and` is its condition. There are none if that is anything else."""
    tests, pending = [], [branch.args[0]]
    while pending:
        op = defining_op(pending.pop())
        if isinstance(op, ops.And):
            pending += op.args[::-1]
        elif isinstance(op, ops.Lt):
            tests.append(op)
        else:
            return []
    return [*tests]


def guarded_access(branch: ops.If) -> Op | None:
    """Such an `if` has the access's own place, which one that the user wrote has not."""
    if not (branch.otherwise.is_empty and branch.loc):
        return None
    for op in branch.then.statements():
        if op.loc == branch.loc:
            access = guarded_access(op) if isinstance(op, ops.If) else op
            if isinstance(access, ops.Access) and access.subscripts:
                return access if bounds_tests(branch) else None
    return None


def keep_tests(branch: ops.If, tests: Sequence[Op], index_bits: int) -> None:
    if tests:
        writer = Writer.ahead_of(branch, index_bits)
        branch.args = (reduce(and_, (Term(writer, test.result) for test in tests)).value,)
    else:
        replace_with_block(branch, branch.then)
