"""Plans a reduction along any axes. A long axis is cut into parts, whose results another launch reduces."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cubec.kernels.blocks.copies import packed, plan_copy, reshaped
from cubec.kernels.blocks.groups import IDENTITIES, from_aligned, split
from cubec.kernels.framework.nesting import type_of
from cubec.kernels.framework.planning import (
    FLOATS,
    INDEX_LIMIT,
    INTEGERS,
    Plan,
    ceil_div,
    power_of_two,
    sum_dtype,
)
from cubec.kernels.framework.views import ArrayView, common_factor, merge_axes
from cubec.kernels.operations.reduce.kernels import ReduceOp, reduce_columns, reduce_rows

_RUN = 32
"""Neighbouring units that read so many elements use whole cache lines."""
_UNITS = 256
_DEPTH = 4
"""The vectors that a unit loads before it uses any."""
_ITERATIONS = 8
"""How often a GPU's unit does that along one part of a row."""
_CPU_LONG_ROW = 512
_CPU_LANES = 16
_CPU_PART = 1 << 14
_PAGE = 4096
_LONGEST_CHAIN = 256
"""The most elements that one unit takes down a column."""


class _Task(NamedTuple):
    op: ReduceOp
    wide: np.dtype[Any]
    second: np.dtype[Any]
    """Of the second value of a partial result."""
    covered: int
    """The elements that each of the caller's results covers."""


class _Reducible(NamedTuple):
    """Elements or results. Partial results may have second values, in the same layout."""

    values: ArrayView
    seconds: ArrayView | None = None

    def each(self, change: Callable[[ArrayView], ArrayView]) -> _Reducible:
        return _Reducible(change(self.values), self.seconds and change(self.seconds))

    def strided(self, shape: Sequence[int], strides: Sequence[int]) -> _Reducible:
        return self.each(lambda view: view.strided(shape, strides))

    def transpose(self, *axes: int) -> _Reducible:
        return self.each(lambda view: view.transpose(*axes))


def plan_reduction(plan: Plan, x: ArrayView, axis: object, keepdims: object) -> None:
    plan.check_dtype("x", x.dtype, (*FLOATS, *INTEGERS, "bool"))
    if not isinstance(keepdims, bool | np.bool_):
        raise plan.error(f"'keepdims' must be True or False, not {keepdims!r}")
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    reduced = sorted(plan.axis(each, x.ndim) for each in given)
    if len(set(reduced)) < len(reduced):
        raise plan.error(f"'axis' names an axis twice in {axis}")
    kept = [each for each in range(x.ndim) if each not in reduced]
    task, dtype = _task(plan, x.dtype, math.prod(x.shape[each] for each in reduced))
    if not task.covered and task.op.operator in ("max", "min"):
        raise plan.error(f"'x' has the shape {x.shape}, so there is no element to choose along 'axis'")
    shape = [1 if each in reduced else x.shape[each] for each in (range(x.ndim) if keepdims else kept)]
    out = plan.result(shape, dtype)
    if not out.size:
        return
    out = reshaped(plan, out, *(x.shape[each] for each in kept))

    # Follow the order of x in memory, wherever the meaning allows.
    order = sorted(range(len(kept)), key=lambda place: -x.strides[kept[place]])
    if not task.op.finds_index:
        reduced.sort(key=lambda each: -x.strides[each])
    out = out.transpose(*order)
    target = out if out.contiguous else plan.temporary(out.shape, out.dtype)
    x = x.transpose(*(kept[place] for place in order), *reduced)
    _reduce_axes(plan, task, _Reducible(x), len(kept), _Reducible(target))
    if target is not out:
        plan_copy(plan, target, out)


def _task(plan: Plan, dtype: np.dtype[Any], count: int) -> tuple[_Task, np.dtype[Any]]:
    """And the result's dtype."""
    operator = plan.name.removeprefix("arg").replace("mean", "sum")
    finds_index, averages = plan.name.startswith("arg"), plan.name == "mean"
    # No sum of f16 or of integers overflows the float that holds it.
    avoids_overflow = dtype.name in FLOATS and (operator == "prod" or (averages and dtype != np.float16))
    identity: float
    wide: np.dtype[Any]
    if dtype.name in FLOATS:
        wide, identity = sum_dtype(dtype), IDENTITIES[operator]
    elif averages:
        wide = dtype = np.dtype("f8" if plan.properties.supports_type("f64") else "f4")
        identity = 0.0
    elif operator in ("sum", "prod"):
        wide = dtype = np.dtype("u8" if dtype.kind == "u" else "i8")
        identity = int(operator == "prod")
    else:
        wide = dtype if dtype.itemsize >= 4 else np.dtype("i4")
        identity = np.iinfo(wide).min if operator == "max" else np.iinfo(wide).max
    op = ReduceOp(operator, type_of(wide), identity, finds_index, avoids_overflow, averages)
    second = wide if averages else np.dtype(np.int64)
    return _Task(op, wide, second, count), np.dtype(np.int64) if finds_index else dtype


def _partials(plan: Plan, task: _Task, shape: Sequence[int]) -> _Reducible:
    has_seconds = task.op.finds_index or task.op.avoids_overflow
    return _Reducible(
        plan.temporary(shape, task.wide), plan.temporary(shape, task.second) if has_seconds else None
    )


def _reduce_axes(plan: Plan, task: _Task, items: _Reducible, kept: int, out: _Reducible) -> None:
    """Reduces all axes but the first `kept` into `out`, which is contiguous."""
    x = items.values
    if not x.size:
        return _reduce(plan, task, items.strided((1, 0, out.values.size), (0, 0, 0)), out)
    (results,) = merge_axes(x.strided(x.shape[:kept], x.strides[:kept]))
    (terms,) = merge_axes(x.strided(x.shape[kept:], x.strides[kept:]))
    shape, strides = results.shape + terms.shape, results.strides + terms.strides
    if terms.ndim > 1 and not task.op.finds_index:
        # The finest run of terms goes first, and the others count as kept for now.
        order = sorted(range(len(shape) - 1), key=lambda each: -strides[each])
        items = items.strided(shape, strides).transpose(*order, len(order))
        partials = _partials(plan, task, items.values.shape[:-1])
        _reduce_axes(plan, task._replace(op=task.op._replace(is_last=False)), items, len(order), partials)
        return _reduce_axes(plan, task, partials.transpose(*np.argsort(order).tolist()), results.ndim, out)
    if terms.ndim > 1 or results.ndim > 2:
        return _reduce_axes(plan, task, items.each(lambda view: packed(plan, view)), kept, out)
    outer, outer_stride = (results.shape[0], results.strides[0]) if results.ndim == 2 else (1, 0)
    shape, strides = (outer, terms.size, results.shape[-1]), (outer_stride, strides[-1], results.strides[-1])
    return _reduce(plan, task, items.strided(shape, strides), out)


def _reduce(plan: Plan, task: _Task, items: _Reducible, out: _Reducible) -> None:
    """Reduces the middle one of three axes."""
    x, seconds = items
    outer, length, inner = x.shape
    is_rows = x.strides[1] == 1 and length >= _RUN
    op = task.op._replace(of_partials=seconds is not None, of_bools=x.dtype == np.bool_)
    x = x.bitcast(np.uint8) if op.of_bools else x
    config = (_rows if is_rows else _columns)(plan, x, op)
    results = out
    if config.parts > 1:
        op = op._replace(is_last=False)
        results = _partials(
            plan, task, (outer, inner, config.parts) if is_rows else (outer, config.parts, inner)
        )
    empty = ArrayView(out.values.slot, task.second, (0,), (1,))
    arrays = [view.flat() for view in (results.values, seconds or empty, results.seconds or empty)]
    sizes = length, config.parts, config.part_length, task.covered
    kernel = reduce_rows if is_rows else reduce_columns
    if x.size >= INDEX_LIMIT:  # The launch sees only its memory, which is less if it is broadcast.
        kernel = kernel._with(index=64)
    plan.launch(kernel, config.cubes, config.memory, *arrays, *config.strides, *sizes, op, **config.tuning)
    if config.parts > 1:
        _reduce(plan, task, results.transpose(0, 2, 1) if is_rows else results, out)


class _LaunchConfig(NamedTuple):
    """How one launch divides its work."""

    cubes: int
    memory: ArrayView
    strides: tuple[int, ...]
    parts: int
    part_length: int
    tuning: dict[str, int]


def _most_lanes(plan: Plan, x: ArrayView, of_partials: bool) -> int:
    # A CPU's units are its lanes. Sixteen accumulators of 64 bits would crowd a GPU's registers.
    return 1 if plan.is_cpu or of_partials else min(16 // x.dtype.itemsize, 8)


def _rows(plan: Plan, x: ArrayView, op: ReduceOp) -> _LaunchConfig:
    (outer, length, inner), (outer_stride, _, inner_stride) = x.shape, x.strides
    is_long = plan.is_cpu and length >= _CPU_LONG_ROW and not op.of_partials
    lanes = _CPU_LANES if is_long else _most_lanes(plan, x, op.of_partials)
    # Positions must be seen in order.
    spread = is_long and not op.finds_index and length * x.dtype.itemsize >= _DEPTH * _PAGE
    memory, lead = from_aligned(x, 1 if plan.is_cpu else lanes)
    ragged = (
        common_factor(lanes, lead, length, outer_stride * (outer > 1), inner_stride * (inner > 1)) < lanes
    )
    if plan.is_cpu:
        units = group = 1 if is_long else _RUN if length >= 4 * _RUN else 8
        depth = _DEPTH if is_long else 1
        parts, part_length = split(length, _CPU_PART, _RUN)
    else:
        units, depth = _UNITS, _DEPTH
        # A few long rows are cut finer, to fill the device.
        wanted = outer * inner * length // (8 * plan.processors * units * depth * lanes)
        most = units * depth * lanes * min(max(wanted, 2), _ITERATIONS)
        parts, part_length = split(length, most, units * lanes)
        iterations = ceil_div(min(length, part_length), depth * lanes)
        group = units if iterations > units else min(max(power_of_two(iterations), 4), plan.plane)
    tuning = {"units": units, "group": group, "lanes": lanes, "depth": depth, "ragged": ragged}
    tuning |= {"spread": spread, "plane": group if plan.is_cpu else plan.plane}
    cubes = ceil_div(outer * inner * parts, units // group)
    return _LaunchConfig(cubes, memory, (lead, inner, outer_stride, inner_stride), parts, part_length, tuning)


def _columns(plan: Plan, x: ArrayView, op: ReduceOp) -> _LaunchConfig:
    (outer, length, inner), (outer_stride, stride, inner_stride) = x.shape, x.strides
    lanes = x.lanes(_most_lanes(plan, x, op.of_partials) * x.dtype.itemsize)
    inner //= lanes
    tiled = inner >= 8 and plan.is_cpu
    depth = _DEPTH if lanes > 1 or plan.is_cpu else 2 * _DEPTH
    if plan.is_cpu:
        units = width = 64 if inner <= 256 else 1024
        most = _LONGEST_CHAIN
    else:
        units = _UNITS
        width = units if length <= 8 * depth else _RUN
        chain = outer * inner * length // (8 * plan.processors * units)
        most = units // width * min(max(chain, 8 * depth), _LONGEST_CHAIN)
    parts, part_length = split(length, most, depth * units // width)
    cubes = outer * parts * ceil_div(inner, width) if tiled else ceil_div(outer * parts * inner, width)
    strides = inner, outer_stride // lanes, 1 if lanes > 1 else inner_stride, stride // lanes
    tuning = {"units": units, "width": width, "lanes": lanes, "depth": depth, "tiled": tiled}
    tuning["consecutive"] = tiled and inner_stride == 1
    return _LaunchConfig(cubes, x.flat(), strides, parts, part_length, tuning)
