"""Shared, local and constant arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from cubec import types as t
from cubec.lang.limits import MAX_CONSTANT_ITEMS
from cubec.lang.session import Misuse, session
from cubec.lang.values.annotations import made_type, size
from cubec.lang.values.compounds import Compound
from cubec.lang.values.expr import Expr, subscript
from cubec.lang.values.launch_sizes import capacity
from cubec.lang.values.memory.atomic_parts import AtomicParts
from cubec.lang.values.memory.base import Memory
from cubec.lang.values.memory.containers import PlainMemory
from cubec.lang.values.memory.records import RecordMemory
from cubec.lang.values.memory.subscripts import Length, is_static, product
from cubec.lang.values.memory.views import ReshapedMemory
from cubec.lang.values.objects import split
from cubec.lang.values.placement import move_out, recording
from cubec.lang.values.structs import Struct, atomic_parts, item_type
from cubec.lang.values.vectors import Vector


def shared(item: Any = None, shape: Any = None, *, dtype: Any = None) -> Any:
    """An array that the units of a cube share. Each place that calls this has its own.

    Its lengths may be computed from the kernel's scalar parameters and its arrays' shapes.
    """
    return _allocate(t.Space.SHARED, *_item_and_shape("shared", item, shape, dtype))


def barriers(count: int) -> Any:
    """An array of barrier objects in shared memory. Each needs a `barrier_init`."""
    return _allocate(t.Space.SHARED, t.BARRIER, count)


def local(item: Any = None, shape: Any = None, *, dtype: Any = None) -> Any:
    """An array of the unit's own."""
    return _allocate(t.Space.LOCAL, *_item_and_shape("local", item, shape, dtype))


def _item_and_shape(name: str, item: Any, shape: Any, dtype: Any) -> tuple[Any, Any]:
    """As in NumPy, the shape may come first, and the type may be given as `dtype`."""
    given = [each for each in (dtype, item, shape) if each is not None]
    if len(given) != 2:
        raise Misuse(f"{name} takes a type and a shape", f"write {name}(f32, (16, 16))")
    return (given[1], given[0]) if isinstance(given[0], Integral | Expr | tuple) else (given[0], given[1])


def _allocate(space: t.Space, item: object, shape: Any) -> Memory:
    current = session()
    parts = atomic_parts(item, current.bound)
    ty = parts or item_type(item, current.bound)
    columns = [t.Atomic(t.element_of(each)) for each in parts.leaves()] if parts else _column_types(ty)
    given = shape if isinstance(shape, tuple | list) else [shape]
    lengths = [subscript(x) if isinstance(x, Expr) else size(x, current.bound) for x in given]
    if not lengths or any(is_static(length) and length < 1 for length in lengths if lengths[1:]):
        raise Misuse(f"an array cannot have the shape {shape}", "give one or more positive lengths")
    count = room = product(lengths)
    if not is_static(count):
        if space is not t.Space.SHARED:
            raise Misuse(
                "the length of a local array must be known at compile time",
                "make it a Comptime parameter, or allocate the most that is needed and take a slice",
            )
        room = capacity(count, sum(t.size_of(each, current.index_bits) for each in columns))
    arrays = [_array(space, each, room) for each in columns]
    array = _shaped(ty, arrays if is_static(count) else [x._slice(0, count) for x in arrays], lengths)
    return AtomicParts(parts, array.columns) if parts else array


def _column_types(item: Struct | t.Type) -> list[t.Type]:
    """Each leaf of a struct gets an array of its own, which avoids bank conflicts and padding."""
    if not isinstance(item, Struct):
        return [item]
    leaves = list(item.leaves())
    is_pair = issubclass(item.form.kind, Compound) and len(leaves) == 2
    return [t.Vector(t.element_of(leaves[0]), 2)] if is_pair else leaves


def _array(space: t.Space, item: t.Type, length: int, *contents: list[Any]) -> PlainMemory:
    return PlainMemory(session().builder.op("alloc", *contents, type=made_type(space.value, item, length)))


def _shaped(item: Struct | t.Type, arrays: Sequence[Memory], shape: Sequence[Length]) -> Memory:
    columns = [ReshapedMemory(array, shape) if shape[1:] else array for array in arrays]
    return RecordMemory(item, columns) if isinstance(item, Struct) else columns[0]


def constant(item: Any, values: Iterable[Any]) -> Any:
    """A read-only table of what is known at compile time. Nested sequences give it several axes."""
    ty = item_type(item, session().bound)
    shape, items = _table(values, ty)
    columns = _column_types(ty)
    if not isinstance(ty, Struct):
        contents = [[lane for each in items for lane in (_lanes(each) if _is_row(each) else [each])]]
    else:
        rows = [list(_numbers(each, ty)) for each in items]
        contents = [[*column] for column in zip(*rows, strict=True)]
        contents = [[x for row in rows for x in row]] if len(columns) < len(contents) else contents
    arrays = []
    for column, numbers in zip(columns, contents, strict=True):
        if any(isinstance(number, Expr) for number in numbers):
            raise Misuse("a constant holds numbers that are known at compile time", "use a local array")
        plain = [number.item() if hasattr(number, "item") else number for number in numbers]
        arrays.append(_array(t.Space.CONSTANT, column, len(items), plain))
    return _shaped(ty, arrays, shape)


def lookup_table(item: Any, values: Any) -> Memory:
    """One for each kernel, however often it is looked up."""
    current = session()
    key = str(item), (values.shape, values.tobytes()) if isinstance(values, np.ndarray) else repr(values)
    if key not in current.tables:
        with recording() as ops:
            current.tables[key] = constant(item, values)
        current.tables[key]._name("table")
        move_out(ops, 1)
    return current.tables[key]


def table_of(array: np.ndarray) -> Memory:
    """NumPy's doubles count as Python's floats."""
    item = {"float64": float, "complex128": complex}.get(array.dtype.name, array.dtype)
    return lookup_table(item, array)


def _table(values: Iterable[Any], item: Struct | t.Type) -> tuple[list[int], list[Any]]:
    """Its shape, and its items in order."""
    most = MAX_CONSTANT_ITEMS
    items = list(islice(values, most + 1))
    shape = [len(items)]
    while len(items) <= most and items and _depth(items[0]) > _item_depth(item):
        lengths = {len(row) if _depth(row) else None for row in items}
        if len(lengths) > 1:
            raise Misuse("the rows of this table differ in length", "pad them, or keep them end to end")
        shape.append(len(items[0]))
        items = list(islice((each for row in items for each in row), most + 1))
    if len(items) > most:
        raise Misuse(f"this constant has over {most:,} items", "pass the table in a Buffer")
    return shape, items


def _is_row(value: Any) -> bool:
    return _depth(value) > 0 or isinstance(value, Vector)


def _lanes(row: Any) -> list[Any]:
    """In a kernel, a constant vector would give its lanes as run-time values."""
    return list(row._lanes if isinstance(row, Vector) else row)


def _depth(value: Any) -> int:
    """How many plain sequences lie around its first number or struct."""
    if hasattr(value, "__dlpack__"):
        return len(value.shape)
    is_sequence = type(value) in (tuple, list, range, bytes)
    return 1 + (_depth(value[0]) if len(value) else 0) if is_sequence else 0


def _item_depth(item: Struct | t.Type) -> int:
    """Plain sequences may spell an item too."""
    if isinstance(item, Struct):
        return 0 if item.form.is_complex else 1 + _item_depth(item.fields[0])
    return int(isinstance(item, t.Vector))


def _numbers(value: Any, item: Struct | t.Type) -> Iterable[Any]:
    if not isinstance(item, Struct):
        if isinstance(item, t.Vector):
            raise Misuse("a constant struct cannot hold a vector", "keep the vectors in a table of their own")
        return [value]
    if item.form.is_complex and not isinstance(value, Compound):
        value = value.real, value.imag
    found = None if isinstance(value, Vector) else split(value)
    parts = found[1][: len(item.fields)] if found else _lanes(value)
    return [x for part, field in zip(parts, item.fields, strict=True) for x in _numbers(part, field)]
