"""The programs of benchmarks/tiles/ agree with NumPy at awkward shapes and layouts. Their runner works."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.tiles import NAMES, program
from benchmarks.tiles.data import NumpyData, Problem
from tests.helpers import ROOT
from tests.tile.running import launch

ROWS = "rows columns", (4, 64), (5, 77), (2, 3)
SIZES = {
    "softmax": ROWS,
    "layer_norm": ROWS,
    "layer_norm_backward": ROWS,
    "dropout": ("count", (256,), (301,), (3,)),
    "cross_entropy": ("rows vocabulary", (2, 128), (3, 201), (2, 3)),
    "matmul": ("m n k", (128, 64, 64), (70, 45, 83), (1, 2, 3)),
    "int4_matmul": ("m n k group", (128, 64, 64, 32), (70, 45, 83, 32), (1, 2, 3, 32)),
    "attention": ("shape", ((1, 2, 128, 32),), ((2, 1, 75, 24),), ((1, 2, 3, 16),)),
    "convolution": ("shape filters", ((1, 8, 16, 16), 32), ((2, 9, 5, 19), 37), ((2, 1, 2, 3), 5)),
    "linear_attention": ("heads length depth", (2, 128, 32), (2, 75, 24), (2, 3, 16)),
    "embedding_bag": ("bags longest rows columns", (4, 20, 32, 64), (5, 27, 19, 45), (2, 1, 1, 3)),
    "quantize": ("rows columns block", (64, 32, 32), (45, 70, 32), (1, 3, 32)),
}
"""The names of the sizes, and then an aligned, a ragged and a tiny case."""
SMALL_TILES = {
    "layer_norm_backward": {"groups": 3},
    "dropout": {"block": 128},
    "cross_entropy": {"block": 64},
    "matmul": {"bm": 64, "bn": 32, "bk": 16},
    "int4_matmul": {"bm": 64, "bn": 32},
    "attention": {"bm": 64, "bn": 32},
    "convolution": {"bh": 8, "bw": 8, "bn": 32, "bk": 16},
    "linear_attention": {"chunk": 64, "bv": 16},
    "embedding_bag": {"block": 8},
}
SENTINEL = 0x7B


def contiguous(array):
    return array.copy()


def transposed(array):
    return array.T.copy().T


def inset(array):
    """Unaligned, and with a margin on every side."""
    whole = np.empty([side + 2 for side in array.shape], array.dtype)
    whole.view(np.uint8).fill(SENTINEL)
    inside = whole[(slice(1, -1),) * array.ndim]
    inside[...] = array
    return inside


SHAPES = {
    "aligned": (0, contiguous, "bf16"),
    "ragged": (1, contiguous, "f16"),
    "tiny": (2, contiguous, "f16"),
    "transposed": (0, transposed, "f16"),
    "ragged-transposed": (1, transposed, "f32"),
    "inset": (1, inset, "bf16"),
}


def problem_of(name, shape, **options):
    (which, layout, dtype), (names, *sizes) = SHAPES[shape], SIZES[name]
    size = dict(zip(names.split(), sizes[which], strict=True), dtype=dtype, **options)
    problem = Problem.make(program(name), size, NumpyData())
    inputs = [layout(each) if isinstance(each, np.ndarray) else each for each in problem.inputs]
    return problem._replace(inputs=inputs, outputs=list(map(layout, problem.outputs)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", [*NAMES, "attention-causal"])
def test_a_program_agrees_with_its_reference(device, name, shape):
    name, _, variant = name.partition("-")
    problem = problem_of(name, shape, **({"causal": bool(variant)} if name == "attention" else {}))
    problem.poison()
    sizes = SMALL_TILES.get(name, {})
    if name == "linear_attention" and device.properties.hardware.max_shared_memory_size < 48 << 10:
        sizes = sizes | {"chunk": 32}
    launches = problem.program.launches(*problem.inputs, *problem.outputs, **sizes)
    for kernel, grid, args, keywords in launches:
        launch(device, kernel, grid, *inspect.signature(kernel).bind(*args, **keywords).args)
    assert problem.error(problem.exact()) <= 1
    for out in problem.outputs if shape == "inset" else ():
        assert out.base.tobytes() == inset(out).base.tobytes()


@pytest.mark.parametrize("fault", [np.nan, 1.1])
def test_one_bad_element_fails_the_check(fault):
    problem = problem_of("matmul", "ragged")
    (out,), exact = problem.outputs, problem.exact()
    out[...] = exact[0]
    assert problem.error(exact) <= 1
    out[-1, -1] *= fault
    assert not problem.error(exact) <= 1


@pytest.mark.parametrize(("name", "most"), [("matmul", 20), ("attention", 40)])
def test_a_kernel_is_short(name, most):
    assert len(inspect.getsourcelines(getattr(program(name), name))[0]) <= most


def in_a_new_process(*arguments):
    """The runner forks, which a process with the threads of other tests must not."""
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_the_runner_checks_and_times_a_program(tmp_path):
    options = "--device", "interp", "--only", "cubec", "--no-first-compile", "--json", tmp_path / "out.json"
    done = in_a_new_process("-m", "benchmarks.tiles", "softmax", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    written = json.loads((tmp_path / "out.json").read_text())
    assert written["rows"]["softmax small"]["cubec"]["seconds"] > 0 and not written["faults"]


def test_jobs_go_on_after_one_raises_crashes_or_hangs():
    script = """
import os, time
from benchmarks.tiles.workers import run_jobs
jobs = ["1 / 0", "os._exit(3)", "time.sleep(60)", "os.environ['JOB']"]
for _, outcome in run_jobs(lambda job: eval(job), jobs, lambda job: {"JOB": "last"}, 1, 1.5):
    print(getattr(outcome, "reason", outcome))
"""
    assert in_a_new_process("-c", script).stdout.splitlines() == [
        "ZeroDivisionError: division by zero",
        "its process ended with the status 3",
        "it had not ended after 1.5 s",
        "last",
    ]
