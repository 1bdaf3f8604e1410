"""A gang's loads, stores and atomics.

Consecutive subscripts take one range test and one plain access. Other loads are gathers. All else, and
every rare case, is scalarised: it runs the one-unit access for each active unit in turn.
"""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

from cubec import types as t
from cubec.codegen.cpu.gang import GangValues
from cubec.codegen.cpu.masks import Mask
from cubec.codegen.cpu.prefetch import Prefetcher, prefetch
from cubec.codegen.mlir.builder import TRUE, StackSlot, const, const_lanes
from cubec.codegen.mlir.memory import MemRef
from cubec.codegen.mlir.model import I32, PTR, BasicBlock, Ty, V
from cubec.codegen.mlir.values import stored_type
from cubec.ir import ops
from cubec.ir.core import Op, Value, defining_op
from cubec.passes.analysis.neighbours import is_seldom_consecutive
from cubec.passes.remarks import Remark, name_of


class GangAccesses(GangValues):
    inside: AbstractSet[Op] = frozenset()
    """Accesses that are known here to be in bounds for every unit, active or not."""
    prefetcher: Prefetcher
    remarks: list[Remark] | None = None

    def access(self, op: ops.Access) -> None:
        b, memory = self.b, self.memories[op.memory]
        strides = [self.stride(index) for index in op.subscripts]
        moving = [axis for axis, stride in enumerate(strides) if stride != 0]
        if self.width == 1 or not (moving or memory.unit_bytes or (op.atomic and op.inputs and op.reads)):
            subscripts = [self.operand(index) for index in op.subscripts]
            inputs = [self.of_first_unit(value) for value in op.values]
            if result := self.accesses.lower(op, memory, subscripts, inputs, self.is_padded(op)):
                self.define(op.result, result)
            return None

        ty = self.type_of(op.item).times(self.width)
        loaded = StackSlot(b, ty) if op.reads else None
        if isinstance(op, ops.Load) and not memory.unit_bytes and self.is_scattered(op):
            self._remark(op, moving, gathers=True, tested=False)
            return self.define(op.result, self.gather(op, memory), None)
        slow_path, done = BasicBlock("scattered"), BasicBlock("accessed")
        plain = isinstance(op, ops.Load | ops.Store) or (
            isinstance(op, ops.AtomicLoad | ops.AtomicStore) and op.container.space is t.Space.SHARED
        )
        rising = [axis for axis in moving if self.usual_stride(op.subscripts[axis]) != 0]
        if not (rising or memory.unit_bytes) and isinstance(op, ops.Load) and loaded:
            self._load_usually_uniform(op, memory, loaded, slow_path)
            b.jump(done)
        address = wanted = None
        if plain and self._suits_a_masked_access(op, rising):
            address, wanted = self._masked_address(op, memory, slow_path)
        elif plain:
            address = self._consecutive_address(op, memory, rising, slow_path)
        if address is not None:
            self.prefetcher.ahead_of(op, address, stored_type(ty).bytes)
            if loaded:
                loaded.set(self._load_consecutive(op, address, ty, wanted))
            else:
                self._store_consecutive(op, address, wanted or self.mask, slow_path)
            b.jump(done)
        b.go_on_at(slow_path)
        # If the items are usually consecutive, as along a tensor's last axis, the slow path is kept short.
        usually_consecutive = (
            address is not None
            and self._is_nearly_consecutive(op.subscripts[memory.row_axis])
            and rising in ([], [memory.row_axis])
        ) or not (rising or memory.unit_bytes)
        is_rare = usually_consecutive and self.often_scattered.isdisjoint(op.subscripts)
        gathers = bool(loaded and plain and not is_rare)
        if self.remarks is not None and plain and not usually_consecutive:
            self._remark(op, rising, gathers, tested=address is not None)
        if loaded and gathers:
            loaded.set(self.gather(op, memory))
        else:
            self._scalarised(op, memory, loaded)
        b.go_on_at(done)
        if loaded:
            self.define(op.result, loaded.get(), None)
        return None

    def is_padded(self, op: ops.Access) -> bool:
        return op.detail is ops.Guard.PADDED and op not in self.inside

    def may_miss(self, op: ops.Access) -> bool:
        """Whether it is an atomic whose cache line another core may hold."""
        return op.atomic and op.container.space is t.Space.GLOBAL

    def is_scattered(self, op: ops.Access) -> bool:
        """Whether neighbouring units' items are known not to be neighbours, as a rule."""
        *outer, last = op.subscripts
        if self.memories[op.memory].has_rows and any(self.usual_stride(each) != 0 for each in outer):
            return True
        stride = self.usual_stride(last)
        return self.is_seldom_consecutive(last) if stride is None else stride not in (0, 1)

    def is_seldom_consecutive(self, index: Value) -> bool:
        """Then it does not pay to test."""
        return is_seldom_consecutive(index, lambda value: self.usual_stride(value) != 0)

    def _remark(self, op: ops.Access, moving: Sequence[int], gathers: bool, tested: bool) -> None:
        if self.remarks is None or isinstance(defining_op(op.memory), ops.FaultBuffer):
            return
        index = op.subscripts[moving[0] if moving else -1]
        name = name_of(ops.as_written(index), "its subscript")
        stride = self.usual_stride(index)
        advice = "give neighbouring units neighbouring items"
        if self.memories[op.memory].unit_bytes:
            reason = f"{name} differs between units, or the array has a view"
            advice = "use the same subscript of a local array in every unit"
        elif len(moving) > 1:
            reason = "more than one of its subscripts differs between units"
        elif stride == 1:
            reason = f"the units run along axis {moving[0]}, which is not the last"
        elif stride is not None:
            reason = f"{name} rises by {stride} from one unit to the next"
        elif _comes_from_memory(index):
            reason = f"{name} comes from memory"
        else:
            reason = f"{name} is not known to rise by 1 from one unit to the next"
        how = "becomes a gather" if gathers else "is scalarised"
        how += ", unless the items turn out to lie in a row" * tested
        self.remarks.append(Remark(op.loc, f"this {op.opcode} {how}: {reason}", advice))

    def _unit_stride(self, op: ops.Access, axis: int) -> list[V]:
        strides = self.memories[op.memory].strides
        is_known = not strides or strides[axis].constant == 1
        return [] if is_known else [self.b.compare("eq", strides[axis], 1)]

    def _first_subscripts(self, op: ops.Access) -> tuple[list[V], list[V]]:
        """Those of the first unit where they are affine, and the tests that they are."""
        affine = [self.affine.get(each) for each in op.subscripts]
        first = [
            each.base if each else self.operand(index)
            for each, index in zip(affine, op.subscripts, strict=True)
        ]
        return first, [test for each in affine if each for test in each.tests]

    def _load_usually_uniform(
        self, op: ops.Load, memory: MemRef, loaded: StackSlot, slow_path: BasicBlock
    ) -> None:
        first, tests = self._first_subscripts(op)
        self.b.go_on_if(self.b.all_of(tests), slow_path, likely=True)
        item = self.accesses.lower(op, memory, first, [], self.is_padded(op))
        assert item is not None
        loaded.set(self.b.tile(item, self.width))

    def _consecutive_address(
        self, op: ops.Access, memory: MemRef, moving: Sequence[int], slow_path: BasicBlock
    ) -> V | None:
        """Goes on if the items of all units, active or not, lie in a row and in bounds."""
        b = self.b
        # A promise covers only the units that are active.
        checked = op not in self.inside and (op.detail is ops.Guard.PADDED or self.mask is not None)
        checked &= self.is_padded(op) or not has_margins(op.memory)
        if len(moving) != (not memory.unit_bytes) or (memory.unit_bytes and memory.spacing == 1):
            return None
        first, tests = self._first_subscripts(op)
        if memory.unit_bytes:
            tests += [memory.holds(b, first)] if self.is_padded(op) else []
            b.go_on_if(b.all_of(tests), slow_path, True)
            return memory.address(b, first, is_inside=False)
        axis, index = moving[0], op.subscripts[moving[0]]
        tests += self._unit_stride(op, axis)
        if affine := self.as_affine(index):
            if affine.stride != 1:
                return None
        elif self.is_seldom_consecutive(index):
            return None
        else:
            first[axis] = b.extract(first[axis], const(0, I32))
            tests.append(self.masks.all(b.compare("eq", self.operand(index), self.spread(first[axis], 1))))
        if checked:
            # The gang fits if its first unit is below this, and then no subscript has wrapped.
            extents = list(memory.extents)
            extents[axis] = b.intrinsic(
                "usub.sat", self.index, extents[axis], const(self.width - 1, self.index)
            )
            tests.append(replace(memory, extents=extents).holds(b, first))
        b.go_on_if(b.all_of(tests), slow_path, likely=self._is_nearly_consecutive(index) or None)
        return memory.address(b, first, is_inside=False)

    def _has_masked_accesses(self, op: ops.Access) -> bool:
        bits = stored_type(self.type_of(op.item)).bits
        return self.cpu.vector_bits == 512 or ("avx2" in self.cpu.features and bits >= 32)

    def _suits_a_masked_access(self, op: ops.Access, rising: Sequence[int]) -> bool:
        """At the edge of a stencil, the inactive units' items are often out of bounds."""
        axis = self.memories[op.memory].row_axis
        is_consecutive = rising == [axis] and self.usual_stride(op.subscripts[axis]) == 1
        is_global = op.container.space is t.Space.GLOBAL
        is_partial = self.mask is not None and op not in self.inside
        return is_partial and is_consecutive and is_global and self._has_masked_accesses(op)

    def _masked_address(self, op: ops.Access, memory: MemRef, slow_path: BasicBlock) -> tuple[V, V]:
        """Goes on if the items lie in a row. Gives its start, which may be out of bounds, and a mask."""
        b, wanted = self.b, self.masks.value(self.mask)
        first, tests = self._first_subscripts(op)
        # Some unit is in bounds, so the first is at most a gang before the row's start.
        is_near = memory.is_short and not self.is_padded(op)
        position = memory.position(b, first)
        tests += [] if is_near else [b.compare("ule", position, -self.width)]
        tests += self._unit_stride(op, axis := memory.row_axis)
        if self.is_padded(op):
            tests += [b.compare("ult", first[k], end) for k, end in enumerate(memory.extents) if k != axis]
            inside = b.compare("ult", self.spread(first[axis], 1), b.tile(memory.extents[axis], self.width))
            wanted = self.masks.where(wanted, inside)
        b.go_on_if(b.all_of(tests), slow_path, likely=True)
        if is_near:
            return memory.address(b, first, is_inside=False), wanted
        return b.offset(memory.pointer, position, memory.item_bytes), wanted

    def _load_consecutive(self, op: ops.Access, address: V, ty: Ty, wanted: Mask) -> V:
        if wanted is None:
            return self.accesses.load(op, address, ty)
        b, stored = self.b, stored_type(ty)
        lanes = b.repeat(self.masks.bools(wanted), stored.lanes // self.width)
        value = b.op(
            "llvm.intr.masked.load", stored, address, lanes, const(0, stored), align=stored.scalar.bytes
        )
        return self.computing.from_stored(value, ty)

    def _store_consecutive(self, op: ops.Access, address: V, mask: Mask, slow_path: BasicBlock) -> None:
        b, stored = self.b, self.computing.to_stored(self.wide(op.values[0]))
        if mask is None:
            return self.accesses.store(stored, address)
        if op.container.space is not t.Space.GLOBAL:
            # No other thread can be writing the inactive units' items, so they can be written back.
            old = b.op("llvm.freeze", stored.ty, b.load(address, stored.ty, 1))
            return self.accesses.store(self.masks.blend(mask, stored, old), address)
        has_masked_store = self._has_masked_accesses(op)
        partial, done = BasicBlock("masked") if has_masked_store else slow_path, BasicBlock("stored")
        b.go_on_if(self.masks.all(mask), partial)
        self.accesses.store(stored, address)
        if has_masked_store:
            b.jump(done)
            b.enter(partial)
            lanes = b.repeat(self.masks.bools(mask), stored.ty.lanes // self.width)
            b.do("llvm.intr.masked.store", stored, address, lanes, align=stored.ty.scalar.bytes)
        return b.go_on_at(done)

    def positions(self, op: ops.Access, memory: MemRef) -> tuple[V, V | None]:
        """Each unit's distance from the start, in items, and which units take part, if not all do."""
        b, subscripts = self.b, [self.wide(index) for index in op.subscripts]
        wanted = self.masks.where(self.mask, memory.holds(b, subscripts)) if self.is_padded(op) else self.mask
        return memory.position(b, subscripts), wanted and self.masks.bools(wanted)

    def gather(self, op: ops.Access, memory: MemRef) -> V:
        b, ty = self.b, self.type_of(op.item).times(self.width)
        stored, (positions, wanted) = stored_type(ty), self.positions(op, memory)
        if memory.unit_bytes:
            spacing = memory.unit_bytes // memory.item_bytes
            positions = b.arith(
                "addi", positions, const_lanes(range(0, spacing * self.width, spacing), self.index)
            )
        item = stored_type(self.type_of(op.item))
        if self.cpu.vector_bits == 512 and item.bits >= 32 and item.lanes == 1:
            value = self._hardware_gather(memory, positions, wanted, stored)
        else:
            items = b.concatenate(self.each_units_item(memory, positions, wanted, item))
            value = self.zero_unless(wanted, items)
        return self.computing.from_stored(b.op("llvm.freeze", stored, value), ty)

    def each_units_item(self, memory: MemRef, positions: V, wanted: V | None, item: Ty) -> list[V]:
        """Unwanted units read the first item, which exists if any unit's does. That needs no branches."""
        b, base = self.b, memory.pointer
        if wanted:
            positions = b.select(wanted, positions, 0)
            spare = item.scalar.times(4) if item.lanes == 3 else item
            base = b.select(self.masks.any(self.masks.of(wanted)), base, self.temporary(spare, -3))
        places = self.spill(positions, -2)
        return [
            b.load(b.offset(base, self._lane_of(places, unit), memory.item_bytes), item, 1)
            for unit in range(self.width)
        ]

    def _lane_of(self, places: V, unit: int) -> V:
        """A load takes it out of memory faster than LLVM would take it out of its register."""
        return self.b.op(
            "llvm.load volatile", self.index, self.b.offset(places, unit, self.index.bytes), align=1
        )

    def zero_unless(self, wanted: V | None, value: V) -> V:
        return (
            self.b.select(self.b.repeat(wanted, value.ty.lanes // self.width), value, 0) if wanted else value
        )

    def _hardware_gather(self, memory: MemRef, positions: V, wanted: V | None, ty: Ty) -> V:
        b, base = self.b, memory.pointer
        if self.index == I32:
            # The instruction's offsets are signed, so count from the middle of the range.
            base, positions = b.offset(base, 1 << 31, memory.item_bytes), b.arith("xori", positions, 1 << 31)
        addresses = b.op("llvm.getelementptr", ty.of(PTR), base, positions, item=ty.scalar)
        wanted = wanted or b.tile(TRUE, self.width)
        return b.op("llvm.intr.masked.gather", ty, addresses, wanted, const(0, ty), align=ty.scalar.bytes)

    def _scalarised(self, op: ops.Access, memory: MemRef, loaded: StackSlot | None) -> None:
        b, (positions, wanted) = self.b, self.positions(op, memory)
        places = self.spill(positions, 0)
        spilled = [
            self.spill(self.operand(value), number) if self.stride(value) is None else None
            for number, value in enumerate(op.values, 1)
        ]
        results = self.spill(const(0, loaded.ty), 1 + len(spilled)) if loaded else None
        if self.may_miss(op):
            # An atomic waits for its line alone, but these requests overlap.
            for lane in range(self.width):
                position = self._lane_of(places, lane)
                prefetch(b, b.offset(memory.pointer, position, memory.item_bytes), for_writing=True)
        with self.each_active_unit(wanted) as unit:
            own = [self.of_unit(value, place, unit) for value, place in zip(op.values, spilled, strict=True)]
            start = b.offset(memory.pointer, unit, memory.unit_bytes) if memory.unit_bytes else memory.pointer
            position = b.load(b.offset(places, unit, self.index.bytes), self.index, 1)
            result = self.accesses.at(op, b.offset(start, position, memory.item_bytes), own)
            if result and results:
                self.accesses.store(result, b.offset(results, unit, stored_type(result.ty).bytes))
        if loaded and results:
            loaded.set(self.load_spilled(results, loaded.ty))


def has_margins(memory: Value) -> bool:
    """A shared array has room for a gang's items on each side, for the inactive units to touch."""
    return isinstance(memory.ty, t.Array) and memory.ty.space is t.Space.SHARED


def _comes_from_memory(index: Value) -> bool:
    op = defining_op(index)
    while isinstance(op, ops.Conversion | ops.ToIndex):
        op = defining_op(op.args[0])
    return isinstance(op, ops.Access) and not isinstance(op.container, t.Var)
