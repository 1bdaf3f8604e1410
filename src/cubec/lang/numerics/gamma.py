"""The gamma function and its logarithm, both from log |gamma(x)| as a pair."""

import math

from cubec.ir import ops
from cubec.ir.math import constants as c
from cubec.ir.math.exponential import precise_exp
from cubec.ir.math.logarithm import precise_log
from cubec.ir.math.tools import (
    Pair,
    any_lane,
    bias,
    copysign,
    either,
    exact_product,
    exact_sum,
    ordered_sum,
    polynomial,
)
from cubec.ir.terms import Term

_STIRLING_FROM = 2.5


def lgamma(x: Term) -> Term:
    return (_is_pole(x) | x.apply(ops.IsInf)).select(math.inf, _log_gamma(x).high)


def gamma(x: Term) -> Term:
    high, low = _log_gamma(x)
    size = precise_exp(high, (abs(high) < bias(x)).select(low, 0))
    half = x.apply(ops.Floor) * 0.5
    result = ((x < 0) & half.apply(ops.Floor).ne(half)).select(-size, size)
    at_pole = x.eq(0).select(copysign(x.constant(math.inf), x), math.nan)
    return _is_pole(x).select(at_pole, x.eq(math.inf).select(x, result))


def _is_pole(x: Term) -> Term:
    return (x <= 0) & x.apply(ops.Floor).eq(x)


def _log_gamma(x: Term) -> Pair:
    reflects = x <= -0.5
    direct = _above_minus_half(reflects.select(-x, x))
    high, low = direct.high.var(), direct.low.var()
    with x.writer.if_(any_lane(reflects)):
        # gamma(x) gamma(-x) = -pi / (x sin(pi x))
        r = abs(x - x.apply(ops.Round))
        z = r * r
        sine = ordered_sum(r, r * z * polynomial(z, c.SIN_PI))
        product = exact_product(-x, sine.high)
        total = _add(direct, _log(Pair(product.high, (-x).fma(sine.low, product.low))))
        high.set(reflects.select(-total.high, direct.high))
        low.set(reflects.select(-total.low, direct.low))
    return Pair(high.get(), low.get())


def _above_minus_half(x: Term) -> Pair:
    """Stirling's series, or else a polynomial round 2, which x reaches by gamma(x + 1) = x gamma(x)."""
    is_far = ~(x < _STIRLING_FROM)
    t = x - (x < 0.5).select(0, either(x < 1.5, 1, 2, x))
    # The two ways share a logarithm: that of x, of |x (1 + x)|, or of 1.
    size = abs(x)
    twice_moved = size.fma(x, size)
    argument = (x < 0.5).select(twice_moved, ((x < 1.5) | is_far).select(x, 1))
    log = _log(Pair(argument, (x < 0.5).select(size.fma(x, size - twice_moved), 0)))

    slope, slope_low = c.ONE_MINUS_EULER[x.bits]
    rest = polynomial(t, c.LOG_GAMMA)
    factor = t.fma(rest, slope)
    product = exact_product(t, factor)
    low = t.fma(t.fma(rest, slope - factor) + slope_low, product.low)
    near = _add(Pair(product.high, low), Pair(-log.high, -log.low))
    far = _stirling(x, log)
    return Pair(is_far.select(far.high, near.high), is_far.select(far.low, near.low))


def _stirling(x: Term, log: Pair) -> Pair:
    """(x - 1/2) (log x - 1) + the rest, which overflows no sooner than the result."""
    a, b = ordered_sum(x, x.constant(-0.5)), log.high - 1
    product = exact_product(a.high, b)
    low = a.high.fma(log.low + ((log.high - b) - 1), a.low.fma(b, product.low))
    inverse = 1 / x
    offset, offset_low = c.STIRLING_OFFSET[x.bits]
    rest = ordered_sum(x.constant(offset), inverse * polynomial(inverse * inverse, c.STIRLING))
    total = _add(Pair(product.high, low), Pair(rest.high, rest.low + offset_low))
    return Pair(product.high.apply(ops.IsInf).select(math.inf, total.high), total.low)


def _log(x: Pair) -> Pair:
    log = precise_log(x.high)
    return Pair(log.high, log.low + x.low / x.high)


def _add(a: Pair, b: Pair) -> Pair:
    total = exact_sum(a.high, b.high)
    return exact_sum(total.high, total.low + (a.low + b.low))
