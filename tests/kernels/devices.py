"""Runs the library's operations on a device, and judges what they give."""

import itertools
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec.clients import Client
from cubec.clients.interp import InterpClient, _TileLowering
from cubec.driver.compilation import Compilation
from cubec.kernels.framework.programs import Program
from cubec.runtime.addresses import ArrayLayout, numpy_at
from cubec.runtime.arrays import Array
from cubec.runtime.host import HostDevice
from cubec.runtime.ordering import Uses
from tests.helpers import require

bf16 = np.dtype(ml_dtypes.bfloat16)
CUDA_PROFILES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
_SENTINEL = 0x7B
_MARGIN = 64
_phantom_addresses = itertools.count(1 << 48, 1 << 44)


def on(*names, vulkan=True):
    """Runs a test on these devices only. "interp:sm_90" runs a GPU's variants, and checks every access.

    What CUDA and another device can do, Vulkan must too, but for sharing arrays with frameworks.
    """
    added = ["vulkan"] * (vulkan and "cuda" in names and len(names) > 1 and "vulkan" not in names)
    return pytest.mark.parametrize("device", [*names, *added], indirect=True)


ONE_IN = {"interp": 3, "cpu": 30, "interp:sm_90": 60, "interp:sm_80": 200, "standin": 100, "cuda": 1}
ONE_IN["vulkan"] = 120
"""The share of a tile kernel's cases that each device takes, by what a case costs there."""


def mostly_interpreted(test):
    """The interpreter runs whole tiles. Other devices compile, and so take fewer of the cases."""
    return by_cost(on(*ONE_IN)(test))


by_cost = pytest.mark.usefixtures("drawn_by_cost")


class Device:
    def __init__(self, client):
        self.client = client
        self.name = client.name

    def has(self, dtype):
        return np.dtype(dtype) != np.float64 or self.client.properties.supports_type("f64")

    def put(self, array):
        """A copy on the device with the same strides and alignment, if it is a view of a contiguous array."""
        if not isinstance(array, np.ndarray):
            return array
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        if not array.size or not base.flags.c_contiguous:
            return self.client.array(array)
        whole = self.client.array(base.reshape(-1).view(np.uint8))
        address = whole.address + array.ctypes.data - base.ctypes.data
        return Array(
            whole._device, whole._memory, ArrayLayout(address, array.dtype, array.shape, array.strides, True)
        )

    def call(self, function, *args, like, **keywords):
        """`function` on copies of NumPy arrays, into an `out` of the shape and dtype of `like`.

        That is full of a sentinel, and lies between margins that must not change.
        """
        like = np.asarray(like)
        whole = self.client.array(np.full(like.nbytes + 2 * _MARGIN, _SENTINEL, np.uint8))
        out = whole[_MARGIN:-_MARGIN].view(like.dtype).reshape(like.shape)
        keywords = {name: self.put(value) for name, value in keywords.items()}
        assert function(*map(self.put, args), out=out, client=self.client, **keywords) is out
        after = whole.numpy()
        assert (after[:_MARGIN] == _SENTINEL).all() and (after[-_MARGIN:] == _SENTINEL).all()
        return after[_MARGIN:-_MARGIN].view(like.dtype).reshape(like.shape)


def random(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers over a range that their type holds."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iub":
        low, high = {"i": (-100, 100), "u": (0, 200), "b": (0, 2)}[dtype.kind]
        return np.array(generator.integers(low, high, shape)).astype(dtype)
    return np.array(generator.standard_normal(shape)).astype(dtype)


def assert_close(got, exact, ulps=2, scale=0.0):
    """`exact` is in float64. It allows `ulps` of `got`'s type, at each value's size plus `scale`."""
    exact = np.asarray(exact, np.float64)
    assert got.shape == exact.shape
    info = ml_dtypes.finfo(got.dtype)
    finite = np.isfinite(exact)
    wide = got.astype(np.float64)
    np.testing.assert_array_equal(wide[~finite], exact[~finite])
    allowed = (ulps * float(info.eps) * (np.abs(exact) + scale) + float(info.smallest_normal))[finite]
    errors = np.abs(wide[finite] - exact[finite])
    assert (errors <= allowed).all(), (
        f"the worst error is {np.max(errors / allowed):.3g} times what is allowed"
    )


class _Absent(HostDevice):
    """Has a profile's properties, and runs nothing."""

    target = "none"

    def load(self, artifact, kernel):
        raise NotImplementedError


class _Recorder(Client):
    def kernel(self, module, specialise, **options):
        return module, options


@cache
def _recorder(arch):
    return _Recorder(_Absent(arch, cubec.properties(arch)))


class _Planned(BaseException):
    pass


def kernels_of(arch, function, *args, **keywords):
    """The module and options of each kernel that a call would launch under a profile. Nothing runs."""
    client = _recorder(arch)

    def stop(self, plan, *rest):
        raise _Planned(
            [step.kernel._variant(step.args, step.keywords, client)[0].kernel for step in plan.launches]
        )

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Planned) as planned:
        patch.setattr(Program, "__init__", stop)
        function(*args, client=client, **keywords)
    return planned.value.args[0]


def phantom(shape, dtype):
    """A contiguous, aligned array of any size with no memory behind it, for `kernels_of`."""
    return numpy_at(next(_phantom_addresses), np.dtype(dtype), tuple(shape))


def tiled_code(arch, function, *args, **keywords):
    """The artifact of each kernel of tiles that a call would launch, for its layouts. Nothing runs."""
    artifacts = []

    def specialised(self, sample, lowered=_TileLowering.specialised):
        artifacts.append(Compilation(self._source, self._options, sample=sample).run())
        return lowered(self, sample)

    def stop(*arguments):
        raise _Planned

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Planned):
        patch.setattr(_TileLowering, "specialised", specialised)
        patch.setattr(Uses, "submit", stop)
        function(*args, client=InterpClient(f"interp:{arch}", cubec.properties(arch)), **keywords)
    return artifacts


def ptxas_report(code):
    target = next(line.split()[1].rstrip(",") for line in code.splitlines() if line.startswith(".target"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(code)
        command = [require("ptxas"), "-v", "-arch", target, "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assemble(arch, function, *args, **keywords):
    """Gives ptxas each kernel of a call, and returns its reports."""
    reports = []
    for module, options in kernels_of(arch, function, *args, **keywords):
        reports.append(ptxas_report(cubec.compile(module, target="ptx", arch=arch, **options).code))
    assert reports
    return reports
