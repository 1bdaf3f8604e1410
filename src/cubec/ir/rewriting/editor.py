"""The changes that a pass can make to one kernel, each checked as far as it can be on its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from cubec.diagnostics import CompileError, Location
from cubec.ir import ops
from cubec.ir.core import Block, Op, Operand, Parameter, Result, TypingError, Value
from cubec.ir.functions import Definitions, Kernel
from cubec.ir.inference import resolve
from cubec.ir.rewriting.attributes import Inheritance
from cubec.ir.rewriting.operands import Given, as_value, expect_operand, without_type
from cubec.ir.verifier import verify


class Analyses(Protocol):
    """The answers for a kernel that does not change. `passes/analysis/queries.py` gives them."""

    def range(self, value: Value) -> tuple[int, int]: ...
    def uniformity(self, value: Value) -> str: ...
    def stride(self, value: Value) -> int | None: ...
    def may_alias(self, a: Value, b: Value) -> bool: ...


@contextmanager
def reported_at(place: Location | None) -> Iterator[None]:
    try:
        yield
    except TypingError as error:
        raise CompileError.at(place, error.message, error.remedy) from None


class Editor:
    """Its methods raise TypingError, and then change nothing."""

    def __init__(self, kernel: Kernel, analyse: Callable[[Kernel], Analyses]) -> None:
        self.kernel, self.inheritance = kernel, Inheritance()
        self.is_open = True
        self.unverified = analyse(kernel)
        """For the questions that look at no more than a value's definition."""
        self._analyse = analyse
        self._analyses: Analyses | None = None

    def analyses(self) -> Analyses:
        if self._analyses is None:
            if any(isinstance(op, ops.Call) for op in self.kernel.body.all_ops()):
                message = f"an analysis cannot run while {self.kernel} has calls"
                raise TypingError(message, "run the pass inline first")
            verify(Definitions({self.kernel.symbol: self.kernel}))
            self._analyses = self._analyse(self.kernel)
        return self._analyses

    def will_change(self, *present: Op) -> None:
        if not self.is_open:
            raise TypingError("the pass that was given this kernel has ended", "change it inside the pass")
        for op in present:
            self.expect_present(op)
        self._analyses = None

    def holds(self, op: Op) -> bool:
        return op is self.kernel or self.kernel in op.ancestors()

    def expect_present(self, op: Op) -> None:
        if not self.holds(op):
            if any(isinstance(outer, Kernel) for outer in op.ancestors()):
                raise TypingError(f"this {op.opcode} is in another kernel", "keep none between calls")
            raise TypingError(f"this {op.opcode} has been removed", "replace it last")

    def expect_own(self, value: Value) -> None:
        """The arm of a switch that is still being built is in no kernel yet, and its values pass."""
        home = home_of(value)
        outermost = [home.holder, *home.holder.ancestors()][-1] if home and home.holder else None
        is_foreign = isinstance(outermost, Kernel) and outermost is not self.kernel
        if is_foreign or (isinstance(value, Result) and home is None):
            raise TypingError(f"{value} is not in {self.kernel}", "it was removed, or is another kernel's")

    def substitute(self, old: Value, given: Given, what: str) -> Value:
        """What is to stand in the place of `old`, which `what` describes."""
        new = as_value(given, old.ty, self.kernel.index_bits)
        self.expect_own(new)
        if new.ty != old.ty:
            raise TypingError(f"{what} {old.ty}, not {new.ty}", "cast what replaces it")
        return new

    def replace(self, op: Op, given: Sequence[Given]) -> None:
        self.will_change(op)
        if len(given) != len(op.outputs) and (given or op.is_used):
            needed = f"{len(op.outputs)} value{'s' * (len(op.outputs) != 1)}"
            message = f"this {op.opcode} needs {needed} in its place, not {len(given)}"
            raise TypingError(message, "give one value for each result")
        pairs = zip(op.outputs, given, strict=False)
        values = [self.substitute(result, new, f"this {op.opcode} gives") for result, new in pairs]
        self.inheritance.replaced(op, values)
        op.replace_with(*values) if values else op.remove()

    def set_operand(self, op: Op, position: int, given: Given) -> None:
        self.will_change(op)
        expect_operand(given)
        count = len(op.args)
        if not isinstance(position, int) or not -count <= position < count:
            raise TypingError(f"this {op.opcode} has no operand {position!r}", f"it has {count}, from 0")
        if isinstance(op, ops.Switch) and position % count:
            raise TypingError("the labels of a switch cannot be set", "build a new switch")
        operands: list[Operand] = list(op.args)
        if isinstance(given, Value):
            self.expect_own(given)
            operands[position] = given
        else:
            is_step = isinstance(op, ops.For) and position % count == 2
            ty, bits = op.args[position].ty, self.kernel.index_bits
            operands[position] = without_type(given) if is_step else as_value(given, ty, bits)
        declared = op.counter.ty if isinstance(op, ops.For) else op.result.ty if op.outputs else None
        op.args = tuple(resolve(type(op), operands, declared, op.detail, self.kernel.index_bits)[0])

    def replace_uses(self, old: Value, given: Given) -> None:
        self.will_change()
        new = self.substitute(old, given, f"{old} is")
        home = home_of(new)
        users = old.users()
        if home is not None:
            later = new.op.following() if isinstance(new, Result) else home.statements()
            reached = {inner for op in later for inner in op.all_ops()}
            users = [user for user in users if user in reached]
        for user in users:
            user.args = tuple(new if arg is old else arg for arg in user.args)

    def move(self, op: Op, beside: Op, after: bool) -> None:
        self.will_change(op, beside)
        if op in beside.ancestors():
            raise TypingError(f"this {op.opcode} cannot move into itself", "name a statement outside it")
        if op is not beside:
            op.block.detach_op(op)
            beside.block.adopt([op], next_of(beside) if after else beside)


def home_of(value: object) -> Block | None:
    """None for a literal, and for the result of an op that was removed."""
    return (
        value.op.block if isinstance(value, Result) else value.block if isinstance(value, Parameter) else None
    )


def next_of(op: Op) -> Op | None:
    following = op.next_op
    assert following is None or isinstance(following, Op)
    return following
