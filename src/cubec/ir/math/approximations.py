"""The hardware's estimates of f32 functions, and the functions that follow from those in a step or two."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.ops.generic import Lanewise

if TYPE_CHECKING:
    from cubec.ir.terms import Term


def can_approximate(op: type[Op]) -> bool:
    return op in (ops.Exp, ops.Log, ops.Tanh) or (issubclass(op, Lanewise) and op.has_approximation)


def approximate(op: type[Op], *operands: Term) -> Term:
    """Narrower floats are computed in f32."""
    x, *others = [each.cast(t.F32) for each in operands]
    if op is ops.Exp:
        result = _estimate(ops.Exp2, x * math.log2(math.e))
    elif op is ops.Log:
        result = _estimate(ops.Log2, x) * math.log(2)
    elif op is ops.Tanh:
        result = _estimate(ops.Recip, _estimate(ops.Exp2, x * (2 * math.log2(math.e))) + 1).fma(-2, 1)
    else:
        result = _estimate(op, x, *others)
    return result.cast(operands[0].element)


def _estimate(op: type[Op], x: Term, *others: Term) -> Term:
    return x.wrap(x.writer.op(op, x.value, *(each.value for each in others), detail=ops.APPROXIMATE))
