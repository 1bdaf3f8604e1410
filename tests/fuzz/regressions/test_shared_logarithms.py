"""On the CPU, many powers of one base share its logarithm."""

import numpy as np
import pytest

import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32, sync_cube, unroll


@cubec.kernel(cube_dim=64)
def in_two_copies(x: Buffer[f32], y: MutBuffer[f32], a: f32):
    i = absolute_pos()
    if i < len(y):
        total = a ** x[i]
        for j in unroll(range(17)):
            total += a ** (j + 0.25)
        y[i] = total


@cubec.kernel(cube_dim=64)
def across_a_barrier(x: Buffer[f32], y: MutBuffer[f32], a: f32):
    i = absolute_pos()
    base = x.padded[i]
    total = base**a
    sync_cube()
    for j in unroll(range(17)):
        total += base ** (j + 0.25)
    y.padded[i] = total


@pytest.mark.parametrize("kernel", [in_two_copies, across_a_barrier])
def test_each_unit_gets_the_logarithm_of_its_own_base(kernel):
    x = np.linspace(0.5, 2, 100, dtype=np.float32)
    found, expected = np.full((2, 100), -1, np.float32)
    kernel.launch(2, x, found, 1.1)
    kernel.launch(2, x, expected, 1.1, client=cubec.client("interp"))
    assert found.tolist() == expected.tolist()
