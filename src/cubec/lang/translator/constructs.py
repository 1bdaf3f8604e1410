"""A branch or a loop that is decided at run time, and the parts of older objects that it changes.

Each such part goes through a var: a block stores it at every exit, and it is loaded again afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

from cubec.lang.session import Misuse, session
from cubec.lang.translator.mutations import check_objects, follow_changes, guarding_objects
from cubec.lang.translator.references import Reached, count_references, path_text, reachable, variables
from cubec.lang.translator.variables import Cell, each_of
from cubec.lang.values.expr import is_number
from cubec.lang.values.objects import put, split, track
from cubec.lang.values.placement import move_out, recording


class Construct:
    def __init__(self, is_loop: bool = False, after_return: bool = False) -> None:
        """`after_return` marks the rest of a func after an early return. Its locals then need no vars."""
        current = session()
        follow_changes()
        self._depth, self._is_loop, self._subject = current.builder.depth, is_loop, (current.place, "loop")
        top = current.frames[-1]
        self._frames = current.frames[: len(current.frames) - after_return]
        self._others = (top.arguments, top.result.objects()) if after_return else ()
        self._objects = reachable([*variables(after_return), ((0, "the argument"), self._others)])
        self._entry = {key: each.parts for key, each in self._objects.items()}
        self._cells: dict[tuple[int, int], Cell] = {}
        self.variables: dict[str, Cell] = {}
        """The vars of the variables that it assigns."""
        changing = (current.lesson(self._subject) or ()) if is_loop else ()
        for key, each in self._objects.items() if changing else ():
            for place, name in enumerate(each.form.names):
                if (*each.path, name) in changing:
                    self._new_cell(key, place).set(each.parts[place], self._references)
                    track(each.value).is_carried = True

    @staticmethod
    def _references() -> Any:
        return count_references(variables())

    def _new_cell(self, key: int, place: int) -> Cell:
        each = self._objects[key]
        what = f"'{path_text((*each.path, each.form.names[place]))}'"
        name = each.path[1] if each.path[1].isidentifier() else None
        self._cells[key, place] = Cell(what, name, self._depth, self._is_loop)
        return self._cells[key, place]

    def guarding(self) -> AbstractContextManager[None]:
        return guarding_objects(self._frames, self._others, self._objects)

    @contextmanager
    def block(self, opened: AbstractContextManager[Any]) -> Iterator[Any]:
        """For a block that assigns no variable, and that no jump leaves."""
        with self.guarding(), opened as given:
            self.enter()
            yield given
            self.store()

    def enter(self) -> None:
        """At the start of each of its blocks."""
        self._load(self._is_loop)

    def finish(self) -> None:
        """After its last block."""
        self._load(True)
        for key, _ in self._cells if self._is_loop else ():
            track(self._objects[key].value).is_carried = False

    def _load(self, from_cells: bool) -> None:
        cells = self._cells if from_cells else {}
        for key, each in self._objects.items():
            parts = [cells[key, at].get() if (key, at) in cells else x for at, x in enumerate(each.parts)]
            if self._parts_now(each) is not None:
                put(each.value, each.form, parts)
            self._entry[key] = parts

    @staticmethod
    def _parts_now(each: Reached) -> list[Any] | None:
        found = split(each.value)
        return found[1] if found and found[0] == each.form else None

    def store(self) -> None:
        """At each way out of a block."""
        check_objects()
        now = {key: self._parts_now(each) or self._entry[key] for key, each in self._objects.items()}
        changed = [
            (key, place)
            for key, parts in now.items()
            for place, part in enumerate(parts)
            if part is not self._entry[key][place] and (key, place) not in self._cells
        ]
        if changed and self._is_loop:
            # The loop has read them as they were in its first iteration.
            known = session().lesson(self._subject) or frozenset()
            session().learn(self._subject, known.union(*(self._paths(*each) for each in changed)))
        for key, place in changed:
            self._start_cell(key, place, changed)
        references = cache(self._references)
        each_of(partial(cell.set, now[key][place], references) for (key, place), cell in self._cells.items())

    def _paths(self, key: int, place: int) -> set[object]:
        """All of a list is carried, since the next translation may find other items of it assigned."""
        each = self._objects[key]
        names = each.form.names if each.form.kind is list else each.form.names[place : place + 1]
        return {
            (*each.path, name) for name in names if name == each.form.names[place] or _is_number(each, name)
        }

    def _start_cell(self, key: int, place: int, changed: list[tuple[int, int]]) -> None:
        """A branch needs no new translation: the old value is stored ahead of it."""
        old = self._objects[key].parts[place]
        if reachable([((0, ""), old)]).keys() & {inner for inner, _ in (*self._cells, *changed)}:
            raise Misuse(
                "one branch cannot both change an object in place and replace it",
                "assign a new object in both",
            )
        with recording() as ops:
            self._new_cell(key, place).set(old, lambda: count_references([*variables(), ((0, ""), old)]))
        move_out(ops, self._depth)


def _is_number(each: Reached, place: int) -> bool:
    return split(each.parts[place]) is None and is_number(each.parts[place])
