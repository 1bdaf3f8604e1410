"""Matrices, as `lower-matrices` leaves them: the driver's shapes, and accesses to aligned rows or columns."""

from collections.abc import Callable

from cubec import types as t
from cubec.codegen.spirv.builder import Lane, SpirvBuilder
from cubec.codegen.spirv.memory import MemoryPiece, SpirvMemory
from cubec.codegen.spirv.module import Id
from cubec.codegen.spirv.spec import Capability, MemoryScope, StorageClass
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.target.mma import MmaConfig

_USES = {t.Word.A: 0, t.Word.B: 1, t.Word.ACC: 2}
_ROW_MAJOR, _COLUMN_MAJOR = 0, 1


class SpirvMatrices:
    def __init__(self, b: SpirvBuilder, memory: SpirvMemory) -> None:
        self._b, self._memory = b, memory
        self._variables: dict[Value, Id] = {}

    def write(self, op: Op, scalar: Callable[[Value], Lane]) -> None:
        b, matrix = self._b, op.result if op.outputs else op.args[0]
        type, element = self._type(matrix), t.element_of(ops.matrix_type(matrix).item)
        if isinstance(op, ops.MatrixAccess):
            return self._access(op, scalar)
        if isinstance(op, ops.Alloc):
            self._variables[matrix] = b.variable(StorageClass.Function, type, matrix.name)
            result = b.make("CompositeConstruct", type, b.module.constant(element, 0))
        elif isinstance(op, ops.MatrixFill):
            result = b.make("CompositeConstruct", type, b.regroup([scalar(op.args[1])], element)[0].id)
        else:
            assert isinstance(op, ops.MatrixMma), f"{op.opcode} is not legal here"
            left, right = map(ops.matrix_type, op.args[1:3])
            product = MmaConfig(left.item, right.item, element, left.rows, right.columns, left.columns)
            b.module.matrix_products.add(str(product))
            result = b.make("CooperativeMatrixMulAddKHR", type, *map(self._read, op.args[1:]))
        return b.do("Store", self._variables[matrix], result)

    def _type(self, matrix: Value) -> Id:
        b, ty = self._b, ops.matrix_type(matrix)
        element = t.element_of(ty.item)
        b.module.need(Capability.CooperativeMatrixKHR)
        b.float_bits.add(element.bits)
        shape = map(b.word, (MemoryScope.Subgroup, ty.rows, ty.columns, _USES[ty.use]))
        name = f"matrix_{ty.use}_{element}"
        return b.module.declare("TypeCooperativeMatrixKHR", b.module.type(element), *shape, name=name)

    def _read(self, matrix: Value) -> Id:
        return self._b.make("Load", self._type(matrix), self._variables[matrix])

    def _access(self, op: ops.MatrixAccess, scalar: Callable[[Value], Lane]) -> None:
        """One of the steps is the literal 1. A tensor's rows are contiguous."""
        b, memory, matrix = self._b, self._memory, op.args[0]
        array, size = memory.arrays[op.memory], t.element_of(ops.matrix_type(matrix).item).bits // 8
        steps = list(map(scalar, op.steps))
        layout = _COLUMN_MAJOR if steps and steps[0].value == 1 else _ROW_MAJOR
        piece = array.piece or MemoryPiece.of(16)
        first = memory.offset(array, list(map(scalar, op.subscripts)))
        pointer = next(memory.pointers(array, first, size, piece))
        stride = memory.scaled(steps[layout] if steps else array.extents.strides[-2], size, piece.size)
        where = b.word(layout), b.resize(stride, t.U32).id, *memory.flags(array, piece.size)
        if op.writes:
            b.do("CooperativeMatrixStoreKHR", pointer, self._read(matrix), *where)
        else:
            loaded = b.make("CooperativeMatrixLoadKHR", self._type(matrix), pointer, *where)
            b.do("Store", self._variables[matrix], loaded)
