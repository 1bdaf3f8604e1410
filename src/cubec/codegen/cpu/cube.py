"""Lowers a kernel to a function that runs a range of cubes, each as a loop over its gangs for every phase."""

from cubec import types as t
from cubec.codegen.cpu.atomics import CpuAccesses
from cubec.codegen.cpu.control import GangControl
from cubec.codegen.cpu.faults import GangFaults
from cubec.codegen.cpu.interior import Interior, is_early_return
from cubec.codegen.cpu.layout import GangLayout
from cubec.codegen.cpu.masks import Mask
from cubec.codegen.cpu.phases import Phase, Phases, is_cube_wide_array
from cubec.codegen.cpu.polls import PollPlan
from cubec.codegen.cpu.prefetch import CACHE_LINE, Prefetcher
from cubec.codegen.cpu.routines import GangRoutines
from cubec.codegen.cpu.shuffles import lower_shuffle
from cubec.codegen.manifest import slots_of
from cubec.codegen.mlir.builder import StackSlot, const, const_lanes
from cubec.codegen.mlir.model import I1, I8, I32, I64, PTR, BasicBlock, MlirModule, Ty, V
from cubec.codegen.mlir.values import stored_type
from cubec.ir import ops
from cubec.ir.core import Block, Effect, Op, Result, Value
from cubec.ir.functions import Kernel
from cubec.passes.analysis.parameters import ParameterSlot
from cubec.passes.context import Context
from cubec.target.cpu import CpuTarget

_MAX_STACK_BYTES = 32 << 10
"""Local arrays up to this total go on the stack, where LLVM can turn them into registers."""
_MAX_COPIED_OPS = 600
_OPS_PER_CHECK = 16
"""A check's slow path takes as long to compile as this many other ops."""


class CubeLowering(GangControl, GangFaults, GangRoutines):
    """void symbol(void *params, uint32_t count[3], uint64_t first, uint64_t end, void *scratch)

    With a plan of polls, it takes a sixth argument for them.
    """

    def __init__(
        self,
        module: MlirModule,
        kernel: Kernel,
        symbol: str,
        cpu: CpuTarget,
        layout: GangLayout,
        context: Context,
    ) -> None:
        super().__init__(module, kernel, symbol, context.launch, cpu, layout)
        self.accesses = CpuAccesses(self.computing)
        self.max_copied_ops = _MAX_COPIED_OPS if context.options.opt_level >= 2 else 0
        self.may_scalarise = context.options.opt_level >= 2
        self.layout, self.phases = layout, Phases(kernel)
        self.gangs = -(-kernel.units // self.width)
        has_barriers = any(isinstance(step, Op) for step in self.phases.steps[kernel.body])
        self.keeps_masks = has_barriers and any(phase.returns for phase in self.phases.all)
        """Whether a unit that returns must be remembered across a barrier."""
        self.prefetcher = Prefetcher(self, by_rows=bool(layout.cubes_in_a_row))
        self.scratch_bytes = 0
        self._stack_bytes = 0
        self._places: dict[object, int] = {}
        self._local_arrays: dict[tuple[Op, int], V] = {}
        self._kept_forms: dict[Value, tuple[Ty, int | None]] = {}
        self._steering: dict[Value, StackSlot] = {}
        self._once_for_the_cube: dict[object, tuple[StackSlot, StackSlot]] = {}
        """What is kept but uniform: as a phase finds it, and as each gang leaves it."""

    def run(self, polls: PollPlan | None) -> None:
        b = self.b
        params, self.counts_address = b.param(PTR, "params"), b.param(PTR, "cube_count")
        first, end = b.param(I64, "first_cube"), b.param(I64, "end_cube")
        self.scratch = b.param(PTR, "scratch")
        b.function.noalias.append(self.scratch)
        self.prepare_polls(polls)

        def read(slot: ParameterSlot, name: str) -> V:
            ty = PTR if slot.element is None else stored_type(self.type_of(slot.element))
            value = b.load(b.offset(params, slot.offset or 0), ty, 1)
            value.hint = name
            return value

        self.bind_parameters(slots_of(self.kernel)[0], read)
        self.bind_views()
        self.counts = [b.load(b.offset(self.counts_address, axis, 4), I32, 4) for axis in range(3)]
        for op in self.kernel.body.all_ops():
            if is_cube_wide_array(op):
                super().statement(op)
            for result in op.outputs:
                if result in self.phases.steering:
                    self._steering[result] = b.slot(const(0, self.type_of(result.ty)))
                if result in self.phases.kept and result not in self.phases.varying:
                    zero = const(
                        0, self.type_of(result.ty.item if isinstance(result.ty, t.Var) else result.ty)
                    )
                    self._once_for_the_cube[result] = b.slot(zero), b.slot(zero)
        self.prepare_faults()
        self.prepare_routines()
        with (
            b.if_(b.compare("ult", first, end)),
            self.counting_in_copies(b.arith("subi", end, first), self._reserve),
        ):
            self._each_run(first, end) if self.layout.cubes_in_a_row else self._each_cube(first, end)
            self.resume_after_a_stop()
        b.return_()
        self.module.functions.append(b.finish())

    def _position_of(self, cube: V) -> list[StackSlot]:
        b = self.b
        width, height = (b.resize(count, I64) for count in self.counts[:2])
        row = b.arith("divui", cube, width)
        start = [b.arith("remui", cube, width), b.arith("remui", row, height), b.arith("divui", row, height)]
        return [b.slot(b.resize(each, I32)) for each in start]

    def _move_on(self, position: list[StackSlot], cubes: V) -> None:
        b = self.b
        for slot, count in zip(position, self.counts, strict=True):
            moved = b.arith("addi", slot.get(), cubes)
            wraps = b.compare("eq", moved, count)
            slot.set(b.select(wraps, const(0, I32), moved))
            cubes = b.resize(wraps, I32)

    def _each_cube(self, first: V, end: V) -> None:
        b, position = self.b, self._position_of(first)
        with b.count(first, end, "cube"):
            self.position = [slot.get() for slot in position]
            self.cube_end = BasicBlock("endcube")
            if self.keeps_masks:
                self.gangs_left = b.slot(const(self.gangs, I32))
                with b.count(const(0, I32), const(self.gangs, I32), "gang") as self.gang:
                    self._keep("mask", self.masks.value(self._present_units()))
            self._cube_block(self.kernel.body)
            b.go_on_at(self.cube_end)
            self.report_fault(lambda unit: [*self.position, unit])
            self.poll()
            self._move_on(position, const(1, I32))

    def _each_run(self, first: V, end: V) -> None:
        """A run is neighbouring cubes along x. Its units are numbered as if it were one wide cube."""
        b, position, dim = self.b, self._position_of(first), self.kernel.cube_dim
        left, run = b.slot(b.arith("subi", end, first)), BasicBlock("run")
        b.go_on_at(run)
        self.position = [slot.get() for slot in position]
        cubes = b.resize(b.arith("minui", left.get(), self.layout.cubes_in_a_row), I32)
        cubes = b.arith("minui", cubes, b.arith("subi", self.counts[0], self.position[0]))
        length = b.arith("muli", cubes, dim[0])
        gangs = b.arith("divui", b.arith("addi", length, self.width - 1), self.width)
        with (
            b.count(const(0, I32), const(dim[1] * dim[2], I32), "row") as self.row,
            b.count(const(0, I32), gangs, "gang") as self.gang,
        ):
            self.column = b.arith("muli", self.gang, self.width)
            self.first_unit = b.arith("addi", b.arith("muli", self.row, length), self.column)
            present = b.arith("subi", length, self.column) if dim[0] % self.width else None
            for phase in self.phases.all:
                self._phase(phase, present)

        def locate(number: V) -> list[V]:
            row, column = b.arith("divui", number, length), b.arith("remui", number, length)
            unit = b.arith("addi", b.arith("muli", row, dim[0]), b.arith("remui", column, dim[0]))
            return [
                b.arith("addi", self.position[0], b.arith("divui", column, dim[0])),
                *self.position[1:],
                unit,
            ]

        self.report_fault(locate)
        self.poll()
        self._move_on(position, cubes)
        left.set(b.arith("subi", left.get(), b.resize(cubes, I64)))
        b.go_on_if(b.compare("eq", left.get(), 0), run)

    # What the whole cube does

    def _cube_block(self, block: Block) -> None:
        b = self.b
        if self.keeps_masks and isinstance(block.holder, ops.Repetition):
            b.go_on_if(b.compare("ne", self.gangs_left.get(), 0), self.cube_end, likely=True)
        outer = b.place
        for step in self.phases.steps[block]:
            b.place = outer if isinstance(step, Phase) else step.loc or outer
            if isinstance(step, Phase):
                self.phase_end = BasicBlock("endphase")
                with b.count(const(0, I32), const(self.gangs, I32), "gang") as self.gang:
                    self.first_unit = b.arith("muli", self.gang, self.width)
                    is_uneven = self.kernel.units % self.width and not self.keeps_masks
                    self._phase(
                        step,
                        b.arith("subi", const(self.kernel.units, I32), self.first_unit)
                        if is_uneven
                        else None,
                    )
                b.go_on_at(self.phase_end)
                for owner in (*step.imports, *(each for op in step.statements for each in op.outputs)):
                    if slots := self._once_for_the_cube.get(owner):
                        slots[0].set(slots[1].get())
            elif isinstance(step, ops.Break):
                b.jump(self.loops[-1].exit)
            elif isinstance(step, ops.Repetition):
                self.repeat(step, [self._for_the_cube(arg) for arg in step.args], self._cube_block)
            elif step.blocks:
                self.choose(step, self._for_the_cube(step.args[0]), self._cube_block)
        b.place = outer

    def _for_the_cube(self, value: Value) -> V:
        if value in self._steering:
            return self._steering[value].get()
        self._recompute(value)
        return self.operand(value)

    def _recompute(self, value: Value) -> None:
        if self.phases.belongs_to_a_phase(value) and isinstance(value, Result):
            for arg in value.op.args:
                self._recompute(arg)
            self.statement(value.op)

    # What each gang does

    def _present_units(self) -> Mask:
        spare = self.kernel.units % self.width
        if not spare:
            return None
        is_last = self.b.compare("eq", self.gang, self.gangs - 1)
        return self.b.select(is_last, self.masks.first(spare), -1)

    def _phase(self, phase: Phase, present: V | None) -> None:
        """If the gang may have more lanes than there are units left, `present` is how many are."""
        b, masks = self.b, self.masks
        fast, general, done = BasicBlock("interior"), BasicBlock("edge"), BasicBlock("endgang")
        mask, tests = None, []
        if self.keeps_masks:
            b.go_on_if(masks.any(mask := self._kept("mask", masks.ty)), done)
            tests.append(masks.all(mask))
        elif present:
            tests.append(b.compare("uge", present, self.width))
        interior = self._interior(phase)
        tests = [*tests, *interior.tests] if interior else []
        b.branch(b.all_of(tests) if tests else const(0, I1), fast, general, likely=True, whole=True)

        # This copy comes first, since it decides how the values that later phases need are kept.
        b.enter(general)
        if present:
            mask = masks.where(
                None, b.compare("ult", const_lanes(range(self.width), I32), b.tile(present, self.width))
            )
        most_copied = self.max_copied_ops
        self.max_copied_ops = 0 if tests else most_copied
        self._run_gang(phase, mask, bool(interior and tests and self._is_seldom_run(phase, interior)))
        self.max_copied_ops = most_copied
        b.jump(done)
        if interior and tests:
            b.enter(fast)
            with interior.assumed():
                self._run_gang(phase, None)
        b.go_on_at(done)

    def _interior(self, phase: Phase) -> Interior | None:
        inside = [op for statement in phase.statements for op in statement.all_ops()]
        checks = sum(isinstance(op, ops.Access) and op.detail is ops.Guard.PADDED for op in inside)
        clamps = sum(
            isinstance(op, (ops.Min, ops.Max, ops.Mod, ops.Rem)) and t.is_integer(op.result.ty)
            for op in inside
        )
        is_mostly_checks = self.max_copied_ops and (checks + clamps) * _OPS_PER_CHECK > len(inside)
        if not (self.worth_copying(phase.statements) or is_mostly_checks) or self.width == 1:
            return None
        if self.kernel.units < self.width and not self.layout.spans_cubes:
            return None
        kept = [each for each in phase.imports if self._kept_forms.get(each, (None, None))[1] is not None]
        for value in kept:
            self._import(value)
        recomputed = [
            each.op for each in phase.imports if isinstance(each, Result) and self.phases.is_recomputed(each)
        ]
        return Interior(self, [*recomputed, *phase.statements], kept)

    def _is_seldom_run(self, phase: Phase, interior: Interior) -> bool:
        """Then the copy for the edge had better be short than fast."""
        inside = [op for statement in phase.statements for op in statement.all_ops()]
        is_small = interior.is_only_at_the_end and not any(isinstance(op, ops.Repetition) for op in inside)
        is_alone = (
            len(self.phases.all) == 1
            and phase in self.phases.steps[self.kernel.body]
            and not self.keeps_masks
        )
        return is_alone and (is_small or len(inside) > _MAX_COPIED_OPS) and self.can_scalarise(inside)

    def _run_gang(self, phase: Phase, mask: Mask, is_scalarised: bool = False) -> None:
        b = self.b
        self.mask, self.idle, self.region = mask, BasicBlock("idle"), None
        self.living = b.slot(self.masks.value(mask), "living")
        for value in phase.imports:
            self._import(value)
        changed = [var for var in phase.imports if var in phase.stored_vars]
        if is_scalarised:
            self._run_scalarised(phase.statements)
        else:
            self._run_statements(phase, phase.statements, changed)
        b.go_on_at(self.idle)
        if self.keeps_masks and phase.returns:
            self._keep("mask", self.living.get())
            finished = b.resize(b.invert(self.masks.any(self.living.get())), I32)
            self.gangs_left.set(b.arith("subi", self.gangs_left.get(), finished))

    def _run_scalarised(self, statements: list[Op]) -> None:
        """The leading guards stay vector code, and only the units that pass them run the rest."""
        rest = list(statements)
        while (
            rest
            and (rest[0].effect is Effect.NONE or is_early_return(rest[0]) or self._is_uniform_check(rest[0]))
            and any(op.blocks for op in rest)
        ):
            self.statement(rest.pop(0))
        self.scalarise_construct(rest[0]) if len(rest) == 1 else self.scalarise(rest)

    def _is_uniform_check(self, op: Op) -> bool:
        return isinstance(op, ops.FaultUnless) and self.stride(op.args[0]) == 0

    def _run_statements(self, phase: Phase, statements: list[Op], changed: list[Value]) -> None:
        b = self.b
        for number, op in enumerate(statements, 1):
            was_whole = self.mask is None
            self.statement(op)
            for result in op.outputs:
                if result in self._steering:
                    self._steering[result].set(self.of_first_unit(result))
                if result in self.phases.kept and t.is_value(result.ty):
                    _, stride = self._kept_forms.setdefault(
                        result, (self.operand(result).ty, self.stride(result))
                    )
                    self._keep(result, self.wide(result) if stride is None else self.operand(result))
                elif result in self.phases.kept:
                    changed.append(result)
            # After `if i >= n { return }`, nearly every gang is still whole.
            if was_whole and (mask := self.mask) and self.worth_copying(statements[number:]):
                with self.for_whole_gang(self.masks.all(mask), likely=True):
                    self.mask = None
                    self._run_statements(phase, statements[number:], list(changed))
                    b.jump(self.idle)
                self.mask = mask
        for var in changed:
            if isinstance(var.ty, t.Var):
                self._keep(var, self.vars[var].get())
        if phase.limit_test and not phase.returns:
            self._stop_at_the_limit(phase.limit_test)

    def _stop_at_the_limit(self, test: Op) -> None:
        b, limit = self.b, self.of_first_unit(test.args[1])
        following = b.resize(b.arith("addi", self.first_unit, self.width), limit.ty)
        predicate = "su"[not t.element_of(test.args[0].ty).is_signed] + (
            "lt" if isinstance(test, ops.Lt) else "le"
        )
        b.go_on_if(b.compare(predicate, following, limit), self.phase_end)

    def _import(self, value: Value) -> None:
        assert isinstance(value, Result)
        if isinstance(value.ty, t.Var):
            slot = self.declare_var(value)
            slot.set(self._kept(value, slot.ty))
        elif self.phases.is_recomputed(value) or isinstance(value.ty, t.Array):
            self.statement(value.op)
        else:
            ty, stride = self._kept_forms[value]
            self.define(value, self._kept(value, ty), stride)

    def _reserve(self, owner: object, size: int) -> V:
        """The address of `owner`'s part of the scratch memory."""
        if owner not in self._places:
            self._places[owner] = self.scratch_bytes
            self.scratch_bytes += size + -size % CACHE_LINE
        return self.b.offset(self.scratch, self._places[owner])

    def _gangs_own(self, owner: object, size: int) -> V:
        return self.b.offset(self._reserve(owner, size * self.gangs), self.gang, size)

    def _keep(self, owner: object, value: V) -> None:
        if owner in self._once_for_the_cube:
            return self._once_for_the_cube[owner][1].set(value)
        value = self.masks.of(value)
        return self.accesses.store(value, self._gangs_own(owner, stored_type(value.ty).bytes))

    def _kept(self, owner: object, ty: Ty) -> V:
        if owner in self._once_for_the_cube:
            return self._once_for_the_cube[owner][0].get()
        if self.masks.are_wide(ty):
            return self.masks.bools(self._kept(owner, self.masks.ty))
        return self.load_spilled(self._gangs_own(owner, stored_type(ty).bytes), ty)

    def statement(self, op: Op) -> None:
        if not is_cube_wide_array(op):
            super().statement(op)

    def special(self, op: Op) -> None:
        match op:
            case ops.Topology():
                self._position(op)
            case ops.Alloc() if op.container.space is t.Space.SHARED:
                margin = -(-self.width * self.item_bytes(op.result) // CACHE_LINE) * CACHE_LINE
                start = self._reserve(op, int(t.size_of(op.container, self.kernel.index_bits)) + 2 * margin)
                self.bind_array(op, self.b.offset(start, margin))
            case ops.Alloc():
                self._local_array(op)
            case ops.Return():
                self.jump(op)
            case ops.PlaneBallot():
                condition = self.wide(op.args[0])
                if condition.constant != 1:
                    condition = self.masks.where(self.mask, condition)
                bits = self.masks.bits(self.mask if condition.constant == 1 else condition)
                self.define(op.result, self.b.resize(bits, I64))
            case ops.PlaneUniform():
                self.define(op.result, self.of_first_unit(op.args[0]))
            case ops.PlaneExchange():
                lower_shuffle(self, op)
            case _:
                assert isinstance(op, ops.SyncPlane), "a gang's units run in step, so it has nothing to do"

    def _local_array(self, op: ops.Alloc) -> None:
        """The units' arrays are interleaved, so that one subscript is one vector; a view needs them apart."""
        views = [user.result for user in op.result.users() if isinstance(user, ops.View)]
        size = int(t.size_of(op.container, self.kernel.index_bits))
        size += -size % max(map(self.item_bytes, views), default=1)
        total = size * self.width
        if op.result in self.phases.kept:
            pointer = self._gangs_own(op, total)
        elif (op, self.width) in self._local_arrays:
            pointer = self._local_arrays[op, self.width]
        elif self._stack_bytes + total <= _MAX_STACK_BYTES:
            pointer = self._local_arrays[op, self.width] = self.b.alloca(I8, total, op.result.name)
            self._stack_bytes += total
        else:
            pointer = self._reserve((op, self.width), total)
        if views:
            self.bind_array(op, pointer, unit_bytes=size)
        else:
            self.bind_array(op, pointer, spacing=self.width, unit_bytes=self.item_bytes(op.result))

    def _position(self, op: ops.Topology) -> None:
        b, dim = self.b, self.kernel.cube_dim
        cube = b.resize(self.position[op.axis or 0], self.index)
        if op.flat is ops.CubeCount:
            self.define(
                op.result,
                b.resize(self.assume_interval(self.counts[op.axis or 0], (op.flat, op.axis)), self.index),
            )
        elif op.flat is ops.CubePos:
            if self.layout.cubes_in_a_row and not op.axis:
                cube = b.arith("addi", cube, b.resize(b.arith("divui", self.column, dim[0]), self.index))
            self.define(op.result, cube)
        elif op.flat is ops.AbsolutePos:
            in_a_run = self.layout.cubes_in_a_row
            offset, stride = (
                (b.resize(self.column, self.index), 1) if in_a_run else self._in_cube(ops.UnitPos, 0)
            )
            start = b.tile(b.arith("muli", cube, dim[0]), offset.ty.lanes)
            self.define(op.result, b.arith("addi", start, offset), stride)
        else:
            self.define(op.result, *self._in_cube(op.flat, op.axis))

    def _in_cube(self, flat: type[Op], axis: int | None) -> tuple[V, int | None]:
        b, width, first = self.b, self.width, self.first_unit
        if self.layout.cubes_in_a_row:
            columns = self.kernel.cube_dim[0]
            width = min(width, columns & -columns)
            within = const(0, I32) if axis else b.arith("remui", self.column, columns)
            first = b.arith("addi", b.arith("muli", self.row, columns), within)
        # The position is the flat one, divided by `scale`, modulo `extent`.
        dim, plane = self.kernel.cube_dim, self.kernel.plane_dim
        if axis is not None:
            scale, extent = (1, dim[0], dim[0] * dim[1])[axis], dim[axis]
        else:
            scale = plane if flat is ops.PlanePos else 1
            extent = plane if flat is ops.UnitPosPlane else self.kernel.units
        wraps = scale * extent < self.kernel.units
        first = b.resize(first, self.index)
        stride: int | None = None
        if scale % width == 0:
            stride = 0
        elif scale == 1 and (extent % width == 0 or not wraps):
            stride = 1
        position = first if stride is not None else self.spread(first, 1)
        position = b.arith("divui", position, scale) if scale > 1 else position
        return b.arith("remui", position, extent) if wraps else position, stride
