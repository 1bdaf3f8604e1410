"""Containers. All but vars are windows on plain bytes, so views and aliases need no care of their own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from cubec import types as t
from cubec.interp.batch import CubeBatch
from cubec.interp.shadows import Shadow
from cubec.interp.values import Mask, Values, dtype_of, from_bits, spread
from cubec.ir import ops
from cubec.ir.core import Value

FRESH_BYTE = 0xCD
"""What fresh `local` and `shared` memory holds. Zeros would let a kernel that forgets to clear it pass."""

_ZERO = np.zeros(1, np.int64)


@dataclass
class VarStorage:
    values: Values
    holders: Mask
    """The units that allocated it. When they all store, nothing of the old value is worth keeping."""

    def store(self, values: Values, mask: Mask) -> None:
        self.values = values if mask is self.holders else np.where(mask, values, self.values)


@dataclass(frozen=True)
class Window:
    """A buffer, tensor, array or slice. `start` and the extents have an entry a unit, or one for all."""

    origin: Value
    """The parameter or result that first stood for it, which names it in messages."""
    memory: Values
    index_bits: int
    start: Values
    """In bytes."""
    shape: tuple[Values, ...]
    strides: tuple[int, ...] = (1,)
    """In items."""
    shadow: Shadow | None = None
    """The sanitizer's, if it watches this memory."""
    shadow_offset: int = 0

    @property
    def item(self) -> t.Type:
        return ops.container_type(self.origin).item

    @property
    def item_bytes(self) -> int:
        return t.size_of(self.item, self.index_bits)

    def slice(self, origin: Value, start: Values, stop: Values) -> Window:
        last = np.minimum(stop[0], self.shape[0].astype(np.uint64))
        first = np.minimum(start[0], last).astype(np.int64)
        shape = (last.astype(np.int64) - first,)
        return replace(self, origin=origin, start=self.start + first * self.item_bytes, shape=shape)

    def view(self, origin: Value, axis: int) -> Window:
        old, new = self.item_bytes, replace(self, origin=origin).item_bytes
        if old == new:
            return replace(self, origin=origin)
        shape = tuple(each * old // new if k == axis else each for k, each in enumerate(self.shape))
        strides = tuple(1 if k == axis else each * old // new for k, each in enumerate(self.strides))
        return replace(self, origin=origin, shape=shape, strides=strides)

    def permuted(self, origin: Value, axes: tuple[int, ...]) -> Window:
        shape, strides = tuple(self.shape[k] for k in axes), tuple(self.strides[k] for k in axes)
        return replace(self, origin=origin, shape=shape, strides=strides)

    def of_units(self, units: Values) -> Window:
        """With an entry for each of these units, in place of one for each of the batch."""
        start, *shape = (each[units] if len(each) > 1 else each for each in (self.start, *self.shape))
        return replace(self, start=start, shape=tuple(shape))

    def addresses(self, subscripts: list[Values], mask: Mask) -> Values:
        """Where the item of each active unit starts. Their subscripts must be in bounds."""
        address = self.start
        for subscript, stride in zip(subscripts, self.strides, strict=True):
            address = address + subscript[0].astype(np.int64) * (stride * self.item_bytes)
        chosen: Values = spread(address, len(mask))[mask]
        return chosen

    def read(self, addresses: Values) -> Values:
        """A column for each address."""
        stored, places = self._lanes(addresses)
        return stored[places].astype(dtype_of(self.item, self.index_bits), copy=False)

    def write(self, addresses: Values, values: Values) -> None:
        stored, places = self._lanes(addresses)
        stored[places] = values

    def _lanes(self, addresses: Values) -> tuple[Values, Values]:
        """The memory as a lane at every byte, aligned or not, and the lanes that make up the items."""
        dtype = dtype_of(self.item, self.index_bits)
        # NumPy's own bools must be 0 or 1, which the bytes under a view need not be.
        stored = np.dtype(np.uint8) if dtype == np.bool_ else dtype
        count = max(len(self.memory) - stored.itemsize + 1, 0)
        offsets = np.arange(0, self.item_bytes, stored.itemsize)[:, None]
        return np.ndarray((count,), stored, self.memory, strides=(1,)), addresses + offsets


def host_window(origin: Value, address: int, shape: list[int], strides: list[int], index_bits: int) -> Window:
    """The memory of an argument, in place."""
    item_bytes = t.size_of(ops.container_type(origin).item, index_bits)
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    memory: Values = np.empty(0, np.uint8)
    if all(shape):
        size = (last + 1) * item_bytes
        interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}
        memory = np.asarray(SimpleNamespace(__array_interface__=interface))
    extents = tuple(np.array([length]) for length in shape)
    return Window(origin, memory, index_bits, _ZERO, extents, tuple(strides))


def allocate(op: ops.Alloc, batch: CubeBatch, mask: Mask, alignment: int, watched: bool) -> Window:
    """An array for the batch: one copy if it is constant, else one for each cube or each active unit."""
    array = op.container
    assert isinstance(array, t.Array)
    size = t.size_of(array, batch.index_bits)
    if array.space is t.Space.CONSTANT:
        memory = from_bits(op.constant_lanes(), dtype_of(array.item, batch.index_bits)).view(np.uint8)
        start = _ZERO
    elif array.space is t.Space.SHARED:
        size += -size % alignment
        memory = np.full(batch.cubes * size, FRESH_BYTE, np.uint8)
        start = batch.for_each_unit(np.arange(batch.cubes) * size)
    else:
        memory = np.full(np.count_nonzero(mask) * size, FRESH_BYTE, np.uint8)
        start = np.maximum(np.cumsum(mask) - 1, 0) * size
    shadow = Shadow(array.space, len(memory)) if watched and array.space is not t.Space.CONSTANT else None
    return Window(op.result, memory, batch.index_bits, start, (np.array([int(array.length)]),), shadow=shadow)
