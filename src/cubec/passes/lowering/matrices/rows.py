"""The CPU: a matrix is rows in the plane's own part of shared memory, which is the thread's scratch.

The units copy a row between them, as one vector. One unit multiplies, with vectors of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.passes.context import Context
from cubec.passes.lowering.matrices.base import MatrixLowering
from cubec.target.device import DeviceProperties

_SUM_REGISTERS = 8
"""Enough to hide the latency of a fused multiply-add on two ports."""


class InRows(MatrixLowering):
    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__(kernel, context)
        self._arrays: dict[Value, Value] = {}

    @classmethod
    def shared_arrays(cls, kernel: Kernel, device: DeviceProperties) -> list[t.Array]:
        allocs = filter(ops.is_matrix_alloc, kernel.body.all_ops())
        return [cls._array_type(ops.matrix_type(alloc.result), kernel) for alloc in allocs]

    @classmethod
    def _array_type(cls, matrix: t.Matrix, kernel: Kernel) -> t.Array:
        return t.Array(t.Space.SHARED, _held_as(matrix), cls.planes(kernel) * matrix.rows * matrix.columns)

    def allocate(self, matrix: Value) -> None:
        ty = ops.matrix_type(matrix)
        self._arrays[matrix] = self.allocate_at_top(self._array_type(ty, self.kernel), matrix.name)
        self.fill(matrix, Term(self.writer, self.writer.literal(0, ty.item)))

    def _start(self, matrix: Value, lanes: int = 1) -> Term:
        ty = ops.matrix_type(matrix)
        return Term(self.writer, self.writer.op(ops.PlanePos)) * (ty.rows * ty.columns // lanes)

    @contextmanager
    def _each_element(self, matrix: Value) -> Iterator[tuple[Term, Term, Term]]:
        """Gives each unit's row, column and place in the array."""
        writer, ty, width = self.writer, ops.matrix_type(matrix), self.kernel.plane_dim
        with writer.for_(ty.rows) as row, writer.for_(0, ty.columns, width) as first:
            column = self.term(first) + self.lane()
            with writer.if_(width <= ty.columns or (column < ty.columns).value):
                yield self.term(row), column, self._start(matrix) + self.term(row) * ty.columns + column
        writer.emit(ops.SyncPlane)

    def fill(self, matrix: Value, value: Term) -> None:
        with self._each_element(matrix) as (_, _, index):
            self.write_item(self._arrays[matrix], index, value)

    def place(self, op: ops.MatrixAccess) -> list[Term]:
        known = [self.known.of(arg) for arg in (*op.subscripts, *op.steps)]
        pairs = zip(super().place(op), known, strict=True)
        return [term if literal else term.apply(ops.PlaneUniform) for term, literal in pairs]

    def load(self, op: ops.MatrixAccess) -> None:
        place = self.place(op)
        with self._each_element(op.args[0]) as (row, column, index):
            value = self.writer.load(op.memory, *self.subscripts(op, place, row, column), guard=op.detail)
            self.write_item(self._arrays[op.args[0]], index, self.term(value))

    def store(self, op: ops.MatrixAccess) -> None:
        place = self.place(op)
        with self._each_element(op.args[0]) as (row, column, index):
            value = self.read_item(self._arrays[op.args[0]], index).value
            self.writer.store(op.memory, *self.subscripts(op, place, row, column), value, guard=op.detail)

    def cast(self, target: Value, source: Value) -> None:
        with self._each_element(target) as (_, _, index):
            value = self.read_item(self._arrays[source], index).cast(ops.matrix_type(target).item)
            self.write_item(self._arrays[target], index, value)

    def _vectors(self, matrix: Value, lanes: int) -> Value:
        item = t.Vector(_held_as(ops.matrix_type(matrix)), lanes)
        return self.writer.op(ops.View, self._arrays[matrix], ty=t.Slice(item, t.Space.SHARED, True))

    def multiply(self, d: Value, a: Value, b: Value, c: Value) -> None:
        writer, ty, depth = self.writer, ops.matrix_type(d), ops.matrix_type(a).columns
        element = _held_as(ops.matrix_type(a))
        register = max(self.context.options.properties.hardware.load_width // element.bits, 2)
        lanes = min(ty.columns, 2 * register)
        height, across = min(_SUM_REGISTERS * register // lanes, 8), ty.columns // lanes
        results, rights, addends = (self._vectors(matrix, lanes) for matrix in (d, b, c))
        with (
            writer.if_(writer.op(ops.PlaneElect)),
            writer.for_(0, ty.rows, height) as top,
            writer.for_(across) as left,
        ):
            rows = [self.term(top) + row for row in range(height)]
            places = [self._start(d, lanes) + row * across + self.term(left) for row in rows]
            sums = [self.read_item(addends, place).cast(element).var() for place in places]
            with writer.for_(depth) as k:
                right = self.read_item(
                    rights, self._start(b, lanes) + self.term(k) * across + self.term(left)
                )
                for row, total in zip(rows, sums, strict=True):
                    factor = self.read_item(self._arrays[a], self._start(a) + row * depth + self.term(k))
                    total.set(factor.apply(ops.Splat, ty=right.ty).fma(right, total.get()))
            for place, total in zip(places, sums, strict=True):
                self.write_item(results, place, total.get())
        writer.emit(ops.SyncPlane)


def _held_as(matrix: t.Matrix) -> t.Element:
    """A factor is converted once, as it is loaded, to the type that its products are summed in."""
    if matrix.use is t.Word.ACC or matrix.item is t.F64:
        return matrix.item
    return t.F32 if matrix.item.is_float else t.I32
