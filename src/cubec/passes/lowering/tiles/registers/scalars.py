"""The scalar ops of a tiled kernel. Every unit computes them, and unit 0 alone has their effects."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.facts import Facts, is_global
from cubec.passes.lowering.tiles.registers.fragments import filled, scalar
from cubec.passes.lowering.tiles.registers.layouts import TileLayout
from cubec.passes.lowering.tiles.registers.shared_tiles import copy_to_shared, in_rows, read
from cubec.passes.lowering.tiles.registers.slices import Scalars, copy_op
from cubec.target.device import Features


def write_scalar_op(w: CubeWriter, features: Features, facts: Facts, op: Op, scalars: Scalars) -> None:
    is_atomic = isinstance(op, ops.AtomicAccess)
    if isinstance(op, ops.Fence) or (is_atomic and facts.talks_to_other_cubes):
        w.touch(None, writes=True)
    elif isinstance(op, ops.Access) and is_global(op):
        w.touch(op.memory, op.writes, op)
    if is_atomic and op.is_used:
        old = w.var(Literal(op.result.ty, 0))
        with w.first_copy():
            w.store(old, copy_op(w, op, scalars).result)
        everywhere = TileLayout((None,) * w.unit_bits, ())
        tile = copy_to_shared(w, features, filled(everywhere, w.load(old)), in_rows([], 1))
        w.touch(tile.region, writes=False)
        scalars[op.result] = w.op(ops.AssumeUniform, scalar(w, read(w, features, tile, everywhere).held[0]))
    elif is_atomic or isinstance(op, ops.Print) or (isinstance(op, ops.Store) and is_global(op)):
        with w.first_copy():
            copy_op(w, op, scalars)
    else:
        copy = copy_op(w, op, scalars)
        if isinstance(op, ops.Load) and op.subscripts and op.container.space is t.Space.LOCAL:
            scalars[op.result] = w.op(ops.AssumeUniform, copy.result)
