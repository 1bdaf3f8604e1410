"""Vulkan devices that this machine may not have, and a client that judges what the passes make for them."""

import subprocess
from dataclasses import replace
from functools import cache

import cubec
from cubec.clients.interp import InterpClient
from cubec.driver.compilation import Compilation
from cubec.ir.module import Module
from cubec.ir.printer import print_module
from cubec.options import CompileOptions
from cubec.target.mma import MmaConfig
from cubec.target.vulkan import ARCH, device_properties, vulkan_ceiling
from cubec.types import F16, F32
from tests.helpers import require
from tests.validation import vulkan_client

_STOCK = cubec.properties(ARCH)


def profile(subgroups=(32, 32), add=(), drop=(), matrices=(), like=_STOCK):
    features = (like.features.vulkan | set(add)) - set(drop)
    hardware = replace(like.hardware, plane_size_min=subgroups[0], plane_size_max=subgroups[1])
    products = [MmaConfig(F16, F16, total, *sides) for sides in matrices for total in (F16, F32)]
    return device_properties(features, products, like.memory, hardware)


PROFILES = {
    "8": profile((8, 8)),
    "32": profile(
        add=["atomic_add_f32", "cooperative_matrix", "push_constants_256"], matrices=[(16, 16, 16)]
    ),
    "128": profile(
        (128, 128), add=["subnormals_f32", "float_controls2"], drop=["fused_fma", "float64", "int64_atomics"]
    ),
    "unconverged": profile((16, 32), drop=["maximal_reconvergence", "float16"]),
    "none": profile(drop=["subgroups"]),
}
"""By their subgroups."""


@cache
def bare_client():
    """The machine's device, given code that emulates all that can be."""
    own = vulkan_client().properties
    features = own.features.vulkan & {"float64", "subnormals_f32", "subnormals_f64"}
    return cubec.client("vulkan", properties=device_properties(features, (), own.memory, own.hardware))


def validate(code):
    command = [require("spirv-val"), "--target-env", "vulkan1.3", "-"]
    done = subprocess.run(command, input=code, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


class LoweredForVulkan:
    """The interpreter and its sanitizer, given kernels as the emitter gets them. It validates their code."""

    def __init__(self, properties):
        self.properties, self._client = properties, InterpClient("interp:vulkan", vulkan_ceiling())
        self.lowered = []

    def __getattr__(self, name):
        return getattr(self._client, name)

    def kernel(self, module, mode="checked", **options):
        chosen = CompileOptions.choose("spirv", properties=self.properties, mode=mode, **options)
        compilation = Compilation(module, chosen)
        validate(compilation.run().code)
        kernels = Module({kernel.symbol: kernel for kernel in compilation.passes.kernels})
        self.lowered.append(print_module(kernels, locations=True))
        return self._client.kernel(cubec.parse(self.lowered[-1]), mode=mode)
