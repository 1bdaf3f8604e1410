"""Arrays of structs. Each leaf of the struct lies in one or more columns, which are arrays of plain items."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.session import Misuse, session
from cubec.lang.values.compounds import Compound
from cubec.lang.values.expr import Expr, assign, compute, convert, describe, is_number, subscript
from cubec.lang.values.layouts import Layout
from cubec.lang.values.memory.base import Memory, Packed, unpacked
from cubec.lang.values.memory.containers import PlainMemory
from cubec.lang.values.memory.subscripts import Along, Length, guarded, quotient
from cubec.lang.values.memory.views import ReshapedMemory
from cubec.lang.values.objects import is_mutable, split, track
from cubec.lang.values.structs import Struct
from cubec.lang.values.vectors import LANE_NAMES


class RecordMemory(Memory):
    def __init__(self, item_type: Struct | t.Type, columns: Sequence[Memory]) -> None:
        """A pair may also be the two lanes of one column."""
        self.item_type, self.columns = item_type, tuple(columns)
        self.rank, self.is_mutable = columns[0].rank, columns[0].is_mutable

    def _length(self, axis: int) -> Length:
        return self.columns[0]._length(axis)

    @property
    def _is_pair(self) -> bool:
        return len(self.columns) == 1 and len(_leaves(self.item_type)) == 2

    def _shares(self, items: Sequence[Struct | t.Type]) -> list[Sequence[Memory]]:
        """The columns of each of the consecutive items that make up the whole."""
        shares, start = [], 0
        for item in items:
            stop = start
            for leaf in _leaves(item):
                stop += _size(leaf) // _size(self.columns[stop].item_type)
            shares.append(self.columns[start:stop])
            start = stop
        return shares  # type: ignore[return-value]

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        if self._is_pair:
            stored = [compute("vec", *values)] if values else []
            pairs = self.columns[0]._access(opcode, at, stored, is_padded)
            return [compute("extract", pair, lane) for pair in pairs for lane in (0, 1)]
        leaves = _leaves(self.item_type)
        inside = [Along(along.position, is_inside=True) for along in at]

        def access() -> list[Expr]:
            results = []
            for number, (leaf, columns) in enumerate(zip(leaves, self._shares(leaves), strict=True)):
                if values:
                    for column, word in zip(columns, _words(values[number], columns), strict=True):
                        column._access(opcode, inside, [word], is_padded)
                else:
                    results.append(
                        _joined([x._access(opcode, inside, [], is_padded)[0] for x in columns], leaf)
                    )
            return results

        tests = [(along, self._length(axis), self._axis_name(axis)) for axis, along in enumerate(at)]
        return guarded(tests, is_padded, access)

    def _read(self: Memory, at: Sequence[Along]) -> Any:
        loaded, item = self._access("load", at, [], self.is_padded), self.item_type
        if not isinstance(item, Struct):
            return loaded[0]
        value = item.make(iter(loaded))
        _link(value, lambda: self, at)
        return value

    def _write(self: Memory, at: Sequence[Along], value: Any) -> None:
        self._access("store", at, list(stored_leaves(value, self.item_type)), self.is_padded)

    def _derived(self, change: Callable[[Any], Memory]) -> Memory:
        return RecordMemory(self.item_type, [change(column) for column in self.columns])

    def _column(self, name: object) -> Memory | None:
        item = self.item_type
        if not isinstance(item, Struct):
            item = Struct(None, (t.lane_of(item),) * t.lanes_of(item))  # type: ignore[arg-type]
        if isinstance(name, Expr) or (place := _place_of(name, item)) is None or self._is_pair:
            return None
        if len(self.columns) < len(item.fields):
            return self.columns[0]._column(name)
        field, columns = item.fields[place], self._shares(item.fields)[place]
        column = columns[0] if columns[0].item_type == field else RecordMemory(field, columns)
        return column.padded if self.is_padded else column

    def _is_apart_or_same(self, other: Memory) -> bool:
        return isinstance(other, RecordMemory) and self.columns[0]._is_apart_or_same(other.columns[0])

    def _roots(self) -> Iterator[Value]:
        return (root for column in self.columns for root in column._roots())

    def _packed(self, lengths: list[Length]) -> Packed:
        return _records, self.item_type, tuple(column._packed(lengths) for column in self.columns)


def _records(lengths: Iterator[Length], item: Struct | t.Type, columns: Sequence[Packed]) -> Memory:
    return RecordMemory(item, [unpacked(column, lengths) for column in columns])


def array_of(param: Value, layout: Layout | None = None) -> Memory:
    """A parameter, which with a layout holds the words of structs."""
    words: Memory = PlainMemory(param)
    if layout is None:
        return words
    if layout.is_vector:
        return RecordMemory(layout.struct, [words])
    if isinstance(param.ty, t.Buffer):
        words = ReshapedMemory(words, [quotient(words._length(0), layout.words), layout.words], fits=True)
    grain, rest = _size(layout.word), [slice(None)] * (words.rank - 1)
    columns = [
        words._selected((*rest, Along(subscript(place // grain), is_inside=True)))
        for leaf, offset in zip(layout.struct.leaves(), layout.offsets, strict=True)
        for place in range(offset, offset + _size(leaf), grain)
    ]
    return RecordMemory(layout.struct, columns)


def _leaves(item: Struct | t.Type) -> list[t.Type]:
    return list(item.leaves()) if isinstance(item, Struct) else [item]


def _size(ty: Any) -> int:
    return t.size_of(ty, session().index_bits)


def _place_of(name: object, struct: Struct) -> int | None:
    count = len(struct.fields)
    if not isinstance(name, str):
        return int(name) % count if isinstance(name, int | np.integer) and -count <= name < count else None
    kind = struct.form and struct.form.kind
    names = LANE_NAMES[:count] if not kind or issubclass(kind, Compound) else struct.form.names
    listed = list(getattr(kind, "_fields", names))
    return listed.index(name) if name in listed else None


def _as_bytes(ty: t.Type) -> t.Type:
    return t.like(ty, t.U8) if t.lane_of(ty) is t.BOOL else ty


def _joined(words: Sequence[Expr], leaf: t.Type) -> Expr:
    whole = words[0] if len(words) == 1 else compute("vec", *words)
    return whole if whole.ty == leaf else convert(compute("bitcast", whole, type=_as_bytes(leaf)), leaf)


def _words(value: Expr, columns: Sequence[Memory]) -> list[Expr]:
    ty = t.with_lanes(columns[0].item_type, len(columns))  # type: ignore[arg-type]
    whole = value if value.ty == ty else compute("bitcast", convert(value, _as_bytes(value.ty)), type=ty)
    return [whole] if len(columns) == 1 else [compute("extract", whole, lane) for lane in range(len(columns))]


def stored_leaves(value: Any, item: Struct | t.Type) -> Iterator[Expr]:
    """The leaves of a value that goes into an item. As in NumPy, a plain tuple gives the fields in order."""
    if not isinstance(item, Struct):
        yield assign(item_of(value, item), item)
        return
    kind, count = item.form.kind, len(item.fields)
    if issubclass(kind, Compound) and not isinstance(value, Compound | tuple | list | np.ndarray):
        is_complex = isinstance(value, complex | np.complexfloating) and item.form.is_complex
        value = (value.real, value.imag) if is_complex else tuple(kind._parts_of(value, count))
    if kind is list and is_number(value):
        value = [value] * count
    if type(value) in (tuple, list, np.ndarray, np.void) or (kind is list and isinstance(value, Compound)):
        parts = list(value)
    elif isinstance(value, kind) and (found := split(value)):
        by_name = dict(zip(found[0].names, found[1], strict=True))
        parts = [by_name[name] for name in item.form.names] if by_name.keys() >= {*item.form.names} else []
    else:
        raise Misuse(f"{describe(value)} cannot go into an array of {item}", f"make a {item} of it")
    if len(parts) != count:
        raise Misuse(f"{len(parts)} values cannot go into the {count} fields of {item}", "give one for each")
    for part, field in zip(parts, item.fields, strict=True):
        yield from stored_leaves(part, field)


def item_of(value: Any, ty: t.Type) -> Any:
    if isinstance(ty, t.Vector) and isinstance(value, tuple | list | np.ndarray) and len(value) == ty.lanes:
        return compute("vec", *(assign(lane, ty.element) for lane in value))
    return value


def _link(value: Any, memory: Callable[[], Memory], at: Sequence[Along]) -> None:
    """As in Python, a change to an object that was read from an array is a change to that array."""
    if isinstance(value, Compound) or (found := split(value)) is None:
        return

    def column(place: int) -> Any:
        return memory()._column(place)

    if is_mutable(type(value)):
        track(value).write = lambda place, old, new: _store_part(column(place), at, old, new)
    for place, part in enumerate(found[1]):
        _link(part, partial(column, place), at)


def _store_part(column: Memory, at: Sequence[Along], old: Any, new: Any) -> Any:
    if not column.is_mutable:
        raise Misuse(
            f"this changes an item of {next(column._roots()).name or 'an array'}, which is read-only",
            "declare the array Mut, or change a copy of the item, which copy.deepcopy gives",
        )
    leaves = list(stored_leaves(new, column.item_type))
    if isinstance(old, Compound) and isinstance(new, Compound) and column._column(0) is not None:
        for lane, leaf in enumerate(leaves):  # Another unit may be storing the other lanes.
            if new.parts[lane] is not old.parts[lane]:
                column._column(lane)._write(at, leaf)  # type: ignore[union-attr]
    else:
        column._access("store", at, leaves, column.is_padded)
    if not isinstance(column.item_type, Struct):
        return leaves[0]
    stored = column.item_type.make(iter(leaves))
    _link(stored, lambda: column, at)
    return stored
