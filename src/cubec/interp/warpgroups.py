"""One plane's share of the warpgroup ops: 16 rows of each `wgmma`, computed when it is waited for."""

from __future__ import annotations

from collections import Counter
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from cubec import types as t
from cubec.interp.matrices import from_registers, narrowed, to_registers, widened
from cubec.interp.memory import Window
from cubec.interp.queues import Queue
from cubec.interp.sanitizer.accesses import Accesses, AccessKind, name_of
from cubec.interp.tiles import swizzled
from cubec.interp.values import Mask, Values, spread
from cubec.ir import ops
from cubec.ir.core import Op

if TYPE_CHECKING:
    from cubec.interp.cluster import PlaneMachine

_ROWS = 16
_DESCRIPTOR_REACH = 1 << 18


class _SmemTile(NamedTuple):
    ty: t.WgmmaOperand
    window: Window
    start: int
    panel: int


class Warpgroup:
    def __init__(self, machine: PlaneMachine) -> None:
        self.machine = machine
        self.unit = machine.fiber.first_unit
        self.queue = Queue(machine.batch.units)
        self._busy: Counter[int] = Counter()
        """The products under way, by the identity of their accumulator's memory."""
        self._touched: set[int] = set()
        """The local arrays that other ops have used since the last fence."""
        self._fenced = False
        self._registers = machine.cluster.first_registers
        self.history: list[tuple[Op, object]] = []
        """Each warpgroup op, with those of its operands that the four planes must share."""

    def stop(self, op: Op, text: str) -> NoReturn:
        self.machine.stop(op, self.unit, text)

    def check_access(self, op: ops.Access, memory: object) -> None:
        if isinstance(memory, Window) and op.container.space is t.Space.LOCAL:
            if self._busy[id(memory.memory)]:
                text = f"{op.opcode} touches an accumulator during a wgmma; add wgmma_commit and wgmma_wait"
                self.stop(op, text)
            self._touched.add(id(memory.memory))

    def execute(self, op: Op, mask: Mask, operands: list[Any]) -> Any:
        if isinstance(op, ops.WarpgroupOp):
            self.history.append((op, self._in_common(op, mask, operands)))
        match op:
            case ops.Reallocation():
                self._reallocate(op)
            case ops.WgmmaTile():
                return self._tile(op, mask, *operands)
            case ops.Wgmma():
                self._start(op, mask, *operands)
            case ops.WgmmaFence():
                self._fenced, self._touched = True, set()
            case ops.WgmmaCommit():
                self.queue.commit(mask)
            case ops.WgmmaWait():
                self.queue.wait(mask, op.detail)
        return None

    def _in_common(self, op: Op, mask: Mask, operands: list[Any]) -> object:
        if not isinstance(op, ops.Wgmma):
            return None
        adds = spread(operands[-1], len(mask))[0, mask]
        if adds.any() != adds.all():
            self.stop(op, "the add of a wgmma differs between the units of a plane")
        return bool(adds[0]), [
            (id(tile.window.memory), tile.start, tile.panel)
            for tile in operands
            if isinstance(tile, _SmemTile)
        ]

    def _reallocate(self, op: Op) -> None:
        fiber, cluster = self.machine.fiber, self.machine.cluster
        more, spare = op.detail - self._registers, cluster.spare_registers
        if more and (more > 0) != isinstance(op, ops.RegistersRaise):
            text = f"{op.opcode} {op.detail} goes the wrong way: the unit has {self._registers}"
            self.stop(op, text)
        first = self.unit - self.unit % ops.WARPGROUP_UNITS
        group = [each for each in cluster.fibers if 0 <= each.first_unit - first < ops.WARPGROUP_UNITS]
        if any(cluster.reallocations[each] < cluster.reallocations[fiber] for each in group):
            text = "may come before another plane's last change of registers; add a sync between them"
            self.stop(op, f"this {op.opcode} {text}")
        fiber.wait(op, lambda: spare[fiber.cube] >= more)
        spare[fiber.cube] -= more
        self._registers = op.detail
        cluster.reallocations[fiber] += 1

    def _tile(self, op: Op, mask: Mask, window: Window, index: Values, panel: Values) -> _SmemTile:
        ty, starts = op.result.ty, window.addresses([index], mask)
        assert isinstance(ty, t.WgmmaOperand)
        panels = spread(panel, len(mask))[0, mask] * ty.transposed
        tile = _SmemTile(ty, window, int(starts[0]), int(panels[0]))
        if (starts != tile.start).any() or (panels != tile.panel).any():
            self.stop(op, "this wgmma_tile differs between the units of a plane")
        if tile.panel * window.item_bytes >= _DESCRIPTOR_REACH:
            self.stop(op, f"panels that are {tile.panel} items apart do not fit in shared memory")
        if tile.start // ty.row_bytes % 8 or (ty.transposed and tile.panel % (8 * ty.row)):
            self.stop(op, "a wgmma_tile and each of its panels start in a row that 8 divides")
        return tile

    def _addresses(self, op: Op, tile: _SmemTile, lines: Values) -> Values:
        """A row for each of `lines`, and a column for each k."""
        window, row = tile.window, tile.ty.row
        j, k = lines[:, None], np.arange(ops.WGMMA_DEPTH_BYTES // window.item_bytes)
        items = j // row * tile.panel + k * row + j % row if tile.ty.transposed else j * row + k
        addresses = swizzled(tile.start + items * window.item_bytes, tile.ty.row_bytes)
        own = window.of_units(np.array([self.unit]))
        if addresses.max() >= own.start[0] + own.shape[0][0] * window.item_bytes:
            self.stop(op, f"wgmma reads past the end of {name_of(window.origin)}")
        self.machine.check_fenced(op, self.unit, window, addresses)
        return addresses

    def _start(
        self, op: ops.Wgmma, mask: Mask, acc: Window, a: _SmemTile | Values, b: _SmemTile, add: Values
    ) -> None:
        product, batch, key = op.product(), self.machine.batch, id(acc.memory)
        if not self._fenced or key in self._touched:
            self.stop(op, "this wgmma needs a wgmma_fence before it")
        top = self.unit % batch.units_per_cube % ops.WARPGROUP_UNITS // batch.plane_dim * _ROWS
        left = self._addresses(op, a, top + np.arange(_ROWS)) if isinstance(a, _SmemTile) else None
        right = self._addresses(op, b, np.arange(product.n))
        places = (acc.start[mask] + 4 * np.arange(product.n // 2)[:, None]).ravel()
        adds, checker, reads = spread(add, len(mask))[0, self.unit], self.machine.cluster.checker, []
        if checker:
            tiles = [(b, right), (a, left)] if isinstance(a, _SmemTile) and left is not None else [(b, right)]
            reads = [
                Accesses.of_tile(op, AccessKind.READ, tile.window, items, self.unit) for tile, items in tiles
            ]
            checker.sanitizer.start(reads)
            holders = np.tile(np.flatnonzero(mask), product.n // 2)
            kind = AccessKind.READ if adds else AccessKind.WRITE
            self.machine.sanitize(Accesses(op, kind, acc, places, holders))

        def factor(tile: _SmemTile, addresses: Values) -> Values:
            return widened(tile.window.read(addresses.ravel()).reshape(addresses.shape), tile.ty.element)

        def finish(_: Mask) -> None:
            if isinstance(a, _SmemTile):
                assert left is not None
                rows = factor(a, left)
            else:
                held = widened(spread(a, len(mask))[:, mask], product.a_type)
                rows = from_registers(held, "a", t.element_of(product.a_type).bits)[0]
            sums = to_registers((rows @ factor(b, right).T)[None]).reshape(1, -1)
            if checker:
                checker.end_product(np.flatnonzero(mask), reads)
            if adds:
                sums += widened(acc.read(places), product.cd_type)
            acc.write(places, narrowed(sums, product.cd_type))
            self._busy[key] -= 1

        self._busy[key] += 1
        self.queue.start(op, mask, finish)


def check_together(planes: list[Warpgroup]) -> None:
    """The four planes of each warpgroup must have run the same ops, on the same tiles."""
    if not any(plane.history for plane in planes):
        return
    for first in range(0, len(planes), 4):
        group = planes[first : first + 4]
        for step in zip_longest(*(plane.history for plane in group)):
            if any(each != step[0] for each in step):
                plane, op = next((plane, each[0]) for plane, each in zip(group, step, strict=True) if each)
                if all(each and each[0] is op for each in step):
                    plane.stop(op, "this wgmma's tiles or add differ within the warpgroup")
                plane.stop(op, f"only some planes of the warpgroup run this {op.opcode}")
