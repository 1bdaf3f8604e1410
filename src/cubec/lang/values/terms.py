"""Writes a routine on the IR's terms into the kernel that is being translated."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Op, Operand, Value
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.lang.session import session
from cubec.lang.values.expr import Expr, emit


class _BuilderWriter(Writer):
    """It has the methods that the routines use, and passes them on to the session's Builder."""

    def op(self, op: type[Op], *operands: Operand, ty: t.Type | None = None, detail: Any = None) -> Value:
        result: Expr = emit(op.opcode, *operands, type=ty, approx=detail == ops.APPROXIMATE)
        return result.value

    def store(self, memory: Value, *operands: Operand, guard: ops.Guard = ops.Guard.MODE) -> None:
        emit("store", memory, *operands)

    @contextmanager
    def if_(self, condition: Operand) -> Iterator[Any]:
        with session().builder.if_(condition):
            yield None


def on_terms(routine: Callable[..., Any], *operands: Expr) -> Any:
    """The routine gives a term, or a tuple of them."""
    writer = _BuilderWriter(Block(), session().index_bits)
    result = routine(*(Term(writer, each.value) for each in operands))
    return Expr(result.value) if isinstance(result, Term) else tuple(Expr(each.value) for each in result)
