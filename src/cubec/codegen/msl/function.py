"""Prints one kernel: its arguments, and a statement for each op."""

from cubec import types as t
from cubec.codegen.manifest import fault_tag, site_numbers, slots_of
from cubec.codegen.msl.arithmetic import bitcast, lanewise
from cubec.codegen.msl.control import print_control
from cubec.codegen.msl.matrices import matrix_statement
from cubec.codegen.msl.memory import MslArray, MslMemory
from cubec.codegen.msl.names import MslNamer
from cubec.codegen.msl.planes import plane_op
from cubec.codegen.msl.scope import MslScope
from cubec.codegen.msl.values import Expression
from cubec.codegen.structured import Extents, extents_of_parameters
from cubec.ir import ops
from cubec.ir.core import Block, Op
from cubec.ir.functions import Kernel
from cubec.ir.ops.generic import Lanewise
from cubec.passes.analysis.arrays import allocations
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.parameters import ParameterSlot

_ALL_MEMORY = "mem_flags::mem_device | mem_flags::mem_threadgroup"
_SYNCS: dict[type[Op], str] = {
    ops.SyncCube: f"threadgroup_barrier({_ALL_MEMORY});",
    ops.SyncPlane: f"simdgroup_barrier({_ALL_MEMORY});",
    ops.Fence: f"atomic_thread_fence({_ALL_MEMORY}, memory_order_seq_cst, thread_scope_device);",
}
_POSITIONS: dict[type[Op], tuple[str, str]] = {
    ops.UnitPos: ("thread_position_in_threadgroup", "unit_xyz"),
    ops.CubePos: ("threadgroup_position_in_grid", "cube_xyz"),
    ops.CubeCount: ("threadgroups_per_grid", "cube_count_xyz"),
    ops.AbsolutePos: ("thread_position_in_grid", "absolute_xyz"),
}
# Apple's compiler has been seen to miscompile a kernel that declares a limit of 32.
_LEAST_THREAD_LIMIT = 64


class KernelPrinter:
    """The text of a kernel, in the pieces that the frame puts together."""

    def __init__(self, kernel: Kernel, symbol: str, file_names: MslNamer, line_info: bool) -> None:
        constants = {
            alloc: file_names.fresh(f"{symbol}_{alloc.result.name or 'table'}")
            for alloc in allocations(kernel, t.Space.CONSTANT)
        }
        self.symbol, self.struct = symbol, file_names.fresh(f"{symbol}_params")
        self.thread_limit = max(kernel.units, _LEAST_THREAD_LIMIT)
        self.fields: list[str] = []
        self.arguments: list[str] = []
        self.params_binding: int | None = None

        self._scope = scope = MslScope(kernel, MslNamer([self.struct, *constants.values()]))
        fences = any(isinstance(op, ops.Fence) for op in kernel.body.all_ops())
        self._memory = MslMemory(scope, coherent=fences)
        self._sites, self._tag = site_numbers(kernel), fault_tag(kernel)
        self._faults = ""
        self._requested: list[str] = []
        self._line_info = line_info
        for alloc, name in constants.items():
            self._memory.declare_constant(alloc, name)
        self._declare_parameters(slots_of(kernel, bound=True)[0])
        self._print_block(kernel.body)

        for attribute, variable in scope.inputs.items():
            ty = "uint3" if variable.form.lanes > 1 else "uint"
            self.arguments.append(f"{ty} {variable} [[{attribute}]]")
        self.constants = self._memory.constants
        self.body = scope.prologue + scope.lines

    def _declare_parameters(self, slots: list[ParameterSlot]) -> None:
        scope, memory = self._scope, self._memory
        pointers = {
            slot.param: scope.name(slot.param) for slot in slots if slot.param and slot.role == "pointer"
        }
        block, fields = scope.namer.fresh("params"), MslNamer([self.struct])
        read: list[tuple[ParameterSlot, Expression]] = []
        for slot in slots:
            if slot.role == "requested":
                name = fields.fresh(slot.name + slot.suffix)
                self.fields.append(f"{scope.index} {name};")
                self._requested.append(f"{block}.{name}")
            elif slot.param is None:
                self._faults = scope.namer.fresh("faults")
                self.arguments.append(f"device atomic_uint* {self._faults} [[buffer({slot.binding})]]")
            elif slot.element is None:
                container, name = ops.container_type(slot.param), pointers[slot.param]
                self.arguments.append(f"{memory.pointer_type(container)} {name} [[buffer({slot.binding})]]")
            else:
                # The slots lie at their natural alignment, as the members of a struct do.
                form = scope.form(slot.element)
                name = fields.fresh((slot.param.name or "argument") + slot.suffix)
                self.fields.append(f"{form} {name};")
                field = Expression(f"{block}.{name}", form)
                if slot.role == "scalar":
                    scope.define(slot.param, [field])
                read.append((slot, field))
        extents = extents_of_parameters(read, Expression(f"{scope.index}(1)", scope.index, 1), Launch())
        for param, name in pointers.items():
            stored = memory.stored_form(ops.container_type(param))
            memory.places[param] = MslArray(name, stored, extents.get(param, Extents()))
        if self.fields:
            self.params_binding = len(self.arguments)
            self.arguments.append(f"constant {self.struct}& {block} [[buffer({self.params_binding})]]")

    def _print_block(self, block: Block) -> None:
        outer = self._scope.place
        for op in block.statements():
            self._scope.place = op.loc if self._line_info else None
            self._print_op(op)
        self._scope.place = outer

    def _print_op(self, op: Op) -> None:
        scope, memory = self._scope, self._memory
        match op:
            case ops.Control():
                print_control(op, scope, self._print_block)
            case ops.Access():
                memory.access(op)
            case _ if isinstance(op, ops.MatrixOp) or ops.is_matrix_alloc(op):
                scope.statement(matrix_statement(op, memory))
            case ops.Alloc():
                memory.allocate(op)
            case ops.View():
                memory.view(op)
            case ops.FaultBuffer():
                memory.place_fault_buffer(op, self._faults)
            case ops.FaultSite():
                scope[op.result] = scope.form(t.U32).literal(self._sites[op])
            case ops.FaultUnless():
                self._fault_unless(op)
            case ops.Insert():
                self._insert(op)
            case ops.SyncCube() | ops.SyncPlane() | ops.Fence():
                scope.statement(_SYNCS[type(op)])
            case _:
                scope.define(op.result, self._compute(op))

    def _compute(self, op: Op) -> list[str]:
        """The parts of an op's result."""
        scope = self._scope
        if isinstance(op, ops.Len | ops.TensorAxis):
            return [self._memory.places[op.args[0]].extents.asked_by(op).text]
        operands, form = [scope[arg] for arg in op.args], scope.form(op.result.ty)
        match op:
            case Lanewise() | ops.Cast():
                return lanewise(op, operands, form, scope.opaque_zero)
            case ops.Bitcast():
                return bitcast(operands[0], form)
            case ops.ToIndex():
                largest = form.literal((1 << form.bits) - 1)
                fits = f"ulong({operands[0]}) < {1 << min(form.bits, 63):#x}ul"
                is_safe = operands[0].form.bits <= form.bits and not t.element_of(op.args[0].ty).is_signed
                converted = operands[0].to(form.element).text
                return [converted if is_safe else f"{fits} ? {converted} : {largest}"]
            case ops.RequestedCubes():
                return [self._requested[op.detail]]
            case ops.Topology():
                return [self._position(op).to(form.element).text]
            case ops.PlaneOp() if not isinstance(op, ops.PlaneUniform):
                return [plane_op(op, scope)]
            case ops.Vec():
                return form.group(operands)
            case ops.Splat():
                return [f"{form.part}({operands[0]})"] * form.part_count
            case ops.Extract():
                return [_extract(*operands)]
        assert isinstance(op, ops.AssumeUniform | ops.PlaneUniform), f"{op.opcode} is not legal here"
        return [part.text for part in operands[0].parts()]

    def _fault_unless(self, op: ops.FaultUnless) -> None:
        scope = self._scope
        cube = scope.input(*_POSITIONS[ops.CubePos], lanes=4)
        unit = scope.input("thread_index_in_threadgroup", "unit_index")
        words = []
        for value in map(scope.__getitem__, op.args[1:]):
            words += [f"uint({value})", f"uint(ulong({value}) >> 32)"][: 1 + (value.form.bits > 32)]
        arguments = [self._faults, f"{self._tag:#x}u", self._sites[op], cube, unit, *words]
        scope.perform([f"cubec::fault({', '.join(map(str, arguments))})"], f"!({scope[op.args[0]]})")

    def _position(self, op: ops.Topology) -> Expression:
        if op.axis is not None:
            return self._scope.input(*_POSITIONS[op.flat], lanes=4).lanes()[op.axis]
        if isinstance(op, ops.UnitPos):
            return self._scope.input("thread_index_in_threadgroup", "unit_index")
        if isinstance(op, ops.PlanePos):
            return self._scope.input("simdgroup_index_in_threadgroup", "simd_group")
        return self._scope.lane()

    def _insert(self, op: ops.Insert) -> None:
        vector, index, item = (self._scope[arg] for arg in op.args)
        result = self._scope.define(op.result, vector.parts(), mutable=True)
        if index.value is None:
            self._scope.perform([f"{_lane_at(result, index)} = {item}"], f"{index} < {result.form.lanes}")
        elif index.value < result.form.lanes:
            self._scope.statement(f"{result.lanes()[index.value]} = {item};")


def _extract(vector: Expression, index: Expression) -> str:
    lanes = vector.lanes()
    zero = lanes[0].constant(0)
    if index.value is not None:
        return (lanes[index.value] if index.value < len(lanes) else zero).text
    lane = _lane_at(vector, index) if vector.value is None else lanes[0]
    return f"{index} < {len(lanes)} ? {lane} : {zero}"


def _lane_at(vector: Expression, index: Expression) -> str:
    width = vector.form.part.lanes
    if vector.form.part_count == 1:
        return f"{vector}[{index}]"
    return f"{vector}.part[{index} / {width}][{index} % {width}]"
