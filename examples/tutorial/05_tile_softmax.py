"""Tiles: one program for each cube, with no units, shared memory or barriers. docs/tiles.md is the guide."""

import math
from typing import TypeVar

import numpy as np

import cubec
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos, exp, f32

T = TypeVar("T")


# A tile is a small array that the whole cube holds. Its sides are powers of two, known at compile time.
@tile.kernel
def softmax(x: Tensor[T, 2], y: MutTensor[T, 2], width: Comptime[int]):
    corner = cube_pos(), 0

    # The tile starts at the corner and lies along the last axis. Past the end of the row it holds `fill`,
    # which here changes neither the maximum nor the sum.
    row = tile.load(x, corner, (width,), fill=-math.inf).astype(f32)

    # Arithmetic works on each element, as in NumPy. Each reduction replaces the whole tree of step 3.
    e = exp(row - row.max())

    # A store converts to the array's type, and drops what lies past an edge.
    tile.store(y, corner, e / e.sum())


if __name__ == "__main__":
    client = cubec.client()
    x = np.random.default_rng(0).standard_normal((50, 1000), np.float32)
    y = client.array(np.full_like(x, np.nan))

    softmax.launch(len(x), client.array(x), y, width=1024)

    np.testing.assert_allclose(y.numpy(), np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)
    print(f"softmax matches NumPy on {client.name}")
