"""Copies between any two layouts."""

from dataclasses import replace
from typing import Any

import numpy as np

from cubec.kernels.blocks.elementwise import in_order_of, plan_elementwise
from cubec.kernels.blocks.transpose import plan_transpose
from cubec.kernels.framework.planning import Plan
from cubec.kernels.framework.views import ArrayView, packed_strides
from cubec.runtime.addresses import KNOWN_ALIGNMENT


def _same(values: Any) -> Any:
    return values


def _as_pieces(view: ArrayView, size: int) -> ArrayView:
    """With one more axis, along the pieces of an element."""
    count = view.dtype.itemsize // size
    strides = (*(stride * count for stride in view.strides), 1)
    return replace(view, dtype=np.dtype(f"u{size}"), shape=(*view.shape, count), strides=strides)


def crossing_axis(source: ArrayView) -> int | None:
    """The axis along which it is contiguous, if loads along its last would not be coalesced."""
    if 0 <= abs(source.strides[-1]) <= 1 or 1 not in source.strides:
        return None
    return source.strides.index(1)


def plan_copy(plan: Plan, source: ArrayView, destination: ArrayView) -> None:
    """Between any two layouts of one shape and dtype that do not overlap."""
    if not source.size:
        return
    size = min(source.alignment, destination.alignment, source.dtype.itemsize, KNOWN_ALIGNMENT)
    out, source = in_order_of(_as_pieces(destination, size), _as_pieces(source, size))
    axis = crossing_axis(source)
    if axis is not None and out.strides[-1] == 1:
        order = *(other for other in range(out.ndim - 1) if other != axis), -1, axis
        if plan_transpose(plan, source.transpose(*order), out.transpose(*order)):
            return
    plan_elementwise(plan, _same, [source], out)


def packed(plan: Plan, view: ArrayView) -> ArrayView:
    """A contiguous, aligned copy."""
    copy = plan.temporary(view.shape, view.dtype)
    plan_copy(plan, view, copy)
    return copy


def reshaped(plan: Plan, view: ArrayView, *shape: int) -> ArrayView:
    """A view if there is one, and otherwise a copy."""
    return view.reshape(*shape) or packed(plan, view).strided(shape, packed_strides(shape))
