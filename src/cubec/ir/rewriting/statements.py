"""A kernel's statements, and the regions that hold them."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any, Literal

from cubec import types as t
from cubec.diagnostics import CompileError, suggestion
from cubec.ir import ops
from cubec.ir.builder import Builder
from cubec.ir.copying import deep_copy
from cubec.ir.core import OPS, Block, Effect, Op, TypingError, Value
from cubec.ir.handles import handed_out
from cubec.ir.rewriting.attributes import attributes_of
from cubec.ir.rewriting.editor import Editor, home_of, next_of, reported_at
from cubec.ir.rewriting.inserter import Inserter
from cubec.ir.rewriting.operands import Given, shown

_NO_ACCESS = (ops.Len, ops.TensorAxis, ops.Slice, ops.View)
"""They take memory, and touch none of its items."""


class Statement:
    """One op in a kernel."""

    def __init__(self, op: Op, editor: Editor) -> None:
        self._op, self._editor = op, editor

    @property
    def opcode(self) -> str:
        return self._op.opcode

    @property
    def operands(self) -> tuple[Given, ...]:
        """In the order of the text. A literal is a Python number, which a Builder takes with its type."""
        return tuple(map(shown, self._op.args))

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What a Builder's call takes for it: the operands with their subscripts, and any string or axis."""
        self._present()
        return tuple(map(shown, self._op.to_arguments()[0]))

    @property
    def attributes(self) -> dict[str, Any]:
        """The keywords of that call: `type`, and any of `padded`, `inbounds`, `approx` and `unroll`."""
        self._present()
        return attributes_of(self._op)

    @property
    def results(self) -> tuple[Value, ...]:
        return self._op.outputs

    @property
    def effect(self) -> Literal["pure", "observes", "acts"]:
        """The operands alone decide a pure statement. One that observes may be dropped, but not moved."""
        if self._op.effect is Effect.ACTS:
            return "acts"
        # An intrinsic's operands are promised to be in bounds, which may hold only where it stands.
        is_pure = self._op.effect is Effect.NONE and not isinstance(self._op, ops.IntrinsicOp)
        return "pure" if is_pure else "observes"

    @property
    def reads(self) -> tuple[Value, ...]:
        """The memory whose items it, or a statement inside it, may read."""
        return self._memory(written=False)

    @property
    def writes(self) -> tuple[Value, ...]:
        """The memory whose items it, or a statement inside it, may write."""
        return self._memory(written=True)

    @property
    def parent(self) -> Statement | None:
        """The `if`, `switch` or loop that holds it."""
        return None if self._op.parent is None else self.region.parent

    @property
    def region(self) -> Region:
        """The region that holds it."""
        return Region(self._present().block, self._editor)

    @property
    def regions(self) -> tuple[Region, ...]:
        """A loop's body, the two arms of an `if`, or the cases of a `switch` and then its default."""
        return tuple(Region(block, self._editor) for block in self._op.blocks)

    @property
    def counter(self) -> Value | None:
        """That of a `for`."""
        return self._op.counter if isinstance(self._op, ops.For) else None

    def before(self) -> Builder:
        """A Builder that writes just ahead of this statement, with its place in the source."""
        return Inserter(self._editor, self._present().block, self._op, self._op)

    def after(self) -> Builder:
        """A Builder that writes between this statement and the one that now follows it."""
        return Inserter(self._editor, self._present().block, next_of(self._op), self._op)

    def replace(self, *values: Given) -> None:
        """Removes it, and points the users of each result at a value. With none, no result may be used."""
        with reported_at(self._op.loc):
            self._editor.replace(self._op, values)

    def set_operand(self, position: int, value: Given) -> None:
        """Changes one of `operands`. The statement's attributes stay as they are."""
        with reported_at(self._op.loc):
            self._editor.set_operand(self._op, position, value)

    def move_before(self, other: Statement) -> None:
        with reported_at(self._op.loc):
            self._editor.move(self._op, _op_of(other), after=False)

    def move_after(self, other: Statement) -> None:
        with reported_at(self._op.loc):
            self._editor.move(self._op, _op_of(other), after=True)

    def clone(
        self, mapping: MutableMapping[Value, Given] | None = None, *, into: Builder | None = None
    ) -> Statement:
        """Copies it with all that it holds, to just ahead of it or to where `into` writes.

        The copy uses `mapping[value]` in the place of a value. The mapping gains the copies of the results.
        """
        op, editor = self._present(), self._editor
        mapping, builder = {} if mapping is None else mapping, self.before() if into is None else into
        with reported_at(op.loc):
            if not isinstance(builder, Inserter) or builder._editor is not editor:
                raise TypingError("into takes a Builder of this kernel", "get one from before() or after()")
            if not isinstance(mapping, MutableMapping):
                raise TypingError("clone takes a dict of values", "write clone({old: new}, into=builder)")
            used = {arg for inner in op.all_ops() for arg in inner.args if arg in mapping}
            copies = {old: editor.substitute(old, mapping[old], f"{old} is") for old in used}
            with builder._checked() as place:
                copy = builder._writer(place).insert(deep_copy(op, copies))
        mapping.update(zip(op.outputs, handed_out(copy.outputs), strict=True))
        return Statement(copy, editor)

    def _memory(self, written: bool) -> tuple[Value, ...]:
        return tuple({memory: None for op in self._present().all_ops() for memory in _touched(op, written)})

    def _present(self) -> Op:
        with reported_at(self._op.loc):
            self._editor.expect_present(self._op)
        return self._op

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statement) and other._op is self._op

    def __hash__(self) -> int:
        return hash(self._op)

    def __repr__(self) -> str:
        return repr(self._op)


class Region:
    """The statements between two braces. Iterating gives its own, and not those inside them."""

    def __init__(self, block: Block, editor: Editor) -> None:
        assert block.holder is not None
        self._block, self._holder, self._editor = block, block.holder, editor

    @property
    def parent(self) -> Statement | None:
        """The statement that it is a part of. A kernel's body has none."""
        return None if self._holder is self._editor.kernel else Statement(self._holder, self._editor)

    @property
    def labels(self) -> tuple[int, ...]:
        """The values that lead to it, if it is a case of a `switch`."""
        cases = self._holder.cases() if isinstance(self._holder, ops.Switch) else ()
        return tuple(label.value for labels, block in cases if block is self._block for label in labels)

    def __iter__(self) -> Iterator[Statement]:
        return (Statement(op, self._editor) for op in self._block.statements() if op.parent is self._block)

    def statements(self, *opcodes: str) -> Iterator[Statement]:
        """Those at any depth with these opcodes, or all. It skips any that are added or removed meanwhile."""
        for opcode in opcodes:
            if opcode not in OPS:
                raise CompileError.at(None, f"unknown op '{opcode}'", suggestion(str(opcode), OPS))
        chosen = [op for op in self._block.all_ops() if op.opcode in opcodes or not opcodes]
        return (Statement(op, self._editor) for op in chosen if self._editor.holds(op))

    def defines(self, operand: Given) -> bool:
        """Whether a value is defined in it, at any depth. A loop's body defines its counter."""
        block = home_of(operand)
        while block is not None and block is not self._block:
            block = None if block.holder is None else block.holder.block
        return block is not None

    def start(self) -> Builder:
        """A Builder that writes ahead of its first statement."""
        first = next(iter(self._block.statements()), None)
        return Inserter(self._editor, self._block, first, self._holder)

    def end(self) -> Builder:
        """A Builder that writes at its end, or ahead of the jump that ends it."""
        last = self._block.last
        return Inserter(self._editor, self._block, last if isinstance(last, ops.Jump) else None, self._holder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and other._block is self._block

    def __hash__(self) -> int:
        return hash(self._block)

    def __repr__(self) -> str:
        return f"<a region of {self._holder!r}>"


def _op_of(statement: object) -> Op:
    if not isinstance(statement, Statement):
        raise TypingError(f"{statement!r} is not a statement", "kernel.producer(value) gives a value's")
    return statement._op


def _touched(op: Op, written: bool) -> list[Value]:
    if isinstance(op, ops.Access):
        return [op.memory] * (op.writes if written else op.reads)
    if isinstance(op, ops.MatrixAccess):
        return [op.memory if written == op.writes else op.args[0]]
    if isinstance(op, _NO_ACCESS):
        return []
    return [arg for arg in op.args if isinstance(arg.ty, t.Container) and (arg.ty.mutable or not written)]
