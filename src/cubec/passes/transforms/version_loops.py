"""Gives an innermost `for` a copy without bounds checks, and a test ahead of it that chooses between the two.

A subscript that is linear in the counter is always in bounds if it is so in the first and last iterations.
Without their checks, the loads of several iterations can be in flight at once.
"""

from functools import reduce
from operator import and_
from typing import cast

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.options import Mode
from cubec.passes.analysis.loops import LoopInvariants
from cubec.passes.context import Context
from cubec.passes.utils.bounds_tests import bounds_tests, guarded_access, keep_tests
from cubec.passes.utils.cloning import clone_into

_MAX_OPS = 100
_MAX_SLOPE = 1 << 31
"""With no more iterations than this either, the last subscript can be computed in an i64."""
_TOGETHER = (ops.PlaneOp, ops.SyncCube, ops.SyncPlane, ops.IntrinsicOp, ops.InlinePtx, ops.AssumeUniform)
"""Units must reach these together, and may choose different copies."""


def version_loops(kernel: Kernel, context: Context) -> None:
    # In unchecked mode a check is one that its author expects to fail.
    if context.options.mode is Mode.UNCHECKED or kernel.index_bits != 32:
        return
    for loop in [op for op in kernel.body.all_ops() if isinstance(op, ops.For)]:
        inside = loop.body.all_ops()
        is_plain = len(inside) <= _MAX_OPS and not any(map(_forbids_a_copy, inside))
        if is_plain and (step := loop.literal_step(32)) and step > 0 and _is_wide(loop.counter):
            _Versioning(loop, step).run()


def _forbids_a_copy(op: Op) -> bool:
    is_array = isinstance(op, ops.Alloc) and not isinstance(op.container, t.Var)
    return is_array or isinstance(op, (ops.Repetition, *_TOGETHER))


def _is_wide(value: Value) -> bool:
    return t.is_integer(value.ty) and _bits(value) >= 32


def _bits(value: Value) -> int:
    return t.bits_of(t.element_of(value.ty), 32)


class _Versioning:
    def __init__(self, loop: ops.For, step: int) -> None:
        self.loop, self.step = loop, step
        self.writer = Writer.ahead_of(loop, 32)
        invariants = LoopInvariants(loop)
        self.inside, self.variant = invariants.inside, invariants.variant
        self.linear: set[Value] = {loop.counter}
        """The values that change by the same amount in each iteration, modulo their type's size."""
        for op in self.inside:
            if not self.variant.isdisjoint(op.outputs) and self._is_linear(op):
                self.linear.add(op.result)

    def _is_linear(self, op: Op) -> bool:
        changing = [arg for arg in op.args if arg in self.variant]
        if not (op.outputs and _is_wide(op.result) and self.linear.issuperset(changing)):
            return False
        if isinstance(op, ops.Cast):
            return changing == [self.loop.counter] or _bits(op.result) <= _bits(op.args[0])
        return isinstance(op, ops.Add | ops.Sub) or (isinstance(op, ops.Mul) and len(changing) == 1)

    def _is_predictable(self, subscript: Value) -> bool:
        return subscript not in self.variant or ops.as_written(subscript) in self.linear

    def run(self) -> None:
        accesses = [
            op
            for op in self.inside
            if isinstance(op, ops.Access)
            and op.detail is ops.Guard.PADDED
            and op.memory not in self.variant
            and all(map(self._is_predictable, op.subscripts))
        ]
        guards = {
            op: tests
            for op in self.inside
            if isinstance(op, ops.If) and guarded_access(op)
            if all(map(self._is_decided_by_the_ends, tests := bounds_tests(op)))
        }
        if not (accesses or guards):
            return
        limits = {
            (index, op.memory, axis): None for op in accesses for axis, index in enumerate(op.subscripts)
        }
        holds = [
            self._stays_below(index, Term(self.writer, self.writer.length(memory, axis)))
            for index, memory, axis in limits
        ]
        checks = {op: below.args for op in self.inside if (below := self._bounds_check_of(op))}
        pairs = dict.fromkeys([*checks.values(), *(test.args for each in guards.values() for test in each)])
        holds += [self._stays_below(index, self._evaluated(length, {})) for index, length in pairs]

        branch = self.writer.open_if(reduce(and_, holds).value)
        with self.writer.inside(branch.then):
            fast = self.writer.open_for(self.loop.args)
        fast.counter.name = self.loop.counter.name
        clone_into(fast.body, self.loop.body, {self.loop.counter: fast.counter})
        copies = dict(zip(self.inside, fast.body.all_ops(), strict=True))
        for access in accesses:
            copies[access].set_detail(ops.Guard.INBOUNDS)
        for check in checks:
            copies[check].remove()
        for guard in guards:
            keep_tests(cast(ops.If, copies[guard]), (), 32)
        branch.otherwise.adopt([self.loop])

    def _bounds_check_of(self, op: Op) -> ops.Lt | None:
        below = defining_op(op.args[0]) if isinstance(op, ops.FaultUnless) else None
        return below if isinstance(below, ops.Lt) and self._is_decided_by_the_ends(below) else None

    def _is_decided_by_the_ends(self, below: Op) -> bool:
        index, length = below.args
        return index.ty is t.INDEX and self._is_predictable(index) and length not in self.variant

    def _stays_below(self, subscript: Value, length: Term) -> Term:
        if subscript not in self.variant:
            return self._evaluated(subscript, {}) < length
        value, counter = ops.as_written(subscript), self.loop.counter
        start, stop = (Term(self.writer, bound) for bound in self.loop.args[:2])
        first, second = (self._evaluated(value, {counter: at.value}) for at in (start, start + self.step))
        slope = (second - first).signed().cast(t.I64)
        steps = (stop - start - 1).unsigned().cast(t.U64) / self.step
        limit = length.cast(t.U64).min(_MAX_SLOPE) if value.ty is t.I32 else length.cast(t.U64)
        ends = first.cast(t.I64), first.cast(t.I64) + slope * steps.signed()
        is_exact = (steps < _MAX_SLOPE) & ((slope + _MAX_SLOPE).unsigned() < 2 * _MAX_SLOPE)
        return is_exact & (ends[0].unsigned() < limit) & (ends[1].unsigned() < limit)

    def _evaluated(self, value: Value, known: dict[Value, Value]) -> Term:
        """Computes it again ahead of the loop."""
        op = defining_op(value)
        if value not in known and op in self.inside:
            args = [self._evaluated(arg, known).value for arg in op.args]
            known[value] = self.writer.insert(type(op).make(args, [value.ty], op.detail, op.loc)).result
        return Term(self.writer, known.get(value, value))
