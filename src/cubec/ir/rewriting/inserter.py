"""The Builder that a pass gets. It writes in the middle of a kernel that already exists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cubec import types as t
from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.builder import Builder, TypeLike
from cubec.ir.core import Argument, Block, Op, Operand, Result, TypingError, Value
from cubec.ir.rewriting.attributes import FLAGS
from cubec.ir.rewriting.editor import Editor
from cubec.ir.rewriting.operands import TypedNumber, with_type, without_type
from cubec.ir.type_names import Type
from cubec.ir.writer import OpT, Writer


class Inserter(Builder):
    def __init__(self, editor: Editor, block: Block, ahead_of: Op | None, at: Op) -> None:
        """It writes in `block`, ahead of an op or at the end. `at` is the op that it was asked of."""
        super().__init__()
        assert block.holder is not None
        self._editor, self._home, self._ahead_of, self._at = editor, block, ahead_of, at
        self._function, self._place = editor.kernel, at.loc
        self._holders = [block.holder, *block.holder.ancestors()][-2::-1]
        """The ops around the place, from the outside in, without the kernel."""
        self._open = dict.fromkeys([*(holder.block for holder in self._holders), block])
        self._last_writer: Writer | None = None

    def op(self, opcode: str, *arguments: Argument, **options: Any) -> Any:
        if opcode in (ops.Shape.opcode, ops.Stride.opcode):
            arguments = tuple(map(without_type, arguments))
        result = super().op(opcode, *arguments, **options)
        if options.keys().isdisjoint(FLAGS) and self._last_writer and (new := self._last_writer.previous):
            self._editor.inheritance.built(new, self._at)
        return result

    def type_of(self, value: Value) -> Type:
        return Type(str(t.BOOL)) if isinstance(value, bool) else super().type_of(with_type(value))

    def declare(self, type: TypeLike, *, depth: int, name: str | None = None) -> Value:
        with self._checked() as place:
            self._writer(place)
        var = super().declare(type, depth=depth, name=name)
        assert isinstance(var, Result)
        # The Builder takes what is open to be the last op of its block.
        inner = list(self._open)[depth : depth + 1]
        ahead_of = inner[0].holder if inner else self._ahead_of if var.op.block is self._home else None
        if ahead_of is not None:
            var.op.block.adopt([var.op], ahead_of)
        return var

    def _writer(self, place: Location, operands: Sequence[object] = (), opens: bool = False) -> Writer:
        assert self._home.holder is not None
        self._editor.will_change(self._home.holder)
        if self._ahead_of is not None and self._ahead_of.parent is not self._home:
            raise TypingError(
                f"the {self._ahead_of.opcode} that this builder writes ahead of has been removed or moved",
                "change it last, or ask for a new builder",
            )
        block = super()._writer(place, operands, opens).block
        before = self._ahead_of if block is self._home else None
        self._last_writer = _KeepingTypes(block, self._index_bits, place, before)
        return self._last_writer


class _KeepingTypes(Writer):
    """A literal that came from the kernel keeps its type, unless its new place asks for another."""

    def emit(
        self, op: type[OpT], operands: Sequence[Operand] = (), ty: t.Type | None = None, detail: Any = None
    ) -> OpT:
        if any(isinstance(operand, TypedNumber) for operand in operands):
            try:
                return super().emit(op, [*map(with_type, operands)], ty, detail)
            except TypingError:
                operands = [*map(without_type, operands)]
        return super().emit(op, operands, ty, detail)

    def open_switch(self, selector: Operand, cases: Sequence[Sequence[Operand]]) -> ops.Switch:
        return super().open_switch(with_type(selector), cases)
