"""What reductions, scans and normalisations share: units that combine values, and how they divide a row."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from cubec.kernels.framework.planning import ceil_div
from cubec.kernels.framework.views import ArrayView
from cubec.lang import (
    Vec,
    absolute_pos,
    bf16,
    bitcast,
    cube_pos,
    cube_reduce,
    f32,
    index,
    maximum,
    minimum,
    select,
    u32,
    unit_pos,
)
from cubec.lang.blocks.trees import CubeFacts, butterfly
from cubec.lang.kernels import func
from cubec.lang.values.annotations import ValueType

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": minimum,
    "max": maximum,
}
IDENTITIES = {"sum": 0.0, "prod": 1.0, "min": math.inf, "max": -math.inf}
"""For floats."""
State = tuple[Any, ...]
Combine = Callable[[State, State], State]


@func
def fori_loop(start: Any, stop: Any, step: Any, state: Any, body: Callable[[Any, Any], Any]) -> Any:
    """A run-time loop that carries a state, for ordinary functions, which cannot write one."""
    for position in range(start, stop, step):
        state = body(position, state)
    return state


@func
def repeat(start: Any, stop: Any, step: Any, action: Callable[[Any], None]) -> None:
    for position in range(start, stop, step):
        action(position)


@func
def step_if(condition: Any, position: Any, state: Any, body: Callable[[Any, Any], Any]) -> Any:
    if condition:
        state = body(position, state)
    return state


def lanes_of(value: Any) -> list[Any]:
    count = value.type.lanes
    return [value[lane] for lane in range(count)] if count > 1 else [value]


def widen(value: Any, wide: ValueType) -> Any:
    """Two bf16 in a word take a shift and a mask, where a cast would first split the word."""
    kind = value.type
    if kind.element != bf16 or kind.lanes == 1:
        return wide(value)
    words = lanes_of(bitcast(value, Vec[u32, kind.lanes // 2]))
    halves = [bitcast(half, wide) for word in words for half in (word << 16, word & 0xFFFF0000)]
    return Vec[f32, kind.lanes](halves)


def pairwise(states: list[State], combine: Combine) -> State:
    while len(states) > 1:
        pairs = [combine(a, b) for a, b in zip(states[::2], states[1::2], strict=False)]
        states = pairs + states[2 * len(pairs) :]
    return states[0]


def reduce_lanes(state: State, combine: Combine) -> State:
    return pairwise(list(zip(*map(lanes_of, state), strict=True)), combine)


def reduce_group(state: State, combine: Combine, group: int) -> State:
    """Gives each of `group` consecutive units their combined state. A group wider than a plane is a cube."""
    if group <= CubeFacts.here().plane:
        return butterfly(state, combine, group)
    total: State = cube_reduce(state, combine, commutative=True)
    return total


def store_state(exchange: list[Any], at: Any, state: State) -> None:
    for array, value in zip(exchange, state, strict=True):
        array[at] = value


def group_pos(group: int, units: int) -> tuple[Any, Any]:
    """The group's number in the launch, and the unit's in its group. The first is uniform if it can be."""
    return (cube_pos(), unit_pos()) if group == units else (absolute_pos() // group, unit_pos() % group)


class AlignedRun(NamedTuple):
    """A run of elements, as a scalar head up to an aligned address, whole vectors, and a scalar tail."""

    elements: Any
    vectors: Any
    head: Any

    def edge(self, number: Any, lanes: int) -> Any:
        """Where in `elements` that scalar of the head or tail lies, or past the end if there is none."""
        return select(number < self.head, number, number + self.vectors.shape[0] * lanes)


def aligned_run(memory: Any, start: Any, length: Any, vector: Any, lanes: int, ragged: bool) -> AlignedRun:
    """`memory` is aligned for `vector`. Unless `ragged`, `lanes` divides `start` and `length`."""
    first = (start + (lanes - 1)) // lanes if ragged else start // lanes
    stop = (start + length) // lanes if ragged else first + length // lanes
    return AlignedRun(
        memory[start : start + length], memory.view(vector)[first:stop], difference(first * lanes, start)
    )


def difference(a: Any, b: Any) -> Any:
    """The difference of two indices, as an index."""
    return index(a - b)


def from_aligned(view: ArrayView, lanes: int) -> tuple[ArrayView, int]:
    """All that a view spans, from the address below that suits `lanes`; and the elements that this adds."""
    lead = (view.skew + view.offset) // view.dtype.itemsize % lanes if view.size else 0
    return view.strided((view.span + lead,), (1,), -lead), lead


def split(length: int, most: int, grain: int) -> tuple[int, int]:
    """How many parts of about one size, at most `most`, make up `length`; and that size, in whole grains."""
    parts = max(ceil_div(length, most), 1)
    size = max(ceil_div(ceil_div(length, parts), grain), 1) * grain
    return max(ceil_div(length, size), 1), size
