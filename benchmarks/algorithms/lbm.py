"""Lattice Boltzmann, D2Q9: pull, then collide or bounce back, on a torus."""

import numpy as np
from algorithms.common import F, Program, kernel, parallel, prange, uniform

from cubec import units
from cubec.lang import MutTensor, Tensor, absolute_pos_x, absolute_pos_y, f32

CX, CY = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS, OPPOSITE = (4 / 9,) + (1 / 9,) * 4 + (1 / 36,) * 4, (0, 3, 4, 1, 2, 7, 8, 5, 6)


@kernel((64, 2))
def lbm(src: Tensor[f32, 3], solid: Tensor[bool, 2], dst: MutTensor[f32, 3], omega: f32):
    x, y = absolute_pos_x(), absolute_pos_y()
    ny, nx = solid.shape
    if x >= nx or y >= ny:
        return
    f = [src[q, (y - CY[q] + ny) % ny, (x - CX[q] + nx) % nx] for q in range(9)]
    if solid[y, x]:
        dst[:, y, x] = [f[q] for q in OPPOSITE]
        return
    rho = sum(f)
    ux, uy = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho, (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho
    for q, (cx, cy, weight) in enumerate(zip(CX, CY, WEIGHTS, strict=True)):
        cu = 3 * (cx * ux + cy * uy)
        settled = weight * rho * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
        dst[q, y, x] = f[q] + omega * (settled - f[q])


@parallel
def lbm_loops(src, solid, dst, omega):
    ny, nx = solid.shape
    for row in prange(ny):
        y = np.int64(row)
        f, rho, ux, uy, wall = (
            np.empty((9, nx), F),
            np.empty(nx, F),
            np.empty(nx, F),
            np.empty(nx, F),
            solid[y],
        )
        for q in range(9):
            line = src[q, (y - CY[q]) % ny]
            inner, shifted = f[q, 1:], line[1 - CX[q] :]
            for x in range(nx - 2):
                inner[x] = shifted[x]
            f[q, 0], f[q, -1] = line[-CX[q]], line[(-1 - CX[q]) % nx]
        for x in range(nx):
            east, west = f[1, x] + f[5, x] + f[8, x], f[3, x] + f[6, x] + f[7, x]
            total = f[0, x] + f[2, x] + f[4, x] + east + west
            along_y = f[2, x] + f[5, x] + f[6, x] - f[4, x] - f[7, x] - f[8, x]
            rho[x], ux[x], uy[x] = total, (east - west) / total, along_y / total
        for q in range(9):
            cx, cy, weight, ours, back, out = (
                F(3 * CX[q]),
                F(3 * CY[q]),
                F(WEIGHTS[q]),
                f[q],
                f[OPPOSITE[q]],
                dst[q, y],
            )
            for x in range(nx):
                cu, uu, bounced = cx * ux[x] + cy * uy[x], ux[x] * ux[x] + uy[x] * uy[x], back[x]
                relaxed = ours[x] + omega * (
                    weight * rho[x] * (F(1) + cu + F(0.5) * cu * cu - F(1.5) * uu) - ours[x]
                )
                out[x] = bounced if wall[x] else relaxed


class Lbm(Program):
    sizes = (13, 71), (1000, 1000), (2000, 2000)
    outputs = ("a",)
    cuda = """
KERNEL lbm(IN(float) src, IN(bool) solid, OUT(float) dst, float omega, int, int ny, int nx) {
  const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
  const int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
  const float weights[9] = {4.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 9,
                            1.f / 36, 1.f / 36, 1.f / 36, 1.f / 36};
  int x = POS(x), y = POS(y);
  if (x >= nx || y >= ny) return;
  float f[9], rho = 0;
  UNROLL for (int q = 0; q < 9; q++)
    rho += f[q] = src[(q * ny + (y - cy[q] + ny) % ny) * nx + (x - cx[q] + nx) % nx];
  if (solid[y * nx + x]) {
    UNROLL for (int q = 0; q < 9; q++) dst[(q * ny + y) * nx + x] = f[opposite[q]];
    return;
  }
  float ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho;
  float uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho;
  UNROLL for (int q = 0; q < 9; q++) {
    float cu = 3 * (cx[q] * ux + cy[q] * uy);
    dst[(q * ny + y) * nx + x] =
        f[q] + omega * (weights[q] * rho * (1 + cu + 0.5f * cu * cu - 1.5f * (ux * ux + uy * uy)) - f[q]);
  }
}"""

    def make(self, ny, nx):
        a = uniform(9, ny, nx, low=0.9, high=1.1) * F(WEIGHTS)[:, None, None]
        y, x = np.ogrid[:ny, :nx]
        return {
            "a": a,
            "b": np.zeros_like(a),
            "solid": ((y - ny / 2) ** 2 + (x - nx / 4) ** 2 < (ny / 5) ** 2) | (y == 0),
        }

    def drive(self, go, d):
        ny, nx = d.solid.shape
        for src, dst in [(d.a, d.b), (d.b, d.a)] * 2:
            go(lbm, units(nx, ny), src, d.solid, dst, 1.2)

    def loops(self, d):
        for src, dst in [(d.a, d.b), (d.b, d.a)] * 2:
            lbm_loops(src, d.solid, dst, F(1.2))

    def reference(self, d):
        f, (cx, cy, weights) = d.a.astype(float), np.array([CX, CY, WEIGHTS])[:, :, None, None]
        for _ in range(4):
            f = np.array([np.roll(f[q], (CY[q], CX[q]), (0, 1)) for q in range(9)])
            rho = f.sum(0)
            ux, uy = (cx * f).sum(0) / rho, (cy * f).sum(0) / rho
            cu = 3 * (cx * ux + cy * uy)
            settled = weights * rho * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2))
            f = np.where(d.solid, f[list(OPPOSITE)], f + 1.2 * (settled - f))
        return [f]
