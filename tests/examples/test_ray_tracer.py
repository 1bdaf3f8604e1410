"""The ray tracer's picture agrees with NumPy's, and has the same bits on each kind of device."""

import runpy
import sys

import numpy as np
import pytest

from tests.helpers import ROOT
from tests.lang.running import any_client

SCRIPT = str(ROOT / "examples" / "ray_tracer.py")
EXAMPLE = runpy.run_path(SCRIPT)
render, render_in_numpy = EXAMPLE["render"], EXAMPLE["render_in_numpy"]
SIZE = 19, 11


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_matches_numpy(device):
    error = abs(render(any_client(device), *SIZE, samples=8192) - render_in_numpy(*SIZE))
    assert error.max() < 0.02
    assert error.mean() < 0.001


@pytest.mark.parametrize("device", ["interp", "standin", "cuda", "vulkan"])
def test_it_matches_the_cpu(device):
    """The first two are too slow for enough samples to compare with NumPy."""
    picture = render(any_client(device), *SIZE, samples=2)
    assert np.isfinite(picture).all()
    np.testing.assert_array_equal(picture, render(any_client("cpu"), *SIZE, samples=2))


def test_the_script_checks_itself_and_writes_a_picture(tmp_path, monkeypatch, capsys):
    path = tmp_path / "spheres.ppm"
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(path)])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out
    header, pixels = path.read_bytes().split(b"\n", 1)
    assert header == b"P6 720 480 255"
    red, green, blue = np.frombuffer(pixels, np.uint8).reshape(480, 720, 3)[200, 80].tolist()
    assert red > 2 * max(green, blue)
