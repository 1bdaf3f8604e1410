"""The power of two that an integer is known to be a multiple of."""

from cubec.ir import ops
from cubec.ir.core import Literal, Value, defining_op


def power_of_two_dividing(value: Value, depth: int = 0) -> int:
    """What the way a value was computed shows of its alignment, up to the largest item."""
    most = 512
    if isinstance(value, Literal):
        return min(value.value & -value.value, most) or most
    op = defining_op(value)
    if op is None or depth > 8 or not isinstance(op, ops.Const | ops.Add | ops.Sub | ops.Mul | ops.Shl):
        return 1
    factors = [power_of_two_dividing(arg, depth + 1) for arg in op.args]
    if isinstance(op, ops.Shl):
        return min(factors[0] << (op.args[1].value % 32 if isinstance(op.args[1], Literal) else 0), most)
    return min(factors[0] * factors[1], most) if isinstance(op, ops.Mul) else min(factors)
