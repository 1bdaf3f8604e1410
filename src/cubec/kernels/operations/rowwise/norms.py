"""The kernels of layer norm and RMS norm, and of their gradients."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.kernels.operations.rowwise.rows import FAST, Rows, Strip, T, Tiling, Wide
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos, cube_pos_x, cube_pos_y, f16, fma, index, rsqrt
from cubec.lang.kernels import func

W = TypeVar("W")
B = TypeVar("B")
SUMMED = 128, 32
"""The tile of `add_groups`."""


class Norm(NamedTuple):
    is_centred: bool
    has_weight: bool
    has_bias: bool = False


def _quotient(total: Any, count: Any) -> Any:
    """Newton's step makes it exact where it can be, so that a constant row gives 0."""
    rough = total * (1 / count)
    return fma(fma(-rough, count, total), 1 / count, rough)


class Moments(NamedTuple):
    """Of the row times `prescale`, a power of two that keeps the squares in range."""

    count: Any = 0
    prescale: Any = math.inf
    mean: Any = 0
    drift: Any = 0
    """What rounding took from the mean, which matters if that dwarfs the spread."""
    variance: Any = 0

    def merge(self) -> Moments:
        count, prescale = self.count.sum(), self.prescale.min()
        ratios, shares = self.prescale.map(lambda own: prescale / own), self.count * (1 / count)
        mean = (self.mean * ratios * shares).sum()
        shifts = self.mean * ratios - mean + self.drift * ratios
        drift = _quotient((shifts * self.count).sum(), count)
        squares = self.variance * ratios * ratios + (shifts - drift) * (shifts - drift)
        return Moments(count, prescale, mean, drift, (squares * shares).sum())


def _measure(rows: Rows, x: Any, is_centred: bool, prescale: Any) -> tuple[Moments, Strip]:
    """And the rows less their mean."""
    count, values = rows.size().astype(rows.wide), rows.load(x) * prescale
    mean = drift = tile.zeros_like(prescale)
    if is_centred:
        mean = values.sum() * (1 / count)
        drift = _quotient(rows.masked(values - mean).sum(), count)
        values = rows.masked(values - mean - drift)
    return Moments(count, prescale, mean, drift, (values * values).sum() * (1 / count)), values


def _prescale(moments: Moments, eps: Any) -> Any:
    """1 if the squares are in range with room to merge them, or if eps hides that they are too small."""
    wide, mean, variance = eps.type, moments.mean, moments.variance
    reach, huge, tiny = (2.0**84, 2.0**120, 2.0**-100) if wide.size == 4 else (2.0**540, 2.0**1000, 2.0**-900)
    underflows = (eps < tiny) & (variance < tiny) & (abs(mean) < math.sqrt(huge) / reach)
    fits = mean * mean + variance < huge
    return tile.where(fits, tile.where(underflows, wide(reach), wide(1)), wide(1 / reach))


@func
def _normalised(rows: Rows, x: Any, is_centred: bool, eps: Any) -> tuple[Strip, Any]:
    """And the reciprocal of each row's deviation."""
    moments, values = _measure(rows, x, is_centred, tile.ones(rows.one_column, rows.wide))
    if x.item != f16:  # Any f16 has its square in the range of f32.
        prescale = _prescale(moments, eps)
        if (prescale != 1).any():
            moments, values = _measure(rows, x, is_centred, prescale)
    _, prescale, mean, drift, variance = rows.merged(0, moments)
    if rows.tiling.is_split:
        values = rows.load(x) * prescale - mean - drift
    # Scaled down, eps is lost, and a constant row has nothing else.
    prescale = tile.where((variance == 0) & (prescale < 1), 1, prescale)
    scale = tile.where(rows.exist(), rsqrt(variance + eps * prescale * prescale), 0)
    return values * scale, scale * prescale


class Projections(NamedTuple):
    """The sums of a gradient, and of its products with the normalised row."""

    total: Any = 0
    along: Any = 0

    def merge(self) -> Projections:
        return Projections(self.total.sum(), self.along.sum())


@tile.kernel(units="units", fast_math=FAST)
def normalise(
    x: Tensor[T, 3], weight: Tensor[W, 1], bias: Tensor[B, 1], eps: Wide, y: MutTensor[T, 3],
    norm: Comptime[Norm],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    rows = Rows(x.shape, tiling, statistics)
    result, _ = _normalised(rows, x, norm.is_centred, eps)
    if norm.has_weight:
        result = result * rows.for_each_column(weight)
    if norm.has_bias:
        result = result + rows.for_each_column(bias)
    rows.store(y, result)


@tile.kernel(units="units", stages="stages", fast_math=FAST)
def normalise_backward(
    x: Tensor[T, 3], dy: Tensor[T, 3], weight: Tensor[W, 1], eps: Wide, dx: MutTensor[T, 3],
    sums: MutTensor[Wide, 3], blocks: index, norm: Comptime[Norm], stages: Comptime[int],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    """`sums` is [weight or bias, groups, columns]. A group of blocks of rows has a cube for each part."""
    groups = sums.shape[1] if tiling.stage is None else blocks
    part, group = divmod(cube_pos(), groups) if tiling.is_split else (0, cube_pos())
    zeros = Strip((tile.zeros(tiling.shape, statistics.item),) * tiling.tiles)
    dweight, dbias = zeros, zeros
    share = Rows(x.shape, tiling, statistics, part * blocks)
    weights = share.for_each_column(weight)
    for block in range(group, blocks, groups):
        rows = Rows(x.shape, tiling, statistics, part * blocks + block)
        gradient = rows.load(dy)
        normed, scale = _normalised(rows, x, norm.is_centred, eps)
        dweight, dbias = dweight + gradient * normed, dbias + gradient
        if norm.has_weight:
            gradient = gradient * weights
        total, along = rows.merged(1, Projections(gradient.sum(), (gradient * normed).sum()))
        inverse = 1 / rows.length.astype(rows.wide)
        if norm.is_centred:
            gradient = gradient - total * inverse
        rows.store(dx, (gradient - normed * (along * inverse)) * scale)
    if tiling.stage is None:
        for k, strip in enumerate((dweight, dbias)[: 1 + norm.is_centred]):
            for start, each in zip(share.starts, strip.tiles, strict=True):
                tile.store(sums, (k, group, start), each.sum((0, 1)))


@tile.kernel
def add_groups(sums: Tensor[Wide, 3], dweight: MutTensor[T, 1], dbias: MutTensor[T, 1]) -> None:
    column, total = cube_pos_x() * SUMMED[1], tile.zeros(SUMMED, sums.item)
    for group in range(0, sums.shape[1], SUMMED[0]):
        total += tile.load(sums, (cube_pos_y(), group, column), SUMMED)
    if cube_pos_y() == 0:
        tile.store(dweight, column, total.sum(0))
    else:
        tile.store(dbias, column, total.sum(0))
