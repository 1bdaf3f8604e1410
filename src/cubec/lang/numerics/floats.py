"""The functions that take a float apart or step through the floats. All are exact."""

import math

from cubec import types as t
from cubec.ir import ops
from cubec.ir.math.tools import bias, copysign, either, fraction_bits
from cubec.ir.terms import Term
from cubec.types.floats import FORMATS


def ldexp(x: Term, n: Term) -> Term:
    """Of the three factors, only the last can round: a step down leaves it a whole significand to go."""
    up, down = bias(x), 2 - bias(x) + fraction_bits(x)
    for _ in range(2):
        step = (n > up).select(up, either(n < 1 - up, down, 0, n))
        x, n = x * _power_of_two(step, x), n - step
    return x * _power_of_two(n.max(1 - up).min(up), x)


def frexp(x: Term) -> tuple[Term, Term]:
    digits, field = fraction_bits(x), FORMATS[x.element].infinity
    subnormal = abs(x) < 2.0 ** (1 - bias(x))
    bits = subnormal.select(x * 2.0**digits, x).unsigned()
    exponent = ((bits & field) >> digits).cast(t.I32)
    exponent = exponent - either(subnormal, bias(x) - 1 + digits, bias(x) - 1, exponent)
    fraction = (bits ^ bits & field | bias(x) - 1 << digits).bitcast(x.element)
    ordinary = x.ne(0) & (abs(x) < math.inf)
    return ordinary.select(fraction, x), ordinary.select(exponent, 0)


def modf(x: Term) -> tuple[Term, Term]:
    whole = x.apply(ops.Trunc)
    return copysign(x.apply(ops.IsInf).select(0, x - whole), x), whole


def remainder(x: Term, y: Term) -> Term:
    b = abs(y)
    # Modulo 2b, the quotient is 0, 1 or 2, and a tie goes to the even one.
    r = abs(x).apply(ops.Rem, b + b)
    once = r - b
    r = (r + r > b).select((once + once >= b).select(once - b, once), r)
    return (x.signed() < 0).select(-r, r)


def nextafter(x: Term, y: Term) -> Term:
    bits = x.signed()
    step = (bits + either((x < y) ^ (x < 0), 1, -1, bits)).bitcast(x.element)
    step = x.eq(0).select(copysign(bits.constant(1).bitcast(x.element), y), step)
    return (x.is_nan() | y.is_nan()).select(math.nan, x.eq(y).select(y, step))


def ulp(x: Term) -> Term:
    binade = (x.unsigned() & FORMATS[x.element].infinity).bitcast(x.element)
    return x.is_nan().select(x, binade.max(2.0 ** (1 - bias(x))) * 2.0 ** -fraction_bits(x))


def round_to(x: Term, digits: int) -> Term:
    """The scaling's own error breaks a tie, so 2.675, which is a little less than it looks, gives 2.67."""
    scale = x.constant(10.0 ** abs(digits))
    scaled = x * scale if digits >= 0 else x / scale
    lost = x.fma(scale, -scaled) if digits >= 0 else (-scaled).fma(scale, x)
    whole = scaled.apply(ops.Round)
    is_false_tie = abs(scaled - whole).eq(0.5) & lost.ne(0)
    whole = copysign(is_false_tie.select(scaled + copysign(x.constant(0.5), lost), whole), x)
    result = whole / scale if digits >= 0 else whole * scale
    return (abs(scaled) < 2.0 ** (fraction_bits(x) + 1)).select(result, x)


def _power_of_two(n: Term, like: Term) -> Term:
    return ((n + bias(like)).cast(t.SIGNED[like.bits]) << fraction_bits(like)).bitcast(like.element)
