"""Integers that record what is done with them, so that code which ran for one length can serve others.

A `Length` acts as the integer that it holds. Arithmetic gives another, which knows its formula, and each
comparison adds its outcome to the trace's guards. It is no `int`, so that no built-in function can read its
value unseen: whatever needs the number itself adds a guard that the value stays as it is.
"""

from __future__ import annotations

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

Terms = tuple[tuple[str, int], ...]
"""A sum of names, each with its coefficient, in the order of the names."""


class LengthTrace:
    def __init__(self) -> None:
        self._steps: dict[str, str] = {}
        """The name of each value that is not linear in the earlier ones, by its formula."""
        self._bounds: defaultdict[Terms, list[float]] = defaultdict(lambda: [-math.inf, math.inf])
        self._excluded: defaultdict[Terms, set[int]] = defaultdict(set)
        self._tests: dict[str, None] = {}
        """The guards on floats."""

    def input(self, place: int, value: int) -> Any:
        """The `Length` for one of the numbers that `function` will take."""
        return Length(self, ((f"n{place}", 1),), 0, value)

    def function(self, inputs: int, outputs: Sequence[Any]) -> Callable[[Sequence[int]], Any]:
        """It gives the outputs for other inputs, or None if those would have changed a comparison."""
        guards = [test for terms in self._bounds if (test := self._guard(terms))] + [*self._tests]
        result = f"return ({''.join(f'{_source(each)}, ' for each in outputs)})"
        lines, needed = [], set(_names_in(" ".join([*guards, result])))
        for formula, name in reversed(self._steps.items()):
            if name in needed:
                lines.append(f"{name} = {formula}")
                needed.update(_names_in(formula))
        early, late = ([test for test in guards if bool(_names_in(test)) is has] for has in (False, True))
        lines = [
            f"[{', '.join(f'n{place}' for place in range(inputs))}] = numbers",
            f"if not ({' and '.join(early) or 'True'}): return None",
            "try:",
            *(f"  {line}" for line in [*reversed(lines), "pass"]),
            "except ArithmeticError: return None",
            f"if {' and '.join(late) or 'True'}: {result}",
        ]
        names: dict[str, Any] = {"inf": math.inf, "nan": math.nan, "floor": math.floor}
        exec("def lengths(numbers):\n" + "".join(f"  {line}\n" for line in lines), names)
        return names.pop("lengths")  # type: ignore[no-any-return]

    def _guard(self, terms: Terms) -> str:
        (low, high), value = self._bounds[terms], _sum(terms, 0)
        if low == high:
            return f"{value} == {low}"
        chain = f"{low} <= " * (low > -math.inf) + value + f" <= {high}" * (high < math.inf)
        others = [f"{value} != {each}" for each in sorted(self._excluded[terms]) if low <= each <= high]
        return " and ".join([chain] * (chain != value) + others)

    def _step(self, formula: str, value: int | float) -> Any:
        name = self._steps.setdefault(formula, f"step{len(self._steps)}")
        return (
            TracedFloat(self, name, value)
            if isinstance(value, float)
            else Length(self, ((name, 1),), 0, value)
        )


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
}


def _as_written(symbol: str, a: Any, b: Any) -> Any:
    """An operation that is not simplified. On floats it then rounds as the traced code did."""
    trace = (a if isinstance(a, Length | TracedFloat) else b).trace
    formula, value = f"{_source(a)} {symbol} {_source(b)}", _OPERATORS[symbol](value_of(a), value_of(b))
    if not isinstance(value, bool):
        return trace._step(formula, value)
    trace._tests[formula if value else f"not {formula}"] = None
    return value


def _binary(symbol: str, of_integers: Callable[[Any, Any], Any] | None = None) -> tuple[Any, Any]:
    """A method, and its reflection."""

    def apply(a: Any, b: Any, own: Any) -> Any:
        if not all(isinstance(each, Length | TracedFloat | Integral | float) for each in (a, b)):
            return NotImplemented
        if any(getattr(each, "trace", own.trace) is not own.trace for each in (a, b)):
            raise TypeError("the lengths are of two traces")
        a, b = (int(each) if isinstance(each, Integral) else each for each in (a, b))
        if of_integers and isinstance(a, Length | int) and isinstance(b, Length | int):
            return of_integers(a, b)
        return _as_written(symbol, a, b)

    return lambda own, other: apply(own, other, own), lambda own, other: apply(other, own, own)


def _add(a: Any, b: Any) -> Any:
    if not isinstance(a, Length):
        a, b = b, a
    if not isinstance(b, Length):
        return Length(a.trace, a.terms, a.constant + b, a.value + b)
    sums = dict(a.terms)
    for name, coefficient in b.terms:
        sums[name] = sums.get(name, 0) + coefficient
    terms = tuple(sorted(term for term in sums.items() if term[1]))
    return Length(a.trace, terms, a.constant + b.constant, a.value + b.value) if terms else a.value + b.value


def _sub(a: Any, b: Any) -> Any:
    return a + b * -1


def _mul(a: Any, b: Any) -> Any:
    if not isinstance(a, Length):
        a, b = b, a
    if isinstance(b, Length):
        return a.trace._step(" * ".join(sorted([_source(a), _source(b)])), a.value * b.value)
    terms = tuple((name, coefficient * b) for name, coefficient in a.terms)
    return Length(a.trace, terms, a.constant * b, a.value * b) if b else 0


def _divides(divisor: Any, a: Any) -> bool:
    return not isinstance(divisor, Length) and not any(coefficient % divisor for _, coefficient in a.terms)


def _floordiv(a: Any, b: Any) -> Any:
    if _divides(b, a):
        terms = tuple((name, coefficient // b) for name, coefficient in a.terms)
        return Length(a.trace, terms, a.constant // b, a.value // b)
    return _as_written("//", a, b)


def _mod(a: Any, b: Any) -> Any:
    return a.value % b if _divides(b, a) else _as_written("%", a, b)


def _normal(length: Length) -> tuple[Terms, int, list[float]]:
    """Terms that its multiples share, its factor of them, and their bounds."""
    factor = math.gcd(*(coefficient for _, coefficient in length.terms)) * (
        -1 if length.terms[0][1] < 0 else 1
    )
    terms = tuple((name, coefficient // factor) for name, coefficient in length.terms)
    return terms, factor, length.trace._bounds[terms]


def _ge(a: Any, b: Any) -> bool:
    gap = a - b
    if not isinstance(gap, Length):
        return bool(gap >= 0)
    holds = gap.value >= 0
    gap = gap if holds else -1 - gap
    _, factor, bounds = _normal(gap)
    if factor > 0:
        bounds[0] = max(bounds[0], -(gap.constant // factor))
    else:
        bounds[1] = min(bounds[1], gap.constant // -factor)
    return holds


def _gt(a: Any, b: Any) -> bool:
    return _ge(a, b + 1)


def _eq(a: Any, b: Any) -> bool:
    gap = a - b
    if not isinstance(gap, Length):
        return not gap
    terms, factor, bounds = _normal(gap)
    root, rest = divmod(-gap.constant, factor)
    if not gap.value:
        bounds[:] = root, root
    elif not rest:
        gap.trace._excluded[terms].add(root)
    return not gap.value


def _fixing(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def apply(length: Length, *others: Any) -> Any:
        return function(*others, int(length)) if is_reflected else function(int(length), *others)

    return apply


class _TracedNumber:
    __array_ufunc__ = None
    __add__, __radd__ = _binary("+", _add)
    __sub__, __rsub__ = _binary("-", _sub)
    __mul__, __rmul__ = _binary("*", _mul)
    __truediv__, __rtruediv__ = _binary("/")
    __floordiv__, __rfloordiv__ = _binary("//", _floordiv)
    __mod__, __rmod__ = _binary("%", _mod)
    __ge__, __le__ = _binary(">=", _ge)
    __gt__, __lt__ = _binary(">", _gt)
    __eq__, _ = _binary("==", _eq)

    def __hash__(self) -> int:
        return hash(_fixed(self))

    def __float__(self) -> float:
        return float(_fixed(self))

    def __repr__(self) -> str:
        """For a message that is made before it is known to be needed."""
        return f"<{_source(self)}>"

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __floor__(self) -> Any:
        return self

    def __ceil__(self) -> Any:
        return -math.floor(-self)


class TracedFloat(_TracedNumber):
    """What a planner's estimate of a cost becomes."""

    def __init__(self, trace: LengthTrace, name: str, value: float) -> None:
        self.trace, self.name, self.value = trace, name, value

    def __floor__(self) -> Any:
        return self.trace._step(f"floor({self.name})", math.floor(self.value))

    def __int__(self) -> int:
        return int(math.floor(self) if self >= 0 else math.ceil(self))


class Length(_TracedNumber):
    def __init__(self, trace: LengthTrace, terms: Terms, constant: int, value: int) -> None:
        self.trace, self.terms, self.constant, self.value = trace, terms, constant, value

    __and__, __rand__ = _binary("&")
    __or__, __ror__ = _binary("|")
    __rlshift__, __rrshift__ = _fixing(operator.lshift, True), _fixing(operator.rshift, True)
    __pow__, __rpow__ = _fixing(pow), _fixing(pow, True)

    def __index__(self) -> int:
        return int(_fixed(self))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __lshift__(self, bits: Any) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: Any) -> Any:
        return self // (1 << bits)

    def bit_length(self) -> int:
        bits, size = self.value.bit_length(), abs(self)
        _ge(size, 1 << bits >> 1)
        _ge(size, 1 << bits)
        return bits


def value_of(number: Any) -> Any:
    """With no guard."""
    return number.value if isinstance(number, Length | TracedFloat) else number


def _fixed(number: Any) -> Any:
    """Its value, with a guard that it stays so."""
    operator.eq(number, number.value)
    return number.value


def _sum(terms: Terms, constant: int) -> str:
    parts = [name if coefficient == 1 else f"{coefficient} * {name}" for name, coefficient in terms]
    parts += [str(constant)] * bool(constant)
    return parts[0] if parts[0].isidentifier() and len(parts) == 1 else f"({' + '.join(parts)})"


def _source(number: Any) -> str:
    if isinstance(number, Length):
        return _sum(number.terms, number.constant)
    if isinstance(number, TracedFloat):
        return number.name
    return f"({float(number) if isinstance(number, float) else int(number)!r})"


_names_in = re.compile(r"step\d+").findall
