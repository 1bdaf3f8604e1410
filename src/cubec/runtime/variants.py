"""A kernel's loaded code: one variant for each kind of launch that it has met, and the general one."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

from cubec.artifact import MANIFEST_VERSION, Artifact, KernelManifest, Param
from cubec.artifact.conditions import (
    MOST_PERSISTENT_CUBES,
    MOST_TILED_VARIANTS,
    MOST_VARIANTS,
    Assumptions,
    Sample,
)
from cubec.diagnostics import DeviceError
from cubec.runtime.arguments import ArgumentCheck, Field
from cubec.runtime.cube_counts import CubeCountCheck
from cubec.runtime.device import Device, GraphNode, Resources
from cubec.runtime.layouts import map_rules, view_rules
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
    def __init__(self, device: Device, artifact: Artifact, name: str, arguments: ArgumentCheck) -> None:
        self.artifact, self._device = artifact, device
        self.manifest = next(each for each in artifact.manifest["kernels"] if each["name"] == name)
        self.formats, self.order = _formats(self.manifest, arguments.fields)
        self._pack = struct.Struct("=" + "".join(self.formats)).pack
        self.maps, self.views = map_rules(self.manifest, arguments), view_rules(self.manifest, arguments)
        self.code = device.load(artifact, self.manifest)
        self.counts = CubeCountCheck(self.manifest, device.properties) if "tiled" in self.manifest else None
        """For a tiled kernel, whose limits depend on how this variant is lowered."""
        self.cluster, self.resident = self.manifest.get("cluster_dim", [1])[0], 0
        """For a persistent kernel: the cubes of a cluster, and the most that start."""
        if "persistent" in self.manifest:
            most = min(device.resident_cubes(self.code), MOST_PERSISTENT_CUBES)
            self.resident = max(most // self.cluster, 1) * self.cluster
        self.launcher = device.faults.launcher(self.code)
        self.assumptions = Assumptions()
        self.sample: tuple[Any, ...] = ()
        self._test: tuple[Assumptions | None, Callable[[Sequence[Any]], bool]] = None, bool

    def suits(self, values: Sequence[Any]) -> bool:
        """A kernel of tiles has hundreds of conditions, so they are compiled."""
        compiled, test = self._test
        if compiled is not (assumptions := self.assumptions):
            test = eval(f"lambda x: {assumptions.source([f'x[{at}]' for at in range(len(values))])}")
            self._test = assumptions, test
        return test(values)

    @cached_property
    def resources(self) -> Resources:
        return self.code.resources()

    def packed(self, count: tuple[int, int, int], values: Sequence[Any]) -> PackedLaunch:
        if self.counts:
            self.counts.check(count)
        for view in self.views:
            view.of(values)
        values = [*values, *(each.of(values) for each in self.maps), *count]
        if self.resident:
            count = min(-(-math.prod(count) // self.cluster) * self.cluster, self.resident), 1, 1
        return PackedLaunch(self, count, self._pack(*[values[place] for place in self.order]))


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
        self, device: Device, kernel: KernelManifest, arguments: ArgumentCheck, source: Artifact | Compiler
    ) -> None:
        self._load = partial(LoadedVariant, device, name=kernel["name"], arguments=arguments)
        self._source, fields = source, arguments.fields
        self.is_tiled = "tiled" in kernel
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
                if not self.is_tiled:
                    variant.assumptions = Assumptions(variant.assumptions.required)

    def _find(self, values: tuple[Any, ...]) -> LoadedVariant | None:
        return next((each for each in self.choices if each.suits(values)), None)

    def _add(self, values: tuple[Any, ...]) -> LoadedVariant:
        """Only the first variant is ever passed over for a faster one, as after a trial on unusual arrays."""
        if self.is_tiled:
            return self._add_tiled(values)
        earlier = self.choices
        if len(earlier) == MOST_VARIANTS:
            self.choices = (*earlier, self.general())
            return self.general()
        variant = self._specialised(values, earlier)
        if earlier:
            variant.assumptions = Assumptions(variant.assumptions.required)
        if len(earlier) == 1:
            earlier[0].assumptions = Assumptions(earlier[0].assumptions.required)
        is_faster = all(old.assumptions.allows(values) for old in earlier)
        self.choices = (variant, *earlier) if is_faster else (*earlier, variant)
        return variant

    def _add_tiled(self, values: tuple[Any, ...]) -> LoadedVariant:
        """Each layout gets variants of its own. With no room left, the one that relies on most will do."""
        earlier = self.choices
        if len(earlier) < MOST_TILED_VARIANTS:
            alike = [old for old in earlier if old.assumptions.of_layout().suits(values)]
            self.choices = (*earlier, variant := self._specialised(values, alike))
            return variant
        for old in earlier:
            old.assumptions = Assumptions(old.assumptions.required)
        self.choices = tuple(sorted(earlier, key=lambda old: -len(old.assumptions.of_layout().required)))
        if found := self._find(values):
            return found
        self.choices = (*self.choices, self.general())
        return self.general()

    def _specialised(self, values: tuple[Any, ...], earlier: Sequence[LoadedVariant]) -> LoadedVariant:
        """It relies on less, where the launch has broken what the earlier ones rely on."""
        assert not isinstance(self._source, Artifact)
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
        variant.sample, variant.assumptions = values, assumptions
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


def _formats(kernel: KernelManifest, fields: Sequence[Field]) -> tuple[list[str], list[int]]:
    """The `struct` format of each param before the fault buffer, and the place of each one's value.

    One more format pads the end. The values are those of `fields`, the derived maps, and the cube count.
    """

    def offset_of(param: Param) -> int:
        return param["offset"] if "offset" in param else kernel["params_bytes"] + 8 * param["binding"]

    formats, end, places = list[str](), 0, list[int]()
    added = itertools.count(len(fields))
    for param in sorted(kernel["params"], key=offset_of):
        padding = f"{offset_of(param) - end}x"
        if param["role"] == "fault_buffer":
            return [*formats, padding], places
        formats.append(padding + (_OPAQUE_CODES.get(param["type"]) or struct_code(parse_type(param["type"]))))
        end += struct.calcsize(f"={formats[-1]}")
        if param["role"] in ("derived_map", "requested"):
            places.append(next(added))
        else:
            places.append(fields.index((param["name"], param["role"], param.get("axis"))))
    return [*formats, f"{max(kernel['params_bytes'] - end, 0)}x"], places
