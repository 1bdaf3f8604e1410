"""Queries about where a tile comes from, and where it is used."""

from __future__ import annotations

from collections.abc import Iterable

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Op, Value, defining_op
from cubec.passes.lowering.tiles.registers.layouts import all_bits, holds_tile, inverse, operand_bits, tile_of

VIEWS = (ops.TileReshape, ops.TileTranspose)
"""These also apply to a tile in shared memory."""


def statement_in(block: Block, op: Op) -> Op:
    return next(each for each in (op, *op.ancestors()) if each.block is block)


def last_statement(start: Op, users: Iterable[Op]) -> Op:
    """The last one in the block of `start` that holds one of the users, or else `start`."""
    holders = {statement_in(start.block, user) for user in users}
    return next((op for op in reversed(start.following()) if op in holders), start)


def has_jump(op: Op) -> bool:
    """Whether control can leave the op's block from within it."""
    inner = [jump for block in op.blocks for jump in ops.escaping_jumps(block)]
    return isinstance(op, ops.Jump) or any(jump.target() is not op for jump in inner)


def loops_around(op: Op, ignored: Op | None) -> list[ops.Repetition]:
    return [each for each in op.ancestors() if isinstance(each, ops.Repetition) and each is not ignored]


def origin(value: Value) -> tuple[Op | None, dict[int, int]]:
    """The op that made a tile before any reshape or transpose, and where that op's bits are now."""
    bits = {bit: bit for bit in all_bits(tile_of(value))}
    while isinstance(op := defining_op(value), VIEWS):
        step, value = operand_bits(op), op.args[0]
        bits = {bit: step[earlier] for bit, earlier in bits.items()}
    return op, inverse(bits)


def products_of(value: Value) -> list[Op]:
    """The matmuls that have it as a factor, perhaps reshaped or transposed."""
    found = [op for op, place in value.uses if isinstance(op, ops.TileMatmul) and place < 2]
    return found + [each for op in value.users() if isinstance(op, VIEWS) for each in products_of(op.result)]


def sources(value: Value) -> set[Op]:
    """The loads and matmuls that a tile is computed from, through vars too."""
    found: set[Op] = set()
    reached = {value: None}
    pending = [value]
    while pending:
        value = pending.pop()
        if (op := defining_op(value)) is None:
            continue
        if isinstance(op, ops.TileAccess | ops.TileMatmul):
            found.add(op)
            continue
        stores = value.users() if isinstance(value.ty, t.Var) else []
        for arg in (*op.args, *(store.args[-1] for store in stores)):
            if holds_tile(arg) and arg not in reached:
                reached[arg] = None
                pending.append(arg)
    return found


def is_var_load(op: Op) -> bool:
    return isinstance(op, ops.Load) and holds_tile(op.memory)


def var_only_added_to(product: Op) -> Value | None:
    """The var that a matmul starts from and goes to, if nothing else in the loop around it uses that."""
    load, users = defining_op(product.args[2]), list(product.result.users())
    if not (load and is_var_load(load) and len(load.result.uses) == len(users) == 1):
        return None
    var, loop = load.args[0], product.block.holder
    inside = {op for op in (defining_op(var), *var.users()) if op and loop in list(op.ancestors())}
    return var if inside == {load, *users} and all(op.block is product.block for op in inside) else None
