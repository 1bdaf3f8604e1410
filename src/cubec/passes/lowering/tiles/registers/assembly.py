"""Writes a whole kernel of units from a plan: its set-up, its producer and its consumers."""

from __future__ import annotations

from typing import NamedTuple

from cubec.ir import ops
from cubec.ir.core import Op, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.barriers import BarrierPlacement
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.emitter import TileEmitter
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan
from cubec.passes.lowering.tiles.registers.rings import RingPlan, StageRing
from cubec.passes.lowering.tiles.registers.slices import Scalars, copy_slice, slice_of
from cubec.passes.lowering.tiles.registers.tma_stores import TmaStores
from cubec.target.device import DeviceProperties

_REALLOCATIONS = {256: (24, 240), 512: (32, 112)}
"""For each number of consumers: the registers that the producer keeps, and those that they get."""


class StageCounts(NamedTuple):
    stages: int
    """For the loads in loops."""
    stages_outside: int = 1
    cubes: int = 1
    """That a multiprocessor should hold, if there is a producer."""
    may_defer: bool = False
    """Whether the registers have room for a result that waits to be stored."""


def assemble(
    kernel: Kernel,
    device: DeviceProperties,
    plan: LayoutPlan,
    ring_plans: list[RingPlan],
    resources: StageCounts,
) -> CubeWriter:
    w = CubeWriter(kernel, plan.units)
    if plan.products:
        # The assembler then keeps what is made of it in registers of the whole plane.
        w.plane = w.plane.apply(ops.PlaneUniform)
    rings: dict[Op, StageRing] = {}
    for each in sorted(ring_plans, key=lambda each: -each.stage_bytes):
        w.loc, alignment = each.loads[0].loc, max(plan.streams[load].format.alignment for load in each.loads)
        stages = resources.stages if each.is_in_loop else resources.stages_outside
        rings |= dict.fromkeys(each.loads, StageRing(w, each, stages, alignment))
    w.loc = kernel.loc
    stores = TmaStores(w, device.features, plan.boxes)
    emitter = TileEmitter(w, device, plan, resources.stages, rings, stores, resources.may_defer)
    if rings:
        w.emit(ops.SyncCluster if any(each.is_multicast for each in ring_plans) else ops.SyncCube)
        registers = _REALLOCATIONS.get(plan.units) if resources.cubes == 1 else None
        with w.if_((w.plane >= plan.units >> w.lane_bits).value) as roles:
            if registers:
                w.emit(ops.RegistersLower, detail=registers[0])
            with w.if_((w.plane.eq(plan.units >> w.lane_bits) & w.term(w.op(ops.PlaneElect))).value):
                _produce(w, plan, rings)
        w.block = roles.otherwise
        if registers:
            w.emit(ops.RegistersRaise, detail=registers[1])
        for ring in dict.fromkeys(rings.values()):
            ring.begin()
    emitter.run(kernel.body)
    stores.close()
    kept = BarrierPlacement(w, plan.facts, plan.cube_loop, emitter.loops.get(plan.cube_loop)).kept
    for op in kept if rings else ():  # A `sync_cube` would wait for the producer too.
        Writer.ahead_of(op, kernel.index_bits).emit(
            ops.SyncWarpgroups, detail=plan.units // ops.WARPGROUP_UNITS
        )
        op.remove()
    w.finish()
    return w


def _produce(w: CubeWriter, plan: LayoutPlan, rings: dict[Op, StageRing]) -> None:
    scalars: Scalars = {}

    def load(op: ops.TileLoad) -> None:
        box = plan.streams[op].box
        assert box
        with w.only_if(scalars[plan.conditions[op]] if op in plan.conditions else None):
            rings[op].fill(box, box.describe(w), [scalars.get(each, each) for each in op.subscripts])

    for ring in dict.fromkeys(rings.values()):
        ring.begin()
    tests = [test for op in rings if op in plan.conditions and (test := defining_op(plan.conditions[op]))]
    copy_slice(w, w.kernel.body, slice_of([*rings, *tests], plan.facts) or set(), scalars, load)
    for ring in dict.fromkeys(rings.values()):
        ring.close()
