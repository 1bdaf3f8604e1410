"""Applies the compile mode: afterwards every subscripted access says `padded` or `inbounds`."""

from typing import Literal, TypeGuard, cast

from cubec import types as t
from cubec.diagnostics import Location
from cubec.ir import ops
from cubec.ir.core import Block, Op, Result, Value, defining_op
from cubec.ir.core import Literal as Constant
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.options import Mode
from cubec.passes.context import Context
from cubec.passes.utils.scopes import Scoped

Axis = tuple[Value, int]


def guard_accesses(
    kernel: Kernel, context: Context, *, mode: Literal["given", "checked", "validate", "unchecked"] = "given"
) -> None:
    chosen = context.options.mode if mode == "given" else Mode(mode)
    if chosen is Mode.VALIDATE:
        _BoundsTests().add_to(kernel.body)
    for op in kernel.body.all_ops():
        if _follows_the_mode(op):
            op.set_detail(ops.Guard.INBOUNDS if chosen is Mode.UNCHECKED else ops.Guard.PADDED)
        elif isinstance(op, ops.IntrinsicOp) and chosen is Mode.VALIDATE and kernel not in context.tiled:
            for span in op.spans():
                _report_if_broken(op, span, Writer.ahead_of(op, kernel.index_bits))
        elif isinstance(op, ops.FaultUnless) and op.detail[0] == "validate":
            op.set_detail(("assert", op.detail[1])) if chosen is Mode.VALIDATE else op.remove()
        elif isinstance(op, ops.CheckBounds):
            op.replace_with(_checked(op, chosen, Writer.ahead_of(op, kernel.index_bits)))


def _checked(op: ops.CheckBounds, mode: Mode, writer: Writer) -> Value:
    if mode is Mode.UNCHECKED:
        return Constant(t.BOOL, 1)
    index, length = op.args
    inside = writer.op(ops.Lt, index, length)
    if mode is Mode.VALIDATE:
        writer.emit(ops.FaultUnless, (inside, ops.as_written(index), length), detail=("bounds", op.message))
    return inside


def _report_if_broken(op: ops.IntrinsicOp, span: ops.Span, writer: Writer) -> None:
    """The op then acts at index 0, since a GPU's own fault would lose the report."""
    start, length = Term(writer, span.start), Term(writer, writer.op(ops.Len, span.memory))
    inside = length.apply(ops.SubSat, start) >= span.items
    place = next(number for number, arg in enumerate(op.args) if arg is span.memory) + 1
    op.args = (*op.args[:place], inside.select(start, 0).value, *op.args[place + 1 :])
    what = f"{span.items} items from index {{}}, but {_name(span.memory)}"
    writer.emit(ops.FaultUnless, (inside.value, span.start, length.value), detail=_fault(op, what))


def _follows_the_mode(op: Op) -> TypeGuard[ops.Access]:
    return isinstance(op, ops.Access) and bool(op.subscripts) and op.detail is ops.Guard.MODE


class _BoundsTests:
    """Unrolled code has so many accesses that it pays not to write the tests that others imply."""

    def __init__(self) -> None:
        self._lengths: Scoped[Axis, Value] = Scoped()
        self._tested: Scoped[tuple[Axis, Value], bool] = Scoped()
        self._largest_constant: Scoped[Axis, int] = Scoped()

    def add_to(self, block: Block) -> None:
        of_constants: dict[tuple[Axis, Location | None], Op] = {}
        """Tests from which control is sure to get here. A line's largest constant stands for the others."""
        for op in block.statements():
            for inner in op.blocks:
                of_constants.clear()
                with self._lengths.scope(), self._tested.scope(), self._largest_constant.scope():
                    self.add_to(inner)
            if not _follows_the_mode(op):
                continue
            for number, index in enumerate(op.subscripts):
                axis, constant = (op.memory, number), _constant(index)
                if constant is None:
                    if not self._tested.get((axis, index)):
                        self._tested[axis, index] = True
                        self._test(op, axis, index)
                elif constant.value > self._known_inside(op, axis):
                    self._largest_constant[axis] = constant.value
                    if earlier := of_constants.get((axis, op.loc)):
                        inside, _, length = earlier.args
                        cast(Result, inside).op.args = constant, length
                        earlier.args = inside, constant, length
                    else:
                        of_constants[axis, op.loc] = self._test(op, axis, constant)

    def _known_inside(self, access: ops.Access, axis: Axis) -> int:
        tested = self._largest_constant.get(axis)
        last = int(access.container.length) - 1 if isinstance(access.container, t.Array) else -1
        return last if tested is None else max(tested, last)

    def _test(self, access: ops.Access, axis: Axis, index: Value) -> Op:
        def write(op: type[Op], args: list[Value], results: list[t.Type], detail: object = None) -> Op:
            access.block.adopt([made := op.make(args, results, detail, access.loc)], access)
            return made

        (memory, number), is_tensor = axis, isinstance(access.container, t.Tensor)
        if (length := self._lengths.get(axis)) is None:
            measure, detail = (ops.Shape, number) if is_tensor else (ops.Len, None)
            length = self._lengths[axis] = write(measure, [memory], [t.INDEX], detail).result
        inside = write(ops.Lt, [index, length], [t.BOOL]).result
        what = "index {}, but " + f"axis {number} of " * is_tensor + _name(memory)
        return write(ops.FaultUnless, [inside, ops.as_written(index), length], [], _fault(access, what))


def _constant(index: Value) -> Constant | None:
    op = defining_op(index)
    known = op.args[0] if isinstance(op, ops.Const) else index
    return known if isinstance(known, Constant) else None


def _fault(op: Op, what: str) -> tuple[str, str]:
    return "bounds", f"{op.opcode} is out of bounds: {what} has length {{}}"


def _name(memory: Value) -> str:
    return f"%{memory.name}" if memory.name else "memory"
