"""Reductions and scans. Each bit of the axis is one step: within a unit, within a plane, or across planes."""

from collections.abc import Sequence

from cubec.ir import ops
from cubec.ir.core import Op
from cubec.passes.lowering.tiles.registers.conversions import convert
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment, apply, by_unit, exchanged, filled
from cubec.passes.lowering.tiles.registers.layouts import TileLayout
from cubec.target.device import DeviceProperties

_MOST_GATHERED = 3
"""A unit reads the partial results of up to 2 ** this many planes. Lanes share the work of more."""


def reduce_bits(
    w: CubeWriter, device: DeviceProperties, combine: type[Op], x: Fragment, bits: Sequence[int]
) -> Fragment:
    """Every unit that held a part of a result ends with all of it."""
    for bit in reversed(x.layout.registers):
        if bit in bits:
            x = apply(w, combine, x.half(bit, False), x.half(bit, True))
    for lane_bit, held in enumerate(x.layout.units[: w.lane_bits]):
        if held is not None and held in bits:
            x = apply(w, combine, x, exchanged(w, x, lane_bit))._replace(layout=x.layout.without([held]))
    if not (across := [bit for bit in x.layout.units if bit is not None and bit in bits]):
        return x
    units = list(x.layout.without(across).units)
    free = [lane_bit for lane_bit in range(w.lane_bits) if units[lane_bit] is None]
    kept = max(_MOST_GATHERED - len(x.layout.registers), 0)
    for lane_bit, bit in zip(free, across[kept:], strict=False):
        units[lane_bit] = bit
    gathered = convert(w, device, x, TileLayout.of(units, [*x.layout.registers, *across]))
    return reduce_bits(w, device, combine, gathered, across)


def cumulative_sum(w: CubeWriter, device: DeviceProperties, x: Fragment, bits: Sequence[int]) -> Fragment:
    return apply(w, ops.Add, x, _sums_before(w, device, x, bits))


def _sums_before(w: CubeWriter, device: DeviceProperties, x: Fragment, bits: Sequence[int]) -> Fragment:
    """Blelloch's scan. The bits are those of the axis, the lowest first."""
    layout = x.layout
    if not bits:
        return filled(layout, w.literal(-0.0 if x.element.is_float else 0, x.element))
    bit, higher = bits[0], bits[1:]
    if bit in layout.registers:
        lower = x.half(bit, False)
        before = _sums_before(w, device, apply(w, ops.Add, lower, x.half(bit, True)), higher)
        upper = {offset | 1 << bit: held for offset, held in apply(w, ops.Add, before, lower).held.items()}
        return Fragment(layout, x.element, before.held | upper)
    if (unit_bit := layout.units.index(bit)) < w.lane_bits:
        other = exchanged(w, x, unit_bit)
        pairs = apply(w, ops.Add, x, other)._replace(layout=layout.without([bit]))
        before = _sums_before(w, device, pairs, higher)
        return by_unit(w, unit_bit, before, apply(w, ops.Add, before, other))._replace(layout=layout)
    across = [each for each in bits if each in layout.units[w.lane_bits :]]
    gathered = TileLayout.of(layout.without(across).units, [*layout.registers, *across])
    return convert(w, device, _sums_before(w, device, convert(w, device, x, gathered), bits), layout)
