"""Kernels that MLIR's own passes lower from linalg, and one that is written by hand, agree with NumPy.

The first line of each `*.gpu.mlir` is the command that made it.
"""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cubec
from tests.helpers import ROOT, require
from tests.mlir.running import DEVICES, blank, launch, on_each_device, whole_numbers
from tests.sampling import sampled

FOLDER = Path(__file__).parent / "linalg"

stored_or_afresh = pytest.mark.parametrize(
    ("device", "afresh"), [*((device, False) for device in ("interp", *DEVICES)), ("cpu", True)]
)


def lowered(name, afresh):
    path = FOLDER / f"{name}.gpu.mlir"
    if not afresh:
        return path
    _, tool, *arguments = shlex.split(path.read_text().partition("\n")[0])
    return cubec.parse(subprocess.check_output([require(tool), *arguments], cwd=FOLDER, text=True))


@stored_or_afresh
def test_matmul(device, afresh):
    a, b, c = whole_numbers(19, 23), whole_numbers(23, 13), whole_numbers(19, 13)
    *_, result = launch(device, lowered("matmul", afresh), (3, 2), a, b, c)
    np.testing.assert_array_equal(result, c + a @ b)


@sampled(one_in=2)
@stored_or_afresh
def test_matmul_in_masked_vectors_on_subviews(device, afresh):
    a, b, c = whole_numbers(24, 10), whole_numbers(10, 32), whole_numbers(24, 32)
    *_, result = launch(device, lowered("vectorized", afresh), (2, 3), a, b, c, mode="validate")
    np.testing.assert_array_equal(result, c + a @ b)


@sampled(one_in=2)
@stored_or_afresh
def test_convolution(device, afresh):
    x, w, y = whole_numbers(2, 13, 12, 3), whole_numbers(3, 3, 3, 5), whole_numbers(2, 6, 8, 5)
    *_, result = launch(device, lowered("convolution", afresh), (2, 2), x, w, y)
    taps = (x[:, i : i + 11 : 2, 2 * j : 2 * j + 8] @ w[i, j] for i in range(3) for j in range(3))
    np.testing.assert_array_equal(result, y + sum(taps))


@stored_or_afresh
def test_reduction(device, afresh):
    x, sums = np.random.default_rng(0).standard_normal((70, 45), np.float32), whole_numbers(70)
    _, result = launch(device, lowered("reduction", afresh), 3, x, sums)
    np.testing.assert_array_equal(result, np.cumsum(np.column_stack([sums, x]), axis=1)[:, -1])


@on_each_device
def test_the_example_with_workgroup_memory_and_a_barrier(device):
    x = np.arange(37 * 50, dtype=np.float32).reshape(37, 50)
    _, y = launch(device, ROOT / "examples" / "transpose.mlir", (4, 3), x, blank(50, 37))
    np.testing.assert_array_equal(y, x.T)


def test_a_position_that_is_written_out_in_ids_becomes_the_absolute_one():
    """The CPU can then run neighbouring cubes in one vector."""
    passes = ["fold", "cse", "simplify-positions", "dce"]
    text = str(cubec.run_passes(cubec.load(FOLDER / "matmul.gpu.mlir"), passes))
    assert "absolute_pos_x" in text and "absolute_pos_y" in text and "cube_pos" not in text
