"""On a CPU, tiles are arrays in the cache, and their ops are vector loops.

A cube becomes one plane, whose units are the lanes of a vector register. Its shared memory holds the tiles.
"""

from dataclasses import replace

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.checks.tiles import has_tiles
from cubec.passes.context import Context
from cubec.passes.lowering.tiles.loops.copies import copy_to_array, map_to_arrays, store_to_memory
from cubec.passes.lowering.tiles.loops.elements import TileElements
from cubec.passes.lowering.tiles.loops.fusion import FusionPlan, is_var_access
from cubec.passes.lowering.tiles.loops.layouts import ArrayLayouts
from cubec.passes.lowering.tiles.loops.machine import vector_unit
from cubec.passes.lowering.tiles.loops.matmul import multiply
from cubec.passes.lowering.tiles.loops.nests import NestWriter
from cubec.passes.lowering.tiles.loops.reductions import reduce_tile, scan_tile


def lower(kernel: Kernel, context: Context) -> None:
    if not any(map(has_tiles, kernel.body.all_ops())):
        return
    machine = vector_unit(context.options.properties)
    layouts = ArrayLayouts(kernel, machine, context)
    plan = FusionPlan(kernel, layouts, context)
    writer = NestWriter(kernel, machine.lanes)
    tiles = TileElements(writer, layouts, plan)
    for op in plan.ops:
        writer.block, writer.before, writer.loc = op.block, op, op.loc
        if has_tiles(op):
            tiles.storage.now = plan.times[op]
            _lower_op(op, tiles)
        else:
            _run_once(op, writer)
    for op in filter(has_tiles, plan.ops[::-1]):
        op.remove()
    tiles.storage.check_size(context)
    kernel.settings = replace(kernel.settings, cube_dim=(machine.lanes,), plane_dim=machine.lanes)


def _lower_op(op: Op, tiles: TileElements) -> None:
    if isinstance(op, ops.TileAccess) and not op.is_indexed:
        tiles.locate(op)
    if is_var_access(op) and isinstance(op, ops.Load):
        tiles.arrays[op.result] = tiles.arrays[op.memory]
    if op not in tiles.plan.nests:
        return
    match op:
        case ops.Alloc():
            copy_to_array(op.args[0], tiles.allocate(op.result), tiles)
        case ops.Store():
            copy_to_array(op.values[0], tiles.arrays[op.memory], tiles)
        case ops.TileAccess(writes=True):
            store_to_memory(op, tiles)
        case ops.TileReduction():
            reduce_tile(op, tiles)
        case ops.TileCumsum():
            scan_tile(op, tiles)
        case ops.TileMatmul():
            multiply(op, tiles)
        case _:
            map_to_arrays(op, tiles)
    tiles.writer.sync()


def _run_once(op: Op, writer: NestWriter) -> None:
    """Every unit computes the same scalars, but what others can see must happen only once."""
    if isinstance(op, ops.Load) and op.subscripts and op.container.space is t.Space.LOCAL:
        op.replace_with(writer.uniform(writer.emit(ops.Load, op.args, detail=op.detail).result))
    is_write = isinstance(op, ops.Access) and (op.writes or op.atomic)
    if isinstance(op, ops.Print) or (is_write and ops.container_type(op.args[0]).space is t.Space.GLOBAL):
        slots: list[Value] = [writer.var(Literal(each.ty, 0)) for each in op.outputs]
        writer.sync()
        with writer.if_(writer.unit.eq(0).value):
            once = writer.insert(type(op).make(op.args, [each.ty for each in op.outputs], op.detail, op.loc))
            for slot, result in zip(slots, once.outputs, strict=True):
                writer.store(slot, result)
        writer.sync()
        op.replace_with(*(writer.uniform(writer.load(slot)) for slot in slots))
