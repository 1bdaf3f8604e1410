"""The module `math`, and the builtins like its functions, for when an argument is known only at run time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from cubec import types as t
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.expr import Expr, apply, at_least_f32, common_type, compute, convert, floating
from cubec.lang.values.intrinsics import OPS
from cubec.lang.values.operators import power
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


_SAME_NAME = (
    "sqrt exp exp2 expm1 log2 log1p erf copysign "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
)

MATH: dict[object, Callable[..., Any]] = {
    pow: power,
    int: _integer("trunc"),
    round: _integer("round"),
    math.floor: _integer("floor"),
    math.ceil: _integer("ceil"),
    math.trunc: _integer("trunc"),
    math.log: _on_floats(_log),
    math.radians: lambda x: _float(x) * (math.pi / 180),
    math.degrees: lambda x: _float(x) * (180 / math.pi),
    math.hypot: _on_floats(lambda *sides: reduce(OPS["hypot"], sides) if sides[1:] else abs(_float(*sides))),
    math.isnan: OPS["is_nan"],
    math.isinf: OPS["is_inf"],
    math.isfinite: lambda x: abs(_float(x)) < math.inf,
    math.fabs: lambda x: abs(_float(x)),
    math.fmod: lambda a, b: apply("rem", a, b, adjust=floating),
    math.pow: _on_floats(lambda a, b: apply("pow", a, b, adjust=floating)),
    **{getattr(math, name): _on_floats(OPS[name]) for name in _SAME_NAME.split()},
}
