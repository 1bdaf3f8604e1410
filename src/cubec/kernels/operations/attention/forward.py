"""The forward pass of FlashAttention. With split keys, a second kernel joins the parts of each query."""

import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cubec import tile
from cubec.kernels.blocks.tiles import line_pos
from cubec.kernels.operations.attention.scores import (
    LOG2_E,
    AttentionForm,
    Sum,
    T,
    Visibility,
    dots,
    lines,
    visible_keys,
    weighted,
)
from cubec.lang import Comptime, MutTensor, Tensor, cube_count_x, cube_pos_x, exp, exp2, fma, index, log
from cubec.lang.kernels import func

Out = TypeVar("Out")
MOST_SCALE = 2.0**20


class _RunningSoftmax(NamedTuple):
    """Each query's, over the keys so far."""

    peak: Any
    excess: Any
    """The log2 of the peak's own weight: what rounding took from the scaled peak. It cancels in the end."""
    total: Any
    """In a few parts."""

    @func
    def joined_by(self, scores: Any, scale: Any) -> tuple["_RunningSoftmax", Any, Any]:
        """Also gives the scores' weights, and the factor that brings earlier sums into line."""
        peak = max(self.peak, scores.max(1, keepdims=True))
        # Beyond this, the softmax only picks the peak. A power of two then serves, and multiplies it exactly.
        sharp = 2.0 ** (np.finfo(scores.type.dtype).nmant + 5)
        exact = tile.where(abs(peak) < sharp, scores.type(MOST_SCALE), 1)
        slope = tile.where(abs(peak * scale) < sharp, scale, exact)
        offset = -peak * slope
        weights, fade = exp2(fma(scores, slope, offset)), exp2(fma(self.peak, slope, offset) - self.excess)
        total = fma(self.total, fade, _partial_sums(weights, self.total.shape[1]))
        return _RunningSoftmax(peak, fma(peak, slope, offset), total), weights, fade


def _partial_sums(weights: Any, count: int) -> Any:
    """Each is that of every `count`-th pair of a row. With 4, a tensor core's units need no shuffle."""
    if count == 1:
        return weights.sum(1, keepdims=True)
    return weights.reshape(weights.shape[0], -1, count, 2).sum(3).sum(1)


def _reciprocal(total: Any) -> Any:
    """A query that sees no key gives 0."""
    return tile.where(total == 0, 0, 1 / total)


@tile.kernel(mode="checked", fast_math="reduced_precision")
def attention_tiles(
    q: Tensor[T, 4],
    k: Tensor[T, 4],
    v: Tensor[T, 4],
    out: MutTensor[Out, 4],
    lse: MutTensor[Sum, 3] | None,
    peaks: MutTensor[Sum, 3] | None,
    visibility: Visibility,
    scale: Sum,
    period: index | None,
    splits: index | None,
    form: Comptime[AttentionForm],
) -> None:
    """Split s of batch z goes to `out[z * splits + s]`. Its `lse` then leaves out the peak."""
    line, part = line_pos(), 0
    if form.is_deep:
        line, part = divmod(line, index((out.shape[3] + (form.value_side - 1)) // form.value_side))
    target, head = divmod(line, q.shape[1])
    batch, split = (target, 0) if splits is None else divmod(target, splits)
    shared_head = head // (q.shape[1] // k.shape[1])
    top = index(cube_count_x() - 1 - cube_pos_x()) * form.queries  # Late queries see more keys, so go first.
    seen = visible_keys(visibility, (batch, head), q.shape[2], k.shape[2], period, form)
    queries = lines(q, (batch, head, top), (form.queries, form.key_side), form)
    slope = scale.type(1) if form.scales_first else scale

    def attend(state: Any, left: Any, is_last: bool) -> Any:
        corner = batch, shared_head, left
        scores = dots(queries, lines(k, corner, (form.keys, form.key_side), form))
        softmax, weights, fade = state[0].joined_by(
            seen.masked(scores, scale, top, left, form), slope * LOG2_E
        )
        values = lines(v, corner, (form.keys, form.value_side), form).part(part)
        added = weighted(weights, seen.existing(values, left) if is_last else values, form)
        # Wide types sum each block apart, so that the error does not grow with the number of keys.
        return softmax, state[1] * fade + added if form.rounds else fma(state[1], fade, added)

    start, stop = seen.key_blocks(top, form)
    if splits is not None:
        share = (max(stop - start, 0) + splits - 1) // splits
        start, stop = start + split * share, min(start + (split + 1) * share, stop)
    zeros = tile.zeros((form.queries, 1), scale.type)
    totals = tile.zeros((form.queries, 4 if form.rounds else 1), scale.type)
    # The first peak is finite, because all of a query's first keys may be hidden.
    empty = _RunningSoftmax(zeros + float(np.finfo(scale.type.dtype).min), zeros, totals)
    sums = tile.zeros((form.queries, form.value_side), scale.type)
    (peak, excess, totals), sums = seen.over_keys(start, stop, form, attend, (empty, sums))
    total = totals.sum(1, keepdims=True)
    tile.store(out, (target, head, top, part * form.value_side), sums * _reciprocal(total))
    if lse is not None and part == 0:
        rest = log(total) - excess * math.log(2)
        tile.store(lse, (target, head, top), (fma(peak, slope, rest) if peaks is None else rest).reshape(-1))
        if peaks is not None:
            tile.store(peaks, (target, head, top), peak.reshape(-1))


@tile.kernel(mode="checked", fast_math="reduced_precision")
def join_splits(
    parts: Tensor[Sum, 5],
    rests: Tensor[Sum, 4],
    peaks: Tensor[Sum, 4],
    out: MutTensor[Out, 4],
    lse: MutTensor[Sum, 3] | None,
    slope: Sum,
    shape: Comptime[tuple[int, int]],
) -> None:
    """Takes [batches, heads, queries, splits, …], and one query in each cube."""
    line, query = divmod(line_pos(), out.shape[2])
    at, left = (*divmod(line, out.shape[1]), query), cube_pos_x() * shape[1]
    own = tile.load(peaks, (*at, 0), shape[:1], fill=-math.inf)
    peak = own.max()
    weights = exp(fma(own - peak, slope, tile.load(rests, (*at, 0), shape[:1])))
    total = weights.sum()
    sums = (weights[:, None] * tile.load(parts, (*at, 0, left), shape)).sum(0)
    tile.store(out, (*at, left), sums * _reciprocal(total))
    if lse is not None and left == 0:
        tile.store(lse, at, fma(peak, slope, log(total)))
