"""Brings jumps into the shapes that the CPU's barrier splitting and CUDA's plane masks rely on."""

from functools import cached_property, partial

from cubec.ir import ops
from cubec.ir.core import Block, Op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.context import Context
from cubec.passes.utils.jumps import JumpRemover, with_ancestors


def holders_of(kernel: Kernel, *kinds: type[Op]) -> set[Op]:
    """The ops of some kinds, and every op around one."""
    return with_ancestors(op for op in kernel.body.all_ops() if isinstance(op, kinds))


def jumps_out_of(op: Op, known: dict[Op, list[ops.Jump]] | None = None) -> list[ops.Jump]:
    """The jumps that lead somewhere other than just after a construct.

    A walk that asks at each level of a nest shares one `known`, or takes quadratic time.
    """
    known = {} if known is None else known
    if op not in known:
        jumps = []
        for block in op.blocks:
            for inner in block.statements():
                if isinstance(inner, ops.Jump):
                    jumps.append(inner)
                elif inner.blocks:
                    jumps += jumps_out_of(inner, known)
        is_loop = isinstance(op, ops.Repetition)
        known[op] = [jump for jump in jumps if isinstance(jump, ops.Return)] if is_loop else jumps
    return known[op]


def remove_barrier_continues(kernel: Kernel, context: Context) -> None:
    """Turns each `continue` of a loop with a barrier into a flag.

    Such a loop runs once for the whole cube, so no unit can start its next iteration alone.
    """
    remove_continues(kernel, holders_of(kernel, ops.SyncCube))


def remove_continues(kernel: Kernel, among: set[Op]) -> None:
    for loop in kernel.body.all_ops():
        if isinstance(loop, ops.Repetition) and loop in among:
            continues = [jump for jump in ops.escaping_jumps(loop.body) if isinstance(jump, ops.Continue)]
            JumpRemover(continues, "skipped", kernel.index_bits).to_end_of(loop.body)


class PlaneControl:
    """Where a kernel must know which units of a plane are active, and where that can change."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.jumps_out_of = partial(jumps_out_of, known={})
        self.with_barriers = holders_of(kernel, ops.SyncCube)
        with_plane_ops = holders_of(kernel, ops.PlaneOp, ops.SyncPlane)
        self.tracked = with_plane_ops | self.with_barriers if with_plane_ops else set()
        """The constructs inside which the active units are followed."""

    @cached_property
    def uniformity(self) -> Uniformity:
        """It is the costly part, and most kernels never ask for it."""
        return Uniformity.of_gang(self._kernel, self._kernel.plane_dim)

    def diverges(self, op: Op) -> bool:
        return self.uniformity.diverges(op) and op not in self.with_barriers


def expose_plane_exits(kernel: Kernel, context: Context) -> None:
    """Makes each jump that splits a plane the end of an arm of one `if` that all active units reach.

    One ballot at that `if` then tells the units that stay who has left.
    """
    if holders_of(kernel, ops.PlaneOp, ops.SyncPlane):
        remove_continues(kernel, PlaneControl(kernel).tracked)
        # A rewrite can make more values vary, so the analysis is run again until nothing is hidden.
        while _expose(kernel.body, PlaneControl(kernel), kernel.index_bits):
            pass


def _expose(block: Block, control: PlaneControl, index_bits: int) -> bool:
    changed = False
    for op in block.statements():
        jumps = control.jumps_out_of(op)
        is_untracked_loop = isinstance(op, ops.Repetition) and op not in control.tracked
        followed = jumps and not control.diverges(op) and not is_untracked_loop
        exposed = isinstance(op, ops.If) and all(jump.block.holder is op for jump in jumps)
        if jumps and not followed and not exposed:
            for kind in (ops.Return, ops.Break):
                hoist_jumps(op, [jump for jump in jumps if isinstance(jump, kind)], index_bits)
            changed = True
        elif op in control.tracked or followed:
            for inner in op.blocks:
                changed |= _expose(inner, control, index_bits)
    return changed


def hoist_jumps(op: Op, jumps: list[ops.Jump], index_bits: int) -> None:
    """Makes jumps of one kind leave `op` first, and jump from an `if` just after it."""
    if jumps:
        writer, taken = JumpRemover(jumps, "leaving", index_bits).to_just_after(op)
        with writer.if_(taken):
            writer.emit(type(jumps[0]), detail=jumps[0].detail)
