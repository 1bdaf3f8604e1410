"""A gang's values. What is uniform stays scalar, and what is affine is a base and a stride."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from cubec import types as t
from cubec.codegen.cpu import uniform_tests
from cubec.codegen.cpu.affine import BITWISE, DIVISIONS, AffineValue, affine_of, chosen
from cubec.codegen.cpu.layout import GangLayout
from cubec.codegen.cpu.masks import Mask, Masks, MaskSlot, opaque
from cubec.codegen.mlir.builder import TRUE, StackSlot, const, const_lanes
from cubec.codegen.mlir.lowering import Lowering
from cubec.codegen.mlir.model import I32, I64, BasicBlock, MlirModule, Ty, V
from cubec.codegen.mlir.values import stored_type
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.literals import as_signed
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.strides import affine_stride
from cubec.passes.analysis.uniformity import Uniformity
from cubec.target.cpu import CpuTarget

_CLAMPING = (ops.Min, ops.Max, ops.Select, ops.Add, ops.Sub, ops.Cast, ops.ToIndex)
_LOGIC = (ops.And, ops.Or, ops.Xor, ops.Not, ops.Eq, ops.Ne, ops.Select)
_JOINS: dict[type[Op], str] = {ops.And: "andi", ops.Or: "ori"}
_MOST_TERMS = 64
"""Each use of a uniform test writes its terms again, so a chain of conditions would grow exponentially."""
_MOST_LAZY_TERMS = 12


class GangValues(Lowering):
    """Code runs only while some unit is active, so a uniform op may be done once, as a scalar."""

    def __init__(
        self,
        module: MlirModule,
        kernel: Kernel,
        symbol: str,
        launch: Launch,
        cpu: CpuTarget,
        layout: GangLayout,
    ) -> None:
        super().__init__(module, kernel, symbol, launch)
        self.cpu = cpu
        self.width = width = layout.width
        self.masks = Masks(self.b, width, has_mask_registers=cpu.vector_bits == 512)
        self.uniform_width = layout.uniform_width(kernel)
        self.uniformity = Uniformity.of_gang(kernel, self.uniform_width)
        self.strides: dict[Value, int | None] = {}
        """Unit n holds the lowered value plus n strides. None: the lowered value has every unit's lanes."""
        self.uniform_tests: dict[Value, uniform_tests.UniformTest] = {}
        self._terms: dict[Value, int] = {}
        self._deferred: dict[Value, Callable[[], V]] = {}
        """Values whose lanes are written only where a uniform test or a test of being affine has failed."""
        self.affine: dict[Value, AffineValue] = {}
        self.mostly_consecutive: set[Value] = set()
        """Values that rise by 1 from unit to unit but at an edge, as a clamped subscript does."""
        self.often_scattered: set[Value] = set()
        """Values that are affine only if a run-time mask is wide enough, as in a butterfly's early steps."""
        self.mask: Mask = None
        self.region: object = None
        """Stands for the innermost construct that masked some units off for a while."""
        self.homes: dict[Value, object] = {}
        """For each var, the region in which no inactive unit will read it again."""
        self.settled: set[Op] = set()
        """Ops that need no lowering here, since that was done ahead of this copy of the code."""
        self.known_jumps: dict[Op, list[ops.Jump]] = {}
        self._temporaries: dict[tuple[Ty, int], V] = {}

    def statement(self, op: Op) -> None:
        if op not in self.settled:
            super().statement(op)

    def stride(self, value: Value) -> int | None:
        return self.strides.get(value, 0)

    def define(self, value: Value, lowered: V, stride: int | None = 0) -> None:
        super().define(value, lowered)
        self.strides[value] = stride if self.width > 1 else 0
        self.uniform_tests.pop(value, None)
        self.affine.pop(value, None)
        self._deferred.pop(value, None)

    def operand(self, value: Value) -> V:
        return self._deferred[value]() if value in self._deferred else super().operand(value)

    def spread(self, base: V, stride: int | None) -> V:
        if stride is None:
            return base
        tiled = self.b.tile(base, self.width)
        if not stride:
            return tiled
        return self.b.arith(
            "addi", tiled, const_lanes([unit * stride for unit in range(self.width)], base.ty)
        )

    def wide(self, value: Value) -> V:
        return self.spread(self.operand(value), self.stride(value))

    def compute(self, op: Op) -> None:
        strides = [self.stride(arg) for arg in op.args]
        if isinstance(op, ops.AssumeUniform):
            self.define(op.result, self.of_first_unit(op.args[0]))
        elif all(stride == 0 for stride in strides):
            super().compute(op)
        elif (stride := affine_stride(op, strides, self.kernel.index_bits)) is not None:
            base = self.computing.lower(op, [self.operand(arg) for arg in op.args], 1)
            self.define(op.result, base, as_signed(stride, base.ty.bits))
        elif uniform_test := self.uniform_test_of(op):
            uses = sum(not isinstance(user, ops.FaultUnless) for user in op.result.users())
            self._define_lazily(op, uses <= 1)
            self.uniform_tests[op.result] = uniform_test
        elif affine := self.affine_value_of(op):
            self._terms[op.result] = terms = 1 + sum(self._terms.get(arg, 0) for arg in op.args)
            if isinstance(op, DIVISIONS):
                self._divide_unless_affine(op, affine)
            else:
                self._define_lazily(op, terms <= _MOST_LAZY_TERMS)
            self.affine[op.result] = affine
            is_masked = isinstance(op, BITWISE) and not any(isinstance(arg, Literal) for arg in op.args)
            if is_masked or not self.often_scattered.isdisjoint(op.args):
                self.often_scattered.add(op.result)
        else:
            args = [self.wide(arg) for arg in op.args]
            self.define(op.result, self._lanes(op, args), None)
            operands = op.args[1:] if isinstance(op, ops.Select) else op.args
            if isinstance(op, _CLAMPING) and all(map(self._is_nearly_consecutive, operands)):
                self.mostly_consecutive.add(op.result)

    def _lanes(self, op: Op, args: Sequence[V]) -> V:
        b, masks = self.b, self.masks
        if isinstance(op, _LOGIC) and all(arg.ty is t.BOOL for arg in op.args) and masks.are_wide(args[0].ty):
            first, *others = map(masks.of, args)
            if isinstance(op, ops.Select):
                return masks.bools(masks.blend(first, *others))
            joined = b.arith(_JOINS.get(type(op), "xori"), first, *others) if others else first
            return masks.bools(b.invert(joined) if isinstance(op, ops.Not | ops.Eq) else joined)
        lanes = self.computing.lower(op, args, self.width)
        # LLVM would do the arithmetic on whole items, unused lanes and all, and take them apart afterwards.
        return opaque(b, lanes) if isinstance(op, ops.Extract) and lanes.ty.bits == 32 else lanes

    def _define_lazily(self, op: Op, is_deferred: bool) -> None:
        args = [
            self._deferred.get(arg) or partial(self.spread, self.operand(arg), self.stride(arg))
            for arg in op.args
        ]

        def lanes() -> V:
            return self._lanes(op, [arg() for arg in args])

        if is_deferred:
            self.define(op.result, V(self.type_of(op.result.ty).times(self.width)), None)
            self._deferred[op.result] = lanes
        else:
            self.define(op.result, lanes(), None)

    def _divide_unless_affine(self, op: Op, affine: AffineValue) -> None:
        """There is no vector division, so it is written once, where only an unusual gang goes."""
        b = self.b
        lanes = b.slot(self.spread(affine.base, affine.stride))
        with b.if_(b.invert(b.all_of(affine.tests)), likely=False):
            lanes.set(self.computing.lower(op, [self.wide(arg) for arg in op.args], self.width))
        self.define(op.result, lanes.get(), None)
        self._terms[op.result] = 0

    def as_affine(self, value: Value) -> AffineValue | None:
        stride = self.stride(value)
        return self.affine.get(value) if stride is None else AffineValue(self.operand(value), stride)

    def _all_affine(self, values: Sequence[Value]) -> list[AffineValue] | None:
        if any(self.stride(value) is None and value not in self.affine for value in values):
            return None
        return list(filter(None, map(self.as_affine, values)))

    def affine_value_of(self, op: Op) -> AffineValue | None:
        if isinstance(op, ops.Select) and t.is_integer(op.result.ty):
            condition, arms = self._as_uniform_test(op.args[0]), self._all_affine(op.args[1:])
            if condition and arms and arms[0].stride == arms[1].stride:
                return chosen(self.b, condition, arms)
            return None
        args = self._all_affine(op.args)
        return affine_of(op, args, self.width, self.computing) if args else None

    def _as_uniform_test(self, condition: Value) -> uniform_tests.UniformTest | None:
        if self.stride(condition) == 0:
            return uniform_tests.of_uniform(self.b, self.operand(condition))
        return self.uniform_tests.get(condition)

    def usual_stride(self, value: Value) -> int | None:
        return self.affine[value].stride if value in self.affine else self.stride(value)

    def _is_nearly_consecutive(self, value: Value) -> bool:
        return self.usual_stride(value) in (0, 1) or value in self.mostly_consecutive

    def uniform_test_of(self, op: Op) -> uniform_tests.UniformTest | None:
        if op.result.ty is not t.BOOL:
            return None
        if isinstance(op, ops.Comparison) and (args := self._all_affine(op.args)):
            operands = [affine.base for affine in args]
            rises = [affine.stride * (self.width - 1) for affine in args]
            if 0 not in rises or max(map(abs, rises)) >= 1 << operands[0].ty.bits - 1:
                return None
            if any(rises):
                signed = t.element_of(op.args[0].ty).is_signed
                uniform_test = uniform_tests.of_comparison(self.b, op.opcode, signed, operands, rises)
            else:
                uniform_test = uniform_tests.of_uniform(self.b, self.computing.lower(op, operands, 1))
            tests = [test for affine in args for test in affine.tests]
            return lambda holds: self.b.all_of([*tests, uniform_test(holds)])
        if isinstance(op, ops.And | ops.Or | ops.Not):
            parts = list(map(self._as_uniform_test, op.args))
            terms = 1 + sum(self._terms.get(arg, 1) for arg in op.args)
            if all(parts) and terms <= _MOST_TERMS:
                self._terms[op.result] = terms
                return uniform_tests.of_logic(self.b, op, [part for part in parts if part])
        return None

    def new_var(self, op: Op) -> None:
        var = op.result
        self.declare_var(var).set(
            self.wide(op.args[0]) if self.uniformity.varies(var) else self.operand(op.args[0])
        )

    def declare_var(self, var: Value) -> StackSlot:
        ty = self.type_of(ops.container_type(var).item)
        ty = ty.times(self.width) if self.uniformity.varies(var) else ty
        is_mask = self.masks.are_wide(ty) and var.ty == t.Var(t.BOOL)
        self.vars[var] = MaskSlot(self.masks, var.name) if is_mask else StackSlot(self.b, ty, var.name)
        self.homes[var] = self.region
        return self.vars[var]

    def var_access(self, op: ops.Access) -> None:
        slot = self.vars[op.memory]
        if not self.uniformity.varies(op.memory):
            super().var_access(op)
        elif op.reads:
            self.define(op.result, slot.get(), None)
        elif self.homes[op.memory] is self.region:
            slot.set(self.wide(op.values[0]))
        else:
            slot.set(self.masks.blend(self.mask, self.wide(op.values[0]), slot.get()))

    # One unit at a time

    def temporary(self, ty: Ty, number: int) -> V:
        """Stack memory that every op may reuse. An op that needs several gives each its own number."""
        if (ty, number) not in self._temporaries:
            self._temporaries[ty, number] = self.b.alloca(ty)
        return self._temporaries[ty, number]

    def spill(self, wide: V, number: int) -> V:
        """Puts a gang's value in memory, where one unit's part can be picked at run time."""
        stored = self.computing.to_stored(wide)
        address = self.temporary(stored.ty, number)
        self.b.store(stored, address, 1)
        return address

    def load_spilled(self, address: V, ty: Ty, unit: V | None = None) -> V:
        """The value at the address, or with `unit`, that unit's item of an array there."""
        stored = stored_type(ty)
        address = address if unit is None else self.b.offset(address, unit, stored.bytes)
        return self.computing.from_stored(self.b.load(address, stored, 1), ty)

    def of_unit(self, value: Value, spilled: V | None, unit: V) -> V:
        b, ty = self.b, self.type_of(value.ty)
        if spilled is not None:
            return self.load_spilled(spilled, ty, unit)
        if stride := self.stride(value):
            return b.arith("addi", self.operand(value), b.arith("muli", b.resize(unit, ty), stride))
        return self.operand(value)

    def of_lane(self, value: Value, lane: V) -> V:
        spilled = self.spill(self.operand(value), 0) if self.stride(value) is None else None
        return self.of_unit(value, spilled, lane)

    def of_first_unit(self, value: Value) -> V:
        if self.stride(value) == 0:
            return self.operand(value)
        active = self.b.resize(self.masks.bits(self.mask), I64)
        return self.of_lane(value, self.b.op("math.cttz", I64, active))

    @contextmanager
    def each_active_unit(self, chosen: V | None = None) -> Iterator[V]:
        """With `chosen`, a bool for each unit, only those, and there may be none."""
        b = self.b
        word = I64 if self.width > 32 else I32
        remaining = b.slot(b.resize(self.masks.bits(chosen or self.mask), word))
        body, done = BasicBlock("unit"), BasicBlock("endunit")
        b.branch(b.compare("ne", remaining.get(), 0) if chosen else TRUE, body, done)
        b.enter(body)
        bits = remaining.get()
        yield b.op("math.cttz", word, bits)
        others = b.arith("andi", bits, b.arith("subi", bits, const(1, word)))
        remaining.set(others)
        b.branch(b.compare("ne", others, 0), body, done)
        b.enter(done)
