"""PolyBench's atax: a unit for each row, then one for each column, each adding straight into memory."""

import numpy as np
from algorithms.common import F, Program, kernel, parallel, prange, uniform, up_loops

from cubec import units
from cubec.lang import Buffer, MutBuffer, Tensor, absolute_pos, f32


@kernel(256)
def atax_rows(a: Tensor[f32, 2], x: Buffer[f32], tmp: MutBuffer[f32]):
    i = absolute_pos()
    if i < len(a):
        tmp[i] = 0.0
        for item, weight in zip(a[i], x, strict=True):
            tmp[i] += item * weight


@kernel(256)
def atax_columns(a: Tensor[f32, 2], tmp: Buffer[f32], y: MutBuffer[f32]):
    j = absolute_pos()
    if j < a.shape[1]:
        y[j] = 0.0
        for item, weight in zip(a[:, j], tmp, strict=True):
            y[j] += item * weight


@parallel
def atax_loops(a, x, tmp, y):
    rows, cols = a.shape
    for i in prange(rows):
        total = F(0)
        for j in range(cols):
            total += a[i, j] * x[j]
        tmp[i] = total
    for block in prange(up_loops(cols, 256)):
        first = np.int64(block) * 256
        ours = y[first : first + 256]
        for j in range(len(ours)):
            ours[j] = 0
        for i in range(rows):
            row, weight = a[i, first:], tmp[i]
            for j in range(len(ours)):
                ours[j] += row[j] * weight


class Atax(Program):
    sizes = (67, 301), (4000, 4000), (8000, 8000)
    outputs = ("y",)
    cuda = """
KERNEL atax_rows(IN(float) a, IN(float) x, OUT(float) tmp, int rows, int cols) {
  int i = POS(x);
  if (i >= rows) return;
  tmp[i] = 0;
  for (int j = 0; j < cols; j++) tmp[i] += a[i * cols + j] * x[j];
}
KERNEL atax_columns(IN(float) a, IN(float) tmp, OUT(float) y, int rows, int cols) {
  int j = POS(x);
  if (j >= cols) return;
  y[j] = 0;
  for (int i = 0; i < rows; i++) y[j] += a[i * cols + j] * tmp[i];
}"""

    def make(self, rows, cols):
        return {
            "a": uniform(rows, cols, low=-1),
            "x": uniform(cols),
            "tmp": np.zeros(rows, F),
            "y": np.zeros(cols, F),
        }

    def drive(self, go, d):
        go(atax_rows, units(d.tmp.size), d.a, d.x, d.tmp)
        go(atax_columns, units(d.y.size), d.a, d.tmp, d.y)

    def loops(self, d):
        atax_loops(d.a, d.x, d.tmp, d.y)

    def reference(self, d):
        return [d.a.T @ (d.a.astype(float) @ d.x)]
