"""Softmax, layer norm and RMS norm."""

from __future__ import annotations

from typing import Any

from cubec.clients import Client
from cubec.kernels.blocks.copies import packed
from cubec.kernels.blocks.groups import PLANE, from_aligned, split
from cubec.kernels.framework.planning import FLOATS, Plan, Scalar, ceil_div, power_of_two, sum_dtype
from cubec.kernels.framework.views import ArrayView, merge_axes
from cubec.kernels.operations.norm.kernels import STATS, NormOp, merge_stats, normalise, shift_table
from cubec.kernels.operations.norm.rows import RowTiling
from cubec.kernels.operations.operation import Operation
from cubec.runtime.addresses import KNOWN_ALIGNMENT

_UNITS = 256
_HELD = 4
_CPU_ROW = 1 << 16
"""The elements that a core goes over again while they are in its cache."""
_COLUMN_PART = 256
"""The elements that one accumulator takes, which bounds its rounding error."""


def softmax(
    x: Any, axis: int = -1, *, out: Any = None, stream: object = None, client: Client | None = None
) -> Any:
    """exp(x) over its sum along an axis. -inf gives 0, unless the whole row is -inf, which gives NaN."""
    return _SOFTMAX((x, out), (axis,), stream, client)


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, along the last axis."""
    return _LAYER_NORM((x, weight, bias, out), (), stream, client, (eps,))


def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-6,
    *,
    out: Any = None,
    stream: object = None,
    client: Client | None = None,
) -> Any:
    """x / sqrt(mean(x²) + eps) * weight, along the last axis."""
    return _RMS_NORM((x, weight, None, out), (), stream, client, (eps,))


def _plan_softmax(plan: Plan, x: ArrayView, axis: object) -> None:
    plan.check_dtype("x", x.dtype, FLOATS)
    _plan_rows(plan, x, plan.axis(axis, x.ndim), None, None, 0.0)


def _plan_norm(
    plan: Plan, x: ArrayView, weight: ArrayView | None, bias: ArrayView | None, eps: Scalar
) -> None:
    plan.check_dtype("x", x.dtype, FLOATS)
    if not x.ndim:
        raise plan.error("'x' has no axis to normalise along")
    for name, table in (("weight", weight), ("bias", bias)):
        if table:
            plan.check_dtype(name, table.dtype, list(dict.fromkeys([x.dtype.name, sum_dtype(x.dtype).name])))
            if table.shape != x.shape[-1:]:
                raise plan.error(f"'{name}' must have the shape {x.shape[-1:]}, not {table.shape}")
    _plan_rows(plan, x, x.ndim - 1, weight, bias, eps)


_SOFTMAX = Operation("softmax", _plan_softmax, operands=("x",))
_LAYER_NORM, _RMS_NORM = (
    Operation(name, _plan_norm, ("x", "weight", "bias"), optional=("weight", "bias"), scalars=("eps",))
    for name in ("layer_norm", "rms_norm")
)


def _plan_rows(
    plan: Plan, x: ArrayView, axis: int, weight: ArrayView | None, bias: ArrayView | None, eps: Scalar | float
) -> None:
    # A unit writes only what it has read, but another may still need the tables.
    in_place = all(table is None or table.shape != x.shape for table in (weight, bias))
    y = plan.result(x.shape, x.dtype, in_place=in_place)
    if not x.size:
        return None
    length = x.shape[axis]
    views = _as_matrices(x, y, axis)
    if views is None or (length > 1 and (x.strides[axis] == 1) != (y.strides[axis] == 1)):
        views = _as_matrices(packed(plan, x), y, axis)
    assert views is not None
    x, y = views
    outer, inner, _ = x.shape
    tiling, parts, part_length = _choose_tiling(plan, x, y)
    units, lanes = tiling.units, tiling.lanes
    slabs = outer * parts
    cubes = slabs * ceil_div(inner, units) if tiling.tiled else ceil_div(slabs * inner, units // tiling.group)

    op = NormOp(plan.name, weight is not None, bias is not None, x.dtype.itemsize)
    table_stride = ceil_div(length, lanes)
    tables = [_table(plan, table or x.strided((0,), (1,)), tiling) for table in (weight, bias)]
    (source, x_lead), (target, y_lead) = from_aligned(x, lanes), from_aligned(y, lanes)
    sizes = outer, inner, length, parts, part_length, table_stride
    scalars = eps, *sizes, x_lead, *x.strides, y_lead, *y.strides
    plane = tiling.group if plan.is_cpu and tiling.group > 1 else PLANE

    def launch(stage: str, measured: ArrayView) -> None:
        plan.launch(
            normalise, cubes, source, target, *tables, measured, *scalars, op, stage, tiling, units, plane
        )

    if parts == 1:
        return launch("whole", plan.temporary((0,), sum_dtype(x.dtype)))
    of_parts = plan.temporary((outer * inner * parts * STATS,), sum_dtype(x.dtype))
    of_rows = plan.temporary((outer * inner * STATS,), sum_dtype(x.dtype))
    launch("measure", of_parts)
    group = 1 if parts <= PLANE else _UNITS
    count = ceil_div(outer * inner, _UNITS // group)
    plan.launch(merge_stats, count, of_parts, of_rows, eps, *sizes[2:5], NormOp(plan.name), _UNITS, group)
    return launch("scale", of_rows)


def _as_matrices(x: ArrayView, y: ArrayView, axis: int) -> tuple[ArrayView, ArrayView] | None:
    """Each as [outer, inner, the axis], if the other axes merge into two."""
    rest = merge_axes(x.narrow(axis, 0, 1), y.narrow(axis, 0, 1))
    if rest[0].ndim > 2:
        return None
    pad = 2 - rest[0].ndim
    x, y = (
        view.strided(
            (*[1] * pad, *own.shape, view.shape[axis]), (*[0] * pad, *own.strides, view.strides[axis])
        )
        for view, own in zip((x, y), rest, strict=True)
    )
    return x, y


def _choose_tiling(plan: Plan, x: ArrayView, y: ArrayView) -> tuple[RowTiling, int, int]:
    """And the parts of each row, and their length."""
    outer, inner, length = x.shape
    if x.strides[2] != 1 or y.strides[2] != 1 or length < (8 if plan.is_cpu else 2):
        tiled = plan.is_cpu and x.strides[1] == y.strides[1] == 1 and inner >= PLANE
        return RowTiling(_UNITS, 1, tiled=tiled), *split(length, _COLUMN_PART, 1)
    if plan.is_cpu:
        group = PLANE if length >= 4 * PLANE else 8
        most = _CPU_ROW if group == PLANE else 4 * PLANE
        if plan.name == "softmax":
            return RowTiling(group, group, stashed=most // group), *split(length, most, group)
        has_rows_for_all = outer * inner >= 2 * plan.processors
        return RowTiling(group, group), *split(length, 16 * most if has_rows_for_all else most, group)

    itemsize = x.dtype.itemsize
    lanes = KNOWN_ALIGNMENT // itemsize
    ragged = min(x.lanes(), y.lanes()) < lanes
    # Vectors must start on the same columns of both.
    gaps = [(a - b) * itemsize for n, a, b in zip(x.shape, x.strides, y.strides, strict=True) if n > 1]
    in_step = not any(gap % KNOWN_ALIGNMENT for gap in (x.skew + x.offset - y.skew - y.offset, *gaps))
    if ragged and not (in_step and length >= 8 * lanes):
        lanes, ragged = 1, False
    vectors = max(length // lanes, 1)
    group, held, stashed = _share_row(plan, vectors, lanes * itemsize, lanes == 8, ragged)
    tiling = RowTiling(group if group > PLANE else _UNITS // 2, group, lanes, held, stashed, ragged)
    if vectors <= group * (held + stashed):
        return tiling, 1, length
    return tiling, *split(length, group * held * lanes, lanes)


def _share_row(plan: Plan, vectors: int, nbytes: int, is_narrow: bool, ragged: bool) -> tuple[int, int, int]:
    """The units that share a GPU's row, and the vectors that each has in registers and in shared memory.

    A cube loads, computes and stores in turn, so it takes high occupancy, of several small cubes on each
    multiprocessor, to keep memory busy. A row too long for that has one cube, which fills the registers. A
    narrow vector takes twice the registers once it is widened. The thresholds are from an H100.
    """
    hardware = plan.properties.hardware
    # The rest of shared memory is for the planes' partial results.
    room = (hardware.max_shared_memory_size - 1024) // nbytes
    group = min(power_of_two(ceil_div(vectors, _HELD)), 512, hardware.max_units_per_cube)
    if is_narrow and group >= 256 and vectors <= 3 * group:
        group //= 2
    each = ceil_div(vectors, group)
    each += each % 2 if each > 8 else 0
    if each <= (7 if is_narrow else 12):
        held = _HELD if is_narrow or each > 6 else each
    elif not is_narrow:
        held = 16
    elif ragged and 2 * (each - 2) * group <= room:
        held = 2
    else:
        group = min(2 * group, hardware.max_units_per_cube)
        each, held = ceil_div(vectors, group), _HELD
    held = min(held, each)
    if each <= 40 and (each - held) * group <= room:
        return group, held, each - held
    return _UNITS, _HELD, 0


def _table(plan: Plan, values: ArrayView, tiling: RowTiling) -> ArrayView:
    """A weight or a bias, as the kernel reads it."""
    lanes = tiling.lanes
    is_aligned = lanes == 1 or values.alignment == KNOWN_ALIGNMENT
    if not values.size or (values.contiguous and is_aligned and not tiling.ragged):
        return values
    width = ceil_div(values.size, lanes) * lanes
    table = plan.temporary((width * (lanes if tiling.ragged else 1),), values.dtype)
    plan.launch(shift_table, ceil_div(table.size, 256), values.flat(), table, values.strides[0], width)
    return table
