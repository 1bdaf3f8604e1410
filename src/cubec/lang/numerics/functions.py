"""The float functions as kernels call them. A routine's module is imported when it is first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.values.exports import checked, exported
from cubec.lang.values.expr import Expr, at_least_f32, common_type, compute, convert, floating, select
from cubec.lang.values.terms import on_terms

_BEYOND_ANY_EXPONENT = 4096


def _routine(place: str, *operands: Expr, **options: Any) -> Any:
    module, name = place.split(".")
    routine = getattr(import_module(f"{__package__}.{module}"), name)
    return on_terms(lambda *terms: routine(*terms, **options), *operands)


def _wide(x: object, ty: t.Type) -> Expr:
    return convert(x, ty if t.element_of(ty) is t.F64 else t.like(ty, t.F32))


def _rounded_once(place: str, *given: object, **options: Any) -> Any:
    """Narrower floats are computed in f32, as they are by an op."""
    ty = floating(common_type(*given))
    ty = ty if all(isinstance(each, Expr) for each in given) else at_least_f32(ty)
    return convert(_routine(place, *(_wide(each, ty) for each in given), **options), ty)


@exported
def log10(x: Any) -> Any:
    """The logarithm to base 10."""
    return _rounded_once("special.log10", x)


@exported
def cbrt(x: Any) -> Any:
    """The cube root."""
    return _rounded_once("special.cbrt", x)


@exported
def erfc(x: Any) -> Any:
    """1 - erf(x), accurate for a large x."""
    return _rounded_once("special.erfc", x)


@exported
def gamma(x: Any) -> Any:
    """The gamma function, which C calls `tgamma`."""
    return _rounded_once("gamma.gamma", x)


@exported
def lgamma(x: Any) -> Any:
    """log(abs(gamma(x))), without intermediate overflow."""
    return _rounded_once("gamma.lgamma", x)


@exported
def remainder(x: Any, y: Any) -> Any:
    """x - n * y, exactly, where n is the integer nearest to x / y."""
    return _rounded_once("floats.remainder", x, y)


@exported
def ldexp(x: Any, n: Any) -> Any:
    """x * 2**n, rounded once."""
    ty, count = floating(common_type(x)), convert(n, common_type(n))
    if t.element_of(count.ty).is_float:
        raise Misuse(f"ldexp takes an integer as its exponent, not {count.ty}", "convert it with int(n)")
    ty = ty if len(count) == 1 else t.like(count.ty, t.element_of(ty))
    if t.element_of(count.ty) in (t.U32, t.INDEX, t.I64, t.U64):
        count = compute("min", count, _BEYOND_ANY_EXPONENT)
        count = compute("max", convert(count, t.like(count.ty, t.I64)), -_BEYOND_ANY_EXPONENT)
    return convert(_routine("floats.ldexp", _wide(x, ty), convert(count, t.like(ty, t.I32))), ty)


@exported
def frexp(x: Any) -> tuple[Any, Any]:
    """A fraction m from 1/2 up to 1 in size, and an `i32` e, for which x is m * 2**e."""
    ty = floating(common_type(x))
    fraction, exponent = _routine("floats.frexp", _wide(x, ty))
    return convert(fraction, ty), exponent


@exported
def modf(x: Any) -> tuple[Any, Any]:
    """The fractional part and the whole part, as floats with the sign of x."""
    ty = floating(common_type(x))
    fraction, whole = _routine("floats.modf", _wide(x, ty))
    return convert(fraction, ty), convert(whole, ty)


@exported
def nextafter(x: Any, y: Any) -> Any:
    """The next float after x in the direction of y."""
    ty = floating(common_type(x, y))
    if t.element_of(ty) not in (t.F16, t.BF16, t.F32, t.F64):
        raise Misuse(f"nextafter does not step through {t.element_of(ty)}", "convert it, as in f32(x)")
    return _routine("floats.nextafter", convert(x, ty), convert(y, ty))


@exported
def sign(x: Any) -> Any:
    """-1, 0 or 1, in the type of x. A NaN stays one."""
    x = convert(x, common_type(x))
    return convert(select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x))), x.ty)


@checked
def lerp(a: Any, b: Any, t: Any) -> Any:
    """a * (1 - t) + b * t, which for finite operands is exactly a at 0 and b at 1."""
    return a * (1 - t) + b * t


@exported
def smoothstep(low: Any, high: Any, x: Any) -> Any:
    """0 up to low, 1 from high on, and a smooth cubic between them."""
    ty = at_least_f32(floating(common_type(low, high, x)))
    start = convert(low, ty)
    share = compute("clamp", (x - start) / (high - start), 0, 1)
    return share * share * (3 - 2 * share)


@exported
def ulp(x: Any) -> Any:
    return _routine("floats.ulp", _wide(x, floating(common_type(x))))


def round_to(x: Expr, digits: int) -> Any:
    most = 308 if t.element_of(x.ty) is t.F64 else 38
    if abs(digits) > most:
        raise Misuse(f"{x.ty} cannot be rounded to {digits} digits", f"give from {-most} to {most}")
    return _rounded_once("floats.round_to", x, digits=digits)
