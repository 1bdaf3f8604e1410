"""NumPy's functions of numbers, for when an argument is known only at run time."""

from __future__ import annotations

import cmath
import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubec import types as t
from cubec.lang.numerics import functions, integers
from cubec.lang.session import Misuse
from cubec.lang.translator.math_functions import MATH, signbit
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.complex_numbers import COMPLEX_FUNCTIONS, complex64, complex128, is_complex
from cubec.lang.values.compounds import overridable
from cubec.lang.values.expr import Expr, apply, choose, common_type, convert, floating, select, truth
from cubec.lang.values.intrinsics import OPS, rint
from cubec.lang.values.memory import ComputedMemory, Memory
from cubec.lang.values.memory.computed import inverted
from cubec.lang.values.vectors import Vector, cross, lane_by_lane

Function = Callable[..., Any]


def _as_float(x: Any) -> Expr:
    return convert(x, floating(common_type(x)))


def _keeping_integers(function: Function) -> Function:
    return lambda x: x if isinstance(x, Expr) and not t.element_of(x.ty).is_float else function(x)


def _logical(operate: Function) -> Function:
    return lambda a, b: operate(truth(a), truth(b))


def _logaddexp(a: Any, b: Any) -> Any:
    return OPS["maximum"](a, b) + OPS["log1p"](OPS["exp"](select(a == b, 0, -abs(_as_float(a) - b))))


def _sinc(x: Any) -> Any:
    angle = _as_float(x) * math.pi
    return select(x == 0, 1, OPS["sin"](angle) / angle)


def clipped(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    a = a if a_min is None else OPS["maximum"](a, a_min)
    return a if a_max is None else OPS["minimum"](a, a_max)


def rounded(a: Any, decimals: Any = 0) -> Any:
    """Unlike Python, NumPy rounds the scaled float as it is."""
    if isinstance(decimals, Expr) or not t.element_of(a.ty).is_float:
        return MATH[round](a, decimals)
    scale = 10.0 ** abs(decimals)
    return rint(a * scale) / scale if decimals > 0 else rint(a / scale) * scale if decimals else rint(a)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (a == b) | (abs(_as_float(a) - b) <= atol + rtol * abs(b)) & (abs(_as_float(b)) < math.inf)


_OPS = "sqrt exp exp2 expm1 log log2 log1p hypot copysign minimum maximum sin cos tan sinh cosh tanh"
_OPERATORS = (
    "add:add subtract:sub multiply:mul divide:truediv floor_divide:floordiv remainder:mod power:pow "
    "negative:neg positive:pos absolute:abs left_shift:lshift right_shift:rshift bitwise_and:and_ "
    "bitwise_or:or_ bitwise_xor:xor equal:eq not_equal:ne less:lt less_equal:le greater:gt greater_equal:ge"
)
_BY_NAME: dict[str, Function] = {
    **{name: OPS[name] for name in _OPS.split()},
    **{f"arc{name}": OPS[f"a{name}"] for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _keeping_integers(OPS[name]) for name in ("floor", "ceil", "trunc")},
    **{
        name: getattr(functions, name)
        for name in ("log10", "cbrt", "ldexp", "frexp", "modf", "nextafter", "sign")
    },
    **{name: getattr(operator, ours) for name, ours in (pair.split(":") for pair in _OPERATORS.split())},
    **dict.fromkeys(("radians", "deg2rad"), MATH[math.radians]),
    **dict.fromkeys(("degrees", "rad2deg"), MATH[math.degrees]),
    **dict.fromkeys(("round", "around"), rounded),
    "fabs": lambda x: abs(_as_float(x)),
    "fmin": lambda a, b: choose("min", a, b),
    "fmax": lambda a, b: choose("max", a, b),
    "fmod": OPS["rem"],
    "divmod": divmod,
    "float_power": lambda a, b: apply("pow", a, b, adjust=floating),
    "square": lambda x: x * x,
    "reciprocal": lambda x: OPS["div"](convert(1, x.ty), x) if isinstance(x, Expr) else 1 / x,
    "rint": rint,
    "signbit": signbit,
    "heaviside": lambda x, at_zero: select(x == 0, at_zero, OPS["maximum"](functions.sign(_as_float(x)), 0)),
    "logaddexp": _logaddexp,
    "sinc": _sinc,
    "isnan": OPS["is_nan"],
    "isinf": OPS["is_inf"],
    "isfinite": overridable("isfinite", MATH[math.isfinite]),
    "isclose": _isclose,
    "gcd": integers.gcd,
    "lcm": integers.lcm,
    "invert": inverted,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": lambda x: truth(x) ^ True,
    "clip": clipped,
    "where": select,
    "conjugate": lambda z: z.conjugate() if is_complex(z) else z,
    "real": lambda z: z.real if is_complex(z) else z,
    "imag": lambda z: z.imag if is_complex(z) else convert(0, z.ty),
    "angle": COMPLEX_FUNCTIONS[cmath.phase],
}
_ELEMENTS = {np.float16: t.F16, np.float32: t.F32, np.float64: t.F64, np.bool_: t.BOOL} | {
    np.dtype(f"{kind}{bits // 8}").type: element
    for kind, elements in (("i", t.SIGNED), ("u", t.UNSIGNED))
    for bits, element in elements.items()
}
_FORMS: dict[int, Function] = {id(getattr(np, name)): form for name, form in _BY_NAME.items()}
_FORMS |= {id(kind): ValueType(element) for kind, element in _ELEMENTS.items()}
_FORMS |= {id(np.complex64): complex64, id(np.complex128): complex128}
_ACROSS_LANES: dict[int, Function] = {
    id(np.dot): OPS["dot"],
    id(np.cross): cross,
    id(np.linalg.norm): OPS["magnitude"],
}
_FORMS |= _ACROSS_LANES
_SWALLOW_ERRORS = np.array_equal, np.array_equiv
"""Given run-time values, they would say False."""
OF_TILES: dict[int, Function] = {}
"""By the id of NumPy's function. Importing `cubec.tile` fills it."""


def numpy_form(function: object) -> Function | None:
    """What stands in for one of NumPy's ufuncs, scalar types or functions of numbers."""
    if (
        id(function) in _FORMS
        or type(function) is np.ufunc
        or any(function is each for each in _SWALLOW_ERRORS)
    ):
        return partial(_call, function)
    return None


def _call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    if function in _SWALLOW_ERRORS:
        raise Misuse(f"a kernel cannot call np.{function.__name__}", "write all(a == b)")
    name, form = function.__name__, _FORMS.get(id(function))
    if form is None:
        raise Misuse(
            f"the ufunc {name} is not available for values that are known only when the kernel runs",
            "write it out with the functions that docs/math.md lists",
        )
    if isinstance(function, np.ufunc):
        fits = len(args) == function.nin and not keywords
    else:
        try:
            fits = bool(inspect.signature(form).bind(*args, **keywords))
        except TypeError:
            fits = False
    if not fits:
        raise Misuse(f"in a kernel, np.{name} takes only its operands", "leave out out=, dtype= and the like")
    if id(function) not in _ACROSS_LANES and any(isinstance(each, Memory) for each in args):
        return ComputedMemory(partial(form, **keywords), *args)
    if any(isinstance(each, tuple | list | Memory) for each in args):
        raise Misuse(f"in a kernel, np.{name} takes no such sequence", "call it on each item, or on a vector")
    if id(function) not in _ACROSS_LANES and any(isinstance(each, Vector) for each in args):
        return lane_by_lane(f"np.{name}", partial(form, **keywords), *args)
    return form(*args, **keywords)
