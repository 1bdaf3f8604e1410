"""Chooses the instructions of each matmul, the number of units, and the layout of each sum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, axis_bits, holds_tile, log2, tile_of
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedFormat, in_panels
from cubec.passes.lowering.tiles.registers.streams import Streams
from cubec.passes.lowering.tiles.registers.uses import origin, sources
from cubec.target.device import DeviceProperties
from cubec.target.mma import MmaConfig
from cubec.target.registry import target_of

MOST_REGISTERS = 256
"""That one tile may take in each unit."""
_PLANE_ROW_BITS = 4
_NARROW_SUMS, _FITTING_SUMS = 128, 128 * 256


class MatmulKind(StrEnum):
    WGMMA = "wgmma"
    MMA = "mma"
    CMMA = "cmma"
    FMA = "fma"


class Factor(NamedTuple):
    value: Value
    outer: list[int]
    """Its bits that are the sum's rows or columns."""
    depth: list[int]

    def is_transposed_in(self, format: SharedFormat) -> bool | None:
        """None if `wgmma` cannot read that format."""
        size = tile_of(self.value).element.bits // 8
        if format.row_bytes and format == in_panels(self.depth, self.outer, size):
            return False
        is_transposed = format.row_bytes and size == 2 and format == in_panels(self.outer, self.depth, size)
        return True if is_transposed else None


class TileProduct(NamedTuple):
    """`left` times `right`. They are b and a, transposed, if that suits the instruction better."""

    instruction: MatmulKind
    left: Factor
    right: Factor
    rows: list[int]
    columns: list[int]
    """These two are bits of the sum."""
    step: int = 0
    """How many bits of the depth one instruction covers."""
    layout: TileLayout = TileLayout((), ())
    block: MmaConfig | None = None
    """The product of cooperative matrices that it is made of."""
    is_padded: bool = True
    """Whether its factors' rows may be padded in shared memory."""

    def sides(self) -> tuple[int, int, int]:
        """The bits of that product's rows, columns and depth."""
        assert self.block
        return log2(self.block.m), log2(self.block.n), log2(self.block.k)

    def whole(self, total: t.Element) -> MmaConfig:
        left, right = (tile_of(each.value).element for each in (self.left, self.right))
        m, n, k = (1 << len(bits) for bits in (self.rows, self.columns, self.left.depth))
        return MmaConfig(left, right, total, m, n, k)

    def to_factor(self, factor: Factor) -> dict[int, int]:
        """Where the sum's bits are in it."""
        return dict(zip(self.rows if factor is self.left else self.columns, factor.outer, strict=True))

    def factor_layout(self, factor: Factor) -> TileLayout:
        """That in which the tensor cores take it from registers."""
        word = log2(max(32 // tile_of(factor.value).element.bits, 1))
        planes = self.layout.moved(self.to_factor(factor)).units[5:]
        second_rows = factor.outer[3:4] if factor is self.left else []
        order = [*factor.depth[:word], *second_rows, *factor.depth[: self.step]]
        # One `ldmatrix` then brings all of a left operand, or two right ones.
        order += [*factor.outer, *factor.depth]
        return TileLayout.of([*factor.depth[word : word + 2], *factor.outer[:3], *planes], order)


def streamed_format(value: Value, streams: Streams) -> SharedFormat | None:
    load, bits = origin(value)
    return streams[load].format.moved(bits) if load in streams else None


def follows_product(value: Value) -> bool:
    return any(isinstance(op, ops.TileMatmul) for op in sources(value))


def _orientations(op: Op) -> tuple[TileProduct, TileProduct]:
    (a_rows, a_columns), (b_rows, b_columns) = (axis_bits(tile_of(x).shape) for x in op.args[:2])
    a, b = Factor(op.args[0], a_rows, a_columns), Factor(op.args[1], b_columns, b_rows)
    rows, columns = axis_bits(tile_of(op.result).shape)
    return TileProduct(MatmulKind.FMA, a, b, rows, columns), TileProduct(MatmulKind.FMA, b, a, columns, rows)


def candidates(op: Op, device: DeviceProperties, units: int | None) -> list[TileProduct]:
    """The orientations that suit the best instruction which can do it."""
    wgmma = device.features.wgmma if (units or ops.WARPGROUP_UNITS) >= ops.WARPGROUP_UNITS else set()
    for instruction, configs in ((MatmulKind.WGMMA, wgmma), (MatmulKind.MMA, device.features.mma)):
        found = []
        for each in _orientations(op):
            whole = each.whole(tile_of(op.result).element)
            if depths := [config.k for config in configs if config.tiles(whole)]:
                found.append(each._replace(instruction=instruction, step=log2(max(depths))))
        if found:
            return found
    plain = _orientations(op)[0]
    block = target_of(device.arch).matrices.block_for(plain.whole(tile_of(op.result).element), device)
    return [plain._replace(instruction=MatmulKind.CMMA, block=block) if block else plain]


def _oriented(choices: Sequence[TileProduct], streams: Streams) -> TileProduct:
    """`wgmma` can take its left operand from registers, so a computed factor goes there."""
    first = choices[0]
    if len(choices) == 1 or first.instruction is not MatmulKind.WGMMA:
        return first

    def is_ready(factor: Factor) -> bool:
        format = streamed_format(factor.value, streams)
        return format is not None and factor.is_transposed_in(format) is not None

    swaps = is_ready(first.left) and not is_ready(first.right) and not follows_product(first.right.value)
    return choices[swaps]


def plan_products(
    kernel: Kernel, device: DeviceProperties, facts: Facts, streams: Streams
) -> tuple[int, dict[Op, TileProduct]]:
    """Also gives the number of units that hold tiles."""
    matmuls: list[Op] = [op for op in kernel.body.all_ops() if isinstance(op, ops.TileMatmul)]
    products = {op: _oriented(candidates(op, device, kernel.settings.units), streams) for op in matmuls}
    is_chained = any(follows_product(each.left.value) for each in products.values())
    units = _units(kernel, device, list(products.values()), is_chained)
    lane_bits = log2(kernel.plane_dim)
    for op, each in products.items():
        _check_size(op, each, units, bool(kernel.settings.units))
        if each.instruction is MatmulKind.FMA:
            products[op] = each._replace(layout=_fma_layout(each, facts, log2(units), lane_bits))
        elif each.instruction is MatmulKind.CMMA:
            products[op] = each._replace(layout=_cooperative_layout(each, log2(units), lane_bits))
        else:
            products[op] = _on_tensor_cores(each, log2(units) - lane_bits, is_chained, streams)
    return units, products


def _check_size(op: Op, product: TileProduct, units: int, is_hinted: bool) -> None:
    """With four warpgroups, a unit has too few registers for a `wgmma` of 256 columns."""
    shape = list(tile_of(op.result).shape)
    is_crowded = product.instruction is MatmulKind.WGMMA and units > 2 * ops.WARPGROUP_UNITS
    most = min(units * MOST_REGISTERS, _FITTING_SUMS * (1 if is_crowded else 2))
    if math.prod(shape) > most:
        message = f"a sum of shape {tuple(shape)} does not fit the registers in each of {units} units"
        while math.prod(shape) > min(most, _FITTING_SUMS):
            shape[shape.index(max(shape))] //= 2
        remedy = f"use a shape such as {tuple(shape)}" + ", or leave out units=" * is_hinted
        raise CompileError.at(op.loc, message, remedy)


def _units(kernel: Kernel, device: DeviceProperties, products: list[TileProduct], is_chained: bool) -> int:
    has_wgmma = any(each.instruction is MatmulKind.WGMMA for each in products)
    most = 1 << log2(device.hardware.max_units_per_cube - ops.WARPGROUP_UNITS * has_wgmma)
    if kernel.settings.units:
        return max(min(kernel.settings.units, most), kernel.plane_dim)
    values = [each for op in kernel.body.all_ops() for each in op.outputs if holds_tile(each)]
    items = max((tile_of(each).items for each in values), default=1)
    wanted = [_units_for(each, is_chained, kernel.plane_dim) for each in products]
    if has_wgmma and is_chained and sum(1 << len(each.columns) for each in products) <= _NARROW_SUMS:
        # The work between such matmuls is bound by latency, and four warpgroups have the registers for it.
        wanted.append(min(*(2 << len(each.rows) for each in products), 4 * ops.WARPGROUP_UNITS))
    if not products:
        # Many elements for each unit keep more loads in flight, and make a reduction cheaper.
        carried = sum(isinstance(x.ty, t.Var) and tile_of(x).items == items for x in values)
        wanted = [min(items // 4, 64), min(items // (16 if carried > 1 else 32), 256), items // 64]
    words = max((-(-tile_of(x).element.bits // 32) * tile_of(x).items for x in values), default=1)
    return min(max(*wanted, words // (MOST_REGISTERS // (1 if products else 2)), kernel.plane_dim), most)


def _units_for(product: TileProduct, is_chained: bool, plane: int) -> int:
    rows, columns = 1 << len(product.rows), 1 << len(product.columns)
    if product.instruction is MatmulKind.WGMMA:
        return ops.WARPGROUP_UNITS * (2 if rows > ops.WGMMA_ROWS or columns > 256 else 1)
    if product.instruction is MatmulKind.FMA:
        most = 128 if tile_of(product.left.value).element.bits <= 32 and not is_chained else 64
        return max(min(rows * columns // 16, 128), min(rows * columns // most, 512))
    if product.instruction is MatmulKind.CMMA:
        blocks = rows * columns >> sum(product.sides()[:2])
        return plane * max(min(blocks // 4, 4), min(blocks // 16, 16))
    if is_chained:
        return plane * min(rows // 16, 8)
    each = 2048 if tile_of(product.left.value).element is t.F64 else 4096
    return plane * max(min(rows * columns // 128, 4), min(rows * columns // each, 16))


def _on_tensor_cores(
    product: TileProduct, plane_bits: int, is_chained: bool, streams: Streams
) -> TileProduct:
    left = product.left
    if _has_bytes_across_rows(left, streams):
        # Rows may be in any order, and in this one a transposed `ldmatrix` reads pairs of bytes.
        order = [1, 2, 3, 0, *range(4, len(product.rows))]
        left = left._replace(outer=[left.outer[at] for at in order])
        product = product._replace(left=left, rows=[product.rows[at] for at in order])
    rows, columns = product.rows[_PLANE_ROW_BITS:], product.columns[3:]
    is_wgmma = product.instruction is MatmulKind.WGMMA
    splittable = columns[3:] if is_wgmma else columns
    planes: list[int | None] = []
    for _ in range(plane_bits):
        # A softmax wants whole rows in a plane. Otherwise a square reads the fewest operands.
        if rows and (is_wgmma or is_chained or len(rows) + 1 >= len(splittable)):
            planes.append(rows.pop(0))
        else:
            planes.append(splittable.pop() if splittable else None)
    lanes = [*product.columns[1:3], *product.rows[:3]]
    order = [product.columns[0], product.rows[3], *product.columns, *product.rows]
    return product._replace(layout=TileLayout.of([*lanes, *planes], order))


def _cooperative_layout(product: TileProduct, unit_bits: int, lane_bits: int) -> TileLayout:
    """Each plane has a square of neighbouring blocks, and each unit a run of a block's elements."""
    down, across, _ = product.sides()
    rows, columns = product.rows[down:], product.columns[across:]
    planes = [x.pop() if (x := max(rows, columns, key=len)) else None for _ in range(unit_bits - lane_bits)]
    lanes = [*product.columns[:across], *product.rows[:down]][down + across - lane_bits :]
    return TileLayout.of([*lanes, *planes], [*product.columns, *product.rows])


def _has_bytes_across_rows(left: Factor, streams: Streams) -> bool:
    """Whether it is 16-bit floats that are computed from staged bytes, as quantised weights are."""
    is_computed = tile_of(left.value).element.bits == 16 and not follows_product(left.value)
    staged = [tile_of(op.result) for op in sources(left.value) if op in streams]
    return is_computed and left.outer[0] == 0 and any(each.element.bits == 8 for each in staged)


def is_along_depth(factor: Factor, facts: Facts) -> bool:
    """Whether its neighbours in memory, or else on its last axis, are those along k."""
    load, bits = origin(factor.value)
    along = facts.contiguity(load).along if isinstance(load, ops.TileAccess) else []
    return bits.get(along[0] if along else 0) in factor.depth


def _fma_layout(product: TileProduct, facts: Facts, unit_bits: int, lane_bits: int) -> TileLayout:
    """Each unit has a square of sums, and reads both factors in vectors."""

    def free_bits(factor: Factor, bits: list[int]) -> list[int]:
        return bits.copy() if is_along_depth(factor, facts) else [*bits[2:], *bits[:2][::-1]]

    rows, columns = free_bits(product.left, product.rows), free_bits(product.right, product.columns)
    units: list[int | None] = []
    for _ in range(unit_bits):
        longer = max(columns, rows, key=len)
        units.append(longer.pop(0) if longer else None)
    units[:lane_bits] = sorted(units[:lane_bits], key=lambda bit: bit not in product.columns)
    return TileLayout.of(units, [*product.columns, *product.rows])
