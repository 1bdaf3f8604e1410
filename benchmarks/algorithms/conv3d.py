"""PolyBench's 3-D convolution, here with all 27 taps."""

import numpy as np
from algorithms.common import F, Program, kernel, parallel, prange, uniform

from cubec import units
from cubec.lang import MutTensor, Tensor, absolute_pos_x, absolute_pos_y, absolute_pos_z, f32

TAPS = np.linspace(-1, 1.6, 27, dtype=F).reshape(3, 3, 3)


@kernel((32, 8, 1))
def conv3d(a: Tensor[f32, 3], b: MutTensor[f32, 3]):
    k, j, i = absolute_pos_x(), absolute_pos_y(), absolute_pos_z()
    ni, nj, nk = a.shape
    if 0 < i < ni - 1 and 0 < j < nj - 1 and 0 < k < nk - 1:
        b[i, j, k] = sum(tap * a[i + p - 1, j + q - 1, k + r - 1] for (p, q, r), tap in np.ndenumerate(TAPS))


@parallel
def conv3d_loops(a, b):
    ni, nj, nk = a.shape
    for plane in prange(ni - 2):
        i = np.int64(plane)
        for j in range(nj - 2):
            out = b[i + 1, j + 1]
            for k in range(nk - 2):
                out[k + 1] = 0
            for p in range(3):
                r0, r1, r2, t = a[i + p, j], a[i + p, j + 1], a[i + p, j + 2], TAPS[p]
                (t0, t1, t2), (t3, t4, t5), (t6, t7, t8) = t[0], t[1], t[2]
                for k in range(nk - 2):
                    out[k + 1] += (
                        (t0 * r0[k] + t1 * r0[k + 1] + t2 * r0[k + 2])
                        + (t3 * r1[k] + t4 * r1[k + 1] + t5 * r1[k + 2])
                        + (t6 * r2[k] + t7 * r2[k + 1] + t8 * r2[k + 2])
                    )


SUM_IN_C = " + ".join(
    f"{tap:.9e}f * a[at + ({p - 1} * nj + {q - 1}) * nk + {r - 1}]" for (p, q, r), tap in np.ndenumerate(TAPS)
)


class Conv3d(Program):
    sizes = (5, 11, 37), (256, 256, 256), (256, 512, 512)
    outputs = ("b",)
    cuda = """
KERNEL conv3d(IN(float) a, OUT(float) b, int ni, int nj, int nk) {
  int k = POS(x), j = POS(y), i = POS(z), at = (i * nj + j) * nk + k;
  if (0 < i && i < ni - 1 && 0 < j && j < nj - 1 && 0 < k && k < nk - 1) b[at] = SUM;
}""".replace("SUM", SUM_IN_C)

    def make(self, *shape):
        return {"a": uniform(*shape), "b": np.zeros(shape, F)}

    def drive(self, go, d):
        ni, nj, nk = d.a.shape
        go(conv3d, units(nk, nj, ni), d.a, d.b)

    def loops(self, d):
        conv3d_loops(d.a, d.b)

    def reference(self, d):
        windows = np.lib.stride_tricks.sliding_window_view(d.a.astype(float), (3, 3, 3))
        return [np.pad(np.tensordot(windows, TAPS, 3), 1)]
