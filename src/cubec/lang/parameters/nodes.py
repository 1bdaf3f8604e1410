"""A parameter, specialised for an argument: a tree whose leaves are the parameters of the IR."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from types import MethodType
from typing import Any

import numpy as np

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.session import session
from cubec.lang.values.annotations import TypeForm, ValueType
from cubec.lang.values.expr import Expr, emit
from cubec.lang.values.memory import array_of
from cubec.lang.values.structs import Form, Record
from cubec.lang.values.vectors import Vector
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import is_foreign_array
from cubec.runtime.readback import is_scalar_array
from cubec.runtime.scalars import describe


class Mismatch(Exception):
    """An argument lacks the structure that a node was made for."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"parameter '{path}' {problem}")


@dataclass(eq=False)
class Node:
    path: str
    """Such as `params.grid.nx`. A leaf's is its name in the IR."""

    def leaves(self) -> Iterator[Leaf]:
        yield from ()

    def replaced(self, change: Callable[[Node], Node]) -> Node:
        """With each node that has no children changed."""
        return change(self)

    def flatten(self, value: Any) -> Sequence[Any]:
        """The argument of each leaf. Raises Mismatch."""
        raise NotImplementedError

    def make(self, params: Iterator[Value]) -> Any:
        """What the kernel sees."""
        raise NotImplementedError

    def is_frozen(self, value: Any) -> bool:
        """Whether the argument will always flatten as it does now."""
        return True


@dataclass(eq=False)
class Leaf(Node):
    """A scalar or an array, which the runtime checks."""

    ty: t.Type

    def leaves(self) -> Iterator[Leaf]:
        yield self

    def elements(self) -> Iterator[t.Type]:
        item = self.ty.item if isinstance(self.ty, t.Container) else self.ty
        yield item.element if isinstance(item, t.Vector | t.Atomic) else item

    def flatten(self, value: Any) -> Sequence[Any]:
        return (value,)

    def restored(self, flat: np.ndarray) -> np.ndarray:
        """A contiguous copy of a flat argument, with the dtype that the caller gave."""
        return flat

    def make(self, params: Iterator[Value]) -> Any:
        return (array_of if isinstance(self.ty, t.Container) else Expr)(next(params))


@dataclass(eq=False)
class Fixed(Node):
    """A value that the kernel is compiled for."""

    value: Any

    @cached_property
    def key(self) -> object:
        return identity(self.value)

    def flatten(self, value: Any) -> Sequence[Any]:
        if value is not self.value and identity(value) != self.key:
            raise Mismatch(self.path, f"was compiled for {self.value!r}; load the kernel again for {value!r}")
        return ()

    def make(self, params: Iterator[Value]) -> Any:
        session().guards.value(self.value)
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.value)  # The key may be an address.


class Alternative(Fixed):
    """A member of an enum, for which its value may stand, or one of a `Literal`'s values."""

    def flatten(self, value: Any) -> Sequence[Any]:
        own = self.value
        if value is own or (isinstance(value, Hashable) and value in (own, getattr(own, "value", own))):
            return ()
        return super().flatten(value)


@dataclass(eq=False)
class Present(Node):
    """An optional argument that is not None."""

    inner: Node

    def leaves(self) -> Iterator[Leaf]:
        return self.inner.leaves()

    def replaced(self, change: Callable[[Node], Node]) -> Node:
        return Present(self.path, self.inner.replaced(change))

    def flatten(self, value: Any) -> Sequence[Any]:
        if value is None:
            raise Mismatch(self.path, "was compiled for a value; load the kernel again for None")
        return self.inner.flatten(value)

    def make(self, params: Iterator[Value]) -> Any:
        return self.inner.make(params)

    def is_frozen(self, value: Any) -> bool:
        return self.inner.is_frozen(value)


@dataclass(eq=False)
class Fields(Node):
    """A tuple, a named tuple, a dataclass, a record or a compound."""

    form: Form
    children: Sequence[Node]

    def leaves(self) -> Iterator[Leaf]:
        for child in self.children:
            yield from child.leaves()

    def replaced(self, change: Callable[[Node], Node]) -> Node:
        return type(self)(self.path, self.form, [child.replaced(change) for child in self.children])

    @cached_property
    def _is_flat(self) -> bool:
        return all(type(child) is Leaf for child in self.children)

    @cached_property
    def _attributes(self) -> Callable[[Any], Sequence[Any]] | None:
        names = self.form.names
        is_object = len(names) > 1 and self.form.kind not in (dict, Record) and isinstance(names[0], str)
        return attrgetter(*names) if is_object else None

    def flatten(self, value: Any) -> Sequence[Any]:
        kind, parts = type(value), value
        if self._attributes and kind is self.form.kind:
            parts = self._attributes(value)
        elif not (kind is self.form.kind and isinstance(value, tuple) and len(value) == len(self.children)):
            parts = self._parts(value)
        if self._is_flat:
            return parts  # type: ignore[no-any-return]
        flat: list[Any] = []
        for child, part in zip(self.children, parts, strict=False):
            flat += (part,) if type(child) is Leaf else child.flatten(part)
        return flat

    def _parts(self, value: Any) -> Sequence[Any]:
        return parts_of(self.path, self.form, value)

    def is_frozen(self, value: Any) -> bool:
        if not isinstance(value, tuple):
            return isinstance(value, complex | float | int | np.number | Vector)
        return all(child.is_frozen(part) for child, part in zip(self.children, value, strict=True))

    def make(self, params: Iterator[Value]) -> Any:
        session().guards.value(self.form.kind)
        return self.form.make([child.make(params) for child in self.children])


class Lanes(Fields):
    """A vector of the IR, which a kernel can take only as scalars."""

    def make(self, params: Iterator[Value]) -> Any:
        return emit("vec", *(child.make(params) for child in self.children))


class Components(Fields):
    """A compound of lanes, such as a vector of three."""

    def _parts(self, value: Any) -> Sequence[Any]:
        if type(value) is tuple and len(value) == len(self.children):
            return value
        return items_of(self.path, value, len(self.children))


class ComplexParts(Fields):
    def flatten(self, value: Any) -> Sequence[Any]:
        if type(value) is not complex and is_scalar_array(value):
            return (value.real, value.imag) if "complex" in str(value.dtype) else (value, 0)
        if not isinstance(value, complex | float | int | np.number):
            raise Mismatch(self.path, f"takes a complex number, not {describe(value)}")
        return (value.real, value.imag) if isinstance(value, complex | np.complexfloating) else (value, 0)


def parts_of(path: str, form: Form, value: Any) -> Sequence[Any]:
    """The values of an argument's fields."""
    kind, names = form
    if kind is Record:
        fields = value.dtype.names if isinstance(value, np.void | np.ndarray) and not value.shape else None
        if fields is None and type(value) in (tuple, list):
            return items_of(path, value, len(names))
        if not set(names) <= set(fields or ()):
            raise Mismatch(path, f"takes a record with the fields {', '.join(names)}, not {_shown(value)}")
        record = value[()] if isinstance(value, np.ndarray) else value
        return [record[name] for name in names]
    if kind in (tuple, list) or (issubclass(kind, tuple) and type(value) in (kind, tuple, list)):
        return items_of(path, value, len(names))
    if (found := type(value)) is not kind:
        raise Mismatch(path, f"takes a {kind.__name__}, not {describe(value)}")
    if found is dict:
        if tuple(value) != names:
            raise Mismatch(path, f"was compiled for the keys {names}; load the kernel again")
        return list(value.values())
    return [getattr(value, name) for name in names]


def items_of(path: str, value: Any, count: int | None = None) -> Sequence[Any]:
    value = value.parts if isinstance(value, Vector) else value
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if not (is_array or isinstance(value, tuple | list)):
        wanted = "values" if count is None else f"{count} values"
        raise Mismatch(path, f"takes a tuple, a list or a NumPy array of {wanted}, not {describe(value)}")
    if count not in (None, len(value)):
        raise Mismatch(path, f"takes {count} values, not {len(value)}")
    return list(value) if is_array else value


def _shown(value: object) -> str:
    return f"one of {value.dtype}" if isinstance(value, np.void) else describe(value)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | Array) or is_foreign_array(value)


def identity(value: Any) -> Any:
    """Tells apart what is equal but compiles differently: 1, 1.0 and True, or the two zeros."""
    if type(value) is int:
        return int, value
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    if type(value) is MethodType:
        return id(value.__self__), id(value.__func__)
    is_plain = value is None or isinstance(value, int | str | bytes | ValueType | TypeForm | t.Type)
    return (type(value), value) if is_plain else id(value)
