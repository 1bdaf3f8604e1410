"""A gang's control flow: a branch where its units agree, and each arm under a mask where they don't."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cubec import types as t
from cubec.codegen.cpu.masks import Mask
from cubec.codegen.cpu.polls import GangPolls
from cubec.codegen.cpu.scalarising import GangScalarising
from cubec.codegen.mlir.builder import TRUE, StackSlot
from cubec.codegen.mlir.model import BasicBlock, V
from cubec.ir import ops
from cubec.ir.core import Block, Effect, Op, Result, Value
from cubec.passes.lowering.flatten_jumps import jumps_out_of
from cubec.passes.remarks import Remark
from cubec.passes.transforms.interchange import is_remainder

_MAX_UNTESTED_OPS = 10
"""An arm this short is run whether or not a unit is in it: that is cheaper than a mispredicted test."""
_MAX_NESTED_COPIES = 3
"""Each copy holds all the code below it, so without a limit a chain of `else if` grows as its square."""


class GangControl(GangScalarising, GangPolls):
    idle: BasicBlock
    """Where to go when no unit is active any more."""
    living: StackSlot
    """The units that have not returned."""
    continued: StackSlot | None = None
    """In a masked loop, the units that wait for the next iteration."""
    max_copied_ops: int = 0
    """Code up to this size gets a second copy, without masks, for when every unit runs it."""
    may_scalarise = False
    """Whether a construct may run one unit at a time."""
    _nested_copies = 0

    def control(self, op: ops.Control) -> None:
        if isinstance(op, ops.Jump):
            self.jump(op)
        elif self._diverges(op) and self.may_scalarise and self._suits_scalars(op):
            if self.remarks is not None:
                message = f"this {op.opcode} runs one unit at a time, since it would mostly gather"
                self.remarks.append(Remark(op.loc, message, "give neighbouring units neighbouring items"))
            self.scalarise_construct(op)
        elif isinstance(op, ops.Repetition):
            self._loop(op)
        elif self._diverges(op):
            self._divergent_choice(op)
        elif self._narrows(jumps_out_of(op, self.known_jumps)):
            self._narrowing_choice(op)
        else:
            super().control(op)

    def _diverges(self, op: Op) -> bool:
        """In the interior, more is uniform than the analysis knows."""
        has_breaks = isinstance(op, ops.Repetition) and self._narrows(ops.escaping_jumps(op.body))
        return has_breaks or any(self.stride(arg) != 0 for arg in op.args)

    def _suits_scalars(self, op: Op) -> bool:
        return not jumps_out_of(op, self.known_jumps) and self.is_quicker_scalarised(op)

    def scalarise_construct(self, op: Op) -> None:
        if not (isinstance(op, ops.If) and op.otherwise.is_empty):
            return self.scalarise([op])
        mask, done = self.masks.where(self.mask, self.wide(op.args[0])), BasicBlock("endif")
        self.b.go_on_if(self.masks.any(mask), done)
        with self.masked(mask, done, op):
            self.scalarise(op.then.statements())
        return self.b.go_on_at(done)

    def jump(self, op: ops.Jump) -> None:
        b = self.b
        if isinstance(op, ops.Return):
            self.living.set(self.masks.without(self.living.get(), self.masks.value(self.mask)))
        elif self.continued is None:
            return super().control(op)
        elif isinstance(op, ops.Continue):
            self.continued.set(b.arith("ori", self.continued.get(), self.masks.value(self.mask)))
        return b.jump(self.idle)

    def _narrows(self, jumps: Sequence[Op]) -> bool:
        return any(jump in self.uniformity.divergent_jumps for jump in jumps)

    def worth_copying(self, statements: Sequence[Op]) -> bool:
        if self._nested_copies == _MAX_NESTED_COPIES:
            return False
        copied = [op for statement in statements for op in statement.all_ops()]
        return len(copied) <= self.max_copied_ops and any(
            isinstance(op, ops.Repetition | ops.PlaneOp) or (isinstance(op, ops.Access) and op.subscripts)
            for op in copied
        )

    @contextmanager
    def copy(self) -> Iterator[None]:
        self._nested_copies += 1
        yield
        self._nested_copies -= 1

    @contextmanager
    def for_whole_gang(self, is_whole: V, likely: bool | None = None) -> Iterator[None]:
        """A copy without masks."""
        with self.b.if_(is_whole, likely), self.copy():
            yield

    def _narrowing_choice(self, op: Op) -> None:
        """All units take the same arm, and some may jump out of it."""
        before, after = self.mask, StackSlot(self.b, self.masks.ty)
        masks = []

        def run(arm: Block) -> None:
            self.mask = before
            self.block(arm)
            masks.append(self.mask)
            after.set(self.masks.value(self.mask))

        self.choose(op, self.operand(op.args[0]), run)
        self.mask = after.get() if any(masks) else None

    @contextmanager
    def masked(self, mask: Mask, idle: BasicBlock, region: object) -> Iterator[None]:
        outer = self.mask, self.idle, self.region
        self.mask, self.idle, self.region = mask, idle, region
        yield
        self.mask, self.idle, self.region = outer

    def _go_on_with(self, mask: V) -> None:
        self.b.go_on_if(self.masks.any(mask), self.idle)
        self.mask = mask

    def _divergent_choice(self, op: Op) -> None:
        b, masks = self.b, self.masks
        staying = b.slot(masks.none) if jumps_out_of(op, self.known_jumps) else None
        done = BasicBlock(f"end{op.opcode}")

        def run(block: Block, mask: Mask, after: BasicBlock) -> None:
            with self.masked(mask, after, block):
                self.block(block)
                if staying:
                    staying.set(b.arith("ori", staying.get(), masks.value(self.mask)))

        def run_whole_gang(block: Block, agrees: V) -> None:
            with self.for_whole_gang(agrees):
                run(block, self.mask, done)
                b.jump(done)

        copied = [
            block
            for block in op.blocks
            if self.mask is None and isinstance(op, ops.If) and self.worth_copying(block.statements())
        ]
        if uniform_test := self.uniform_tests.get(op.args[0]):
            for block in [*copied, *(block for block in op.blocks if block.is_empty)]:
                run_whole_gang(block, uniform_test(block is op.blocks[0]))
        conditions = self.conditions(op, self.wide(op.args[0]))
        arms = [masks.where(self.mask, condition) for condition in conditions]
        rest = self.mask
        for arm in arms:
            rest = masks.without(rest, arm)
        arms.append(masks.value(rest))

        for block, mask in zip(op.blocks, arms, strict=True):
            if block in copied and not uniform_test:
                run_whole_gang(block, masks.all(mask))
        for block, mask in zip(op.blocks, arms, strict=True):
            after = BasicBlock("rejoin")
            if not _is_harmless(block.statements()):
                b.go_on_if(masks.any(mask), after)
            run(block, mask, after)
            b.go_on_at(after)
        b.go_on_at(done)
        if staying and self._may_finish_the_iteration(op):
            self.mask = staying.get()
        elif staying:
            self._go_on_with(staying.get())

    def _may_finish_the_iteration(self, op: Op) -> bool:
        """Whether the test for a unit that is left can wait for the loop's end, which keeps it one block."""
        in_masked_loop = self.continued is not None and isinstance(op.block.holder, ops.Repetition)
        return in_masked_loop and _is_harmless(op.following())

    def _loop(self, loop: ops.Repetition) -> None:
        jumps = ops.escaping_jumps(loop.body)
        outer = self.continued
        if self._diverges(loop):
            self._masked_loop(loop, jumps)
        else:
            self.continued = None
            super().control(loop)
        self.continued = outer
        self.poll_after(loop)

    def _masked_loop(self, loop: ops.Repetition, jumps: Sequence[Op]) -> None:
        b, masks = self.b, self.masks
        body, iteration_end, exit = map(BasicBlock, (loop.opcode, "next", f"end{loop.opcode}"))
        active = b.slot(masks.value(self.mask), "active")
        counting = _DivergentCounter(self, loop) if isinstance(loop, ops.For) else None
        if counting:
            if self.mask is None and not jumps and self.worth_copying([loop]) and not is_remainder(loop):
                with self.copy():
                    counting.run_common_iterations()
            self._next_iteration(active, counting.entered.get(), body, exit)
        else:
            b.jump(body)
        b.enter(body)
        if counting:
            counting.define_counter()
        continues = any(isinstance(jump, ops.Continue) for jump in jumps)
        self.continued = continued = b.slot(masks.none)
        homes = {} if continues else {var: self.homes[var] for var in _vars_ending_with(loop)}
        self.homes |= dict.fromkeys(homes, loop)
        with self.masked(active.get(), iteration_end if continues else exit, loop):
            self.block(loop.body)
            continued.set(b.arith("ori", continued.get(), masks.value(self.mask)))
        self.homes |= homes
        b.go_on_at(iteration_end)
        self.poll_in(loop)
        active.set(continued.get())
        self._next_iteration(active, counting.step() if counting else TRUE, body, exit)
        b.enter(exit)
        if any(isinstance(jump, ops.Return) for jump in jumps):
            self._go_on_with(b.arith("andi", masks.value(self.mask), self.living.get()))

    def _next_iteration(self, active: StackSlot, goes_on: V, body: BasicBlock, exit: BasicBlock) -> None:
        if goes_on.ty.lanes > 1:
            active.set(self.masks.where(active.get(), goes_on))
            goes_on = TRUE
        self.b.branch(self.b.all_of([goes_on, self.masks.any(active.get())]), body, exit, whole=True)


class _DivergentCounter:
    """The state of a `for` whose units may stop at different iterations."""

    def __init__(self, gang: GangControl, loop: ops.For) -> None:
        self.gang, self.loop = gang, loop
        b, (start, _, step) = gang.b, loop.args
        same_iterations = all(gang.stride(bound) == 0 for bound in loop.args)
        self.increment = gang.operand(step) if gang.stride(step) == 0 else gang.wide(step)
        ends = [gang.operand(end) if same_iterations else gang.wide(end) for end in loop.args[:2]]
        countdown = gang.countdown(loop, ends[0], ends[1], self.increment)
        self.stride = countdown.stride
        self.entered, self.distance = b.slot(countdown.entered), b.slot(countdown.distance)
        self.counter_stride = gang.stride(start) if gang.stride(step) == 0 else None
        self.counter = b.slot(gang.wide(start) if self.counter_stride is None else gang.operand(start))

    def define_counter(self) -> None:
        self.gang.define(self.loop.counter, self.counter.get(), self.counter_stride)

    def _advance_counter(self) -> None:
        b = self.gang.b
        increment = b.tile(self.increment, self.counter.ty.lanes // self.increment.ty.lanes)
        self.counter.set(b.arith("addi", self.counter.get(), increment))

    def step(self) -> V:
        self._advance_counter()
        return self.gang.count_down(self.distance, self.stride)

    def run_common_iterations(self) -> None:
        """Runs the iterations that all units share, with no mask, and leaves the state at the next one."""
        gang, b = self.gang, self.gang.b
        if self.stride.ty.lanes > 1 or self.distance.ty.lanes == 1:
            return
        with b.if_(gang.masks.all(self.entered.get()), likely=True):
            least = b.intrinsic("vector.reduce.umin", self.stride.ty, self.distance.get())
            left, body = b.slot(least), BasicBlock("unmasked")
            b.go_on_at(body)
            covered = b.arith("subi", least, left.get())
            self.define_counter()
            gang.block(self.loop.body)
            gang.poll_in(self.loop)
            self._advance_counter()
            b.go_on_if(b.invert(gang.count_down(left, self.stride)), body)
            self.distance.set(b.arith("subi", self.distance.get(), b.tile(covered, gang.width)))
            self.entered.set(gang.count_down(self.distance, self.stride))


def _is_harmless(statements: Sequence[Op]) -> bool:
    """Whether they are few, and do nothing at all when no unit is active."""
    return len(statements) <= _MAX_UNTESTED_OPS and all(
        op.effect is Effect.NONE
        or isinstance(op, ops.Jump)
        or (isinstance(op, ops.Access) and isinstance(op.container, t.Var))
        for op in statements
    )


def _vars_ending_with(loop: Op) -> list[Value]:
    """The vars that a unit never reads again once it has left the loop."""
    inside = loop.blocks[0].all_ops()
    within = set(inside)
    stored = dict.fromkeys(
        op.memory for op in inside if isinstance(op, ops.Store) and isinstance(op.container, t.Var)
    )
    return [
        var
        for var in stored
        if isinstance(var, Result)
        and var.op.block is loop.block
        and all(user in within for user in var.users() if isinstance(user, ops.Load))
    ]
