"""A variable in which run-time control leaves one array or another."""

from __future__ import annotations

from typing import Any

from cubec import types as t
from cubec.ir.core import Value, defining_op
from cubec.lang.session import Misuse, Widened, session
from cubec.lang.values.expr import emit, subscript
from cubec.lang.values.memory import Memory
from cubec.lang.values.memory.choices import Arrangement, check_alike, put_together, taken_apart
from cubec.lang.values.placement import is_visible, move_out

_MAX_ARRAYS = 16


class ArrayVariable:
    """Vars hold which array it is, and the offsets and lengths of a view."""

    def __init__(self, depth: int, name: str | None, is_in_loop: bool) -> None:
        self._depth, self._name, self._is_in_loop = depth, name, is_in_loop
        self._decision = session().next_decision()
        self._arrangements: list[Arrangement]
        self._arrangements, counts = map(list, session().hints.get(self._decision, ((), ())))
        self._selector = self._declare()
        self._lengths = [[self._declare() for _ in range(count)] for count in counts]
        self._first: Memory | None = None
        self._is_read = False

    def _declare(self) -> Any:
        return session().builder.declare(t.INDEX, depth=self._depth, name=self._name)

    def get(self) -> Memory:
        self._is_read = True
        lengths = [[emit("load", var) for var in own] for own in self._lengths]
        return put_together(emit("load", self._selector), self._arrangements, lengths)

    def set(self, memory: Memory) -> None:
        self._first = memory if self._first is None else self._first
        check_alike(self._first, memory)
        for root in memory._roots():
            self._bring_out(root)
        known = len(self._arrangements)
        selector, lengths = taken_apart(memory, self._arrangements)
        if len(self._arrangements) > _MAX_ARRAYS:
            raise Misuse(
                f"run-time control can choose among {_MAX_ARRAYS} arrays at most",
                "make them the rows of one array",
            )
        for number in range(known, len(self._arrangements)):
            self._lengths.append([self._declare() for _ in lengths[number]])
        if self._is_read and len(self._arrangements) > known:
            session().revise(self._decision, (tuple(self._arrangements), tuple(map(len, self._lengths))))
            raise Widened
        emit("store", self._selector, subscript(selector))
        for number, own in lengths.items():
            for var, length in zip(self._lengths[number], own, strict=True):
                emit("store", var, subscript(length))

    def _bring_out(self, root: Value) -> None:
        if (alloc := defining_op(root)) and not is_visible(root, self._depth):
            if self._is_in_loop:
                raise Misuse(
                    "an array that a loop allocates cannot outlast the iteration", "allocate it first"
                )
            move_out([alloc], self._depth)
