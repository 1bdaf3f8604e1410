"""Each example in Python gives the same bits as its .cube form."""

import runpy

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.lang.running import SENTINEL, client_or_skip

KERNELS = runpy.run_path(str(ROOT / "examples" / "in_python.py"))
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def sentinels(shape, dtype=np.float32):
    return np.full(shape, SENTINEL, dtype)


# The sum's items are whole, since the order of atomics is free.
CASES = {
    "saxpy": (5, normal(1009), normal(1009), 1.7),
    "saxpy4": (3, normal(4 * 601), normal(4 * 601), 1.7),
    "sum": (3, np.round(50 * normal(7001)), sentinels(2)),
    "histogram": (5, random.integers(0, 256, 7001, np.uint8), np.full(256, 1000, np.uint32)),
    "mandelbrot": ((4, 13), sentinels((97, 97), np.int32), 200),
    "matmul": ((4, 5), normal(67, 101), normal(101, 53), sentinels((67, 53))),
    "softmax": (7, 10 * normal(7 * 1009), sentinels(7 * 1009 + 3), 1009),
}


def test_every_example_has_a_case():
    assert {name for name, value in KERNELS.items() if hasattr(value, "launch")} == set(CASES)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_same_bits(device, name):
    client, (cubes, *args) = client_or_skip(device), CASES[name]

    def after(kernel):
        placed = [client.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        kernel.launch(cubes, *placed)
        return [arg.numpy().tobytes() for arg in placed if hasattr(arg, "numpy")]

    expected = after(client.kernel(ROOT / "examples" / f"{name.rstrip('4')}.cube", name))
    assert expected != [arg.tobytes() for arg in args if isinstance(arg, np.ndarray)]
    assert after(KERNELS[name]) == expected
