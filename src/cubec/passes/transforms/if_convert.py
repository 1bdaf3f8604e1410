"""Turns an `if` that only chooses integers and bools into `select`s, which the analyses can see through.

Python's `a and b` and `i - 1 if i else 0` arrive as such an `if`, with a var for the result.
"""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.context import Context

_MAX_OPS = 16
"""Both arms then always run. Each op is about one instruction, and cannot fail."""
_CHEAP = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Min, ops.Max, ops.Select, ops.Const, ops.Cast, ops.ToIndex),
    *(ops.And, ops.Or, ops.Xor, ops.Not, ops.Shl, ops.Shr, ops.Comparison),
)


def if_convert(kernel: Kernel, context: Context) -> None:
    # An inner `if` comes first, so that the one around it can follow.
    for op in reversed(kernel.body.all_ops()):
        if isinstance(op, ops.If) and not isinstance(op.args[0], Literal):
            inside = [*op.then.statements(), *op.otherwise.statements()]
            if all(map(_can_speculate, inside)) and sum(map(_is_an_instruction, inside)) <= _MAX_OPS:
                _convert(op, Writer.ahead_of(op, kernel.index_bits))


def _is_on_var(op: Op) -> bool:
    return isinstance(op, ops.Load | ops.Store | ops.Alloc) and isinstance(op.container, t.Var)


def _is_an_instruction(op: Op) -> bool:
    return not (_is_on_var(op) or isinstance(op, ops.Const | ops.Cast | ops.Len | ops.Shape))


def _can_speculate(op: Op) -> bool:
    if isinstance(op, ops.Len | ops.Shape):
        return True
    values = [each for each in (*op.args, *op.outputs) if not isinstance(each.ty, t.Var)]
    return (_is_on_var(op) or isinstance(op, _CHEAP)) and all(
        each.ty is t.BOOL or t.is_integer(each.ty) for each in values
    )


def _convert(branch: ops.If, writer: Writer) -> None:
    then, otherwise = (_speculate(arm, branch) for arm in branch.blocks)
    for var in then | otherwise:
        a, b = (stored.get(var) or writer.load(var) for stored in (then, otherwise))
        writer.store(var, _select(writer, branch.args[0], a, b))
    branch.remove()


def _speculate(arm: Block, branch: ops.If) -> dict[Value, Value]:
    """Moves the arm's computations ahead of the branch. Gives what it would leave in each outer var."""
    held: dict[Value, Value] = {}
    local: set[Value] = set()
    for op in arm.statements():
        if isinstance(op, ops.Alloc):
            held[op.result] = op.args[0]
            local.add(op.result)
        elif isinstance(op, ops.Store):
            held[op.memory] = op.values[0]
        elif isinstance(op, ops.Load) and op.memory in held:
            op.replace_with(held[op.memory])
        else:
            branch.block.adopt([op], branch)
    return {var: value for var, value in held.items() if var not in local}


def _select(writer: Writer, condition: Value, a: Value, b: Value) -> Value:
    if a.ty is t.BOOL:
        if b is condition or (isinstance(b, Literal) and not b.value):
            return writer.op(ops.And, condition, a)
        if a is condition or (isinstance(a, Literal) and a.value):
            return writer.op(ops.Or, condition, b)
    return writer.op(ops.Select, condition, a, b)
