"""Long straight-line kernels on the CPU, beside serial Numba: python benchmarks/long_formulas.py

Each is generated as Python source, as a computer algebra system would write it, and both compile the same
lines. The time is that to the first result, with no cache, and each result is checked against NumPy's.
"""

import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

os.environ["CUBEC_CACHE"] = "off"

import algorithms
import numba
import numpy as np
from algorithms import sha256
from algorithms.running import Cubec, reference, share_wrong

import cubec

ITEMS, UNITS = 1 << 14, 128
SOURCE = """
from math import exp, sin
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32, f64

def kernel(x: Buffer[{element}], y: MutBuffer[{element}]):
    i = absolute_pos()
    if i < len(y):
        {body}

def loop(x, y):
    for i in range(len(y)):
        {body}
"""


def reactions(count, random):
    yield from ("t = 300 + x[i]", *(f"c{k} = x[i + {k}]" for k in range(20)))
    for (a, b, energy), (p, q) in zip(
        random.random((count, 3)), random.integers(0, 20, (count, 2)), strict=True
    ):
        yield f"total += {a} * t**{b} * exp({-900 * energy} / t) * c{p} * c{q}"


def taps(count, random):
    for k, weight in enumerate(random.random(count)):
        yield f"total += {weight} * x[i + {k}]"


def sines(count, random):
    for weight, frequency in random.random((count, 2)):
        yield f"total += {weight} * sin({3 * frequency} * x[i])"


FORMULAS = {reactions: ("f64", 300), taps: ("f32", 1100), sines: ("f32", 1000)}


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(formula, element, count, folder):
    """The seconds to the first result of cubec and of Numba, and then of one more run of cubec's."""
    random = np.random.default_rng(count)
    lines = ["total = 0 * x[i]", *formula(count, random), "y[i] = total"]
    path = Path(folder, f"{formula.__name__}_{count}.py")
    path.write_text(SOURCE.format(element=element, body="\n        ".join(lines)))
    module = runpy.run_path(str(path))
    x = random.random(ITEMS + count + 20).astype(f"float{element[1:]}")
    exact, ours, theirs = np.empty(ITEMS), *np.full((2, ITEMS), np.nan, x.dtype)
    exec(
        "\n".join(lines),
        {"x": x.astype(float), "y": exact, "i": np.arange(ITEMS), "exp": np.exp, "sin": np.sin},
    )
    kernel = cubec.kernel(cube_dim=UNITS)(module["kernel"])

    def launch():
        kernel.launch(ITEMS // UNITS, x, ours)

    first = seconds(launch), seconds(lambda: numba.njit(module["loop"])(x, theirs))
    if not all(np.allclose(each, exact, rtol=1e-4) for each in (ours, theirs)):
        sys.exit(f"{path.stem} is wrong")
    return *first, min(seconds(launch) for _ in range(20))


def measure_sha256():
    """cubec's kernel is unrolled, and Numba's keeps its loops."""
    program = algorithms.load("sha256")
    inputs = program.make(*program.sizes[0])
    ours, theirs = Cubec(program, inputs, cubec.client("cpu")), inputs["digests"].copy()
    first = (
        seconds(ours.run),
        seconds(lambda: numba.njit(sha256.sha256_loops.py_func)(inputs["messages"], theirs)),
    )
    if any(share_wrong(program, each, reference(program, inputs)) for each in (ours.outputs(), [theirs])):
        sys.exit("sha256 is wrong")
    return first


def main():
    print(f"{'FIRST RESULT':<18}{'cubec, s':>10}{'Numba, s':>10}{'Numba/cubec':>13}{'ns a term':>11}")
    with tempfile.TemporaryDirectory() as folder:
        measure(sines, "f32", 1, folder)  # Both load their compilers.
        for formula, (element, most) in FORMULAS.items():
            for count in (most // 10, most):
                ours, theirs, again = measure(formula, element, count, folder)
                name, term = f"{count} {formula.__name__}", again / count / ITEMS * 1e9
                print(f"{name:<18}{ours:10.2f}{theirs:10.2f}{theirs / ours:13.2f}{term:11.3f}", flush=True)
    ours, theirs = measure_sha256()
    print(f"{'SHA-256':<18}{ours:10.2f}{theirs:10.2f}{theirs / ours:13.2f}")


if __name__ == "__main__":
    main()
