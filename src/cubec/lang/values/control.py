"""Run-time control for our own functions, which Python runs and so cannot write `if` or `while`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from cubec import types as t
from cubec.lang.session import session
from cubec.lang.values.expr import Expr, compute, convert, emit, select


class Var:
    """It keeps the type of its first value."""

    def __init__(self, initial: Expr) -> None:
        self._ty, self._memory = initial.ty, compute("alloc", initial)

    def get(self) -> Expr:
        return compute("load", self._memory)

    def set(self, value: object) -> None:
        emit("store", self._memory, convert(value, self._ty))


def when(condition: Expr) -> AbstractContextManager[None]:
    return session().builder.if_(condition.value)


def while_loop(
    condition: Callable[..., Expr], step: Callable[..., Sequence[Any]], *state: Expr
) -> list[Expr]:
    """Each lane of a vector stops on its own."""
    variables = [Var(each) for each in state]
    with session().builder.loop():
        before = [each.get() for each in variables]
        goes_on = condition(*before)
        if len(goes_on) > 1:
            is_over = compute("reduce_max", convert(goes_on, t.like(goes_on.ty, t.U32))) == 0
        else:
            is_over = compute("not", goes_on)
        with when(is_over):
            emit("break")
        for variable, old, new in zip(variables, before, step(*before), strict=True):
            variable.set(select(goes_on, convert(new, old.ty), old) if len(goes_on) > 1 else new)
    return [each.get() for each in variables]
