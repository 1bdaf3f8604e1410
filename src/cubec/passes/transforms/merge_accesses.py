"""Merges a unit's loads or stores of neighbouring items into one of a vector, which drivers do not do."""

from collections import defaultdict
from collections.abc import Iterator

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Effect, Op, Parameter, Value
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.aliases import may_overlap, root_of
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.multiples import power_of_two_dividing, split_constant
from cubec.passes.context import Context

_VECTOR_BYTES = 16
_FARTHEST = 512
"""The most statements that an access moves past."""

_Run = dict[int, ops.Access]
"""Accesses to the items of one aligned vector, by their lanes."""


def merge_accesses(kernel: Kernel, context: Context) -> None:
    for block in [kernel.body, *(block for op in kernel.body.all_ops() for block in op.blocks)]:
        for neighbours in _neighbours(block, kernel.index_bits):
            for run, lanes in _runs(neighbours, kernel.index_bits, context.launch):
                _merge(run, lanes, kernel)


def _neighbours(block: Block, index_bits: int) -> list[dict[int, ops.Access]]:
    """Accesses of one kind that differ only in a constant which is added to the last subscript, by that."""
    found: dict[object, dict[int, ops.Access]] = defaultdict(dict)
    for op in block.statements():
        if not isinstance(op, ops.Load | ops.Store) or op.detail is not ops.Guard.INBOUNDS:
            continue
        is_plain = isinstance(op.item, t.Element) and (
            op.item.is_integer or op.item in (t.F16, t.BF16, t.F32, t.F64)
        )
        if is_plain and isinstance(op.memory, Parameter) and op.subscripts:
            *outer, (base, constant) = [split_constant(each, index_bits) for each in op.subscripts]
            found[type(op), op.memory, base, *outer].setdefault(constant, op)
    return [each for each in found.values() if len(each) > 1]


def _runs(neighbours: dict[int, ops.Access], index_bits: int, launch: Launch) -> Iterator[tuple[_Run, int]]:
    """Each with the number of its vector's lanes."""
    any_one = next(iter(neighbours.values()))
    memory, size, axis = any_one.memory, t.size_of(any_one.item, index_bits), len(any_one.subscripts) - 1
    base, _ = split_constant(any_one.subscripts[-1], index_bits)
    lanes = min(_VECTOR_BYTES // size, power_of_two_dividing(base) if base else _VECTOR_BYTES)
    may_leave_gaps = not ops.container_type(memory).mutable
    while lanes > 1:
        for first in sorted({each - each % lanes for each in neighbours}):
            run = {lane: neighbours[first + lane] for lane in range(lanes) if first + lane in neighbours}
            if (
                len(run) > (lanes // 2 if may_leave_gaps else lanes - 1)
                and _may_come_together(run, launch)
                and launch.has_unit_stride(memory, axis)
                and launch.is_aligned(memory, lanes * size)
                and (len(run) == lanes or launch.has_length_multiple(memory, axis, lanes))
            ):
                for lane in run:
                    del neighbours[first + lane]
                yield run, lanes
        lanes //= 2


def _span(run: _Run) -> list[Op] | None:
    """The statements from the first of the accesses to the last."""
    for start in run.values():
        span, left = list[Op](), set[Op](run.values())
        op: Op | None = start
        while op and left and len(span) < _FARTHEST:
            span.append(op)
            left.discard(op)
            op = op.next_op
        if not left:
            return span
    return None


def _may_come_together(run: _Run, launch: Launch) -> bool:
    if (span := _span(run)) is None:
        return False
    any_one, others = next(iter(run.values())), [op for op in span if op not in run.values()]
    if any(
        op.blocks or (op.effect is not Effect.NONE and not isinstance(op, ops.Load | ops.Store))
        for op in others
    ):
        return False
    return not any(
        (op.writes or any_one.writes) and may_overlap(root_of(op.memory), any_one.memory, launch)
        for op in others
        if isinstance(op, ops.Access)
    )


def _merge(run: _Run, lanes: int, kernel: Kernel) -> None:
    """Loads go where the first was, and stores where the last was."""
    span = _span(run)
    assert span
    kept = span[-1 if isinstance(span[0], ops.Store) else 0]
    assert isinstance(kept, ops.Access)
    memory = kept.memory
    w, old = Writer.ahead_of(kept, kernel.index_bits), ops.container_type(memory)
    vector = t.Vector(t.element_of(kept.item), lanes)
    if isinstance(old, t.Tensor):
        view = w.op(ops.View, memory, ty=t.Tensor(vector, old.rank, old.mutable), detail=old.rank - 1)
    else:
        view = w.op(ops.View, memory, ty=t.Slice(vector, old.space, old.mutable))
    view.name = memory.name
    place: list[Value] = [*kept.subscripts[:-1], (Term(w, kept.subscripts[-1]) // lanes).value]
    if kept.writes:
        values = w.op(ops.Vec, *(op.values[0] for op in run.values()), ty=vector)
        w.store(view, *place, values, guard=ops.Guard.INBOUNDS)
        for op in run.values():
            op.remove()
    else:
        loaded = w.load(view, *place, guard=ops.Guard.INBOUNDS)
        for op, item in [(op, w.op(ops.Extract, loaded, lane)) for lane, op in run.items()]:
            op.replace_with(item)
