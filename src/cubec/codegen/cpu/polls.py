"""A kernel that may run for long polls a flag, by which the runtime runs signal handlers and stops it.

Its code then takes a sixth argument, a `struct poll { uint64_t flag; uint8_t (*stops)(void); }`. If it finds
the flag set, it calls `stops`, and runs no further if that says so. docs/manifest.md promises it to any host.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cached_property

from cubec import types as t
from cubec.codegen.cpu.gang import GangValues
from cubec.codegen.mlir.builder import FunctionBuilder, const
from cubec.codegen.mlir.model import I8, I64, PTR, BasicBlock, MlirFunction, V
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.ranges import Range, Ranges

_OPS_BETWEEN_POLLS = 1 << 22
"""Of all the gangs of a cube together. They take a millisecond, or a tenth of a second if all gather."""
_BRIEF_KERNEL = 1 << 12
"""For a kernel that runs at most so many ops, it is enough that the runtime polls between its calls."""
_SHORT_BODY = 100
"""A poll in a loop of up to so many ops would slow it down, by keeping LLVM from unrolling it and more."""


class PollPlan:
    """Where a kernel polls, besides after each cube. A loop that is known to end soon is not in it."""

    def __init__(self, kernel: Kernel, width: int) -> None:
        self._kernel = kernel
        self._budget = _OPS_BETWEEN_POLLS // -(-kernel.units // width)
        self.periods: dict[Op, int] = {}
        """The loops that poll, each with the power of two of iterations after which it does."""
        self.exits: set[Op] = set()
        """The loops that are followed by a poll."""
        self._long_loops = 0
        self.is_needed = self._ops_without_a_poll(kernel.body) > _BRIEF_KERNEL or self._long_loops > 0

    def _ops_without_a_poll(self, block: Block) -> int:
        """The most that a gang may run."""
        total = 0
        for op in block.statements():
            earlier = self._long_loops
            each = 1 + sum(map(self._ops_without_a_poll, op.blocks))
            if not isinstance(op, ops.Repetition):
                total += each
            elif isinstance(op, ops.For) and (whole := each * self._most_iterations(op)) <= self._budget:
                total += whole
            else:
                total += self._plan(op, each, is_innermost=self._long_loops == earlier)
                self._long_loops += 1
        return total

    def _plan(self, loop: ops.Repetition, each: int, is_innermost: bool) -> int:
        """For a loop that may be long, of `each` ops in an iteration. Gives its ops between polls."""
        inside = loop.body.all_ops() if is_innermost and isinstance(loop, ops.For) else None
        is_short = inside is not None and len(inside) <= _SHORT_BODY
        if is_short and self._walks_through_memory(loop):
            # Such a loop often runs just a few times, and even cutting it into strips would cost a third.
            outer = next((op for op in loop.ancestors() if isinstance(op, ops.Repetition)), None)
            if not outer or _has_barrier(outer):
                self.exits.add(loop)
            return self._budget
        has_one_exit = is_short and not any(isinstance(op, ops.Break | ops.Return) for op in inside or ())
        self.periods[loop] = 1 << max(self._budget // each, 1).bit_length() - 1 if has_one_exit else 1
        return each * self.periods[loop]

    def _walks_through_memory(self, loop: ops.Repetition) -> bool:
        """Then it is seldom longer than an array, and it has fewer than 2**32 iterations at worst."""
        return (
            t.bits_of(t.element_of(loop.args[0].ty), self._kernel.index_bits) <= 32
            and not _has_barrier(loop)
            and any(
                isinstance(op, ops.Access) and not all(isinstance(each, Literal) for each in op.subscripts)
                for op in loop.body.all_ops()
            )
        )

    def _most_iterations(self, loop: ops.For) -> int:
        literals = [Range(arg.value, arg.value) for arg in loop.args if isinstance(arg, Literal)]
        start, stop, _ = literals if len(literals) == 3 else self._bounds[loop]
        step = loop.literal_step(self._kernel.index_bits)
        rise, fall = stop.high - start.low, start.high - stop.low
        distance = max(rise, fall) if not step else rise if step > 0 else fall
        return -(-max(distance, 0) // abs(step or 1))

    @cached_property
    def _bounds(self) -> dict[Op, list[Range]]:
        ranges, found = Ranges(self._kernel), dict[Op, list[Range]]()

        def note(op: Op) -> None:
            if isinstance(op, ops.For):
                found[op] = list(map(ranges.of, op.args))

        ranges.walk(note)
        return found


def plan_polls(kernel: Kernel, width: int) -> PollPlan | None:
    plan = PollPlan(kernel, width)
    return plan if plan.is_needed else None


def _has_barrier(loop: ops.Repetition) -> bool:
    return any(isinstance(op, ops.SyncCube) for op in loop.body.all_ops())


class GangPolls(GangValues):
    _poll: V | None = None
    _stopped: BasicBlock
    _periods: Mapping[Op, int] = {}
    _exits: Set[Op] = frozenset()

    def prepare_polls(self, plan: PollPlan | None) -> None:
        if plan:
            self._poll, self._periods, self._exits = self.b.param(PTR, "poll"), plan.periods, plan.exits
            self._stopped = BasicBlock("stopped")

    def resume_after_a_stop(self) -> None:
        """A call that is stopped goes on here, so that it still adds in its copies of atomic arrays."""
        if self._poll:
            self.b.go_on_at(self._stopped)

    def poll(self) -> None:
        if not self._poll:
            return
        b = self.b
        with b.if_(b.compare("ne", b.op("llvm.load volatile", I64, self._poll, align=8), 0), likely=False):
            stops = b.op("llvm.call indirect", I8, b.load(b.offset(self._poll, 8), PTR, 8))
            with b.if_(b.compare("ne", stops, 0)):
                b.jump(self._stopped)

    def poll_in(self, loop: ops.Repetition) -> None:
        """For a loop that its units go through at their own pace, and that so has no strips."""
        if loop in self._periods:
            self.poll()

    def poll_after(self, loop: ops.Repetition) -> None:
        if loop in self._exits:
            self.poll()

    def begin_iteration(self, loop: ops.Repetition) -> None:
        """LLVM would sink the body's last ops below a poll at the end, and run short of registers."""
        if self._periods.get(loop) == 1:
            self.poll()

    def repeat(
        self,
        loop: ops.Repetition,
        bounds: Sequence[V],
        run: Callable[[Block], None],
        gate: Callable[[V], V] = lambda go: go,
    ) -> None:
        """Strip-mines a loop that polls seldom: it runs as it is on one part of its range after another."""
        if not isinstance(loop, ops.For) or (period := self._periods.get(loop, 1)) == 1:
            return super().repeat(loop, bounds, run, gate)
        b, (first, stop, step), shift = self.b, bounds, period.bit_length() - 1
        start, strip = b.slot(first), BasicBlock("strip")
        b.go_on_at(strip)
        first = start.get()
        entered, distance, stride = self.countdown(loop, first, stop, step)
        has_more = b.all_of([entered, b.compare("ugt", b.arith("shrui", distance, shift), stride)])
        end = b.select(has_more, b.arith("addi", first, b.arith("shli", step, shift)), stop)
        super().repeat(loop, [first, end, step], run, gate)
        with b.if_(has_more, likely=False):
            self.poll()
            start.set(end)
            b.jump(strip)
        return None


def entry_without_polls(polling: MlirFunction, symbol: str) -> MlirFunction:
    """Has the five arguments of every kernel, and passes a flag that is never set."""
    b = FunctionBuilder(symbol)
    b.function.attributes = dict(polling.attributes)
    polling.flags = tuple(dict.fromkeys((*polling.flags, "noinline")))
    params = [b.param(param.ty, param.hint or "") for param in polling.params[:-1]]
    poll = b.alloca(I64, 2, "poll")
    b.store(const(0, I64), poll, 8)
    b.do("func.call", *params, poll, callee=polling.symbol)
    b.return_()
    return b.finish()
