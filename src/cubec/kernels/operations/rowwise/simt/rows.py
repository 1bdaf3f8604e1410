"""Ways for a group of units to go over one row several times, which all the normalisations use.

A row has `reduce`, `map` and `store`. Their functions take vectors or scalars of the wide type.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from cubec.kernels.blocks.accumulators import add_compensated
from cubec.kernels.blocks.groups import (
    Combine,
    State,
    aligned_run,
    difference,
    fori_loop,
    lanes_of,
    pairwise,
    reduce_group,
    repeat,
    step_if,
    widen,
)
from cubec.lang import Vec, minimum, select, shared, sync_plane, unit_pos
from cubec.lang.values.annotations import ValueType

_BLOCK = 64
"""The elements that a unit adds before it starts afresh."""

Map = Callable[[Any], Any]
Terms = Callable[[Any], State]
Finish = Callable[[Any, Map], Any]
"""Takes a value, and what fetches the items of a table that lie in the value's columns."""


class RowTiling(NamedTuple):
    """What is fixed at compile time about the way that units share rows."""

    units: int
    group: int
    """The units that share a row."""
    lanes: int = 1
    held: int = 0
    """The vectors that each unit keeps in registers. With none, it reads the row again for each pass."""
    stashed: int = 0
    """Those that it keeps in shared memory."""
    ragged: bool = False
    """Whether a row may start or end in the middle of a vector."""


class RowSpan(NamedTuple):
    """Where a row lies in a buffer."""

    memory: Any
    start: Any


class _Piece(NamedTuple):
    get: Callable[[], Any]
    number: Any
    is_inside: Any
    is_edge: bool = False
    slot: Any = None
    """Its place in shared memory, if it is there."""


@dataclass
class HeldRow:
    """A row that is read once, into a GPU's registers and shared memory."""

    tiling: RowTiling
    size: Any
    pieces: list[_Piece]
    stash: Any

    @classmethod
    def load(cls, tiling: RowTiling, x: RowSpan, size: Any, unit: Any, wide: ValueType) -> HeldRow:
        group, lanes, vector = tiling.group, tiling.lanes, Vec[x.memory.item, tiling.lanes]
        run = aligned_run(x.memory, x.start, size, vector, lanes, tiling.ragged)
        count = run.vectors.shape[0]
        pieces, stash = [], None
        if tiling.stashed:
            stash = shared(vector, tiling.stashed * tiling.units)
            for first in range(0, tiling.stashed, tiling.held):
                batch = range(first, min(first + tiling.held, tiling.stashed))
                for k, value in zip(
                    batch, [run.vectors.padded[unit + k * group] for k in batch], strict=True
                ):
                    slot, number = unit_pos() + k * tiling.units, unit + k * group
                    stash[slot] = value
                    get = _then(
                        functools.partial(widen, wide=wide), _then(stash.__getitem__, _constant(slot))
                    )
                    pieces.append(_Piece(get, number, number < count, slot=slot))
        numbers = [unit + (tiling.stashed + k) * group for k in range(tiling.held)]
        edges = [run.edge(unit + k * group, lanes) for k in range(math.ceil((2 * lanes - 2) / group))]
        edges = edges if tiling.ragged else []
        # Every load comes before any use.
        vectors, elements = [run.vectors.padded[n] for n in numbers], [run.elements.padded[n] for n in edges]
        pieces += [
            _Piece(_constant(widen(v, wide)), n, n < count) for n, v in zip(numbers, vectors, strict=True)
        ]
        pieces += [
            _Piece(_constant(wide(v)), n, n < size, True) for n, v in zip(edges, elements, strict=True)
        ]
        return cls(tiling, size, pieces, stash)

    def reduce(self, terms: Terms, combine: Combine, identity: float) -> State:
        totals = []
        for piece in self.pieces:
            # In a chain, so that products fuse with their sums.
            total = functools.reduce(combine, map(terms, lanes_of(piece.get())))
            totals.append(tuple(select(piece.is_inside, value, identity) for value in total))
        return reduce_group(pairwise(totals, combine), combine, self.tiling.group)

    def map(self, function: Map, is_costly: bool = False) -> HeldRow:
        """Costly results replace what is stashed, unless that is of a narrow type. This row is then spent."""

        def mapped(piece: _Piece) -> _Piece:
            if piece.slot is None:
                return piece._replace(get=_constant(function(piece.get())))
            if not (is_costly and self.stash.item.size >= 4 * self.tiling.lanes):
                return piece._replace(get=_then(function, piece.get))
            self.stash[piece.slot] = function(piece.get())
            return piece

        return replace(self, pieces=[mapped(piece) for piece in self.pieces])

    def store(self, y: RowSpan, table_stride: Any, finish: Finish) -> None:
        """If the row is ragged, a table has a row for each lane that a vector's first column may fall on."""
        lanes, ragged, item = self.tiling.lanes, self.tiling.ragged, y.memory.item
        run = aligned_run(y.memory, y.start, self.size, Vec[item, lanes], lanes, ragged)
        first = run.head // lanes + (run.head % lanes * table_stride if ragged else 0)

        def write(piece: _Piece) -> None:
            value = piece.get()
            wide = value.type.element

            def fetch(table: Any) -> Any:
                if piece.is_edge:
                    return table.padded[piece.number]
                return widen(table.view(Vec[table.item, lanes]).padded[first + piece.number], wide)

            (run.elements if piece.is_edge else run.vectors).padded[piece.number] = item(finish(value, fetch))

        for piece in self.pieces:
            write(piece)


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def _then(function: Map, get: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: function(get())


@dataclass
class PlainRow:
    """A row that any group reads again for each pass. It is slow, but takes few registers and little code."""

    tiling: RowTiling
    size: Any
    unit: Any
    wide: ValueType
    get: Map

    @classmethod
    def load(cls, tiling: RowTiling, x: RowSpan, size: Any, unit: Any, wide: ValueType) -> Self:
        return cls(tiling, size, unit, wide, lambda at: wide(x.memory[x.start + at]))

    def reduce(self, terms: Terms, combine: Combine, identity: float) -> State:
        """Only adds."""

        def take(at: Any, sums: tuple[State, ...]) -> tuple[State, ...]:
            pairs = zip(sums, terms(self.get(at)), strict=True)
            return tuple(add_compensated(total, lost, term) for (total, lost), term in pairs)

        start = tuple((self.wide(identity), self.wide(0)) for _ in terms(self.wide(0)))
        sums = fori_loop(self.unit, self.size, self.tiling.group, start, take)
        return reduce_group(tuple(total for total, _ in sums), combine, self.tiling.group)

    def map(self, function: Map, is_costly: bool = False) -> PlainRow:
        return replace(self, get=lambda at: function(self.get(at)))

    def store(self, y: RowSpan, table_stride: Any, finish: Finish) -> None:
        def write(at: Any) -> None:
            y.memory[y.start + at] = finish(self.get(at), lambda table: table[at])

        repeat(self.unit, self.size, self.tiling.group, write)


@dataclass
class LoopedRow(PlainRow):
    """A row that is read again for each pass, from a CPU's cache.

    It is at least as long as its group. Its last step goes back over some elements, so no unit is ever idle.
    """

    kept: Any = None
    """Shared memory in which the next pass leaves the values for `store`."""

    def reduce(self, terms: Terms, combine: Combine, identity: float) -> State:
        kept, get, group = self.kept, self.get, self.tiling.group
        whole, start = self.size // group * group, tuple(self.wide(identity) for _ in terms(self.wide(0)))
        step = _BLOCK * group

        def terms_at(base: Any) -> State:
            value = get(base + self.unit)
            if kept is not None:
                kept[base + self.unit] = value
            return terms(value)

        def block(first: Any, total: State) -> State:
            """Each starts afresh, so that rounding errors stay small."""
            stop = minimum(first + step, whole)
            return combine(
                total, fori_loop(first, stop, group, start, lambda at, own: combine(own, terms_at(at)))
            )

        def last_step(base: Any, total: State) -> State:
            is_new = base + self.unit >= whole
            return combine(total, tuple(select(is_new, term, identity) for term in terms_at(base)))

        total = fori_loop(0, whole, step, start, block)
        if kept is not None:
            sync_plane()  # In the last step a unit takes elements that were another's.
        total = step_if(whole < self.size, difference(self.size, group), total, last_step)
        if kept is not None:
            self.get, self.kept = kept.__getitem__, None
        return reduce_group(total, combine, group)

    def first_elements(self) -> Any:
        """One for each unit."""
        return self.get(self.unit)

    def map(self, function: Map, is_costly: bool = False) -> LoopedRow:
        room = self.tiling.stashed * self.tiling.units
        kept = shared(self.wide, room) if is_costly and room else None
        return replace(self, get=lambda at: function(self.get(at)), kept=kept)

    def store(self, y: RowSpan, table_stride: Any, finish: Finish) -> None:
        def result(base: Any) -> Any:
            return finish(self.get(base + self.unit), lambda table: table[base + self.unit])

        def write(base: Any, value: Any) -> None:
            y.memory[y.start + base + self.unit] = value

        # The last step comes from elements that the others may overwrite.
        last = difference(self.size, self.tiling.group)
        ending = result(last)
        sync_plane()
        repeat(0, last, self.tiling.group, lambda base: write(base, result(base)))
        sync_plane()
        write(last, ending)


Row = HeldRow | PlainRow
