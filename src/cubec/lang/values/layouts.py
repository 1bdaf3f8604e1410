"""How an array of structs lies in the memory that a launch passes, which the IR sees as plain words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.values.compounds import Compound
from cubec.lang.values.structs import Struct
from cubec.runtime.dtypes import dtype_of


class Layout(NamedTuple):
    struct: Struct
    offsets: tuple[int, ...]
    """Of each of the struct's leaves, in bytes."""
    size: int
    word: t.Element
    """The leaves' element if they have only one, or else the widest unsigned type that divides them all."""
    is_strided: bool = False
    """Whether a tensor's items may lie apart along its last axis, which vectors cannot."""
    is_atomic: bool = False

    @property
    def words(self) -> int:
        return self.size * 8 // self.word.bits

    @property
    def is_vector(self) -> bool:
        """Whether the IR's items are whole structs. No part of a pair can be assigned, or need be."""
        is_pair = issubclass(self.struct.form.kind, Compound) and self.words == 2
        return is_pair and not (self.is_strided or self.is_atomic)

    def container(self, array: t.Buffer | t.Tensor) -> t.Container:
        """The parameter for such an array. A tensor of words gets a last axis, along each item."""
        lanes = self.words if self.is_vector else 1
        item = t.Atomic(self.word) if self.is_atomic else t.with_lanes(self.word, lanes)
        if isinstance(array, t.Buffer):
            return t.Buffer(item, array.mutable, array.noalias, array.aligned)
        if self.is_vector:
            return t.Tensor(item, array.rank, array.mutable, array.noalias, array.aligned, array.contiguous)
        return t.Tensor(item, array.rank + 1, array.mutable, array.noalias, contiguous=True)


def layout_of(struct: Struct, dtype: np.dtype[Any] | None = None) -> Layout:
    """In an array of that record dtype, whose fields match by name. With none, as C lays it out."""
    if dtype is None or dtype.names is None:
        dtype = c_dtype(struct)
    offsets = tuple(_offsets(struct, dtype, str(struct)))
    elements = {t.element_of(leaf) for leaf in struct.leaves()}
    grain = math.gcd(dtype.itemsize, *offsets, *(element.bits // 8 for element in elements))
    is_uniform = len(elements) == 1 and all(each.bits == grain * 8 for each in elements)
    return Layout(struct, offsets, dtype.itemsize, elements.pop() if is_uniform else t.UNSIGNED[8 * grain])


def c_dtype(item: Struct | t.Type) -> np.dtype[Any]:
    """NumPy's dtype for the items."""
    if not isinstance(item, Struct):
        if t.element_of(item) is t.INDEX:
            raise Misuse("a field in memory cannot be an index, whose size varies", "make it u32 or u64")
        element = dtype_of(t.lane_of(item))
        return np.dtype((element, (item.lanes,))) if isinstance(item, t.Vector) else element
    fields = list(map(c_dtype, item.fields))
    if item.form.kind is list or issubclass(item.form.kind, Compound):
        base, inner = fields[0].subdtype or (fields[0], ())
        return np.dtype(f"c{2 * base.itemsize}" if item.form.is_complex else (base, (len(fields), *inner)))
    return np.dtype(list(zip(_field_names(item), fields, strict=True)), align=True)


def _field_names(struct: Struct) -> list[str]:
    names = getattr(struct.form.kind, "_fields", struct.form.names)
    return [name if isinstance(name, str) else f"f{name}" for name in names]


def _offsets(item: Struct | t.Type, dtype: np.dtype[Any], path: str) -> Iterator[int]:
    wanted = c_dtype(item)
    mismatch = Misuse(f"{path} is {wanted}, but the array has {dtype} there", "make the two types agree")
    if not isinstance(item, Struct):
        if dtype != wanted:
            raise mismatch
        yield 0
    elif wanted.names and dtype.fields:
        names = list(dtype.names or ()) if item.form.kind is tuple else _field_names(item)
        if len(names) != len(item.fields) or not set(names) <= dtype.fields.keys():
            raise mismatch
        for name, field in zip(names, item.fields, strict=True):
            inner, start = dtype.fields[name][:2]
            yield from (start + offset for offset in _offsets(field, inner, f"{path}.{name}"))
    elif dtype.shape[:1] == (len(item.fields),):
        inner = np.dtype((dtype.base, dtype.shape[1:])) if dtype.shape[1:] else dtype.base
        for number, field in enumerate(item.fields):
            yield from (
                number * inner.itemsize + each for each in _offsets(field, inner, f"{path}[{number}]")
            )
    elif dtype == wanted:
        yield from (0, dtype.itemsize // 2)
    else:
        raise mismatch
