"""Counter-based random numbers: Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011).

The seed is the key. Block n of a subsequence comes of the counter (n, subsequence), and gives four values, or
two of 64 bits. So any value can be computed alone, on any device.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from cubec import types as t
from cubec.lang.session import Misuse, session
from cubec.lang.values.annotations import ValueType, compound_type, value_type
from cubec.lang.values.control import Var, when
from cubec.lang.values.exports import checked
from cubec.lang.values.expr import Expr, apply, assign, compute, convert, select
from cubec.lang.values.vectors import vector_of

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_PRECISION = {t.BF16: 8, t.F16: 11, t.F32: 24, t.F64: 53}
_U32, _F32 = ValueType(t.U32), ValueType(t.F32)

Draw = Callable[[Sequence[Expr], t.Element], Sequence[Expr]]
"""Turns words into as many values of an element type."""


@checked
def philox(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
    """Philox4x32-10: four random `u32` words, from a counter of four words and a key of two."""
    if [len(each) if hasattr(each, "__len__") else 1 for each in (counter, key)] != [4, 2]:
        raise Misuse(
            "philox takes a counter of four words and a key of two", "write philox((n, 0, 0, 0), (seed, 0))"
        )
    a, b, c, d, *key = (assign(word, t.U32) for word in (*counter, *key))
    left, right = _MULTIPLIERS
    for _ in range(_ROUNDS):
        a, b, c, d = (
            compute("mul_hi", c, right) ^ b ^ key[0],
            c * right,
            compute("mul_hi", a, left) ^ d ^ key[1],
            a * left,
        )
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return a, b, c, d


def _halves(number: Any) -> list[Expr]:
    wide = assign(number, t.U64)
    return [convert(wide, t.U32), convert(wide >> 32, t.U32)]


def _block(seed: Any, subsequence: Any, number: Any) -> Sequence[Expr]:
    return philox([*_halves(number), *_halves(subsequence)], _halves(seed))


def _words_for(element: t.Element, words: Sequence[Expr]) -> Sequence[Expr]:
    if element.bits != 64:
        return words
    return [convert(low, t.U64) | convert(high, t.U64) << 32 for low, high in _pairs(words)]


def _pairs(words: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
    return list(zip(words[::2], words[1::2], strict=True))


def _bits(words: Sequence[Expr], element: t.Element) -> Sequence[Expr]:
    return words


def _fraction(word: Expr, precision: int) -> Expr:
    """In [0, 1), and exact."""
    bits = t.element_of(word.ty).bits
    return convert(word >> bits - precision, t.F64 if bits == 64 else t.F32) * 2.0**-precision


def _uniform(words: Sequence[Expr], element: t.Element) -> Sequence[Expr]:
    return [_fraction(word, _PRECISION[element]) for word in words]


def _normal(words: Sequence[Expr], element: t.Element) -> Sequence[Expr]:
    """By Box and Muller's method."""
    wide, step = (t.F64, 2.0**-64) if element is t.F64 else (t.F32, 2.0**-32)
    values = []
    for for_radius, for_angle in _pairs(words):
        radius = compute("sqrt", -2 * compute("log", apply("fma", convert(for_radius, wide), step, step / 2)))
        angle = (_fraction(for_angle, _PRECISION[wide]) - 0.5) * math.tau
        values += [radius * compute("cos", angle), radius * compute("sin", angle)]
    return values


def _shape(draw: Draw, type: Any) -> tuple[t.Element, int]:
    """The element and the lanes of what is drawn."""
    if compound := compound_type(type, session().bound):
        element, lanes = compound._element, compound._count
    else:
        element, lanes = t.element_of(ty := value_type(type)), t.lanes_of(ty)
    allowed = (t.U32, t.U64) if draw is _bits else tuple(_PRECISION)
    if element not in allowed or (compound and lanes != 3):
        wanted = ", ".join(map(str, allowed))
        raise Misuse(
            f"these random numbers cannot be of the type {type}", f"give one of {wanted}, or a Vec of it"
        )
    return element, lanes


def _made(values: Sequence[Expr], element: t.Element) -> Any:
    if len(values) == 3:
        return vector_of([convert(each, element) for each in values])
    wide = vector_of(values) if values[1:] else values[0]
    return convert(wide, t.like(wide.ty, element))  # A GPU narrows two lanes at once.


def _item(draw: Draw, seed: Any, n: Any, type: Any, subsequence: Any) -> Any:
    """Item n of the sequence, when that is seen as an array of the type."""
    element, lanes = _shape(draw, type)
    per_block, n = 2 if element.bits == 64 else 4, assign(n, t.U64)
    if lanes % per_block == 0:
        count = lanes // per_block
        first, skipped = n * count, None
    else:
        count = 2 if lanes == 3 else 1
        first, skipped = n * lanes // per_block, convert(n * lanes % per_block, t.U32)
    words = [word for block in range(count) for word in _block(seed, subsequence, first + block)]
    if skipped is not None and lanes <= 2 < per_block:  # Only half of the block is turned into values.
        words = [select(skipped < 2, words[at], words[at + 2]) for at in (0, 1)]
        skipped, per_block = None if lanes == 2 else skipped & 1, 2
    values = draw(_words_for(element, words), element)
    if skipped is None:
        return _made(values, element)

    def lane(number: int) -> Expr:
        choices = enumerate(values[number + 1 : number + per_block], 1)
        return reduce(
            lambda found, choice: select(skipped == choice[0], choice[1], found), choices, values[number]
        )

    return _made([lane(number) for number in range(lanes)], element)


def uniform_block(seed: Any, subsequence: Any, number: Any, type: Any) -> list[Expr]:
    """All the values of one block."""
    element, _ = _shape(_uniform, type)
    words = _words_for(element, _block(seed, subsequence, number))
    return [convert(value, element) for value in _uniform(words, element)]


@checked
def random_bits(seed: Any, n: Any, *, type: Any = _U32, subsequence: Any = 0) -> Any:
    """Item n of the seed's sequence of random `u32` or `u64` words."""
    return _item(_bits, seed, n, type, subsequence)


@checked
def random_uniform(seed: Any, n: Any, *, type: Any = _F32, subsequence: Any = 0) -> Any:
    """Item n of the seed's sequence of floats that are spread evenly over [0, 1)."""
    return _item(_uniform, seed, n, type, subsequence)


@checked
def random_normal(seed: Any, n: Any, *, type: Any = _F32, subsequence: Any = 0) -> Any:
    """Item n of the seed's sequence of normal floats, of mean 0 and variance 1."""
    return _item(_normal, seed, n, type, subsequence)


class RandomState:
    """A unit's own generator, which reads a subsequence of the seed's in order."""

    def __init__(self, seed: Any, subsequence: Any) -> None:
        self._seed, self._subsequence = assign(seed, t.U64), assign(subsequence, t.U64)
        self._blocks, self._left = Var(convert(0, t.U64)), Var(convert(0, t.U32))
        self._words = [Var(convert(0, t.U32)) for _ in range(4)]

    def bits(self, type: Any = _U32) -> Any:
        """A random `u32` or `u64`, or a vector of them."""
        return self._next(_bits, type)

    def uniform(self, type: Any = _F32) -> Any:
        """A float from [0, 1), or a vector of them."""
        return self._next(_uniform, type)

    def normal(self, type: Any = _F32) -> Any:
        """A normal float of mean 0 and variance 1, or a vector of them."""
        return self._next(_normal, type)

    def _next(self, draw: Draw, type: Any) -> Any:
        element, lanes = _shape(draw, type)
        count = (lanes + lanes % 2 * (draw is _normal)) * (2 if element.bits == 64 else 1)
        words = [word for start in range(0, count, 4) for word in self._take(min(count - start, 4))]
        return _made(draw(_words_for(element, words), element)[:lanes], element)

    def _take(self, count: int) -> list[Expr]:
        """If too few words of the block are left, it skips them."""
        with when(self._left.get() < count):
            for variable, word in zip(
                self._words, _block(self._seed, self._subsequence, self._blocks.get()), strict=True
            ):
                variable.set(word)
            self._blocks.set(self._blocks.get() + 1)
            self._left.set(4)
        words = [each.get() for each in self._words]
        for variable, word in zip(self._words, words[count:], strict=False):
            variable.set(word)
        self._left.set(self._left.get() - count)
        return words[:count]
