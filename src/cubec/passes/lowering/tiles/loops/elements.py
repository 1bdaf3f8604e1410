"""Writes the code for one element of a tile, through all the ops that are fused into it."""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from operator import and_

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Result, Value
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.loops.bits import row_major, source_bits, tile_of, tiles_among
from cubec.passes.lowering.tiles.loops.fusion import FusionPlan
from cubec.passes.lowering.tiles.loops.layouts import ArrayLayouts
from cubec.passes.lowering.tiles.loops.memory import TileWindow, gather
from cubec.passes.lowering.tiles.loops.nests import NestWriter, Position
from cubec.passes.lowering.tiles.loops.storage import TileArray, TileStorage


class TileElements:
    def __init__(self, writer: NestWriter, layouts: ArrayLayouts, plan: FusionPlan) -> None:
        self.writer, self.layouts, self.plan = writer, layouts, plan
        self.storage = TileStorage(writer)
        self.arrays: dict[Value, TileArray] = {}
        self.windows: dict[Op, TileWindow] = {}
        self.at_an_edge = False

    def allocate(self, value: Value) -> TileArray:
        """An array for a tile or a var. Reads go there from now on."""
        self.arrays[value] = self.reserve(value)
        return self.arrays[value]

    def reserve(self, value: Value) -> TileArray:
        order, until = self.layouts.order(value), self.plan.last_read[value]
        return self.storage.take(tile_of(value), order, until, may_pad=value not in self.layouts.packed)

    def locate(self, op: ops.TileAccess) -> None:
        self.windows[op] = TileWindow(op, self.writer)

    def fused(self, values: Sequence[Value]) -> list[Op]:
        """The ops that computing these takes."""
        found: dict[Op, None] = {}
        pending = tiles_among(values)
        while pending:
            value = pending.pop()
            if isinstance(value, Result) and value not in self.arrays and value.op not in found:
                found[value.op] = None
                pending += tiles_among(value.op.args)
        return list(found)

    def versions(self, values: Sequence[Value], store: Op | None = None) -> Iterator[None]:
        """A nest that loads or stores is written twice: for the arrays' interiors, and for their edges."""
        tests = [self.windows[op].is_inside for op in (*self.fused(values), store) if op in self.windows]
        if not tests:
            yield
            return
        with self.writer.if_(reduce(and_, tests).value) as branch:
            yield
        self.at_an_edge = True
        with self.writer.else_(branch):
            yield
        self.at_an_edge = False

    def element(self, value: Value, position: Position) -> Term:
        return self.elements([value], position)[0]

    def elements(self, values: Sequence[Value], position: Position) -> list[Term]:
        """A scalar among the values stands for itself. Chains may be too long for recursion."""
        known: dict[Hashable, Value] = {}
        pending = [(value, position) for value in reversed(values)]
        while pending:
            value, at = pending[-1]
            if _key(value, at) in known:
                pending.pop()
                continue
            operands = self._operands(value, at)
            missing = [pair for pair in reversed(operands) if _key(*pair) not in known]
            pending += missing
            if not missing:
                known[_key(value, at)] = self._compute(value, at, [known[_key(*pair)] for pair in operands])
        return [self.writer.term(known[_key(value, position)]) for value in values]

    def _operands(self, value: Value, position: Position) -> list[tuple[Value, Position]]:
        if not isinstance(value, Result) or not isinstance(value.ty, t.Tile) or value in self.arrays:
            return []
        op = value.op
        if isinstance(op, ops.TileRearrangement) and tiles_among(op.args):
            position = {bit: position[source] for bit, source in enumerate(source_bits(op))}
        return [(arg, position) for arg in op.args]

    def _compute(self, value: Value, position: Position, operands: list[Value]) -> Value:
        if not isinstance(value.ty, t.Tile):
            return value
        if isinstance(value, Literal):
            return Literal(value.ty.element, value.value)
        if value in self.arrays:
            return self.arrays[value].read(position).value
        assert isinstance(value, Result)
        op, writer, outer = value.op, self.writer, self.writer.loc
        writer.loc = op.loc
        match op:
            case ops.TileRearrangement():
                result = operands[0]
            case ops.TileArange():
                result = writer.number(position, row_major(value.ty)).cast(t.I32).value
            case ops.TileLoad():
                result = self.windows[op].read(position, self.at_an_edge).value
            case ops.TileGather():
                result = gather(op.memory, operands[1:], writer).value
            case _:
                result = self.on_elements(op, operands)[0].value
        writer.loc = outer
        return result

    def on_elements(self, op: Op, operands: Sequence[Value]) -> list[Term]:
        """A lane-wise op, a conversion or a mapped call."""
        types = [t.lane_of(each.ty) for each in op.outputs]
        made = self.writer.insert(type(op).make(operands, types, op.detail, op.loc))
        return list(map(self.writer.term, made.outputs))


def _key(value: Value, position: Position) -> Hashable:
    return value, frozenset(position.items())
