"""Keeps tiles to `tiled` kernels, and the ops of units and planes to the others."""

from collections.abc import Iterator

from cubec import types as t
from cubec.diagnostics import Diagnostic, diagnostic
from cubec.ir import ops
from cubec.ir.core import Effect, Op
from cubec.ir.functions import Function, Kernel

_OF_UNITS = (
    *(ops.PlaneOp, ops.SyncCube, ops.SyncPlane, ops.SyncCluster, ops.PlaneUniform),
    *(ops.IntrinsicOp, ops.TensorMapOf, ops.InlinePtx, ops.RequestedCubes),
)


def has_tiles(op: Op) -> bool:
    return any(isinstance(value.ty, t.Tile) for value in (*op.args, *op.outputs))


def tile_errors(kernel: Kernel) -> Iterator[Diagnostic]:
    if not kernel.settings.tiled:
        if op := next(filter(has_tiles, kernel.body.all_ops()), None):
            remedy = "mark it @tile.kernel in Python, or tiled in place of its cube_dim"
            yield diagnostic(op.loc, f"{kernel} is a kernel of units, which cannot use tiles", remedy)
        return
    for op in kernel.body.all_ops():
        if what := _of_units(op):
            remedy = "it is one program for each cube: use cube_pos and tiles, or write a kernel of units"
            yield diagnostic(op.loc, f"a tiled kernel has no {what}", remedy)
        elif isinstance(op, ops.Call):
            yield from _mapping_errors(op.detail)


def _of_units(op: Op) -> str:
    if isinstance(op, ops.Alloc) and (op.container.space is t.Space.SHARED or ops.is_matrix_alloc(op)):
        return str(op.container)
    is_position = isinstance(op, ops.Topology) and op.flat not in (ops.CubePos, ops.CubeCount)
    return op.opcode if is_position or isinstance(op, _OF_UNITS) else ""


def _mapping_errors(func: Function) -> Iterator[Diagnostic]:
    for op in func.body.all_ops():
        is_own = isinstance(op, ops.Access) and op.container.space is t.Space.LOCAL
        is_allowed = is_own or isinstance(op, ops.Control | ops.FaultUnless | ops.Assert | ops.CheckBounds)
        if _of_units(op) or has_tiles(op) or (op.effect is Effect.ACTS and not is_allowed):
            message = f"{op.opcode} cannot be part of a func that is mapped over tiles"
            yield diagnostic(op.loc, message, "such a func computes scalars from scalars, and does no more")
        elif isinstance(op, ops.Call):
            yield from _mapping_errors(op.detail)
