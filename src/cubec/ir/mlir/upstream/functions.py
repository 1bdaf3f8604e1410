"""The `math` dialect."""

import math

from cubec import types as t
from cubec.ir.core import Value
from cubec.ir.mlir.upstream.arith import Rule, as_signed, lanewise, plain, register
from cubec.ir.mlir.upstream.lanes import Lanes
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, constant
from cubec.ir.mlir.upstream.translation import OpSite, reads

_SAME_NAME = "acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor log log1p log2"
_SAME_NAME += " rsqrt sin sinh sqrt tan tanh trunc"
_LEAST_NORMAL = {t.F16: 2.0**-14, t.F64: 2.0**-1022}


def _widened(rule: Rule) -> Rule:
    """A formula of several ops would round too often in 16 bits."""

    def widened(b: ScalarBuilder, x: Value, *others: Value) -> Value:
        return b.convert(rule(b, x if x.ty is t.F64 else b.convert(x, t.F32), *others), x.ty)

    return widened


def _round_away(b: ScalarBuilder, x: Value) -> Value:
    whole = b.trunc(x)
    return b.select(b.ge(b.abs(b.sub(x, whole)), 0.5), b.add(whole, b.copysign(1.0, x)), whole)


def _log10(b: ScalarBuilder, x: Value) -> Value:
    result = b.mul(b.log(x), 1 / math.log(10))
    # Programs count digits with it, so each power of ten that the type holds must come out whole.
    for power in range(1, 23 if x.ty is t.F64 else 11):
        result = b.select(b.eq(x, 10**power), power, result)
    return result


def _cbrt(b: ScalarBuilder, x: Value) -> Value:
    """A step of Newton's method mends the error of the exponent 1/3."""
    rough = b.copysign(b.pow(b.abs(x), 1 / 3), x)
    better = b.sub(rough, b.div(b.sub(rough, b.div(x, b.mul(rough, rough))), 3))
    return b.select(b.is_nan(better), rough, better)


def _is_finite(b: ScalarBuilder, x: Value) -> Value:
    return b.lt(b.abs(x), math.inf)


def _is_normal(b: ScalarBuilder, x: Value) -> Value:
    return b.and_(_is_finite(b, x), b.ge(b.abs(x), _LEAST_NORMAL.get(t.element_of(x.ty), 2.0**-126)))


def _float_power(b: ScalarBuilder, x: Value, n: Value) -> Value:
    if n.ty is not t.I64:
        return b.powi(x, b.convert(n, t.I32))
    # The conversion to a float may lose the exponent's parity.
    size = b.pow(b.abs(x), b.cast(n, type=x.ty))
    beyond = b.select(b.signless(n, t.BOOL), b.copysign(size, x), size)
    short = b.convert(n, t.I32)
    return b.select(b.eq(b.convert(short, t.I64), n), b.powi(x, short), beyond)


def _integer_power(b: ScalarBuilder, x: Value, n: Value) -> Value:
    with b.loop(carry=[constant(1, x.ty), x, b.unsigned(n)]) as (product, square, rest):
        with b.if_(b.eq(rest, 0)):
            b.break_(product)
        product = b.select(b.signless(rest, t.BOOL), b.mul(product, square), product)
        b.yield_(product, b.mul(square, square), b.shr(rest, 1))
    (product,) = b.results()
    # A negative power is a fraction that truncates to 0, unless the base is 1 or -1.
    return b.select(b.and_(b.lt(n, 0), b.ne(b.abs(x), 1)), 0, product)


def _counting(opcode: str) -> Rule:
    def count(b: ScalarBuilder, x: Value) -> Value:
        if x.ty is t.BOOL:
            return x if opcode == "count_ones" else b.not_(x)
        return b.convert(b.op(opcode, x), x.ty)

    return count


@reads("math.fpowi")
def _fpowi(site: OpSite) -> list[Lanes]:
    base, exponent = site.vectors()
    return lanewise(site, lambda x, n: _widened(_float_power)(site.b, x, site.b.signed(n)), [base, exponent])


register(
    "math",
    1,
    True,
    {
        **{name: plain(name) for name in _SAME_NAME.split()},
        "absf": plain("abs"),
        "roundeven": plain("round"),
        "isnan": plain("is_nan"),
        "isinf": plain("is_inf"),
        "isfinite": _is_finite,
        "isnormal": _is_normal,
        "round": _round_away,
        "log10": _widened(_log10),
        "cbrt": _widened(_cbrt),
        "sincos": lambda b, x: (b.sin(x), b.cos(x)),
    },
)
register("math", 2, True, {"atan2": plain("atan2"), "copysign": plain("copysign"), "powf": plain("pow")})
register("math", 3, True, {"fma": plain("fma"), "clampf": plain("clamp")})
register(
    "math",
    1,
    False,
    {
        "absi": as_signed(plain("abs")),
        "ctlz": _counting("leading_zeros"),
        "cttz": _counting("trailing_zeros"),
        "ctpop": _counting("count_ones"),
    },
)
register("math", 2, False, {"ipowi": as_signed(_integer_power)})
