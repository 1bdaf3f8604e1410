"""Weights of 4 bits, which are unpacked in the kernel: in a matmul, and in a gather of embeddings."""

import math

import numpy as np

import cubec
from cubec import tile
from cubec.lang import Buffer, MutTensor, Tensor, cube_pos_x, cube_pos_y, f16, f32, i32, u8

BM, BN, BK = 64, 64, 32


# A function may take and return tiles. Byte j of a row holds column 2j in its low half, and 2j + 1 above.
def unpacked(pairs):
    halves = tile.stack([pairs & 15, pairs >> 4], axis=-1)
    return halves.reshape(len(pairs), -1).astype(f16) - 8


@tile.kernel
def matmul(a: Tensor[f16, 2], packed: Tensor[u8, 2], scales: Buffer[f32], c: MutTensor[f16, 2]):
    row, col = cube_pos_x() * BM, cube_pos_y() * BN
    acc = tile.zeros((BM, BN), f32)
    for k in range(0, a.shape[1], BK):
        # Past the last row a zero byte unpacks to -8, but it meets the zeros past the edge of a.
        acc += tile.load(a, (row, k), (BM, BK)) @ unpacked(tile.load(packed, (k, col // 2), (BK, BN // 2)))
    tile.store(c, (row, col), acc * tile.load(scales, col, (BN,)))  # Each column has its own scale.


@tile.kernel
def look_up(tokens: Buffer[i32], packed: Tensor[u8, 2], scales: Buffer[f32], out: MutTensor[f16, 2]):
    row, col = cube_pos_x() * BM, cube_pos_y() * BN
    # A gather takes a tile of indices for each axis. Here a column and a row broadcast to (BM, BN // 2).
    indices = tile.load(tokens, row, (BM,))[:, None], col // 2 + tile.arange(BN // 2)
    tile.store(out, (row, col), unpacked(tile.gather(packed, indices)) * tile.load(scales, col, (BN,)))


if __name__ == "__main__":
    client = cubec.client()
    m, k, n = 100, 72, 96
    random = np.random.default_rng(0)
    levels, scales = random.integers(16, size=(k, n), dtype=np.uint8), random.random(n, np.float32)
    weights = (levels - 8.0) * scales
    quantised = client.array(levels[:, ::2] | levels[:, 1::2] << 4), client.array(scales)
    cubes = math.ceil(m / BM), math.ceil(n / BN)

    a, c = random.random((m, k)).astype(np.float16), client.array(np.full((m, n), np.nan, np.float16))
    matmul.launch(cubes, client.array(a), *quantised, c)
    np.testing.assert_allclose(c.numpy(), a @ weights, rtol=1e-3, atol=1e-3)

    tokens, out = (
        random.integers(k, size=m, dtype=np.int32),
        client.array(np.full((m, n), np.nan, np.float16)),
    )
    look_up.launch(cubes, client.array(tokens), *quantised, out)
    np.testing.assert_allclose(out.numpy(), weights[tokens], rtol=1e-3)
    print(f"the product and the embeddings match NumPy on {client.name}")
