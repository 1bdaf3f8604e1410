"""One plane of a kernel that has barrier objects, asynchronous copies or warpgroup ops."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cubec import types as t
from cubec.diagnostics import Note
from cubec.interp import tiles
from cubec.interp.batch import CubeBatch
from cubec.interp.fibers import Fiber, run_all
from cubec.interp.machine import LaunchState, Machine
from cubec.interp.memory import FRESH_BYTE, Window
from cubec.interp.queues import Barrier, Queue, Unfenced
from cubec.interp.sanitizer.accesses import Accesses, AccessKind
from cubec.interp.sanitizer.clusters import BarrierClocks, ClusterSanitizer
from cubec.interp.sanitizer.orders import ClusterOrder
from cubec.interp.values import Mask, Values, spread
from cubec.interp.warpgroups import Warpgroup, check_together
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel

NEED_FIBERS = (
    *(ops.BarrierOp, ops.PipelineNew, ops.PipelineOp, ops.SyncCluster, ops.WgmmaTile, ops.WarpgroupOp),
    *(ops.TmaCopy, ops.TmaCommit, ops.TmaWait, ops.FenceAsync, ops.SyncWarpgroups),
)


class Cluster:
    """What its planes have in common."""

    def __init__(self, batch: CubeBatch, registers: int, launch: LaunchState) -> None:
        self.batch = batch
        self.first_registers = registers
        self.spare_registers = [0] * batch.cubes
        self.reallocations: Counter[Fiber] = Counter()
        self.unfenced = Unfenced()
        self.loads: dict[int, tuple[Op, int]] = {}
        """The op and the unit of each `tma_load` that nothing has waited for."""
        self.arrays: dict[tuple[Op, ...], Window] = {}
        self.barriers: dict[tuple[int, int], Barrier] = {}
        """By the identity of the memory, and the address in it."""
        self.syncs: Counter[tuple[Fiber, type[Op]]] = Counter()
        self.fibers: list[Fiber] = []
        self.checker: ClusterSanitizer | None = None
        if launch.sanitizer:
            assert isinstance(launch.sanitizer.order, ClusterOrder)
            self.checker = ClusterSanitizer(launch.sanitizer, launch.sanitizer.order)
        self.launch = launch

    def units_of(self, fiber: Fiber) -> Values:
        cube_end = (fiber.cube + 1) * self.batch.units_per_cube
        return np.arange(fiber.first_unit, min(fiber.first_unit + self.batch.plane_dim, cube_end))

    def run(self, kernel: Kernel, arguments: Sequence[Any]) -> None:
        batch, machines = self.batch, {}

        def run_plane(fiber: Fiber) -> None:
            machines[fiber] = machine = PlaneMachine(self, fiber)
            machine.call(kernel, arguments, np.isin(np.arange(batch.units), self.units_of(fiber)))
            machine.end()

        self.fibers = [
            Fiber(cube, cube * batch.units_per_cube + first, run_plane)
            for cube in range(batch.cubes)
            for first in range(0, batch.units_per_cube, batch.plane_dim)
        ]
        # An early arrival shows only if the plane that it frees has priority, so clusters take turns.
        if stuck := run_all(self.fibers[:: -1 if batch.first_cube // batch.cubes % 2 else 1]):
            waits = {fiber.waiting_at: fiber for fiber in reversed(stuck) if fiber.waiting_at}
            # A sync is mostly waiting for the plane whose wait is at fault.
            op = min(reversed(waits), key=lambda op: isinstance(op, ops.SyncCube))
            others = [Note("another plane waits here", other.loc) for other in waits if other is not op]
            text = f"deadlock: this {op.opcode} can never end"
            machines[waits[op]].stop(op, waits[op].first_unit, text, *others)
        for op, unit in self.loads.values():
            text = f"the cube ends during this {op.opcode}; wait for its barrier"
            machines[self.fibers[0]].stop(op, unit, text)
        check_together([machines[fiber].warpgroup for fiber in self.fibers])


class PlaneMachine(Machine):
    array_alignment = ops.SWIZZLE_PERIOD

    def __init__(self, cluster: Cluster, fiber: Fiber) -> None:
        super().__init__(cluster.batch, cluster.launch)
        self.cluster, self.fiber, self._arrays = cluster, fiber, cluster.arrays
        self._stores = Queue(self.batch.units)
        self._pipelines: list[Queue] = []
        self.warpgroup = Warpgroup(self)

    def step(self, mask: Mask) -> None:
        self.fiber.check_stop()
        super().step(mask)

    def end(self) -> None:
        for work in (*self._stores.work, *self.warpgroup.queue.work):
            family = "tma" if isinstance(work.op, ops.TmaStore) else "wgmma"
            text = f"the unit ends during this {work.op.opcode}; add {family}_commit and {family}_wait"
            self.stop(work.op, int(np.argmax(work.units)), text)

    def execute(self, op: Op, mask: Mask, operands: list[Any]) -> Any:
        if isinstance(op, ops.Access):
            self.warpgroup.check_access(op, operands[0])
        elif isinstance(op, ops.SyncCube | ops.SyncWarpgroups):
            return self._meet(op)
        elif isinstance(op, NEED_FIBERS):
            assert isinstance(op, ops.IntrinsicOp)
            self.check_spans(op, mask)
            self._check_limit(op, mask)
            if isinstance(op, ops.WgmmaTile | ops.WarpgroupOp):
                return self.warpgroup.execute(op, mask, operands)
            return self._asynchronous(op, mask, operands)
        result = super().execute(op, mask, operands)
        if isinstance(op, ops.AssumeUniform) and (checker := self.cluster.checker):
            unit = int(np.argmax(mask))
            occasion = (self.fiber.cube, op, self.calls, *self.iterations.values())
            bits = result[:, unit % result.shape[1]].tobytes()
            if (other := checker.differing_unit(occasion, unit, bits)) is not None:
                self.report_not_uniform(op, other, unit)
        if isinstance(op, ops.Stmatrix):
            self.cluster.unfenced.add(op, self.fiber, operands[0], operands[0].addresses(operands[1:2], mask))
        return result

    def in_bounds(
        self, op: Op, mask: Mask, window: Window, subscripts: list[Values], owners: Values | None = None
    ) -> Mask | None:
        inside = super().in_bounds(op, mask, window, subscripts, owners)
        stores = isinstance(op, ops.Access | ops.MatrixAccess) and op.writes
        if stores and inside is not None and ops.container_type(window.origin).space is t.Space.SHARED:
            self.cluster.unfenced.add(op, self.fiber, window, window.addresses(subscripts, inside))
        return inside

    def _check_limit(self, op: ops.IntrinsicOp, mask: Mask) -> None:
        if limit := op.limit(self.batch.cubes):
            for unit in np.flatnonzero(mask).tolist():
                if (given := self._numbers(op, limit.name, unit)[0]) not in limit.allowed:
                    self.stop(op, unit, f"{op.opcode} takes {limit}, not {given}")

    def check_fenced(self, op: Op, unit: int, window: Window, addresses: Values) -> None:
        if store := self.cluster.unfenced.among(window, addresses):
            verb = "overwrites" if isinstance(op, ops.TmaLoad) else "reads"
            text = f"{op.opcode} {verb} what the {store.opcode} wrote; add fence_async and then a sync"
            self.stop(op, unit, text, Note(f"that {store.opcode}", store.loc))

    def _meet(self, op: Op) -> None:
        kind, syncs = type(op), self.cluster.syncs
        others = [
            each for each in self.cluster.fibers if kind is ops.SyncCluster or each.cube == self.fiber.cube
        ]
        if kind is ops.SyncWarpgroups:
            others = others[: op.detail * ops.WARPGROUP_UNITS // self.batch.plane_dim]
            if self.fiber not in others:
                self.stop(
                    op, self.fiber.first_unit, f"{op.opcode} {op.detail} is reached by a later warpgroup"
                )
        syncs[self.fiber, kind] += 1
        count, checker, units_of = syncs[self.fiber, kind], self.cluster.checker, self.cluster.units_of
        sync = kind, others[0], count
        if checker:
            checker.reach_sync(sync, units_of(self.fiber))
        excuses = kind is not ops.SyncWarpgroups
        self.fiber.wait(op, lambda: all((x.ended and excuses) or syncs[x, kind] >= count for x in others))
        if checker:
            for returned in (each for each in others if syncs[each, kind] < count):
                checker.reach_sync(sync, units_of(returned))
            checker.leave_sync(sync, units_of(self.fiber))

    def _asynchronous(self, op: ops.IntrinsicOp, mask: Mask, operands: list[Any]) -> Any:
        match op:
            case ops.PipelineNew():
                self._pipelines.append(Queue(self.batch.units))
                return self._pipelines[-1]
            case ops.FenceAsync():
                self.cluster.unfenced.fence(self.fiber)
            case ops.CopyAsync():
                self._copy(op, mask, operands)
            case ops.PipelineCommit() | ops.TmaCommit():
                (operands[0] if operands else self._stores).commit(mask)
            case ops.PipelineWait() | ops.TmaWait():
                (operands[0] if operands else self._stores).wait(mask, op.detail)
            case ops.TmaCopy():
                for unit in np.flatnonzero(mask).tolist():
                    self._tma_store(op, unit) if isinstance(op, ops.TmaStore) else self._tma_load(op, unit)
            case ops.BarrierWait() | ops.BarrierWaitParity():
                self._wait(op, mask, operands[-1])
            case ops.BarrierInit():
                for unit in np.flatnonzero(mask).tolist():
                    self._init(op, unit)
                self.fiber.wait(op)
            case ops.BarrierOp():
                return self._arrive(op, mask)
        return None

    # One unit's operands

    def _numbers(self, op: ops.IntrinsicOp, name: str, unit: int) -> list[int]:
        """The operand's value, or a place's subscripts."""
        held = [self.values[value] for value in op.named(name) if t.is_value(value.ty)]
        return [int(values[0, unit % values.shape[1]]) for values in held]

    def _place(
        self, op: ops.IntrinsicOp, name: str, unit: int, cube: int | None = None
    ) -> tuple[Window, int]:
        """The address in shared memory; with `cube`, that of the same item of that cube."""
        window, (index,) = self.values[op.named(name)[0]], self._numbers(op, name, unit)
        address = int(window.start[unit % len(window.start)]) + index * window.item_bytes
        if cube is not None:
            if all(fiber.ended for fiber in self.cluster.fibers if fiber.cube == cube):
                text = f"reaches cube {cube} of the cluster, which has ended; end with sync_cluster"
                self.stop(op, unit, f"{op.opcode} {text}")
            address += (cube - self.fiber.cube) * (len(window.memory) // self.batch.cubes)
        return window, address

    def _barrier(self, op: ops.IntrinsicOp, unit: int, cube: int | None = None) -> Barrier:
        window, address = self._place(op, "barrier", unit, cube)
        if (id(window.memory), address) not in self.cluster.barriers:
            self.stop(op, unit, f"{op.opcode} uses a barrier before its barrier_init and a sync")
        barrier = self.cluster.barriers[id(window.memory), address]
        if barrier.clocks and barrier.clocks.too_early(unit):
            text = f"this {op.opcode} may come before the barrier_init"
            remedy = Note("add a sync after it", barrier.clocks.init.loc)
            self.reports.diagnose(op, self.batch, unit, text, remedy)
        return barrier

    # Barriers

    def _init(self, op: ops.BarrierInit, unit: int) -> None:
        window, address = self._place(op, "barrier", unit)
        (arrivals,), place = self._numbers(op, "arrivals", unit), (id(window.memory), address)
        if place in self.cluster.barriers:
            self.stop(op, unit, "this barrier has had its barrier_init; let one unit do it, outside any loop")
        clocks = BarrierClocks(self.cluster.checker, op, unit, place) if self.cluster.checker else None
        self.cluster.barriers[place] = Barrier(arrivals, arrivals, clocks)

    def _arrive(self, op: ops.BarrierOp, mask: Mask) -> Values:
        """A token has a row for the phase, and one for the identity of the barrier."""
        tokens = np.zeros((2, len(mask)), np.int64)
        for unit in np.flatnonzero(mask).tolist():
            cube = self._numbers(op, "cube", unit)[0] if isinstance(op, ops.BarrierArriveAt) else None
            barrier = self._barrier(op, unit, cube)
            tokens[:, unit] = barrier.phase if barrier.awaited else barrier.current_phase(), id(barrier)
            too_many = f"{op.opcode} is one arrival too many"
            if not barrier.awaited:
                self.stop(op, unit, f"{too_many}: the phase waits only for bytes")
            if barrier.seen < barrier.phase:
                self.stop(op, unit, f"{too_many}: no wait has seen the last phase end")
            if isinstance(op, ops.PipelineArrive):
                own = np.arange(len(mask)) == unit
                barrier.deliveries += [pipeline.all_so_far(own) for pipeline in self._pipelines]
                barrier.deliveries.append(partial(barrier.arrive, unit))
            elif isinstance(op, ops.BarrierArriveExpect):
                barrier.arrive(unit, *self._numbers(op, "bytes", unit))
            else:
                barrier.arrive(unit)
        self.fiber.wait(op)
        return tokens

    def _wait(self, op: ops.BarrierOp, mask: Mask, phases: Values) -> None:
        units = np.flatnonzero(mask)
        window, index = (self.values[value] for value in op.named("barrier"))
        asked = np.stack([window.addresses([index], mask), *spread(phases, len(mask))[:, mask]])
        for first in np.unique(asked, axis=1, return_index=True)[1]:
            waiting = units[(asked == asked[:, first, None]).all(axis=0)]
            # The unit that initialised a barrier needs no sync, but its neighbours do.
            self._barrier(op, int(waiting[-1]))
            barrier, (_, phase, *giver) = self._barrier(op, int(waiting[0])), asked[:, first].tolist()
            if giver and (giver != [id(barrier)] or phase < barrier.phase - 1):
                whose = "a phase before the last" if giver == [id(barrier)] else "another barrier"
                self.stop(op, int(waiting[0]), f"barrier_wait has the token of {whose}")
            self.fiber.wait(op, partial(_has_left, barrier, phase & 1))
            barrier.seen = barrier.phase
            if barrier.clocks:
                barrier.clocks.leave(waiting)

    # Copies

    def _copy(self, op: Op, mask: Mask, operands: list[Any]) -> None:
        queue, target, index, source, *subscripts = operands
        inside = mask.copy()
        for subscript, length in zip(subscripts, source.shape, strict=True):
            inside &= subscript[0] < length
        if (source.addresses(subscripts, inside) % source.item_bytes).any():
            self.stop(op, int(np.argmax(inside)), "copy_async reads an item that is not aligned to its size")

        def accesses(units: Mask) -> list[Accesses]:
            return [
                Accesses.of_units(op, AccessKind.WRITE, target, [index], units),
                Accesses.of_units(op, AccessKind.READ, source, subscripts, units & inside),
            ]

        if self.sanitizer:
            self.sanitizer.start(accesses(mask))
        _poison(target, target.addresses([index], mask))

        def finish(units: Mask) -> None:
            if self.sanitizer:
                self.sanitizer.finish(accesses(units))
            self.cluster.unfenced.add(op, None, target, target.addresses([index], units))
            target.write(target.addresses([index], units), np.zeros((1, 1), np.uint8))
            items = source.read(source.addresses(subscripts, units & inside))
            target.write(target.addresses([index], units & inside), items)

        queue.start(op, mask, finish)

    def _tma_load(self, op: ops.TmaCopy, unit: int) -> None:
        ty, tensor = op.tensor_map, self.values[op.named("map")[0]]
        inside, sources = tiles.in_tensor(ty, tensor, self._corner(op, unit))
        chosen = (
            self._numbers(op, "cubes", unit)[0] if isinstance(op, ops.TmaMulticast) else 1 << self.fiber.cube
        )

        def accesses(window: Window, targets: Values) -> list[Accesses]:
            read = Accesses(op, AccessKind.READ, tensor, sources, np.full(len(sources), unit))
            return [Accesses.of_tile(op, AccessKind.WRITE, window, targets, unit), read]

        def deliver(window: Window, targets: Values, barrier: Barrier) -> None:
            del self.cluster.loads[id(targets)]
            if barrier.clocks:
                barrier.clocks.deliver(accesses(window, targets))
            window.write(targets[~inside], np.zeros((1, 1), np.uint8))
            window.write(targets[inside], tensor.read(sources))
            barrier.count_bytes(-ty.tile_items * window.item_bytes)

        for cube in (cube for cube in range(self.batch.cubes) if chosen >> cube & 1):
            (window, start), barrier = self._place(op, "tile", unit, cube), self._barrier(op, unit, cube)
            _poison(window, targets := tiles.in_shared(ty, start))
            if self.sanitizer:
                self.sanitizer.start(accesses(window, targets))
            self.check_fenced(op, unit, window, targets)
            self.cluster.loads[id(targets)] = op, unit
            barrier.deliveries.append(partial(deliver, window, targets, barrier))

    def _tma_store(self, op: ops.TmaCopy, unit: int) -> None:
        ty, tensor, corner = op.tensor_map, self.values[op.named("map")[0]], self._corner(op, unit)
        if min(corner) < 0:
            self.stop(op, unit, f"tma_store starts at {corner}, but no coordinate may be negative")
        inside, targets = tiles.in_tensor(ty, tensor, corner)
        window, start = self._place(op, "tile", unit)
        own, sources = np.arange(self.batch.units) == unit, tiles.in_shared(ty, start)[inside]
        self.check_fenced(op, unit, window, sources)
        read = Accesses.of_tile(op, AccessKind.READ, window, sources, unit)
        if self.sanitizer:
            # The write stays under way to the end of the launch.
            self.sanitizer.start([read, Accesses.of_tile(op, AccessKind.WRITE, tensor, targets, unit)])

        def finish(_: Mask) -> None:
            if self.sanitizer:
                self.sanitizer.finish([read])
            tensor.write(targets, window.read(sources))

        self._stores.start(op, own, finish)

    def _corner(self, op: ops.TmaCopy, unit: int) -> list[int]:
        corner = self._numbers(op, "map", unit)
        if corner[-1] * op.tensor_map.item.bits % 128:
            text = f"{op.opcode} starts at {corner}, but a row must start on a multiple of 16 bytes"
            self.stop(op, unit, text)
        return corner


def _has_left(barrier: Barrier, parity: int) -> bool:
    return barrier.current_phase() & 1 != parity


def _poison(window: Window, addresses: Values) -> None:
    """A copy's target is unspecified from when it starts."""
    window.memory[addresses[:, None] + np.arange(window.item_bytes)] = FRESH_BYTE
