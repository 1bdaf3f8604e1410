"""Keeps the barriers that some pair of accesses needs, and removes the rest."""

from __future__ import annotations

from cubec.ir import ops
from cubec.ir.core import Block, Op, Value
from cubec.passes.lowering.tiles.registers.cube_writer import CubeWriter, SharedRange, Touch
from cubec.passes.lowering.tiles.registers.facts import Facts

_Unordered = frozenset[Touch]
"""What some unit may still be doing."""


class BarrierPlacement:
    def __init__(self, w: CubeWriter, facts: Facts, cube_loop: Op | None, its_copy: Op | None) -> None:
        """The iterations of the `cube_loop` are different cubes to the user, and have no order."""
        self._touches, self._facts, self._cube_loop, self._its_copy = w.touches, facts, cube_loop, its_copy
        self.kept = set(w.needed)
        self._at_jumps: _Unordered = frozenset()
        self._walk(w.top, frozenset())
        for op in w.touches:
            if op not in self.kept:
                op.remove()

    def _walk(self, block: Block, unordered: _Unordered) -> _Unordered:
        upcoming: _Unordered = frozenset()
        """Touches in a row are all of the op that follows them."""
        for op in block.statements():
            touch = self._touches.get(op)
            upcoming = upcoming | {touch} if touch else frozenset()
            if touch:
                if op in self.kept or any(self._conflict(touch, each) for each in unordered):
                    self.kept.add(op)
                    unordered = frozenset()
                unordered |= upcoming
            elif isinstance(op, ops.Repetition):
                unordered = self._loop(op, unordered)
            elif op.blocks:
                unordered = frozenset().union(*[self._walk(each, unordered) for each in op.blocks])
            elif isinstance(op, ops.Jump):
                self._at_jumps |= unordered
        return unordered

    def _loop(self, loop: ops.Repetition, unordered: _Unordered) -> _Unordered:
        outer = self._at_jumps
        while True:
            self._at_jumps = frozenset()
            after = self._walk(loop.body, unordered) | self._at_jumps
            if loop is self._its_copy:
                after = frozenset(each for each in after if isinstance(each.what, SharedRange))
            if after <= unordered:
                self._at_jumps = outer
                return unordered
            unordered |= after

    def _conflict(self, a: Touch, b: Touch) -> bool:
        if not (a.writes or b.writes) or isinstance(a.what, SharedRange) != isinstance(b.what, SharedRange):
            return False
        if isinstance(a.what, SharedRange) and isinstance(b.what, SharedRange):
            return a.what.start < b.what.end and b.what.start < a.what.end
        if not (isinstance(a.what, Value) and isinstance(b.what, Value)):
            return True
        if a.by is b.by and a.by and self._facts.never_repeats(a.by, self._cube_loop):
            return False
        assert a.by and b.by
        return not _commute(a.by, b.by) and self._facts.may_meet(a.by, b.by, self._cube_loop)


def _commute(*pair: Op | None) -> bool:
    """Unit 0 alone writes scalars, and so keeps their order."""
    are_scalar_writes = all(isinstance(op, ops.Access) and op.writes for op in pair)
    return are_scalar_writes or all(isinstance(op, ops.TileAccess) and op.adds for op in pair)
