"""Which containers may share memory."""

from cubec.ir import ops
from cubec.ir.core import Effect, Op, Parameter, Value, defining_op
from cubec.passes.analysis.launch import Launch


def root_of(memory: Value) -> Value:
    """The parameter or the array that it is, or is a part of."""
    while isinstance(op := defining_op(memory), ops.View | ops.Slice):
        memory = op.args[0]
    return memory


def may_overlap(a: Value, b: Value, launch: Launch) -> bool:
    """For two roots, of which one is written. The launch may have to test it."""
    return a is b or (isinstance(a, Parameter) and isinstance(b, Parameter) and not launch.are_apart(a, b))


def synchronises(op: Op) -> bool:
    """Whether other units' writes may become visible at it, or it may write memory that it does not name."""
    if isinstance(op, ops.AtomicAccess):
        return op.is_used or not op.reads
    return op.effect is Effect.ACTS and not isinstance(op, ops.Store | ops.Control | ops.FaultUnless)
