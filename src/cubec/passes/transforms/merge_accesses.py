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

_Run = list[ops.Access]
"""Accesses to consecutive items, the first of which is aligned for them all."""


def merge_accesses(kernel: Kernel, context: Context) -> None:
    for block in [kernel.body, *(block for op in kernel.body.all_ops() for block in op.blocks)]:
        for neighbours in _neighbours(block, kernel.index_bits):
            for run in _runs(neighbours, kernel.index_bits, context.launch):
                _merge(run, kernel)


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


def _runs(neighbours: dict[int, ops.Access], index_bits: int, launch: Launch) -> Iterator[_Run]:
    any_one = next(iter(neighbours.values()))
    memory, size = any_one.memory, t.size_of(any_one.item, index_bits)
    base, _ = split_constant(any_one.subscripts[-1], index_bits)
    lanes = min(_VECTOR_BYTES // size, power_of_two_dividing(base) if base else _VECTOR_BYTES)
    while lanes > 1:
        for first in [each for each in neighbours if each % lanes == 0]:
            run = [neighbours[each] for each in range(first, first + lanes) if each in neighbours]
            if (
                len(run) == lanes
                and _may_come_together(run, launch)
                and launch.has_unit_stride(memory, len(any_one.subscripts) - 1)
                and launch.is_aligned(memory, lanes * size)
            ):
                for each in range(first, first + lanes):
                    del neighbours[each]
                yield run
        lanes //= 2


def _span(run: _Run) -> list[Op] | None:
    """The statements from the first of the accesses to the last."""
    for start in run:
        span, left, op = list[Op](), set[Op](run), start
        while op and left and len(span) < _FARTHEST:
            span.append(op)
            left.discard(op)
            op = op.next_op  # type: ignore[assignment]
        if not left:
            return span
    return None


def _may_come_together(run: _Run, launch: Launch) -> bool:
    if (span := _span(run)) is None:
        return False
    others = [op for op in span if op not in run]
    if any(
        op.blocks or (op.effect is not Effect.NONE and not isinstance(op, ops.Load | ops.Store))
        for op in others
    ):
        return False
    return not any(
        (op.writes or run[0].writes) and may_overlap(root_of(op.memory), run[0].memory, launch)
        for op in others
        if isinstance(op, ops.Access)
    )


def _merge(run: _Run, kernel: Kernel) -> None:
    """Loads go where the first was, and stores where the last was."""
    span, memory, lanes = _span(run), run[0].memory, len(run)
    assert span
    kept = span[-1 if run[0].writes else 0]
    assert isinstance(kept, ops.Access)
    w, old = Writer.ahead_of(kept, kernel.index_bits), ops.container_type(memory)
    item = t.Vector(t.element_of(kept.item), lanes)
    if isinstance(old, t.Tensor):
        view = w.op(ops.View, memory, ty=t.Tensor(item, old.rank, old.mutable), detail=old.rank - 1)
    else:
        view = w.op(ops.View, memory, ty=t.Slice(item, old.space, old.mutable))
    view.name = memory.name
    place: list[Value] = [*kept.subscripts[:-1], (Term(w, kept.subscripts[-1]) // lanes).value]
    if kept.writes:
        values = w.op(ops.Vec, *(op.values[0] for op in run), ty=item)
        w.store(view, *place, values, guard=ops.Guard.INBOUNDS)
        for op in run:
            op.remove()
    else:
        loaded = w.load(view, *place, guard=ops.Guard.INBOUNDS)
        for op, lane in zip(run, [w.op(ops.Extract, loaded, at) for at in range(lanes)], strict=True):
            op.replace_with(lane)
