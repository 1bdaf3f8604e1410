"""Lets one plan serve calls whose lengths differ, as those of a growing cache do.

When calls keep coming that differ only in shapes and strides, the planner runs once more, on views whose
changing numbers are `Length`s. That gives each run-time argument and cube count as a formula, with guards
under which the planner would have chosen the same kernels. A planner need know nothing of this. One that
reads a length as a number, by hashing it or passing it to `range`, gets a plan for that length alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cubec.diagnostics import CubecError
from cubec.kernels.framework.planning import Plan, PlannedLaunch
from cubec.kernels.framework.programs import FastProgram, Program, memory_of, overlap_ranges
from cubec.kernels.framework.views import ArrayView
from cubec.lang.parameters.nodes import Fields, Leaf, Node
from cubec.lang.parameters.survey import Typed, TypedValue
from cubec.lang.parameters.variants import PythonVariant
from cubec.runtime.lengths import Length, LengthTrace, value_of
from cubec.runtime.scalars import Refusal
from cubec.runtime.sequences import FastRun

_PLANS_BEFORE_TRACING = 3
_MAX_TEMPLATES = 16

Planner = Callable[[Sequence[ArrayView | None]], Plan]


class _Template(NamedTuple):
    fast: FastRun
    lengths: Callable[[Sequence[int]], Any]
    """Gives those that `fast` takes and then the ends of each overlap range, or None if a guard fails."""
    overlapping: Sequence[tuple[int, int]]
    """The slots of each overlap range."""
    choices: object
    """The variants that `fast` was written for."""


class _Diverged(Exception):
    """The planner has treated a `Length` as it does not treat an int."""


class CallFamily:
    """Calls that are alike but for their `numbers`: the shape and then the strides of each array."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._first, self._changing = numbers, set[int]()
        self._templates: list[_Template] = []
        self._wait, self._patience = _PLANS_BEFORE_TRACING, 1
        """The plans until the next trace, and until the one after. Traces that serve no call grow rare."""

    def find(self, numbers: Sequence[int]) -> FastProgram | None:
        for template in self._templates:
            if (lengths := template.lengths(numbers)) is not None:
                self._wait = self._patience = 1
                if not template.overlapping:
                    return FastProgram(template.fast, lengths, ())
                own = len(lengths) - 2 * len(template.overlapping)
                ranges = zip(template.overlapping, lengths[own::2], lengths[own + 1 :: 2], strict=True)
                return FastProgram(
                    template.fast, lengths[:own], [(*at, low, high) for at, low, high in ranges]
                )
        return None

    def learn(self, numbers: Sequence[int], program: Program, planner: Planner, given: Sequence[Any]) -> None:
        """From a call that needed a plan of its own, and has run."""
        self._changing.update(at for at, first in enumerate(self._first) if numbers[at] != first)
        self._wait -= 1
        if self._wait > 0 or not self._changing or self._has_template(numbers, program):
            return
        self._wait, self._patience = self._patience, 2 * self._patience
        # These come of a planner that takes only ints. It then plans for each length, which is as right.
        with suppress(_Diverged, TypeError, AttributeError, CubecError, Refusal):
            template = self._trace(numbers, program, planner, given)
            self._templates = [template, *self._templates[: _MAX_TEMPLATES - 1]]

    def _has_template(self, numbers: Sequence[int], program: Program) -> bool:
        """The call then needed its plan for another cause, such as a stream of its own."""
        choices = [step.choices for step in program.sequence.steps]
        return any(each.choices == choices and each.lengths(numbers) is not None for each in self._templates)

    def _trace(
        self, numbers: Sequence[int], program: Program, planner: Planner, given: Sequence[Any]
    ) -> _Template:
        trace = LengthTrace()
        inputs = [trace.input(place, number) for place, number in enumerate(numbers)]
        rest = iter(each if place in self._changing else int(each) for place, each in enumerate(inputs))
        views = [view and _traced_view(view, rest) for view in program.views]
        plan, known = planner(views), program.plan
        if (len(plan.launches), value_of(plan.scratch_bytes)) != (len(known.launches), known.scratch_bytes):
            raise _Diverged
        launches = zip(program.sequence.steps, program.variants, plan.launches, known.launches, strict=True)
        steps = [
            step.traced(*_flat_launch(variant, ours, theirs)) for step, variant, ours, theirs in launches
        ]
        fast, lengths = program.sequence.traced(steps, memory_of(plan, views)).write(given)
        ranges = overlap_ranges(views, plan.out_slot)
        outputs = [*lengths, *(end for each in ranges for end in each[2:])]
        function, choices = trace.function(len(numbers), outputs), [step.choices for step in steps]
        return _Template(fast, function, [each[:2] for each in ranges], choices)


def _traced_view(view: ArrayView, numbers: Iterator[Any]) -> ArrayView:
    """As `view_of` would make it. An axis that is never stepped along, or is reversed, stays as it is."""
    shape, steps = [next(numbers) for _ in view.shape], [next(numbers) for _ in view.shape]
    shape = [length if length > 1 else int(length) for length in shape]
    strides = list(view.strides)
    for axis, (stride, step) in enumerate(zip(view.strides, steps, strict=True)):
        if isinstance(step, Length):
            unit = step.value // stride if stride > 0 else 0  # A framework's strides count bytes or elements.
            if unit and view.shape[axis] > 1 and step > 0 and not step % unit:
                strides[axis] = step // unit
            elif view.shape[axis] > 1 or stride:
                int(step)
    return replace(view, shape=tuple(shape), strides=tuple(strides))


def _flat_launch(
    variant: PythonVariant, traced: PlannedLaunch, known: PlannedLaunch
) -> tuple[Sequence[Any], list[Any]]:
    """The cube count and the flat arguments."""
    if traced.kernel is not known.kernel or variant.sizes.found:
        raise _Diverged
    ours, theirs = traced.arguments, known.arguments
    flat = [leaf for name, node in variant.nodes.items() for leaf in _leaves(node, ours[name], theirs[name])]
    return traced.cube_count, flat


def _leaves(node: Node, traced: Any, known: Any) -> Sequence[Any]:
    if type(node) is Leaf:
        return [traced]
    if type(node) is TypedValue and type(traced) is Typed:
        return _leaves(node.inner, traced.value, known.value)
    if type(node) is Fields and isinstance(traced, tuple):
        return [leaf for each in zip(node.children, traced, known, strict=True) for leaf in _leaves(*each)]
    if traced != known:  # The kernel is compiled for it, and comparing it makes that a guard.
        raise _Diverged
    return node.flatten(known)
