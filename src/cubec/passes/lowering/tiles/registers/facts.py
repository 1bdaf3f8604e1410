"""What is known of the places that a tiled kernel accesses: alignment, contiguity and aliasing."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Parameter, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.aliases import root_of
from cubec.passes.analysis.launch import Launch
from cubec.passes.lowering.tiles.registers.cube_writer import VECTOR_BYTES
from cubec.passes.lowering.tiles.registers.layouts import (
    all_bits,
    axis_bits,
    holds_tile,
    log2,
    operand_bits,
    tile_of,
)
from cubec.passes.lowering.tiles.registers.uses import loops_around

_MOST_FACTOR = 1 << 24
_KEEP_FACTORS = (
    *(ops.Add, ops.Sub, ops.Neg, ops.Abs, ops.Rem, ops.Mod, ops.Or, ops.Xor, ops.Const),
    *(ops.Min, ops.Max, ops.Minimum, ops.Maximum, ops.Clamp),
)


class Contiguity(NamedTuple):
    """How the elements of an access lie in its array."""

    axis: int
    """The array's axis whose stride is 1, if any is."""
    along: list[int]
    """The tile's bits that count neighbours on that axis, the lowest first."""
    vector: int
    """How many of those may be in one aligned vector."""
    is_ragged: bool = False
    """Whether such a vector may cross the end of the axis."""


def is_global(op: Op) -> bool:
    return (
        isinstance(op, ops.Access | ops.TileAccess) and ops.container_type(op.memory).space is t.Space.GLOBAL
    )


def bits_by_axis(op: ops.TileAccess) -> list[list[int]]:
    """For each axis of the array of a load or a store."""
    bits = axis_bits(op.moved.shape)
    return [[] for _ in op.subscripts[len(bits) :]] + bits


class Facts:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.launch, self._index_bits = launch, kernel.index_bits
        all_ops = kernel.body.all_ops()
        self.accesses = [
            op for op in all_ops if isinstance(op, ops.Access | ops.TileAccess) and is_global(op)
        ]
        self.talks_to_other_cubes = any(
            isinstance(op, ops.Fence) or (isinstance(op, ops.AtomicAccess) and op.is_used) for op in all_ops
        )
        self._factors: dict[tuple[Value, int, frozenset[int], bool], int] = {}
        self._contiguities: dict[Op, Contiguity] = {}
        self._step = cache(self._find_step)

    # Aliasing

    def may_alias(self, a: Value, b: Value) -> bool:
        a, b = root_of(a), root_of(b)
        return a is b or not self.launch.are_apart(a, b)

    def is_unchanged(self, memory: Value) -> bool:
        """Whether it may be read early."""
        if ops.container_type(memory).space is not t.Space.GLOBAL:
            return ops.container_type(memory).space is t.Space.CONSTANT
        written = (op.memory for op in self.accesses if op.writes)
        return not self.talks_to_other_cubes and not any(self.may_alias(memory, each) for each in written)

    def never_repeats(self, op: Op, ignored: Op | None) -> bool:
        """Whether a load or a store meets each element once at most. The `ignored` loop does not count."""
        loops = loops_around(op, ignored)
        if not isinstance(op, ops.TileAccess) or op.is_indexed:
            return not loops
        sides = [1 << len(bits) for bits in bits_by_axis(op)]
        return all(
            any(
                self._advance(at, loop, loops[-1]) >= side
                for at, side in zip(op.subscripts, sides, strict=True)
            )
            for loop in loops
        )

    def may_meet(self, a: Op, b: Op, ignored: Op | None) -> bool:
        """Whether two accesses may share an element. The `ignored` loop does not count."""
        assert isinstance(a, ops.Access | ops.TileAccess) and isinstance(b, ops.Access | ops.TileAccess)
        if not (isinstance(a, ops.TileAccess) and isinstance(b, ops.TileAccess) and a.memory is b.memory):
            return self.may_alias(a.memory, b.memory)
        if a.is_indexed or b.is_indexed:
            return True
        loops = {*loops_around(a, ignored), *loops_around(b, ignored)}
        for axis, sides in enumerate(zip(bits_by_axis(a), bits_by_axis(b), strict=True)):
            (base, first), (other, second) = (self._offset(op.subscripts[axis]) for op in (a, b))
            source = base.block.holder if isinstance(base, Parameter) else base and defining_op(base)
            may_change = isinstance(source, Op) and not loops.isdisjoint([source, *source.ancestors()])
            are_near = -(1 << len(sides[1])) < second - first < 1 << len(sides[0])
            if base is other and not may_change and not are_near:
                return False
        return True

    def _offset(self, value: Value) -> tuple[Value | None, int]:
        """Splits it into a base and a constant, which is too small for wrapping to matter."""
        op, is_wide = defining_op(value), t.bits_of(t.element_of(value.ty), self._index_bits) >= 32
        if isinstance(value, Literal) and abs(value.value) < _MOST_FACTOR:
            return None, value.value
        if op and self._widens(op):
            return self._offset(op.args[0])
        if is_wide and isinstance(op, ops.Add):
            (base, number), (other, more) = map(self._offset, op.args)
            if None in (base, other) and abs(number + more) < _MOST_FACTOR:
                return base or other, number + more
        return value, 0

    def _advance(self, value: Value, loop: ops.Repetition, outermost: Op) -> int:
        """The least by which it changes from one iteration to the next, if no other loop changes it."""

        def is_fixed(value: Value) -> bool:
            op = defining_op(value)
            if isinstance(value, Parameter):
                return value.block.holder is not outermost and outermost not in value.block.holder.ancestors()  # type: ignore[union-attr]
            if op is None or outermost not in op.ancestors():
                return True
            return not isinstance(op, ops.Access | ops.TileAccess) and all(map(is_fixed, op.args))

        if isinstance(loop, ops.For) and value is loop.counter and is_fixed(loop.args[0]):
            return abs(loop.literal_step(self._index_bits) or 1)
        op = defining_op(value)
        if self._widens(op):
            return self._advance(op.args[0], loop, outermost)  # type: ignore[union-attr]
        for moving, other in (op.args, op.args[::-1]) if isinstance(op, ops.Add | ops.Sub | ops.Mul) else ():
            if isinstance(op, ops.Mul) and isinstance(other, Literal):
                return abs(other.value) * self._advance(moving, loop, outermost)
            if not isinstance(op, ops.Mul) and is_fixed(other):
                return self._advance(moving, loop, outermost)
        return 0

    def _widens(self, op: Op | None) -> bool:
        if not isinstance(op, ops.Cast):
            return False
        old, new = t.element_of(op.args[0].ty), t.element_of(op.result.ty)
        is_wider = t.bits_of(new, self._index_bits) >= t.bits_of(old, self._index_bits)
        return old.is_integer and new.is_integer and is_wider

    # Alignment

    def is_multiple(self, value: Value, factor: int, skipped: Iterable[int] = ()) -> bool:
        """Of a power of two. In a tile, only the elements whose `skipped` bits are 0 count."""
        return any(self._factor(value, factor, frozenset(skipped), asks) == factor for asks in (False, True))

    def _factor(self, value: Value, wanted: int, skipped: frozenset[int], asks: bool) -> int:
        """The largest that is known, up to the one `wanted`. If it `asks`, it may rely on the launch."""
        if isinstance(value, Literal):
            return min(value.value & -value.value or wanted, wanted)
        if wanted == 1 or wanted > _MOST_FACTOR:
            return 1
        key = value, wanted, skipped, asks
        if key not in self._factors:
            self._factors[key] = max(min(self._find_factor(*key), wanted), 1)
        return self._factors[key]

    def _find_factor(self, value: Value, wanted: int, skipped: frozenset[int], asks: bool) -> int:
        def of(arg: Value, wanted: int = wanted, asks: bool = asks) -> int:
            return self._factor(arg, wanted, skipped, asks)

        if isinstance(value, Parameter):
            if isinstance(loop := value.block.holder, ops.For):
                return min(of(loop.args[0]), of(loop.args[2]))
            return wanted if asks and self.launch.is_scalar_multiple(value, wanted) else 1
        match op := defining_op(value):
            case ops.Alloc() if isinstance(value.ty, t.Var):
                # By induction: the var's loads have the factor while its stores are examined.
                before = dict(self._factors)
                self._factors[value, wanted, skipped, asks] = wanted
                if all(of(x.args[-1]) == wanted for x in (op, *value.users()) if not isinstance(x, ops.Load)):
                    return wanted
                self._factors = before
            case ops.Load() if isinstance(op.container, t.Var):
                return of(op.memory)
            case ops.Shape() | ops.Len() if asks:
                return wanted if self.launch.has_length_multiple(op.args[0], op.detail or 0, wanted) else 1
            case ops.Cast() if t.element_of(op.args[0].ty).is_integer:
                return of(op.args[0])
            case ops.Select():
                return min(map(of, op.args[1:]))
            case ops.Mul():
                known, other = sorted(op.args, key=lambda arg: -of(arg, asks=False))
                first = of(known, asks=False)
                first *= of(other, wanted // first)
                return first if first == wanted else of(known)
            case ops.And():
                return max(map(of, op.args))
            case ops.Shl() if isinstance(count := op.args[1], Literal) and 0 <= count.value < 8:
                return of(op.args[0], max(wanted >> count.value, 1)) << count.value
            case ops.Shr() if isinstance(count := op.args[1], Literal) and 0 <= count.value < 8:
                return of(op.args[0], wanted << count.value) >> count.value
            case ops.Div() | ops.FloorDiv() if isinstance(by := op.args[1], Literal) and by.value > 0:
                return of(op.args[0], wanted * by.value) // by.value if by.value.bit_count() == 1 else 1
            case ops.TileArange():
                return min(
                    (1 << bit for bit in all_bits(tile_of(value)) if bit not in skipped), default=wanted
                )
            case ops.TileRearrangement():
                bits = operand_bits(op)
                return self._factor(
                    op.args[0], wanted, frozenset(bits[x] for x in skipped if x in bits), asks
                )
            case _ if isinstance(op, _KEEP_FACTORS):
                return min(map(of, op.args))
        return 1

    # Contiguity

    def _find_step(self, value: Value, bit: int) -> int | None:
        """What setting one bit of its position adds to an element, if that is the same for all."""
        op = defining_op(value)
        if op is None or not holds_tile(value):
            return 0
        if isinstance(op, ops.TileArange):
            return 1 << bit
        if isinstance(op, ops.TileRearrangement):
            bits = operand_bits(op)
            return self._step(op.args[0], bits[bit]) if bit in bits else 0
        if not isinstance(op, ops.Lanewise | ops.Conversion):
            return None
        steps = [step for arg in op.args if (step := self._step(arg, bit)) is not None]
        if len(steps) < len(op.args) or not any(steps):
            return None if len(steps) < len(op.args) else 0
        if isinstance(op, ops.Add | ops.Sub) and t.element_of(value.ty).is_integer:
            return steps[0] + steps[1] * (1 if isinstance(op, ops.Add) else -1)
        return steps[0] if self._widens(op) else None

    def contiguity(self, op: ops.TileAccess) -> Contiguity:
        if op not in self._contiguities:
            self._contiguities[op] = self._contiguity(op)
        return self._contiguities[op]

    def stands_for(self, copy: Op, load: Op) -> None:
        """Notes a load that reads what another did."""
        assert isinstance(copy, ops.TileLoad) and isinstance(load, ops.TileLoad)
        self._contiguities[copy] = self.contiguity(load)
        self.accesses = [each for each in self.accesses if each is not load] + [copy]

    def _contiguity(self, op: ops.TileAccess) -> Contiguity:
        memory, last = op.memory, len(op.subscripts) - 1
        if not is_global(op):
            return Contiguity(last, [], 0)
        by_axis = (
            [self._counting(op, axis) for axis in range(last + 1)] if op.is_indexed else bits_by_axis(op)
        )
        long_axes = [axis for axis in range(last, -1, -1) if by_axis[axis]]
        axis = next((axis for axis in long_axes if self.launch.has_unit_stride(memory, axis)), None)
        if axis is None:
            return Contiguity(last, by_axis[long_axes[0]] if long_axes else [], 0)
        along, size = by_axis[axis], t.size_of(op.moved.element, self._index_bits)
        most = 0 if op.adds else min(log2(VECTOR_BYTES // size), len(along))
        for vector in range(most, 0, -1):
            is_aligned = self.is_multiple(op.subscripts[axis], 1 << vector, along[:vector])
            if is_aligned and self.launch.is_aligned(memory, size << vector, axis):
                is_ragged = not self.launch.has_length_multiple(memory, axis, 1 << vector)
                if not (is_ragged and op.is_indexed):
                    return Contiguity(axis, along, vector, is_ragged)
        return Contiguity(axis, along, 0)

    def _counting(self, op: ops.TileAccess, axis: int) -> list[int]:
        """The bits that add 1, 2, 4 and so on to one subscript of a gather, and nothing to the others."""
        bit_of = {}
        for bit in all_bits(op.moved):
            steps = [self._step(each, bit) for each in op.subscripts]
            if all(step == 0 for other, step in enumerate(steps) if other != axis):
                bit_of[steps[axis]] = bit
        along: list[int] = []
        while 1 << len(along) in bit_of:
            along.append(bit_of[1 << len(along)])
        return along
