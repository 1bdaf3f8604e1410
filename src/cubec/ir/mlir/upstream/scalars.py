"""The Builder, with the scalar helpers that the translations share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from cubec import types as t
from cubec.diagnostics import Location
from cubec.ir import limits
from cubec.ir.builder import Builder
from cubec.ir.core import Argument, Literal, TypingError, Value
from cubec.ir.literals import typed_literal, wrap
from cubec.ir.mlir.upstream.attributes import INDEX

MAX_LANES_READ = 4_000_000
MAX_CONSTANTS = 1 << 20


def constant(number: int | float, ty: t.Type) -> Literal:
    """An integer wraps, as MLIR lets `255 : i8` stand for -1."""
    element = t.element_of(ty)
    if element is t.BOOL:
        return Literal(ty, int(number) & 1)
    return typed_literal(number if element.is_float else wrap(int(number), element, 64), ty, 64)


def index(number: int) -> Value:
    return constant(number, INDEX)


def known(value: Value) -> int | None:
    return value.value if isinstance(value, Literal) else None


class ScalarBuilder(Builder):
    """It counts what it reads and writes, since calls and vectors multiply the ops of the text."""

    def __init__(self) -> None:
        super().__init__()
        self.kernel_ops = self._written = self._read = self._lanes = self._constants = 0
        self.is_full = False
        """Whether the module is past a limit, so that no later kernel can fit."""

    def op(self, opcode: str, *arguments: Argument, **options: Any) -> Any:
        self.kernel_ops, self._written = self.kernel_ops + 1, self._written + 1
        if self.kernel_ops > limits.MAX_OPS:
            message = f"the kernel has more than {limits.MAX_OPS:,} ops, with its calls and vectors expanded"
            raise TypingError(message, "use loops, or smaller vectors")
        self._check(self._written, limits.MAX_MODULE_OPS, "ops, with its calls and vectors expanded")
        return super().op(opcode, *arguments, **options)

    def count_op(self) -> None:
        self._read += 1
        self._check(self._read, limits.MAX_MODULE_OPS, "ops, with its calls expanded")

    def count_lanes(self, count: int) -> None:
        """Rearranging lanes and indices writes no op, but takes time."""
        self._lanes += count
        self._check(self._lanes, MAX_LANES_READ, "elements of operands and results, with its calls expanded")

    def count_constants(self, count: int) -> None:
        self._constants += count
        self._check(self._constants, MAX_CONSTANTS, "elements in constant globals", "pass them as arguments")

    def _check(
        self, count: int, most: int, what: str, remedy: str = "use loops, or split the module"
    ) -> None:
        if count > most:
            self.is_full = True
            raise TypingError(f"the module has more than {most:,} {what}", remedy)

    @contextmanager
    def placed(self, place: Location) -> Iterator[None]:
        """Like `at`, but keeps the place's source line and its caller."""
        outer, self._place = self._place, place
        try:
            yield
        finally:
            self._place = outer

    def convert(self, value: Value, ty: t.Type) -> Value:
        if value.ty == ty:
            return value
        if isinstance(value, Literal) and t.is_integer(value.ty) and t.is_integer(ty) and ty is not t.INDEX:
            return constant(value.value, ty)
        return self.cast(value, type=ty)

    def signed(self, value: Value) -> Value:
        """A signless integer read as signed. An i1 is then 0 or -1."""
        return self.neg(self.cast(value, type=t.I8)) if value.ty is t.BOOL else value

    def unsigned(self, value: Value) -> Value:
        return self.convert(value, t.UNSIGNED[t.element_of(value.ty).bits])

    def signless(self, value: Value, ty: t.Type) -> Value:
        """The low bits of an integer."""
        return self.ne(self.and_(value, 1), 0) if ty is t.BOOL else self.convert(value, ty)

    def plus(self, a: Value, b: Value) -> Value:
        """This and `times` are for subscripts, whose offsets are mostly 0 and whose strides are mostly 1."""
        x, y = known(a), known(b)
        if x is not None and y is not None:
            return index(x + y)
        return b if x == 0 else a if y == 0 else self.add(a, b)

    def times(self, a: Value, b: Value) -> Value:
        x, y = known(a), known(b)
        if x is not None and y is not None:
            return index(x * y)
        return b if x == 1 or y == 0 else a if y == 1 or x == 0 else self.mul(a, b)

    def product(self, sizes: Iterable[Value]) -> Value:
        return reduce(self.times, sizes, index(1))

    def all_of(self, conditions: Iterable[Value]) -> Value:
        open_ones = [each for each in conditions if known(each) != 1]
        return reduce(self.and_, open_ones) if open_ones else constant(1, t.BOOL)

    def linearize(self, indices: Sequence[Value], sizes: Sequence[Value]) -> Value:
        flat = index(0)
        for position, size in zip(indices, sizes, strict=True):
            flat = self.plus(self.times(flat, size), position)
        return flat

    def delinearize(self, flat: Value, sizes: Sequence[Value]) -> list[Value]:
        """The first index is not reduced, so a position past the end stays out of bounds."""
        inner: list[Value] = []
        for size in reversed(sizes[1:]):
            if (x := known(flat)) is not None and (y := known(size)):
                flat, rest = map(index, divmod(x, y))
            else:
                flat, rest = (
                    (flat, index(0)) if known(size) == 1 else (self.div(flat, size), self.rem(flat, size))
                )
            inner.insert(0, rest)
        return [flat, *inner] if sizes else []

    def subscript(self, position: Value) -> Value:
        if (number := known(position)) is not None and 0 <= number < 1 << 31:
            return Literal(t.INDEX, number)
        return self.to_index(position)
