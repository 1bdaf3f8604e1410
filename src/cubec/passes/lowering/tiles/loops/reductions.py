"""Reductions and prefix sums. Vectors are combined first, and their lanes last."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.literals import integer_range
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.loops.bits import Order, axis_bits, row_major, tile_of
from cubec.passes.lowering.tiles.loops.elements import TileElements
from cubec.passes.lowering.tiles.loops.fusion import COSTLY, cost_of
from cubec.passes.lowering.tiles.loops.nests import NestWriter, constants
from cubec.types.floats import FORMATS

_WITH_INFINITIES = (t.F16, t.BF16, t.F32, t.F64)


class _Monoid:
    """A float's extreme is found among integer keys in the same order, with the NaNs at the far end.

    That takes half the instructions of `maximum`, and only one of them waits for the last iteration.
    """

    def __init__(self, op: ops.TileAlongAxis, writer: NestWriter) -> None:
        self._element = element = tile_of(op.args[0]).element
        self.combine: type[Op] = op.combine
        is_extreme, is_maximum = op.combine in (ops.Minimum, ops.Maximum), op.combine is ops.Maximum
        self._turn = 0
        """Added to a key, it wraps the NaNs of one sign round to those of the other."""
        if is_extreme and element in _WITH_INFINITIES:
            nans = FORMATS[element].sign - 1 - writer.literal(math.inf, element).value
            self._turn, element = -nans if is_maximum else nans, t.SIGNED[element.bits]
        neutral: float = 1 if op.combine is ops.Mul else -0.0 if element.is_float else 0
        if is_extreme and element.is_float:
            neutral = -math.inf if is_maximum else math.inf
        elif is_extreme:
            neutral = integer_range(element, writer.kernel.index_bits)[not is_maximum]
        self.neutral = writer.term(writer.literal(neutral, element))

    def key(self, element: Term) -> Term:
        return _ordered(element.signed()) + self._turn if self._turn else element

    def element(self, key: Term) -> Term:
        if not self._turn:
            return key
        found = _ordered(key - self._turn).bitcast(self._element)
        return found.is_nan().select(math.nan, found)

    def of_all(self, keys: Sequence[Term]) -> Term:
        half = len(keys) // 2
        return self.of_all(keys[:half]).apply(self.combine, self.of_all(keys[half:])) if half else keys[0]


def _ordered(bits: Term) -> Term:
    """Between sign and magnitude and two's complement, either way."""
    return bits ^ (bits >> bits.bits - 1 & (1 << bits.bits - 1) - 1)


def _split(bits: Order, along: Order) -> tuple[Order, Order]:
    return tuple(bit for bit in bits if bit in along), tuple(bit for bit in bits if bit not in along)


def reduce_tile(op: ops.TileReduction, tiles: TileElements) -> None:
    writer, operand, monoid = tiles.writer, op.args[0], _Monoid(op, tiles.writer)
    tile, order = tile_of(operand), tiles.layouts.order(operand)
    along, lane_bits = axis_bits(tile)[op.detail], tiles.layouts.lanes(order)
    # Several accumulators hide an addition's latency, unless the operand's own ops do that.
    cost = sum(map(cost_of, tiles.fused([operand])))
    unrolled = order[len(lane_bits) :][: 2 if cost < COSTLY else 1 if cost < 3 * COSTLY else 0]
    (merged, apart), (inner, outer) = (
        _split(unrolled, along),
        _split(order[len(lane_bits + unrolled) :], along),
    )
    distances = [1 << place for place, bit in enumerate(lane_bits) if bit in along]
    kept = tiles.reserve(operand) if op in tiles.plan.kept_by else None
    is_scalar = not isinstance(op.result.ty, t.Tile)
    result = monoid.neutral.var() if is_scalar else None
    array = None if is_scalar else tiles.reserve(op.result)

    for _ in tiles.versions([operand]):
        with writer.across_lanes(lane_bits) as lanes, writer.loops(outer, tile) as line:
            places = [line | lanes | each for each in constants(apart)]
            totals = [[monoid.neutral.var() for _ in constants(merged)] for _ in places]
            with writer.loops(inner, tile) as step:
                for place, parts in zip(places, totals, strict=True):
                    for each, part in zip(constants(merged), parts, strict=True):
                        element = tiles.element(operand, place | step | each)
                        if kept:
                            kept.write(place | step | each, element)
                        part.set(part.get().apply(monoid.combine, monoid.key(element)))
            for place, parts in zip(places, totals, strict=True):
                total = monoid.of_all([part.get() for part in parts])
                for distance in reversed(distances):
                    total = total.apply(monoid.combine, total.apply(ops.PlaneShuffleXor, distance))
                if result:
                    result.set(total)
                elif array:
                    if len(distances) == len(lane_bits):
                        total = writer.term(writer.uniform(total.value))
                    with ExitStack() as stack:
                        if distances:
                            stack.enter_context(writer.if_((writer.unit & sum(distances)).eq(0).value))
                        rest = _split(row_major(tile), along)[1]
                        array.write(dict(enumerate(place[bit] for bit in rest)), monoid.element(total))
    if kept:
        tiles.arrays[operand] = kept
    if array:
        tiles.arrays[op.result] = array
    elif result:
        op.result.replace_with(monoid.element(writer.term(writer.uniform(result.get().value))).value)


def scan_tile(op: ops.TileCumsum, tiles: TileElements) -> None:
    writer, operand, array = tiles.writer, op.args[0], tiles.allocate(op.result)
    along, lane_bits = axis_bits(array.tile)[op.detail], tiles.layouts.lanes(array.order)
    inner, outer = _split(array.order[len(lane_bits) :], along)
    for _ in tiles.versions([operand]):
        with writer.across_lanes(lane_bits) as lanes, writer.loops(outer, array.tile) as line:
            carry = _Monoid(op, writer).neutral.var()
            with writer.loops(inner, array.tile) as step:
                prefix = total = tiles.element(operand, line | step | lanes)
                for distance in (1 << bit for bit in lane_bits if bit in along):
                    other = total.apply(ops.PlaneShuffleXor, distance)
                    prefix, total = (
                        (writer.unit & distance).eq(0).select(prefix, other + prefix),
                        other + total,
                    )
                array.write(line | step | lanes, carry.get() + prefix)
                carry.set(carry.get() + total)
