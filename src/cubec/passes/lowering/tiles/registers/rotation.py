"""Delays a matmul by one iteration, so that it runs during the work that feeds the next one.

In attention, the product of one block's weights and values then overlaps the softmax of the next block.
"""

from __future__ import annotations

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.products import MatmulKind, TileProduct
from cubec.passes.lowering.tiles.registers.slices import Scalars, copy_op
from cubec.passes.lowering.tiles.registers.streams import Streams
from cubec.passes.lowering.tiles.registers.uses import VIEWS, is_var_load, sources

_MOST_BYTES = 192 * 4
"""Of registers, that the sums and the delayed factor may take in each unit."""
_LEAST_FMAS = 192
"""For each element of the delayed factor. With fewer, the other work is too long to gain by an overlap."""

Conditions = dict[Op, Value]
"""The loads and matmuls that run only if a scalar is true. Otherwise such a matmul gives its start."""


def rotate_loops(
    kernel: Kernel, facts: Facts, streams: Streams, units: int, products: dict[Op, TileProduct]
) -> Conditions:
    conditions: Conditions = {}
    for loop in kernel.body.all_ops():
        if not isinstance(loop, ops.Repetition) or ops.escaping_jumps(loop.body):
            continue
        own = [op for op in loop.body.all_ops() if op in products]
        if len(own) < 2 or any(op.block is not loop.body for op in own):
            continue
        held = sum(t.size_of(x.ty, kernel.index_bits) for x in (*(op.result for op in own), own[-1].args[0]))
        is_plain = all(products[op].instruction is MatmulKind.WGMMA for op in own)
        is_plain &= (1 << len(products[own[0]].left.depth)) + (
            1 << len(products[own[-1]].columns)
        ) >= _LEAST_FMAS
        if is_plain and products[own[-1]].left.value is own[-1].args[0] and held <= units * _MOST_BYTES:
            conditions |= _rotate(loop, own[0], own[-1], facts, streams, kernel.index_bits)
    return conditions


def _rotate(
    loop: ops.Repetition, first: Op, last: Op, facts: Facts, streams: Streams, bits: int
) -> Conditions:
    left, right, start = last.args
    made = [defining_op(right)]
    while isinstance(view := made[0], VIEWS):
        made.insert(0, defining_op(view.args[0]))
    chain = [op for op in made if op and op.block is loop.body and len(op.result.uses) == 1]
    store = next(iter(last.result.users()), None)
    if chain != made or chain[0] not in streams or first not in sources(left):
        return {}
    if len(last.result.uses) != 1 or not isinstance(store, ops.Store) or store.block is not loop.body:
        return {}
    load, total, statements = chain[0], store.memory, loop.body.statements()
    others = [*statements[: statements.index(first)], *store.following()]
    if defining_op(total) in statements or any(total in op.args for each in others for op in each.all_ops()):
        return {}

    before = Writer.ahead_of(loop, bits)
    before.loc = last.loc
    changing = [x for x in (left, *load.args[1:]) if not isinstance(x, Literal)]
    kept = {value: before.var(Literal(value.ty, 0), name=value.name) for value in changing}
    is_due = before.var(False, name="is_due")
    conditions: Conditions = {}
    for writer in (Writer.behind(first, bits), Writer.behind(loop, bits)):
        writer.loc, condition = last.loc, writer.load(is_due)
        values: Scalars = {value: writer.load(var) for value, var in kept.items()}
        copy, *_ = [copy_op(writer, op, values) for op in chain]
        product = writer.op(ops.TileMatmul, values[left], values[right], writer.load(total))
        writer.store(total, product)
        assert isinstance(copy, ops.TileLoad)
        facts.stands_for(copy, load)
        box = streams[load].box
        streams[copy] = streams[load]._replace(box=box and box._replace(op=copy))
        conditions |= {copy: condition, product.op: condition}  # type: ignore[attr-defined]
    writer = Writer.ahead_of(store, bits)
    earlier = defining_op(start)
    is_stored_once = sum(isinstance(op, ops.Store) and op in loop.all_ops() for op in total.users()) == 2
    if not (
        earlier in statements
        and earlier
        and is_var_load(earlier)
        and earlier.args[0] is total
        and is_stored_once
    ):
        writer.store(total, start)
    for value, var in kept.items():
        writer.store(var, value)
    writer.store(is_due, True)
    del streams[load]
    for op in (store, last, *reversed(chain)):
        op.remove()
    return conditions
