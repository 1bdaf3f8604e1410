"""Inequalities between integers and lengths, such as `i * n + j < len(x)`, and proofs from them.

A variable is a value, a container's extent, a cube count or a product of those, read as a mathematical
integer. Arithmetic is seen through only where it is proved not to wrap. A proof replaces the latest variable
by one of its bounds, again and again, as Fourier-Motzkin elimination does. If only the launch's own values
are left, the launch may test the rest. The search gives up after a fixed number of steps.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.literals import as_signed, integer_range
from cubec.passes.analysis.launch import Launch, cube_count
from cubec.passes.utils.linear import Linear, Product, factors_of
from cubec.passes.utils.scopes import Scoped

_MAX_DEPTH = 10
_MAX_FACTS = 6
"""How many are kept for each variable. The newest are the most likely to matter."""
_MAX_STEPS, _STEPS_AMONG_FIXED = 32, 3
_MAX_TERMS, _MAX_DEGREE = 12, 4

_Cases = Sequence[Linear]
"""At least one of them is not negative."""


def extent(memory: Value, axis: int) -> Linear:
    """A container's length on an axis, however many ops ask for it."""
    ty = ops.container_type(memory)
    return Linear(int(ty.length)) if isinstance(ty, t.Array) else Linear.of((memory, int(axis)))


def viewed_axis(memory: Value, axis: int, index_bits: int) -> tuple[Value, int]:
    """The tensor under any views, and how many of its items make one step of the view along an axis."""
    items = 1
    while isinstance(view := defining_op(memory), ops.View) and view.detail is not None:
        new, old = (t.size_of(ops.container_type(each).item, index_bits) for each in (memory, view.args[0]))
        memory, items = view.args[0], items * (new // old if view.detail == axis else 1)
    return memory, items


class _Attempt:
    def __init__(self, may_ask: bool) -> None:
        self.may_ask = may_ask
        self.steps = _MAX_STEPS
        self.refused: Linear | None = None
        """The first condition that the sample launch has broken."""

    def without_asking(self) -> "_Attempt":
        """A short one, for what is left once only the launch's values are."""
        if not self.may_ask:
            return self
        attempt = _Attempt(may_ask=False)
        attempt.steps = _STEPS_AMONG_FIXED
        return attempt


class Relations:
    """What holds at one point of a kernel. `interval` gives the least and the greatest of a value there."""

    def __init__(self, interval: Callable[[Value], tuple[int, int]], kernel: Kernel, launch: Launch) -> None:
        self._interval_of_value, self._kernel, self._launch = interval, kernel, launch
        self._index_bits = kernel.index_bits
        self._facts: Scoped[Hashable, tuple[Linear, ...]] = Scoped()
        self._forms: dict[Value, Linear] = {}
        self._residues: dict[Value, Linear] = {}
        self._implied: dict[Hashable, list[_Cases]] = {}
        self._order: dict[Hashable, int] = {}
        self._depth = 0

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self._facts.scope():
            yield
        self._forget()

    def introduce(self, value: Value) -> None:
        """In the order of the text."""
        self._order[value] = len(self._order) + 1

    def assume(self, nonnegative: Linear) -> None:
        for variable in nonnegative.terms:
            self._facts[variable] = (nonnegative, *(self._facts.get(variable) or ()))[:_MAX_FACTS]
        self._forget()

    def _forget(self) -> None:
        for derived in (self._forms, self._residues, self._implied):
            derived.clear()

    # Values as expressions

    def form(self, value: Value) -> Linear:
        """An expression that equals the value here."""
        if isinstance(value, Literal):
            return Linear(value.value)
        if value not in self._forms:
            self._forms[value] = Linear.of(value)
            residue = self._residue(value)
            if value in residue.terms or self.fits(residue, value.ty):
                self._forms[value] = residue
        return self._forms[value]

    def fits(self, expression: Linear, ty: t.Type) -> bool:
        low, high = integer_range(t.element_of(ty), self._index_bits)
        return self.ensures(expression - low, Linear(high) - expression)

    def counts_from_start(self, op: Op) -> bool:
        """Whether it chooses where the end of a Python slice lies, and that end is not negative."""
        if not (isinstance(op, ops.Select) and isinstance(defining_op(op.args[1]), ops.SubSat)):
            return False
        test = defining_op(op.args[0])
        if not (isinstance(test, ops.Lt) and t.is_integer(test.args[0].ty)):
            return False
        return self.ensures(self.form(test.args[0]) - self.form(test.args[1]))

    def _residue(self, value: Value) -> Linear:
        """It equals the value modulo its type's size. So `i + 1 - 1` is `i`, even if it wraps."""
        if isinstance(value, Literal):
            return Linear(as_signed(value.value, self._bits(value)))
        if value not in self._residues:
            op = defining_op(value)
            # A fact about the value would be lost if it were replaced by its operands.
            is_opaque = op is None or self._facts.get(value) or self._depth >= _MAX_DEPTH
            self._depth += 1
            found = None if is_opaque or op is None else self._expand(op)
            self._depth -= 1
            self._residues[value] = found or Linear.of(value)
        return self._residues[value]

    def _expand(self, op: Op) -> Linear | None:
        if isinstance(op, ops.Len | ops.Shape):
            memory, items = viewed_axis(op.args[0], op.detail or 0, self._index_bits)
            return extent(memory if items == 1 else op.args[0], op.detail or 0)
        if isinstance(op, ops.RequestedCubes):
            return Linear.of((ops.RequestedCubes, op.detail))
        if isinstance(op, ops.CubeCount):
            return self._cubes(op.axis)
        if self.counts_from_start(op):
            return self._residue(op.args[2])
        if not op.args or not all(t.is_integer(arg.ty) for arg in op.args):
            return None
        a, b = op.args[0], op.args[-1]
        match op:
            case ops.Add():
                return self._residue(a) + self._residue(b)
            case ops.Sub():
                return self._residue(a) - self._residue(b)
            case ops.Neg():
                return self._residue(a) * -1
            case ops.Mul():
                return self.times(self._residue(a), self._residue(b))
            case ops.Shl() if isinstance(b, Literal) and 0 <= b.value < self._bits(a):
                return self._residue(a) * (1 << b.value)
            case ops.Cast() | ops.Const() | ops.AssumeUniform():
                return self._residue(a) if self._bits(op.result) <= self._bits(a) else self.form(a)
            case ops.ToIndex() if self.fits(self.form(a), t.INDEX):
                return self.form(a)
        return None

    def _cubes(self, axis: int | None) -> Linear:
        if axis is not None:
            return cube_count(axis)
        return Linear.of(self._product(factor for each in range(3) for factor in cube_count(each).terms))

    def times(self, a: Linear, b: Linear) -> Linear | None:
        if not (a.terms and b.terms):
            return a * b.constant if a.terms else b * a.constant
        total = (a * b.constant).plus(Linear(0, b.terms), a.constant)
        for left, left_times in a.terms.items():
            for right, right_times in b.terms.items():
                factors = (*factors_of(left), *factors_of(right))
                if len(factors) > _MAX_DEGREE or len(total.terms) >= _MAX_TERMS:
                    return None
                total = total.plus(Linear.of(self._product(factors)), left_times * right_times)
        return total

    def _product(self, factors: Iterable[Hashable]) -> Hashable:
        """What the kernel has not computed comes first."""
        listed = list(factors)
        for factor in listed:
            self._order.setdefault(factor, -len(self._order) - 1)
        return Product(sorted(listed, key=self._order.__getitem__)) if len(listed) > 1 else listed[0]

    def _bits(self, value: Value) -> int:
        return t.bits_of(t.element_of(value.ty), self._index_bits)

    # Proofs

    def proves(self, nonnegative: Linear) -> bool:
        return self._search(nonnegative, (), _Attempt(may_ask=False)) is not None

    def ensures(self, *nonnegative: Linear, is_wanted: bool = False) -> bool:
        """As `proves`, but the proofs may end in conditions for the launch to test."""
        conditions = []
        for goal in nonnegative:
            search = _Attempt(may_ask=True)
            if (found := self._search(goal, (), search)) is None:
                if is_wanted and search.refused:
                    self._launch.miss(search.refused)
                return False
            conditions += found
        for condition in conditions:
            self._launch.rely_on(condition)
        return True

    def _search(self, goal: Linear, used: tuple[_Cases, ...], search: _Attempt) -> list[Linear] | None:
        """The conditions on the launch under which it is not negative."""
        least = {each: times * self._interval(each)[times < 0] for each, times in goal.terms.items()}
        if goal.constant + sum(least.values()) >= 0:
            return []
        search.steps -= 1
        if search.steps < 0:
            return None
        for variable in sorted(goal.terms, key=self._position, reverse=True):
            is_fixed = self._launch.is_fixed(variable)
            # The launch would rather test the goal than a weaker bound on it.
            found = self._eliminate(variable, goal, used, search.without_asking() if is_fixed else search)
            if found is not None:
                return found
            if not is_fixed:
                goal = goal.plus(Linear.of(variable), -goal.terms[variable]) + least[variable]
        if search.may_ask and goal.terms:
            if self._launch.could_rely_on(goal):
                return [goal]
            search.refused = search.refused or goal
        return None

    def _eliminate(
        self, variable: Hashable, goal: Linear, used: tuple[_Cases, ...], search: _Attempt
    ) -> list[Linear] | None:
        attempts = [
            (cases, [_without(variable, goal, fact) for fact in cases])
            for cases in self._bounds(variable, goal.terms[variable] > 0)
            if sum(cases is each for each in used) < 2
        ]
        for cases, goals in sorted(attempts, key=lambda attempt: self._cost(attempt[1])):
            conditions: list[Linear] = []
            for each in goals:
                if (found := self._search(each, (*used, cases), search)) is None:
                    break
                conditions += found
            else:
                return conditions
        return None

    def _cost(self, goals: Sequence[Linear]) -> tuple[bool, int, int]:
        """A bound that the kernel tests for is tighter than the size of the launch."""
        variables = [factor for goal in goals for variable in goal.terms for factor in factors_of(variable)]
        has_count = any(type(each) is tuple and each[0] is ops.CubeCount for each in variables)
        return has_count, sum(not self._launch.is_fixed(each) for each in variables), len(variables)

    def _position(self, variable: Hashable) -> tuple[int, int]:
        factors = factors_of(variable)
        return max(self._order.get(factors[-1], 0), 0), len(factors)

    def _interval(self, variable: Hashable) -> tuple[int, int]:
        if isinstance(variable, Value):
            return self._interval_of_value(variable)
        if type(variable) is tuple and isinstance(variable[0], Value):
            memory, items = viewed_axis(variable[0], variable[1], self._index_bits)
            low, high = self._launch.interval((memory, variable[1])) or (0, (1 << self._index_bits) - 1)
            return low // items, high // items
        if type(variable) is not Product:
            return self._launch.interval(variable) or (0, (1 << self._index_bits) - 1)
        ends = [1]
        for factor in variable:
            ends = [end * other for end in ends for other in self._interval(factor)]
        return min(ends), max(ends)

    def _bounds(self, variable: Hashable, from_below: bool) -> list[_Cases]:
        sign = 1 if from_below else -1
        return [
            cases
            for cases in self._known_of(variable)
            if all(sign * each.terms.get(variable, 0) > 0 for each in cases)
        ]

    def _known_of(self, variable: Hashable) -> list[_Cases]:
        if variable not in self._implied:
            known = self._implied[variable] = [(fact,) for fact in self._facts.get(variable) or ()]
            if self._depth < _MAX_DEPTH:
                self._depth += 1
                if type(variable) is Product:
                    known += list(self._implied_by_factors(variable))
                elif isinstance(variable, Value) and (op := defining_op(variable)):
                    known += list(self._implied_by(op, Linear.of(variable)))
                self._depth -= 1
        return self._implied[variable]

    def _implied_by_factors(self, product: Product) -> Iterator[_Cases]:
        """An inequality may be multiplied by what is not negative."""
        for place in reversed(range(len(product))):
            factor, others = product[place], Linear.of(self._product(product[:place] + product[place + 1 :]))
            if not self._launch.is_fixed(factor) and self.proves(others):
                yield from (cases for cases in self._known_of(factor) if product in cases[0].terms)
                low, high = self._interval(factor)
                ends = [Linear.of(factor) - low], [Linear(high) - Linear.of(factor)]
                for cases in (*self._known_of(factor), *ends):
                    scaled = [found for each in cases if (found := self.times(each, others))]
                    if len(scaled) == len(cases):
                        yield scaled
                return

    def _implied_by(self, op: Op, result: Linear) -> Iterator[_Cases]:
        """What an op that is not linear says of its result."""
        if isinstance(op, ops.CubePos | ops.AbsolutePos):
            units = self._kernel.units if op.axis is None else self._kernel.cube_dim[op.axis]
            if self._launch.is_fixed((ops.CubeCount, 0)):
                yield [self._cubes(op.axis) * (units if isinstance(op, ops.AbsolutePos) else 1) - 1 - result]
        operands = op.args[1:] if isinstance(op, ops.Select) else op.args
        if not isinstance(op, _BOUNDED) or not all(t.is_integer(each.ty) for each in operands):
            return
        a, b = map(self.form, operands)
        match op:
            case ops.Min() | ops.Minimum():
                yield from ([a - result], [b - result], [result - a, result - b])
            case ops.Max() | ops.Maximum():
                yield from ([result - a], [result - b], [a - result, b - result])
            case ops.Select():
                yield from ([result - a, result - b], [a - result, b - result])
            case ops.SubSat() if not t.element_of(op.result.ty).is_signed:
                yield from ([result - a + b], [a - result])
                yield [a - b - result] if self.proves(result - 1) else [a - b - result, result * -1]
            case ops.And():
                for mask in filter(self.proves, (a, b)):
                    yield from ([result], [mask - result])
            case ops.Mod() | ops.Rem() if self.ensures(b - 1):
                yield [b - 1 - result]
                if isinstance(op, ops.Mod) or self.proves(a):
                    yield [result]
            case ops.Div() | ops.FloorDiv() | ops.Shr() if self.proves(a) and self.proves(b):
                yield from ([result], [a - result])
                if isinstance(op, ops.Shr):
                    b = Linear(1 << b.constant if not b.terms and b.constant < self._bits(op.result) else 0)
                if self.ensures(b - 1) and (product := self.times(result, b)):
                    yield from ([quotient - 1 - result] for quotient in self._exceeding_multiples(a, b))
                    yield from ([a - product], [product + b - 1 - a])

    def _exceeding_multiples(self, dividend: Linear, divisor: Linear) -> Iterator[Linear]:
        """Each `h` for which it is known that `dividend < h * divisor`, as under `if i < h * w`."""
        if divisor.constant or list(divisor.terms.values()) != [1]:
            return
        wanted = Counter(factors_of(*divisor.terms))
        for fact in [fact for variable in dividend.terms for fact in self._facts.get(variable) or ()]:
            for variable in fact.terms:
                factors = Counter(factors_of(variable))
                if wanted < factors and self.proves(Linear.of(variable) - 1 - dividend):
                    yield Linear.of(self._product((factors - wanted).elements()))


def _without(variable: Hashable, goal: Linear, fact: Linear) -> Linear:
    """What is left to prove. A goal is an integer, so it is enough that it exceeds -1."""
    scale = abs(fact.terms[variable])
    rest = (goal * scale + (scale - 1)).plus(fact, -abs(goal.terms[variable]))
    common = math.gcd(*rest.terms.values())
    if common <= 1:
        return rest
    return Linear(rest.constant // common, {each: times // common for each, times in rest.terms.items()})


_BOUNDED = (
    *(ops.Min, ops.Minimum, ops.Max, ops.Maximum, ops.Select, ops.And, ops.SubSat),
    *(ops.Mod, ops.Rem, ops.Div, ops.FloorDiv, ops.Shr),
)
