"""Maps a kernel over a Dask array on two worker processes. It needs dask[array] and distributed."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32


@cubec.kernel(cube_dim=256)
def saxpy(x: Buffer[f32], y: MutBuffer[f32], a: f32):
    i = absolute_pos()
    if i < len(y):
        y[i] = a * x[i] + y[i]


def on_block(x, y, a):
    """The kernel travels with this function, and each worker compiles it for its own CPU."""
    result = np.array(y, order="C")  # Dask's blocks must not be written.
    saxpy.launch(-(-result.size // 256), np.ascontiguousarray(x), result, a)
    return result


def main():
    x = da.arange(1_000_000, chunks=130_000, dtype=np.float32)
    y = da.ones_like(x)
    result = da.map_blocks(on_block, x, y, a=2.0, meta=np.empty(0, np.float32))
    # Give Client the address of a scheduler to run on other machines.
    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its status pages would still take port 8787.
    )
    with local, Client(local):
        values = result.compute()
    np.testing.assert_array_equal(values, 2 * np.arange(x.size) + 1)
    print(f"{result.npartitions} blocks agree with NumPy")


if __name__ == "__main__":
    main()
