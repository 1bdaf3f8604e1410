"""Finds the barriers that must order global memory as well as shared memory.

Such a barrier makes a unit wait for its loads in flight, so the others name only `WorkgroupMemory`.
"""

from collections.abc import Iterable

from cubec.ir import ops
from cubec.ir.core import Op, Parameter, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.aliases import may_overlap, root_of
from cubec.passes.analysis.launch import Launch


def global_orderings(kernel: Kernel, launch: Launch) -> set[Op]:
    """The barriers that lie between two global accesses which may overlap, and of which one writes.

    If a loop with no global access holds such a barrier, it gives the loop instead, which gets a memory
    barrier on each side. In Vulkan's memory model those two synchronise through a control barrier between.
    """
    all_ops = kernel.body.all_ops()
    barriers: list[Op] = [op for op in all_ops if isinstance(op, ops.SyncCube | ops.SyncPlane)]
    # A fence passes on what its unit has seen through a barrier.
    if not barriers or any(isinstance(op, ops.Fence) for op in all_ops):
        return set(barriers)
    number = {op: at for at, op in enumerate(all_ops)}

    def time(op: Op) -> int:
        """All the ops of a loop may come before and after each other."""
        return number[[op, *_loops(op.ancestors())][-1]]

    spans: dict[tuple[Value, bool], tuple[int, int]] = {}
    """The times of the first and the last of each parameter's reads, and of its writes."""
    accessing: set[Op] = set()
    for op in all_ops:
        if isinstance(op, ops.Access | ops.MatrixAccess) and isinstance(
            root := root_of(op.memory), Parameter
        ):
            key, now = (root, op.writes), time(op)
            spans[key] = spans.get(key, (now,))[0], now
            accessing.update(op.ancestors())
    times = {time(each) for each in barriers}
    conflicting: set[int] = set()
    for (earlier, wrote), (first, _) in spans.items():
        for (later, writes), (_, last) in spans.items():
            between = {each for each in times - conflicting if first <= each <= last}
            if between and (wrote or writes) and may_overlap(earlier, later, launch):
                conflicting |= between
    return {
        [op, *(loop for loop in _loops(op.ancestors()) if loop not in accessing)][-1]
        for op in barriers
        if time(op) in conflicting
    }


def _loops(holders: Iterable[Op]) -> list[Op]:
    return [each for each in holders if isinstance(each, ops.Repetition)]
