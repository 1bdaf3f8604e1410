"""Matrices, as `lower-matrices` leaves them: 8 by 8 floats, and accesses to whole rows or whole columns."""

from cubec import types as t
from cubec.codegen.msl.memory import MslMemory
from cubec.codegen.msl.values import Expression, MslType
from cubec.ir import ops
from cubec.ir.core import Op

_FILLED = "make_filled_simdgroup_matrix<float, 8, 8>"


def matrix_statement(op: Op, memory: MslMemory) -> str:
    scope = memory.scope
    if isinstance(op, ops.Alloc):
        scope[op.result] = Expression(scope.name(op.result), MslType(t.F32))
        scope.line(f"simdgroup_float8x8 {scope[op.result]};")
        return f"{scope[op.result]} = {_FILLED}(0.0f);"
    if isinstance(op, ops.MatrixFill):
        return f"{scope[op.args[0]]} = {_FILLED}({scope[op.args[1]]});"
    if isinstance(op, ops.MatrixMma):
        return f"simdgroup_multiply_accumulate({', '.join(scope[arg].text for arg in op.args)});"
    assert isinstance(op, ops.MatrixAccess), f"{op.opcode} is not legal here"
    place = memory.places[op.memory]
    first = place.item([scope[subscript] for subscript in op.subscripts])
    steps = [scope[step] for step in op.steps] or place.extents.strides[-2:]
    return f"simdgroup_{'store' if op.writes else 'load'}({scope[op.args[0]]}, &{first}, {_layout(*steps)});"


def _layout(row_step: Expression, column_step: Expression) -> str:
    """One of the steps is 1, and the other is more."""
    if column_step.value == 1:
        return row_step.text
    if row_step.value == 1:
        return f"{column_step}, ulong2(0), true"
    return f"max({row_step}, {column_step}), ulong2(0), {row_step} == 1"
