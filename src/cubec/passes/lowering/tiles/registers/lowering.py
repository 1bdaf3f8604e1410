"""The steps of the lowering, and the search for the most stages that fit in shared memory."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.subgroups import has_native_planes
from cubec.passes.context import Context
from cubec.passes.lowering.matrices.pieces import staging_words
from cubec.passes.lowering.tiles.registers.assembly import StageCounts, assemble
from cubec.passes.lowering.tiles.registers.boxes import STORE_BOX_BYTES
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES, CubeWriter
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.grid import depends_on_x, loop_over_cubes
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, tile_of
from cubec.passes.lowering.tiles.registers.products import (
    MatmulKind,
    TileProduct,
    candidates,
    follows_product,
    plan_products,
)
from cubec.passes.lowering.tiles.registers.rings import CLUSTER, LEAST_MULTICAST_BYTES, RingPlan, plan_rings
from cubec.passes.lowering.tiles.registers.rotation import Conditions, rotate_loops
from cubec.passes.lowering.tiles.registers.slices import slice_of
from cubec.passes.lowering.tiles.registers.streams import Obstacles, Streams, by_copy_async, by_tma
from cubec.passes.lowering.tiles.registers.tma_stores import BUFFERS
from cubec.passes.lowering.tiles.registers.uses import (
    VIEWS,
    add_in_registers,
    is_var_load,
    name_literal_factors,
    products_of,
    sink,
)
from cubec.passes.remarks import Remark
from cubec.passes.utils.jumps import JumpRemover
from cubec.target.device import DeviceProperties
from cubec.target.registry import target_of

_MOST_STAGES, _MOST_CUBES, _MOST_REGISTERS = 8, 4, 240
_BARRIER_BYTES = 8
_RESERVED_BYTES = 1024
"""Of shared memory, that the driver takes for each cube."""
_REGISTER_FILE = 1 << 16
_OTHER_REGISTERS = 40
"""A guess at what a unit needs besides the operands of its matmuls."""


def lower(kernel: Kernel, context: Context) -> None:
    device = context.options.properties
    has_wgmma = _prepare(kernel, device)
    facts = Facts(kernel, context.launch)
    streams, obstacles = by_tma(kernel, facts) if has_wgmma else ({}, {})
    if not streams and device.features.copy_async and kernel.settings.stages != 1:
        streams, more = by_copy_async(kernel, facts)
        obstacles = more | obstacles
    conditions: Conditions = {}
    if any(each.box for each in streams.values()):
        sink(kernel, is_var_load)
        conditions = rotate_loops(kernel, facts, streams, *plan_products(kernel, device, facts, streams))
    sink(kernel, lambda op: isinstance(op, VIEWS) or is_var_load(op) or op in streams)
    multicast, cube_loop = _own_the_grid(kernel, facts, streams)

    limit, needed = device.hardware.max_shared_memory_size, None
    for chosen, least, units, products in _choices(kernel, device, facts, streams):
        plan = LayoutPlan(kernel, facts, units, products, chosen, cube_loop, conditions)
        rings = (
            plan_rings(kernel.body.all_ops(), chosen, multicast, cube_loop, conditions)
            if plan.has_producer
            else []
        )
        for resources in _resources(kernel, plan, rings, limit, least):
            w = assemble(kernel, device, plan, rings, resources)
            needed = w.shared_bytes + _barrier_bytes(rings, resources.stages)
            needed += _bytes_added_later(kernel, device, units, products)
            if needed <= limit:
                _explain(context, plan, w, {**obstacles, **dict.fromkeys(streams.keys() - chosen, _NO_ROOM)})
                return _adopt(kernel, w, plan, rings, resources, bool(multicast))
            for op in w.top.statements():
                op.remove()
    assert needed
    by = 1 << ((needed - 1) // limit).bit_length()
    raise CompileError.at(
        w.largest_region[1],
        f"{kernel} needs {needed} bytes of shared memory for its tiles, but {device.arch} has {limit}",
        f"this tile takes {w.largest_region[0]} of them; make the tiles {by} times smaller",
    )


_NO_ROOM = "its stages do not fit in shared memory"


def _bytes_added_later(
    kernel: Kernel, device: DeviceProperties, units: int, products: dict[Op, TileProduct]
) -> int:
    """The shared memory that the lowerings of matrices and of planes may take."""
    staged = max((4 * staging_words(each.block) for each in products.values() if each.block), default=0)
    is_emulated = target_of(device.arch).emulates_planes and not has_native_planes(kernel, device)
    return staged * units // kernel.plane_dim + (VECTOR_BYTES + 4 * units) * is_emulated


def _prepare(kernel: Kernel, device: DeviceProperties) -> bool:
    """Gives whether some matmul uses `wgmma`."""
    if (plane := device.best_plane_dim) != kernel.plane_dim:
        kernel.settings = replace(kernel.settings, plane_dim=plane)
    name_literal_factors(kernel)
    matmuls = [op for op in kernel.body.all_ops() if isinstance(op, ops.TileMatmul)]
    kinds = {op: candidates(op, device, kernel.settings.units)[0].instruction for op in matmuls}
    for op, kind in kinds.items():
        # Hopper adds products of 8-bit floats with about 14 bits, which a long sum would show.
        is_coarse = kind is MatmulKind.WGMMA and tile_of(op.args[0]).element in t.BYTE_FLOATS
        if is_coarse and "reduced_precision" not in kernel.settings.fast_math:
            add_in_registers(op, kernel.index_bits)
    if has_wgmma := MatmulKind.WGMMA in kinds.values():
        JumpRemover(ops.escaping_jumps(kernel.body), "returned", kernel.index_bits).to_end_of(kernel.body)
    return has_wgmma


def _own_the_grid(kernel: Kernel, facts: Facts, streams: Streams) -> tuple[set[Op], Op | None]:
    """Gives the loads that a cluster shares, and the loop over cubes if the kernel becomes persistent."""
    if not any(each.box for each in streams.values()):
        return set(), None
    control = [op for op in slice_of(streams, facts) or () if isinstance(op, ops.Control)]
    loops = [op for op in control if isinstance(op, ops.Repetition)]
    # The hardware's scheduler is better at work whose length is in memory.
    if any(op in facts.accesses for op in slice_of(loops, facts) or ()):
        return set(), None
    multicast = set()
    # Chained matmuls load little for their work, and small ones end too soon to repay a cluster's start.
    matmuls = [op for op in kernel.body.all_ops() if isinstance(op, ops.TileMatmul)]
    gains = not any(follows_product(op.args[0]) or tile_of(op.result).shape[0] < 128 for op in matmuls)
    if gains and not any(map(depends_on_x, slice_of(control, facts) or ())):
        for load, stream in streams.items():
            is_large = stream.stage_bytes >= LEAST_MULTICAST_BYTES
            if is_large and not any(map(depends_on_x, slice_of([load], facts) or ())):
                multicast.add(load)
    if multicast and not facts.launch.has_count_multiple(0, CLUSTER):
        multicast.clear()
    for load in multicast:
        box = streams[load].box
        assert box
        halved = box._replace(bits=box.bits[: len(box.format.basis) - 1])
        streams[load] = streams[load]._replace(box=halved)
    return multicast, loop_over_cubes(kernel, CLUSTER if multicast else 1)


def _choices(
    kernel: Kernel, device: DeviceProperties, facts: Facts, streams: Streams
) -> Iterator[tuple[Streams, int, int, dict[Op, TileProduct]]]:
    """Each needs less shared memory than the one before."""
    for chosen, least in _fewer_streams(streams):
        units, products = plan_products(kernel, device, facts, chosen)
        yield chosen, least, units, products
    if any(each.instruction is MatmulKind.CMMA for each in products.values()):
        yield {}, 1, units, {op: each._replace(is_padded=False) for op, each in products.items()}
        plain = copy.deepcopy(device)
        plain.features.cmma.clear()
        yield {}, 1, *plan_products(kernel, plain, facts, {})


def _fewer_streams(streams: Streams) -> Iterator[tuple[Streams, int]]:
    """Each with the fewest stages that are worth having."""
    factors = {load: each for load, each in streams.items() if products_of(load.result)}
    by_producer = any(each.box for each in streams.values())
    if len(factors) < len(streams):
        yield streams, 2
    if factors:
        yield factors, 1 if by_producer else 2
    yield {}, 1


def _barrier_bytes(rings: list[RingPlan], stages: int) -> int:
    return 2 * len(rings) * (stages + 1) * _BARRIER_BYTES


def _resources(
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
    fixed = BUFFERS * buffer + once + _barrier_bytes(rings, _MOST_STAGES)
    registers = _registers(plan) * (plan.units + ops.WARPGROUP_UNITS)
    cubes = max(
        min(
            _REGISTER_FILE // registers, limit // (fixed + (hint or 3) * stage + _RESERVED_BYTES), _MOST_CUBES
        ),
        1,
    )
    room = (limit + _RESERVED_BYTES) // cubes - _RESERVED_BYTES - fixed
    most = min(hint or _MOST_STAGES, room // stage) if stage else least
    # Several cubes on a multiprocessor hide each other's stores.
    results = sum(t.size_of(op.args[-1].ty, kernel.index_bits) for op in plan.boxes) // 4 // plan.units
    may_defer = (
        cubes == 1 and plan.units <= 2 * ops.WARPGROUP_UNITS and _registers(plan) + results <= _MOST_REGISTERS
    )
    if once and room >= most * stage + once:
        yield StageCounts(most, 2, cubes, may_defer)
    yield from (StageCounts(stages, 1, cubes, may_defer) for stages in range(most, least - 1, -1))


def _registers(plan: LayoutPlan) -> int:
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


def _explain(context: Context, plan: LayoutPlan, w: CubeWriter, obstacles: Obstacles) -> None:
    if context.remarks is None:
        return
    for op, why in obstacles.items():
        how = "by TMA" if op in plan.streams else "ahead of its use"
        context.remarks.append(Remark(op.loc, f"this tile is not loaded {how}", why))
    for op, product in plan.products.items():
        if product.instruction is MatmulKind.FMA and (advice := _why_fma(op, context.options.properties)):
            context.remarks.append(Remark(op.loc, "this matmul does not use the tensor cores", advice))
    if plan.products and (needed := _registers(plan)) > (most := min(_REGISTER_FILE // plan.units, 255)):
        message = f"this matmul spills: each unit needs about {needed} registers, and has {most}"
        context.remarks.append(Remark(next(iter(plan.products)).loc, message, "make the tiles smaller"))
    context.remarks.extend(w.remarks)


def _why_fma(product: Op, device: DeviceProperties) -> str:
    element = tile_of(product.args[0]).element
    if block := candidates(product, device, None)[0].block:
        return f"its factors would not fit in shared memory as {block.a_type}; make the tiles 2 times smaller"
    if target_of(device.arch).emulates_planes:
        shapes = sorted(str(x) for x in device.features.cooperative_matrices if x.cd_type is t.F32)
        return f"the driver multiplies only {', '.join(shapes)}" if shapes else ""
    if not device.features.mma:
        return "they need sides of at least 8" if element.is_float and device.features.cmma else ""
    if any(each.a_type is element for each in device.features.mma):
        return "they need sides of at least 16, and 32 along k for bytes"
    return f"they do not take {element}; cast to a 16-bit float or to tf32"


def _adopt(
    kernel: Kernel,
    w: CubeWriter,
    plan: LayoutPlan,
    rings: list[RingPlan],
    resources: StageCounts,
    is_clustered: bool,
) -> None:
    for op in kernel.body.statements():
        op.remove()
    kernel.body.adopt(w.top.statements())
    units = plan.units + ops.WARPGROUP_UNITS * bool(rings)
    kernel.settings = replace(
        kernel.settings,
        cube_dim=(units,),
        cluster_dim=(CLUSTER,) if is_clustered else None,
        persistent=resources.cubes if plan.cube_loop else None,
        max_registers=ops.registers_that_fit(units * resources.cubes) if resources.cubes > 1 else None,
    )
