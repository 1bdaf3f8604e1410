"""Complex numbers in a kernel, with Python's operators and the functions of `cmath`."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from cubec import types as t
from cubec.lang.session import CURRENT, Misuse
from cubec.lang.values import complex_math
from cubec.lang.values.compounds import CONSTANTS, Compound, CompoundType, Function
from cubec.lang.values.expr import (
    Expr,
    apply,
    as_number,
    at_least_f32,
    common_type,
    convert,
    describe,
    floating,
    select,
)
from cubec.lang.values.reflection import apparent_class, apparent_text

_TAKE_A_REAL = "take z.real, z.imag or abs(z)"


def is_complex(given: object) -> bool:
    return type(given) is Complex or isinstance(given, complex | np.complexfloating)


def _split(given: Any) -> tuple[Any, Any]:
    if is_complex(given):
        return given.real, given.imag
    if isinstance(number := as_number(given), Expr) and not isinstance(number.ty, t.Element):
        raise Misuse(f"a complex number does not mix with {number.ty}", "take one lane, as in v[0]")
    return number, 0


def _floats(*given: Any) -> list[Any]:
    """The two parts of each number, all of one type."""
    parts = [part for each in given for part in _split(each)]
    # An integer's type plays no part, so that a signed one mixes with a u64.
    deciding = [each for each in parts if not isinstance(each, Expr) or t.element_of(each.ty).is_float]
    ty = at_least_f32(floating(common_type(*deciding, 0.0)))
    return [convert(part, ty) for part in parts]


def _add(left: Any, right: Any) -> Complex:
    a, b, c, d = _floats(left, right)
    return Complex(a + c, b + d)


def _subtract(left: Any, right: Any) -> Complex:
    a, b, c, d = _floats(left, right)
    return Complex(a - c, b - d)


def _multiply(left: Any, right: Any) -> Complex:
    a, b, c, d = _floats(left, right)
    if is_complex(left) and is_complex(right):
        return Complex(*complex_math.multiply(a, b, c, d))
    return Complex(a * c, b * c if is_complex(left) else a * d)


def _divide(left: Any, right: Any) -> Complex:
    a, b, c, d = _floats(left, right)
    return Complex(*complex_math.divide(a, b, c, d)) if is_complex(right) else Complex(a / c, b / c)


def _power(base: Any, exponent: Any) -> Complex:
    a, b, c, d = _floats(base, exponent)
    n = None if is_complex(exponent) else as_number(exponent)
    if isinstance(n, Expr) and not t.element_of(n.ty).is_float:
        return Complex(*complex_math.integer_power(a, b, +n))
    if isinstance(n, int) or (isinstance(n, float) and n.is_integer()):
        return Complex(*complex_math.integer_power(a, b, int(n)))
    return Complex(*complex_math.power(a, b, c, d))


def _equal(left: Any, right: Any) -> Any:
    a, b, c, d = _floats(left, right)
    return (a == c) & (b == d)


def _differ(left: Any, right: Any) -> Any:
    a, b, c, d = _floats(left, right)
    return (a != c) | (b != d)


def _refusing(symbol: str) -> Callable[[Any, Any], NoReturn]:
    def refuse(left: Any, right: Any) -> NoReturn:
        raise Misuse(f"complex numbers have no {symbol}", _TAKE_A_REAL)

    return refuse


_REAL_ONLY = {"floordiv": "//", "mod": "%", "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^"}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "truediv": _divide,
    "pow": _power,
    "eq": _equal,
    "ne": _differ,
    **{name: _refusing(symbol) for name, symbol in _REAL_ONLY.items()},
    **dict.fromkeys(("lt", "le", "gt", "ge"), _refusing("order")),
}
"""For operands of which at least one is complex. `operators.py` makes them methods."""


class Complex(Compound):
    """A `complex64` or a `complex128` that is known only when the kernel runs."""

    def __init__(self, real: Expr, imag: Expr) -> None:
        self._parts = real, imag

    @property
    def parts(self) -> tuple[Any, ...]:
        return self._parts

    @property
    def real(self) -> Any:
        return self._parts[0]

    @property
    def imag(self) -> Any:
        return self._parts[1]

    @property
    def type(self) -> CompoundType:
        """Its type, which can be called to convert to it."""
        return CompoundType(Complex, self.real.ty, 2)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    conj = conjugate

    @classmethod
    def _of(cls, parts: Sequence[Any]) -> Complex:
        return Complex(*_floats(*parts)[::2])

    @classmethod
    def _parts_of(cls, number: Any, count: int) -> Sequence[Any]:
        return _split(number)

    @classmethod
    def _made(cls, element: t.Element, values: Sequence[Any]) -> Any:
        name = f"complex{2 * element.bits}"
        if len(values) > 2:
            raise Misuse(
                f"{name} cannot be made of {len(values)} values", "give one number, or the two parts"
            )
        if CURRENT.get() is None:
            return np.dtype(name).type(complex(*values))
        if len(values) == 2 and any(map(is_complex, values)):
            values = [_complex(*values)]
        parts = [_split(each)[0] for each in values] if values[1:] else _split(values[0] if values else 0)
        return Complex(*(convert(part, element) for part in parts))

    def _apply(self, name: str, function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if name in ("sum", "prod", "print", "str", "repr"):
            return function(*args, **keywords)
        if name in _PART_BY_PART and is_complex(args[0]):
            return Complex(*(function(part, *map(as_number, args[1:])) for part in _floats(args[0])))
        if name not in _FUNCTIONS:
            raise Misuse(f"{name} does not take a complex number", _TAKE_A_REAL)
        # `approx` allows a less accurate result, and does not ask for one.
        return _FUNCTIONS[name](*args, **{key: each for key, each in keywords.items() if key != "approx"})

    def _as_value(self) -> NoReturn:
        raise Misuse(f"expected a real number, not {describe(self)}", _TAKE_A_REAL)

    def _truth(self) -> Any:
        return _differ(self, 0)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __pos__(self) -> Complex:
        return self

    def __abs__(self) -> Expr:
        return apply("hypot", *self.parts)

    def __bool__(self) -> NoReturn:
        self.real.__bool__()
        raise AssertionError

    def __complex__(self) -> NoReturn:
        self.real.__float__()
        raise AssertionError

    __float__ = __int__ = __index__ = __round__ = _as_value
    __array__ = Expr.__array__
    __format__ = Expr.__format__
    __hash__ = None  # type: ignore[assignment]
    __repr__ = apparent_text
    __class__ = property(apparent_class)


def _complex(real: Any = 0, imag: Any = None) -> Complex:
    a, b, c, d = _floats(real, 0 if imag is None else imag)
    if imag is None:
        return Complex(a, b)
    return Complex(a - d if is_complex(imag) else a, c + b if is_complex(real) else c)


def _function(of_parts: Callable[[Any, Any], complex_math.Pair]) -> Callable[[Any], Complex]:
    return lambda z: Complex(*of_parts(*_floats(z)))


def _log(z: Any, base: Any = None) -> Complex:
    if base is None:
        return Complex(*complex_math.log(*_floats(z)))
    a, b, c, d = _floats(z, base)
    return Complex(*complex_math.divide(*complex_math.log(a, b), *complex_math.log(c, d)))


def _phase(z: Any) -> Expr:
    return apply("atan2", *reversed(_floats(z)))


def _rect(length: Any, angle: Any) -> Complex:
    r, _, phi, _ = _floats(as_number(length), as_number(angle))
    return Complex(r * apply("cos", phi), r * apply("sin", phi))


def _either_part(opcode: str) -> Callable[[Any], Any]:
    return lambda z: apply(opcode, _floats(z)[0]) | apply(opcode, _floats(z)[1])


def _is_finite(z: Any) -> Any:
    real, imag = _floats(z)
    return (abs(real) < math.inf) & (abs(imag) < math.inf)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _complex(a), _complex(b)
    tolerance = apply("max", rel_tol * apply("max", abs(a), abs(b)), abs_tol)
    return _equal(a, b) | (_is_finite(a) & _is_finite(b) & (abs(_subtract(a, b)) <= tolerance))


def _select(condition: Any, chosen: Any, otherwise: Any) -> Complex:
    _split(condition)  # Which refuses a vector.
    a, b, c, d = _floats(chosen, otherwise)
    return Complex(select(condition, a, c), select(condition, b, d))


def _fma(x: Any, y: Any, z: Any) -> Complex:
    a, b, c, d, e, f = _floats(x, y, z)
    return Complex(apply("fma", a, c, apply("fma", -b, d, e)), apply("fma", a, d, apply("fma", b, c, f)))


_PART_BY_PART = {
    *("plane_sum", "plane_inclusive_sum", "plane_exclusive_sum", "plane_broadcast", "plane_uniform"),
    *("plane_shuffle", "plane_shuffle_xor", "plane_shuffle_up", "plane_shuffle_down", "assume_uniform"),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _function(of_parts) for name, of_parts in complex_math.FUNCTIONS.items()},
    **dict.fromkeys(("abs", "magnitude"), lambda z: abs(_complex(z))),
    **dict.fromkeys(("pow", "powi"), _power),
    **dict.fromkeys(("isnan", "is_nan"), _either_part("is_nan")),
    **dict.fromkeys(("isinf", "is_inf"), _either_part("is_inf")),
    "isfinite": _is_finite,
    "isclose": _is_close,
    "log": _log,
    "phase": _phase,
    "polar": lambda z: (abs(_complex(z)), _phase(z)),
    "rect": _rect,
    "complex": _complex,
    "bool": lambda z: _differ(z, 0),
    "select": _select,
    "div": _divide,
    "fma": _fma,
}
COMPLEX_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    complex: _complex,
    **{function: _FUNCTIONS[name] for name, function in vars(cmath).items() if name in _FUNCTIONS},
}
"""Python's functions, each with its form for run-time numbers, whether those are real or complex."""
CONSTANTS.update(dict.fromkeys((complex, np.complex64, np.complex128), _complex))

complex64, complex128 = CompoundType(Complex, t.F32, 2), CompoundType(Complex, t.F64, 2)
