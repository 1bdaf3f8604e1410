"""The ways to name a Metal device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cubec.diagnostics import DeviceError
from cubec.runtime.description import DeviceId
from cubec.runtime.errors import BadType

KINDS = ("default", "discrete", "integrated", "existing")
"""In the order of their type ids."""

registered: list[Any] = []


@dataclass(frozen=True)
class MetalDevice:
    """The system's default GPU, a GPU by its kind and index, or an MTLDevice that the caller has."""

    kind: str = "default"
    index: int = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise DeviceError(f"a Metal device's kind is one of {', '.join(KINDS)}, not {self.kind!r}")
        if type(self.index) is not int or self.index < 0 or (self.kind == "default" and self.index):
            raise DeviceError(f"no {self.kind} Metal device can have the index {self.index!r}")

    @classmethod
    def default(cls) -> MetalDevice:
        return cls()

    @classmethod
    def discrete(cls, index: int = 0) -> MetalDevice:
        return cls("discrete", index)

    @classmethod
    def integrated(cls, index: int = 0) -> MetalDevice:
        """Apple silicon is integrated."""
        return cls("integrated", index)

    @classmethod
    def existing(cls, index: int) -> MetalDevice:
        """A device that `register` has named."""
        return cls("existing", index)

    @classmethod
    def register(cls, handle: Any) -> MetalDevice:
        """Names a PyObjC MTLDevice, and keeps it. Its client has a queue and memory of its own."""
        if not hasattr(handle, "newCommandQueue"):
            raise BadType(f"an MTLDevice from PyObjC is wanted, not {type(handle).__name__}")
        if handle not in registered:
            registered.append(handle)
        return cls.existing(registered.index(handle))

    @classmethod
    def from_id(cls, device: DeviceId) -> MetalDevice:
        if not 0 <= device.type_id < len(KINDS):
            raise DeviceError(f"{device} is not a Metal device: their types are 0 to {len(KINDS) - 1}")
        return cls(KINDS[device.type_id], device.index_id)

    def to_id(self) -> DeviceId:
        return DeviceId(KINDS.index(self.kind), self.index)

    def __str__(self) -> str:
        """What to pass to `cubec.client`."""
        return "metal" if self.kind == "default" else f"metal:{self.kind}:{self.index}"
