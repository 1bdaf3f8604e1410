"""Matmuls whose sums stay in ordinary registers: by `mma`, and by `fma`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.writer import Writer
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
_Operands = list[dict[int, Value]]
"""For the left and the right of one step, what the `mma`s take, by its place in the factor."""
_FMA_BITS = 11
"""An iteration has about 2 ** this many `fma`s."""


def operand(w: CubeWriter, product: TileProduct, factor: Factor, held: Fragment, first: int) -> Value:
    """What one instruction takes of a factor in registers."""
    own = [*factor.depth[: product.step], *factor.outer[3:4] * (factor is product.left)]
    bits = [bit for bit in product.factor_layout(factor).registers if bit in own]
    return pack(w, [held.held[first | offset] for offset in combinations(bits)])


class DelayedStep:
    """The last `mma`s of an iteration wait for the next one, where they hide its barrier and first reads."""

    def __init__(self, w: CubeWriter, loop: Op) -> None:
        self._w, self._before = w, Writer.ahead_of(loop, w.kernel.index_bits)
        self._vars: _Operands = []

    def reserve(self, like: _Operands) -> None:
        """The first iteration multiplies zeros."""
        self._vars = [{x: self._before.var(Literal(each.ty, 0)) for x, each in side.items()} for side in like]

    def get(self) -> _Operands:
        return [{x: self._w.load(var) for x, var in side.items()} for side in self._vars]

    def set(self, operands: _Operands) -> None:
        for side, given in zip(self._vars, operands, strict=True):
            for x, var in side.items():
                self._w.store(var, given[x])


def after_mmas(w: CubeWriter, product: TileProduct, start: Fragment, steps: Iterable[_Operands]) -> Fragment:
    layout, (rows, columns) = product.layout, map(product.to_factor, (product.left, product.right))
    own = combinations(layout.registers[:2])
    sums = {x: pack(w, [start.held[x | each] for each in own]) for x in combinations(layout.registers[2:])}
    for left, right in steps:
        sums = {x: w.op(ops.Mma, left[move(x, rows)], right[move(x, columns)], sums[x]) for x in sums}
    held = {x | each: lane for x in sums for each, lane in zip(own, lanes_in(sums[x]), strict=True)}
    return Fragment(layout, start.element, held)


def mma_steps(
    w: CubeWriter,
    features: Features,
    product: TileProduct,
    factors: list[HeldFactor],
    after_first_step: Callable[[], None],
    delayed: DelayedStep | None,
) -> Iterator[_Operands]:
    sides = product.left, product.right

    def operands_of(step: tuple[int, ...]) -> _Operands:
        operands = []
        for side, held, first in zip(sides, factors, step, strict=True):
            if isinstance(held, SharedTile):
                one_step = product.factor_layout(side).without(side.depth[product.step :])
                held, first = read(w, features, held, one_step, first), 0
            bits = product.to_factor(side)
            blocks = dict.fromkeys(move(x, bits) for x in combinations(product.layout.registers[2:]))
            operands.append({x: operand(w, product, side, held, first | x) for x in blocks})
        return operands

    first, *others = zip(*(combinations(side.depth[product.step :]) for side in sides), strict=True)
    ready = operands_of(first)
    if delayed:
        delayed.reserve(ready)
        yield delayed.get()
        after_first_step()
    for step in others:
        # The assembler moves no read above a copy, so each step's are written a step early.
        current, ready = ready, operands_of(step)
        yield current
        after_first_step()
    if delayed:
        delayed.set(ready)
    else:
        yield ready
        after_first_step()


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
