"""Makes integer division cheaper where the operands' ranges allow.

A periodic subscript such as `(x - 1) % n` needs no division at all. Others often fit a `u32`.
"""

from collections.abc import Callable
from functools import partial

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.ranges import Ranges
from cubec.passes.context import Context

_Rewrite = Callable[[Term, Term], Term]


def simplify_divisions(kernel: Kernel, context: Context) -> None:
    if not any(map(_is_costly, kernel.body.all_ops())):
        return
    ranges, rewrites = Ranges(kernel, context.launch), dict[Op, _Rewrite]()

    def visit(op: Op) -> None:
        if _is_costly(op) and (rewrite := _without_division(op, ranges) or _in_u32(op, ranges)):
            rewrites[op] = rewrite

    ranges.walk(visit)
    for op, rewrite in rewrites.items():
        writer = Writer.ahead_of(op, kernel.index_bits)
        op.replace_with(rewrite(*(Term(writer, arg) for arg in op.args)).value)


def _is_costly(op: Op) -> bool:
    """An unsigned division by a literal is only a multiplication."""
    if not (isinstance(op, ops.Div | ops.Rem | ops.FloorDiv | ops.Mod) and t.is_integer(op.result.ty)):
        return False
    return t.element_of(op.result.ty).is_signed or not isinstance(op.args[1], Literal)


def _without_division(op: Op, ranges: Ranges) -> _Rewrite | None:
    """For a remainder whose quotient is one of two neighbouring numbers."""
    if not isinstance(op, ops.Rem | ops.Mod) or isinstance(op.args[1], Literal):
        return None
    relations = ranges.relations
    a, b = map(relations.form, op.args)
    if not relations.ensures(b - 1):
        return None
    for least in (1, 0, -1) if isinstance(op, ops.Mod) else (1, 0):
        if relations.proves(a - b * least) and relations.ensures(b * (least + 2) - 1 - a):
            is_known = relations.proves(b * (least + 1) - 1 - a)
            return partial(_less_multiple if is_known else _wrapped, least)
    return None


def _less_multiple(quotient: int, a: Term, b: Term) -> Term:
    return a + b if quotient < 0 else a - b if quotient else a


def _wrapped(least_quotient: int, a: Term, b: Term) -> Term:
    if least_quotient < 0:
        return (a < 0).select(a + b, a)
    a = _less_multiple(least_quotient, a, b)
    return (a < b).select(a, a - b)


def _in_u32(op: Op, ranges: Ranges) -> _Rewrite | None:
    element, relations = t.element_of(op.result.ty), ranges.relations
    is_wider = element.is_signed or t.bits_of(element, ranges.kernel.index_bits) > 32
    if not is_wider or not all(relations.fits(relations.form(arg), t.U32) for arg in op.args):
        return None
    return lambda a, b: a.cast(t.U32).apply(type(op), b.cast(t.U32)).cast(element)
