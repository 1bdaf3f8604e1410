"""Values that the IR has no type for, such as complex numbers. The frontend holds each as several scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from cubec import types as t
from cubec.lang.session import Misuse, session, without_our_frames
from cubec.runtime.dtypes import dtype_of

Function = Callable[..., Any]


class Overriding:
    """A value that gives its own meaning to the functions that are written for scalars."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operator to us.

    def _apply(self, name: str, function: Function, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """A call of a function that is written for scalars, with this value among its arguments."""
        raise NotImplementedError

    def _as_value(self) -> Any:
        """As one value of the IR. It refuses if there is none."""
        raise NotImplementedError

    def _truth(self) -> Any:
        raise NotImplementedError


class Compound(Overriding):
    """It is immutable, and its parts are scalars of one type."""

    if TYPE_CHECKING:

        @property
        def parts(self) -> tuple[Any, ...]: ...

    @classmethod
    def _of(cls, parts: Sequence[Any]) -> Compound:
        """From numbers of any types, which it promotes to their common one."""
        raise NotImplementedError

    @classmethod
    def _parts_of(cls, number: Any, count: int) -> Sequence[Any]:
        """Of the value of this class that a plain number stands for."""
        raise NotImplementedError

    @classmethod
    def _made(cls, element: t.Element, values: Sequence[Any]) -> Any:
        """What a call of its type gives."""
        raise NotImplementedError


class Annotation:
    """A type that can be written `T | None`."""

    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007

    def __ror__(self, other: Any) -> Any:
        return Union[other, self]  # noqa: UP007


@dataclass(frozen=True, eq=False)
class CompoundType(Annotation):
    """In memory its parts lie side by side. Calling it converts to it, or builds a value from its parts."""

    _kind: type[Compound]
    _element: t.Element
    _count: int

    if TYPE_CHECKING:  # `annotations.py` defines it, and equality.
        element: Any = None

    @without_our_frames
    def __call__(self, *values: Any) -> Any:
        return self._kind._made(self._element, values)

    @property
    def _is_complex(self) -> bool:
        return hasattr(self._kind, "imag")

    @property
    def lanes(self) -> int:
        return 1 if self._is_complex else self._count

    @property
    def is_float(self) -> bool:
        return self._element.is_float

    @property
    def size(self) -> int:
        """In bytes."""
        return self._count * t.size_of(self._element, session().index_bits)

    @property
    def dtype(self) -> np.dtype[Any]:
        """So that NumPy takes it as a dtype."""
        return np.dtype(str(self) if self._is_complex else (numpy_dtype(self._element), (self._count,)))

    def __hash__(self) -> int:
        return hash((self._kind, self._element))

    def __str__(self) -> str:
        return f"complex{2 * self._element.bits}" if self._is_complex else f"Vec[{self._element}, 3]"

    __repr__ = __str__


def numpy_dtype(element: t.Type) -> np.dtype[Any]:
    if element is t.INDEX:
        raise Misuse("NumPy has no dtype for index, whose size varies", "use u32 or u64")
    return dtype_of(element)


CONSTANTS: dict[type, Callable[[Any], Compound]] = {}
"""The classes of Python's and NumPy's that stand for a compound, each with what makes that."""


def overrider(args: Sequence[Any]) -> Overriding | None:
    """The first of a call's arguments that gives the call its own meaning."""
    for each in args:
        if issubclass(kind := type(each), Overriding):
            return each  # type: ignore[no-any-return]
        if kind in CONSTANTS:
            return CONSTANTS[kind](each)
    return None


def overridable(name: str, function: Function) -> Function:
    """Leaves a call to the first compound among its arguments, if there is one."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if (compound := overrider(args)) is not None:
            return compound._apply(name, call, args, keywords)
        return function(*args, **keywords)

    return call
