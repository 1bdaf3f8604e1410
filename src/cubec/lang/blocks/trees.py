"""Combines one value from each unit, in a binary tree over the units' positions.

At each level a unit takes in the total of the block beside its own: by a shuffle inside a plane, and through
shared memory above that. A unit that is absent, because it has returned or the cube ends, is left out.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import defining_op
from cubec.lang.session import session
from cubec.lang.values.annotations import Atomic, ValueType
from cubec.lang.values.control import when
from cubec.lang.values.expr import Expr, compute, convert, emit, select
from cubec.lang.values.memory import shared

State = tuple[Any, ...]
"""The scalars and vectors of a value."""
Combine = Callable[[State, State], State]

_FAN_IN = 32
"""The most totals that meet in one pass through shared memory. A word has a bit for each."""


class CubeFacts(NamedTuple):
    """What is known of the cube, at the place being translated."""

    units: int
    plane: int
    in_loop: bool
    is_whole: bool
    """Whether no unit can have returned."""

    @classmethod
    def here(cls) -> CubeFacts:
        marker = defining_op(compute("unit_pos").value)
        assert marker is not None
        kernel: Any = session().builder._function
        in_loop = any(isinstance(op, ops.Repetition) for op in marker.ancestors())
        if in_loop:  # A return that has not been translated yet may have run in an earlier iteration.
            may_return = any(
                isinstance(node, ast.Return) for node in _own_statements(session().frames[0].func.definition)
            )
        else:
            may_return = any(isinstance(op, ops.Return) for op in kernel.body.all_ops())
        return cls(kernel.units, kernel.plane_dim, in_loop, not may_return)


def _own_statements(node: ast.AST) -> Iterator[ast.AST]:
    """At any depth, but not those of a nested function."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.expr):
            yield child
            yield from _own_statements(child)


def _chosen(condition: Any, a: State, b: State) -> State:
    return tuple(select(condition, x, y) for x, y in zip(a, b, strict=True))


def _distances(count: int) -> list[int]:
    return [1 << level for level in range((count - 1).bit_length())]


class Tree:
    """What a unit knows of its block so far. The compiler drops what the caller does not use."""

    def __init__(self, state: State, combine: Combine, commutative: bool = False) -> None:
        self.combine, self.commutative = combine, commutative
        self.total = self.inclusive = self.exclusive = state
        self.has_earlier: Any = False
        """Whether a unit before this one is in the block. If not, `exclusive` means nothing."""

    def over_plane(self, cube: CubeFacts, is_whole: bool) -> Tree:
        """`is_whole` says that every unit of the cube is here."""
        lane = compute("unit_pos_plane")
        is_full = is_whole and cube.units % cube.plane == 0
        active = None if is_full else compute("plane_ballot", convert(True, t.BOOL))
        if active is not None and cube.plane <= 32:
            active = convert(active, t.U32)
        for distance in _distances(min(cube.plane, cube.units)):
            if active is None:
                present, other = True, _shuffled("plane_shuffle_xor", self.total, distance)
            else:
                start = (lane ^ distance) & cube.plane - distance
                block = compute("shr", active, convert(start, active.ty)) & (1 << distance) - 1
                source = start + convert(compute("trailing_zeros", block), t.INDEX)
                present = block != 0
                other = _shuffled("plane_shuffle", self.total, select(present, source, lane))
            self._take_in(other, present, lane & distance != 0)
        return self

    def over_planes(self, cube: CubeFacts) -> Tree:
        """Goes on from each plane's total to the cube's."""
        count, position = -(-cube.units // cube.plane), compute("plane_pos")
        writes = compute("unit_pos_plane") == 0 if cube.is_whole else compute("plane_elect")
        if count == 1:
            emit("sync_cube")  # So that it is refused where only some units arrive, as in a larger cube.
        while count > 1:
            has_earlier = self._through_memory(position, count, writes, cube)
            count, position, writes = -(-count // _FAN_IN), position // _FAN_IN, writes & (has_earlier ^ True)
        return self

    def _through_memory(self, position: Expr, count: int, writes: Expr, cube: CubeFacts) -> Any:
        """Each group of totals becomes one. Gives whether one before the unit's own is present."""
        slots = _Slots(self.total, count)
        if not cube.is_whole:
            words = shared(Atomic[ValueType(t.U32)], -(-count // _FAN_IN))
            word = words.value[(position // _FAN_IN).value]
            with when(writes):
                emit("atomic_store", word, 0, inbounds=True)
            emit("sync_cube")
        with when(writes):
            slots.store(position, self.total)
            if not cube.is_whole:
                emit(
                    "atomic_or",
                    word,
                    compute("shl", convert(1, t.U32), convert(position % _FAN_IN, t.U32)),
                    inbounds=True,
                )
        emit("sync_cube")
        mask = None if cube.is_whole else emit("atomic_load", word, inbounds=True)

        def block(start: Expr, size: int) -> tuple[State, Any]:
            if size > 1:
                (a, has_a), (b, has_b) = block(start, size // 2), block(start + size // 2, size // 2)
                return _chosen(has_b, _chosen(has_a, self.combine(a, b), b), a), has_a | has_b
            if mask is None:
                present = count & count - 1 == 0 or start < count
            else:
                present = compute("shr", mask, convert(start % _FAN_IN, t.U32)) & 1 != 0
            return slots.load(select(present, start, position)), present

        has_earlier: Any = False
        for distance in _distances(min(count, _FAN_IN)):
            other, present = block((position ^ distance) // distance * distance, distance)
            is_upper = position & distance != 0
            has_earlier |= is_upper & present
            self._take_in(other, present, is_upper)
        if cube.in_loop:
            emit("sync_cube")
        return has_earlier

    def _take_in(self, other: State, present: Any, is_upper: Expr) -> None:
        swaps = False if self.commutative else is_upper
        both = self.combine(_chosen(swaps, other, self.total), _chosen(swaps, self.total, other))
        self.total = _chosen(present, both, self.total)
        self._extend_prefix(other, is_upper & present)

    def _extend_prefix(self, earlier: State, counts: Expr) -> None:
        """Only a scan has a prefix."""


class InclusiveTree(Tree):
    def _extend_prefix(self, earlier: State, counts: Expr) -> None:
        self.inclusive = _chosen(counts, self.combine(earlier, self.inclusive), self.inclusive)


class ExclusiveTree(Tree):
    def _extend_prefix(self, earlier: State, counts: Expr) -> None:
        longer = _chosen(self.has_earlier, self.combine(earlier, self.exclusive), earlier)
        self.exclusive, self.has_earlier = _chosen(counts, longer, self.exclusive), self.has_earlier | counts


class _Slots:
    """An array of states in shared memory."""

    def __init__(self, like: State, count: int) -> None:
        self._types = [each.ty for each in like]
        self._arrays = [shared(ValueType(_stored(ty)), count) for ty in self._types]

    def store(self, at: Expr, state: State) -> None:
        for array, value in zip(self._arrays, state, strict=True):
            emit("store", array.value[at.value], convert(value, array.ty.item), inbounds=True)

    def load(self, at: Expr) -> State:
        values = [emit("load", array.value[at.value], inbounds=True) for array in self._arrays]
        return tuple(map(convert, values, self._types))


def _stored(ty: t.Type) -> t.Type:
    return t.like(ty, t.U8) if t.lane_of(ty) is t.BOOL else ty


def _shuffled(opcode: str, state: State, lane: Any) -> State:
    return tuple(compute(opcode, each, lane) for each in state)


def butterfly(state: State, combine: Combine, width: int) -> State:
    """For `width` consecutive lanes that are all active, and a commutative `combine`."""
    # From the farthest lane, which on a CPU is only another register.
    for distance in reversed(_distances(width)):
        state = combine(state, _shuffled("plane_shuffle_xor", state, distance))
    return state


def has_butterfly(cube: CubeFacts) -> bool:
    planes, rest = divmod(cube.units, cube.plane)
    return cube.is_whole and not rest and 1 < planes <= cube.plane and planes & planes - 1 == 0


def butterfly_of_planes(state: State, combine: Combine, cube: CubeFacts) -> State:
    """Each plane fetches the planes' totals, one to a lane, and reduces them again."""
    planes, unit = cube.units // cube.plane, compute("unit_pos")
    slots = _Slots(state, planes)
    with when(unit % cube.plane == 0):
        slots.store(unit // cube.plane, state)
    emit("sync_cube")
    state = slots.load(unit % planes)
    if cube.in_loop:
        emit("sync_cube")
    return butterfly(state, combine, planes)
