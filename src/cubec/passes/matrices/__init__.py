"""Turns cooperative matrices into what each platform computes with."""

from cubec.ir import ops
from cubec.ir.module import Kernel
from cubec.passes.context import Context
from cubec.passes.matrices.base import MatrixLowering
from cubec.passes.matrices.registers import InRegisters
from cubec.passes.matrices.rows import InRows
from cubec.target.arches import Platform, platform_of

_LOWERINGS: dict[Platform, type[MatrixLowering]] = {"cpu": InRows, "cuda": InRegisters}


def lower_matrices(kernel: Kernel, context: Context) -> None:
    if any(map(ops.is_matrix_alloc, kernel.body.all_ops())):
        _LOWERINGS[platform_of(context.properties.arch)](kernel, context).run()
