"""Tiles in shared memory: their swizzles, and the loads and stores that suit a layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_, xor
from typing import NamedTuple, TypeVar

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Value
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES, CubeWriter, SharedRange, word_type
from cubec.passes.lowering.tiles.registers.fragments import Fragment, Held, from_words, to_words
from cubec.passes.lowering.tiles.registers.layouts import BitMap, TileLayout, combinations, log2
from cubec.target.device import Features

ROW_BYTES = 128
"""Of the widest swizzled row, which is also the width of all the banks."""
_INBOUNDS = ops.Guard.INBOUNDS
_Address = TypeVar("_Address", int, Term)


class SharedFormat(NamedTuple):
    basis: dict[int, int]
    """An element's address in bytes is the xor of these, over the bits that are set in its position."""
    row_bytes: int = 0
    """If it has the swizzle of TMA and `wgmma`."""
    padded_row: int = 0
    """If a spare vector follows each run of so many bytes, which `padded` adds to an address."""

    @property
    def size(self) -> int:
        return self.padded(1 << max(self.basis.values(), default=VECTOR_BYTES - 1).bit_length())

    def padded(self, address: _Address, size: int = 1) -> _Address:
        """Both are in items of that size."""
        if not self.padded_row:
            return address
        return address + (address >> log2(self.padded_row // size)) * (VECTOR_BYTES // size)

    @property
    def alignment(self) -> int:
        return max(8 * self.row_bytes, ROW_BYTES)

    def moved(self, bits: BitMap) -> SharedFormat:
        return self._replace(basis={bits[bit]: address for bit, address in self.basis.items()})

    def order(self) -> list[int]:
        """The bits as they lie in memory before the swizzle."""
        return sorted(self.basis, key=self.basis.__getitem__)

    def address(self, position: int) -> int:
        return reduce(xor, (address for bit, address in self.basis.items() if position >> bit & 1), 0)

    def unswizzled(self, position: int) -> int:
        return sum(1 << log2(address) for bit, address in self.basis.items() if position >> bit & 1)


def in_panels(along: Sequence[int], across: Sequence[int], size: int) -> SharedFormat:
    """Swizzled rows of the bits `along`. Longer rows are cut into panels, which follow each other."""
    in_row = along[: log2(ROW_BYTES // size)]
    row_bytes = size << len(in_row)
    if row_bytes < t.SWIZZLE_BYTES[0] or not across:
        return in_rows([*along, *across], size)
    plain = in_rows([*in_row, *across, *along[len(in_row) :]], size).basis
    swizzled = {bit: x ^ x // ROW_BYTES % (row_bytes // 16) * 16 for bit, x in plain.items()}
    return SharedFormat(swizzled, row_bytes)


def in_rows(order: Sequence[int], size: int) -> SharedFormat:
    return SharedFormat({bit: size << place for place, bit in enumerate(order)})


class SharedTile(NamedTuple):
    element: t.Element
    format: SharedFormat
    start: int
    stage: Term | None = None
    stage_bytes: int = 0
    region: SharedRange | None = None
    """If it takes barriers to order its accesses."""

    def moved(self, bits: BitMap) -> SharedTile:
        return self._replace(format=self.format.moved(bits))

    def origin(self, w: CubeWriter, size: int) -> Term:
        """Its start, in items of that size."""
        if self.stage is None:
            return w.constant(self.start // size)
        return self.stage * (self.stage_bytes // size) + self.start // size

    def places(
        self, w: CubeWriter, units: Iterable[int | None], size: int, loop: Counted | None = None
    ) -> Callable[[int], Value]:
        """Gives the subscript of each offset for this unit. Most differ from another by a constant."""
        weights = [0 if bit is None else self.format.basis[bit] // size for bit in units]
        own = w.position(weights)
        if loop:
            steps = [self.format.basis[bit] // size for bit in loop.bits]
            own, weights = reduce(xor, w.spread(loop.counter, steps), own), weights + steps
        varying, origin = reduce(or_, weights, 0), self.origin(w, size)
        bases: dict[int, Term] = {}

        def place(offset: int) -> Value:
            fixed = self.format.address(offset) // size
            if fixed & varying not in bases:
                bases[fixed & varying] = self.format.padded(own ^ fixed & varying, size) + origin
            return (bases[fixed & varying] + self.format.padded(fixed & ~varying, size)).value

        return place


class Counted(NamedTuple):
    """Bits of the position that a loop's counter gives."""

    counter: Term
    bits: Sequence[int]


class _Move(NamedTuple):
    """One instruction, to be repeated over the other registers."""

    bits: list[int]
    units: Sequence[int | None]
    """What the unit's number adds to the address that it supplies."""
    item: t.Type
    is_transposed: bool | None = None
    """None unless it is an `ldmatrix` or an `stmatrix`."""


def _move(w: CubeWriter, tile: SharedTile, layout: TileLayout, has_blocks: bool) -> _Move:
    size, basis = w.size_of(tile.element), tile.format.basis
    row: list[int] = []
    """The bits of neighbours in one aligned vector."""
    while (address := size << len(row)) < VECTOR_BYTES:
        sources = [bit for bit in basis if basis[bit] & address]
        if len(sources) != 1 or basis[sources[0]] != address:
            break
        row += sources
    run = next((at for at, bit in enumerate(row) if bit not in layout.registers), len(row))
    lanes, planes = layout.units[: w.lane_bits], layout.units[w.lane_bits :]
    others = [bit for bit in layout.registers if bit not in row]
    if has_blocks and size << len(row) == VECTOR_BYTES and None not in lanes:
        if size << run == 4 and list(lanes[:2]) == row[run:]:
            blocks = others[:2]
            return _Move(
                [*row[:run], *blocks], [*lanes[2:], *[*blocks, None, None][:2], *planes], t.U32, False
            )
        if size << run == 2 and list(lanes[2:]) == row[run:] and others:
            pair, *blocks = others[:3]
            rows = [pair, *lanes[:2], *[*blocks, None, None][:2]]
            return _Move([*row[:run], pair, *blocks], [*rows, *planes], t.U16, True)
    return _Move(row[:run], layout.units, word_type(size << run))


def read(
    w: CubeWriter,
    features: Features,
    tile: SharedTile,
    layout: TileLayout,
    first: int = 0,
    loop: Counted | None = None,
) -> Fragment:
    """The layout may lack some of the tile's bits, which `first` and the `loop` then give."""
    step = _move(w, tile, layout, features.ldmatrix)
    place, memory = tile.places(w, step.units, w.size_of(step.item), loop), w.shared(step.item)
    within, held = combinations(step.bits), dict[int, Held]()
    for offset in layout.without(step.bits).offsets():
        if step.is_transposed is None:
            words = w.load(memory, place(first | offset), guard=_INBOUNDS)
        else:
            kind = ops.LdmatrixTransposed if step.is_transposed else ops.Ldmatrix
            count = len(within) * w.size_of(tile.element) // w.size_of(step.item)
            words = w.op(kind, memory, place(first | offset), ty=t.with_lanes(t.element_of(step.item), count))
        held.update(zip((offset | x for x in within), from_words(w, words, tile.element), strict=True))
    return Fragment(layout, tile.element, held)


def write(w: CubeWriter, features: Features, tile: SharedTile, fragment: Fragment) -> None:
    """Every unit that gets here writes, so the caller leaves out those that hold copies."""
    step = _move(w, tile, fragment.layout, features.stmatrix)
    place, memory = tile.places(w, step.units, w.size_of(step.item)), w.shared(step.item)
    within = combinations(step.bits)
    for offset in fragment.layout.without(step.bits).offsets():
        words = to_words(w, [fragment.held[offset | x] for x in within])
        if step.is_transposed is None:
            w.store(memory, place(offset), words, guard=_INBOUNDS)
        elif step.is_transposed:
            halves = w.bitcast(words, t.Vector(t.U16, w.size_of(words.ty) // 2))
            w.emit(ops.StmatrixTransposed, (memory, place(offset), halves))
        else:
            w.emit(ops.Stmatrix, (memory, place(offset), words))


def copy_to_shared(w: CubeWriter, features: Features, fragment: Fragment, format: SharedFormat) -> SharedTile:
    """The caller frees its region."""
    region = w.allocate(format.size, format.alignment)
    tile = SharedTile(fragment.element, format, region.start, region=region)
    w.touch(region, writes=True)
    with w.first_copy(fragment.layout):
        write(w, features, tile, fragment)
    return tile
