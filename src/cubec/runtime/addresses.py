"""Addresses and strided layouts."""

import ctypes
import operator
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

word_at = ctypes.c_size_t.from_address
DATA_FIELD = object.__basicsize__
KNOWN_ALIGNMENT = 16
"""The most that a launch asks of an address. Plans and tuning keys know each address modulo this."""
SKEW_MASK = KNOWN_ALIGNMENT - 1
FOREIGN_ORDER = "byte order is not the machine's; copy it with client.array(array)"


class ArrayLayout(NamedTuple):
    """Where an array's elements are."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In bytes; None if it is C-contiguous."""
    writable: bool


def numpy_at(
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    owner: object = None,
    writable: bool = True,
) -> np.ndarray:
    """A NumPy array over memory that `owner` keeps. Over a device's, it is good only for its layout."""
    # NumPy takes a null address for a missing one, even in an empty array.
    data = (address or 256, not writable)
    interface = {
        "version": 3,
        "typestr": f"|V{dtype.itemsize}",
        "shape": shape,
        "strides": strides,
        "data": data,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def host_address(array: np.ndarray) -> int:
    """`array.ctypes.data` in a tenth of the time: NumPy's ABI puts that pointer first in the object."""
    return word_at(id(array) + DATA_FIELD).value


def is_masked(array: object) -> bool:
    """NumPy imports `ma` on first use, and plain arrays should not pay for that."""
    return isinstance(array, np.ndarray) and type(array) is not np.ndarray and np.ma.isMaskedArray(array)


def can_read_tensor(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a kernel can address this layout as it is. Strides are unsigned there."""
    if len(shape) != len(strides):
        return False
    return 0 in shape or all(stride >= 0 for length, stride in zip(shape, strides, strict=True) if length > 1)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The items from the first of a tensor to its last, both included."""
    if 0 in shape:
        return 0
    return 1 + sum(map(operator.mul, shape, strides)) - sum(strides)


cached_span = lru_cache(maxsize=1024)(span)


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """False if each axis steps over all the finer ones, as in any slice or transpose of a whole array."""
    covered = 1
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length > 1:
            if stride < covered:
                return 0 not in shape
            covered += (length - 1) * stride
    return False
