"""The speed of the compiler itself: python benchmarks/compiling.py cpu|cuda|command|growth [SHAPE…]"""

import gc
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import tracemalloc
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import new_kernels
from harness import EXAMPLES, Contest, Run, race, wall_clock
from large_kernels import SHAPES, large_kernel

import cubec

SMALL, LARGE = 5_000, 50_000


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


def cpu_time(run: Run) -> float:
    gc.collect()
    start = time.process_time()
    run()
    return time.process_time() - start


def peak_bytes(run: Run) -> int:
    gc.collect()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(shapes: Iterable[str]) -> None:
    """From text to MLIR is all of the CPU's compile but LLVM's part."""

    def to_mlir(text: str) -> None:
        assert "func.func" in cubec.compile(cubec.parse(text), target="mlir").code

    os.environ["CUBEC_CACHE"] = "off"
    print(
        f"| Shape | {SMALL:,} ops, s | {LARGE:,}, s | Ratio | {SMALL:,} ops, MiB | {LARGE:,}, MiB | Ratio |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for shape in shapes:
        to_mlir(large_kernel(shape, 100))
        runs = [partial(to_mlir, large_kernel(shape, ops)) for ops in (SMALL, LARGE)]
        rounds = [[cpu_time(run) for run in runs] for _ in range(3)]
        times = [sorted(column)[1] for column in zip(*rounds, strict=True)]
        sizes = [peak_bytes(run) / 2**20 for run in runs]
        cells = (f"{small:.2f} | {large:.2f} | {large / small:.1f}" for small, large in (times, sizes))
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
