"""Lowers a kernel as one unit runs it. CUDA adds plane masks to this, and the CPU adds gangs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from cubec import types as t
from cubec.artifact import FaultWord
from cubec.codegen.manifest import fault_tag, site_numbers
from cubec.codegen.mlir.builder import FunctionBuilder, StackSlot, const
from cubec.codegen.mlir.memory import AccessLowering, MemRef
from cubec.codegen.mlir.model import I1, I32, BasicBlock, Global, MlirModule, Ty, V
from cubec.codegen.mlir.values import ValueLowering
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.parameters import DerivedMap, ParameterSlot

SHORT_LOOP = "short_for"
"""The name of the first block of a loop for which `is_short_loop` holds, and that only its counter ends."""


class LoopLabels(NamedTuple):
    next_iteration: BasicBlock
    exit: BasicBlock


class Countdown(NamedTuple):
    """A `for` counts down the distance to its stop, which unlike its counter can never wrap."""

    entered: V
    distance: V
    stride: V
    """The step's magnitude."""


class Lowering(ABC):
    constant_space = 0
    peels_subscripts = True
    accesses: AccessLowering

    def __init__(self, module: MlirModule, kernel: Kernel, symbol: str, launch: Launch) -> None:
        self.module = module
        self.launch = launch
        self.kernel = kernel
        self.b = FunctionBuilder(symbol, kernel.loc)
        self.index = Ty("i", kernel.index_bits)
        self.computing = ValueLowering(self.b, kernel.index_bits)
        self.type_of = self.computing.type_of
        self.values: dict[Value, V] = {}
        self.memories: dict[Value, MemRef] = {}
        self.derived_maps: dict[DerivedMap, V] = {}
        self.requested: list[V] = []
        self.vars: dict[Value, StackSlot] = {}
        self.loops: list[LoopLabels] = []
        self.sites = site_numbers(kernel)
        self.checks = [op for op in self.sites if isinstance(op, ops.FaultUnless)]

    @abstractmethod
    def special(self, op: Op) -> None:
        """Lowers a position, a sync, a plane op, a `return`, a shared or local array, or an intrinsic op."""

    @abstractmethod
    def fault_unless(self, op: ops.FaultUnless) -> None:
        """Notes a fault where that costs least, for `publish_fault` to report later."""

    def publish_fault(self, words: Sequence[V]) -> None:
        """The first unit to get here writes them from `FaultWord.SITE` on. The others find that done."""
        b, scope = self.b, self.accesses.scope
        flag, one = self.fault_buffer.pointer, const(1, I32)
        taken = b.op("llvm.atomicrmw", I32, flag, one, update="xchg", scope=scope)
        with b.if_(b.compare("eq", taken, 0)):
            for position, word in enumerate(words, FaultWord.SITE):
                b.store(word, b.offset(flag, position, 4), 4)
            b.store(const(fault_tag(self.kernel), I32), b.offset(flag, FaultWord.TAG, 4), 4)

    def item_bytes(self, memory: Value) -> int:
        return int(t.size_of(ops.container_type(memory).item, self.kernel.index_bits))

    def operand(self, value: Value) -> V:
        return (
            const(value.value, self.type_of(value.ty)) if isinstance(value, Literal) else self.values[value]
        )

    def define(self, value: Value, lowered: V) -> None:
        if lowered.hint is None and lowered.constant is None:
            lowered.hint = value.name
        self.values[value] = lowered

    def bind_parameters(
        self, slots: Sequence[ParameterSlot], read: Callable[[ParameterSlot, str], V]
    ) -> None:
        """`read` gives what the launch passed for a slot, under a name."""
        passed: dict[Value | None, list[V]] = {}
        for slot in slots:
            value = read(slot, (slot.name or "param") + slot.suffix)
            if slot.derived:
                self.derived_maps[slot.derived] = value
            elif slot.role == "requested":
                self.requested.append(self.assume_interval(value, (ops.RequestedCubes, slot.axis)))
            else:
                passed.setdefault(slot.param, []).append(value)
        for param, (first, *rest) in passed.items():
            if param is None:
                self.fault_buffer = MemRef(first, 4, [const(FaultWord.END, self.index)])
            elif isinstance(param.ty, t.TensorMap | t.Semantic):
                self.define(param, first)
            elif isinstance(param.ty, t.Container):
                rank = param.ty.rank
                strides = [
                    const(1, self.index) if self.launch.has_unit_stride(param, axis) else stride
                    for axis, stride in enumerate(rest[rank:])
                ]
                is_short = self.wants_short(param) and self.launch.is_short(param)
                self.memories[param] = MemRef(
                    first, self.item_bytes(param), rest[:rank], strides, is_short=is_short
                )
            else:
                ty = self.type_of(param.ty)
                self.assume_interval(first, param)
                self.define(param, self.b.compare("ne", first, 0) if ty == I1 else self.b.bitcast(first, ty))

    def bind_views(self) -> None:
        """Those of tensors, which are as available everywhere as the parameters are."""
        for op in self.kernel.body.all_ops():
            if isinstance(op, ops.View) and op.detail is not None:
                whole = self.memories[op.args[0]]
                self.memories[op.result] = whole.viewed_along(self.b, op.detail, self.item_bytes(op.result))

    def wants_short(self, param: Value) -> bool:
        """Whether it pays to have the launch test that a param is short."""
        return True

    def assume_interval(self, value: V, variable: Hashable) -> V:
        """Tells LLVM what the launch tests."""
        low, high = self.launch.known_interval(variable) or (0, -1)
        if low <= high < 1 << value.ty.bits - 1:
            for test in (self.b.compare("ule", value, high), *[self.b.compare("ne", value, 0)] * (low > 0)):
                self.b.do("llvm.call_intrinsic", test, callee="llvm.assume")
        return value

    def add_global(self, space: int, size: int, contents: bytes | None = None, alignment: int = 16) -> V:
        symbol = f"{'constant' if contents else 'shared'}_{len(self.module.globals)}"
        self.module.globals.append(Global(symbol, space, size, contents, alignment))
        return self.b.op("llvm.mlir.addressof", Ty("ptr", space), symbol=symbol)

    def bind_array(self, alloc: Op, pointer: V, spacing: int = 1, unit_bytes: int = 0) -> None:
        array = alloc.result
        assert isinstance(array.ty, t.Array)
        length = const(array.ty.length, self.index)
        self.memories[array] = MemRef(
            pointer, self.item_bytes(array), [length], (), spacing, unit_bytes, self.peels_subscripts
        )

    def bind_constant(self, alloc: ops.Alloc) -> None:
        width = t.size_of(t.lane_of(alloc.container.item), self.kernel.index_bits)
        contents = b"".join(
            [(lane % (1 << 8 * width)).to_bytes(width, "little") for lane in alloc.constant_lanes()]
        )
        self.bind_array(alloc, self.add_global(self.constant_space, len(contents), contents))

    def block(self, block: Block) -> None:
        for op in block.statements():
            self.statement(op)

    def statement(self, op: Op) -> None:
        outer = self.b.place
        self.b.place = op.loc or outer
        self._lower(op)
        self.b.place = outer

    def _lower(self, op: Op) -> None:
        match op:
            case ops.Access():
                self.var_access(op) if isinstance(op.container, t.Var) else self.access(op)
            case ops.Alloc() if isinstance(op.container, t.Var):
                self.new_var(op)
            case ops.Alloc() if op.container.space is t.Space.CONSTANT:
                self.bind_constant(op)
            case ops.Alloc() | ops.Topology() | ops.Return():
                self.special(op)
            case ops.PlaneOp() | ops.SyncCube() | ops.SyncPlane() | ops.IntrinsicOp():
                self.special(op)
            case ops.Control():
                self.control(op)
            case ops.Len() | ops.Shape():
                self.define(op.result, self.memories[op.args[0]].extents[op.detail or 0])
            case ops.Stride():
                self.define(op.result, self.memories[op.args[0]].strides[op.detail])
            case ops.View():
                if op.detail is None:
                    whole = self.memories[op.args[0]]
                    self.memories[op.result] = whole.viewed(self.b, self.item_bytes(op.result))
            case ops.TensorMapOf():
                self.define(op.result, self.derived_maps[DerivedMap.of(op)])
            case ops.RequestedCubes():
                self.define(op.result, self.requested[op.detail])
            case ops.FaultBuffer():
                self.memories[op.result] = self.fault_buffer
            case ops.FaultSite():
                self.define(op.result, const(self.sites[op], I32))
            case ops.FaultUnless():
                self.fault_unless(op)
            case ops.Fence():
                self.b.do("llvm.fence", scope=self.accesses.scope)
            case _:
                self.compute(op)

    def compute(self, op: Op) -> None:
        self.define(op.result, self.computing.lower(op, [self.operand(arg) for arg in op.args], 1))

    def new_var(self, op: Op) -> None:
        self.vars[op.result] = self.b.slot(self.operand(op.args[0]), op.result.name)

    def var_access(self, op: ops.Access) -> None:
        if op.reads:
            self.define(op.result, self.vars[op.memory].get())
        else:
            self.vars[op.memory].set(self.operand(op.values[0]))

    def access(self, op: ops.Access) -> None:
        subscripts, inputs = ([self.operand(arg) for arg in args] for args in (op.subscripts, op.values))
        if result := self.accesses.lower(op, self.memories[op.memory], subscripts, inputs):
            self.define(op.result, result)

    def control(self, op: ops.Control) -> None:
        if isinstance(op, ops.Break | ops.Continue):
            self.b.jump(self.loops[-1].exit if isinstance(op, ops.Break) else self.loops[-1].next_iteration)
        elif isinstance(op, ops.Repetition):
            self.repeat(op, [self.operand(arg) for arg in op.args], self.block)
        else:
            self.choose(op, self.operand(op.args[0]), self.block)

    def choose(self, op: Op, selector: V, run: Callable[[Block], None]) -> None:
        """An `if` or a `switch` as a real branch; `run` lowers each arm."""
        b = self.b
        arms = [BasicBlock(op.opcode) for _ in op.blocks]
        after = BasicBlock(f"end{op.opcode}")
        if isinstance(op, ops.Switch):
            cases = zip(op.cases(), arms, strict=False)
            b.switch(
                selector, [(label.value, arm) for (labels, _), arm in cases for label in labels], arms[-1]
            )
        else:
            b.branch(selector, arms[0], arms[1])
        for arm, block in zip(arms, op.blocks, strict=True):
            b.enter(arm)
            run(block)
            b.jump(after)
        b.enter(after)

    def repeat(
        self,
        loop: ops.Repetition,
        bounds: Sequence[V],
        run: Callable[[Block], None],
        gate: Callable[[V], V] = lambda go: go,
    ) -> None:
        """A `loop` or a `for` as a real loop. Each test for another iteration passes through `gate`."""
        b = self.b
        is_short = isinstance(loop, ops.For) and self.is_short_loop(loop)
        is_counted = is_short and all(
            isinstance(jump, ops.Continue) for jump in ops.escaping_jumps(loop.body)
        )
        body = BasicBlock(SHORT_LOOP if is_counted else loop.opcode)
        labels = LoopLabels(BasicBlock("next"), BasicBlock(f"end{loop.opcode}"))
        if isinstance(loop, ops.For):
            countdown = self.countdown(loop, *bounds)
            counter, distance = b.slot(bounds[0]), b.slot(countdown.distance)
            b.branch(gate(countdown.entered), body, labels.exit)
            b.enter(body)
            self.define(loop.counter, counter.get())
        else:
            b.go_on_at(body)
        self.begin_iteration(loop)
        self.loops.append(labels)
        run(loop.body)
        self.loops.pop()
        b.go_on_at(labels.next_iteration)
        if isinstance(loop, ops.For):
            # It may wrap after the last iteration, when nothing reads it.
            rises = (loop.literal_step(self.kernel.index_bits) or 0) > 0
            flags = " nsw" if t.element_of(loop.counter.ty).is_signed else " nuw" * rises
            flags = " nsw nuw" if is_short else flags
            following = b.arith(f"addi{flags}", counter.get(), bounds[2])
            counter.set(following)
            # LLVM unrolls a countdown into a loop that ends by wrapping, however short it is.
            goes_on = (
                b.compare("slt", following, bounds[1])
                if is_short
                else self.count_down(distance, countdown.stride)
            )
            b.branch(gate(goes_on), body, labels.exit)
        else:
            b.jump(body)
        b.enter(labels.exit)

    def begin_iteration(self, loop: ops.Repetition) -> None:  # noqa: B027
        """What a target does before a loop's body."""

    def is_short_loop(self, loop: ops.For) -> bool:
        """Whether its bounds and step are known to be far from the ends of their type, and not negative."""
        return False

    def countdown(self, loop: ops.For, start: V, stop: V, step: V) -> Countdown:
        b = self.b
        less = "slt" if t.element_of(loop.counter.ty).is_signed else "ult"
        known = loop.literal_step(self.kernel.index_bits)
        if known:
            low, high = (start, stop) if known > 0 else (stop, start)
            return Countdown(
                b.compare(less, low, high), b.arith("subi", high, low), const(abs(known), step.ty)
            )
        steps = b.tile(step, start.ty.lanes // step.ty.lanes)
        rising = b.compare("sgt", steps, 0)
        low, high = b.select(rising, start, stop), b.select(rising, stop, start)
        entered = b.arith("andi", b.compare(less, low, high), b.compare("ne", steps, 0))
        return Countdown(entered, b.arith("subi", high, low), b.op("math.absi", step.ty, step))

    def count_down(self, distance: StackSlot, stride: V) -> V:
        """Takes one step off the distance, and gives whether any was left."""
        left, stride = distance.get(), self.b.tile(stride, distance.ty.lanes // stride.ty.lanes)
        distance.set(self.b.arith("subi", left, stride))
        return self.b.compare("ugt", left, stride)

    def conditions(self, op: Op, selector: V) -> list[V]:
        """Whether each arm of an `if` or a `switch` is taken, but for the last."""
        if not isinstance(op, ops.Switch):
            return [selector]
        conditions = []
        for labels, _ in op.cases():
            found = const(0, selector.ty.of(I1))
            for label in labels:
                found = self.b.arith("ori", found, self.b.compare("eq", selector, label.value))
            conditions.append(found)
        return conditions
