"""A plan with its launches bound, so that a call only fills in addresses and scalars."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cubec.clients import Client
from cubec.kernels.framework.planning import Plan
from cubec.kernels.framework.views import ArrayView
from cubec.runtime.addresses import host_address
from cubec.runtime.arrays import Array
from cubec.runtime.sequences import LaunchSequence


class Program:
    """All that one kind of call does."""

    def __init__(
        self, plan: Plan, client: Client, views: Sequence[ArrayView | None], given: Sequence[object]
    ) -> None:
        """The last two have an entry for each operand, and then one for each result."""
        first = plan.out_slot
        self._device, self._results = client._device, len(plan.made)
        self._new = [
            (slot, made.shape, made.dtype)
            for slot, made in enumerate(plan.made, first)
            if made and given[slot] is None
        ]
        arrays = [array for array in given[:first] if array is not None]
        self._gives_numpy = bool(arrays) and all(isinstance(array, np.ndarray) for array in arrays)
        samples = list(given)
        for slot, _, dtype in self._new:
            samples[slot] = (np.empty if self._gives_numpy else client.empty)(0, dtype)
        bound = [
            launch.kernel.bind(launch.cube_count, *launch.args, client=client, **launch.keywords)
            for launch in plan.launches
        ]
        self._launches = LaunchSequence(
            self._device, bound, samples, first, plan.scratch_bytes, bool(self._new), plan.error
        )
        self.guards = self._launches.guards if plan.runs_user_code else []
        self.overlap_ranges = _overlap_ranges(views, first)
        """For each `out` and earlier array, the open range of distances at which the two share bytes."""

    def run(self, given: Sequence[Any], addresses: list[int], scalars: Sequence[Any], stream: object) -> Any:
        given = [*given]
        for slot, shape, dtype in self._new:
            if self._gives_numpy:
                given[slot] = np.empty(shape, dtype)
                addresses[slot] = host_address(given[slot])
            else:
                given[slot] = Array._new(self._device, shape, dtype)
                addresses[slot] = given[slot].address
        self._launches.run(given, addresses, scalars, stream)
        return given[-1] if self._results == 1 else tuple(given[-self._results :])


def _overlap_ranges(views: Sequence[ArrayView | None], first_out: int) -> list[tuple[int, int, int, int]]:
    def ends(view: ArrayView) -> tuple[int, int]:
        low = view.flat().offset
        return low, low + view.span * view.dtype.itemsize

    present = [view for view in views if view and view.size]
    return [
        (out.slot, view.slot, ends(view)[0] - ends(out)[1], ends(view)[1] - ends(out)[0])
        for out in present
        for view in present
        if out.slot >= first_out and view.slot < out.slot
    ]
