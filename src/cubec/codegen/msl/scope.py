"""The lines of one kernel's body, and the expression that stands for each of its values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from cubec.codegen.msl.names import MslNamer
from cubec.codegen.msl.values import Expression, Form
from cubec.codegen.places import mlir_location
from cubec.diagnostics import Location
from cubec.ir import types as t
from cubec.ir.core import Literal, Value
from cubec.ir.module import Kernel

_INDENT = "  "


class Scope:
    def __init__(self, kernel: Kernel, namer: MslNamer) -> None:
        self.kernel = kernel
        self.namer = namer
        self.index = Form.of(t.INDEX, kernel.index_bits)
        self.lines: list[str] = []
        self.place: Location | None = None
        """If set, each line ends with it, in a comment."""
        self.inputs: dict[str, Expression] = {}
        """The arguments that Metal fills in, by their attribute."""
        self._expressions: dict[Value, Expression] = {}
        self._depth = 1
        self._temporaries = count()

    def __getitem__(self, value: Value) -> Expression:
        if isinstance(value, Literal):
            return self.form(value.ty).literal(value.value)
        return self._expressions[value]

    def __setitem__(self, value: Value, expression: Expression) -> None:
        self._expressions[value] = expression

    def form(self, ty: t.Type) -> Form:
        return Form.of(ty, self.kernel.index_bits)

    def name(self, value: Value) -> str:
        """A new identifier for a value."""
        return self.namer.fresh(value.name or f"t{next(self._temporaries)}")

    def input(self, attribute: str, name: str, lanes: int = 1) -> Expression:
        if attribute not in self.inputs:
            self.inputs[attribute] = Expression(self.namer.fresh(name), Form(t.U32, lanes))
        return self.inputs[attribute]

    def lane(self) -> Expression:
        return self.input("thread_index_in_simdgroup", "simd_lane")

    def line(self, text: str) -> None:
        comment = f"  // {mlir_location(self.place)}" if self.place else ""
        self.lines.append(_INDENT * self._depth + text + comment)

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    def define(self, value: Value, parts: Sequence[object], *, mutable: bool = False) -> Expression:
        """Declares the variable that holds a value, or a var's item."""
        form = self.form(value.ty.item if isinstance(value.ty, t.Var) else value.ty)
        variable = self[value] = Expression(self.name(value), form)
        self.line(f"{'const ' * (not mutable)}{form} {variable} = {form.join(parts)};")
        return variable
