"""The loss of each row of logits. A row is too long for one tile, so the sum is rescaled as it goes."""

import math

from benchmarks.tiles.common import FAST, Hint, T, jit, launch, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, exp, f32, i32, log

CASES = {"4096x128256": {"rows": 4096, "vocabulary": 128256, "dtype": "bf16"}}
SMALL = {"rows": 3, "vocabulary": 5000, "dtype": "f16"}
TOLERANCE = 0.0


@tile.kernel(units="units", fast_math=FAST)
def cross_entropy(
    logits: Tensor[T, 2],
    labels: Tensor[i32, 1],
    losses: MutTensor[f32, 1],
    block: Comptime[int],
    units: Hint = None,
):
    row, peak, total = cube_pos_x(), f32(-math.inf), f32(0)
    for start in range(0, logits.shape[1], block):
        v = tile.load(logits, (row, start), (block,), fill=-math.inf).astype(f32)
        higher = max(peak, v.max())
        total = total * exp(peak - higher) + exp(v - higher).sum()
        peak = higher
    tile.store(losses, row, peak + log(total) - f32(logits[row, labels[row]]))


def inputs(draw, rows, vocabulary, dtype):
    return [draw.normal((rows, vocabulary), dtype, deviation=2.0), draw.integers((rows,), "i32", vocabulary)]


def outputs(rows, vocabulary, dtype):
    return [((rows,), "f32")]


def exact(xp, logits, labels):
    chosen = logits[xp.arange(len(labels), device=labels.device), labels]
    return [xp.log(xp.exp(logits).sum(axis=1)) - chosen]


def candidates(**size):
    return table("block units", (2048, None), (4096, None), (8192, None), (4096, 128), (16384, 512))


def launches(logits, labels, losses, **candidate):
    return [launch(cross_entropy, (logits.shape[0],), logits, labels, losses, **candidate)]


@jit
def _cross_entropy(logits, labels, losses, n, block: tl.constexpr):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * n
    peak, total = float("-inf"), 0.0
    for start in range(0, n, block):
        at = start + tl.arange(0, block)
        v = tl.load(logits + at, at < n, float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(v, 0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(v - higher), 0)
        peak = higher
    tl.store(losses + row, peak + tl.log(total) - tl.load(logits + tl.load(labels + row)).to(tl.float32))


def triton_candidates(**size):
    return table("block num_warps", (2048, 4), (4096, 4), (8192, 4), (8192, 8), (16384, 16))


def run_triton(logits, labels, losses, **candidate):
    _cross_entropy[(len(logits),)](logits, labels, losses, logits.shape[1], **candidate)
