"""Copies of ops, for inlining and unrolling, and so that no pass touches the user's module."""

from collections.abc import Callable

from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.core import Block, Value
from cubec.ir.functions import Kernel

Relocate = Callable[[Location | None], Location | None]


def clone_into(
    target: Block, source: Block, copies: dict[Value, Value], relocate: Relocate | None = None
) -> None:
    """Appends copies of the ops in `source`, leaving out those that follow a jump."""
    for op in source.statements():
        copy = type(op).make(
            [copies.get(arg, arg) for arg in op.args],
            [output.ty for output in op.outputs],
            op.detail,
            relocate(op.loc) if relocate else op.loc,
        )
        for output, new in zip(op.outputs, copy.outputs, strict=True):
            new.name = output.name
            copies[output] = new
        for block in op.blocks:
            copy.add_block(Block())
            _clone_params(copy.blocks[-1], block, copies)
            clone_into(copy.blocks[-1], block, copies, relocate)
        target.adopt((copy,))
        if isinstance(op, ops.Jump):
            break


def clone_kernel(kernel: Kernel) -> Kernel:
    copy = Kernel.with_settings(kernel.symbol, kernel.settings, kernel.loc)
    copies: dict[Value, Value] = {}
    _clone_params(copy.body, kernel.body, copies)
    clone_into(copy.body, kernel.body, copies)
    return copy


def _clone_params(target: Block, source: Block, copies: dict[Value, Value]) -> None:
    for param in source.params:
        copies[param] = target.add_param(param.ty, param.name, param.place)
