"""Moves a tile from one layout to another."""

from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES, CubeWriter
from cubec.passes.lowering.tiles.registers.fragments import Fragment, Held, by_unit
from cubec.passes.lowering.tiles.registers.layouts import TileLayout, combinations, log2
from cubec.passes.lowering.tiles.registers.shared_tiles import (
    ROW_BYTES,
    SharedFormat,
    SharedTile,
    in_rows,
    read,
    write,
)
from cubec.target.device import DeviceProperties

_BANK_BYTES = 4
_SHARE_OF_MEMORY = 8
"""A larger tile passes through shared memory in several rounds."""


def convert(w: CubeWriter, device: DeviceProperties, fragment: Fragment, layout: TileLayout) -> Fragment:
    if fragment.layout.covers(layout):
        for unit_bit, (old, new) in enumerate(zip(fragment.layout.units, layout.units, strict=True)):
            if old is None and new is not None:
                fragment = by_unit(w, unit_bit, fragment.half(new, False), fragment.half(new, True))
        return fragment._replace(layout=layout)
    size, source = w.size_of(fragment.element), fragment.layout
    common = [bit for bit in source.registers if bit in layout.registers]
    whole = size << len(source.registers) + sum(bit is not None for bit in source.units)
    rounds: list[int] = []
    while common and whole >> len(rounds) > device.hardware.max_shared_memory_size // _SHARE_OF_MEMORY:
        rounds.append(common.pop())
    written, wanted = source.without(rounds), layout.without(rounds)
    format = _without_conflicts(written, wanted, size, w.lane_bits)
    region = w.allocate(format.size)
    tile, held = SharedTile(fragment.element, format, region.start), dict[int, Held]()
    for first in combinations(rounds):
        part = Fragment(written, tile.element, {x: fragment.held[first | x] for x in written.offsets()})
        w.touch(region, writes=True)
        with w.first_copy(written):
            write(w, device.features, tile, part)
        w.touch(region, writes=False)
        held |= {first | x: each for x, each in read(w, device.features, tile, wanted).held.items()}
    w.free(region)
    return Fragment(layout, fragment.element, held)


def _without_conflicts(written: TileLayout, wanted: TileLayout, size: int, lane_bits: int) -> SharedFormat:
    """The lanes that are served together, on either side, get different banks."""
    vector = [bit for bit in written.registers if bit in wanted.registers][: log2(VECTOR_BYTES // size)]
    spare = [bit for bit in (*written.registers, *wanted.registers) if bit not in vector]
    while spare and size << len(vector) < _BANK_BYTES:
        vector.append(spare.pop(0))
    together = min(log2(ROW_BYTES // size) - len(vector), lane_bits)
    writing, reading = (
        [bit for bit in each.units[:together] if bit is not None and bit not in vector]
        for each in (written, wanted)
    )
    order = list(dict.fromkeys([*vector, *writing, *reading, *written.units, *written.registers]))
    basis = in_rows([bit for bit in order if bit is not None], size).basis
    free = [bit for bit in writing if bit not in reading]
    for bit, bank in zip([bit for bit in reading if basis[bit] >= ROW_BYTES], free, strict=False):
        basis[bit] |= basis[bank]
    return SharedFormat(basis)
