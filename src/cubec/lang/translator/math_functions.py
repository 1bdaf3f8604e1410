"""The module `math`, and the builtins like its functions, for when an argument is known only at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NoReturn

from cubec import types as t
from cubec.lang.limits import bounded
from cubec.lang.numerics import functions, integers
from cubec.lang.session import Misuse
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.exports import exported
from cubec.lang.values.expr import Expr, apply, at_least_f32, common_type, compute, convert, floating
from cubec.lang.values.intrinsics import OPS
from cubec.lang.values.promotion import promote_elements
from cubec.lang.values.quotients import rounded


def _integer(rounding: str) -> Callable[[Expr], Any]:
    """Python's roundings give an int, which is signed and wide, so int(a) - int(b) does not wrap."""

    def function(x: Expr) -> Any:
        element = t.element_of(x.ty)
        least = t.I64 if element is t.F64 else t.I32
        if x.ratio:
            x = rounded(x, rounding)
        elif element.is_float:
            return ValueType(least)(x if rounding == "trunc" else compute(rounding, x))
        element = t.element_of(x.ty)
        if element is t.U64 or (element is t.INDEX and least is t.I32):
            return x
        result = ValueType(promote_elements(element, least))(x)
        result.joins = (t.U64,) * (not element.is_signed or bool(x.joins))
        return result

    return function


def _float(x: Any) -> Any:
    """`math` computes with Python's floats, which have more digits than a narrow one."""
    return convert(x, at_least_f32(floating(x.ty))) if isinstance(x, Expr) else x


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    def widen(x: Any) -> Any:
        return convert(x, at_least_f32(x.ty)) if isinstance(x, Expr) else x

    return lambda *operands: function(*map(widen, operands))


def _log(x: Any, base: Any = None) -> Any:
    if base is None:
        return OPS["log"](x)
    ty = ValueType(floating(common_type(x, base)))
    return OPS["log2"](ty(x)) / OPS["log2"](ty(base))  # So that a power of two is exact.


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else integers.power_modulo(base, exp, mod)


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _integer("round")(number)
    if isinstance(ndigits, Expr):
        raise Misuse(
            "round needs its number of digits at compile time",
            "make it a Comptime parameter, or write rint(x * 10.0**n) / 10.0**n",
        )
    is_float = t.element_of(number.ty).is_float
    return (functions if is_float else integers).round_to(number, operator.index(ndigits))


def _hypot(*sides: Any) -> Any:
    return reduce(OPS["hypot"], sides) if sides[1:] else abs(_float(*sides))


def _pairs(name: str, p: Iterable[Any], q: Iterable[Any]) -> list[tuple[Any, Any]]:
    first, second = list(bounded(p)), list(bounded(q))
    if len(first) != len(second):
        raise Misuse(f"{name} got {len(first)} numbers and {len(second)}", "give two sequences of one length")
    return list(zip(first, second, strict=True))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    ty = at_least_f32(floating(common_type(a, b)))
    a, b = convert(a, ty), convert(b, ty)
    size = compute("max", abs(a), abs(b))
    return (a == b) | (size < math.inf) & ((abs(a - b) <= rel_tol * size) | (abs(a - b) <= abs_tol))


@exported
def signbit(x: Any) -> Any:
    x = convert(x, floating(common_type(x)))
    return OPS["copysign"](convert(1, x.ty), x) < 0


def _least_normal(x: Any) -> float:
    return 2.0**-1022 if t.element_of(_float(x).ty) is t.F64 else 2.0**-126


def _fsum(items: Iterable[Any], /) -> NoReturn:
    raise Misuse(
        "math.fsum is not available for values that are known only when the kernel runs",
        "write sum(…), and for more digits convert each term with f64(x)",
    )


_SAME_NAME = (
    "sqrt exp exp2 expm1 log2 log1p erf copysign "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
)
_FLOAT_ROUTINES = "log10 cbrt erfc gamma lgamma frexp modf remainder nextafter ulp"
_INTEGER_ROUTINES = "gcd lcm isqrt factorial perm comb"

MATH: dict[object, Callable[..., Any]] = {
    pow: _pow,
    int: _integer("trunc"),
    round: _round,
    math.floor: _integer("floor"),
    math.ceil: _integer("ceil"),
    math.trunc: _integer("trunc"),
    math.log: _on_floats(_log),
    math.radians: lambda x: _float(x) * (math.pi / 180),
    math.degrees: lambda x: _float(x) * (180 / math.pi),
    math.hypot: _on_floats(_hypot),
    math.isnan: OPS["is_nan"],
    math.isinf: OPS["is_inf"],
    math.isfinite: lambda x: abs(_float(x)) < math.inf,
    math.fabs: lambda x: abs(_float(x)),
    math.fmod: lambda a, b: apply("rem", a, b, adjust=floating),
    math.pow: _on_floats(lambda a, b: apply("pow", a, b, adjust=floating)),
    **{getattr(math, name): _on_floats(OPS[name]) for name in _SAME_NAME.split()},
    **{getattr(math, name): _on_floats(getattr(functions, name)) for name in _FLOAT_ROUTINES.split()},
    **{getattr(math, name): getattr(integers, name) for name in _INTEGER_ROUTINES.split()},
    math.ldexp: lambda x, i: functions.ldexp(_float(x), i),
    math.dist: lambda p, q: _hypot(*(_float(a) - _float(b) for a, b in _pairs("dist", p, q))),
    math.isclose: _isclose,
    math.fsum: _fsum,
}
_OF_LATER_PYTHONS: dict[str, Callable[..., Any]] = {
    "sumprod": lambda p, q: sum(a * b for a, b in _pairs("sumprod", p, q)),
    "fma": lambda x, y, z: OPS["fma"](_float(x), _float(y), _float(z)),
    "fmax": _on_floats(lambda x, y: apply("max", x, y, adjust=floating)),
    "fmin": _on_floats(lambda x, y: apply("min", x, y, adjust=floating)),
    "signbit": signbit,
    "isnormal": lambda x: (abs(_float(x)) >= _least_normal(x)) & (abs(_float(x)) < math.inf),
    "issubnormal": lambda x: (x != 0) & (abs(_float(x)) < _least_normal(x)),
}
MATH |= {getattr(math, name): form for name, form in _OF_LATER_PYTHONS.items() if hasattr(math, name)}
