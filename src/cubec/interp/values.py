"""How the interpreter holds a value: one NumPy array for all the units of a batch.

The array has a row for each lane or element, and a column for each unit, or one that all of them share.
Columns of units that are not active hold anything. An array is never changed once it is a value.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cubec import types as t

Values = NDArray[Any]
Mask = NDArray[np.bool_]
"""For each unit of the batch, whether it is active."""

_NATIVE_FLOATS = (t.F32, t.FLEX32, t.TF32, t.F64)


@cache
def dtype_of(ty: t.Type, index_bits: int) -> np.dtype[Any]:
    """The dtype of one lane. Floats narrower than 32 bits, and packed ones, are held as their bits."""
    lane = ty.element if isinstance(ty, t.Vector | t.Atomic | t.Tile) else ty
    if lane is t.BOOL:
        return np.dtype(np.bool_)
    kind = "f" if lane in _NATIVE_FLOATS else "i" if t.element_of(lane).is_signed else "u"
    return np.dtype(f"{kind}{t.size_of(lane, index_bits)}")


def unsigned(x: Values) -> Values:
    """The same bits as unsigned integers."""
    return x.view(f"u{x.itemsize}")


def signed(x: Values) -> Values:
    """The same bits as signed integers."""
    return x.view(f"i{x.itemsize}")


def from_bits(numbers: list[int], dtype: np.dtype[Any]) -> Values:
    """A flat array of integers or floats' bits, each wrapped to the dtype's width."""
    every_bit = (1 << 8 * dtype.itemsize) - 1
    return np.array([number & every_bit for number in numbers], f"u{dtype.itemsize}").view(dtype)


@lru_cache(maxsize=4096)
def filled(bits: int, ty: t.Type, index_bits: int) -> Values:
    lanes = from_bits([bits] * t.lanes_of(ty), dtype_of(ty, index_bits))[:, None]
    return np.broadcast_to(lanes, (ty.items, 1)) if isinstance(ty, t.Tile) else lanes


def spread(x: Values, units: int) -> Values:
    """`x` with a column for every unit."""
    return x if x.shape[-1] == units else np.repeat(x, units, axis=-1)
