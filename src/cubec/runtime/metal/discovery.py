"""The machine's GPUs, and what Metal says of each."""

import os
import platform
from collections import Counter
from typing import Any

from cubec.diagnostics import DeviceError
from cubec.runtime.description import DeviceDescription, DeviceId, DeviceKind, PhysicalDevice
from cubec.runtime.device import Device
from cubec.runtime.discovery import RuntimeOfKinds
from cubec.runtime.errors import PlatformMissing
from cubec.runtime.metal.buffers import MAX_BUFFER_BYTES
from cubec.runtime.metal.device import AppleGpu
from cubec.runtime.metal.framework import framework
from cubec.runtime.metal.ids import KINDS, MetalDevice, registered
from cubec.target.device import DeviceProperties
from cubec.target.profiles import properties
from cubec.target.registry import METAL

_ARCH_VARIABLE = "CUBEC_METAL_ARCH"
# MTLGPUFamilyApple<n> is 1000 + n. A GPU supports every family before its own.
_APPLE_FAMILY_BASE = 1000
_NEWEST_FAMILY = 11
_FAMILY_OF = {arch: int(arch.removeprefix("apple")) for arch in METAL.arches}


class MetalRuntime(RuntimeOfKinds):
    name = "metal"
    _profile = "apple7"
    _kinds = KINDS

    @classmethod
    def enumerate_devices(cls, type_id: int = 0) -> list[DeviceId]:
        # A registered device is a second name for a GPU, so the list of all devices leaves it out.
        if type_id == KINDS.index("existing"):
            return [DeviceId(type_id, index) for index in range(len(registered))]
        return super().enumerate_devices(type_id)

    @classmethod
    def device_name(cls, device: DeviceId) -> str:
        return str(MetalDevice.from_id(device))

    @classmethod
    def _present(cls) -> list[DeviceId]:
        return [device.to_id() for device in _gpus()]

    @classmethod
    def _describe(cls, device: DeviceId) -> DeviceDescription:
        gpu = _handle(device)
        with framework():
            name, family = str(gpu.name()), _family(gpu)
            vendor = next((vendor for vendor in ("Apple", "AMD", "Intel") if vendor in name), None)
            return DeviceDescription(
                client_name=cls.device_name(device),
                name=name,
                kind=DeviceKind.VIRTUAL if "Paravirtual" in name else _kind(gpu),
                max_memory=int(gpu.recommendedMaxWorkingSetSize()),
                physical=PhysicalDevice(vendor, registry_entry_id=int(gpu.registryID())),
                architecture=f"apple{family}" if family else None,
                driver_version=platform.mac_ver()[0] or None,
            )

    @classmethod
    def _start(cls, device: DeviceId) -> Device:
        gpu = _handle(device)
        with framework() as metal:
            # Python may be told an older version of macOS than it runs on, so this asks for the feature.
            if not hasattr(metal.MTLCompileOptions.new(), "setMathMode_"):
                raise DeviceError(
                    "Metal kernels need macOS 15 or later, for version 3.2 of the shading language; "
                    "upgrade macOS, or use the device 'cpu'"
                )
            native = _native_properties(gpu)
        return AppleGpu(cls.device_name(device), native, gpu)


def _gpus() -> dict[MetalDevice, Any]:
    """The system's default first."""
    with framework() as metal:
        # Their order is not promised, and an index must name the same GPU each time.
        handles = sorted(metal.MTLCopyAllDevices() or (), key=lambda gpu: gpu.registryID())
        if not handles:
            raise PlatformMissing("Metal is not available: it finds no GPU")
        # Asking for the default wakes the discrete GPU of a laptop that has two.
        default = metal.MTLCreateSystemDefaultDevice() if len(handles) > 1 else None
        counts: Counter[str] = Counter()
        found = []
        for gpu in handles:
            kind = _kind(gpu).value
            found.append((MetalDevice(kind, counts[kind]), gpu))
            counts[kind] += 1
        if default is not None:
            found.sort(key=lambda pair: pair[1].registryID() != default.registryID())
        return dict(found)


def _handle(device: DeviceId) -> Any:
    named = MetalDevice.from_id(device)
    return registered[named.index] if named.kind == "existing" else _gpus()[named]


def _kind(gpu: Any) -> DeviceKind:
    return DeviceKind.INTEGRATED if gpu.hasUnifiedMemory() else DeviceKind.DISCRETE


def _family(gpu: Any) -> int:
    """0 for a GPU that is not Apple's."""
    return next((n for n in range(_NEWEST_FAMILY, 0, -1) if gpu.supportsFamily_(_APPLE_FAMILY_BASE + n)), 0)


def _arch(gpu: Any) -> str:
    if assumed := os.environ.get(_ARCH_VARIABLE):
        if assumed not in _FAMILY_OF:
            raise DeviceError(f"{_ARCH_VARIABLE} is {assumed!r}, but must be one of {', '.join(_FAMILY_OF)}")
        return assumed
    family = _family(gpu)
    if usable := [arch for arch, needed in _FAMILY_OF.items() if needed <= family]:
        return max(usable, key=_FAMILY_OF.__getitem__)
    raise DeviceError(
        f"Metal kernels need a GPU of the family apple7 (M1) or later, but {gpu.name()} is "
        f"{f'apple{family}' if family else 'of no Apple family'}; use the device 'cpu'"
    )


def _native_properties(gpu: Any) -> DeviceProperties:
    native = properties(_arch(gpu))
    hardware, threads = native.hardware, gpu.maxThreadsPerThreadgroup()
    hardware.max_shared_memory_size = int(gpu.maxThreadgroupMemoryLength())
    hardware.max_cube_dim = int(threads.width), int(threads.height), int(threads.depth)
    hardware.max_units_per_cube = int(threads.width)
    native.memory.max_page_size = min(int(gpu.maxBufferLength()), MAX_BUFFER_BYTES)
    return native
