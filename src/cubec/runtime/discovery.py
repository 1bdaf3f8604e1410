"""A platform: what finds devices, says what they are, and starts them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol, TypeAlias

import cubec
from cubec.diagnostics import DeviceError
from cubec.runtime.addresses import can_read_tensor
from cubec.runtime.description import DeviceDescription, DeviceId
from cubec.runtime.errors import BadType
from cubec.target.mma import TargetProperties
from cubec.target.profiles import properties

if TYPE_CHECKING:
    from cubec.runtime.counters import DevicePower, DeviceTemperature, DeviceUtilization, Quantity
    from cubec.runtime.device import Device


class _HasId(Protocol):
    def to_id(self) -> DeviceId: ...


DeviceLike: TypeAlias = DeviceId | _HasId | str | None
"""An id, a platform's own kind of device, a name such as "cuda:1", or None for the default device."""

_DEFAULT = DeviceId(0, 0)


class DeviceNotFound(DeviceError):
    """The machine lacks a device. `count` is how many of that kind it has."""

    def __init__(self, message: str, count: int) -> None:
        super().__init__(message, count)
        self.count = count

    def __str__(self) -> str:
        return str(self.args[0])


class Runtime(ABC):
    """A platform. Every method works on the class, and only `client` starts a device.

    A platform sets `name` and `_profile`, and writes `_present`, `_describe` and `_start`. If its ids have
    several types, it also overrides `device_id` and `device_name`, which are each other's inverse.
    """

    name: ClassVar[str]
    _profile: ClassVar[str]
    """An architecture with the limits that all of the platform's devices share."""
    _chooses_default: ClassVar[bool] = False
    """Whether DeviceId(0, 0) means "you choose", and names no hardware of its own."""

    @classmethod
    def client(cls, device: DeviceLike = None) -> cubec.Client:
        """The device's one client, which `cubec.client` gives too. The first call starts the device."""
        # The clients are a layer above the runtime. The root package imports them now, at the first call.
        return cubec.client(cls.device_name(cls.find_device(device)))

    @staticmethod
    def can_read_tensor(shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Whether a `tensor` parameter takes an array of this layout as it is. Strides count elements."""
        return can_read_tensor(shape, strides)

    @classmethod
    def target_properties(cls) -> TargetProperties:
        return TargetProperties()

    @classmethod
    def max_cube_count(cls) -> tuple[int, int, int]:
        return properties(cls._profile).hardware.max_cube_count

    # Finding devices

    @classmethod
    def enumerate_all_devices(cls) -> list[DeviceId]:
        """Each device once, the best first. Empty if the platform is missing."""
        try:
            return cls._present()
        except DeviceError:
            return []

    @classmethod
    def enumerate_devices(cls, type_id: int = 0) -> list[DeviceId]:
        """The devices of one type. The type of the "you choose" device has all that it may choose."""
        if cls._chooses_default and type_id == _DEFAULT.type_id:
            return cls.enumerate_all_devices()
        return [device for device in cls.enumerate_all_devices() if device.type_id == type_id]

    @classmethod
    def enumerate_devices_like(cls, device: DeviceLike = None) -> list[DeviceId]:
        """A device's peers, and itself if the machine has it."""
        return cls.enumerate_devices(cls._as_id(device).type_id)

    @classmethod
    def is_available(cls) -> bool:
        return bool(cls.enumerate_all_devices())

    @classmethod
    def find_device(cls, device: DeviceLike = None) -> DeviceId:
        """The id of the hardware that `device` stands for. Raises DeviceNotFound if there is none."""
        try:
            present = cls._present()
        except DeviceError as error:
            raise DeviceNotFound(str(error), 0) from error
        wanted = cls._as_id(device)
        peers = cls.enumerate_devices_like(wanted)
        if wanted in peers:
            return wanted
        if wanted == _DEFAULT and peers:
            return peers[0]
        names = ", ".join(map(cls.device_name, present))
        raise DeviceNotFound(
            f"there is no device {device or cls.name!r}: this machine has {len(peers)} of that kind"
            + (f"; its {cls.name} devices are {names}" if names else ""),
            len(peers),
        )

    @classmethod
    def description(cls, device: DeviceLike = None) -> DeviceDescription | None:
        """None if the machine lacks the device, or if it is the "you choose" device."""
        try:
            found = cls.find_device(device)
        except DeviceNotFound:
            return None
        return cls._describe(found) if found == cls._as_id(device) else None

    # Names

    @classmethod
    def device_id(cls, name: str) -> DeviceId:
        """The id that a name for `cubec.client` stands for."""
        parts = re.fullmatch(rf"{cls.name}(?::([0-9]{{1,9}}))?", name)
        if not parts:
            raise DeviceError(f"unknown device {name!r}; write '{cls.name}', or '{cls.name}:0' with a number")
        return DeviceId(0, int(parts[1] or 0))

    @classmethod
    def device_name(cls, device: DeviceId) -> str:
        """What to pass to `cubec.client`."""
        if device.type_id:
            raise DeviceError(f"{device} has no name: the type of every {cls.name} device is 0")
        return f"{cls.name}:{device.index_id}"

    @classmethod
    def _as_id(cls, device: DeviceLike) -> DeviceId:
        if device is None:
            return _DEFAULT
        if isinstance(device, str):
            return cls.device_id(device)
        if isinstance(device, DeviceId):
            return device
        if not hasattr(device, "to_id"):
            raise BadType(f"a device is a DeviceId or a name such as '{cls.name}:0', not {device!r}")
        return device.to_id()

    # Counters. None waits for the device's work; each raises UtilizationUnavailable if it has no reading.

    @classmethod
    def utilization(cls, device: DeviceLike = None) -> DeviceUtilization:
        from cubec.runtime.counters import DeviceUtilization

        return DeviceUtilization(cls._read_counter(cls.find_device(device), "utilization"))

    @classmethod
    def temperature(cls, device: DeviceLike = None) -> DeviceTemperature:
        from cubec.runtime.counters import DeviceTemperature

        return DeviceTemperature(cls._read_counter(cls.find_device(device), "temperature"))

    @classmethod
    def power(cls, device: DeviceLike = None) -> DevicePower:
        from cubec.runtime.counters import DevicePower

        return DevicePower(cls._read_counter(cls.find_device(device), "power"))

    # What a platform provides. Each `device` is one that `find_device` gave.

    @classmethod
    @abstractmethod
    def _present(cls) -> list[DeviceId]:
        """Each device once, the default first. Raises DeviceError to say why the platform is missing."""

    @classmethod
    @abstractmethod
    def _describe(cls, device: DeviceId) -> DeviceDescription: ...

    @classmethod
    @abstractmethod
    def _start(cls, device: DeviceId) -> Device:
        """Called once for each device."""

    @classmethod
    def _may_be_default(cls, device: DeviceId) -> bool:
        """If not, it is listed after the CPU, and `cubec.client()` never picks it."""
        return True

    @classmethod
    def _read_counter(cls, device: DeviceId, quantity: Quantity) -> float:
        """In percent, degrees Celsius or watts."""
        from cubec.runtime.counters import UnavailableReason, UtilizationUnavailable

        raise UtilizationUnavailable(
            UnavailableReason.RUNTIME_READS_NO_COUNTER, f"the {cls.name} runtime reads no {quantity} counter"
        )


class RuntimeOfKinds(Runtime):
    """A platform whose devices are named by kind, as in "vulkan:discrete:0", or by their rank."""

    _chooses_default = True
    _kinds: ClassVar[tuple[str, ...]]
    """In the order of their type ids, from "default"."""

    @classmethod
    def device_id(cls, name: str) -> DeviceId:
        if name == cls.name:
            return _DEFAULT
        parts = re.fullmatch(rf"{cls.name}:(?:({'|'.join(cls._kinds[1:])}):)?([0-9]{{1,9}})", name)
        if not parts:
            raise DeviceError(
                f"unknown device {name!r}; write '{cls.name}', '{cls.name}:0', "
                f"or a kind and a number, as in '{cls.name}:integrated:0'"
            )
        if parts[1]:
            return DeviceId(cls._kinds.index(parts[1]), int(parts[2]))
        present = cls._present()
        if int(parts[2]) >= len(present):
            raise DeviceNotFound(
                f"there is no device {name!r}: this machine has {len(present)} of that kind", len(present)
            )
        return present[int(parts[2])]

    @classmethod
    def device_name(cls, device: DeviceId) -> str:
        if device == _DEFAULT:
            return cls.name
        if not 0 < device.type_id < len(cls._kinds):
            raise DeviceError(
                f"{device} is not a {cls.name} device: their types are 0 to {len(cls._kinds) - 1}"
            )
        return f"{cls.name}:{cls._kinds[device.type_id]}:{device.index_id}"
