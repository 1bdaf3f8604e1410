"""Writes one kernel as an entry point."""

import re
from functools import partial, reduce

from cubec import types as t
from cubec.artifact import FaultWord, KernelManifest
from cubec.codegen.manifest import fault_tag, site_numbers, slots_of
from cubec.codegen.spirv import limits
from cubec.codegen.spirv.arithmetic import one_lane
from cubec.codegen.spirv.barriers import global_orderings
from cubec.codegen.spirv.builder import Lane, SpirvBuilder, held_as
from cubec.codegen.spirv.faults import KeptFault
from cubec.codegen.spirv.matrices import SpirvMatrices
from cubec.codegen.spirv.memory import SpirvMemory
from cubec.codegen.spirv.module import Bits, Id, SpirvModule, SpirvOp, Word
from cubec.codegen.spirv.parameters import LEAST_PUSH_BYTES, MOST_PUSH_BYTES, PushConstants
from cubec.codegen.spirv.planes import plane_op
from cubec.codegen.spirv.spec import (
    NONE,
    BuiltIn,
    Capability,
    ExecutionMode,
    MemoryScope,
    Model,
    Semantics,
    StorageClass,
)
from cubec.codegen.spirv.workarounds import hidden_operands
from cubec.codegen.structured import Extents, converts_half, extents_of_parameters, is_approximate
from cubec.ir import ops
from cubec.ir.core import Block, Literal, Op, Parameter, Value
from cubec.ir.functions import Kernel
from cubec.ir.ops.generic import Lanewise
from cubec.options import CompileOptions
from cubec.passes.analysis.aliases import root_of
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.multiples import split_constant
from cubec.passes.analysis.subgroups import involves_plane, subgroup_size

_ALL_MEMORY = reduce(Semantics.__or__, (each for each in Semantics if each is not Semantics.Volatile))
_SHARED_MEMORY = _ALL_MEMORY ^ Semantics.UniformMemory
_MOST_LABELS = 16383
_MOST_PEELED = 1 << 24


def feature_needed(op: Op) -> str | None:
    """What a device must have for the op's own instruction to be exact."""
    if isinstance(op, ops.Div | ops.Sqrt | ops.Fma) and not is_approximate(op):
        element = t.element_of(op.subject)
        if isinstance(op, ops.Fma):
            return "fused_fma" if element is t.F32 else None
        return (
            f"exact_{'division' if isinstance(op, ops.Div) else 'sqrt'}_{element}"
            if element in (t.F32, t.F64)
            else None
        )
    return None


class EntryPoint:
    def __init__(self, module: SpirvModule, kernel: Kernel, options: CompileOptions, launch: Launch) -> None:
        self._module, self._kernel, self._options, self._launch = module, kernel, options, launch
        self._orderings, self._hidden = global_orderings(kernel, launch), hidden_operands(kernel)
        self._features = options.properties.features.vulkan
        self._b = b = SpirvBuilder(module, is_strict="float_controls2" in self._features)
        self._index = t.UNSIGNED[kernel.index_bits]
        self._subgroup = subgroup_size(kernel, options.properties)
        self._memory = SpirvMemory(b, kernel)
        self._matrices = SpirvMatrices(b, self._memory)
        self._values: dict[Value, list[Lane]] = {}
        """A var's lanes are its variables."""
        self._loops: list[tuple[Id, Id]] = []
        """Where `continue` and `break` go."""
        self._sites = site_numbers(kernel)
        self._requested: list[Lane] = []
        self._line: object = None
        checks = [op for op in self._sites if isinstance(op, ops.FaultUnless)]
        words = [sum(-(-self._held(arg.ty).bits // 32) for arg in op.args[1:]) for op in checks]
        self._fault = KeptFault(b, self._memory, max(words)) if checks else None
        self._tag = fault_tag(kernel)

    def write(self, entry: KernelManifest) -> None:
        b, module = self._b, self._module
        # Writing millions of instructions first would take a minute.
        computed = [op.result.ty for op in self._kernel.body.all_ops() if isinstance(op, Lanewise)]
        module.expect_ids(sum(map(t.lanes_of, computed)))
        self._read_parameters(entry)
        self._write_block(self._kernel.body)
        self._return()
        function, void = module.id(entry["symbol"]), module.declare("TypeVoid", name="void")
        head = SpirvOp("Function", function, void, [NONE, module.declare("TypeFunction", void)])
        module.functions += [head, *b.instructions(), SpirvOp("FunctionEnd", None, None, ())]
        if 4 + len(entry["symbol"]) // 4 + len(b.interface) > limits.MAX_WORDS:
            raise limits.PastSpirvLimit(
                limits.MAX_WORDS, "words in an instruction", "merge some shared arrays"
            )
        operands: list[Word] = [Model.GLCompute, function, entry["symbol"], *b.interface]
        module.entry_points.append(SpirvOp("EntryPoint", None, None, operands))
        for mode in self._modes(entry):
            opcode = "ExecutionModeId" if isinstance(mode[-1], Id) else "ExecutionMode"
            module.modes.append(SpirvOp(opcode, None, None, [function, *mode]))

    def _modes(self, entry: KernelManifest) -> list[tuple[Word, ...]]:
        """A workgroup has one axis, so that its subgroups are runs of consecutive units."""
        module = self._module
        modes: list[tuple[Word, ...]] = [(ExecutionMode.LocalSize, self._kernel.units, 1, 1)]
        for bits in sorted(self._b.float_bits):
            names = ["RoundingModeRTE"]
            if self._b.is_strict:
                module.need(Capability.FloatControls2)
                type = module.type({16: t.F16, 32: t.F32, 64: t.F64}[bits])
                modes.append((ExecutionMode.FPFastMathDefault, type, self._b.word(0)))
            else:
                names.append("SignedZeroInfNanPreserve")
            if f"subnormals_f{bits}" in self._features:
                names.append("DenormPreserve")
                module.requires.add(f"subnormals_f{bits}")
            for name in names:
                module.need(Capability[name])
                modes.append((ExecutionMode[name], bits))
        if any(map(involves_plane, self._kernel.body.all_ops())):
            entry["subgroup_size"] = self._subgroup
            module.requires.add("subgroups")
            if "maximal_reconvergence" in self._features:
                module.extensions["SPV_KHR_maximal_reconvergence"] = None
                module.requires.add("maximal_reconvergence")
                modes.append((ExecutionMode.MaximallyReconvergesKHR,))
        return modes

    def _read_parameters(self, entry: KernelManifest) -> None:
        slots, size = slots_of(self._kernel)
        room = MOST_PUSH_BYTES if "push_constants_256" in self._features else LEAST_PUSH_BYTES
        self._pushed = pushed = PushConstants(self._b, self._memory, size, room)
        entry["push_constant_bytes"] = pushed.size
        if pushed.in_memory:
            entry["params_in_memory"] = True
        if pushed.size > LEAST_PUSH_BYTES:
            self._module.requires.add("push_constants_256")
        read = list(zip(slots, pushed.read(slots, self._kernel.index_bits), strict=True))
        extents = extents_of_parameters(read, self._b.literal(self._index, 1), self._launch)
        for slot, value in read:
            if slot.role == "requested":
                self._requested.append(value)
            elif slot.param is None:
                self._fault_buffer = value
            elif slot.role == "pointer":
                self._memory.place_global(
                    slot.param, self._guarded(value), extents.get(slot.param, Extents())
                )
            elif slot.role == "scalar":
                self._values[slot.param] = [value]

    def _guarded(self, address: Lane) -> Lane:
        """A driver that cannot tell that all units load from one address must obey each unit's branches."""
        if "guarded_loads" in self._features:
            self._module.requires.add("guarded_loads")
            return address
        (unit,) = self._b.built_in(BuiltIn.LocalInvocationIndex)
        return self._b.select(self._pushed.never, self._b.resize(unit, t.U64), address)

    def _held(self, ty: t.Type) -> t.Element:
        return held_as(ty, self._kernel.index_bits)

    def _lanes(self, value: Value) -> list[Lane]:
        if isinstance(value, Literal):
            return [self._b.literal(self._held(value.ty), value.value)] * t.lanes_of(value.ty)
        return self._values[value]

    def _scalar(self, value: Value) -> Lane:
        return self._lanes(value)[0]

    def _write_block(self, block: Block) -> None:
        b, outer = self._b, self._b.place
        for op in block.statements():
            if b.label is None:
                break
            if self._options.line_info:
                self._move_to(op)
            if (lanes := self._write_op(op)) and op.outputs:
                self._values[op.result] = lanes
                for lane in lanes:
                    lane.id.name = lane.id.name or op.result.name
        b.place = outer

    def _move_to(self, op: Op) -> None:
        b, place = self._b, op.loc
        b.place = None
        if place and self._line != (b.label, place[:3]):
            self._line = b.label, place[:3]
            file = self._module.declare(
                "String", re.sub(r'[^ -~]|["\\]', "_", place.file[-limits.MAX_STRING :])
            )
            b.do("Line", file, min(place.line, 2**31), min(place.column, 2**31))
        b.place = place

    def _write_op(self, op: Op) -> list[Lane] | None:
        b, memory = self._b, self._memory
        match op:
            case Lanewise() | ops.Cast():
                return self._lanewise(op)
            case ops.Loop() if op in self._orderings:
                b.do("MemoryBarrier", b.word(MemoryScope.Workgroup), b.word(_ALL_MEMORY))
                self._control(op)
                b.do("MemoryBarrier", b.word(MemoryScope.Workgroup), b.word(_ALL_MEMORY))
            case ops.Control():
                self._control(op)
            case ops.Access() if isinstance(op.container, t.Var):
                if op.outputs:
                    return [b.op("Load", each.element, each) for each in self._values[op.memory]]
                self._assign(self._values[op.memory], op.values[0])
            case ops.Access():
                subscripts, given = list(map(self._scalar, op.subscripts)), list(map(self._lanes, op.values))
                return memory.access(op, subscripts, given, self._peeled(op))
            case _ if isinstance(op, ops.MatrixOp) or ops.is_matrix_alloc(op):
                self._matrices.write(op, self._scalar)
            case ops.Alloc() if isinstance(op.container, t.Var):
                element, name = self._held(op.container.item), op.result.name
                variable = partial(b.variable, StorageClass.Function, self._module.type(element), name)
                variables = [Lane(variable(), element) for _ in range(t.lanes_of(op.container.item))]
                self._assign(variables, op.args[0])
                return variables
            case ops.Alloc():
                memory.allocate(op)
            case ops.View():
                memory.view(op)
            case ops.FaultBuffer():
                memory.place_global(
                    op.result, self._fault_buffer, Extents([b.literal(self._index, FaultWord.END)])
                )
            case ops.FaultUnless():
                assert self._fault
                holds, *values = map(self._scalar, op.args)
                self._fault.unless(holds, self._sites[op], values)
            case ops.SyncCube():
                b.do(
                    "ControlBarrier", b.word(MemoryScope.Workgroup), *self._ordered(op, MemoryScope.Workgroup)
                )
            case ops.SyncPlane() if "subgroup_barriers" in self._features:
                self._module.requires.add("subgroup_barriers")
                b.do("ControlBarrier", b.word(MemoryScope.Subgroup), *self._ordered(op, MemoryScope.Subgroup))
            case ops.SyncPlane():
                b.do("MemoryBarrier", *self._ordered(op, MemoryScope.Subgroup))
            case ops.Fence():
                b.do("MemoryBarrier", b.word(MemoryScope.QueueFamily), b.word(_ALL_MEMORY))
            case _:
                return self._compute(op)
        return None

    def _peeled(self, op: ops.Access) -> tuple[Lane, int] | None:
        """The last subscript less a constant, and that constant, if it can go into the instruction."""
        if self._kernel.index_bits > 32 or not isinstance(root := root_of(op.memory), Parameter):
            return None
        base, constant = split_constant(op.subscripts[-1], 32)
        if not base or not 0 < abs(constant) < _MOST_PEELED:
            return None
        is_short = self._size(op.item) >= self._size(ops.container_type(root).item) and self._launch.is_short(
            root
        )
        return (self._b.resize(self._scalar(base), t.U32), constant) if is_short else None

    def _size(self, ty: t.Type) -> int:
        return t.size_of(ty, self._kernel.index_bits)

    def _ordered(self, barrier: Op, scope: MemoryScope) -> tuple[Id, Id]:
        """Its memory scope and semantics."""
        # Without availability chains, which are optional, a fence would not cover other units' writes.
        reach = MemoryScope.QueueFamily if self._memory.has_fence else scope
        return self._b.word(reach), self._b.word(
            _ALL_MEMORY if barrier in self._orderings else _SHARED_MEMORY
        )

    def _assign(self, variables: list[Lane], value: Value) -> None:
        for variable, lane in zip(variables, self._lanes(value), strict=True):
            self._b.do("Store", variable.id, lane.id)

    def _lanewise(self, op: Op) -> list[Lane]:
        if feature := feature_needed(op):
            self._module.requires.add(feature)
        count, element = t.lanes_of(op.result.ty), self._held(op.result.ty)
        operands = [lanes * (count // len(lanes)) for lanes in map(self._lanes, op.args)]
        if isinstance(op, ops.Div | ops.Recip) and element.is_float:
            operands = [list(map(self._hidden_if_zero, lanes)) for lanes in operands]
        for place in range(len(operands)):
            if (op, place) in self._hidden:
                operands[place] = list(map(self._b.hidden, operands[place]))
        flags = self._kernel.settings.fast_math
        lanes = [one_lane(self._b, op, element, flags, *each) for each in zip(*operands, strict=True)]
        if converts_half(op) and element is not t.F32:
            # NVIDIA's driver would fold a cast to f16 and back to nothing.
            return list(map(self._b.hidden, lanes))
        return lanes

    def _hidden_if_zero(self, x: Lane) -> Lane:
        """lavapipe folds a division wrongly once it finds that either operand is the constant 0."""
        return x if x.value else self._b.select(self._pushed.never, 1, x)

    def _compute(self, op: Op) -> list[Lane]:
        b = self._b
        if isinstance(op, ops.Len | ops.TensorAxis):
            return [self._memory.arrays[op.args[0]].extents.asked_by(op)]
        operands = list(map(self._lanes, op.args))
        match op:
            case ops.Bitcast():
                return b.regroup(operands[0], self._held(op.result.ty))
            case ops.ToIndex():
                return [self._to_index(operands[0][0])]
            case ops.FaultSite():
                return [b.literal(t.U32, self._sites[op])]
            case ops.RequestedCubes():
                return [self._requested[op.detail]]
            case ops.Topology():
                return [b.resize(self._position(op.flat, op.axis), self._index)]
            case ops.PlaneOp() if not isinstance(op, ops.PlaneUniform):
                return [plane_op(b, op, [x[0] for x in operands], self._kernel.plane_dim, self._subgroup)]
            case ops.Vec():
                return [lanes[0] for lanes in operands]
            case ops.Splat():
                return operands[0] * t.lanes_of(op.result.ty)
            case ops.Extract():
                vector, (index,) = operands
                result = b.like(vector[0], 0)
                for number, lane in enumerate(vector):
                    result = self._if_equal(index, number, lane, result)
                return [result]
            case ops.Insert():
                vector, (index,), (item,) = operands
                return [self._if_equal(index, number, item, lane) for number, lane in enumerate(vector)]
        assert isinstance(op, ops.AssumeUniform | ops.PlaneUniform), f"{op.opcode} is not legal here"
        return operands[0]

    def _if_equal(self, index: Lane, number: int, chosen: Lane, otherwise: Lane) -> Lane:
        if index.value is not None:
            return chosen if index.value == number else otherwise
        return self._b.select(self._b.test("IEqual", index, number), chosen, otherwise)

    def _to_index(self, x: Lane) -> Lane:
        b = self._b
        index = b.resize(x, self._index)
        if x.element.bits > self._index.bits:
            limit = b.hidden(b.like(x, 1 << self._index.bits))  # As `hidden_operands` would.
            return b.select(b.test("UGreaterThanEqual", x, limit), -1, index)
        return b.select(b.test("SLessThan", x, 0), -1, index) if x.element.is_signed else index

    def _position(self, kind: type[Op], axis: int | None) -> Lane:
        b = self._b
        if kind is ops.UnitPos:
            (unit,), (x, y, z) = b.built_in(BuiltIn.LocalInvocationIndex), self._kernel.cube_dim
            if axis is None:
                return unit
            below, side = (1, x, x * y)[axis], (x, y, z)[axis]
            unit = b.on("UDiv", unit, below) if below > 1 else unit
            return b.on("UMod", unit, side) if below * side < x * y * z else unit
        assert axis is not None
        if kind is ops.CubeCount:
            return b.built_in(BuiltIn.NumWorkgroups)[axis] if axis else self._pushed.count_x
        position = b.built_in(BuiltIn.WorkgroupId)[axis]
        return position if axis else b.on("IAdd", position, self._pushed.first_x)

    def _return(self) -> None:
        if self._fault and self._b.label:
            positions = [
                *(self._position(ops.CubePos, axis) for axis in range(3)),
                self._position(ops.UnitPos, None),
            ]
            self._fault.report(self._fault_buffer, self._tag, positions)
        self._b.end("Return")

    def _control(self, op: ops.Control) -> None:
        b = self._b
        match op:
            case ops.Return():
                self._return()
            case ops.Jump():
                b.end("Branch", self._loops[-1][isinstance(op, ops.Break)])
            case ops.If():
                then, otherwise = (partial(self._write_block, block) for block in op.blocks)
                b.branch(self._scalar(op.args[0]), then, None if op.otherwise.is_empty else otherwise)
            case ops.Switch():
                self._switch(op)
            case _:
                assert isinstance(op, ops.Loop), f"{op.opcode} is not legal here"
                header, body, onward, merge = (self._module.id() for _ in range(4))
                b.end("Branch", header)
                b.begin(header)
                b.construct("LoopMerge", merge, onward)
                b.end("Branch", body)
                b.begin(body)
                self._loops.append((onward, merge))
                self._write_block(op.body)
                self._loops.pop()
                b.end("Branch", onward)
                b.begin(onward)
                b.end("Branch", header)
                b.begin(merge)

    def _switch(self, op: ops.Switch) -> None:
        b, selector, cases = self._b, self._scalar(op.args[0]), list(op.cases())
        if len(op.args) > _MOST_LABELS or any(map(involves_plane, op.all_ops())):
            # Units with different labels of one case need not run it together, but those of an `if` do.
            arm = b.literal(t.U32, len(cases))
            for number, (labels, _) in enumerate(cases):
                for label in labels:
                    arm = b.select(b.test("IEqual", selector, self._scalar(label)), number, arm)
            for number, block in enumerate(op.blocks):
                b.branch(b.test("IEqual", arm, number), partial(self._write_block, block), None)
            return
        starts, merge = [self._module.id() for _ in op.blocks], self._module.id()
        unsigned, targets = t.UNSIGNED[selector.element.bits], list[Word]()
        for (labels, _), start in zip(cases, starts, strict=False):
            for label in labels:
                targets += [Bits(unsigned, label.value % (1 << unsigned.bits)), start]
        b.construct("SelectionMerge", merge)
        b.end("Switch", selector.id, starts[-1], *targets)
        for start, block in zip(starts, op.blocks, strict=True):
            b.begin(start)
            self._write_block(block)
            b.end("Branch", merge)
        b.begin(merge)
