"""Loop nests over a tile, and the positions of its elements in them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.passes.lowering.tiles.counting import CountingWriter
from cubec.passes.lowering.tiles.loops.bits import Order, runs_of


class IndexBit(NamedTuple):
    """Bit `place` of `counter + plus`, which has `width` bits."""

    counter: Value | None
    plus: int
    place: int
    width: int


Position = Mapping[int, IndexBit]
"""Where each bit of an element's index comes from."""


def counted(bits: Order, counter: Value | None, plus: int = 0) -> dict[int, IndexBit]:
    return {bit: IndexBit(counter, plus, place, len(bits)) for place, bit in enumerate(bits)}


def constants(bits: Order) -> list[dict[int, IndexBit]]:
    """Each value of these bits, for code that is unrolled over them."""
    return [counted(bits, None, number) for number in range(1 << len(bits))]


class NestWriter(CountingWriter):
    def __init__(self, kernel: Kernel, lanes: int) -> None:
        super().__init__(kernel, kernel.body, kernel.body.first)
        self.lanes = lanes
        self.unit = self.term(self.op(ops.UnitPos))
        self._sums: dict[Hashable, Term] = {}

    def term(self, value: Value) -> Term:
        return Term(self, value)

    def sync(self) -> None:
        """It costs nothing, since the units run in step."""
        self.emit(ops.SyncPlane)

    def uniform(self, value: Value) -> Value:
        """The first unit's, as a scalar."""
        return self.op(ops.PlaneUniform, self.op(ops.PlaneBroadcast, value, 0))

    @contextmanager
    def across_lanes(self, bits: Order) -> Iterator[dict[int, IndexBit]]:
        """Units beyond a small tile are idle."""
        with ExitStack() as stack:
            if 1 << len(bits) < self.lanes:
                stack.enter_context(self.if_((self.unit < 1 << len(bits)).value))
            yield counted(bits, self.unit.value)

    @contextmanager
    def loops(self, bits: Order, tile: t.Tile) -> Iterator[dict[int, IndexBit]]:
        """The first bits are the innermost."""
        position: dict[int, IndexBit] = {}
        with ExitStack() as stack:
            for run in reversed(runs_of(bits, tile)):
                position |= counted(run, stack.enter_context(self.for_(1 << len(run), ty=t.INDEX)))
            yield position

    @contextmanager
    def each_vector(self, order: Order, tile: t.Tile) -> Iterator[Position]:
        count = self.lanes.bit_length() - 1
        with self.across_lanes(order[:count]) as lanes, self.loops(order[count:], tile) as outer:
            yield outer | lanes

    def number(self, position: Position, bits: Order, start: Value | None = None) -> Term:
        """The integer that these bits spell, plus `start`."""
        return self.weighted([(position[bit], 1 << place) for place, bit in enumerate(bits)], start)

    def weighted(self, bits: Sequence[tuple[IndexBit, int]], start: Value | None = None) -> Term:
        """The sum of bits times weights. Its constant comes last, where an instruction can take it."""
        runs: list[tuple[IndexBit, int, int]] = []
        constant = 0
        for bit, weight in sorted(bits, key=lambda pair: pair[1]):
            first, scale, count = runs[-1] if runs else (None, 0, 0)
            if bit.counter is None:
                constant += (bit.plus >> bit.place & 1) * weight
            elif first == bit._replace(place=bit.place - count) and weight == scale << count:
                runs[-1] = first, scale, count + 1
            else:
                runs.append((bit, weight, 1))
        total = None if start is None else self.term(start)
        runs.sort(key=lambda run: (run[0].counter is self.unit.value, -run[1]))
        for bit, scale, count in runs:
            if count == bit.width:
                constant, bit = constant + bit.plus * scale, bit._replace(plus=0)
            key = self.block, None if total is None else total.value, bit, scale, count
            if key not in self._sums:
                field = self._field(bit, count)
                field = field * scale if scale > 1 else field
                self._sums[key] = field if total is None else total + field
            total = self._sums[key]
        if total is None:
            return self.term(Literal(t.INDEX, constant))
        return total + constant if constant else total

    def _field(self, first: IndexBit, count: int) -> Term:
        assert first.counter is not None
        field = self.term(first.counter) + first.plus if first.plus else self.term(first.counter)
        field = field >> first.place if first.place else field
        return field & (1 << count) - 1 if first.place + count < first.width else field
