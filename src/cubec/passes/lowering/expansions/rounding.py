"""Correctly rounded `div`, `sqrt` and `fma`, for hardware whose own are not.

The first two need only an f32 estimate that is good to 20 bits. One step brings that within a unit of the
last place, where the residual is exact and tells which neighbour is nearer.
"""

import math
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.math.approximations import approximate
from cubec.ir.math.tools import any_lane, bias, fraction_bits
from cubec.ir.terms import Term
from cubec.types.floats import FORMATS

_MODERATE = 2.0**40
"""Between this and its inverse, no step of a division leaves the range of normal f32."""


class _FloatParts(NamedTuple):
    """A finite float other than 0, without its sign."""

    significand: Term
    """From 1 up to 2."""
    exponent: Term


def _parts(x: Term) -> _FloatParts:
    fraction = fraction_bits(x)
    is_tiny = abs(x) < 2.0 ** (1 - bias(x))
    bits = abs(is_tiny.select(x * 2.0**fraction, x)).signed()
    significand = (bits & (1 << fraction) - 1 | bias(x) << fraction).bitcast(x.element)
    return _FloatParts(
        significand, (bits >> fraction) - is_tiny.select(bits.constant(bias(x) + fraction), bias(x))
    )


def _is_ordinary(x: Term) -> Term:
    return (abs(x) > 0) & (abs(x) < math.inf)


def _neighbour(x: Term, is_larger: Term) -> Term:
    bits = x.signed()
    return (bits + is_larger.select(bits.constant(1), -1)).bitcast(x.element)


def _scaled(significand: Term, exponent: Term, element: t.Element) -> Term:
    """Rounds significand * 2^exponent to the bits of a float.

    The significand has three bits more than the float's, and the last is set if anything was lost.
    """
    layout = FORMATS[element]
    field = (exponent + (layout.bias + layout.fraction_bits + 2)).min(2 * layout.bias + 1)
    dropped = (3 + (-field).max(0)).min(layout.fraction_bits + 5)
    rounded = significand + ((1 << dropped - 1) - 1) + (significand >> dropped & 1) >> dropped
    # The leading one adds to the exponent's field, and so does a carry out of the rounding.
    return ((field.max(0) << layout.fraction_bits).unsigned() + rounded.unsigned()).min(layout.infinity)


def _quotient(a: Term, b: Term) -> tuple[Term, Term]:
    """With its residual."""
    inverse = approximate(ops.Recip, b)
    if a.element is t.F64:
        inverse = (-b).fma(inverse, 1).fma(inverse, inverse)
    rough = a * inverse
    near = (-b).fma(rough, a).fma(inverse, rough)
    residual = (-b).fma(near, a)
    other = _neighbour(near, (residual.signed() ^ a.signed()) >= 0)
    its_residual = (-b).fma(other, a)
    is_nearer = abs(its_residual) < abs(residual)
    return is_nearer.select(other, near), is_nearer.select(its_residual, residual)


def divide(a: Term, b: Term) -> Term:
    result = _quotient(a, b)[0].var()
    a_is_moderate, b_is_moderate = ((abs(x) > 1 / _MODERATE) & (abs(x) < _MODERATE) for x in (a, b))
    with a.writer.if_(any_lane(~(a_is_moderate & b_is_moderate))):
        top, bottom, fraction = _parts(a), _parts(b), fraction_bits(a)
        quotient, residual = _quotient(top.significand, bottom.significand)
        bits = quotient.signed()
        # A residual that is negative cannot belong to a power of two, so the leading one stays.
        lost = (residual > 0).cast(bits.element) - (residual < 0).cast(bits.element)
        significand = ((bits & (1 << fraction) - 1 | 1 << fraction) << 3) + lost
        exponent = (bits >> fraction) + top.exponent - bottom.exponent - (bias(a) + fraction + 3)
        size = _scaled(significand, exponent, a.element).bitcast(a.element)
        inverse = b.eq(0).select(math.inf, abs(b).eq(math.inf).select(0, b.is_nan().select(b, 1)))
        size = (_is_ordinary(a) & _is_ordinary(b)).select(size, a * inverse)
        result.set(size.apply(ops.Copysign, (a.signed() ^ b.signed()).bitcast(a.element)))
    return result.get()


def square_root(x: Term) -> Term:
    significand, exponent = _parts(x)
    square = (significand.signed() + ((exponent & 1) << fraction_bits(x))).bitcast(x.element)
    inverse = approximate(ops.Rsqrt, square)
    if x.element is t.F64:
        inverse = (-square * inverse).fma(inverse, 1).fma(0.5 * inverse, inverse)
    rough = square * inverse
    near = (-rough).fma(rough, square).fma(0.5 * inverse, rough)
    is_short = (-near).fma(near, square) >= 0
    other = _neighbour(near, is_short)
    # No float lies between the product of two neighbours and the square of their mean.
    root = (is_short ^ ((-near).fma(other, square) > 0)).select(near, other)
    result = (root.signed() + (exponent >> 1 << fraction_bits(x))).bitcast(x.element)
    return (x < 0).select(math.nan, _is_ordinary(x).select(result, x))


def fused_multiply_add(a: Term, b: Term, c: Term) -> Term:
    """Of f32, by way of 64-bit integers."""
    assert a.element is t.F32
    (left, left_exponent), (right, right_exponent), (addend, addend_exponent) = map(_parts, (a, b, c))

    def integer(significand: Term) -> Term:
        return (significand.unsigned() & (1 << 23) - 1 | 1 << 23).cast(t.I64)

    # Both terms have 1 at bit 59. They can cancel only after a short shift, which loses nothing.
    product_exponent = left_exponent + right_exponent
    exponent = product_exponent.max(addend_exponent)
    terms = [
        _signed_as(
            a.signed() ^ b.signed(),
            _shifted(integer(left) * integer(right) << 13, exponent - product_exponent),
        ),
        _signed_as(c.signed(), _shifted(integer(addend) << 36, exponent - addend_exponent)),
    ]
    total = terms[0] + terms[1]
    zeros = abs(total).apply(ops.LeadingZeros).signed()
    significand = _shifted(abs(total) << (zeros - 1).cast(t.I64), zeros.constant(36)).cast(t.I32)
    bits = _scaled(significand, exponent - zeros - 22, t.F32) | (total < 0).cast(t.U32) << 31
    exact = total.eq(0).select(0, bits).bitcast(t.F32)
    has_product = _is_ordinary(a) & _is_ordinary(b)
    # With a zero or a special value, two roundings give the same, unless the product overflows or vanishes.
    return has_product.select(_is_ordinary(c).select(exact, c.eq(0).select(a * b, c)), a * b + c)


def _shifted(x: Term, count: Term) -> Term:
    """To the right, with the last bit set if anything is lost."""
    count = count.min(63).cast(t.I64)
    kept = x >> count
    return kept | (kept << count).ne(x).cast(t.I64)


def _signed_as(model: Term, size: Term) -> Term:
    return (model < 0).select(-size, size)
