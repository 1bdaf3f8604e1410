"""Translates `while`, `for`, `break` and `continue`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from cubec.lang.inspection.liveness import names_assigned
from cubec.lang.limits import bounded
from cubec.lang.session import Decision, Misuse, Restart, session
from cubec.lang.translator.branches import Branches, Paths, StaticJump, Unreachable
from cubec.lang.translator.comparisons import negate
from cubec.lang.translator.expressions import condition
from cubec.lang.translator.frames import Frame
from cubec.lang.translator.iteration import Items, RunTimeRange, loop_over
from cubec.lang.translator.mutations import check_objects
from cubec.lang.values.expr import Expr, emit
from cubec.lang.values.intrinsics import Unrolled
from cubec.lang.values.memory import Memory

_MOST_UNROLLED = 64
"""Of an `enumerate`, `zip` or `reversed` of an array whose length is known at compile time."""
_RANGE_ITERATOR: type = type(reversed(range(0)))


@dataclass
class _OpenLoop:
    regions: int | None = None
    """If Python unrolls it, how many regions are open around its body."""
    decision: Decision | None = None
    """To unroll it here, if the IR could do that instead."""
    construct: int = 0
    """If it runs at run time, its place among the open branches and loops."""
    breaks: Paths = field(default_factory=list)
    continues: Paths = field(default_factory=list)


class Loops(Branches):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._loops: list[_OpenLoop] = []

    def _run_time_loop(self, opened: AbstractContextManager[Any], run: Callable[[Any], object]) -> _OpenLoop:
        self._loops.append(loop := _OpenLoop(construct=len(self._open) - 1))
        loop.continues.extend(self._region(opened, run, is_loop=True))
        return self._loops.pop()

    def _while(self, node: ast.While) -> None:
        def iteration(_: None) -> None:
            test = condition(self.test(node.test))
            check_objects()
            if test is False:
                self._leave_loop(ast.Break())
            elif isinstance(test, Expr):
                self._loops[-1].breaks.append(self.frame.unsure)
                with self.builder.if_(negate(test).value):
                    self._leave(-1)
                    emit("break")
            self.block(node.body)

        with self._construct(node) as paths:
            paths += self._run_time_loop(self.builder.loop(), iteration).breaks

    def _for(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        is_long = type(items) is Items and (type(items.count) is not int or items.count > _MOST_UNROLLED)
        if is_long or isinstance(items, range | RunTimeRange | Memory):
            return self._counted(node, items, unroll=False)
        if type(items) is _RANGE_ITERATOR and isinstance(node.iter, ast.Call):
            state: Any = items.__reduce__()
            items = Unrolled(state[1][0][state[2] or 0 :])
        decision = session().next_decision()
        if decision not in session().hints:
            return self._unrolled(node, items, decision)
        # A jump that is decided at run time needs a counter that is, too. The IR unrolls that.
        return self._counted(node, items.items if type(items) is Unrolled else items, unroll=True)

    def _counted(self, node: ast.For, items: Any, unroll: bool) -> None:
        operands, item_at = loop_over(items)

        def iteration(counter: Any) -> None:
            self.assign(node.target, item_at(Expr(counter)))
            self.block(node.body)

        with self._construct(node) as paths:
            loop = self._run_time_loop(self.builder.for_(*operands, unroll=unroll), iteration)
            runs_once = isinstance(items, range) and bool(items)
            paths += (runs_once and loop.breaks + loop.continues) or [self.frame.unsure]

    def _unrolled(self, node: ast.For, items: Any, decision: Decision) -> None:
        is_counted = isinstance(items.items if type(items) is Unrolled else items, Items) or (
            type(items) is Unrolled and isinstance(items.items, range)
        )
        self._loops.append(_OpenLoop(len(self.frame.regions), decision if is_counted else None))
        frame, targets = self.frame, names_assigned([node.target]).keys()
        frame.counters |= targets
        assigned = frame.func.liveness.assigned_in(node).keys() & frame.func.liveness.kept[node]
        own = (assigned & frame.variables.keys()) - frame.starts.keys() - targets
        frame.starts |= {name: frame.variables[name] for name in own}
        try:
            for item in bounded(items):
                self.assign(node.target, item)
                try:
                    self.block(node.body)
                except StaticJump as jump:
                    if isinstance(jump.node, ast.Return):
                        raise
                    if isinstance(jump.node, ast.Break):
                        break
        finally:
            self._loops.pop()
            frame.starts = {name: start for name, start in frame.starts.items() if name not in own}
            frame.carried -= own

    def _leave_loop(self, node: ast.Break | ast.Continue) -> None:
        loop = self._loops[-1]
        if loop.regions is None:
            (loop.breaks if isinstance(node, ast.Break) else loop.continues).append(self.frame.unsure)
            self._leave(loop.construct)
            emit("break" if isinstance(node, ast.Break) else "continue")
            raise Unreachable
        if loop.regions == len(self.frame.regions):
            raise StaticJump(node)
        if loop.decision is None:
            raise Misuse(
                "a loop over Python's items cannot be left at run time", "loop over unroll(range(…))"
            )
        session().revise(loop.decision, "unrolled by the IR", reorders=True)
        raise Restart
