"""The kernels of softmax and cross-entropy, and of their gradients."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cubec import tile
from cubec.kernels.operations.rowwise.rows import FAST, Rows, Strip, Sum, T, Tiling, Wide
from cubec.lang import Comptime, MutTensor, Tensor, clamp, exp, exp2, f32, fma, i32, i64, log, select

D = TypeVar("D")
Target = TypeVar("Target")
_LN2_HIGH = float(np.float32(math.log(2)))


def exact_exp(x: Any) -> Any:
    """Of an f32 up to 0. The hardware's exp2 is off by 2 ULP, but its argument's rounding would cost more."""
    x = select(x < -128, -128, x)
    exponent = x * math.log2(math.e)
    lost = fma(exponent, _LN2_HIGH - math.log(2), fma(exponent, -_LN2_HIGH, x))
    power = exp2(exponent)
    return fma(power, lost, power)


def _powers(x: Strip, peak: Any, item: Any) -> Strip:
    """exp(x - peak), as exact as `item` can show. A part that is all -inf must add 0 to its row, not NaN."""
    shifted: Strip = x - tile.where(peak == -math.inf, 0, peak)
    return shifted.map(exact_exp if item == f32 else exp)


class Exponentials(NamedTuple):
    peak: Any = -math.inf
    total: Any = 0
    """Of exp(x - peak)."""

    @classmethod
    def of(cls, x: Strip, item: Any) -> Exponentials:
        peak = x.max()
        return cls(peak, _powers(x, peak, item).sum())

    def merge(self) -> Exponentials:
        peak = self.peak.max()
        return Exponentials(peak, (self.total * _powers(self.peak, peak, None)).sum())


@tile.kernel(units="units", fast_math=FAST)
def softmax(
    x: Tensor[T, 3], y: MutTensor[T, 3],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(x.shape, tiling, statistics)
    values = rows.load(x, -math.inf)
    peak, total = rows.merged(0, Exponentials.of(values, x.item))
    rows.store(y, _powers(values, peak, x.item) * (1 / total))


@tile.kernel(units="units", fast_math=FAST)
def softmax_backward(
    y: Tensor[T, 3], dy: Tensor[T, 3], dx: MutTensor[T, 3],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(y.shape, tiling, statistics)
    odds, gradient = rows.load(y), rows.load(dy)
    (total,) = rows.merged(0, Sum((odds * gradient).sum()))
    rows.store(dx, odds * (gradient - total))


@tile.kernel(units="units", fast_math=FAST)
def cross_entropy(
    logits: Tensor[T, 3], targets: Tensor[Target, 2], ignored: i64, losses: MutTensor[T, 2],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(logits.shape, tiling, statistics)
    target = rows.for_each_row(targets).astype(i64)
    chosen = tile.gather(logits, (*rows.places(), target), fill=math.nan).astype(rows.wide)
    peak, total = rows.merged(0, Exponentials.of(rows.load(logits, -math.inf), logits.item))
    rows.store_for_each_row(losses, tile.where(target == ignored, 0, (peak - chosen) + log(total)))


@tile.kernel(units="units", fast_math=FAST)
def cross_entropy_backward(
    logits: Tensor[T, 3], targets: Tensor[Target, 2], ignored: i64, dloss: Tensor[D, 2],
    dlogits: MutTensor[T, 3],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(logits.shape, tiling, statistics)
    target, values = rows.for_each_row(targets).astype(i64), rows.load(logits, -math.inf)
    is_class = (target >= 0) & (target < i64(rows.length))
    gradient = tile.where(is_class, rows.for_each_row(dloss).astype(rows.wide), math.nan)
    peak, total = rows.merged(0, Exponentials.of(values, logits.item))
    odds = _powers(values, peak, logits.item) * (1 / total)
    place = clamp(target - i64(rows.column), -1, tiling.span).astype(i32)
    errors = odds.map(lambda p, offset: tile.where(offset == place, p - 1, p), rows.offsets())
    rows.store(dlogits, (errors * gradient).map(lambda each: tile.where(target == ignored, 0, each)))
