"""Rounds a quotient of integers with integer arithmetic, since a float would have lost digits of it."""

from __future__ import annotations

from cubec import types as t
from cubec.ir.literals import integer_range
from cubec.lang.session import session
from cubec.lang.values.expr import Expr, choose, common_type, compute, convert, select, widened


def rounded(quotient: Expr, rounding: str) -> Expr:
    """`rounding` is "trunc", "floor", "ceil" or "round"."""
    assert quotient.ratio
    ty = widened(common_type(*quotient.ratio))
    a, b = (convert(each, ty) for each in quotient.ratio)
    if rounding == "trunc":
        return compute("div", a, b)
    floor = compute("floor_div", a, b)
    if rounding == "floor":
        return floor
    below = abs(compute("mod", a, b))
    above = compute("sub", abs(b), below)
    goes_up = below != 0 if rounding == "ceil" else (below > above) | ((below == above) & (floor & 1 != 0))
    return compute("add", floor, convert(goes_up, ty))


def cast(value: object, ty: t.Type) -> Expr:
    """A conversion that the user wrote. It gives a new `Expr`, since the user has now said what it is."""
    return Expr(
        (_converted(value, ty) if isinstance(value, Expr) and value.ratio else convert(value, ty)).value
    )


def _converted(quotient: Expr, ty: t.Type) -> Expr:
    """As `convert` would be if the quotient were exact. So an integer saturates."""
    assert quotient.ratio
    target = t.lane_of(ty)
    if target is t.F64:
        return compute("div", *(convert(each, ty) for each in quotient.ratio))
    if not t.is_integer(target):
        return convert(quotient, ty)
    whole, bits = rounded(quotient, "trunc"), session().index_bits
    (low, high), (least, most) = integer_range(target, bits), integer_range(t.element_of(whole.ty), bits)
    whole = choose("max", whole, low) if low > least else whole
    return convert(choose("min", whole, high) if high < most else whole, ty)


def clamped(opcode: str, quotient: Expr, limit: Expr | int) -> Expr:
    """`min` or `max` of a quotient and an integer, which is a quotient too."""
    assert quotient.ratio
    result = choose(opcode, quotient, limit)
    is_below = rounded(quotient, "floor") < limit
    sides = zip(quotient.ratio, (limit, 1), strict=True)
    a, b = (select(is_below, *pair[:: 1 if opcode == "min" else -1]) for pair in sides)
    result.ratio = a, b
    return result
