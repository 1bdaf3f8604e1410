"""Matmul by `fma`, for any GPU and any float. Each unit sums a few 4 by 4 blocks of its cube's tile."""

from typing import Any, NamedTuple

from cubec.kernels.blocks.accumulators import sum_type
from cubec.kernels.framework.planning import Plan, ceil_div
from cubec.kernels.operations.matmul.problem import Bias, Epilogue, MatmulProblem, Results, store_run
from cubec.kernels.operations.matmul.split_k import split_k
from cubec.kernels.operations.matmul.staging import (
    Lefts,
    OperandTile,
    Rights,
    count_tiles,
    own_tile,
    splits_to_fill,
)
from cubec.lang import Buffer, Comptime, Vec, fma, index, plane_pos, shared, sync_cube, unit_pos_plane, unroll
from cubec.lang.kernels import kernel

_BLOCK = 4
_LANES_DOWN, _LANES_ACROSS = 4, 8
_SECTOR = 8
"""With this much of k in a row, loads are coalesced, and the transposing stores have no bank conflicts."""


class SimtTiling(NamedTuple):
    planes_down: int
    planes_across: int
    unit_rows: int
    unit_columns: int
    depth: int

    @property
    def rows(self) -> int:
        return self.planes_down * _LANES_DOWN * self.unit_rows

    @property
    def columns(self) -> int:
        return self.planes_across * _LANES_ACROSS * self.unit_columns

    @property
    def units(self) -> int:
        return self.planes_down * self.planes_across * _LANES_DOWN * _LANES_ACROSS


class _SimtStages(NamedTuple):
    """Two tiles in shared memory, each a row for each k."""

    tile: OperandTile
    memory: Any

    @property
    def pitch(self) -> int:
        return self.tile.lines + _BLOCK

    def put(self, stage: Any, fetched: tuple[Any, ...]) -> None:
        item, lanes = self.memory.item, len(fetched[0])
        for (line, k), vector in zip(self.tile.places(), fetched, strict=True):
            start = (stage * self.tile.depth + k) * self.pitch + line
            if self.tile.along_k:
                for lane in range(lanes):
                    self.memory[start + lane * self.pitch] = item(vector[lane])
            else:
                self.memory.view(Vec[item, lanes])[start // lanes] = item(vector)

    def get(self, stage: Any, k: int, first: Any, count: int, spacing: int) -> tuple[Any, ...]:
        """A unit's blocks of one row. `first` and `spacing` count blocks."""
        blocks = self.memory.view(Vec[self.memory.item, _BLOCK])
        start = stage * (self.tile.depth * self.pitch // _BLOCK) + first
        return tuple(blocks[start + (k * self.pitch // _BLOCK + n * spacing)] for n in range(count // _BLOCK))


def _new_stages(tile: OperandTile) -> _SimtStages:
    return _SimtStages(tile, shared(sum_type(tile.tensor.item), 2 * tile.depth * (tile.lines + _BLOCK)))


def _accumulate(sums: tuple[Any, ...], lefts: tuple[Any, ...], rights: tuple[Any, ...]) -> tuple[Any, ...]:
    factors = [right.type(left) for block in lefts for left in block for right in rights[:1]]
    return tuple(
        tuple(fma(factor, right, total) for right, total in zip(rights, row, strict=True))
        for factor, row in zip(factors, sums, strict=True)
    )


@kernel(cube_dim="units", mode="checked")
def matmul_simt(
    a: Lefts,
    b: Rights,
    out: Results,
    bias: Buffer[Bias],
    splits: index,
    steps: index,
    tiling: Comptime[SimtTiling],
    epilogue: Comptime[Epilogue],
    along_k: Comptime[tuple[bool, bool]],
    units: Comptime[int],
    a_lanes: Comptime[int],
    b_lanes: Comptime[int],
    out_lanes: Comptime[int],
) -> None:
    z, top, left = own_tile(out, tiling.rows, tiling.columns)
    batch, first_k, depth = z // splits, z % splits * steps * tiling.depth, tiling.depth
    of_a = _new_stages(OperandTile(a, batch, top, tiling.rows, depth, along_k[0], units, _SECTOR))
    of_b = _new_stages(OperandTile(b, batch, left, tiling.columns, depth, along_k[1], units, _SECTOR))
    plane, lane = plane_pos(), unit_pos_plane()
    down = plane // tiling.planes_across * tiling.unit_rows + (lane % 2 + lane // 16 * 2)
    across = plane % tiling.planes_across * (2 * tiling.unit_columns) + lane // 2 % _LANES_ACROSS

    def factors(stage: Any, k: int) -> Any:
        lefts = of_a.get(stage, k, down, tiling.unit_rows, _LANES_DOWN)
        return lefts, of_b.get(stage, k, across, tiling.unit_columns, _LANES_ACROSS)

    of_a.put(0, of_a.tile.fetch(first_k))
    of_b.put(0, of_b.tile.fetch(first_k))
    sync_cube()
    zero = Vec[sum_type(a.item), _BLOCK](0)
    sums, current = ((zero,) * (tiling.unit_columns // _BLOCK),) * tiling.unit_rows, factors(0, 0)
    for step in range(steps):
        stage, next_k = step % 2, first_k + (step + 1) * depth
        fetched = of_a.tile.fetch(next_k), of_b.tile.fetch(next_k)
        for k in unroll(range(1, depth + 1)):
            # Each row is read while the one before is used, across the barrier too.
            if k == depth:
                of_a.put(stage ^ 1, fetched[0])
                of_b.put(stage ^ 1, fetched[1])
                sync_cube()
            coming = factors(stage ^ (k == depth), k % depth)
            sums, current = _accumulate(sums, *current), coming
    for row, blocks in enumerate(sums):
        for number, block in enumerate(blocks):
            place = top + (down + row // _BLOCK * _LANES_DOWN) * _BLOCK + row % _BLOCK
            store_run(
                out, (z, place, left + (across + number * _LANES_ACROSS) * _BLOCK), block, bias, epilogue
            )


_LARGE, _SMALL = SimtTiling(2, 2, 16, 8, 8), SimtTiling(2, 2, 8, 4, 16)


def plan_simt(plan: Plan, problem: MatmulProblem) -> None:
    # The large tile takes nearly all the registers that NVIDIA allows a unit, and more than Apple does.
    has_registers = plan.properties.hardware.num_tensor_cores and problem.a.dtype.itemsize <= 4
    is_large = has_registers and count_tiles(problem, _LARGE.rows, _LARGE.columns) >= plan.processors
    tiling = _LARGE if is_large else _SMALL
    splits = splits_to_fill(plan, problem, tiling.rows, tiling.columns)
    (a, a_along_k), (b, b_along_k) = problem.operands()
    with split_k(plan, problem, splits) as partial:
        plan.launch(
            partial.kernel(matmul_simt),
            count_tiles(partial, tiling.rows, tiling.columns),
            *(a, b, partial.out, partial.bias, splits, ceil_div(problem.sizes[3], tiling.depth * splits)),
            *(tiling, partial.epilogue, (a_along_k, b_along_k), tiling.units),
            *(min(view.lanes(), _BLOCK) for view in (a, b, partial.out)),
        )
