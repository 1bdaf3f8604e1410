"""A copy of a phase for the gangs in the interior of a launch, which need no masks and no checks.

Edges are rare: nearly every gang agrees on `x < n`, finds no clamp or `%` taking effect, and is in bounds.
All such tests that depend only on positions and arguments are made together, ahead of the copy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cubec import types as t
from cubec.codegen.cpu.accesses import GangAccesses
from cubec.codegen.mlir.builder import const
from cubec.codegen.mlir.model import I1, V
from cubec.ir import ops
from cubec.ir.core import Effect, Op, Parameter, Value, defining_op
from cubec.passes.analysis.strides import affine_stride

_MOST_REACH = 1 << 24
_MOST_GUARDS = 64


class Interior:
    """Writes the tests. Inside `assumed`, the values that they concern are plainly uniform or affine."""

    def __init__(self, gang: GangAccesses, statements: Sequence[Op], known: Sequence[Value]) -> None:
        """`known` are the values from earlier phases that have been imported already."""
        self.gang = gang
        self.tests: list[V] = []
        self.is_only_at_the_end = True
        """Whether all that can fail the tests is the gang in which the launch's data ends."""
        self._ops = dict.fromkeys(op for statement in statements for op in statement.all_ops())
        self._values: dict[Value, tuple[V, int]] = {}
        self._known, self._positional = set(known), set[Value]()
        """`_positional` depend on the cube's position. A test on the unit alone fails in every cube."""
        self._settled: set[Op] = set()
        self._inside: set[Op] = set()
        self._contiguous: dict[Value, None] = {}
        self._reaches: dict[tuple[V, object], tuple[V, int, int]] = {}
        self._comparisons = 0
        self._expected = dict(_guards(statements))
        wanted = self._wanted()
        for op in self._ops:
            if isinstance(op, ops.Access) and op.subscripts:
                self._access(op)
            elif isinstance(op, ops.FaultUnless):
                self._check(op)
            elif op in wanted and all(map(self._is_available, op.args)):
                self._compute(op)
        self.tests += [self._holds(rest, *reach) for (rest, _), reach in self._reaches.items()]

    @contextmanager
    def assumed(self) -> Iterator[None]:
        gang = self.gang
        memories = {tensor: gang.memories[tensor] for tensor in self._contiguous}
        for tensor, memory in memories.items():
            gang.memories[tensor] = replace(memory, strides=[*memory.strides[:-1], const(1, gang.index)])
        for value, (base, stride) in self._values.items():
            gang.define(value, base, stride)
        gang.settled, gang.inside = self._settled, self._inside
        yield
        gang.settled, gang.inside = set(), set()
        gang.memories |= memories

    def _wanted(self) -> set[Op]:
        """The pure integer ops behind subscripts and branches."""
        pending: list[Value] = []
        for op in self._ops:
            pending += op.subscripts if isinstance(op, ops.Access) else ()
            pending += op.args if isinstance(op, ops.If | ops.For) else ()
            test = defining_op(op.args[0]) if isinstance(op, ops.FaultUnless) else None
            pending += test.args if isinstance(test, ops.Lt) else ()
            is_flag = isinstance(op, ops.Store) and isinstance(op.container, t.Var) and op.item is t.BOOL
            pending += op.args[1:] if is_flag else ()
        wanted = set()
        while pending:
            value = pending.pop()
            source, is_integer = defining_op(value), t.is_integer(value.ty) or value.ty is t.BOOL
            if source in self._ops and source not in wanted and source.effect is Effect.NONE and is_integer:
                wanted.add(source)
                pending += source.args
        return wanted

    def _is_available(self, value: Value) -> bool:
        if value in self._values or value in self._known:
            return True
        if isinstance(value, Parameter):
            return value.block.holder not in self._ops
        return defining_op(value) is None

    def _compute(self, op: Op) -> None:
        gang = self.gang
        strides = [gang.stride(arg) for arg in op.args]
        is_positional = isinstance(op, ops.CubePos | ops.AbsolutePos) or not self._positional.isdisjoint(
            op.args
        )
        if not any(strides) or affine_stride(op, strides, gang.kernel.index_bits) is not None:
            gang.statement(op)
        elif is_positional and (test := gang.uniform_test_of(op)):
            expected = self._expected.get(op.result)
            gang.define(op.result, holds := test(True) if expected is None else const(expected, I1))
            self.tests.append(gang.b.arith("ori", holds, test(False)) if expected is None else test(expected))
            self._comparisons += 1
            self.is_only_at_the_end &= expected is not None
            self.is_only_at_the_end &= self._comparisons == 1 or gang.kernel.cube_dim[0] == gang.kernel.units
        elif is_positional and (affine := gang.affine_value_of(op)):
            gang.define(op.result, affine.base, affine.stride)
            self.tests += affine.tests
            self.is_only_at_the_end &= isinstance(op, ops.Cast | ops.ToIndex)
        else:
            return
        if (stride := gang.stride(op.result)) is not None:
            self._values[op.result] = gang.operand(op.result), stride
            self._settled.add(op)
            self._positional.update([op.result] * is_positional)

    def _access(self, op: ops.Access) -> None:
        gang, memory = self.gang, self.gang.memories.get(op.memory)
        if memory is None or not isinstance(op.memory, Parameter):
            return
        if (
            not memory.has_rows
            and op.memory not in self._contiguous
            and gang.uniformity.varies(op.subscripts[-1])
        ):
            self._contiguous[op.memory] = None
            self.tests.append(gang.b.compare("eq", memory.strides[-1], 1))
            self.is_only_at_the_end = False
        if all(map(self._is_available, op.subscripts)) and not self._positional.isdisjoint(op.subscripts):
            if op.detail is ops.Guard.INBOUNDS:
                return
            if all(self._can_reach(index) for index in op.subscripts):
                self._inside.add(op)
                for index, extent in zip(op.subscripts, memory.extents, strict=True):
                    self._reach(index, extent)

    def _check(self, op: ops.FaultUnless) -> None:
        test = defining_op(op.args[0])
        if (
            isinstance(test, ops.Lt)
            and test.args[0].ty is t.INDEX
            and all(map(self._is_available, test.args))
        ):
            index, length = test.args
            if index in self._positional and self._can_reach(index) and self.gang.stride(length) == 0:
                self._reach(index, self.gang.operand(length))
                self._settled.add(op)

    def _can_reach(self, index: Value) -> bool:
        stride = self.gang.stride(index)
        return stride is not None and abs(stride) * self.gang.width < _MOST_REACH

    def _reach(self, index: Value, extent: V) -> None:
        """Subscripts that differ by constants share one test."""
        base, rise = self.gang.operand(index), (self.gang.stride(index) or 0) * (self.gang.width - 1)
        rest, fixed = self.gang.b.split_constant(base)
        rest, fixed = (rest, fixed) if abs(fixed) < _MOST_REACH else (base, 0)
        key = rest, extent if extent.constant is None else extent.constant
        _, low, high = self._reaches.get(key, (extent, fixed, fixed))
        self._reaches[key] = extent, min(low, fixed, fixed + rise), max(high, fixed, fixed + rise)

    def _holds(self, rest: V, extent: V, low: int, high: int) -> V:
        b = self.gang.b
        room = b.intrinsic("usub.sat", extent.ty, extent, const(high - low, extent.ty))
        return b.compare("ult", b.arith("addi", rest, low), room)


def _guards(statements: Sequence[Op]) -> Iterator[tuple[Value, bool]]:
    """The conditions under which a unit does anything more, and what each must be for that."""
    pending = [(op.args[0], False) for op in statements if is_early_return(op)]
    if isinstance(last := statements[-1], ops.If) and last.otherwise.is_empty:
        pending.append((last.args[0], True))
    for condition, holds in pending:
        yield condition, holds
        op = defining_op(condition)
        if isinstance(op, (ops.Not, ops.And if holds else ops.Or)) and len(pending) < _MOST_GUARDS:
            pending += [(arg, holds != isinstance(op, ops.Not)) for arg in op.args]


def is_early_return(op: Op) -> bool:
    is_bare = isinstance(op, ops.If) and op.otherwise.is_empty
    return is_bare and [type(each) for each in op.blocks[0].statements()] == [ops.Return]
