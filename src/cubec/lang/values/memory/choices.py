"""One of several arrays, chosen when the kernel runs. The IR has no pointers, so each access branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.session import Misuse, session
from cubec.lang.values.expr import Expr, compute, emit, subscript
from cubec.lang.values.memory.base import Memory, Packed, unpacked
from cubec.lang.values.memory.subscripts import Along, Length, is_static

Arrangement = tuple[Packed, bool]
"""An array but for its run-time lengths and offsets, and whether it is padded."""


class ChosenMemory(Memory):
    def __init__(self, selector: Expr, options: Sequence[Memory]) -> None:
        """The selector is an index. If it is past the options, it stands for the last."""
        self.selector, self.options = selector, tuple(options)
        self.rank, self.item_type = options[0].rank, options[0].item_type
        self.is_mutable = all(option.is_mutable for option in options)
        for option in options:
            check_alike(options[0], option)

    def _length(self, axis: int) -> Length:
        return among(self.selector, [option._length(axis) for option in self.options])

    @property
    def strides(self) -> tuple[Any, ...]:
        axes = zip(*(option.strides for option in self.options), strict=True)
        return tuple(among(self.selector, strides) for strides in axes)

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


def among(selector: Expr, values: Sequence[Length]) -> Length:
    if all(value is values[0] for value in values) or (is_static(*values) and len(set(values)) == 1):
        return values[0]
    result = subscript(values[-1])
    for number, value in reversed(list(enumerate(values[:-1]))):
        result = compute("select", selector == number, subscript(value), result)
    return result


def taken_apart(memory: Memory, arrangements: list[Arrangement]) -> tuple[Length, dict[int, list[Length]]]:
    """The number of the arrangement that it has, and the lengths and offsets for each that it may have.

    New arrangements are appended. Two rows of one array share one, so to choose between them takes no branch.
    """
    if not isinstance(memory, ChosenMemory):
        lengths: list[Length] = []
        if (arrangement := (memory._packed(lengths), memory.is_padded)) not in arrangements:
            arrangements.append(arrangement)
        return arrangements.index(arrangement), {arrangements.index(arrangement): lengths}
    options = [
        taken_apart(each.padded if memory.is_padded else each, arrangements) for each in memory.options
    ]
    merged = {}
    for number, some in {number: lengths for _, own in options for number, lengths in own.items()}.items():
        columns = zip(*(own.get(number, some) for _, own in options), strict=True)
        merged[number] = [among(memory.selector, column) for column in columns]
    return among(memory.selector, [number for number, _ in options]), merged


def put_together(
    selector: Length, arrangements: Sequence[Arrangement], lengths: Sequence[Sequence[Length]]
) -> Memory:
    options = []
    for (packed, is_padded), own in zip(arrangements, lengths, strict=True):
        option = unpacked(packed, iter(map(subscript, own)))
        options.append(option.padded if is_padded else option)
    return ChosenMemory(selector, options) if options[1:] else options[0]


def chosen(position: Expr, arrays: Sequence[Memory]) -> Memory:
    arrangements: list[Arrangement] = []
    selector, lengths = taken_apart(ChosenMemory(position, arrays), arrangements)
    return put_together(selector, arrangements, [lengths[number] for number in range(len(arrangements))])
