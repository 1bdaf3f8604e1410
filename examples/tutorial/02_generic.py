"""One kernel for every float type and vector width."""

import math
from typing import TypeVar

import numpy as np

import cubec
from cubec.lang import Buffer, Comptime, MutBuffer, Vec, absolute_pos, f32, tanh

T = TypeVar("T")


# A func is inlined into the kernels that call it. This func takes both scalars and vectors.
@cubec.func
def smooth_step(x):
    # Python evaluates math.sqrt(…) at compile time. Each number is broadcast to all lanes of a vector.
    return 0.5 + 0.5 * tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


# T comes from the arrays' dtype. `width` is known at compile time, so each value gets its own code.
@cubec.kernel(cube_dim=256)
def gelu(x: Buffer[Vec[T, "width"]], y: MutBuffer[Vec[T, "width"]], width: Comptime[int]):
    i = absolute_pos()
    if i < len(y):  # Lengths and subscripts count vectors.
        wide = f32(x[i])  # Calling a type converts to it, lane by lane.
        y[i] = wide * smooth_step(wide)  # The store converts back to T.


if __name__ == "__main__":
    client = cubec.client()
    n = 10_000  # The width must divide it.
    for dtype, width, tolerance in (np.float32, 1, 1e-5), (np.float32, 4, 1e-5), (np.float16, 8, 2e-3):
        x = np.linspace(-3, 3, n).astype(dtype)
        y = client.array(np.full(n, np.nan, dtype))

        gelu.launch(cubec.units(n // width), client.array(x), y, width=width)

        exact = x.astype(np.float64)
        expected = 0.5 * exact * (1 + np.tanh(np.sqrt(2 / np.pi) * (exact + 0.044715 * exact**3)))
        np.testing.assert_allclose(y.numpy(), expected, atol=tolerance)
        print(f"gelu of {x.dtype}, {width} wide, matches NumPy on {client.name}")
