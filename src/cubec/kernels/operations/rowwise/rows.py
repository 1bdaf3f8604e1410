"""Rows of any length, for tile kernels. Every array is seen as [matrices, rows, columns].

A kernel is written as if its cube held whole rows. If they are too long for that, they are split into parts,
and the kernel is launched once more for each `Rows.measure` in it. Launch n only writes each part's result of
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

    height: int
    width: int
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
        return self.tiles * self.width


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
        return _pairwise(operator.add, self.tiles).sum(1, keepdims=True)

    def max(self) -> Any:
        return _pairwise(maximum, self.tiles).max(1, keepdims=True)

    def min(self) -> Any:
        return _pairwise(minimum, self.tiles).min(1, keepdims=True)


def _pairwise(combine: Callable[[Any, Any], Any], tiles: tuple[Any, ...]) -> Any:
    half = len(tiles) // 2
    return combine(_pairwise(combine, tiles[:half]), _pairwise(combine, tiles[half:])) if half else tiles[0]


class Rows:
    """One cube's share of the arrays. Shares are numbered [part, matrix, block of rows]."""

    def __init__(self, shape: Any, tiling: Tiling, statistics: Any, number: Any = None) -> None:
        """`statistics` is [fields, matrices, rows, parts]. The first part's place gets the merged result."""
        number = cube_pos() if number is None else number
        blocks = (shape[1] + (tiling.height - 1)) // tiling.height
        self.part = self.matrix = index(0)
        if tiling.is_split:
            self.part, number = divmod(number, blocks * shape[0])
        if tiling.is_batched:
            self.matrix, number = divmod(number, blocks)
        self.row, self.column = number * tiling.height, self.part * tiling.span
        self.starts = [self.column + k * tiling.width for k in range(tiling.tiles)]
        self.length, self.wide = shape[2], statistics.item
        self._rows_left = minimum(index(shape[1] - self.row), tiling.height).astype(int)
        self._tiling, self._statistics, self._measures = tiling, statistics, 0

    def load(self, x: Any, fill: float = 0) -> Strip:
        shape = self._tiling.height, self._tiling.width
        tiles = [tile.load(x, (self.matrix, self.row, start), shape, fill) for start in self.starts]
        return Strip(tuple(each.astype(sum_type(x.item)) for each in tiles))

    def store(self, y: Any, strip: Strip) -> None:
        if self._tiling.stage is None:
            for start, each in zip(self.starts, strip.tiles, strict=True):
                tile.store(y, (self.matrix, self.row, start), each)

    def for_each_column(self, vector: Any) -> Strip:
        tiles = [tile.load(vector, start, (self._tiling.width,)) for start in self.starts]
        return Strip(tuple(each.astype(self.wide) for each in tiles))

    def for_each_row(self, matrix: Any) -> Any:
        return tile.load(matrix, (self.matrix, self.row), (self._tiling.height,))[:, None]

    def store_for_each_row(self, matrix: Any, values: Any) -> None:
        if self._tiling.stage is None:
            tile.store(matrix, (self.matrix, self.row), values[:, 0])

    def exist(self) -> Any:
        """Whether each row lies inside the matrix."""
        return tile.arange(self._tiling.height)[:, None] < self._rows_left

    def offsets(self) -> Strip:
        """Of each column from `self.column`."""
        width = self._tiling.width
        return Strip(tuple(tile.arange(start, start + width) for start in range(0, self._tiling.span, width)))

    def size(self) -> Any:
        """The columns of this part."""
        return minimum(index(self.length - self.column), self._tiling.span).astype(int)

    def masked(self, strip: Strip) -> Strip:
        """With zeros past the end of the rows."""
        inside = self.offsets().map(operator.lt, self.size())
        whole = self._tiling.whole
        return Strip(strip.tiles[:whole] + inside.map(tile.where, strip, 0).tiles[whole:])

    def measure(self, kind: Any, *args: Any) -> Any:
        """`kind.of(*args)`, for the whole rows. `kind` is a named tuple, whose `merge` combines parts."""
        stage, first = self._measures, self._measures * FIELDS
        self._measures += 1
        if not self._tiling.is_split:
            return kind.of(*args)
        if self._tiling.stage == stage:
            self.store_measure(self._statistics, first, self.part, measured := kind.of(*args))
            return measured
        shape = self._tiling.height, 1
        fields = range(first, first + len(kind._fields))
        return kind(*[tile.load(self._statistics, (k, self.matrix, self.row, 0), shape) for k in fields])

    def store_measure(self, statistics: Any, first: int, part: Any, measured: Any) -> None:
        for k, field in enumerate(measured, first):
            field = tile.broadcast_to(field, (self._tiling.height, 1))
            tile.store(statistics, (k, self.matrix, self.row, part), field)


class Sum(NamedTuple):
    """The simplest measure. The defaults of one are those of an empty part."""

    total: Any = 0

    @classmethod
    def of(cls, terms: Strip) -> Sum:
        return cls(terms.sum())

    def merge(self) -> Sum:
        """Here each field is a strip, with a column for each part."""
        return Sum.of(self.total)


@tile.kernel
def merge(statistics: MutTensor[Wide, 4], kind: Comptime[Any], tiling: Comptime[Tiling]) -> None:
    """Replaces the first of each run of parts with the measure of the whole run."""
    rows = Rows(statistics.shape[1:], tiling, statistics)
    parts = kind(*[rows.load(statistics[k], empty) for k, empty in enumerate(kind())])
    rows.store_measure(statistics, 0, rows.column, parts.merge())
