"""Atomics. The units of one step take their turns in order, so several may meet at one item."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cubec import types as t
from cubec.interp.memory import Window
from cubec.interp.values import Values, unsigned
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.runtime.dtypes import dtype_of

Update = Callable[..., Any]
"""The new item, from the old one and the op's values, all NumPy scalars."""


def _extreme(choose: Update) -> Update:
    return lambda a, b: b if a != a else a if b != b else choose(a, b, key=lambda x: (x, math.copysign(1, x)))


_ON_BITS: dict[type[Op], Update] = {
    ops.AtomicStore: lambda old, new: new,
    ops.AtomicSwap: lambda old, new: new,
    ops.AtomicCas: lambda old, expected, new: new if old == expected else old,
    ops.AtomicAnd: operator.and_,
    ops.AtomicOr: operator.or_,
    ops.AtomicXor: operator.xor,
}
_ON_NUMBERS: dict[type[Op], Update] = {
    ops.AtomicAdd: operator.add,
    ops.AtomicSub: operator.sub,
    ops.AtomicMin: _extreme(min),
    ops.AtomicMax: _extreme(max),
}


def update(op: ops.AtomicAccess, window: Window, addresses: Values, values: list[Values]) -> Values:
    """Does an atomic that writes, at each address in turn, and gives what each found there."""
    places, turns = np.unique(addresses, return_inverse=True)
    stored = window.read(places)
    element = t.element_of(op.item)
    if type(op) in _ON_BITS:
        rule, dtype = _ON_BITS[type(op)], unsigned(stored).dtype
    else:
        rule, dtype = _ON_NUMBERS[type(op)], dtype_of(element) if element.is_float else stored.dtype
    items, found = list(stored[0].view(dtype)), []
    for place, *operands in zip(turns.tolist(), *(value[0].view(dtype) for value in values), strict=True):
        found.append(items[place])
        items[place] = rule(items[place], *operands)
    window.write(places, np.array([items], dtype).view(stored.dtype))
    return np.array([found], dtype).view(stored.dtype)


def add_all(window: Window, addresses: Values, values: Values) -> None:
    """Adds at each address in turn, for an op that has no use for what it finds."""
    places, turns = np.unique(addresses, return_inverse=True)
    stored, element = window.read(places), t.element_of(window.item)
    dtype = dtype_of(element) if element.is_float else stored.dtype
    np.add.at(stored[0].view(dtype), turns, values[0].view(dtype))
    window.write(places, stored)
