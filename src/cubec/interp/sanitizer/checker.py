"""Checks each access of a launch against those before it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec

import numpy as np

from cubec import types as t
from cubec.diagnostics import Note
from cubec.interp.memory import Window
from cubec.interp.reports import Reports
from cubec.interp.sanitizer.accesses import Accesses, AccessKind, PastAccess, name_of, wait_for
from cubec.interp.sanitizer.fences import Releases
from cubec.interp.sanitizer.orders import Order, StepOrder
from cubec.interp.sanitizer.scatters import Scatters
from cubec.interp.sanitizer.stamps import UNDER_WAY, agent_of, stamped, time_of
from cubec.interp.shadows import Shadow
from cubec.interp.values import Mask, Values
from cubec.ir import ops
from cubec.ir.core import Op

P = ParamSpec("P")
_CONFLICTS = {
    AccessKind.READ: (AccessKind.ATOMIC_WRITE, AccessKind.SCATTER),
    AccessKind.WRITE: (AccessKind.READ, AccessKind.ATOMIC_READ, AccessKind.ATOMIC_WRITE, AccessKind.SCATTER),
    AccessKind.ATOMIC_READ: (AccessKind.SCATTER,),
    AccessKind.ATOMIC_WRITE: (AccessKind.READ, AccessKind.SCATTER),
    AccessKind.SCATTER: (AccessKind.READ, AccessKind.ATOMIC_READ, AccessKind.ATOMIC_WRITE),
}
"""Besides plain writes, with which every access conflicts. Two scatters have a check of their own."""
_MOST_DEFERRED = 1 << 22
_SET_BY_MANY = 1
"""A stamp of time 0, which every unit knows."""


class _AccessSet(NamedTuple):
    """Names a table of accesses that may be unordered among themselves, such as reads.

    Of those at a cell, the lowest and the highest agent's are kept. Units, planes and cubes nest, so whatever
    follows both follows all. Barriers do not nest, so in a cluster each plane has tables of its own.
    """

    kind: AccessKind
    plane: int
    highest: bool


class _Found(Exception):
    """A fault has been reported."""


def _until_a_fault(
    check: Callable[Concatenate[Sanitizer, P], None],
) -> Callable[Concatenate[Sanitizer, P], None]:
    """A launch reports only its first fault, and the kernel goes on."""

    @wraps(check)
    def checked(self: Sanitizer, /, *args: P.args, **keywords: P.kwargs) -> None:
        if self._reports.fault is None:
            try:
                check(self, *args, **keywords)
            except _Found:
                self._deferred.clear()

    return checked


class Sanitizer:
    order: Order
    scatters: Scatters

    def __init__(self, reports: Reports, passes_messages: bool, scatter_of: Mapping[Op, Op]) -> None:
        """`passes_messages` says that the kernel has both fences and atomics."""
        self._reports, self._scatter_of = reports, scatter_of
        self._passes_messages = passes_messages
        self._events: list[Any] = [None]
        self._posted: dict[Shadow, dict[int, Releases | None]] = {}
        self._deferred: dict[Shadow, list[tuple[Accesses, int]]] = {}
        """Reads of shared memory, and their times. Mostly a `sync_cube` comes before any write."""
        self._deferred_size = 0

    @property
    def now(self) -> int:
        """Later than every access so far."""
        return len(self._events)

    def begin(self, order: Order) -> None:
        """Starts a batch."""
        self.order, self.scatters = order, Scatters(self._scatter_of, order)
        self._deferred.clear()
        self._posted = {
            each: releases for each, releases in self._posted.items() if each.space is t.Space.GLOBAL
        }

    def tick(self) -> int:
        """A time for something other than an access."""
        self._events.append(None)
        return self.now - 1

    # Syncs

    def sync_cube(self, mask: Mask) -> None:
        assert isinstance(self.order, StepOrder)
        if mask.reshape(self.order.batch.cubes, -1).any(axis=1).all():
            self._deferred.clear()
        self._catch_up()
        self.order.sync_cube(mask, self.now)

    def sync_plane(self, mask: Mask) -> None:
        self._catch_up()
        self.order.sync_plane(mask, self.now)

    def fence(self, mask: Mask) -> None:
        if self._passes_messages:
            self._catch_up()
            order, units = self.order, np.flatnonzero(mask)
            order.fences.fence(units, order.first_agent, self.now, order.snapshot(units))

    def unordered(self, stamps: Values, units: Values, shared: bool = False) -> Mask | None:
        """Where a unit does not know of the stamp beside it; None if that is nowhere."""
        order = self.order
        if time_of(stamps.max()) < (order.settled if shared else 1):
            return None
        times, agents = time_of(stamps), agent_of(stamps)
        unknown: Mask = (agents != units + order.first_agent) | (stamps >= UNDER_WAY)
        if not unknown.any():
            return None
        unknown &= times >= order.known(units, agents)
        if order.fences and unknown.any():
            unknown[unknown] = ~order.fences.knows(units[unknown], agents[unknown], times[unknown])
        return unknown if unknown.any() else None

    # Accesses

    @_until_a_fault
    def access(self, access: Accesses, stored: Values | None = None) -> None:
        """Comes before the access itself. `stored` has a column for each address of a `store`."""
        shadow, cells, units = self._cells(access)
        if not len(cells):
            return
        if shadow.space is t.Space.LOCAL:
            if access.kind is AccessKind.WRITE:
                shadow.table("set", np.bool_)[cells] = True
            elif not (is_set := shadow.table("set", np.bool_)[cells]).all():
                self._fresh(access, ~is_set)
            return
        self._check(access, shadow, cells, units, stored)
        time = self._event(access)
        reads_shared = access.kind is AccessKind.READ and shadow.space is t.Space.SHARED
        if reads_shared and isinstance(self.order, StepOrder):
            self._deferred.setdefault(shadow, []).append((access, time))
            self._deferred_size += len(access.units)
            if self._deferred_size > _MOST_DEFERRED:
                self._catch_up()
            return
        self._record(access, shadow, cells, units, stamped(time, units + self.order.first_agent), stored)
        if access.kind is AccessKind.SCATTER:
            self.scatters.note(access.op, time)
            # Again, for the other cubes of this step.
            self._check_scatters(access, shadow, cells, units)
        if self._passes_messages and isinstance(access.op, ops.AtomicAccess):
            places = access.addresses + access.window.shadow_offset
            self.order.fences.atomic(access.op, access.units, places, self._posted.setdefault(shadow, {}))

    @_until_a_fault
    def start(self, accesses: Sequence[Accesses]) -> None:
        """Starts asynchronous accesses. They conflict even with their own units until `finish`."""
        for access in (each for each in accesses if each.window.shadow and len(each.units)):
            shadow, cells, units = self._cells(access)
            self._check(access, shadow, cells, units)
            stamps = stamped(self._event(access), units + self.order.first_agent) + UNDER_WAY
            if access.kind is AccessKind.WRITE:
                self._record(access, shadow, cells, units, stamps)
            else:
                np.add.at(shadow.table("reads under way"), cells, 1)
                shadow.table("last read started")[cells] = stamps

    @_until_a_fault
    def finish(self, accesses: Sequence[Accesses], helper: int | None = None) -> None:
        """From now they are ordinary accesses by their units, or by the agent in the column `helper`."""
        for access in (each for each in accesses if each.window.shadow and len(each.units)):
            shadow, cells, units = self._cells(access)
            agents = units if helper is None else np.full(len(units), helper)
            stamps = stamped(self._event(access, helper is not None), agents + self.order.first_agent)
            if access.kind is AccessKind.READ:
                np.subtract.at(shadow.table("reads under way"), cells, 1)
            self._record(access, shadow, cells, units, stamps)

    def _cells(self, access: Accesses) -> tuple[Shadow, Values, Values]:
        """The cells of all the accesses, and the unit of each."""
        window = access.window
        assert window.shadow
        if access.kind.writes and window.shadow in self._deferred:
            self._note_reads(self._deferred.pop(window.shadow))
        addresses = access.addresses + window.shadow_offset if window.shadow_offset else access.addresses
        cells = window.shadow.cells(addresses, access.size or window.item_bytes)
        each = len(cells) // max(len(addresses), 1)
        return window.shadow, cells, access.units if each == 1 else np.repeat(access.units, each)

    def _event(self, access: Accesses, by_helper: bool = False) -> int:
        batch = self.order.batch
        unit = batch.first_cube * batch.units_per_cube + int(access.units[0]) if by_helper else None
        self._events.append(PastAccess(access.op, access.kind, access.window.origin, unit))
        return self.now - 1

    def _catch_up(self) -> None:
        while self._deferred:
            self._note_reads(self._deferred.popitem()[1])
        self._deferred_size = 0

    def _note_reads(self, reads: Sequence[tuple[Accesses, int]]) -> None:
        for access, time in reads:
            shadow, cells, units = self._cells(access)
            self._record(access, shadow, cells, units, stamped(time, units + self.order.first_agent))

    def _check(
        self, access: Accesses, shadow: Shadow, cells: Values, units: Values, stored: Values | None = None
    ) -> None:
        shared, tables = shadow.space is t.Space.SHARED, shadow.tables
        written = shadow.table("written")[cells] if shared or "written" in tables else None
        if written is not None and (racing := self.unordered(written, units, shared)) is not None:
            self._race(access, racing, written, stored)
        for table in _access_sets(shadow, _CONFLICTS[access.kind]):
            if (racing := self.unordered(stamps := table[cells], units, shared)) is not None:
                self._race(access, racing, stamps)
            # Whatever follows this write follows them, even if it is asynchronous and passes on nothing.
            if access.kind is AccessKind.WRITE:
                table[cells] = 0
        if access.kind is AccessKind.SCATTER:
            self._check_scatters(access, shadow, cells, units)
        under_way = tables.get("reads under way") if access.kind.writes else None
        if under_way is not None and (busy := under_way[cells] > 0).any():
            self._race(access, busy, tables["last read started"][cells])
        if shared and written is not None and access.kind is not AccessKind.WRITE:
            if not written.all():
                self._check_set(access, shadow, cells, units, written == 0)
            if access.kind is AccessKind.ATOMIC_READ and not self._passes_messages:
                self._check_accumulation(access, shadow, cells, units)

    def _check_scatters(self, access: Accesses, shadow: Shadow, cells: Values, units: Values) -> None:
        for table in _access_sets(shadow, [AccessKind.SCATTER]):
            if (racing := self.unordered(stamps := table[cells], units)) is not None:
                racing &= ~self.scatters.are_own(access.op, stamps, units)
                if racing.any():
                    self._race(access, racing, stamps)

    def _check_set(
        self, access: Accesses, shadow: Shadow, cells: Values, units: Values, unwritten: Mask
    ) -> None:
        """Atomics do not race, but one that is not ordered after the first store may find fresh memory."""
        table = shadow.table("set atomically")
        firsts, op = table[cells], access.op
        if isinstance(op, ops.AtomicStore) or (isinstance(op, ops.AtomicSwap) and not op.is_used):
            table[cells] = stamps = stamped(self.now, units + self.order.first_agent)
            table[cells[(firsts != 0) | (table[cells] != stamps)]] = _SET_BY_MANY
        elif (fresh := unwritten & (firsts == 0)).any():
            self._fresh(access, fresh)
        elif (early := self.unordered(firsts * unwritten, units, shared=True)) is not None:
            text = f"{op.opcode} may find {self._place(access, early)} fresh: no sync puts it after"
            store, note = self._earlier(access, early, firsts)
            self._fail(access, early, f"{text} {store}, which first sets it", note)

    def _check_accumulation(self, access: Accesses, shadow: Shadow, cells: Values, units: Values) -> None:
        """A load that follows the loop which builds up a value is meant to see all of it."""
        loop = next((op for op in access.op.ancestors() if isinstance(op, ops.Repetition)), None)
        for table in _access_sets(shadow, [AccessKind.ATOMIC_WRITE]):
            if (early := self.unordered(stamps := table[cells], units, shared=True)) is not None:
                update = self._events[time_of(stamps[np.argmax(early)])].op
                polls = loop is not None and any(
                    op is update or isinstance(op, ops.Call) for op in loop.body.all_ops()
                )
                if not (polls or update.is_used or isinstance(update, ops.AtomicStore | ops.AtomicSwap)):
                    other, note = self._earlier(access, early, stamps)
                    text = f"atomic_load may find {self._place(access, early)} unfinished"
                    self._fail(access, early, f"{text}: no sync puts it after {other}", note)

    def _record(
        self,
        access: Accesses,
        shadow: Shadow,
        cells: Values,
        units: Values,
        stamps: Values,
        stored: Values | None = None,
    ) -> None:
        shared = shadow.space is t.Space.SHARED
        if access.kind is AccessKind.WRITE:
            table = shadow.table("written")
            table[cells] = stamps
            if (beaten := (winners := table[cells]) != stamps).any():
                self._race(access, beaten, winners, stored, in_one_step=True)
            return
        apart = shared and not isinstance(self.order, StepOrder)
        plane = int(units[0]) // self.order.batch.plane_dim if apart else 0
        for highest in (False, True):
            table = shadow.table(_AccessSet(access.kind, plane, highest))
            old, places, new = table[cells], cells, stamps
            if (kept := self.unordered(old, units, shared)) is not None:
                kept &= (agent_of(old) > agent_of(stamps)) == highest
                places, new = cells[~kept], stamps[~kept]
            # Of several entries for one cell, NumPy keeps the last.
            table[places if highest else places[::-1].copy()] = new if highest else new[::-1].copy()

    # Reports

    def _race(
        self,
        access: Accesses,
        where: Mask,
        stamps: Values,
        stored: Values | None = None,
        in_one_step: bool = False,
    ) -> NoReturn:
        stamp = stamps[np.argmax(where)]
        event, place = self._events[time_of(stamp & ~UNDER_WAY)], self._place(access, where)
        other, note = self._earlier(access, where, stamps)
        text = f"race on {place}: this {access.op.opcode} {access.kind.value} what {other}"
        if stamp >= UNDER_WAY and not in_one_step:
            doing = "writing" if event.kind.writes else "reading"
            self._fail(access, where, f"{text} is still {doing}", note, wait_for(event.op))
        text += f" {event.kind.value}, and nothing orders the two"
        if stored is not None and _stores_the_same(access, _position(access, where), stored, in_one_step):
            storer = "cube" if "tiled" in self._reports.kernel else "unit"
            remedy = f"it is a race even though the value is the same, so let one {storer} store it"
            self._fail(access, where, text, note, remedy)
        self._fail(access, where, text, note)

    def _fresh(self, access: Accesses, where: Mask) -> NoReturn:
        space = ops.container_type(access.window.origin).space
        text = f"{access.op.opcode} reads fresh {space.value} memory: nothing has been stored to"
        self._fail(access, where, f"{text} {self._place(access, where)} yet")

    def _place(self, access: Accesses, where: Mask) -> str:
        return access.place(_position(access, where))

    def _earlier(self, access: Accesses, where: Mask, stamps: Values) -> tuple[str, Note]:
        """Words for the access that left the first of the chosen stamps, and a note that shows it."""
        stamp, batch = stamps[np.argmax(where)] & ~UNDER_WAY, self.order.batch
        event, unit = self._events[time_of(stamp)], self.order.unit_of(int(agent_of(stamp)))
        unit = batch.first_cube * batch.units_per_cube + unit if event.unit is None else event.unit
        cube, unit_pos = divmod(unit, batch.units_per_cube)
        position, _ = replace(batch, first_cube=cube, cubes=1).place_of(0)
        own_position, _ = batch.place_of(int(access.units[_position(access, where)]))
        who = f"unit {unit_pos}"
        if position != own_position:
            who = f"cube {position}" if "tiled" in self._reports.kernel else f"{who} of cube {position}"
        name, opcode = name_of(event.container), event.op.opcode
        through = "" if name == name_of(access.window.origin) else f", through {name}"
        return f"the {opcode} in {who}", Note(f"that {opcode}{through}", event.op.loc)

    def _fail(self, access: Accesses, where: Mask, text: str, *notes: str | Note) -> NoReturn:
        unit = int(access.units[_position(access, where)])
        self._reports.diagnose(access.op, self.order.batch, unit, text, *notes)
        raise _Found


def _position(access: Accesses, where: Mask) -> int:
    """Which access the first chosen cell belongs to."""
    return int(np.argmax(where)) * len(access.units) // len(where)


def _access_sets(shadow: Shadow, kinds: Sequence[AccessKind]) -> Iterator[Values]:
    names: list[Hashable] = list(shadow.tables) if kinds else []
    return (shadow.tables[name] for name in names if isinstance(name, _AccessSet) and name.kind in kinds)


def _stores_the_same(access: Accesses, position: int, stored: Values, in_one_step: bool) -> bool:
    address = access.addresses[position : position + 1]
    others = stored[:, access.addresses == address] if in_one_step else access.window.read(address)
    return others.shape[1] > in_one_step and bool((others == stored[:, position, None]).all())


def with_shadows(arguments: Sequence[Any]) -> list[Any]:
    """Gives shadows to the arguments that may be written, and to those that overlap them."""
    windows = [each for each in arguments if isinstance(each, Window) and len(each.memory)]
    regions: list[tuple[int, int, list[Window]]] = []
    for window in sorted(windows, key=lambda each: each.memory.ctypes.data):
        start, members = window.memory.ctypes.data, [window]
        stop = start + len(window.memory)
        if regions and start < regions[-1][1]:
            start, earlier_stop, earlier = regions.pop()
            stop, members = max(stop, earlier_stop), [*earlier, window]
        regions.append((start, stop, members))
    watched = {}
    for start, stop, members in regions:
        if any(ops.container_type(each.origin).mutable for each in members):
            shadow = Shadow(t.Space.GLOBAL, stop - start)
            for each in members:
                offset = each.memory.ctypes.data - start
                watched[id(each)] = replace(each, shadow=shadow, shadow_offset=offset)
    return [watched.get(id(each), each) for each in arguments]
