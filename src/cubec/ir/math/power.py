"""Powers, as exp(y log x) with the logarithm and the product carried in pairs, and roots."""

import math

from cubec.ir import ops
from cubec.ir.math.exponential import precise_exp
from cubec.ir.math.logarithm import precise_log
from cubec.ir.math.tools import Pair, bias, copysign, either, exact_product, ordered_sum, sqrt
from cubec.ir.terms import Term


def pow(x: Term, y: Term, log: Pair | None = None) -> Term:
    """`log` is that of |x|, if other powers share it."""
    whole = y.apply(ops.Floor).eq(y)
    half = y * 0.5
    result = _power(x, y, None, whole & half.apply(ops.Floor).ne(half), log)
    return _with_short_cuts(x, y, ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, result))


def powi(x: Term, n: Term) -> Term:
    odd = (n & 1).ne(0)
    if x.bits == 64:
        return _with_short_cuts(x, n, _power(x, n.cast(x.element), None, odd))
    # An f32 cannot hold every n, but it holds each of these parts.
    y = ordered_sum((n & -256).cast(x.element), (n & 255).cast(x.element))
    return _with_short_cuts(x, n, _power(x, y.high, y.low, odd))


def rsqrt(x: Term) -> Term:
    return 1 / sqrt(x)


def hypot(x: Term, y: Term) -> Term:
    a, b = abs(x), abs(y)
    # Ordering them makes the result symmetric, and leaves the larger square unrounded.
    swap = a < b
    large, small = swap.select(b, a), swap.select(a, b)
    limit, step = 2.0 ** (bias(x) * 4 // 10), 2.0 ** (bias(x) * 7 // 10)
    huge, tiny = large > limit, large < 1 / limit
    scale = huge.select(1 / step, either(tiny, step, 1, x))
    unscale = huge.select(step, either(tiny, 1 / step, 1, x))
    large, small = large * scale, small * scale
    result = sqrt(large.fma(large, small * small)) * unscale
    return (a.eq(math.inf) | b.eq(math.inf)).select(math.inf, result)


def _power(x: Term, y: Term, y_low: Term | None, odd: Term, log: Pair | None = None) -> Term:
    """|x|^y, with the sign of x if y is odd."""
    size = abs(x)
    log = log or precise_log(size)
    product = exact_product(y, log.high)
    low = y.fma(log.low, product.low)
    if y_low is not None:
        low = y_low.fma(log.high, low)
    # Far outside the range of exp, the low part is large or NaN.
    low = (abs(product.high) < bias(x)).select(low, 0)
    result = (size.eq(1) | y.eq(0)).select(1, precise_exp(product.high, low))
    return odd.select(copysign(result, x), result)


def _with_short_cuts(x: Term, exponent: Term, result: Term) -> Term:
    """With a literal exponent of 2 or 3, all but the products folds away, and the bits stay the same."""
    square = x * x
    return exponent.eq(2).select(square, exponent.eq(3).select(square * x, result))
