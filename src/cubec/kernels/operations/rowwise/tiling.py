"""Chooses the tiles for a kernel over rows, and plans its launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cubec.kernels.blocks.copies import packed
from cubec.kernels.framework.planning import Plan, ceil_div, power_of_two, sum_dtype
from cubec.kernels.framework.views import ArrayView, merge_axes
from cubec.kernels.operations.rowwise.rows import FIELDS, Tiling, merge
from cubec.lang.kernels import PythonKernel
from cubec.runtime.addresses import KNOWN_ALIGNMENT

_MOST_TILES, _MOST_CPU_TILES = 5, 3
"""Side by side. On a CPU each has loops of its own, which are slow to compile."""
_MOST_BYTES = 128 << 10
"""That a cube holds: half of a multiprocessor's registers."""
_PART_BYTES = 32 << 10
"""Of each part of a row that is too long for that."""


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
    """For a kernel that holds so many strips at once. The sizes are from an H200."""
    matrices, rows, length = x.shape
    wide, units = sum_dtype(x.dtype).itemsize, None
    if x.strides[2] != 1 and length > 1:  # Neighbours in memory belong to different rows.
        together = min(power_of_two(matrices * rows), 1024 if plan.is_cpu else 64)
        width, tiles = min(power_of_two(length), max(8192 // together, 64)), 1
        if plan.is_cpu and length < width:
            width, tiles = _strip(length, _MOST_CPU_TILES, 1)
    elif length * held * wide > _MOST_BYTES:
        together, width, tiles = 1, _PART_BYTES // (wide * max(held // 2, 1)), 1
    elif plan.is_cpu:
        width, tiles = _strip(length, _MOST_CPU_TILES, 16) if length > _MOST_TILES else (1, length)
        together = max(256 // width, 1)
    else:  # A unit gets one vector of each tile.
        lanes = min(KNOWN_ALIGNMENT // x.dtype.itemsize, 8 if held < 4 else 4)
        width, tiles = _strip(length, _MOST_TILES, 2 * lanes)
        together = max(128 * lanes // width, 1)
        units = min(together * width // lanes, 512)
    height = min(together, power_of_two(rows)) if matrices > 1 else together
    depth, parts = together // height, ceil_div(length, tiles * width)
    whole = (length - (parts - 1) * tiles * width) // width
    tiling = Tiling((depth, height, width), tiles, whole, matrices > 1, parts > 1)
    return Division(tiling, units, ceil_div(matrices, depth) * ceil_div(rows, height), parts)


def _strip(length: int, most: int, narrowest: int) -> tuple[int, int]:
    """The width and the number of the tiles that cover a row."""
    width = max(power_of_two(ceil_div(length, most)), min(power_of_two(length), narrowest))
    return width, ceil_div(length, width)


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
    fields = FIELDS * (len(measures) - 1) + len(measures[-1]._fields) if parts > 1 else 0
    statistics = plan.temporary((fields, matrices, parts, rows), sum_dtype(x.dtype)).transpose(0, 1, 3, 2)
    for stage, kind in enumerate(measures if parts > 1 else ()):
        plan.launch(kernel, blocks * parts, x, *args, statistics, tiling._replace(stage=stage), units)
        _merge(plan, statistics.narrow(0, stage * FIELDS, len(kind._fields)), kind)
    plan.launch(kernel, cubes or blocks * parts, x, *args, statistics, tiling, units)


def _merge(plan: Plan, statistics: ArrayView, kind: Any) -> None:
    fields, matrices, rows, parts = statistics.shape
    height, width = min(power_of_two(rows), 16), 32 if rows > 1 else 1024
    tiling = Tiling((1, height, width), 1, is_batched=True, is_split=True)
    runs = ceil_div(parts, tiling.span)
    plan.launch(merge, matrices * ceil_div(rows, height) * runs, statistics, kind, tiling)
    if runs > 1:
        *others, step = statistics.strides
        _merge(plan, statistics.strided((fields, matrices, rows, runs), (*others, step * tiling.span)), kind)
