"""What is known of a kernel's arguments: what its parameters declare, and what holds in a sample launch.

Each answer that comes from the sample is recorded as a condition, which the runtime tests at every launch.
"""

import math
from collections.abc import Hashable, Sequence

from cubec import types as t
from cubec.artifact.conditions import MOST_DERIVED_MAP_LENGTH, Assumptions, Condition, Polynomial, Sample
from cubec.ir import ops
from cubec.ir.core import Op, Value, defining_op
from cubec.ir.functions import Kernel, KernelAttributes
from cubec.passes.analysis.parameters import argument_slots
from cubec.passes.utils.linear import Linear, factors_of

_LIMITS = (1 << 28, (1 << 31) - 1)
"""Sizes are taken to stay below the first of these that the sample's do. Eight of the first fit an i32."""
_MOST_INEQUALITIES = 24
_MOST_MISSED = 8
_MOST_COEFFICIENT = 1 << 16
_MAP_BYTES, _MOST_MAP_AXES, _MOST_MAP_STRIDE = 16, 5, (1 << 40) - 1
_CARRY_A_SIZE = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Min, ops.Max, ops.Clamp, ops.Select, ops.And, ops.Shl, ops.Shr),
    *(ops.Div, ops.Rem, ops.FloorDiv, ops.Mod, ops.Cast, ops.ToIndex, ops.Const),
    *(ops.TileBroadcast, ops.TileReshape),
)


def cube_count(axis: int) -> Linear:
    return Linear.of((ops.CubeCount, axis))


class Launch:
    """Answers a pass's questions about the arguments. With no sample, it knows only what they declare.

    A *place* is an index into the sample's values: the three cube counts, and then the params. A variable is
    *fixed* if the host knows it: an extent, a cube count, or a scalar that is a size. A condition that the
    sample breaks is *missed*, and a later launch that meets it may get a faster variant. `is_wanted` says
    whether a condition is worth that compile.
    """

    def __init__(self, kernel: Kernel | None = None, sample: Sample | None = None) -> None:
        self._sample = sample or Sample(())
        self._kernel = kernel or Kernel.with_settings("", KernelAttributes((1,)), None)
        self._is_tiled = self._lowers_tiles = self._kernel.settings.tiled
        self._by_counts: dict[type[Op], dict[Hashable, int]] = {ops.CubeCount: {}, ops.RequestedCubes: {}}
        self._integers: dict[Value, int] = {}
        self._layout: dict[Hashable, int] = {}
        self._intervals: dict[int, tuple[int, int] | None] = {}
        self._required: dict[Condition, None] = {}
        self._missed: dict[Condition, None] = {}
        self._inequalities: dict[Polynomial, int] = {}
        """The least constant that each polynomial has been given."""
        self._extents: set[int] = set()
        if kernel and sample:
            self._find_places(kernel)

    def _find_places(self, kernel: Kernel) -> None:
        places: dict[Hashable, int] = {}
        sizes = _sizes(kernel)
        for place, slot in enumerate(argument_slots(kernel), 3):
            if slot.role in ("length", "shape"):
                places[slot.param, slot.axis or 0] = place
                self._extents.add(place)
            elif slot.role in ("pointer", "stride"):
                self._layout[slot.param, slot.axis] = place
            elif slot.param and t.is_integer(slot.param.ty):
                self._integers[slot.param] = place
        places |= {param: place for param, place in self._integers.items() if param in sizes}
        for counts, known in self._by_counts.items():
            known |= places | {(counts, axis): axis for axis in range(3)}

    @property
    def _places(self) -> dict[Hashable, int]:
        """Of the fixed variables. A persistent kernel's own cube count is not the one that was asked for."""
        return self._by_counts[ops.RequestedCubes if self._kernel.settings.persistent else ops.CubeCount]

    def finish_tiles(self) -> None:
        """Ends the questions whose answers make up a tiled kernel's layout."""
        self._lowers_tiles = False

    def _grants(self, *conditions: Condition, is_wanted: bool = True) -> bool:
        """Whether all hold in the sample. For the lowering of tiles, they are always wanted."""
        if self._lowers_tiles:
            return self._relies_on(Condition("layout", conditions))
        if not is_wanted and not all(each.holds(self._sample.values) for each in conditions):
            return False
        return all(map(self._relies_on, conditions))

    def _relies_on(self, condition: Condition, is_wanted: bool = True) -> bool:
        if condition.kind == "multiple" and not self._sample.trusts_multiples:
            return False
        holds = condition.holds(self._sample.values)
        if holds or is_wanted:
            (self._required if holds else self._missed)[condition] = None
        return holds

    # Sizes

    def interval(self, variable: Hashable) -> tuple[int, int] | None:
        place = self._places.get(variable)
        if place is not None and place not in self._intervals:
            has_units = place < 3 and not self._kernel.settings.persistent
            low, scale = int(place < 3), self._kernel.cube_dim[place] if has_units else 1
            choices = [Condition("within", (place, low, limit // scale)) for limit in _LIMITS]
            holding = [each for each in choices if each.holds(self._sample.values)]
            self._missed |= dict.fromkeys(each for each in choices[:1] if each not in holding)
            self._intervals[place] = holding[0].operands[1:] if holding else None
        return None if place is None else self._intervals[place]

    def known_interval(self, variable: Hashable) -> tuple[int, int] | None:
        """If something has asked for it already."""
        return self._intervals.get(self._places.get(variable, -1))

    def is_flat(self) -> bool:
        """Whether the cubes lie along x alone."""
        conditions = [Condition("within", (axis, 1, 1)) for axis in (1, 2)]
        if not self._places or self._kernel.settings.persistent:
            return bool(self._places)
        return self._grants(*conditions, is_wanted=False)

    def is_fixed(self, variable: Hashable) -> bool:
        return all(factor in self._places for factor in factors_of(variable))

    def could_rely_on(self, nonnegative: Linear) -> bool:
        """Whether an inequality of fixed variables holds in the sample, and is likely to go on holding."""
        terms, constant = self._polynomial(nonnegative)
        places = {place for term in terms for place in term[1:]}
        is_tight = len(places) > 1 and constant < _MOST_COEFFICIENT
        is_denied = is_tight and not places.isdisjoint(self._sample.volatile)
        has_room = terms in self._inequalities or len(self._inequalities) < _MOST_INEQUALITIES
        if is_denied or not has_room or not self._sample.relates_sizes:
            return False
        # The rest refuses what may hold only by chance, or while a factor such as a stage's span is still 1.
        if max(places) < 3 or max(map(abs, nonnegative.terms.values())) > _MOST_COEFFICIENT:
            return False
        factors = {place for term in terms if len(term) > 2 for place in term[1:]} - self._extents
        later = [
            max(value, 2) if place in factors else value for place, value in enumerate(self._sample.values)
        ]
        return all(map(_at_least(terms, constant).holds, (self._sample.values, later)))

    def rely_on(self, nonnegative: Linear) -> None:
        terms, constant = self._polynomial(nonnegative)
        if (
            terms[0][0] == 1
            and len(terms) == 1
            and len(terms[0]) == 2
            and (old := self._intervals.get(terms[0][1]))
        ):
            self._intervals[terms[0][1]] = max(old[0], -constant), old[1]
            return
        self._inequalities[terms] = min(constant, self._inequalities.get(terms, constant))

    def miss(self, nonnegative: Linear) -> None:
        """Records one on extents alone as missed. Cube counts and scalars change too often for that."""
        terms, constant = self._polynomial(nonnegative)
        is_steady = all(place in self._extents for term in terms for place in term[1:])
        condition = _at_least(terms, constant)
        if is_steady and abs(constant) <= _MOST_COEFFICIENT and not condition.holds(self._sample.values):
            self._missed[condition] = None

    def is_multiple(self, expression: Linear, factor: int) -> bool:
        if expression.constant % factor:
            return False
        places = [
            self._places.get(variable) for variable, times in expression.terms.items() if times % factor
        ]
        if len(places) != 1 or places[0] is None or not self._sample.relates_sizes:
            return not places
        return self._relies_on(Condition("multiple", (places[0], factor)), is_wanted=False)

    def _polynomial(self, expression: Linear) -> tuple[Polynomial, int]:
        divisor = math.gcd(*expression.terms.values())
        terms = (
            (coefficient // divisor, *sorted(self._places[factor] for factor in factors_of(variable)))
            for variable, coefficient in expression.terms.items()
        )
        return tuple(sorted(terms)), expression.constant // divisor

    # Layouts

    def has_unit_stride(self, tensor: Value, axis: int) -> bool:
        place, is_last = self._layout.get((tensor, axis)), axis == ops.container_type(tensor).rank - 1
        if not isinstance(tensor.ty, t.Tensor) or (is_last and tensor.ty.contiguous):
            return True
        if place is None or (not is_last and self._sample.values[place + 1] == 1):
            return False
        return self._grants(Condition("within", (place, 1, 1)), is_wanted=is_last)

    def is_short(self, memory: Value) -> bool:
        """Whether its rows are contiguous, and a position in it less a small constant is still an i32."""
        ty = ops.container_type(memory)
        extents = [self.interval((memory, axis)) for axis in range(ty.rank)]
        if not all(each and each[1] == _LIMITS[0] for each in extents):
            return False
        if isinstance(ty, t.Tensor) and not self.has_unit_stride(memory, ty.rank - 1):
            return False
        span = tuple(
            (-1, self._places[memory, axis], self._layout[memory, axis]) for axis in range(ty.rank - 1)
        )
        return not span or self._relies_on(_at_least(span, 1 << 30), is_wanted=False)

    def is_aligned(self, memory: Value, size: int, axis: int | None = None) -> bool:
        """Whether its address and its strides are multiples of so many bytes, but for the stride of `axis`.

        That is the last one by default.
        """
        ty = ops.container_type(memory)
        axis = ty.rank - 1 if axis is None else axis
        if getattr(ty, "aligned", False) and t.ALIGNED_BYTES % size == 0 and axis == ty.rank - 1:
            return True
        if all(t.size_of(t.lane_of(ty.item), bits) % size == 0 for bits in (32, 64)):
            return True
        if (memory, None) not in self._layout:
            return False
        return self._grants(*self._alignment(memory, size, axis), is_wanted=False)

    def _alignment(self, memory: Value, size: int, axis: int) -> list[Condition]:
        ty = ops.container_type(memory)
        items = size // math.gcd(size, t.size_of(ty.item, self._kernel.index_bits))
        conditions = [Condition("multiple", (self._layout[memory, None], size))]
        for other in (each for each in range(ty.rank) if each != axis):
            steps = Condition("multiple", (self._layout[memory, other], items))
            never_steps = Condition("within", (self._places[memory, other], 1, 1))
            conditions.append(Condition("any", (steps, never_steps)) if self._lowers_tiles else steps)
        return conditions

    def suits_tensor_map(self, array: Value, order: Sequence[int], stores: bool | None = None) -> bool:
        """Whether the launch can encode `tensor_map_of` with this order of axes.

        A map that `stores`, as that of a mutable array does by default, needs rows of whole 16 bytes.
        With no sample, `aligned` is enough, and the launch refuses an array that is empty or has other rows.
        """
        ty, last = ops.container_type(array), order[-1]
        stores = ty.mutable if stores is None else stores
        if not isinstance(ty.item, t.Element) or ty.item in (t.BOOL, t.INDEX) or ty.rank > _MOST_MAP_AXES:
            return False
        if (array, None) not in self._layout:
            return getattr(ty, "aligned", False) and last == ty.rank - 1 and (ty.rank > 1 or not stores)
        size = t.size_of(ty.item, self._kernel.index_bits)
        conditions = self._alignment(array, _MAP_BYTES, last)
        lengths = (self._places[array, axis] for axis in order)
        conditions += [Condition("within", (place, 1, MOST_DERIVED_MAP_LENGTH)) for place in lengths]
        if isinstance(ty, t.Tensor):
            conditions.append(Condition("within", (self._layout[array, last], 1, 1)))
        if self._kernel.index_bits == 64:
            most = _MOST_MAP_STRIDE // size
            conditions += [Condition("within", (self._layout[array, axis], 0, most)) for axis in order[:-1]]
        if stores:
            conditions.append(Condition("multiple", (self._places[array, last], _MAP_BYTES // size)))
        return self._grants(*conditions)

    def has_length_multiple(self, array: Value, axis: int, factor: int) -> bool:
        return self._is_multiple_at(self._places.get((array, axis)), factor)

    def has_count_multiple(self, axis: int, factor: int) -> bool:
        """Of the cube count that the launch is asked for."""
        return self._is_multiple_at(axis if self._places else None, factor)

    def is_scalar_multiple(self, param: Value, factor: int) -> bool:
        return self._is_multiple_at(self._integers.get(param), factor)

    def _is_multiple_at(self, place: int | None, factor: int) -> bool:
        return factor == 1 or (place is not None and self._grants(Condition("multiple", (place, factor))))

    def are_apart(self, a: Value, b: Value) -> bool:
        """For two parameters, of which one is written."""
        if any(getattr(each.ty, "noalias", False) for each in (a, b)):
            return True
        if (a, None) not in self._layout or (b, None) not in self._layout:
            return False
        pair = sorted((a, b), key=lambda each: self._layout[each, None])
        return self._grants(Condition("nonnegative", (self._gap(*pair), self._gap(*pair[::-1]))))

    def _gap(self, low: Value, high: Value) -> Polynomial:
        """The bytes from the end of one to the start of the other."""
        ty = ops.container_type(low)
        size = int(t.size_of(ty.item, self._kernel.index_bits))
        gap: list[tuple[int, ...]] = [(1, self._layout[high, None]), (-1, self._layout[low, None])]
        if not isinstance(ty, t.Tensor):
            return *gap, (-size, self._places[low, 0])
        for axis in range(ty.rank):
            gap += [
                (-size, self._places[low, axis], self._layout[low, axis]),
                (size, self._layout[low, axis]),
            ]
        return *gap, (-size,)

    # The outcome

    def assumptions(self) -> Assumptions:
        """Without the inequalities that another one implies, since each costs the launch some time."""
        kept = dict(self._inequalities)
        for terms, constant in self._inequalities.items():
            others = (other for other in kept.items() if other[0] != terms)
            if any(self._implies(*other, terms, constant) for other in others):
                del kept[terms]
        intervals = [Condition("within", (place, *each)) for place, each in self._intervals.items() if each]
        required = (*self._required, *intervals, *(_at_least(*each) for each in kept.items()))
        if self._is_tiled:
            return Assumptions(required, tuple(each for each in self._missed if each.kind == "layout"))
        return Assumptions(required, tuple(self._missed)[:_MOST_MISSED])

    def description(self) -> str:
        """The conditions as Python expressions, one to a line."""
        return "".join(f"{each}\n" for each in self.assumptions().requirements(self._names()))

    def named_values(self) -> dict[str, object]:
        """The sample's, by the names that the conditions use."""
        named = zip(self._names(), self._sample.values, strict=False)
        return {
            name: hex(value) if name.endswith("_address") and type(value) is int else value
            for name, value in named
        }

    def _names(self) -> list[str]:
        names = [f"cube_count_{axis}" for axis in "xyz"]
        names += [
            f"{slot.param and slot.param.name}{slot.suffix}{'_address' * (slot.role == 'pointer')}"
            for slot in argument_slots(self._kernel)
        ]
        return names

    def _implies(self, given: Polynomial, given_constant: int, terms: Polynomial, constant: int) -> bool:
        difference = {term[1:]: term[0] for term in terms}
        for term in given:
            difference[term[1:]] = difference.get(term[1:], 0) - term[0]
        least = constant - given_constant
        for places, coefficient in difference.items():
            for interval in map(self._intervals.get, places if coefficient else ()):
                if interval is None:
                    return False
                coefficient *= interval[coefficient < 0]
            least += coefficient
        return least >= 0


def _at_least(terms: Polynomial, constant: int) -> Condition:
    return Condition("nonnegative", (((constant,), *terms),))


def _sizes(kernel: Kernel) -> set[Value]:
    """The integers that go into subscripts and loops' bounds, or are compared with one. A seed is not."""
    pending: list[Value] = []
    for op in kernel.body.all_ops():
        pending += op.subscripts if isinstance(op, ops.Access | ops.TileAccess) else ()
        pending += op.args if isinstance(op, ops.For | ops.Slice) else ()
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            source = defining_op(value)
            if isinstance(source, _CARRY_A_SIZE) or (source and isinstance(value.ty, t.Var)):
                pending += source.args
            elif isinstance(source, ops.Load) and isinstance(source.container, t.Var):
                pending.append(source.memory)
            for user in value.users():
                is_on_var = isinstance(value.ty, t.Var)
                if isinstance(user, ops.Comparison) or (is_on_var and isinstance(user, ops.Store)):
                    pending += user.args
                elif isinstance(user, ops.Cast | ops.Add | ops.Sub) or (
                    is_on_var and isinstance(user, ops.Load)
                ):
                    pending += [user.result] * t.is_integer(user.result.ty)
    return found
