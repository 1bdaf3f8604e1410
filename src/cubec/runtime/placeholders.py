"""Arguments of a launch that each run of its `LaunchSequence` fills in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cubec.runtime.addresses import KNOWN_ALIGNMENT, ArrayLayout
from cubec.runtime.arrays import Array
from cubec.runtime.device import Device
from cubec.runtime.memory import DeviceMemory


class Scalar(NamedTuple):
    """Stands for one of a run's `scalars`."""

    place: int
    name: str


@dataclass(frozen=True)
class ArrayPart:
    """Stands for a view of one of a run's arrays, or of its scratch memory, which has the last slot."""

    slot: int
    """Which of the run's addresses it is relative to."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    offset: int = 0
    """In bytes, from that address."""
    skew: int = 0
    """That address modulo `KNOWN_ALIGNMENT`."""

    @property
    def contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, packed_strides(self.shape), strict=True)
        return 0 in self.shape or all(length == 1 or given == tight for length, given, tight in axes)


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def stand_in(device: Device, part: ArrayPart) -> Array:
    """For the checks of a launch. Slots are far apart, and no better aligned than a run's arrays may be."""
    address = ((part.slot + 1) << 48) + KNOWN_ALIGNMENT + part.skew + part.offset
    strides = tuple(stride * part.dtype.itemsize for stride in part.strides)
    layout = ArrayLayout(0 if 0 in part.shape else address, part.dtype, part.shape, strides, True)
    return Array(device, DeviceMemory(0, device.default_stream), layout)
