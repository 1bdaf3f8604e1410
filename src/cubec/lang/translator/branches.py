"""Translates `if`, `match` and `return`, and carries variables out of blocks of run-time control."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

from cubec import types as t
from cubec.lang.session import Misuse
from cubec.lang.translator.comparisons import negate
from cubec.lang.translator.constructs import Construct
from cubec.lang.translator.expressions import Evaluator, condition
from cubec.lang.translator.frames import Frame, OpenBlock
from cubec.lang.translator.references import count_references, variables
from cubec.lang.translator.variables import Cell, each_of
from cubec.lang.values.expr import Expr, convert, counted, emit
from cubec.lang.values.promotion import fits
from cubec.lang.values.vectors import Vector


class Unreachable(BaseException):
    """A jump has been written, so the rest of the IR's block cannot be reached."""


class StaticJump(BaseException):
    """A jump that is taken at compile time."""

    def __init__(self, node: ast.stmt, value: object = None) -> None:
        self.node = node
        self.value = value


Paths = list[frozenset[str]]
"""For each way to a place, the variables that it may leave without a value."""


class Branches(Evaluator, ABC):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._open: list[tuple[Construct, set[str]]] = []
        """Each with the variables that are needed after it."""

    @abstractmethod
    def block(self, body: Sequence[ast.stmt]) -> None:
        """Translates statements."""

    @contextmanager
    def _construct(self, node: ast.stmt, is_loop: bool = False, is_left: bool = False) -> Iterator[Paths]:
        """Around a branch or a loop: what it assigns and is needed later goes through vars.

        It gives a list, for the paths that go on after it. `is_left` marks a block that runs once, but that
        the IR's `break` leaves.
        """
        frame, returns = self.frame, self.frame.returns
        construct, cells = Construct(is_loop), {}
        references = cache(partial(count_references, list(variables())))
        for name, whole in frame.func.liveness.assigned_in(node).items():
            before = frame.variables.get(name)
            if type(before) is Cell:
                construct.variables[name] = before
            elif name in frame.func.liveness.kept[node] and (whole or isinstance(before, Expr | Vector)):
                cells[name] = construct.variables[name] = cell = Cell(
                    f"'{name}'", name, None, is_loop, may_be_none=True
                )
                if name in frame.variables:
                    cell.set(before, references)
                    if name in frame.carried:
                        cell.get()  # Which settles the type of a Python number, as in a run-time loop.
                else:
                    frame.unsure |= {name}
                frame.variables[name] = cell
        paths: Paths = []
        self._open.append((construct, frame.func.liveness.kept[node]))
        yield paths
        self._open.pop()
        construct.finish()
        if not paths:
            # Even a loop that only a return ends is followed by the way out of the loops around it.
            if frame.returns > returns and is_loop and isinstance(node, ast.While) and frame.is_in_loop:
                emit("break")
            raise Unreachable
        frame.unsure = frozenset().union(*paths)
        for name, cell in construct.variables.items():
            if (name in cells and cell.is_set) or cell.gives_mutable:
                frame.variables[name] = cell.get()
            elif name in cells:
                del frame.variables[name]
        if frame.returns > returns:
            self._skip_if_returned(after_loop=is_loop or is_left)

    def _skip_if_returned(self, after_loop: bool) -> None:
        frame, region = self.frame, self.frame.regions[-1]
        if not frame.is_in_loop:
            rest = Construct(after_return=True)
            region.construct = region.construct or rest
            region.wrappers.enter_context(self.builder.if_(negate(emit("load", frame.returned)).value))
            region.wrappers.enter_context(rest.guarding())
        elif after_loop:
            with self.builder.if_(emit("load", frame.returned).value):
                emit("break")

    def _region(
        self, opened: AbstractContextManager[Any], run: Callable[[Any], object], is_loop: bool = False
    ) -> Paths:
        """Translates into one of the IR's blocks. Gives the path to its end, if there is one."""
        frame, (construct, _) = self.frame, self._open[-1]
        outer = dict(frame.variables), dict(frame.depths), frame.unsure
        frame.regions.append(OpenBlock(is_loop, construct))
        try:
            with construct.guarding(), opened as given, frame.regions[-1].wrappers:
                construct.enter()
                frame.variables |= {
                    name: x.get() for name, x in construct.variables.items() if x.gives_mutable
                }
                run(given)
                self._leave(-1)
            return [frame.unsure]
        except Unreachable:
            return []
        finally:
            frame.regions.pop()
            frame.variables, frame.depths, frame.unsure = outer

    def _leave(self, number: int) -> None:
        """Stores what one of the open branches and loops carries, on a way out of its block."""
        construct, kept = self._open[number]
        construct.store()
        held = {name: self.frame.variables.get(name, cell) for name, cell in construct.variables.items()}
        later = [
            (path, value) for path, value in variables() if path[0] or path[1] in kept or path[1] in held
        ]
        references = cache(partial(count_references, later))
        each_of(
            partial(cell.set, held[name].get() if type(held[name]) is Cell else held[name], references)
            for name, cell in construct.variables.items()
            if held[name] is not cell and (type(held[name]) is not Cell or held[name].is_set)
        )

    def _arm(self, opened: AbstractContextManager[Any], body: Sequence[ast.stmt]) -> Paths:
        return self._region(opened, lambda _: self.block(body))

    def _if(self, node: ast.If) -> None:
        test = condition(self.test(node.test))
        if not isinstance(test, Expr):
            return self.block(node.body if test else node.orelse)
        with self._construct(node) as paths:
            paths += self._arm(self.builder.if_(test.value), node.body)
            paths += self._arm(self.builder.else_(), node.orelse) if node.orelse else [self.frame.unsure]
        return None

    def _match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)
        arms = [(self._labels(case), case.body) for case in node.cases]
        if not isinstance(subject, Expr):
            return self.block(
                next((body for labels, body in arms if labels is None or subject in labels), [])
            )
        ty = counted(subject.ty)
        if not t.is_integer(ty):
            raise Misuse(f"match takes one integer, not {ty}", "use if and elif")
        selector, taken = convert(subject, ty), set[int]()
        with self._construct(node) as paths, self.builder.switch(selector.value):
            for labels, body in arms:
                if labels is None:
                    paths += self._arm(self.builder.default(), body)
                    continue
                if not all(hasattr(label, "__index__") for label in labels):
                    raise Misuse("a case of a run-time match takes integers", "use if and elif")
                # The first case wins, and a number that the type cannot hold never matches.
                if new := {int(label) for label in labels if fits(int(label), ty)} - taken:
                    taken |= new
                    paths += self._arm(self.builder.case(*sorted(new)), body)
            if arms[-1][0] is not None:
                paths.append(self.frame.unsure)
        return None

    def _labels(self, case: ast.match_case) -> list[Any] | None:
        patterns = case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]
        values = [pattern.value for pattern in patterns if isinstance(pattern, ast.MatchValue)]
        wildcard = isinstance(case.pattern, ast.MatchAs) and case.pattern.name is None
        with self.at(case.pattern):
            if case.guard or not (wildcard or len(values) == len(patterns)):
                raise Misuse("a case in a kernel takes constants joined by |, or _", "use if and elif")
        return None if wildcard else [self.evaluate(value) for value in values]

    def _return(self, node: ast.Return, value: object) -> None:
        frame = self.frame
        if frame.is_kernel and value is not None:
            raise Misuse("a kernel returns nothing", "store the result in a MutBuffer")
        if len(frame.regions) == 1:
            raise StaticJump(node, value)
        if frame.is_kernel:
            emit("return")
        else:
            self._give(value)
            if frame.returned is None:
                frame.returned = self.builder.declare(t.BOOL, depth=frame.depth, name="returned")
            frame.returns += 1
            emit("store", frame.returned, True)
            if frame.is_in_loop:
                emit("break")
        raise Unreachable

    def _give(self, value: object) -> None:
        """Stores a result, and the changes to the caller's objects."""
        for region in self.frame.regions:
            if region.construct:
                region.construct.store()
        self.frame.result.set(value, cache(lambda: count_references([*variables(1), ((0, ""), value)])))
