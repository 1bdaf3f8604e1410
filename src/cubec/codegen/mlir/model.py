"""MLIR in memory: just enough to hold the upstream ops that the lowering writes.

It is not xDSL because nothing rewrites it, and xDSL's ops and dialect imports would double a compile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cubec.diagnostics import Location


class Ty(NamedTuple):
    """A scalar, or with `lanes` above 1 a vector of them."""

    kind: str
    """"i", "f", "bf" or "ptr"; "pair" is the result of a compare-and-swap on that many bits.

    "fields i" and "fields f" are structs of `lanes` such scalars, which inline assembly gives.
    """
    bits: int
    """For a pointer, its address space."""
    lanes: int = 1

    @property
    def scalar(self) -> Ty:
        return Ty(self.kind, self.bits)

    @property
    def bytes(self) -> int:
        return -(-self.bits // 8) * self.lanes

    @property
    def is_struct(self) -> bool:
        return self.kind.startswith("fields")

    @property
    def field(self) -> Ty:
        return Ty(self.kind.removeprefix("fields "), self.bits)

    def struct(self, count: int) -> Ty:
        return Ty(f"fields {self.kind}", self.bits, count)

    def of(self, scalar: Ty) -> Ty:
        """As many lanes, of another scalar."""
        return Ty(scalar.kind, scalar.bits, self.lanes)

    def times(self, count: int) -> Ty:
        return Ty(self.kind, self.bits, self.lanes * count)


I1, I8, I16, I32, I64 = (Ty("i", bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (Ty("f", bits) for bits in (16, 32, 64))
BF16 = Ty("bf", 16)
PTR = Ty("ptr", 0)


class V:
    """An SSA value. A `constant` is bits: one number for all lanes, or a tuple with one for each."""

    __slots__ = ("constant", "hint", "source", "ty")

    def __init__(
        self, ty: Ty, constant: int | tuple[int, ...] | None = None, hint: str | None = None
    ) -> None:
        self.ty = ty
        self.constant = constant
        self.hint = hint
        self.source: Instruction | None = None


class Instruction(NamedTuple):
    name: str
    operands: Sequence[V]
    result: V | None
    attributes: Mapping[str, Any]
    successors: Sequence[BasicBlock] = ()
    place: Location | None = None


@dataclass(eq=False)
class BasicBlock:
    hint: str
    instructions: list[Instruction] = field(default_factory=list)


@dataclass
class MlirFunction:
    symbol: str
    params: list[V] = field(default_factory=list)
    noalias: list[V] = field(default_factory=list)
    aligned: dict[V, int] = field(default_factory=dict)
    by_value: dict[V, tuple[int, int]] = field(default_factory=dict)
    """Params that point at constant bytes in the launch's own block: how many, and their alignment."""
    blocks: list[BasicBlock] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    """LLVM's own function attributes."""
    is_gpu_kernel: bool = False
    flags: tuple[str, ...] = ()
    """Those of LLVM's function attributes that have no value."""
    is_internal: bool = False
    place: Location | None = None


class Global(NamedTuple):
    symbol: str
    space: int
    size: int
    """0 for memory whose size the launch gives."""
    contents: bytes | None = None
    alignment: int = 16


@dataclass
class MlirModule:
    triple: str
    line_info: bool = False
    """Whether its text holds the places of functions and instructions."""
    functions: list[MlirFunction] = field(default_factory=list)
    globals: list[Global] = field(default_factory=list)
