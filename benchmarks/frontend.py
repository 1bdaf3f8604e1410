"""Each example in Python beside its .cube form: python benchmarks/frontend.py cpu|cuda"""

import runpy
import sys
from functools import partial

import numpy as np
from harness import EXAMPLES, USUAL, compare, cubes, print_table, thousand_times

import cubec
from cubec.tools.bench.comparing import Check
from cubec.tools.bench.timing import Timer

IN_PYTHON = runpy.run_path(str(EXAMPLES / "in_python.py"))
random = np.random.default_rng(0)


def work(size, side):
    """The kernel's name, the cube count and the arguments."""
    # Small integers, so that the order of atomic additions cannot change a sum.
    x, grid = random.integers(-2, 3, size).astype(np.float32), random.random((side, side), np.float32)
    yield "saxpy", cubes(size, 256), x, x, 0.5
    yield "saxpy4", cubes(size, 1024), x, x, 0.5
    yield "sum", 1024, x, np.zeros(1, np.float32)
    yield "histogram", 1024, random.integers(0, 256, size, np.uint8), np.zeros(256, np.uint32)
    yield "softmax", size // 4096, x, np.full_like(x, np.nan), 4096
    yield "mandelbrot", (side // 32, side // 8), np.full((side, side), -1, np.int32), 256
    yield "matmul", (side // 16, side // 16), grid, grid, np.full_like(grid, np.nan)


def row(client, label, calls, name, count, *args, repeated=lambda launch: launch):
    """Both forms must leave the same bits in every array."""
    in_text = client.kernel(EXAMPLES / f"{name.removesuffix('4')}.cube", name)
    placed = [client.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    arrays = [(own, arg) for own, arg in zip(placed, args, strict=True) if own is not arg]
    runs = {
        "Python": repeated(partial(IN_PYTHON[name].launch, count, *placed)),
        ".cube": repeated(partial(in_text.launch, count, *placed)),
    }

    def bits_after(run):
        for own, start in arrays:
            own.copy_from(start)
        run()
        return [own.numpy().tobytes() for own, _ in arrays]

    wanted = bits_after(runs[".cube"])
    check = Check(lambda run: float(bits_after(run) != wanted), 0.0)
    return compare(label, runs, check, USUAL._replace(calls=calls), Timer(client.sync))


def rows(device):
    client = cubec.client(device)
    size, side, calls = (1 << 22, 512, 2) if device == "cpu" else (1 << 26, 2048, 10)
    for name, *launch in work(size, side):
        yield row(client, name, calls, name, *launch)
    small = np.ones(1024, np.float32)
    yield row(client, "1,000 small launches", 2, "saxpy", 4, small, small, 0.5, repeated=thousand_times)


if __name__ == "__main__":
    print_table("The examples", rows(*sys.argv[1:]))
