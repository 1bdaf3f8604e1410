"""Arrays of any layout, and the places of tiles in them. No two cubes store to one item."""

import math
from dataclasses import dataclass

import numpy as np

from cubec import types as t
from cubec.types.floats import FORMATS
from tests.fuzz import numbers
from tests.fuzz.case import Block, Part
from tests.fuzz.tiles.draft import WILD, Counter, shaped

_MARGIN = 128
"""The elements on each side of an array. It keeps the alignment of the block."""
_PERIOD = 127
_MOST_ITEMS = 1 << 19


@dataclass
class Site:
    """An array with an axis for each counter. A tile lies along the last ones, and they step by its sides."""

    name: str
    element: t.Element
    counters: list
    """None for an axis on which the tile stays put."""
    shape: tuple
    offsets: list
    bound: float

    @property
    def sides(self):
        return (1,) * (len(self.counters) - len(self.shape)) + self.shape


def _pattern(g, element, bound):
    if bound is None:
        return "01" if element is t.BOOL else "5a" if element is not t.TF32 else "0000a55a"
    if bound == WILD:
        return numbers.pattern(g.rng, element, g.bits)
    low = -bound if element.is_float or element.is_signed else 0
    values = [g.rng.randint(low, 1 if element is t.BOOL else bound) for _ in range(_PERIOD)]
    bits = [FORMATS[element].encode(float(each)) for each in values] if element.is_float else values
    return numbers.as_pattern(bits, element, g.bits)


def _layout(g, extents, is_read_only):
    """The strides, and where the first item is."""
    order, gap, start = list(range(len(extents))), 1, _MARGIN
    if g.chance(0.25):
        order[-2:] = order[:-3:-1]
    elif g.chance(0.08):
        g.rng.shuffle(order)
    is_tidy = g.chance(0.93 if g.is_tidy else 0.3)
    if not is_tidy:
        gap, start = g.pick([1, 1, 1, 1, 2, 3]), start + g.pick([0, 0, 1, 2, 3, 4, 8])
    strides = [0] * len(extents)
    for axis in reversed(order):
        strides[axis], gap = gap, gap * max(extents[axis], 1)
        gap += -gap % 16 + 16 * g.chance(0.15) if is_tidy else g.pick([0, 0, 0, 1, 2, 5, 8])
    if is_read_only and g.chance(0.03):
        strides[g.pick(order)] = 0
    return tuple(strides), start


def array(g, element, extents, bound=None, mutable=False, atomic=False):
    """A new parameter. With no bound it holds a sentinel."""
    strides, start = _layout(g, extents, not mutable)
    item = t.Atomic(element) if atomic else element
    is_buffer = strides == (1,) and g.chance(0.5)
    ty = t.Buffer(item, mutable) if is_buffer else t.Tensor(item, len(extents), mutable)
    span = int(np.dot(np.maximum(np.subtract(extents, 1), 0), strides)) + 1
    block = f"block{len(g.blocks)}"
    g.blocks[block] = Block(str(element), start + span + _MARGIN, _pattern(g, element, bound))
    return g.parameter("y" if mutable else "x", ty, Part(block, start, tuple(extents), strides))


def _extent(g, whole, side):
    if g.chance(0.55 if g.is_tidy else 0.3):
        return whole
    if g.chance(0.01):
        return 0
    multiple = 16 if side > 16 and g.chance(0.5) else 1
    return whole + multiple * g.rng.randint(-((side - 1) // multiple), 1)


def site(g, element, shape, along=None, bound=None, mutable=False, adds=False):
    """`along` has a counter or None for each axis of the tile. Others may go there, or get their own axes."""
    counters = list(along or [None] * len(shape))
    spare = [each for each in (*g.cube, *g.loops) if each not in counters]
    g.rng.shuffle(spare)
    leading = [Counter(g.pick([1, 2, 3]))] * g.chance(0.08)
    for counter in spare:
        items = math.prod(shape) * math.prod(each.count for each in (*leading, *counters) if each)
        is_needed = mutable and not adds and counter in g.cube
        is_wanted = g.chance(0.85 if mutable and not adds else 0.3 if along else 0.7)
        if is_needed or (is_wanted and items * counter.count <= _MOST_ITEMS):
            free = [axis for axis, each in enumerate(counters) if each is None and not along]
            if free and g.chance(0.7):
                counters[g.pick(free)] = counter
            else:
                leading.append(counter)
    sides = [*[1] * len(leading), *shape]
    counters = [*leading, *counters]
    extents = [
        _extent(g, side * (x.count if x else 1), side) for x, side in zip(counters, sides, strict=True)
    ]
    strays = g.chance(0.1 if g.is_tidy else 0.3)
    offsets = [g.pick([0, -1, 1, -3, 8, -16, side // 2]) * (strays and side > 2) for side in sides]
    offsets = [x if abs(x) < side else 0 for x, side in zip(offsets, sides, strict=True)]
    name = array(g, element, extents, bound, mutable, adds and g.chance(0.5))
    return Site(name, element, counters, tuple(shape), offsets, bound)


def _coordinate(g, counter, side, offset):
    if counter is None or counter.value is None:
        return str(offset)
    at = counter.value
    if offset < 0 or g.chance(0.3):
        at = g.cast(at, g.pick([t.I32, t.I32, t.I64, *[t.U32] * (offset >= 0)]))
    if counter.step != side:
        at = at if counter.step == 1 else g.apply("div", at, counter.step, bound=at.bound, listed=False)
        at = at if side == 1 else g.apply("mul", at, side, bound=at.bound * side, listed=False)
    return str(g.apply("add", at, offset, bound=WILD, listed=False) if offset else at)


def subscripts(g, place, moved=None):
    """`moved` is a scalar to add to one coordinate."""
    axes = zip(place.counters, place.sides, place.offsets, strict=True)
    coordinates = [_coordinate(g, *axis) for axis in axes]
    if moved is not None:
        axis = g.rng.randrange(len(coordinates))
        at = g.new(
            t.I32, f"{'cast' if '%' in coordinates[axis] else 'const'} {coordinates[axis]}", WILD, False
        )
        coordinates[axis] = str(g.apply("add", at, g.cast(moved, t.I32), bound=WILD, listed=False))
    return f"{place.name}[{', '.join(coordinates)}]"


def literal(g, element, most):
    if element is t.BOOL:
        return g.pick(["true", "false"])
    most = int(min(most, 3))
    return str(g.rng.randint(-most * (element.is_float or element.is_signed), most))


def load(g, place, shape=None, moved=None):
    zero = "false" if place.element is t.BOOL else "0"
    fill = zero if g.chance(0.8) else literal(g, place.element, place.bound)
    if place.bound == WILD and place.element in (t.F16, t.BF16, t.F32, t.F64):
        fill = g.pick([fill, "-inf"])
    ty = shaped(place.element, shape or place.shape)
    return g.new(ty, f"tile_load {subscripts(g, place, moved)}, {fill}", place.bound)
