"""The vars behind the Builder's blocks with results. The IR's own blocks yield nothing."""

from __future__ import annotations

from collections.abc import Sequence

from cubec import types as t
from cubec.ir.core import Literal, Op, Operand, TypingError, Value
from cubec.ir.writer import Writer


class Outlet:
    """A var for each value that leaves an op's blocks. They stand just before the op.

    The first values to be given fix how many there are, and their types.
    """

    def __init__(self, purpose: str) -> None:
        self.purpose = purpose
        self.vars: list[Value] | None = None

    def start(self, writer: Writer, holder: Op, values: Sequence[Value]) -> None:
        ahead = Writer(holder.block, writer.index_bits, writer.loc, holder)
        self.vars = [ahead.var(value) for value in values]

    def give(self, writer: Writer, holder: Op, given: Sequence[Operand]) -> None:
        """Raises TypingError, and then writes nothing."""
        if self.vars is None:
            values = typed_values(given)
            self.start(writer, holder, [Literal(value.ty, 0) for value in values])
        else:
            values = self._matching(writer, given)
        for var, value in zip(self.vars or (), values, strict=True):
            writer.store(var, value)

    def read(self, writer: Writer) -> tuple[Value, ...]:
        return tuple(writer.load(var) for var in self.vars or ())

    def _matching(self, writer: Writer, given: Sequence[Operand]) -> list[Value]:
        wanted = [var.ty.item for var in self.vars or () if isinstance(var.ty, t.Var)]
        has = f"{self.purpose} ({', '.join(map(str, wanted))})"
        if len(given) != len(wanted):
            raise TypingError(
                f"{has}, but this gives {len(given)} of {len(wanted)}", "give one value for each"
            )
        values = [
            each if isinstance(each, Value) else writer.literal(each, ty)
            for each, ty in zip(given, wanted, strict=True)
        ]
        if (found := [value.ty for value in values]) != wanted:
            raise TypingError(f"{has}, but this gives ({', '.join(map(str, found))})", "cast the values")
        return values


def typed_values(given: Sequence[Operand]) -> list[Value]:
    values = []
    for each in given:
        value = Literal(t.BOOL, int(each)) if isinstance(each, bool) else each
        if not isinstance(value, Value):
            raise TypingError(f"nothing gives {each!r} a type", f"write b.const({each!r}, type=…)")
        if not t.is_value(value.ty):
            raise TypingError(f"a block cannot give {value.ty}", "it gives scalars and vectors")
        values.append(value)
    return values
