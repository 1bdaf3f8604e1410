"""An array that is one of the IR's containers: a parameter, an allocation, or a slice or a view of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cubec import types as t
from cubec.ir.core import Value
from cubec.lang.session import LanesWanted, Misuse, session
from cubec.lang.values.annotations import resolve
from cubec.lang.values.expr import Expr, assign, emit, subscript
from cubec.lang.values.memory.base import Key, Memory, MemoryPlace, Packed, unpacked
from cubec.lang.values.memory.subscripts import Along, Length, end_of_slice, is_below, plus
from cubec.lang.values.memory.views import Addressed, MemoryView, ReshapedMemory, ViewAxis
from cubec.lang.values.vectors import LANE_NAMES


class PlainMemory(Addressed):
    def __init__(self, value: Value, parent: PlainMemory | None = None, start: Length | None = None) -> None:
        """`parent` is what it is a view of, or with `start`, a slice."""
        assert isinstance(value.ty, t.Container)
        self.value, self.ty = value, value.ty
        self.rank, self.item_type, self.is_mutable = self.ty.rank, self.ty.item, self.ty.mutable
        self._parent, self._start = parent, start
        if parent is None:
            self._number = len(session().arrays)
            session().arrays.append(self)

    def _static_length(self) -> int | None:
        return int(self.ty.length) if isinstance(self.ty, t.Array) else None

    def _length(self, axis: int) -> Length:
        if isinstance(self.ty, t.Tensor):
            return emit("shape", self.value, axis)
        return int(self.ty.length) if isinstance(self.ty, t.Array) else emit("len", self.value)

    @property
    def strides(self) -> tuple[Any, ...]:
        if isinstance(self.ty, t.Tensor):
            return tuple(emit("stride", self.value, axis) for axis in range(self.rank))
        return (1,)

    def _along(self, axis: int, given: Any) -> Along:
        return (
            Along(assign(given, t.I32)) if isinstance(self.ty, t.TensorMap) else super()._along(axis, given)
        )

    def _read(self, at: Sequence[Along]) -> Any:
        return MemoryPlace(self, tuple(at)) if isinstance(self.ty, t.TensorMap) else super()._read(at)

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        is_inside = all(along.is_inside for along in at)
        if session().always_validates and not is_padded:
            for axis, along in enumerate(at):
                is_below(along, self._length(axis), self._axis_name(axis), is_padded)
            is_padded = True
        place = self.value[tuple(along.position.value for along in at)]
        result = emit(opcode, place, *values, padded=is_padded and not is_inside, inbounds=is_inside)
        return [] if result is None else [result]

    def _located(self, at: Sequence[Along]) -> tuple[Value, list[Expr]]:
        return self.value, [along.position for along in at]

    def _selected(self, key: Key) -> Memory:
        if isinstance(self.ty, t.TensorMap):
            count = sum(isinstance(part, Along) for part in key)
            raise Misuse(f"{self.ty} takes {self.rank} subscripts, not {count}", "give one for each axis")
        if isinstance(self.ty, t.Tensor) or key[0].step is not None:
            return super()._selected(key)
        ends = (
            0 if key[0].start is None else key[0].start,
            self._length(0) if key[0].stop is None else key[0].stop,
        )
        return self._slice(*(end_of_slice(end, lambda: self._length(0)) for end in ends))

    def _slice(self, start: Length, stop: Length) -> PlainMemory:
        return PlainMemory(emit("slice", self.value, subscript(start), subscript(stop)).value, self, start)

    def _flat(self) -> Any:
        return super()._flat() if isinstance(self.ty, t.Tensor | t.TensorMap) else self

    def _viewed(self, item: object) -> PlainMemory:
        ty = t.Slice(resolve(item, session().bound), self.ty.space, self.ty.mutable)
        return PlainMemory(emit("view", self.value, type=ty).value, self)

    def _column(self, name: object) -> Memory | None:
        item = self.item_type
        if not isinstance(item, t.Vector):
            return None
        lane: Any = name
        if isinstance(name, str):
            lane = {letter: at for at, letter in enumerate(LANE_NAMES[: item.lanes])}.get(name)
        elif isinstance(name, int | np.integer):
            lane = int(name) % item.lanes if -item.lanes <= name < item.lanes else None
        if lane is None or isinstance(lane, slice):
            return None
        if isinstance(self.ty, t.Tensor):
            raise LanesWanted(str(self.value.name))
        rows = ReshapedMemory(self._viewed(item.element), [self._length(0), item.lanes], fits=True)
        view = MemoryView(rows, {1: Along(subscript(lane))}, [ViewAxis(0)])
        return view.padded if self.is_padded else view

    def _roots(self) -> Iterator[Value]:
        return self._parent._roots() if self._parent is not None else iter([self.value])

    def _packed(self, lengths: list[Length]) -> Packed:
        if self._parent is None:
            return _root, self._number
        if self._start is None:
            return _view, self.item_type, self._parent._packed(lengths)
        start, whole = self._start, self._parent
        while whole._parent is not None and whole._start is not None:
            start, whole = plus(start, whole._start), whole._parent
        lengths += [start, plus(start, self._length(0))]
        return _slice, whole._packed(lengths)

    def _name(self, name: str) -> None:
        self.value.name = self.value.name or name
        super()._name(self.value.name)

    def __str__(self) -> str:
        return str(self.ty)


def _root(lengths: Iterator[Length], number: int) -> Memory:
    arrays = session().arrays
    if number >= len(arrays):
        raise Misuse("an array that a loop allocates cannot pass to its next iteration", "allocate it first")
    return arrays[number]


def _view(lengths: Iterator[Length], item: t.Type, parent: Packed) -> Memory:
    return unpacked(parent, lengths).view(item)


def _slice(lengths: Iterator[Length], parent: Packed) -> Memory:
    start, stop = next(lengths), next(lengths)
    return unpacked(parent, lengths)._slice(start, stop)  # type: ignore[no-any-return]
