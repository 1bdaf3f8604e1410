"""A product of tiles, a block at a time, with the block's sums in registers."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.loops.bits import axis_bits, tile_of
from cubec.passes.lowering.tiles.loops.elements import TileElements
from cubec.passes.lowering.tiles.loops.nests import Position, constants, counted


def multiply(op: ops.TileMatmul, tiles: TileElements) -> None:
    """A block's rows of one factor stay in the first-level cache while the other's panels stream past."""
    product, writer = _BlockedProduct(op, tiles), tiles.writer
    rows = 1 << len(product.rows)
    height = min(product.height, rows)
    if whole := rows - rows % height:
        with writer.for_(0, whole, height, ty=t.INDEX) as top:
            product.multiply_rows(top, 0, height)
    if whole < rows:
        product.multiply_rows(None, whole, rows - whole)


class _BlockedProduct:
    """Its columns lie along the vectors. They are the rows of a result that has too few columns."""

    def __init__(self, op: ops.TileMatmul, tiles: TileElements) -> None:
        self._op, self._tiles, self._tile = op, tiles, tile_of(op.result)
        var = tiles.plan.in_place.get(op)
        self._result = tiles.arrays[var] if var else tiles.allocate(op.result)
        self._down, self._across = tiles.layouts.product_axes(op)
        axes = axis_bits(self._tile)
        self.rows, self._columns = axes[self._down], axes[self._across]
        self.height, self._vectors = tiles.layouts.machine.block(
            self._tile.element.bits, self._tile.shape[self._across]
        )

    def multiply_rows(self, top: Value | None, first: int, height: int) -> None:
        tiles, writer, addend = self._tiles, self._tiles.writer, self._op.args[2]
        lane_bits = tiles.layouts.lanes(self._columns)
        panel = len(lane_bits) + self._vectors.bit_length() - 1
        rows = [counted(self.rows, top, first + row) for row in range(height)]
        with writer.across_lanes(lane_bits) as lanes, writer.loops(self._columns[panel:], self._tile) as left:
            columns = [left | lanes | each for each in constants(self._columns[len(lane_bits) : panel])]
            zero = writer.term(Literal(self._tile.element, 0))
            sums = [[zero.var() for _ in columns] for _ in rows]
            depth = tile_of(self._op.args[0]).shape[1]
            with writer.for_(depth, ty=t.INDEX) as k:
                vectors = [self._factor(self._across, column, k) for column in columns]
                for row, totals in zip(rows, sums, strict=True):
                    scalar = self._factor(self._down, row, k)
                    for vector, total in zip(vectors, totals, strict=True):
                        has_fma = tiles.layouts.machine.has_fma
                        total.set(
                            scalar.fma(vector, total.get()) if has_fma else scalar * vector + total.get()
                        )
            for row, totals in zip(rows, sums, strict=True):
                for column, total in zip(columns, totals, strict=True):
                    is_zero = isinstance(addend, Literal) and addend.value == 0
                    found = total.get() if is_zero else tiles.element(addend, row | column) + total.get()
                    self._result.write(row | column, found)

    def _factor(self, axis: int, position: Position, k: Value) -> Term:
        """Factor 0 has the result's axis 0, and factor 1 its axis 1."""
        array = self._tiles.arrays[self._op.args[axis]]
        own = axis_bits(array.tile)
        shared = zip(own[axis], axis_bits(self._tile)[axis], strict=True)
        return array.read({bit: position[source] for bit, source in shared} | counted(own[1 - axis], k))
