"""Applies the compile mode: afterwards every subscripted access says `padded` or `inbounds`."""

from typing import Literal

from cubec.ir import ops
from cubec.ir import types as t
from cubec.ir.module import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.context import Context, Mode
from cubec.passes.reports import write_fault


def guard_accesses(
    kernel: Kernel, context: Context, *, mode: Literal["given", "checked", "validate", "unchecked"] = "given"
) -> None:
    chosen = context.mode if mode == "given" else Mode(mode)
    for op in kernel.body.all_ops():
        if isinstance(op, ops.Access) and op.subscripts and op.detail is ops.Guard.MODE:
            if chosen is Mode.VALIDATE:
                _report_if_outside(op, Writer.ahead_of(op, kernel.index_bits))
            op.set_detail(ops.Guard.INBOUNDS if chosen is Mode.UNCHECKED else ops.Guard.PADDED)
        elif isinstance(op, ops.Formed) and chosen is Mode.VALIDATE:
            for span in op.spans():
                _report_if_broken(op, span, Writer.ahead_of(op, kernel.index_bits))


def _report_if_broken(op: ops.Formed, span: ops.Span, writer: Writer) -> None:
    """The op then acts at index 0, since a GPU's own fault would lose the report."""
    start, length = Term(writer, span.start), Term(writer, writer.op(ops.Len, span.memory))
    name = f"%{span.memory.name}" if span.memory.name else "memory"
    outside = length.apply(ops.SubSat, start) < span.items
    place = next(number for number, arg in enumerate(op.args) if arg is span.memory) + 1
    op.args = (*op.args[:place], outside.select(start * 0, start).value, *op.args[place + 1 :])
    with writer.if_(outside.value):
        message = (
            f"{op.opcode} is out of bounds: {span.items} items from index {{}}, but {name} has length {{}}"
        )
        write_fault(writer, "bounds", message, (span.start, length.value))


def _report_if_outside(access: ops.Access, writer: Writer) -> None:
    memory = access.memory
    name = f"%{memory.name}" if memory.name else "memory"
    for axis, index in enumerate(access.subscripts):
        if isinstance(memory.ty, t.Tensor):
            length, where = writer.op(ops.Shape, memory, detail=axis), f"axis {axis} of {name}"
        else:
            length, where = writer.op(ops.Len, memory), name
        with writer.if_(writer.op(ops.Ge, index, length)):
            message = f"{access.opcode} is out of bounds: index {{}}, but {where} has length {{}}"
            write_fault(writer, "bounds", message, (index, length))
