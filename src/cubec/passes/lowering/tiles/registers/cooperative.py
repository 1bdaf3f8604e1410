"""Matmuls by cooperative matrices, whose layout is hidden: all comes and goes through shared memory."""

from __future__ import annotations

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment, Held, apply
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, combinations, move
from cubec.passes.lowering.tiles.registers.products import BLOCK_BITS, Factor, TileProduct
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile, in_rows, read
from cubec.target.device import Features

_SIDE, _WIDEST_BITS, _SIZE = 1 << BLOCK_BITS, 6, 4


class PlaneSums:
    """A plane's part of a sum, as strips of eight rows. It starts from zero where `first` writes."""

    def __init__(self, w: CubeWriter, product: TileProduct, first: Writer) -> None:
        self._w, self._product, self._planes = w, product, product.layout.units[w.lane_bits :]
        self._columns = [bit for bit in product.columns[:_WIDEST_BITS] if bit not in self._planes]
        self._width = 1 << len(self._columns)
        ty = t.Matrix(t.F32, _SIDE, self._width, t.Word.ACC)
        self._strips = {
            x: first.op(ops.Alloc, ty=ty) for x in product.layout.without(self._columns).offsets()
        }

    def add_product(self, left: SharedTile, right: SharedTile) -> None:
        w, product = self._w, self._product
        with w.for_(1 << len(product.left.depth[BLOCK_BITS:]), ty=t.INDEX) as counter:
            k = w.term(counter) * _SIDE
            lefts, rights = self._load(product.left, left, k), self._load(product.right, right, k)
            for first, strip in self._strips.items():
                w.emit(ops.MatrixMma, (strip, lefts[first], rights[first], strip))

    def _load(self, factor: Factor, tile: SharedTile, k: Term) -> dict[int, Value]:
        """Gives each strip's operand."""
        w, bits, is_left = self._w, self._product.to_factor(factor), factor is self._product.left
        outer, depth = (tile.format.basis[each[0]] // _SIZE for each in (factor.outer, factor.depth))
        weights = [tile.format.basis[bits[bit]] // _SIZE if bit in bits else 0 for bit in self._planes]
        start = tile.origin(w, _SIZE) + w.position([0] * w.lane_bits + weights) + k * depth
        ty = t.Matrix(t.F32, _SIDE, *((_SIDE, t.Word.A) if is_left else (self._width, t.Word.B)))
        loaded = {x: w.op(ops.Alloc, ty=ty) for x in dict.fromkeys(move(x, bits) for x in self._strips)}
        for position, matrix in loaded.items():
            place = w.shared(t.F32), (start + tile.format.address(position) // _SIZE).value
            steps = (outer, depth) if is_left else (depth, outer)
            w.emit(ops.MatrixLoad, (matrix, *place, *steps), None, ops.Guard.INBOUNDS)
        return {first: loaded[move(first, bits)] for first in self._strips}

    def added_to(self, features: Features, start: Fragment) -> Fragment:
        w, layout = self._w, self._product.layout
        format = in_rows([*self._columns, *self._product.rows[:BLOCK_BITS]], _SIZE)
        region = w.allocate(format.size * w.units >> w.lane_bits)
        tile = SharedTile(t.F32, format, region.start, w.plane, format.size)
        within = TileLayout.of([*layout.units[: w.lane_bits], *[None] * len(self._planes)], self._columns)
        place, held = (w.shared(t.F32), tile.origin(w, _SIZE).value), dict[int, Held]()
        w.touch(region, writes=True)
        for first, strip in self._strips.items():
            w.emit(ops.MatrixStore, (strip, *place, self._width, 1), None, ops.Guard.INBOUNDS)
            w.emit(ops.SyncPlane)
            part = read(w, features, tile, within)
            held |= {first | x: part.held[x] for x in combinations(within.registers)}
            w.emit(ops.SyncPlane)
        w.free(region)
        return apply(w, ops.Add, start, Fragment(layout, t.F32, held))
