"""Translates `while`, `for`, `break` and `continue`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from cubec import types as t
from cubec.lang.inspection.liveness import names_assigned
from cubec.lang.limits import bounded
from cubec.lang.session import Decision, Restart, session
from cubec.lang.translator.branches import Branches, Paths, StaticJump, Unreachable
from cubec.lang.translator.comparisons import negate
from cubec.lang.translator.expressions import condition
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.iteration import Items, RunTimeRange, loop_over
from cubec.lang.translator.mutations import check_objects
from cubec.lang.values.control import Var
from cubec.lang.values.expr import Expr, convert, emit
from cubec.lang.values.intrinsics import Unrolled
from cubec.lang.values.memory import Memory

_MOST_UNROLLED = 64
"""Of an `enumerate`, `zip` or `reversed` of an array whose length is known at compile time."""
_RANGE_ITERATOR: type = type(reversed(range(0)))


@dataclass
class _OpenLoop:
    regions: int | None = None
    """If Python unrolls it, how many regions are open around its body."""
    decision: Decision = (0, None)
    """To unroll it with no run-time jumps."""
    construct: int = 0
    """If it runs at run time, its place among the open branches and loops."""
    breaks: Paths = field(default_factory=list)
    continues: Paths = field(default_factory=list)
    stopped: Var | None = None
    """Whether a `break` has been taken, if an `else` or further unrolled iterations need to know."""
    has_break: bool = False


def _builds_list(node: ast.For) -> bool:
    """Whether it appends to a list that it has not made, which only an unrolled loop can."""
    grown = {
        each.value.id
        for each in ast.walk(node)
        if isinstance(each, ast.Attribute)
        and each.attr in ("append", "extend")
        and isinstance(each.value, ast.Name)
    }
    return bool(grown and grown - names_assigned([node]).keys())


class Loops(Branches):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._loops: list[_OpenLoop] = []

    def _run_time_loop(
        self, opened: AbstractContextManager[Any], run: Callable[[Any], object], stopped: Var | None
    ) -> _OpenLoop:
        self._loops.append(loop := _OpenLoop(construct=len(self._open) - 1, stopped=stopped))
        loop.continues.extend(self._region(opened, run, is_loop=True))
        return self._loops.pop()

    def _while(self, node: ast.While) -> None:
        def iteration(_: None) -> None:
            test = condition(self.test(node.test))
            check_objects()
            if test is False:
                self._jump(is_break=True)
            elif isinstance(test, Expr):
                self._break_if(negate(test))
            self.block(node.body)

        stopped = Var(convert(False, t.BOOL)) if node.orelse else None
        with self._construct(node, is_loop=True) as paths:
            loop = self._run_time_loop(self.builder.loop(), iteration, stopped)
            paths += loop.breaks
        self._otherwise(node, loop)

    def _for(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        if type(items) is range and len(items[: _MOST_UNROLLED + 1]) <= _MOST_UNROLLED and _builds_list(node):
            items = Unrolled(items)
        is_long = type(items) is Items and (type(items.count) is not int or items.count > _MOST_UNROLLED)
        if is_long or isinstance(items, range | RunTimeRange | Memory):
            return self._counted(node, items, unroll=False)
        if type(items) is _RANGE_ITERATOR and isinstance(node.iter, ast.Call):
            state: Any = items.__reduce__()
            items = Unrolled(state[1][0][state[2] or 0 :])
        decision = session().next_decision()
        inner = items.items if type(items) is Unrolled else items
        if decision in session().hints and isinstance(inner, Items | range):
            # With a jump that is decided at run time, the IR unrolls it.
            return self._counted(node, inner, unroll=True)
        return self._unrolled(node, items, decision)

    def _counted(self, node: ast.For, items: Any, unroll: bool) -> None:
        operands, item_at = loop_over(items)

        def iteration(counter: Any) -> None:
            self.assign(node.target, item_at(Expr(counter)))
            self.block(node.body)

        stopped = Var(convert(False, t.BOOL)) if node.orelse else None
        with self._construct(node, is_loop=True) as paths:
            loop = self._run_time_loop(self.builder.for_(*operands, unroll=unroll), iteration, stopped)
            runs_once = isinstance(items, range) and bool(items)
            paths += (runs_once and loop.breaks + loop.continues) or [self.frame.unsure]
        self._otherwise(node, loop)

    def _unrolled(self, node: ast.For, items: Any, decision: Decision) -> None:
        self._loops.append(loop := _OpenLoop(len(self.frame.regions), decision))
        frame, targets = self.frame, names_assigned([node.target]).keys()
        frame.counters |= targets
        assigned = frame.func.liveness.assigned_in(node).keys() & frame.func.liveness.kept[node]
        own = (assigned & frame.variables.keys()) - frame.starts.keys() - targets
        frame.starts |= {name: frame.variables[name] for name in own}
        if decision in session().hints:
            loop.stopped = Var(convert(False, t.BOOL))
        try:
            iteration = self._jumping_iteration if loop.stopped else self._plain_iteration
            is_stopped = not all(iteration(node, item, loop) for item in bounded(items))
        finally:
            self._loops.pop()
            frame.starts = {name: start for name, start in frame.starts.items() if name not in own}
            frame.carried -= own
        if loop.stopped or not is_stopped:
            self._otherwise(node, loop)

    def _plain_iteration(self, node: ast.For, item: Any, whole: _OpenLoop) -> bool:
        """Whether the loop goes on."""
        self.assign(node.target, item)
        try:
            self.block(node.body)
        except StaticJump as jump:
            if isinstance(jump.node, ast.Return):
                raise
            return not isinstance(jump.node, ast.Break)
        return True

    def _jumping_iteration(self, node: ast.For, item: Any, whole: _OpenLoop) -> bool:
        """As a loop of one iteration, which a jump can leave, while the item stays a compile-time value."""

        def iteration(_: Any) -> None:
            if whole.stopped and whole.has_break:
                self._break_if(whole.stopped.get())
            self.assign(node.target, item)
            self.block(node.body)

        with self._construct(node, is_left=True) as paths:
            loop = self._run_time_loop(self.builder.for_(1, unroll=True), iteration, whole.stopped)
            paths += loop.breaks + loop.continues or [self.frame.unsure]
        whole.has_break |= loop.has_break
        return bool(loop.continues)

    def _otherwise(self, node: ast.While | ast.For, loop: _OpenLoop) -> None:
        """The loop's `else`."""
        if not (node.orelse and loop.stopped and loop.has_break):
            return self.block(node.orelse)
        with self._construct(node) as paths:
            paths.append(self.frame.unsure)
            paths += self._arm(self.builder.if_(negate(loop.stopped.get()).value), node.orelse)
        return None

    def _leave_loop(self, node: ast.Break | ast.Continue) -> None:
        loop = self._loops[-1]
        if loop.regions is None:
            if isinstance(node, ast.Break) and loop.stopped:
                loop.has_break = True
                loop.stopped.set(True)
            self._jump(is_break=isinstance(node, ast.Break))
        if loop.regions == len(self.frame.regions):
            raise StaticJump(node)
        session().revise(loop.decision, "left at run time", reorders=True)
        raise Restart

    def _jump(self, is_break: bool) -> NoReturn:
        loop = self._loops[-1]
        (loop.breaks if is_break else loop.continues).append(self.frame.unsure)
        self._leave(loop.construct)
        emit("break" if is_break else "continue")
        raise Unreachable

    def _break_if(self, test: Expr) -> None:
        with suppress(Unreachable), self.builder.if_(test.value):
            self._jump(is_break=True)
