"""Chooses a matmul's tile, and how many ranges of k it is split into, by an estimate of its time."""

from itertools import product
from typing import Any

import numpy as np

from cubec.kernels.blocks.tiles import Multiplier
from cubec.kernels.framework.planning import Plan, ceil_div
from cubec.kernels.operations.matmul.kernels import MatmulTile

Times = dict[MatmulTile, float]
"""The microseconds that a multiprocessor or a core takes for each tile, when all the others are busy too."""

_SPLITS = (1, 2, 3, 4, 6, 8, 16, 32, 64, 128)
_START, _ADDING, _ADDING_EACH = 0.3, 2.0, 3e-6

# For 16-bit operands. The figures are an H100's; on other GPUs only their proportions matter.
_WGMMA = {
    MatmulTile(128, 256, 64): 0.68,
    MatmulTile(128, 192, 64): 0.54,
    MatmulTile(128, 128, 64): 0.4,
    MatmulTile(64, 128, 64): 0.245,
    MatmulTile(64, 64, 64): 0.18,
    MatmulTile(32, 128, 128): 0.42,
    MatmulTile(16, 128, 128): 0.4,
}
_MMA = {MatmulTile(128, 128, 32): 0.33, MatmulTile(64, 64, 64): 0.26, MatmulTile(16, 64, 64): 0.16}
_LARGE_MMA = {MatmulTile(256, 128, 64): 1.15}
_WIDE_MMA = {MatmulTile(128, 64, 16): 0.6, MatmulTile(32, 32, 32): 0.25}
_FMA = {MatmulTile(128, 128, 16): 1.6, MatmulTile(64, 64, 16): 0.5, MatmulTile(16, 64, 32): 0.4}
_MATRICES = {MatmulTile(64, 64, 32): 1.0, MatmulTile(32, 32, 32): 0.35, MatmulTile(8, 64, 32): 0.3}
_INT4_WGMMA = {
    MatmulTile(256, 128, 128): 1.45,
    MatmulTile(128, 128, 128): 0.92,
    MatmulTile(64, 128, 128): 0.66,
    MatmulTile(32, 128, 512): 1.8,
    MatmulTile(16, 128, 256): 0.82,
    MatmulTile(8, 128, 512): 1.5,
}
_REDUCING = 16
"""The elements that could be read while a line is summed."""
_CPU_FMAS, _CPU_COPIES, _GPU_READS = 5e4, 4e3, 1.6e4
"""In a microsecond."""


def step_times(plan: Plan, kind: Multiplier, dtype: np.dtype[Any]) -> Times:
    if kind is Multiplier.CPU:
        tiles = [MatmulTile(rows, columns, 128) for rows, columns in product((4, 16, 64, 256), (16, 64, 256))]
        # With few rows the time goes into packing b, whose tile should then stay in the first-level cache.
        tiles += [MatmulTile(rows, 32, 64) for rows in (4, 8, 16)]
        return {
            x: x.depth * (x.rows * x.columns / _CPU_FMAS + (x.rows + x.columns) / _CPU_COPIES) for x in tiles
        }
    if kind is Multiplier.MATRICES:
        return _MATRICES
    if kind is Multiplier.FMA:
        return {size: time for size, time in _FMA.items() if dtype.itemsize <= 4 or size.rows <= 64}
    if dtype.itemsize == 8:
        return _WIDE_MMA
    has_room = plan.properties.hardware.max_shared_memory_size >= 160 << 10
    times = _WGMMA if kind is Multiplier.WGMMA else _MMA | (_LARGE_MMA if has_room else {})
    if dtype.itemsize > 1:
        return times
    if kind is Multiplier.WGMMA and dtype.kind != "i":
        # Each step's sum of 8-bit floats is added in `f32`, which takes twice the registers, and a wait.
        times = {x._replace(depth=128): 128 / x.depth * time for x, time in times.items() if x.columns <= 128}
    return {size._replace(depth=2 * size.depth): time for size, time in times.items()}


def int4_times(plan: Plan, kind: Multiplier, group: int) -> Times:
    if kind is Multiplier.WGMMA:
        return {
            x._replace(depth=max(x.depth, group)): max(group / x.depth, 1) * time
            for x, time in _INT4_WGMMA.items()
        }
    times = step_times(plan, kind, np.dtype(np.float32))
    room = plan.properties.hardware.max_shared_memory_size * 7 // 8
    scaled = {size._replace(depth=group): time * group / size.depth for size, time in times.items()}
    item = 2 if kind is Multiplier.MMA else 4
    fitting = {x: time for x, time in scaled.items() if (x.rows + x.columns) * group * item <= room}
    return scaled if plan.is_cpu else fitting or {MatmulTile(8, 16, group): 1.0}


def vector_times(plan: Plan, is_row: bool, is_along_k: bool) -> Times:
    """For a matrix-vector product, whose tile is long in the direction that the matrix lies in."""
    sides = [(16, 512), (32, 64)] if plan.is_cpu else [(8, 1024), (8, 256)]
    rate = _CPU_COPIES if plan.is_cpu else _GPU_READS
    return {
        MatmulTile(*((1, lines) if is_row else (lines, 1)), depth): lines
        * (depth + _REDUCING * is_along_k)
        / rate
        for lines, depth in (sides if is_along_k else [(2048, 16), (256, 32)])
    }


def choose_tiling(plan: Plan, times: Times, batches: int, m: int, n: int, k: int) -> tuple[MatmulTile, int]:
    def microseconds(tiling: tuple[MatmulTile, int]) -> float:
        size, splits = tiling
        cubes = batches * splits * ceil_div(m, size.rows) * ceil_div(n, size.columns)
        each = ceil_div(k, size.depth * splits) * times[size] + _START
        adding = _ADDING + _ADDING_EACH * batches * splits * m * n if splits > 1 else 0
        # With `fma`, a multiprocessor needs two cubes to stay busy.
        return (
            max(ceil_div(cubes, plan.processors), 1.7 if times.keys() <= _FMA.keys() else 1) * each + adding
        )

    return min(product(times, _SPLITS), key=microseconds)
