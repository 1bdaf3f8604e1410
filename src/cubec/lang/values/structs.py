"""Types with fields: tuples, named tuples, dataclasses, NumPy's records, and the compounds."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.values.annotations import TypeForm, compound_type, resolve
from cubec.lang.values.complex_numbers import Complex
from cubec.lang.values.compounds import Compound, CompoundType

_MAX_DEPTH = 32
UNPICKLED_HINTS: WeakKeyDictionary[type, dict[str, Any]] = WeakKeyDictionary()
"""The fields' types of classes that came in a pickle, without their module."""


class Form(NamedTuple):
    """What is left of a value with fields once their values are taken out."""

    kind: type
    names: tuple[Any, ...]
    """Of attributes, or the subscripts of a sequence or a dict."""

    @property
    def is_complex(self) -> bool:
        return self.kind is Complex

    def make(self, parts: Sequence[Any]) -> Any:
        """No `__init__`, `__new__` or `__post_init__` of the user's runs, since the fields are final."""
        kind: Any = self.kind
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts)
        if issubclass(kind, Compound):
            return kind._of(parts)
        if kind is list or kind is dict:
            return list(parts) if kind is list else dict(zip(self.names, parts, strict=True))
        made = object.__new__(kind)
        for name, part in zip(self.names, parts, strict=True):
            object.__setattr__(made, name, part)
        return made


class Struct(NamedTuple):
    """A type with fields, each of which is a struct or one of the IR's types."""

    form: Form
    fields: tuple[Struct | t.Type, ...]

    def leaves(self) -> Iterator[t.Type]:
        for field in self.fields:
            yield from field.leaves() if isinstance(field, Struct) else [field]

    def make(self, leaves: Iterator[Any]) -> Any:
        return self.form.make(
            [each.make(leaves) if isinstance(each, Struct) else next(leaves) for each in self.fields]
        )

    def __str__(self) -> str:
        return self.form.kind.__name__


class Record:
    """An item of one of NumPy's record dtypes. As in NumPy and Numba, `p.x` is also `p["x"]`."""

    def __getitem__(self, name: str | int) -> Any:
        return vars(self)[name] if isinstance(name, str) else list(vars(self).values())[name]

    def __setitem__(self, name: str | int, value: Any) -> None:
        setattr(self, name if isinstance(name, str) else list(vars(self))[name], value)

    def __len__(self) -> int:
        return len(vars(self))


def fields_of(annotation: Any) -> tuple[Form, tuple[Any, ...]] | None:
    """The form of a tuple type, a named tuple, a dataclass or a record dtype, and its fields' annotations."""
    if isinstance(annotation, np.dtype):
        if annotation.subdtype:
            return _subarray(*annotation.subdtype)
        names = annotation.names
        return (Form(Record, names), tuple(annotation[name] for name in names)) if names else None
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is tuple and arguments and ... not in arguments:
        return Form(tuple, tuple(range(len(arguments)))), arguments
    if not isinstance(origin, type) or not (dataclasses.is_dataclass(origin) or _is_named_tuple(origin)):
        return None
    if issubclass(origin, CompoundType):
        return None
    form, hints = _declared_fields(cast(Any, origin))
    variables = dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
    return form, tuple(variables.get(hint, hint) for hint in hints)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _subarray(base: np.dtype[Any], shape: tuple[int, ...]) -> tuple[Form, tuple[Any, ...]]:
    inner = np.dtype((base, shape[1:])) if shape[1:] else base
    return Form(list, tuple(range(shape[0]))), (inner,) * shape[0]


@cache
def _declared_fields(kind: Any) -> tuple[Form, tuple[Any, ...]]:
    names = kind._fields if _is_named_tuple(kind) else tuple(each.name for each in dataclasses.fields(kind))
    try:
        hints = UNPICKLED_HINTS.get(kind) or typing.get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise Misuse(
            f"a field of {kind.__name__} has the type '{error.name}', which its module does not define",
            "define that type at the top level of the module",
        ) from None
    for name in names:
        if name not in hints:
            raise Misuse(
                f"the field '{name}' of {kind.__name__} has no type",
                f"make {kind.__name__} a typing.NamedTuple or a dataclass, with {name}: f32",
            )
    keys = tuple(range(len(names))) if _is_named_tuple(kind) else names
    return Form(kind, keys), tuple(hints[name] for name in names)


def atomic_parts(annotation: Any, bound: dict[object, Any]) -> Struct | None:
    """The parts of `Atomic[T]`, if `T` is a vector or a complex number."""
    if not (type(annotation) is TypeForm and annotation._name == "Atomic" and annotation._parts):
        return None
    inner = item_type(annotation._parts[0], bound)
    if isinstance(inner, t.Vector):
        return Struct(Form(list, tuple(range(inner.lanes))), (inner.element,) * inner.lanes)
    return inner if isinstance(inner, Struct) and issubclass(inner.form.kind, Compound) else None


def item_type(annotation: Any, bound: dict[object, Any], depth: int = 0) -> Struct | t.Type:
    """What an annotation means as the type of an array's items."""
    if isinstance(annotation, Struct):
        return annotation
    if isinstance(annotation, typing.TypeVar) and annotation in bound:
        return item_type(bound[annotation], bound, depth)
    if compound := compound_type(annotation, bound):
        form = Form(compound._kind, tuple(range(compound._count)))
        return Struct(form, (compound._element,) * compound._count)
    if (found := fields_of(annotation)) is None:
        return resolve(annotation, bound)
    form, annotations = found
    if depth > _MAX_DEPTH:
        raise Misuse(f"{form.kind.__name__} holds itself", "link items by their subscripts, as integers")
    fields = tuple(item_type(each, bound, depth + 1) for each in annotations)
    for field in fields:
        if not (isinstance(field, Struct) or t.is_value(field)):
            raise Misuse(
                f"{form.kind.__name__} cannot be an array's item, since it has a field of {field}",
                "an item's fields are numbers, vectors and structs; pass the others as arguments",
            )
    return Struct(form, fields)
