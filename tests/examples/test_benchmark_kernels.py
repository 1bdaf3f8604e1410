"""The benchmarks' own kernels pass the benchmarks' own checks at awkward sizes."""

import importlib

import pytest

import cubec
from tests.helpers import ROOT
from tests.sampling import sampled

SIZES = {
    "stencil": [(1, 1), (1, 70), (19, 1), (8, 32), (21, 67)],
    "nbody": [(1,), (259,)],
    "black_scholes": [(1,), (256,), (1009,)],
    "tree_sum": [(1,), (256,), (1009,)],
}


@pytest.fixture
def workloads(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("workloads").WORKLOADS


@sampled(one_in=2, per=["name"])
@pytest.mark.parametrize("device", ["cpu", "interp"])
@pytest.mark.parametrize("name", SIZES)
def test_a_kernel_is_right(workloads, name, device):
    client = cubec.client(device)
    cases = [workloads[name](*size) for size in SIZES[name]]
    for case in cases:
        error_of, tolerance, _ = case.check
        assert not error_of(lambda: None) <= tolerance
        assert error_of(case.on(client)) <= tolerance
