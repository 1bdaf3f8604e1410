"""The gradients of layer norm. Each cube sums those of the weight and the bias over its own rows, and a
second kernel adds these partial sums."""

from benchmarks.tiles.common import FAST, Hint, T, cubes, launch, power_of_two, scratch, table
from benchmarks.tiles.layer_norm import statistics
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_count_x, cube_pos_x, f32

CASES = {"32768x4096": {"rows": 32768, "columns": 4096, "dtype": "bf16"}}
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
