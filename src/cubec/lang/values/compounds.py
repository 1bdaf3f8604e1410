"""Values that the IR has no type for, such as complex numbers. The frontend holds each as several scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

from cubec import types as t

Function = Callable[..., Any]


class Compound:
    """It is immutable, and its parts are scalars of one type."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operator to us.
    parts: tuple[Any, ...]

    @classmethod
    def _of(cls, parts: Sequence[Any]) -> Compound:
        """From numbers of any types, which it promotes to their common one."""
        raise NotImplementedError

    @classmethod
    def _parts_of(cls, number: Any, count: int) -> Sequence[Any]:
        """Of the value of this class that a plain number stands for."""
        raise NotImplementedError

    def _apply(self, name: str, function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """A call of a function that is written for scalars, with this value among its arguments."""
        raise NotImplementedError


@dataclass(frozen=True)
class CompoundType:
    """In memory its parts lie side by side."""

    _kind: type[Compound]
    _element: t.Element
    _count: int


def overridable(name: str, function: Function) -> Function:
    """Leaves a call to the first compound among its arguments, if there is one."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        for each in args:
            if issubclass(type(each), Compound):
                return each._apply(name, call, args, keywords)
        return function(*args, **keywords)

    return call
