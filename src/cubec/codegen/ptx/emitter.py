"""MLIR, LLVM IR and PTX for CUDA, with no toolkit and no GPU, and a cubin with NVIDIA's assembler."""

from cubec import types as t
from cubec.artifact import Artifact, Manifest
from cubec.codegen.emitter import Described, Dump, Emitter
from cubec.codegen.mlir.effort import is_too_large_to_optimise
from cubec.codegen.mlir.model import MlirModule
from cubec.codegen.mlir.text import to_llvm, to_mlir
from cubec.codegen.mlir.workers import assemble, optimise
from cubec.codegen.ptx import ptxas
from cubec.codegen.ptx.instructions import Isa
from cubec.codegen.ptx.lowering import PtxLowering
from cubec.codegen.ptx.pairs import is_fp8_cast
from cubec.codegen.ptx.prologue import starts_early
from cubec.codegen.ptx.workarounds import avoid_assembler_bugs
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.passes.context import Context
from cubec.passes.lowering.legality import WIDE_FLOATS, is_basic

_TRIPLE = "nvptx64-nvidia-cuda"


class PtxEmitter(Emitter):
    def is_legal(self, op: Op, kernel: Kernel) -> bool:
        generation = int(self.options.properties.arch.removeprefix("sm_"))
        halves = (t.F16, t.BF16) if generation >= 80 else (t.F16,)
        if op.detail == ops.APPROXIMATE and t.element_of(op.result.ty) is t.F32:
            return True
        match op:
            case ops.UnitPosPlane():
                return True
            case ops.Add() | ops.Sub() | ops.Mul() | ops.Fma() if t.element_of(op.subject) in halves:
                return True
            case ops.Min() | ops.Max() if t.element_of(op.subject) in WIDE_FLOATS:
                return True
            case ops.Minimum() | ops.Maximum() if t.element_of(op.subject) is t.F32 and generation >= 80:
                return True
            case ops.Cast():
                source, target = t.element_of(op.args[0].ty), t.element_of(op.result.ty)
                if (source is t.F32 and target in halves) or (source, target) == (t.F16, t.F32):
                    return True
                if generation >= 89 and is_fp8_cast(op):
                    return True
            case ops.AtomicAdd() if op.item in (*WIDE_FLOATS, t.F16) or (
                op.item is t.BF16 and generation >= 90
            ):
                return True
            case ops.AtomicSwap() if op.item in (t.F16, t.BF16):
                return False
        return is_basic(op, kernel)

    def emit(self, kernels: Described, manifest: Manifest, context: Context, dump: Dump) -> str | bytes:
        module, isa = MlirModule(_TRIPLE, self.options.line_info), Isa(self.options.properties.arch)
        for kernel, entry in kernels:
            lowering = PtxLowering(module, kernel, entry["symbol"], context.launch, isa)
            lowering.run()
            entry["dynamic_shared_bytes"] = lowering.dynamic_shared_bytes
            if starts_early(kernel):
                entry["starts_early"] = True
        dump("lowered", lambda: to_mlir(module))
        if self.options.format == "mlir":
            return to_mlir(module)

        text = to_llvm(module)
        dump("translated", lambda: text)
        quick = is_too_large_to_optimise(module, context.remarks)
        processor, features = isa.for_llvm()
        with optimise(text, _TRIPLE, processor, features, self.options.opt_level, quick) as optimised:
            dump("optimised", optimised.text)
            if self.options.format == "llvm":
                return f"; For llc -mcpu={processor} -mattr={features}\n{optimised.text()}"
            ptx = avoid_assembler_bugs(isa.declared_in(optimised.assembly()))
        dump("final", lambda: ptx)
        return ptxas.cubin(ptx, self.options.line_info) if self.options.format == "cubin" else ptx

    def reassemble(self, optimised: str) -> str:
        isa = Isa(self.options.properties.arch)
        ptx = assemble(optimised, _TRIPLE, *isa.for_llvm(), self.options.opt_level)
        return avoid_assembler_bugs(isa.declared_in(ptx))

    def resources(self, artifact: Artifact) -> dict[str, list[tuple[str, str]]]:
        return ptxas.resources(artifact)
