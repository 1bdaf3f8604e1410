"""Copies of ops, for inlining and unrolling, and so that no pass touches the user's module."""

from collections.abc import Callable

from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.copying import copy_params, empty_copy
from cubec.ir.core import Block, Value
from cubec.ir.functions import Kernel

Relocate = Callable[[Location | None], Location | None]


def clone_into(
    target: Block, source: Block, copies: dict[Value, Value], relocate: Relocate | None = None
) -> None:
    """Appends copies of the ops in `source`, leaving out those that follow a jump."""
    for op in source.statements():
        copy = empty_copy(op, copies)
        if relocate:
            copy.loc = relocate(op.loc)
        for old, new in zip(op.blocks, copy.blocks, strict=True):
            clone_into(new, old, copies, relocate)
        target.adopt((copy,))
        if isinstance(op, ops.Jump):
            break


def clone_kernel(kernel: Kernel) -> Kernel:
    copy = Kernel.with_settings(kernel.symbol, kernel.settings, kernel.loc)
    copies: dict[Value, Value] = {}
    copy_params(copy.body, kernel.body, copies)
    clone_into(copy.body, kernel.body, copies)
    return copy
