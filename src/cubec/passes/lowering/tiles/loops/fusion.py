"""Decides which ops get a loop nest. Every other tile is computed within the nests that use it."""

from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Effect, Op, Value, defining_op
from cubec.ir.functions import Function, Kernel
from cubec.ir.ops.generic import Lanewise
from cubec.passes.analysis.aliases import may_overlap, root_of
from cubec.passes.checks.tiles import has_tiles
from cubec.passes.context import Context
from cubec.passes.lowering.tiles.loops.bits import tile_of, tiles_among
from cubec.passes.lowering.tiles.loops.layouts import ArrayLayouts
from cubec.passes.remarks import Remark, name_of

COSTLY = 20
"""What an op counts for if it takes many instructions. Most count for 1."""
_CHEAP = 6
"""So many ops are computed again rather than stored."""
_MOST_REPEATS = 3
_SLOW = (ops.MathOp, ops.Sqrt, ops.Recip, ops.Div, ops.Rem, ops.FloorDiv, ops.Mod, ops.Call, ops.TileGather)


class _Use(NamedTuple):
    nest: Op
    path: tuple[Op, ...] = ()
    """The transposes and broadcasts on the way, after which the nest is at another element than the tile."""


def is_var_access(op: Op) -> bool:
    return isinstance(op, ops.Access) and isinstance(op.container, t.Var)


def cost_of(op: Op) -> int:
    if isinstance(op, ops.TileRearrangement | ops.TileArange | ops.Load):
        return 0
    is_emulated = isinstance(op, ops.Cast) and any(
        t.element_of(each.ty) in t.BYTE_FLOATS for each in (op.args[0], op.result)
    )
    return COSTLY if is_emulated or isinstance(op, _SLOW) else 1


class FusionPlan:
    def __init__(self, kernel: Kernel, layouts: ArrayLayouts, context: Context) -> None:
        self._layouts, self._context = layouts, context
        self.in_place: dict[Op, Value] = {}
        """Products that write to a var."""
        for op in kernel.body.all_ops():
            if isinstance(op, ops.TileMatmul):
                self._accumulate_in_place(op)
        self.ops = kernel.body.all_ops()
        self.times = {op: time for time, op in enumerate(self.ops)}
        self.nests: set[Op] = set()
        self.kept_by: dict[Op, Value] = {}
        """Reductions that store their operand as they compute it."""
        self.last_read: dict[Value, int] = {}
        self._uses: dict[Value, set[_Use]] = {}
        self._costs: dict[Value, int] = {}
        self._from_memory: set[Value] = set()
        on_tiles = list(filter(has_tiles, self.ops))
        for op in on_tiles:
            self._weigh(op)
        for op in reversed(on_tiles):
            self._place(op)

    def _accumulate_in_place(self, product: Op) -> None:
        """The var's store moves up to the product, if nothing in between could tell."""
        store = next((user for user in product.result.users() if isinstance(user, ops.Store)), None)
        if store is None or store.block is not product.block or len(product.result.uses) > 1:
            return
        following = product.following()
        between = [op for each in following[: following.index(store)] for op in each.all_ops()]
        if not any(isinstance(op, ops.Jump) or store.memory in (*op.args, *op.outputs) for op in between):
            self.in_place[product] = store.memory
            store.remove()

    def _weigh(self, op: Op) -> None:
        operands = tiles_among(op.args)
        cost = cost_of(op) + sum(self._costs.get(each, 0) for each in operands)
        is_source = isinstance(op, ops.TileAccess | ops.Load | ops.TileAlongAxis | ops.TileMatmul)
        if is_source or not self._from_memory.isdisjoint(operands):
            self._from_memory.update(op.outputs)
        is_from_array = isinstance(op, ops.TileAlongAxis | ops.TileMatmul) or (
            isinstance(op, ops.TileBroadcast) and op.result in self._from_memory
        )
        self._costs |= dict.fromkeys(op.outputs, 0 if is_from_array else min(cost, COSTLY))

    def _place(self, op: Op) -> None:
        uses = {use for result in op.outputs for use in self._uses.get(result, ())}
        if not self._needs_a_nest(op, uses):
            is_moving = isinstance(op, ops.TileTranspose | ops.TileBroadcast)
            passed = {_Use(use.nest, (*use.path, op)) for use in uses} if is_moving else uses
        elif reduction := self._first_reduction(op, uses):
            self.kept_by[reduction], passed = op.result, {_Use(reduction)}
        else:
            self.nests.add(op)
            passed = {_Use(op)}
        for place, arg in enumerate(op.args):
            is_factor = isinstance(op, ops.TileMatmul) and place < 2
            if isinstance(arg.ty, t.Tile) or (is_var_access(op) and place == 0):
                self._uses.setdefault(arg, set()).update({_Use(op, (op,))} if is_factor else passed)
        if op in self.in_place:
            self._uses.setdefault(self.in_place[op], set()).add(_Use(op))
        last = max((self._end(op, use.nest) for use in uses), default=self.times[op])
        self.last_read |= dict.fromkeys(op.outputs, last)

    def _needs_a_nest(self, op: Op, uses: set[_Use]) -> bool:
        if isinstance(op, ops.Alloc | ops.TileAlongAxis | ops.TileMatmul):
            return True
        if op.effect is Effect.ACTS and not _only_computes(op):
            return True
        if isinstance(op, ops.Load):
            return any(self._is_overwritten(op, use) for use in uses)
        if op.result in self._layouts.in_arrays:
            return True
        if isinstance(op, ops.TileRearrangement | ops.TileArange) or not uses:
            return False
        is_cheap = self._costs[op.result] <= _CHEAP and op not in self._layouts.scattered
        if is_cheap and op.result not in self._from_memory:
            return False
        if len(uses) > (_MOST_REPEATS if is_cheap else 1) or any(self._repeats(op, use) for use in uses):
            return True
        # A product has a copy of its addend's code for each register of sums.
        is_load = isinstance(op, ops.TileAccess)
        if (is_load or not is_cheap) and any(isinstance(use.nest, ops.TileMatmul) for use in uses):
            return True
        return is_load and any(self._is_overwritten(op, use) for use in uses)

    def _repeats(self, op: Op, use: _Use) -> bool:
        grows = any(
            isinstance(each, ops.TileBroadcast) and tile_of(each.args[0]).items < tile_of(each.result).items
            for each in use.path
        )
        return grows or bool(_loops_between(op, use.nest))

    def _end(self, op: Op, nest: Op) -> int:
        """The last op that may run between an op and a nest that uses it."""
        last = (_loops_between(op, nest) or [nest])[-1]
        while inner := [block.last for block in last.blocks if block.last]:
            last = inner[-1]
        return self.times[last]

    def _is_overwritten(self, load: Op, use: _Use) -> bool:
        memory = load.args[0]
        between = self.ops[self.times[load] + 1 : self._end(load, use.nest) + 1]
        if isinstance(memory.ty, t.Var):
            is_in_step = not use.path and not _loops_between(load, use.nest)
            return any(
                (op.memory if isinstance(op, ops.Store) else self.in_place.get(op)) is memory
                and not (op is use.nest and is_in_step)
                for op in between
            )
        for op in between if ops.container_type(memory).space is t.Space.GLOBAL else ():
            if isinstance(op, ops.AtomicAccess | ops.Fence):
                return True
            is_write = isinstance(op, ops.TileAccess | ops.Store) and op.writes
            if is_write and may_overlap(root_of(memory), root_of(op.args[0]), self._context.launch):
                self._remark_on_copy(load, op)
                return True
        return False

    def _remark_on_copy(self, load: Op, store: Op) -> None:
        if self._context.remarks is not None and load.args[0] is not store.args[0]:
            read, written = (name_of(op.args[0], "an array") for op in (load, store))
            message = f"this tile is copied before it is used, since {written} may overlap {read}"
            self._context.remarks.append(Remark(load.loc, message, "pass arrays that do not overlap"))

    def _first_reduction(self, op: Op, uses: set[_Use]) -> Op | None:
        """One that can store the op's result on its way, which saves a pass over it."""
        if not uses or not isinstance(op, Lanewise | ops.Conversion):
            return None
        first = min((use.nest for use in uses), key=self.times.__getitem__)
        is_direct = isinstance(first, ops.TileReduction) and defining_op(first.args[0]) is op
        return first if is_direct and first.block is op.block else None


def _loops_between(op: Op, nest: Op) -> list[Op]:
    around = set(op.ancestors())
    return [each for each in nest.ancestors() if isinstance(each, ops.Repetition) and each not in around]


def _only_computes(op: Op) -> bool:
    """Whether it is a mapped call that may run later, or not at all."""
    is_plain = len(op.outputs) == 1 and all(t.is_value(arg.ty) for arg in op.args)
    return isinstance(op, ops.Call) and is_plain and not _may_fault(op.detail)


def _may_fault(func: Function) -> bool:
    return any(
        _may_fault(op.detail)
        if isinstance(op, ops.Call)
        else isinstance(op, ops.FaultUnless | ops.Assert | ops.CheckBounds)
        for op in func.body.all_ops()
    )
