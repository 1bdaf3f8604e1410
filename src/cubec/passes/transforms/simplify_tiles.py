"""Puts a tiled kernel into the form that its lowering expects: sums are folded into their products."""

from cubec.ir import ops
from cubec.ir.core import Literal, Op, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.context import Context
from cubec.passes.transforms.cse import merge_common
from cubec.passes.transforms.dce import remove_dead_code
from cubec.passes.transforms.forward_vars import forward_vars


def simplify_tiles(kernel: Kernel, context: Context) -> None:
    if kernel.settings.tiled:
        forward_vars(kernel, context)
        merge_common(kernel, context)
        remove_dead_code(kernel, context)
        for op in kernel.body.all_ops():
            if isinstance(op, ops.Add):
                _accumulate(op, kernel.index_bits)


def _accumulate(add: Op, index_bits: int) -> None:
    for term, other in (add.args[::-1], add.args):
        product = defining_op(term)
        if isinstance(product, ops.TileMatmul) and product.block is add.block and len(term.uses) == 1:
            a, b, start = product.args
            if isinstance(start, Literal) and start.value == 0:
                add.replace_with(
                    Writer(add.block, index_bits, product.loc, add).op(ops.TileMatmul, a, b, other)
                )
                return product.remove()
    return None
