"""Matmuls by cooperative matrices, whose layout is hidden: all comes and goes through shared memory."""

from __future__ import annotations

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES, CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment, Held, apply
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, combinations, move
from cubec.passes.lowering.tiles.registers.products import Factor, TileProduct
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedTile, in_rows, read
from cubec.target.device import Features

_INBOUNDS = ops.Guard.INBOUNDS


class PlaneSums:
    """A plane's part of a sum, as blocks. It starts from zero where `first` writes."""

    def __init__(self, w: CubeWriter, product: TileProduct, first: Writer) -> None:
        self._w, self._product, self._planes = w, product, product.layout.units[w.lane_bits :]
        down, across, self._deep = product.sides()
        self._shape = 1 << down, 1 << across
        self._bits = [*product.columns[:across], *product.rows[:down]]
        ty = t.Matrix(t.F32, *self._shape, t.Word.ACC)
        self._blocks = {x: first.op(ops.Alloc, ty=ty) for x in product.layout.without(self._bits).offsets()}

    def add_product(self, left: SharedTile, right: SharedTile) -> None:
        w, product = self._w, self._product
        with w.for_(1 << len(product.left.depth[self._deep :]), ty=t.INDEX) as counter:
            step = w.term(counter)
            lefts, rights = self._load(product.left, left, step), self._load(product.right, right, step)
            for first, block in self._blocks.items():
                w.emit(ops.MatrixMma, (block, lefts[first], rights[first], block))

    def _load(self, factor: Factor, tile: SharedTile, step: Term) -> dict[int, Value]:
        """Gives each block's operand."""
        w, bits, is_left = self._w, self._product.to_factor(factor), factor is self._product.left
        format, size = tile.format, w.size_of(tile.element)
        # Counting in vectors lets the lowering of matrices see that each block is aligned.
        weights = [format.basis[bits[bit]] // VECTOR_BYTES if bit in bits else 0 for bit in self._planes]
        start = w.position([0] * w.lane_bits + weights)
        start = tile.origin(w, VECTOR_BYTES) + format.padded(start, VECTOR_BYTES)
        for bit in factor.depth[self._deep :][:1]:
            start += step * (format.padded(format.basis[bit]) // VECTOR_BYTES)
        outer, depth = (format.padded(format.basis[x[0]]) // size for x in (factor.outer, factor.depth))
        (rows, columns), k = self._shape, 1 << self._deep
        ty = t.Matrix(tile.element, *((rows, k, t.Word.A) if is_left else (k, columns, t.Word.B)))
        loaded = {x: w.op(ops.Alloc, ty=ty) for x in dict.fromkeys(move(x, bits) for x in self._blocks)}
        for position, matrix in loaded.items():
            first = (start + format.padded(format.address(position)) // VECTOR_BYTES) * (VECTOR_BYTES // size)
            steps = (outer, depth) if is_left else (depth, outer)
            w.emit(ops.MatrixLoad, (matrix, w.shared(tile.element), first.value, *steps), None, _INBOUNDS)
        return {first: loaded[move(first, bits)] for first in self._blocks}

    def added_to(self, features: Features, start: Fragment) -> Fragment:
        w, layout, size = self._w, self._product.layout, self._w.size_of(t.F32)
        format = in_rows(self._bits, size)
        region = w.allocate(format.size * w.units >> w.lane_bits)
        tile = SharedTile(t.F32, format, region.start, w.plane, format.size)
        within = TileLayout.of([*layout.units[: w.lane_bits], *[None] * len(self._planes)], self._bits)
        place, held = (w.shared(t.F32), tile.origin(w, size).value), dict[int, Held]()
        w.touch(region, writes=True)
        for first, block in self._blocks.items():
            w.emit(ops.MatrixStore, (block, *place, self._shape[1], 1), None, _INBOUNDS)
            w.emit(ops.SyncPlane)
            part = read(w, features, tile, within)
            held |= {first | x: part.held[x] for x in combinations(within.registers)}
            w.emit(ops.SyncPlane)
        w.free(region)
        return apply(w, ops.Add, start, Fragment(layout, t.F32, held))
