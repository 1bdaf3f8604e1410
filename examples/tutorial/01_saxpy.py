"""A first kernel: y = a * x + y."""

import numpy as np

import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32


# A launch runs a grid of cubes, and each cube has `cube_dim` units. Every unit runs this function.
# In CUDA's words, a cube is a block and a unit is a thread.
@cubec.kernel(cube_dim=256)
def saxpy(x: Buffer[f32], y: MutBuffer[f32], a: f32):
    i = absolute_pos()  # This unit's index in the whole grid.
    if i < len(y):  # The last cube may run past the end of the array.
        y[i] = a * x[i] + y[i]


if __name__ == "__main__":
    client = cubec.client()  # A GPU if there is one, or else the CPU.
    n = 100_000
    x, y = np.random.default_rng(0).random((2, n), np.float32)
    device_x, device_y = client.array(x), client.array(y)

    # The cube count comes first: here, enough cubes for n units.
    # The kernel is compiled now, for the device that its arrays are on.
    saxpy.launch(cubec.units(n), device_x, device_y, 2.0)

    np.testing.assert_allclose(device_y.numpy(), 2 * x + y, rtol=1e-6)  # numpy() waits for the launch.
    print(f"saxpy matches NumPy on {client.name}")
