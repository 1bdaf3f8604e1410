"""Rewrites of the tiled kernel that come before its layouts are chosen."""

from __future__ import annotations

from collections.abc import Callable

from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.uses import is_var_load


def sink(kernel: Kernel, may_sink: Callable[[Op], bool]) -> None:
    """Moves ops down to the first statement that uses them. A var's load stops at a store to it."""
    for op in reversed(kernel.body.all_ops()):
        if may_sink(op):
            stores = [x for x in op.args[0].users() if isinstance(x, ops.Store)] if is_var_load(op) else []
            stops = {each for user in (*op.result.users(), *stores) for each in (user, *user.ancestors())}
            if stop := next((each for each in op.following() if each in stops), None):
                op.block.adopt([op], stop)


def name_literal_factors(kernel: Kernel) -> None:
    """Gives each literal factor of a matmul an op, since only an op's result can be given a layout."""
    for op in kernel.body.all_ops():
        if isinstance(op, ops.TileMatmul):
            writer, factors = Writer.ahead_of(op, kernel.index_bits), op.args[:2]
            named = (writer.op(ops.Const, x) if isinstance(x, Literal) else x for x in factors)
            op.args = (*named, op.args[2])


def add_in_registers(product: Op, index_bits: int) -> None:
    """Makes a matmul start from zero, and adds its old start afterwards."""
    a, b, start = product.args
    if not isinstance(start, Literal) or start.value:
        writer = Writer.ahead_of(product, index_bits)
        product.replace_with(writer.op(ops.Add, start, writer.op(ops.TileMatmul, a, b, Literal(start.ty, 0))))
