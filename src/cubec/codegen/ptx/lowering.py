"""Lowers a kernel to one CUDA thread."""

from collections.abc import Sequence
from dataclasses import replace

from cubec import types as t
from cubec.codegen.manifest import slots_of
from cubec.codegen.mlir.builder import const
from cubec.codegen.mlir.lowering import Lowering
from cubec.codegen.mlir.memory import AccessLowering
from cubec.codegen.mlir.model import F32, I8, I32, I64, PTR, MlirModule, Ty, V
from cubec.codegen.mlir.values import stored_type
from cubec.codegen.ptx.asynchronous import AsyncLowering
from cubec.codegen.ptx.faults import PendingFault
from cubec.codegen.ptx.inline import lower_inline_ptx
from cubec.codegen.ptx.instructions import Isa
from cubec.codegen.ptx.mma import ProductLowering
from cubec.codegen.ptx.pairs import PairLowering, halves_of_product, is_fp8_cast, mask_of_float
from cubec.codegen.ptx.prologue import prologue_of, starts_early
from cubec.codegen.ptx.promises import VECTOR_BYTES, has_constant_offsets, suits_vectors, unaliased
from cubec.ir import ops
from cubec.ir.core import Block, Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.arrays import (
    ARRAY_ALIGNMENT,
    allocations,
    lay_out,
    needed_alignment,
    with_its_parts,
)
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.overflow import Overflow
from cubec.passes.analysis.parameters import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, ParameterSlot
from cubec.passes.lowering.flatten_jumps import PlaneControl

MAX_STATIC_SHARED = 48 << 10

_APPROXIMATIONS: dict[type[Op], str] = {
    ops.Exp2: "ex2.approx.ftz",
    ops.Log2: "lg2.approx.ftz.f",
    ops.Sin: "sin.approx.ftz.f",
    ops.Cos: "cos.approx.ftz.f",
    ops.Sqrt: "sqrt.approx.ftz.f",
    ops.Rsqrt: "rsqrt.approx.ftz.f",
    ops.Recip: "rcp.approx.ftz.f",
    ops.Div: "div.full.ftz",
}
"""The NVVM intrinsic for each f32 op that says `approx`."""

_GLOBAL, _SHARED = 1, 3
_WARP = 32
_REGISTERS: dict[type[Op], str] = {ops.UnitPos: "tid", ops.CubePos: "ctaid", ops.CubeCount: "nctaid"}
_SHUFFLES: dict[type[Op], tuple[str, str | None]] = {
    ops.PlaneShuffle: ("idx", None),
    ops.PlaneShuffleXor: ("bfly", "xori"),
    ops.PlaneShuffleUp: ("up", "subi"),
    ops.PlaneShuffleDown: ("down", "addi"),
}


class _PtxAccesses(AccessLowering):
    scope = "device"

    def atomic(self, op: ops.Access, address: V, inputs: Sequence[V], ty: Ty) -> V | None:
        # LLVM makes a loop of these: it keeps subnormals in a float add, and widens a 16-bit swap to a word.
        element = t.element_of(op.item)
        if isinstance(op, ops.AtomicAdd) and element.is_float:
            action = f"add{'.noftz' * (ty.bits == 16)}.{element}"
        elif isinstance(op, ops.AtomicCas) and ty.bits == 16:
            action = "cas.b16"
        else:
            return super().atomic(op, address, inputs, ty)
        register = {16: "h", 32: "f", 64: "d"}[ty.bits]
        space = "shared" if address.ty.bits == _SHARED else "global"
        operands = "".join(f", ${number}" for number in range(2, 2 + len(inputs)))
        return self.b.op(
            "llvm.inline_asm",
            ty,
            address,
            *inputs,
            text=f"atom.relaxed.gpu.{space}.{action} $0, [$1]{operands};",
            constraints=",".join([f"={register}", "l", *register * len(inputs), "~{memory}"]),
        )


class PtxLowering(Lowering):
    """Follows the warp's active lanes with a ballot at each branch that splits it around a plane op.

    `activemask` would not do: it gives the lanes that happen to run together, not those that control
    has brought here.
    """

    # Constant banks hold 64 KiB for a whole module, and serialise loads that differ between lanes.
    constant_space = _GLOBAL
    peels_subscripts = False  # The assembler makes these addresses in 32 bits.

    def __init__(self, module: MlirModule, kernel: Kernel, symbol: str, launch: Launch, isa: Isa) -> None:
        super().__init__(module, kernel, symbol, launch)
        self.overflow = Overflow(kernel, launch)
        self.accesses = _PtxAccesses(self.computing)
        self.planes = PlaneControl(kernel)
        self.following = bool(self.planes.tracked)
        self.products, self.copies = ProductLowering(self, isa), AsyncLowering(self, isa)
        self._pairs = PairLowering(self, isa)
        arrays = allocations(kernel, t.Space.SHARED)
        self.shared_offsets, shared_bytes = lay_out(arrays, kernel.index_bits)
        self.shared_alignment = max(
            (needed_alignment(alloc.result) for alloc in arrays), default=ARRAY_ALIGNMENT
        )
        # The assembler lays static arrays out itself, and its padding might not be ours.
        is_static = shared_bytes <= MAX_STATIC_SHARED and self.shared_alignment == ARRAY_ALIGNMENT
        self.dynamic_shared_bytes = 0 if is_static else shared_bytes

    def run(self) -> None:
        b, kernel = self.b, self.kernel
        b.function.is_gpu_kernel = True
        b.function.attributes["nvvm.reqntid"] = ",".join(map(str, kernel.cube_dim))
        if kernel.settings.cluster_dim:
            b.function.attributes["nvvm.cluster_dim"] = ",".join(map(str, kernel.cluster_dim))
        all_ops = kernel.body.all_ops()
        if any(isinstance(op, ops.Reallocation) for op in all_ops):
            b.function.attributes["nvvm.maxnreg"] = str(ops.registers_at_start(kernel.units, all_ops))
        elif most := kernel.settings.max_registers:
            # `.maxnreg` replaces the limit that `.reqntid` implies, and above that no launch would fit.
            b.function.attributes["nvvm.maxnreg"] = str(min(int(most), ops.registers_that_fit(kernel.units)))
        self.bind_parameters(slots_of(kernel)[0], self._parameter)
        self._make_promises()
        self.bind_views()
        if self.dynamic_shared_bytes:
            self.dynamic_shared = self.add_global(_SHARED, 0, alignment=self.shared_alignment)
        if self.following:
            self.active = b.slot(self._present_lanes(), "active")
        self._fault = PendingFault(self) if self.checks else None
        prologue = self._start_early() if starts_early(kernel) else []
        for op in kernel.body.statements()[len(prologue) :]:
            self.statement(op)
        self._return()
        if self._fault:
            self._fault.write_report(
                lambda: [*(self._register(f"ctaid.{axis}") for axis in "xyz"), self._unit()]
            )
        self.module.functions.append(b.finish())

    def _return(self) -> None:
        if self._fault:
            self._fault.leave()
        self.b.return_()

    def fault_unless(self, op: ops.FaultUnless) -> None:
        assert self._fault
        self._fault.add(op)

    def block(self, block: Block) -> None:
        super().block(block)
        if self._fault:
            self._fault.settle()

    def _start_early(self) -> list[Op]:
        """Gives the statements that it has lowered."""
        prologue = prologue_of(self.kernel)
        with self.b.if_(self.b.compare("eq", self._register("tid.x"), 0)):
            given = [self.operand(param) for param in self.kernel.params if isinstance(param.ty, t.TensorMap)]
            for described in (*given, *self.derived_maps.values()):
                self.copies.write(80, "prefetch.tensormap [$0];", [described])
        for op in prologue:
            if isinstance(op, ops.SyncCluster):
                self.copies.write(80, "barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
            else:
                self.statement(op)
        self.copies.write(80, "griddepcontrol.launch_dependents; griddepcontrol.wait;")
        return prologue

    def _parameter(self, slot: ParameterSlot, name: str) -> V:
        if slot.element is not None:
            return self.b.param(stored_type(self.type_of(slot.element)), name)
        if slot.is_map:
            described = self.b.param(PTR, name)
            self.b.function.by_value[described] = TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT
            return described
        return self.b.param(Ty("ptr", _GLOBAL), name)

    def _make_promises(self) -> None:
        b, kernel = self.b, self.kernel
        # The launch before an early start may still be writing.
        for param in () if starts_early(kernel) else unaliased(kernel, self.launch):
            b.function.noalias.append(self.memories[param].pointer)
        for param, memory in list(self.memories.items()):
            is_wanted = memory.has_rows and suits_vectors(param, kernel.index_bits)
            if is_wanted and self.launch.is_aligned(param, VECTOR_BYTES):
                b.function.aligned[memory.pointer] = VECTOR_BYTES
                # The mask changes nothing, but shows that each row is aligned.
                strides = [
                    b.arith("andi", each, -(VECTOR_BYTES // memory.item_bytes))
                    for each in memory.strides[:-1]
                ]
                self.memories[param] = replace(memory, strides=[*strides, *memory.strides[-1:]])

    def wants_short(self, param: Value) -> bool:
        return any(
            map(has_constant_offsets, with_its_parts(param) if isinstance(param.ty, t.Tensor) else [param])
        )

    def is_short_loop(self, loop: ops.For) -> bool:
        return loop not in self.overflow.long_loops

    def _register(self, name: str) -> V:
        return self.b.intrinsic(f"nvvm.read.ptx.sreg.{name}", I32)

    def _unit(self) -> V:
        b, (width, height, _) = self.b, self.kernel.cube_dim
        x, y, z = (self._register(f"tid.{axis}") for axis in "xyz")
        return b.arith("addi", b.arith("muli", b.arith("addi", b.arith("muli", z, height), y), width), x)

    def _present_lanes(self) -> V:
        b, spare = self.b, self.kernel.units % _WARP
        if not spare:
            return const(-1, I32)
        is_last = b.compare("uge", self._unit(), self.kernel.units - spare)
        return b.select(is_last, const((1 << spare) - 1, I32), -1)

    def special(self, op: Op) -> None:
        b = self.b
        match op:
            case ops.Topology():
                name = "laneid" if op.axis is None else f"{_REGISTERS[op.flat]}.{'xyz'[op.axis]}"
                position = self.assume_interval(self._register(name), (op.flat, op.axis))
                self.define(op.result, b.resize(position, self.index))
            case ops.Alloc():
                self.bind_array(op, self._allocate(op))
            case ops.Return():
                self._return()
            case ops.Mma() | ops.BlockAccess() | ops.WgmmaTile() | ops.WarpgroupOp():
                self.products.lower(op)
            case ops.IntrinsicOp() | ops.SyncCluster():
                self.copies.lower(op)
            case ops.SyncCube():
                # The aligned form needs whole warps to arrive together.
                some_return = any(
                    isinstance(jump, ops.Return) for jump in self.planes.uniformity.divergent_jumps
                )
                name = "llvm.nvvm.barrier.cta.sync" + ".aligned" * (not some_return) + ".all"
                b.do("llvm.call_intrinsic", const(0, I32), callee=name)
            case ops.SyncPlane():
                b.do("llvm.call_intrinsic", self.active.get(), callee="llvm.nvvm.bar.warp.sync")
            case ops.PlaneBallot():
                self.define(op.result, b.resize(self._ballot(self.operand(op.args[0])), I64))
            case ops.PlaneUniform():
                # A shuffle shows the assembler that the value may live in a register of the whole warp.
                active, value, last = self.active.get(), self.operand(op.args[0]), const(_WARP - 1, I32)
                lowest = b.op("math.cttz", I32, active)
                self.define(
                    op.result, b.intrinsic("nvvm.shfl.sync.idx.i32", I32, active, value, lowest, last)
                )
            case _:
                self.define(op.result, self._shuffle(op, *map(self.operand, op.args)))

    def access(self, op: ops.Access) -> None:
        if op in self.overflow.stepping:
            return self._stepping_access(op)
        if op.memory not in self.products.accumulators:
            return super().access(op)
        subscripts, inputs = ([self.operand(arg) for arg in args] for args in (op.subscripts, op.values))
        pinned = [self.products.pin(value) for value in inputs]
        if result := self.accesses.lower(op, self.memories[op.memory], subscripts, pinned):
            self.define(op.result, self.products.pin(result))
        return None

    def _stepping_access(self, op: ops.Access) -> None:
        """With its address in 64 bits throughout, LLVM adds to a pointer in each iteration."""
        b, memory = self.b, self.memories[op.memory]
        address = memory.pointer
        for subscript, stride in zip(op.subscripts, memory.strides or [const(1, I64)], strict=True):
            position = b.arith(
                "muli", self._widened(subscript, self.overflow.stepping[op]), b.resize(stride, I64)
            )
            address = b.offset(address, position, memory.item_bytes)
        if result := self.accesses.at(op, address, [self.operand(value) for value in op.values]):
            self.define(op.result, result)

    def _widened(self, value: Value, exact: frozenset[Op]) -> V:
        op = defining_op(value)
        if op not in exact:
            return self.b.resize(self.operand(value), I64)
        first, *others = (self._widened(arg, exact) for arg in op.args)
        return self.b.arith(f"{op.opcode}i", first, *others) if others else first

    def compute(self, op: Op) -> None:
        if isinstance(op, ops.InlinePtx):
            ty = self.type_of(op.result.ty) if op.outputs else None
            if result := lower_inline_ptx(self.b, op, [self.operand(arg) for arg in op.args], ty):
                self.define(op.result, result)
        elif is_fp8_cast(op):
            self._pairs.cast(op)
        elif halves_of_product(op):
            self._pairs.multiply(op)
        elif mask := mask_of_float(op):
            self._pairs.mask_and_flip(op, mask)
        elif op.detail == ops.APPROXIMATE and t.element_of(op.result.ty) is t.F32:
            name, lanes = f"nvvm.{_APPROXIMATIONS[type(op)]}", []
            for lane in range(t.lanes_of(op.result.ty)):
                args = [self.b.shuffle(self.operand(arg), [lane]) for arg in op.args]
                lanes.append(self.b.intrinsic(name, F32, *args))
            self.define(op.result, self.b.concatenate(lanes))
        else:
            super().compute(op)

    def _allocate(self, op: ops.Alloc) -> V:
        size = int(t.size_of(op.container, self.kernel.index_bits))
        if op.container.space is t.Space.LOCAL:
            return self.b.alloca(I8, max(size, 16), op.result.name)
        if self.dynamic_shared_bytes:
            return self.b.offset(self.dynamic_shared, self.shared_offsets[op.result])
        return self.add_global(_SHARED, size)

    def _ballot(self, condition: V) -> V:
        active = self.active.get()
        if condition.constant is not None:
            return active if condition.constant else const(0, I32)
        return self.b.arith("andi", self.b.intrinsic("nvvm.vote.ballot.sync", I32, active, condition), active)

    def _shuffle(self, op: Op, value: V, operand: V) -> V:
        b, active = self.b, self.active.get()
        mode, locate = _SHUFFLES[type(op)]
        narrow = b.resize(operand, I32)
        limit = const(0 if mode == "up" else _WARP - 1, I32)
        moved = b.intrinsic(f"nvvm.shfl.sync.{mode}.i32", I32, active, value, narrow, limit)
        source = b.arith(locate, self._register("laneid"), narrow) if locate else narrow
        bit = b.arith("andi", b.arith("shrui", active, b.arith("andi", source, _WARP - 1)), 1)
        # In a whole warp the hardware itself keeps the value of a lane whose source is past either end.
        present = b.arith("ori", b.compare("eq", active, -1), b.compare("ne", bit, 0))
        return b.select(b.arith("andi", present, b.compare("ult", operand, _WARP)), moved, value)

    def control(self, op: ops.Control) -> None:
        if self._fault:
            self._fault.settle()
        if not self.following or isinstance(op, ops.Jump):
            return super().control(op)
        tracked, leaves = op in self.planes.tracked, bool(self.planes.jumps_out_of(op))
        if not tracked and not leaves:
            self.following = False
            super().control(op)
            self.following = True
        elif not self.planes.diverges(op):
            super().control(op)
        elif isinstance(op, ops.Repetition):
            before = self.active.get()
            self.repeat(op, [self.operand(arg) for arg in op.args], self.block, self._narrow_to)
            self.active.set(before)
        else:
            self._divergent_choice(op)
        return None

    def _narrow_to(self, condition: V) -> V:
        self.active.set(self._ballot(condition))
        return condition

    def _divergent_choice(self, op: Op) -> None:
        b, selector = self.b, self.operand(op.args[0])
        staying = rest = self.active.get()
        lanes = {}
        for block, condition in zip(op.blocks, self.conditions(op, selector), strict=False):
            lanes[block] = self._ballot(condition)
            rest = b.arith("xori", rest, lanes[block])
        lanes[op.blocks[-1]] = rest
        for block in op.blocks:
            if isinstance(block.last, ops.Jump):
                staying = b.arith("xori", staying, lanes[block])

        def run(arm: Block) -> None:
            self.active.set(lanes[arm])
            self.block(arm)

        self.choose(op, selector, run)
        self.active.set(staying)
