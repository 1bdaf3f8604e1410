"""A 3 by 3 convolution with a bias and a ReLU, as an implicit matmul. The channels are the last axis."""

from benchmarks.tiles.common import T, cubes, described, jit, launch, table, tl
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, cube_pos_z, f32, i32

CASES = {"32x64x64x256": {"shape": (32, 64, 64, 256), "filters": 256, "dtype": "f16"}}
SMALL = {"shape": (2, 9, 18, 72), "filters": 40, "dtype": "f16"}
TOLERANCE = 0.0


@tile.kernel
def convolution(
    x: Tensor[T, 4],
    weights: Tensor[T, 3],
    bias: Tensor[T, 1],
    y: MutTensor[T, 4],
    bh: Comptime[int],
    bw: Comptime[int],
    bn: Comptime[int],
    bk: Comptime[int],
):
    across = (x.shape[2] + bw - 1) // bw
    top, left = i32(cube_pos_y() // across) * bh, i32(cube_pos_y() % across) * bw
    image, col = cube_pos_z(), cube_pos_x() * bn
    acc = tile.zeros((bh * bw, bn), f32)
    for tap in range(9):
        for k in range(0, x.shape[3], bk):
            patch = tile.load(x, (image, top + tap // 3 - 1, left + tap % 3 - 1, k), (bh, bw, bk))
            acc += patch.reshape(bh * bw, bk) @ tile.load(weights, (tap, k, col), (bk, bn))
    acc = max(acc + tile.load(bias, col, (bn,)), 0)
    tile.store(y, (image, top, left, col), acc.reshape(bh, bw, bn))


def inputs(draw, shape, filters, dtype):
    weights = draw.normal((9, shape[3], filters), dtype, deviation=(9 * shape[3]) ** -0.5)
    return [draw.normal(shape, dtype), weights, draw.normal((filters,), dtype, mean=0.5)]


def outputs(shape, filters, dtype):
    return [((*shape[:3], filters), dtype)]


def exact(xp, x, weights, bias):
    images, height, width, channels = x.shape
    padded = xp.zeros((images, height + 2, width + 2, channels), dtype=x.dtype, device=x.device)
    padded[:, 1:-1, 1:-1] = x
    shifted = (padded[:, tap // 3 :, tap % 3 :][:, :height, :width] for tap in range(9))
    return [(sum(each @ tap for each, tap in zip(shifted, weights, strict=True)) + bias).clip(0)]


def candidates(**size):
    return table("bh bw bn bk", (8, 16, 256, 64), (8, 16, 128, 64), (16, 16, 128, 64), (2, 64, 256, 64))


def _grid(y, bh, bw, bn):
    return cubes(y.shape[3], bn), cubes(y.shape[1], bh) * cubes(y.shape[2], bw), y.shape[0]


def launches(x, weights, bias, y, bh, bw, bn, bk):
    return [launch(convolution, _grid(y, bh, bw, bn), x, weights, bias, y, bh, bw, bn, bk)]


@jit
def _convolution(
    x,
    weights,
    bias,
    y,
    height,
    width,
    channels,
    n,
    bh: tl.constexpr,
    bw: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    tma: tl.constexpr,
):
    across, steps = tl.cdiv(width, bw), tl.cdiv(channels, bk)
    top, left = tl.program_id(1) // across * bh, tl.program_id(1) % across * bw
    image, col = tl.program_id(2), tl.program_id(0) * bn
    pixels, cols = tl.arange(0, bh * bw)[:, None], col + tl.arange(0, bn)[None, :]
    down, along, inner = top + pixels // bw, left + pixels % bw, tl.arange(0, bk)
    place = (image * height + down) * width + along
    acc = tl.zeros((bh * bw, bn), tl.float32)
    for step in range(9 * steps):  # One loop, since only the innermost is pipelined.
        tap, k = step // steps, step % steps * bk
        dy, dx = tap // 3 - 1, tap % 3 - 1
        if tma:
            patch = x.load([image, top + dy, left + dx, k]).reshape(bh * bw, bk)
            filters = weights.load([tap, k, col]).reshape(bk, bn)
        else:
            ks = k + inner
            inside = (down + dy >= 0) & (down + dy < height) & (along + dx >= 0) & (along + dx < width)
            patch = tl.load(x + (place + dy * width + dx) * channels + ks, inside & (ks < channels), 0.0)
            wanted = (ks[:, None] < channels) & (cols < n)
            filters = tl.load(weights + (tap * channels + ks[:, None]) * n + cols, wanted, 0.0)
        acc = tl.dot(patch, filters, acc)
    result = tl.maximum(acc + tl.load(bias + cols, cols < n), 0.0).to(bias.dtype.element_ty)
    if tma:
        y.store([image, top, left, col], result.reshape(1, bh, bw, bn))
    else:
        tl.store(y + place * n + cols, result, (down < height) & (along < width) & (cols < n))


def triton_candidates(**size):
    rows = [(8, 16, bn, 64, tma, bn // 32, 3) for bn in (256, 128) for tma in (True, False)]
    return table(
        "bh bw bn bk tma num_warps num_stages",
        *rows,
        (8, 16, 256, 64, True, 8, 4),
        (16, 16, 128, 64, False, 8, 4),
    )


def run_triton(x, weights, bias, y, bh, bw, bn, bk, tma, **candidate):
    grid, sizes = _grid(y, bh, bw, bn), (*x.shape[1:], y.shape[3])
    if tma:
        x, weights, y = (
            described(x, 1, bh, bw, bk),
            described(weights, 1, bk, bn),
            described(y, 1, bh, bw, bn),
        )
    _convolution[grid](x, weights, bias, y, *sizes, bh, bw, bn, bk, tma, **candidate)
