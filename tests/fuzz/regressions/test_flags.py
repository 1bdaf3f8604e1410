"""What a flag says of the place where it was set."""

import numpy as np

import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, i32, index


@cubec.kernel(cube_dim=4, mode="checked")
def two_flags(x: Buffer[i32], y: MutBuffer[i32], n: index, at: index):
    i = absolute_pos()
    was_low = was_high = False
    for j in range(n):
        if j < len(x):
            was_low = True
            y[i] += x[j]
        if j >= at:
            was_high = True
            y[i] += 1
    if was_low and was_high:
        y[i] = x[at]


def test_flags_from_different_iterations_do_not_prove_an_access_in_bounds():
    x, y = np.arange(100, dtype=np.int32), np.full(8, -1, np.int32)
    two_flags.launch(2, x[:5], y, 20, 9)
    assert y.tolist() == [0] * 8
