"""Layer norm: several rows in one tile, broadcasting, and a mask for the elements past the edge."""

import math
from typing import TypeVar

import numpy as np

import cubec
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos, f32, rsqrt

T = TypeVar("T")
ROWS = 4  # Short rows are too little work for a cube each.
EPSILON = 1e-5


@tile.kernel
def layer_norm(
    x: Tensor[T, 2], weight: Tensor[T, 1], bias: Tensor[T, 1], y: MutTensor[T, 2], width: Comptime[int]
):
    corner, n = (cube_pos() * ROWS, 0), x.shape[1]
    rows = tile.load(x, corner, (ROWS, width)).astype(f32)

    # The zeros past the edge add nothing, but `rows.mean(1)` would count them.
    mean = rows.sum(axis=1, keepdims=True) / n

    # After the subtraction they are no longer zeros, so they need a mask. Shapes broadcast as in NumPy:
    # the mask is (width,), the rows are (ROWS, width), and the mean is (ROWS, 1).
    centred = tile.where(tile.arange(width) < n, rows - mean, 0)
    variance = (centred * centred).sum(axis=1, keepdims=True) / n

    normal = centred * rsqrt(variance + EPSILON)
    tile.store(y, corner, normal * tile.load(weight, 0, (width,)) + tile.load(bias, 0, (width,)))


if __name__ == "__main__":
    client = cubec.client()
    random = np.random.default_rng(0)
    x = random.random((50, 200), np.float32)
    weight, bias = random.random((2, 200), np.float32)
    y = client.array(np.full_like(x, np.nan))

    layer_norm.launch(math.ceil(len(x) / ROWS), *map(client.array, (x, weight, bias)), y, width=256)

    normal = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
    np.testing.assert_allclose(y.numpy(), normal * weight + bias, atol=1e-5)
    print(f"layer norm matches NumPy on {client.name}")
