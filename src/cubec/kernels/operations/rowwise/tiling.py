"""Chooses the tiles for a kernel over rows, and plans its launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cubec.kernels.blocks.copies import packed
from cubec.kernels.framework.planning import Plan, ceil_div, power_of_two, sum_dtype
from cubec.kernels.framework.views import ArrayView, merge_axes
from cubec.kernels.operations.rowwise.rows import FIELDS, Tiling, merge
from cubec.lang.kernels import PythonKernel


def as_matrices(plan: Plan, axis: int, *arrays: ArrayView) -> list[ArrayView]:
    """Each as [matrices, rows, the axis]. One that is laid out unlike the first is copied."""

    def merged(*views: ArrayView) -> list[ArrayView]:
        return merge_axes(*(view.narrow(axis, 0, 1) for view in views))

    views: list[ArrayView] = []
    for view in arrays:
        step = view.strides[axis] if view.shape[axis] > 1 else 0
        is_across = step and (step == 1) != (arrays[0].strides[axis] == 1)
        views.append(packed(plan, view) if is_across or merged(*views, view)[0].ndim > 2 else view)
    return [
        view.strided((1, *rest.shape, view.shape[axis])[-3:], (0, *rest.strides, view.strides[axis])[-3:])
        for view, rest in zip(views, merged(*views), strict=True)
    ]


class Division(NamedTuple):
    """How the cubes share the rows."""

    tiling: Tiling
    units: int | None
    blocks: int
    """Of rows, in all the matrices."""
    parts: int


def divide(plan: Plan, x: ArrayView, held: int = 1) -> Division:
    """For a kernel that holds so many strips at once."""
    matrices, rows, length = x.shape
    height, width, count, units = _choose(plan, x, held)
    parts = ceil_div(length, count * width)
    whole = (length - (parts - 1) * count * width) // width
    tiling = Tiling(height, width, count, whole, matrices > 1, parts > 1)
    return Division(tiling, units, matrices * ceil_div(rows, height), parts)


def _choose(plan: Plan, x: ArrayView, held: int) -> tuple[int, int, int, int | None]:
    _, rows, length = x.shape
    if x.strides[2] != 1 and length > 1:
        height = min(power_of_two(rows), 64)
        span = min(length, 128)
        width = power_of_two(ceil_div(span, 2))
        return height, width, ceil_div(span, width), None
    if plan.is_cpu:
        span = length if length <= 1 << 16 else 1 << 14
        width = max(power_of_two(ceil_div(span, 4)), min(power_of_two(span), 256))
        return max(1024 // power_of_two(span), 1), width, ceil_div(span, width), None
    span = length if length * held <= 32 * plan.properties.hardware.max_units_per_cube else 4096
    width = max(power_of_two(ceil_div(span, 4)), min(power_of_two(span), 32))
    height = max(1024 // width, 1)
    units = height * width // (8 if held < 4 else 4)
    return height, width, ceil_div(span, width), units


def launch_rows(
    plan: Plan,
    kernel: PythonKernel,
    x: ArrayView,
    division: Division,
    measures: Sequence[Any],
    *args: Any,
    cubes: int | None = None,
) -> None:
    """`measures` are those that the kernel takes, in order. `cubes` is for the launch that writes results.

    The kernel's parameters are `x`, the `args`, the statistics, the tiling and the units.
    """
    tiling, units, blocks, parts = division
    matrices, rows, _ = x.shape
    fields = FIELDS * len(measures) if parts > 1 else 0
    statistics = plan.temporary((fields, matrices, parts, rows), sum_dtype(x.dtype)).transpose(0, 1, 3, 2)
    for stage, kind in enumerate(measures if parts > 1 else ()):
        plan.launch(kernel, blocks * parts, x, *args, statistics, tiling._replace(stage=stage), units)
        _merge(plan, statistics.narrow(0, stage * FIELDS, FIELDS), kind)
    plan.launch(kernel, cubes or blocks * parts, x, *args, statistics, tiling, units)


def _merge(plan: Plan, statistics: ArrayView, kind: Any) -> None:
    _, matrices, rows, parts = statistics.shape
    height, width = min(power_of_two(rows), 16), 32 if rows > 1 else 1024
    tiling = Tiling(height, width, 1, is_batched=True, is_split=True)
    runs = ceil_div(parts, tiling.span)
    plan.launch(merge, matrices * ceil_div(rows, height) * runs, statistics, kind, tiling)
    if runs > 1:
        *others, step = statistics.strides
        _merge(plan, statistics.strided((FIELDS, matrices, rows, runs), (*others, step * tiling.span)), kind)
