"""The gradients of layer norm. Each cube sums those of the weight and the bias over its own rows, and a
second kernel adds these partial sums."""

from benchmarks.tiles.common import FAST, Hint, T, cubes, jit, launch, power_of_two, scratch, table, tl
from benchmarks.tiles.layer_norm import statistics
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_count_x, cube_pos_x, f32

CASES = {"32768x4096": {"rows": 32768, "columns": 4096, "dtype": "bf16"}}
SMALL = {"rows": 7, "columns": 40, "dtype": "f16"}
TOLERANCE = 0.0
SUMMED = 128, 32
"""The second kernel's tile."""


@tile.kernel(units="units", fast_math=FAST)
def layer_norm_backward(
    dy: Tensor[T, 2],
    x: Tensor[T, 2],
    weight: Tensor[T, 1],
    means: Tensor[f32, 1],
    scales: Tensor[f32, 1],
    dx: MutTensor[T, 2],
    partial: MutTensor[f32, 3],
    width: Comptime[int],
    units: Hint = None,
):
    w, n = tile.load(weight, 0, (width,)).astype(f32), f32(x.shape[1])
    dw, db = tile.zeros((width,), f32), tile.zeros((width,), f32)
    for row in range(cube_pos_x(), x.shape[0], cube_count_x()):
        g = tile.load(dy, (row, 0), (width,)).astype(f32)
        normed = (tile.load(x, (row, 0), (width,)).astype(f32) - means[row]) * scales[row]
        wg = w * g
        tile.store(dx, (row, 0), (wg - normed * ((normed * wg).sum() / n) - wg.sum() / n) * scales[row])
        dw += g * normed
        db += g
    tile.store(partial, (0, cube_pos_x(), 0), dw)
    tile.store(partial, (1, cube_pos_x(), 0), db)


@tile.kernel
def add_partial_sums(partial: Tensor[f32, 3], dw: MutTensor[T, 1], db: MutTensor[T, 1]):
    col = cube_pos_x() * SUMMED[1]
    for_weight, for_bias = tile.zeros(SUMMED, f32), tile.zeros(SUMMED, f32)
    for row in range(0, partial.shape[1], SUMMED[0]):
        for_weight += tile.load(partial, (0, row, col), SUMMED)
        for_bias += tile.load(partial, (1, row, col), SUMMED)
    tile.store(dw, col, for_weight.sum(0))
    tile.store(db, col, for_bias.sum(0))


def inputs(draw, rows, columns, dtype):
    dy, x = draw.normal((rows, columns), dtype), draw.normal((rows, columns), dtype, mean=2.0)
    weight = draw.normal((columns,), dtype, mean=1.0, deviation=0.2)
    return [dy, x, weight, *(draw.cast(each, "f32") for each in statistics(draw.cast(x, "f32")))]


def outputs(rows, columns, dtype):
    return [((rows, columns), dtype), ((columns,), dtype), ((columns,), dtype)]


def exact(xp, dy, x, weight, means, scales):
    normed, wg = (x - means[:, None]) * scales[:, None], weight * dy
    dx = wg - normed * (normed * wg).mean(axis=1, keepdims=True) - wg.mean(axis=1, keepdims=True)
    return [dx * scales[:, None], (dy * normed).sum(axis=0), dy.sum(axis=0)]


def candidates(**size):
    return table("groups units", (264, None), (528, None), (264, 256), (528, 256), (264, 512), (132, 512))


def launches(dy, x, weight, means, scales, dx, dw, db, groups, **hints):
    n = x.shape[1]
    partial = scratch(x, 2, groups, n)
    arrays = dy, x, weight, means, scales, dx, partial
    return [
        launch(layer_norm_backward, (groups,), *arrays, power_of_two(n), **hints),
        launch(add_partial_sums, (cubes(n, SUMMED[1]),), partial, dw, db),
    ]


@jit
def _backward(dy, x, weight, means, scales, dx, partial, rows, n, width: tl.constexpr, stages: tl.constexpr):
    group, groups, at = tl.program_id(0), tl.num_programs(0), tl.arange(0, width)
    inside = at < n
    w = tl.load(weight + at, inside, 0.0).to(tl.float32)
    dw, db = tl.zeros((width,), tl.float32), tl.zeros((width,), tl.float32)
    for row in tl.range(group, rows, groups, num_stages=stages):
        g, scale = tl.load(dy + row * n + at, inside, 0.0).to(tl.float32), tl.load(scales + row)
        normed = (tl.load(x + row * n + at, inside, 0.0).to(tl.float32) - tl.load(means + row)) * scale
        wg = w * g
        result = (wg - normed * (tl.sum(normed * wg, 0) / n) - tl.sum(wg, 0) / n) * scale
        tl.store(dx + row * n + at, result, inside)
        dw += g * normed
        db += g
    tl.store(partial + group * n + at, dw, inside)
    tl.store(partial + (groups + group) * n + at, db, inside)


@jit
def _add_partial_sums(partial, dw, db, groups, n, bm: tl.constexpr, bn: tl.constexpr):
    cols = tl.program_id(0) * bn + tl.arange(0, bn)
    for_weight, for_bias = tl.zeros((bm, bn), tl.float32), tl.zeros((bm, bn), tl.float32)
    for first in range(0, groups, bm):
        rows = first + tl.arange(0, bm)[:, None]
        inside = (rows < groups) & (cols < n)
        for_weight += tl.load(partial + rows * n + cols, inside, 0.0)
        for_bias += tl.load(partial + (groups + rows) * n + cols, inside, 0.0)
    tl.store(dw + cols, tl.sum(for_weight, 0), cols < n)
    tl.store(db + cols, tl.sum(for_bias, 0), cols < n)


def triton_candidates(**size):
    rows = (264, 8, 1), (528, 8, 1), (264, 16, 1), (264, 8, 3), (264, 4, 3), (132, 16, 4)
    return table("groups num_warps stages", *rows)


def run_triton(dy, x, weight, means, scales, dx, dw, db, groups, **candidate):
    rows, n = x.shape
    partial = scratch(x, 2, groups, n)
    _backward[(groups,)](dy, x, weight, means, scales, dx, partial, rows, n, power_of_two(n), **candidate)
    _add_partial_sums[(cubes(n, SUMMED[1]),)](partial, dw, db, groups, n, *SUMMED)
