"""The forward pass of FlashAttention, on arrays of (batch, head, position, depth)."""

import math

import cubec
from benchmarks.tiles.common import FAST, T, cubes, described, jit, launch, power_of_two, scratch, table, tl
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
SMALL = {"shape": (1, 2, 256, 32), "causal": True, "dtype": "f16"}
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


@jit
def _attend(acc, peak, total, queries, k, v, base, start, stop, scale, last, specialised: tl.constexpr):
    """Each query sees the keys up to its `last`. With None it sees all, and nothing is masked."""
    bn: tl.constexpr = k.block_shape[0]
    for first in tl.range(start, stop, bn, warp_specialize=specialised):
        scores = tl.dot(queries, k.load([base + first, 0]).T)
        if last is not None:
            scores = tl.where(first + tl.arange(0, bn)[None, :] <= last, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, fade = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        acc = tl.dot(weights.to(v.dtype), v.load([base + first, 0]), acc * fade[:, None])
        peak, total = higher, total * fade + tl.sum(weights, 1)
    return acc, peak, total


@jit
def _attention(
    q,
    k,
    v,
    out,
    scale,
    length,
    causal: tl.constexpr,
    depth: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    specialised: tl.constexpr,
):
    """Whole tiles only. The heads lie end to end in one matrix."""
    if specialised:  # On Hopper, Triton splits warps only with descriptors that the kernel makes.
        rows = tl.num_programs(1) * length
        q = tl.make_tensor_descriptor(q, [rows, depth], [depth, 1], [bm, depth])
        k = tl.make_tensor_descriptor(k, [rows, depth], [depth, 1], [bn, depth])
        v = tl.make_tensor_descriptor(v, [rows, depth], [depth, 1], [bn, depth])
        out = tl.make_tensor_descriptor(out, [rows, depth], [depth, 1], [bm, depth])
    base, top = tl.program_id(1) * length, (tl.num_programs(0) - 1 - tl.program_id(0)) * bm
    queries = q.load([base + top, 0])
    peak, total = tl.full((bm,), float("-inf"), tl.float32), tl.zeros((bm,), tl.float32)
    acc = tl.zeros((bm, depth), tl.float32)
    clear = top // bn * bn if causal else length
    acc, peak, total = _attend(acc, peak, total, queries, k, v, base, 0, clear, scale, None, specialised)
    if causal:
        last = top + tl.arange(0, bm)[:, None]
        acc, peak, total = _attend(acc, peak, total, queries, k, v, base, clear, top + bm, scale, last, False)
    out.store([base + top, 0], (acc / total[:, None]).to(out.dtype))


def triton_candidates(causal, **size):
    rows = (128, 128, 8, 3), (128, 64, 8, 3), (128, 64, 4, 3), (64, 64, 4, 3), (64, 128, 4, 2)
    last = (128, 128, 8, 2, False) if causal else (128, 128, 4, 2, True)
    return table("bm bn num_warps num_stages specialised", *((*row, False) for row in rows), last)


def run_triton(q, k, v, causal, out, bm, bn, specialised, **candidate):
    from triton import set_allocator

    (across, heads, batch), scale = _grid_and_scale(q, bm)
    arrays, (length, depth) = [q, k, v, out], q.shape[2:]
    if specialised:
        set_allocator(lambda size, alignment, stream: scratch(q, cubes(size, 4)))
    else:
        arrays = [
            described(x.flatten(0, 2), side, depth) for x, side in zip(arrays, (bm, bn, bn, bm), strict=True)
        ]
    _attention[across, heads * batch](*arrays, scale, length, causal, depth, bm, bn, specialised, **candidate)


OTHERS = {"library": lambda q, k, v, causal, out: cubec.kernels.attention(q, k, v, causal=causal, out=out)}
