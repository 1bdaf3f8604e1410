"""What the way an integer was computed shows: a power of two that divides it, and a constant in it."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Parameter, Value, defining_op
from cubec.ir.literals import wrap


def power_of_two_dividing(value: Value, depth: int = 0) -> int:
    """What the way a value was computed shows of its alignment, up to the largest item."""
    most = 512
    if isinstance(value, Literal):
        return min(value.value & -value.value, most) or most
    if isinstance(value, Parameter) and isinstance(loop := value.block.holder, ops.For) and depth <= 8:
        return min(power_of_two_dividing(each, depth + 1) for each in loop.args[::2])
    op = defining_op(value)
    if isinstance(op, ops.Cast) and t.is_integer(op.args[0].ty):
        return min(power_of_two_dividing(op.args[0], depth + 1), 128)
    if op is None or depth > 8 or not isinstance(op, ops.Const | ops.Add | ops.Sub | ops.Mul | ops.Shl):
        return 1
    factors = [power_of_two_dividing(arg, depth + 1) for arg in op.args]
    if isinstance(op, ops.Shl):
        return min(factors[0] << (op.args[1].value % 32 if isinstance(op.args[1], Literal) else 0), most)
    return min(factors[0] * factors[1], most) if isinstance(op, ops.Mul) else min(factors)


def split_constant(index: Value, index_bits: int) -> tuple[Value | None, int]:
    """An integer and a signed constant whose sum has the index's bits. The first is None for a literal."""
    constant, signed = 0, t.SIGNED[index_bits]
    while not isinstance(index, Literal):
        op = defining_op(index)
        if isinstance(op, ops.Add | ops.Sub) and isinstance(term := op.args[1], Literal):
            constant += term.value if isinstance(op, ops.Add) else -term.value
        elif not isinstance(op, ops.Cast) or op.args[0].ty not in (t.INDEX, signed, t.UNSIGNED[index_bits]):
            return index, wrap(constant, signed, 0)
        index = op.args[0]
    return None, wrap(constant + index.value, signed, 0)
