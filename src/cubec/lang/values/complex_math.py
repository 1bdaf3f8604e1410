"""Complex arithmetic and functions, each from and to the two parts, which are floats of one type.

The signs of zeros choose the side of a branch cut, as in `cmath`. The inverse functions are Kahan's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cubec import types as t
from cubec.lang.values.expr import Expr, apply, convert, select

Pair = tuple[Any, Any]
_MAX_BY_SQUARING = 100
"""The largest integer exponent for which Python multiplies."""


def _scale(x: Expr, y: Expr) -> Any:
    """A power of four that takes the larger part away from overflow and from the subnormal numbers."""
    limit = 2.0**1000 if x.ty is t.F64 else 2.0**100
    larger = apply("max", abs(x), abs(y))
    return select(larger > limit, 0.25, select(larger < 1 / limit, 2.0**60, convert(1, x.ty)))


def _nears_overflow(exponent: Any) -> Any:
    return exponent > (700 if exponent.ty is t.F64 else 80)


def multiply(a: Any, b: Any, c: Any, d: Any) -> Pair:
    return a * c - b * d, a * d + b * c


def divide(a: Any, b: Any, c: Any, d: Any) -> Pair:
    """Smith's method, which squares nothing."""
    above, below = _scale(a, b), _scale(c, d)
    a, b, c, d = a * above, b * above, c * below, d * below
    is_flat = abs(c) >= abs(d)  # If not, both numbers are multiplied by -1j.
    a, b, c, d = (select(is_flat, *each) for each in ((a, b), (b, -a), (c, d), (d, -c)))
    ratio = select(c == 0, d, d / c)
    denominator, back = c + d * ratio, below / above
    return (a + b * ratio) / denominator * back, (b - a * ratio) / denominator * back


def reciprocal(x: Any, y: Any) -> Pair:
    return divide(convert(1, x.ty), convert(0, x.ty), x, y)


def _chosen(condition: Any, first: Pair, second: Pair) -> Pair:
    return select(condition, first[0], second[0]), select(condition, first[1], second[1])


def integer_power(x: Any, y: Any, n: Any) -> Pair:
    one = convert(1, x.ty), convert(0, x.ty)
    is_known, size = not isinstance(n, Expr), abs(n)
    if is_known and size > _MAX_BY_SQUARING:
        return power(x, y, convert(n, x.ty), one[1])
    # The reciprocal comes first, since the positive power may overflow where the result does not.
    square = (x, y) if is_known and n >= 0 else _chosen(n < 0, reciprocal(x, y), (x, y))
    result: Pair = one
    for bit in range((size if is_known else _MAX_BY_SQUARING).bit_length()):
        square = multiply(*square, *square) if bit else square
        if not is_known or size >> bit & 1:
            result = _chosen(size >> bit & 1, square if result is one else multiply(*result, *square), result)
    if is_known:
        return result
    is_small = (size >= 0) & (size <= _MAX_BY_SQUARING)
    return _chosen(is_small, result, power(x, y, convert(n, x.ty), one[1]))


def power(x: Any, y: Any, c: Any, d: Any) -> Pair:
    length, angle = log(x, y)
    result = exp(*multiply(length, angle, c, d))
    result = _chosen((x == 0) & (y == 0) & (c > 0), (0, 0), result)
    return _chosen((c == 0) & (d == 0), (1, 0), result)


def exp(x: Any, y: Any) -> Pair:
    is_large = _nears_overflow(x)  # Then exp(x) may overflow although the parts do not.
    first = apply("exp", select(is_large, x * 0.5, x))
    second = select(is_large, first, 1)
    return first * apply("cos", y) * second, select(y == 0, y, first * apply("sin", y) * second)


def log(x: Any, y: Any) -> Pair:
    scale = _scale(x, y)
    length = apply("hypot", x * scale, y * scale)
    shift = select(scale < 1, math.log(4), select(scale > 1, -60 * math.log(2), convert(0, x.ty)))
    larger, smaller = apply("max", abs(x), abs(y)), apply("min", abs(x), abs(y))
    near_one = apply("log1p", (larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    real = select((length > 0.71) & (length < 1.73), near_one, apply("log", length) + shift)
    return real, apply("atan2", y, x)


def sqrt(x: Any, y: Any) -> Pair:
    scale = _scale(x, y)
    root = apply("sqrt", (abs(x * scale) + apply("hypot", x * scale, y * scale)) * 0.5) / apply("sqrt", scale)
    other = select(root == 0, root, abs(y) / (2 * root))
    real, imag = _chosen(
        abs(y) == math.inf, (math.inf, math.inf), _chosen(x >= 0, (root, other), (other, root))
    )
    return real, apply("copysign", imag, y)


def _sinh_and_cosh(x: Any) -> tuple[Any, Any, Any]:
    """Both lack the third result as a factor, since they may overflow where a product of them does not."""
    is_large = _nears_overflow(abs(x))
    reduced = select(is_large, x * 0.5, x)
    cosh_x = apply("cosh", reduced)
    return apply("sinh", reduced), cosh_x, select(is_large, 2 * cosh_x, 1)


def sinh(x: Any, y: Any) -> Pair:
    sinh_x, cosh_x, rest = _sinh_and_cosh(x)
    return sinh_x * apply("cos", y) * rest, select(y == 0, y, cosh_x * apply("sin", y) * rest)


def cosh(x: Any, y: Any) -> Pair:
    sinh_x, cosh_x, rest = _sinh_and_cosh(x)
    zero = y * apply("copysign", 1.0, x)
    return cosh_x * apply("cos", y) * rest, select(y == 0, zero, sinh_x * apply("sin", y) * rest)


def tanh(x: Any, y: Any) -> Pair:
    tanh_x, tan_y, sech_x = apply("tanh", x), apply("tan", y), 1 / apply("cosh", x)
    product = tanh_x * tan_y
    denominator = 1 + product * product
    return tanh_x * (1 + tan_y * tan_y) / denominator, tan_y / denominator * sech_x * sech_x


def asinh(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(1 + y, -x), sqrt(1 - y, x)
    return apply("asinh", a * d - c * b), apply("atan2", y, a * c - b * d)


def acos(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * apply("atan2", a, c), apply("asinh", c * b - d * a)


def acosh(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return apply("asinh", a * c + b * d), 2 * apply("atan2", b, c)


def atanh(x: Any, y: Any) -> Pair:
    size = abs(x)
    to_pole = apply("hypot", 1 - size, y)
    near_pole = (math.log(2) - apply("log", to_pole)) * 0.5
    real = select(to_pole < 1e-18, near_pole, apply("log1p", size / to_pole / to_pole * 4) * 0.25)
    return apply("copysign", real, x), apply("atan2", y, ((1 - size) * (1 + size) - y * y) * 0.5) * 0.5


def _circular(hyperbolic: Callable[[Any, Any], Pair]) -> Callable[[Any, Any], Pair]:
    """`-1j * hyperbolic(1j * z)`."""

    def function(x: Any, y: Any) -> Pair:
        real, imag = hyperbolic(-y, x)
        return imag, -real

    return function


def _logarithm(base: int) -> Callable[[Any, Any], Pair]:
    def function(x: Any, y: Any) -> Pair:
        real, imag = log(x, y)
        return real / math.log(base), imag / math.log(base)

    return function


FUNCTIONS: dict[str, Callable[[Any, Any], Pair]] = {
    **{each.__name__: each for each in (exp, log, sqrt, sinh, cosh, tanh, asinh, acosh, atanh, acos)},
    "sin": _circular(sinh),
    "cos": lambda x, y: cosh(-y, x),
    "tan": _circular(tanh),
    "asin": _circular(asinh),
    "atan": _circular(atanh),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "exp2": lambda x, y: exp(x * math.log(2), y * math.log(2)),
    "recip": reciprocal,
    "rsqrt": lambda x, y: reciprocal(*sqrt(x, y)),
}
"""Those of one complex number that give another."""
