"""Chooses the operands to hide from the driver's optimiser. Nearly all the bugs are NVIDIA's, as of 580."""

from collections.abc import Sequence

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.literals import literal_text, wrap
from cubec.ir.ops.generic import Lanewise
from cubec.passes.analysis.aliases import root_of

_ROUNDING = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Fma, ops.Sqrt
_HUGE_STEP = 1 << 24
_NARROWER_LIMITS = {(1 << bits) - less for bits in (8, 16, 32) for less in (0, 1)}
_CHOOSING = ops.Select, ops.Vec, ops.Insert, ops.Extract, ops.Alloc


def hidden_operands(kernel: Kernel) -> set[tuple[Op, int]]:
    """Each as its op and its place."""
    foldable, zeros = _follow_constants(kernel)
    hidden = {(op, 0) for op in foldable}
    for op in kernel.body.all_ops():
        if isinstance(op, ops.Min | ops.Max) and t.element_of(op.result.ty).is_float:
            # Mesa drops the sign of a zero that it finds to be constant.
            hidden.update((op, place) for place in (0, 1) if op.args[place] in zeros)
        elif isinstance(op, ops.Comparison | ops.Add | ops.Sub | ops.Mul | ops.Div):
            element = t.element_of(op.args[0].ty)
            bits = 8 * t.size_of(element, kernel.index_bits)
            places = (1, 0) if element.is_integer else ()
            hidden.update([(op, at) for at in places if _misleads(op, at, element.is_signed, bits)][:1])
    return hidden


def _misleads(op: Op, place: int, is_signed: bool, bits: int) -> bool:
    """Whether that operand of an op on integers would make the driver go wrong."""
    operand, other = op.args[place], op.args[1 - place]
    number = wrap(operand.value, t.SIGNED[bits], 0) if isinstance(operand, Literal) else None
    if isinstance(op, ops.Comparison):
        # Under `x < n` of signed integers, it drops a bounds check, which is `x < n` of the same bits.
        if is_signed and not isinstance(op, ops.Eq | ops.Ne):
            is_bound = isinstance(operand, Literal) or (place == 1 and not isinstance(other, Literal))
            return is_bound and number != 0
        # It takes this for a test of a narrower product's overflow, which it then fails to compile.
        is_product = bits == 64 or isinstance(defining_op(other), ops.Mul)
        return is_product and number in _NARROWER_LIMITS
    if bits < 32:  # It leaves the negation of the least value positive.
        return (place, number) == (0, 0) if isinstance(op, ops.Sub) else number == -1
    if bits == 32:  # It unrolls a loop as if several of its counter's steps could not wrap.
        is_var = isinstance(load := defining_op(other), ops.Load) and isinstance(load.container, t.Var)
        return is_var and isinstance(op, ops.Add | ops.Sub) and abs(number or 0) >= _HUGE_STEP
    # It finds saturating subtractions, as in a loop that counts down to 0, and does them in 32 bits.
    return place == 1 if isinstance(op, ops.Sub) else isinstance(op, ops.Add) and number not in (None, 1)


def _follow_constants(kernel: Kernel) -> tuple[set[Op], set[Value]]:
    """The float ops whose operands may all be constants on some path, and the values that may fold to -0.

    The driver would fold those ops, and round some ties wrongly.
    """
    pending, foldable = kernel.body.all_ops()[::-1], set[Op]()
    known: dict[Value, bool] = {}
    """Values that may be constants, the unit's own containers that may hold one, and whether it may be -0."""

    def is_known(value: Value) -> bool:
        return isinstance(value, Literal) or value in known

    def may_be_minus_zero(value: Value) -> bool:
        return literal_text(value) == "-0.0" if isinstance(value, Literal) else known.get(value, False)

    def learn(value: Value, zero: bool = True) -> None:
        if value not in known or zero > known[value]:
            known[value] = zero
            pending.extend(value.users())

    while pending:
        op = pending.pop()
        if isinstance(op, ops.Store):
            if op.container.space is t.Space.LOCAL and is_known(op.values[0]):
                learn(root_of(op.memory), may_be_minus_zero(op.values[0]))
        elif isinstance(op, ops.Load | ops.View):
            if op.args[0] in known:
                learn(op.result, known[op.args[0]])
        elif isinstance(op, ops.Comparison):
            learn(op.result)
        elif isinstance(op, _CHOOSING):
            if any(map(is_known, _choices(op))):
                learn(op.result, any(map(may_be_minus_zero, _choices(op))))
        elif isinstance(op, Lanewise | ops.Cast | ops.Bitcast | ops.Splat) and all(map(is_known, op.args)):
            if isinstance(op, _ROUNDING) and t.element_of(op.result.ty).is_float:
                foldable.add(op)
            elif isinstance(op, ops.Min | ops.Max | ops.Splat):
                learn(op.result, any(map(may_be_minus_zero, op.args)))
            else:
                learn(op.result)
    return foldable, {value for value, zero in known.items() if zero}


def _choices(op: Op) -> Sequence[Value]:
    """The operands that may become its result, which a condition or a lane's number cannot."""
    if isinstance(op, ops.Select):
        return op.args[1:]
    return op.args[::2] if isinstance(op, ops.Insert | ops.Extract) else op.args
