"""Rows of any length, for tile kernels. Every array is seen as [matrices, rows, columns].

A *measure* is a named tuple of a row's statistics, such as its maximum and its sum of exponentials.

A kernel is written as if its cube held whole rows. If they are too long for that, they are split into parts,
and the kernel is launched once more for each `Rows.merged` in it. Stage n only writes each part's
measure n, and `merge` combines those. The compiler removes the code that a launch does not need.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.kernels.blocks.accumulators import sum_type
from cubec.lang import Comptime, MutTensor, cube_pos, index, maximum, minimum

T = TypeVar("T")
Wide = TypeVar("Wide")
FAST = ("allow_contraction", "reduced_precision")
FIELDS = 5
"""The most that a measure has."""


class Tiling(NamedTuple):
    """A cube holds several tiles side by side, so that little is wasted if a length is no power of two."""

    shape: tuple[int, int, int]
    tiles: int
    whole: int = 0
    """How many of them lie wholly inside every row."""
    is_batched: bool = False
    """Whether there are several matrices."""
    is_split: bool = False
    stage: int | None = None
    """The measure that this launch takes. The launch that writes the results has None."""

    @property
    def span(self) -> int:
        return self.tiles * self.shape[2]


class Strip(NamedTuple):
    """Tiles that lie side by side, and compute as one wide tile does."""

    tiles: tuple[Any, ...]

    def map(self, function: Callable[..., Any], *others: Any) -> Strip:
        """The others are strips, or are broadcast along the rows."""
        operands = [x.tiles if isinstance(x, Strip) else [x] * len(self.tiles) for x in others]
        return Strip(tuple(map(function, self.tiles, *operands)))

    def __add__(self, other: Any) -> Strip:
        return self.map(operator.add, other)

    def __sub__(self, other: Any) -> Strip:
        return self.map(operator.sub, other)

    def __mul__(self, other: Any) -> Strip:
        return self.map(operator.mul, other)

    def sum(self) -> Any:
        """Of each row, as a tile with one column."""
        return _pairwise(operator.add, self.tiles).sum(-1, keepdims=True)

    def max(self) -> Any:
        return _pairwise(maximum, self.tiles).max(-1, keepdims=True)

    def min(self) -> Any:
        return _pairwise(minimum, self.tiles).min(-1, keepdims=True)


def _pairwise(combine: Callable[[Any, Any], Any], tiles: tuple[Any, ...]) -> Any:
    half = len(tiles) // 2
    return combine(_pairwise(combine, tiles[:half]), _pairwise(combine, tiles[half:])) if half else tiles[0]


class Rows:
    """One cube's share of the arrays. Shares are numbered by part, then matrix, then row."""

    def __init__(self, shape: Any, tiling: Tiling, statistics: Any, number: Any = None) -> None:
        """`statistics` is [fields, matrices, rows, parts]. The first part's place gets the merged result."""
        depth, height, width = tiling.shape
        number = cube_pos() if number is None else number
        deep, down = (shape[0] + (depth - 1)) // depth, (shape[1] + (height - 1)) // height
        part = slab = 0
        if tiling.is_split:
            part, number = divmod(number, deep * down)
        if tiling.is_batched:
            slab, number = divmod(number, down)
        self.first = slab * depth, number * height
        """The matrix and the row at which the share starts."""
        self.part, self.column = part, part * tiling.span
        self.starts = [self.column + k * width for k in range(tiling.tiles)]
        self.one_column, self.length, self.wide = (depth, height, 1), shape[2], statistics.item
        self.tiling, self._shape, self._statistics = tiling, shape, statistics

    def load(self, x: Any, fill: float = 0) -> Strip:
        tiles = [tile.load(x, (*self.first, start), self.tiling.shape, fill) for start in self.starts]
        return Strip(tuple(each.astype(sum_type(x.item)) for each in tiles))

    def store(self, y: Any, strip: Strip) -> None:
        if self.tiling.stage is None:
            for start, each in zip(self.starts, strip.tiles, strict=True):
                tile.store(y, (*self.first, start), each)

    def for_each_column(self, vector: Any) -> Strip:
        tiles = [tile.load(vector, start, self.tiling.shape[2:]) for start in self.starts]
        return Strip(tuple(each.astype(self.wide) for each in tiles))

    def for_each_row(self, matrix: Any) -> Any:
        return tile.load(matrix, self.first, self.tiling.shape[:2])[:, :, None]

    def store_for_each_row(self, matrix: Any, values: Any) -> None:
        if self.tiling.stage is None:
            tile.store(matrix, self.first, values[:, :, 0])

    def places(self) -> tuple[Any, Any]:
        """Each row's matrix, and its number in that."""
        depth, height, _ = self.tiling.shape
        return tile.arange(depth)[:, None, None] + self.first[0], tile.arange(height)[:, None] + self.first[1]

    def exist(self) -> Any:
        matrix, row = self.places()
        return (matrix < self._shape[0]) & (row < self._shape[1])

    def offsets(self) -> Strip:
        """Of each column from `self.column`."""
        width = self.tiling.shape[2]
        return Strip(tuple(tile.arange(start, start + width) for start in range(0, self.tiling.span, width)))

    def size(self) -> Any:
        """The columns of this part."""
        return minimum(index(self.length - self.column), self.tiling.span).astype(int)

    def masked(self, strip: Strip) -> Strip:
        """With zeros past the end of the rows."""
        inside = self.offsets().map(operator.lt, self.size())
        whole = self.tiling.whole
        return Strip(strip.tiles[:whole] + inside.map(tile.where, strip, 0).tiles[whole:])

    def merged(self, stage: int, measure: Any) -> Any:
        """That of the whole rows, from this part's. A measure is a named tuple with a method `merge`."""
        first = stage * FIELDS
        if self.tiling.stage == stage:
            self.store_measure(self._statistics, first, self.part, measure)
        if self.tiling.stage == stage or not self.tiling.is_split:
            return measure
        fields = range(first, first + len(measure))
        return measure._make(
            tile.load(self._statistics, (k, *self.first, 0), self.one_column) for k in fields
        )

    def store_measure(self, statistics: Any, first: int, part: Any, measure: Any) -> None:
        for k, field in enumerate(measure, first):
            tile.store(statistics, (k, *self.first, part), tile.broadcast_to(field, self.one_column))


class Sum(NamedTuple):
    """The simplest measure. The defaults of one are those of an empty part."""

    total: Any = 0

    def merge(self) -> Sum:
        """Here each field is a strip, with a column for each part."""
        return Sum(self.total.sum())


@tile.kernel
def merge(statistics: MutTensor[Wide, 4], kind: Comptime[Any], tiling: Comptime[Tiling]) -> None:
    """Replaces the first of each run of parts with the measure of the whole run."""
    rows = Rows(statistics.shape[1:], tiling, statistics)
    parts = kind(*[rows.load(statistics[k], empty) for k, empty in enumerate(kind())])
    rows.store_measure(statistics, 0, rows.column, parts.merge())
