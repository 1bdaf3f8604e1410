"""Removes what the translator wrote in case it was needed, so that the IR reads like the kernel."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Effect, Op, Result


def tidy(body: Block) -> None:
    """Whatever can fault stays, used or not: a load from memory, a slice, a check."""
    pending = [op for op in body.all_ops() if len(op.outputs) == 1 or isinstance(op, ops.If)]
    allocs = [op for op in pending if op.outputs and isinstance(op.result.ty, t.Var)]
    while pending:
        op = pending.pop()
        if op.parent is not None and _is_dead(op):
            for dead in (*(op.result.users() if op.outputs else ()), op):
                if isinstance(dead.block.holder, ops.If):
                    pending.append(dead.block.holder)
                pending += [arg.op for arg in dead.args if isinstance(arg, Result)]
                dead.remove()
    for alloc in allocs:
        first = alloc.next_op
        if isinstance(first, ops.Store) and first.memory is alloc.result:
            alloc.args = first.args[-1:]
            first.remove()


def _is_dead(op: Op) -> bool:
    if op.blocks:
        return all(block.is_empty for block in op.blocks)
    result = op.result
    if isinstance(result.ty, t.Var):
        return all(isinstance(user, ops.Store) for user, _ in result.uses)
    if result.uses or not t.is_value(result.ty):
        return False
    return op.effect is Effect.NONE or (isinstance(op, ops.Load) and isinstance(op.container, t.Var))
