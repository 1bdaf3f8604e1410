"""The copy that takes every layout, negative strides and misaligned elements included, one element a unit."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from cubec.kernels.planning import Plan, ceil_div
from cubec.kernels.views import View, merge_axes
from cubec.lang import Buffer, MutBuffer, absolute_pos, i64, index
from cubec.lang.kernels import kernel

T = TypeVar("T")

_UNITS = 256
_AXES = 4


@kernel(cube_dim=_UNITS, mode="unchecked")
def gather(
    source: Buffer[T], destination: MutBuffer[T], size: index, first_read: i64, first_write: i64,
    length1: index, length2: index, length3: index,
    read0: i64, read1: i64, read2: i64, read3: i64,
    write0: i64, write1: i64, write2: i64, write3: i64,
) -> None:  # fmt: skip
    rest = absolute_pos()
    if rest < size:
        read, write = first_read, first_write
        for length, read_step, write_step in (
            (length3, read3, write3),
            (length2, read2, write2),
            (length1, read1, write1),
        ):
            if length > 1:
                along, rest = i64(rest % length), rest // length
                read, write = read + along * read_step, write + along * write_step
        destination[index(write + i64(rest) * write0)] = source[index(read + i64(rest) * read0)]


def plan_gather(plan: Plan, source: View, destination: View) -> None:
    if not source.size:
        return
    if min(source.alignment, destination.alignment) < source.dtype.itemsize:
        source, destination = _as_bytes(source), _as_bytes(destination)
    bits = f"u{source.dtype.itemsize}"
    source, destination = merge_axes(source.bitcast(bits), destination.bitcast(bits))
    if source.ndim > _AXES:
        shortest = source.shape.index(min(source.shape))
        for place in range(source.shape[shortest]):
            plan_gather(plan, source.narrow(shortest, place, 1), destination.narrow(shortest, place, 1))
        return
    shape = (1,) * (_AXES - source.ndim) + source.shape
    views = source.broadcast_to(shape), destination.broadcast_to(shape)
    flats = [view.flat() for view in views]
    firsts = [(view.offset - view.flat().offset) // view.dtype.itemsize for view in views]
    strides = [stride for view in views for stride in view.strides]
    plan.launch(gather, ceil_div(source.size, _UNITS), *flats, source.size, *firsts, *shape[1:], *strides)


def _as_bytes(view: View) -> View:
    itemsize = view.dtype.itemsize
    strides = (*(stride * itemsize for stride in view.strides), 1)
    return replace(view, dtype=np.dtype(np.uint8), shape=(*view.shape, itemsize), strides=strides)
