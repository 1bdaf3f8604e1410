"""Scalarises statements: runs them for one unit after another, where that beats running them as vectors.

A gather takes a scalar load for each lane and more, and the lanes of a divergent loop wait for the longest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from cubec import types as t
from cubec.codegen.cpu.atomics import GangAtomics
from cubec.codegen.cpu.masks import Masks
from cubec.codegen.mlir.builder import StackSlot
from cubec.codegen.mlir.model import I32, BasicBlock, V
from cubec.codegen.mlir.values import stored_type
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.passes.analysis.neighbours import is_seldom_consecutive
from cubec.passes.analysis.strides import strides_of
from cubec.passes.analysis.uniformity import Uniformity
from cubec.passes.lowering.flatten_jumps import jumps_out_of
from cubec.passes.utils.bounds_tests import guarded_access

_ITERATIONS = 8
_SCALAR_OP, _SCALAR_BRANCH, _SCALAR_ITERATION = 0.35, 2.0, 3.0
"""Rough cycles for one unit."""
_SWITCHING, _CONTENDED = 1.0, 50.0
_IDLE_LANES = 2


def _is_bounds_test(op: Op) -> bool:
    """Its units seldom disagree, so it costs what a padded access does."""
    return isinstance(op, ops.If) and isinstance(guarded_access(op), ops.Load)


class GangScalarising(GangAtomics):
    first_unit: V
    idle: BasicBlock
    continued: StackSlot | None

    def can_scalarise(self, statements: Sequence[Op]) -> bool:
        inside = (op for statement in statements for op in statement.all_ops())
        return self.width > 1 and not any(isinstance(op, ops.PlaneOp | ops.SyncPlane) for op in inside)

    def is_quicker_scalarised(self, divergent: Op) -> bool:
        if _is_bounds_test(divergent):
            return False
        as_vectors, as_scalars = self._costs(divergent)
        return as_scalars < _IDLE_LANES * as_vectors and self.can_scalarise([divergent])

    def _costs(self, op: Op) -> tuple[float, float]:
        """Cycles for each unit: as vector code whose slow parts are scalarised, and as scalar code."""
        if op in self._known_costs:
            return self._known_costs[op]
        if op.blocks:
            as_vectors = as_scalars = 0.0
            for inner in (each for block in op.blocks for each in block.statements()):
                vector, scalar = self._costs(inner)
                is_divergent = (
                    inner.blocks
                    and self.uniformity.diverges(inner)
                    and not _is_bounds_test(inner)
                    and not jumps_out_of(inner, self.known_jumps)
                )
                as_vectors += min(vector, (scalar + _SWITCHING) / _IDLE_LANES) if is_divergent else vector
                as_scalars += scalar
            if isinstance(op, ops.Repetition):
                as_vectors, as_scalars = (
                    _ITERATIONS * as_vectors,
                    _ITERATIONS * max(as_scalars, _SCALAR_ITERATION),
                )
            self._known_costs[op] = as_vectors, as_scalars + _SCALAR_BRANCH
            return self._known_costs[op]
        if isinstance(op, ops.Access | ops.Alloc) and isinstance(op.container, t.Var):
            return 0, 0
        if (
            isinstance(op, ops.AtomicAdd)
            and op.container.space is t.Space.GLOBAL
            and not any(map(self.uniformity.varies, op.subscripts))
        ):
            return _SCALAR_OP, _CONTENDED
        if isinstance(op, ops.Access) and self._needs_a_gather(op):
            return 1.2 if self.cpu.vector_bits == 512 and not op.writes else 2.0, _SCALAR_OP
        varies = any(map(self.uniformity.varies, (*op.args, *op.outputs)))
        return _SCALAR_OP * 32 / self.cpu.vector_bits * varies, _SCALAR_OP

    def _needs_a_gather(self, op: ops.Access) -> bool:
        strides = [self._static_strides.get(each, 0) for each in op.subscripts]
        is_loaded = not self._loaded.isdisjoint(op.subscripts)
        axis = self.memories[op.memory].row_axis if op.memory in self.memories else -1
        along = strides.pop(axis)
        is_loaded |= is_seldom_consecutive(op.subscripts[axis], self.uniformity.varies) and along is None
        return op.atomic or is_loaded or any(strides) or along not in (0, 1, None)

    @cached_property
    def _known_costs(self) -> dict[Op, tuple[float, float]]:
        return {}

    @cached_property
    def _static_strides(self) -> dict[Value, int | None]:
        return strides_of(self.kernel, self.uniform_width)

    @cached_property
    def _loaded(self) -> set[Value]:
        """What differs between units, and comes from memory."""
        found: set[Value] = set()
        for op in self.kernel.body.all_ops():
            if (isinstance(op, ops.Load) and op.subscripts) or not found.isdisjoint(op.args):
                given = [op.counter] if isinstance(op, ops.For) else op.outputs
                is_on_var = isinstance(op, ops.Store) and not op.subscripts
                found.update(filter(self.uniformity.varies, op.args[:1] if is_on_var else given))
        return found

    def scalarise(self, statements: Sequence[Op]) -> None:
        """No jump may leave them, but for a `return` if nothing follows them."""
        b, inside = self.b, [op for statement in statements for op in statement.all_ops()]
        positions: list[Op] = [op for op in inside if isinstance(op, ops.Topology) and op not in self.settled]
        for op in positions:
            self.statement(op)
        own = {value for op in inside for value in (*op.outputs, *(op.blocks[0].params if op.blocks else ()))}
        own -= {result for op in (*positions, *self.settled) for result in op.outputs}
        used = [
            *dict.fromkeys(
                arg for op in inside for arg in op.args if arg not in own and not isinstance(arg, Literal)
            )
        ]
        values = [each for each in used if t.is_value(each.ty) and self.stride(each) != 0]
        lanes = {each: self._set_aside(self.operand(each)) for each in values if self.stride(each) is None}
        slots = {each: self.vars[each] for each in used if isinstance(each.ty, t.Var)}
        before = {var: slot.get() for var, slot in slots.items()}
        lanes |= {var: self._set_aside(before[var]) for var in slots if self.uniformity.varies(var)}
        changed = [
            var for var in slots if any(isinstance(op, ops.Store) and op.memory is var for op in inside)
        ]

        with self.each_active_unit() as unit:
            state = dict(vars(self))
            scalars = {each: self.of_unit(each, lanes.get(each), unit) for each in values}
            self._become_one_unit(unit, positions)
            for value, scalar in scalars.items():
                self.define(value, scalar)
            for var in slots:
                slot = self.declare_var(var)
                slot.set(self.load_spilled(lanes[var], slot.ty, unit) if var in lanes else before[var])
            for op in statements:
                self.statement(op)
            for var in changed:
                final = self.vars[var].get()
                if var in lanes:
                    self.accesses.store(final, b.offset(lanes[var], unit, stored_type(final.ty).bytes))
                else:
                    slots[var].set(final)
            b.go_on_at(self.idle)
            vars(self).update(state)
        for var in filter(lanes.__contains__, changed):
            slots[var].set(self.load_spilled(lanes[var], slots[var].ty))

    def _set_aside(self, wide: V) -> V:
        """As `spill`, but to memory that no other op reuses."""
        stored = self.computing.to_stored(wide)
        self.b.store(stored, address := self.b.alloca(stored.ty), 1)
        return address

    def _become_one_unit(self, unit: V, positions: Sequence[Op]) -> None:
        """All that changes is a new object, so that putting the attributes back undoes it."""
        b = self.b
        self.width, self.mask, self.region, self.continued = 1, None, None, None
        self.masks, self.uniformity = Masks(b, 1, has_mask_registers=True), self._of_one_unit
        self.first_unit = b.arith("addi", self.first_unit, b.resize(unit, I32))
        self.idle, self.living = BasicBlock("endunit"), b.slot(self.masks.none)
        self.settled = {*self.settled, *positions}
        for name in ("values", "strides", "vars", "homes", "affine", "uniform_tests", "_deferred"):
            setattr(self, name, dict(getattr(self, name)))
        self.memories = {
            array: replace(each, pointer=b.offset(each.pointer, unit, each.unit_bytes), unit_bytes=0)
            if each.unit_bytes
            else each
            for array, each in self.memories.items()
        }

    @cached_property
    def _of_one_unit(self) -> Uniformity:
        return Uniformity(self.kernel, lambda op: False, plane_wide=True)
