"""The speed of the compiler itself: python benchmarks/compiling.py cpu|cuda|command|growth [SHAPE…]"""

import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import new_kernels
import numpy as np
from harness import EXAMPLES, Contest, Run, race, wall_clock
from large_kernels import SHAPES, large_kernel

import cubec

SMALL, LARGE = 5_000, 50_000
_RSS_UNITS_IN_MIB = 2**20 if sys.platform == "darwin" else 2**10


def compare(contests: Iterable[Contest], rounds: int) -> None:
    print("| Work | cubec, ms | Peer | Peer, ms | Time, as a part of the peer's |\n|---|--:|---|--:|--:|")
    for work, run, peer, peers_run in contests:
        ours, theirs = race((run, peers_run), wall_clock, rounds, repeats=1)
        print(
            f"| {work} | {ours * 1e3:.1f} | {peer} | {theirs * 1e3:.1f} | {ours / theirs:.2f} |", flush=True
        )


def commands(folder: Path) -> list[Contest]:
    def process(expected: str, *command: object, **settings: str) -> Run:
        """The first run, which is not timed, writes the bytecode that an installed package has."""
        bytecode = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}

        def run() -> None:
            assert expected in subprocess.check_output(
                command, env=os.environ | bytecode | settings, text=True
            )

        return run

    ours = Path(sysconfig.get_path("scripts"), "cubec")
    to_ptx = partial(process, ".entry", ours, "compile", "--target", "ptx", EXAMPLES / "softmax.cube")
    nvcc = process(".entry", "nvcc", "-ptx", Path(__file__).with_name("softmax.cu"), "-o", "/dev/stdout")
    numpy = process("", sys.executable, "-c", "import numpy")
    return [
        Contest("softmax to PTX, cache off", to_ptx(CUBEC_CACHE="off"), "`nvcc -ptx`", nvcc),
        Contest("softmax to PTX, cached", to_ptx(), "`nvcc -ptx`", nvcc),
        Contest("`cubec --help`", process("Usage", ours, "--help"), '`python -c "import numpy"`', numpy),
    ]


def cost(shape: str, ops: int) -> tuple[float, float]:
    """The CPU seconds, and the MiB that the process grows by, from text to MLIR: all but LLVM's part."""

    def to_mlir(text: str) -> tuple[float, float]:
        assert "func.func" in cubec.compile(cubec.parse(text), target="mlir").code
        return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_IN_MIB

    text = large_kernel(shape, ops)
    before, after = to_mlir(large_kernel(shape, 20)), to_mlir(text)
    return after[0] - before[0], after[1] - before[1]


def growth(shapes: Iterable[str]) -> None:
    os.environ["CUBEC_CACHE"] = "off"
    print(
        f"| Shape | {SMALL:,} ops, s | {LARGE:,}, s | Ratio | {SMALL:,} ops, MiB | {LARGE:,}, MiB | Ratio |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as new_process:
        for shape in shapes:
            rounds = [
                [new_process.submit(cost, shape, ops).result() for ops in (SMALL, LARGE)] for _ in range(3)
            ]
            cells = (
                f"{small:.2f} | {large:.2f} | {large / small:.1f}" for small, large in np.median(rounds, 0).T
            )
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)


def main(folder: Path, part: str, *shapes: str) -> None:
    os.environ.update(
        CUBEC_CACHE="on", CUBEC_CACHE_DIR=str(folder / "cubec"), TRITON_CACHE_DIR=str(folder / "triton")
    )
    if part == "growth":
        growth(shapes or SHAPES)
    elif part == "command":
        compare(commands(folder), rounds=9)
    else:
        compare(new_kernels.contests(part, folder), rounds=7)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
