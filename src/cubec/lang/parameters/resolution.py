"""Gives a parameter's leaves their types, once the type variables and compile-time values are known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import UnionType
from typing import Any, TypeVar, Union, get_origin

import numpy as np

from cubec import types as t
from cubec.lang.devices import client_of
from cubec.lang.inspection.libraries import is_library
from cubec.lang.parameters.nodes import (
    ComplexParts,
    Components,
    Fields,
    Lanes,
    Leaf,
    Mismatch,
    Node,
)
from cubec.lang.parameters.struct_arrays import StructArray, TensorOfLanes
from cubec.lang.session import LanesWanted, Misuse
from cubec.lang.values.annotations import TypeForm, compound_type, resolve
from cubec.lang.values.compounds import Compound
from cubec.lang.values.structs import Form, Struct, atomic_parts, fields_of, item_type
from cubec.lang.values.vectors import ELEMENT_OF, Vector
from cubec.runtime.interop.registry import adapter_for

_Result = TypeVar("_Result")


@dataclass(eq=False)
class Open(Node):
    """An annotation whose meaning waits for the type variables and the compile-time values."""

    annotation: Any
    dtype: np.dtype[Any] | None = None
    """The argument's, if that is a record or a complex number."""
    is_dense: bool = True
    by_lane: bool = False
    """Whether it is a tensor of vectors whose lanes the kernel takes singly."""


def paths_in(path: str, form: Form) -> list[str]:
    names = getattr(form.kind, "_fields", form.names)
    return [f"{path}.{name if f'_{name}'.isidentifier() else place}" for place, name in enumerate(names)]


def item_of(node: Open, value: Any) -> Any:
    """What a type variable stands for."""
    if (
        isinstance(value, tuple | list | Vector)
        and len(value)
        and getattr(node.annotation, "_name", "") == "Vec"
    ):
        value = next((each for each in value if type(each) is not int), value[0])
    if node.dtype is not None or type(value) is complex:
        dtype = np.dtype("c8") if node.dtype is None else node.dtype
        try:
            return item_type(dtype, {}) if dtype.names else compound_type(dtype, {}) or resolve(dtype, {})
        except Misuse as error:
            raise Mismatch(node.path, f"gets no item type from {dtype}: {error}") from None
    if type(value) in (bool, int, float):
        return resolve(type(value), {})
    found = getattr(value, "dtype", None)
    # DLPack would order two streams, which a framework's capture of a graph does not allow.
    if (name := adapter_for(type(found)).dtype_name(found)) in ELEMENT_OF:
        return ELEMENT_OF[name]
    if not isinstance(found, np.dtype) and hasattr(value, "__dlpack__"):
        found = client_of([value]).from_dlpack(value).dtype
    if not isinstance(found, np.dtype) or found.name not in ELEMENT_OF:
        source = type(value).__name__ if found is None else found
        raise Mismatch(node.path, f"gets no element type from {source}")
    return ELEMENT_OF[found.name]


def resolved(node: Node, bound: dict[object, Any], default_float: t.Element) -> Node:
    """For `Node.replaced`."""
    if type(node) is not Open:
        return node
    path, given = node.path, node.annotation
    if default_float is t.F64 and (given is float or given is complex):
        given = t.F64 if given is float else np.dtype("c16")
    try:
        if type(given) is TypeForm and given._is_array and given._parts:
            parts = atomic_parts(given._parts[0], bound)
            if not isinstance(item := parts or item_type(given._parts[0], bound), Struct):
                ty: Any = resolve(given, bound)
                return TensorOfLanes.replacing(path, ty) if node.by_lane else Leaf(path, ty)
            array = resolve(replace(given, _parts=(t.U8, *given._parts[1:])), bound)
            assert isinstance(array, t.Buffer | t.Tensor)
            return StructArray.of(path, item, array, node.dtype, node.is_dense, parts is not None)
        return _scalars(path, item_type(given, bound))
    except Misuse as error:
        message = f"in '{path}': {error.message}" if "." in path else error.message
        raise Misuse(message, _way_out(given) or error.remedy) from None


def with_lanes_as_wanted(attempt: Callable[[dict[str, Node]], _Result], trees: dict[str, Node]) -> _Result:
    """Only a translation shows which tensors must be passed as their lanes."""

    def marked(node: Node, path: str) -> Node:
        return replace(node, by_lane=True) if type(node) is Open and node.path == path else node

    paths = set[str]()
    while True:
        try:
            return attempt(trees)
        except LanesWanted as wanted:
            assert wanted.path not in paths
            paths.add(wanted.path)
            trees = {name: tree.replaced(partial(marked, path=wanted.path)) for name, tree in trees.items()}


def _way_out(given: Any) -> str | None:
    """For an annotation of Python's or of a framework's that is no kernel type."""
    if get_origin(given) in (Union, UnionType):
        return "use a TypeVar, which takes the argument's type; only '| None' can be added to a type"
    kind = get_origin(given) or given
    if not isinstance(kind, type) or issubclass(kind, np.generic) or fields_of(given):
        return None
    if hasattr(kind, "__dlpack__"):
        return "say what it holds, as in Buffer[f32], MutBuffer[f32] or Tensor[f32, 2]"
    if kind in (tuple, list):
        return f"say what it holds, as in tuple[f32, ...], or make it Comptime[{kind.__name__}]"
    own = "" if is_library(kind.__module__) else f"make {kind.__name__} a dataclass, "
    return f"use one of cubec.lang, such as f32, {own}or make it Comptime[{kind.__name__}]"


def _scalars(path: str, item: Struct | t.Type) -> Node:
    if isinstance(item, t.Vector):
        lanes = tuple(range(item.lanes))
        return Lanes(path, Form(tuple, lanes), [Leaf(f"{path}.{lane}", item.element) for lane in lanes])
    if not isinstance(item, Struct):
        return Leaf(path, item)
    form, paths, node = item.form, paths_in(path, item.form), Fields
    if form.is_complex:
        node, paths = ComplexParts, [f"{path}.real", f"{path}.imag"]
    elif issubclass(form.kind, Compound):
        node = Components
    return node(path, form, list(map(_scalars, paths, item.fields)))
