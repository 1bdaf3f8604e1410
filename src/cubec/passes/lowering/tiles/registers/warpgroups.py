"""Matmuls by `wgmma`. Each is waited for as late as can be, which may be in the next iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Op, Value
from cubec.ir.terms import Term, Variable
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment, scalar
from cubec.passes.lowering.tiles.registers.layouts import combinations, log2, move
from cubec.passes.lowering.tiles.registers.multiplying import HeldFactor, operand
from cubec.passes.lowering.tiles.registers.products import Factor, TileProduct
from cubec.passes.lowering.tiles.registers.rings import StageRing
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile

_COLUMN_BITS = 8
_GROUP_BITS = log2(ops.WARPGROUP_UNITS)
_INBOUNDS = ops.Guard.INBOUNDS


class Accumulator:
    """The `local` arrays of a sum, one for each `wgmma` of a step."""

    def __init__(self, w: CubeWriter, product: TileProduct, element: t.Element, name: str | None) -> None:
        self._w, self._layout, self._element = w, product.layout, element
        own = [product.rows[3], *product.columns[:_COLUMN_BITS]]
        bits = [bit for bit in self._layout.registers if bit in own]
        self._offsets, ty = combinations(bits), t.Array(t.Space.LOCAL, element, 1 << len(bits))
        self.arrays = {first: w.op(ops.Alloc, ty=ty) for first in self._layout.without(bits).offsets()}
        for array in self.arrays.values():
            array.name = name

    def _places(self) -> Iterator[tuple[int, Value, int]]:
        for first, array in self.arrays.items():
            yield from ((first | offset, array, item) for item, offset in enumerate(self._offsets))

    def get(self) -> Fragment:
        held = {x: (self._w.load(array, item, guard=_INBOUNDS), 0) for x, array, item in self._places()}
        return Fragment(self._layout, self._element, held)

    def set(self, fragment: Fragment) -> None:
        for offset, array, item in self._places():
            self._w.store(array, item, scalar(self._w, fragment.held[offset]), guard=_INBOUNDS)


class HeldStage(NamedTuple):
    ring: StageRing
    stage: Term
    condition: Value | None

    def release(self, w: CubeWriter) -> None:
        with w.only_if(self.condition):
            self.ring.release(self.stage)


@dataclass
class _Running:
    op: Op
    sums: Accumulator | None
    stages: list[HeldStage] = field(default_factory=list)
    """To be released when it ends."""
    rings: list[StageRing] | None = None
    """Given for that of the iteration before, whose stages are known only once the loop is written."""


class _Overlap(NamedTuple):
    """The state of a loop whose iterations end with matmuls still running."""

    has_run: Variable
    late: dict[Op, Block]
    """Where each matmul of the iteration before has ended."""


class WgmmaQueue:
    def __init__(self, w: CubeWriter) -> None:
        self._w = w
        self._running: list[_Running] = []
        self._overlap: _Overlap | None = None

    def start(
        self,
        op: Op,
        product: TileProduct,
        factors: list[HeldFactor],
        sums: Accumulator,
        adds: bool,
        condition: Value | None,
    ) -> None:
        w, sides = self._w, (product.left, product.right)
        steps = zip(*(combinations(side.depth[product.step :]) for side in sides), strict=True)
        calls: list[tuple[Value | bool, ...]] = []
        for step in steps:
            for first, array in sums.arrays.items():
                places = zip(sides, factors, step, strict=True)
                operands = [self._operand(product, *each, first) for each in places]
                calls.append((array, *operands, adds or any(step)))
        with w.only_if(condition) as branch:
            w.emit(ops.WgmmaFence)
            for call in calls:
                w.emit(ops.Wgmma, call)
            w.emit(ops.WgmmaCommit)
        if isinstance(branch, ops.If):
            # With one commit after the branch, the assembler would count two groups.
            with w.else_(branch):
                w.emit(ops.WgmmaCommit)
        self._running.append(_Running(op, sums))
        self._finish(lambda each: each.op is op and each.rings is not None)

    def _operand(
        self, product: TileProduct, factor: Factor, held: HeldFactor, step: int, first: int
    ) -> Value:
        w, bits = self._w, product.to_factor(factor)
        position = step | move(first, bits)
        if not isinstance(held, SharedTile):
            return operand(w, product, factor, held, position)
        size, format = w.size_of(held.element), held.format
        groups = product.layout.moved(bits).units[_GROUP_BITS:]
        weights = [0 if bit is None else format.unswizzled(1 << bit) // size for bit in groups]
        start = held.origin(w, size) + w.position([0] * _GROUP_BITS + weights)
        start += format.unswizzled(position) // size
        ty = t.WgmmaOperand(held.element, format.row_bytes // size, bool(factor.is_transposed_in(format)))
        panel = ty.row << len(factor.depth) if ty.transposed else 0
        return w.op(ops.WgmmaTile, w.shared(held.element), start.value, panel, ty=ty)

    def _finish(self, is_needed: Callable[[_Running], bool]) -> None:
        count = max((at + 1 for at, each in enumerate(self._running) if is_needed(each)), default=0)
        if not count:
            return
        ended, self._running = self._running[:count], self._running[count:]
        self._w.emit(ops.WgmmaWait, detail=min(len(self._running), ops.WgmmaWait.counts[-1]))
        for each in ended:
            if self._overlap and each.rings is not None:
                self._overlap.late[each.op] = self._w.open_if(self._overlap.has_run.get().value).then
            for held in each.stages:
                held.release(self._w)

    def finish_all(self) -> None:
        self._finish(lambda each: True)

    def finish_sum(self, sums: Accumulator) -> None:
        self._finish(lambda each: each.sums is sums)

    def make_room(self, ring: StageRing) -> None:
        """The next stage cannot arrive while running matmuls hold all the ring's."""

        def held(each: _Running) -> int:
            return [*(each.rings or ()), *(x.ring for x in each.stages)].count(ring)

        while sum(map(held, self._running)) >= ring.stages:
            self._finish(lambda each: each is self._running[0])

    def release(self, held: HeldStage, readers: list[Op], is_read_by_units: bool) -> None:
        """One lane releases it for the plane, after a `wgmma_wait` that orders only the reads of `wgmma`."""
        running = [each for each in self._running if each.op in readers and each.rings is None]
        if is_read_by_units or not running:
            self._w.emit(ops.SyncPlane)
        return running[-1].stages.append(held) if running else held.release(self._w)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """For a block that ends with none of its own matmuls running."""
        outer = self._running, self._overlap
        self._running, self._overlap = [], None
        yield
        self.finish_all()
        self._running, self._overlap = outer

    @contextmanager
    def iterations(
        self, loop: ops.Repetition, carried: dict[Op, tuple[Accumulator, list[StageRing]]]
    ) -> Iterator[None]:
        """Writes the body of the loop that was written last. The `carried` matmuls may outlast it."""
        w, outer = self._w, (self._running, self._overlap)

        def var(first: Term) -> Variable:
            made = first.var()
            loop.block.adopt([made.memory.op], loop)  # type: ignore[attr-defined]
            return made

        overlap = self._overlap = _Overlap(var(w.constant(False, t.BOOL)), {})
        self._running = [_Running(op, sums, [], rings) for op, (sums, rings) in carried.items()]
        with w.inside(loop.body):
            yield
            self._finish(lambda each: each.op not in carried or each.rings is not None)
            kept = {x.op: [(ring, var(w.constant(0)), at) for ring, at, _ in x.stages] for x in self._running}
            for _, remembered, stage in (each for stages in kept.values() for each in stages):
                remembered.set(stage)
            overlap.has_run.set(True)
        self._running, self._overlap = outer

        def end(op: Op) -> None:
            for ring, remembered, _ in kept.get(op, ()):
                ring.release(remembered.get())

        for op, block in overlap.late.items():
            with w.inside(block):
                end(op)
        if kept:
            w.emit(ops.WgmmaWait, detail=0)
            with w.if_(overlap.has_run.get().value):
                for op in kept:
                    end(op)
