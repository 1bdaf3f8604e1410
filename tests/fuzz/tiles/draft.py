"""A tiled kernel while it is being written, and what is known of the size of each value."""

import math
from dataclasses import dataclass

from cubec import types as t
from cubec.target.device import TypeUsage
from cubec.types.floats import FORMATS
from tests.fuzz.draft import Draft

WILD = math.inf
"""The bound of a value that may be a fraction, infinite or NaN, and so cannot be summed."""


def exact_to(element):
    """The size up to which a sum in this type loses nothing. Tensor cores drop the last bits of an f32."""
    return 2 ** min(FORMATS[element].fraction_bits + 1, 22) if element.is_float else WILD


def product_limit(element):
    """As `exact_to`, for the sum of a matmul of this type. NVIDIA's sums of fp8 are narrow."""
    return WILD if not element.is_float else 2**12 if element.bits == 8 else 2**22


@dataclass(eq=False)
class Bounded:
    """A scalar or a tile of whole numbers, none further from 0 than the bound."""

    text: str
    ty: t.Type
    bound: float
    limit: float = WILD
    """Of a sum that it is part of. It has one if it is a matmul, which may take in that sum."""
    used: bool = False

    @property
    def shape(self):
        return getattr(self.ty, "shape", ())

    @property
    def element(self):
        return t.lane_of(self.ty)

    def __str__(self):
        self.used = True
        return self.text


@dataclass(eq=False)
class Counter:
    """A cube's position or a loop's counter: one of the first `count` multiples of `step`."""

    count: int
    step: int = 1
    value: Bounded = None


class TileDraft(Draft):
    def __init__(self, rng, properties, launch, types, mode, sides):
        super().__init__(rng, properties, launch, types, set(), mode)
        self.sides = sides
        """The few that its tiles have, so that they meet."""
        self.cube = []
        """Counters that together tell the cubes apart."""
        self.is_tidy = self.chance(0.55)
        """Whether nearly all arrays are aligned, as the fast paths want them."""

    @property
    def loops(self):
        return self.frame.loops

    def repeats(self, depth=0):
        """How often this place may run for each run of one that has `depth` loops round it."""
        return math.prod(loop.count for loop in self.loops[depth:])

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def computes(self, element):
        return self.allows(element, TypeUsage.Arithmetic) and element is not t.BOOL

    def new(self, ty, text, bound, listed=True):
        """`bound` is that of the exact result. It grows here if the type would round or wrap that."""
        value = Bounded(self.name("v"), ty, _held(t.lane_of(ty), bound, self.bits))
        self.emit(f"{value.text}: {ty} = {text}")
        if listed:
            self.scope.values.append(value)
        return value

    def apply(self, opcode, first, *others, bound, element=None, listed=True):
        operands = ", ".join(map(str, (first, *others)))
        return self.new(t.like(first.ty, element or first.element), f"{opcode} {operands}", bound, listed)

    def cast(self, x, element):
        if x.element is element:
            return x
        wraps = t.is_integer(x.element) and x.element.is_signed and element.kind is t.Kind.UNSIGNED
        return self.apply("cast", x, element=element, bound=WILD if wraps else x.bound, listed=bool(x.shape))

    def tamed(self, x, limit):
        """With a bound of at most the limit, or of 1. A remainder still depends on every bit."""
        if x.bound <= max(limit, 1):
            return x
        most = self.pick([each for each in (1, 2, 4, 6) if each <= max(limit, 1)][-2:])
        if x.element.kind is t.Kind.UNSIGNED:
            return self.apply("rem", x, most + 1, bound=most)
        return self.cast(self.apply("rem", self.cast(x, t.I32), most + 1, bound=most), x.element)

    def tiles(self):
        return [each for each in self.visible("values") if each.shape]

    def recent(self, values):
        waiting = [each for each in values if not each.used]
        return self.pick(waiting[-3:] if waiting and self.chance(0.8) else values[-8:])


def shaped(element, shape):
    return t.Tile(element, tuple(shape)) if shape else element


def _held(element, bound, index_bits):
    if element is t.BOOL:
        return 1
    if not element.is_float:
        bits = t.bits_of(element, index_bits)
        return bound if bound < 1 << bits - element.is_signed else 1 << bits
    layout = FORMATS[element]
    if bound <= 2 ** (layout.fraction_bits + 1):
        return bound
    return bound * 1.25 if bound * 1.25 < layout.decode(layout.largest) else WILD
