"""Finds the float arithmetic that a driver might fold, since NVIDIA's then rounds some ties wrongly."""

from collections.abc import Sequence

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.ops.generic import Lanewise
from cubec.passes.analysis.aliases import root_of

_ROUNDING = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Fma, ops.Sqrt
_CHOOSING = ops.Select, ops.Vec, ops.Insert, ops.Extract, ops.Alloc


def foldable_arithmetic(kernel: Kernel) -> set[Op]:
    """The ops that round, all of whose operands may be constants in some iteration or on some path."""
    pending, foldable = kernel.body.all_ops()[::-1], set[Op]()
    known: set[Value] = set()
    """Values that may be constants, and the unit's own containers that may hold one."""

    def is_known(value: Value) -> bool:
        return isinstance(value, Literal) or value in known

    def learn(value: Value) -> None:
        if value not in known:
            known.add(value)
            pending.extend(value.users())

    while pending:
        op = pending.pop()
        if isinstance(op, ops.Store):
            if op.container.space is t.Space.LOCAL and is_known(op.values[0]):
                learn(root_of(op.memory))
        elif isinstance(op, ops.Load | ops.View):
            if op.args[0] in known:
                learn(op.result)
        elif isinstance(op, ops.Comparison):
            learn(op.result)
        elif isinstance(op, _CHOOSING):
            if any(map(is_known, _choices(op))):
                learn(op.result)
        elif isinstance(op, Lanewise | ops.Cast | ops.Bitcast | ops.Splat) and all(map(is_known, op.args)):
            if isinstance(op, _ROUNDING) and t.element_of(op.result.ty).is_float:
                foldable.add(op)
            else:
                learn(op.result)
    return foldable


def _choices(op: Op) -> Sequence[Value]:
    """The operands that may become its result, which a condition or a lane's number cannot."""
    if isinstance(op, ops.Select):
        return op.args[1:]
    return op.args[::2] if isinstance(op, ops.Insert | ops.Extract) else op.args
