"""An array of structs or compounds, which a launch passes as a view of its words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.devices import client_of
from cubec.lang.parameters.nodes import Leaf, Mismatch, is_array
from cubec.lang.session import Misuse
from cubec.lang.values.layouts import Layout, c_dtype, layout_of
from cubec.lang.values.memory import array_of
from cubec.lang.values.memory.atomic_parts import AtomicParts
from cubec.lang.values.structs import Form, Struct
from cubec.runtime.arrays import Array
from cubec.runtime.dtypes import dtype_of
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.scalars import describe

_COMPLEX: dict[str | None, np.dtype[Any]] = {name: np.dtype(name) for name in ("complex64", "complex128")}
_views: WeakKeyDictionary[Array, dict[object, Array]] = WeakKeyDictionary()
"""A view of an Array takes longer to make than a launch does."""


def struct_dtype(value: object) -> np.dtype[Any] | None:
    """The dtype of an array or a scalar, if that is a record or a complex number."""
    dtype: Any = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype if dtype.names or dtype.kind == "c" else None
    return _COMPLEX.get(adapter_for(type(dtype)).dtype_name(dtype))


def is_dense(array: Any) -> bool:
    """Whether the items of its last axis lie side by side, so that pairs can be read as vectors."""
    if hasattr(array, "stride"):
        return bool(array.stride()[-1:] == (1,))
    strides = getattr(array, "strides", None)
    return strides is None or strides[-1:] == (array.dtype.itemsize,)


@dataclass(eq=False)
class StructArray(Leaf):
    layout: Layout
    dtype: np.dtype[Any] | None
    """Of the argument. None for a plain array, whose elements are the struct's leaves."""
    rank: int | None
    """None for a buffer."""

    @classmethod
    def of(
        cls,
        path: str,
        struct: Struct,
        array: t.Buffer | t.Tensor,
        dtype: np.dtype[Any] | None,
        dense: bool,
        is_atomic: bool,
    ) -> StructArray:
        """Raises Misuse for the annotation, and Mismatch for the argument."""
        wanted = c_dtype(struct)
        if dtype is not None and dtype.names is None and dtype != wanted:
            raise Mismatch(path, f"takes an array of {wanted}, not of {dtype}")
        try:
            layout = layout_of(struct, dtype)
        except Misuse as error:
            raise Mismatch(path, f"cannot take this array: {error}") from None
        rank = array.rank if isinstance(array, t.Tensor) else None
        layout = layout._replace(is_strided=bool(rank and not dense), is_atomic=is_atomic)
        return cls(path, layout.container(array), layout, dtype, rank)

    def elements(self) -> Iterator[t.Type]:
        return map(t.element_of, self.layout.struct.leaves())

    def make(self, params: Iterator[Value]) -> Any:
        array = array_of(next(params), self.layout)
        return AtomicParts(self.layout.struct, array.columns) if self.layout.is_atomic else array

    @cached_property
    def _word(self) -> np.dtype[Any]:
        return dtype_of(self.layout.word)

    @cached_property
    def _is_merged(self) -> bool:
        """Whether the IR has no axis for the words of an item."""
        return bool(self.rank and self.layout.is_vector)

    def flatten(self, value: Any) -> Sequence[Any]:
        if type(value) is Array:
            views = _views.get(value) or _views.setdefault(value, {})
            if (view := views.get(key := (self.layout, self.dtype, self.rank))) is None:
                view = views[key] = self._view(value)
            return (view,)
        return (self._view(value),)

    def restored(self, flat: np.ndarray) -> np.ndarray:
        if self.dtype is None:
            return flat
        return flat.view(self.dtype) if self._is_merged else flat.view(self.dtype)[..., 0]

    def _view(self, array: Any) -> Any:
        dtype, shape = struct_dtype(array), getattr(array, "shape", None)
        if shape is None or not is_array(array):
            raise Mismatch(self.path, f"takes an array, not {describe(array)}")
        if dtype is None:
            return self._plain(array, shape)
        if self.dtype is None or (dtype is not self.dtype and dtype != self.dtype):
            raise Mismatch(self.path, f"was compiled for another dtype; load the kernel again for {dtype}")
        if self.rank and len(shape) != self.rank:
            raise Mismatch(self.path, f"takes an array of rank {self.rank}, not one of shape {tuple(shape)}")
        if self._is_merged and not is_dense(array):
            raise Mismatch(self.path, "was compiled for a contiguous last axis; load the kernel again")
        if isinstance(array, np.ndarray | Array):
            return (array if self._is_merged else array[..., None]).view(self._word)
        try:
            words = adapter_for(type(array)).as_words(array, self._word, not self._is_merged)
            return self._view(client_of([array]).from_dlpack(array)) if words is None else words
        except (RuntimeError, BufferError) as error:
            raise Mismatch(self.path, f"cannot take this array: {error}") from None

    def _plain(self, array: Any, shape: Sequence[int]) -> Any:
        """The runtime checks its dtype."""
        words, struct = self.layout.words, self.layout.struct
        if set(self.elements()) != {self.layout.word}:
            raise Mismatch(self.path, f"takes an array of {c_dtype(struct)}, not of {array.dtype}")
        if self.dtype is not None or self._is_merged:
            raise Mismatch(
                self.path, f"was compiled for another dtype; load the kernel again for {array.dtype}"
            )
        if struct.form.is_complex:
            raise Mismatch(self.path, f"takes an array of {c_dtype(struct)}, not of {array.dtype}")
        if self.rank is None:
            if math.prod(shape) % words == 0 and (
                len(shape) < 2 or shape[-1] % words == 0 or self._nests(shape)
            ):
                return array
        elif len(shape) == self.rank + 1 and shape[-1] == words:
            return array
        elif (len(shape) == self.rank and shape[-1] % words == 0) or self._nests(shape[self.rank :]):
            split = (*shape[: self.rank - 1], math.prod(shape[self.rank - 1 :]) // words, words)
            return self._reshaped(array, split)
        axes = ", ".join(["n"] * (self.rank or 1))
        raise Mismatch(
            self.path,
            f"takes items of {words} elements, as in the shape ({axes}, {words}), not {tuple(shape)}",
        )

    def _nests(self, shape: Sequence[int]) -> bool:
        """Whether its last axes make up one item, as (3, 3) do for a matrix."""
        return any(math.prod(shape[start:]) == self.layout.words for start in range(len(shape)))

    def _reshaped(self, array: Any, shape: tuple[int, ...]) -> Any:
        """Only of a contiguous array, since the reshape of another may be a copy."""
        if not isinstance(array, np.ndarray | Array):
            array = client_of([array]).from_dlpack(array)
        if not (array.flags.c_contiguous if isinstance(array, np.ndarray) else array.contiguous):
            raise Mismatch(self.path, f"is not contiguous, so pass it with the shape {shape}")
        return array.reshape(shape)


class TensorOfLanes(StructArray):
    """A tensor of the IR's vectors, in a kernel that takes its lanes singly."""

    @classmethod
    def replacing(cls, path: str, array: t.Tensor) -> StructArray:
        struct = Struct(Form(tuple, (0,)), (array.item,))
        return cls.of(path, struct, array, dtype=None, dense=True, is_atomic=False)

    def make(self, params: Iterator[Value]) -> Any:
        return super().make(params)._column(0)
