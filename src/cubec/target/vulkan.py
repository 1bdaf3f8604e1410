"""The profiles of Vulkan devices."""

from collections.abc import Collection
from dataclasses import replace

from cubec.target.baseline import ADDRESS_SPACE, baseline_features
from cubec.target.device import (
    VULKAN_FEATURES,
    DeviceProperties,
    HardwareProperties,
    MemoryProperties,
    TimingMethod,
)
from cubec.target.mma import MmaConfig
from cubec.types import F16, F32, F64, I32, I64, INDEX, U32, U64

ARCH = "vulkan1.3"

_MEMORY = MemoryProperties(max_page_size=ADDRESS_SPACE, alignment=256)
_HARDWARE = HardwareProperties(
    load_width=128,
    plane_size_min=32,
    plane_size_max=32,
    max_bindings=256,
    max_shared_memory_size=32 << 10,
    # Vulkan has no limit for these two, and a driver that runs out fails to make the pipeline.
    max_local_memory_size=16 << 10,
    max_constant_memory_size=64 << 10,
    max_parameter_bytes=4096,
    # The runtime cuts a launch along x into as many dispatches as the driver needs.
    max_cube_count=(2**31 - 1, 65535, 65535),
    max_units_per_cube=1024,
    max_cube_dim=(1024, 1024, 64),
    max_vector_size=4,
)
_COMMON = (
    *("float16", "float64", "int64_atomics", "fused_fma"),
    *("subgroups", "subgroup_barriers", "maximal_reconvergence"),
)
"""What the desktop GPUs of recent years have."""


def device_properties(
    features: Collection[str],
    cooperative_matrices: Collection[MmaConfig],
    memory: MemoryProperties,
    hardware: HardwareProperties,
) -> DeviceProperties:
    """Derives what kernels may use from the `VULKAN_FEATURES` that a device has."""
    wide_floats = [F64] * ("float64" in features)
    wide_atomics = [I64, U64, *wide_floats] * ("int64_atomics" in features)
    derived = baseline_features(computed=wide_floats, atomics=[I32, U32, INDEX, F32, *wide_atomics])
    derived.alignment = True
    derived.vulkan, derived.cooperative_matrices = set(features), set(cooperative_matrices)
    return DeviceProperties(
        arch=ARCH, features=derived, memory=memory, hardware=hardware, timing_method=TimingMethod.Device
    )


def vulkan_properties(arch: str) -> DeviceProperties:
    return device_properties(_COMMON, (), replace(_MEMORY), replace(_HARDWARE))


def vulkan_fallbacks(arch: str) -> list[DeviceProperties]:
    """For devices with other subgroups, and for those that also lack the arithmetic that can be emulated."""
    planeless = {*_COMMON} - {"subgroups", "subgroup_barriers", "maximal_reconvergence"}
    choices = planeless, planeless - {"float16", "fused_fma"}
    return [device_properties(each, (), replace(_MEMORY), replace(_HARDWARE)) for each in choices]


def vulkan_ceiling(features: Collection[str] = VULKAN_FEATURES) -> DeviceProperties:
    """The most that a driver with these features can offer."""
    most = 2**32 - 1
    hardware = replace(
        _HARDWARE,
        plane_size_min=1,
        plane_size_max=128,
        max_shared_memory_size=1 << 20,
        max_cube_count=(most, most, most),
        max_cube_dim=(1024, 1024, 1024),
    )
    products = [MmaConfig(F16, F16, total, 8, 8, 8) for total in (F16, F32)]
    return device_properties(features, products, replace(_MEMORY), hardware)


def ceiling_of(given: DeviceProperties) -> DeviceProperties:
    return vulkan_ceiling(given.features.vulkan)
