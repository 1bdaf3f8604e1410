"""Rodinia's hotspot: several steps of a stencil in one shrinking tile."""

import numpy as np
from algorithms.common import F, Program, inlined, kernel, neighbours, parallel, prange, uniform, up

from cubec.lang import (
    MutTensor,
    Tensor,
    cube_pos_x,
    cube_pos_y,
    f32,
    i32,
    shared,
    sync_cube,
    unit_pos_x,
    unit_pos_y,
)


@kernel((16, 16))
def hotspot(src: Tensor[f32, 2], power: Tensor[f32, 2], dst: MutTensor[f32, 2], steps: i32):
    temp = shared(f32, (16, 16))
    rows, cols = src.shape
    tx, ty = unit_pos_x(), unit_pos_y()
    x = cube_pos_x() * (16 - 2 * steps) - steps + tx
    y = cube_pos_y() * (16 - 2 * steps) - steps + ty
    inside = 0 <= y < rows and 0 <= x < cols
    p = t = 0.0
    if inside:
        p, t = power[y, x], src[y, x]
    n, s = ty - 1 if y > 0 else ty, ty + 1 if y < rows - 1 else ty
    w, e = tx - 1 if x > 0 else tx, tx + 1 if x < cols - 1 else tx
    active = False
    for k in range(steps):
        temp[ty, tx] = t
        sync_cube()
        active = inside and k < tx < 15 - k and k < ty < 15 - k
        if active:
            along_y, along_x = temp[n, tx] + temp[s, tx] - 2 * t, temp[ty, w] + temp[ty, e] - 2 * t
            t += 0.5 * (p + 0.2 * along_y + 0.3 * along_x + 0.01 * (80 - t))
        sync_cube()
    if active:
        dst[y, x] = t


@inlined
def heat(t, p, n, s, w, e):
    return t + F(0.5) * (p + F(0.2) * (n + s - t - t) + F(0.3) * (w + e - t - t) + F(0.01) * (F(80) - t))


@parallel
def hotspot_loops(src, power, dst):
    rows, cols = src.shape
    for i in prange(rows):
        y = np.int64(i)
        n, t, s, p, out = src[max(y - 1, 0)], src[y], src[min(y + 1, rows - 1)], power[y], dst[y]
        out[0] = heat(t[0], p[0], n[0], s[0], t[0], t[1])
        for x in range(cols - 2):
            out[x + 1] = heat(t[x + 1], p[x + 1], n[x + 1], s[x + 1], t[x], t[x + 2])
        out[-1] = heat(t[-1], p[-1], n[-1], s[-1], t[-2], t[-1])


class Hotspot(Program):
    sizes = (37, 53), (2048, 2048), (4096, 4096)
    outputs = ("a",)
    cuda = """
KERNEL hotspot(IN(float) src, IN(float) power, OUT(float) dst, int steps, int rows, int cols) {
  __shared__ float temp[16][16];
  int tx = threadIdx.x, ty = threadIdx.y;
  int x = (int)blockIdx.x * (16 - 2 * steps) - steps + tx;
  int y = (int)blockIdx.y * (16 - 2 * steps) - steps + ty;
  bool inside = 0 <= y && y < rows && 0 <= x && x < cols, active = false;
  float p = 0, t = 0;
  if (inside) { p = power[y * cols + x]; t = src[y * cols + x]; }
  int n = y > 0 ? ty - 1 : ty, s = y < rows - 1 ? ty + 1 : ty;
  int w = x > 0 ? tx - 1 : tx, e = x < cols - 1 ? tx + 1 : tx;
  for (int k = 0; k < steps; k++) {
    temp[ty][tx] = t;
    __syncthreads();
    active = inside && k < tx && tx < 15 - k && k < ty && ty < 15 - k;
    if (active) {
      float along_y = temp[n][tx] + temp[s][tx] - 2 * t, along_x = temp[ty][w] + temp[ty][e] - 2 * t;
      t += 0.5f * (p + 0.2f * along_y + 0.3f * along_x + 0.01f * (80 - t));
    }
    __syncthreads();
  }
  if (active) dst[y * cols + x] = t;
}"""

    def make(self, rows, cols):
        return {
            "a": uniform(rows, cols, low=320, high=340),
            "b": np.zeros((rows, cols), F),
            "power": uniform(rows, cols),
        }

    def drive(self, go, d):
        rows, cols = d.a.shape
        for src, dst in [(d.a, d.b), (d.b, d.a)] * 2:
            go(hotspot, (up(cols, 12), up(rows, 12)), src, d.power, dst, 2)

    def loops(self, d):
        for src, dst in [(d.a, d.b), (d.b, d.a)] * 4:
            hotspot_loops(src, d.power, dst)

    def reference(self, d):
        t = d.a.astype(float)
        for _ in range(8):
            n, s, w, e = neighbours(t)
            t = t + 0.5 * (d.power + 0.2 * (n + s - 2 * t) + 0.3 * (w + e - 2 * t) + 0.01 * (80 - t))
        return [t]
