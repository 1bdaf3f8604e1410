"""Python runs a block once, so under run-time control it may change only what `constructs.py` can carry."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any

from cubec.lang.inspection.guards import Guards
from cubec.lang.session import Misuse, session
from cubec.lang.translator.effects import check_iterators
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.funcs import PythonFunc
from cubec.lang.translator.references import count_references, variables
from cubec.lang.translator.variables import Cell
from cubec.lang.values.expr import Expr, describe
from cubec.lang.values.objects import Tracked, aliased, put, split
from cubec.runtime.interop.registry import adapter_for


class MutationGuards(Guards):
    """The objects that are older than one block of run-time control."""

    def __init__(self, carried: Collection[int]) -> None:
        super().__init__()
        self._carried = carried

    def value(self, value: Any) -> None:
        if id(value) not in self._carried:
            super().value(value)
        elif id(value) not in self._seen and (found := split(value)):
            self._seen[id(value)] = value
            self._tests[id(value)] = ("{0}({1})[0] == {2}", (split, value, found[0]))
            self._each(found[1])

    def frame(self, frame: Frame) -> None:
        for value in frame.variables.values():
            if type(value) is not Expr:
                self.value(value.objects() if type(value) is Cell else value)

    def _one_of_ours(self, value: object) -> None:
        super()._one_of_ours(value)
        if type(value) is PythonFunc and (frame := value._func.enclosing):
            self._each(each.default for each in value._func.signature.parameters.values())
            # A call that has not returned is guarded already, or is free to change what is its own.
            while frame and frame not in session().frames:
                self.frame(frame)
                frame = frame.around or frame.func.enclosing

    def _library_object(self, value: Any) -> None:
        version = adapter_for(type(value)).version
        if (before := version(value)) is not None:
            self._tests[id(value)] = ("{0}({1}) == {2}", (version, value, before))
        # Private attributes may be caches that a read fills.
        for name in [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]:
            self.name(vars(value), name)

    def _cached_function(self, function: Any) -> None:
        self.value(function.__wrapped__)

    def _only_writes(self, owner: object, method: str) -> bool:
        return False

    def try_value(self, value: object) -> bool:
        self.value(value)
        return True


@contextmanager
def guarding_objects(frames: Iterable[Frame], others: object, carried: Collection[int]) -> Iterator[None]:
    guard, guards = MutationGuards(carried), session().mutation_guards
    for frame in frames:
        guard.frame(frame)
    guard.value(others)
    guards.append(guard)
    try:
        yield
    finally:
        guards.pop()


def check_objects() -> None:
    check_iterators()
    current = session()
    if not all(guard.holds() and guard.advanced() is None for guard in current.mutation_guards):
        raise Misuse(
            "a Python object cannot change in this way under an if or a loop that is decided at run time",
            "assign to the items or fields of an object that the kernel has made, or use local(type, n)",
        )
    if current.tracked:
        follow_changes()


def follow_changes() -> None:
    tracked = session().tracked
    for key, each in list(tracked.items()):
        form, parts = split(each.value) or (each.form, each.parts)
        if form != each.form or not all(map(is_, parts, each.parts)):
            _follow(each, form, parts)
        elif each.is_dropped:
            del tracked[key]
            if each.aliases and not each.write:
                each.aliases.members.remove(each)


def _follow(changed: Tracked, form: Any, parts: list[Any]) -> None:
    if changed.aliases:
        changed.aliases.note_change(describe(changed.value))
        references = count_references(variables())
        others = [each for each in changed.aliases.members if each is not changed]
        if any(each.write or each.is_anchored or id(each.value) in references for each in others):
            raise aliased(describe(changed.value))
    if changed.write:
        if form != changed.form:
            raise Misuse(
                "an item of an array cannot gain or lose a field", "assign only to those that it has"
            )
        pairs = enumerate(zip(changed.parts, parts, strict=True))
        parts = [new if new is old else changed.write(place, old, new) for place, (old, new) in pairs]
        put(changed.value, form, parts)
    changed.form, changed.parts = form, parts
