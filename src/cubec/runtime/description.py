"""What can be said of a device without starting it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, order=True)
class DeviceId:
    """A device of one platform. CPU and CUDA have only the type 0."""

    type_id: int
    index_id: int


class DeviceKind(StrEnum):
    DISCRETE = "discrete"
    INTEGRATED = "integrated"
    VIRTUAL = "virtual"
    CPU = "cpu"
    OTHER = "other"


@dataclass(frozen=True)
class PhysicalDevice:
    """The card that a device runs on."""

    vendor: str | None = None
    pci_address: str | None = None
    """Domain, bus, device and function, as in "0000:1a:00.0"."""
    luid: int | None = None
    """Windows' number for the adapter."""
    registry_entry_id: int | None = None
    """macOS's number for it."""
    uuid: str | None = None
    """The driver's, which NVIDIA's CUDA and Vulkan share."""

    def is_same_card(self, other: PhysicalDevice) -> bool:
        """The first identity that both have decides. A card with none matches nothing, not even itself."""
        for ours, theirs in (
            (self.pci_address, other.pci_address),
            (self.luid, other.luid),
            (self.registry_entry_id, other.registry_entry_id),
            (self.uuid, other.uuid),
        ):
            if ours is not None and theirs is not None:
                return ours == theirs
        return False


@dataclass(frozen=True)
class DeviceDescription:
    """Enough to list a machine's devices and to pick one."""

    client_name: str
    """What to pass to `cubec.client`."""
    name: str
    kind: DeviceKind
    max_memory: int | None = None
    """Bytes: a card's own, the RAM that this process may use, or Metal's recommended working set."""
    physical: PhysicalDevice | None = None
    """None for a CPU."""
    architecture: str | None = None
    driver_version: str | None = None
    """On CUDA, the CUDA version that the driver supports."""
    cores: int | None = None
    """The CPU cores that this process may use, or a GPU's multiprocessors."""
