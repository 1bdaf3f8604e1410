"""`histogram`."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from tests.kernels.devices import CUDA_PROFILES, assemble, bf16, on, phantom, random
from tests.sampling import sampled


def check(device, x, bins, span):
    wanted, _ = np.histogram(x.astype(np.float32) if x.dtype in (bf16, np.float16) else x, bins, span)
    np.testing.assert_array_equal(device.call(kernels.histogram, x, bins, span, like=wanted), wanted)


def test_bytes(device):
    size = 3001 if device.name == "interp" else 70_001
    x = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    for view in [x, x[3:], np.full_like(x, 255), x[5:9], x[:0], x[:3000].reshape(30, 100).T]:
        wanted = np.bincount(view.reshape(-1), minlength=256)
        np.testing.assert_array_equal(device.call(kernels.histogram, view, like=wanted), wanted)


@on("cpu", "interp:sm_90", "cuda")
def test_signed_bytes_in_many_cubes(device):
    x = random(400_000, np.int8)
    wanted = np.bincount(x.astype(int) + 128, minlength=256)
    np.testing.assert_array_equal(device.call(kernels.histogram, x, like=wanted), wanted)


def test_floats_on_and_beside_every_edge(device):
    edges = np.linspace(-1.1, 2.3, 78).astype(np.float32)
    near = [edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan, np.inf, -np.inf], random(900)]
    x = np.concatenate(near).astype(np.float32)
    check(device, x, 77, (-1.1, 2.3))
    check(device, x, 77, (np.float64(-1.1), np.float64(2.3)))  # NumPy's edges are then finer than x.


@on("interp:sm_90", "cuda")
def test_other_types_and_many_bins(device):
    check(device, random(3000, bf16)[1:], 1000, (-2, 2))
    check(device, random(3000, np.float64)[::2], 70_000, (-3, 3))
    for bins, span in [(30, (0, 100)), (7, (-0.5, 9.5)), (256, (-1e12, 3e12)), (3, (5, 5)), (4, (0.2, 0.7))]:
        check(device, random(3000, np.int32), bins, span)
    check(device, np.array([-(2**31), -1, 0, 2**31 - 1], np.int32), 8, (-(2**32), 2**32))
    check(device, np.array([0, 2**62, 2**63, 2**64 - 1], np.uint64), 4, (0, 2.0**64))


def test_many_bins_on_the_cpu():
    x = random(3000, np.int32)
    wanted, _ = np.histogram(x, 70_000, (-50, 80))
    np.testing.assert_array_equal(kernels.histogram(x, 70_000, (-50, 80)), wanted)


@on("cpu", "cuda")
def test_the_range_of_the_data(device):
    check(device, random(5000), 13, None)
    check(device, random(0), 13, None)


@sampled(one_in=2)
@on("cpu", "cuda")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_in_other_than_256_bins_have_the_range_of_the_data(device, dtype):
    for bins in (4, 255, 257):
        check(device, np.arange(10, 50, dtype=dtype), bins, None)
    check(device, np.full(9, 7, dtype), 4, None)


@pytest.mark.parametrize(
    ("x", "keywords", "words"),
    [
        (np.ones(3), {"bins": 0}, "'bins' must be"),
        (np.ones(3), {"bins": [0, 1]}, "'bins' must be"),
        (np.ones(3), {"range": 3}, "'range' must be a pair"),
        (np.ones(3), {"range": (2, 1)}, r"the range \(2, 1\)"),
        (np.ones(0), {"range": (2, 1)}, r"the range \(2, 1\)"),
        (np.ones(3, np.float32), {"range": (0, 1e300)}, "the range"),
        (np.full(5000, np.nan, np.float32), {}, "holds a NaN or an infinity"),
        (np.ones(3, bool), {}, "'x' has the dtype bool"),
    ],
)
def test_misuse(x, keywords, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.histogram(x, **keywords)


@sampled(lambda arch: 1 if arch == "sm_90" else 6)
@pytest.mark.parametrize("arch", CUDA_PROFILES)
def test_ptxas_takes_it(arch):
    assemble(arch, kernels.histogram, phantom((1 << 33 if arch == "sm_90" else 1 << 27,), np.uint8))
