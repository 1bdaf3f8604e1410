"""Puts positions in their simplest form: along x alone in a flat launch, and absolute where written out."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.context import Context


def simplify_positions(kernel: Kernel, context: Context) -> None:
    flat = [ops.CubePos, ops.CubeCount, *[ops.AbsolutePos] * (kernel.cube_dim[0] == kernel.units)]
    for op in kernel.body.all_ops():
        simpler: type[Op] | None = None
        if isinstance(op, ops.Topology) and type(op) in flat and context.launch.is_flat():
            simpler = op.axes[0]
        elif isinstance(op, ops.Add):
            simpler = _absolute(op.args[0], op.args[1], kernel) or _absolute(op.args[1], op.args[0], kernel)
        if simpler:
            writer = Writer.ahead_of(op, kernel.index_bits)
            op.replace_with(writer.cast(writer.op(simpler), op.result.ty))


def _absolute(start: Value, offset: Value, kernel: Kernel) -> type[Op] | None:
    """For `cube_pos_x * cube_dim_x + unit_pos_x`."""
    product, unit = defining_op(start), _position(offset)
    if not (isinstance(product, ops.Mul) and isinstance(unit, ops.UnitPos)):
        return None
    axis = 0 if unit.axis is None and kernel.cube_dim[0] == kernel.units else unit.axis
    cube, size = product.args[::-1] if isinstance(product.args[0], Literal) else product.args
    if axis is None or type(_position(cube)) is not ops.CubePos.axes[axis]:
        return None
    return (
        ops.AbsolutePos.axes[axis]
        if isinstance(size, Literal) and size.value == kernel.cube_dim[axis]
        else None
    )


def _position(value: Value) -> Op | None:
    """Through a cast to 64 bits, as MLIR's ids have. A launch's positions fit an index, so no sum differs."""
    op = defining_op(value)
    return defining_op(op.args[0]) if isinstance(op, ops.Cast) and value.ty in (t.I64, t.U64) else op
