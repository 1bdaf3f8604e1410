"""For hardware with no matrices: a matrix is blocks of 8 by 8, whose elements are dealt out to the lanes.

To multiply, a plane passes one block of each factor at a time through its own part of shared memory.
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

_SIDE = 8
_BLOCK = _SIDE * _SIDE


class InLocalArrays(MatrixLowering):
    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__(kernel, context)
        self._arrays: dict[Value, Value] = {}
        self._share = _BLOCK // kernel.plane_dim
        """The elements that a unit has of each block."""
        for ty in InLocalArrays.shared_arrays(kernel, context.options.properties):
            self._staging = self.allocate_at_top(ty, "staging")

    @classmethod
    def shared_arrays(cls, kernel: Kernel, device: DeviceProperties) -> list[t.Array]:
        multiplies = any(isinstance(op, ops.MatrixMma) for op in kernel.body.all_ops())
        return [t.Array(t.Space.SHARED, t.F32, cls.planes(kernel) * 2 * _BLOCK)] * multiplies

    def allocate(self, matrix: Value) -> None:
        ty = ops.matrix_type(matrix)
        length = ty.rows * ty.columns // self.kernel.plane_dim
        self._arrays[matrix] = self.writer.op(ops.Alloc, ty=t.Array(t.Space.LOCAL, ty.item, length))
        self._arrays[matrix].name = matrix.name
        self.fill(matrix, Term(self.writer, self.writer.literal(0, ty.item)))

    @contextmanager
    def _each_element(self, matrix: Value) -> Iterator[tuple[Term, Term, Term]]:
        """Gives the row, the column and the place in the unit's array."""
        ty, width = ops.matrix_type(matrix), self.kernel.plane_dim
        with self.writer.for_(ty.rows * ty.columns // width) as counter:
            place = self.term(counter)
            block, within = place // self._share, place % self._share * width + self.lane()
            across = ty.columns // _SIDE
            yield block // across * _SIDE + within // _SIDE, block % across * _SIDE + within % _SIDE, place

    def fill(self, matrix: Value, value: Term) -> None:
        with self._each_element(matrix) as (_, _, place):
            self.write_item(self._arrays[matrix], place, value)

    def load(self, op: ops.MatrixAccess) -> None:
        start = self.place(op)
        with self._each_element(op.args[0]) as (row, column, place):
            x = self.writer.load(op.memory, *self.subscripts(op, start, row, column), guard=op.detail)
            self.write_item(self._arrays[op.args[0]], place, self.term(x))

    def store(self, op: ops.MatrixAccess) -> None:
        start = self.place(op)
        with self._each_element(op.args[0]) as (row, column, place):
            x = self.read_item(self._arrays[op.args[0]], place)
            self.writer.store(op.memory, *self.subscripts(op, start, row, column), x.value, guard=op.detail)

    def cast(self, target: Value, source: Value) -> None:
        with self._each_element(target) as (_, _, place):
            self.write_item(self._arrays[target], place, self.read_item(self._arrays[source], place))

    def multiply(self, d: Value, a: Value, b: Value, c: Value) -> None:
        writer, ty, share = self.writer, ops.matrix_type(d), range(self._share)
        across, steps = ty.columns // _SIDE, ops.matrix_type(a).columns // _SIDE
        lefts = self.term(writer.op(ops.PlanePos)) * (2 * _BLOCK)
        rights, own = lefts + _BLOCK, [self.lane() + number * self.kernel.plane_dim for number in share]

        def places(block: Term) -> list[Term]:
            return [block * self._share + number for number in share]

        with writer.for_(ty.rows // _SIDE * across) as counter:
            block = self.term(counter)
            sums = [self.read_item(self._arrays[c], place).cast(t.F32).var() for place in places(block)]
            with writer.for_(steps) as step:
                k = self.term(step)
                for factor, start, its in (
                    (a, lefts, block // across * steps + k),
                    (b, rights, k * across + block % across),
                ):
                    for within, place in zip(own, places(its), strict=True):
                        self.write_item(
                            self._staging, start + within, self.read_item(self._arrays[factor], place)
                        )
                writer.emit(ops.SyncPlane)
                with writer.for_(_SIDE) as depth:
                    for within, total in zip(own, sums, strict=True):
                        left = self.read_item(
                            self._staging, lefts + within - within % _SIDE + self.term(depth)
                        )
                        right = self.read_item(
                            self._staging, rights + self.term(depth) * _SIDE + within % _SIDE
                        )
                        total.set(left.fma(right, total.get()))
                writer.emit(ops.SyncPlane)
            for place, total in zip(places(block), sums, strict=True):
                self.write_item(self._arrays[d], place, total.get())
