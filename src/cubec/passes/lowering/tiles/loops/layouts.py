"""Chooses the order in which each tile is computed and stored, so that vectors are contiguous.

A tile follows the memory that it comes from. Where an op needs another order, it gets a copy of its operand.
"""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.checks.tiles import has_tiles
from cubec.passes.context import Context
from cubec.passes.lowering.tiles.loops.bits import (
    Order,
    axis_bits,
    row_major,
    source_bits,
    starting_with,
    tile_of,
    tiles_among,
)
from cubec.passes.lowering.tiles.loops.machine import VectorUnit
from cubec.passes.remarks import Remark, name_of


class ArrayLayouts:
    def __init__(self, kernel: Kernel, machine: VectorUnit, context: Context) -> None:
        self.machine, self._context, self._index_bits = machine, context, kernel.index_bits
        self._orders: dict[Value, Order | None] = {}
        """None if every order is as good, as for a broadcast."""
        self.of_access: dict[Op, Order] = {}
        self.scattered: set[Op] = set()
        """Loads and stores whose vectors are not contiguous."""
        self.in_arrays: set[Value] = set()
        """Tiles that an op reads from an array."""
        self.packed: set[Value] = set()
        """Those that are read in just the order that they lie in, and so need no padding."""
        self.copies: dict[Op, bool] = {}
        """The reshapes that only change the order, and whether each changes what lies along the lanes."""
        for op in filter(has_tiles, kernel.body.all_ops()):
            order = self._choose(op)
            self._orders |= dict.fromkeys(tiles_among(op.outputs), order)

    def order(self, value: Value) -> Order:
        return self._orders.get(value) or row_major(tile_of(value))

    def lanes(self, order: Order) -> Order:
        return order[: self.machine.lane_bits]

    def product_axes(self, op: Op) -> tuple[int, int]:
        """The axis of a product whose factors are broadcast, and the one that its vectors lie along."""
        rows, columns = tile_of(op.result).shape
        return (1, 0) if columns < min(rows, self.machine.lanes) else (0, 1)

    def _choose(self, op: Op) -> Order | None:
        match op:
            case ops.TileMatmul():
                return self._pack(op)
            case ops.TileAccess(is_indexed=False):
                self.of_access[op] = self._in_memory(op)
                return self._conform(op, self.of_access[op])
            case ops.TileRearrangement():
                return self._rearranged(op) if self._orders.get(op.args[0]) else None
            case ops.TileReduction():
                along, order = axis_bits(tile_of(op.args[0]))[op.detail], self.order(op.args[0])
                kept = tuple(bit for bit in order if bit not in along)
                if self._splits_lanes(kept, order):
                    op.args = (self._copy(op.args[0], (*kept, *along), op),)
                return tuple(map(sorted(kept).index, kept))
            case ops.TileCumsum() | ops.Alloc() | ops.Access() | ops.TileAccess():
                return self._conform(op, row_major(tile_of(tiles_among((*op.args, *op.outputs))[0])))
        orders = [own for arg in op.args if (own := self._orders.get(arg))]
        return self._conform(op, min(orders)) if orders else None

    def _rearranged(self, op: Op) -> Order | None:
        source, result = op.args[0], tile_of(op.result)
        moved = tuple(map(source_bits(op).__getitem__, self.order(source)))
        if tile_of(source).items == result.items:
            return moved
        return starting_with(moved, result) if self._splits_lanes(moved, row_major(result)) else None

    def _splits_lanes(self, bits: Order, order: Order) -> bool:
        """Whether they are only some of that order's lanes, and are enough to be all the lanes."""
        count = self.machine.lane_bits
        return 0 < len(set(bits) & set(self.lanes(order))) < count <= len(bits)

    def _conform(self, op: Op, order: Order) -> Order:
        op.args = tuple(
            self._copy(arg, order) if self._must_transpose(arg, order) else arg for arg in op.args
        )
        return order

    def _must_transpose(self, value: Value, order: Order) -> bool:
        """A tile that is less than a vector is gathered instead."""
        own = self._orders.get(value) or ()
        return len(own) >= self.machine.lane_bits and self.lanes(own) != self.lanes(order)

    def _copy(self, value: Value, order: Order, user: Op | None = None) -> Value:
        copy = self._behind(value, user).emit(ops.TileReshape, (value,), value.ty)
        self.copies[copy] = self._must_transpose(value, order)
        self.in_arrays.update([copy.result, value] if self.copies[copy] else [copy.result])
        self._orders[copy.result] = order
        return copy.result

    def _behind(self, value: Value, user: Op | None) -> Writer:
        """So what is done to a tile from outside a loop is done once."""
        if source := defining_op(value):
            return Writer.behind(source, self._index_bits)
        assert user is not None
        return Writer.ahead_of(user, self._index_bits)

    def _in_memory(self, op: ops.TileAccess) -> Order:
        tile, memory = op.moved, op.memory
        long = {axis: bits for axis, bits in enumerate(axis_bits(tile), -len(tile.shape)) if bits}
        rank, is_buffer = len(op.subscripts), isinstance(memory.ty, t.Buffer)
        along = next(
            (
                bits
                for axis, bits in reversed(long.items())
                if is_buffer or self._context.launch.has_unit_stride(memory, rank + axis)
            ),
            (),
        )
        if len(along) >= min(self.machine.lane_bits, len(row_major(tile))):
            return starting_with(along, tile)
        self.scattered.add(op)
        if self._context.remarks is not None:
            name = name_of(memory, "the array")
            reason = f"only {1 << len(along)} of its elements in a row are neighbours in {name}"
            reason = reason if along else f"no axis of it is known to have a stride of 1 in {name}"
            advice = f"give the tile a side of {self.machine.lanes} or more along a contiguous axis"
            self._context.remarks.append(Remark(op.loc, f"this tile moves item by item: {reason}", advice))
        return row_major(tile)

    def _pack(self, op: Op) -> Order:
        """One factor is read an element at a time. The other lies in panels as wide as a block of sums."""
        total, (down, across) = tile_of(op.result), self.product_axes(op)
        factors = [self._widened(factor, total.element, op) for factor in op.args[:2]]
        if isinstance(factors[down], Literal):
            factors[down] = self._copy(factors[down], self.order(factors[down]), op)
        self.in_arrays.add(factors[down])
        axes = axis_bits(tile_of(factors[across]))
        vectors = self.machine.block(total.element.bits, total.shape[across])[1]
        panel = (vectors * self.machine.lanes).bit_length() - 1
        order = (*axes[across][:panel], *axes[down], *axes[across][panel:])
        factors[across] = self._copy(factors[across], order, op)
        self.packed.add(factors[across])
        op.args = (*factors, op.args[2])
        if total.shape[across] < self.machine.lanes and self._context.remarks is not None:
            message = f"this product fills only {total.shape[across]} of {self.machine.lanes} vector lanes"
            advice = f"give its result a side of {self.machine.lanes} or more"
            self._context.remarks.append(Remark(op.loc, message, advice))
        return starting_with(axis_bits(total)[across], total)

    def _widened(self, factor: Value, element: t.Element, user: Op) -> Value:
        wide = self._behind(factor, user).cast(factor, t.like(factor.ty, element))
        if not isinstance(wide, Literal):
            self._orders[wide] = self._orders.get(factor)
        return wide
