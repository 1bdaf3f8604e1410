"""Views: part of an array, its axes in another order, or its items in rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cubec.ir.core import Value
from cubec.lang.session import Misuse
from cubec.lang.values.expr import Expr, subscript
from cubec.lang.values.memory.base import Key, Memory, Packed, unpacked
from cubec.lang.values.memory.subscripts import (
    Along,
    Length,
    Run,
    guarded,
    is_below,
    is_static,
    least,
    plus,
    product,
    run_of,
    times,
)


class ViewAxis(NamedTuple):
    parent: int
    run: Run | None = None
    """None if it takes the whole of that axis."""


class Addressed(Memory):
    """An array of plain items, in one place."""

    def _whole(self) -> MemoryView:
        return MemoryView(self, {}, [ViewAxis(axis) for axis in range(self.rank)])

    def _selected(self, key: Key) -> Memory:
        return self._whole()._selected(key)

    def _transposed(self, order: Sequence[int]) -> Memory:
        view = self._whole()
        return MemoryView(view.parent, view.fixed, [view.axes[axis] for axis in order], view.tests)

    def _reshaped(self, shape: Sequence[Length]) -> Memory:
        return self._flat() if len(shape) == 1 else ReshapedMemory(self._flat(), shape)

    def _is_apart_or_same(self, other: Memory) -> bool:
        if not isinstance(other, Addressed):
            return False
        ours, theirs = self._whole(), other._whole()
        is_whole = all(run is None for _, run in (*ours.axes, *theirs.axes))
        return ours.parent is theirs.parent and is_whole and ours.axes == theirs.axes

    def _flat(self) -> Any:
        """Its items as one of the IR's containers with one axis."""
        raise self._with_gaps("declare it a Buffer")

    def _with_gaps(self, remedy: str) -> Misuse:
        return Misuse(
            f"{self} may have gaps between its items, so they cannot be taken in one row",
            f"{remedy}, or compute the subscripts with divmod",
        )


class MemoryView(Addressed):
    def __init__(
        self,
        parent: Addressed,
        fixed: dict[int, Along],
        axes: Sequence[ViewAxis],
        tests: Sequence[tuple[Along, Length]] = (),
    ) -> None:
        self.parent, self.fixed, self.axes = parent, fixed, tuple(axes)
        self.tests = tuple(tests)
        """Subscripts that were taken on a slice of an axis, each with that slice's length."""
        self.rank, self.item_type, self.is_mutable = len(axes), parent.item_type, parent.is_mutable

    def _whole(self) -> MemoryView:
        return self

    def _length(self, axis: int) -> Length:
        parent, run = self.axes[axis]
        return run.length if run else self.parent._length(parent)

    @property
    def strides(self) -> tuple[Any, ...]:
        strides = self.parent.strides
        return tuple(strides[parent] * (run.step if run else 1) for parent, run in self.axes)

    def _selected(self, key: Key) -> Memory:
        fixed, axes, tests = dict(self.fixed), [], list(self.tests)
        for number, (part, (parent, run)) in enumerate(zip(key, self.axes, strict=True)):
            if isinstance(part, Along):
                fixed[parent] = Along(subscript(run.at(part.exact))) if run else part
                tests += [(part, run.length)] if run else []
            elif all(end is None for end in (part.start, part.stop, part.step)):
                axes.append(ViewAxis(parent, run))
            else:
                inner = run_of(part, self._length(number))
                axes.append(ViewAxis(parent, _composed(run, inner) if run else inner))
        return MemoryView(self.parent, fixed, axes, tests)

    def _in_parent(self, at: Sequence[Along]) -> list[Along]:
        found = dict(self.fixed)
        for along, (parent, run) in zip(at, self.axes, strict=True):
            found[parent] = Along(subscript(run.at(along.exact)), is_inside=True) if run else along
        return [found[axis] for axis in range(self.parent.rank)]

    def _tests(self, at: Sequence[Along]) -> list[tuple[Along, Length, str]]:
        own = [
            (along, run.length, self._axis_name(axis) if self.name else "the slice")
            for axis, (along, (_, run)) in enumerate(zip(at, self.axes, strict=True))
            if run
        ]
        return [*((*test, "the slice") for test in self.tests), *own]

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        def access() -> list[Expr]:
            return self.parent._access(opcode, self._in_parent(at), values, is_padded)

        return guarded(self._tests(at), is_padded, access)

    def _is_trailing(self) -> bool:
        """Whether it is all of the parent's last axes."""
        first = self.parent.rank - self.rank
        return not self.tests and all(
            run is None and parent == axis for axis, (parent, run) in enumerate(self.axes, first)
        )

    def _located(self, at: Sequence[Along]) -> tuple[Value, list[Expr]]:
        return self.parent._located(self._in_parent(at)) if self._is_trailing() else super()._located(at)

    def _flat(self) -> Any:
        if not (self._is_trailing() and isinstance(self.parent, ReshapedMemory)):
            self.parent._flat()  # A tensor has a refusal of its own.
            raise self._with_gaps("reshape the whole array before taking the view")
        at = self._in_parent([Along(subscript(0), is_inside=True)] * self.rank)
        (size,) = guarded(self.parent._tests(at), self.is_padded, lambda: [subscript(self.size)])
        start = self.parent._position(at)
        return self.parent.flat._slice(start, plus(start, size))

    def _reshaped(self, shape: Sequence[Length]) -> Memory:
        """One field of every item of a buffer has gaps, but they are all alike."""
        parent, leading = self.parent, tuple(map(ViewAxis, range(self.rank)))
        axis, run = self.axes[0]
        is_dense = run and is_static(run.step) and run.step == 1
        if isinstance(parent, ReshapedMemory) and axis == 0 and run and is_dense:
            axes = [ViewAxis(0), *self.axes[1:]]
            return MemoryView(parent._rows(run), self.fixed, axes, self.tests)._reshaped(shape)
        is_field = self.fixed and not self.tests and all(run is None for _, run in self.axes)
        if not (isinstance(parent, ReshapedMemory) and is_field and self.axes == leading):
            return super()._reshaped(shape)
        whole = ReshapedMemory(parent.flat, [*shape, *parent.lengths[self.rank :]])
        fixed = {axis - self.rank + len(shape): along for axis, along in self.fixed.items()}
        return MemoryView(whole, fixed, [ViewAxis(axis) for axis in range(len(shape))])

    def _column(self, name: object) -> Memory | None:
        column = self.parent._column(name)
        if not isinstance(column, MemoryView):
            return None
        view = MemoryView(column.parent, self.fixed | column.fixed, self.axes, self.tests)
        return view.padded if self.is_padded else view

    def _check_mutable(self) -> None:
        self.parent._check_mutable()

    def _roots(self) -> Iterator[Value]:
        return self.parent._roots()

    def _packed(self, lengths: list[Length]) -> Packed:
        lengths += [along.position for along in self.fixed.values()]
        lengths += [each for along, length in self.tests for each in (along.position, length)]
        axes = []
        for parent, run in self.axes:
            step = None if run is None else run.step if is_static(run.step) else 0
            lengths += [] if run is None else [run.start, run.length, *[run.step] * (step == 0)]
            axes.append((parent, step))
        return _view, tuple(self.fixed), len(self.tests), tuple(axes), self.parent._packed(lengths)


def _composed(outer: Run, inner: Run) -> Run:
    if not is_static(outer.step, inner.step) and any(
        is_static(x) and x < 0 for x in (outer.step, inner.step)
    ):
        raise Misuse("a slice with a run-time step cannot also run backwards", "compute the subscripts")
    return Run(outer.at(inner.start), times(outer.step, inner.step), inner.length)


def _view(lengths: Iterator[Length], fixed: Sequence[int], tests: int, axes: Any, parent: Packed) -> Memory:
    taken = {axis: Along(next(lengths)) for axis in fixed}
    pairs = [(Along(next(lengths)), next(lengths)) for _ in range(tests)]
    made = []
    for axis, step in axes:
        start, length = (0, 0) if step is None else (next(lengths), next(lengths))
        made.append(ViewAxis(axis, None if step is None else Run(start, step or next(lengths), length)))
    return MemoryView(unpacked(parent, lengths), taken, made, pairs)  # type: ignore[arg-type]


class ReshapedMemory(Addressed):
    """A container of the IR with one axis, as rows."""

    def __init__(self, flat: Any, shape: Sequence[Length], fits: bool = False) -> None:
        self.flat, self.lengths = flat, tuple(shape)
        self.rank, self.item_type, self.is_mutable = len(shape), flat.item_type, flat.is_mutable
        known = flat._static_length()
        self.fits = fits or (is_static(*shape, known) and product(shape) <= known)
        """Whether the container is sure to hold every item."""

    def _length(self, axis: int) -> Length:
        return self.lengths[axis]

    @property
    def strides(self) -> tuple[Any, ...]:
        return tuple(product(self.lengths[axis + 1 :]) for axis in range(self.rank))

    def _tests(self, at: Sequence[Along]) -> list[tuple[Along, Length, str]]:
        return [(along, self.lengths[axis], self._axis_name(axis)) for axis, along in enumerate(at)]

    def _position(self, at: Sequence[Along]) -> Length:
        position = at[0].exact
        for along, length in zip(at[1:], self.lengths[1:], strict=True):
            position = plus(times(position, length), along.exact)
        return position

    def _access(self, opcode: str, at: Sequence[Along], values: list[Expr], is_padded: bool) -> list[Expr]:
        def access() -> list[Expr]:
            along = Along(subscript(self._position(at)), self.fits)
            return self.flat._access(opcode, [along], values, is_padded)  # type: ignore[no-any-return]

        return guarded(self._tests(at), is_padded, access)

    def _located(self, at: Sequence[Along]) -> tuple[Value, list[Expr]]:
        for test in () if self.is_padded else self._tests(at):
            is_below(*test, is_padded=False)
        return self.flat.value, [subscript(self._position(at))]

    def _flat(self) -> Any:
        return self.flat

    def _rows(self, run: Run) -> ReshapedMemory:
        """Consecutive rows, over a slice of the container."""
        row = product(self.lengths[1:])
        start = times(least(run.start, self.lengths[0]), row)
        flat = self.flat._slice(start, plus(start, times(run.length, row)))
        return ReshapedMemory(flat, [run.length, *self.lengths[1:]], self.fits)

    def _column(self, name: object) -> Memory | None:
        lanes = self.flat._column(name)
        if lanes is None:
            return None
        whole = ReshapedMemory(lanes.parent.flat, [*self.lengths, lanes.parent.lengths[-1]], self.fits)
        view = MemoryView(whole, {self.rank: lanes.fixed[1]}, self._whole().axes)
        return view.padded if self.is_padded else view

    def _roots(self) -> Iterator[Value]:
        return self.flat._roots()  # type: ignore[no-any-return]

    def _packed(self, lengths: list[Length]) -> Packed:
        lengths += [length for length in self.lengths if not is_static(length)]
        shape = tuple(length if is_static(length) else None for length in self.lengths)
        return _reshaped, shape, self.fits, self.flat._packed(lengths)


def _reshaped(lengths: Iterator[Length], shape: Sequence[int | None], fits: bool, flat: Packed) -> Memory:
    whole = [next(lengths) if length is None else length for length in shape]
    return ReshapedMemory(unpacked(flat, lengths), whole, fits)
