"""Arrays of atomic vectors and complex numbers. Each lane or part is an atomic item of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cubec.lang.session import Misuse, session
from cubec.lang.values.annotations import Vec
from cubec.lang.values.expr import Expr
from cubec.lang.values.memory.base import Memory, MemoryPlace, Packed, unpacked
from cubec.lang.values.memory.records import RecordMemory, stored_leaves
from cubec.lang.values.memory.subscripts import Along, Length
from cubec.lang.values.placement import recording
from cubec.lang.values.structs import Struct
from cubec.lang.values.vectors import LANE_NAMES, is_vector, vector_of


class AtomicParts(RecordMemory):
    item_type: Struct

    @property
    def _is_atomic(self) -> bool:
        return True

    @property
    def item(self) -> Any:
        struct = self.item_type
        return Vec[struct.fields[0], len(struct.fields)] if struct.form.kind is list else super().item

    dtype = item

    def _made(self, parts: Sequence[Expr]) -> Any:
        return vector_of(parts) if self.item_type.form.kind is list else self.item_type.make(iter(parts))

    def _place(self, at: Sequence[Along]) -> MemoryPlace:
        return _Parts(self, tuple(at))

    def _columns(self) -> list[Memory]:
        return [column.padded if self.is_padded else column for column in self.columns]

    def _read(self, at: Sequence[Along]) -> Any:
        parts = [column._read(at) for column in self._columns()]
        with recording() as ops:
            value = self._made(parts)
        if isinstance(value, Expr):
            session().tentative.append((value.value, ops))
        object.__setattr__(value, "_atomic_item", self._place(at))
        return value

    def _write(self, at: Sequence[Along], value: Any) -> None:
        self._place(at).access("atomic_store", value)

    def _derived(self, change: Callable[[Any], Memory]) -> Memory:
        return AtomicParts(self.item_type, [change(column) for column in self.columns])

    def _column(self, name: object) -> Memory | None:
        if isinstance(name, str) and self.item_type.form.is_complex:
            return dict(zip(("real", "imag"), self._columns(), strict=True)).get(name)
        names = dict(zip(LANE_NAMES, range(len(self.columns)), strict=False))
        place = names.get(name) if isinstance(name, str) else name
        is_lane = type(place) is int and -len(self.columns) <= place < len(self.columns)
        return self._columns()[place] if is_lane else None  # type: ignore[call-overload]

    def _packed(self, lengths: list[Length]) -> Packed:
        return _atomic_parts, self.item_type, tuple(column._packed(lengths) for column in self.columns)


def _atomic_parts(lengths: Iterator[Length], item: Struct, columns: Sequence[Packed]) -> Memory:
    return AtomicParts(item, [unpacked(column, lengths) for column in columns])


@dataclass(frozen=True, eq=False)
class _Parts(MemoryPlace):
    memory: AtomicParts

    def access(self, opcode: str, *values: object) -> Any:
        if opcode in ("atomic_cas", "atomic_swap"):
            raise Misuse(
                f"{opcode} cannot change all the parts of an item at once", "guard the item with a lock"
            )
        item, columns = self.memory.item_type, self.memory._columns()
        operands = [list(stored_leaves(list(x) if is_vector(x) else x, item)) for x in values]  # type: ignore[call-overload]
        before = [
            column._place(self.at).access(opcode, *parts)
            for column, *parts in zip(columns, *operands, strict=True)
        ]
        return None if before[0] is None else self.memory._made(before)
