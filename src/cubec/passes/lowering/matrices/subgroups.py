"""Vulkan: the pieces of a matrix are the driver's cooperative matrices, if some suit the kernel."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Parameter, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.passes.analysis.multiples import power_of_two_dividing
from cubec.passes.analysis.subgroups import has_native_planes
from cubec.passes.lowering.matrices.base import MatrixLowering
from cubec.passes.lowering.matrices.local_arrays import InLocalArrays
from cubec.passes.lowering.matrices.pieces import InPieces, all_of, known, piece_shape
from cubec.target.device import DeviceProperties
from cubec.target.mma import MmaConfig

_ALIGNMENT = 16
"""Of the start and the stride of a load or a store, in bytes."""


def _blocks(device: DeviceProperties) -> list[MmaConfig]:
    """Those that sum in f32, the largest first."""
    features = device.features
    usable = {"cooperative_matrix", "float16", "subgroups", "maximal_reconvergence"} <= features.vulkan
    blocks = [each for each in features.cooperative_matrices if usable and each[:3] == (t.F16, t.F16, t.F32)]
    return sorted(blocks, key=lambda each: (each.m * each.n * each.k, each.m, each.n), reverse=True)


def _suits(block: MmaConfig, op: Op) -> bool:
    if isinstance(op, ops.MatrixMma):
        return ops.matrix_type(op.args[1]).item is t.F16
    if isinstance(op, ops.MatrixCast):
        return block.n == block.k
    if not ops.is_matrix_alloc(op):
        return True
    ty = ops.matrix_type(op.result)
    rows, columns = piece_shape(block, ty)
    return ty.rows % rows == 0 and ty.columns % columns == 0


def _block_for_all(kernel: Kernel, device: DeviceProperties) -> MmaConfig | None:
    """The driver's shapes hold for its largest subgroups."""
    if kernel.plane_dim != device.hardware.plane_size_max or not has_native_planes(kernel, device):
        return None
    all_ops = kernel.body.all_ops()
    return next((block for block in _blocks(device) if all(_suits(block, op) for op in all_ops)), None)


class InSubgroups(InPieces):
    @classmethod
    def chosen_for(cls, kernel: Kernel, device: DeviceProperties) -> type[MatrixLowering]:
        return cls if _block_for_all(kernel, device) else InLocalArrays

    @classmethod
    def block_for(cls, whole: MmaConfig, device: DeviceProperties) -> MmaConfig | None:
        blocks = _blocks(device) if device.features.cmma and device.hardware.plane_size_max <= 64 else []
        # One shape for every matmul of a kernel, since its matrices must all have pieces of one shape.
        return next((block for block in blocks[:1] if block.tiles(whole)), None)

    @classmethod
    def block_of(cls, kernel: Kernel, device: DeviceProperties) -> MmaConfig:
        block = _block_for_all(kernel, device)
        assert block
        return block

    def held_as(self, matrix: t.Matrix) -> t.Element:
        return t.F32 if matrix.use is t.Word.ACC else t.F16

    def fits(self, op: ops.MatrixAccess) -> Term | bool:
        """Whether it is in bounds, and is whole rows or columns that start at multiples of 16 bytes."""
        matrix, launch, memory = ops.matrix_type(op.args[0]), self.context.launch, op.memory
        while isinstance(view := defining_op(memory), ops.View) and view.detail is None:
            memory = view.args[0]
        if isinstance(memory, Parameter):
            is_aligned = launch.has_unit_stride(memory, len(op.subscripts) - 1) and launch.is_aligned(
                memory, _ALIGNMENT
            )
        else:
            is_aligned = (
                isinstance(defining_op(memory), ops.Alloc)
                and ops.container_type(memory).space is t.Space.SHARED
            )
        if not is_aligned or self.kernel.index_bits > 32:
            return False
        steps, piece = self.steps(op), self.piece_type(op.args[0])
        order = -1 if known(steps[0]) == 1 else 1
        (outer, inner), (lines, width) = steps[::order], (matrix.rows, matrix.columns)[::order]
        if op.steps and known(inner) != 1:
            return False
        items, least = 8 * _ALIGNMENT // matrix.item.bits, (piece.rows, piece.columns)[::order][1]
        start, apart = self.term(op.subscripts[-1]), known(outer)
        return all_of(
            power_of_two_dividing(start.value) >= items or (start % items).eq(0),
            (outer % items).eq(0) & (outer >= least)
            if apart is None
            else apart % items == 0 and apart >= least,
            self.is_inside(op, outer, lines, width),
        )
