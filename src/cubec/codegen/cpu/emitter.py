"""MLIR, LLVM IR, assembly and object code for the CPU."""

from cubec import types as t
from cubec.artifact import Manifest
from cubec.codegen.cpu.cube import CubeLowering
from cubec.codegen.cpu.frames import MOST_STACK_BYTES, SPARE_STACK_BYTES, entry_on_own_stack, frame_bound
from cubec.codegen.cpu.layout import GangLayout, gang_layout
from cubec.codegen.cpu.polls import PollPlan, entry_without_polls, plan_polls
from cubec.codegen.cpu.routines import is_long, repeated_functions
from cubec.codegen.emitter import Described, Dump, Emitter
from cubec.codegen.mlir.effort import is_too_large_to_optimise
from cubec.codegen.mlir.model import MlirModule
from cubec.codegen.mlir.text import to_llvm, to_mlir
from cubec.codegen.mlir.workers import assemble, optimise
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.options import CompileOptions
from cubec.passes.analysis.launch import Launch
from cubec.passes.context import Context
from cubec.passes.lowering.legality import WIDE_FLOATS, is_basic
from cubec.passes.pipeline import LEGALIZE
from cubec.target.cpu import cpu_target


class CpuEmitter(Emitter):
    def __init__(self, options: CompileOptions) -> None:
        super().__init__(options)
        self.cpu = cpu_target(options.properties.arch)
        # Without these, LLVM would call helpers that only a C compiler's run-time library has.
        self._converts_f16 = "f16c" in self.cpu.features or "neon" in self.cpu.features
        self._called: dict[Kernel, set[type[Op]]] = {}

    def is_legal(self, op: Op, kernel: Kernel) -> bool:
        match op:
            case ops.UnitPos(axis=None) | ops.PlanePos() | ops.UnitPosPlane() | ops.PlaneUniform():
                return True
            case ops.AbsolutePos(axis=0):
                return True
            case ops.Cast() if self._converts_f16:
                if {t.lane_of(op.args[0].ty), t.lane_of(op.result.ty)} == {t.F16, t.F32}:
                    return True
            case ops.FloorDiv() | ops.Mod() if (
                t.is_integer(op.result.ty) and t.element_of(op.subject).is_signed
            ):
                return True  # Their expansions would hide that a periodic subscript is affine.
            case ops.MathOp() if t.element_of(op.subject) in WIDE_FLOATS and is_long(op):
                if kernel not in self._called:
                    self._called[kernel] = repeated_functions(kernel)
                return type(op) in self._called[kernel]
            case ops.AtomicAdd() if op.item in WIDE_FLOATS:
                return True
        return is_basic(op, kernel)

    def emit(self, kernels: Described, manifest: Manifest, context: Context, dump: Dump) -> str | bytes:
        cpu = self.cpu
        manifest["triple"] = cpu.triple
        manifest["cpu_features"] = list(cpu.features)
        module, level = MlirModule(cpu.triple, self.options.line_info), self.options.opt_level
        for kernel, entry in kernels:
            own = context._replace(remarks=None) if entry.get("tiled") else context
            layout, symbol = gang_layout(kernel, cpu, level), entry["symbol"]
            if polls := plan_polls(kernel, layout.width):
                symbol = entry["polling_symbol"] = f"polling_{symbol}"
            lowering = self._lower(module, kernel, symbol, layout, own, polls)
            entry["scratch_bytes"] = lowering.scratch_bytes
            body = module.functions[-1]
            if (frame := frame_bound(body)) > MOST_STACK_BYTES:
                entry["scratch_bytes"] += SPARE_STACK_BYTES + frame
                module.functions.append(entry_on_own_stack(body, entry["scratch_bytes"]))
            if polls:
                module.functions.append(entry_without_polls(module.functions[-1], entry["symbol"]))
        quick = is_too_large_to_optimise(module, context.remarks)
        dump("lowered", lambda: to_mlir(module))
        if self.options.format == "mlir":
            return to_mlir(module)

        text = to_llvm(module)
        dump("translated", lambda: text)
        with optimise(text, cpu.triple, cpu.cpu, cpu.feature_string, level, quick) as optimised:
            dump("optimised", optimised.text)
            if self.options.format == "llvm":
                return optimised.text()
            code = optimised.assembly() if self.options.format == "asm" else optimised.object_code()
            dump("final", lambda: code if isinstance(code, str) else optimised.assembly())
        return code

    def reassemble(self, optimised: str) -> str:
        cpu = self.cpu
        return assemble(optimised, cpu.triple, cpu.cpu, cpu.feature_string, self.options.opt_level)

    def _lower(
        self,
        module: MlirModule,
        kernel: Kernel,
        symbol: str,
        layout: GangLayout,
        context: Context,
        polls: PollPlan | None = None,
    ) -> CubeLowering:
        def compile_routine(routine: Kernel, name: str) -> None:
            self._called[routine] = set()
            for step in LEGALIZE:
                step.run(routine, context)
            self._lower(
                module,
                routine,
                name,
                GangLayout(routine.units),
                context._replace(remarks=None, launch=Launch()),
            )
            module.functions[-1].is_internal, module.functions[-1].flags = True, ("noinline",)

        lowering = CubeLowering(module, kernel, symbol, self.cpu, layout, context)
        attributes = lowering.b.function.attributes
        attributes |= {"target-cpu": self.cpu.cpu, "target-features": self.cpu.feature_string}
        if self.cpu.vector_bits == 512:
            attributes["prefer-vector-width"] = "512"
        lowering.remarks, lowering.compile_routine = context.remarks, compile_routine
        lowering.run(polls)
        return lowering
