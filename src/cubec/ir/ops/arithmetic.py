"""Arithmetic. Integers wrap at their own width; floats round to their own type after every op."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cubec.ir.ops.generic import FLOATS, INTEGERS, VALUES, Binary, Lanewise, Ternary

if TYPE_CHECKING:
    from cubec.ir.terms import Term


class Const(Lanewise):
    """Gives a literal a name and a type."""

    accepts = VALUES
    usage = None


class Add(Binary):
    """The sum."""


class Sub(Binary):
    """The difference."""


class Mul(Binary):
    """The product."""


class Div(Binary):
    """The quotient. Integers truncate; x / 0 is 0 and MIN / -1 is MIN."""

    has_approximation = True


class Rem(Binary):
    """The remainder with the sign of the dividend, as C's `%` and `fmod`. An integer x rem 0 is x."""


class FloorDiv(Binary):
    """The quotient rounded down, as NumPy's `//`. An integer x // 0 is 0."""


class Mod(Binary):
    """The remainder with the sign of the divisor, as NumPy's `%`. An integer x mod 0 is x."""


class Neg(Lanewise):
    """The negation. MIN stays MIN."""


class Abs(Lanewise):
    """The magnitude. MIN stays MIN."""


class Min(Binary):
    """The lesser operand, or the one that is not NaN. -0 is less than +0."""


class Max(Binary):
    """The greater operand, or the one that is not NaN. +0 is greater than -0."""


class Minimum(Binary):
    """As `min`, but NaN if either operand is."""


class Maximum(Binary):
    """As `max`, but NaN if either operand is."""


class Clamp(Ternary):
    """`clamp x, low, high` is `minimum(maximum(x, low), high)`."""

    @staticmethod
    def formula(x: Term, low: Term, high: Term) -> Term:
        return x.apply(Maximum, low).apply(Minimum, high)


class Fma(Ternary):
    """`a * b + c`, rounded once. No other op fuses."""


class MulHi(Binary):
    """The upper half of the product at twice the width."""

    accepts = INTEGERS


class AddSat(Binary):
    """The sum, held to the type's range."""

    accepts = INTEGERS


class SubSat(Binary):
    """The difference, held to the type's range."""

    accepts = INTEGERS


class Copysign(Binary):
    """The magnitude of the first operand with the sign of the second."""

    accepts = FLOATS
