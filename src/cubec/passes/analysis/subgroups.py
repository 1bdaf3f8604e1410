"""How a kernel's planes lie on the hardware's subgroups, on a target where the two may differ in size."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.target.device import DeviceProperties

VOTE = t.Array(t.Space.SHARED, t.Atomic(t.U32), 1)
"""Through it a cube learns whether any of its units goes on with a loop."""


def involves_plane(op: Op) -> bool:
    """Whether it depends on which other units of its plane are there."""
    is_matrix = isinstance(op, ops.MatrixOp) or ops.is_matrix_alloc(op)
    return is_matrix or isinstance(op, ops.PlaneOp | ops.SyncPlane)


def subgroup_size(kernel: Kernel, device: DeviceProperties) -> int:
    """The nearest to the kernel's planes that the device has."""
    if "subgroups" not in device.features.vulkan:
        return 1
    return min(max(kernel.plane_dim, device.hardware.plane_size_min), device.hardware.plane_size_max)


def has_native_planes(kernel: Kernel, device: DeviceProperties) -> bool:
    """Whether a plane fits in a subgroup, whose active units are then the plane's."""
    has_all = {"subgroups", "maximal_reconvergence"} <= device.features.vulkan
    return has_all and kernel.plane_dim <= subgroup_size(kernel, device)


def exchange_array(kernel: Kernel) -> t.Array:
    """Through it the subgroups of a plane pass values."""
    return t.Array(t.Space.SHARED, t.U32, kernel.units)


def arrays_for_emulation(kernel: Kernel, device: DeviceProperties) -> list[t.Array]:
    """The most that `fit-planes` adds, however the kernel is optimised."""
    all_ops = kernel.body.all_ops()
    if any(map(involves_plane, all_ops)) and not has_native_planes(kernel, device):
        return [VOTE, *[exchange_array(kernel)] * (kernel.plane_dim > subgroup_size(kernel, device))]
    kinds = ops.Return, ops.SyncCube, ops.Repetition
    return [VOTE] * all(any(isinstance(op, kind) for op in all_ops) for kind in kinds)
