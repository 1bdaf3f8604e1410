"""Finds the `wgmma`s that add to a sum where it lies, and those that may outlast their iteration."""

from __future__ import annotations

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value, defining_op
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan, SharedCopy
from cubec.passes.lowering.tiles.registers.layouts import TileLayout
from cubec.passes.lowering.tiles.registers.products import MatmulKind, TileProduct
from cubec.passes.lowering.tiles.registers.uses import has_jump, is_var_load, sources

_MOST_BYTES = 208 * 4
"""Of registers, that a loop's sums and factors may take in each unit while they are all in use."""


class SumPlan:
    def __init__(self, plan: LayoutPlan) -> None:
        self._plan = plan
        self.products = {op: x for op, x in plan.products.items() if x.instruction is MatmulKind.WGMMA}
        self.homes: dict[Op, Value] = {}
        """The var whose accumulator each of these writes."""
        self.vars: dict[Value, TileProduct] = {}
        self.in_place: set[Value] = set()
        """The tiles that never leave their accumulator."""
        for op in self.products:
            if op.args[2] not in self.in_place:
                self._follow(op)

    def _is_alike(self, op: Op, other: TileProduct) -> bool:
        own = self.products.get(op)
        return bool(own and (own.layout, own.rows, own.columns) == (other.layout, other.rows, other.columns))

    def _follow(self, first: Op) -> None:
        chain, product = [first], self.products[first]
        while len(uses := chain[-1].result.uses) == 1:
            ((user, place),) = uses
            if user.block is not first.block:
                return None
            if isinstance(user, ops.Store):
                return self._end_in_var(chain, user)
            if place != 2 or not self._is_alike(user, product):
                return None
            self.in_place.add(chain[-1].result)
            chain.append(user)
        return None

    def _end_in_var(self, chain: list[Op], store: ops.Store) -> None:
        first, var, product = chain[0], store.memory, self.products[chain[0]]
        following = first.following()
        between = [each for op in following[: following.index(store)] for each in op.all_ops()]
        is_undisturbed = not any(var in op.args or has_jump(op) for op in between)
        if not is_undisturbed or self._plan.vars.get(var) != product.layout:
            return
        if not self._is_alike(first, self.vars.setdefault(var, product)):
            return
        self.homes |= dict.fromkeys(chain, var)
        self.in_place.add(chain[-1].result)
        start = defining_op(first.args[2])
        if start and is_var_load(start) and start.args[0] is var and len(start.result.uses) == 1:
            after = start.following()
            if first in after and not any(
                var in each.args for op in after[: after.index(first)] for each in op.all_ops()
            ):
                self.in_place.add(start.result)

    def has_registers_on_left(self, op: Op) -> bool:
        return isinstance(self._plan.factors[op][0], TileLayout)

    def carried(self, loop: ops.Repetition) -> list[Op]:
        if ops.escaping_jumps(loop.body) or not self._plan.has_producer:
            return []
        statements = loop.body.statements()
        own = [op for op in statements if op in self.products]
        held: list[Value] = [op.result for op in own if defining_op(op.args[2]) not in own]
        held += [self.products[op].left.value for op in own if self.has_registers_on_left(op)]
        has_room = sum(t.size_of(each.ty, 32) for each in held) <= self._plan.units * _MOST_BYTES

        def may_outlast(op: Op) -> bool:
            if defining_op(self.homes[op]) in statements or op in self._plan.conditions:
                return False
            if any(isinstance(each, SharedCopy) for each in self._plan.factors[op]):
                return False
            if not self.has_registers_on_left(op):
                return True
            # The next iteration overwrites an operand in registers, so a wait must lie on the way to that.
            earlier = sources(self.products[op].left.value).intersection(statements[: statements.index(op)])
            return has_room and any(each in self.products for each in earlier)

        return [op for op in statements if op in self.homes and may_outlast(op)]
