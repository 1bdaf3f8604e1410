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
        """The last two have an entry for each operand, and then one for `out`."""
        assert plan.made is not None
        self._device, self._shape, self._dtype = client._device, plan.made.shape, plan.made.dtype
        *operands, out = given
        arrays = [array for array in operands if array is not None]
        self._gives_numpy = bool(arrays) and all(isinstance(array, np.ndarray) for array in arrays)
        if out is None:
            out = (np.empty if self._gives_numpy else client.empty)(0, self._dtype)
        bound = [
            launch.kernel.bind(launch.cube_count, *launch.args, client=client, **launch.keywords)
            for launch in plan.launches
        ]
        self._launches = LaunchSequence(
            self._device, bound, [*operands, out], plan.scratch_bytes, given[-1] is None, plan.error
        )
        self.guards = self._launches.guards if plan.runs_user_code else []
        self.overlap_ranges = _overlap_ranges(views)
        """For each operand, the open range of distances from it at which `out` shares its bytes."""

    def run(self, given: Sequence[Any], addresses: list[int], scalars: Sequence[Any], stream: object) -> Any:
        out = given[-1]
        if out is None:
            if self._gives_numpy:
                out = np.empty(self._shape, self._dtype)
                addresses[-1] = host_address(out)
            else:
                out = Array._new(self._device, self._shape, self._dtype)
                addresses[-1] = out.address
            given = [*given]
            given[-1] = out
        self._launches.run(given, addresses, scalars, stream)
        return out


def _overlap_ranges(views: Sequence[ArrayView | None]) -> list[tuple[int, int, int]]:
    def ends(view: ArrayView) -> tuple[int, int]:
        low = view.flat().offset
        return low, low + view.span * view.dtype.itemsize

    *operands, out = views
    if out is None or not out.size:
        return []
    low, high = ends(out)
    return [(view.slot, ends(view)[0] - high, ends(view)[1] - low) for view in operands if view and view.size]
