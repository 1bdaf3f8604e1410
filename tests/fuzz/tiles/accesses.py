"""Statements that read and write arrays."""

import math
from dataclasses import replace

from cubec import types as t
from cubec.target.device import TypeUsage
from tests.fuzz.tiles import arrays, values
from tests.fuzz.tiles.draft import WILD, exact_to, shaped

_SCRATCH_BOUND = 6


def load(g):
    values.loaded(g, g.pick(g.types), values.some_shape(g))


def store(g, x=None, along=None):
    x = x or values.some_tile(g)
    x = g.cast(x, g.pick(g.types)) if g.chance(0.15) else x
    if not x.shape and g.chance(0.5):
        cubes = math.prod(g.launch.cube_count)
        at = g.new(t.INDEX, "cube_pos", cubes, listed=False)
        return g.emit(f"store {arrays.array(g, x.element, [cubes], mutable=True)}[{at}], {x}")
    x = x if x.shape else values.broadcast(g, x, (1,))
    if not along and g.chance(0.06):
        axis = g.rng.randint(0, len(x.shape))
        x = values.reshaped(g, x, (*x.shape[:axis], 1, *x.shape[axis:]))
    place = arrays.site(g, x.element, x.shape, along, mutable=True)
    return g.emit(f"tile_store {arrays.subscripts(g, place)}, {x}")


def _indices(g, shape, extents):
    """Most are in bounds."""
    found = []
    for axis, extent in enumerate(extents):
        if axis and g.chance(0.25):
            found.append(g.apply("abs", values.scalar(g), bound=6, listed=False))
            continue
        at = values.tile(g, t.I32, shape)
        if g.chance(0.7):
            along = g.rng.randrange(len(shape))
            at = g.apply(
                "add", at, values.spread(g, values.arange(g, shape[along]), shape, along), bound=WILD
            )
        at = g.apply("mod", at, extent + 1, bound=extent) if g.chance(0.8) else at
        found.append(g.cast(at, g.pick([t.I32, t.I32, t.I32, t.I64, t.U32, t.U8, t.I16])))
    g.rng.shuffle(order := list(range(len(extents))))
    return [extents[axis] for axis in order], ", ".join(str(found[axis]) for axis in order)


def _extents(g):
    return [g.pick([7, 16, 37, 64, 100]) for _ in range(g.pick([1, 1, 2, 2, 3]))]


def gather(g):
    element, shape = g.pick(g.types), g.recent(g.tiles()).shape if g.tiles() else values.some_shape(g)
    extents, at = _indices(g, shape, _extents(g))
    if len(extents) == 1 and g.chance(0.3):
        items = ", ".join(arrays.literal(g, element, 3) for _ in range(extents[0]))
        g.emit(f"{(name := g.name('table'))}: constant<{element}, {extents[0]}> = alloc [{items}]")
    else:
        name = arrays.array(g, element, extents, 3)
    g.new(shaped(element, shape), f"tile_gather {name}[{at}], {arrays.literal(g, element, 3)}", 3)


def scatter(g):
    """Each axis is permuted, so no two elements meet."""
    x = values.some_tile(g)
    found = [g.new(t.INDEX, "cube_pos", WILD, listed=False)]
    for axis, side in enumerate(x.shape):
        at = values.arange(g, side)
        if g.chance(0.7):
            at = g.apply("mod", g.apply("mul", at, g.pick([3, -1, 5]), bound=WILD), side, bound=side)
        at = g.apply("sub", at, 1, bound=side) if side > 2 and g.chance(0.3) else at
        found.append(values.spread(g, at, x.shape, axis))
    extents = [math.prod(g.launch.cube_count), *(side - g.rng.randint(0, side // 4) for side in x.shape)]
    g.rng.shuffle(order := list(range(len(found))))
    name = arrays.array(g, x.element, [extents[axis] for axis in order], mutable=True)
    g.emit(f"tile_scatter {name}[{', '.join(str(found[axis]) for axis in order)}], {x}")


def atomic_add(g):
    x, scatters = values.some_tile(g), g.chance(0.4)
    meeting = math.prod(g.launch.cube_count) * g.repeats() * (x.ty.items if scatters else 1)
    suitable = [
        each
        for each in (x.element, x.element, *g.types, t.I32)
        if g.allows(t.Atomic(each), TypeUsage.AtomicAdd) and exact_to(each) >= 2 * meeting + 3
    ]
    x = g.cast(x, g.pick(suitable))
    x = g.tamed(x, (exact_to(x.element) - 3) / meeting)
    if scatters:
        extents, at = _indices(g, x.shape, _extents(g))
        g.emit(f"tile_scatter_add {arrays.array(g, x.element, extents, 3, True, g.chance(0.5))}[{at}], {x}")
    else:
        place = arrays.site(g, x.element, x.shape, bound=3, mutable=True, adds=True)
        g.emit(f"tile_atomic_add {arrays.subscripts(g, place)}, {x}")


def new_scratch(g, element=None, shape=None):
    """An array in which each cube loads and stores a tile of its own, perhaps through two parameters."""
    shape = shape or (g.recent(g.tiles()).shape if g.tiles() else values.some_shape(g))
    place = other = arrays.site(g, element or g.pick(g.types), shape, bound=_SCRATCH_BOUND, mutable=True)
    if g.chance(0.25):
        ty, part = g.parameters[place.name[1:]]
        other = replace(place, name=g.parameter("alias", t.Tensor(ty.item, ty.rank), part))
    g.scope.memories.append((place, other))
    return place, other


def through_scratch(g):
    """A load that must see a store before it, or one of the last iteration, and not the store after it."""
    known = g.visible("memories")
    place, other = g.pick(known) if known and g.chance(0.8) else new_scratch(g)
    for step in g.pick(["sl", "sl", "ls", "lsl", "ssl", "s", "l"]):
        if step == "l":
            part = tuple(max(side // g.pick([1, 1, 1, 2]), 1) for side in place.shape)
            arrays.load(g, other, part)
        else:
            x = values.tile(g, place.element, place.shape)
            x = g.cast(values.lanewise(g, x), place.element) if g.computes(x.element) else x
            x = g.tamed(x, _SCRATCH_BOUND)
            g.emit(f"tile_store {arrays.subscripts(g, place)}, {x}")
