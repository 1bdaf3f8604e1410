"""Finds the mutable objects that the kernel has made and that its variables can reach."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cubec.lang.session import session
from cubec.lang.values.expr import Expr
from cubec.lang.values.objects import is_mutable, is_older, split
from cubec.lang.values.structs import Form

Path = tuple[Any, ...]
"""A frame's number, counted from the innermost, then a variable, then attributes and subscripts."""
Roots = Iterable[tuple[Path, Any]]


class Holder:
    """What stands in a frame for a variable's value."""

    def objects(self) -> list[object]:
        """What it holds that is not a number."""
        raise NotImplementedError


class Reached(NamedTuple):
    value: Any
    path: Path
    form: Form
    parts: list[Any]


def variables(skipped_calls: int = 0) -> Iterator[tuple[Path, Any]]:
    """Of the calls that are being translated, but for the innermost few."""
    for level, frame in list(enumerate(reversed(session().frames)))[skipped_calls:]:
        for name, value in frame.variables.items():
            if type(value) is not Expr:
                yield (level, name), value


def _walk(roots: Roots) -> Iterator[Reached]:
    """An object comes once for each reference to it."""
    pending, entered = list(roots)[::-1], set[int]()
    while pending:
        path, value = pending.pop()
        if issubclass(type(value), Holder):
            pending += [(path, each) for each in value.objects()]
        elif (found := split(value)) and not is_older(value):
            form, parts = found
            if is_mutable(form.kind):
                yield Reached(value, path, form, parts)
                if id(value) in entered:
                    continue
                entered.add(id(value))
            inner = zip(form.names, parts, strict=True)
            pending += [((*path, name), part) for name, part in inner if type(part) is not Expr][::-1]


def reachable(roots: Roots) -> dict[int, Reached]:
    found: dict[int, Reached] = {}
    for each in _walk(roots):
        found.setdefault(id(each.value), each)
    return found


def count_references(roots: Roots) -> Counter[int]:
    return Counter(id(each.value) for each in _walk(roots))


def path_text(path: Path) -> str:
    _, name, *steps = path
    return str(name) + "".join(f".{step}" if isinstance(step, str) else f"[{step!r}]" for step in steps)
