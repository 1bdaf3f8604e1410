"""The kernels of softmax and of its gradient."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cubec import tile
from cubec.kernels.operations.rowwise.rows import FAST, Rows, Strip, Sum, T, Tiling, Wide
from cubec.lang import Comptime, MutTensor, Tensor, exp, exp2, f32, fma, select

_LN2_HIGH = float(np.float32(math.log(2)))


def exact_exp(x: Any) -> Any:
    """Of an f32 up to 0. The hardware's exp2 is off by 2 ULP, but its argument's rounding would cost more."""
    x = select(x < -128, -128, x)
    exponent = x * math.log2(math.e)
    lost = fma(exponent, _LN2_HIGH - math.log(2), fma(exponent, -_LN2_HIGH, x))
    power = exp2(exponent)
    return fma(power, lost, power)


def powers(x: Strip, peak: Any, item: Any) -> Strip:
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
        return cls(peak, powers(x, peak, item).sum())

    def merge(self) -> Exponentials:
        peak = self.peak.max()
        return Exponentials(peak, (self.total * powers(self.peak, peak, None)).sum())


@tile.kernel(units="units", fast_math=FAST)
def softmax(
    x: Tensor[T, 3], y: MutTensor[T, 3],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(x.shape, tiling, statistics)
    values = rows.load(x, -math.inf)
    peak, total = rows.merged(0, Exponentials.of(values, x.item))
    rows.store(y, powers(values, peak, x.item) * (1 / total))


@tile.kernel(units="units", fast_math=FAST)
def softmax_backward(
    y: Tensor[T, 3], dy: Tensor[T, 3], dx: MutTensor[T, 3],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(y.shape, tiling, statistics)
    odds, gradient = rows.load(y), rows.load(dy)
    (total,) = rows.merged(0, Sum((odds * gradient).sum()))
    rows.store(dx, odds * (gradient - total))
