"""Layer norm, which also keeps each row's mean and reciprocal deviation for the backward pass."""

from benchmarks.tiles.common import FAST, Hint, T, jit, launch, power_of_two, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, f32, rsqrt

CASES = {"32768x4096": {"rows": 32768, "columns": 4096, "dtype": "bf16"}}
SMALL = {"rows": 3, "columns": 100, "dtype": "f16"}
TOLERANCE = 0.0
EPSILON = 1e-5


@tile.kernel(units="units", fast_math=FAST)
def layer_norm(
    x: Tensor[T, 2],
    weight: Tensor[T, 1],
    bias: Tensor[T, 1],
    y: MutTensor[T, 2],
    means: MutTensor[f32, 1],
    scales: MutTensor[f32, 1],
    width: Comptime[int],
    units: Hint = None,
):
    row, n = cube_pos_x(), x.shape[1]
    v = tile.load(x, (row, 0), (width,)).astype(f32)
    mean = v.sum() / f32(n)
    centred = tile.where(tile.arange(width) < n, v - mean, 0)
    scale = rsqrt((centred * centred).sum() / f32(n) + EPSILON)
    tile.store(y, (row, 0), centred * scale * tile.load(weight, 0, (width,)) + tile.load(bias, 0, (width,)))
    tile.store(means, row, mean)
    tile.store(scales, row, scale)


def inputs(draw, rows, columns, dtype):
    x = draw.normal((rows, columns), dtype, mean=2.0)
    return [x, draw.normal((columns,), dtype, mean=1.0, deviation=0.2), draw.normal((columns,), dtype)]


def outputs(rows, columns, dtype):
    return [((rows, columns), dtype), ((rows,), "f32"), ((rows,), "f32")]


def statistics(x):
    mean = x.mean(axis=1)
    return mean, (((x - mean[:, None]) ** 2).mean(axis=1) + EPSILON) ** -0.5


def exact(xp, x, weight, bias):
    mean, scale = statistics(x)
    return [(x - mean[:, None]) * scale[:, None] * weight + bias, mean, scale]


def candidates(**size):
    return table("units", None, 128, 256, 512)


def launches(x, *others, **candidate):
    return [launch(layer_norm, (x.shape[0],), x, *others, power_of_two(x.shape[1]), **candidate)]


@jit
def _layer_norm(x, weight, bias, y, means, scales, n, epsilon, width: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, width)
    inside = at < n
    v = tl.load(x + row * n + at, inside, 0.0).to(tl.float32)
    mean = tl.sum(v, 0) / n
    centred = tl.where(inside, v - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / n + epsilon)
    result = centred * scale * tl.load(weight + at, inside) + tl.load(bias + at, inside)
    tl.store(y + row * n + at, result, inside)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)


def triton_candidates(**size):
    return table("num_warps", 2, 4, 8, 16)


def run_triton(x, *others, **candidate):
    rows, n = x.shape
    _layer_norm[(rows,)](x, *others, n, EPSILON, power_of_two(n), **candidate)
