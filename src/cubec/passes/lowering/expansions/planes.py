"""Plane ops, from ballots and shuffles. The CPU and CUDA share these, and so the order of every sum."""

from functools import cached_property

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.terms import Term, from_lanes
from cubec.ir.writer import Writer


def expand_plane_op(op: ops.PlaneOp, writer: Writer, plane_dim: int) -> Term:
    plane = _Plane(writer, plane_dim)
    if isinstance(op, ops.PlaneElect):
        return plane.is_lowest()
    x, *others = [Term(writer, arg) for arg in op.args]
    if isinstance(x.ty, t.Vector):
        return from_lanes([lane.apply(type(op), *others) for lane in x.lanes()])
    if isinstance(op, ops.PlaneExchange | ops.PlaneUniform):
        return _exchange(op, x, *others)
    if isinstance(op, ops.PlaneAll):
        return (~x).apply(ops.PlaneBallot).eq(0)
    if isinstance(op, ops.PlaneAny):
        return x.apply(ops.PlaneBallot).ne(0)
    if isinstance(op, ops.PlaneReduction):
        return plane.reduce(op.combine, x)
    assert isinstance(op, ops.PlaneScan)
    return plane.scan(op.combine, x, op.inclusive)


def source_lane(op: Op, lane: Term, operand: Term, plane_dim: int) -> Term:
    """The lane that an exchange names. It is `plane_dim` or more if there is no such lane."""
    if isinstance(op, ops.PlaneShuffleXor):
        return lane ^ operand
    if isinstance(op, ops.PlaneShuffleUp | ops.PlaneShuffleDown):
        # A huge distance must not wrap round to a lane that exists.
        return lane.apply(ops.Sub if isinstance(op, ops.PlaneShuffleUp) else ops.Add, operand.min(plane_dim))
    return operand


def _exchange(op: ops.PlaneOp, x: Term, *lane: Term) -> Term:
    """Hardware moves 32-bit words."""
    if isinstance(op, ops.PlaneBroadcast):
        return x.apply(ops.PlaneShuffle, *lane)
    kind = type(op)
    if x.ty is t.BOOL:
        return x.cast(t.U32).apply(kind, *lane).ne(0)
    bits = x.unsigned()
    moved = bits.cast(t.U32).apply(kind, *lane).cast(bits.element)
    if x.bits == 64:
        moved |= (bits >> 32).cast(t.U32).apply(kind, *lane).cast(t.U64) << 32
    return x.wrap(x.writer.bitcast(moved.value, x.ty))


class _Plane:
    def __init__(self, writer: Writer, size: int) -> None:
        self.writer = writer
        self.size = size
        self.distances = [1 << step for step in range(size.bit_length() - 1)]
        self.word = t.U64 if size > 32 else t.U32

    @cached_property
    def active(self) -> Term:
        return Term(self.writer, self.writer.op(ops.PlaneBallot, True)).cast(self.word)

    @cached_property
    def lane(self) -> Term:
        return Term(self.writer, self.writer.op(ops.UnitPosPlane))

    def is_lowest(self) -> Term:
        return self.lane.eq(self.active.apply(ops.TrailingZeros).cast(t.INDEX))

    def reduce(self, combine: type[Op], x: Term) -> Term:
        result, active, lane = x.var(), self.active, self.lane
        with self.writer.if_(active.eq((1 << self.size) - 1).value) as whole:
            for distance in self.distances:
                x = x.apply(combine, x.apply(ops.PlaneShuffleXor, distance))
            result.set(x)
        with self.writer.else_(whole), self.writer.for_(len(self.distances)) as step:
            # All active units of the neighbouring group hold its partial result, so ask the first.
            span = 1 << Term(self.writer, step)
            start = (lane ^ span) & -span
            group = active >> start.cast(self.word) & (1 << span.cast(self.word)) - 1
            own = result.get()
            theirs = own.apply(ops.PlaneShuffle, start + group.apply(ops.TrailingZeros).cast(t.INDEX))
            result.set(group.ne(0).select(own.apply(combine, theirs), own))
        return result.get()

    def scan(self, combine: type[Op], x: Term, inclusive: bool) -> Term:
        result, active, lane = x.var(), self.active, self.lane
        with self.writer.if_((active & active + 1).eq(0).value) as no_gaps:
            total = x
            for distance in self.distances:
                below = total.apply(ops.PlaneShuffleUp, distance)
                total = (lane >= distance).select(total.apply(combine, below), total)
            result.set(total if inclusive else total.apply(ops.PlaneShuffleUp, 1))
        with self.writer.else_(no_gaps):
            result.set(self._window(combine, x, lane.constant(int(not inclusive)), self.size))
        if inclusive:
            return result.get()
        return self.is_lowest().select(int(combine is ops.Mul), result.get())

    def _window(self, combine: type[Op], x: Term, nearest: Term, count: int) -> Term:
        """Combines `count` lanes from `nearest` below this one, in the tree that doubling makes.

        Absent lanes cannot pass partial results on, so each unit fetches every value itself.
        """
        neutral = x.constant(1 if combine is ops.Mul else -0.0 if x.element.is_float else 0)
        if count == 1:
            source = self.lane - nearest
            present = (self.lane >= nearest) & (self.active >> source.cast(self.word) & 1).ne(0)
            return present.select(x.apply(ops.PlaneShuffleUp, nearest), neutral)
        total = neutral.var()
        with self.writer.for_(0, count, count // 2) as offset:
            half = self._window(combine, x, nearest + Term(self.writer, offset), count // 2)
            total.set(total.get().apply(combine, half))
        return total.get()
