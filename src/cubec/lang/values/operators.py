"""Python's binary operators on run-time values, with Python's meaning. Importing this defines them."""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from cubec import types as t
from cubec.lang.inspection.libraries import package
from cubec.lang.session import Missing, Misuse, session
from cubec.lang.values.annotations import ValueType
from cubec.lang.values.complex_numbers import OPERATORS as COMPLEX_OPERATORS
from cubec.lang.values.complex_numbers import Complex, is_complex
from cubec.lang.values.compounds import Function
from cubec.lang.values.expr import (
    WIDE_UNSIGNED,
    Expr,
    apply,
    as_number,
    at_least_f32,
    choose,
    common_type,
    compute,
    convert,
    counted,
    describe,
    floating,
    is_number,
    select,
    validate,
    widened,
)
from cubec.lang.values.promotion import fits, width
from cubec.lang.values.vector_slices import slice_of
from cubec.lang.values.vectors import LANE_NAMES, Vector, VectorConstant, is_vector, lane_by_lane
from cubec.runtime.interop.registry import adapter_for


def _is_natural(given: object) -> bool:
    """Whether it is a narrow unsigned integer or a count, or was computed from those alone."""
    if isinstance(given, Expr):
        return t.lane_of(given.ty) in (t.BOOL, t.U8, t.U16) or t.U32 in given.joins
    return isinstance(given, int | np.uint8 | np.uint16) and 0 <= int(given) < 1 << 31


def _keeping_sign(operate: Callable[[Any, Any], Expr]) -> Callable[[Any, Any], Expr]:
    """What widening makes an `i32` of unsigned integers is not negative, so it can still join a `u32`."""

    def operate_and_note(a: object, b: object) -> Expr:
        result = operate(a, b)
        if t.lane_of(result.ty) in (t.I32, t.I64) and _is_natural(a) and _is_natural(b):
            is_widened = any(isinstance(each, Expr) and t.lane_of(each.ty) is not t.BOOL for each in (a, b))
            result.joins = WIDE_UNSIGNED * is_widened
        return result

    return operate_and_note


def _arithmetic(opcode: str) -> Callable[[object, object], Expr]:
    return _keeping_sign(lambda a, b: apply(opcode, a, b))


def _subtract(a: object, b: object) -> Expr:
    """An index is a count, and no overflow, when it goes below zero."""
    return apply(
        "sub", a, b, adjust=lambda ty: t.like(ty, t.I64) if t.lane_of(ty) is t.INDEX else widened(ty)
    )


@_keeping_sign
def _multiply(a: object, b: object) -> Expr:
    """The product of two `u16` does not fit an `i32`."""
    are_u16 = all(isinstance(each, Expr) and t.lane_of(each.ty) is t.U16 for each in (a, b))
    return apply(
        "mul", a, b, adjust=lambda ty: t.like(ty, t.I64) if are_u16 and session().widens else widened(ty)
    )


def _divide(a: object, b: object) -> Expr:
    result = apply("div", a, b, adjust=floating)
    numerator, denominator = _as_integer(a), _as_integer(b)
    if numerator is not None and denominator is not None:
        result.ratio = numerator, denominator
    return result


def _as_integer(given: object) -> Expr | int | None:
    """The integer that a number is known to equal, as `256.0` and `float(n)` do."""
    if isinstance(given, Expr):
        if given.ratio and isinstance(given.ratio[1], int) and given.ratio[1] == 1:
            return given.ratio[0]
        return None if t.element_of(given.ty).is_float else given
    number = as_number(given)
    if isinstance(number, float):
        return int(number) if number.is_integer() and abs(number) < 1 << 63 else None
    return number


def _bitwise(opcode: str) -> Callable[[object, object], Expr]:
    def operate(a: object, b: object) -> Expr:
        if opcode == "and" and any(isinstance(mask, int) and mask >> 63 == 1 for mask in (a, b)):
            a, b = map(_low_64_bits, (a, b))
        return apply(opcode, a, b, adjust=lambda ty: ty)

    return _keeping_sign(operate)


def _low_64_bits(given: object) -> object:
    """They are all that a mask of 64 bits keeps of an integer, even of a negative one."""
    if isinstance(given, Expr) and not t.element_of(given.ty).is_float:
        return convert(given, t.like(given.ty, t.U64))
    return given


def _modulo(a: object, b: object) -> Expr:
    is_mask = isinstance(b, int) and b == 1 << 64 and isinstance(a, Expr) and not t.element_of(a.ty).is_float
    return _bitwise("and")(a, (1 << 64) - 1) if is_mask else _arithmetic("mod")(a, b)


def _shift(opcode: str) -> Callable[[object, object], Expr]:
    """Python shifts every bit out, where the IR takes the count modulo the width."""

    def operate(a: object, b: object) -> Expr:
        left, count = as_number(a), as_number(b)
        ty = widened(common_type(left, count) if not isinstance(left, Expr) else left.ty)
        if isinstance(count, Expr) and isinstance(count.ty, t.Vector):
            ty = t.like(count.ty, t.element_of(ty))
        if t.element_of(ty).is_float or t.element_of(common_type(count)).is_float:
            raise Misuse("a shift works on integers", "convert the operands, as in i32(x)")
        bits, value = width(t.element_of(ty)), convert(left, ty)
        keeps_sign = opcode == "shr" and t.element_of(ty).is_signed
        if not isinstance(count, Expr):
            if count < 0:
                raise Misuse("the shift count is negative", "shift the other way")
            if count >= bits and not keeps_sign:
                return convert(0, ty)
            return compute(opcode, value, min(int(count), bits - 1))
        if t.element_of(count.ty).is_signed:
            validate(count >= 0, "the shift count {} is negative", count)
        shifted = compute(opcode, value, convert(choose("min", count, bits - 1), ty))
        return shifted if keeps_sign else select(count < bits, shifted, 0)

    return _keeping_sign(operate)


def power(a: object, b: object) -> Expr:
    base, exponent = as_number(a), as_number(b)
    exponent_element = t.element_of(common_type(exponent))
    if exponent_element.is_float or (isinstance(exponent, int) and exponent < 0):
        return apply("pow", base, exponent, adjust=floating)
    is_typed = isinstance(base, Expr) and not isinstance(exponent, Expr)
    ty = at_least_f32(widened(common_type(base) if is_typed else common_type(base, exponent)))
    if t.element_of(ty).is_float:
        return compute("powi", convert(base, ty), convert(exponent, t.like(ty, t.I32)))
    result, square = convert(1, ty), convert(base, ty)
    # A larger exponent overflows any base but 0, 1 and -1, for which only its last bit and a 1 matter.
    if isinstance(exponent, Expr):
        if exponent_element.is_signed:
            # The type cannot become a float at run time, so a fraction is a fault, or is truncated.
            is_whole = (exponent >= 0) | (abs(square) == 1)
            validate(is_whole, "an integer to the power {} is a fraction; write float(x) ** n", exponent)
            square = select(is_whole, square, 0)
        exponent = select((exponent > 63) | (exponent < 0), exponent & 1 | 62, exponent)
    for bit in range(6 if isinstance(exponent, Expr) else int(exponent).bit_length()):
        result, square = select(exponent >> bit & 1, result * square, result), square * square  # type: ignore[operator]
    return result


def _comparison(opcode: str) -> Callable[[Expr, object], Any]:
    def compare(a: Expr, b: object) -> Any:
        other, lane = as_number(b), t.lane_of(a.ty)
        if isinstance(other, float) and math.isfinite(other) and t.is_integer(lane):
            # Rounding the integer to a float could change the answer, whereas rounding the float does not.
            limit = math.ceil(other) if opcode in ("lt", "ge") else math.floor(other)
            if fits(limit, lane) and (limit == other or opcode not in ("eq", "ne")):
                other = limit
        ty = common_type(a, other)
        ty = ty if opcode in ("eq", "ne") else counted(ty)
        return compute(opcode, convert(a, ty), convert(other, ty))

    return compare


def _operator(name: str, on_scalars: Function, is_reflected: bool) -> Function:
    """The method of `Expr`, of a complex number and of a vector that is not the IR's."""
    python = getattr(operator, f"__{name}__")

    def method(self: Any, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if type(self) is Expr and is_number(other):
            return on_scalars(*operands)
        if not (is_number(other) or is_complex(other) or isinstance(other, Vector)):
            return _defer(name, self, other, is_reflected)
        if any(isinstance(each, Vector) for each in operands):
            return lane_by_lane(f"`{_SYMBOLS[name]}`", python, *operands)
        return COMPLEX_OPERATORS[name](*operands)

    return method


def _defer(name: str, ours: Any, other: object, is_reflected: bool) -> Any:
    """Leaves the operator to the user's class. A sequence's own would repeat it, and NumPy's cannot work."""
    if name in ("eq", "ne"):
        return NotImplemented
    theirs = f"__{_MIRRORED.get(name, f'r{name}')}__"
    owner = next((kind for kind in type(other).__mro__ if theirs in vars(kind)), object)
    home = package(owner.__module__)
    if not (is_reflected or home in _KNOW_NOTHING_OF_US or home in adapter_for(owner).packages):
        return NotImplemented
    if is_dataclass(other) or hasattr(other, "_fields"):
        kind, wanted = type(other).__name__, f"__{name}__" if is_reflected else theirs
        side = "right" if is_reflected else "left"
        raise Misuse(
            f"{kind} does not define `{_SYMBOLS[name]}` with a number on its {side}",
            f"give it the method {wanted}, or compute with its fields",
        )
    if is_vector(ours) and isinstance(other, tuple | list | np.ndarray):
        kind = f"Vec[{ours.type.element}, {len(ours)}]"
        raise Misuse(f"a vector does not mix with {describe(other)}", f"convert it, as in {kind}(values)")
    return as_number(other)  # Which refuses.


def _named_lane(name: str) -> property:
    def lane(self: Any) -> Any:
        number = LANE_NAMES.index(name)
        if number >= len(self) or len(self) == 1:
            raise Missing(f"{self.type} has no lane {name}", _LANES.get(len(self), "use the number itself"))
        return self[number]

    return property(lane)


def _with_slices(get_lane: Function) -> Function:
    def subscript(self: Any, key: Any) -> Any:
        return slice_of(self, key) if type(key) is slice else get_lane(self, key)

    return subscript


_KNOW_NOTHING_OF_US = sys.stdlib_module_names | {"numpy"}
_LANES = {2: "its lanes are x and y", 3: "its lanes are x, y and z"}
_ARITHMETIC = {
    "add": _arithmetic("add"),
    "sub": _subtract,
    "mul": _multiply,
    "truediv": _divide,
    "floordiv": _arithmetic("floor_div"),
    "mod": _modulo,
    "pow": power,
    "lshift": _shift("shl"),
    "rshift": _shift("shr"),
    **{name: _bitwise(name) for name in ("and", "or", "xor")},
}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_SYMBOLS = dict(
    zip(
        [*_ARITHMETIC, *_MIRRORED],
        ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "<", "<=", ">", ">=", "==", "!="],
        strict=True,
    )
)

for _kind in (Expr, Complex, Vector):
    for _name, _operate in _ARITHMETIC.items():
        setattr(_kind, f"__{_name}__", _operator(_name, _operate, False))
        setattr(_kind, f"__r{_name}__", _operator(_name, _operate, True))
    for _name in _MIRRORED:
        setattr(_kind, f"__{_name}__", _operator(_name, _comparison(_name), False))
for _kind in (Expr, Vector):
    _kind.__getitem__ = _with_slices(_kind.__getitem__)  # type: ignore[method-assign]
for _name in LANE_NAMES:
    setattr(Expr, _name, _named_lane(_name))
    setattr(Vector, _name, _named_lane(_name))
Expr.type = property(
    lambda self: ValueType(self.ty.element if isinstance(self.ty, t.Tile) else self.ty),
    doc="Its type, or that of a tile's elements. It can be called to convert to it.",
)
VectorConstant.type = property(lambda self: ValueType(t.with_lanes(self._element, len(self))))  # type: ignore[assignment, method-assign]
