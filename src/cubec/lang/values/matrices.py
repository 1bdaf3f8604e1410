"""The matrix and asynchronous ops in Python. docs/tensor-cores.md is the guide."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import OPS, Value
from cubec.lang.session import Misuse, session
from cubec.lang.values.annotations import made_type, resolve, size, value_type
from cubec.lang.values.expr import Expr, assign, describe, emit, is_number, subscript, truth
from cubec.lang.values.memory import Memory, MemoryPlace, PlainMemory
from cubec.target.mma import CUDA_TARGET

PLAIN_INTRINSICS = [
    opcode
    for opcode, op in OPS.items()
    if issubclass(op, ops.IntrinsicOp) and not issubclass(op, ops.BlockAccess | ops.WgmmaTile)
]
"""The ops that take in Python what they take in the IR."""

_WORDS = ("arrivals", "bytes", "cube", "cubes", "phase")
_INDICES = ("row_step", "column_step", "panel")


@dataclass(frozen=True, eq=False)
class OpHandle:
    """A matrix, a tile, a pipeline or a token. Only ops take it, and run-time control cannot choose one."""

    value: Value

    @property
    def ty(self) -> t.Type:
        return self.value.ty


def intrinsic_op(opcode: str, *operands: Any, type: t.Type | str | None = None) -> Any:
    op = OPS[opcode]
    assert issubclass(op, ops.IntrinsicOp)
    arguments = []
    for part, given in zip(op.parts, operands, strict=False):
        if part.is_place and not isinstance(given, MemoryPlace):
            raise Misuse(f"{opcode} takes a place as its {part.name}, not {describe(given)}", "write x.at[i]")
        arguments.append(_argument(part.name, given, operands[0]))
    padded = issubclass(op, ops.MatrixAccess) and any(
        isinstance(x, MemoryPlace) and x.memory.is_padded for x in operands
    )
    result = emit(opcode, *arguments, *operands[len(arguments) :], type=type, padded=padded)
    return result if result is None or t.is_value(result.ty) else OpHandle(result.value)


def _argument(name: str, given: Any, first: Any) -> Any:
    if isinstance(given, MemoryPlace):
        return given.subscripted
    if isinstance(given, OpHandle | Memory):
        return (given if isinstance(given, OpHandle | PlainMemory) else given.ravel()).value
    if not is_number(given):
        return given
    if name in _WORDS:
        return assign(given, t.U32)
    if name == "value" and isinstance(first, OpHandle) and isinstance(first.ty, t.Matrix):
        return assign(given, first.ty.item)
    return subscript(given) if name in _INDICES else truth(given) if name == "add" else given


def matrix(element: Any, rows: int, columns: int, use: Literal["a", "b", "acc"]) -> Any:
    """A cooperative matrix of zeros, for that place in `acc += a * b`."""
    bound = session().bound
    if use not in ("a", "b", "acc"):
        raise Misuse(f"a matrix cannot be used as {use!r}", 'write "a", "b" or "acc"')
    ty = made_type("matrix", resolve(element, bound), size(rows, bound), size(columns, bound), t.Word(use))
    return OpHandle(session().builder.op("alloc", type=ty))


def mma_position(use: Literal["a", "b", "acc"], index: int, element: Any) -> tuple[Expr, Expr]:
    """The row and the column of the `index`th element that this unit holds for `mma` or `wgmma`."""
    lane = t.lane_of(value_type(element))
    bits = 4 if isinstance(lane, t.Packed) else t.element_of(lane).bits
    return CUDA_TARGET.mma.position(use, emit("unit_pos_plane"), index, bits)


def ldmatrix(rows: Any, blocks: int, transposed: bool = False) -> Any:
    """Loads 1, 2 or 4 blocks. `rows` is the place at which this unit's row starts."""
    item = rows.memory.item_type if isinstance(rows, MemoryPlace) else None
    if blocks not in (1, 2, 4):
        raise Misuse(f"ldmatrix cannot load {blocks} blocks", "it loads 1, 2 or 4")
    ty = t.with_lanes(item, 32 * blocks // item.bits) if isinstance(item, t.Element) and item.bits else None
    return intrinsic_op("ldmatrix" + "_transposed" * transposed, rows, type=ty)


def stmatrix(rows: Any, value: Any, transposed: bool = False) -> None:
    """The inverse of `ldmatrix`."""
    intrinsic_op("stmatrix" + "_transposed" * transposed, rows, value)


def wgmma_tile(start: Any, row: int, transposed: bool = False, panel: Any = 0) -> Any:
    """An operand of `wgmma` that starts at a place in shared memory, in swizzled rows of `row` items."""
    item: Any = start.memory.item_type if isinstance(start, MemoryPlace) else t.F16
    ty = made_type("tile", item, size(row, session().bound), *[t.Word.TRANSPOSED] * transposed)
    return intrinsic_op("wgmma_tile", start, panel, type=ty)
