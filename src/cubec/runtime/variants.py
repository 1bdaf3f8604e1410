"""A kernel's loaded code: one variant for each kind of launch that it has met, and the general one."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

from cubec.artifact import MANIFEST_VERSION, Artifact, KernelManifest, Param
from cubec.artifact.conditions import MOST_VARIANTS, Assumptions, Sample
from cubec.diagnostics import DeviceError
from cubec.runtime.arguments import Field
from cubec.runtime.device import Device, GraphNode, Resources
from cubec.runtime.scalars import struct_code
from cubec.runtime.streams import Stream
from cubec.support.forks import no_fork
from cubec.types import parse_type

_OPAQUE_CODES = {"ptr": "Q", "tensor_map": "128s"}
_UNKNOWN_COUNT = (1 << 17, 1, 1)
"""It is too large for the code to rely on it in place of a bounds check."""


class Compiler(Protocol):
    def check(self) -> KernelManifest: ...

    def general(self) -> Artifact: ...

    def specialised(self, sample: Sample) -> tuple[Artifact, Assumptions]: ...


class LoadedVariant:
    def __init__(self, device: Device, artifact: Artifact, name: str, fields: Sequence[Field]) -> None:
        self.artifact, self._device = artifact, device
        self.manifest = next(each for each in artifact.manifest["kernels"] if each["name"] == name)
        self.pack, self.order = _packer(self.manifest, fields)
        self.code = device.load(artifact, self.manifest)
        self.launcher = device.faults.launcher(self.code)
        self.assumptions = Assumptions()
        self.sample: tuple[Any, ...] = ()

    @cached_property
    def resources(self) -> Resources:
        return self.code.resources()

    def packed(self, count: tuple[int, int, int], values: Sequence[Any]) -> PackedLaunch:
        return PackedLaunch(self, count, self.pack(*[values[place] for place in self.order]))


@dataclass(slots=True)
class PackedLaunch:
    """A launch that lacks only its stream."""

    variant: LoadedVariant
    cube_count: tuple[int, int, int]
    params: bytes

    def __call__(self, stream: Stream) -> None:
        variant, count, params = self.variant, self.cube_count, self.params
        faults = variant._device.faults
        if variant.launcher is None:
            return faults.launch_alone(variant.code, count, params, stream)
        dispatch, takes_own_buffer = variant.launcher
        return dispatch(*count, params + faults.own_param() if takes_own_buffer else params, stream.handle)

    def node(self) -> GraphNode | None:
        """A launch whose fault buffer the host must read at once cannot be a node of the device's graph."""
        variant = self.variant
        if variant.launcher is None or (variant.manifest["sites"] and variant._device.reads_host_memory):
            return None
        return GraphNode(variant.code, self.cube_count, self.params)


class Variants:
    def __init__(
        self, device: Device, name: str, fields: Sequence[Field], source: Artifact | Compiler
    ) -> None:
        self._load = partial(LoadedVariant, device, name=name, fields=fields)
        self._source = source
        self._sizes = [0, 1, 2, *(place for place, (_, role, _) in enumerate(fields, 3) if role == "scalar")]
        self._general = self._load(source) if isinstance(source, Artifact) else None
        self.choices: tuple[LoadedVariant, ...] = (self._general,) if self._general else ()
        """A launch takes the first that suits it. This is replaced whenever one of them changes."""

    def general(self) -> LoadedVariant:
        if self._general is None:
            assert not isinstance(self._source, Artifact)
            with no_fork:
                self._general = self._load(self._source.general())
        return self._general

    def choose(self, values: tuple[Any, ...]) -> LoadedVariant:
        """For a launch's values. It may compile."""
        if found := self._find(values):
            return found
        with no_fork:
            return self._find(values) or self._add(values)

    def anticipate(self, arguments: Sequence[Any]) -> None:
        """As `choose`, with no cube count. The launch that follows should not have to compile."""
        with no_fork:
            if not self.choices:
                variant = self._add((*_UNKNOWN_COUNT, *arguments))
                variant.assumptions = Assumptions(variant.assumptions.required)

    def _find(self, values: tuple[Any, ...]) -> LoadedVariant | None:
        return next((each for each in self.choices if each.assumptions.suits(values)), None)

    def _add(self, values: tuple[Any, ...]) -> LoadedVariant:
        """Only the first variant is ever passed over for a faster one, as after a trial on unusual arrays."""
        assert not isinstance(self._source, Artifact)
        earlier = self.choices
        if len(earlier) == MOST_VARIANTS:
            self.choices = (*earlier, self.general())
            return self.general()
        broken = [
            (each, old.sample)
            for old in earlier
            for each in old.assumptions.required
            if not each.holds(values)
        ]
        olds = [old for each, old in broken if each.kind == "nonnegative" and len(each.operands) == 1]
        changed = {place for old in olds for place in self._sizes if values[place] != old[place]}
        sample = Sample(
            values,
            len(earlier),
            volatile=frozenset(changed),
            trusts_multiples=all(each.kind != "multiple" for each, _ in broken),
        )
        artifact, assumptions = self._source.specialised(sample)
        variant = self._load(artifact)
        variant.sample = values
        variant.assumptions = Assumptions(assumptions.required) if earlier else assumptions
        if len(earlier) == 1:
            earlier[0].assumptions = Assumptions(earlier[0].assumptions.required)
        self.choices = (*earlier, variant) if broken else (variant, *earlier)
        return variant


def check_fit(artifact: Artifact, device: Device) -> None:
    version = artifact.manifest["version"]
    if version > MANIFEST_VERSION:
        raise DeviceError(
            f"the artifact's manifest has version {version}, but this cubec reads up to version "
            f"{MANIFEST_VERSION}; upgrade cubec, or compile the kernel again"
        )
    target = artifact.manifest["target"]
    if target != device.target:
        remedy = (
            "give it the module" if device.target == "interp" else f"compile with target='{device.target}'"
        )
        raise DeviceError(f"{device.name} cannot run an artifact for the target '{target}'; {remedy}")


def _packer(kernel: KernelManifest, fields: Sequence[Field]) -> tuple[Callable[..., bytes], list[int]]:
    """What packs the params before the fault buffer, and where their values are in `fields`."""

    def offset_of(param: Param) -> int:
        return param["offset"] if "offset" in param else kernel["params_bytes"] + 8 * param["binding"]

    layout, end, places = "=", 0, list[int]()
    for param in sorted(kernel["params"], key=offset_of):
        layout += f"{offset_of(param) - end}x"
        if param["role"] == "fault_buffer":
            return struct.Struct(layout).pack, places
        layout += _OPAQUE_CODES.get(param["type"]) or struct_code(parse_type(param["type"]))
        end = struct.calcsize(layout)
        places.append(fields.index((param["name"], param["role"], param.get("axis"))))
    return struct.Struct(f"{layout}{max(kernel['params_bytes'] - end, 0)}x").pack, places
