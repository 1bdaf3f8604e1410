"""Activations of 16 bits times weights of 4, which have a scale for each group of rows and each column.

The low halves of a group's bytes hold the first half of its rows, and the high halves hold the rest.
"""

from benchmarks.tiles.common import T, cubes, jit, launch, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, f32, u8

CASES = {
    "decode": {"m": 16, "n": 28672, "k": 8192, "group": 128, "dtype": "f16"},
    "prefill": {"m": 2048, "n": 8192, "k": 8192, "group": 128, "dtype": "bf16"},
}
SMALL = {"m": 20, "n": 144, "k": 256, "group": 128, "dtype": "f16"}
TOLERANCE = 0.02


@tile.kernel
def int4_matmul(
    a: Tensor[T, 2],
    packed: Tensor[u8, 2],
    scales: Tensor[T, 2],
    c: MutTensor[T, 2],
    half: Comptime[int],
    bm: Comptime[int],
    bn: Comptime[int],
):
    row, col = cube_pos_x() * bm, cube_pos_y() * bn
    acc = tile.zeros((bm, bn), f32)
    for group in range(scales.shape[0]):
        pairs = tile.load(packed, (group * half, col), (half, bn))
        scale = tile.load(scales, (group, col), (1, bn))
        low, high = ((pairs & 15).astype(T) - 8) * scale, ((pairs >> 4).astype(T) - 8) * scale
        acc += tile.load(a, (row, 2 * group * half), (bm, half)) @ low
        acc += tile.load(a, (row, (2 * group + 1) * half), (bm, half)) @ high
    tile.store(c, (row, col), acc)


def inputs(draw, m, n, k, group, dtype):
    groups = cubes(k, group)
    scales = draw.normal((groups, n), dtype, mean=0.02, deviation=0.004)
    return [draw.normal((m, k), dtype), draw.integers((groups * group // 2, n), "u8", 256), scales]


def outputs(m, n, k, group, dtype):
    return [((m, n), dtype)]


def exact(xp, a, packed, scales):
    pairs = packed.reshape(len(scales), -1, packed.shape[1])
    weights = (xp.concatenate([pairs & 15, pairs >> 4], axis=1) - 8) * scales[:, None]
    return [a @ weights.reshape(-1, packed.shape[1])[: a.shape[1]]]


def candidates(m, **size):
    if m <= 16:
        return table("bm bn", (16, 32), (16, 64), (16, 128), (16, 256), (64, 128))
    return table("bm bn", (128, 128), (256, 128), (128, 256), (256, 64))


def launches(a, packed, scales, c, bm, bn):
    grid, half = (cubes(c.shape[0], bm), cubes(c.shape[1], bn)), packed.shape[0] // scales.shape[0]
    return [launch(int4_matmul, grid, a, packed, scales, c, half, bm, bn)]


@jit
def _add_product(acc, a, nibbles, scale, swapped: tl.constexpr):
    weights = (nibbles.to(a.dtype) - 8) * scale
    return tl.dot(weights.T, a.T, acc) if swapped else tl.dot(a, weights, acc)


@jit
def _int4_matmul(
    a,
    packed,
    scales,
    c,
    m,
    n,
    k,
    half: tl.constexpr,
    bm: tl.constexpr,
    bn: tl.constexpr,
    swapped: tl.constexpr,
):
    """Whole groups only. If `swapped`, the weights are the left operand, which `wgmma` takes in registers."""
    rows = tl.program_id(0) * bm + tl.arange(0, bm)[:, None]
    cols = tl.program_id(1) * bn + tl.arange(0, bn)[None, :]
    a += rows * k + tl.arange(0, half)[None, :]
    packed += tl.arange(0, half)[:, None] * n + cols
    acc = tl.zeros((bn, bm) if swapped else (bm, bn), tl.float32)
    for group in range(k // (2 * half)):
        pairs, scale = tl.load(packed, cols < n), tl.load(scales + group * n + cols, cols < n)
        acc = _add_product(acc, tl.load(a, rows < m), pairs & 15, scale, swapped)
        acc = _add_product(acc, tl.load(a + half, rows < m), pairs >> 4, scale, swapped)
        a += 2 * half
        packed += half * n
    tl.store(c + rows * n + cols, acc.T if swapped else acc, (rows < m) & (cols < n))


def triton_candidates(m, **size):
    if m <= 16:
        plain = (16, 32, False, 2, 4), (16, 64, False, 4, 4), (16, 128, False, 4, 4)
        swapped = (16, 64, True, 4, 4), (16, 128, True, 8, 4)
    else:
        plain = (128, 128, False, 4, 3), (256, 128, False, 8, 3)
        swapped = (
            (128, 128, True, 4, 3),
            (256, 128, True, 8, 3),
            (128, 256, True, 8, 3),
            (128, 64, True, 4, 3),
        )
    return table("bm bn swapped num_warps num_stages", *plain, *swapped)


def run_triton(a, packed, scales, c, bm, bn, **candidate):
    (m, n), half = c.shape, len(packed) // len(scales)
    _int4_matmul[cubes(m, bm), cubes(n, bn)](
        a, packed, scales, c, m, n, a.shape[1], half, bm, bn, **candidate
    )
