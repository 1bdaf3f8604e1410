"""Python and NumPy numbers as scalar arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, SupportsFloat, TypeGuard

import numpy as np

from cubec import types as t
from cubec.runtime.dtypes import DTYPE_NAMES, dtype_of
from cubec.types.floats import FORMATS, FloatFormat

Check = Callable[[Any], tuple[Any, ...]]
"""Gives the values that stand for an argument, or raises `Refusal`."""

_FLOAT_CODES: dict[t.Type, str] = {t.F16: "e", t.F32: "f", t.FLEX32: "f", t.F64: "d"}
_FLOAT_NAMES = {DTYPE_NAMES[element] for element in t.FLOATS}


class Refusal(Exception):
    """What is wrong with an argument, in words that follow the parameter's name."""


def struct_code(ty: t.Type) -> str:
    """The code that packs what `scalar_check` gives: a number, or bits where `struct` lacks the type."""
    if ty in _FLOAT_CODES:
        return _FLOAT_CODES[ty]
    code = {1: "B", 2: "H", 4: "I", 8: "Q"}[dtype_of(ty).itemsize]
    return code.lower() if t.element_of(ty).is_signed else code


def scalar_check(ty: t.Type) -> Check:
    if ty is t.BOOL:
        return _check_bool
    if isinstance(ty, t.Element) and ty.is_float:
        return _float_check(ty) if ty in _FLOAT_CODES else _float_bits_check(ty)
    return _integer_check(ty)


def exact_range(ty: t.Type, kind: type) -> tuple[float, float] | None:
    """The Python ints, or floats, that `struct` can pack as they are."""
    if ty in _FLOAT_CODES and kind is float:
        layout = FORMATS[t.element_of(ty)]
        return -layout.decode(layout.largest), layout.decode(layout.largest)
    if t.element_of(ty).is_integer and kind is int:
        return int(np.iinfo(dtype_of(ty)).min), int(np.iinfo(dtype_of(ty)).max)
    return None


def is_integer(value: object) -> bool:
    """Python counts a bool as an integer, and NumPy a timedelta. A kernel counts neither."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)


def _is_float(value: object) -> TypeGuard[SupportsFloat]:
    if isinstance(value, float | np.floating):
        return True
    return isinstance(value, np.generic) and value.dtype.name in _FLOAT_NAMES


def describe(value: object) -> str:
    """A value for a message: a number in full, anything else by its class."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, int | np.integer | np.bool_) or _is_float(value):
        return f"the {type(value).__name__} {value}"
    if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
        return f"an array of shape {tuple(shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _check_bool(value: Any) -> tuple[bool]:
    if not isinstance(value, bool | np.bool_):
        raise Refusal(f"takes True or False, not {describe(value)}")
    return (bool(value),)


def _integer_check(ty: t.Type) -> Check:
    limits = np.iinfo(dtype_of(ty))
    low, high = limits.min, limits.max

    def check(value: Any) -> tuple[int]:
        if type(value) is not int:
            if not is_integer(value):
                raise Refusal(f"takes an integer, not {describe(value)}")
            value = int(value)
        if low <= value <= high:
            return (value,)
        raise Refusal(f"cannot hold {describe(value)}: its range is {low} to {high}")

    return check


def _float_check(element: t.Element) -> Check:
    layout = FORMATS[element]
    largest = layout.decode(layout.largest)
    same_class = dtype_of(element).type
    exact_integers = 1 << layout.fraction_bits

    def check(value: Any) -> tuple[float]:
        kind = type(value)
        # `struct` rounds a float once, as it packs it.
        if kind is float and -largest <= value <= largest:
            return (value,)
        if kind is same_class or (kind is int and abs(value) <= exact_integers):
            return (float(value),)
        return (layout.decode(_encode(layout, value)),)

    return check


def _float_bits_check(element: t.Element) -> Check:
    layout = FORMATS[element]

    # Exact rounding is slow, and a program passes the same few numbers again and again.
    @lru_cache(maxsize=64)
    def encode(value: float) -> int:
        return _encode(layout, value)

    def check(value: Any) -> tuple[int]:
        # The two zeros are one key.
        return (encode(value) if type(value) is float and value else _encode(layout, value),)

    return check


def _encode(layout: FloatFormat, value: Any) -> int:
    number: float | Fraction
    if is_integer(value):
        number = Fraction(int(value))
    elif isinstance(value, np.longdouble) and value and np.isfinite(value):
        number = Fraction(*value.as_integer_ratio())
    elif _is_float(value):
        number = float(value)
    else:
        raise Refusal(f"takes a real number, not {describe(value)}")
    bits = layout.encode(number)
    if math.isinf(layout.decode(bits)) and abs(number) != math.inf:
        raise Refusal(f"cannot hold {describe(value)}: its largest value is {layout.decode(layout.largest)}")
    return bits
