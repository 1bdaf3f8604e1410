"""The backward pass. One kernel sums over the keys and one over the queries, so neither needs atomics."""

import math
from typing import Any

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
from cubec.lang import Comptime, MutTensor, Tensor, cube_count_x, cube_pos_x, exp2, fma, index


def _offsets(lse: Any, form: AttentionForm) -> Any:
    offsets = tile.where(lse == -math.inf, lse, -lse)  # A query that sees no key has no weights.
    return offsets * LOG2_E if form.rounds and not form.scales_first else offsets


def _weights(scores: Any, scale: Any, offsets: Any, form: AttentionForm) -> Any:
    if form.rounds and not form.scales_first:
        return exp2(fma(scores, scale * LOG2_E, offsets))
    return exp2(fma(scores, 1 if form.scales_first else scale, offsets) * LOG2_E)


def _place(heads: Any, parts: Any, form: AttentionForm) -> tuple[Any, Any, Any]:
    """This cube's batch, head, and part of the depth."""
    line, part = divmod(line_pos(), parts) if form.is_deep else (line_pos(), 0)
    batch, head = divmod(line, heads)
    return batch, head, part


@tile.kernel(mode="checked", fast_math="reduced_precision")
def query_gradients(
    dout: Tensor[T, 4],
    q: Tensor[T, 4],
    k: Tensor[T, 4],
    v: Tensor[T, 4],
    out: Tensor[T, 4],
    lse: Tensor[Sum, 3],
    offsets: MutTensor[Sum, 3],
    means: MutTensor[Sum, 3],
    dq: MutTensor[T, 4],
    visibility: Visibility,
    scale: Sum,
    parts: index,
    form: Comptime[AttentionForm],
) -> None:
    """For the other kernel, it writes each query's offset, and the mean gradient of its weights."""
    batch, head, part = _place(q.shape[1], parts, form)
    shared_head = head // (q.shape[1] // k.shape[1])
    top = index(cube_count_x() - 1 - cube_pos_x()) * form.queries
    seen = visible_keys(visibility, (batch, head), q.shape[2], k.shape[2], None, form)
    corner = batch, head, top
    queries = lines(q, corner, (form.queries, form.key_side), form)
    douts, outs = (lines(x, corner, (form.queries, form.value_side), form) for x in (dout, out))
    mean = tile.zeros((form.queries, 1), scale.type)
    for number in range(parts) if form.is_deep else [0]:
        terms = douts.part(number).astype(scale.type) * outs.part(number).astype(scale.type)
        mean += terms.sum(1, keepdims=True)
    offset = _offsets(tile.load(lse, corner, (form.queries,))[:, None], form)
    if part == 0:
        tile.store(offsets, corner, offset.reshape(-1))
        tile.store(means, corner, mean.reshape(-1))

    def add(sums: Any, left: Any, is_last: bool) -> Any:
        keys = lines(k, (batch, shared_head, left), (form.keys, form.key_side), form)
        scores = dots(queries, keys)
        dweights = dots(douts, lines(v, (batch, shared_head, left), (form.keys, form.value_side), form))
        weights = _weights(seen.masked(scores, scale, top, left, form), scale, offset, form)
        if is_last:
            return sums + weighted(
                weights * (seen.existing(dweights.T, left).T - mean),
                seen.existing(keys.part(part), left),
                form,
            )
        return sums + weighted(weights * (dweights - mean), keys.part(part), form)

    sums = tile.zeros((form.queries, form.key_side), scale.type)
    sums = seen.over_keys(*seen.key_blocks(top, form), form, add, sums)
    tile.store(dq, (*corner, part * form.key_side), sums * scale)


@tile.kernel(mode="checked", fast_math="reduced_precision")
def key_gradients(
    dout: Tensor[T, 4],
    q: Tensor[T, 4],
    k: Tensor[T, 4],
    v: Tensor[T, 4],
    offsets: Tensor[Sum, 3],
    means: Tensor[Sum, 3],
    dk: MutTensor[T, 4],
    dv: MutTensor[T, 4],
    visibility: Visibility,
    scale: Sum,
    parts: index,
    form: Comptime[AttentionForm],
) -> None:
    """Its tiles are [keys, queries], so that each goes from one matmul to the next in registers."""
    batch, shared_head, part = _place(k.shape[1], parts, form)
    group, left = q.shape[1] // k.shape[1], cube_pos_x() * form.keys
    seen = visible_keys(visibility, (batch, 0), q.shape[2], k.shape[2], None, form)
    corner = batch, shared_head, left
    keys = lines(k, corner, (form.keys, form.key_side), form)
    values = lines(v, corner, (form.keys, form.value_side), form)
    dkeys, dvalues = tile.zeros(keys.shape, scale.type), tile.zeros(values.shape, scale.type)
    for head in range(shared_head * group, (shared_head + 1) * group):
        for block in range(*seen.query_blocks(left, q.shape[2], form)):
            at = batch, head, block * form.queries
            queries = lines(q, at, (form.queries, form.key_side), form)
            douts = lines(dout, at, (form.queries, form.value_side), form)
            scores, dweights = dots(keys, queries), dots(values, douts)
            scores = seen._replace(head=at[:2]).masked(scores.T, scale, at[2], left, form).T
            weights = _weights(scores, scale, tile.load(offsets, at, (form.queries,)), form)
            dscores = weights * (dweights - tile.load(means, at, (form.queries,)))
            dvalues += weighted(weights, douts.part(part), form)
            dkeys += weighted(dscores, queries.part(part), form)
    tile.store(dk, (*corner, part * form.key_side), seen.existing(dkeys * scale, left))
    tile.store(dv, (*corner, part * form.value_side), dvalues)
