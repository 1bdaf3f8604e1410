"""Causal FlashAttention: two matmuls around a softmax that is updated one block of keys at a time."""

import math
from typing import TypeVar

import numpy as np

import cubec
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, exp, f32

T = TypeVar("T")
BM, BN = 64, 32  # Queries and keys. These fit any device, but an H100 is faster with more of each.


# The arrays are (head, position, depth). Each cube has one block of one head's queries.
# These flags let a GPU fuse products with sums and estimate `exp`, which it does only when asked.
@tile.kernel(fast_math=["allow_contraction", "reduced_precision"])
def attention(q: Tensor[T, 3], k: Tensor[T, 3], v: Tensor[T, 3], out: MutTensor[T, 3], depth: Comptime[int]):
    head, top = cube_pos_y(), cube_pos_x() * BM
    queries = tile.load(q, (head, top, 0), (BM, depth))
    scale = 1 / math.sqrt(q.shape[2])

    # For each query: its highest score so far, and its sums of weights and of weighted values.
    peak, total = tile.full((BM, 1), -math.inf, f32), tile.zeros((BM, 1), f32)
    acc = tile.zeros((BM, depth), f32)

    for first in range(0, top + BM, BN):
        scores = queries @ tile.load(k, (head, first, 0), (BN, depth)).T * scale
        if first + BN > top:  # A branch tests a scalar. Only the last blocks have keys after their query.
            is_seen = first + tile.arange(BN)[None, :] <= top + tile.arange(BM)[:, None]
            scores = tile.where(is_seen, scores, -math.inf)

        # Weights are relative to the peak, so the earlier sums fade when it rises.
        higher = max(peak, scores.max(axis=1, keepdims=True))
        weights, fade = exp(scores - higher), exp(peak - higher)
        peak, total = higher, total * fade + weights.sum(axis=1, keepdims=True)

        # Without the cast this would be a product of f32, which tensor cores do not take.
        acc = acc * fade + weights.astype(T) @ tile.load(v, (head, first, 0), (BN, depth))

    tile.store(out, (head, top, 0), acc / total)


if __name__ == "__main__":
    client = cubec.client()
    heads, length, depth = 2, 150, 32
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, depth)).astype(np.float16)
    out = client.array(np.full_like(q, np.nan))

    attention.launch((math.ceil(length / BM), heads), *map(client.array, (q, k, v)), out, depth)

    weights = np.tril(np.exp(q.astype(np.float32) @ k.transpose(0, 2, 1) / math.sqrt(depth)))
    np.testing.assert_allclose(out.numpy(), weights @ v / weights.sum(axis=2, keepdims=True), atol=3e-3)
    print(f"attention matches NumPy on {client.name}")
