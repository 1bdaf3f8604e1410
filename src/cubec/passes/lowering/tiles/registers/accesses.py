"""Loads and stores between arrays and registers, in the widest vectors that both allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import takewhile
from operator import and_

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value
from cubec.ir.limits import MAX_TILE_ITEMS
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter, word_type
from cubec.passes.lowering.tiles.registers.facts import Contiguity, bits_by_axis
from cubec.passes.lowering.tiles.registers.fragments import (
    Fragment,
    FragmentVar,
    Held,
    filled,
    from_words,
    lanes_in,
    scalar,
    to_words,
)
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, combinations, extract

_PADDED = ops.Guard.PADDED


def corner_index(w: CubeWriter, corner: Value) -> Term:
    """A negative corner wraps, so that adding an element's offset brings it back."""
    x, far = w.term(corner), (1 << w.kernel.index_bits) - 2 * MAX_TILE_ITEMS
    if x.element.is_signed:
        x = x.max(-MAX_TILE_ITEMS) if x.bits > 16 else x
        return (x.min(far) if x.bits > w.kernel.index_bits else x).cast(t.INDEX)
    return (x.min(far) if x.bits >= w.kernel.index_bits else x).cast(t.INDEX)


def length_of(w: CubeWriter, memory: Value, axis: int) -> Term:
    is_tensor = isinstance(memory.ty, t.Tensor)
    return w.term(w.op(ops.Shape, memory, detail=axis) if is_tensor else w.op(ops.Len, memory))


class GlobalAccess:
    """One load, store, gather or scatter, in one layout."""

    def __init__(
        self,
        w: CubeWriter,
        op: ops.TileAccess,
        lies: Contiguity,
        layout: TileLayout,
        memory: Value,
        subscripts: Sequence[Value | Fragment],
    ) -> None:
        self._w, self._op, self._lies, self._layout, self._memory = w, op, lies, layout, memory
        self._subscripts = subscripts
        self.vector = list(takewhile(layout.registers.__contains__, lies.along[: lies.vector]))

    def places(self, vector: Sequence[int]) -> Iterator[tuple[int, Value, list[Value]]]:
        """The offset of each of the unit's vectors, and where that is."""
        w, memory, element, along = self._w, self._memory, self._op.moved.element, self._lies.axis
        if vector:
            memory = w.view(memory, word_type(w.size_of(element) << len(vector)), along)
        elif self._op.adds and not isinstance(ops.container_type(memory).item, t.Atomic):
            memory = w.view(memory, t.Atomic(element), along)
        axes = [self._axis(axis, len(vector) * (axis == along)) for axis in range(len(self._subscripts))]
        for offset in self._layout.without(vector).offsets():
            yield offset, memory, [subscript(offset) for subscript in axes]

    def _axis(self, axis: int, shift: int) -> Callable[[int], Value]:
        """Gives an offset's subscript on that axis, in items of 2 ** `shift` elements."""
        w, given = self._w, self._subscripts[axis]
        if self._op.is_indexed:
            held = given.held if isinstance(given, Fragment) else filled(self._layout, given).held
            index = cache(lambda each: (w.term(w.op(ops.ToIndex, scalar(w, each))) >> shift).value)
            return lambda offset: index(held[offset])
        assert isinstance(given, Value)
        bits = bits_by_axis(self._op)[axis]
        own = w.position([1 << bits.index(bit) >> shift if bit in bits else 0 for bit in self._layout.units])
        first = corner_index(w, (w.term(given) >> shift).value) + own
        index = cache(lambda distance: (first + distance).value)
        return lambda offset: index(extract(offset, bits) >> shift)

    def _by_vectors(self, access: Callable[[Sequence[int]], None]) -> None:
        """A tile that crosses a ragged end goes an element at a time."""
        if not (self.vector and self._lies.is_ragged):
            return access(self.vector)
        w, axis = self._w, self._lies.axis
        corner = self._subscripts[axis]
        assert isinstance(corner, Value)
        room = length_of(w, self._memory, axis).apply(ops.SubSat, corner_index(w, corner))
        with w.if_((room >= 1 << len(self._lies.along)).value) as branch:
            access(self.vector)
        with w.else_(branch):
            return access([])

    def load(self, fill: Value) -> Fragment:
        if not (self.vector and self._lies.is_ragged):
            return self._load(self.vector, fill)
        result = FragmentVar(self._w, filled(self._layout, fill), self._layout)
        self._by_vectors(lambda vector: result.set(self._load(vector, fill)))
        return result.get()

    def _load(self, vector: Sequence[int], fill: Value) -> Fragment:
        w, element, within = self._w, self._op.moved.element, combinations(vector)
        padding = None
        if not (isinstance(fill, Literal) and fill.value == 0):
            padding = to_words(w, lanes_in(fill) * len(within)) if vector else fill
        held: dict[int, Held] = {}
        for offset, memory, subscripts in self.places(vector):
            value = w.load(memory, *subscripts, guard=_PADDED)
            if padding:
                tests = (w.term(each) < length_of(w, memory, axis) for axis, each in enumerate(subscripts))
                value = w.op(ops.Select, reduce(and_, tests).value, value, padding)
            lanes = from_words(w, value, element) if vector else lanes_in(value)
            held.update(zip((offset | x for x in within), lanes, strict=True))
        return Fragment(self._layout, element, held)

    def store(self, fragment: Fragment) -> None:
        w = self._w

        def by(vector: Sequence[int]) -> None:
            for offset, memory, subscripts in self.places(vector):
                lanes = [fragment.held[offset | x] for x in combinations(vector)]
                value = to_words(w, lanes) if vector else scalar(w, lanes[0])
                kind = ops.AtomicAdd if self._op.adds else ops.Store
                access = w.emit(kind, (memory, *subscripts, value), None, _PADDED)
                if isinstance(self._op, ops.TileScatter):
                    w.kernel.scatter_of[access] = self._op

        with w.first_copy(self._layout):
            self._by_vectors(by)
