"""Fits planes and barriers to Vulkan, whose subgroups have any size and whose barriers need every unit."""

from dataclasses import replace

from cubec.ir import ops
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.subgroups import has_native_planes, involves_plane, subgroup_size
from cubec.passes.context import Context
from cubec.passes.lowering.expansions.topology import expand_topology
from cubec.passes.lowering.subgroups.convergence import converge
from cubec.passes.lowering.subgroups.emulation import EmulatedPlanes
from cubec.passes.remarks import Remark
from cubec.passes.utils.plain_loops import as_plain_loop
from cubec.target.registry import target_of


def fit_planes(kernel: Kernel, context: Context) -> None:
    """Brings every unit to each barrier, and makes a plane of several subgroups if it must."""
    device, all_ops = context.options.properties, kernel.body.all_ops()
    is_native = not target_of(device.arch).emulates_planes or has_native_planes(kernel, device)
    emulated = [] if is_native else list(filter(involves_plane, all_ops))
    for promise in [op for op in emulated if isinstance(op, ops.PlaneUniform)]:
        promise.replace_with(promise.args[0])
        emulated.remove(promise)
    masks = converge(kernel, [*emulated, *(op for op in all_ops if isinstance(op, ops.SyncCube))])
    if not emulated:
        return
    width = min(subgroup_size(kernel, device), kernel.plane_dim)
    if width < kernel.plane_dim and context.remarks is not None:
        message = f"planes of {kernel.plane_dim} units are emulated through shared memory"
        context.remarks.append(
            Remark(
                emulated[0].loc,
                message,
                f"this device's have {width}; give the kernel a plane_dim of {width}",
            )
        )
    for op in kernel.body.all_ops():
        writer = Writer.ahead_of(op, kernel.index_bits)
        if isinstance(op, ops.PlanePos | ops.UnitPosPlane):
            op.replace_with(expand_topology(op, writer, kernel).value)
        elif isinstance(op, ops.PlaneDim):
            op.replace_with(writer.literal(kernel.plane_dim, op.result.ty))
    planes = EmulatedPlanes(kernel, width)
    for op in emulated:
        writer, mask = Writer.ahead_of(op, kernel.index_bits), masks.get(op)
        planes.replace(op, writer, Term(writer, mask) if mask else None)
    kernel.settings = replace(kernel.settings, plane_dim=width)


def expand_loops(kernel: Kernel, context: Context) -> None:
    """Turns each `for` into a `loop`."""
    for op in kernel.body.all_ops():
        if isinstance(op, ops.For):
            as_plain_loop(op, kernel.index_bits)
