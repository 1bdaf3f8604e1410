"""Linear expressions with integer coefficients, which never wrap. A product of variables counts as one."""

from __future__ import annotations

from collections.abc import Hashable


class Product(tuple[Hashable, ...]):
    """Two or more variables, in an order that their maker keeps to."""

    __slots__ = ()


def factors_of(variable: Hashable) -> tuple[Hashable, ...]:
    return variable if type(variable) is Product else (variable,)


class Linear:
    """The sum of `constant` and of each variable times its coefficient. No coefficient is 0."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Hashable, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}

    @classmethod
    def of(cls, variable: Hashable) -> Linear:
        return cls(0, {variable: 1})

    def plus(self, other: Linear, times: int) -> Linear:
        terms = dict(self.terms)
        for variable, coefficient in other.terms.items():
            if total := terms.pop(variable, 0) + coefficient * times:
                terms[variable] = total
        return Linear(self.constant + other.constant * times, terms)

    def __add__(self, other: Linear | int) -> Linear:
        return Linear(self.constant + other, self.terms) if isinstance(other, int) else self.plus(other, 1)

    def __sub__(self, other: Linear | int) -> Linear:
        return Linear(self.constant - other, self.terms) if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, factor: int) -> Linear:
        return self if factor == 1 else Linear().plus(self, factor)
