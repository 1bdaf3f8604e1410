"""What the routines share: polynomials, the bits of floats, exact sums and products, and slow paths."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value
from cubec.ir.terms import Term
from cubec.types.floats import FORMATS

Table = Mapping[int, Sequence[float]]


class Pair(NamedTuple):
    """A number with twice the precision: the sum of a float and a far smaller one."""

    high: Term
    low: Term


def fraction_bits(x: Term) -> int:
    return FORMATS[x.element].fraction_bits


def bias(x: Term) -> int:
    return FORMATS[x.element].bias


def polynomial(x: Term, table: Table) -> Term:
    *lower, highest = table[x.bits]
    total = x.constant(highest)
    for coefficient in reversed(lower):
        total = total.fma(x, coefficient)
    return total


def odd_polynomial(x: Term, table: Table) -> Term:
    """x + x^3 P(x^2)"""
    square = x * x
    return (x * square).fma(polynomial(square, table), x)


def at_most(x: Term, limit: Term | float) -> Term:
    """NaN stays NaN. This is one instruction on x86, where `min` is several."""
    return (x > limit).select(limit, x)


def at_least(x: Term, limit: Term | float) -> Term:
    return (x < limit).select(limit, x)


def either(condition: Term, chosen: float, otherwise: float, like: Term) -> Term:
    """A choice between two literals of the type of `like`."""
    return condition.select(like.constant(chosen), otherwise)


def sqrt(x: Term) -> Term:
    return x.apply(ops.Sqrt)


def copysign(size: Term, sign: Term) -> Term:
    return size.apply(ops.Copysign, sign)


def shifter(x: Term) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the low bits of the sum."""
    return 1.5 * 2.0 ** fraction_bits(x)


def ordered_sum(a: Term, b: Term) -> Pair:
    """a + b exactly, where a is a multiple of b's last place, as it is when it is the larger or zero."""
    total = a + b
    return Pair(total, (a - total) + b)


def exact_sum(a: Term, b: Term) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Term, b: Term | float) -> Pair:
    product = a * b
    return Pair(product, a.fma(b, -product))


def any_lane(condition: Term) -> Value:
    """A scalar, as `if` needs. So a slow path runs on lanes that don't need it, and must leave them alone."""
    if isinstance(condition.ty, t.Tile):
        return Literal(t.BOOL, 1)
    if isinstance(condition.ty, t.Vector):
        condition = condition.cast(t.U32).apply(ops.ReduceMax).ne(0)
    return condition.value
