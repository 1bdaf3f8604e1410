"""A tiled matmul, whose tile size is chosen by autotuning."""

import math

import numpy as np

import cubec
from cubec.lang import (
    Comptime,
    MutTensor,
    Tensor,
    cube_pos_x,
    cube_pos_y,
    f32,
    fma,
    shared,
    sync_cube,
    unit_pos_x,
    unit_pos_y,
)


# Each cube computes a square tile of c. It has `tile` by `rows` units, so a unit owns tile / rows items
# of one column. The first launch times every candidate, and later runs find the winner on disk.
@cubec.autotune({"tile": [16, 32], "rows": [4, 8, 32]})
@cubec.kernel(cube_dim=("tile", "rows"))
def matmul(
    a: Tensor[f32, 2], b: Tensor[f32, 2], c: MutTensor[f32, 2], tile: Comptime[int], rows: Comptime[int]
):
    assert tile % rows == 0  # This is checked at compile time. The tuner skips a candidate that fails.
    x, y = unit_pos_x(), unit_pos_y()
    top, left = cube_pos_y() * tile, cube_pos_x() * tile
    my_rows = [y + step for step in range(0, tile, rows)]  # The list exists only at compile time.

    tile_a, tile_b = shared(f32, (tile, tile)), shared(f32, (tile, tile))
    totals = [0.0] * len(my_rows)  # These stay in registers.

    for start in range(0, a.shape[1], tile):
        # The cube loads a tile of each input into shared memory, and then reads every item `tile` times.
        # Out of bounds, `padded` loads zeros and drops stores, so the matrices may have any size.
        for row in my_rows:
            tile_a[row, x] = a.padded[top + row, start + x]
            tile_b[row, x] = b.padded[start + row, left + x]
        sync_cube()
        for k in range(tile):
            for i, row in enumerate(my_rows):
                totals[i] = fma(tile_a[row, k], tile_b[k, x], totals[i])
        sync_cube()  # No unit may load the next tiles while another still reads these.

    for row, total in zip(my_rows, totals, strict=True):
        c.padded[top + row, left + x] = total


if __name__ == "__main__":
    client = cubec.client()
    m, k, n = 250, 300, 200
    random = np.random.default_rng(0)
    a, b = random.random((m, k), np.float32), random.random((k, n), np.float32)
    device_a, device_b = client.array(a), client.array(b)
    c = client.array(np.full((m, n), np.nan, np.float32))

    # The cube count depends on the tuned tile size, so it is passed as a function.
    def cubes(tile):
        return math.ceil(n / tile), math.ceil(m / tile)

    matmul.launch(cubes, device_a, device_b, c)

    np.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)
    print(f"matmul matches NumPy on {client.name}, with {matmul.winner(cubes, device_a, device_b, c)}")
