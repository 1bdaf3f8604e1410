"""Computes in 32 bits what is written in 64, wherever that gives the same result.

Python kernels make an `i64` of `i - 1`. The low bits of a sum or a product do not depend on the high ones,
and they are all that is needed of a subscript that is in bounds, or of any value that is known to fit.
"""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.literals import wrap
from cubec.ir.writer import Writer
from cubec.passes.analysis.ranges import Ranges
from cubec.passes.analysis.relations import extent
from cubec.passes.context import Context
from cubec.passes.utils.linear import Linear

_MODULAR = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.And, ops.Or, ops.Xor, ops.Not, ops.Select)
_DIVISIONS = (ops.Div, ops.Rem, ops.FloorDiv, ops.Mod)
_BY_VALUE = (
    ops.Comparison,
    ops.Min,
    ops.Max,
    ops.Shr,
    ops.Cast,
    ops.ToIndex,
    ops.FaultUnless,
    ops.For,
    *_DIVISIONS,
)
_HALF = 1 << 31


def narrow(kernel: Kernel, context: Context) -> None:
    all_ops = kernel.body.all_ops()
    if not any(isinstance(op, ops.ToIndex) or any(arg.ty is t.I64 for arg in op.args) for op in all_ops):
        return
    ranges, fitting, wrapping = Ranges(kernel, context.launch), dict[Op, t.Element](), list[Op]()
    narrow_vars: dict[Value, bool] = {}

    def visit(op: Op) -> None:
        if isinstance(op, ops.ToIndex) and _may_wrap(op, ranges):
            wrapping.append(op)
        elif isinstance(op, ops.Alloc) and op.result.ty == t.Var(t.I64):
            narrow_vars[op.result] = ranges.fits(op.args[0], t.I32)
        elif isinstance(op, ops.Store | ops.Call):
            for var in filter(narrow_vars.get, op.args):
                narrow_vars[var] = isinstance(op, ops.Store) and ranges.fits(op.args[1], t.I32)
        elif not _is_cut(op, kernel.index_bits) and (element := _narrow_type(op, ranges)):
            fitting[op] = element

    ranges.walk(visit)
    narrowing = _Narrowing(kernel.index_bits)
    for var in filter(narrow_vars.get, narrow_vars):
        _narrow_var(var, kernel.index_bits)
    for op in wrapping:
        as_cast(op, kernel.index_bits)
    for op in kernel.body.all_ops():
        if op in fitting:
            narrowing.rewrite(op, fitting[op])
        elif _is_cut(op, kernel.index_bits) and _is_modular(op.args[0]):
            op.replace_with(
                narrowing.operand(op.args[0], op.result.ty, Writer.ahead_of(op, kernel.index_bits))
            )


def as_cast(op: Op, index_bits: int) -> None:
    op.replace_with(Writer.ahead_of(op, index_bits).cast(op.args[0], t.INDEX))


def _narrow_var(var: Value, index_bits: int) -> None:
    var.ty = t.Var(t.I32)
    for op in filter(None, (defining_op(var), *var.users())):
        writer = Writer.ahead_of(op, index_bits)
        if isinstance(op, ops.Load):
            op.replace_with(writer.cast(writer.load(var), t.I64))
        else:
            op.args = (*op.args[:-1], writer.cast(op.args[-1], t.I32))


def _is_cut(op: Op, index_bits: int) -> bool:
    return (
        isinstance(op, ops.Cast) and t.is_integer(op.result.ty) and t.bits_of(op.result.ty, index_bits) <= 32
    )


def _may_wrap(op: ops.ToIndex, ranges: Ranges) -> bool:
    """Whether a cast will do. A negative i32 then lies beyond the end of all but the longest containers."""
    limits = []
    for user in op.result.users():
        if isinstance(user, ops.Access) and op.result not in user.values:
            axes = [axis for axis, each in enumerate(user.subscripts) if each is op.result]
            limits += [extent(user.memory, axis) for axis in axes if user.detail is not ops.Guard.INBOUNDS]
        elif isinstance(user, ops.Lt) and user.args[1] is not op.result:
            length = defining_op(user.args[1])
            if isinstance(length, ops.Len | ops.Shape):
                limits.append(extent(length.args[0], length.detail or 0))
            else:
                limits.append(Linear(ranges.of(user.args[1]).high))
        else:
            return False
    are_short = all(ranges.relations.proves(Linear(_HALF) - limit) for limit in limits)
    return not limits or (are_short and ranges.fits(op.args[0], t.I32))


def _narrow_type(op: Op, ranges: Ranges) -> t.Element | None:
    wide = [arg for arg in op.args if arg.ty is t.I64]
    if not wide or not isinstance(op, _BY_VALUE):
        return None
    if isinstance(op, (ops.Shr, *_DIVISIONS)):
        right = ranges.relations.form(op.args[1])
        if not ranges.relations.ensures(right - 1, *[Linear(31) - right] * isinstance(op, ops.Shr)):
            return None
    for element in (t.I32,) if isinstance(op, ops.For) else (t.I32, t.U32):
        if all(ranges.fits(arg, element) for arg in wide):
            return element
    return None


def _is_modular(value: Value) -> bool:
    op = defining_op(value)
    if isinstance(op, ops.Shl):
        return value.ty is t.I64 and isinstance(op.args[1], Literal) and 0 <= op.args[1].value < 32
    return value.ty is t.I64 and isinstance(op, _MODULAR)


class _Narrowing:
    def __init__(self, index_bits: int) -> None:
        self.index_bits = index_bits
        self.narrowed: dict[Value, Value] = {}

    def rewrite(self, op: Op, element: t.Element) -> None:
        writer = Writer.ahead_of(op, self.index_bits)
        args = tuple(self.operand(arg, element, writer) if arg.ty is t.I64 else arg for arg in op.args)
        if isinstance(op, ops.For):
            op.counter.ty = element
            users, writer = (
                op.counter.users(),
                Writer(op.body, self.index_bits, op.loc, *op.body.statements()[:1]),
            )
            wide = writer.cast(op.counter, t.I64)
            for user in users:
                user.args = tuple(wide if arg is op.counter else arg for arg in user.args)
        if op.outputs and op.result.ty is t.I64:
            op.replace_with(writer.cast(writer.op(type(op), *args, ty=element), t.I64))
        else:
            op.args = args

    def operand(self, value: Value, ty: t.Type, writer: Writer) -> Value:
        """The low bits of an i64, as a type of at most 32."""
        if isinstance(value, Literal):
            return Literal(ty, wrap(value.value, t.element_of(ty), self.index_bits))
        op = defining_op(value)
        if isinstance(op, ops.Cast) and t.is_integer(op.args[0].ty):
            value = op.args[0]
        return writer.cast(self._low_bits(value) if _is_modular(value) else value, ty)

    def _low_bits(self, value: Value) -> Value:
        """Each new op follows the one that it stands for, so it serves every use."""
        pending = [value]
        while pending:
            op = defining_op(pending[-1])
            assert op is not None
            waiting = [arg for arg in op.args if _is_modular(arg) and arg not in self.narrowed]
            if waiting:
                pending += waiting
            elif (wide := pending.pop()) not in self.narrowed:
                writer = Writer.behind(op, self.index_bits)
                args = [self.operand(arg, t.I32, writer) if arg.ty is t.I64 else arg for arg in op.args]
                self.narrowed[wide] = writer.op(type(op), *args)
                self.narrowed[wide].name = wide.name
        return self.narrowed[value]
