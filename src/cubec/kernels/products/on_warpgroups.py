"""16-bit products by `wgmma`. A cube stays for many tiles: one unit loads stages, and warpgroups multiply."""

from itertools import product
from typing import Any, NamedTuple

from cubec.kernels.planning import Plan, ceil_div
from cubec.kernels.products.parts import plan_in_parts
from cubec.kernels.products.problem import Bias, Epilogue, Out, Problem, T, k_last
from cubec.kernels.warpgroups import (
    GROUP_PLANES,
    GROUP_ROWS,
    GROUP_UNITS,
    OUTLET_BYTES,
    PLANE_ROWS,
    ROW,
    ROW_BYTES,
    STEP,
    become_consumer,
    become_producer,
    for_tma,
    new_outlet,
    new_ring,
    written_by_tma,
)
from cubec.lang import (
    Buffer,
    Comptime,
    MutTensorMap,
    Swizzled,
    TensorMap,
    Vec,
    cube_count,
    cube_pos,
    cube_pos_cluster,
    f32,
    index,
    local,
    plane_elect,
    plane_pos,
    plane_uniform,
    shared,
    sync_cluster,
    sync_cube,
    tma_load,
    tma_multicast,
    u32,
    unit_pos_plane,
    unroll,
    wgmma,
    wgmma_commit,
    wgmma_fence,
    wgmma_tile,
    wgmma_wait,
)
from cubec.lang.kernels import func, kernel

_PANEL = ROW * ROW
"""The items that one `tma_load` brings: 64 lines by 64 of k, with either axis along the rows."""
_BARRIER_BYTES = 256
_MOST_STAGES = 8
_STEP_TIMES = {
    (128, 256): 0.68,
    (128, 192): 0.53,
    (128, 128): 0.4,
    (64, 256): 0.42,
    (64, 128): 0.245,
    (64, 64): 0.18,
}
"""The microseconds that each tile takes for 64 of k, on an H100 whose multiprocessors are all busy."""

Panels = Swizzled[TensorMap[T, 1, ROW, ROW]]
Pieces = Swizzled[MutTensorMap[Out, 1, PLANE_ROWS, "out_columns"]]


class Tiling(NamedTuple):
    rows: int
    columns: int
    down: int = 1
    across: int = 1
    """The cubes of a cluster lie so many down or across, and share the loads of b or of a."""
    parts: int = 1
    """Of k, each summed by another cube."""
    buffers: int = 2
    band: int = 2048
    """Cubes take the tiles of this many rows column by column, so that they share what is in the cache."""


class Shape(NamedTuple):
    """What the code depends on."""

    rows: int
    columns: int
    down: int
    across: int
    stages: int
    buffers: int
    a_along_k: bool
    b_along_k: bool


class _Leaving(NamedTuple):
    """A plane's results that are yet to be stored."""

    pieces: tuple[Any, ...]
    corner: tuple[Any, ...]
    count: Any
    turn: Any


@func
def _load(
    stage: Any, start: Any, panels: Any, corner: Any, lines: int, along_k: bool, cubes: int, barrier: Any
) -> None:
    batch, line, k = corner
    for panel in unroll(range(lines // ROW)):
        first, target = line + panel * ROW, stage.at[start + panel * _PANEL]
        source = panels[batch, first, k] if along_k else panels[batch, k, first]
        if cubes == 1:
            tma_load(target, source, barrier)
        elif cube_pos_cluster() == panel % cubes:
            tma_multicast(target, source, barrier, (1 << cubes) - 1)


def _tile(stage: Any, start: Any, k: int, along_k: bool) -> Any:
    if along_k:
        return wgmma_tile(stage.at[index(start) + k], ROW)
    return wgmma_tile(stage.at[index(start) + k * ROW], ROW, transposed=True, panel=_PANEL)


@kernel(cube_dim="units", cluster_dim="cubes", mode="unchecked")
def matmul_on_warpgroups(
    a: Panels,
    b: Panels,
    out: Pieces,
    bias: Buffer[Vec[Bias, 2]],
    tiles_down: u32,
    tiles_across: u32,
    band: u32,
    jobs: u32,
    parts: u32,
    steps: u32,
    a_batches: u32,
    b_batches: u32,
    shape: Comptime[Shape],
    epilogue: Comptime[Epilogue],
    units: Comptime[int],
    cubes: Comptime[int],
    out_columns: Comptime[int],
) -> None:
    """A job is one part of k for the tiles of one cluster; `tiles_down`, `tiles_across` and `band` count those."""
    planes, a_items, b_items = shape.rows // PLANE_ROWS, shape.rows * ROW, shape.columns * ROW
    lefts, rights = shared(a.item, shape.stages * a_items), shared(a.item, shape.stages * b_items)
    outlet, ring = new_outlet(out.item, planes, shape.buffers), new_ring(shape.stages, planes, cubes)
    sync_cluster() if cubes > 1 else sync_cube()

    def locate(job: Any) -> Any:
        z, tile = divmod(job, tiles_down * tiles_across)
        strip, within = divmod(tile, band * tiles_across)
        column, row = divmod(within, min(band, tiles_down - strip * band))
        column = tiles_across - 1 - column if strip % 2 == 1 else column
        top = ((strip * band + row) * shape.down + u32(cube_pos_cluster()) % shape.down) * shape.rows
        left = (column * shape.across + u32(cube_pos_cluster()) % shape.across) * shape.columns
        return z, top, left, z % parts * steps

    plane, turn = u32(plane_uniform(plane_pos())), u32(0)
    first_job, all_jobs = u32(cube_pos() // cubes), u32(cube_count() // cubes)
    if plane >= planes:
        if planes > GROUP_PLANES:
            become_producer()
        if plane == planes and plane_elect():
            for job in range(first_job, jobs, all_jobs):
                z, top, left, first = locate(job)
                of_a, of_b = z // parts % a_batches, z // parts % b_batches
                for step in range(steps):
                    stage, k = turn % shape.stages, (first + step) * ROW
                    barrier = ring.claim(turn, 2 * (a_items + b_items))
                    _load(
                        lefts,
                        stage * a_items,
                        a,
                        (of_a, top, k),
                        shape.rows,
                        shape.a_along_k,
                        shape.across,
                        barrier,
                    )
                    _load(
                        rights,
                        stage * b_items,
                        b,
                        (of_b, left, k),
                        shape.columns,
                        shape.b_along_k,
                        shape.down,
                        barrier,
                    )
                    turn += 1
            if cubes > 1:
                ring.close(turn)
    else:
        if planes > GROUP_PLANES:
            become_consumer()
        sums, own_panel = local(f32, shape.columns // 2), plane // GROUP_PLANES * (GROUP_ROWS * ROW)
        pieces, share = shape.columns // out_columns, out_columns // 2
        # 16-bit results wait in registers, and leave during the first steps of the next job.
        leaving = _Leaving((outlet.narrowed([f32(0)] * share),) * pieces, (u32(0),) * 3, u32(0), u32(0))

        def send_one(now: _Leaving) -> _Leaving:
            outlet.send(plane, now.turn, now.pieces[0], out[now.corner])
            corner = *now.corner[:2], now.corner[2] + out_columns
            return _Leaving((*now.pieces[1:], now.pieces[-1]), corner, now.count - 1, now.turn + 1)

        for job in range(first_job, jobs, all_jobs):
            z, top, left, _ = locate(job)
            for step in range(steps):
                stage = turn % shape.stages
                ring.wait(turn)
                wgmma_fence()
                for k in unroll(range(0, ROW, STEP)):
                    from_a = _tile(lefts, stage * a_items + own_panel, k, shape.a_along_k)
                    wgmma(sums, from_a, _tile(rights, stage * b_items, k, shape.b_along_k), k > 0 or step > 0)
                wgmma_commit()
                wgmma_wait(1)
                if step > 0:
                    ring.release(turn - 1)
                if out.item.size == 2 and leaving.count > 0:
                    leaving = send_one(leaving)
                turn += 1
            while out.item.size == 2 and leaving.count > 0:
                leaving = send_one(leaving)
            first_pair = left // 2 + u32(unit_pos_plane()) % 4
            biases = [bias.padded[first_pair + 4 * n] for n in range(shape.columns // 8 * epilogue.has_bias)]
            wgmma_wait(0)
            ring.release(turn - 1)
            results = [epilogue(sums[i], biases[i // 4][i % 2] if biases else None) for i in range(len(sums))]
            ready = tuple([outlet.narrowed(results[i : i + share]) for i in range(0, len(results), share)])
            leaving = _Leaving(ready, (z, top + plane * PLANE_ROWS, left), u32(pieces), leaving.turn)
            for _ in unroll(range(pieces * (out.item.size > 2))):
                leaving = send_one(leaving)
        if out.item.size == 2:
            for _ in unroll(range(pieces)):
                leaving = send_one(leaving)
        outlet.close()


def plan_on_warpgroups(plan: Plan, problem: Problem, tiling: Tiling | None = None) -> None:
    tiling = tiling or choose_tiling(plan, problem)
    with plan_in_parts(plan, problem, tiling.parts) as part, written_by_tma(plan, part.out) as out:
        _launch(plan, part._replace(out=out), tiling)


def _launch(plan: Plan, problem: Problem, tiling: Tiling) -> None:
    (a, a_along_k), (b, b_along_k) = k_last(problem.a), k_last(problem.b.transpose(0, 2, 1))
    (slabs, m, n, k), bias = problem.sizes, problem.bias
    if bias.size % 2 or bias.alignment < 2 * bias.dtype.itemsize:
        bias = plan.temporary((bias.size + bias.size % 2,), bias.dtype)
        plan.copy(problem.bias, bias.narrow(0, 0, problem.bias.size))
    rows, columns, down, across, parts, buffers, band = tiling
    room = plan.properties.hardware.max_shared_memory_size - _BARRIER_BYTES
    room -= rows // PLANE_ROWS * buffers * OUTLET_BYTES
    stages = min(room // ((rows + columns) * ROW_BYTES), _MOST_STAGES)
    tiles_down, tiles_across, cubes = ceil_div(m, rows * down), ceil_div(n, columns * across), down * across
    jobs = slabs * tiles_down * tiles_across
    # Fewer cubes that take as many turns leave more of the cache, and of the power, to each.
    clusters = ceil_div(jobs, ceil_div(jobs, max(plan.processors // cubes, 1)))
    plan.launch(
        problem.kernel(matmul_on_warpgroups),
        clusters * cubes,
        *(for_tma(plan, a), for_tma(plan, b), problem.out, bias),
        *(tiles_down, tiles_across, max(band // (rows * down), 1), jobs),
        *(parts, ceil_div(k, ROW * parts), a.shape[0], b.shape[0]),
        Shape(rows, columns, down, across, stages, buffers, a_along_k, b_along_k),
        problem.epilogue,
        units=(rows // GROUP_ROWS + 1) * GROUP_UNITS,
        cubes=cubes,
        out_columns=ROW_BYTES // problem.out.dtype.itemsize,
    )


def choose_tiling(plan: Plan, problem: Problem) -> Tiling:
    batches, m, n, k = problem.sizes
    # Rows that straddle cache lines cost twice the requests, so sharing them matters more.
    askew = any(max(view.strides[1:]) % ROW for view in (problem.a, problem.b))

    def microseconds(tiling: Tiling) -> float:
        rows, columns, down, across, parts = tiling[:5]
        jobs = batches * parts * ceil_div(m, rows * down) * ceil_div(n, columns * across)
        step = _STEP_TIMES[rows, columns] * (1.35 if askew and down * across == 1 else 1)
        turns = ceil_div(jobs, max(plan.processors // (down * across), 1))
        adding = 2 + 3e-6 * batches * parts * m * n if parts > 1 else 0
        return turns * (ceil_div(k, ROW * parts) * step + 0.3) + adding + (down * across > 1)

    clusters, parts = ((1, 1), (2, 1), (1, 2)), (1, 2, 3, 4, 6, 8, 16, 32, 64, 128)
    tilings = [
        Tiling(*tile, *cluster, count) for tile, cluster, count in product(_STEP_TIMES, clusters, parts)
    ]
    return min(tilings, key=microseconds)
