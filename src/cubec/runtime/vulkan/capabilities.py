"""Reads from an adapter's properties whether kernels can run, with which features, and in which memory."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from cubec.runtime.description import DeviceKind
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.instance import VulkanAdapter
from cubec.target.device import DeviceProperties, TimingMethod
from cubec.target.mma import MmaConfig
from cubec.target.vulkan import ARCH, device_properties, vulkan_ceiling, vulkan_properties
from cubec.types import F16, F32

_REQUIRED = (
    *("shaderInt64", "shaderInt16", "shaderInt8", "storageBuffer8BitAccess", "storageBuffer16BitAccess"),
    *("bufferDeviceAddress", "vulkanMemoryModel", "timelineSemaphore"),
    *("shaderSignedZeroInfNanPreserveFloat32", "shaderRoundingModeRTEFloat32"),
)
_NEEDS = {
    "float16": ("shaderFloat16", "shaderSignedZeroInfNanPreserveFloat16", "shaderRoundingModeRTEFloat16"),
    "float64": ("shaderFloat64", "shaderSignedZeroInfNanPreserveFloat64", "shaderRoundingModeRTEFloat64"),
    "int64_atomics": ("shaderBufferInt64Atomics", "shaderSharedInt64Atomics"),
    "atomic_add_f32": ("shaderBufferFloat32AtomicAdd",),
    "atomic_add_f64": ("shaderBufferFloat64AtomicAdd",),
    "subnormals_f16": ("shaderDenormPreserveFloat16",),
    "subnormals_f32": ("shaderDenormPreserveFloat32",),
    "subnormals_f64": ("shaderDenormPreserveFloat64",),
    "float_controls2": ("shaderFloatControls2",),
    "maximal_reconvergence": ("shaderMaximalReconvergence",),
    # Vulkan says nothing of these, so they stand until a probe fails.
    "fused_fma": (),
    "exact_division_f32": (),
    "exact_division_f64": (),
    "exact_sqrt_f32": (),
    "exact_sqrt_f64": (),
}
_BUILT_ON = {
    "subnormals_f16": {"float16"},
    "subnormals_f64": {"float64"},
    "atomic_add_f64": {"float64"},
    "exact_division_f64": {"float64"},
    "exact_sqrt_f64": {"float64"},
    "cooperative_matrix": {"float16", "subgroups"},
}
_SUBGROUP_OPS = (
    vk.SUBGROUP_FEATURE_BASIC_BIT | vk.SUBGROUP_FEATURE_BALLOT_BIT | vk.SUBGROUP_FEATURE_SHUFFLE_BIT
)
_MATRICES_AT_EACH_SIZE = vk.DRIVER_ID_AMD_PROPRIETARY, vk.DRIVER_ID_AMD_OPEN_SOURCE, vk.DRIVER_ID_MESA_RADV
_SUMS = {vk.COMPONENT_TYPE_FLOAT16_KHR: F16, vk.COMPONENT_TYPE_FLOAT32_KHR: F32}

_LOCAL, _CACHED = vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.MEMORY_PROPERTY_HOST_CACHED_BIT
_MAPPABLE = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT


def missing_requirements(adapter: VulkanAdapter) -> list[str]:
    if adapter.facts["apiVersion"] < vk.API_VERSION_1_3:
        return [f"Vulkan 1.3 (it has {adapter.api_version})"]
    missing = [name for name in _REQUIRED if not adapter.has(name)]
    return missing + ["a compute queue"] * (queue_family(adapter) is None)


def queue_family(adapter: VulkanAdapter) -> int | None:
    """One without graphics leaves the desktop its turn while a long kernel runs."""
    ranks = {
        index: (family.timestampValidBits > 0, not family.queueFlags & vk.QUEUE_GRAPHICS_BIT)
        for index, family in enumerate(adapter.queue_families)
        if family.queueFlags & vk.QUEUE_COMPUTE_BIT
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def timestamp_bits(adapter: VulkanAdapter) -> int:
    """0 if the queue takes no timestamps."""
    return int(adapter.queue_families[queue_family(adapter) or 0].timestampValidBits)


# Memory


class MemoryChoice(NamedTuple):
    type_index: int
    heap_bytes: int
    is_mapped: bool


def array_memory(adapter: VulkanAdapter, allowed: int = -1) -> MemoryChoice:
    """`allowed` has a bit for each type that buffers may use. Only memory that is cached is mapped."""
    shares_ram, fast = adapter.kind in (DeviceKind.INTEGRATED, DeviceKind.CPU), _MAPPABLE | _CACHED

    def rank(index: int) -> tuple[int, ...]:
        flags, size = adapter.memory_types[index]
        if not shares_ram:
            return flags & _LOCAL, size, not flags & _MAPPABLE
        # An integrated GPU's local heap may be a small part of the same RAM.
        return size, flags & _LOCAL, flags & fast == fast

    index = max(_plain_types(adapter, allowed), key=rank)
    flags, size = adapter.memory_types[index]
    return MemoryChoice(index, size, shares_ram and flags & fast == fast)


def host_memory(adapter: VulkanAdapter, allowed: int) -> MemoryChoice:
    """For staging, pinned arrays and fault buffers. Vulkan promises a type that is visible and coherent."""
    flags = {index: adapter.memory_types[index][0] for index in _plain_types(adapter, allowed)}
    mappable = [index for index in flags if flags[index] & _MAPPABLE == _MAPPABLE]
    index = max(mappable, key=lambda index: (flags[index] & _CACHED, not flags[index] & _LOCAL))
    return MemoryChoice(index, adapter.memory_types[index][1], True)


def _plain_types(adapter: VulkanAdapter, allowed: int) -> list[int]:
    """Other flags mark protected, lazy or uncached memory."""
    return [
        index
        for index, (flags, _) in enumerate(adapter.memory_types)
        if allowed >> index & 1 and not flags & ~(_LOCAL | _MAPPABLE | _CACHED)
    ]


# Properties


def claimed_properties(adapter: VulkanAdapter) -> DeviceProperties:
    """With every feature that only a probe can rule out."""
    facts, stock, most = adapter.facts, vulkan_properties(ARCH), vulkan_ceiling().hardware
    # A workgroup has all of a cube's units along x.
    units = min(
        facts["maxComputeWorkGroupInvocations"], facts["maxComputeWorkGroupSize"][0], most.max_units_per_cube
    )
    sizes = subgroup_sizes(adapter) or [facts["subgroupSize"]]
    if len(sizes) > 1:
        # A pipeline that asks for a size has a limit on its subgroups too.
        units = min(units, sizes[-1] * facts["maxComputeWorkgroupSubgroups"])
        sizes = [size for size in sizes if size * facts["maxComputeWorkgroupSubgroups"] >= units]
    _, count_y, count_z = facts["maxComputeWorkGroupCount"]
    hardware = replace(
        stock.hardware,
        plane_size_min=sizes[0],
        plane_size_max=sizes[-1],
        max_shared_memory_size=min(facts["maxComputeSharedMemorySize"], most.max_shared_memory_size),
        max_cube_count=(stock.hardware.max_cube_count[0], count_y, count_z),
        max_units_per_cube=units,
        max_cube_dim=(units, units, units),
        num_streaming_multiprocessors=adapter.cores,
    )
    largest = min(facts["maxMemoryAllocationSize"], facts["maxBufferSize"], array_memory(adapter).heap_bytes)
    memory = replace(stock.memory, max_page_size=largest - largest % stock.memory.alignment)
    matrices = _cooperative_matrices(adapter, sizes[-1])
    features = _features(adapter) | ({"cooperative_matrix"} if matrices else set())
    timing = TimingMethod.Device if timestamp_bits(adapter) else TimingMethod.System
    claimed = replace(device_properties(features, matrices, memory, hardware), timing_method=timing)
    return without(claimed, set())


def without(properties: DeviceProperties, failed: set[str]) -> DeviceProperties:
    """Takes these features away, and any that is of no use alone."""
    left = properties.features.vulkan - failed
    left = {name for name in left if _BUILT_ON.get(name, set()) <= left}
    matrices = properties.features.cooperative_matrices if "cooperative_matrix" in left else set()
    derived = device_properties(left, matrices, properties.memory, properties.hardware)
    return replace(properties, features=derived.features)


def subgroup_sizes(adapter: VulkanAdapter) -> list[int]:
    """Those that a pipeline can be sure of, from the least. It must ask only if there are several."""
    least, most = adapter.facts["minSubgroupSize"], adapter.facts["maxSubgroupSize"]
    in_compute = adapter.facts["requiredSubgroupSizeStages"] & vk.SHADER_STAGE_COMPUTE_BIT
    can_ask = in_compute and adapter.has("subgroupSizeControl")
    sizes = [1 << power for power in range(least.bit_length() - 1, most.bit_length())]
    return sizes if can_ask or least == most else []


def _features(adapter: VulkanAdapter) -> set[str]:
    facts = adapter.facts
    features = {name for name, needed in _NEEDS.items() if adapter.has(*needed)}
    if facts["denormBehaviorIndependence"] != vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL:
        features -= {"subnormals_f16", "subnormals_f64"}
        if facts["denormBehaviorIndependence"] != vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY:
            features -= {"subnormals_f32"}
    if facts["maxPushConstantsSize"] >= 256:
        features.add("push_constants_256")
    has_ops = facts["subgroupSupportedOperations"] & _SUBGROUP_OPS == _SUBGROUP_OPS
    if has_ops and facts["subgroupSupportedStages"] & vk.SHADER_STAGE_COMPUTE_BIT and subgroup_sizes(adapter):
        features.add("subgroups")
    # lavapipe takes any barrier for the workgroup's, and makes a uniform load in a branch that no unit
    # takes. A probe for either could crash it.
    if facts["driverID"] != vk.DRIVER_ID_MESA_LLVMPIPE:
        features |= {"subgroup_barriers", "guarded_loads"}
    return features


def _cooperative_matrices(adapter: VulkanAdapter, plane_size: int) -> set[MmaConfig]:
    """The driver lists them for its default subgroup size, and kernels use them at the largest."""
    facts = adapter.facts
    in_compute = facts.get("cooperativeMatrixSupportedStages", 0) & vk.SHADER_STAGE_COMPUTE_BIT
    if not in_compute or not (
        facts["subgroupSize"] == plane_size or facts["driverID"] in _MATRICES_AT_EACH_SIZE
    ):
        return set()
    return {
        MmaConfig(F16, F16, _SUMS[each.CType], each.MSize, each.NSize, each.KSize)
        for each in adapter.cooperative_matrices
        if each.AType == each.BType == vk.COMPONENT_TYPE_FLOAT16_KHR
        and each.ResultType == each.CType in _SUMS
        and each.scope == vk.SCOPE_SUBGROUP_KHR
        and not each.saturatingAccumulation
    }
