"""Debugging. These ops print and check values from inside a kernel."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from cubec import types as t
from cubec.ir.core import (
    Argument,
    Effect,
    Op,
    Operand,
    Signature,
    TypingError,
    TypingSite,
    Untyped,
    expect_operands,
)

_BRACES = re.compile(r"\{\{|\}\}|\{\}|[{}]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _expect_unicode(text: str) -> None:
    if found := _SURROGATE.search(text):
        raise TypingError(
            f"the string holds {found[0]!a}, which is not a character", "decode its bytes first"
        )


class TemplateOp(Op, family=True):
    """Its arguments are a string, and then the values that go into it."""

    effect = Effect.ACTS
    detail: str
    example: ClassVar[str]

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        if not arguments or not isinstance(arguments[0], str):
            raise TypingError(f"{cls.opcode} starts with a string", f"write {cls.opcode} {cls.example}")
        return super().from_arguments(arguments[1:], flag)[0], arguments[0]

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [self.detail, *self.args], None


class Print(TemplateOp):
    """Writes a line for each unit. Write `print "i = {}", %i`. `{{` and `}}` stand for braces."""

    example = '"i = {}", %i'

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        _expect_unicode(site.detail)
        braces = _BRACES.findall(site.detail)
        if "{" in braces or "}" in braces:
            raise TypingError("a brace in the string is not part of {}", "write {{ or }} to print one")
        if braces.count("{}") != len(site.types):
            raise TypingError(
                f"the string has {braces.count('{}')} places for {len(site.types)} values",
                "write one {} for each value",
            )
        types = [ty for ty in site.types if ty is not None]
        if len(types) < len(site.types):
            raise Untyped("nothing gives this literal a type", "put it in the string")
        for ty in types:
            if not t.is_value(ty):
                raise TypingError(f"print cannot show {ty}", "load a value from it first")
        return types, ()


class Assert(Op):
    """`assert %ok, "message"` raises `KernelFault` on failure. It runs in every mode. The unit continues."""

    effect = Effect.ACTS
    detail: str

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        if arguments and isinstance(arguments[-1], str):
            return super().from_arguments(arguments[:-1], flag)[0], arguments[-1]
        return super().from_arguments(arguments, flag)[0], ""

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [*self.args, self.detail] if self.detail else self.args, None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 1)
        _expect_unicode(site.detail)
        return (t.BOOL,), ()


class FaultUnless(Op):
    """An `assert` whose message shows up to three integers.

    Write `fault_unless %ok, "kind", "index {}", %i`. The kind "validate" is tested only in that mode. The
    kinds "assert" and "bounds", which passes insert, are always tested.
    """

    effect = Effect.ACTS
    detail: tuple[str, str]
    most_values = 3

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        match arguments:
            case [condition, "validate" | "assert" | "bounds" as kind, str(text), *values]:
                return super().from_arguments([condition, *values], flag)[0], (kind, text)
        raise TypingError(
            "fault_unless takes a condition, a kind, a text and its values",
            'write fault_unless %ok, "validate", "{} is too large", %n',
        )

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [self.args[0], *self.detail, *self.args[1:]], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        types, _ = Print.signature(site._replace(types=site.types[1:], detail=site.detail[1]))
        if len(types) > cls.most_values or not all(t.is_integer(ty) for ty in types):
            raise TypingError(f"fault_unless shows at most {cls.most_values} integers", "print other values")
        return (t.BOOL, *types), ()


class CheckBounds(Op):
    """`check_bounds %i, %n, "axis 1 of %tile"` gives whether the subscript `%i` is below the length `%n`.

    It is for the arrays that a frontend makes itself, and follows the mode as an access does: `validate`
    reports a subscript that is out of bounds, and `unchecked` assumes that there is none.
    """

    effect = Effect.ACTS
    detail: str

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        match arguments:
            case [position, length, str(what)]:
                return super().from_arguments([position, length], flag)[0], what
        raise TypingError(
            "check_bounds takes a subscript, a length and the name of what has that length",
            'write check_bounds %i, %n, "the row"',
        )

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return [*self.args, self.detail], None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 2)
        _expect_unicode(site.detail)
        return (t.INDEX, t.INDEX), (t.BOOL,)

    @property
    def message(self) -> str:
        """With `{}` for the subscript and the length."""
        what = self.detail.replace("{", "{{").replace("}", "}}")
        return f"a subscript is out of bounds: index {{}}, but {what} has length {{}}"


class FaultBuffer(Op):
    """The buffer through which `print` reaches the host. Only passes insert this op."""

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        expect_operands(cls, site, 0)
        return (), (t.Buffer(t.Atomic(t.U32), mutable=True),)


class FaultSite(Op):
    """The index of an entry in the manifest's `sites`.

    Its form is `fault_site "kind", "text", "type"…`. Only passes insert this op.
    """

    effect = Effect.OBSERVES
    is_allocation = True
    detail: tuple[str, ...]

    @classmethod
    def from_arguments(cls, arguments: Sequence[Argument], flag: str | None) -> tuple[list[Operand], Any]:
        return super().from_arguments((), flag)[0], tuple(arguments)

    def to_arguments(self) -> tuple[Sequence[Argument], str | None]:
        return self.detail, None

    @classmethod
    def signature(cls, site: TypingSite) -> Signature:
        error = TypingError(
            "fault_site takes a kind, a text and the types of its values, as strings", "use print or assert"
        )
        if len(site.detail) < 2 or not all(isinstance(part, str) for part in site.detail):
            raise error
        kind, text, *names = site.detail
        try:
            Print.signature(site._replace(types=[t.parse_type(name) for name in names], detail=text))
        except ValueError:
            raise error from None
        if kind not in ("assert", "bounds", "print"):
            raise error
        return (), (t.U32,)
