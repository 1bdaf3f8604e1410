"""Plane ops at places that the whole cube reaches, for planes of any size.

An inactive unit gives a value that changes nothing. Each subgroup does its own part, and the parts of a plane
meet in shared memory. The order of every sum is that of a real plane.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.literals import integer_range
from cubec.ir.terms import Term, from_lanes
from cubec.ir.writer import Writer
from cubec.passes.analysis.subgroups import exchange_array
from cubec.passes.lowering.expansions.planes import source_lane


class EmulatedPlanes:
    def __init__(self, kernel: Kernel, width: int) -> None:
        """`width` is the size of the planes that the new ops work on."""
        self._kernel, self._size, self._width = kernel, kernel.plane_dim, width

    @cached_property
    def _array(self) -> Value:
        top = Writer.ahead_of(self._kernel.body.statements()[0], self._kernel.index_bits)
        array = top.op(ops.Alloc, ty=exchange_array(self._kernel))
        array.name = "exchange"
        return array

    def replace(self, op: Op, writer: Writer, active: Term | None) -> None:
        """`active` is None if every unit is."""
        self._writer, self._active = writer, active
        self._unit = Term(writer, writer.op(ops.UnitPos))
        self._lane, self._first = self._unit & self._size - 1, self._unit - (self._unit & self._size - 1)
        if isinstance(op, ops.SyncPlane):
            if self._width < self._size or self._size == 1:
                if self._size > 1:
                    writer.emit(ops.SyncCube)
                op.remove()
            return
        if isinstance(op, ops.PlaneElect):
            result = self._is_lowest()
        else:
            x, *others = (Term(writer, arg) for arg in op.args)
            if isinstance(op, ops.PlaneExchange):
                source = self._source(op, others[0])
                result = from_lanes([self._shuffle(lane, source) for lane in x.lanes()])
            else:
                result = from_lanes([self._combined(op, lane) for lane in x.lanes()])
        op.replace_with(result.value)

    def _combined(self, op: Op, x: Term) -> Term:
        if isinstance(op, ops.PlaneBallot):
            return self._ballot(x)
        assert isinstance(op, ops.PlaneReduction | ops.PlaneScan), f"no emulation of {op.opcode}"
        neutral = _neutral(op.combine, x)
        x = x if self._active is None else self._active.select(x, neutral)
        if isinstance(op, ops.PlaneScan):
            return self._scan(op, x)
        parts = self._parts(x.apply(type(op)) if self._width > 1 else x, neutral)
        while len(parts) > 1:
            parts = [low.apply(op.combine, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def _scan(self, op: ops.PlaneScan, x: Term) -> Term:
        lane = self._lane
        for distance in (1 << step for step in range(self._size.bit_length() - 1)):
            below = self._shuffle(x, lane.apply(ops.SubSat, distance))
            x = (lane >= distance).select(x.apply(op.combine, below), x)
        if op.inclusive:
            return x
        return self._is_lowest().select(
            int(op.combine is ops.Mul), self._shuffle(x, lane.apply(ops.SubSat, 1))
        )

    def _ballot(self, x: Term) -> Term:
        x = x if self._active is None else x & self._active
        if self._width == self._size > 1:
            return x.apply(ops.PlaneBallot)
        own = (x.apply(ops.PlaneBallot) if self._width > 1 else x).cast(t.U32)
        first, *others = (part.cast(t.U64) for part in self._parts(own, own.constant(0)))
        for number, part in enumerate(others, 1):
            first |= part << number * self._width
        return first

    def _is_lowest(self) -> Term:
        if self._active is None:
            return self._lane.eq(0)
        return self._lane.eq(self._ballot(self._active).apply(ops.TrailingZeros).cast(t.INDEX))

    def _source(self, op: ops.PlaneExchange, operand: Term) -> Term:
        """The lane that a unit reads, which is its own if the one that it names is absent."""
        source = source_lane(op, self._lane, operand, self._size)
        if self._active is None:
            is_there = self._first + source < self._kernel.units
        else:
            is_there = (self._ballot(self._active) >> source.cast(t.U64) & 1).ne(0)
        return ((source < self._size) & is_there).select(source, self._lane)

    def _shuffle(self, x: Term, source: Term) -> Term:
        if self._width == self._size:
            return x.apply(ops.PlaneShuffle, source) if self._size > 1 else x
        return self._exchange(x, [self._first + source])[0]

    def _parts(self, x: Term, absent: Term) -> list[Term]:
        """What each subgroup of the plane has, where all units of a subgroup have the same."""
        if self._width == self._size:
            return [x]
        units = self._kernel.units
        starts = [self._first + offset for offset in range(0, self._size, self._width)]
        if units % self._size == 0:
            return self._exchange(x, starts)
        parts = self._exchange(x, [start.min(units - 1) for start in starts])
        return [(start < units).select(part, absent) for start, part in zip(starts, parts, strict=True)]

    def _exchange(self, x: Term, units: Sequence[Term]) -> list[Term]:
        """The x of each of those units."""
        writer = self._writer
        if x.ty is t.BOOL:
            return [each.ne(0) for each in self._exchange(x.cast(t.U32), units)]
        if x.ty is not t.U32:
            bits = x.wrap(writer.bitcast(x.value, t.UNSIGNED[8 * t.size_of(x.ty, self._kernel.index_bits)]))
            found = [each.cast(bits.element) for each in self._exchange(bits.cast(t.U32), units)]
            if bits.bits == 64:
                upper = self._exchange((bits >> 32).cast(t.U32), units)
                found = [low | high.cast(t.U64) << 32 for low, high in zip(found, upper, strict=True)]
            return [x.wrap(writer.bitcast(each.value, x.ty)) for each in found]
        writer.store(self._array, self._unit.value, x.value, guard=ops.Guard.INBOUNDS)
        writer.emit(ops.SyncCube)
        found = [x.wrap(writer.load(self._array, unit.value, guard=ops.Guard.INBOUNDS)) for unit in units]
        writer.emit(ops.SyncCube)
        return found


def _neutral(combine: type[Op], x: Term) -> Term:
    if x.ty is t.BOOL:
        return x.constant(combine is ops.And)
    if x.element.is_float:
        return x.constant(-0.0 if combine is ops.Add else 1 if combine is ops.Mul else math.nan)
    low, high = integer_range(x.element, x.bits)
    return x.constant(high if combine is ops.Min else low if combine is ops.Max else int(combine is ops.Mul))
