"""The manifest, which says how to launch compiled code. docs/manifest.md describes each field."""

from __future__ import annotations

from enum import IntEnum
from typing import Literal, NotRequired, TypedDict

MANIFEST_VERSION = 1

Role = Literal[
    "pointer", "length", "shape", "stride", "scalar", "tensor_map", "derived_map", "requested", "fault_buffer"
]


class Argument(TypedDict):
    """A parameter as the kernel's source declares it, and what a launch must check of its argument."""

    name: str
    type: str
    kind: Literal["scalar", "buffer", "tensor", "contiguous_tensor", "tensor_map"]
    """A host passes over a field that it does not know, so a new rule that it must check needs a new kind."""
    element: str
    """The element type, or `packed<e2m1, 2>`; `index` is given as `u32` or `u64`."""
    lanes: NotRequired[int]
    """Elements in one item. Lengths, the last axis of a shape and all strides count items."""
    rank: NotRequired[int]
    mutable: NotRequired[bool]
    noalias: NotRequired[bool]
    alignment: NotRequired[int]
    """Bytes that must divide the address."""
    row_alignment: NotRequired[int]
    """A contiguous tensor's: bytes that must divide each stride but the last."""
    max_length: NotRequired[int]
    """The most items that a buffer may hold, or that a tensor may span or have on one axis."""
    tile: NotRequired[list[int]]
    """A tensor map's, from the outermost axis in."""
    swizzle: NotRequired[int]
    """The bytes of a tensor map's swizzled row, or 0."""


class Param(TypedDict):
    """A value that the machine code takes."""

    name: str
    """The argument that it comes from."""
    role: Role
    type: str
    """`ptr` for an address, `tensor_map` for the 128 bytes of one, else an element type.

    `index` is given as `u32` or `u64`.
    """
    axis: NotRequired[int]
    offset: NotRequired[int]
    """Where it lies in the block of `params_bytes` bytes. Metal's pointers have a `binding` instead."""
    binding: NotRequired[int]


class MapEntry(TypedDict):
    """A tensor map that the launch encodes from a buffer or a tensor, for a param that is a `derived_map`."""

    argument: str
    axes: list[int]
    """The argument's, from the map's outermost in."""
    tile: list[int]
    swizzle: int
    mutable: bool


class ViewEntry(TypedDict):
    """What a `view` asks of a tensor, beyond what its parameter declares."""

    argument: str
    axis: int
    """Its stride must be 1."""
    alignment: int
    """Bytes that must divide the address and the other strides."""


class Site(TypedDict):
    """A place in the kernel that writes to the fault buffer."""

    kind: Literal["assert", "bounds", "print"]
    location: str
    text: str
    """The message, with `{}` for each value and `{{` and `}}` for braces."""
    types: list[str]
    """The type of each value. Each lane takes one 32-bit word, or two if it is wider, the low one first."""


class KernelManifest(TypedDict):
    name: str
    symbol: str
    cube_dim: list[int]
    cluster_dim: NotRequired[list[int]]
    """Each axis of the cube count must be a multiple of it."""
    tiled: NotRequired[bool]
    """Whether it was written with tiles, so that the compiler chose its `cube_dim`."""
    persistent: NotRequired[int]
    """The most cubes to start for each multiprocessor. They lie along x, in whole clusters."""
    plane_dim: int
    index_bits: int
    shared_bytes: int
    dynamic_shared_bytes: NotRequired[int]
    """CUDA: the part of `shared_bytes` that the launch must ask for."""
    starts_early: NotRequired[bool]
    """CUDA: it waits for earlier work by itself, so it may be launched with programmatic serialization."""
    scratch_bytes: NotRequired[int]
    """CPU: the working memory that each thread must pass, aligned to 64 bytes."""
    polling_symbol: NotRequired[str]
    """CPU: a second entry point, which a host can stop, if a cube may run for long."""
    features: list[str]
    arguments: list[Argument]
    derived_maps: NotRequired[list[MapEntry]]
    views: NotRequired[list[ViewEntry]]
    params: list[Param]
    params_bytes: int
    params_binding: NotRequired[int]
    """Metal: where the block of lengths, shapes, strides and scalars is bound, if it is not empty."""
    push_constant_bytes: NotRequired[int]
    """Vulkan: the size of the range, which holds `first_x` and `count_x`, and then the block of params."""
    params_in_memory: NotRequired[bool]
    """Vulkan: whether the range holds the block's address, in place of the block."""
    subgroup_size: NotRequired[int]
    """Vulkan: the size that the code needs, if it has subgroup ops."""
    sites: list[Site]
    fault_tag: NotRequired[int]
    """What a fault writes to `FaultWord.TAG`, so that kernels can share one fault buffer."""


class Options(TypedDict):
    mode: str
    opt_level: int
    constants: dict[str, str]
    """The value of each `comptime` constant, as a literal of the text form."""


class Manifest(TypedDict):
    version: int
    target: str
    arch: str
    cpu_features: NotRequired[list[str]]
    """CPU: the instruction set extensions that the code may use, under LLVM's names."""
    triple: NotRequired[str]
    language_version: NotRequired[str]
    """Metal: the least version of the shading language that the code compiles as, such as 3.2."""
    requires: NotRequired[list[str]]
    """Vulkan: the members of `features.vulkan` that the code relies on."""
    cooperative_matrices: NotRequired[list[str]]
    """Vulkan: likewise, of `features.cooperative_matrices`."""
    options: Options
    kernels: list[KernelManifest]


class FaultWord(IntEnum):
    """The layout of a fault buffer, in 32-bit words. The host zeroes the words before `RECORDS`."""

    FAULTED = 0
    """Set to 1 by the first unit that fails a check, which then fills in the words up to `PRINTED`."""
    SITE = 1
    CUBE_X = 2
    CUBE_Y = 3
    CUBE_Z = 4
    UNIT = 5
    VALUES = 6
    TAG = 13
    PRINTED = 14
    """The words that `print` has claimed. A record that ends past `END` is not whole."""
    DROPPED = 15
    """Set to 1 when a `print` found no room."""
    RECORDS = 16
    """Each `print` appends its site's number, then its values."""
    END = 1 << 18
