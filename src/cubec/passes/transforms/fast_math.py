"""Applies a kernel's `fast_math` flags, as rewrites of the user's own ops.

Nothing later knows the flags. So the expansions, whose error-free steps depend on exact rounding, stay
exact, and every target fuses the same pairs.
"""

from dataclasses import replace

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.math.approximations import approximate, can_approximate
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.context import Context


def apply_fast_math(kernel: Kernel, context: Context) -> None:
    flags = kernel.settings.fast_math
    for op in kernel.body.all_ops() if flags else ():
        if op.outputs and t.lane_of(op.result.ty) in (t.F16, t.BF16, t.F32, t.F64, t.FLEX32):
            writer = Writer.ahead_of(op, kernel.index_bits)
            faster = _fused(op, writer) if "allow_contraction" in flags else None
            if "allow_reciprocal" in flags and isinstance(op, ops.Div) and isinstance(op.args[1], Literal):
                faster = Term(writer, op.args[0]) * (1 / Term(writer, op.args[1]))
            elif "reduced_precision" in flags and t.lane_of(op.result.ty) is not t.F64:
                faster = _approximated(op, writer) if faster is None else faster
            if faster is not None:
                op.replace_with(faster.value)
    drop_rewriting_flags(kernel)


def drop_rewriting_flags(kernel: Kernel) -> None:
    """So that a dump of the kernel, when it is compiled, is not rewritten again."""
    spent = ("allow_contraction", "allow_reciprocal", "reduced_precision")
    kept = tuple(flag for flag in kernel.settings.fast_math if flag not in spent)
    kernel.settings = replace(kernel.settings, fast_math=kept)


def _fused(op: Op, writer: Writer) -> Term | None:
    if isinstance(op, ops.Add | ops.Sub):
        for position, arg in enumerate(op.args):
            product = defining_op(arg)
            if isinstance(product, ops.Mul) and len(arg.uses) == 1:
                a, b, c = (Term(writer, value) for value in (*product.args, op.args[1 - position]))
                if isinstance(op, ops.Sub):
                    a, c = (-a, c) if position else (a, -c)
                return a.fma(b, c)
    return None


def _approximated(op: Op, writer: Writer) -> Term | None:
    if not can_approximate(type(op)):
        return None
    return approximate(type(op), *(Term(writer, arg) for arg in op.args))
