"""The types of the IR, as plain data.

Storage types have bytes, semantic types have none, and containers hold storage types or vectors of them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import TypeGuard

VECTOR_LANES = (2, 4, 8, 16, 32, 64)

SizeSpelling = Callable[[int], str]


class NamedSize(int):
    """A number that a `comptime` constant gave. It remembers the name, so that the printer can write it."""

    name: str

    def __new__(cls, number: int, name: str = "") -> NamedSize:
        size = super().__new__(cls, number)
        size.name = name
        return size


class Type:
    """Any type. `str` gives its text form."""

    def spell(self, size: SizeSpelling) -> str:
        """The text form, with each length, rank and lane count written by `size`."""
        raise TypeError(f"{type(self).__name__} is abstract")

    def __repr__(self) -> str:
        return self.spell(int.__repr__)


class Kind(Enum):
    BOOL = "bool"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    FLOAT = "float"


@dataclass(frozen=True, eq=False, repr=False)
class Element(Type):
    """A single number or truth value. There is one object for each, so `is` compares them."""

    name: str
    kind: Kind
    bits: int
    """Its width in memory; 0 for `index`, whose width the kernel sets. See `bits_of`."""

    def spell(self, size: SizeSpelling) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], Type], tuple[str]]:
        return parse_type, (self.name,)

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_signed(self) -> bool:
        return self.kind is Kind.SIGNED

    @property
    def is_integer(self) -> bool:
        return self.kind is Kind.SIGNED or self.kind is Kind.UNSIGNED


BOOL = Element("bool", Kind.BOOL, 8)
I8, I16, I32, I64 = (Element(f"i{bits}", Kind.SIGNED, bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Element(f"u{bits}", Kind.UNSIGNED, bits) for bits in (8, 16, 32, 64))
INDEX = Element("index", Kind.UNSIGNED, 0)
F16, BF16 = (Element(name, Kind.FLOAT, 16) for name in ("f16", "bf16"))
F32, FLEX32, TF32 = (Element(name, Kind.FLOAT, 32) for name in ("f32", "flex32", "tf32"))
F64 = Element("f64", Kind.FLOAT, 64)
E4M3, E5M2, E2M3, E3M2, E2M1, UE8M0 = (
    Element(name, Kind.FLOAT, 8) for name in ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "ue8m0")
)

INTEGERS = (I8, I16, I32, I64, U8, U16, U32, U64, INDEX)
BYTE_FLOATS = (E4M3, E5M2, E2M3, E3M2, E2M1, UE8M0)
FLOATS = (F16, BF16, F32, F64, FLEX32, TF32, *BYTE_FLOATS)
ELEMENTS = {element.name: element for element in (BOOL, *INTEGERS, *FLOATS)}
SIGNED = {8: I8, 16: I16, 32: I32, 64: I64}
UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}


@dataclass(frozen=True, repr=False)
class Packed(Type):
    """Several narrow elements in one byte, the first in the lowest bits."""

    element: Element
    count: int

    def spell(self, size: SizeSpelling) -> str:
        return f"packed<{self.element}, {size(self.count)}>"


E2M1X2 = Packed(E2M1, 2)


@dataclass(frozen=True, repr=False)
class Atomic(Type):
    """An element in memory that only `atomic_` ops may touch."""

    element: Element

    def spell(self, size: SizeSpelling) -> str:
        return f"atomic<{self.element}>"


@dataclass(frozen=True, repr=False)
class Opaque(Type):
    """Something that takes up memory, but that only its own ops may touch."""

    name: str
    bits: int

    def spell(self, size: SizeSpelling) -> str:
        return self.name


BARRIER = Opaque("barrier", 64)

StorageType = Element | Packed | Atomic | Opaque


@dataclass(frozen=True, repr=False)
class Semantic(Type):
    """A handle with a meaning but no bytes."""

    name: str

    def spell(self, size: SizeSpelling) -> str:
        return self.name


BARRIER_TOKEN, PIPELINE, TENSOR_MAP = map(Semantic, ("barrier_token", "pipeline", "tensor_map"))

NAMED_TYPES: dict[str, Type] = {
    str(ty): ty for ty in (*ELEMENTS.values(), BARRIER, BARRIER_TOKEN, PIPELINE, TENSOR_MAP)
}


@dataclass(frozen=True, repr=False)
class Vector(Type):
    element: Element | Packed
    lanes: int

    def spell(self, size: SizeSpelling) -> str:
        return f"vec<{self.element.spell(size)}, {size(self.lanes)}>"


@dataclass(frozen=True, repr=False)
class Tile(Type):
    """An array that is one value of a whole cube. Each side is a power of two."""

    element: Element
    shape: tuple[int, ...]

    @property
    def items(self) -> int:
        return math.prod(self.shape)

    def spell(self, size: SizeSpelling) -> str:
        return f"tile<{', '.join(map(size, self.shape))}, {self.element}>"


class Space(StrEnum):
    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    CONSTANT = "constant"


@dataclass(frozen=True, repr=False)
class Container(Type):
    """Memory that `load` and `store` reach with `rank` subscripts."""

    item: Type
    space: Space
    rank: int
    mutable: bool

    def _qualifiers(self, noalias: bool = False) -> str:
        return "mut " * self.mutable + "noalias " * noalias


class Var(Container):
    """One value of a unit's own, which a store replaces."""

    def __init__(self, item: Type) -> None:
        super().__init__(item, Space.LOCAL, 0, True)

    def spell(self, size: SizeSpelling) -> str:
        return f"var<{self.item.spell(size)}>"


@dataclass(frozen=True, repr=False, init=False)
class Array(Container):
    """`local<T, n>`, `shared<T, n>` or `constant<T, n>`."""

    length: int

    def __init__(self, space: Space, item: Type, length: int) -> None:
        super().__init__(item, space, 1, space is not Space.CONSTANT)
        object.__setattr__(self, "length", length)

    def spell(self, size: SizeSpelling) -> str:
        return f"{self.space}<{self.item.spell(size)}, {size(self.length)}>"


ALIGNED_BYTES = 16
"""What the qualifier `aligned` promises."""


@dataclass(frozen=True, repr=False, init=False)
class Buffer(Container):
    """A contiguous array that the launch passes in."""

    noalias: bool
    aligned: bool

    def __init__(
        self, item: Type, mutable: bool = False, noalias: bool = False, aligned: bool = False
    ) -> None:
        super().__init__(item, Space.GLOBAL, 1, mutable)
        object.__setattr__(self, "noalias", noalias)
        object.__setattr__(self, "aligned", aligned)

    def spell(self, size: SizeSpelling) -> str:
        return f"{self._qualifiers(self.noalias)}{'aligned ' * self.aligned}buffer<{self.item.spell(size)}>"


@dataclass(frozen=True, repr=False, init=False)
class Tensor(Container):
    """An array with a shape and strides that the launch passes in."""

    noalias: bool
    aligned: bool
    """Whether each row is. That implies `contiguous`."""
    contiguous: bool
    """Whether the last axis has a stride of one item."""

    def __init__(
        self,
        item: Type,
        rank: int,
        mutable: bool = False,
        noalias: bool = False,
        aligned: bool = False,
        contiguous: bool = False,
    ) -> None:
        super().__init__(item, Space.GLOBAL, rank, mutable)
        object.__setattr__(self, "noalias", noalias)
        object.__setattr__(self, "aligned", aligned)
        object.__setattr__(self, "contiguous", contiguous or aligned)

    def spell(self, size: SizeSpelling) -> str:
        layout = "aligned " if self.aligned else "contiguous " * self.contiguous
        return f"{self._qualifiers(self.noalias)}{layout}tensor<{self.item.spell(size)}, {size(self.rank)}>"


class Slice(Container):
    """Part of another container, or all of it seen as another type."""

    def __init__(self, item: Type, space: Space, mutable: bool = False) -> None:
        super().__init__(item, space, 1, mutable)

    def spell(self, size: SizeSpelling) -> str:
        return f"{self._qualifiers()}slice<{self.item.spell(size)}, {self.space}>"


class Word(StrEnum):
    """What may stand among a type's arguments, besides types, sizes and spaces."""

    A = "a"
    B = "b"
    ACC = "acc"
    SWIZZLED = "swizzled"
    TRANSPOSED = "transposed"


MATRIX_SIDES = (8, 16, 32, 64)
SWIZZLE_BYTES = (32, 64, 128)


@dataclass(frozen=True, repr=False, init=False)
class Matrix(Container):
    """A small matrix that the units of a plane hold between them, in a layout of the target's own."""

    item: Element
    rows: int
    columns: int
    use: Word
    """Its place in `acc += a * b`."""

    def __init__(self, item: Element, rows: int, columns: int, use: Word) -> None:
        super().__init__(item, Space.LOCAL, 0, True)
        vars(self).update(rows=rows, columns=columns, use=use)

    def spell(self, size: SizeSpelling) -> str:
        return f"matrix<{self.item}, {size(self.rows)}, {size(self.columns)}, {self.use}>"


@dataclass(frozen=True, repr=False, init=False)
class TensorMap(Container):
    """A tensor that the launch passes in, and that is copied to and from shared memory a tile at a time."""

    item: Element
    tile: tuple[int, ...]
    swizzled: bool

    def __init__(self, item: Element, tile: tuple[int, ...], swizzled: bool, mutable: bool = False) -> None:
        super().__init__(item, Space.GLOBAL, len(tile), mutable)
        vars(self).update(tile=tile, swizzled=swizzled)

    @property
    def row_bytes(self) -> int:
        return self.tile[-1] * self.item.bits // 8

    @property
    def tile_items(self) -> int:
        return math.prod(self.tile)

    def spell(self, size: SizeSpelling) -> str:
        parts = [str(self.item), *map(size, self.tile), *[Word.SWIZZLED] * self.swizzled]
        return f"{self._qualifiers()}tensor_map<{', '.join(parts)}>"


@dataclass(frozen=True, repr=False)
class WgmmaOperand(Type):
    """A handle on an operand of `wgmma`, which lies in shared memory in swizzled rows of `row` items."""

    element: Element
    row: int
    transposed: bool

    @property
    def row_bytes(self) -> int:
        return self.row * self.element.bits // 8

    def spell(self, size: SizeSpelling) -> str:
        return f"tile<{self.element}, {size(self.row)}{', transposed' * self.transposed}>"


def is_value(ty: Type) -> bool:
    """Whether it can be held in registers: an element, a packed type, a vector or a tile."""
    return isinstance(ty, Element | Vector | Packed | Tile)


def is_integer(ty: object) -> TypeGuard[Element]:
    """Whether it is one integer, and not a vector."""
    return isinstance(ty, Element) and ty.is_integer


def lanes_of(ty: Type) -> int:
    return ty.lanes if isinstance(ty, Vector) else 1


def lane_of(ty: Type) -> Type:
    """The type of one lane of a vector or one element of a tile; any other type itself."""
    return ty.element if isinstance(ty, Vector | Tile) else ty


def element_of(ty: Type) -> Element:
    """The element under a vector, packed or atomic type."""
    while not isinstance(ty, Element):
        assert isinstance(ty, Vector | Packed | Atomic | Tile), f"{ty} has no element"
        ty = ty.element
    return ty


def with_lanes(element: Element | Packed, lanes: int) -> Type:
    return element if lanes == 1 else Vector(element, lanes)


def like(ty: Type, element: Element | Packed) -> Type:
    """The type with as many lanes as `ty`, or with its shape, each an `element`."""
    if isinstance(ty, Tile) and isinstance(element, Element):
        return Tile(element, ty.shape)
    return Vector(element, ty.lanes) if isinstance(ty, Vector) else element


def bits_of(element: Element, index_bits: int) -> int:
    return element.bits or index_bits


def size_of(ty: Type, index_bits: int) -> int:
    """The bytes that a storage type, a vector or an allocated array takes."""
    match ty:
        case Element():
            return bits_of(ty, index_bits) // 8
        case Vector():
            return ty.lanes * size_of(ty.element, index_bits)
        case Packed():
            return 1
        case Atomic():
            return size_of(ty.element, index_bits)
        case Opaque():
            return ty.bits // 8
        case Array():
            return ty.length * size_of(ty.item, index_bits)
        case Tile():
            return ty.items * size_of(ty.element, index_bits)
    raise AssertionError(f"{ty} has no size")


def alignment_of(ty: Type, index_bits: int) -> int:
    """The alignment that an item needs on a device without `unaligned_io`."""
    return min(size_of(ty, index_bits), 16)


def parse_type(text: str) -> Type:
    """The storage, vector or semantic type that `text` spells. Raises ValueError for anything else."""
    compact = "".join(text.split())
    if compact in NAMED_TYPES:
        return NAMED_TYPES[compact]
    if compact == "packed<e2m1,2>":
        return E2M1X2
    if (atomic := re.fullmatch(r"atomic<(\w+)>", compact)) and atomic[1] in ELEMENTS:
        return Atomic(ELEMENTS[atomic[1]])
    vector = re.fullmatch(r"vec<(\w+|packed<e2m1,2>),([0-9]{1,2})>", compact)
    if vector and int(vector[2]) in VECTOR_LANES:
        lane = parse_type(vector[1])
        if isinstance(lane, Element | Packed):
            return Vector(lane, int(vector[2]))
    raise ValueError(f"{text!r} is not a type such as f32, vec<f32, 4>, atomic<u32> or tensor_map")
