"""Uses of each matrix and asynchronous op, on any type, for the tests that walk all the ops.

A use names `%memory`, a mutable buffer of that type, `%map`, a mutable tensor map of it, and an index `%at`.
"""

import re
from string import Template

from cubec import types as t

_OPERANDS = {
    "a": "%v.a: matrix<$T, 16, 32, a> = alloc",
    "b": "%v.b: matrix<$T, 32, 8, b> = alloc",
    "acc": "%v.acc: matrix<$T, 16, 8, acc> = alloc",
    "sums": "%v.sums: matrix<$Sum, 16, 8, acc> = alloc",
    "item": "%v.item = load %memory[%at]",
    "left": "%v.left: vec<$T, $in_16_bytes> = splat %v.item",
    "right": "%v.right: vec<$T, $in_8_bytes> = splat %v.item",
    "addend": "%v.addend: vec<$Sum, 4> = splat 1",
    "scale": "%v.scale: ue8m0 = cast %at",
    "shared": "%v.shared: shared<$T, $in_512_bytes> = alloc",
    "barrier": "%v.barrier: shared<barrier, 2> = alloc",
    "token": "%v.token = barrier_arrive %v.barrier[1]",
    "pipeline": "%v.pipeline = pipeline_new",
    "tile": "%v.tile: tile<$T, $in_32_bytes> = wgmma_tile %v.shared[0], 0",
    "local": "%v.local: local<$Sum, 8> = alloc",
}
_USES = {
    "matrix_fill": "matrix_fill %v.acc, %v.item",
    "matrix_load": "matrix_load %v.a, %memory[%at], 1, %at padded",
    "matrix_store": "matrix_store %v.acc, %memory[%at], 8, 1",
    "matrix_mma": "matrix_mma %v.sums, %v.a, %v.b, %v.sums",
    "matrix_cast": "matrix_cast %v.acc, %v.sums",
    "mma": "%r = mma %v.left, %v.right, %v.addend",
    "mma_scaled": "%r = mma_scaled %v.left, %v.right, %v.addend, %v.scale, %v.scale",
    "ldmatrix": "%r: vec<$T, $in_16_bytes> = ldmatrix %v.shared[%at]",
    "ldmatrix_transposed": "%r: vec<$T, $in_8_bytes> = ldmatrix_transposed %v.shared[%at]",
    "stmatrix": "stmatrix %v.shared[%at], %v.right",
    "stmatrix_transposed": "stmatrix_transposed %v.shared[%at], %v.left",
    "barrier_init": "barrier_init %v.barrier[%at], 128",
    "barrier_arrive": "%v.made = barrier_arrive %v.barrier[%at]",
    "barrier_arrive_expect": "%v.made = barrier_arrive_expect %v.barrier[%at], 256",
    "barrier_arrive_at": "barrier_arrive_at %v.barrier[%at], 0",
    "barrier_wait": "barrier_wait %v.barrier[1], %v.token",
    "barrier_wait_parity": "barrier_wait_parity %v.barrier[%at], 1",
    "pipeline_new": "pipeline_new",
    "copy_async": "copy_async %v.pipeline, %v.shared[%at], %memory[%at]",
    "pipeline_commit": "pipeline_commit %v.pipeline",
    "pipeline_wait": "pipeline_wait %v.pipeline, 1",
    "pipeline_arrive": "pipeline_arrive %v.pipeline, %v.barrier[%at]",
    "tma_load": "tma_load %v.shared[0], %map[-1, 0], %v.barrier[%at]",
    "tma_multicast": "tma_multicast %v.shared[0], %map[1, 0], %v.barrier[%at], 1",
    "tma_store": "tma_store %map[1, 0], %v.shared[0]",
    "tma_commit": "tma_commit",
    "tma_wait": "tma_wait 0",
    "fence_async": "fence_async",
    "wgmma_tile": "%v.made: tile<$T, $in_32_bytes> = wgmma_tile %v.shared[%at], 0",
    "wgmma": "wgmma %v.local, %v.left, %v.tile, true",
    "sync_warpgroups": "sync_warpgroups 1",
    "wgmma_fence": "wgmma_fence",
    "wgmma_commit": "wgmma_commit",
    "wgmma_wait": "wgmma_wait 1",
    "registers_lower": "registers_lower 40",
    "registers_raise": "registers_raise 232",
}
_SUMS = {t.F64: t.F64, t.I8: t.I32, t.U8: t.I32}


def map_of(ty):
    return f"mut tensor_map<{ty}, 8, {32 // t.size_of(ty, 32)}>"


def use_of(opcode, ty):
    """One line that makes the operands and ends in the op. The parser decides whether it is well typed."""
    lanes = {f"in_{size}_bytes": size // t.size_of(ty, 32) for size in (8, 16, 32, 512)}
    statements = dict.fromkeys(_with_operands(_USES[opcode]))
    return Template("; ".join(statements)).substitute(T=ty, Sum=_SUMS.get(ty, t.F32), **lanes)


def _with_operands(statement):
    for name in re.findall(r"%v\.(\w+)", statement.rpartition(" = ")[2]):
        yield from _with_operands(_OPERANDS[name])
    yield statement
