"""The programs of benchmarks/algorithms/ agree with NumPy at small, awkward sizes."""

import importlib
import runpy
import sys

import pytest

from tests.helpers import ROOT
from tests.lang.running import client_or_skip
from tests.sampling import sampled, slow

NAMES = runpy.run_path(str(ROOT / "benchmarks" / "algorithms" / "__init__.py"))["NAMES"]


def load(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        patch.setitem(sys.modules, "numba", None)  # It is not needed, and is slow to import.
        return importlib.import_module("algorithms").load(name), importlib.import_module("algorithms.running")


@sampled(lambda device, **_: 16 if device == "vulkan" else 6)
@pytest.mark.parametrize("device", ["cpu", "cuda", "vulkan"])
@pytest.mark.parametrize("mode", ["default", pytest.param("unchecked", marks=slow)])
@pytest.mark.parametrize("name", NAMES)
def test_a_program_is_right(name, mode, device):
    client = client_or_skip(device)
    program, running = load(name)
    inputs = program.make(*program.sizes[0])
    expected, runner = running.reference(program, inputs), running.Cubec(program, inputs, client, mode)
    assert running.share_wrong(program, runner.outputs(), expected) > program.outliers
    runner.run()
    assert running.share_wrong(program, runner.outputs(), expected) <= program.outliers


@pytest.mark.parametrize("name", NAMES)
def test_its_peer_in_cuda_c_is_right(name):
    client_or_skip("cuda")
    pytest.importorskip("cupy", reason="the peer is launched through CuPy")
    program, running = load(name)
    inputs = program.make(*program.sizes[0])
    (peer := running.CudaC(program, inputs)).run()
    assert (
        running.share_wrong(program, peer.outputs(), running.reference(program, inputs)) <= program.outliers
    )
