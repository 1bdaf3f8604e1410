"""The forward pass of FlashAttention, on arrays of (batch, head, position, depth)."""

import math

from benchmarks.tiles.common import FAST, T, cubes, launch, power_of_two, table
from cubec import tile
from cubec.lang import (
    Comptime,
    MutTensor,
    Tensor,
    cube_count_x,
    cube_pos_x,
    cube_pos_y,
    cube_pos_z,
    exp2,
    f32,
)

CASES = {
    f"d{depth}{'-causal' * causal}": {
        "shape": (4, 2048 // depth, 4096, depth),
        "causal": causal,
        "dtype": "bf16",
    }
    for depth in (64, 128)
    for causal in (False, True)
}
TOLERANCE = 0.02


@tile.kernel(fast_math=FAST)
def attention(
    q: Tensor[T, 4],
    k: Tensor[T, 4],
    v: Tensor[T, 4],
    out: MutTensor[T, 4],
    scale: f32,
    causal: Comptime[bool],
    depth: Comptime[int],
    bm: Comptime[int],
    bn: Comptime[int],
):
    batch, head, length = cube_pos_z(), cube_pos_y(), k.shape[2]
    top = (cube_count_x() - 1 - cube_pos_x()) * bm  # The last queries see the most keys, so they go first.
    queries = tile.load(q, (batch, head, top, 0), (bm, depth))
    peak, total = tile.full((bm, 1), -math.inf, f32), tile.zeros((bm, 1), f32)
    acc = tile.zeros((bm, depth), f32)
    for first in range(0, min(length, top + bm) if causal else length, bn):
        scores = queries @ tile.load(k, (batch, head, first, 0), (bn, depth)).T
        if first + bn > (top if causal else length):
            last = top + tile.arange(bm)[:, None] if causal else length - 1
            scores = tile.where(first + tile.arange(bn)[None, :] <= last, scores, -math.inf)
        higher = max(peak, scores.max(1, keepdims=True) * scale)
        weights, fade = exp2(scores * scale - higher), exp2(peak - higher)
        total = total * fade + weights.sum(1, keepdims=True)
        acc = acc * fade + weights.astype(T) @ tile.load(v, (batch, head, first, 0), (bn, depth))
        peak = higher
    tile.store(out, (batch, head, top, 0), acc / total)


def inputs(draw, shape, causal, dtype):
    return [*(draw.normal(shape, dtype) for _ in "qkv"), causal]


def outputs(shape, causal, dtype):
    return [(shape, dtype)]


def exact(xp, q, k, v, causal):
    def one_head(q, k, v):
        weights = xp.exp(q @ k.T / math.sqrt(q.shape[1]))
        weights = xp.tril(weights) if causal else weights
        return weights @ v / weights.sum(axis=1, keepdims=True)

    return [xp.stack([xp.stack(list(map(one_head, *each))) for each in zip(q, k, v, strict=True)])]


def candidates(**size):
    return table("bm bn", (128, 128), (128, 64), (64, 128), (64, 64), (256, 64))


def _grid_and_scale(q, bm):
    """The scale is for `exp2`."""
    batch, heads, length, depth = q.shape
    return (cubes(length, bm), heads, batch), math.log2(math.e) / math.sqrt(depth)


def launches(q, k, v, causal, out, bm, bn):
    grid, scale = _grid_and_scale(q, bm)
    return [launch(attention, grid, q, k, v, out, scale, causal, power_of_two(q.shape[3]), bm, bn)]
