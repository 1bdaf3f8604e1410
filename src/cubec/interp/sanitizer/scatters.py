"""Tells which stores of a lowered kernel are one execution of a `tile_scatter`, whose elements may meet."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cubec.interp.sanitizer.orders import Order
from cubec.interp.sanitizer.stamps import agent_of, time_of
from cubec.interp.values import Mask, Values
from cubec.ir.core import Op


class Scatters:
    """For one batch. A cube's units all run a scatter equally often, so a count names the execution."""

    def __init__(self, scatter_of: Mapping[Op, Op], order: Order) -> None:
        self._scatter_of, self._order = scatter_of, order
        self._counts: dict[Op, Values] = {}
        """How often each unit has reached each store."""
        self._by_time: dict[int, tuple[Op, Values]] = {}

    def reach(self, store: Op, mask: Mask) -> bool:
        """Gives whether the store is a scatter's. The mask includes the units that are out of bounds."""
        if is_scatter := store in self._scatter_of:
            self._counts[store] = mask.astype(np.int32) + self._counts.get(store, 0)
        return is_scatter

    def note(self, store: Op, time: int) -> None:
        self._by_time[time] = self._scatter_of[store], self._counts[store]

    def are_own(self, store: Op, stamps: Values, units: Values) -> Mask:
        """Where a stamp was left by the execution that the unit beside it is in."""
        size, times = self._order.batch.units_per_cube, time_of(stamps)
        others = np.asarray(self._order.unit_of(agent_of(stamps)))  # type: ignore[arg-type]
        own: Mask = np.zeros(len(stamps), np.bool_)
        for time in self._by_time.keys() & np.unique(times).tolist():
            scatter, counts = self._by_time[time]
            if scatter is self._scatter_of[store]:
                at = (times == time) & (others // size == units // size)
                own[at] = counts[others[at]] == self._counts[store][units[at]]
        return own
