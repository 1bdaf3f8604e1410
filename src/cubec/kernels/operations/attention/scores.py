"""The scores of a block of queries and keys, and which of them count. Both passes use these."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cubec import tile
from cubec.kernels.blocks.accumulators import sum_type
from cubec.lang import Tensor, clamp, i32, i64
from cubec.lang.kernels import func

T, Mask, Length = TypeVar("T"), TypeVar("Mask"), TypeVar("Length")
Sum = TypeVar("Sum", bound=Any)
LOG2_E = math.log2(math.e)
_FAR = 1 << 30


class AttentionForm(NamedTuple):
    """All that is known at compile time."""

    queries: int
    keys: int
    """Those of one block."""
    key_side: int
    value_side: int
    is_deep: bool
    """Whether a depth is longer than its side, and so is taken in parts."""
    rounds: bool
    """Whether weights are rounded to the operands' type, for the tensor cores."""
    scales_first: bool
    """Otherwise the scale is positive and moderate, and joins the exponential's `fma`."""
    ends_together: bool
    """Whether the last query lies at the last key, rather than the first at the first."""


class Visibility(NamedTuple):
    mask: Tensor[Mask, 4] | None
    lengths: Tensor[Length, 1] | None
    before: i64 | None
    after: i64 | None
    """A query sees so many keys on each side of its own position. None is any number."""


class HeadLines(NamedTuple):
    """Some neighbouring queries, keys or values of one head."""

    array: Any
    corner: tuple[Any, Any, Any]
    shape: tuple[int, int]
    whole: Any

    def part(self, number: Any) -> Any:
        if self.whole is not None:
            return self.whole
        return tile.load(self.array, (*self.corner, number * self.shape[1]), self.shape)


def lines(array: Any, corner: tuple[Any, Any, Any], shape: tuple[int, int], form: AttentionForm) -> HeadLines:
    return HeadLines(array, corner, shape, None if form.is_deep else tile.load(array, (*corner, 0), shape))


@func
def dots(a: HeadLines, b: HeadLines) -> Any:
    """Of each line of one with each of the other."""
    if a.whole is not None:
        return a.whole @ b.whole.T
    total = tile.zeros((a.shape[0], b.shape[0]), sum_type(a.array.item))
    for number in range((a.array.shape[3] + (a.shape[1] - 1)) // a.shape[1]):
        total += a.part(number) @ b.part(number).T
    return total


def weighted(weights: Any, values: Any, form: AttentionForm) -> Any:
    return weights.astype(values.type) @ values if form.rounds else weights @ values.astype(weights.type)


class VisibleKeys(NamedTuple):
    """What one head's queries see."""

    visibility: Visibility
    head: tuple[Any, Any]
    length: Any
    shift: Any
    """Query i has the position of key i + shift."""
    period: Any
    """If several heads' queries share one block, the number of each one's."""

    def _positions(self, top: Any, count: int) -> tuple[Any, Any]:
        """The first and the last, of a block of queries."""
        return top + self.shift, top + self.shift + (count if self.period is None else self.period) - 1

    @func
    def key_blocks(self, top: Any, form: AttentionForm) -> tuple[Any, Any]:
        """The range of those that some query of a block sees."""
        (first, last), (_, _, before, after) = self._positions(top, form.queries), self.visibility
        start = 0 if before is None else max(first - before, 0) // form.keys
        stop = self.length if after is None else clamp(last + after + 1, 0, self.length)
        return start, (stop + (form.keys - 1)) // form.keys

    @func
    def query_blocks(self, left: Any, queries: Any, form: AttentionForm) -> tuple[Any, Any]:
        """The range of those that see some key of a block."""
        (_, _, before, after), first = self.visibility, left - self.shift
        start = 0 if after is None else max(first - after, 0) // form.queries
        stop = queries if before is None else clamp(first + form.keys + before, 0, queries)
        return start, (stop + (form.queries - 1)) // form.queries

    @func
    def masked(self, scores: Any, scale: Any, top: Any, left: Any, form: AttentionForm) -> Any:
        """Takes [queries, keys]. A key that is hidden gets a score of minus infinity."""
        (mask, _, before, after), (first, last) = self.visibility, self._positions(top, form.queries)
        if form.scales_first:
            scores *= scale
        if mask is not None:
            given = tile.load(mask, (*self.head, top, left), scores.shape)
            scores = scores + given.astype(scores.type) if given.type.is_float else _hidden(scores, given)
        is_cut = left + form.keys > self.length
        is_cut |= after is not None and left + form.keys - 1 > first + after
        is_cut |= before is not None and left < last - before
        if is_cut:
            rows, keys = tile.arange(form.queries)[:, None], tile.arange(form.keys)[None, :]
            rows = rows if self.period is None else rows % i32(self.period)
            end = _near(self.length - left)
            is_seen = keys < (end if after is None else min(end, rows + _near(first + after + 1 - left)))
            if before is not None:
                is_seen &= keys >= rows + _near(first - before - left)
            scores = _hidden(scores, is_seen)
        return scores

    def existing(self, block: Any, left: Any) -> Any:
        """A block of keys or values. What lies past the length may be anything, even NaN, so it becomes 0."""
        return tile.where(tile.arange(block.shape[0])[:, None] < _near(self.length - left), block, 0)

    @func
    def over_keys(
        self, start: Any, stop: Any, form: AttentionForm, step: Callable[..., Any], state: Any
    ) -> Any:
        """`step` takes the state, a block's first key, and whether that block may need `existing`."""
        whole = stop if self.visibility.lengths is None else min(stop, self.length // form.keys)
        for block in range(start, whole):
            state = step(state, block * form.keys, False)
        if self.visibility.lengths is not None and start <= whole < stop:
            state = step(state, whole * form.keys, True)
        return state


@func
def visible_keys(
    visibility: Visibility, head: tuple[Any, Any], queries: Any, keys: Any, period: Any, form: AttentionForm
) -> VisibleKeys:
    length = i64(keys)
    if visibility.lengths is not None:
        given = visibility.lengths.padded[head[0]]
        assert 0 <= given <= keys, "each of key_lengths must be from 0 to the number of keys"
        length = clamp(i64(given), 0, length)
    shift = length - i64(queries if period is None else period) if form.ends_together else 0
    return VisibleKeys(visibility, head, length, shift, period)


def _near(distance: Any) -> Any:
    return i32(clamp(distance, -_FAR, _FAR))


def _hidden(scores: Any, is_seen: Any) -> Any:
    return tile.where(is_seen, scores, -math.inf)
