"""A job's results wait in registers, and leave box by box while the next job's matmuls run.

A *job* is one iteration of a persistent kernel's loop over cubes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment, FragmentVar, filled
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan
from cubec.passes.lowering.tiles.registers.slices import Scalars, copy_op, slice_of_iteration
from cubec.passes.lowering.tiles.registers.sums import SumPlan
from cubec.passes.lowering.tiles.registers.tma_stores import TmaStores


def loop_for_stores(plan: LayoutPlan, sums: SumPlan) -> Op | None:
    """One that comes before all the stores by TMA, and that ends each iteration with its matmuls running."""
    jobs = plan.cube_loop
    if not isinstance(jobs, ops.For) or not plan.boxes:
        return None
    loop = next(
        (op for op in jobs.body.statements() if isinstance(op, ops.Repetition) and sums.carried(op)), None
    )
    if loop and any(op in plan.products and op not in sums.carried(loop) for op in loop.all_ops()):
        return None
    for store in plan.boxes if loop else ():
        (layout,) = plan.made[store]
        is_placed = slice_of_iteration(store, jobs, plan.facts) is not None
        if not (loop and store in loop.following() and is_placed and None not in layout.units):
            return None
    return loop


class DeferredStores:
    """Its vars are made ahead of the loop over jobs."""

    def __init__(self, w: CubeWriter, plan: LayoutPlan, stores: TmaStores, scalars: Scalars) -> None:
        assert isinstance(plan.cube_loop, ops.For)
        self._w, self._plan, self._jobs = w, plan, plan.cube_loop
        self._stores, self._scalars = stores, scalars
        self._layouts = {op: next(iter(plan.made[op])) for op in plan.boxes}
        self._results = {
            op: FragmentVar(w, filled(layout, Literal(t.element_of(op.args[-1].ty), 0)), layout, "pending")
            for op, layout in self._layouts.items()
        }
        self._corners = {op: [w.constant(0, t.I32).var() for _ in box.axes] for op, box in plan.boxes.items()}
        boxes = [
            (op, first) for op, layout in self._layouts.items() for first in stores.box_starts(op, layout)
        ]
        self._steps: list[Callable[[], None]] = [self._locate]
        self._steps += [partial(self._store, *box, number) for number, box in enumerate(boxes)]
        self._job, self._done = w.constant(0).var(), w.constant(len(self._steps)).var()

    def keep(self, op: Op, fragment: Fragment) -> None:
        self._results[op].set(fragment)
        self._job.set(self._w.term(self._scalars[self._jobs.counter]))
        self._done.set(0)

    def take_step(self) -> None:
        done = self._done.get()
        with self._w.if_((done < len(self._steps)).value):
            self._each_step(done.eq)
            self._done.set(done + 1)

    def finish(self) -> None:
        done = self._done.get()
        with self._w.if_((done < len(self._steps)).value):
            self._each_step(done.__le__)
            self._done.set(len(self._steps))

    def _each_step(self, is_due: Callable[[int], Term]) -> None:
        for number, step in enumerate(self._steps):
            with self._w.if_(is_due(number).value):
                step()

    def _locate(self) -> None:
        """Computes the corners again from the job's number, so that the matmuls hide that work too."""
        scalars = self._scalars | {self._jobs.counter: self._job.get().value}
        for store, layout in self._layouts.items():
            for op in slice_of_iteration(store, self._jobs, self._plan.facts) or ():
                copy_op(self._w, op, scalars)
            corner = self._stores.corner(store, [scalars.get(x, x) for x in store.args[1:-1]], layout)
            for var, coordinate in zip(self._corners[store], corner, strict=True):
                var.set(coordinate)

    def _store(self, op: Op, first: int, number: int) -> None:
        corner = [var.get() for var in self._corners[op]]
        self._stores.store_box(op, corner, self._results[op].get(), first, number)
