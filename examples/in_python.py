"""The kernels of the .cube files beside this one, in Python."""

import math

import cubec
from cubec.lang import (
    Atomic,
    Buffer,
    MutBuffer,
    MutTensor,
    Tensor,
    Vec,
    absolute_pos,
    absolute_pos_x,
    absolute_pos_y,
    atomic_add,
    cube_count,
    cube_pos,
    exp,
    f32,
    fma,
    i32,
    index,
    plane_elect,
    plane_sum,
    recip,
    shared,
    sync_cube,
    u8,
    u32,
    unit_pos,
    unit_pos_x,
    unit_pos_y,
    unroll,
)


@cubec.kernel(cube_dim=256)
def saxpy(x: Buffer[f32], y: MutBuffer[f32], a: f32):
    i = absolute_pos()
    if i < len(y):
        y[i] = fma(a, x[i], y[i])


@cubec.kernel(cube_dim=256)
def saxpy4(x: Buffer[Vec[f32, 4]], y: MutBuffer[Vec[f32, 4]], a: f32):
    i = absolute_pos()
    y.padded[i] = fma(a, x.padded[i], y.padded[i])


@cubec.kernel(cube_dim=256)
def sum(x: Buffer[f32], total: MutBuffer[Atomic[f32]]):
    mine = 0.0
    for k in range(absolute_pos(), len(x), cube_count() * 256):
        mine += x[k]
    part = plane_sum(mine)
    if plane_elect():
        atomic_add(total[0], part)


@cubec.kernel(cube_dim=256)
def histogram(data: Buffer[u8], bins: MutBuffer[Atomic[u32]]):
    counts = shared(Atomic[u32], 256)
    unit = unit_pos()
    counts[unit] = 0
    sync_cube()
    for i in range(absolute_pos(), len(data), cube_count() * 256):
        counts[data[i]] += 1
    sync_cube()
    bins[unit] += counts[unit]


@cubec.kernel(cube_dim=(32, 8))
def mandelbrot(out: MutTensor[i32, 2], limit: i32):
    col, row = absolute_pos_x(), absolute_pos_y()
    side = out.shape[0]
    cr, ci = fma(col, 3.0 / side, -2.0), fma(row, 2.0 / side, -1.0)
    re = im = 0.0
    steps = 0
    for k in range(limit):
        if re * re + im * im > 4.0:
            break
        re, im = re * re - im * im + cr, fma(re + re, im, ci)
        steps = k + 1
    out.padded[row, col] = steps


@cubec.kernel(cube_dim=(16, 16))
def matmul(a: Tensor[f32, 2], b: Tensor[f32, 2], c: MutTensor[f32, 2]):
    tile_a, tile_b = shared(f32, (16, 16)), shared(f32, (16, 16))
    x, y = unit_pos_x(), unit_pos_y()
    col, row = absolute_pos_x(), absolute_pos_y()
    total = 0.0
    for start in range(0, a.shape[1], 16):
        tile_a[y, x], tile_b[y, x] = a.padded[row, start + x], b.padded[start + y, col]
        sync_cube()
        for k in unroll(range(16)):
            total = fma(tile_a[y, k], tile_b[k, x], total)
        sync_cube()
    c.padded[row, col] = total


@cubec.func
def cube_reduce(scratch, value, combine):
    """Combines the values of a whole cube, by a tree in shared memory."""
    unit = unit_pos()
    scratch[unit] = value
    sync_cube()
    for level in range(8):
        half = index(128) >> level
        if unit < half:
            scratch[unit] = combine(scratch[unit], scratch[unit + half])
        sync_cube()
    result = scratch[0]
    sync_cube()
    return result


@cubec.kernel(cube_dim=256)
def softmax(x: Buffer[f32], y: MutBuffer[f32], cols: index):
    scratch = shared(f32, 256)
    base, mine = cube_pos() * cols, range(unit_pos(), cols, 256)
    top = -math.inf
    for c in mine:
        top = max(top, x[base + c])
    top = cube_reduce(scratch, top, max)
    total = 0.0
    for c in mine:
        y[base + c] = weight = exp(x[base + c] - top)
        total += weight
    scale = recip(cube_reduce(scratch, total, lambda a, b: a + b))
    for c in mine:
        y[base + c] *= scale
