"""Chooses the loads that are copied to shared memory some iterations before their use."""

from __future__ import annotations

from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op
from cubec.ir.functions import Kernel
from cubec.passes.lowering.tiles.registers.boxes import TensorBox, load_box, tile_format
from cubec.passes.lowering.tiles.registers.facts import Facts
from cubec.passes.lowering.tiles.registers.layouts import tile_of
from cubec.passes.lowering.tiles.registers.shared_tiles import SharedFormat
from cubec.passes.lowering.tiles.registers.slices import slice_of, slice_of_iteration
from cubec.passes.lowering.tiles.registers.uses import has_jump, last_statement, loops_around, products_of

_LEAST_ASYNC_BYTES = 4
_LEAST_ACROSS_PLANES = 2048
_MISALIGNED = "one axis needs a stride of 1, and its address, other strides and corner multiples of 16 bytes"


class StagedLoad(NamedTuple):
    format: SharedFormat
    box: TensorBox | None = None
    """If TMA copies it. Otherwise the units do, with `copy_async`."""

    @property
    def stage_bytes(self) -> int:
        return max(self.format.size, self.format.alignment)


Streams = dict[Op, StagedLoad]
Obstacles = dict[Op, str]
"""Why each of the other loads that would gain is not among them."""


def by_tma(kernel: Kernel, facts: Facts) -> tuple[Streams, Obstacles]:
    streams, obstacles = Streams(), Obstacles()
    for op in kernel.body.all_ops():
        if not isinstance(op, ops.TileLoad) or not (loops_around(op, None) or products_of(op.result)):
            continue
        following = [op, *op.following()]
        while_held = following[: following.index(last_statement(op, products_of(op.result))) + 1]
        if obstacle := _obstacle(op, facts):
            obstacles[op] = obstacle
        elif any(map(has_jump, while_held)):
            obstacles[op] = "a break or a continue lies between it and its last use"
        elif slice_of([op], facts) is None:
            obstacles[op] = "its position, or whether it runs, depends on a tile or on changing memory"
        elif box := load_box(op, facts, t.size_of(op.moved.element, kernel.index_bits)):
            streams[op] = StagedLoad(box.format, box)
        else:
            obstacles[op] = _MISALIGNED
    return streams, obstacles


def by_copy_async(kernel: Kernel, facts: Facts) -> tuple[Streams, Obstacles]:
    streams, obstacles = Streams(), Obstacles()
    for op in kernel.body.all_ops():
        loops = loops_around(op, None) if isinstance(op, ops.TileLoad) else []
        if not isinstance(op, ops.TileLoad) or not loops or not _gains_by_stages(loops[0], kernel):
            continue
        loop, lies, size = loops[0], facts.contiguity(op), t.size_of(op.moved.element, kernel.index_bits)
        if obstacle := _obstacle(op, facts):
            obstacles[op] = obstacle
        elif not isinstance(loop, ops.For) or op.block is not loop.body or ops.escaping_jumps(loop.body):
            obstacles[op] = "it must run in every iteration of a for loop that has no break or continue"
        elif slice_of_iteration(op, loop, facts) is None:
            obstacles[op] = "its position depends on more than the loop's counter"
        elif size << lies.vector < _LEAST_ASYNC_BYTES:
            obstacles[op] = _MISALIGNED
        elif lies.is_ragged:
            obstacles[op] = "the length of its contiguous axis is not known to be a multiple of 16 bytes"
        else:
            streams[op] = StagedLoad(tile_format(op, facts, size))
    return streams, obstacles


def _gains_by_stages(loop: ops.Repetition, kernel: Kernel) -> bool:
    """A loop with no barrier keeps loads in flight by itself."""
    inside = loop.body.all_ops()
    if any(isinstance(op, ops.TileLoad) and loops_around(op, None)[0] is not loop for op in inside):
        return False
    reduced = [tile_of(op.args[0]) for op in inside if isinstance(op, ops.TileAlongAxis)]
    has_barrier = any(each.items >= _LEAST_ACROSS_PLANES for each in reduced)
    return bool(kernel.settings.stages) or has_barrier or any(isinstance(op, ops.TileMatmul) for op in inside)


def _obstacle(op: ops.TileLoad, facts: Facts) -> str:
    fill = op.args[-1]
    if not isinstance(fill, Literal) or fill.value:
        return "its fill is not 0"
    if facts.is_unchanged(op.memory):
        return ""
    written = [x.memory for x in facts.accesses if x.writes and facts.may_alias(op.memory, x.memory)]
    if not written or op.memory in written:
        return "the kernel may write to its array"
    return (
        f"its array may overlap {written[0].name}; pass separate arrays, or ahead of time mark that NoAlias"
    )
