"""Operands as a pass gets them. A literal is a Python number that remembers its type and its bits."""

from typing import Any

from cubec import types as t
from cubec.ir.core import Literal, Subscripted, TypingError, Value
from cubec.ir.literals import number_of, typed_literal

Given = Value | bool | int | float


class TypedNumber:
    """Arithmetic on one gives a plain number."""

    _literal: Literal


class _Int(TypedNumber, int):
    pass


class _Float(TypedNumber, float):
    pass


class _Bools(_Int):
    """A vector of them. Python's bool cannot be subclassed."""

    def __repr__(self) -> str:
        return repr(bool(self))


def shown(argument: Any) -> Any:
    """An operand, or anything else that follows an op's name."""
    match argument:
        case Literal():
            number = number_of(argument)
            if argument.ty is t.BOOL:
                return number
            typed = {bool: _Bools, int: _Int, float: _Float}[type(number)](number)
            typed._literal = argument
            return typed
        case Subscripted(container, subscripts):
            return Subscripted(container, tuple(map(shown, subscripts)))
        case list():
            return list(map(shown, argument))
    return argument


def with_type(operand: Any) -> Any:
    return operand._literal if isinstance(operand, TypedNumber) else operand


def without_type(operand: Any) -> Any:
    return number_of(operand._literal) if isinstance(operand, TypedNumber) else operand


def expect_operand(given: object) -> None:
    if not isinstance(given, Given):
        raise TypingError(f"{given!r} is not an operand", "pass a value, a bool, an int or a float")


def as_value(given: Given, ty: t.Type, index_bits: int) -> Value:
    """A number gets the type `ty`. A value keeps its own."""
    expect_operand(given)
    if isinstance(given, Value):
        return given
    if isinstance(given, TypedNumber) and given._literal.ty == ty:
        return given._literal
    return typed_literal(without_type(given), ty, index_bits)
