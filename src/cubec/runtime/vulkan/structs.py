"""The structs and constants that the runtime uses, under the C headers' names without `Vk` or `VK_`.

A test compiles each size, offset and value against the headers. The layouts are those of a 64-bit process.
"""

import ctypes
import re
from typing import Any, ClassVar

SUCCESS = 0
TIMEOUT = 2
ERROR_OUT_OF_HOST_MEMORY = -1
ERROR_OUT_OF_DEVICE_MEMORY = -2
ERROR_INITIALIZATION_FAILED = -3
ERROR_DEVICE_LOST = -4
ERROR_MEMORY_MAP_FAILED = -5
ERROR_LAYER_NOT_PRESENT = -6
ERROR_EXTENSION_NOT_PRESENT = -7
ERROR_FEATURE_NOT_PRESENT = -8
ERROR_INCOMPATIBLE_DRIVER = -9
ERROR_TOO_MANY_OBJECTS = -10
ERROR_UNKNOWN = -13

API_VERSION_1_2 = 1 << 22 | 2 << 12
API_VERSION_1_3 = 1 << 22 | 3 << 12
WHOLE_SIZE = 2**64 - 1

ACCESS_SHADER_READ_BIT = 0x20
ACCESS_SHADER_WRITE_BIT = 0x40
ACCESS_TRANSFER_READ_BIT = 0x800
ACCESS_TRANSFER_WRITE_BIT = 0x1000
ACCESS_HOST_READ_BIT = 0x2000
ACCESS_HOST_WRITE_BIT = 0x4000
BUFFER_USAGE_TRANSFER_SRC_BIT = 0x1
BUFFER_USAGE_TRANSFER_DST_BIT = 0x2
BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x20
BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20000
COMMAND_BUFFER_LEVEL_PRIMARY = 0
COMMAND_BUFFER_LEVEL_SECONDARY = 1
COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT = 0x1
COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT = 0x4
COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT = 0x2
COMPONENT_TYPE_FLOAT16_KHR = 0
COMPONENT_TYPE_FLOAT32_KHR = 1
DRIVER_ID_AMD_PROPRIETARY = 1
DRIVER_ID_AMD_OPEN_SOURCE = 2
DRIVER_ID_MESA_RADV = 3
DRIVER_ID_MESA_LLVMPIPE = 13
MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 0x2
MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 0x1
MEMORY_PROPERTY_HOST_VISIBLE_BIT = 0x2
MEMORY_PROPERTY_HOST_COHERENT_BIT = 0x4
MEMORY_PROPERTY_HOST_CACHED_BIT = 0x8
PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1
PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2
PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU = 3
PHYSICAL_DEVICE_TYPE_CPU = 4
PIPELINE_BIND_POINT_COMPUTE = 1
PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 0x2
PIPELINE_STAGE_COMPUTE_SHADER_BIT = 0x800
PIPELINE_STAGE_TRANSFER_BIT = 0x1000
PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT = 0x2000
PIPELINE_STAGE_HOST_BIT = 0x4000
QUERY_RESULT_64_BIT = 0x1
QUERY_RESULT_WAIT_BIT = 0x2
QUERY_TYPE_TIMESTAMP = 2
QUEUE_GRAPHICS_BIT = 0x1
QUEUE_COMPUTE_BIT = 0x2
SCOPE_SUBGROUP_KHR = 3
SEMAPHORE_TYPE_TIMELINE = 1
SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY = 0
SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL = 1
SHADER_STAGE_COMPUTE_BIT = 0x20
SUBGROUP_FEATURE_BASIC_BIT = 0x1
SUBGROUP_FEATURE_BALLOT_BIT = 0x8
SUBGROUP_FEATURE_SHUFFLE_BIT = 0x10

_TYPES: dict[str, Any] = {
    "char": ctypes.c_char,
    "u8": ctypes.c_uint8,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "f32": ctypes.c_float,
    "ptr": ctypes.c_void_p,
    "text": ctypes.c_char_p,
}
_FIELD = re.compile(r"(\w+)(?::(\w+)(?:\[(\d+)\])?)?(?:@(\d+))?")


class VulkanStruct(ctypes.Structure):
    """It sets its own `sType`. A pointer field takes any ctypes object, which the struct keeps alive."""

    structure_type: ClassVar[int | None]
    pointers: ClassVar[set[str]]

    def __init__(self, **fields: Any) -> None:
        self._referents = [value for name, value in fields.items() if name in self.pointers]
        for name in self.pointers & fields.keys():
            fields[name] = None if fields[name] is None else ctypes.addressof(fields[name])
        if self.structure_type is not None:
            fields["sType"] = self.structure_type
        super().__init__(**fields)


def chained(first: Any, *others: Any) -> Any:
    """Links the structs through `pNext`. The first keeps the others alive."""
    first._referents += others
    for one, following in zip((first, *others), others, strict=False):
        one.pNext = ctypes.addressof(following)
    return first


def texts(*names: str) -> Any:
    return (ctypes.c_char_p * len(names))(*(name.encode() for name in names))


def declare(name: str, structure_type: int | None, fields: str, size: int = 0) -> Any:
    """A field is `name:type[length]@offset`, and a u32 by default. Offsets and `size` skip unused fields."""
    members: list[tuple[str, Any]] = []
    end = 0

    def skip_to(offset: int) -> None:
        if offset > end:
            members.append((f"_unused{end}", ctypes.c_uint8 * (offset - end)))

    header = "" if structure_type is None else "sType pNext:ptr "
    for field, kind, length, offset in _FIELD.findall(header + fields):
        ctype = _TYPES[kind or "u32"] * int(length) if length else _TYPES[kind or "u32"]
        skip_to(int(offset or 0))
        members.append((field, ctype))
        end = (int(offset) if offset else end + -end % ctypes.alignment(ctype)) + ctypes.sizeof(ctype)
    skip_to(size)
    pointers = {field for field, ctype in members if ctype is ctypes.c_void_p}
    body = {"_fields_": members, "structure_type": structure_type, "pointers": pointers}
    _TYPES[name] = type(name, (VulkanStruct,), body)
    return _TYPES[name]


# The instance, and what it says of a device

_NAMES = "enabledLayerCount ppEnabledLayerNames:ptr enabledExtensionCount ppEnabledExtensionNames:ptr"
ApplicationInfo = declare("ApplicationInfo", 0, "pEngineName:text@32 engineVersion apiVersion")
InstanceCreateInfo = declare("InstanceCreateInfo", 1, f"flags pApplicationInfo:ptr {_NAMES}")
ExtensionProperties = declare("ExtensionProperties", None, "extensionName:char[256] specVersion")
QueueFamilyProperties = declare("QueueFamilyProperties", None, "queueFlags timestampValidBits@8", 24)
MemoryType = declare("MemoryType", None, "propertyFlags heapIndex")
MemoryHeap = declare("MemoryHeap", None, "size:u64 flags")
PhysicalDeviceMemoryProperties = declare(
    "PhysicalDeviceMemoryProperties",
    None,
    "memoryTypeCount memoryTypes:MemoryType[32] memoryHeapCount memoryHeaps:MemoryHeap[16]",
)
PhysicalDeviceLimits = declare(
    "PhysicalDeviceLimits",
    None,
    """maxPushConstantsSize@32 maxMemoryAllocationCount maxComputeSharedMemorySize@216
    maxComputeWorkGroupCount:u32[3] maxComputeWorkGroupInvocations maxComputeWorkGroupSize:u32[3]
    timestampPeriod:f32@424 nonCoherentAtomSize:u64@496""",
)
PhysicalDeviceProperties = declare(
    "PhysicalDeviceProperties",
    None,
    """apiVersion driverVersion vendorID deviceID deviceType deviceName:char[256] pipelineCacheUUID:u8[16]
    limits:PhysicalDeviceLimits""",
    824,
)
PhysicalDeviceProperties2 = declare(
    "PhysicalDeviceProperties2", 1000059001, "properties:PhysicalDeviceProperties"
)
PhysicalDeviceVulkan11Properties = declare(
    "PhysicalDeviceVulkan11Properties",
    50,
    """deviceUUID:u8[16] deviceLUID:u8[8]@48 deviceLUIDValid@60 subgroupSize subgroupSupportedStages
    subgroupSupportedOperations maxMemoryAllocationSize:u64@104""",
)
PhysicalDeviceVulkan12Properties = declare(
    "PhysicalDeviceVulkan12Properties",
    52,
    """driverID driverName:char[256] driverInfo:char[256] denormBehaviorIndependence@536
    shaderSignedZeroInfNanPreserveFloat16@544 shaderSignedZeroInfNanPreserveFloat32
    shaderSignedZeroInfNanPreserveFloat64 shaderDenormPreserveFloat16 shaderDenormPreserveFloat32
    shaderDenormPreserveFloat64 shaderRoundingModeRTEFloat16@580 shaderRoundingModeRTEFloat32
    shaderRoundingModeRTEFloat64""",
    736,
)
PhysicalDeviceVulkan13Properties = declare(
    "PhysicalDeviceVulkan13Properties",
    54,
    """minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages
    maxBufferSize:u64@208""",
)
PhysicalDevicePCIBusInfoPropertiesEXT = declare(
    "PhysicalDevicePCIBusInfoPropertiesEXT", 1000212000, "pciDomain pciBus pciDevice pciFunction"
)
PhysicalDeviceShaderSMBuiltinsPropertiesNV = declare(
    "PhysicalDeviceShaderSMBuiltinsPropertiesNV", 1000154001, "shaderSMCount shaderWarpsPerSM"
)
PhysicalDeviceShaderCoreProperties2AMD = declare(
    "PhysicalDeviceShaderCoreProperties2AMD", 1000227000, "shaderCoreFeatures activeComputeUnitCount"
)
PhysicalDeviceCooperativeMatrixPropertiesKHR = declare(
    "PhysicalDeviceCooperativeMatrixPropertiesKHR", 1000506002, "cooperativeMatrixSupportedStages"
)
CooperativeMatrixPropertiesKHR = declare(
    "CooperativeMatrixPropertiesKHR",
    1000506001,
    "MSize NSize KSize AType BType CType ResultType saturatingAccumulation scope",
)

# Features. Each that is named here is turned on if the device has it.

PhysicalDeviceFeatures = declare(
    "PhysicalDeviceFeatures", None, "shaderFloat64@156 shaderInt64 shaderInt16", 220
)
PhysicalDeviceFeatures2 = declare("PhysicalDeviceFeatures2", 1000059000, "features:PhysicalDeviceFeatures")
PhysicalDeviceVulkan11Features = declare(
    "PhysicalDeviceVulkan11Features", 49, "storageBuffer16BitAccess storagePushConstant16@24", 64
)
PhysicalDeviceVulkan12Features = declare(
    "PhysicalDeviceVulkan12Features",
    51,
    """storageBuffer8BitAccess@24 storagePushConstant8@32 shaderBufferInt64Atomics shaderSharedInt64Atomics
    shaderFloat16 shaderInt8 scalarBlockLayout@140 shaderSubgroupExtendedTypes@152 timelineSemaphore@164
    bufferDeviceAddress vulkanMemoryModel@180 vulkanMemoryModelDeviceScope
    vulkanMemoryModelAvailabilityVisibilityChains subgroupBroadcastDynamicId@200""",
)
PhysicalDeviceVulkan13Features = declare(
    "PhysicalDeviceVulkan13Features",
    53,
    "subgroupSizeControl@44 computeFullSubgroups shaderIntegerDotProduct@68 maintenance4",
)
PhysicalDeviceShaderAtomicFloatFeaturesEXT = declare(
    "PhysicalDeviceShaderAtomicFloatFeaturesEXT",
    1000260000,
    """shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd shaderBufferFloat64Atomics
    shaderBufferFloat64AtomicAdd""",
    64,
)
PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR = declare(
    "PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR", 1000434000, "shaderMaximalReconvergence"
)
PhysicalDeviceShaderFloatControls2Features = declare(
    "PhysicalDeviceShaderFloatControls2Features", 1000528000, "shaderFloatControls2"
)
PhysicalDeviceCooperativeMatrixFeaturesKHR = declare(
    "PhysicalDeviceCooperativeMatrixFeaturesKHR", 1000506000, "cooperativeMatrix", 24
)

# The device, and its memory

DeviceQueueCreateInfo = declare(
    "DeviceQueueCreateInfo", 2, "flags queueFamilyIndex queueCount pQueuePriorities:ptr"
)
DeviceCreateInfo = declare(
    "DeviceCreateInfo", 3, f"flags queueCreateInfoCount pQueueCreateInfos:ptr {_NAMES}", 72
)
BufferCreateInfo = declare("BufferCreateInfo", 12, "flags size:u64 usage", 56)
MemoryRequirements = declare("MemoryRequirements", None, "size:u64 alignment:u64 memoryTypeBits")
MemoryAllocateInfo = declare("MemoryAllocateInfo", 5, "allocationSize:u64 memoryTypeIndex")
MemoryAllocateFlagsInfo = declare("MemoryAllocateFlagsInfo", 1000060000, "flags deviceMask")
BufferDeviceAddressInfo = declare("BufferDeviceAddressInfo", 1000244001, "buffer:u64")
BufferCopy = declare("BufferCopy", None, "srcOffset:u64 dstOffset:u64 size:u64")

# Pipelines

ShaderModuleCreateInfo = declare("ShaderModuleCreateInfo", 16, "flags codeSize:u64 pCode:ptr")
PushConstantRange = declare("PushConstantRange", None, "stageFlags offset size")
PipelineLayoutCreateInfo = declare(
    "PipelineLayoutCreateInfo", 30, "pushConstantRangeCount@32 pPushConstantRanges:ptr"
)
PipelineShaderStageRequiredSubgroupSizeCreateInfo = declare(
    "PipelineShaderStageRequiredSubgroupSizeCreateInfo", 1000225001, "requiredSubgroupSize"
)
PipelineShaderStageCreateInfo = declare(
    "PipelineShaderStageCreateInfo", 18, "flags stage module:u64 pName:text", 48
)
ComputePipelineCreateInfo = declare(
    "ComputePipelineCreateInfo", 29, "flags stage:PipelineShaderStageCreateInfo layout:u64", 96
)

# Commands, and their submission

CommandPoolCreateInfo = declare("CommandPoolCreateInfo", 39, "flags queueFamilyIndex")
CommandBufferAllocateInfo = declare(
    "CommandBufferAllocateInfo", 40, "commandPool:u64 level commandBufferCount"
)
CommandBufferInheritanceInfo = declare("CommandBufferInheritanceInfo", 41, "", 56)
CommandBufferBeginInfo = declare("CommandBufferBeginInfo", 42, "flags pInheritanceInfo:ptr")
MemoryBarrier = declare("MemoryBarrier", 46, "srcAccessMask dstAccessMask")
QueryPoolCreateInfo = declare("QueryPoolCreateInfo", 11, "flags queryType queryCount pipelineStatistics")
SemaphoreCreateInfo = declare("SemaphoreCreateInfo", 9, "flags")
SemaphoreTypeCreateInfo = declare("SemaphoreTypeCreateInfo", 1000207002, "semaphoreType initialValue:u64")
SemaphoreWaitInfo = declare(
    "SemaphoreWaitInfo", 1000207004, "flags semaphoreCount pSemaphores:ptr pValues:ptr"
)
TimelineSemaphoreSubmitInfo = declare(
    "TimelineSemaphoreSubmitInfo", 1000207003, "signalSemaphoreValueCount@32 pSignalSemaphoreValues:ptr"
)
SubmitInfo = declare(
    "SubmitInfo", 4, "commandBufferCount@40 pCommandBuffers:ptr signalSemaphoreCount pSignalSemaphores:ptr"
)
