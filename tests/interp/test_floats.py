"""The vectorised float routines, against exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from cubec import types as t
from cubec.interp.conversions import cast
from cubec.interp.floats import fma, from_double, to_double
from cubec.interp.values import dtype_of, from_bits, unsigned
from cubec.types.floats import FORMATS
from tests.sampling import sampled

NARROW = [t.F16, t.BF16, t.TF32, *t.BYTE_FLOATS]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("element", NARROW, ids=str)
def test_doubles_round_once_on_and_beside_every_kind_of_tie(element):
    layout, step = FORMATS[element], 1 << FORMATS[element].padding
    codes = {*range(0, layout.largest, step * (layout.largest // step // 300 | 1)), layout.largest - step}
    ties = [(layout.decode(code) + layout.decode(code + step)) / 2 for code in codes]
    top, below = layout.decode(layout.largest), layout.decode(layout.largest - step)
    points = np.array([*ties, *map(layout.decode, codes), top, top + (top - below) / 2, 0, 1e300, np.inf])
    numbers = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf), [np.nan]])
    numbers = np.concatenate([numbers, -numbers])
    assert unsigned(from_double(numbers, element)).tolist() == list(map(layout.encode, numbers.tolist()))


@pytest.mark.parametrize("element", [t.F16, t.BF16, *t.BYTE_FLOATS], ids=str)
def test_every_pattern_of_bits_is_decoded(element):
    codes = list(range(1 << element.bits))
    decoded = to_double(from_bits(codes, dtype_of(element, 32)), element).tolist()
    assert list(map(repr, decoded)) == [repr(FORMATS[element].decode(code)) for code in codes]


@pytest.mark.parametrize("target", [t.BF16, t.TF32, t.F32, t.F64, t.UE8M0], ids=str)
@pytest.mark.parametrize("source", [t.I64, t.U64], ids=str)
def test_wide_integers_round_once(source, target):
    half = [(1 << top) + (1 << top - FORMATS[target].fraction_bits - 1) for top in range(53, 64)]
    near = [n + nudge for n in (*half, 1 << 60, 1 << 63) for nudge in (-1, 0, 1)]
    numbers = from_bits([*near, *(-n for n in near)], dtype_of(source, 32))
    expected = [FORMATS[target].encode(Fraction(n)) for n in numbers.tolist()]
    assert unsigned(cast(numbers[None], source, target, 32))[0].tolist() == expected


def exact_fma(layout, a, b, c):
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return layout.encode(a * b + c)
    return layout.encode(Fraction(a) * Fraction(b) + Fraction(c) if math.isfinite(c) else c)


def hard_operands(layout, rng):
    """Sums that cancel, that tie, and that leave the range at either end."""
    precision, least = layout.fraction_bits, 1 - layout.bias - layout.fraction_bits

    def number(exponent):
        sparse = sum(2.0 ** -int(place) for place in set(rng.integers(1, precision + 1, 2)))
        fraction = rng.choice([1 + sparse, 2 - sparse, 1 + rng.random(), 1]) * rng.choice([1, -1])
        return layout.decode(layout.encode(float(np.ldexp(fraction, exponent))))

    for _ in range(4000):
        scale = int(rng.choice([least, least + precision, 0, layout.bias]) + rng.integers(-4, 5))
        first = scale // 2 + int(rng.integers(-layout.bias // 3, layout.bias // 3))
        a, b = number(first), number(scale - first)
        distance = int(
            rng.choice([0, precision, -precision, -2 * precision, -300, 300]) + rng.integers(-2, 3)
        )
        yield a, b, -a * b if rng.random() < 0.2 else number(max(scale + distance, least))
    edges = [0.0, -0.0, 1.0, math.inf, -math.inf, math.nan, layout.decode(1), -layout.decode(layout.largest)]
    yield from itertools.product(edges, repeat=3)


@sampled(one_in=2)
@pytest.mark.parametrize("element", [t.F16, t.BF16, t.F32, t.F64], ids=str)
def test_fma_rounds_once(element):
    layout = FORMATS[element]
    operands = from_double(np.array(list(hard_operands(layout, np.random.default_rng(0)))).T, element)
    expected = [exact_fma(layout, *triple) for triple in to_double(operands, element).T.tolist()]
    result = fma(*operands, element)
    assert np.where(np.isnan(to_double(result, element)), layout.nan, unsigned(result)).tolist() == expected
