"""A Vulkan instance, and what it says of each physical device."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref
from typing import Any
from uuid import UUID

from cubec.runtime.description import DeviceKind, PhysicalDevice
from cubec.runtime.errors import PlatformMissing
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.functions import FunctionTable, check, listed, result_name
from cubec.runtime.vulkan.loader import get_instance_proc_addr

_KINDS = {
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: DeviceKind.DISCRETE,
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: DeviceKind.INTEGRATED,
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: DeviceKind.VIRTUAL,
    vk.PHYSICAL_DEVICE_TYPE_CPU: DeviceKind.CPU,
}
_VENDORS = {
    0x1002: "AMD",
    0x106B: "Apple",
    0x10DE: "NVIDIA",
    0x13B5: "Arm",
    0x5143: "Qualcomm",
    0x8086: "Intel",
}
_EXTENSION_PROPERTIES = {
    "VK_EXT_pci_bus_info": vk.PhysicalDevicePCIBusInfoPropertiesEXT,
    "VK_NV_shader_sm_builtins": vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV,
    "VK_AMD_shader_core_properties2": vk.PhysicalDeviceShaderCoreProperties2AMD,
    "VK_KHR_cooperative_matrix": vk.PhysicalDeviceCooperativeMatrixPropertiesKHR,
}
_CORE_FEATURES = (
    vk.PhysicalDeviceVulkan11Features,
    vk.PhysicalDeviceVulkan12Features,
    vk.PhysicalDeviceVulkan13Features,
)
_EXTENSION_FEATURES = {
    "VK_EXT_shader_atomic_float": vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT,
    "VK_KHR_shader_maximal_reconvergence": vk.PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR,
    "VK_KHR_shader_float_controls2": vk.PhysicalDeviceShaderFloatControls2Features,
    "VK_KHR_cooperative_matrix": vk.PhysicalDeviceCooperativeMatrixFeaturesKHR,
}
_NO_DRIVER = "install the GPU's Vulkan driver, or name its manifest in VK_DRIVER_FILES"


class VulkanInstance:
    def __init__(self, layers: Sequence[str] = (), extensions: Sequence[str] = ()) -> None:
        info = vk.InstanceCreateInfo(
            pApplicationInfo=vk.ApplicationInfo(pEngineName=b"cubec", apiVersion=vk.API_VERSION_1_3),
            enabledLayerCount=len(layers),
            ppEnabledLayerNames=vk.texts(*layers),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=vk.texts(*extensions),
        )
        get_proc_addr, self.handle = get_instance_proc_addr(), ctypes.c_void_p()
        create = FunctionTable(get_proc_addr, None).CreateInstance
        result = create(byref(info), None, byref(self.handle))
        if result == vk.ERROR_INCOMPATIBLE_DRIVER:
            raise PlatformMissing(f"Vulkan is not available: its loader finds no driver; {_NO_DRIVER}")
        check(result, "start Vulkan")
        self.api = FunctionTable(get_proc_addr, self.handle)

    def adapters(self) -> list[VulkanAdapter]:
        # The loader fails, and does not give an empty list, if none of its drivers has a device.
        count = ctypes.c_uint32()
        if (result := self.api.EnumeratePhysicalDevices(self.handle, byref(count), None)) or not count:
            cause = f" ({result_name(result)})" * bool(result)
            raise PlatformMissing(f"Vulkan is not available: its drivers find no device{cause}; {_NO_DRIVER}")
        handles = listed(self.api.EnumeratePhysicalDevices, ctypes.c_void_p, "list the devices", self.handle)
        return [VulkanAdapter(self.api, handle) for handle in handles]

    def destroy(self) -> None:
        self.api.DestroyInstance(self.handle, None)


class VulkanAdapter:
    """A VkPhysicalDevice. Only its handle needs the instance to stay."""

    def __init__(self, api: FunctionTable, handle: int) -> None:
        self.handle = handle
        basics = vk.PhysicalDeviceProperties()
        api.GetPhysicalDeviceProperties(handle, byref(basics))
        self.kind = _KINDS.get(basics.deviceType, DeviceKind.OTHER)
        self.facts = _fields(basics, basics.limits)
        """Each property, limit and feature that the device has, by Vulkan's name for it."""
        found = listed(
            api.EnumerateDeviceExtensionProperties, vk.ExtensionProperties, "list extensions", handle, None
        )
        self.extensions = {each.extensionName.decode() for each in found}
        self.queue_families = listed(
            api.GetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, "list queues", handle
        )
        memory = vk.PhysicalDeviceMemoryProperties()
        api.GetPhysicalDeviceMemoryProperties(handle, byref(memory))
        self.memory_types: list[tuple[int, int]] = [
            (each.propertyFlags, memory.memoryHeaps[each.heapIndex].size)
            for each in memory.memoryTypes[: memory.memoryTypeCount]
        ]
        """The flags of each, and the size of its heap."""
        self.cooperative_matrices: list[Any] = []
        if basics.apiVersion >= vk.API_VERSION_1_2:
            self._read_properties(api)
        if basics.apiVersion >= vk.API_VERSION_1_3:
            self._read_features(api)

    def _read_properties(self, api: FunctionTable) -> None:
        kinds = [vk.PhysicalDeviceVulkan11Properties, vk.PhysicalDeviceVulkan12Properties]
        kinds += [vk.PhysicalDeviceVulkan13Properties] * (self.facts["apiVersion"] >= vk.API_VERSION_1_3)
        kinds += [kind for name, kind in _EXTENSION_PROPERTIES.items() if name in self.extensions]
        parts = [kind() for kind in kinds]
        api.GetPhysicalDeviceProperties2(
            self.handle, byref(vk.chained(vk.PhysicalDeviceProperties2(), *parts))
        )
        self.facts |= _fields(*parts)

    def _read_features(self, api: FunctionTable) -> None:
        head, parts = self._feature_structs()
        api.GetPhysicalDeviceFeatures2(self.handle, byref(head))
        self.facts |= _fields(*parts)
        if self.has("cooperativeMatrix"):
            function = api.GetPhysicalDeviceCooperativeMatrixPropertiesKHR
            self.cooperative_matrices = listed(
                function, vk.CooperativeMatrixPropertiesKHR, "list cooperative matrices", self.handle
            )

    def _feature_structs(self) -> tuple[Any, list[Any]]:
        """The head of a chain, and the structs in it that hold features."""
        kinds = [*_CORE_FEATURES, *(_EXTENSION_FEATURES[name] for name in self.wanted_extensions())]
        head, parts = vk.PhysicalDeviceFeatures2(), [kind() for kind in kinds]
        return vk.chained(head, *parts), [head.features, *parts]

    def wanted_extensions(self) -> list[str]:
        return [name for name in _EXTENSION_FEATURES if name in self.extensions]

    def wanted_features(self) -> Any:
        """Only those that the structs name, since others, such as robust access, make code slower."""
        head, parts = self._feature_structs()
        for part in parts:
            for name in _fields(part):
                setattr(part, name, self.facts[name])
        return head

    def has(self, *names: str) -> bool:
        return all(self.facts.get(name) for name in names)

    @property
    def name(self) -> str:
        return str(self.facts["deviceName"])

    @property
    def api_version(self) -> str:
        version = self.facts["apiVersion"]
        return f"{version >> 22 & 0x7F}.{version >> 12 & 0x3FF}"

    @property
    def driver(self) -> str:
        return str(self.facts.get("driverInfo") or self.facts["driverVersion"])

    @property
    def cores(self) -> int | None:
        return self.facts.get("shaderSMCount") or self.facts.get("activeComputeUnitCount") or None

    @property
    def card(self) -> PhysicalDevice:
        facts = self.facts
        pci = "{pciDomain:04x}:{pciBus:02x}:{pciDevice:02x}.{pciFunction:x}"
        return PhysicalDevice(
            vendor=_VENDORS.get(facts["vendorID"]),
            pci_address=pci.format_map(facts) if "pciBus" in facts else None,
            luid=int.from_bytes(facts["deviceLUID"], "little") if self.has("deviceLUIDValid") else None,
            uuid=str(UUID(bytes=bytes(facts["deviceUUID"]))) if any(facts.get("deviceUUID", ())) else None,
        )


def _fields(*structs: Any) -> dict[str, Any]:
    found = {}
    for struct in structs:
        for name, _ in struct._fields_:
            value = getattr(struct, name)
            if isinstance(value, bytes):
                value = value.decode(errors="replace")
            if not name.startswith("_") and name not in ("sType", "pNext"):
                found[name] = tuple(value) if isinstance(value, ctypes.Array) else value
    return found
