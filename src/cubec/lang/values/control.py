"""Run-time control for our own functions, which Python runs and so cannot write `if` or `while`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from cubec import types as t
from cubec.lang.session import session
from cubec.lang.values.expr import Expr, compute, convert, emit, select, whole_tile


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
        is_many = not isinstance(goes_on.ty, t.Element)
        if isinstance(goes_on.ty, t.Tile):
            is_over = whole_tile("tile_maximum", convert(goes_on, t.U32)) == 0
        elif is_many:
            is_over = compute("reduce_max", convert(goes_on, t.like(goes_on.ty, t.U32))) == 0
        else:
            is_over = compute("not", goes_on)
        with when(is_over):
            emit("break")
        for variable, old, new in zip(variables, before, step(*before), strict=True):
            variable.set(select(goes_on, convert(new, old.ty), old) if is_many else new)
    return [each.get() for each in variables]
