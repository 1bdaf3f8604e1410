"""Checks the calls of softmax, the norms and cross-entropy, and chooses their launches."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubec.kernels.blocks.copies import reshaped
from cubec.kernels.framework.planning import FLOATS, INTEGERS, Plan, Scalar, ceil_div, sum_dtype
from cubec.kernels.framework.views import ArrayView, Shape
from cubec.kernels.operations.rowwise import losses, norms, softmax
from cubec.kernels.operations.rowwise.losses import Loss, SmoothedExponentials
from cubec.kernels.operations.rowwise.norms import Moments, Norm, Projections
from cubec.kernels.operations.rowwise.rows import Sum
from cubec.kernels.operations.rowwise.simt.planner import plan_simt
from cubec.kernels.operations.rowwise.softmax import Exponentials
from cubec.kernels.operations.rowwise.tiling import as_matrices, divide, launch_rows

_LONGEST_CHAIN = 256
"""The most blocks of rows whose gradients one accumulator takes, which bounds its rounding error."""


def _check(plan: Plan, name: str, view: ArrayView | None, shape: Shape, *dtypes: np.dtype[Any]) -> None:
    if view:
        plan.check_dtype(name, view.dtype, list(dict.fromkeys(dtype.name for dtype in dtypes)))
        if view.shape != shape:
            raise plan.error(f"'{name}' must have the shape {shape}, not {view.shape}")


def plan_softmax(plan: Plan, x: ArrayView, axis: object) -> None:
    plan.check_dtype("x", x.dtype, FLOATS)
    along, y = plan.axis(axis, x.ndim), plan.result(x.shape, x.dtype, in_place=True)
    if x.size:
        y, x = as_matrices(plan, along, y, x)
        if not plan_simt(plan, x, y, None, None, 0.0):
            launch_rows(plan, softmax.softmax, x, divide(plan, y), [Exponentials], y)


def plan_softmax_backward(plan: Plan, dy: ArrayView, y: ArrayView, axis: object) -> None:
    plan.check_dtype("y", y.dtype, FLOATS)
    _check(plan, "dy", dy, y.shape, y.dtype)
    along, dx = plan.axis(axis, y.ndim), plan.result(y.shape, y.dtype, in_place=True)
    if y.size:
        dx, y, dy = as_matrices(plan, along, dx, y, dy)
        launch_rows(plan, softmax.softmax_backward, y, divide(plan, dx, held=2), [Sum], dy, dx)


def _check_norm(plan: Plan, x: ArrayView, **tables: ArrayView | None) -> None:
    plan.check_dtype("x", x.dtype, FLOATS)
    if not x.ndim:
        raise plan.error("'x' has no axis to normalise along")
    for name, table in tables.items():
        _check(plan, name, table, x.shape[-1:], x.dtype, sum_dtype(x.dtype))


def plan_norm(
    plan: Plan, x: ArrayView, weight: ArrayView | None, bias: ArrayView | None, eps: Scalar
) -> None:
    _check_norm(plan, x, weight=weight, bias=bias)
    # A cube writes only what it has read, but another may still need the tables.
    in_place = all(not table or table.shape != x.shape for table in (weight, bias))
    y = plan.result(x.shape, x.dtype, in_place=in_place)
    if x.size:
        norm = Norm(plan.name == "layer_norm", weight is not None, bias is not None)
        tables = [table or x.strided((0,), (1,)) for table in (weight, bias)]
        y, x = as_matrices(plan, x.ndim - 1, y, x)
        if not plan_simt(plan, x, y, weight, bias, eps):
            launch_rows(plan, norms.normalise, x, divide(plan, y), [Moments], *tables, eps, y, norm)


def plan_norm_backward(
    plan: Plan, dy: ArrayView, x: ArrayView, weight: ArrayView | None, eps: Scalar
) -> None:
    _check_norm(plan, x, weight=weight)
    _check(plan, "dy", dy, x.shape, x.dtype)
    norm, length = Norm(plan.name == "layer_norm_backward", weight is not None), x.shape[-1]
    dx = plan.result(x.shape, x.dtype, in_place=x.ndim > 1)
    totals = [plan.result((length,), (weight or x).dtype) for _ in range(1 + norm.is_centred)]
    sums = plan.temporary((len(totals), 0, length), sum_dtype(x.dtype))
    if x.size:
        dx, x, dy = as_matrices(plan, x.ndim - 1, dx, x, dy)
        _, _, blocks, parts = division = divide(plan, dx, held=4)
        groups = min(blocks, max(ceil_div(4 * plan.processors, parts), blocks // _LONGEST_CHAIN))
        sums = plan.temporary((len(totals), groups, length), sums.dtype)
        stages = 3 if parts == 1 and blocks > groups else 1
        args = dy, weight or x.strided((0,), (1,)), eps, dx, sums, blocks, norm, stages
        measures = Moments, Projections
        launch_rows(plan, norms.normalise_backward, x, division, measures, *args, cubes=groups * parts)
    cubes = ceil_div(length, norms.SUMMED[1]), len(totals)
    dbias = totals[1] if norm.is_centred else totals[0].narrow(0, 0, 0)
    plan.launch(norms.add_groups, cubes, sums, totals[0], dbias)


def _check_loss(
    plan: Plan,
    logits: ArrayView,
    targets: ArrayView,
    weight: ArrayView | None,
    ignore_index: Any,
    reduction: object,
    smoothing: Any,
) -> tuple[int, ArrayView, float, Loss]:
    """Gives the arguments that both kernels take after the targets."""
    plan.check_dtype("logits", logits.dtype, FLOATS)
    if not logits.ndim or (targets.size and not logits.shape[-1]):
        raise plan.error(f"'logits' has the shape {logits.shape}, but needs a last axis of classes")
    _check(plan, "targets", targets, logits.shape[:-1], *(np.dtype(x) for x in INTEGERS if x != "uint64"))
    _check(plan, "weight", weight, logits.shape[-1:], logits.dtype, sum_dtype(logits.dtype))
    is_integer = isinstance(ignore_index, int | np.integer) and not isinstance(ignore_index, bool)
    if not is_integer or not -(2**63) <= ignore_index < 2**63:
        raise plan.error(f"'ignore_index' must be an integer of 64 bits, not {ignore_index!r}")
    if not isinstance(reduction, str) or reduction not in ("none", "sum", "mean"):
        raise plan.error(f"'reduction' must be 'none', 'sum' or 'mean', not {reduction!r}")
    if not isinstance(smoothing, int | float | np.floating) or not 0 <= smoothing <= 1:
        raise plan.error(f"'label_smoothing' must be a number from 0 to 1, not {smoothing!r}")
    loss = Loss(weight is not None, bool(smoothing))
    return int(ignore_index), weight or logits.strided((0,), (1,)), float(smoothing), loss


def _add_up(plan: Plan, terms: ArrayView, divisor: ArrayView | None, out: ArrayView) -> None:
    """`terms` has one axis, and the others have one element."""
    wide = sum_dtype(terms.dtype)
    unused = plan.temporary((0,), wide)
    while (cubes := ceil_div(terms.size, losses.SUMMED)) > 1:
        plan.launch(losses.add_up, cubes, terms, unused, False, sums := plan.temporary((cubes,), wide))
        terms = sums
    plan.launch(losses.add_up, 1, terms, divisor or unused, divisor is not None, out.strided((1,), (1,)))


def _count(
    plan: Plan, targets: ArrayView, ignored: int, weight: ArrayView, _: float, loss: Loss
) -> ArrayView:
    """What a mean divides by."""
    cubes, wide = max(ceil_div(targets.size, losses.SUMMED), 1), sum_dtype(weight.dtype)
    counts, targets = plan.temporary((cubes,), wide), reshaped(plan, targets, targets.size)
    plan.launch(losses.count_targets, cubes, targets, ignored, weight, loss.is_weighted, counts)
    if cubes == 1:
        return counts
    _add_up(plan, counts, None, total := plan.temporary((1,), wide))
    return total


def plan_cross_entropy(
    plan: Plan,
    logits: ArrayView,
    targets: ArrayView,
    weight: ArrayView | None,
    ignore_index: object,
    reduction: object,
    smoothing: object,
) -> None:
    options = _check_loss(plan, logits, targets, weight, ignore_index, reduction, smoothing)
    result = plan.result(targets.shape if reduction == "none" else (), logits.dtype)
    each = result if reduction == "none" else plan.temporary(targets.shape, sum_dtype(logits.dtype))
    if each.size:
        (logits,) = as_matrices(plan, logits.ndim - 1, logits)
        targets, each = (reshaped(plan, view, *logits.shape[:2]) for view in (targets, each))
        # Parts cost no second reading here, so no row needs to fill the registers.
        division, args = divide(plan, logits, held=2), (targets, *options, each)
        measure = SmoothedExponentials if smoothing else Exponentials
        launch_rows(plan, losses.cross_entropy, logits, division, [measure], *args, cubes=division.blocks)
    if reduction != "none":
        divisor = _count(plan, targets, *options) if reduction == "mean" else None
        _add_up(plan, each.strided((each.size,), (1,)), divisor, result)


def plan_cross_entropy_backward(
    plan: Plan,
    dloss: ArrayView,
    logits: ArrayView,
    targets: ArrayView,
    weight: ArrayView | None,
    ignore_index: object,
    reduction: object,
    smoothing: object,
) -> None:
    options = _check_loss(plan, logits, targets, weight, ignore_index, reduction, smoothing)
    wide = sum_dtype(logits.dtype)
    _check(plan, "dloss", dloss, targets.shape if reduction == "none" else (), logits.dtype, wide)
    dlogits = plan.result(logits.shape, logits.dtype, in_place=not weight or logits.ndim > 1)
    if logits.size:
        if reduction == "mean":
            whole, dloss = dloss.strided((1,), (1,)), plan.temporary((), wide)
            _add_up(plan, whole, _count(plan, targets, *options), dloss)
        dloss = dloss.broadcast_to(targets.shape)
        dlogits, logits = as_matrices(plan, logits.ndim - 1, dlogits, logits)
        targets, dloss = (reshaped(plan, view, *logits.shape[:2]) for view in (targets, dloss))
        args = targets, *options, dloss, dlogits
        measure = SmoothedExponentials if smoothing else Exponentials
        division = divide(plan, dlogits, held=2 if smoothing else 1)
        launch_rows(plan, losses.cross_entropy_backward, logits, division, [measure], *args)
