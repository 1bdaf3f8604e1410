"""Metal: a matrix is a grid of 8 by 8 pieces, which are `simdgroup_float8x8` if it takes part in a product.

Apple documents products of one element type alone, and no way to reach an element of such a piece. So all are
f32, and whatever `simdgroup_load` and `simdgroup_store` cannot do passes through the plane's own 64 floats of
shared memory. Any other matrix is plain vars, two to a piece in each unit.
"""

from collections.abc import Iterator
from functools import reduce
from operator import and_, or_

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.options import Mode
from cubec.passes.context import Context
from cubec.passes.lowering.matrices.base import Corner, MatrixLowering
from cubec.target.device import DeviceProperties

_SIDE = 8
_ELEMENTS = _SIDE * _SIDE
_INBOUNDS = ops.Guard.INBOUNDS


class InSimdgroups(MatrixLowering):
    keeps_matrices = True

    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__(kernel, context)
        all_ops = kernel.body.all_ops()
        self._has_fence = any(isinstance(op, ops.Fence) for op in all_ops)
        self._multiplied = {arg for op in all_ops if isinstance(op, ops.MatrixMma) for arg in op.args}
        self._pieces: dict[Value, dict[Corner, Value]] = {}
        self._vars: dict[Value, dict[Corner, list[Value]]] = {}
        self._shares = range(0, _ELEMENTS, kernel.plane_dim)
        """Each unit handles the elements of a piece that lie this far past its lane."""
        if self._multiplied:
            top = Writer.ahead_of(kernel.body.statements()[0], kernel.index_bits)
            self._staging = top.op(ops.Alloc, ty=self.shared_arrays(kernel, context.options.properties)[0])
            self._staging.name = "staging"
            self._own_part = (Term(top, top.op(ops.PlanePos)) * _ELEMENTS).value

    @classmethod
    def shared_arrays(cls, kernel: Kernel, device: DeviceProperties) -> list[t.Array]:
        multiplies = any(isinstance(op, ops.MatrixMma) for op in kernel.body.all_ops())
        return [t.Array(t.Space.SHARED, t.F32, cls.planes(kernel) * _ELEMENTS)] * multiplies

    def allocate(self, matrix: Value) -> None:
        ty = ops.matrix_type(matrix)
        if matrix not in self._multiplied:
            self._vars[matrix] = {
                corner: [self.writer.var(0, ty.item, matrix.name) for _ in self._shares]
                for corner in _corners(matrix)
            }
            return
        piece_type = t.Matrix(t.F32, _SIDE, _SIDE, ty.use)
        self._pieces[matrix] = {each: self.writer.op(ops.Alloc, ty=piece_type) for each in _corners(matrix)}
        for piece in self._pieces[matrix].values():
            piece.name = matrix.name

    def fill(self, matrix: Value, value: Term) -> None:
        for corner in _corners(matrix):
            if matrix in self._pieces:
                self.writer.emit(ops.MatrixFill, (self._pieces[matrix][corner], value.cast(t.F32).value))
            else:
                self._write(matrix, corner, [value for _ in self._shares])

    def multiply(self, d: Value, a: Value, b: Value, c: Value) -> None:
        for (top, left), piece in self._pieces[d].items():
            total = self._pieces[c][top, left]
            for k in range(0, ops.matrix_type(a).columns, _SIDE):
                factors = self._pieces[a][top, k], self._pieces[b][k, left]
                self.writer.emit(ops.MatrixMma, (piece, *factors, total))
                total = piece

    def cast(self, target: Value, source: Value) -> None:
        element = ops.matrix_type(target).item
        for corner in _corners(target):
            self._write(target, corner, [each.cast(element) for each in self._read(source, corner)])

    def _own_elements(self) -> list[Term]:
        lane = self.lane()
        return [lane + share for share in self._shares]

    def _staged_places(self) -> list[Value]:
        return [(self.term(self._own_part) + each).value for each in self._own_elements()]

    def _move_staged(self, kind: type[ops.MatrixAccess], piece: Value) -> None:
        self.writer.emit(kind, (piece, self._staging, self._own_part, _SIDE, 1), detail=_INBOUNDS)

    def _read(self, matrix: Value, corner: Corner) -> list[Term]:
        """This unit's elements of a piece."""
        writer = self.writer
        if matrix in self._vars:
            return [Term(writer, writer.load(var)) for var in self._vars[matrix][corner]]
        self._move_staged(ops.MatrixStore, self._pieces[matrix][corner])
        writer.emit(ops.SyncPlane)
        staged = [writer.load(self._staging, place, guard=_INBOUNDS) for place in self._staged_places()]
        writer.emit(ops.SyncPlane)
        return [Term(writer, each).cast(ops.matrix_type(matrix).item) for each in staged]

    def _write(self, matrix: Value, corner: Corner, elements: list[Term]) -> None:
        writer = self.writer
        if matrix in self._vars:
            for var, element in zip(self._vars[matrix][corner], elements, strict=True):
                writer.store(var, element.value)
            return
        for place, element in zip(self._staged_places(), elements, strict=True):
            writer.store(self._staging, place, element.cast(t.F32).value, guard=_INBOUNDS)
        writer.emit(ops.SyncPlane)
        self._move_staged(ops.MatrixLoad, self._pieces[matrix][corner])
        writer.emit(ops.SyncPlane)

    def load(self, op: ops.MatrixAccess) -> None:
        fits = self._fits(op)
        if isinstance(fits, bool):
            return self._access_pieces(op) if fits else self._access_elements(op)
        with self.writer.if_(self.agreed(op, fits)) as branch:
            self._access_pieces(op)
        with self.writer.else_(branch):
            return self._access_elements(op)

    store = load

    def _access_pieces(self, op: ops.MatrixAccess) -> None:
        place = self.place(op)
        steps = [self.term(step).value for step in op.steps]
        for (top, left), piece in self._pieces[op.args[0]].items():
            operands = (piece, op.memory, *self.subscripts(op, place, top, left), *steps)
            self.writer.emit(type(op), operands, detail=_INBOUNDS)

    def _access_elements(self, op: ops.MatrixAccess) -> None:
        writer, matrix, place = self.writer, op.args[0], self.place(op)
        positions = [(each // _SIDE, each % _SIDE) for each in self._own_elements()]
        for top, left in _corners(matrix):
            places = [self.subscripts(op, place, row + top, column + left) for row, column in positions]
            if op.writes:
                for subscripts, element in zip(places, self._read(matrix, (top, left)), strict=True):
                    writer.store(op.memory, *subscripts, element.value, guard=op.detail)
            else:
                loaded = [writer.load(op.memory, *subscripts, guard=op.detail) for subscripts in places]
                self._write(matrix, (top, left), [Term(writer, each) for each in loaded])

    def _fits(self, op: ops.MatrixAccess) -> Term | bool:
        """Whether all the elements are aligned floats, in bounds, and in whole rows or whole columns."""
        matrix, space = ops.matrix_type(op.args[0]), ops.container_type(op.memory).space
        if op.args[0] not in self._pieces or matrix.item is not t.F32 or not self._is_aligned(op.memory):
            return False
        if space is t.Space.GLOBAL and self._has_fence:
            # Its buffers are `coherent(device)`, and Metal's functions take no such pointer.
            return False
        tests, steps = [], [self.term(step) for step in op.steps] or self._tensor_axes(op, ops.Stride)[-2:]
        for (outer, inner), (lines, width) in (
            (steps, (matrix.rows, matrix.columns)),
            (steps[::-1], (matrix.columns, matrix.rows)),
        ):
            known = [step.value.value if isinstance(step.value, Literal) else None for step in (outer, inner)]
            if known[1] not in (1, None) or (known[0] is not None and known[0] < _SIDE):
                continue
            if known[0] is not None and known[1] and self._is_promised(op, known[0]):
                return True
            test = inner.eq(1) & (outer >= _SIDE)
            tests.append(test & self._has_room(op, outer, lines, width) if op.steps else test)
        if not tests:
            return False
        return reduce(or_, tests) if op.steps else reduce(or_, tests) & self._is_inside_tensor(op)

    def _is_promised(self, op: ops.MatrixAccess, step: int) -> bool:
        """Whether it may be taken to be in bounds, with no subscript that wraps round to get there."""
        unchecked = op.detail is ops.Guard.MODE and self.context.options.mode is Mode.UNCHECKED
        is_shared = ops.container_type(op.memory).space is t.Space.SHARED
        small = step < self.context.options.properties.hardware.max_shared_memory_size
        return (unchecked or op.detail is _INBOUNDS) and is_shared and small

    def _has_room(self, op: ops.MatrixAccess, step: Term, lines: int, width: int) -> Term:
        room = self.term(self.writer.op(ops.Len, op.memory)).apply(ops.SubSat, self.term(op.subscripts[0]))
        return (room >= width) & (step <= (room - width) // (lines - 1))

    def _is_inside_tensor(self, op: ops.MatrixAccess) -> Term:
        matrix = ops.matrix_type(op.args[0])
        extents = [*(1 for _ in op.subscripts[2:]), matrix.rows, matrix.columns]
        axes = zip(self._tensor_axes(op, ops.Shape), self.place(op), extents, strict=True)
        return reduce(and_, (shape.apply(ops.SubSat, start) >= extent for shape, start, extent in axes))

    def _tensor_axes(self, op: ops.MatrixAccess, kind: type[ops.TensorAxis]) -> list[Term]:
        return [self.term(self.writer.op(kind, op.memory, detail=axis)) for axis in range(len(op.subscripts))]

    def _is_aligned(self, memory: Value) -> bool:
        """A slice of smaller items may start within a float."""
        while isinstance(derived := defining_op(memory), ops.Slice | ops.View):
            memory = derived.args[0]
            size = t.size_of(ops.container_type(memory).item, self.kernel.index_bits)
            if isinstance(derived, ops.Slice) and size < t.F32.bits // 8:
                return False
        return True


def _corners(matrix: Value) -> Iterator[Corner]:
    ty = ops.matrix_type(matrix)
    return ((top, left) for top in range(0, ty.rows, _SIDE) for left in range(0, ty.columns, _SIDE))
