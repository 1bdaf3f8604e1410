"""Structured control flow, with every unit of a batch in step under a mask.

The arms of a branch run one after the other and rejoin, so the units that are active at an op are the ones
that a plane op covers, and all the units that a barrier waits for reach it together.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cubec.interp.values import Mask, Values, filled, signed, unsigned
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value
from cubec.ir.functions import Function


class Environment(dict[Value, Any]):
    """What each value holds: `Values`, a `VarStorage` or a `Window`. No func recurses, so one will do."""

    def __init__(self, index_bits: int) -> None:
        self._index_bits = index_bits

    def __missing__(self, literal: Value) -> Values:
        assert isinstance(literal, Literal)
        self[literal] = values = filled(literal.value, literal.ty, self._index_bits)
        return values


@dataclass
class _Exit:
    """The units that have jumped to one place, and the results that they brought."""

    mask: Mask | None = None
    results: list[Values] = field(default_factory=list)

    def arrive(self, mask: Mask, results: list[Values]) -> None:
        if self.mask is not None:
            results = [np.where(mask, new, old) for new, old in zip(results, self.results, strict=True)]
        self.mask, self.results = _union(self.mask, mask), results


class Walker(ABC):
    """Runs blocks. A mask of None has no unit; one that has lost no unit stays the same object."""

    def __init__(self, index_bits: int) -> None:
        self.values = Environment(index_bits)
        self.calls: tuple[Op, ...] = ()
        """The calls that are under way, from the outside in."""
        self.iterations: dict[Op, int] = {}
        """The loops that are under way, from the outside in, and how many iterations each has begun."""
        self._exits: dict[type[Op], _Exit] = {}

    @abstractmethod
    def step(self, mask: Mask) -> None:
        """Comes before each iteration of a loop."""

    @abstractmethod
    def execute(self, op: Op, mask: Mask, operands: list[Any]) -> Any:
        """Does an op that is not control flow, and gives its result if it has one."""

    @abstractmethod
    def map(self, function: Function, given: Sequence[Value], mask: Mask) -> list[Values]:
        """Calls a func of scalars on each element of the tiles that it is given."""

    def call(self, function: Function, arguments: Sequence[Any], mask: Mask) -> list[Values]:
        self.values.update(zip(function.params, arguments, strict=True))
        outer, returned = self._exits, _Exit()
        self._exits = {ops.Return: returned}
        self._block(function.body, mask)
        self._exits = outer
        return returned.results

    def _block(self, block: Block, entering: Mask) -> Mask | None:
        """Gives the units that run off its end."""
        values, mask = self.values, entering
        for op in block.statements():
            operands = [values[arg] for arg in op.args]
            if not isinstance(op, ops.Control):
                result = self.execute(op, mask, operands)
                if op.outputs:
                    values[op.result] = result
            elif (going := self._control(op, mask, operands)) is not None:
                mask = going
            else:
                return None
        return mask

    def _control(self, op: ops.Control, mask: Mask, operands: list[Any]) -> Mask | None:
        if isinstance(op, ops.Jump):
            self._exits[type(op)].arrive(mask, operands)
            return None
        if isinstance(op, ops.Call):
            self.calls += (op,)
            results = (
                self.map(op.detail, op.args, mask) if op.is_mapped else self.call(op.detail, operands, mask)
            )
            self.values.update(zip(op.outputs, results, strict=True))
            self.calls = self.calls[:-1]
            return mask
        if isinstance(op, ops.Repetition):
            return self._repeat(op, mask, operands)
        selector = operands[0][0]
        if isinstance(op, ops.If):
            return self._branch(op, mask, [selector, ~selector])
        assert isinstance(op, ops.Switch)
        cases = [np.isin(selector, [self.values[label] for label in labels]) for labels, _ in op.cases()]
        matched = np.logical_or.reduce([np.zeros_like(selector, bool), *cases])
        return self._branch(op, mask, [*cases, ~matched])

    def _branch(self, op: Op, mask: Mask, conditions: list[Values]) -> Mask | None:
        rejoined, jumped = None, False
        for block, condition in zip(op.blocks, conditions, strict=True):
            if (entering := restrict(mask, condition)) is not None:
                leaving = self._block(block, entering)
                jumped |= leaving is not entering
                rejoined = _union(rejoined, leaving)
        return rejoined if jumped else mask

    def _repeat(self, loop: ops.Repetition, mask: Mask, bounds: list[Values]) -> Mask | None:
        outer, left = self._exits, _Exit()
        going: Mask | None = mask
        if isinstance(loop, ops.For):
            counter, step, iterations, iteration = bounds[0], bounds[2], _iterations(*bounds)[0], 0
        while going is not None:
            if isinstance(loop, ops.For):
                if (finished := restrict(going, iterations <= iteration)) is not None:
                    left.arrive(finished, [])
                    if (going := restrict(going, iterations > iteration)) is None:
                        break
                self.values[loop.counter] = counter
                counter, iteration = counter + step, iteration + 1
            self.iterations[loop] = self.iterations.get(loop, 0) + 1
            self.step(going)
            continued = _Exit()
            self._exits = {**outer, ops.Break: left, ops.Continue: continued}
            going = _union(self._block(loop.body, going), continued.mask)
        self._exits = outer
        self.iterations.pop(loop, None)
        return None if left.mask is None else restrict(mask, left.mask)


def restrict(mask: Mask, condition: Values) -> Mask | None:
    """The active units for which a condition, with an entry for each or one for all, holds."""
    if len(condition) == 1:
        return mask if condition[0] else None
    chosen = mask & condition
    count = np.count_nonzero(chosen)
    return None if not count else mask if count == np.count_nonzero(mask) else chosen


def _union(a: Mask | None, b: Mask | None) -> Mask | None:
    return b if a is None else a if b is None else a | b


def _iterations(start: Values, stop: Values, step: Values) -> Values:
    """The length of the range. Counting iterations, and not comparing the counter, is why it never wraps."""
    rising = signed(step) > 0
    distance = unsigned(np.where(rising, stop - start, start - stop))
    stride = unsigned(np.abs(signed(step)))
    runs = np.where(rising, start < stop, start > stop) & (step != 0)
    return np.where(runs, (distance - 1) // np.maximum(stride, 1) + 1, 0)
