"""The `__class__` and `__repr__` that a run-time value shows the user's Python. cubec sees the real ones."""

from __future__ import annotations

import sys
from typing import Any

from cubec import types as t
from cubec.lang.inspection.libraries import is_library, is_ours
from cubec.lang.session import CURRENT, Misuse, NeedsTranslation
from cubec.lang.values.compounds import Compound

_ACTING_FOR_THE_USER = (
    "cubec.lang.translator.expressions",
    "cubec.lang.translator.ordinary",
    "cubec.lang.translator.python_functions",
    "cubec.lang.translator.statements",
)


def python_class(ty: t.Type) -> type | None:
    """Of a scalar."""
    if not isinstance(ty, t.Element):
        return None
    return bool if ty is t.BOOL else float if ty.is_float else int


def number_class(value: Any) -> type | None:
    """Of a run-time scalar or complex number."""
    return complex if issubclass(type(value), Compound) else python_class(value.ty)


def apparent_class(value: Any) -> type:
    """Its `__class__`, which `isinstance`, `match` and `functools.singledispatch` go by."""
    frame, asked = sys._getframe(1), None
    if frame.f_globals.get("__name__") == "abc" and frame.f_back:
        frame, asked = frame.f_back, frame.f_locals.get("cls")
    if is_ours(frame.f_globals.get("__name__")) or CURRENT.get() is None:
        return type(value)
    kind = number_class(value) or type(value)
    if asked and issubclass(type(value), asked) and not issubclass(kind, asked):
        raise Misuse(
            f"an ordinary function cannot ask whether a run-time value is {asked.__name__}",
            "test for tuple or for numbers.Number, or mark the function @cubec.func",
        )
    return kind


def apparent_text(value: Any, depth: int = 1) -> str:
    """Its `__repr__`, which a debugger may show but a kernel must not compute with."""
    module = sys._getframe(depth).f_globals.get("__name__")
    if CURRENT.get() and (module in _ACTING_FOR_THE_USER or not is_library(module)):
        raise no_text()
    return f"<{value.type} at run time>"


def no_text() -> Misuse:
    return NeedsTranslation(
        "a run-time value has no text at compile time", "print it, or an f-string, in the kernel"
    )
