"""Turns cooperative matrices into what each target computes with."""

from cubec.ir import ops
from cubec.ir.functions import Kernel
from cubec.passes.context import Context


def lower_matrices(kernel: Kernel, context: Context) -> None:
    if any(map(ops.is_matrix_alloc, kernel.body.all_ops())):
        options = context.options
        options.target.matrices.chosen_for(kernel, options.properties)(kernel, context).run()
