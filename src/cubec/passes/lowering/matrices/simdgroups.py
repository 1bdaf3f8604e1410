"""Metal: the pieces of a matrix are `simdgroup_float8x8`.

Apple documents products of one element type alone, so all are f32.
"""

from functools import cached_property, reduce
from operator import or_

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.passes.lowering.matrices.pieces import InPieces, all_of, known
from cubec.target.device import DeviceProperties
from cubec.target.mma import MmaConfig

_SIDE = 8


class InSimdgroups(InPieces):
    @classmethod
    def block_of(cls, kernel: Kernel, device: DeviceProperties) -> MmaConfig:
        return MmaConfig(t.F32, t.F32, t.F32, _SIDE, _SIDE, _SIDE)

    def held_as(self, matrix: t.Matrix) -> t.Element:
        return t.F32

    @cached_property
    def _has_fence(self) -> bool:
        return any(isinstance(op, ops.Fence) for op in self.kernel.body.all_ops())

    def fits(self, op: ops.MatrixAccess) -> Term | bool:
        """Whether all the elements are aligned, in bounds, and in whole rows or whole columns."""
        matrix, space = ops.matrix_type(op.args[0]), ops.container_type(op.memory).space
        # With a fence the buffers are `coherent(device)`, and Metal's functions take no such pointer.
        if not self._is_aligned(op.memory) or (space is t.Space.GLOBAL and self._has_fence):
            return False
        tests, steps, sides = [], self.steps(op), (matrix.rows, matrix.columns)
        for (outer, inner), (lines, width) in (steps, sides), (steps[::-1], sides[::-1]):
            apart = known(outer)
            if known(inner) in (1, None) and (apart is None or apart >= _SIDE):
                is_inside = self.is_inside(op, outer, lines, width)
                test = all_of(
                    known(inner) == 1 or inner.eq(1), apart is not None or outer >= _SIDE, is_inside
                )
                if isinstance(test, bool):
                    return test
                tests.append(test)
        return bool(tests) and reduce(or_, tests)

    def _is_aligned(self, memory: Value) -> bool:
        """A slice of smaller items may start within a float."""
        while isinstance(derived := defining_op(memory), ops.Slice | ops.View):
            memory = derived.args[0]
            size = t.size_of(ops.container_type(memory).item, self.kernel.index_bits)
            if isinstance(derived, ops.Slice) and size < t.F32.bits // 8:
                return False
        return True
