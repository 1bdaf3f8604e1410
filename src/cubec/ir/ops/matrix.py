"""Cooperative matrices. Every target has these ops. A whole plane runs each, with equal operands."""

from collections.abc import Iterable, Sequence
from typing import Any

from cubec import types as t
from cubec.ir.core import (
    Argument,
    Op,
    Operand,
    Signature,
    Subscripted,
    TypingError,
    TypingSite,
    Value,
    as_operand,
)
from cubec.ir.ops.intrinsic import IntrinsicOp, Types
from cubec.ir.ops.memory import Guard, expect_mutable, guard_named
from cubec.target.device import TypeUsage
from cubec.target.mma import MmaConfig


class MatrixOp(IntrinsicOp, family=True):
    feature = "cmma"
    whole_plane = True

    @classmethod
    def matrix(cls, ty: t.Type | None, use: t.Word | None = None) -> t.Matrix:
        if not isinstance(ty, t.Matrix) or use not in (None, ty.use):
            raise cls.misuse(
                f"needs a matrix<T, rows, columns, {use or 'use'}> here, not {ty or 'a literal'}"
            )
        return ty


class MatrixFill(MatrixOp):
    """Sets every element."""

    form = "%matrix, %value"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        matrix = cls.matrix(types[0])
        return (matrix, matrix.item), ()


class MatrixAccess(MatrixOp, family=True):
    """The operands are the matrix, the memory, its subscripts and, unless it is a tensor, two steps."""

    form = "%matrix, %memory[%i], %row_step, %column_step"
    writes = False
    detail: Guard

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        guard = guard_named(cls, flag)
        place = arguments[1] if len(arguments) > 1 else None
        if isinstance(place, Subscripted) and isinstance(tensor := place.container.ty, t.Tensor):
            if len(arguments) != 2 or len(place.subscripts) != tensor.rank or tensor.rank < 2:
                remedy = f"write {cls.opcode} %matrix, %tensor[%row, %column], with no steps"
                raise TypingError(
                    f"{cls.opcode} takes a tensor of 2 axes or more, and a subscript for each", remedy
                )
            return [as_operand(cls, arguments[0]), place.container, *place.subscripts], guard
        return super().from_arguments(arguments, None)[0], guard

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [self.args[0], Subscripted(self.memory, self.subscripts), *self.steps], self.detail or None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        matrix, memory = cls.matrix(site.types[0], t.Word.ACC if cls.writes else None), site.types[1]
        spaces = (t.Space.GLOBAL, t.Space.SHARED)
        if not isinstance(memory, t.Buffer | t.Tensor | t.Array | t.Slice) or memory.space not in spaces:
            raise cls.misuse(f"needs a buffer, a tensor or shared memory, not {memory}")
        if memory.item != matrix.item:
            remedy = f"view the memory as {matrix.item}, or use matrix_cast"
            raise TypingError(f"{matrix} does not fit {memory}", remedy)
        if cls.writes:
            expect_mutable(memory)
        return (matrix, memory, *[t.INDEX] * len(site.types[2:])), ()

    @property
    def memory(self) -> Value:
        return self.args[1]

    @property
    def subscripts(self) -> tuple[Value, ...]:
        return self.args[2 : len(self.args) - len(self.steps)]

    @property
    def steps(self) -> tuple[Value, ...]:
        return () if isinstance(self.memory.ty, t.Tensor) else self.args[-2:]


class MatrixLoad(MatrixAccess):
    """Loads a matrix. Element (r, c) is a `load` of `%memory[%i + r * %row_step + c * %column_step]`.

    The form `matrix_load %matrix, %tensor[…, %row, %column]` takes no steps and uses the last two axes.
    """


class MatrixStore(MatrixAccess):
    """Stores an `acc` matrix. It addresses memory like `matrix_load`. Other units see it after a sync."""

    writes = True


class MatrixMma(MatrixOp):
    """`%d = %a * %b + %c`. `%d` may be `%c`. The order and rounding of the sums depend on the target."""

    form = "%d, %a, %b, %c"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        uses = (t.Word.ACC, t.Word.A, t.Word.B, t.Word.ACC)
        d, a, b, _ = (cls.matrix(ty, use) for ty, use in zip(types, uses, strict=True))
        if (a.rows, a.columns, b.columns) != (d.rows, b.rows, d.columns):
            shapes = [f"{each.rows} by {each.columns}" for each in (a, b, d)]
            message = "matrix_mma cannot multiply {} and {} into {}".format(*shapes)
            raise TypingError(message, "a is m by k, b is k by n, and c and d are m by n")
        return (d, a, b, d), ()

    def product(self) -> MmaConfig:
        d, a, b = map(matrix_type, self.args[:3])
        return MmaConfig(a.item, b.item, d.item, d.rows, d.columns, a.columns)


class MatrixCast(MatrixOp):
    """Converts an `acc` matrix. The target is another `acc` matrix, or an `a` matrix of 16-bit elements."""

    form = "%target, %source"

    @classmethod
    def rule(cls, types: Types, site: TypingSite) -> Signature:
        target, source = cls.matrix(types[0]), cls.matrix(types[1], t.Word.ACC)
        in_place = target.use is t.Word.ACC or (target.use is t.Word.A and target.item.bits == 16)
        if not in_place or (target.rows, target.columns) != (source.rows, source.columns):
            remedy = "keep the shape; for any other change, store it to shared memory and load it again"
            raise TypingError(f"matrix_cast cannot make {target} of {source}", remedy)
        return (target, source), ()

    def needs(self) -> Iterable[tuple[t.Type, TypeUsage]]:
        return [(matrix_type(arg).item, TypeUsage.Conversion) for arg in self.args]


def matrix_type(value: Value) -> t.Matrix:
    assert isinstance(value.ty, t.Matrix)
    return value.ty


def is_matrix_alloc(op: Op) -> bool:
    return bool(op.outputs) and isinstance(op.result.ty, t.Matrix)
