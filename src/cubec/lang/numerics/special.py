"""log10, cbrt and erfc."""

import math

from cubec import types as t
from cubec.ir.math import constants as c
from cubec.ir.math.exponential import precise_exp
from cubec.ir.math.logarithm import precise_log
from cubec.ir.math.tools import at_most, bias, copysign, either, exact_product, fraction_bits, polynomial
from cubec.ir.terms import Term

# As in the script that derives the polynomial. At the reach, erfc has underflowed.
_ERFC_PIVOT = {32: 2, 64: 4}
_ERFC_REACH = {32: 11, 64: 28}
_CBRT_BALANCE = 0.033
"""It centres the error of taking a float's bits for its logarithm, which is then 3%."""


def log10(x: Term) -> Term:
    high, low = precise_log(x)
    factor, factor_low = c.LOG10_E[x.bits]
    return (abs(high) < math.inf).select(high.fma(factor, high.fma(factor_low, low * factor)), high)


def cbrt(x: Term) -> Term:
    size, step = abs(x), 2.0 ** fraction_bits(x)
    small = size < 1
    a = size * either(small, step**3, step**-3, x)
    # A third of the upper word is a third of the logarithm.
    below = x.bits - 32
    offset = round((bias(x) * 2 / 3 - _CBRT_BALANCE) * 2 ** (fraction_bits(x) - below))
    word = (a.unsigned() >> below).cast(t.U32) // 3 + offset
    y = (word.cast(t.UNSIGNED[x.bits]) << below).bitcast(x.element)
    for _ in range(x.bits // 32):  # Halley's method triples the digits.
        cube = y * y * y
        y = y * (a.fma(2, cube) / cube.fma(2, a))
    square = exact_product(y, y)
    y = y + (-square.low).fma(y, (-square.high).fma(y, a)) / (3 * square.high)
    return ((size > 0) & (size < math.inf)).select(copysign(y * either(small, 1 / step, step, x), x), x)


def erfc(x: Term) -> Term:
    """exp(-a^2) (1 + P(q)) / (1 + 2a), for a = |x|."""
    a, pivot = at_most(abs(x), _ERFC_REACH[x.bits]), _ERFC_PIVOT[x.bits]
    inverse = 1 / (a + pivot)
    q = (a - pivot) * inverse
    q = (-a).fma(q, (q + 1).fma(-pivot, a)).fma(inverse, q)
    p = polynomial(q, c.ERFC)
    # Each quotient is corrected by its remainder, since its operands have been rounded.
    inverse = 1 / a.fma(2, 1)
    ratio = p.fma(inverse, inverse)
    ratio = ((ratio.fma(a * -2, 1) - ratio) + p).fma(inverse, ratio)
    square = exact_product(a, -a)
    tail = ratio * precise_exp(square.high, square.low)
    return (x < 0).select(2 - tail, tail)
