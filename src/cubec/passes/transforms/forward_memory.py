"""Keeps items of global and shared memory in values, where nothing else can touch them meanwhile.

A load of an item that the unit has just read or written is dropped. An item that a loop reads in every
iteration, as in `y[i] += …`, is loaded before the loop and stored after it.
"""

from collections.abc import Hashable

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.aliases import may_overlap, root_of, synchronises
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.loops import LoopInvariants
from cubec.passes.context import Context
from cubec.passes.utils.scopes import Scoped

_MOST_PROMOTED = 8
"""Each takes a register for the whole loop."""


def forward_memory(kernel: Kernel, context: Context) -> None:
    _Forwarding(context.launch).visit(kernel.body)
    # Inner loops come first, so that a load can leave several.
    for loop in reversed(kernel.body.all_ops()):
        if isinstance(loop, ops.For) and not ops.escaping_jumps(loop.body):
            _promote(loop, kernel, context.launch)


def _is_tracked(op: ops.Access) -> bool:
    return op.container.space in (t.Space.GLOBAL, t.Space.SHARED)


def _item(op: ops.Access) -> Hashable:
    return op.memory, *(each.value if isinstance(each, Literal) else each for each in op.subscripts)


class _Forwarding:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.known: Scoped[Hashable, tuple[Value, int]] = Scoped()
        """Each item's value, and when that was so."""
        self.written: dict[Value, int] = {}
        self.time = self.synchronised = 0

    def visit(self, block: Block) -> None:
        for op in block.statements():
            # A later iteration follows all that the loop does.
            for each in op.all_ops() if isinstance(op, ops.Repetition) else [op]:
                self._note_writes(each)
            for inner in op.blocks:
                with self.known.scope():
                    self.visit(inner)
            if isinstance(op, ops.Load) and _is_tracked(op):
                self._load(op)
            elif isinstance(op, ops.Store) and _is_tracked(op) and op.detail is ops.Guard.INBOUNDS:
                self.known[_item(op)] = op.values[0], self.time

    def _note_writes(self, op: Op) -> None:
        self.time += 1
        if synchronises(op):
            self.synchronised = self.time
        elif isinstance(op, ops.Access) and op.writes and _is_tracked(op):
            self.written[root_of(op.memory)] = self.time

    def _load(self, op: ops.Load) -> None:
        value, since = self.known.get(_item(op)) or (None, -1)
        later = [root for root, time in self.written.items() if time > since]
        root = root_of(op.memory)
        is_current = since >= self.synchronised and root not in later
        if value and is_current and not any(may_overlap(root, each, self.launch) for each in later):
            op.replace_with(value)
        else:
            self.known[_item(op)] = op.result, self.time


def _promote(loop: ops.For, kernel: Kernel, launch: Launch) -> None:
    invariants = LoopInvariants(loop)
    if any(map(synchronises, invariants.inside)):
        return
    accesses = [op for op in invariants.inside if isinstance(op, ops.Access) and _is_tracked(op)]
    items: dict[Hashable, list[ops.Access]] = {}
    for op in accesses:
        if invariants.variant.isdisjoint((op.memory, *op.subscripts)) and not op.atomic:
            items.setdefault(_item(op), []).append(op)
    for group in list(items.values())[:_MOST_PROMOTED]:
        first, stores = group[0], [op for op in group if op.writes]
        is_certain = first.block is loop.body and (not stores or any(op.block is loop.body for op in stores))
        if not is_certain or (stores and first.detail is not ops.Guard.INBOUNDS):
            continue
        root = root_of(first.memory)
        others = dict.fromkeys(
            root_of(op.memory) for op in accesses if (stores or op.writes) and op not in group
        )
        if root not in others and not any(may_overlap(root, each, launch) for each in others):
            place = [invariants.hoist(each) for each in (first.memory, *first.subscripts)]
            accesses = [op for op in accesses if op not in group]
            _keep_in_a_var(loop, group, place, kernel.index_bits)


def _keep_in_a_var(loop: ops.For, group: list[ops.Access], place: list[Value], index_bits: int) -> None:
    first = group[0]
    writer = Writer.ahead_of(loop, index_bits)
    writer.loc = first.loc
    start, stop, step = (Term(writer, each) for each in loop.args)
    if literal := loop.literal_step(index_bits):
        runs = (start < stop if literal > 0 else start > stop).value
    else:
        runs = (((step.signed() > 0) & (start < stop)) | ((step.signed() < 0) & (start > stop))).value
    var = writer.var(Literal(first.item, 0))
    if first.reads:
        with writer.if_(runs):
            writer.store(var, writer.load(*place, guard=first.detail))
    if any(op.writes for op in group):
        after = Writer.behind(loop, index_bits)
        after.loc = first.loc
        with after.if_(runs):
            after.store(*place, after.load(var), guard=first.detail)
    for op in group:
        op.args = (var, *op.values)
        op.set_detail(ops.Guard.MODE)
