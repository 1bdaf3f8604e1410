"""Finds a unit's accesses to neighbouring items, such as `x[3 * i]`, `x[3 * i + 1]` and `x[3 * i + 2]`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value, defining_op
from cubec.ir.literals import as_signed
from cubec.passes.analysis.aliases import root_of, synchronises

MOST_BYTES = 16
_MOST_DEPTH = 6


@dataclass(eq=False)
class Neighbours:
    """Loads, or stores, that run together. They may all move to the first load, or to the last store."""

    by_offset: dict[int, ops.Access] = field(default_factory=dict)
    """In the order of the text."""
    crossed: dict[Value, None] = field(default_factory=dict)
    """Other memory that is touched in between, and must not overlap theirs."""

    @property
    def in_memory_order(self) -> list[ops.Access]:
        return [self.by_offset[offset] for offset in sorted(self.by_offset)]


def neighbours_in(
    block: Block, index_bits: int, is_unchecked: Callable[[ops.Access], bool]
) -> dict[Op, Neighbours]:
    found: list[Neighbours] = []
    going: dict[Hashable, Neighbours] = {}
    for op in block.statements():
        if op.blocks or synchronises(op) or (isinstance(op, ops.Access) and op.atomic):
            going.clear()
        elif isinstance(op, ops.Access) and op.container.space in (t.Space.GLOBAL, t.Space.SHARED):
            terms, offset = split_subscript(op.subscripts[-1], index_bits)
            outer = [each.value if isinstance(each, Literal) else each for each in op.subscripts[:-1]]
            key = (
                (op.writes, op.memory, terms, *outer)
                if is_unchecked(op) and t.lanes_of(op.item) == 1
                else None
            )
            for other, group in list(going.items()):
                first = next(iter(group.by_offset.values()))
                if (other != key or offset in group.by_offset) and (op.writes or first.writes):
                    if root_of(first.memory) is root_of(op.memory):
                        del going[other]
                    else:
                        group.crossed[root_of(op.memory)] = None
            if key and key not in going:
                found.append(going.setdefault(key, Neighbours()))
            if key:
                going[key].by_offset.setdefault(offset, op)
    parts = [part for group in found for part in _without_gaps(group, index_bits)]
    return {op: part for part in parts if len(part.by_offset) > 1 for op in part.by_offset.values()}


def _without_gaps(group: Neighbours, index_bits: int) -> list[Neighbours]:
    parts: list[Neighbours] = []
    part_of: dict[int, Neighbours] = {}
    size = 0
    for offset, op in sorted(group.by_offset.items()):
        item_bytes = t.size_of(op.item, index_bits)
        if offset - 1 not in part_of or size + item_bytes > MOST_BYTES:
            parts.append(Neighbours(crossed=group.crossed))
            size = 0
        part_of[offset] = parts[-1]
        size += item_bytes
    for offset, op in group.by_offset.items():
        part_of[offset].by_offset[offset] = op
    return parts


def split_subscript(value: Value, index_bits: int, depth: int = _MOST_DEPTH) -> tuple[tuple[Value, ...], int]:
    """The terms of a sum that are not constant, and the others' total, modulo the size of an index."""
    if isinstance(value, Literal):
        return (), as_signed(value.value, index_bits)
    op = defining_op(value)
    is_sum = isinstance(op, ops.Add | ops.Cast) or (
        isinstance(op, ops.Sub) and isinstance(op.args[1], Literal)
    )
    if not (op and depth and is_sum):
        return (value,), 0
    args = [_before_widening(arg, index_bits) for arg in op.args]
    if not all(t.is_integer(arg.ty) and t.bits_of(arg.ty, index_bits) == index_bits for arg in args):
        return (value,), 0
    parts = [split_subscript(arg, index_bits, depth - 1) for arg in args]
    offset = parts[0][1] - parts[1][1] if isinstance(op, ops.Sub) else sum(part[1] for part in parts)
    return tuple(term for part in parts for term in part[0]), offset


def _before_widening(value: Value, index_bits: int) -> Value:
    """A cast to more bits than an index has keeps the bits that a subscript takes."""
    op = defining_op(value)
    is_wide = t.is_integer(value.ty) and t.bits_of(value.ty, index_bits) > index_bits
    return op.args[0] if is_wide and isinstance(op, ops.Cast) else value


def is_seldom_consecutive(
    subscript: Value, varies: Callable[[Value], bool], depth: int = _MOST_DEPTH
) -> bool:
    """Whether neighbouring units' subscripts come from memory, or are a run-time multiple apart."""
    op = defining_op(subscript)
    if isinstance(op, ops.Conversion | ops.ToIndex | ops.Add | ops.Sub) and depth:
        varying = list(filter(varies, op.args))
        return len(varying) == 1 and is_seldom_consecutive(varying[0], varies, depth - 1)
    return isinstance(op, ops.Mul) or (isinstance(op, ops.Access) and not isinstance(op.container, t.Var))
