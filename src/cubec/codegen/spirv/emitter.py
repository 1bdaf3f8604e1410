"""The SPIR-V emitter: what it takes, and the module that it makes of the kernels."""

from cubec import types as t
from cubec.artifact import Manifest
from cubec.codegen.emitter import Described, Dump, Emitter
from cubec.codegen.spirv.function import EntryPoint, feature_needed
from cubec.codegen.spirv.limits import PastSpirvLimit
from cubec.codegen.spirv.module import SpirvModule
from cubec.codegen.structured import converts_half, is_approximate
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.ir.ops.generic import Lanewise
from cubec.passes.context import Context
from cubec.passes.lowering.legality import WIDE_FLOATS, is_basic


class SpirvEmitter(Emitter):
    def is_legal(self, op: Op, kernel: Kernel) -> bool:
        features = self.options.properties.features.vulkan
        if feature := feature_needed(op):
            return feature in features
        if isinstance(op, ops.Min | ops.Max) and t.element_of(op.subject) in WIDE_FLOATS:
            return True
        if isinstance(op, ops.AtomicAdd) and f"atomic_add_{op.item}" in features:
            return op.container.space is t.Space.GLOBAL
        if converts_half(op):
            return "float16" in features
        is_native = type(op) is ops.UnitPos or (isinstance(op, Lanewise) and is_approximate(op))
        return is_native or is_basic(op, kernel)

    def emit(self, kernels: Described, manifest: Manifest, context: Context, dump: Dump) -> str | bytes:
        module = SpirvModule()
        for kernel, entry in kernels:
            try:
                EntryPoint(module, kernel, self.options, context.launch).write(entry)
            except PastSpirvLimit as error:
                raise CompileError.at(kernel.loc, error.message, error.remedy) from None
        manifest["requires"] = sorted(module.requires)
        if module.matrix_products:
            manifest["cooperative_matrices"] = sorted(module.matrix_products)
        dump("code", module.text)
        return module.text() if self.options.format == "spvasm" else module.binary()
