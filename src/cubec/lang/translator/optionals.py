"""A variable or a result that is None on some paths.

Ordinary Python could not tell that one is None, so it never gets into an object or an ordinary function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from cubec.lang.values.expr import Expr, as_number, convert, emit, is_number, truth
from cubec.lang.values.objects import split

Zeros = Callable[[], Any]
"""Makes a value of one form, with zeros for its numbers. Unlike a value, it outlives a restart."""


class Maybe(NamedTuple):
    is_present: Any
    value: Any


def zeros_like(value: Any) -> Zeros | None:
    """None if it holds anything but numbers and strings."""
    if value is None or type(value) is str:
        return lambda: value
    if is_number(value):
        number = as_number(value)
        ty = number.ty if isinstance(number, Expr) else None
        return type(number) if ty is None else lambda: convert(0, ty)
    if (found := split(value)) is None:
        return None
    form, parts = found[0], [zeros for part in found[1] if (zeros := zeros_like(part))]
    return (lambda: form.make([zeros() for zeros in parts])) if len(parts) == len(form.names) else None


def as_maybe(value: Any, zeros: Zeros) -> Maybe:
    if type(value) is Maybe:
        return value
    return Maybe(False, zeros()) if value is None else Maybe(True, value)


def present(value: Any) -> Any:
    """For a use that needs the value itself. To get there with None is a fault in every mode."""
    if type(value) is not Maybe:
        return value
    emit(
        "assert", value.is_present, "this is None here; test it with `is None` before you use it or store it"
    )
    return value.value


def truth_of(value: Any) -> Any:
    return value.is_present & truth(value.value) if type(value) is Maybe else truth(value)
