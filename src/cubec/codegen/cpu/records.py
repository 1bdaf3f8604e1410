"""Loads and stores of several neighbouring items for each unit, as of a struct in an array of them."""

from collections.abc import Sequence
from functools import cached_property

from cubec import types as t
from cubec.codegen.cpu.accesses import GangAccesses
from cubec.codegen.mlir.memory import MemRef
from cubec.codegen.mlir.model import I32, Ty, V
from cubec.codegen.mlir.values import stored_type
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value, defining_op
from cubec.passes.analysis.aliases import may_overlap, root_of
from cubec.passes.analysis.neighbours import MOST_BYTES, Neighbours, neighbours_in, split_subscript
from cubec.passes.analysis.relations import extent

_MOST_STRIDE = 4
"""Up to here, it is quicker to load all that lies between the units' items too."""


def _is_a_multiple_of_four(value: Value) -> bool:
    op = defining_op(value)
    return isinstance(op, ops.Mul) and any(isinstance(x, Literal) and x.value % 4 == 0 for x in op.args)


class GangRecords(GangAccesses):
    @cached_property
    def _neighbours(self) -> dict[tuple[Block, bool], dict[Op, Neighbours]]:
        return {}

    @cached_property
    def _fields(self) -> dict[V, list[V]]:
        """For a gang's vectors that were gathered: each lane, for all the units."""
        return {}

    @cached_property
    def _loaded_early(self) -> dict[Op, V]:
        return {}

    def access(self, op: ops.Access) -> None:
        memory = self.memories[op.memory]
        if op in self._loaded_early:
            return self.define(op.result, self._loaded_early.pop(op), None)
        if self.width < 4 or op.atomic or memory.unit_bytes or not memory.has_rows:
            return super().access(op)
        stride = self._whole_gangs_stride(op)
        if op.reads and stride and stride != 1 and abs(stride) <= _MOST_STRIDE and t.lanes_of(op.item) == 1:
            return self.define(op.result, self._load_strided(op, memory, stride), None)
        group = self._group_of(op)
        members = list(group.by_offset.values()) if group else []
        if group and op.writes:
            return self._store_group(group, memory) if op is members[-1] else None
        return self._load_group(op, group, memory) if group and op is members[0] else super().access(op)

    def compute(self, op: Op) -> None:
        if isinstance(op, ops.Extract) and isinstance(lane := op.args[1], Literal):
            fields = self._fields.get(self.operand(op.args[0]), ())
            if lane.value < len(fields):
                return self.define(op.result, fields[lane.value], None)
        return super().compute(op)

    def _whole_gangs_stride(self, op: ops.Access) -> int | None:
        """If all the units' items are in bounds, and in one row."""
        is_inside = op in self.inside or (self.mask is None and not self.is_padded(op))
        *outer, last = map(self.stride, op.subscripts)
        return last if is_inside and all(stride == 0 for stride in outer) else None

    def _group_of(self, op: ops.Access) -> Neighbours | None:
        key = op.block, bool(self.inside)
        if key not in self._neighbours:
            self._neighbours[key] = neighbours_in(
                op.block, self.kernel.index_bits, lambda each: not self.is_padded(each)
            )
        group = self._neighbours[key].get(op)
        if not (group and self.is_scattered(next(iter(group.by_offset.values())))):
            return None
        return (
            None
            if any(may_overlap(root_of(op.memory), each, self.launch) for each in group.crossed)
            else group
        )

    def _load_strided(self, op: ops.Access, memory: MemRef, stride: int) -> V:
        """Two loads cover the span from the lowest item to the highest, and no more."""
        b, ty = self.b, self.type_of(op.item)
        first = memory.address(b, [self.operand(each) for each in op.subscripts])
        places = [unit * stride - min(stride, 0) * (self.width - 1) for unit in range(self.width)]
        half = self.width * abs(stride) // 2
        lowest, second = min(stride, 0) * (self.width - 1), max(places) + 1 - half
        low, high = (
            b.load(b.offset(first, lowest + start, memory.item_bytes), stored_type(ty).times(half), 1)
            for start in (0, second)
        )
        picked = b.shuffle(low, [place if place < half else place - second + half for place in places], high)
        return self.computing.from_stored(b.op("llvm.freeze", picked.ty, picked), ty.times(self.width))

    def _load_group(self, op: ops.Access, group: Neighbours, memory: MemRef) -> None:
        b, ty, members = self.b, self.type_of(op.item), group.in_memory_order
        positions, wanted = self.positions(op, memory)
        start, stored = b.arith("subi", positions, members.index(op)), stored_type(ty)
        per_word = max(4 // stored.bytes, 1)
        count = len(members) if per_word == 1 else 1 << len(members).bit_length() - 1
        if count < per_word:
            return super().access(op)
        count += count == 3 and self._has_a_fourth(members[0])
        word = stored if per_word == 1 else I32
        words = self._gather_fields(memory, start, wanted, word.times(count // per_word))
        for place, member in enumerate(members[:count]):
            value = words[place // per_word]
            if per_word > 1:
                value = b.resize(b.arith("shrui", value, place % per_word * stored.bits), stored)
            self._loaded_early[member] = self.computing.from_stored(value, ty.times(self.width))
        return self.access(op) if op in self._loaded_early else super().access(op)

    def _has_a_fourth(self, first: ops.Access) -> bool:
        """Whether three items start a record of four, which one instruction can load."""
        terms, offset = split_subscript(first.subscripts[-1], self.kernel.index_bits)
        return (
            isinstance(first.container, t.Buffer)
            and offset % 4 == 0
            and all(map(_is_a_multiple_of_four, terms))
            and self.launch.is_multiple(extent(first.memory, 0), 4)
        )

    def gather(self, op: ops.Access, memory: MemRef) -> V:
        item = self.type_of(op.item)
        if (
            item.lanes == 1
            or item.bits < 32
            or item.bytes > MOST_BYTES
            or self.width < 4
            or memory.unit_bytes
        ):
            return super().gather(op, memory)
        fields = self._gather_fields(memory, *self.positions(op, memory), item)
        whole = self._interleaved(fields)
        self._fields[whole] = fields
        return whole

    def _gather_fields(self, memory: MemRef, positions: V, wanted: V | None, item: Ty) -> list[V]:
        """The items go into registers in such an order that no shuffle has to cross a 16-byte lane."""
        b, items = self.b, self.each_units_item(memory, positions, wanted, item)
        if item.lanes == 3:
            items, item = [b.shuffle(each, [0, 1, 2, 2]) for each in items], item.scalar.times(4)
        per_lane = MOST_BYTES // item.scalar.bytes
        together = per_lane // item.lanes
        registers = [
            b.concatenate([each for unit, each in enumerate(items) if unit % per_lane // together == number])
            for number in range(item.lanes)
        ]

        def split(parts: Sequence[V]) -> list[V]:
            if len(parts) == 1:
                return [b.op("llvm.freeze", parts[0].ty, parts[0])]
            even = [
                lane + side + place
                for lane in range(0, self.width, per_lane)
                for side in (0, self.width)
                for place in range(0, per_lane, 2)
            ]
            pairs = list(zip(parts[::2], parts[1::2], strict=True))
            halves = (split([b.shuffle(x, [at + odd for at in even], y) for x, y in pairs]) for odd in (0, 1))
            return [field for pair in zip(*halves, strict=True) for field in pair]

        return [self.zero_unless(wanted, field) for field in split(registers)]

    def _interleaved(self, fields: Sequence[V]) -> V:
        count = len(fields)
        joined = self.b.concatenate([*fields, *fields[: -count % (1 << (count - 1).bit_length())]])
        return self.b.shuffle(
            joined, [field * self.width + unit for unit in range(self.width) for field in range(count)]
        )

    def _store_group(self, group: Neighbours, memory: MemRef) -> None:
        b, members = self.b, group.in_memory_order
        first, count = members[0], len(members)
        records = self._interleaved([self.computing.to_stored(self.wide(op.values[0])) for op in members])
        if self.mask is None and self._whole_gangs_stride(first) == count:
            return b.store(records, memory.address(b, [self.operand(each) for each in first.subscripts]), 1)
        positions, wanted = self.positions(first, memory)
        places, spilled = (
            self.spill(positions, 0),
            self.temporary(records.ty.scalar.times(self.width * MOST_BYTES), 1),
        )
        b.store(records, spilled, 1)
        record = records.ty.scalar.times(count)
        with self.each_active_unit(wanted) as unit:
            position = b.load(b.offset(places, unit, self.index.bytes), self.index, 1)
            value = b.load(b.offset(spilled, unit, record.bytes), record, 1)
            b.store(value, b.offset(memory.pointer, position, memory.item_bytes), 1)
        return None
