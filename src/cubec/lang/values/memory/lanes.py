"""One lane of every item of an array of vectors, so that a store to it leaves the other lanes alone."""

from __future__ import annotations

from collections.abc import Sequence

from cubec.lang.values.expr import Expr, subscript
from cubec.lang.values.memory.base import Memory
from cubec.lang.values.memory.choices import ChosenMemory
from cubec.lang.values.memory.subscripts import Along, guarded


class ChosenLane(ChosenMemory):
    """Where each lane is an array of its own. A lane that is out of bounds stands for none of them."""

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        access = super()._access
        test = Along(self.selector), len(self.options), "the vector"
        return guarded([test], is_padded, lambda: access(opcode, at, values, is_padded))


def lane_columns(memory: Memory) -> list[Memory]:
    """There are none unless its items are vectors."""
    lanes = getattr(memory.item, "lanes", 1)
    columns = [memory._column(lane) for lane in range(lanes if lanes > 1 else 0)]
    return [column for column in columns if column is not None]


def column_of(memory: Memory, key: object) -> Memory | None:
    """As `Memory._column`, for a run-time lane of any array of vectors too."""
    column = memory._column(key)
    if column is None and isinstance(key, Expr) and (columns := lane_columns(memory)):
        column = ChosenLane(subscript(key), columns)
        return column.padded if memory.is_padded else column
    return column
