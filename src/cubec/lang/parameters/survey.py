"""Matches a kernel's annotations with its arguments, to find what the kernel must be specialised for."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from enum import Enum
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import numpy as np

from cubec.lang.parameters.nodes import (
    Alternative,
    Fields,
    Fixed,
    Mismatch,
    Node,
    Present,
    identity,
    is_array,
    items_of,
    parts_of,
)
from cubec.lang.parameters.owners import (
    ABSENT,
    Member,
    OwnerAttributes,
    Usage,
    declared_type,
    holds_arrays,
    member_of,
)
from cubec.lang.parameters.resolution import Open, item_of, paths_in
from cubec.lang.parameters.struct_arrays import is_dense, struct_dtype
from cubec.lang.session import Misuse
from cubec.lang.values.annotations import COMPTIME, TypeForm, ValueType
from cubec.lang.values.compounds import CompoundType
from cubec.lang.values.structs import Form, fields_of

_SIMPLE = (TypeForm, ValueType, TypeVar, CompoundType)
_MAX_DEPTH = 32


class Owner:
    """The annotation that the `self` of a method is given."""


class Typed(NamedTuple):
    """A run-time value with its annotation.

    A parameter that is annotated `Typed` takes nested tuples, whose other leaves are compile-time values.
    """

    annotation: Any
    value: Any = ABSENT


def is_simple(annotation: object) -> bool:
    """Whether it has no parts that an argument could vary."""
    return type(annotation) in _SIMPLE or annotation is float or annotation is int or annotation is bool


def is_comptime(annotation: object) -> bool:
    return get_origin(annotation) is Annotated and COMPTIME in get_args(annotation)[1:]


class Survey:
    """Builds a tree of nodes for each argument of one call, and the key of the variant that they need.

    Where there is no argument, as for `module`, `choices` say what it would be like.
    """

    def __init__(self, usage: Usage, choices: Mapping[str, Any] | None = None) -> None:
        self.key: list[Hashable] = []
        """Equal for calls whose trees are."""
        self.bound: dict[object, Any] = {}
        """The compile-time values, by path."""
        self.open: list[tuple[Open, Any]] = []
        """Each with its argument."""
        self.offered: dict[str, Any] = {}
        """The choices that have been looked for, each with its annotation."""
        self.missing: list[str] = []
        self.guessed: list[str] = []
        """The paths of the arrays that are attributes, and have no annotation."""
        self._usage, self._choices = usage, choices or {}

    def node(self, path: str, annotation: Any, value: Any, default: Any = ABSENT) -> Node:
        """Raises Misuse for the annotation, and Mismatch for the argument."""
        if is_simple(annotation):
            return self._open(path, annotation, value)
        if path.count(".") > _MAX_DEPTH:
            raise Misuse(
                f"'{path.partition('.')[0]}' holds itself", "link its parts by subscripts, as integers"
            )
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            if COMPTIME not in arguments[1:]:
                return self.node(path, arguments[0], value, default)
            return self._fixed(path, self._chosen(path, arguments[0], default) if value is ABSENT else value)
        if origin in (Union, UnionType) and len(arguments) == 2 and type(None) in arguments:
            return self._optional(path, arguments[arguments[0] is type(None)], value)
        if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
            return self._one_of(path, annotation, value, default)
        if annotation is Owner:
            return self._owner(path, value)
        if annotation is Typed:
            return self._typed(path, self._chosen(path, None) if value is ABSENT else value)
        if (origin is tuple and arguments[1:] == (...,)) or (origin in (list, Sequence) and arguments):
            count = self._length(path) if value is ABSENT else len(items_of(path, value))
            return self._fields(path, Form(tuple, tuple(range(count))), arguments[:1] * count, value)
        if isinstance(annotation, np.dtype) or (found := fields_of(annotation)) is None:
            return self._open(path, annotation, value)
        if type(value) is not found[0].kind is not tuple and isinstance(value, found[0].kind):
            found = fields_of(type(value)) or found  # A subclass may have fields and methods of its own.
        return self._fields(path, *found, value)

    def _open(self, path: str, annotation: Any, value: Any) -> Node:
        if value is None and type(annotation) is TypeForm and annotation._is_array:
            raise Mismatch(path, "takes an array, not None; to allow that, add '| None' to its annotation")
        node = Open(path, annotation)
        if type(annotation) is not ValueType and value is not ABSENT:
            node.dtype = struct_dtype(value)
            node.is_dense = node.dtype is not None and node.dtype.kind == "c" and is_dense(value)
            self.key += node.dtype, node.is_dense
        self.open.append((node, value))
        return node

    def _chosen(self, path: str, annotation: Any, default: Any = ABSENT) -> Any:
        self.offered[path] = annotation
        if (value := self._choices.get(path, default)) is ABSENT:
            self.missing.append(path)
        return value

    def _length(self, path: str) -> int:
        count = self._chosen(path, int)
        if type(count) is not int or count < 0:
            raise Misuse(
                f"a module needs the length of the tuple '{path}'",
                f"give {path}=3 for three items, or -D {path}=3 to the command",
            )
        return count

    def _fixed(self, path: str, value: Any, kind: type[Fixed] = Fixed) -> Node:
        self.bound[path] = value
        self.key.append((path, identity(value)))
        return kind(path, value)

    def _optional(self, path: str, annotation: Any, value: Any) -> Node:
        if value is None or (value is ABSENT and self._chosen(path, None, True) is None):
            return self._fixed(path, None)
        self.key.append(path)
        return Present(path, self.node(path, annotation, value))

    def _one_of(self, path: str, annotation: Any, value: Any, default: Any) -> Node:
        """There are few of them, and at compile time a member keeps its `is`, its `name` and its `value`."""
        is_enum = get_origin(annotation) is None
        if value is ABSENT:
            if is_enum and issubclass(annotation, int) and path not in self._choices:
                return self._open(path, int, value)
            if (value := self._chosen(path, annotation, default)) is ABSENT:
                return self._fixed(path, value)
            value = annotation.__members__.get(value, value) if is_enum else value
        try:
            if is_enum:
                is_number = issubclass(annotation, int) and isinstance(value, np.integer)
                return self._fixed(path, annotation(int(value) if is_number else value), Alternative)
            return self._fixed(path, get_args(annotation)[get_args(annotation).index(value)], Alternative)
        except (ValueError, TypeError):
            listed = [f"{annotation.__name__}.{each.name}" for each in annotation] if is_enum else None
            wanted = ", ".join(listed or map(repr, get_args(annotation)))
            raise Mismatch(path, f"takes one of {wanted}, not {value!r}") from None

    def _fields(self, path: str, form: Form, annotations: tuple[Any, ...], value: Any) -> Node:
        parts = [ABSENT] * len(annotations) if value is ABSENT else parts_of(path, form, value)
        self.key.append(form)
        children = [
            self.node(inner, annotation, part, _default_of(form.kind, inner) if part is ABSENT else ABSENT)
            for inner, annotation, part in zip(paths_in(path, form), annotations, parts, strict=True)
        ]
        return Fields(path, form, children)

    def _typed(self, path: str, value: Any) -> Node:
        if type(value) is Typed:
            self.key.append((path, value.annotation))
            return TypedValue(path, self.node(path, *value))
        if not _has_typed(value):
            return self._fixed(path, value)
        self.key.append(form := Form(type(value), tuple(range(len(value)))))
        return Fields(path, form, list(map(self._typed, paths_in(path, form), value)))

    def _owner(self, path: str, owner: Any) -> Node:
        if owner is ABSENT:
            raise Misuse("this kernel is a method", "take it from an instance, as in Simulation().step")
        kind, children = owner if isinstance(owner, type) else type(owner), dict[str, Node]()
        self.key.append(kind)
        for name in self._usage.reads.get((path, kind), ()):
            inner = f"{path}.{name}"
            if (member := member_of(owner, name)) is not None:
                self.key.append((inner, id(member)))
                children[name] = Member(inner, member)
            else:
                children[name] = self._attribute(
                    inner, declared_type(kind, name), getattr(owner, name, ABSENT)
                )
        return OwnerAttributes(path, kind, children)

    def _attribute(self, path: str, annotation: Any, value: Any) -> Node:
        if value is not ABSENT and _is_ours(annotation):
            return self.node(path, annotation, value)
        if is_array(value):
            return self._array(path, value)
        if not holds_arrays(value):
            return self._fixed(path, value)
        if not isinstance(value, tuple) and type(value) not in (list, dict):
            return self._owner(path, value)
        form = Form(type(value), tuple(value if type(value) is dict else range(len(value))))
        self.key.append(form)
        parts = zip(paths_in(path, form), parts_of(path, form, value), strict=True)
        return Fields(path, form, [self._attribute(inner, None, part) for inner, part in parts])

    def _array(self, path: str, array: Any) -> Node:
        """Its type variable is its own, so that it takes the array's dtype."""
        rank, item = len(array.shape), _own_variable(path)
        if not rank:
            self.key.append((path, rank))
            return self._open(path, item, array)
        is_buffer = rank == 1 and (is_dense(array) or array.shape[0] < 2)
        is_written = path in self._usage.written
        self.guessed.append(path)
        self.key.append((path, is_buffer, rank, is_written))
        form = (
            TypeForm("Buffer", (item,), is_written)
            if is_buffer
            else TypeForm("Tensor", (item, rank), is_written)
        )
        return self._open(path, form, array)

    def variables(self) -> dict[TypeVar, tuple[Open, Any]]:
        """What fixes each. Arrays come first, since a Python number could be of several types."""
        found: dict[TypeVar, tuple[Open, Any]] = {}
        scalars: dict[TypeVar, tuple[Open, Any]] = {}
        for each in self.open:
            given = each[0].annotation
            if variable := given._variable() if type(given) is TypeForm else given:
                is_scalar = given is variable or given._name == "Vec"
                if type(variable) is TypeVar:
                    (scalars if is_scalar else found).setdefault(variable, each)
        return scalars | found

    def bind_variables(self) -> None:
        for variable, (node, value) in self.variables().items():
            if value is not ABSENT:
                item = self.bound[variable] = item_of(node, value)
                self.key.append(item)


class TypedValue(Present):
    def replaced(self, change: Any) -> Node:
        return TypedValue(self.path, self.inner.replaced(change))

    def flatten(self, value: Any) -> Any:
        return self.inner.flatten(value.value)


@cache
def _own_variable(path: str) -> Any:
    return TypeVar(path)


def _has_typed(value: object) -> bool:
    return type(value) is Typed or (isinstance(value, tuple) and any(map(_has_typed, value)))


def _is_ours(annotation: Any) -> bool:
    """Whether an attribute's annotation is meant for kernels, as `f32` is and `float` is not."""
    is_type = type(annotation) in _SIMPLE and type(annotation) is not TypeVar
    if is_type or is_comptime(annotation):
        return True
    return get_origin(annotation) in (Union, UnionType, tuple) and any(map(_is_ours, get_args(annotation)))


def _default_of(kind: type, path: str) -> Any:
    name = path.rpartition(".")[2]
    return (
        kind._field_defaults.get(name, ABSENT)
        if hasattr(kind, "_field_defaults")
        else getattr(kind, name, ABSENT)
    )
