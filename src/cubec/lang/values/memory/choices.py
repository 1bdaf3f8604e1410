"""One of several arrays, chosen when the kernel runs. The IR has no pointers, so each access branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.session import Misuse, session
from cubec.lang.values.expr import Expr, compute, emit, subscript
from cubec.lang.values.memory.base import Memory
from cubec.lang.values.memory.subscripts import Along, Length, is_static


class ChosenMemory(Memory):
    def __init__(self, selector: Expr, options: Sequence[Memory]) -> None:
        """The selector is an index. If it is past the options, it stands for the last."""
        self.selector, self.options = selector, tuple(options)
        self.rank, self.item_type = options[0].rank, options[0].item_type
        self.is_mutable = all(option.is_mutable for option in options)
        for option in options:
            check_alike(options[0], option)

    def _among(self, values: Sequence[Length]) -> Length:
        if is_static(*values) and len(set(values)) == 1:
            return values[0]
        result = subscript(values[-1])
        for number, value in reversed(list(enumerate(values[:-1]))):
            result = compute("select", self.selector == number, subscript(value), result)
        return result

    def _length(self, axis: int) -> Length:
        return self._among([option._length(axis) for option in self.options])

    @property
    def strides(self) -> tuple[Any, ...]:
        return tuple(map(self._among, zip(*(option.strides for option in self.options), strict=True)))

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        builder, held = session().builder, list[Value]()
        depth = builder.depth

        def access(option: Memory) -> None:
            results = option._access(opcode, at, values, is_padded or option.is_padded)
            held[:] = held or [builder.declare(result.ty, depth=depth) for result in results]
            for var, result in zip(held, results, strict=True):
                emit("store", var, result)

        def branch(number: int) -> None:
            if number == len(self.options) - 1:
                return access(self.options[number])
            with builder.if_((self.selector == number).value):
                access(self.options[number])
            with builder.else_():
                return branch(number + 1)

        branch(0)
        return [emit("load", var) for var in held]

    def _read(self, at: Sequence[Along]) -> Any:
        return type(self.options[0])._read(self, at) if self._has_structs else super()._read(at)

    def _write(self, at: Sequence[Along], value: Any) -> None:
        type(self.options[0])._write(self, at, value) if self._has_structs else super()._write(at, value)

    @property
    def _has_structs(self) -> bool:
        return not isinstance(self.item_type, t.Type)

    def _derived(self, change: Callable[[Any], Memory]) -> Memory:
        return ChosenMemory(self.selector, [option._changed(change) for option in self.options])

    def _column(self, name: object) -> Memory | None:
        columns = [column for option in self.options if (column := option._column(name)) is not None]
        if len(columns) < len(self.options):
            return None
        chosen = ChosenMemory(self.selector, columns)
        return chosen.padded if self.is_padded else chosen

    def _check_mutable(self) -> None:
        for option in self.options:
            option._check_mutable()

    def _roots(self) -> Iterator[Value]:
        return (root for option in self.options for root in option._roots())


def check_alike(a: Memory, b: Memory) -> None:
    if (a.rank, a.item_type) != (b.rank, b.item_type):
        raise Misuse(
            f"run-time control cannot choose between {a} and {b}",
            "give the two the same type of item and the same number of axes",
        )


def options_of(memory: Memory) -> tuple[Memory, ...]:
    if not isinstance(memory, ChosenMemory):
        return (memory,)
    return tuple(option.padded if memory.is_padded else option for option in memory.options)


def selector_of(memory: Memory, numbers: Sequence[int]) -> Length:
    """Which of the numbers, one for each of its options, belongs to the option that it is."""
    if not isinstance(memory, ChosenMemory):
        return numbers[0]
    return memory._among(numbers)


def chosen(position: Expr, arrays: Sequence[Memory]) -> Memory:
    options: list[Memory] = []
    selectors = []
    for array in arrays:
        own = options_of(array)
        selectors.append(selector_of(array, range(len(options), len(options) + len(own))))
        options += own
    if len(options) > len(arrays):
        position = subscript(ChosenMemory(position, arrays)._among(selectors))
    return ChosenMemory(position, options)
