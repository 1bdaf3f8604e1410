"""Gives every tile its layouts.

Going forward, each tile gets the layout that it prefers: a matmul's own, or else one for coalesced accesses.
Going backward, each use asks for a layout. A tile that is cheap to make is then made in the layout that was
asked for, and any other is converted.
"""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.lowering.tiles.registers.bit_fields import field_of
from cubec.passes.lowering.tiles.registers.boxes import TensorBox, store_box
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES
from cubec.passes.lowering.tiles.registers.facts import Facts, is_global
from cubec.passes.lowering.tiles.registers.layouts import (
    TileLayout,
    all_bits,
    axis_bits,
    blocked,
    holds_tile,
    inverse,
    log2,
    operand_bits,
    tile_of,
)
from cubec.passes.lowering.tiles.registers.products import (
    MOST_REGISTERS,
    Factor,
    MatmulKind,
    TileProduct,
    is_along_depth,
    streamed_format,
)
from cubec.passes.lowering.tiles.registers.rotation import Conditions
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedFormat, in_panels, in_rows
from cubec.passes.lowering.tiles.registers.streams import Streams
from cubec.passes.lowering.tiles.registers.uses import VIEWS, is_var_load, loops_around, origin

_SECTOR_BYTES = 32
_MOST_REPEATED_BITS = 2
"""A tile that is broadcast up to 2 ** this many times, as in a stack, keeps its layout."""


class Strength(IntEnum):
    LOADED = 1
    """It can be made again in another layout."""
    HELD = 2
    MULTIPLIED = 3


class Preference(NamedTuple):
    strength: Strength
    layout: TileLayout


class SharedCopy(NamedTuple):
    format: SharedFormat
    layout: TileLayout
    """The one that it is written from."""
    element: t.Element


FactorSource = TileLayout | SharedCopy | None
"""None for a factor that is read from its stage."""


def tile_operands(op: Op) -> list[Value]:
    field = field_of(op)
    return [field.source] if field else [arg for arg in op.args if holds_tile(arg)]


class LayoutPlan:
    def __init__(
        self,
        kernel: Kernel,
        facts: Facts,
        units: int,
        products: dict[Op, TileProduct],
        streams: Streams,
        cube_loop: Op | None,
        conditions: Conditions,
    ) -> None:
        self.facts, self.units, self.products, self.streams = facts, units, products, streams
        self.cube_loop, self.conditions, self._kernel = cube_loop, conditions, kernel
        self.has_producer = any(each.box for each in streams.values())
        self.made: defaultdict[Op, dict[TileLayout, None]] = defaultdict(dict)
        """The layouts in which each op is written. For a store or a reduction, that of its operand."""
        self.wanted: defaultdict[Value, dict[TileLayout, TileLayout]] = defaultdict(dict)
        """The layouts of each tile's uses, and for each the one that it is converted from."""
        self.vars: dict[Value, TileLayout] = {}
        self.factors: dict[Op, list[FactorSource]] = {}
        self.boxes: dict[Op, TensorBox] = {}
        self._preferred: dict[Value, Preference] = {}
        self._routes: dict[tuple[Value, TileLayout], tuple[TileLayout, int]] = {}
        self._pending: list[tuple[Op, TileLayout]] = []
        self._runs = self._run_lengths()
        all_ops = [op for op in kernel.body.all_ops() if any(map(holds_tile, (*op.args, *op.outputs)))]
        while any([self._prefer(op) for op in all_ops]):  # noqa: C419
            pass
        for op in all_ops:
            self._start_at(op)
        while self._pending:
            self._ask_operands(*self._pending.pop())

    def _size(self, value: Value) -> int:
        return t.size_of(tile_of(value).element, self._kernel.index_bits)

    # Layouts for memory

    def _run_lengths(self) -> dict[int, int]:
        """Tiles of one size share a layout. It has whole vectors of the narrowest element, within reason."""
        sizes: defaultdict[int, set[int]] = defaultdict(set)
        for op in self.facts.accesses:
            if isinstance(op, ops.TileAccess):
                sizes[op.moved.items].add(t.size_of(op.moved.element, self._kernel.index_bits))
        return {
            items: log2(min(VECTOR_BYTES // min(each), _SECTOR_BYTES // max(each)))
            for items, each in sizes.items()
        }

    def _blocked(self, tile: t.Tile, access: ops.TileAccess | None = None) -> TileLayout:
        order, run = list(all_bits(tile)), self._runs.get(tile.items, 2)
        if access and is_global(access):
            lies = self.facts.contiguity(access)
            order, run = list(dict.fromkeys([*lies.along, *order])), min(run, lies.vector)
        return blocked(order, run, log2(self._kernel.plane_dim), log2(self.units))

    def _together(self, op: ops.TileAccess, layout: TileLayout) -> tuple[int, int]:
        """The neighbouring bytes that one instruction moves for a unit, and for a plane."""
        lies, size = self.facts.contiguity(op), t.size_of(op.moved.element, self._kernel.index_bits)
        vector = len(list(takewhile(layout.registers.__contains__, lies.along[: lies.vector])))
        lanes = layout.units[: log2(self._kernel.plane_dim)]
        return size << vector, size << vector + len(list(takewhile(lanes.__contains__, lies.along[vector:])))

    def _is_coalesced(self, op: ops.TileAccess, layout: TileLayout) -> bool:
        """The cache serves the other half of a sector that is read."""
        vector, together = self._together(op, layout)
        enough = min(
            _SECTOR_BYTES if op.writes else VECTOR_BYTES, self._together(op, self._blocked(op.moved, op))[1]
        )
        is_whole = vector == VECTOR_BYTES and not (op.writes and self._lanes_lie_apart(op, layout))
        return is_whole or together >= enough or len(layout.registers) < 2

    def _lanes_lie_apart(self, op: ops.TileAccess, layout: TileLayout) -> bool:
        """Whether no lane continues another's run of elements, although some unit does."""
        beyond = [bit for bit in self.facts.contiguity(op).along if bit not in layout.registers]
        return bool(beyond) and beyond[0] not in layout.units[: log2(self._kernel.plane_dim)]

    # Forward

    def _strongest(self, values: list[Value]) -> Preference | None:
        found = [self._preferred[each] for each in values if each in self._preferred]
        return max(found, key=lambda each: each.strength, default=None)

    def _own_layout(self, value: Value) -> TileLayout:
        return self._preferred[value].layout if value in self._preferred else self._blocked(tile_of(value))

    def _prefer(self, op: Op) -> bool:
        """Gives whether a var's preference has changed."""
        if isinstance(op, ops.Alloc | ops.Store):
            var = op.result if isinstance(op, ops.Alloc) else op.memory
            before, best = self._preferred.get(var), self._strongest([var, op.args[-1]])
            if best and best is not before:
                self._preferred[var] = best._replace(strength=max(best.strength, Strength.HELD))
            return best is not before
        for result in filter(holds_tile, op.outputs):
            if preference := self._preference(op):
                self._preferred[result] = preference
        return False

    def _preference(self, op: Op) -> Preference | None:
        given = self._strongest(tile_operands(op))
        if isinstance(op, ops.TileMatmul):
            return Preference(Strength.MULTIPLIED, self.products[op].layout)
        if (
            isinstance(op, ops.TileAccess)
            and is_global(op)
            and not (given and given.strength > Strength.LOADED)
        ):
            return Preference(Strength.LOADED, self._blocked(op.moved, op))
        if isinstance(op, ops.TileAlongAxis):
            layout = self._own_layout(op.args[0])
            layout = layout.moved(inverse(operand_bits(op))) if isinstance(op, ops.TileReduction) else layout
            return Preference(max(given.strength if given else Strength.HELD, Strength.HELD), layout)
        if given and isinstance(op, ops.TileRearrangement):
            bits, layout = operand_bits(op), given.layout.moved(inverse(operand_bits(op)))
            repeated = [bit for bit in all_bits(tile_of(op.result)) if bit not in bits]
            if repeated and (len(repeated) > _MOST_REPEATED_BITS or None in layout.units):
                return None
            return given._replace(layout=TileLayout(layout.units, (*layout.registers, *repeated)))
        return given

    # Backward

    def _start_at(self, op: Op) -> None:
        """The ops that are written whether or not a tile comes of them."""
        if isinstance(op, ops.TileAccess) and op.writes:
            self._make(op, self._store_layout(op))
        elif isinstance(op, ops.TileMatmul):
            product = self.products[op]
            self.factors[op] = [self._source(op, product, each) for each in (product.left, product.right)]
            self._make(op, product.layout)
        elif isinstance(op, ops.TileReduction) and not holds_tile(op.result):
            self._make(op, self._own_layout(op.args[0]))
        elif isinstance(op, ops.Call) and not op.is_used:
            self._make(op, self._own_layout(tile_operands(op)[0]))

    def _store_layout(self, op: ops.TileAccess) -> TileLayout:
        given = self._strongest(tile_operands(op)[::-1])
        if given and self._is_coalesced(op, given.layout) and given.strength < Strength.MULTIPLIED:
            return given.layout
        if given and self.has_producer and type(op) is ops.TileStore and self._is_only_access(op):
            lane_bits = log2(self._kernel.plane_dim)
            if box := store_box(op, given.layout, self.facts, self._size(op.args[-1]), lane_bits):
                self.boxes[op] = box
                return given.layout
        return given.layout if given and self._is_coalesced(op, given.layout) else self._blocked(op.moved, op)

    def _is_only_access(self, op: ops.TileAccess) -> bool:
        """Nothing orders a store by TMA with the others."""
        facts, others = self.facts, (each for each in self.facts.accesses if each is not op)
        is_alone = not facts.talks_to_other_cubes and facts.never_repeats(op, self.cube_loop)
        return is_alone and not any(facts.may_meet(op, each, self.cube_loop) for each in others)

    def _source(self, op: Op, product: TileProduct, factor: Factor) -> FactorSource:
        is_wgmma, staged = (
            product.instruction is MatmulKind.WGMMA,
            streamed_format(factor.value, self.streams),
        )
        if (
            staged
            and product.instruction is not MatmulKind.CMMA
            and (not is_wgmma or factor.is_transposed_in(staged) is not None)
        ):
            return None
        if product.instruction is MatmulKind.MMA or (is_wgmma and factor is product.left):
            layout, given = product.factor_layout(factor), self._preferred.get(factor.value)
            source = origin(factor.value)[0]
            # Through shared memory, the units read it once between them, and coalesced.
            is_reloaded = isinstance(source, ops.TileAccess) and not staged
            if is_reloaded and source and factor is product.left and None not in layout.units:
                is_reloaded = is_wgmma or loops_around(source, None)[:1] == loops_around(op, None)[:1]
            if not is_reloaded and (
                not given or given.strength is Strength.LOADED or given.layout.covers(layout)
            ):
                return layout
        size, axes = self._size(factor.value), (factor.depth, sorted(factor.outer))
        is_plain = product.instruction in (MatmulKind.FMA, MatmulKind.CMMA)
        may_transpose = is_plain or (size == 2 and len(factor.outer) > 3)
        along, across = axes[:: -1 if may_transpose and not is_along_depth(factor, self.facts) else 1]
        if product.block:
            # With no swizzle, padding puts a block's rows in different banks. Narrow panels do so in part.
            element, (down, beside, deep) = t.element_of(product.block.a_type), product.sides()
            width = deep if along is factor.depth else down if factor is product.left else beside
            size = element.bits // 8
            format = in_rows([*along[:width], *across, *along[width:]], size)
            if product.is_padded and size << len(along) > VECTOR_BYTES:
                format = in_rows([*along, *across], size)._replace(padded_row=size << len(along))
            return SharedCopy(format, self._own_layout(factor.value), element)
        element = tile_of(factor.value).element
        return SharedCopy(in_panels(along, across, size), self._own_layout(factor.value), element)

    def _make(self, op: Op, layout: TileLayout) -> None:
        if layout not in self.made[op]:
            self.made[op][layout] = None
            self._pending.append((op, layout))

    def _ask(self, value: Value, layout: TileLayout, user: Op) -> None:
        self._check_size(value, layout, defining_op(value) or user)
        if (op := defining_op(value)) is None or layout in self.wanted[value]:
            return
        own = self._var_layout(op.args[0], layout) if is_var_load(op) else self._route(value, layout)[0]
        self.wanted[value][layout] = own
        self._make(op, self._own_layout(op.args[0]) if isinstance(op, ops.TileReduction) else own)

    def _route(self, value: Value, layout: TileLayout) -> tuple[TileLayout, int]:
        """The layout to make it in, and the bytes that are converted on the way from there or before."""
        pending = [(value, layout)]  # A chain of ops may be too long for recursion.
        while pending:
            last = pending.pop()
            if last not in self._routes and (unrouted := self._try_route(*last)):
                pending += [last, *unrouted]
        return self._routes[value, layout]

    def _try_route(self, value: Value, layout: TileLayout) -> list[tuple[Value, TileLayout]]:
        """Notes its route, or gives the operands whose routes must be known first."""
        op, given = defining_op(value), self._preferred.get(value)
        if given and given.strength > Strength.LOADED:
            earlier = None
        elif given and isinstance(op, ops.TileAccess) and is_global(op) and op not in self.streams:
            earlier = 0 if self._is_coalesced(op, layout) else None
        elif op is None or is_var_load(op):
            earlier = 0
        else:
            pushed = layout.moved(operand_bits(op)) if isinstance(op, ops.TileRearrangement) else layout
            operands = [(each, pushed) for each in tile_operands(op)]
            if unrouted := [each for each in operands if each not in self._routes]:
                return unrouted
            earlier = sum(self._routes[each][1] for each in operands)
        route = layout, earlier or 0
        if given:
            here = 0 if given.layout.covers(layout) else self._size(value) * tile_of(value).items
            route = (given.layout, here) if earlier is None or 0 < earlier >= here else route
        self._routes[value, layout] = route
        return []

    def _var_layout(self, var: Value, wanted: TileLayout) -> TileLayout:
        if var not in self.vars:
            self.vars[var] = self._preferred[var].layout if var in self._preferred else wanted
            for op in (defining_op(var), *var.users()):
                if op and not is_var_load(op):
                    self._make(op, self.vars[var])
        return self.vars[var]

    def _ask_operands(self, op: Op, layout: TileLayout) -> None:
        for result in op.outputs if not isinstance(op, ops.TileReduction) else ():
            self._check_size(result, layout, op)
        if isinstance(op, ops.TileMatmul):
            product = self.products[op]
            for factor, source in zip((product.left, product.right), self.factors[op], strict=True):
                if source:
                    self._ask(factor.value, source.layout if isinstance(source, SharedCopy) else source, op)
            return self._ask(op.args[2], layout, op)
        if isinstance(op, (*VIEWS, ops.TileBroadcast)):
            layout = layout.moved(operand_bits(op))
        for operand in tile_operands(op):
            if not isinstance(operand.ty, t.Var):
                self._ask(operand, layout, op)
        return None

    def _check_size(self, value: Value, layout: TileLayout, op: Op) -> None:
        registers = -(-self._size(value) // 4) << len(layout.registers)
        if registers > MOST_REGISTERS:
            shape, by = list(tile_of(value).shape), registers // MOST_REGISTERS
            smaller = shape.copy()
            for _ in range(log2(by)):
                smaller[smaller.index(max(smaller))] //= 2
            raise CompileError.at(
                op.loc,
                f"a tile of shape {tuple(shape)} needs {registers} registers in each of {self.units} units, "
                f"but {MOST_REGISTERS} is the limit",
                f"use a shape such as {tuple(smaller)}, in a loop if need be"
                + ", or leave out units=" * bool(self._kernel.settings.units),
            )


def bits_along(op: ops.TileAlongAxis) -> list[int]:
    return axis_bits(tile_of(op.args[0]).shape)[op.detail]
