"""DeviceProperties: the types, features and limits that a kernel is checked against."""

from __future__ import annotations

import os
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from enum import Flag, StrEnum, auto
from functools import reduce
from operator import or_
from typing import Annotated, Any

from cubec.diagnostics import CompileError, suggestion
from cubec.support.files import save_file
from cubec.support.validation import Invalid, JsonPath, Rule, list_of, one_of, string, validate, whole_number
from cubec.target.mma import MmaConfig, parse_mma_config
from cubec.target.profile_json import OneEachLine, format_profile, load_profile, ordered, parse_profile
from cubec.target.registry import target_of
from cubec.types import (
    E2M1X2,
    ELEMENTS,
    NAMED_TYPES,
    U32,
    U64,
    Atomic,
    Element,
    Opaque,
    Semantic,
    StorageType,
    Type,
    lane_of,
    parse_type,
)

FEATURE_SETS = {
    "plane": ("ops", "sync", "non_uniform_control_flow"),
    "tma": ("base", "im2col_wide", "swizzle_atomicity"),
}
VULKAN_FEATURES = (
    *("float16", "float64", "int64_atomics", "atomic_add_f32", "atomic_add_f64"),
    *("subnormals_f16", "subnormals_f32", "subnormals_f64"),
    *("float_controls2", "fused_fma"),
    *("exact_division_f32", "exact_division_f64", "exact_sqrt_f32", "exact_sqrt_f64"),
    *("subgroups", "subgroup_barriers", "maximal_reconvergence", "cooperative_matrix"),
    *("guarded_loads", "push_constants_256"),
)
"""What Vulkan leaves optional or open. docs/vulkan.md says what the compiler does without each."""
FEATURE_FLAGS = (
    "cube_cluster",
    "copy_async",
    "memory_reinterpret",
    "alignment",
    "unaligned_io",
    "fence",
    "forward_progress",
    "inline_ptx",
    "ldmatrix",
    "stmatrix",
    "register_reallocation",
)
MMA_FEATURES = ("cmma", "mma", "scaled_mma", "wgmma")
STORAGE_TYPES: tuple[StorageType, ...] = (
    *ELEMENTS.values(),
    E2M1X2,
    *map(Atomic, ELEMENTS.values()),
    *(ty for ty in NAMED_TYPES.values() if isinstance(ty, Opaque)),
)
SEMANTIC_TYPES = tuple(ty for ty in NAMED_TYPES.values() if isinstance(ty, Semantic))


class TypeUsage(Flag):
    """What a device can do with a storage type. The atomic usages belong to `atomic<T>`, not to `T`."""

    Conversion = auto()
    Arithmetic = auto()
    DotProduct = auto()
    Buffer = auto()
    AtomicLoadStore = auto()
    AtomicAdd = auto()
    AtomicMinMax = auto()
    AtomicExchange = auto()
    AtomicBitwise = auto()
    AtomicCompareExchange = auto()


class TimingMethod(StrEnum):
    System = "system"
    """The host's clock, read around a launch and its sync."""
    Device = "device"
    """Timestamps that the device takes."""


def _mma_config(text: str, path: JsonPath) -> MmaConfig:
    if config := parse_mma_config(text):
        return config
    raise Invalid((path, _MMA))


def _arch(arch: str, path: JsonPath) -> str:
    target_of(arch)
    return arch


def _hardware(value: Any, path: JsonPath) -> HardwareProperties:
    hardware: HardwareProperties = validate(value, HardwareProperties, path)
    if hardware.plane_size_min > hardware.plane_size_max:
        raise Invalid(
            ((*path, "plane_size_min"), Rule(f"at most plane_size_max ({hardware.plane_size_max})"))
        )
    return hardware


# The annotations of the fields below are the schema of a profile's JSON.
_HARDWARE = Rule(convert=_hardware)
_MMA = string("product", "f16 * f16 + f32 16x8x16", _mma_config)
_USAGES = list_of(one_of("usage", TypeUsage.__members__), lambda usages: reduce(or_, usages, TypeUsage(0)))
_SEMANTIC_TYPE = one_of("semantic type", SEMANTIC_TYPES)
_StorageType = Annotated[Type, one_of("storage type", STORAGE_TYPES)]
_POWER_OF_TWO = Rule("a power of two", lambda n: type(n) is int and n > 0 and n.bit_count() == 1)
_COUNT = Rule("a whole number from 1 up", lambda n: n is None or whole_number(1).accepts(n))
_EXTENT = list_of(whole_number(1, "axis"), tuple)._replace(
    expected="a list of three numbers, [x, y, z]", accepts=lambda axes: type(axes) is list and len(axes) == 3
)


@dataclass(slots=True, kw_only=True)
class Features:
    """What a device can do. Each field may be edited."""

    plane: set[Annotated[str, one_of("plane feature", FEATURE_SETS["plane"])]] = field(default_factory=set)
    tma: set[Annotated[str, one_of("tma feature", FEATURE_SETS["tma"])]] = field(default_factory=set)
    cube_cluster: bool = False
    copy_async: bool = False
    memory_reinterpret: bool = False
    alignment: bool = False
    unaligned_io: bool = False
    fence: bool = False
    forward_progress: bool = False
    inline_ptx: bool = False
    ldmatrix: bool = False
    stmatrix: bool = False
    register_reallocation: bool = False
    cmma: set[Annotated[MmaConfig, _MMA]] = field(default_factory=set)
    """For cooperative matrices, whose sides may be any multiples of these."""
    mma: set[Annotated[MmaConfig, _MMA]] = field(default_factory=set)
    scaled_mma: set[Annotated[MmaConfig, _MMA]] = field(default_factory=set)
    wgmma: set[Annotated[MmaConfig, _MMA]] = field(default_factory=set)
    """Here n may be any multiple up to 256."""
    vulkan: set[Annotated[str, one_of("vulkan feature", VULKAN_FEATURES)]] = field(default_factory=set)
    cooperative_matrices: set[Annotated[MmaConfig, _MMA]] = field(default_factory=set)
    """The products that a Vulkan driver has itself. Those of `cmma` work with or without them."""
    address_types: set[Annotated[Element, one_of("address type", (U32, U64))]] = field(default_factory=set)
    semantic_types: set[Annotated[Semantic, _SEMANTIC_TYPE]] = field(default_factory=set)
    storage_types: dict[_StorageType, Annotated[TypeUsage, _USAGES]] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        """Whether the device has a feature such as "fence" or "plane.ops". An unknown name is an error."""
        if name in FEATURE_FLAGS or name in MMA_FEATURES:
            return bool(getattr(self, name))
        group, _, member = name.partition(".")
        if member in FEATURE_SETS.get(group, ()):
            return member in getattr(self, group)
        names = [f"{key}.{part}" for key, parts in FEATURE_SETS.items() for part in parts]
        names += [*FEATURE_FLAGS, *MMA_FEATURES]
        raise CompileError.at(
            None, f"unknown feature {name!r}", suggestion(name, names), f"the features are {', '.join(names)}"
        )


@dataclass(slots=True, kw_only=True)
class MemoryProperties:
    max_page_size: Annotated[int, whole_number(0)]
    """The bytes of the largest allocation."""
    alignment: Annotated[int, _POWER_OF_TWO]
    """Bytes that divide the address of each allocation."""


@dataclass(slots=True, kw_only=True)
class HardwareProperties:
    """Limits, with sizes in bytes. A count is None where it does not apply or only a driver knows it."""

    load_width: Annotated[int, _POWER_OF_TWO]
    """The bits of the widest load."""
    plane_size_min: Annotated[int, _POWER_OF_TWO]
    plane_size_max: Annotated[int, _POWER_OF_TWO]
    max_bindings: Annotated[int, whole_number(0)]
    """The buffers and tensors that a kernel may take."""
    max_shared_memory_size: Annotated[int, whole_number(0)]
    max_local_memory_size: Annotated[int, whole_number(0)]
    """For each unit."""
    max_constant_memory_size: Annotated[int, whole_number(0)]
    max_parameter_bytes: Annotated[int, whole_number(0)]
    max_cube_count: Annotated[tuple[int, int, int], _EXTENT]
    max_units_per_cube: Annotated[int, whole_number(0)]
    max_cube_dim: Annotated[tuple[int, int, int], _EXTENT]
    max_vector_size: Annotated[int, _POWER_OF_TWO]
    """The lanes of the widest vector that the target's language has. Wider ones are split, not refused."""
    num_streaming_multiprocessors: Annotated[int | None, _COUNT] = None
    num_cpu_cores: Annotated[int | None, _COUNT] = None
    num_tensor_cores: Annotated[int | None, _COUNT] = None
    """For each streaming multiprocessor."""
    min_tensor_cores_dim: Annotated[int | None, _COUNT] = None


@dataclass(slots=True, kw_only=True)
class DeviceProperties:
    """What one device can do. A type may be given as its text, such as "f64" or "atomic<u32>"."""

    arch: Annotated[str, string("arch", "sm_90", _arch)]
    """The architecture that code is generated for."""
    features: Features
    memory: MemoryProperties
    hardware: Annotated[HardwareProperties, _HARDWARE]
    timing_method: Annotated[TimingMethod, one_of("timing method", TimingMethod)]

    @property
    def best_plane_dim(self) -> int:
        """The size of plane that suits the hardware: 32 if it has that, unless its matrices need another."""
        hardware = self.hardware
        wanted = hardware.plane_size_max if self.features.cooperative_matrices else 32
        return min(max(wanted, hardware.plane_size_min), hardware.plane_size_max, 64)

    def type_usage(self, type: Type | str) -> TypeUsage:
        """The usages of a storage type, or of a vector's lanes; empty if the device does not list it."""
        return self.features.storage_types.get(lane_of(_as_type(type)), TypeUsage(0))

    def supports_type(self, type: Type | str) -> bool:
        """Whether this is one of the device's semantic types, or has any usage."""
        ty = _as_type(type)
        return ty in self.features.semantic_types or bool(self.type_usage(ty))

    def register_type_usage(self, type: Type | str, usages: TypeUsage | Iterable[TypeUsage]) -> None:
        """Adds to the usages that a storage type has."""
        ty = lane_of(_as_type(type))
        if ty not in STORAGE_TYPES:
            raise CompileError.at(
                None,
                f"{ty} is not a storage type, so it has no usages",
                "call register_semantic_type" if isinstance(ty, Semantic) else "give the type of its items",
            )
        combined = self.type_usage(ty)
        for usage in usages:
            combined |= usage
        self.features.storage_types[ty] = combined

    def register_semantic_type(self, type: Type | str) -> None:
        ty = _as_type(type)
        if not isinstance(ty, Semantic):
            raise CompileError.at(
                None,
                f"{ty} is not a semantic type",
                f"the semantic types are {', '.join(map(str, SEMANTIC_TYPES))}",
                "call register_type_usage for a storage type",
            )
        self.features.semantic_types.add(ty)

    def copy(self) -> DeviceProperties:
        """A copy that can be edited without changing this one."""
        return deepcopy(self)

    def to_json(self) -> str:
        """The profile as JSON. Equal profiles give the same text."""
        features = self.features
        usages = {str(ty): [usage.name for usage in listed] for ty, listed in features.storage_types.items()}
        of_vulkan = {
            "vulkan": OneEachLine(ordered(features.vulkan, VULKAN_FEATURES)),
            "cooperative_matrices": OneEachLine(sorted(map(str, features.cooperative_matrices))),
        }
        document: dict[str, object] = {
            "arch": self.arch,
            "timing_method": self.timing_method,
            "memory": asdict(self.memory),
            "hardware": asdict(self.hardware),
            "features": {
                **{name: ordered(getattr(features, name), order) for name, order in FEATURE_SETS.items()},
                **{name: getattr(features, name) for name in FEATURE_FLAGS},
                **{name: OneEachLine(sorted(map(str, getattr(features, name)))) for name in MMA_FEATURES},
                **{name: listed for name, listed in of_vulkan.items() if listed},
                "address_types": ordered(features.address_types, STORAGE_TYPES),
                "semantic_types": ordered(features.semantic_types, SEMANTIC_TYPES),
                "storage_types": {name: usages[name] for name in ordered(usages, STORAGE_TYPES)},
            },
        }
        return format_profile(document)

    @staticmethod
    def from_json(text: str) -> DeviceProperties:
        """Reads what `to_json` wrote. Raises CompileError with every error in the text."""
        return parse_profile(text, "<properties>", DeviceProperties)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON to a file, which is replaced whole or not at all."""
        save_file(os.fspath(path), self.to_json().encode(), "the device profile")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> DeviceProperties:
        return load_profile(os.fspath(path), DeviceProperties)


def _as_type(ty: Type | str) -> Type:
    if isinstance(ty, Type):
        return ty
    if isinstance(named := getattr(ty, "_ty", None), Type):  # One of cubec.lang's, which is a layer above.
        return named
    if not isinstance(ty, str):
        raise CompileError.at(None, f"{ty!r} is not a cubec type", 'give the text of one, such as "f32"')
    try:
        return parse_type(ty)
    except ValueError as error:
        raise CompileError.at(
            None, str(error), suggestion(ty, map(str, STORAGE_TYPES + SEMANTIC_TYPES))
        ) from None
