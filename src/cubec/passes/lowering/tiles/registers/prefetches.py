"""Register prefetch, for a GPU with no asynchronous copies: each iteration loads the next one's tiles."""

from __future__ import annotations

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value
from cubec.passes.lowering.tiles.registers.accesses import GlobalAccess
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.facts import is_global
from cubec.passes.lowering.tiles.registers.fragments import Fragment, Held, from_words, to_words
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan, SharedCopy
from cubec.passes.lowering.tiles.registers.layouts import combinations
from cubec.passes.lowering.tiles.registers.slices import Scalars, slice_of_iteration, subscripts_at

_MOST_BYTES = 64 * 4
"""Of registers, that a loop's prefetches may take in each unit."""


def loads_to_prefetch(loop: ops.For, plan: LayoutPlan, index_bits: int) -> list[ops.TileLoad]:
    """Only where barriers keep the loads from overlapping a matmul by themselves."""
    statements, room, chosen = loop.body.statements(), _MOST_BYTES, []
    has_barriers = any(isinstance(x, SharedCopy) for op in statements for x in plan.factors.get(op, ()))
    if not has_barriers or ops.escaping_jumps(loop.body):
        return []
    for op in statements:
        if not isinstance(op, ops.TileLoad) or not is_global(op) or len(plan.made[op]) != 1:
            continue
        (layout,) = plan.made[op]
        vector = plan.facts.contiguity(op).vector
        size = max(t.size_of(op.moved.element, index_bits) << vector, 4) << len(layout.registers) >> vector
        is_known = isinstance(op.args[-1], Literal) and slice_of_iteration(op, loop, plan.facts) is not None
        if is_known and plan.facts.is_unchanged(op.memory) and size <= room:
            chosen.append(op)
            room -= size
    return chosen


class Prefetch:
    def __init__(
        self, w: CubeWriter, plan: LayoutPlan, load: ops.TileLoad, loop: ops.For, scalars: Scalars
    ) -> None:
        """Writes the first iteration's load, ahead of the loop."""
        self._w, self._facts, self._load, self._loop, self._scalars = w, plan.facts, load, loop, scalars
        (self._layout,) = plan.made[load]
        self._vars = {run: w.var(words) for run, words in self._loaded(self._scalar(loop.args[0])).items()}

    def _scalar(self, value: Value) -> Value:
        return self._scalars.get(value, value)

    def _loaded(self, counter: Value) -> dict[tuple[int, ...], Value]:
        """Vectors stay as words, since taking them apart would wait for them."""
        w, load, layout = self._w, self._load, self._layout
        subscripts = subscripts_at(w, load, self._loop, self._facts, self._scalars, counter)
        access = GlobalAccess(w, load, self._facts.contiguity(load), layout, load.memory, subscripts)
        held, within = access.load(load.args[-1]).held, combinations(access.vector)
        runs = (tuple(first | x for x in within) for first in layout.without(access.vector).offsets())
        return {run: to_words(w, [held[x] for x in run]) for run in runs}

    def get(self) -> Fragment:
        w, element, held = self._w, self._load.moved.element, dict[int, Held]()
        for run, var in self._vars.items():
            held.update(zip(run, from_words(w, w.load(var), element), strict=True))
        return Fragment(self._layout, element, held)

    def load_next(self) -> None:
        w, loop = self._w, self._loop
        counter = w.term(self._scalars[loop.counter]) + w.term(self._scalar(loop.args[2]))
        place, w.loc = w.loc, self._load.loc
        for run, words in self._loaded(counter.value).items():
            w.store(self._vars[run], words)
        w.loc = place
