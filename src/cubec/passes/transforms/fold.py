"""Folds constants, applies identities that hold for every input, and resolves branches on literals."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.literals import wrap
from cubec.passes.context import Context
from cubec.passes.utils.evaluate import chosen_block, evaluate
from cubec.passes.utils.jumps import replace_with_block

# For integers and bools: the right operand that changes nothing, and the one that decides alone.
_NEUTRAL: dict[type[Op], int] = {
    ops.Add: 0,
    ops.Sub: 0,
    ops.Mul: 1,
    ops.Div: 1,
    ops.FloorDiv: 1,
    ops.Shl: 0,
    ops.Shr: 0,
    ops.Or: 0,
    ops.Xor: 0,
    ops.And: -1,
}
_ABSORBING: dict[type[Op], int] = {ops.Mul: 0, ops.And: 0, ops.Or: -1}
_COMMUTATIVE = (ops.Add, ops.Mul, ops.And, ops.Or, ops.Xor)


def fold(kernel: Kernel, context: Context) -> None:
    _fold_block(kernel.body, kernel)


def _fold_block(block: Block, kernel: Kernel) -> None:
    for op in block.statements():
        if op.parent is None:
            return
        if isinstance(op, ops.If | ops.Switch) and isinstance(op.args[0], Literal):
            chosen = chosen_block(op, op.args[0])
            _fold_block(chosen, kernel)
            replace_with_block(op, chosen)
        elif isinstance(op, ops.FaultUnless) and isinstance(op.args[0], Literal) and op.args[0].value:
            op.remove()
        elif op.blocks:
            for inner in op.blocks:
                _fold_block(inner, kernel)
        elif op.outputs and (value := evaluate(op, op.args, kernel) or _identity(op, kernel.index_bits)):
            op.replace_with(value)
        elif isinstance(op, ops.Cast) and (source := _before_widening(op, kernel.index_bits)):
            op.args = (source,)
            if source.ty == op.result.ty:
                op.replace_with(source)


def _before_widening(cast: ops.Cast, index_bits: int) -> Value | None:
    """Between integers, a cast by way of a type that is no narrower than the last is one cast."""
    inner = defining_op(cast.args[0])
    if not isinstance(inner, ops.Cast) or not all(
        t.is_integer(each.ty) for each in (*inner.args, *cast.args, cast.result)
    ):
        return None
    middle, last = (t.bits_of(t.element_of(each.result.ty), index_bits) for each in (inner, cast))
    return inner.args[0] if middle >= last else None


def _identity(op: Op, index_bits: int) -> Value | None:
    """A value that exists already and equals the op's result."""
    kind, args = type(op), op.args
    if kind in _NEUTRAL:
        return _integer_identity(op, index_bits)
    inner = defining_op(args[0]) if args else None
    if kind is ops.Const or (isinstance(op, ops.Conversion | ops.ToIndex) and args[0].ty == op.result.ty):
        return args[0]
    if kind in (ops.Not, ops.Bitcast) and inner and type(inner) is kind and inner.args[0].ty == op.result.ty:
        return inner.args[0]
    if kind is ops.Select and isinstance(args[0], Literal):
        return args[1] if args[0].value else args[2]
    if kind is ops.Select and args[1] is args[2]:
        return args[1]
    if kind is ops.Extract and isinstance(args[1], Literal):
        if args[1].value >= t.lanes_of(args[0].ty):
            return Literal(op.result.ty, 0)
        if isinstance(inner, ops.Vec | ops.Splat):
            return inner.args[args[1].value % len(inner.args)]
    return None


def _integer_identity(op: Op, index_bits: int) -> Value | None:
    element = t.element_of(op.result.ty)
    value, constant = op.args
    if isinstance(value, Literal) and isinstance(op, _COMMUTATIVE):
        value, constant = constant, value
    if element.is_float or not isinstance(constant, Literal):
        return None
    if constant.value == wrap(_NEUTRAL[type(op)], element, index_bits):
        return value
    if type(op) in _ABSORBING and constant.value == wrap(_ABSORBING[type(op)], element, index_bits):
        return constant
    return None
