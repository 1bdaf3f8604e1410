"""The profiles of CPUs, and what LLVM needs to know of each."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from cubec.diagnostics import CompileError
from cubec.target.baseline import ADDRESS_SPACE, baseline_features
from cubec.target.cgroups import core_limit, memory_limit
from cubec.target.device import DeviceProperties, HardwareProperties, MemoryProperties, TimingMethod
from cubec.target.mma import MmaConfig
from cubec.target.registry import CPU, target_of
from cubec.types import BF16, F16, F32, F64, I8, I32, INTEGERS, TF32, U8, VECTOR_LANES

if TYPE_CHECKING:
    from cubec.artifact import Artifact

# The levels of the x86-64 psABI, under the names that LLVM reports for a host.
_X86_V1 = ("cmov", "cx8", "fxsr", "mmx", "sse", "sse2")
_X86_V2 = (*_X86_V1, "crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_X86_V3 = (*_X86_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_X86_V4 = (*_X86_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
X86_LEVELS = {"x86-64": _X86_V1, "x86-64-v3": _X86_V3, "x86-64-v4": _X86_V4}
_AARCH64 = ("fp-armv8", "neon")

_MAX_UNITS = 1 << 16


@dataclass(frozen=True)
class CpuTarget:
    """A CPU under LLVM's names."""

    triple: str
    cpu: str
    features: tuple[str, ...]
    vector_bits: int
    disabled_features: tuple[str, ...] = ()
    """What the host lacks. A hypervisor may hide features that the name in `cpu` implies."""

    @property
    def feature_string(self) -> str:
        return ",".join([*(f"+{f}" for f in self.features), *(f"-{f}" for f in self.disabled_features)])


def cpu_target(arch: str) -> CpuTarget:
    if target_of(arch) is not CPU:
        raise CompileError.at(None, f"{arch} is not a CPU", f"the CPUs are {', '.join(CPU.arches)}")
    if arch == "host":
        return _host()
    if arch == "aarch64":
        return CpuTarget(_triple("aarch64"), "generic", _AARCH64, _vector_bits(_AARCH64))
    features = tuple(sorted(X86_LEVELS[arch]))
    return CpuTarget(_triple("x86_64"), arch, features, _vector_bits(features))


@cache
def _host() -> CpuTarget:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    try:
        present = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask every system; the CPU's name then stands for its features.
        present = {}
    if triple.startswith(("aarch64", "arm64")):
        present |= dict.fromkeys(_AARCH64, True)
    enabled = tuple(sorted(name for name in present if present[name]))
    disabled = tuple(sorted(name for name in present if not present[name]))
    return CpuTarget(triple, llvm.get_host_cpu_name(), enabled, _vector_bits(enabled), disabled)


def triple_of(artifact: "Artifact") -> str:
    return f"({artifact.manifest['triple']})"


def _triple(machine: str) -> str:
    systems = {"darwin": "apple-darwin", "win32": "pc-windows-msvc"}
    return f"{machine}-{systems.get(sys.platform, 'unknown-linux-gnu')}"


def _vector_bits(features: tuple[str, ...]) -> int:
    # AVX alone has no 256-bit integer instructions, and AVX-512F alone none for bytes or words.
    return 512 if "avx512bw" in features else 256 if "avx2" in features else 128


def usable_cores() -> int:
    """The cores that this process may keep busy, by its affinity and its cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, core_limit() or cores)


def usable_memory() -> int:
    """The bytes of RAM that this process may fill, by the machine and its cgroups."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(installed, memory_limit() or installed)


def cpu_properties(arch: str) -> DeviceProperties:
    features = baseline_features(computed=[F64], atomics=[*INTEGERS, F16, BF16, F32, F64])
    products = [(F64, F64, F64), (TF32, TF32, F32), *((a, b, I32) for a in (I8, U8) for b in (I8, U8))]
    features.cmma |= {MmaConfig(*types, 8, 8, 8) for types in products}
    features.unaligned_io = True
    features.forward_progress = True
    return DeviceProperties(
        arch=arch,
        features=features,
        memory=MemoryProperties(max_page_size=ADDRESS_SPACE, alignment=64),
        hardware=HardwareProperties(
            load_width=cpu_target(arch).vector_bits,
            plane_size_min=1,
            plane_size_max=64,
            max_bindings=1024,
            max_shared_memory_size=16 << 20,
            max_local_memory_size=1 << 20,
            max_constant_memory_size=16 << 20,
            max_parameter_bytes=64 << 10,
            max_cube_count=(2**32 - 1, 2**32 - 1, 2**32 - 1),
            max_units_per_cube=_MAX_UNITS,
            max_cube_dim=(_MAX_UNITS, _MAX_UNITS, _MAX_UNITS),
            max_vector_size=max(VECTOR_LANES),
            num_cpu_cores=usable_cores() if arch == "host" else None,
        ),
        timing_method=TimingMethod.System,
    )
