"""Counts a kernel's loads from global memory, with a pass that runs inside an ordinary launch.

python examples/count_loads.py
"""

import numpy as np

import cubec
from cubec.ir import Rewriter
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32


def count_loads(kernel: Rewriter) -> None:
    """Adds the parameter `loads`. Its first item goes up by one for each `load` that a unit runs."""
    loads = kernel.add_parameter("loads", "mut buffer<atomic<u32>>")
    for load in kernel.statements("load"):
        (memory,) = load.reads
        if kernel.type_of(memory).space == "global":
            load.after().atomic_add(loads[0], 1)


@cubec.kernel(cube_dim=64, passes=[count_loads])
def window_sums(x: Buffer[f32], sums: MutBuffer[f32]):
    i = absolute_pos()
    if i < len(sums):
        total = f32(0)
        for k in range(5):
            total += x[i + k]
        sums[i] = total


def main() -> None:
    x = np.arange(1004, dtype=np.float32)
    sums, loads = np.zeros(1000, np.float32), np.zeros(1, np.uint32)
    window_sums.launch(16, x, sums, loads=loads)
    print(f"{loads[0]} loads for {len(sums)} sums")


if __name__ == "__main__":
    main()
