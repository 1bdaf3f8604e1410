"""The range of each integer, and its relations to others and to lengths, at each point of a kernel."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from cubec import types as t
from cubec.artifact.conditions import MOST_PERSISTENT_CUBES
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.literals import integer_range
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.relations import Relations, extent, viewed_axis
from cubec.passes.utils.linear import Linear
from cubec.passes.utils.scopes import Scoped

_OPPOSITE: dict[type[Op], type[Op]] = {ops.Lt: ops.Ge, ops.Le: ops.Gt, ops.Gt: ops.Le, ops.Ge: ops.Lt}
_MAX_CONDITION_DEPTH = 8


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


class Ranges:
    """`walk` gives each op in turn, and meanwhile `of`, `is_below` and `relations` answer for that point."""

    def __init__(self, kernel: Kernel, launch: Launch | None = None) -> None:
        self.kernel, self.launch = kernel, launch or Launch()
        self._ranges: Scoped[Value, Range] = Scoped()
        self._stored: dict[Value, Range] = {}
        """For each var, all that it has been given so far."""
        self._in_loops: Scoped[Value, Range] = Scoped()
        """What the loops around this point may have given it besides."""
        self.relations = Relations(self.of, kernel, self.launch)

    def of(self, value: Value) -> Range:
        if isinstance(value, Literal):
            return Range(value.value, value.value)
        return self._ranges.get(value) or self._of_fixed(value, value.ty)

    def _of_fixed(self, variable: Hashable, ty: t.Type) -> Range:
        whole, known = self._of_type(ty), self.launch.interval(variable)
        return Range(known[0], min(known[1], whole.high)) if known else whole

    def fits(self, value: Value, ty: t.Type) -> bool:
        own, whole = self.of(value), self._of_type(ty)
        is_inside = whole.low <= own.low and own.high <= whole.high
        return is_inside or self.relations.fits(self.relations.form(value), ty)

    def is_below(self, value: Value, limit: Linear) -> bool:
        """The launch may have to test something for it."""
        if not limit.terms and self.of(value).high < limit.constant:
            return True
        return self.relations.ensures(limit - 1 - self.relations.form(value), is_wanted=True)

    def is_inside(self, subscript: Value, memory: Value, axis: int) -> bool:
        """As `is_below`, for a container's length. That of a tensor's view follows from the tensor's."""
        whole, items = viewed_axis(memory, axis, self.kernel.index_bits)
        if items == 1:
            return self.is_below(subscript, extent(whole, axis))
        form = self.relations.form(subscript)
        if self.relations.proves(extent(memory, axis) - 1 - form):
            return True
        return self.relations.ensures(extent(whole, axis) - (form + 1) * items, is_wanted=True)

    def ensures(self, condition: Value) -> bool:
        op = defining_op(condition)
        if not (isinstance(op, ops.Comparison) and t.is_integer(op.args[0].ty)):
            return False
        if isinstance(op, ops.Eq):
            return all(self.is_below(a, self.relations.form(b) + 1) for a, b in (op.args, op.args[::-1]))
        less, more = op.args[::-1] if isinstance(op, ops.Gt | ops.Ge) else op.args
        if self.is_below(less, self.relations.form(more) + isinstance(op, ops.Le | ops.Ge)):
            return True
        return isinstance(op, ops.Ne) and self.is_below(more, self.relations.form(less))

    def walk(
        self,
        visit: Callable[[Op], None],
        block: Block | None = None,
        defined: Callable[[Op, Value], None] = lambda op, value: None,
    ) -> None:
        """`defined` gets each integer result and counter, once its range is known."""
        for op in (block or self.kernel.body).statements():
            visit(op)
            if op.outputs and t.is_integer(op.result.ty):
                self._define(op)
                defined(op, op.result)
            elif isinstance(op, ops.Alloc | ops.Store):
                self._store(op)
            elif isinstance(op, ops.Call):
                for var in filter(self._stored.get, op.args):
                    self._stored[var] = self._of_type(ops.container_type(var).item)
            for inner in op.blocks:
                with self._ranges.scope(), self._in_loops.scope(), self.relations.scope():
                    if isinstance(op, ops.If):
                        self._assume(op.args[0], inner is op.then)
                    elif isinstance(op, ops.For):
                        self._count(op)
                        defined(op, op.counter)
                    if isinstance(op, ops.Repetition):
                        self._enter(op)
                    self.walk(visit, inner, defined)
            if isinstance(op, ops.If):
                for arm in op.blocks:
                    if isinstance(arm.last, ops.Jump):
                        self._assume(op.args[0], arm is not op.then)

    def _of_type(self, ty: t.Type) -> Range:
        return Range(*integer_range(t.element_of(ty), self.kernel.index_bits))

    def _store(self, op: ops.Alloc | ops.Store) -> None:
        if isinstance(op.container, t.Var) and t.is_integer(op.container.item):
            new = self.of(op.args[-1])
            if isinstance(op, ops.Alloc):
                self._stored[op.result] = new
            else:
                self._stored[op.memory] = new.joined(self._stored[op.memory])

    def _enter(self, loop: ops.Repetition) -> None:
        """Of a var that a loop changes, nothing is known unless it only moves toward zero, as by `>>= 1`."""
        for op in loop.body.all_ops():
            for var in filter(self._stored.get, op.args if isinstance(op, ops.Store | ops.Call) else ()):
                later = Range(0, 0) if _shrinks(op) else self._of_type(ops.container_type(var).item)
                self._in_loops[var] = later.joined(self._in_loops.get(var) or later)

    def _define(self, op: Op) -> None:
        self.relations.introduce(op.result)
        found, whole = self._compute(op), self._of_type(op.result.ty)
        # A range that leaves the type means the value may have wrapped, and then nothing is known.
        if found is not None and whole.low <= found.low <= found.high <= whole.high:
            self._ranges[op.result] = found

    def _compute(self, op: Op) -> Range | None:
        if isinstance(op, ops.Topology):
            return self._topology(op)
        if isinstance(op, ops.Len | ops.Shape):
            memory, items = viewed_axis(op.args[0], axis := int(op.detail or 0), self.kernel.index_bits)
            return Range(*(end // items for end in self._of_fixed((memory, axis), t.INDEX)))
        if isinstance(op, ops.RequestedCubes):
            return self._of_fixed((ops.RequestedCubes, op.detail), t.INDEX)
        if isinstance(op, ops.Load):
            stored = self._stored.get(op.memory)
            return stored and stored.joined(self._in_loops.get(op.memory) or stored)
        if isinstance(op, ops.Select):
            return self.of(op.args[1]).joined(self.of(op.args[2]))
        if not op.args or not all(t.is_integer(arg.ty) or arg.ty is t.BOOL for arg in op.args):
            return None
        a, b = self.of(op.args[0]), self.of(op.args[-1])
        bits = t.bits_of(t.element_of(op.result.ty), self.kernel.index_bits)
        match op:
            case ops.Cast() | ops.ToIndex() | ops.Bitcast() | ops.Const() | ops.AssumeUniform():
                return a
            case ops.Add():
                return Range(a.low + b.low, a.high + b.high)
            case ops.Sub():
                return Range(a.low - b.high, a.high - b.low)
            case ops.Mul():
                products = [x * y for x in a for y in b]
                return Range(min(products), max(products))
            case ops.Min() | ops.Minimum():
                return Range(min(a.low, b.low), min(a.high, b.high))
            case ops.Max() | ops.Maximum():
                return Range(max(a.low, b.low), max(a.high, b.high))
            case ops.And() if a.low >= 0 or b.low >= 0:
                return Range(0, min(side.high for side in (a, b) if side.low >= 0))
            case ops.Mod() if b.low > 0:
                return Range(0, b.high - 1 if a.low < 0 else min(a.high, b.high - 1))
            case ops.FloorDiv() | ops.Shr() if a.low < 0 <= b.low:
                return Range(a.low, max(a.high, 0))
            case _ if a.low < 0 or b.low < 0:
                return None
            case ops.Or() | ops.Xor():
                return Range(0, (1 << max(a.high, b.high).bit_length()) - 1)
            case ops.Shl() if b.high < bits:
                return Range(a.low << b.low, a.high << b.high)
            case ops.Shr():
                return Range(a.low >> b.high, a.high >> b.low) if b.high < bits else Range(0, a.high)
            case ops.Div() | ops.FloorDiv():
                return Range(a.low // b.high, a.high // b.low) if b.low else Range(0, a.high)
            case ops.Rem() | ops.Mod():
                return Range(0, min(a.high, b.high - 1) if b.low else a.high)
        return None

    def _topology(self, op: ops.Topology) -> Range | None:
        kernel = self.kernel
        counts = {
            ops.UnitPos: kernel.units if op.axis is None else kernel.cube_dim[op.axis],
            ops.UnitPosPlane: min(kernel.plane_dim, kernel.units),
            ops.PlanePos: -(-kernel.units // kernel.plane_dim),
        }
        if op.flat in counts:
            return Range(0, counts[op.flat] - 1)
        if op.axis is None or op.flat is ops.CubeDim:
            return None
        started = 1, 1 if op.axis else MOST_PERSISTENT_CUBES
        cubes = started if kernel.settings.persistent else self.launch.interval((ops.CubeCount, op.axis))
        if not cubes:
            return None
        if op.flat is ops.CubeCount:
            return Range(*cubes)
        return Range(0, cubes[1] * (1 if op.flat is ops.CubePos else kernel.cube_dim[op.axis]) - 1)

    def _count(self, loop: ops.For) -> None:
        start, stop, step = loop.args
        self.relations.introduce(loop.counter)
        literal = loop.literal_step(self.kernel.index_bits)
        steps = self.of(step) if literal is None else Range(literal, literal)
        first, end = self.of(start), self.of(stop)
        largest_positive = (1 << t.bits_of(t.element_of(step.ty), self.kernel.index_bits) - 1) - 1
        if steps.low >= 0 and steps.high <= largest_positive:
            last = end.high - 1
            if literal and first.low == first.high:
                last -= (last - first.low) % literal
            self._ranges[loop.counter] = Range(first.low, max(last, first.low))
            self._assume_order(start, loop.counter, 0)
            distance = self.relations.form(stop) - self.relations.form(start)
            is_whole = literal and literal > 1 and self.launch.is_multiple(distance, literal)
            self._assume_order(loop.counter, stop, literal if literal and is_whole else 1)
        else:
            self._ranges[loop.counter] = Range(min(first.low, end.low), max(first.high, end.high))
            if steps.high <= 0:
                self._assume_order(stop, loop.counter, 1)
                self._assume_order(loop.counter, start, 0)

    def _assume(self, condition: Value, holds: bool, depth: int = 0) -> None:
        op = defining_op(condition)
        if op is None or depth > _MAX_CONDITION_DEPTH:
            return
        if isinstance(op, ops.Not):
            self._assume(op.args[0], not holds, depth + 1)
        elif isinstance(op, ops.And if holds else ops.Or):
            for part in op.args:
                self._assume(part, holds, depth + 1)
        elif isinstance(op, ops.Load) and holds:
            for implied in _implied_by_flag(op):
                self._assume(*implied, depth + 1)
        elif type(op) in _OPPOSITE and t.is_integer(op.args[0].ty):
            relation = type(op) if holds else _OPPOSITE[type(op)]
            less, more = op.args if relation in (ops.Lt, ops.Le) else op.args[::-1]
            gap = int(relation in (ops.Lt, ops.Gt))
            a, b = self.of(less), self.of(more)
            self._assume_order(less, more, gap)
            if a.low + gap <= b.high:
                self._ranges[less] = Range(a.low, min(a.high, b.high - gap))
                self._ranges[more] = Range(max(b.low, a.low + gap), b.high)
        elif isinstance(op, ops.Eq | ops.Ne) and t.is_integer(op.args[0].ty):
            for less, more in (op.args, op.args[::-1]):
                if holds == isinstance(op, ops.Eq):
                    self._assume_order(less, more, 0)
                elif self.relations.proves(self.relations.form(more) - self.relations.form(less)):
                    self._assume_order(less, more, 1)

    def _assume_order(self, less: Value, more: Value, gap: int) -> None:
        self.relations.assume(self.relations.form(more) - self.relations.form(less) - gap)


def _shrinks(store: Op) -> bool:
    change = defining_op(store.args[-1]) if isinstance(store, ops.Store) else None
    if not isinstance(change, ops.Shr | ops.Div | ops.FloorDiv):
        return False
    source, by = defining_op(change.args[0]), change.args[1]
    is_own = isinstance(source, ops.Load) and source.memory is store.args[0]
    return is_own and isinstance(by, Literal) and by.value > 0


def _implied_by_flag(load: ops.Load) -> list[tuple[Value, bool]]:
    """If only one store can make a var true, as in Python's `a and b`: what held where that ran."""
    alloc = defining_op(load.memory)
    if not (alloc and isinstance(load.container, t.Var)):
        return []
    writers = [op for op in (alloc, *load.memory.users()) if not isinstance(op, ops.Load)]
    setters = [op for op in writers if isinstance(op, ops.Call) or not _stores_false(op)]
    if len(setters) != 1 or isinstance(setters[0], ops.Call):
        return []
    around = set(setters[0].ancestors()).difference(alloc.ancestors())
    path = [
        op.block for op in (setters[0], *setters[0].ancestors()) if op.parent and op.block.holder in around
    ]
    taken = [(arm.holder.args[0], arm is arm.holder.then) for arm in path if isinstance(arm.holder, ops.If)]
    loops = {op for op in around if isinstance(op, ops.Repetition)}
    # It may have run in any iteration, so only what is the same in all of them is known.
    implied, invariant = [*reversed(taken), (setters[0].args[-1], True)], []
    for condition, holds in implied:
        source = defining_op(condition)
        if source is None or loops.isdisjoint(source.ancestors()):
            invariant.append((condition, holds))
        elif holds and isinstance(source, ops.And) and len(implied) < 1 << _MAX_CONDITION_DEPTH:
            implied += [(arg, True) for arg in source.args]
    return invariant


def _stores_false(op: Op) -> bool:
    value, holder = op.args[-1], op.block.holder
    if isinstance(holder, ops.If) and op.block is holder.otherwise and value is holder.args[0]:
        return True
    return isinstance(value, Literal) and not value.value
