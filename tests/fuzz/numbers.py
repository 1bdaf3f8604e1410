"""Numbers that tend to break things, as literals, scalar arguments and the contents of memory."""

import math
import random

from cubec import types as t
from cubec.ir.core import Literal
from cubec.ir.literals import integer_range, literal_text, number_of, wrap
from cubec.types.floats import FORMATS
from tests.fuzz.subnormals import least_normal, may_flush

_EDGE_FLOATS = (
    0.0,
    0.0,
    1.0,
    0.5,
    1.5,
    2.5,
    0.1,
    math.pi,
    88.7,
    255.5,
    65520.0,
    1e-30,
    1e30,
    math.inf,
    math.nan,
)
_LIMIT_BITS = (7, 8, 15, 16, 24, 31, 32, 53, 63, 64)


class Choices(random.Random):
    """For a device that may flush subnormals, it draws none."""

    def __init__(self, seed, properties):
        super().__init__(seed)
        self.least_float = least_normal if may_flush(properties) else lambda element: 0


def draw(rng, lane, index_bits):
    """A `Literal.value` for an element or a packed type."""
    if isinstance(lane, t.Packed):
        return rng.getrandbits(8)
    if lane is t.BOOL:
        return rng.getrandbits(1)
    if not lane.is_float:
        return _integer(rng, lane, index_bits)
    while 0 < abs(FORMATS[lane].decode(bits := _float_bits(rng, lane))) < rng.least_float(lane):
        pass
    return bits


def _integer(rng, element, index_bits):
    bits, roll = t.bits_of(element, index_bits), rng.random()
    if roll < (0.7 if element is t.INDEX else 0.4):
        number = rng.randint(-4 * element.is_signed, 9)
    elif roll < 0.85:
        near = rng.choice([*integer_range(element, index_bits), -1, bits, 1 << rng.randrange(bits)])
        number = near + rng.choice([0, 0, 0, 1, -1])
    else:
        number = rng.getrandbits(bits)
    return wrap(number, element, index_bits)


def _float_bits(rng, element):
    layout, roll = FORMATS[element], rng.random()
    sign = rng.choice([1, -1])
    if roll < 0.45:
        return layout.encode(
            rng.choice([rng.uniform(-1, 1), rng.uniform(-20, 20), float(rng.randint(-9, 9))])
        )
    if roll < 0.7:
        return layout.encode(sign * rng.choice(_EDGE_FLOATS))
    if roll < 0.78:
        return layout.encode(sign * 2.0 ** rng.choice(_LIMIT_BITS))
    step = 1 << layout.padding
    extremes = [step, step << layout.fraction_bits, (step << layout.fraction_bits) - step, layout.largest]
    size = rng.choice(extremes) if roll < 0.86 else rng.randrange(0, layout.sign, step)
    return size | layout.sign * (sign < 0 and element is not t.UE8M0)


def literal(rng, ty, index_bits):
    lane = t.lane_of(ty)
    bits = draw(rng, lane, index_bits)
    # The only infinity of a type that saturates has no literal that stands for it.
    if lane is t.E5M2 and math.isinf(FORMATS[lane].decode(bits)):
        bits -= 1
    return literal_text(Literal(lane, bits))


def argument(rng, element, index_bits):
    return number_of(Literal(element, draw(rng, element, index_bits)))


def as_pattern(values, lane, index_bits):
    size = t.size_of(lane, index_bits)
    return b"".join((value % (1 << 8 * size)).to_bytes(size, "little") for value in values).hex()


def pattern(rng, lane, index_bits):
    """A prime number of values, so that no lane and no unit of a plane always meets the same one."""
    return as_pattern(
        [draw(rng, lane, index_bits) for _ in range(rng.choice([13, 23, 37]))], lane, index_bits
    )
