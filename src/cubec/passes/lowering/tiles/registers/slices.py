"""Backward slices: the scalar code that a load's position needs, so that it can run ahead of the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from cubec import types as t
from cubec.ir import ops
from cubec.ir.copying import empty_copy
from cubec.ir.core import Block, Effect, Op, Value, defining_op
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.layouts import holds_tile

Scalars = dict[Value, Value]
"""The copy of each value. Parameters and literals stand for themselves."""


def slice_of(wanted: Iterable[Op], facts: Facts) -> set[Op] | None:
    """All that decides some ops' operands, and how often they run.

    None if that takes a tile, or memory that changes.
    """
    roots = set(wanted)
    needed, pending = set(roots), list(roots)
    while pending:
        op = pending.pop()
        holder = op.block.holder
        assert holder
        more: list[Op | None] = [*map(defining_op, op.args)]
        if holder.parent:
            more.append(holder)
        if isinstance(op, ops.Repetition):
            more += ops.escaping_jumps(op.body)
        elif isinstance(op, ops.Alloc):
            more += [user for user in op.result.users() if not isinstance(user, ops.Load | ops.TileAccess)]
        if op not in roots and not _can_repeat(op, facts):
            return None
        for each in more:
            if each and each not in needed:
                needed.add(each)
                pending.append(each)
    return needed


def _can_repeat(op: Op, facts: Facts) -> bool:
    if any(map(holds_tile, (*op.args, *op.outputs))):
        return False
    if isinstance(op, ops.Slice | ops.View):
        return ops.container_type(op.result).space is not t.Space.LOCAL
    if isinstance(op, ops.Access) and op.container.space is not t.Space.LOCAL:
        return isinstance(op, ops.Load) and facts.is_unchanged(op.memory)
    return True


def slice_of_iteration(load: Op, loop: ops.For, facts: Facts) -> list[Op] | None:
    """The ops that give a load's position from the loop's counter, if no earlier iteration matters."""
    needed: set[Op] = set()
    pending = list(load.args[1:-1])
    while pending:
        op = defining_op(pending.pop())
        if op is None or op in needed or op.block is not loop.body:
            continue
        if isinstance(op, ops.Load) and isinstance(op.container, t.Var):
            changes = (user for user in op.memory.users() if isinstance(user, ops.Store))
            is_pure = not any(loop in each.ancestors() for each in changes)
        else:
            is_pure = facts.is_unchanged(op.memory) if isinstance(op, ops.Load) else op.effect is Effect.NONE
        if not is_pure or any(map(holds_tile, op.args)):
            return None
        needed.add(op)
        pending += op.args
    return [op for op in loop.body.statements() if op in needed]


def subscripts_at(
    writer: Writer, load: ops.TileLoad, loop: ops.For, facts: Facts, scalars: Scalars, counter: Value
) -> list[Value]:
    """Writes the load's position in another iteration, which may lie past the last."""
    scalars = scalars | {loop.counter: counter}
    for op in slice_of_iteration(load, loop, facts) or ():
        if isinstance(copy := copy_op(writer, op, scalars), ops.Load) and copy.subscripts:
            copy.set_detail(ops.Guard.PADDED)
    return [scalars.get(each, each) for each in load.subscripts]


def copy_op(writer: Writer, op: Op, scalars: Scalars) -> Op:
    """Its blocks are empty."""
    return writer.insert(empty_copy(op, scalars))


def copy_slice(
    writer: Writer, block: Block, needed: set[Op], scalars: Scalars, load: Callable[[ops.TileLoad], None]
) -> None:
    for op in block.statements():
        writer.loc = op.loc
        if op in needed and isinstance(op, ops.TileLoad):
            load(op)
        elif op in needed:
            for old, new in zip(op.blocks, copy_op(writer, op, scalars).blocks, strict=True):
                with writer.inside(new):
                    copy_slice(writer, old, needed, scalars, load)
