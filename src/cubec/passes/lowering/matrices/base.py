"""The walk that the platforms share, and the place of each element of a matrix in memory."""

from abc import ABC, abstractmethod

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.context import Context
from cubec.passes.utils.evaluate import KnownValues
from cubec.target.device import DeviceProperties
from cubec.target.mma import MmaConfig

Corner = tuple[int, int]
"""The row and the column at which a piece starts."""


class MatrixLowering(ABC):
    """Each method writes what replaces one op, with `self.writer`."""

    writer: Writer
    keeps_matrices = False
    """Whether matrices stay to the end, in a form that the later passes take."""

    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.kernel = kernel
        self.context = context
        self.known = KnownValues(kernel)
        self._uniformity = Uniformity.of_gang(kernel, kernel.plane_dim)

    @classmethod
    def chosen_for(cls, kernel: Kernel, device: DeviceProperties) -> "type[MatrixLowering]":
        """This lowering, or another for a kernel that it cannot take."""
        return cls

    @classmethod
    def block_for(cls, whole: MmaConfig, device: DeviceProperties) -> MmaConfig | None:
        """The product from which to make a matmul of tiles, if that is better than `fma`s."""
        block = MmaConfig(t.F32, t.F32, whole.cd_type, 8, 8, 8)
        return block if block in device.features.cmma and min(whole[3:6]) >= 8 else None

    @classmethod
    def shared_arrays(cls, kernel: Kernel, device: DeviceProperties) -> list[t.Array]:
        """The arrays that the lowering adds, which count toward the device's limit."""
        return []

    @staticmethod
    def planes(kernel: Kernel) -> int:
        return -(-kernel.units // kernel.plane_dim)

    def run(self) -> None:
        replaced = []
        for op in self.kernel.body.all_ops():
            self.known.visit(op)
            if ops.is_matrix_alloc(op) or isinstance(op, ops.MatrixOp):
                self.writer = Writer.ahead_of(op, self.kernel.index_bits)
                self._lower(op)
                replaced.append(op)
        for op in reversed(replaced):
            op.remove()

    def _lower(self, op: Op) -> None:
        match op:
            case ops.MatrixFill():
                self.fill(op.args[0], self.term(op.args[1]))
            case ops.MatrixAccess():
                self.store(op) if op.writes else self.load(op)
            case ops.MatrixMma():
                self.multiply(*op.args)
            case ops.MatrixCast():
                self.cast(*op.args)
            case _:
                self.allocate(op.result)

    @abstractmethod
    def allocate(self, matrix: Value) -> None:
        """It holds zeros."""

    @abstractmethod
    def fill(self, matrix: Value, value: Term) -> None: ...

    @abstractmethod
    def load(self, op: ops.MatrixAccess) -> None: ...

    @abstractmethod
    def store(self, op: ops.MatrixAccess) -> None: ...

    @abstractmethod
    def multiply(self, d: Value, a: Value, b: Value, c: Value) -> None: ...

    @abstractmethod
    def cast(self, target: Value, source: Value) -> None: ...

    def allocate_at_top(self, ty: t.Array, name: str | None) -> Value:
        top = Writer.ahead_of(self.kernel.body.statements()[0], self.kernel.index_bits)
        array = top.op(ops.Alloc, ty=ty)
        array.name = name
        return array

    def read_item(self, memory: Value, index: Term) -> Term:
        """From an array of the lowering's own, and so in bounds."""
        return Term(self.writer, self.writer.load(memory, index.value, guard=ops.Guard.INBOUNDS))

    def write_item(self, memory: Value, index: Term, value: Term) -> None:
        element = t.element_of(ops.container_type(memory).item)
        self.writer.store(memory, index.value, value.cast(element).value, guard=ops.Guard.INBOUNDS)

    def term(self, value: Value) -> Term:
        return Term(self.writer, self.known.of(value) or value)

    def lane(self) -> Term:
        return Term(self.writer, self.writer.op(ops.UnitPosPlane))

    def agreed(self, op: ops.MatrixAccess, test: Term) -> Value:
        """A test of the op's operands, in a form that shows that it does not split the plane."""
        return (test.apply(ops.PlaneAll) if any(map(self._uniformity.varies, op.args)) else test).value

    def place(self, op: ops.MatrixAccess) -> list[Term]:
        """The subscripts, and then the steps."""
        return [self.term(arg) for arg in (*op.subscripts, *op.steps)]

    @staticmethod
    def subscripts(
        op: ops.MatrixAccess, place: list[Term], row: Term | int, column: Term | int
    ) -> list[Value]:
        """The subscripts of one element."""
        if op.steps:
            start, row_step, column_step = place
            return [(start + row_step * row + column_step * column).value]
        return [each.value for each in (*place[:-2], place[-2] + row, place[-1] + column)]
