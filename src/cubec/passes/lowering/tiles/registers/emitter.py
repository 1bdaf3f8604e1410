"""Writes the units' code for a tiled kernel, statement by statement, in the layouts that were planned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value, defining_op
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.accesses import GlobalAccess
from cubec.passes.lowering.tiles.registers.bit_fields import field_of, field_to_float
from cubec.passes.lowering.tiles.registers.conversions import convert
from cubec.passes.lowering.tiles.registers.cooperative import PlaneSums
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.deferred_stores import DeferredStores, loop_for_stores
from cubec.passes.lowering.tiles.registers.facts import is_global
from cubec.passes.lowering.tiles.registers.fragments import (
    Fragment,
    FragmentVar,
    apply,
    converted,
    filled,
    lanes_in,
    mapped,
    scalar,
)
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan, SharedCopy, bits_along
from cubec.passes.lowering.tiles.registers.layouts import (
    TileLayout,
    holds_tile,
    inverse,
    operand_bits,
    tile_of,
)
from cubec.passes.lowering.tiles.registers.loop_stages import LoopStages
from cubec.passes.lowering.tiles.registers.multiplying import (
    DelayedStep,
    HeldFactor,
    after_mmas,
    by_fma,
    mma_steps,
)
from cubec.passes.lowering.tiles.registers.prefetches import Prefetch, loads_to_prefetch
from cubec.passes.lowering.tiles.registers.products import MatmulKind
from cubec.passes.lowering.tiles.registers.reductions import cumulative_sum, reduce_bits
from cubec.passes.lowering.tiles.registers.rings import StageRing
from cubec.passes.lowering.tiles.registers.scalars import write_scalar_op
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile, copy_to_shared, read
from cubec.passes.lowering.tiles.registers.slices import Scalars, copy_op
from cubec.passes.lowering.tiles.registers.sums import SumPlan
from cubec.passes.lowering.tiles.registers.tma_stores import TmaStores
from cubec.passes.lowering.tiles.registers.uses import (
    VIEWS,
    has_jump,
    is_var_load,
    last_statement,
    origin,
    products_of,
    var_only_added_to,
)
from cubec.passes.lowering.tiles.registers.warpgroups import Accumulator, HeldStage, WgmmaQueue
from cubec.target.device import DeviceProperties


def _has_tiles(op: Op) -> bool:
    return any(map(holds_tile, (*op.args, *op.outputs)))


class TileEmitter:
    def __init__(
        self,
        w: CubeWriter,
        device: DeviceProperties,
        plan: LayoutPlan,
        stages: int,
        rings: dict[Op, StageRing],
        stores: TmaStores,
        may_defer: bool,
    ) -> None:
        self._w, self._device, self._plan, self._stages = w, device, plan, stages
        self._rings, self._stores = rings, stores
        self._sums, self._queue = SumPlan(plan), WgmmaQueue(w)
        self._storing_loop = loop_for_stores(plan, self._sums) if may_defer else None
        self._deferred: DeferredStores | None = None
        self.loops: dict[Op | None, Op] = {}
        """The copy of each control op in the units' code."""
        self._scalars: Scalars = {}
        self._fragments: dict[tuple[Value, TileLayout], Fragment] = {}
        self._staged: dict[Value, SharedTile] = {}
        self._copies: dict[tuple[Op, int], SharedTile] = {}
        self._vars: dict[Value, FragmentVar | Accumulator] = {}
        self._accumulators: dict[Value, Accumulator] = {}
        self._unread: dict[Value, None] = {}
        """The sums that are still in their accumulators."""
        self._loop_stages: dict[Block, LoopStages] = {}
        self._prefetches: dict[Op, Prefetch] = {}
        self._due: dict[Block, list[Prefetch]] = {}
        """Those whose next load has yet to be written in this iteration."""
        self._after: defaultdict[Op, list[Callable[[], None]]] = defaultdict(list)

    def run(self, block: Block) -> None:
        with self._queue.nested():
            self._statements(block)

    def _statements(self, block: Block) -> None:
        for op in block.statements():
            self._w.loc = op.loc
            for value in [x for x in self._unread if any(x in each.args for each in op.all_ops())]:
                self._read_sum(value)
            if op.blocks or isinstance(op, ops.Jump):
                self._control(op)
            elif _has_tiles(op):
                self._tile_op(op)
            else:
                write_scalar_op(self._w, self._device.features, self._plan.facts, op, self._scalars)
            for action in self._after.pop(op, ()):
                action()

    def _scalar(self, value: Value) -> Value:
        return self._scalars.get(value, value)

    def _condition(self, op: Op) -> Value | None:
        return self._scalars[self._plan.conditions[op]] if op in self._plan.conditions else None

    def _fragment(self, value: Value, layout: TileLayout) -> Fragment:
        if isinstance(value, Literal) or not holds_tile(value):
            return filled(layout, self._scalar(value))
        return self._fragments[value, layout]._replace(layout=layout)

    def _define(self, value: Value, made: list[Fragment]) -> None:
        """Also brings it to where its uses want it."""
        w, by_layout = self._w, {each.layout: each for each in made}
        for layout, own in self._plan.wanted[value].items():
            if not own.covers(layout) and len(layout.registers) > 3:
                w.remark(
                    "this tile passes through shared memory, since its use needs another layout",
                    "if that happens in a loop, rearrange the tile outside it, or load a view such as x.T",
                )
            self._fragments[value, layout] = convert(w, self._device, by_layout[own], layout)
        copies: list[tuple[SharedCopy, SharedTile]] = []
        for op in dict.fromkeys(user for user in value.users() if user in self._plan.products):
            product = self._plan.products[op]
            for side, source in enumerate(self._plan.factors[op]):
                if isinstance(source, SharedCopy) and (product.left, product.right)[side].value is value:
                    tile = next((tile for each, tile in copies if each.format == source.format), None)
                    if tile is None:
                        copies.append((source, tile := self._copy(value, source)))
                    self._copies[op, side] = tile

    def _copy(self, value: Value, copy: SharedCopy) -> SharedTile:
        w, op = self._w, defining_op(value)
        fragment = converted(w, self._fragment(value, copy.layout), copy.element)
        tile = copy_to_shared(w, self._device.features, fragment, copy.format)
        if self._sums.products:
            w.emit(ops.FenceAsync)
        assert op and tile.region
        self._after[last_statement(op, products_of(value))].append(partial(w.free, tile.region))
        return tile

    # Control

    def _concerns_wgmma(self, op: Op) -> bool:
        return op in self._sums.products or op in self._rings or any(x in self._sums.vars for x in op.args)

    def _control(self, op: Op) -> None:
        w, plan = self._w, self._plan
        if has_jump(op) or any(map(self._concerns_wgmma, op.all_ops())):
            self._queue.finish_all()
        streams = {load: x for load, x in plan.streams.items() if load.block.holder is op and not x.box}
        if streams and isinstance(op, ops.For):
            self._loop_stages[op.body] = LoopStages(w, plan.facts, op, streams, self._stages, self._scalars)
        if isinstance(op, ops.For) and not self._device.features.copy_async and w.kernel.settings.stages != 1:
            for load in loads_to_prefetch(op, plan, w.kernel.index_bits):
                w.loc = load.loc
                self._prefetches[load] = Prefetch(w, plan, load, op, self._scalars)
                self._remark_if_by_element(load, *plan.made[load])
            w.loc = op.loc
        if op is plan.cube_loop and self._storing_loop:
            self._deferred = DeferredStores(w, plan, self._stores, self._scalars)
        copy = self.loops[op] = copy_op(w, op, self._scalars)
        if isinstance(op, ops.Repetition) and isinstance(copy, ops.Repetition):
            return self._loop(op, copy)
        for old, new in zip(op.blocks, copy.blocks, strict=True):
            with w.inside(new):
                self.run(old)
        return None

    def _loop(self, loop: ops.Repetition, copy: ops.Repetition) -> None:
        stages, statements = self._loop_stages.get(loop.body), loop.body.statements()
        carried = {}
        for op in self._sums.carried(loop):
            loads = {origin(factor)[0] for factor in op.args[:2]}.intersection(statements)
            sums = self._vars[self._sums.homes[op]]
            assert isinstance(sums, Accumulator)
            carried[op] = sums, [self._rings[load] for load in loads if load in self._rings]
        deferred = self._deferred if loop is self._storing_loop else None
        with self._queue.iterations(copy, carried):
            if stages:
                stages.begin_iteration(bool(self._sums.products))
                products = [self._plan.products[op] for op in statements if op in self._plan.products]
                if not products or products[0].instruction is not MatmulKind.MMA:
                    stages.copy_ahead()
            self._statements(loop.body)
            self._prefetch(loop.body)
            if deferred:
                deferred.take_step()
        if stages:
            stages.finish()
        if self._deferred and (deferred or loop is self._plan.cube_loop):
            self._deferred.finish()

    # Tiles

    def _tile_op(self, op: Op) -> None:
        if isinstance(op, VIEWS) and op.args[0] in self._staged:
            self._staged[op.result] = self._staged[op.args[0]].moved(inverse(operand_bits(op)))
        layouts = list(self._plan.made[op])
        if isinstance(op, ops.TileMatmul):
            self._matmul(op)
        elif op in self._plan.streams:
            self._streamed_load(op, layouts)
        elif prefetch := self._prefetches.get(op):
            self._define(op.result, [prefetch.get()])
            self._due.setdefault(op.block, []).append(prefetch)
        elif isinstance(op, ops.Alloc | ops.Store):
            self._assign(op, layouts)
        elif isinstance(op, ops.Call):
            operands = [[self._operand(arg, layout) for arg in op.args] for layout in layouts]
            for result, *made in zip(
                op.outputs, *[mapped(self._w, op, each) for each in operands], strict=True
            ):
                self._define(result, made)
        elif isinstance(op, ops.TileAccess) and op.writes:
            self._store(op, layouts[0])
        elif layouts and not holds_tile(op.result):
            (total,) = self._compute(op, layouts[0]).held.values()
            self._scalars[op.result] = self._w.op(ops.AssumeUniform, scalar(self._w, total))
        elif layouts and op.result not in self._sums.in_place:
            self._define(op.result, [self._compute(op, layout) for layout in layouts])

    def _operand(self, value: Value, layout: TileLayout) -> Fragment | Value:
        return self._fragment(value, layout) if holds_tile(value) else self._scalar(value)

    def _compute(self, op: Op, layout: TileLayout) -> Fragment:
        w = self._w
        if isinstance(op, ops.TileAccess):
            return self._access(op, layout).load(self._scalar(op.args[-1]))
        if is_var_load(op):
            if isinstance(var := self._vars[op.args[0]], Accumulator):
                self._queue.finish_sum(var)
            return var.get()
        if isinstance(op, ops.TileArange):
            held = {x: lanes_in(Literal(t.I32, x))[0] for x in layout.offsets()}
            weights = [0 if bit is None else 1 << bit for bit in layout.units]
            own = filled(layout, w.position(weights).cast(t.I32).value) if any(weights) else None
            return (
                apply(w, ops.Add, own, Fragment(layout, t.I32, held))
                if own
                else Fragment(layout, t.I32, held)
            )
        if isinstance(op, ops.TileRearrangement):
            bits = operand_bits(op)
            return self._fragment(op.args[0], layout.moved(bits)).seen_in(layout, bits)
        element = t.element_of(op.result.ty)
        if field := field_of(op):
            return field_to_float(w, field, self._fragment(field.source, layout), element)
        operands = [self._fragment(arg, layout) for arg in op.args]
        if isinstance(op, ops.Cast):
            return converted(w, operands[0], element)
        if isinstance(op, ops.TileCumsum):
            return cumulative_sum(w, self._device, operands[0], bits_along(op))
        if isinstance(op, ops.TileReduction):
            total = reduce_bits(w, self._device, op.combine, operands[0], bits_along(op))
            return total.moved(inverse(operand_bits(op)))
        return apply(w, type(op), *operands, gives=element, detail=op.detail)

    def _assign(self, op: ops.Alloc | ops.Store, layouts: list[TileLayout]) -> None:
        if not layouts or op.args[-1] in self._sums.in_place:
            return
        value = self._fragment(op.args[-1], layouts[0])
        if isinstance(op, ops.Store):
            var = self._vars[op.memory]
        elif product := self._sums.vars.get(op.result):
            var = self._vars[op.result] = Accumulator(self._w, product, value.element, op.result.name)
        else:
            self._vars[op.result] = FragmentVar(self._w, value, layouts[0], op.result.name)
            return
        if isinstance(var, Accumulator):
            self._queue.finish_sum(var)
        var.set(value)

    # Memory

    def _access(self, op: ops.TileAccess, layout: TileLayout) -> GlobalAccess:
        w, lies = self._w, self._plan.facts.contiguity(op)
        if is_global(op):
            w.touch(op.memory, op.writes, op)
            self._remark_if_by_element(op, layout)
        subscripts = [self._operand(each, layout) for each in op.subscripts]
        return GlobalAccess(w, op, lies, layout, self._scalar(op.memory), subscripts)

    def _remark_if_by_element(self, op: ops.TileAccess, layout: TileLayout) -> None:
        is_vector = self._plan.facts.contiguity(op).vector
        if not (is_vector or op.adds or op.is_indexed) and len(layout.registers) > 1:
            self._w.remark(
                f"this tile is {'stored' if op.writes else 'loaded'} one element at a time",
                "vectors need a stride of 1, and an aligned address, corner and other strides",
            )

    def _store(self, op: ops.TileAccess, layout: TileLayout) -> None:
        value = self._fragment(op.args[-1], layout)
        if op in self._plan.boxes and self._deferred:
            self._deferred.keep(op, value)
        elif op in self._plan.boxes:
            self._stores.store(op, list(map(self._scalar, op.subscripts)), value)
        else:
            self._access(op, layout).store(value)

    def _streamed_load(self, op: Op, layouts: list[TileLayout]) -> None:
        if box := self._plan.streams[op].box:
            self._queue.make_room(ring := self._rings[op])
            tile = ring.wait(box, condition := self._condition(op))
            readers = [x for x in products_of(op.result) if None in self._plan.factors[x]]
            assert tile.stage is not None
            by_units = bool(layouts) or any(x not in self._sums.products for x in readers)
            release = partial(self._queue.release, HeldStage(ring, tile.stage, condition), readers, by_units)
            self._after[last_statement(op, readers)].append(release)
        else:
            tile = self._loop_stages[op.block].tile(op)
        self._staged[op.result] = tile
        if layouts and tile.region:
            self._w.touch(tile.region, writes=False)
        self._define(op.result, [read(self._w, self._device.features, tile, layout) for layout in layouts])

    def _prefetch(self, body: Block) -> None:
        """After a matmul's barrier, the registers are free, and the loads overlap the tensor cores' work."""
        for each in self._due.pop(body, ()):
            each.load_next()

    # Matmuls

    def _matmul(self, op: Op) -> None:
        w, product, features = self._w, self._plan.products[op], self._device.features
        factors: list[HeldFactor] = []
        for side, (factor, source) in enumerate(zip(product[1:3], self._plan.factors[op], strict=True)):
            if isinstance(source, TileLayout):
                factors.append(self._fragment(factor.value, source))
            else:
                factors.append(tile := self._copies[op, side] if source else self._staged[factor.value])
                if tile.region:
                    w.touch(tile.region, writes=False)
        self._prefetch(op.block)
        if product.instruction is MatmulKind.WGMMA:
            return self._wgmma(op, factors)
        start = self._fragment(op.args[2], product.layout)
        if product.instruction is MatmulKind.FMA:
            return self._define(op.result, [by_fma(w, features, product, factors, start)])
        if product.instruction is MatmulKind.CMMA:
            return self._define(op.result, [self._cooperative(op, factors, start)])
        # The copies for a later iteration start once the tensor cores have work.
        stages = self._loop_stages.get(op.block)
        copy_ahead = stages.copy_ahead if stages else lambda: None
        steps = mma_steps(w, features, product, factors, copy_ahead, self._delay(op) if stages else None)
        return self._define(op.result, [after_mmas(w, product, start, steps)])

    def _loop_adding_to(self, op: Op) -> tuple[ops.Repetition, FragmentVar | Accumulator] | None:
        """If the loop around a matmul only adds it to a var, part of that can wait until the loop ends."""
        loop, total = op.block.holder, var_only_added_to(op)
        if not isinstance(loop, ops.Repetition) or ops.escaping_jumps(loop.body):
            return None
        is_alike = total and self._plan.vars[total] == self._plan.products[op].layout
        return (loop, self._vars[total]) if total and is_alike else None

    def _delay(self, op: Op) -> DelayedStep | None:
        if (found := self._loop_adding_to(op)) is None:
            return None
        (loop, var), product = found, self._plan.products[op]
        if any(each is not op and each in self._plan.products for each in loop.all_ops()):
            return None
        delayed = DelayedStep(self._w, self.loops[loop])
        self._after[loop].append(lambda: var.set(after_mmas(self._w, product, var.get(), [delayed.get()])))
        return delayed

    def _cooperative(self, op: Op, factors: list[HeldFactor], start: Fragment) -> Fragment:
        w, features, (left, right) = self._w, self._device.features, factors
        assert isinstance(left, SharedTile) and isinstance(right, SharedTile)
        found = self._loop_adding_to(op)
        first = Writer.ahead_of(self.loops[found[0]], w.kernel.index_bits) if found else w
        sums = PlaneSums(w, self._plan.products[op], first)
        sums.add_product(left, right)
        if found:
            loop, var = found
            self._after[loop].append(lambda: var.set(sums.added_to(features, var.get())))
            return start
        for action in self._after.pop(op, ()):  # The factors' memory is free for the sums.
            action()
        return sums.added_to(features, start)

    def _wgmma(self, op: Op, factors: list[HeldFactor]) -> None:
        product, start = self._plan.products[op], op.args[2]
        adds, sums = not isinstance(start, Literal) or bool(start.value), self._accumulators.get(start)
        if op in self._sums.homes:
            sums = self._vars[self._sums.homes[op]]  # type: ignore[assignment]
        elif start not in self._sums.in_place:
            sums = Accumulator(self._w, product, tile_of(op.result).element, op.result.name)
        assert sums
        if start not in self._sums.in_place:
            self._queue.finish_sum(sums)
            if adds:
                sums.set(self._fragment(start, product.layout))
        self._accumulators[op.result] = sums
        self._queue.start(op, product, factors, sums, adds, self._condition(op))
        if any(isinstance(each, SharedTile) and each.region for each in factors):
            self._queue.finish_all()
        if op.result not in self._sums.in_place:
            self._unread[op.result] = None

    def _read_sum(self, value: Value) -> None:
        del self._unread[value]
        self._queue.finish_sum(sums := self._accumulators[value])
        self._define(value, [sums.get()])
