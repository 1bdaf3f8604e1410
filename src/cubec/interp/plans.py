"""Reads a kernel once, to decide how many of its cubes run at a time, and how."""

import math
from collections.abc import Iterator
from functools import cache

from cubec import types as t
from cubec.diagnostics import DeviceError
from cubec.interp.cluster import NEED_FIBERS
from cubec.ir import ops
from cubec.ir.core import Block, Op
from cubec.ir.functions import Function, Kernel

_MOST_UNITS = 1 << 15
"""Enough to hide Python's cost for each op, and few enough for its operands to stay in the cache."""
_USUAL_BYTES = 1 << 27
_MOST_BYTES = 1 << 30


class BatchPlan:
    def __init__(self, kernel: Kernel) -> None:
        everything = list(_reachable(kernel.body, set()))
        self.kernel = kernel
        self.in_step = not any(isinstance(op, NEED_FIBERS) for op in everything)
        self.passes_messages = _passes_messages(everything)
        self.helpers = self.registers = 0
        """For planes that run apart: the agents besides the units, and the registers that each unit gets."""
        size = _bytes_of_cube(kernel)
        if not self.in_step:
            self.cubes = math.prod(kernel.cluster_dim)
            self.helpers = self.cubes * (_barriers_of(kernel) + -(-kernel.units // kernel.plane_dim))
            self.registers = ops.registers_at_start(kernel.units, everything)
        elif _may_wait_for_a_cube(everything):
            self.cubes = 1
        else:
            tiles = [x.ty.items for op in everything for x in op.outputs if isinstance(x.ty, t.Tile)]
            width = max(tiles, default=kernel.units)
            self.cubes = max(min(_MOST_UNITS // width, _USUAL_BYTES // (size + 1)), 1)
        if (needed := self.cubes * size) > _MOST_BYTES:
            raise DeviceError(
                f"kernel '{kernel.symbol}' is too large for the interpreter: the arrays and values of "
                f"{self.cubes * kernel.units} units take {-(-needed >> 20)} MiB, and it allows "
                f"{_MOST_BYTES >> 20}; use a smaller cube_dim or smaller local arrays"
            )


def _bytes_of_cube(kernel: Kernel) -> int:
    @cache
    def bytes_of(function: Function) -> int:
        total = 0
        for op in function.body.all_ops():
            total += bytes_of(op.detail) if isinstance(op, ops.Call) else 0
            for ty in (output.ty for output in op.outputs):
                if t.is_value(ty) or (isinstance(ty, t.Array) and ty.space is t.Space.LOCAL):
                    total += t.size_of(ty, kernel.index_bits) * kernel.units
                elif isinstance(ty, t.Array):
                    total += t.size_of(ty, kernel.index_bits)
        return total

    return bytes_of(kernel)


def _may_wait_for_a_cube(everything: list[Op]) -> bool:
    """Whether a loop may spin until an atomic changes. In step, the cube that it waits for would wait too.

    When cubes run one at a time, any that is known to have started has finished.
    """
    return any(
        isinstance(op, ops.AtomicAccess) and op.is_used and op.container.space is t.Space.GLOBAL
        for loop in everything
        if isinstance(loop, ops.Repetition) and ops.escaping_jumps(loop.body)
        for op in _reachable(loop.body, set())
    )


def _passes_messages(everything: list[Op]) -> bool:
    """Whether a fence can order anything: it takes one atomic to post, and one to find the post."""
    atomics = [op for op in everything if isinstance(op, ops.AtomicAccess)]
    return (
        any(isinstance(op, ops.Fence) for op in everything)
        and any(op.writes for op in atomics)
        and any(op.is_used for op in atomics)
    )


def _barriers_of(function: Function) -> int:
    count = 0
    for op in function.body.all_ops():
        if isinstance(op, ops.Call):
            count += _barriers_of(op.detail)
        elif isinstance(op, ops.Alloc) and isinstance(op.container, t.Array):
            count += int(op.container.length) if op.container.item == t.BARRIER else 0
    return count


def _reachable(block: Block, seen: set[Function]) -> Iterator[Op]:
    for op in block.all_ops():
        yield op
        if isinstance(op, ops.Call) and op.detail not in seen:
            seen.add(op.detail)
            yield from _reachable(op.detail.body, seen)
