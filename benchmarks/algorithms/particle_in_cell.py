"""Particle in cell: each particle drifts on a torus, and atomics share its charge among four nodes."""

import itertools

import numpy as np
from algorithms.common import F, Program, U, get_num_threads, kernel, parallel, prange, uniform, up, up_loops

from cubec.lang import (
    Atomic,
    Buffer,
    MutBuffer,
    absolute_pos,
    cube_count,
    cube_dim,
    f32,
    floor,
    i32,
)


@kernel(256)
def drift_and_deposit(
    px: MutBuffer[f32],
    py: MutBuffer[f32],
    vx: Buffer[f32],
    vy: Buffer[f32],
    density: MutBuffer[Atomic[f32]],
    h: i32,
    w: i32,
    dt: f32,
):
    for i in range(absolute_pos(), len(px), cube_count() * cube_dim()):
        x, y = px[i] + dt * vx[i], py[i] + dt * vy[i]
        x, y = x - w * floor(x / w), y - h * floor(y / h)
        px[i], py[i] = x, y
        column, row = int(x), int(y)
        fx, fy = x - column, y - row
        for r, wy in (row, 1 - fy), (row + 1, fy):
            for c, wx in (column, 1 - fx), (column + 1, fx):
                density.reshape(h, w)[r % h, c % w] += wx * wy


@parallel
def particle_in_cell_loops(px, py, vx, vy, density, dt, threads):
    """Numba has no atomics on a CPU. Each thread has a grid of its own, with a margin in place of `%`."""
    h, w = density.shape
    grids, share = np.empty((threads, h + 2, w + 2), F), up_loops(len(px), threads)
    for thread in prange(threads):
        grid, first = grids[thread], np.int64(thread) * share
        xs, ys, us, vs = px[first : first + share], py[first:], vx[first:], vy[first:]
        grid[:] = 0
        for i in range(len(xs)):
            x, y = xs[i] + dt * us[i], ys[i] + dt * vs[i]
            x, y = x - F(w) * np.floor(x / F(w)), y - F(h) * np.floor(y / F(h))
            xs[i], ys[i] = x, y
            column, row = U(np.int32(x)), U(np.int32(y))
            fx, fy = x - F(column), y - F(row)
            grid[row, column] += (F(1) - fx) * (F(1) - fy)
            grid[row, column + U(1)] += fx * (F(1) - fy)
            grid[row + U(1), column] += (F(1) - fx) * fy
            grid[row + U(1), column + U(1)] += fx * fy
    for i in prange(h):
        out = density[i]
        for thread in range(threads):
            for source in range(np.int64(i), h + 2, h):
                line = grids[thread, source]
                for j in range(w):
                    out[j] += line[j]
                out[0] += line[w]
                out[1] += line[w + 1]


class ParticleInCell(Program):
    sizes = (3001, 11, 19), (2_000_000, 250, 250), (16_000_000, 500, 500)
    outputs, restored = ("density",), ("density", "px", "py")
    cuda = """
KERNEL drift_and_deposit(OUT(float) px, OUT(float) py, IN(float) vx, IN(float) vy, OUT(float) density,
                         int h, int w, float dt, int n) {
  for (int i = POS(x); i < n; i += gridDim.x * blockDim.x) {
    float x = px[i] + dt * vx[i], y = py[i] + dt * vy[i];
    x -= w * floorf(x / w); y -= h * floorf(y / h);
    px[i] = x; py[i] = y;
    int column = (int)x, row = (int)y;
    float fx = x - column, fy = y - row;
    int x0 = column % w, x1 = (column + 1) % w, y0 = row % h, y1 = (row + 1) % h;
    atomicAdd(&density[y0 * w + x0], (1 - fx) * (1 - fy));
    atomicAdd(&density[y0 * w + x1], fx * (1 - fy));
    atomicAdd(&density[y1 * w + x0], (1 - fx) * fy);
    atomicAdd(&density[y1 * w + x1], fx * fy);
  }
}"""

    def make(self, n, h, w):
        x, y, vx, vy = uniform(4, n)
        return {"px": x * w, "py": y * h, "vx": 8 * vx - 4, "vy": 8 * vy - 4, "density": np.zeros((h, w), F)}

    def drive(self, go, d):
        n, (h, w) = d.px.size, d.density.shape
        arrays = d.px, d.py, d.vx, d.vy, d.density.reshape(-1)
        go(drift_and_deposit, up(n, 8 * 256), *arrays, h, w, 0.5, lengths=[n])

    def loops(self, d):
        particle_in_cell_loops(d.px, d.py, d.vx, d.vy, d.density, F(0.5), get_num_threads())

    def reference(self, d):
        density = d.density.astype(float)
        h, w = density.shape
        (column, fx), (row, fy) = np.divmod(d.px + 0.5 * d.vx, 1), np.divmod(d.py + 0.5 * d.vy, 1)
        for (dy, wy), (dx, wx) in itertools.product(enumerate((1 - fy, fy)), enumerate((1 - fx, fx))):
            np.add.at(density, ((row.astype(int) + dy) % h, (column.astype(int) + dx) % w), wy * wx)
        return [density]
