"""Puts a tiled kernel into the form that its lowering expects.

A matrix-vector product becomes a reduction, and a sum is folded into the matmul that it adds to.
"""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.context import Context
from cubec.passes.transforms.cse import merge_common
from cubec.passes.transforms.dce import remove_dead_code
from cubec.passes.transforms.forward_vars import forward_vars


def simplify_tiles(kernel: Kernel, context: Context) -> None:
    if kernel.settings.tiled:
        forward_vars(kernel, context)
        _remove_overwritten_stores(kernel)
        merge_common(kernel, context)
        remove_dead_code(kernel, context)
        for op in kernel.body.all_ops():
            if isinstance(op, ops.TileMatmul):
                _reduce_if_vector(op, kernel.index_bits)
        for op in kernel.body.all_ops():
            if isinstance(op, ops.Add):
                _accumulate(op, kernel.index_bits)


def _remove_overwritten_stores(kernel: Kernel) -> None:
    """Otherwise the first of two `acc += a @ b` would be waited for, and copied to the var."""
    for store in kernel.body.all_ops():
        if isinstance(store, ops.Store) and isinstance(store.container, t.Var):
            later = store.next_op
            while later and not (later.blocks or isinstance(later, ops.Jump) or store.memory in later.args):
                later = later.next_op
            if isinstance(later, ops.Store) and later.memory is store.memory:
                store.remove()


def _reduce_if_vector(product: Op, index_bits: int) -> None:
    """Each element of the matrix is used once, so staging it would only cost time."""
    (a, b, start), ty = product.args, product.result.ty
    assert isinstance(ty, t.Tile) and isinstance(a.ty, t.Tile)
    if 1 not in ty.shape:
        return
    writer, depth = Writer.ahead_of(product, index_bits), a.ty.shape[1]
    vector, matrix, axis = (a, b, 0) if ty.shape[0] == 1 else (b, a, 1)
    vector, matrix = (writer.cast(x, t.like(x.ty, ty.element)) for x in (vector, matrix))
    vector = writer.op(ops.TileReshape, vector, ty=t.Tile(ty.element, (1, depth) if axis else (depth, 1)))
    terms = writer.op(ops.Mul, writer.op(ops.TileBroadcast, vector, ty=matrix.ty), matrix)
    total = writer.op(ops.TileReshape, writer.op(ops.TileSum, terms, detail=axis), ty=ty)
    product.replace_with(total if _is_zero(start) else writer.op(ops.Add, start, total))


def _is_zero(value: Value) -> bool:
    return isinstance(value, Literal) and value.value == 0


def _accumulate(add: Op, index_bits: int) -> None:
    for term, other in (add.args[::-1], add.args):
        product = defining_op(term)
        if isinstance(product, ops.TileMatmul) and product.block is add.block and len(term.uses) == 1:
            a, b, start = product.args
            if _is_zero(start):
                add.replace_with(
                    Writer(add.block, index_bits, product.loc, add).op(ops.TileMatmul, a, b, other)
                )
                return product.remove()
    return None
