"""What fences and atomics have ordered.

A fence makes news of all that its unit knows. An atomic write leaves the unit's news at its item, an atomic
read hears what is there, and the reader's next fence makes that known. News is a graph, so that passing it on
costs the same however much it holds; it is searched only for an access that no sync has ordered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cubec.interp.values import Mask, Values
from cubec.ir import ops


@dataclass(frozen=True, eq=False, slots=True)
class News:
    time: int
    """That of its latest fence."""
    parts: tuple[News, ...]
    fence: Callable[[], tuple[int, Values]] | None = None
    """Gives a group, and how far the fence's unit knew each agent of it."""


def _joined(*parts: News | None) -> News | None:
    distinct = tuple(part for part in dict.fromkeys(parts) if part)
    if len(distinct) < 2:
        return distinct[0] if distinct else None
    return News(max(part.time for part in distinct), distinct)


class Hearsay(NamedTuple):
    """One unit's news. A sync pools all three, so one unit may fence and another do the atomic."""

    heard: News | None = None
    known: News | None = None
    told: News | None = None


_NONE = Hearsay()


def _pooled(hearsays: Iterable[Hearsay]) -> Hearsay:
    return Hearsay(*(_joined(*each) for each in zip(*hearsays, strict=True)))


class Rumours:
    """The news of a batch's units. It is false while there is none."""

    def __init__(self, group_size: int) -> None:
        self._group_size = group_size
        self._units: dict[int, Hearsay] = {}
        self._last_search: tuple[News | None, int, Values, Values] = (None, 0, np.empty(0), np.empty(0))

    def __bool__(self) -> bool:
        return bool(self._units)

    def pooled(self, units: Sequence[int], more: Hearsay = _NONE) -> Hearsay:
        return _pooled({more, *(self._units.get(unit, _NONE) for unit in units)})

    def tell(self, units: Sequence[int], hearsay: Hearsay) -> None:
        after = {own: _pooled([own, hearsay]) for own in {self._units.get(unit, _NONE) for unit in units}}
        self._units.update({unit: after[self._units.get(unit, _NONE)] for unit in units})

    def share(self, units: Sequence[int]) -> None:
        if any(hearsay := self.pooled(units)):
            self._units.update(dict.fromkeys(units, hearsay))

    def fence(
        self, units: Values, first_agent: int, now: int, row: Callable[[int], tuple[int, Values]]
    ) -> None:
        def knowledge(unit: int) -> tuple[int, Values]:
            group, times = row(unit)
            times[(first_agent + unit) % len(times)] = now
            return group, times

        learnt = {own: _joined(own.heard, own.known) for own in {_NONE, *self._units.values()}}
        for unit in units.tolist():
            known = learnt[self._units.get(unit, _NONE)]
            told = News(now, (known,) if known else (), partial(knowledge, unit))
            self._units[unit] = Hearsay(None, known, told)

    def atomic(
        self, op: ops.AtomicAccess, units: Values, places: Values, posted: dict[int, News | None]
    ) -> None:
        """`posted` holds the news at each address. The units take their turns in order."""
        for unit, place in zip(units.tolist(), places.tolist(), strict=True):
            own, there = self._units.get(unit, _NONE), posted.get(place)
            if isinstance(op, ops.AtomicStore):
                there = None
            elif there and op.is_used:
                self._units[unit] = Hearsay(_joined(own.heard, there), own.known, own.told)
            if op.writes:
                posted[place] = _joined(there, own.told)

    def knows(self, units: Values, agents: Values, times: Values) -> Mask:
        """Whether each unit has news of what an agent did at a time."""
        askers: dict[News | None, list[int]] = {}
        for position, unit in enumerate(units.tolist()):
            askers.setdefault(self._units.get(unit, _NONE).known, []).append(position)
        answers = np.zeros(len(units), np.bool_)
        for news, asking in askers.items():
            if news:
                groups, rows = self._search(news, int(times[asking].min()))
                group, member = np.divmod(agents[asking], self._group_size)
                found = np.searchsorted(groups, group, side="right") - 1
                answers[asking] = (groups[found] == group) & (times[asking] < rows[found, member])
        return answers

    def _search(self, news: News, since: int) -> tuple[Values, Values]:
        """The groups in order, and how far each agent of them is known. Older news is left out."""
        if self._last_search[0] is news:
            if self._last_search[1] <= since:
                return self._last_search[2:]
            since = 0
        rows: dict[int, Values] = {-1: np.zeros(self._group_size, np.int32)}
        waiting, seen = [news], {news}
        while waiting:
            if (each := waiting.pop()).time > since:
                if each.fence:
                    group, times = each.fence()
                    rows[group] = np.maximum(times, rows.get(group, 0))
                waiting += (part for part in each.parts if part not in seen)
                seen.update(each.parts)
        groups = sorted(rows)
        self._last_search = news, since, np.array(groups), np.array([rows[group] for group in groups])
        return self._last_search[2:]
