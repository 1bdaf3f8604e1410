"""A driver loses the features that it gets wrong, or is refused."""

from fractions import Fraction
from math import isqrt
from pathlib import Path

import numpy as np
import pytest

from cubec import DeviceError
from cubec.clients import Client, probes
from cubec.runtime import VulkanRuntime
from tests.helpers import ROOT, lacks
from tests.runtime.handmade import run_python
from tests.runtime.vulkan.conftest import new_client
from tests.validation import vulkan_client

DEBIANS = Path("/usr/share/vulkan/icd.d/lvp_icd.x86_64.json")
PROBED = {
    "fused_fma",
    "exact_division_f32",
    "exact_division_f64",
    "exact_sqrt_f32",
    "exact_sqrt_f64",
    "float16",
    "float64",
    "subgroups",
}


@pytest.fixture(scope="module")
def sound():
    """A device, and what each probe gave on it."""
    vulkan_client()
    device, run, results = new_client()._device, probes._run, {}

    def remembered(device, name, operands, *others, **constants):
        results[name, operands.dtype.name] = run(device, name, operands, *others, **constants)
        return results[name, operands.dtype.name]

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(probes, "_run", remembered)
        if list(probes._flaws(device)) or not device.properties.features.vulkan >= PROBED:
            pytest.skip("needs a device that passes every probe, such as lavapipe 26")
    return device, results


@pytest.fixture
def start_with(sound, monkeypatch):
    """Starts the device as if one row of one probe's results came from a function of its operands."""
    device, results = sound
    monkeypatch.setattr(device, "properties", device.properties)
    monkeypatch.setattr(probes, "_refusals", {})
    starts = [device]
    monkeypatch.setattr(VulkanRuntime, "_start", lambda wanted: starts.pop())

    def start(kernel, dtype, row, wrong):
        def run(device, name, operands, *others, **constants):
            got = results[name, operands.dtype.name].copy()
            if (name, operands.dtype.name) == (kernel, dtype):
                got[row] = wrong(*operands)
            return got

        monkeypatch.setattr(probes, "_run", run)
        return probes.start_probed(VulkanRuntime, VulkanRuntime.find_device())

    return start


def refined_quotient(x, y, z):
    """Right to about 40 bits before it is rounded, and so almost always correctly rounded."""
    return x.astype(np.float64) / y * (1 + 2.0**-40)


def flushed_half(x):
    half = x.astype(np.float16)
    return np.where(abs(half) < 2.0**-14, half * 0, half)


@pytest.mark.parametrize(
    ("kernel", "dtype", "row", "wrong", "lost"),
    [
        ("fused", "float32", 0, lambda x, y, z: x * y + z, {"fused_fma"}),
        ("fused", "float32", 0, lambda x, y, z: x.astype(np.float64) * y + z, {"fused_fma"}),
        ("floats", "float32", 8, refined_quotient, {"exact_division_f32"}),
        ("floats", "float32", 9, lambda x, y, z: x * np.float32(1 / 3), {"exact_division_f32"}),
        (
            "floats",
            "float32",
            11,
            lambda x, y, z: np.sqrt(x, dtype=float) * (1 + 2.0**-36),
            {"exact_sqrt_f32"},
        ),
        ("floats", "float64", 8, lambda x, y, z: x * (1 / y), {"exact_division_f64"}),
        ("floats", "float64", 0, lambda x, y, z: x, {"float64", "exact_division_f64", "exact_sqrt_f64"}),
        (
            "fused",
            "float64",
            0,
            lambda x, y, z: x * y + z,
            {"float64", "exact_division_f64", "exact_sqrt_f64"},
        ),
        ("halves", "float32", 0, lambda x: x, {"float16", "cooperative_matrix"}),
        ("halves", "float32", 0, flushed_half, {"float16", "cooperative_matrix"}),
        ("neighbours", "uint32", 1, lambda x: x ^ 2, {"subgroups", "cooperative_matrix"}),
    ],
)
def test_a_feature_that_fails_is_dropped(sound, start_with, kernel, dtype, row, wrong, lost):
    claimed = sound[0].properties.features.vulkan
    properties = start_with(kernel, dtype, row, wrong).properties
    assert properties.features.vulkan == claimed - lost
    assert properties.supports_type("f64") == ("float64" not in lost)


def test_the_compiler_stands_in_for_a_dropped_feature(start_with):
    client = Client(start_with("fused", "float32", 0, lambda x, y, z: x * y + z))
    kernel = client.kernel(ROOT / "examples/saxpy.cube", "saxpy")
    x, y = (client.array(np.full(300, value, np.float32)) for value in (1 + 2**-23, -1))
    kernel.launch(2, x, y, 1 - 2**-23)
    assert set(y.numpy()) == {-(2**-46)} and "fused_fma" not in kernel.artifact.manifest["requires"]


@pytest.mark.parametrize(
    ("kernel", "dtype", "row", "wrong", "reason"),
    [
        ("long_loop", "uint32", 0, lambda *_: pow(3, 65535, 2**32), "a loop of 70000 iterations"),
        ("floats", "float32", 0, lambda x, y, z: x, r"x \+ 0 is -0.0 and not 0.0 for x = -0.0"),
        ("floats", "float32", 1, lambda x, y, z: np.copysign(0, x), r"x \* 0 is 0.0 and not nan for x = inf"),
        ("floats", "float32", 3, lambda x, y, z: 0, "x - x is 0.0 and not nan"),
        ("floats", "float32", 4, lambda x, y, z: x, r"\(x \+ y\) - y is"),
        ("floats", "float32", 5, lambda x, y, z: x.astype(np.float64) * y + z, r"x \* y \+ z is"),
        ("floats", "float32", 6, lambda x, y, z: z, "y if x != x else z is"),
        ("floats", "float32", 7, lambda x, y, z: np.where(x >= y, y, z), "z if x < y else y is"),
    ],
)
def test_a_driver_that_cannot_keep_the_meaning_is_refused(start_with, kernel, dtype, row, wrong, reason):
    for _ in range(2):  # The second time, there is no device left to start.
        with pytest.raises(DeviceError, match=f"the driver of vulkan.* gives wrong results: {reason}"):
            start_with(kernel, dtype, row, wrong)


@pytest.mark.parametrize("bits", [24, 53])
def test_the_hard_cases_are_floats_whose_results_are_almost_ties(bits):
    def is_near_a_tie(value):
        """Within 2^-12 of an ulp."""
        while value < 2**bits:
            value *= 2
        return value < 2 << bits and abs(value % 2 - 1) < Fraction(1, 2**11)

    quotients, squares = list(probes._hard_quotients(bits)), list(probes._hard_squares(bits))
    for number in [*squares, *(each for pair in quotients for each in pair)]:
        assert (number // (number & -number)).bit_length() <= bits
    assert all(is_near_a_tie(Fraction(x, y)) for x, y in quotients)
    assert all(is_near_a_tie(Fraction(isqrt(x << 200), 2**100)) for x in squares)
    assert len(set(quotients)) == len(set(squares)) == 256


def test_debian_12s_lavapipe_is_refused(monkeypatch):
    if not DEBIANS.exists():
        lacks("Debian 12's mesa-vulkan-drivers")
    monkeypatch.setenv("VK_DRIVER_FILES", str(DEBIANS))
    driver, *lines = run_python("""
        import cubec

        print(cubec.devices()[-1].driver_version)
        print(cubec.client().name.partition(":")[0] != "vulkan")
        try:
            cubec.client("vulkan")
        except cubec.DeviceError as error:
            print(error)
    """).splitlines()
    if not driver.startswith("Mesa 22."):
        pytest.skip(f"the system's lavapipe is {driver}, and not Debian 12's")
    is_passed_over, error = lines
    assert is_passed_over == "True" and "Mesa 22." in error and "Update the driver" in error
    assert "a loop of 70000 iterations" in error and "x + 0 is -0.0" in error
