"""For a target with matrices of one shape, whose layout is hidden: a matrix is a grid of such pieces.

Whatever the target's own loads and stores cannot do passes through the plane's own part of shared memory. A
matrix that takes no part in a product is plain vars, with its elements dealt out to the lanes.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import reduce
from operator import and_

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.options import Mode
from cubec.passes.context import Context
from cubec.passes.lowering.matrices.base import Corner, MatrixLowering
from cubec.target.device import DeviceProperties
from cubec.target.mma import MmaConfig

_INBOUNDS = ops.Guard.INBOUNDS


def staging_words(block: MmaConfig) -> int:
    """Of 32 bits, for each plane."""
    return max(block.m * block.n, max(block.m, block.n) * block.k * t.element_of(block.a_type).bits // 32)


def piece_shape(block: MmaConfig, matrix: t.Matrix) -> tuple[int, int]:
    m, n, k = block.m, block.n, block.k
    return {t.Word.A: (m, k), t.Word.B: (k, n), t.Word.ACC: (m, n)}[matrix.use]


class InPieces(MatrixLowering):
    keeps_matrices = True

    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__(kernel, context)
        products = [op for op in kernel.body.all_ops() if isinstance(op, ops.MatrixMma)]
        self._multiplied = {arg for op in products for arg in op.args}
        self._block = self.block_of(kernel, context.options.properties)
        self._pieces: dict[Value, dict[Corner, Value]] = {}
        self._vars: dict[Value, dict[Corner, list[Value]]] = {}
        for ty in self.shared_arrays(kernel, context.options.properties):
            self._staging = self.allocate_at_top(ty, "staging")

    @classmethod
    @abstractmethod
    def block_of(cls, kernel: Kernel, device: DeviceProperties) -> MmaConfig:
        """The product whose operands have the shapes of the pieces."""

    @abstractmethod
    def held_as(self, matrix: t.Matrix) -> t.Element:
        """The element of its pieces."""

    @abstractmethod
    def fits(self, op: ops.MatrixAccess) -> Term | bool:
        """Whether the target's own load or store can do it."""

    @classmethod
    def shared_arrays(cls, kernel: Kernel, device: DeviceProperties) -> list[t.Array]:
        if not any(isinstance(op, ops.MatrixMma) for op in kernel.body.all_ops()):
            return []
        return [
            t.Array(t.Space.SHARED, t.F32, cls.planes(kernel) * staging_words(cls.block_of(kernel, device)))
        ]

    def piece_type(self, matrix: Value) -> t.Matrix:
        ty = ops.matrix_type(matrix)
        return t.Matrix(self.held_as(ty), *piece_shape(self._block, ty), ty.use)

    def _corners(self, matrix: Value) -> Iterator[Corner]:
        ty, piece = ops.matrix_type(matrix), self.piece_type(matrix)
        tops, lefts = range(0, ty.rows, piece.rows), range(0, ty.columns, piece.columns)
        return ((top, left) for top in tops for left in lefts)

    def _shares(self, matrix: Value) -> range:
        """Each unit handles the elements of a piece that lie this far past its lane."""
        piece = self.piece_type(matrix)
        return range(0, piece.rows * piece.columns, self.kernel.plane_dim)

    def allocate(self, matrix: Value) -> None:
        if matrix not in self._multiplied:
            item = ops.matrix_type(matrix).item
            self._vars[matrix] = {
                corner: [self.writer.var(0, item, matrix.name) for _ in self._shares(matrix)]
                for corner in self._corners(matrix)
            }
            return
        ty = self.piece_type(matrix)
        self._pieces[matrix] = {each: self.writer.op(ops.Alloc, ty=ty) for each in self._corners(matrix)}
        for piece in self._pieces[matrix].values():
            piece.name = matrix.name

    def fill(self, matrix: Value, value: Term) -> None:
        for corner in self._corners(matrix):
            if matrix in self._pieces:
                held = value.cast(self.held_as(ops.matrix_type(matrix)))
                self.writer.emit(ops.MatrixFill, (self._pieces[matrix][corner], held.value))
            else:
                self._write(matrix, corner, [value for _ in self._shares(matrix)])

    def multiply(self, d: Value, a: Value, b: Value, c: Value) -> None:
        for (top, left), piece in self._pieces[d].items():
            total = self._pieces[c][top, left]
            for k in range(0, ops.matrix_type(a).columns, self._block.k):
                factors = self._pieces[a][top, k], self._pieces[b][k, left]
                self.writer.emit(ops.MatrixMma, (piece, *factors, total))
                total = piece

    def cast(self, target: Value, source: Value) -> None:
        element = ops.matrix_type(target).item
        for corner in self._corners(target):
            self._write(target, corner, [each.cast(element) for each in self._read(source, corner)])

    def _own_elements(self, matrix: Value) -> list[Term]:
        lane = self.lane()
        return [lane + share for share in self._shares(matrix)]

    def _staged(self, matrix: Value) -> tuple[Value, Term]:
        """The staging array as the elements of its pieces, and where the plane's part starts."""
        writer, memory, element = self.writer, self._staging, self.held_as(ops.matrix_type(matrix))
        if element is not t.F32:
            memory = writer.op(ops.View, memory, ty=t.Slice(element, t.Space.SHARED, True))
        return memory, self.term(writer.op(ops.PlanePos)) * (staging_words(self._block) * 32 // element.bits)

    def _read(self, matrix: Value, corner: Corner) -> list[Term]:
        """This unit's elements of a piece."""
        writer = self.writer
        if matrix in self._vars:
            return [Term(writer, writer.load(var)) for var in self._vars[matrix][corner]]
        (memory, start), piece = self._staged(matrix), self._pieces[matrix][corner]
        writer.emit(
            ops.MatrixStore,
            (piece, memory, start.value, self.piece_type(matrix).columns, 1),
            detail=_INBOUNDS,
        )
        writer.emit(ops.SyncPlane)
        staged = [writer.load(memory, (start + x).value, guard=_INBOUNDS) for x in self._own_elements(matrix)]
        writer.emit(ops.SyncPlane)
        return [Term(writer, each).cast(ops.matrix_type(matrix).item) for each in staged]

    def _write(self, matrix: Value, corner: Corner, elements: list[Term]) -> None:
        writer = self.writer
        if matrix in self._vars:
            for var, element in zip(self._vars[matrix][corner], elements, strict=True):
                writer.store(var, element.value)
            return
        (memory, start), piece, ty = (
            self._staged(matrix),
            self._pieces[matrix][corner],
            self.piece_type(matrix),
        )
        for place, element in zip(self._own_elements(matrix), elements, strict=True):
            writer.store(memory, (start + place).value, element.cast(ty.item).value, guard=_INBOUNDS)
        writer.emit(ops.SyncPlane)
        writer.emit(ops.MatrixLoad, (piece, memory, start.value, ty.columns, 1), detail=_INBOUNDS)
        writer.emit(ops.SyncPlane)

    def load(self, op: ops.MatrixAccess) -> None:
        matrix = ops.matrix_type(op.args[0])
        fits = op.args[0] in self._pieces and matrix.item is self.held_as(matrix) and self.fits(op)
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
        width = self.piece_type(matrix).columns
        positions = [(each // width, each % width) for each in self._own_elements(matrix)]
        for top, left in self._corners(matrix):
            places = [self.subscripts(op, place, row + top, column + left) for row, column in positions]
            if op.writes:
                for subscripts, element in zip(places, self._read(matrix, (top, left)), strict=True):
                    writer.store(op.memory, *subscripts, element.value, guard=op.detail)
            else:
                loaded = [writer.load(op.memory, *subscripts, guard=op.detail) for subscripts in places]
                self._write(matrix, (top, left), [Term(writer, each) for each in loaded])

    def steps(self, op: ops.MatrixAccess) -> list[Term]:
        return [self.term(step) for step in op.steps] or self._tensor_axes(op, ops.Stride)[-2:]

    def is_inside(self, op: ops.MatrixAccess, step: Term, lines: int, width: int) -> Term | bool:
        """Whether so many lines of contiguous elements, `step` apart, are in bounds."""
        if not op.steps:
            return self._is_inside_tensor(op)
        if isinstance(step.value, Literal) and self._is_promised(op, step.value.value):
            return True
        room = self.term(self.writer.op(ops.Len, op.memory)).apply(ops.SubSat, self.term(op.subscripts[0]))
        return (room >= width) & (step <= (room - width) // (lines - 1))

    def _is_promised(self, op: ops.MatrixAccess, step: int) -> bool:
        """Whether it may be taken to be in bounds, with no subscript that wraps round to get there."""
        unchecked = op.detail is ops.Guard.MODE and self.context.options.mode is Mode.UNCHECKED
        is_shared = ops.container_type(op.memory).space is t.Space.SHARED
        small = step < self.context.options.properties.hardware.max_shared_memory_size
        return (unchecked or op.detail is _INBOUNDS) and is_shared and small

    def _is_inside_tensor(self, op: ops.MatrixAccess) -> Term:
        matrix = ops.matrix_type(op.args[0])
        extents = [*(1 for _ in op.subscripts[2:]), matrix.rows, matrix.columns]
        axes = zip(self._tensor_axes(op, ops.Shape), self.place(op), extents, strict=True)
        return reduce(and_, (shape.apply(ops.SubSat, start) >= extent for shape, start, extent in axes))

    def _tensor_axes(self, op: ops.MatrixAccess, kind: type[ops.TensorAxis]) -> list[Term]:
        return [self.term(self.writer.op(kind, op.memory, detail=axis)) for axis in range(len(op.subscripts))]


def known(term: Term) -> int | None:
    return term.value.value if isinstance(term.value, Literal) else None


def all_of(*tests: Term | bool) -> Term | bool:
    terms = [test for test in tests if isinstance(test, Term)]
    return all(test is not False for test in tests) and (reduce(and_, terms) if terms else True)
