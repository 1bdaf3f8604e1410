"""Kernels, funcs, and the data of a module. `module.py` adds what needs the printer or the parser."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cubec.diagnostics import Location
from cubec.ir.core import Block, Literal, Op, Parameter
from cubec.types import Type

FORMAT_VERSION = 1
DEFAULT_PLANE_DIM = 32

FAST_MATH_FLAGS = {
    "not_nan": "operands and results are never NaN",
    "not_inf": "operands and results are never infinite",
    "unsigned_zero": "the sign of a zero does not matter",
    "allow_reciprocal": "x / y may become x * (1 / y)",
    "allow_contraction": "a mul and an add may fuse",
    "allow_reassociation": "sums and products may be regrouped",
    "reduced_precision": "division, roots and math functions may use the hardware's approximations",
}


@dataclass(frozen=True)
class KernelAttributes:
    """What follows a kernel's parameters. None stands for an attribute that is not written."""

    cube_dim: tuple[int, ...]
    index: int | None = None
    plane_dim: int | None = None
    cluster_dim: tuple[int, ...] | None = None
    fast_math: tuple[str, ...] = ()
    max_registers: int | None = None
    tiled: bool = False
    """Whether it is one program for each cube, which may use tiles. Its `cube_dim` is then 1."""
    units: int | None = None
    stages: int | None = None
    """These two are hints for the lowering of tiles."""
    persistent: int | None = None
    """The most cubes that a launch starts for each multiprocessor, all along x, whatever it was asked for."""


class Function(Op, family=True):
    """A kernel or a func. The parameters are those of its one block."""

    opcode = "function"

    detail: str
    gives: tuple[Type, ...]

    @classmethod
    def declare(cls, symbol: str, gives: Sequence[Type], loc: Location | None) -> Any:
        function = cls.make(detail=symbol, loc=loc, blocks=[Block()])
        function.gives = tuple(gives)
        return function

    @property
    def symbol(self) -> str:
        return self.detail

    @property
    def body(self) -> Block:
        return self.blocks[0]

    @property
    def params(self) -> Sequence[Parameter]:
        return self.body.params

    @property
    def is_kernel(self) -> bool:
        return isinstance(self, Kernel)

    def __str__(self) -> str:
        return f"@{self.symbol}"


class Kernel(Function, family=True):
    opcode = "kernel"

    settings: KernelAttributes
    scatter_of: dict[Op, Op]
    """The `tile_scatter` that each store was lowered from. The sanitizer lets those of one scatter meet."""

    @classmethod
    def declare(cls, symbol: str, gives: Sequence[Type], loc: Location | None) -> Any:
        kernel = super().declare(symbol, gives, loc)
        kernel.scatter_of = {}
        return kernel

    @classmethod
    def with_settings(cls, symbol: str, settings: KernelAttributes, loc: Location | None) -> Kernel:
        kernel: Kernel = cls.declare(symbol, (), loc)
        kernel.settings = settings
        return kernel

    @property
    def cube_dim(self) -> tuple[int, int, int]:
        x, y, z = (*map(int, self.settings.cube_dim), 1, 1)[:3]
        return x, y, z

    @property
    def cluster_dim(self) -> tuple[int, int, int]:
        x, y, z = (*map(int, self.settings.cluster_dim or ()), 1, 1, 1)[:3]
        return x, y, z

    @property
    def units(self) -> int:
        return math.prod(self.cube_dim)

    @property
    def index_bits(self) -> int:
        return int(self.settings.index or 32)

    @property
    def plane_dim(self) -> int:
        return int(self.settings.plane_dim or DEFAULT_PLANE_DIM)


class Source(NamedTuple):
    text: str
    file: str


@dataclass(eq=False, repr=False)
class Definitions:
    """What a module holds."""

    functions: dict[str, Function] = field(default_factory=dict)
    constants: dict[str, Literal] = field(default_factory=dict)
    source: Source | None = None
    """What it was parsed from. Other `comptime` values can change any type, so they need a new parse."""
    by_line: bool = False
    """Whether its text has a `line` before each source line's ops, in place of a `loc` after each op."""
