"""Euler steps of dx/dt = Ax for a sparse A in CSR form: a grid-stride loop over the rows, then an axpy."""

import numpy as np
from algorithms.common import F, Program, U, integers, kernel, parallel, prange, uniform, up

from cubec import units
from cubec.lang import Buffer, MutBuffer, absolute_pos, cube_count, cube_dim, f32, i32


@kernel(256)
def spmv(
    starts: Buffer[i32], columns: Buffer[i32], values: Buffer[f32], x: Buffer[f32], y: MutBuffer[f32], n: i32
):
    row = absolute_pos()
    while row < n:
        y[row] = sum(values[k] * x[columns[k]] for k in range(starts[row], starts[row + 1]))
        row += cube_count() * cube_dim()


@kernel(256)
def axpy(x: Buffer[f32], y: MutBuffer[f32], a: f32):
    i = absolute_pos()
    if i < len(x) and i < len(y):
        y[i] += a * x[i]


@parallel
def spmv_loops(starts, columns, values, x, y, step):
    for row in prange(len(y)):
        total = F(0)
        for k in range(U(starts[row]), U(starts[row + 1])):
            total += values[U(k)] * x[U(columns[U(k)])]
        y[row] = total
    for i in prange(len(x)):
        x[i] += step * y[i]


class Spmv(Program):
    sizes = (1301,), (500_000,), (4_000_000,)
    outputs, restored = ("x", "y"), ("x",)
    cuda = """
KERNEL spmv(IN(int) starts, IN(int) columns, IN(float) values, IN(float) x, OUT(float) y, int n) {
  for (int row = POS(x); row < n; row += gridDim.x * blockDim.x) {
    float total = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) total += values[k] * x[columns[k]];
    y[row] = total;
  }
}
KERNEL axpy(IN(float) x, OUT(float) y, float a, int x_length, int y_length) {
  int i = POS(x);
  if (i < x_length && i < y_length) y[i] += a * x[i];
}"""

    def make(self, n):
        """A row has up to 15 entries, within a band."""
        counts = integers(0, 16, n)
        rows = np.repeat(np.arange(n, dtype=np.int32), counts)
        return {
            "starts": np.pad(counts.cumsum(dtype=np.int32), (1, 0)),
            "columns": (rows + integers(-500, 500, rows.size)).clip(0, n - 1),
            "values": uniform(rows.size, low=-1),
            "x": uniform(n),
            "y": np.full(n, np.nan, F),
        }

    def drive(self, go, d):
        n = d.x.size
        for _ in range(4):
            go(spmv, up(n, 4 * 256), d.starts, d.columns, d.values, d.x, d.y, n)
            go(axpy, units(n), d.y, d.x, 0.25, lengths=[n, n])

    def loops(self, d):
        for _ in range(4):
            spmv_loops(d.starts, d.columns, d.values, d.x, d.y, F(0.25))

    def reference(self, d):
        x, rows = d.x.astype(float), np.repeat(np.arange(d.x.size), np.diff(d.starts))
        for _ in range(4):
            y = np.bincount(rows, d.values * x[d.columns], x.size)
            x += 0.25 * y
        return [x, y]
