"""Writes checked ops at a place in a block. The parser, the Builder and the passes all stand on it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from cubec import types as t
from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Number, Op, Operand, Parameter, TypingError, Value
from cubec.ir.inference import resolve
from cubec.ir.literals import typed_literal

OpT = TypeVar("OpT", bound=Op)


def distinct_labels(labels: Sequence[Value], earlier: Container[int] = ()) -> set[int]:
    """The values of a switch's labels. Raises TypingError if one comes twice, or is among `earlier`."""
    seen = set()
    for label in labels:
        if not isinstance(label, Literal):
            raise TypingError("a case takes literals only", "compare computed values with if")
        if label.value in seen or label.value in earlier:
            raise TypingError(f"case {label.value} appears twice", "a value belongs to one case")
        seen.add(label.value)
    return seen


class Writer:
    """Every method raises TypingError for an ill-typed op, and then writes nothing."""

    def __init__(
        self, block: Block, index_bits: int | None, loc: Location | None = None, before: Op | None = None
    ) -> None:
        self.block = block
        self.before = before
        self.index_bits = index_bits
        self.loc = loc

    @classmethod
    def ahead_of(cls, op: Op, index_bits: int) -> Writer:
        """Writes just before `op`, with its location."""
        return cls(op.block, index_bits, op.loc, op)

    @classmethod
    def behind(cls, op: Op, index_bits: int) -> Writer:
        return cls(op.block, index_bits, op.loc, op.next_op)

    @property
    def previous(self) -> Op | None:
        """The op just ahead of where it writes."""
        return self.block.last if self.before is None else self.before.prev_op

    def emit(
        self, op: type[OpT], operands: Sequence[Operand] = (), ty: t.Type | None = None, detail: Any = None
    ) -> OpT:
        values, results = resolve(op, operands, ty, detail, self.index_bits)
        return self.insert(op.make(values, results, detail, self.loc))

    def insert(self, op: OpT) -> OpT:
        self.block.adopt((op,), self.before)
        return op

    def op(self, op: type[Op], *operands: Operand, ty: t.Type | None = None, detail: Any = None) -> Value:
        """Writes an op with one result, and gives that."""
        return self.emit(op, operands, ty, detail).result

    def literal(self, number: Number, ty: t.Type) -> Literal:
        return typed_literal(number, ty, self.index_bits or 64)

    def cast(self, value: Value, ty: t.Type) -> Value:
        return value if value.ty == ty else self.op(ops.Cast, value, ty=ty)

    def bitcast(self, value: Value, ty: t.Type) -> Value:
        return value if value.ty == ty else self.op(ops.Bitcast, value, ty=ty)

    def length(self, memory: Value, axis: int) -> Value:
        """Of a tensor along the axis, or of any other container."""
        if isinstance(memory.ty, t.Tensor):
            return self.op(ops.Shape, memory, detail=axis)
        return self.op(ops.Len, memory)

    def var(self, initial: Operand, ty: t.Type | None = None, name: str | None = None) -> Value:
        var = self.op(ops.Alloc, initial, ty=ty and t.Var(ty))
        var.name = name
        return var

    def load(self, memory: Value, *subscripts: Operand, guard: ops.Guard = ops.Guard.MODE) -> Value:
        return self.op(ops.Load, memory, *subscripts, detail=guard)

    def store(self, memory: Value, *operands: Operand, guard: ops.Guard = ops.Guard.MODE) -> None:
        """The operands are the subscripts, then the value."""
        self.emit(ops.Store, (memory, *operands), detail=guard)

    def open_if(self, condition: Operand) -> ops.If:
        return self._with_blocks(self.emit(ops.If, (condition,)), 2)

    def open_loop(self) -> ops.Loop:
        return self._with_blocks(self.emit(ops.Loop), 1)

    def open_for(self, bounds: Sequence[Operand], ty: t.Type | None = None, unroll: bool = False) -> ops.For:
        if not 1 <= len(bounds) <= 3:
            raise TypingError(f"range takes 1 to 3 operands, not {len(bounds)}", "write range(start, stop)")
        full = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        loop = self._with_blocks(self.emit(ops.For, full, ty, unroll), 1)
        loop.body.add_param(loop.args[0].ty, place=self.loc)
        return loop

    def open_switch(self, selector: Operand, cases: Sequence[Sequence[Operand]]) -> ops.Switch:
        labels = [label for case in cases for label in case]
        counts = tuple(map(len, cases))
        values, _ = resolve(ops.Switch, (selector, *labels), None, counts, self.index_bits)
        distinct_labels(values[1:])
        return self._with_blocks(self.insert(ops.Switch.make(values, (), counts, self.loc)), len(cases) + 1)

    @staticmethod
    def _with_blocks(op: OpT, count: int) -> OpT:
        for _ in range(count):
            op.add_block(Block())
        return op

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Writes at the end of `block` for a while."""
        outer = self.block, self.before
        self.block, self.before = block, None
        try:
            yield
        finally:
            self.block, self.before = outer

    @contextmanager
    def if_(self, condition: Operand) -> Iterator[ops.If]:
        branch = self.open_if(condition)
        with self.inside(branch.then):
            yield branch

    def else_(self, branch: ops.If) -> AbstractContextManager[None]:
        return self.inside(branch.otherwise)

    def loop(self) -> AbstractContextManager[None]:
        return self.inside(self.open_loop().body)

    @contextmanager
    def for_(self, *bounds: Operand, ty: t.Type | None = None) -> Iterator[Parameter]:
        loop = self.open_for(bounds, ty)
        with self.inside(loop.body):
            yield loop.counter

    def break_if(self, condition: Operand) -> None:
        with self.if_(condition):
            self.emit(ops.Break)
