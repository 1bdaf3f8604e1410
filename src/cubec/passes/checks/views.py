"""Refuses a chain of views that pairs an atomic with anything but a scalar of its own size.

A single `view` is held to that by its typing rule. Through another view, an atomic could be misaligned.
It also refuses a view or a tensor map of a tensor that the launch could not check.
"""

from cubec.diagnostics import CompileError, Diagnostic, diagnostic
from cubec.ir import limits, ops
from cubec.ir.core import TypingError, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.ops.memory import expect_viewable
from cubec.passes.context import Context
from cubec.types import Type


def check_views(kernel: Kernel, context: Context) -> None:
    beneath: dict[Value, dict[Type, None]] = {}
    """For each slice, the items of the memories that it was derived from, in order."""
    errors: list[Diagnostic] = []
    for op in kernel.body.all_ops():
        earlier = defining_op(op.args[0]) if isinstance(op, ops.View | ops.TensorMapOf) else None
        if earlier and isinstance(op, ops.TensorMapOf):
            errors.append(diagnostic(op.loc, "tensor_map_of cannot take a view", "give it the parameter"))
        elif earlier and op.detail is not None and op.detail != earlier.detail:
            message = f"a view along axis {earlier.detail} cannot be viewed along axis {op.detail}"
            errors.append(diagnostic(op.loc, message, "view the parameter itself"))
        elif isinstance(op, ops.Slice | ops.View):
            parent = op.args[0]
            items = beneath.get(parent, {}) | {ops.container_type(parent).item: None}
            try:
                for item in items if isinstance(op, ops.View) else ():
                    expect_viewable(item, ops.container_type(op.result).item, kernel.index_bits)
                beneath[op.result] = items
            except TypingError as error:
                errors.append(diagnostic(op.loc, f"{error.message}, even through another view", error.remedy))
    if errors:
        raise CompileError(errors[: limits.MAX_ERRORS])
