"""Dropout from a seed, with no stored mask. Both sides use all four words of each block of Philox."""

from benchmarks.tiles.common import FAST, T, cubes, jit, launch, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, f32, u64

CASES = {"2^27": {"count": 1 << 27, "dtype": "bf16"}}
SMALL = {"count": 5001, "dtype": "f16"}
TOLERANCE = 0.0


@tile.kernel(fast_math=FAST)
def dropout(x: Tensor[T, 1], p: f32, seed: u64, y: MutTensor[T, 1], block: Comptime[int]):
    start = cube_pos_x() * block
    kept = tile.random(seed, cube_pos_x(), (block,)) >= p
    tile.store(y, start, tile.where(kept, tile.load(x, start, (block,)).astype(f32) * (1 / (1 - p)), 0))


def inputs(draw, count, dtype):
    return [draw.normal((count,), dtype), 0.125, 20261231]


def outputs(count, dtype):
    return [((count,), dtype)]


def _philox(xp, counters, seed):
    """Products wrap in 64 signed bits, which keeps both of their halves."""
    word, zero = 0xFFFFFFFF, xp.zeros_like(counters)
    a, b, c, d, low, high = counters, zero, zero, zero, seed & word, seed >> 32
    for _ in range(10):
        left, right = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (right >> 32 ^ b ^ low) & word, right & word, (left >> 32 ^ d ^ high) & word, left & word
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return xp.stack([a, b, c, d], axis=1).reshape(-1)


def exact(xp, x, p, seed):
    words = _philox(xp, xp.arange(cubes(len(x), 4), device=x.device), seed)[: len(x)]
    return [xp.where(words >> 8 >= round(p * 2**24), x / (1 - p), 0)]


def candidates(**size):
    return table("block", 1024, 2048, 4096, 8192)


def launches(x, p, seed, y, block):
    return [launch(dropout, (cubes(x.shape[0], block),), x, p, seed, y, block)]


@jit
def _dropout(x, p, seed, y, count, block: tl.constexpr):
    a, b, c, d = tl.randint4x(seed, tl.program_id(0) * (block // 4) + tl.arange(0, block // 4))
    words = tl.join(tl.join(a, c), tl.join(b, d)).reshape(block)
    kept = (words >> 8).to(tl.float32) * 2.0**-24 >= p
    at = tl.program_id(0) * block + tl.arange(0, block)
    v = tl.load(x + at, at < count).to(tl.float32)
    tl.store(y + at, tl.where(kept, v * (1 / (1 - p)), 0.0), at < count)


def triton_candidates(**size):
    return table("block num_warps", (512, 4), (1024, 4), (2048, 4), (4096, 4), (4096, 8))


def run_triton(x, p, seed, y, block, **candidate):
    _dropout[(cubes(len(x), block),)](x, p, seed, y, len(x), block, **candidate)
