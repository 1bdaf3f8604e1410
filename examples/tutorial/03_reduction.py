"""Units that work together: each cube reduces one row of a matrix."""

import math
import operator
from collections.abc import Callable

import numpy as np

import cubec
from cubec.lang import Comptime, MutBuffer, Tensor, cube_pos, f32, shared, sync_cube, unit_pos

UNITS = 128  # A kernel reads globals at compile time.


# A tensor knows its shape and strides. A compile-time argument may be any object, such as a function.
@cubec.kernel(cube_dim=UNITS)
def reduce_rows(x: Tensor[f32, 2], out: MutBuffer[f32], combine: Comptime[Callable], start: Comptime[float]):
    row, unit = cube_pos(), unit_pos()

    # Each unit takes every 128th item, so that the loads of neighbouring units are coalesced.
    mine = start
    for item in x[row, unit::UNITS]:
        mine = combine(mine, item)

    # A tree reduction in shared memory then halves the number of partial results until one is left.
    # `cube_reduce(mine, combine)` does the same job in one call.
    partial = shared(f32, UNITS)
    partial[unit] = mine
    for half in (64, 32, 16, 8, 4, 2, 1):  # A loop over a tuple is unrolled.
        sync_cube()  # Every unit waits here, and then sees what the others stored.
        if unit < half:
            partial[unit] = combine(partial[unit], partial[unit + half])

    if unit == 0:
        out[row] = partial[0]


if __name__ == "__main__":
    client = cubec.client()
    x = np.random.default_rng(0).random((50, 1000), np.float32)
    device_x, out = client.array(x), client.array(np.full(len(x), np.nan, np.float32))

    reduce_rows.launch(len(x), device_x, out, operator.add, 0.0)
    np.testing.assert_allclose(out.numpy(), x.sum(axis=1), rtol=1e-5)

    reduce_rows.launch(len(x), device_x, out, max, -math.inf)
    np.testing.assert_array_equal(out.numpy(), x.max(axis=1))
    print(f"the sums and maxima match NumPy on {client.name}")
