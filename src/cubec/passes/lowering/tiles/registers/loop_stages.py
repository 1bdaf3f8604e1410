"""Multistage loops: each iteration starts the `copy_async`s of a later one, and waits for its own."""

from __future__ import annotations

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.literals import integer_range
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.accesses import GlobalAccess
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter, word_type
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.layouts import all_bits, blocked
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile
from cubec.passes.lowering.tiles.registers.slices import Scalars, subscripts_at
from cubec.passes.lowering.tiles.registers.streams import Streams


class LoopStages:
    def __init__(
        self, w: CubeWriter, facts: Facts, loop: ops.For, streams: Streams, stages: int, scalars: Scalars
    ) -> None:
        """Writes the first copies, ahead of the loop."""
        self._w, self._facts, self._loop, self._stages, self._scalars = w, facts, loop, stages, scalars
        loads = sorted(streams, key=lambda load: -streams[load].format.alignment)
        stage_bytes = sum(each.stage_bytes for each in streams.values())
        alignment = streams[loads[0]].format.alignment
        self._region = w.allocate(stages * stage_bytes, alignment)
        self._tiles: dict[Op, SharedTile] = {}
        start = self._region.start
        for load in loads:
            format, size = streams[load].format, streams[load].stage_bytes
            self._tiles[load] = SharedTile(
                t.element_of(load.result.ty), format, start, None, size, self._region
            )
            start += stages * size
        self._pipeline = w.op(ops.PipelineNew)
        w.touch(self._region, writes=True)
        for stage in range(stages - 1):
            self._copy(self._bound(0), stage, w.constant(stage))
        self._next = w.constant(0).var()
        self._stage = w.constant(0)
        self._has_copied = True

    def _bound(self, which: int) -> Term:
        value = self._loop.args[which]
        return self._w.term(self._scalars.get(value, value))

    def _copy(self, counter: Term, ahead: int, stage: Term) -> None:
        w, step = self._w, self._loop.literal_step(self._w.kernel.index_bits) or 0
        later, exists = counter, w.constant(True, t.BOOL)
        for _ in range(ahead):
            later += self._bound(2)
        if 0 < step * ahead < 1 << counter.bits - 1:
            exists = self._bound(1).apply(ops.SubSat, counter) > step * ahead
        place = w.loc
        for load, tile in self._tiles.items():
            assert isinstance(load, ops.TileLoad)
            w.loc = load.loc
            subscripts = subscripts_at(w, load, self._loop, self._facts, self._scalars, later.value)
            lies, size = self._facts.contiguity(load), w.size_of(tile.element)
            # After the last iteration, the copies read nothing.
            for axis, corner in enumerate(map(w.term, subscripts)):
                is_moving = corner.value is not self._scalars.get(
                    load.subscripts[axis], load.subscripts[axis]
                )
                if is_moving and corner.bits >= w.kernel.index_bits:
                    far = integer_range(corner.element, corner.bits)[1]
                    subscripts[axis] = exists.select(corner, far).value
                    break
            order = list(dict.fromkeys([*lies.along, *all_bits(load.moved)]))
            layout = blocked(order[lies.vector :], 0, w.lane_bits, w.unit_bits)
            layout = layout.of(layout.units, order)
            access = GlobalAccess(w, load, lies, layout, load.memory, subscripts)
            with w.first_copy(layout):
                target = tile._replace(stage=stage).places(w, layout.units, size << lies.vector)
                for offset, source, at in access.places(access.vector):
                    memory = w.shared(word_type(size << lies.vector) if lies.vector else tile.element)
                    w.emit(ops.CopyAsync, (self._pipeline, memory, target(offset), source, *at))
        w.loc = place
        w.emit(ops.PipelineCommit, (self._pipeline,))

    def begin_iteration(self, is_read_by_wgmma: bool) -> None:
        w = self._w
        w.emit(ops.PipelineWait, (self._pipeline,), detail=self._stages - 2)
        if is_read_by_wgmma:
            w.emit(ops.FenceAsync)
        w.needed.append(w.touch(self._region, writes=False))
        self._stage, self._has_copied = self._next.get(), False
        self._next.set(self._stage.eq(self._stages - 1).select(0, self._stage + 1))

    def copy_ahead(self) -> None:
        """Once in each iteration, to the stage that the one before has read."""
        if not self._has_copied:
            self._has_copied, stage = True, self._stage.eq(0).select(self._stages - 1, self._stage - 1)
            self._copy(self._w.term(self._scalars[self._loop.counter]), self._stages - 1, stage)

    def tile(self, load: Op) -> SharedTile:
        return self._tiles[load]._replace(stage=self._stage)

    def finish(self) -> None:
        self._w.emit(ops.PipelineWait, (self._pipeline,), detail=0)
        self._w.touch(self._region, writes=True)
        self._w.free(self._region)
