"""LLVM unrolled a short loop into one that ends by wrapping, and NVIDIA's assembler then miscounted it."""

import numpy as np

import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, i32


@cubec.kernel(cube_dim=32)
def horner(x: Buffer[i32], y: MutBuffer[i32], k: i32):
    i, total = absolute_pos(), i32(1)
    for _ in range(k + 1):
        total = total * 3 + x.padded[i]
    y[i] = total


def test_a_short_loop_runs_as_often_as_it_says(client):
    x = np.arange(40, dtype=np.int32)
    for k in range(19, -1, -1):
        y = client.array(np.full(64, -1, np.int32))
        horner.launch(2, client.array(x), y, k)
        expected = 3 ** (k + 1) + np.pad(x, (0, 24)).astype(np.int64) * (3 ** (k + 1) // 2)
        assert np.array_equal(y.numpy(), expected.astype(np.int32))
