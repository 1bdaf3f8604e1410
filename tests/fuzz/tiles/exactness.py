"""Watches the interpreter for a result that depends on the target's order.

The generator means to write none, and this keeps the shrinker from drifting to one.
"""

from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

import numpy as np

from cubec import types as t
from cubec.interp import whole_tiles
from cubec.interp.floats import to_double
from cubec.interp.machine import Machine
from cubec.interp.values import spread
from cubec.ir import ops
from cubec.ir.core import defining_op
from tests.fuzz.tiles.draft import exact_to, product_limit


class InexactError(Exception):
    pass


@contextmanager
def only_exact():
    execute, added = Machine.execute, defaultdict(float)

    def watched(machine, op, mask, operands):
        if not _is_exact(op, mask, operands, added):
            raise InexactError(f"the result of the {op.opcode} at {op.loc} depends on the order")
        return execute(machine, op, mask, operands)

    with mock.patch.object(Machine, "execute", watched):
        yield


def _is_exact(op, mask, operands, added):
    def sizes(position):
        """With the cubes first, and NaN for a fraction."""
        ty = op.args[position].ty
        x = np.abs(to_double(spread(operands[position], len(mask))[:, mask], ty.element))
        return np.where(x == np.floor(x), x, np.nan).T.reshape(-1, *ty.shape)

    if isinstance(op, ops.TileAccess) and op.writes:
        inside, addresses = whole_tiles.places(op, mask, operands[0], operands[1:-1])
        if not op.adds:
            return not op.is_indexed or len(np.unique(addresses)) == len(addresses)
        if op.moved.element.is_float and len(addresses):
            amounts = sizes(-1).reshape(np.count_nonzero(mask), -1)[inside[mask]]
            added[op.memory] += np.bincount(addresses, amounts, len(operands[0].memory))
            return added[op.memory].max() <= exact_to(op.moved.element)
    if not (op.args and isinstance(op.args[0].ty, t.Tile) and op.args[0].ty.element.is_float):
        return True
    element = op.args[0].ty.element
    if isinstance(op, ops.TileMatmul):
        return (sizes(0) @ sizes(1) + sizes(2)).max() <= product_limit(element)
    if isinstance(op, ops.TileProd):
        return np.maximum(sizes(0), 1).prod(op.detail + 1).max() <= exact_to(element)
    if isinstance(op, ops.TileSum | ops.TileCumsum):
        return sizes(0).sum(op.detail + 1).max() <= exact_to(element)
    if isinstance(op, ops.Add):
        products = [each for each in map(defining_op, op.args) if isinstance(each, ops.TileMatmul)]
        limits = [product_limit(x.args[0].ty.element) for x in products if not defining_op(x.args[2])]
        return not limits or (sizes(0) + sizes(1)).max() <= min(limits)
    return True
