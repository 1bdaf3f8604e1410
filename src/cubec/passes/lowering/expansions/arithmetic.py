"""Arithmetic that hardware has no one instruction for."""

import math
from collections.abc import Callable
from functools import partial

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.literals import integer_range
from cubec.ir.ops.generic import Lanewise
from cubec.ir.terms import Term
from cubec.passes.lowering.expansions.rounding import divide, fused_multiply_add, square_root
from cubec.types.floats import FORMATS

Rules = dict[type[Op], Callable[..., Term]]


def expand_arithmetic(op: Op, terms: list[Term]) -> Term:
    if isinstance(op, Lanewise) and (formula := type(op).formula):
        result: Term = formula(*terms)
        return result
    return (_FLOAT if terms[0].element.is_float else _INTEGER)[type(op)](*terms)


def _rounds_wrong_way(remainder: Term, divisor: Term) -> Term:
    """Whether truncating division gave more than flooring does."""
    return remainder.ne(0) & divisor.ne(0) & ((remainder ^ divisor) < 0)


def _floor_div(a: Term, b: Term) -> Term:
    quotient = a / b
    if not a.element.is_signed:
        return quotient
    return quotient - _rounds_wrong_way(a - quotient * b, b).cast(a.element)


def _mod(a: Term, b: Term) -> Term:
    remainder = a.apply(ops.Rem, b)
    if not a.element.is_signed:
        return remainder
    return _rounds_wrong_way(remainder, b).select(remainder + b, remainder)


def _usually_in_u32(op: type[Op], exact: Callable[[Term, Term], Term], a: Term, b: Term) -> Term:
    """A subscript's operands are nearly always small and positive, which a GPU divides much faster."""
    if a.ty is not t.I64 or isinstance(b.value, Literal):
        return exact(a, b)
    result = a.cast(t.U32).apply(op, b.cast(t.U32)).cast(t.I64).var()
    with a.writer.if_(((a | b).unsigned() >= 1 << 32).value):
        result.set(exact(a, b))
    return result.get()


def _limit_on_side_of(a: Term) -> Term:
    low, high = integer_range(a.element, a.bits)
    return (a < 0).select(a.constant(low), high)


def _add_sat(a: Term, b: Term) -> Term:
    if not a.element.is_signed:
        return a + b.min(~a)
    total = a + b
    return (((total ^ a) & (total ^ b)) < 0).select(_limit_on_side_of(a), total)


def _sub_sat(a: Term, b: Term) -> Term:
    if not a.element.is_signed:
        return a - a.min(b)
    difference = a - b
    return (((a ^ b) & (difference ^ a)) < 0).select(_limit_on_side_of(a), difference)


_INTEGER: Rules = {
    ops.FloorDiv: partial(_usually_in_u32, ops.Div, _floor_div),
    ops.Mod: partial(_usually_in_u32, ops.Rem, _mod),
    ops.Minimum: Term.min,
    ops.Maximum: Term.max,
    ops.Fma: lambda a, b, c: a * b + c,
    ops.AddSat: _add_sat,
    ops.SubSat: _sub_sat,
    ops.FindFirstSet: lambda a: a.eq(0).select(0, a.apply(ops.TrailingZeros) + 1),
}


def _float_min(a: Term, b: Term) -> Term:
    # Equal operands can differ only in the sign of a zero, which `or` of the bits settles.
    tied = (a.unsigned() | b.unsigned()).bitcast(a.element)
    return b.is_nan().select(a, a.eq(b).select(tied, (a < b).select(a, b)))


def _float_max(a: Term, b: Term) -> Term:
    tied = (a.unsigned() & b.unsigned()).bitcast(a.element)
    return b.is_nan().select(a, a.eq(b).select(tied, (a > b).select(a, b)))


def _passing_nan(op: type[Op]) -> Callable[[Term, Term], Term]:
    return lambda a, b: (a.is_nan() | b.is_nan()).select(math.nan, a.apply(op, b))


def _float_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """The remainder of truncating division, and whether flooring must correct it."""
    remainder = a.apply(ops.Rem, b)
    return remainder, remainder.ne(0) & ((b < 0) ^ (remainder < 0))


def _float_mod(a: Term, b: Term) -> Term:
    remainder, correct = _float_divmod(a, b)
    return remainder.eq(0).select(
        a.constant(0).apply(ops.Copysign, b), correct.select(remainder + b, remainder)
    )


def _float_floor_div(a: Term, b: Term) -> Term:
    remainder, correct = _float_divmod(a, b)
    almost = (a - remainder) / b
    almost = correct.select(almost - 1, almost)
    floor = almost.apply(ops.Floor)
    nearest = (almost - floor > 0.5).select(floor + 1, floor)
    plain = a / b
    return b.eq(0).select(plain, almost.eq(0).select(a.constant(0).apply(ops.Copysign, plain), nearest))


def _sign(a: Term) -> int:
    return FORMATS[a.element].sign


_FLOAT: Rules = {
    ops.Div: divide,
    ops.Sqrt: square_root,
    ops.Fma: fused_multiply_add,
    ops.Min: _float_min,
    ops.Max: _float_max,
    ops.Minimum: _passing_nan(ops.Min),
    ops.Maximum: _passing_nan(ops.Max),
    ops.Mod: _float_mod,
    ops.FloorDiv: _float_floor_div,
    ops.Recip: lambda a: 1 / a,
    ops.IsNan: lambda a: a.ne(a),
    ops.IsInf: lambda a: abs(a).eq(math.inf),
    ops.Neg: lambda a: (a.unsigned() ^ _sign(a)).bitcast(a.element),
    ops.Abs: lambda a: (a.unsigned() & _sign(a) - 1).bitcast(a.element),
    ops.Copysign: lambda a, b: (a.unsigned() & _sign(a) - 1 | b.unsigned() & _sign(a)).bitcast(a.element),
}
