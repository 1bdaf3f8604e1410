"""The machine's Vulkan devices. The rest of the runtime is imported only once the loader is found."""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

from cubec.diagnostics import DeviceError
from cubec.runtime.description import DeviceDescription, DeviceId, DeviceKind
from cubec.runtime.discovery import RuntimeOfKinds
from cubec.runtime.vulkan import loader
from cubec.support.forks import no_fork

if TYPE_CHECKING:
    from cubec.runtime.device import Device
    from cubec.runtime.vulkan.instance import VulkanAdapter

_KINDS = ("default", "discrete", "integrated", "virtual", "cpu", "other")


class VulkanRuntime(RuntimeOfKinds):
    name = "vulkan"
    _profile = "vulkan1.3"
    _kinds = _KINDS

    @classmethod
    def _present(cls) -> list[DeviceId]:
        return list(_listing())

    @classmethod
    def _may_be_default(cls, device: DeviceId) -> bool:
        return _is_usable_gpu(_listing()[device])

    @classmethod
    def _describe(cls, device: DeviceId) -> DeviceDescription:
        from cubec.runtime.vulkan.capabilities import array_memory

        adapter = _listing()[device]
        return DeviceDescription(
            client_name=cls.device_name(device),
            name=adapter.name,
            kind=adapter.kind,
            max_memory=array_memory(adapter).heap_bytes,
            physical=None if adapter.kind is DeviceKind.CPU else adapter.card,
            architecture=f"vulkan{adapter.api_version}",
            driver_version=adapter.driver,
            cores=adapter.cores,
        )

    @classmethod
    def _start(cls, device: DeviceId) -> Device:
        from cubec.runtime.vulkan.device import VulkanGpu
        from cubec.runtime.vulkan.instance import VulkanInstance

        loader.note_start()
        name, instance = cls.device_name(device), VulkanInstance()
        if adapter := _numbered(instance.adapters()).get(device):
            return VulkanGpu(name, instance, adapter)
        raise DeviceError(f"{name} has gone since the devices were listed")


@cache
def _listing() -> dict[DeviceId, VulkanAdapter]:
    """Its instance is destroyed, so that a process which uses no Vulkan device keeps no driver's threads."""
    loader.get_instance_proc_addr()
    from cubec.runtime.vulkan.instance import VulkanInstance

    # A child would inherit the loader's lock, held.
    with no_fork:
        instance = VulkanInstance()
        try:
            return _numbered(instance.adapters())
        finally:
            instance.destroy()


def _numbered(adapters: list[VulkanAdapter]) -> dict[DeviceId, VulkanAdapter]:
    """The best first. Within a kind they keep the loader's order, which follows the system's settings."""
    from cubec.runtime.vulkan.capabilities import missing_requirements

    counts: Counter[str] = Counter()
    found = {}
    for adapter in adapters:
        found[DeviceId(_KINDS.index(adapter.kind), counts[adapter.kind])] = adapter
        counts[adapter.kind] += 1

    def rank(device: DeviceId) -> tuple[object, ...]:
        return bool(missing_requirements(found[device])), found[device].kind is DeviceKind.CPU, device

    return {device: found[device] for device in sorted(found, key=rank)}


def _is_usable_gpu(adapter: VulkanAdapter) -> bool:
    from cubec.runtime.vulkan.capabilities import missing_requirements

    return adapter.kind is not DeviceKind.CPU and not missing_requirements(adapter)
