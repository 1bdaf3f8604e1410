"""Comprehensions and generator expressions, which are unrolled, and the reductions that can loop over one."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cubec.lang.inspection.liveness import names_assigned
from cubec.lang.limits import bounded
from cubec.lang.session import Misuse, Restart, session
from cubec.lang.translator.comparisons import negate
from cubec.lang.translator.constructs import Construct
from cubec.lang.translator.iteration import has_run_time_length, loop_over
from cubec.lang.translator.optionals import zeros_like
from cubec.lang.translator.ordering import Keyed, extreme
from cubec.lang.translator.ordinary import operate
from cubec.lang.translator.python_functions import call
from cubec.lang.translator.tables import either
from cubec.lang.values.expr import Expr, emit, is_number, truth, validate

if TYPE_CHECKING:
    from cubec.lang.translator.expressions import Evaluator

REDUCTIONS = (sum, math.prod, min, max, any, all)


class Comprehension:
    def __init__(self, scope: Evaluator, reduction: object = None) -> None:
        """`reduction` names the call that takes its items, if that could loop at run time instead."""
        self._scope, self._reduction = scope, reduction

    def items(self, element: ast.expr, clauses: Sequence[ast.comprehension]) -> list[Any]:
        if not clauses:
            return [self._scope.evaluate(element)]
        self._scope.frame.counters |= names_assigned([clauses[0].target]).keys()
        return [item for _ in self._taken(clauses[0]) for item in self.items(element, clauses[1:])]

    def search(self, is_all: bool, element: ast.expr, clause: ast.comprehension) -> Any:
        """`any` and `all` stop at the first item that decides."""
        result: Any = is_all
        for _ in self._taken(clause):
            result = self._scope.and_or(is_all, result, lambda: self._scope.test(element), [element], True)
            if result is (not is_all):
                break
        return result

    def _taken(self, clause: ast.comprehension) -> Any:
        items = self._scope.evaluate(clause.iter)
        if self._reduction and has_run_time_length(items):
            session().learn(self._reduction, True)
        for item in bounded(items):
            self._scope.assign(clause.target, item)
            if all(map(self._filter, clause.ifs)):
                yield item

    def _filter(self, node: ast.expr) -> bool:
        if isinstance(test := self._scope.test(node), Expr):
            if self._reduction:
                session().learn(self._reduction, True)
            raise Misuse("a list's length cannot depend on a run-time value", "write a if condition else b")
        return bool(test)


class Reduction:
    """One of `REDUCTIONS` as a run-time loop. Its state is a list, so that the loop carries it."""

    def __init__(
        self, scope: Evaluator, function: Any, args: Sequence[Any], keywords: dict[str, Any]
    ) -> None:
        self._scope, self._function = scope, function
        self._is_extreme, self._is_search = function in (min, max), function in (any, all)
        option = "default" if self._is_extreme else None if self._is_search else "start"
        self._key = keywords.pop("key", None) if self._is_extreme else None
        given = [*args, *keywords.values()]
        if len(given) > bool(option) or keywords.keys() - {option} or (args and function is not sum):
            raise Misuse(
                f"over a run-time length, {function.__name__} takes no such argument", "write a loop"
            )
        self._is_empty_allowed = bool(given) or not self._is_extreme
        neutral = function is all if self._is_search else int(function is math.prod)
        self._state: list[Any] = [*(given or [neutral]), False]
        """The result so far, and whether there has been an item."""
        self._decision = session().next_decision()
        self._zeros = session().hints.get(self._decision)
        """For a `min` or a `max` of more than numbers, whose state is a key and an item."""
        self._default = given
        if self._zeros:
            self._state[0] = self._zeros()

    def of_items(self, items: Any) -> Any:
        return self._run(lambda: self._loop(items, self._take))

    def of_clauses(self, element: ast.expr, clauses: Sequence[ast.comprehension]) -> Any:
        steps = [step for clause in clauses for step in (clause, *clause.ifs)]
        return self._run(lambda: self._steps(steps, element))

    def _run(self, loop: Callable[[], None]) -> Any:
        frames = session().frames
        self._scope.frame.variables["the result"] = self._state
        frames.append(self._scope.frame)
        try:
            loop()
        finally:
            frames.pop()
        if not self._is_empty_allowed:
            validate(self._state[1], f"{self._function.__name__} of an empty sequence")
        if not self._zeros:
            return self._state[0]
        (_, best), has_item = self._state
        return self._scope.choose(has_item, lambda: best, lambda: self._default[0]) if self._default else best

    def _steps(self, steps: Sequence[Any], element: ast.expr) -> None:
        scope = self._scope
        if not steps:
            self._take(scope.evaluate(element))
        elif isinstance(clause := steps[0], ast.comprehension):

            def iteration(item: Any) -> None:
                scope.assign(clause.target, item)
                self._steps(steps[1:], element)

            self._loop(scope.evaluate(clause.iter), iteration)
        else:
            scope.choose(scope.test(steps[0]), lambda: self._steps(steps[1:], element), lambda: None)

    def _is_open(self) -> Any:
        """Whether a further item could change the result."""
        return not self._is_search or (self._state[0] if self._function is all else negate(self._state[0]))

    def _loop(self, items: Any, iteration: Callable[[Any], None]) -> None:
        if not has_run_time_length(items):
            for item in bounded(items):
                self._scope.choose(self._is_open(), lambda: iteration(item), lambda: None)  # noqa: B023
            return
        builder, (operands, item_at) = session().builder, loop_over(items)
        construct = Construct(is_loop=True)
        with construct.block(builder.for_(*operands)) as counter:
            iteration(item_at(Expr(counter)))
            if isinstance(is_open := self._is_open(), Expr):
                with builder.if_(negate(is_open).value):
                    construct.store()
                    emit("break")
        construct.finish()

    def _start_again(self, pair: Keyed) -> None:
        """With a state of the pair's form."""
        if (zeros := zeros_like(pair)) is None:
            raise Misuse(
                f"over a run-time length, {self._function.__name__} takes numbers, tuples and structs",
                "search the positions, as in min(range(n), key=…)",
            )
        session().revise(self._decision, zeros, reorders=True)
        raise Restart

    def _take(self, item: Any) -> None:
        so_far, has_item = self._state
        if self._is_extreme and (self._zeros or self._key or not is_number(item)):
            pair = call(self._key, [item], {}) if self._key else item, item
            if not self._zeros:
                self._start_again(pair)
            better = self._scope.choose(
                has_item, lambda: extreme(self._function is min, [so_far, pair]), lambda: pair
            )
            self._state[:] = better, True
        elif self._is_extreme:
            better = call(self._function, [so_far, item], {}) if has_item is not False else item
            self._state[:] = either(has_item, better, item) if type(has_item) is Expr else better, True
        elif self._is_search:
            self._state[0] = so_far & truth(item) if self._function is all else so_far | truth(item)
        else:
            self._state[0] = operate(operator.add if self._function is sum else operator.mul, so_far, item)
