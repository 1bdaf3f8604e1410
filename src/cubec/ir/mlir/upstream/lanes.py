"""An MLIR value as a NumPy array of scalars, so that a vector may have any shape. A scalar's is empty."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cubec.ir.core import Value

Lanes: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def lanes(values: Iterable[Value], shape: Sequence[int] = (-1,)) -> Lanes:
    return np.fromiter(values, object).reshape(shape)


def as_lanes(found: Value | Lanes) -> Lanes:
    """NumPy gives a bare element where it could give an array of no dimensions."""
    return lanes([found], ()) if isinstance(found, Value) else found


def flatten(arrays: Iterable[Lanes]) -> list[Value]:
    return [value for array in arrays for value in array.flat]
