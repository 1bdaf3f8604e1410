"""A whole kernel, as a pass gets it."""

from __future__ import annotations

from collections.abc import Iterator

from cubec import types as t
from cubec.ir import declarations
from cubec.ir.core import Literal, TypingError, Value, defining_op
from cubec.ir.handles import handed_out
from cubec.ir.rewriting.editor import Editor, reported_at
from cubec.ir.rewriting.operands import Given, expect_operand, with_type
from cubec.ir.rewriting.statements import Region, Statement
from cubec.ir.type_names import Type, type_from_text


class Rewriter:
    """One kernel, as a pass gets it."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._kernel = editor, editor.kernel

    @property
    def name(self) -> str:
        return self._kernel.symbol

    @property
    def cube_dim(self) -> tuple[int, int, int]:
        return self._kernel.cube_dim

    @property
    def body(self) -> Region:
        return Region(self._kernel.body, self._editor)

    @property
    def parameters(self) -> dict[str, Value]:
        """By name, in order."""
        return {str(param.name): param for param in self._kernel.params}

    def add_parameter(self, name: str, type: str) -> Value:
        """Adds one after the others. A launch must then give it an argument."""
        with reported_at(self._kernel.loc):
            self._editor.will_change()
            declarations.check_name(name)
            if name in self.parameters:
                raise TypingError(f"{self._kernel} already has a parameter '{name}'", "choose another name")
            ty = type_from_text(str(type))
            declarations.check_parameter(ty, of_kernel=True)
        return handed_out(self._kernel.body.add_param(ty, name, self._kernel.loc))

    def statements(self, *opcodes: str) -> Iterator[Statement]:
        """Those with these opcodes, or all, in order. It skips any that are added or removed meanwhile."""
        return self.body.statements(*opcodes)

    def producer(self, operand: Given) -> Statement | None:
        """The statement that gives a value. A literal, a parameter and a loop's counter have none."""
        op = defining_op(operand) if isinstance(operand, Value) else None
        return None if op is None else Statement(op, self._editor)

    def users(self, operand: Given) -> list[Statement]:
        """The statements that have a value as an operand, each once. A literal has none."""
        with reported_at(self._kernel.loc):
            expect_operand(operand)
        users = operand.users() if isinstance(operand, Value) else []
        return [Statement(op, self._editor) for op in dict.fromkeys(reversed(users))]

    def replace_uses(self, old: Value, new: Given) -> None:
        """Makes statements use `new` in the place of `old`, wherever `new` is visible."""
        with reported_at(self._kernel.loc):
            if not isinstance(old, Value):
                raise TypingError(f"{old!r} is not a value", "set_operand changes a literal")
            self._editor.replace_uses(self._value(old), new)

    def type_of(self, operand: Given) -> Type:
        """That of a value, or of a literal from `operands`."""
        with reported_at(self._kernel.loc):
            return Type(str(self._value(operand).ty))

    def range(self, operand: Given) -> tuple[int, int]:
        """The least and the greatest that an integer can be in any launch, where it is defined."""
        if type(operand) is int:
            return operand, operand
        with reported_at(self._kernel.loc):
            return self._editor.analyses().range(self._integer(operand, "a range"))

    def uniformity(self, operand: Given) -> str:
        """It is "uniform" if a cube's units agree on it, "plane-uniform" if a plane's do, or "varies"."""
        if type(operand) in (int, float):
            return "uniform"
        with reported_at(self._kernel.loc):
            return self._editor.analyses().uniformity(self._value(operand))

    def stride(self, operand: Given) -> int | None:
        """How much an integer rises from one unit of a plane to the next, or None if that is unknown."""
        if type(operand) is int:
            return 0
        with reported_at(self._kernel.loc):
            return self._editor.analyses().stride(self._integer(operand, "a stride"))

    def may_alias(self, a: Given, b: Given) -> bool:
        """Whether writing one container could change the other, in some launch."""
        with reported_at(self._kernel.loc):
            first, second = self._value(a), self._value(b)
            for value in (first, second):
                if not isinstance(value.ty, t.Container):
                    raise TypingError(f"only memory has aliases, not {value.ty}", "pass a container")
            return self._editor.unverified.may_alias(first, second)

    def _value(self, operand: Given) -> Value:
        expect_operand(operand)
        value = Literal(t.BOOL, operand) if isinstance(operand, bool) else with_type(operand)
        if not isinstance(value, Value):
            raise TypingError(f"{operand!r} is not a value", "a number has no type until an op gives it one")
        self._editor.expect_own(value)
        return value

    def _integer(self, operand: Given, what: str) -> Value:
        value = self._value(operand)
        if not t.is_integer(value.ty):
            raise TypingError(f"only one integer has {what}, not {value.ty}", "test kernel.type_of first")
        return value
