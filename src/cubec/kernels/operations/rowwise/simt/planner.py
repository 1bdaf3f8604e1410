"""Chooses how units share a row, if they should."""

from __future__ import annotations

from cubec.kernels.blocks.groups import from_aligned
from cubec.kernels.framework.planning import Plan, Scalar, ceil_div, power_of_two
from cubec.kernels.framework.views import ArrayView
from cubec.kernels.operations.rowwise.simt.kernels import NormOp, normalise_by_units, shift_table
from cubec.kernels.operations.rowwise.simt.rows import RowTiling
from cubec.lang import f32, f64
from cubec.lang.parameters.survey import Typed
from cubec.runtime.addresses import KNOWN_ALIGNMENT

_UNITS = 128
_HELD = 4
_CPU_ROW = 1 << 16
"""The elements that a core goes over again while they are in its cache."""


def plan_simt(
    plan: Plan,
    x: ArrayView,
    y: ArrayView,
    weight: ArrayView | None,
    bias: ArrayView | None,
    eps: Scalar | float,
) -> bool:
    """Both arrays are [outer, inner, columns]. False if the rows are better left to tiles."""
    outer, inner, length = x.shape
    if x.strides[2] != 1 or y.strides[2] != 1 or length < 2:
        return False
    tiling = _on_cpu(plan, outer * inner, length) if plan.is_cpu else _on_gpu(plan, x, y)
    if tiling is None:
        return False
    units, lanes = tiling.units, tiling.lanes
    op = NormOp(plan.name, weight is not None, bias is not None, x.dtype.itemsize)
    tables = [_table(plan, table or x.strided((0,), (1,)), tiling) for table in (weight, bias)]
    (source, x_lead), (target, y_lead) = from_aligned(x, lanes), from_aligned(y, lanes)
    sizes = outer, inner, length, ceil_div(length, lanes), x_lead, *x.strides[:2], y_lead, *y.strides[:2]
    cubes = ceil_div(outer * inner, units // tiling.group)
    typed = Typed(f64 if x.dtype.itemsize == 8 else f32, eps)
    plane = tiling.group if plan.is_cpu else plan.plane
    plan.launch(normalise_by_units, cubes, source, target, *tables, typed, *sizes, op, tiling, units, plane)
    return True


def _on_cpu(plan: Plan, rows: int, length: int) -> RowTiling | None:
    is_softmax = plan.name == "softmax"
    longest = _CPU_ROW if is_softmax or rows < 2 * plan.processors else 16 * _CPU_ROW
    if not 16 < length <= longest:
        return None
    group, room = (32, _CPU_ROW) if length >= 128 else (8, 128)
    return RowTiling(group, group, stashed=room // group if is_softmax else 0)


def _on_gpu(plan: Plan, x: ArrayView, y: ArrayView) -> RowTiling | None:
    length = x.shape[2]
    itemsize = x.dtype.itemsize
    lanes = KNOWN_ALIGNMENT // itemsize
    ragged = min(x.lanes(), y.lanes()) < lanes
    # Vectors must start on the same columns of both.
    gaps = [(a - b) * itemsize for n, a, b in zip(x.shape, x.strides, y.strides, strict=True) if n > 1]
    in_step = not any(gap % KNOWN_ALIGNMENT for gap in (x.skew + x.offset - y.skew - y.offset, *gaps))
    if ragged and not (in_step and length >= 8 * lanes):
        lanes, ragged = 1, False
    vectors = max(length // lanes, 1)
    if not (shares := _share_row(plan, vectors, lanes * itemsize, lanes == 8, ragged)):
        return None
    group, held, stashed = shares
    return RowTiling(group if group > plan.plane else _UNITS, group, lanes, held, stashed, ragged)


def _share_row(
    plan: Plan, vectors: int, nbytes: int, is_narrow: bool, ragged: bool
) -> tuple[int, int, int] | None:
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
    return None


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
