"""Type promotion: the common type of numbers of several types."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import zip_longest

from cubec import types as t
from cubec.lang.session import Misuse, session
from cubec.types.floats import FORMATS

Number = bool | int | float
_FLOAT_RANGES = {t.F16: (2.0**-24, 65504), t.F32: (2.0**-149, 2.0**128 - 2.0**103)}
"""Outside these, a number would become zero or infinite."""
_EXACT_IN_F32 = 1 << 24


def width(element: t.Element) -> int:
    return t.bits_of(element, session().index_bits)


def own_type(number: Number) -> t.Element:
    """The type of a Python number that meets no typed value."""
    if isinstance(number, bool | float):
        return t.BOOL if isinstance(number, bool) else session().default_float
    for element in (t.I32, t.I64, t.U64):
        if fits(number, element):
            return element
    raise Misuse("this integer does not fit 64 bits", "write it as a float")


def fits(number: Number, element: t.Element) -> bool:
    """Whether a Python number can simply take this type."""
    if element in _FLOAT_RANGES:
        smallest, largest = _FLOAT_RANGES[element]
        return not (0 < abs(number) < smallest or largest < abs(number) < math.inf)
    if element is t.BOOL or element.is_float:
        return element.is_float or isinstance(number, bool)
    bits = width(element) - element.is_signed
    return isinstance(number, int) and -(1 << bits) * element.is_signed <= number < 1 << bits


def is_narrow_float(element: t.Type) -> bool:
    return isinstance(element, t.Element) and element.is_float and element.bits < 32


def holds(element: t.Element, number: Number) -> bool:
    """As `fits`, but a narrow float would keep too few digits of a number that it had to round."""
    if not is_narrow_float(element):
        return fits(number, element)
    if not fits(number, t.F32):
        return False
    layout = FORMATS[element]
    kept = layout.decode(layout.encode(float(number)))
    return kept == number or (math.isnan(kept) and math.isnan(number))


def is_sentinel(number: object) -> bool:
    """Whether it is a float such as `math.inf` or `1e30`, which may start a search among integers."""
    return isinstance(number, float) and abs(number) >= _EXACT_IN_F32


def beside_sentinel(ty: t.Type, others: Iterable[t.Type]) -> t.Type:
    """The type of what is either a sentinel or one of some other values, where `ty` is their common one."""
    integers = [lane for lane in map(t.lane_of, others) if t.is_integer(lane)]
    bits = max(map(width, integers), default=0)
    if bits < 32:
        return ty
    if bits > 32 or not session().properties.supports_type(t.F64):
        element = max(integers, key=width)
        raise Misuse(
            f"no float here holds every {element}, so choosing between one and a float would round it",
            f"write an integer in place of the float, such as {element}({(1 << bits - 1) - 1})",
        )
    return t.like(ty, t.F64)


def promote_elements(a: t.Element, b: t.Element) -> t.Element:
    if a is b or t.BOOL in (a, b):
        return b if a is t.BOOL else a
    if a.is_float != b.is_float:
        real = a if a.is_float else b
        return t.F32 if is_narrow_float(real) else real
    if a.is_float:
        # Neither of f16 and bf16 holds the other, nor does f16 hold ue8m0.
        return t.F32 if a.bits == b.bits or {a, b} == {t.F16, t.UE8M0} else max(a, b, key=width)
    if a.is_signed == b.is_signed:
        return max(a, b, key=lambda element: (width(element), element is t.INDEX))
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if unsigned is t.U64:
        raise Misuse(f"no type holds both {signed} and u64", "convert one, as in i64(x) or total = u64(0)")
    return t.SIGNED[min(max(width(signed), 2 * width(unsigned)), 64)]


def promote(types: list[t.Type], numbers: list[Number]) -> t.Type:
    """The common type of some typed values and some Python numbers."""
    if len(set(types)) == 1 and isinstance(t.lane_of(types[0]), t.Element | t.Packed) and not numbers:
        return types[0]
    lanes = {t.lanes_of(ty) for ty in types} - {1}
    if lanes and t.Tile in map(type, types):
        raise Misuse("a vector does not mix with a tile", "take one lane, as in v[0]")
    if len(lanes) > 1:
        raise Misuse(
            f"vectors of {' and '.join(map(str, sorted(lanes)))} lanes do not mix", "give them one width"
        )
    element: t.Element | None = None
    for ty in types:
        if not isinstance(lane := t.lane_of(ty), t.Element):
            raise Misuse(f"{ty} takes no arithmetic", "convert it first, as in Vec[f32, 2](x)")
        element = promote_elements(element or lane, lane)
    for number in sorted(numbers, key=abs, reverse=True):
        if element is None or not holds(element, number):
            own = own_type(number)
            if element is not None and element.is_float:
                own = t.F32 if fits(number, t.F32) else session().default_float
            element = promote_elements(element or own, own)
    assert element is not None
    if shape := common_shape(types):
        return t.Tile(element, shape)
    return t.with_lanes(element, max(lanes, default=1))


def common_shape(types: Iterable[t.Type]) -> tuple[int, ...]:
    """Of those that are tiles, by NumPy's broadcasting."""
    shapes = list(dict.fromkeys(ty.shape for ty in types if type(ty) is t.Tile))
    sides = [set(each) - {1} for each in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(each) > 1 for each in sides):
        raise Misuse(
            f"tiles of the shapes {' and '.join(map(str, shapes))} do not broadcast together",
            "counted from the last axis, their sides must be equal or 1; t[:, None] adds an axis",
        )
    return tuple(max(each, default=1) for each in reversed(sides))
