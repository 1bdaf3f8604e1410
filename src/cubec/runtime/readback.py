"""Numbers that the host must read from an array before it can launch: scalars, options and cube counts."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubec.runtime.addresses import is_masked
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import adapter_for, is_foreign_array
from cubec.runtime.streams import Stream


def is_scalar_array(value: Any) -> bool:
    """Whether it is an array with no axes, such as the result of a reduction, in any framework."""
    if isinstance(value, Array | np.ndarray):
        return not value.shape and not is_masked(value)
    if isinstance(value, int | float | np.generic) or not is_foreign_array(value):
        return False
    return type(ndim := getattr(value, "ndim", None)) is int and not ndim and hasattr(value, "item")


def read_back(array: Array, stream: Stream | None) -> np.ndarray:
    """A copy on the host. A graph's replay gives its stream, whose later launches may write the array."""
    host = np.empty(array.shape, array.dtype)
    if stream is None or stream._device is not array._device:
        array.copy_to(host)
    else:
        array.copy_to(host, stream=stream)
        stream.sync()
    return host


def number_in(value: Any, stream: Stream | None = None) -> Any:
    """What a 0-d array holds once the work that writes it is done. Any other value is returned as it is.

    Raises BufferError for what a tracer passes in place of an array.
    """
    if not is_scalar_array(value):
        return value
    if isinstance(value, Array):
        return read_back(value, stream)[()]
    adapter_for(type(value)).check_concrete(value)
    if stream is not None:
        stream.sync()
    return value[()] if isinstance(value, np.ndarray) else value.item()
