"""Makes every unit of a cube reach some ops together, even the units that have returned or gone another way.

Where control splits around such an op, every unit takes every arm, and a mask says whether it is really
there. A loop goes on while any unit of the cube is still in it.
"""

from collections.abc import Collection, Iterator
from functools import cached_property, reduce
from operator import or_

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Effect, Literal, Op, Parameter, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.analysis.subgroups import VOTE
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.lowering.flatten_jumps import hoist_jumps, jumps_out_of, remove_continues
from cubec.passes.utils.jumps import with_ancestors
from cubec.passes.utils.plain_loops import as_plain_loop

_FEW_ITERATIONS = 64
"""A cube runs such a loop for nobody, rather than vote on it."""
_INBOUNDS = ops.Guard.INBOUNDS

Masks = list[Value]
"""A var for each construct that the units are in, from the outermost. The last says who is active."""


def converge(kernel: Kernel, together: Collection[Op]) -> dict[Op, Value]:
    """Gives whether a unit is active, for each of the ops at which some may not be."""
    if not together:
        return {}
    remove_continues(kernel, with_ancestors(together))
    return _Convergence(kernel, together).run()


class _Convergence:
    def __init__(self, kernel: Kernel, together: Collection[Op]) -> None:
        self._kernel, self._together = kernel, set(together)
        self._holders = with_ancestors(together)
        self._uniformity = Uniformity.of_cube(kernel)
        self._active: dict[Op, Value] = {}
        self._invariant: dict[Value, bool] = {}

    def run(self) -> dict[Op, Value]:
        statements = self._kernel.body.statements()
        end = 1 + max(number for number, op in enumerate(statements) if op in self._holders)
        leaving = with_ancestors(op for op in self._uniformity.divergent_jumps if isinstance(op, ops.Return))
        start = next((number for number, op in enumerate(statements[:end]) if op in leaving), end)
        self._while_uniform(statements[:start])
        if start < end:
            running = self._ahead_of(statements[start]).var(True, name="running")
            self._mask(statements[start:end], [running], 0)
            if rest := statements[end:]:
                writer = self._ahead_of(rest[0])
                with writer.if_(writer.op(ops.Not, writer.load(running))):
                    writer.emit(ops.Return, detail=())
        return self._active

    def _ahead_of(self, op: Op) -> Writer:
        return Writer.ahead_of(op, self._kernel.index_bits)

    def _while_uniform(self, statements: list[Op]) -> None:
        """No jump leaves a construct that diverges here, or the loop around it would have diverged first."""
        for op in statements:
            if op.blocks and op in self._holders:
                if self._uniformity.diverges(op):
                    self._mask([op], [self._ahead_of(op).var(True, name="active")], 0)
                else:
                    for block in op.blocks:
                        self._while_uniform(block.statements())

    def _mask(self, statements: list[Op], masks: Masks, loop: int) -> None:
        """`loop` is the place in `masks` of the innermost loop's."""
        run: list[Op] = []
        for op in self._with_returns_exposed(statements):
            if op not in self._holders and not isinstance(op, ops.Jump) and not jumps_out_of(op):
                run.append(op)
                continue
            self._guard(run, masks[-1])
            run = []
            writer = self._ahead_of(op)
            active = Term(writer, writer.load(masks[-1]))
            if op in self._together:
                self._active[op] = active.value
            elif isinstance(op, ops.Jump):
                for mask in masks[0 if isinstance(op, ops.Return) else loop :]:
                    writer.store(mask, (active.wrap(writer.load(mask)) & ~active).value)
                op.remove()
            elif isinstance(op, ops.Repetition):
                self._mask_loop(op, active, masks)
            else:
                self._mask_branch(op, active, masks, loop)
        self._guard(run, masks[-1])

    def _with_returns_exposed(self, statements: list[Op]) -> list[Op]:
        """A loop that the units run on their own keeps its form, so a return in it moves to after it."""
        exposed = []
        for op in statements:
            if isinstance(op, ops.Repetition) and op not in self._holders and (returns := jumps_out_of(op)):
                before, after, block = op.prev_op, op.next_op, op.block
                hoist_jumps(op, returns, self._kernel.index_bits)
                written = before.following() if before else block.statements()
                exposed += written[: written.index(after)] if after else written
            else:
                exposed.append(op)
        return exposed

    def _mask_branch(self, op: Op, active: Term, masks: Masks, loop: int) -> None:
        if self._is_invariant(op.args[0]):
            for block in op.blocks:
                self._mask(block.statements(), masks, loop)
            return
        arms = [(active & taken).var().memory for taken in _conditions(op, active.wrap(op.args[0]))]
        for block, mask in zip(op.blocks, arms, strict=True):
            mask.name, statements = "active", block.statements()
            op.block.adopt(statements, op)
            self._mask(statements, [*masks, mask], loop)
        op.remove()

    def _mask_loop(self, op: ops.Repetition, active: Term, masks: Masks) -> None:
        writer = active.writer
        if (
            isinstance(op, ops.For)
            and all(map(self._is_invariant, op.args))
            and not ops.escaping_jumps(op.body)
        ):
            self._invariant[op.counter] = True
            self._mask(op.body.statements(), masks, len(masks))
            start, stop = (arg.value if isinstance(arg, Literal) else None for arg in op.args[:2])
            if start is None or stop is None or abs(stop - start) > _FEW_ITERATIONS:
                writer.open_if(self._vote(active)).then.adopt([op])
            return
        looping = writer.var(active.value, name="looping")
        body = (as_plain_loop(op, self._kernel.index_bits) if isinstance(op, ops.For) else op).body
        statements = body.statements()
        # The usual test at the top comes before the vote, which saves an iteration for nobody.
        first = next(number for number, each in enumerate(statements) if each in self._holders)
        self._mask(statements[:first], [*masks, looping], len(masks))
        writer = self._ahead_of(statements[first])
        writer.break_if(writer.op(ops.Not, self._vote(Term(writer, writer.load(looping)))))
        self._mask(statements[first:], [*masks, looping], len(masks))

    def _is_invariant(self, value: Value) -> bool:
        """Whether every unit computes it alike, active or not."""
        if value not in self._invariant:
            op = defining_op(value)
            if op is None:
                return not isinstance(value, Parameter) or value.block is self._kernel.body
            is_pure = op.effect is Effect.NONE and not (isinstance(op, ops.Topology) and not op.uniform)
            self._invariant[value] = is_pure and all(map(self._is_invariant, op.args))
        return self._invariant[value]

    def _guard(self, run: list[Op], mask: Value) -> None:
        """Puts statements under an `if`. What later ones use passes through a var, or stays ahead of it."""
        if not run:
            return
        inside: dict[Op, None] = {}
        writer = self._ahead_of(run[0])
        branch = writer.open_if(writer.load(mask))
        ahead = self._ahead_of(branch)
        for op in run:
            is_ready = not any(defining_op(arg) in inside for arg in op.args)
            if isinstance(op, ops.Alloc) and not is_ready:
                with writer.inside(branch.then):
                    writer.store(op.result, op.args[0])
                op.args, is_ready = (Literal(op.args[0].ty, 0),), True
            if is_ready and (op.effect is Effect.NONE or isinstance(op, ops.Alloc)):
                ahead.insert(op)
            else:
                branch.then.adopt([op])
                inside[op] = None
        within, behind = set(branch.all_ops()), Writer.behind(branch, self._kernel.index_bits)
        for value in (value for op in inside for value in op.outputs):
            if later := [user for user in value.users() if user not in within]:
                var = ahead.var(Literal(value.ty, 0), name=value.name)
                with writer.inside(branch.then):
                    writer.store(var, value)
                passed = behind.load(var)
                for user in later:
                    user.args = tuple(passed if arg is value else arg for arg in user.args)
        if branch.then.is_empty:
            branch.remove()

    @cached_property
    def _ballot_box(self) -> tuple[Value, Value]:
        """The word that a vote's number is written to, and each unit's count of the votes."""
        writer = self._ahead_of(self._kernel.body.statements()[0])
        word, count = writer.op(ops.Alloc, ty=VOTE), writer.var(0, t.U32, "votes")
        word.name = "vote"
        writer.emit(ops.AtomicStore, (word, 0, 0), detail=_INBOUNDS)
        writer.emit(ops.SyncCube)
        return word, count

    def _vote(self, active: Term) -> Value:
        """Whether any unit of the cube is active."""
        writer, (word, count) = active.writer, self._ballot_box
        number = (active.wrap(writer.load(count)) + 1).value
        writer.store(count, number)
        with writer.if_(active.value):
            writer.emit(ops.AtomicStore, (word, 0, number), detail=_INBOUNDS)
        writer.emit(ops.SyncCube)
        found = writer.op(ops.AtomicLoad, word, 0, detail=_INBOUNDS)
        writer.emit(ops.SyncCube)
        return writer.op(ops.AssumeUniform, writer.op(ops.Eq, found, number))


def _conditions(op: Op, selector: Term) -> Iterator[Term]:
    """That of each block of an `if` or a `switch`."""
    if isinstance(op, ops.If):
        cases = [selector]
    else:
        assert isinstance(op, ops.Switch)
        cases = [reduce(or_, (selector.eq(selector.wrap(x)) for x in labels)) for labels, _ in op.cases()]
    yield from cases
    yield ~reduce(or_, cases, selector.wrap(Literal(t.BOOL, 0)))
