"""The kernels of cross-entropy and of its gradient."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.kernels.operations.rowwise.rows import FAST, Rows, Strip, T, Tiling, Wide
from cubec.kernels.operations.rowwise.softmax import Exponentials, powers
from cubec.lang import Comptime, MutTensor, Tensor, clamp, cube_pos, i32, i64, log

D = TypeVar("D")
W = TypeVar("W")
Target = TypeVar("Target")
SUMMED = 2048
"""The rows that one cube adds up."""


class Loss(NamedTuple):
    is_weighted: bool
    is_smoothed: bool


class SmoothedExponentials(NamedTuple):
    peak: Any = -math.inf
    total: Any = 0
    weights: Any = 0
    gaps: Any = 0
    """The sum of weight * (peak - x). A sum of weight * x would cancel if the logits have a large mean."""

    @classmethod
    def of(cls, x: Strip, item: Any, rows: Rows, weights: Strip) -> SmoothedExponentials:
        peak, total = Exponentials.of(x, item)
        gaps = rows.masked(weights * (x - tile.where(peak == -math.inf, 0, peak)))
        return cls(peak, total, tile.broadcast_to(weights.sum(), rows.one_column), -gaps.sum())

    def merge(self) -> SmoothedExponentials:
        peak, total = Exponentials(self.peak, self.total).merge()
        rises = self.peak.map(lambda own: tile.where(own == -math.inf, 0, peak - own))
        return SmoothedExponentials(peak, total, self.weights.sum(), (self.gaps + self.weights * rises).sum())


def _weights(rows: Rows, weight: Any, loss: Loss) -> Strip:
    """Of each column, with zeros past the end."""
    if loss.is_weighted:
        each = rows.for_each_column(weight)
    else:
        each = rows.masked(rows.offsets().map(lambda offset: tile.zeros(offset.shape, rows.wide) + 1))
    return each.map(lambda part: part[None, None, :])


def _measure(rows: Rows, values: Strip, item: Any, weight: Any, loss: Loss) -> Any:
    if loss.is_smoothed:
        return rows.merged(0, SmoothedExponentials.of(values, item, rows, _weights(rows, weight, loss)))
    return rows.merged(0, Exponentials.of(values, item))


@tile.kernel(units="units", fast_math=FAST)
def cross_entropy(
    logits: Tensor[T, 3], targets: Tensor[Target, 2], ignored: i64, weight: Tensor[W, 1], smoothing: Wide,
    loss: Comptime[Loss], losses: MutTensor[D, 2],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(logits.shape, tiling, statistics)
    target = rows.for_each_row(targets).astype(i64)
    chosen = tile.gather(logits, (*rows.places(), target), fill=math.nan).astype(rows.wide)
    row = _measure(rows, rows.load(logits, -math.inf), logits.item, weight, loss)
    each = (row.peak - chosen) + log(row.total)
    if loss.is_weighted:
        each = each * tile.gather(weight, target).astype(rows.wide)
    if loss.is_smoothed:
        spread = row.gaps + row.weights * log(row.total)
        each = (1 - rows.wide(smoothing)) * each + smoothing / rows.wide(rows.length) * spread
    rows.store_for_each_row(losses, tile.where(target == ignored, 0, each))


@tile.kernel(units="units", fast_math=FAST)
def cross_entropy_backward(
    logits: Tensor[T, 3], targets: Tensor[Target, 2], ignored: i64, weight: Tensor[W, 1], smoothing: Wide,
    loss: Comptime[Loss], dloss: Tensor[D, 2], dlogits: MutTensor[T, 3],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(logits.shape, tiling, statistics)
    target, values = rows.for_each_row(targets).astype(i64), rows.load(logits, -math.inf)
    is_class = (target >= 0) & (target < i64(rows.length))
    gradient = tile.where(is_class, rows.for_each_row(dloss).astype(rows.wide), math.nan)
    row = _measure(rows, values, logits.item, weight, loss)
    odds = powers(values, row.peak, logits.item) * (1 / row.total)
    place = clamp(target - i64(rows.column), -1, tiling.span).astype(i32)
    errors = odds.map(lambda p, offset: tile.where(offset == place, p - 1, p), rows.offsets())
    if loss.is_weighted:
        errors = errors * tile.gather(weight, target).astype(rows.wide)
    if loss.is_smoothed:
        spread = odds * row.weights - _weights(rows, weight, loss)
        errors = errors * (1 - rows.wide(smoothing)) + spread * (smoothing / rows.wide(rows.length))
    rows.store(dlogits, (errors * gradient).map(lambda each: tile.where(target == ignored, 0, each)))


@tile.kernel
def count_targets(
    targets: Tensor[Target, 1], ignored: i64, weight: Tensor[W, 1], is_weighted: Comptime[bool],
    counts: MutTensor[Wide, 1],
) -> None:  # fmt: skip
    """Each cube gives the weight of its targets that are not ignored."""
    start = cube_pos() * SUMMED
    target = tile.load(targets, start, (SUMMED,)).astype(i64)
    counted = (target != ignored) & (tile.arange(SUMMED).astype(i64) < i64(targets.shape[0] - start))
    each = tile.gather(weight, target) if is_weighted else counted
    tile.store(counts, cube_pos(), tile.where(counted, each.astype(counts.item), 0).sum(0, keepdims=True))


@tile.kernel
def add_up(
    terms: Tensor[T, 1], divisor: Tensor[Wide, 1], divides: Comptime[bool], sums: MutTensor[D, 1]
) -> None:
    total = tile.load(terms, cube_pos() * SUMMED, (SUMMED,)).astype(divisor.item).sum(0, keepdims=True)
    tile.store(sums, cube_pos(), total / tile.load(divisor, 0, (1,)) if divides else total)
