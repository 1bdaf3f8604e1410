"""The steps of the lowering, and the search for the most stages that fit in shared memory."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.passes.context import Context
from cubec.passes.lowering.tiles.registers.assembly import StageCounts, assemble
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.grid import depends_on_x, loop_over_cubes
from cubec.passes.lowering.tiles.registers.inference import LayoutPlan
from cubec.passes.lowering.tiles.registers.layouts import tile_of
from cubec.passes.lowering.tiles.registers.products import (
    MatmulKind,
    TileProduct,
    candidates,
    follows_product,
    plan_products,
)
from cubec.passes.lowering.tiles.registers.remarks import explain
from cubec.passes.lowering.tiles.registers.resources import barrier_bytes, bytes_added_later, stage_counts
from cubec.passes.lowering.tiles.registers.rewrites import add_in_registers, name_literal_factors, sink
from cubec.passes.lowering.tiles.registers.rings import CLUSTER, LEAST_MULTICAST_BYTES, RingPlan, plan_rings
from cubec.passes.lowering.tiles.registers.rotation import Conditions, rotate_loops
from cubec.passes.lowering.tiles.registers.slices import slice_of
from cubec.passes.lowering.tiles.registers.streams import Streams, by_copy_async, by_tma
from cubec.passes.lowering.tiles.registers.uses import (
    VIEWS,
    is_var_load,
    products_of,
)
from cubec.passes.utils.jumps import JumpRemover
from cubec.target.device import DeviceProperties

_NO_ROOM = "its stages do not fit in shared memory"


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
    multicast, cube_loop = _make_persistent(kernel, facts, streams)

    limit, needed = device.hardware.max_shared_memory_size, None
    for chosen, least, units, products in _choices(kernel, device, facts, streams):
        plan = LayoutPlan(kernel, facts, units, products, chosen, cube_loop, conditions)
        rings = (
            plan_rings(kernel.body.all_ops(), chosen, multicast, cube_loop, conditions)
            if plan.has_producer
            else []
        )
        for resources in stage_counts(kernel, plan, rings, limit, least):
            w = assemble(kernel, device, plan, rings, resources)
            needed = w.shared_bytes + barrier_bytes(rings, resources.stages)
            needed += bytes_added_later(kernel, device, units, products)
            if needed <= limit:
                explain(context, plan, w, {**obstacles, **dict.fromkeys(streams.keys() - chosen, _NO_ROOM)})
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


def _make_persistent(kernel: Kernel, facts: Facts, streams: Streams) -> tuple[set[Op], Op | None]:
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
    """The staged loads, the fewest stages, the units and the matmuls. Each takes less shared memory."""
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
