"""The machine's GPUs, and what the driver says of each."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from uuid import UUID

from cubec.runtime.cuda.device import CudaDevice
from cubec.runtime.cuda.driver import checked, driver, version_text
from cubec.runtime.description import DeviceDescription, DeviceId, DeviceKind, PhysicalDevice
from cubec.runtime.device import Device
from cubec.runtime.discovery import Runtime
from cubec.target.cuda import cuda_arch_for, drop_arch_specific
from cubec.target.device import DeviceProperties
from cubec.target.mma import CUDA_TARGET, TargetProperties
from cubec.target.profiles import properties

if TYPE_CHECKING:
    from cubec.runtime.counters import Quantity


class CudaRuntime(Runtime):
    name = "cuda"
    _profile = "sm_80"

    @classmethod
    def target_properties(cls) -> TargetProperties:
        return CUDA_TARGET

    @classmethod
    def _present(cls) -> list[DeviceId]:
        count = checked(driver().cuDeviceGetCount(), "count the devices")
        return [DeviceId(0, index) for index in range(count)]

    @classmethod
    def _describe(cls, device: DeviceId) -> DeviceDescription:
        api, gpu = driver(), _Gpu(device.index_id)
        version = checked(api.cuDriverGetVersion(), "read the driver's version")
        name = checked(api.cuDeviceGetName(256, gpu.handle), "read the device's name")
        return DeviceDescription(
            client_name=gpu.client_name,
            name=name.partition(b"\0")[0].decode(),
            kind=DeviceKind.INTEGRATED if gpu.attribute("INTEGRATED") else DeviceKind.DISCRETE,
            max_memory=gpu.memory(),
            physical=PhysicalDevice("NVIDIA", gpu.pci_address(), uuid=str(gpu.uuid())),
            architecture=gpu.chip(),
            driver_version=version_text(version),
            cores=gpu.attribute("MULTIPROCESSOR_COUNT"),
        )

    @classmethod
    def _start(cls, device: DeviceId) -> Device:
        index, gpu = device.index_id, _Gpu(device.index_id)
        has_pools = bool(gpu.attribute("MEMORY_POOLS_SUPPORTED"))
        return CudaDevice(cls.device_name(device), native_properties(index), index, gpu.chip(), has_pools)

    @classmethod
    def _read_counter(cls, device: DeviceId, quantity: Quantity) -> float:
        from cubec.runtime.cuda.counters import read_counter

        gpu = _Gpu(device.index_id)
        return read_counter(gpu.uuid(), gpu.pci_address(), quantity)


def native_properties(index: int = 0) -> DeviceProperties:
    """The profile of one of this machine's GPUs, with the limits that its driver gives. Starts no device."""
    gpu = _Gpu(index)
    native = properties(cuda_arch_for(*gpu.compute_capability()))
    if native.arch != gpu.chip():
        drop_arch_specific(native.features)
    hardware = native.hardware
    hardware.plane_size_min = hardware.plane_size_max = gpu.attribute("WARP_SIZE")
    hardware.max_shared_memory_size = gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    hardware.max_constant_memory_size = gpu.attribute("TOTAL_CONSTANT_MEMORY")
    hardware.max_units_per_cube = gpu.attribute("MAX_THREADS_PER_BLOCK")
    hardware.max_cube_dim = gpu.axes("MAX_BLOCK_DIM")
    hardware.max_cube_count = gpu.axes("MAX_GRID_DIM")
    hardware.num_streaming_multiprocessors = gpu.attribute("MULTIPROCESSOR_COUNT")
    native.memory.max_page_size = gpu.memory()
    return native


class _Gpu:
    def __init__(self, index: int) -> None:
        self.client_name = f"cuda:{index}"
        self.handle: Any = checked(driver().cuDeviceGet(index), f"find {self.client_name}")

    def attribute(self, name: str) -> int:
        api = driver()
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(api.cuDeviceGetAttribute(attribute, self.handle), f"read the attribute {name}"))

    def axes(self, name: str) -> tuple[int, int, int]:
        return self.attribute(f"{name}_X"), self.attribute(f"{name}_Y"), self.attribute(f"{name}_Z")

    def compute_capability(self) -> tuple[int, int]:
        return self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")

    def chip(self) -> str:
        return "sm_{}{}".format(*self.compute_capability())

    def pci_address(self) -> str:
        address = checked(driver().cuDeviceGetPCIBusId(32, self.handle), "read the device's PCI address")
        return str(address.partition(b"\0")[0].decode().lower())

    def uuid(self) -> UUID:
        return UUID(bytes=checked(driver().cuDeviceGetUuid(self.handle), "read the device's UUID").bytes)

    def memory(self) -> int:
        return int(checked(driver().cuDeviceTotalMem(self.handle), "read the size of the device's memory"))
