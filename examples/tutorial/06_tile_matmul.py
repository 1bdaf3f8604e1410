"""The matmul of step 4, in tiles. The compiler now does the staging, and uses tensor cores if it can."""

import math
from typing import TypeVar

import numpy as np

import cubec
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, f32

T = TypeVar("T")
SIZES = [
    {"bm": 64, "bn": 64, "bk": 32},  # Small matrices, and GPUs with little shared memory
    {"bm": 128, "bn": 256, "bk": 64},  # Large matrices on an H100
    {"bm": 256, "bn": 256, "bk": 128},  # Large matrices on a CPU
]


# The tuner skips the sizes that are too large for the device, and times the rest.
@cubec.autotune(SIZES)
@tile.kernel
def matmul(
    a: Tensor[T, 2],
    b: Tensor[T, 2],
    c: MutTensor[T, 2],
    bm: Comptime[int],
    bn: Comptime[int],
    bk: Comptime[int],
):
    row, col = cube_pos_x() * bm, cube_pos_y() * bn
    acc = tile.zeros((bm, bn), f32)
    for k in range(0, a.shape[1], bk):
        # Past an edge a tile holds zeros, so the matrices may have any size. `@` sums 16-bit floats in f32.
        # On a GPU, the loads of later iterations are in flight while this one multiplies.
        acc += tile.load(a, (row, k), (bm, bk)) @ tile.load(b, (k, col), (bk, bn))
    tile.store(c, (row, col), acc)


if __name__ == "__main__":
    client = cubec.client()
    m, k, n = 150, 104, 72  # Any sizes work. Rows of a multiple of 16 bytes are the fastest on a GPU.
    random = np.random.default_rng(0)
    a, b = random.random((m, k)).astype(np.float16), random.random((k, n)).astype(np.float16)
    device_a, device_b = client.array(a), client.array(b)
    c = client.array(np.full((m, n), np.nan, np.float16))

    def cubes(bm, bn):
        return math.ceil(m / bm), math.ceil(n / bn)

    matmul.launch(cubes, device_a, device_b, c)

    np.testing.assert_allclose(c.numpy(), a.astype(np.float32) @ b, rtol=1e-3)
    print(f"matmul matches NumPy on {client.name}, with {matmul.winner(cubes, device_a, device_b, c)}")
