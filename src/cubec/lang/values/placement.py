"""Puts ops elsewhere than at the end of the open block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cubec import types as t
from cubec.ir.core import Op, Value, defining_op
from cubec.lang.session import session


@contextmanager
def recording() -> Iterator[list[Op]]:
    """Gives a list, which afterwards holds the statements that were written meanwhile."""
    block, written = next(reversed(session().builder._open)), list[Op]()
    before = block.last
    yield written
    op = before.next_op if before else block.first
    while op:
        written.append(op)
        op = op.next_op


def mark() -> Op:
    """A statement that stands for the current place. It does nothing, and is tidied away."""
    builder = session().builder
    op = defining_op(builder.declare(t.BOOL, depth=builder.depth))
    assert op
    return op


@contextmanager
def copying() -> Iterator[None]:
    """Around a copy of an array, whose reads count as coming before its own stores."""
    session().copy_start = mark()
    try:
        yield
    finally:
        session().copy_start = None


def move_out(ops: list[Op], depth: int) -> None:
    """To the open block at that depth, just before whatever is still open in there."""
    blocks = list(session().builder._open)
    blocks[depth - 1].adopt(ops, blocks[depth - 1].last if depth < len(blocks) else None)


def is_visible(value: Value, depth: int) -> bool:
    """In the open block at that depth."""
    op = defining_op(value)
    block = op.block if op else getattr(value, "block", None)
    return block is None or block in list(session().builder._open)[:depth]
