"""Estimates of a kernel's registers and shared memory, and the numbers of stages that are worth trying."""

from __future__ import annotations

from collections.abc import Iterator

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.subgroups import has_native_planes
from cubec.passes.lowering.matrices.pieces import staging_words
from cubec.passes.lowering.tiles.registers.assembly import StageCounts
from cubec.passes.lowering.tiles.registers.boxes import STORE_BOX_BYTES
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan
from cubec.passes.lowering.tiles.registers.layouts import TileLayout
from cubec.passes.lowering.tiles.registers.products import (
    TileProduct,
)
from cubec.passes.lowering.tiles.registers.rings import RingPlan
from cubec.passes.lowering.tiles.registers.tma_stores import BUFFERS
from cubec.target.device import DeviceProperties
from cubec.target.registry import target_of

_MOST_STAGES, _MOST_CUBES = 8, 4
_CONSUMER_REGISTERS = 240
"""The most that a unit has beside a producer."""
_BARRIER_BYTES = 8
_RESERVED_BYTES = 1024
"""Of shared memory, that the driver takes for each cube."""
REGISTER_FILE = 1 << 16
_OTHER_REGISTERS = 40
"""A guess at what a unit needs besides the operands of its matmuls."""


def stage_counts(
    kernel: Kernel, plan: LayoutPlan, rings: list[RingPlan], limit: int, least: int
) -> Iterator[StageCounts]:
    """The best first. Only writing the kernel shows how much shared memory its conversions take."""
    hint = kernel.settings.stages
    if not rings:
        by_loop: dict[object, int] = {}
        for load, each in plan.streams.items():
            by_loop[load.block] = by_loop.get(load.block, 0) + each.stage_bytes
        stage = max(by_loop.values(), default=0)
        most = min(hint or (4 if plan.products and stage <= 20 << 10 else 3), limit // stage) if stage else 1
        yield from map(StageCounts, range(most, least - 1, -1))
        return
    stage, once = (sum(x.stage_bytes for x in rings if x.is_in_loop is wanted) for wanted in (True, False))
    buffer = STORE_BOX_BYTES * plan.units // kernel.plane_dim * bool(plan.boxes)
    fixed = BUFFERS * buffer + once + barrier_bytes(rings, _MOST_STAGES)
    registers = registers_needed(plan) * (plan.units + ops.WARPGROUP_UNITS)
    cubes = max(
        min(
            REGISTER_FILE // registers, limit // (fixed + (hint or 3) * stage + _RESERVED_BYTES), _MOST_CUBES
        ),
        1,
    )
    room = (limit + _RESERVED_BYTES) // cubes - _RESERVED_BYTES - fixed
    most = min(hint or _MOST_STAGES, room // stage) if stage else least
    # Several cubes on a multiprocessor hide each other's stores.
    results = sum(t.size_of(op.args[-1].ty, kernel.index_bits) for op in plan.boxes) // 4 // plan.units
    may_defer = (
        cubes == 1
        and plan.units <= 2 * ops.WARPGROUP_UNITS
        and registers_needed(plan) + results <= _CONSUMER_REGISTERS
    )
    if once and room >= most * stage + once:
        yield StageCounts(most, 2, cubes, may_defer)
    yield from (StageCounts(stages, 1, cubes, may_defer) for stages in range(most, least - 1, -1))


def registers_needed(plan: LayoutPlan) -> int:
    """For each unit, roughly."""
    held: dict[Value, int] = {}
    for op, product in plan.products.items():
        first = op
        while (earlier := getattr(first.args[2], "op", None)) in plan.products:
            first = earlier
        held[first.result] = 1 << len(product.layout.registers)
        if isinstance(layout := plan.factors[op][0], TileLayout):
            held[product.left.value] = 1 << len(layout.registers)
    return sum(held.values()) + _OTHER_REGISTERS


def barrier_bytes(rings: list[RingPlan], stages: int) -> int:
    return 2 * len(rings) * (stages + 1) * _BARRIER_BYTES


def bytes_added_later(
    kernel: Kernel, device: DeviceProperties, units: int, products: dict[Op, TileProduct]
) -> int:
    """The shared memory that the lowerings of matrices and of planes may take."""
    staged = max((4 * staging_words(each.block) for each in products.values() if each.block), default=0)
    is_emulated = target_of(device.arch).emulates_planes and not has_native_planes(kernel, device)
    return staged * units // kernel.plane_dim + (VECTOR_BYTES + 4 * units) * is_emulated
