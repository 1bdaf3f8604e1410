"""Warp specialisation: one unit, the producer, fills rings of stages by TMA while the others compute."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.terms import Term, Variable
from cubec.passes.lowering.tiles.registers.boxes import TensorBox
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.layouts import combinations
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile
from cubec.passes.lowering.tiles.registers.streams import Streams
from cubec.passes.lowering.tiles.registers.uses import last_statement, loops_around, products_of

CLUSTER = 2
"""The cubes that share a multicast."""
LEAST_MULTICAST_BYTES = 4096


class RingPlan(NamedTuple):
    loads: list[Op]
    """They take its stages in turn."""
    stage_bytes: int
    is_in_loop: bool
    is_multicast: bool


def plan_rings(
    all_ops: list[Op],
    streams: Streams,
    multicast: Collection[Op],
    cube_loop: Op | None,
    delayed: Collection[Op],
) -> list[RingPlan]:
    """Loads share a ring if their tiles are of one size, and come in different loops.

    A `delayed` load that follows its loop counts as within it.
    """
    place = {op: number for number, op in enumerate(all_ops)}
    rings: list[RingPlan] = []
    ends: dict[Op, int] = {}
    for load in sorted(streams, key=place.__getitem__):
        is_in_loop = bool(loops_around(load, cube_loop)) or load in delayed
        own = RingPlan([], streams[load].stage_bytes, is_in_loop, load in multicast)
        # Two loads of one iteration would only halve the ring, unless the loop is unrolled and has many.
        free = [each for each in rings if each[1:] == own[1:] and ends[each.loads[-1]] < place[load]]
        apart = [
            each for each in free if each.loads[-1].block is not load.block or each.loads[-1].loc == load.loc
        ]
        if not apart:
            rings.append(own)
        (apart or [own])[0].loads.append(load)
        ends[load] = place[last_statement(load, products_of(load.result)).all_ops()[-1]]
    return rings


class BarrierSet:
    def __init__(self, w: CubeWriter, count: int, arrivals: int, name: str) -> None:
        """A sync must follow."""
        self._w = w
        self.memory = w.op(ops.Alloc, ty=t.Array(t.Space.SHARED, t.BARRIER, count))
        self.memory.name = name
        w.barrier_sets += 1  # Each takes a fence, so they go to different planes.
        with w.if_((w.plane.eq(w.barrier_sets % (w.units >> w.lane_bits)) & (w.lane < count)).value):
            w.emit(ops.BarrierInit, (self.memory, w.lane.value, arrivals))

    def wait(self, which: Term, phase: Term) -> None:
        self._w.emit(ops.BarrierWaitParity, (self.memory, which.value, phase.value))

    def arrive(self, which: Term) -> None:
        """Once for the plane."""
        with self._w.if_(self._w.lane.eq(0).value):
            self._w.emit(ops.BarrierArrive, (self.memory, which.value))


class StageRing:
    def __init__(self, w: CubeWriter, plan: RingPlan, stages: int, alignment: int) -> None:
        self._w, self.plan, self.stages = w, plan, stages
        self._cubes, name = CLUSTER if plan.is_multicast else 1, plan.loads[0].args[0].name
        self._start = w.allocate(stages * plan.stage_bytes, alignment).start
        self._full = BarrierSet(w, stages, 1, f"{name}_full")
        self._empty = BarrierSet(w, stages, (w.units >> w.lane_bits) * self._cubes, f"{name}_empty")
        self._stage: Variable
        self._phase: Variable

    def begin(self) -> None:
        """The producer and the consumers each count for themselves."""
        self._stage, self._phase = self._w.constant(0).var(), self._w.constant(0, t.U32).var()

    def _advance(self) -> tuple[Term, Term]:
        stage, phase = self._stage.get() if self.stages > 1 else self._w.constant(0), self._phase.get()
        is_last = stage.eq(self.stages - 1)
        self._stage.set(is_last.select(0, stage + 1))
        self._phase.set(phase ^ is_last.cast(t.U32))
        return stage, phase

    def _tile(self, box: TensorBox, stage: Term) -> SharedTile:
        return SharedTile(box.op.moved.element, box.format, self._start, stage, self.plan.stage_bytes)

    def fill(self, box: TensorBox, tensor_map: Value, subscripts: list[Value]) -> None:
        w, (stage, phase) = self._w, self._advance()
        tile, corner, size = (
            self._tile(box, stage),
            box.corner(w, subscripts),
            w.size_of(box.op.moved.element),
        )
        self._empty.wait(stage, phase ^ 1)
        w.emit(ops.BarrierArriveExpect, (self._full.memory, stage.value, w.size_of(box.op.moved)))
        start, outer = tile.origin(w, size), box.format.order()[len(box.bits) :]
        if self.plan.is_multicast:
            # Each cube of the cluster brings one half for both.
            half, rank = 1 << outer.pop(), w.term(w.op(ops.CubePos.axes[0])) % CLUSTER
            start += rank * (box.format.unswizzled(half) // size)
            corner = [x + rank.cast(t.I32) * by for x, by in zip(corner, box.distances(half), strict=True)]
        for position in combinations(outer):
            target = w.shared(tile.element), (start + box.format.unswizzled(position) // size).value
            place = [(x + by).value for x, by in zip(corner, box.distances(position), strict=True)]
            operands = (*target, tensor_map, *place, self._full.memory, stage.value)
            if self.plan.is_multicast:
                w.emit(ops.TmaMulticast, (*operands, (1 << CLUSTER) - 1))
            else:
                w.emit(ops.TmaLoad, operands)

    def close(self) -> None:
        """A cube must not end while its neighbour may still arrive at its barriers."""
        if self.plan.is_multicast:
            with self._w.for_(self.stages, ty=t.INDEX):
                stage, phase = self._advance()
                self._empty.wait(stage, phase ^ 1)

    def wait(self, box: TensorBox, condition: Value | None) -> SharedTile:
        stage = self._stage.get() if self.stages > 1 else self._w.constant(0)
        with self._w.only_if(condition):
            self._full.wait(*self._advance())
        return self._tile(box, stage)

    def release(self, stage: Term) -> None:
        w = self._w
        if not self.plan.is_multicast:
            return self._empty.arrive(stage)
        with w.if_((w.lane < CLUSTER).value):
            w.emit(ops.BarrierArriveAt, (self._empty.memory, stage.value, w.lane.cast(t.U32).value))
        return None
