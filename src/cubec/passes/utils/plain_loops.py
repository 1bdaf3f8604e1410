"""A `for`, written out as a `loop` with its counter in a var."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal
from cubec.ir.literals import integer_range, wrap
from cubec.ir.terms import Term
from cubec.ir.writer import Writer


def as_plain_loop(op: ops.For, index_bits: int) -> ops.Loop:
    """The counter moves on before the body runs, so a `continue` needs no change."""
    writer = Writer.ahead_of(op, index_bits)
    start, stop, step = (Term(writer, arg) for arg in op.args)
    known, counter = op.literal_step(index_bits), start.var()
    if known is not None:
        step = step.constant(wrap(known, step.element, index_bits))
    counter.memory.name = op.counter.name
    loop = writer.open_loop()
    with writer.inside(loop.body):
        i = counter.get()
        if known is None:
            is_up = step.signed() > 0
            writer.break_if(is_up.select(i >= stop, (i <= stop) | step.eq(0)).value)
            left, size = is_up.select(stop - i, i - stop), is_up.select(step, -step).unsigned()
        else:
            writer.break_if((i >= stop if known > 0 else i <= stop).value if known else True)
            left, size = stop - i if known > 0 else i - stop, i.unsigned().constant(abs(known))
        # It ends on `stop` rather than pass it, so it never wraps.
        counter.set(i + step if _has_room(stop, known) else (left.unsigned() > size).select(i + step, stop))
    loop.body.adopt(op.body.statements())
    op.counter.replace_with(i.value)
    op.remove()
    return loop


def _has_room(stop: Term, step: int | None) -> bool:
    """Whether a step from the last value before `stop` stays in the type."""
    if step in (1, -1) or step is None or not isinstance(stop.value, Literal):
        return step in (1, -1)
    low, high = integer_range(t.element_of(stop.ty), stop.bits)
    return low <= stop.value.value + step - (1 if step > 0 else -1) <= high
