"""A series of launches of one kernel: first one where all fits, then others that differ in one way each."""

import math
from itertools import permutations
from typing import NamedTuple

import numpy as np

from cubec import types as t
from cubec.ir.literals import wrap
from cubec.runtime.dtypes import dtype_of
from tests.fuzz.case import Block, Part

_MARGIN = 64
"""The elements on each side of an array. It keeps the alignment of the block."""
_MOST_ITEMS, _MOST_UNITS = 1 << 16, 1 << 13
_HUGE = (2**28, 2**28 + 1, 2**30, 2**31 - 1, 2**31, 2**32 - 1, 2**32 + 3, -(2**31), 2**16, 2**63 - 1)


class Operand(NamedTuple):
    element: str
    lanes: int
    extents: tuple[str, ...]
    """Expressions of the scalars. A buffer is as long as their product."""
    is_tensor: bool


def series(k):
    """The cube count and the arguments of each launch, and the blocks that they all lie in."""
    usual = {name: value for name, (_, value) in k.scalars.items()}
    first = _fitting(k, usual)
    if k.chance(0.25):
        first = _changed(k, first)
    # The fast launch is written at the second launch, so it is that which meets the changes.
    launches = [first, first]
    for _ in range(k.pick([2, 2, 3, 3, 3, 4, 6])):
        resized = {name: max(value + k.pick([0, 0, 0, -1, 1, 4]), 1) for name, value in usual.items()}
        if k.chance(0.25):
            launches.append(_fitting(k, resized))
        else:
            launches.append(_changed(k, k.pick([first, first, launches[-1]])))
    parts = [each for _, arguments in launches for each in arguments.values() if isinstance(each, Part)]
    ends = {name: [_end(part) for part in parts if part.block == name] for name in k.operands}
    return launches, {name: _block(k, name, max(ends[name], default=0) + _MARGIN) for name in k.operands}


def _end(part):
    return (
        part.start
        + sum(max(n - 1, 0) * stride for n, stride in zip(part.shape, part.strides, strict=True))
        + 1
    )


def _block(k, name, count):
    """The arrays `g` hold subscripts. No other item is 0, which is what a load out of bounds gives."""
    element = k.operands[name].element
    items = [k.rng.randrange(12) if name[0] == "g" else k.rng.randrange(1, 100) for _ in range(23)]
    if name[0] == "g" and k.chance(0.4):
        items[k.rng.randrange(23)] = k.pick([-1, -2, 1000, 2**30])
    return Block(element, count, np.array(items).astype(dtype_of(element)).tobytes().hex())


def _fitting(k, scalars):
    arguments = dict(scalars)
    for name, operand in k.operands.items():
        shape = [eval(extent, {}, scalars) for extent in operand.extents]
        while math.prod(shape) > _MOST_ITEMS:
            shape[shape.index(max(shape))] //= 2
        shape = shape if operand.is_tensor else [math.prod(shape)]
        shape[-1] *= operand.lanes
        arguments[name] = Part(name, _MARGIN, tuple(shape), _contiguous(shape))
    return tuple(eval(cubes, {}, scalars) for cubes in k.cubes), {name: arguments[name] for name in k.order}


def _contiguous(shape):
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _changed(k, launch):
    cubes, arguments = list(launch[0]), dict(launch[1])
    own = [name for name in k.operands if name[0] in "yo"]
    twins = [(a, b) for a, b in permutations(own, 2) if k.operands[a].extents == k.operands[b].extents]
    kind = k.pick(["cubes", *["scalar", "array", "array"] * 2, *["overlap"] * 3 * bool(twins)])
    if kind == "cubes":
        cubes += [1] * (len(cubes) < 3 and k.chance(0.4))
        axis = k.rng.randrange(len(cubes))
        cubes[axis] = k.pick([1, max(cubes[axis] - 1, 1), cubes[axis] + 1, cubes[axis] + 1, cubes[axis] * 2])
        cubes = cubes if math.prod(cubes) * k.units <= _MOST_UNITS else launch[0]
    elif kind == "scalar":
        name = k.pick(list(k.scalars))
        ty, usual = k.scalars[name]
        values = [0, 1, -1, -3, usual - 1, usual + 1, usual + 1, usual + 2, *k.rng.sample(_HUGE, 4)]
        values = [wrap(value, t.parse_type(ty), k.index_bits) for value in values]
        arguments[name] = k.pick(
            [each for each in values if name not in k.loop_bounds or -9 < each < usual + 9]
        )
    elif kind == "array":
        name = k.pick(list(k.operands))
        arguments[name] = _reshaped(k, k.operands[name], arguments[name])
    else:
        name, other = k.pick(twins)
        start = k.pick([arguments[other].start] * 4 + [_end(arguments[other]) - k.lanes * k.pick([0, 1])])
        arguments[name] = arguments[name]._replace(block=arguments[other].block, start=start)
    return tuple(cubes), arguments


def _reshaped(k, operand, part):
    shape, strides, lanes = list(part.shape), list(part.strides), operand.lanes
    axis = k.rng.randrange(len(shape))
    layouts = ["gaps", "gaps", "transposed", "broadcast"] * (operand.is_tensor and lanes == 1)
    match k.pick(["short", "short", "short", "long", "empty", "misaligned", *layouts]):
        case "short":
            shape[axis] = max(shape[axis] - lanes * k.pick([1, 1, 1, 2, 9]), 0)
        case "long":
            shape[axis] += lanes
            strides = _contiguous(shape)
        case "empty":
            shape[axis] = 0
        case "misaligned":
            return part._replace(start=part.start + k.pick([1, 2, lanes]))
        case "gaps":
            wider = [size + k.pick([1, size]) * (place == axis + 1) for place, size in enumerate([*shape, 1])]
            strides = _contiguous(wider)[:-1]
        case "transposed":
            strides = _contiguous(shape[::-1])[::-1]
        case "broadcast":
            strides[axis] = 0
    return part._replace(shape=tuple(shape), strides=tuple(strides))
