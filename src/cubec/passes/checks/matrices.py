"""The part of the support check that is about matrix shapes, whole planes, warpgroups and barriers."""

import math
from collections.abc import Iterator

from cubec import types as t
from cubec.diagnostics import Diagnostic, diagnostic
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.functions import Kernel
from cubec.target.device import DeviceProperties
from cubec.target.mma import MmaConfig, native_shape

_REGISTERS_BESIDE_WGMMA = 26
"""What the assembler asks for, on top of the operands."""
_MOST_LISTED = 6


def matrix_errors(kernel: Kernel, device: DeviceProperties) -> Iterator[Diagnostic]:
    all_ops = kernel.body.all_ops()
    for op in all_ops:
        if ops.is_matrix_alloc(op) and device.features.cmma:
            yield from _shape_errors(op, device)
        elif isinstance(op, ops.IntrinsicOp) and (product := op.product()):
            yield from _product_errors(op, product, device)
        elif isinstance(op, ops.IntrinsicOp):
            yield from _limit_errors(op, kernel)
    if together := [op for op in all_ops if op.whole_plane]:
        op = next((op for op in together if isinstance(op, ops.WarpgroupOp)), together[0])
        group = ops.WARPGROUP_UNITS if isinstance(op, ops.WarpgroupOp) else kernel.plane_dim
        if kernel.units % group:
            message = f"{op.opcode} takes {group} units together, but {kernel} has {kernel.units} in a cube"
            yield diagnostic(op.loc, message, f"make cube_dim a multiple of {group}")
    yield from _register_errors(kernel, all_ops)


def _shape_errors(alloc: Op, device: DeviceProperties) -> Iterator[Diagnostic]:
    matrix = ops.matrix_type(alloc.result)
    shape = native_shape(matrix, device.features.cmma)
    message = f"{device.arch} does not support {matrix}"
    if shape is None:
        elements = ", ".join(sorted({str(each.a_type) for each in device.features.cmma}))
        yield diagnostic(alloc.loc, message, f"it multiplies matrices of {elements}")
    elif matrix.rows % shape[0] or matrix.columns % shape[1]:
        yield diagnostic(alloc.loc, message, "its sides are multiples of {} and {} there".format(*shape))


def _product_errors(op: Op, product: MmaConfig, device: DeviceProperties) -> Iterator[Diagnostic]:
    listed: set[MmaConfig] = getattr(device.features, op.feature or "")
    # A manual product is one instruction; the others are made of several, or grow along n.
    fits = product in listed if isinstance(op, ops.Mma) else any(each.tiles(product) for each in listed)
    if listed and not fits:
        alike = [each for each in listed if each.a_type == product.a_type] or listed
        shown = "; ".join(sorted(map(str, alike))[:_MOST_LISTED])
        note = f"features.{op.feature} has {shown}" + "; …" * (len(alike) > _MOST_LISTED)
        yield diagnostic(op.loc, f"{device.arch} does not support {op.opcode} of {product}", note)


def _limit_errors(op: ops.IntrinsicOp, kernel: Kernel) -> Iterator[Diagnostic]:
    if limit := op.limit(math.prod(kernel.cluster_dim)):
        (given,) = op.named(limit.name)
        if isinstance(given, Literal) and given.value not in limit.allowed:
            remedy = "give a number in that range"
            if op.feature == "cube_cluster":
                remedy += ", or a larger cluster_dim"
            yield diagnostic(op.loc, f"{op.opcode} takes {limit}, not {given.value}", remedy)


def _register_errors(kernel: Kernel, all_ops: list[Op]) -> Iterator[Diagnostic]:
    start = ops.registers_at_start(kernel.units, all_ops)
    remedy = "use a shorter accumulator, fewer units, or more in every registers_raise"
    if most := kernel.settings.max_registers:
        if moving := next((op for op in all_ops if isinstance(op, ops.Reallocation)), None):
            message = f"{moving.opcode} sets the number of registers, but {kernel} has max_registers({most})"
            yield diagnostic(moving.loc, message, "leave max_registers out")
            return
        start = min(int(most), ops.registers_that_fit(kernel.units))
        remedy = "use a shorter accumulator, or " + (
            "a larger max_registers" if start == most else "fewer units"
        )
    has = f"each unit of {kernel} starts with {start}"
    for op in all_ops:
        if isinstance(op, ops.RegistersLower) and op.detail > start:
            message = f"registers_lower {op.detail} would raise them: {has}"
            yield diagnostic(op.loc, message, f"give a number up to {start}")
        elif isinstance(op, ops.Wgmma):
            needed = op.product().n // 2 + 4 * isinstance(op.args[1].ty, t.Vector) + _REGISTERS_BESIDE_WGMMA
            if needed > start:
                yield diagnostic(op.loc, f"this wgmma needs {needed} registers, but {has}", remedy)
                return
