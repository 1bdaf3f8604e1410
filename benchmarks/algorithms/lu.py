"""LU without pivoting, in place in a flat array: as in Rodinia's gaussian, two launches for each column."""

import math

import numpy as np
from algorithms.common import F, Program, kernel, parallel, prange, uniform

from cubec import units
from cubec.lang import MutBuffer, absolute_pos, absolute_pos_x, absolute_pos_y, f32, i32


@kernel(256)
def lu_column(a: MutBuffer[f32], n: i32, k: i32):
    m, i = a.reshape(n, n), k + 1 + absolute_pos()
    if i < n:
        m[i, k] /= m[k, k]


@kernel((32, 8))
def lu_update(a: MutBuffer[f32], n: i32, k: i32):
    m, j, i = a.reshape(n, n), k + 1 + absolute_pos_x(), k + 1 + absolute_pos_y()
    if i < n and j < n:
        m[i, j] -= m[i, k] * m[k, j]


@parallel
def lu_loops(a):
    n = len(a)
    for k in range(n - 1):
        for below in prange(n - k - 1):
            i = k + 1 + np.int64(below)
            factor, row, pivots = a[i, k] / a[k, k], a[i, k + 1 :], a[k, k + 1 :]
            a[i, k] = factor
            for j in range(len(row)):
                row[j] -= factor * pivots[j]


class Lu(Program):
    sizes = (43,), (1000,), (3000,)
    outputs = restored = ("a",)
    cuda = """
KERNEL lu_column(OUT(float) a, int n, int k) {
  int i = k + 1 + POS(x);
  if (i < n) a[i * n + k] /= a[k * n + k];
}
KERNEL lu_update(OUT(float) a, int n, int k) {
  int j = k + 1 + POS(x), i = k + 1 + POS(y);
  if (i < n && j < n) a[i * n + j] -= a[i * n + k] * a[k * n + j];
}"""

    def make(self, n):
        """The diagonal dominates, so no pivoting is needed."""
        return {"a": (uniform(n, n, low=-1) + n * np.eye(n, dtype=F)).ravel()}

    def drive(self, go, d):
        n = math.isqrt(d.a.size)
        for k in range(n - 1):
            rest = n - k - 1
            go(lu_column, units(rest), d.a, n, k)
            go(lu_update, units(rest, rest), d.a, n, k)

    def loops(self, d):
        lu_loops(d.a.reshape(math.isqrt(d.a.size), -1))

    def reference(self, d):
        a = d.a.astype(float).reshape(math.isqrt(d.a.size), -1)
        for k in range(len(a) - 1):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return [a.ravel()]
