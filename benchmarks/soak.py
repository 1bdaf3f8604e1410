"""Memory over a million launches and 100,000 allocations, or over 10,000 compiles.

python benchmarks/soak.py cpu|cuda|vulkan
python benchmarks/soak.py compiles [DEVICE...]
"""

import gc
import os
import sys

import numpy as np
import psutil
from harness import EXAMPLES

import cubec

ROUNDS, ALLOCATIONS, LAUNCHES_EACH = 5, 20_000, 10
COMPILES, TILED_ONE_IN = 10_000, 5
TARGETS = ("ptx", "msl", "spirv", "obj")
PLAIN = """kernel @k(%y: mut buffer<u32>) cube_dim(32) {{
  %i = absolute_pos
  store %y[%i], {number}
}}"""
TILED = """kernel @k(%y: mut buffer<u32>) tiled {{
  %n = cube_pos
  %first = mul %n, 32
  %t: tile<32, u32> = tile_broadcast {number}: u32
  tile_store %y[%first], %t
}}"""


def compiles(*devices):
    """No two kernels are alike. Targets and devices take turns, and a device also runs its kernels."""
    os.environ["CUBEC_CACHE"] = "off"
    places = [*TARGETS, *map(cubec.client, devices)]
    print("| Compiles | Process, MiB | Python objects |\n|--:|--:|--:|")
    for number in range(1, COMPILES + 1):
        turn, place = divmod(number, len(places))
        module = cubec.parse((PLAIN if turn % TILED_ONE_IN else TILED).format(number=number))
        if isinstance(where := places[place], str):
            cubec.compile(module, target=where)
        else:
            y = where.zeros(64, np.uint32)
            where.kernel(module).launch(2, y)
            assert set(y.numpy().tolist()) == {number}
        if number % (COMPILES // 10) == 0:
            gc.collect()
            resident = psutil.Process().memory_info().rss
            print(f"| {number:,} | {resident / 2**20:.1f} | {len(gc.get_objects()):,} |", flush=True)


def launches(device):
    client = cubec.client(device)
    kernel = client.kernel(EXAMPLES / "saxpy.cube", "saxpy")
    x, y = client.array(np.ones(1024, np.float32)), client.zeros(1024, np.float32)
    random, streams = np.random.default_rng(0), (None, client.stream())
    print("| Launches | Allocations | Process, MiB | Pool, MiB | Arrays |\n|--:|--:|--:|--:|--:|")
    for done in range(ALLOCATIONS, (ROUNDS + 1) * ALLOCATIONS, ALLOCATIONS):
        for size in random.integers(1024, 1 << 18, ALLOCATIONS).tolist():
            kernel.launch(4, x, client.empty(size, np.float32), 1.0, stream=streams[size % 2])
            for _ in range(LAUNCHES_EACH - 1):
                kernel.launch(4, x, y, 1.0)
        assert set(y.numpy().tolist()) == {done * (LAUNCHES_EACH - 1)}
        usage, resident = client.memory_usage(), psutil.Process().memory_info().rss
        cells = (
            done * LAUNCHES_EACH,
            done,
            resident / 2**20,
            usage.bytes_reserved / 2**20,
            usage.number_allocs,
        )
        print("| {:,} | {:,} | {:.1f} | {:.1f} | {} |".format(*cells), flush=True)


if __name__ == "__main__":
    compiles(*sys.argv[2:]) if sys.argv[1] == "compiles" else launches(*sys.argv[1:])
