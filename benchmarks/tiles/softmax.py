"""The softmax of each row, which one tile holds whole."""

import math

from benchmarks.tiles.common import FAST, Hint, T, jit, launch, power_of_two, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, exp, f32

CASES = {"32768x4096": {"rows": 32768, "columns": 4096, "dtype": "bf16"}}
SMALL = {"rows": 3, "columns": 100, "dtype": "f16"}
TOLERANCE = 0.0


@tile.kernel(units="units", fast_math=FAST)
def softmax(x: Tensor[T, 2], y: MutTensor[T, 2], width: Comptime[int], units: Hint = None):
    v = tile.load(x, (cube_pos_x(), 0), (width,), fill=-math.inf).astype(f32)
    e = exp(v - v.max())
    tile.store(y, (cube_pos_x(), 0), e / e.sum())


def inputs(draw, rows, columns, dtype):
    return [draw.normal((rows, columns), dtype, deviation=2.0)]


def outputs(rows, columns, dtype):
    return [((rows, columns), dtype)]


def exact(xp, x):
    e = xp.exp(x - xp.amax(x, axis=1, keepdims=True))
    return [e / e.sum(axis=1, keepdims=True)]


def candidates(**size):
    return table("units", None, 128, 256, 512)


def launches(x, y, **candidate):
    return [launch(softmax, (x.shape[0],), x, y, power_of_two(x.shape[1]), **candidate)]


@jit
def _softmax(x, y, n, width: tl.constexpr):
    start, at = tl.program_id(0).to(tl.int64) * n, tl.arange(0, width)
    v = tl.load(x + start + at, at < n, float("-inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(y + start + at, e / tl.sum(e, 0), at < n)


def triton_candidates(**size):
    return table("num_warps", 2, 4, 8, 16)


def run_triton(x, y, **candidate):
    _softmax[(x.shape[0],)](x, y, x.shape[1], power_of_two(x.shape[1]), **candidate)
