"""What does not change from one iteration of a loop to the next."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Effect, Op, Value, defining_op


class LoopInvariants:
    def __init__(self, loop: ops.Repetition) -> None:
        self.loop = loop
        self.inside = dict.fromkeys(loop.body.all_ops())
        self.variant: set[Value] = set(loop.body.params)
        for op in self.inside:
            self.variant.update(param for block in op.blocks for param in block.params)
            if not (_is_pure(op) and self.variant.isdisjoint(op.args)):
                self.variant.update(op.outputs)

    def hoist(self, value: Value) -> Value:
        """Moves the computation of an invariant ahead of the loop."""
        op = defining_op(value)
        if op in self.inside:
            del self.inside[op]
            for arg in op.args:
                self.hoist(arg)
            self.loop.block.adopt([op], self.loop)
        return value


def _is_pure(op: Op) -> bool:
    return op.effect is Effect.NONE and all(t.is_value(each.ty) for each in op.outputs)
