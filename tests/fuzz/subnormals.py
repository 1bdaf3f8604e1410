"""Watches the interpreter for arithmetic on subnormals, which a Vulkan device may flush to zero."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from cubec import types as t
from cubec.interp.floats import to_double
from cubec.interp.machine import Machine
from cubec.interp.values import spread
from cubec.ir import ops
from cubec.types.floats import FORMATS

_MOVES = (
    ops.Const,
    ops.Select,
    ops.Bitcast,
    ops.Load,
    ops.Store,
    ops.Vec,
    ops.Splat,
    ops.Extract,
    ops.Insert,
)
_MOVES += (ops.PlaneExchange, ops.TileLoad, ops.TileStore)


def least_normal(element):
    """Narrower floats are computed as f32, but for the conversions of f16."""
    layout = FORMATS[element if element in (t.F16, t.F64) else t.F32]
    return layout.decode(1 << layout.fraction_bits)


def may_flush(properties):
    return bool(properties.features.vulkan) and not {"subnormals_f32", "subnormals_f64"} <= (
        properties.features.vulkan
    )


@contextmanager
def watching_for_subnormals():
    """Gives a list, which gets each op that computes with one or gives one."""
    execute, found = Machine.execute, []

    def watched(machine, op, mask, operands):
        result = execute(machine, op, mask, operands)
        values = [*zip(op.args, operands, strict=False), *((each, result) for each in op.outputs[:1])]
        squares = isinstance(op, ops.Magnitude | ops.Normalize)
        if not isinstance(op, _MOVES) and any(
            _has_subnormal(value.ty, x, mask, squares) for value, x in values
        ):
            found.append(op)
        return result

    with mock.patch.object(Machine, "execute", watched):
        yield found


def _has_subnormal(ty, x, mask, squares):
    element = ty.element if isinstance(ty, t.Tile | t.Vector) else ty
    if not (isinstance(x, np.ndarray) and isinstance(element, t.Element) and element.is_float):
        return False
    with np.errstate(invalid="ignore"):
        sizes = np.abs(to_double(spread(x, len(mask))[..., mask], element))
    return ((sizes > 0) & (sizes < least_normal(element) ** (0.5 if squares else 1))).any()
