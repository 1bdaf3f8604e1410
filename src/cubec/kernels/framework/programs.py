"""A plan with its kernels loaded, so that a call only fills in addresses and scalars."""

from collections.abc import Sequence
from typing import Any

from cubec.clients import Client
from cubec.kernels.framework.operands import operand_class
from cubec.kernels.framework.planning import Plan
from cubec.kernels.framework.views import ArrayView
from cubec.runtime.arrays import Array
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.sequences import FastRun, LaunchSequence, SequenceMemory
from cubec.runtime.steps import SequenceStep

OverlapRanges = Sequence[tuple[int, int, int, int]]
"""The slots of an `out` and of an earlier array, and the open range of distances at which they overlap."""


class FastProgram:
    """What a call needs if nothing about it is unusual."""

    __slots__ = ("fast", "lengths", "overlap_ranges")

    def __init__(self, fast: FastRun, lengths: Sequence[int], overlap_ranges: OverlapRanges) -> None:
        self.fast, self.lengths, self.overlap_ranges = fast, lengths, overlap_ranges


class Program(FastProgram):
    """All that one kind of call does."""

    def __init__(
        self, plan: Plan, client: Client, views: Sequence[ArrayView | None], given: Sequence[object]
    ) -> None:
        """The last two have an entry for each operand, and then one for each result."""
        self.plan, self.client, self.views = plan, client, views
        self.variants, steps = [], []
        for launch in plan.launches:
            variant, flat = launch.kernel._variant(launch.args, launch.keywords, client)
            self.variants.append(variant)
            steps.append(SequenceStep(variant.kernel, launch.cube_count, flat))
        self.guards = [variant.unchanged for variant in self.variants] if plan.runs_user_code else []
        """If one is false, something that a kernel was compiled from has changed."""
        first, kind = plan.out_slot, operand_class(given[: plan.out_slot])
        kind = kind if adapter_for(kind).allocator else Array
        self.sequence = LaunchSequence(
            client._device, steps, given, first, memory_of(plan, views), kind, self.guards, plan.error
        )
        super().__init__(self.sequence.fast, (), overlap_ranges(views, first))

    def run(self, given: Sequence[Any], addresses: list[int], scalars: Sequence[Any], stream: object) -> Any:
        result = self.sequence.run(given, addresses, scalars, stream)
        self.fast = self.sequence.fast
        return result


def memory_of(plan: Plan, views: Sequence[ArrayView | None]) -> SequenceMemory:
    return SequenceMemory([view for view in views if view], plan.new_results, plan.scratch_bytes)


def overlap_ranges(views: Sequence[ArrayView | None], first_out: int) -> OverlapRanges:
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
