"""What specialised code takes for granted about a launch.

A launch's values are its cube count's x, y and z, and then the values of the manifest's `params`.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

MOST_VARIANTS = 5
"""Of one kernel. A launch that fits none of them runs the general code."""
MOST_TILED_VARIANTS = 32
"""A tiled kernel has more, since it is lowered anew for each layout of its arguments."""
MOST_PERSISTENT_CUBES = 1 << 16
"""The launch of a `persistent` kernel starts no more cubes than this, on any device."""
MOST_DERIVED_MAP_LENGTH = (1 << 31) - (1 << 21)
"""Of an axis. A tile that starts there lies past every end, and its coordinates still fit an `i32`."""

Polynomial = tuple[tuple[int, ...], ...]
"""Each term is a coefficient, and then the places of its factors among the launch's values."""


class Condition(NamedTuple):
    kind: Literal["within", "multiple", "nonnegative", "any", "layout"]
    operands: tuple[Any, ...]
    """`within`: a place, its least and its greatest. `multiple`: a place and a factor of its value.

    `nonnegative`: polynomials, of which one at least is so. `any`: conditions, of which one at least holds.
    `layout`: conditions that all hold, and answer one question that the lowering of tiles has asked.
    """

    @property
    def parts(self) -> list["Condition"]:
        """Read from JSON, they are plain tuples."""
        return [Condition(*each) for each in self.operands]

    def given(self, known: Mapping[int, Any]) -> "Condition | bool":
        """What is left to test, once the values at some places are known."""
        if self.kind == "nonnegative":
            folded = [_folded(each, known) for each in self.operands]
            if unknown := tuple(each for each in folded if any(term[1:] for term in each)):
                is_settled = any(evaluate(each, ()) >= 0 for each in folded if each not in unknown)
                return is_settled or Condition("nonnegative", unknown)
            return any(evaluate(each, ()) >= 0 for each in folded)
        if self.kind in ("within", "multiple"):
            place = self.operands[0]
            return self.holds([known[place]] * (place + 1)) if place in known else self
        deciding, parts = self.kind == "any", [each.given(known) for each in self.parts]
        if any(each is deciding for each in parts):
            return deciding
        left = tuple(each for each in parts if not isinstance(each, bool))
        return Condition(self.kind, left) if left else not deciding

    def holds(self, values: Sequence[Any]) -> bool:
        if self.kind in ("any", "layout"):
            return (any if self.kind == "any" else all)(each.holds(values) for each in self.parts)
        if self.kind == "nonnegative":
            return any(evaluate(each, values) >= 0 for each in self.operands)
        value, first, last = values[self.operands[0]], self.operands[1], self.operands[-1]
        return bool(first <= value <= last if self.kind == "within" else value % last == 0)

    def source(self, names: Sequence[str]) -> str:
        """As a Python expression."""
        if self.kind in ("any", "layout"):
            joint = " or " if self.kind == "any" else " and "
            return f"({joint.join(each.source(names) for each in self.parts)})"
        if self.kind == "nonnegative":
            sides = [f"{_side(each, 1, names)} >= {_side(each, -1, names)}" for each in self.operands]
            return sides[0] if len(sides) == 1 else f"({' or '.join(sides)})"
        name, first, last = names[self.operands[0]], self.operands[1], self.operands[-1]
        if self.kind == "multiple":
            return f"{name} % {last} == 0"
        return f"{name} == {last}" if first == last else f"{first} <= {name} <= {last}"


def evaluate(polynomial: Polynomial, values: Sequence[Any]) -> int:
    return sum(math.prod([values[place] for place in term[1:]], start=term[0]) for term in polynomial)


def _folded(polynomial: Polynomial, known: Mapping[int, Any]) -> Polynomial:
    sums: Counter[tuple[int, ...]] = Counter()
    for coefficient, *places in polynomial:
        factors = [int(known[place]) for place in places if place in known]
        sums[tuple(place for place in places if place not in known)] += math.prod(factors, start=coefficient)
    return tuple((coefficient, *places) for places, coefficient in sums.items() if coefficient)


def _side(polynomial: Polynomial, sign: int, names: Sequence[str]) -> str:
    terms = [
        [str(abs(coefficient))] * (abs(coefficient) != 1 or not places) + [names[place] for place in places]
        for coefficient, *places in polynomial
        if coefficient * sign > 0
    ]
    return " + ".join(" * ".join(factors) for factors in terms) or "0"


class Sample(NamedTuple):
    """A launch to specialise for."""

    values: tuple[Any, ...]
    number: int = 0
    """How many variants the kernel has already."""
    volatile: frozenset[int] = frozenset()
    """The scalars and cube counts whose change broke an inequality, and so would break a new one too."""
    trusts_multiples: bool = True
    """Whether the launch meets every `multiple` condition of the earlier variants."""

    @property
    def relates_sizes(self) -> bool:
        """The last variant does not rely on how one size compares with others, and so fits most launches."""
        return self.number < MOST_VARIANTS - 1


class Assumptions(NamedTuple):
    required: tuple[Condition, ...] = ()
    """The code is wrong for a launch that breaks one of these."""
    missed: tuple[Condition, ...] = ()
    """Each would have made the code faster, but the sample broke it."""

    def allows(self, values: Sequence[Any]) -> bool:
        return all(each.holds(values) for each in self.required)

    def suits(self, values: Sequence[Any]) -> bool:
        return self.allows(values) and not any(each.holds(values) for each in self.missed)

    def given(self, known: Mapping[int, Any]) -> "Assumptions | None":
        """What is left to test, once the values at some places are known. None if no such launch suits."""
        required, missed = ([each.given(known) for each in part] for part in self)
        if any(each is False for each in required) or any(each is True for each in missed):
            return None
        return Assumptions(
            *(tuple(c for c in part if not isinstance(c, bool)) for part in (required, missed))
        )

    def source(self, names: Sequence[str]) -> str:
        """`suits`, as a Python expression."""
        missed = (f"not {each.source(names)}" for each in self.missed)
        return " and ".join([*self.requirements(names), *missed]) or "True"

    def of_layout(self) -> "Assumptions":
        return Assumptions(*(tuple(each for each in part if each.kind == "layout") for part in self))

    def requirements(self, names: Sequence[str]) -> list[str]:
        """As Python expressions, each of them once."""
        groups = (each.parts if each.kind == "layout" else [each] for each in self.required)
        return list(dict.fromkeys(each.source(names) for group in groups for each in group))
