"""Matmuls whose sums stay in ordinary registers: by `mma`, and by `fma`."""

from __future__ import annotations

from collections.abc import Callable

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import (
    Fragment,
    FragmentVar,
    apply,
    converted,
    lanes_in,
    pack,
)
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, combinations, move
from cubec.passes.lowering.tiles.registers.products import Factor, TileProduct
from cubec.passes.lowering.tiles.registers.shared_tiles import Counted, SharedTile, read
from cubec.target.device import Features

HeldFactor = Fragment | SharedTile
_FMA_BITS = 9
"""An iteration has about 2 ** this many `fma`s."""


def operand(w: CubeWriter, product: TileProduct, factor: Factor, held: Fragment, first: int) -> Value:
    """What one instruction takes of a factor in registers."""
    own = [*factor.depth[: product.step], *factor.outer[3:4] * (factor is product.left)]
    bits = [bit for bit in product.factor_layout(factor).registers if bit in own]
    return pack(w, [held.held[first | offset] for offset in combinations(bits)])


def by_mma(
    w: CubeWriter,
    features: Features,
    product: TileProduct,
    factors: list[HeldFactor],
    start: Fragment,
    after_first_step: Callable[[], None],
) -> Fragment:
    layout, sides = product.layout, (product.left, product.right)
    own = combinations(layout.registers[:2])
    sums = {x: pack(w, [start.held[x | each] for each in own]) for x in combinations(layout.registers[2:])}

    def operands_of(step: tuple[int, ...]) -> list[dict[int, Value]]:
        operands = []
        for side, held, first in zip(sides, factors, step, strict=True):
            if isinstance(held, SharedTile):
                one_step = product.factor_layout(side).without(side.depth[product.step :])
                held, first = read(w, features, held, one_step, first), 0
            blocks = {x: move(x, product.to_factor(side)) for x in sums}
            packed = {x: operand(w, product, side, held, first | x) for x in dict.fromkeys(blocks.values())}
            operands.append({x: packed[block] for x, block in blocks.items()})
        return operands

    steps = list(zip(*(combinations(side.depth[product.step :]) for side in sides), strict=True))
    ready = operands_of(steps[0])
    for following in (*steps[1:], None):
        # The assembler moves no read above a copy, so each step's are written a step early.
        (left, right), ready = ready, operands_of(following) if following else []
        sums = {x: w.op(ops.Mma, left[x], right[x], total) for x, total in sums.items()}
        after_first_step()
    held_sums = {x | each: lane for x in sums for each, lane in zip(own, lanes_in(sums[x]), strict=True)}
    return Fragment(layout, start.element, held_sums)


def by_fma(
    w: CubeWriter, features: Features, product: TileProduct, factors: list[HeldFactor], start: Fragment
) -> Fragment:
    layout, sides = product.layout, (product.left, product.right)
    unrolled = max(min(_FMA_BITS - len(layout.registers), 4), 2)
    total = FragmentVar(w, start, layout, "sum")
    with w.for_(1 << len(product.left.depth[unrolled:]), ty=t.INDEX) as counter:
        parts = []
        for side, tile in zip(sides, factors, strict=True):
            assert isinstance(tile, SharedTile)
            own = layout.moved(product.to_factor(side))
            own = TileLayout(own.units, (*side.depth[:unrolled], *own.registers))
            part = read(w, features, tile, own, loop=Counted(w.term(counter), side.depth[unrolled:]))
            parts.append(converted(w, part, start.element))
        sums = total.get()
        for step in zip(*(combinations(side.depth[:unrolled]) for side in sides), strict=True):
            terms = [
                Fragment(layout, sums.element, {x: part.held[k | move(x, bits)] for x in layout.offsets()})
                for part, k, bits in zip(parts, step, map(product.to_factor, sides), strict=True)
            ]
            sums = apply(w, ops.Fma, *terms, sums)
        total.set(sums)
    return total.get()
