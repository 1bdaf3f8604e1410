"""Turns a `loop` that steps a var up to a limit into a `for`, whose counter the analyses understand.

Python's `while i < n: …; i += stride` arrives as such a loop. A `for` never wraps, so the step must not.
"""

from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Effect, Literal, Op, Result, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.literals import integer_range
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.loops import LoopInvariants
from cubec.passes.analysis.ranges import Ranges
from cubec.passes.context import Context


class _Induction(NamedTuple):
    current: ops.Load
    exit: Op
    test: Op
    """`current < limit` or `current <= limit`, perhaps in a wider type."""
    limit: Value
    step: Value


def count_loops(kernel: Kernel, context: Context) -> None:
    loops = [op for op in kernel.body.all_ops() if isinstance(op, ops.Loop)]
    found: dict[Op, _Induction] = {loop: each for loop in loops if (each := _induction(loop, kernel))}
    if found:
        ranges, exact = Ranges(kernel, context.launch), list[Op]()
        ranges.walk(lambda op: exact.append(op) if op in found and _never_wraps(found[op], ranges) else None)
        for loop in exact:
            _rewrite(loop, found[loop], Writer.ahead_of(loop, kernel.index_bits))


def _induction(loop: ops.Loop, kernel: Kernel) -> _Induction | None:
    statements = loop.body.statements()
    exit = next((op for op in statements if op.effect is Effect.ACTS), None)
    if not (isinstance(exit, ops.If) and exit.otherwise.is_empty):
        return None
    # A unit that is about to leave still takes part in a plane op ahead of the test.
    if any(isinstance(op, ops.PlaneOp) for op in statements[: statements.index(exit)]):
        return None
    negation = defining_op(exit.args[0])
    test = defining_op(negation.args[0]) if isinstance(negation, ops.Not) else None
    if [type(op) for op in exit.then.statements()] != [ops.Break] or not isinstance(test, _ORDERS):
        return None
    position, limit = test.args if isinstance(test, ops.Lt | ops.Le) else test.args[::-1]
    current = defining_op(position)
    if isinstance(current, ops.Cast) and _widens(current, kernel.index_bits):
        current = defining_op(current.args[0])
    if not (isinstance(current, ops.Load) and isinstance(current.container, t.Var)):
        return None
    if current.block is not loop.body or not t.is_integer(current.item):
        return None
    invariants = LoopInvariants(loop)
    stores = [op for op in current.memory.users() if isinstance(op, ops.Store) and op in invariants.inside]
    increment = (
        defining_op(stores[0].values[0]) if len(stores) == 1 and stores[0].block is loop.body else None
    )
    if not isinstance(increment, ops.Add) or current.result not in increment.args:
        return None
    step = increment.args[increment.args[0] is current.result]
    continues = any(isinstance(jump, ops.Continue) for jump in ops.escaping_jumps(loop.body))
    if continues or not invariants.variant.isdisjoint((current.memory, limit, step)):
        return None
    return _Induction(current, exit, test, invariants.hoist(limit), invariants.hoist(step))


_ORDERS = (ops.Lt, ops.Le, ops.Gt, ops.Ge)


def _widens(cast: ops.Cast, index_bits: int) -> bool:
    if not all(t.is_integer(each.ty) for each in (cast.args[0], cast.result)):
        return False
    old, new = (integer_range(t.element_of(each.ty), index_bits) for each in (cast.args[0], cast.result))
    return new[0] <= old[0] and old[1] <= new[1]


def _never_wraps(induction: _Induction, ranges: Ranges) -> bool:
    relations, ty = ranges.relations, induction.current.item
    limit, step = map(relations.form, (induction.limit, induction.step))
    stop = limit + isinstance(induction.test, ops.Le | ops.Ge)
    largest_step = (1 << t.bits_of(t.element_of(ty), ranges.kernel.index_bits) - 1) - 1
    is_forward = relations.ensures(step - 1, step * -1 + largest_step)
    return is_forward and all(relations.fits(each, ty) for each in (limit, stop + step - 1))


def _rewrite(loop: Op, induction: _Induction, writer: Writer) -> None:
    current = induction.current
    users = current.memory.users()
    is_fresh = isinstance(current.memory, Result) and current.memory.op.block is loop.block
    if is_fresh and all(op is current or isinstance(op, ops.Store) for op in users):
        next(op for op in users if op is not current and op.block is current.block).remove()
    stop = Term(writer, induction.limit).cast(t.element_of(current.item))
    if isinstance(induction.test, ops.Le | ops.Ge):
        stop += stop.wrap(Literal(current.item, 1))
    counted = writer.open_for([writer.load(current.memory), stop.value, induction.step])
    counted.counter.name = current.memory.name
    induction.exit.remove()
    current.replace_with(counted.counter)
    counted.body.adopt(loop.blocks[0].statements())
    loop.remove()
