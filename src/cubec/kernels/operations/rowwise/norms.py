"""The kernels of layer norm and RMS norm, and of their gradients."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.kernels.operations.rowwise.rows import FAST, Rows, Strip, T, Tiling, Wide
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos, f16, fma, index, rsqrt
from cubec.lang.kernels import func

W = TypeVar("W")
SUMMED = 64, 32
"""The tile of `add_rows`."""


class Norm(NamedTuple):
    is_centred: bool
    has_weight: bool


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

    @staticmethod
    @func
    def of(rows: Rows, x: Strip, is_centred: bool, eps: Any, item: Any) -> Moments:
        moments = _moments(rows, x, is_centred, tile.ones((x.tiles[0].shape[0], 1), rows.wide))
        if item != f16:  # Any f16 has its square in the range of f32.
            prescale = _prescale(moments, eps)
            if (prescale != 1).any():
                moments = _moments(rows, x, is_centred, prescale)
        return moments

    def merge(self) -> Moments:
        count, prescale = self.count.sum(), self.prescale.min()
        ratios, shares = self.prescale.map(lambda own: prescale / own), self.count * (1 / count)
        mean = (self.mean * ratios * shares).sum()
        shifts = self.mean * ratios - mean + self.drift * ratios
        drift = _quotient((shifts * self.count).sum(), count)
        squares = self.variance * ratios * ratios + (shifts - drift) * (shifts - drift)
        return Moments(count, prescale, mean, drift, (squares * shares).sum())

    def normalise(self, rows: Rows, x: Strip, is_centred: bool, eps: Any) -> tuple[Strip, Any]:
        """And the factor that this has multiplied x by."""
        # Scaled down, eps is lost, and a constant row has nothing else.
        prescale = tile.where((self.variance == 0) & (self.prescale < 1), 1, self.prescale)
        scale = tile.where(rows.exist(), rsqrt(self.variance + eps * prescale * prescale), 0)
        x = x * self.prescale
        return (x - self.mean - self.drift if is_centred else x) * scale, scale * prescale


def _moments(rows: Rows, x: Strip, is_centred: bool, prescale: Any) -> Moments:
    count, x = rows.size().astype(rows.wide), x * prescale
    mean = drift = tile.zeros_like(prescale)
    if is_centred:
        mean = x.sum() * (1 / count)
        drift = _quotient(rows.masked(x - mean).sum(), count)
        x = rows.masked(x - mean - drift)
    return Moments(count, prescale, mean, drift, (x * x).sum() * (1 / count))


def _prescale(moments: Moments, eps: Any) -> Any:
    """1 if the squares are in range with room to merge them, or if eps hides that they are too small."""
    wide, mean, variance = eps.type, moments.mean, moments.variance
    reach, huge, tiny = (2.0**84, 2.0**120, 2.0**-100) if wide.size == 4 else (2.0**540, 2.0**1000, 2.0**-900)
    underflows = (eps < tiny) & (variance < tiny) & (abs(mean) < math.sqrt(huge) / reach)
    fits = mean * mean + variance < huge
    return tile.where(fits, tile.where(underflows, wide(reach), wide(1)), wide(1 / reach))


class Projections(NamedTuple):
    """The sums of a gradient, and of its products with the normalised row."""

    total: Any = 0
    along: Any = 0

    @classmethod
    def of(cls, gradient: Strip, normed: Strip) -> Projections:
        return cls(gradient.sum(), (gradient * normed).sum())

    def merge(self) -> Projections:
        return Projections(self.total.sum(), self.along.sum())


@tile.kernel(units="units", fast_math=FAST)
def normalise_backward(
    x: Tensor[T, 3], dy: Tensor[T, 3], weight: Tensor[W, 1], eps: Wide, dx: MutTensor[T, 3],
    sums: MutTensor[Wide, 3], blocks: index, norm: Comptime[Norm],
    statistics: MutTensor[Wide, 4], tiling: Comptime[Tiling], units: Comptime[int | None],
) -> None:  # fmt: skip
    """`sums` is [weight or bias, groups, columns]. A group of blocks of rows has a cube for each part."""
    groups = sums.shape[1] if tiling.stage is None else blocks
    part, group = divmod(cube_pos(), groups) if tiling.is_split else (0, cube_pos())
    zeros = Strip((tile.zeros((tiling.height, tiling.width), statistics.item),) * tiling.tiles)
    dweight, dbias = zeros, zeros
    for block in range(group, blocks, groups):
        rows = Rows(x.shape, tiling, statistics, part * blocks + block)
        values, gradient = rows.load(x), rows.load(dy)
        moments = rows.measure(Moments, rows, values, norm.is_centred, eps, x.item)
        normed, scale = moments.normalise(rows, values, norm.is_centred, eps)
        dweight, dbias = dweight + gradient * normed, dbias + gradient
        if norm.has_weight:
            gradient = gradient * rows.for_each_column(weight)
        total, along = rows.measure(Projections, gradient, normed)
        share = 1 / rows.length.astype(rows.wide)
        if norm.is_centred:
            gradient = gradient - total * share
        rows.store(dx, (gradient - normed * (along * share)) * scale)
    if tiling.stage is None:
        for k, strip in enumerate((dweight, dbias)[: 1 + norm.is_centred]):
            for place, each in enumerate(strip.tiles):
                tile.store(sums, (k, group, part * tiling.span + place * tiling.width), each.sum(0))


@tile.kernel
def add_rows(terms: Tensor[Wide, 2], totals: MutTensor[T, 1]) -> None:
    column = cube_pos() * SUMMED[1]
    sums = tile.zeros(SUMMED, terms.item)
    for row in range(0, terms.shape[0], SUMMED[0]):
        sums += tile.load(terms, (row, column), SUMMED)
    tile.store(totals, column, sums.sum(0))
