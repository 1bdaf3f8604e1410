"""Python's objects that hold run-time values: how each splits into parts, and how changes are tracked."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any

from cubec.ir.core import Block
from cubec.lang.inspection.libraries import full_name, is_library, is_ours
from cubec.lang.session import Misuse, session
from cubec.lang.values.compounds import Compound
from cubec.lang.values.expr import Expr, describe
from cubec.lang.values.structs import Form, Record

_PLAIN_BASES = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")
_LEAVES = frozenset((Expr, int, float, bool, str, type(None)))


@lru_cache(maxsize=1024)
def is_struct_class(kind: type) -> bool:
    """Whether an instance is nothing but its attributes."""
    if kind is Record or is_ours(kind.__module__):
        return kind is Record
    return kind is not object and all(
        full_name(base) in _PLAIN_BASES or dataclasses.is_dataclass(base) or not is_library(base.__module__)
        for base in kind.__mro__
    )


def is_mutable(kind: Any) -> bool:
    if kind is list or kind is dict:
        return True
    return is_struct_class(kind) and not getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def split(value: Any) -> tuple[Form, list[Any]] | None:
    """Its form and its parts, if it is a tuple, a list, a dict, a compound or a struct."""
    kind: Any = type(value)
    if kind in _LEAVES:
        return None
    if kind is list or issubclass(kind, tuple | Compound):
        parts = list(value.parts if issubclass(kind, Compound) else value)
        return Form(kind, tuple(range(len(parts)))), parts
    if kind is dict:
        return Form(dict, tuple(value)), list(value.values())
    if not is_struct_class(kind):
        return None
    names = (*getattr(value, "__dict__", ()), *(name for name in _slots(kind) if hasattr(value, name)))
    if declared := getattr(kind, "__dataclass_fields__", None):
        names = tuple(dict.fromkeys([*(name for name in declared if name in names), *names]))
    return Form(kind, names), [object.__getattribute__(value, name) for name in names]


def holds_mutable(value: Any) -> bool:
    found = None if is_older(value) else split(value)
    return found is not None and (is_mutable(found[0].kind) or any(map(holds_mutable, found[1])))


@lru_cache(maxsize=1024)
def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return tuple(name for name, member in members if type(member) is MemberDescriptorType)


def put(value: Any, form: Form, parts: Sequence[Any]) -> None:
    """Sets a mutable object's parts, without that counting as an assignment by the kernel."""
    for name, part in zip(form.names, parts, strict=True):
        value.__setitem__(name, part) if form.kind in (list, dict) else object.__setattr__(value, name, part)
    if tracked := session().tracked.get(id(value)):
        tracked.parts = list(parts)


def is_older(value: object) -> bool:
    """Whether it was made outside the kernel, as a global, a closure or a `Comptime` argument is."""
    current = session()
    return current.guards.knows(value) or id(value) in current.guards.opaque or id(value) in current.older


def leaves(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Its innermost parts. Objects that were made outside the kernel are left out."""
    if (found := split(value)) is None:
        yield value
    elif not is_older(value) and id(value) not in (seen := seen or set()):
        seen.add(id(value))
        for part in found[1]:
            yield from leaves(part, seen)


class Aliases:
    """Objects that are copies here, but of which any two may be one object in Python."""

    def __init__(self) -> None:
        self._members: list[Tracked] = []
        self._sources: list[Aliases] = []
        """Where its members were before. To change them now is to change what those held."""
        self._loops: list[Block] = []
        """The bodies of the loops that pass two members on to their next iteration."""
        self._has_changed = False
        self._merged: Aliases | None = None

    @property
    def _whole(self) -> Aliases:
        return self._merged._whole if self._merged else self

    @property
    def members(self) -> list[Tracked]:
        return self._whole._members

    def add(self, tracked: Tracked, loop: Block | None = None) -> None:
        whole, other = self._whole, tracked.aliases._whole if tracked.aliases else None
        if other is None:
            whole._members.append(tracked)
            tracked.aliases = whole
        elif other is not whole:
            whole._members += other._members
            whole._sources += other._sources
            whole._loops += other._loops
            whole._has_changed |= other._has_changed
            other._merged = whole
        whole._loops += [loop] if loop else []
        if whole._has_changed or tracked.is_carried:
            whole.note_change(describe(tracked.value))

    def take_over(self, tracked: Tracked) -> None:
        """An object to which nothing else refers."""
        if tracked.aliases:
            self._whole._sources.append(tracked.aliases)
            if self._whole._has_changed:
                self.note_change(describe(tracked.value))

    def note_change(self, what: str) -> None:
        pending, seen = [self._whole], set[Aliases]()
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                each._has_changed = True
                if any(loop in session().builder._open for loop in each._loops):
                    raise aliased(what)
                pending += [source._whole for source in each._sources]


def aliased(what: str) -> Misuse:
    return Misuse(
        f"{what} is changed in place, but whether another name is the same object is known only at run time",
        "assign a copy where the two names meet, as in best = copy.deepcopy(hit)",
    )


@dataclasses.dataclass(eq=False)
class Tracked:
    value: Any
    form: Form
    parts: list[Any]
    """As they were when it was last looked at."""
    write: Callable[[int, Any, Any], Any] | None = None
    """If it was read out of an array or a list, what stores a part there, from its old and its new value."""
    aliases: Aliases | None = None
    is_anchored: bool = False
    """Whether something outside the kernel's variables refers to it."""
    is_carried: bool = False
    """Whether an open loop changes it."""

    def is_shared(self, references: Mapping[int, int]) -> bool:
        """Whether an array, or another object that can still be reached, may be this one."""
        members = self.aliases.members if self.aliases else [self]
        return any(x.write or x.is_anchored or (x is not self and id(x.value) in references) for x in members)

    @property
    def is_dropped(self) -> bool:
        """Whether nothing else refers to the object."""
        return sys.getrefcount(self.value) <= 2


def track(value: Any) -> Tracked:
    tracked = session().tracked
    if id(value) not in tracked:
        found = split(value)
        assert found is not None
        tracked[id(value)] = Tracked(value, *found)
    return tracked[id(value)]
