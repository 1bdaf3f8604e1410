"""The profiles of NVIDIA GPUs."""

import re
from itertools import product
from typing import TYPE_CHECKING

from cubec.diagnostics import DeviceError
from cubec.target.baseline import ADDRESS_SPACE, baseline_features
from cubec.target.device import (
    DeviceProperties,
    Features,
    HardwareProperties,
    MemoryProperties,
    TimingMethod,
    TypeUsage,
)
from cubec.target.mma import MmaConfig
from cubec.types import (
    BARRIER,
    BARRIER_TOKEN,
    BF16,
    E2M1,
    E2M1X2,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    INDEX,
    PIPELINE,
    TENSOR_MAP,
    TF32,
    U8,
    U32,
    U64,
    UE8M0,
    VECTOR_LANES,
)

if TYPE_CHECKING:
    from cubec.artifact import Artifact

# What one cube may opt in to. From sm_80 on that is 1 KiB less than the multiprocessor has.
_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}
_SHARED_KIB |= dict.fromkeys((90, 100, 103, 107, 110), 227)

# PTX 8.1 allows 32764, but this much loads under every PTX version and driver.
_PARAMETER_BYTES = 4096


def cuda_properties(arch: str) -> DeviceProperties:
    """sm_90a is sm_90. Code for sm_100f must run on its whole family, so it lacks what one chip alone has."""
    sm = int(arch.removeprefix("sm_").rstrip("af"))
    features = _features(sm)
    if arch.endswith("f"):
        drop_arch_specific(features)
    return DeviceProperties(
        arch=f"sm_{sm}",
        features=features,
        memory=MemoryProperties(max_page_size=ADDRESS_SPACE, alignment=256),
        hardware=HardwareProperties(
            load_width=128,
            plane_size_min=32,
            plane_size_max=32,
            max_bindings=_PARAMETER_BYTES // 8,
            max_shared_memory_size=_SHARED_KIB[sm] << 10,
            # The hardware's 512 KiB include the driver's own, and no GPU has that much for all its threads.
            max_local_memory_size=256 << 10,
            max_constant_memory_size=64 << 10,
            max_parameter_bytes=_PARAMETER_BYTES,
            max_cube_count=(2**31 - 1, 65535, 65535),
            max_units_per_cube=1024,
            max_cube_dim=(1024, 1024, 64),
            max_vector_size=max(VECTOR_LANES),
            num_tensor_cores=8 if sm == 75 else 4,
            min_tensor_cores_dim=8,
        ),
        timing_method=TimingMethod.Device,
    )


def _features(sm: int) -> Features:
    features = baseline_features(computed=[F64], atomics=[I32, I64, U32, U64, INDEX, F16, BF16, F32, F64])
    features.alignment = True
    features.forward_progress = True
    features.inline_ptx = features.ldmatrix = True
    _add_products(features, sm)
    if sm >= 80:
        features.copy_async = True
        features.storage_types[BARRIER] = TypeUsage.Buffer
        features.semantic_types |= {BARRIER_TOKEN, PIPELINE}
    if sm >= 90:
        features.cube_cluster = features.stmatrix = features.register_reallocation = True
        features.tma.add("base")
        features.semantic_types.add(TENSOR_MAP)
    if sm >= 100:
        features.tma |= {"im2col_wide", "swizzle_atomicity"}
    return features


def _add_products(features: Features, sm: int) -> None:
    halves = [(F16, F16, F16), (F16, F16, F32), *[(BF16, BF16, F32)] * (sm >= 80)]
    bytes_ = [(a, b, I32) for a, b in product((I8, U8), repeat=2)]
    fp8 = [(a, b, F32) for a, b in product((E4M3, E5M2), repeat=2)]
    features.cmma = {MmaConfig(*types, 16, 8, 8) for types in halves}
    features.mma = set(features.cmma)
    if sm >= 80:
        features.cmma = {MmaConfig(*types, 16, 8, 16) for types in halves}
        features.cmma.add(MmaConfig(TF32, TF32, F32, 16, 8, 8))
        features.cmma |= {MmaConfig(*types, 16, 8, 32) for types in bytes_ + fp8 * (sm >= 89)}
        features.mma |= features.cmma
    if sm in (90, 100):
        features.mma.add(MmaConfig(F64, F64, F64, 16, 8, 8))
    if sm == 90:
        features.wgmma = {MmaConfig(*types, 64, 8, 16) for types in halves if types[2] is F32}
        features.wgmma |= {MmaConfig(*types, 64, 8, 32) for types in fp8}
        features.wgmma |= {MmaConfig(byte, byte, I32, 64, 16, 32) for byte in (I8, U8)}
        features.wgmma.add(MmaConfig(TF32, TF32, F32, 64, 8, 8))
    if sm in (120, 121):
        pairs = product((E4M3, E5M2, E3M2, E2M3, E2M1), repeat=2)
        features.scaled_mma = {MmaConfig(a, b, F32, 16, 8, 32, UE8M0, 1) for a, b in pairs}
        for scales, factor in ((UE8M0, 2), (E4M3, 4)):
            features.scaled_mma.add(MmaConfig(E2M1X2, E2M1X2, F32, 16, 8, 64, scales, factor))


def drop_arch_specific(features: Features) -> None:
    """For a GPU that is later than its profile: PTX for `sm_90a` and its like runs on that chip alone."""
    features.wgmma, features.scaled_mma, features.register_reallocation = set(), set(), False


def cuda_arch_for(major: int, minor: int) -> str:
    """The best profile whose PTX runs on a GPU of this compute capability."""
    usable = [sm for sm in _SHARED_KIB if divmod(sm, 10) <= (major, minor)]
    if not usable:
        raise DeviceError(
            f"this GPU has compute capability {major}.{minor}, and cubec needs 7.5 (Turing) or later; "
            'use a newer GPU, or the device "cpu"'
        )
    return f"sm_{max(usable)}"


def rank_ptx(artifact: "Artifact", chip: str) -> tuple[int, ...]:
    wanted, present = _generation(artifact.manifest["arch"]), _generation(chip)
    return wanted if wanted == present or (wanted < present and not ptx_requirement(artifact)) else ()


def ptx_requirement(artifact: "Artifact") -> str:
    """Code for a target such as sm_90a runs on that chip alone."""
    return "alone" * bool(re.search(r"^\.target sm_[0-9]+a\b", str(artifact.code), re.MULTILINE))


def _generation(arch: str) -> tuple[int, ...]:
    found = re.fullmatch(r"sm_([0-9]{1,9})a?", arch)
    return (int(found[1]),) if found else ()
