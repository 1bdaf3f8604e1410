"""The MSL emitter: what it takes, and the file that it makes of a module's kernels."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import jinja2

from cubec import types as t
from cubec.artifact import Manifest
from cubec.codegen.emitter import Described, Dump, Emitter
from cubec.codegen.msl import planes
from cubec.codegen.msl.arithmetic import ON_HALVES
from cubec.codegen.msl.function import KernelPrinter
from cubec.codegen.msl.helpers import helpers_for
from cubec.codegen.msl.names import MslNamer
from cubec.codegen.structured import converts_half, is_approximate
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.ir.ops.generic import Lanewise
from cubec.passes.context import Context
from cubec.passes.lowering.legality import is_basic

LANGUAGE_VERSION = "3.2"
"""The first with fences, and with the pragmas that turn fast math off whatever the host's options are."""


class MslEmitter(Emitter):
    def is_legal(self, op: Op, kernel: Kernel) -> bool:
        return is_basic(op, kernel) or _is_native(op, kernel)

    def emit(self, kernels: Described, manifest: Manifest, context: Context, dump: Dump) -> str:
        namer = MslNamer(entry["symbol"] for _, entry in kernels)
        functions = []
        for kernel, entry in kernels:
            function = KernelPrinter(kernel, entry["symbol"], namer, self.options.line_info)
            if function.params_binding is not None:
                entry["params_binding"] = function.params_binding
            functions.append(function)
        manifest["language_version"] = LANGUAGE_VERSION
        code = _frame().render(
            arch=self.options.properties.arch,
            version=LANGUAGE_VERSION,
            helpers=helpers_for("\n".join(line for each in functions for line in each.arguments + each.body)),
            functions=functions,
        )
        dump("code", lambda: code)
        return code


def _is_native(op: Op, kernel: Kernel) -> bool:
    if isinstance(op, Lanewise):
        return _is_native_arithmetic(op, kernel.settings.fast_math)
    if isinstance(op, ops.Cast):
        return converts_half(op)
    if isinstance(op, ops.PlaneOp):
        return planes.is_native(op, kernel.index_bits)
    if isinstance(op, ops.Topology):
        if op.flat is ops.AbsolutePos:
            return op.axis is not None and kernel.index_bits == 32
        return type(op) in (ops.UnitPos, ops.PlanePos, ops.UnitPosPlane)
    return isinstance(op, ops.AtomicAdd) and op.container.space is t.Space.GLOBAL


def _is_native_arithmetic(op: Lanewise, fast_math: Sequence[str]) -> bool:
    element = t.element_of(op.subject)
    if element is t.F16:
        return type(op) in ON_HALVES or isinstance(op, ops.Comparison)
    if element is t.F32 and isinstance(op, ops.Min | ops.Max):
        # `fmin` and `fmax` may give either zero.
        return "unsigned_zero" in fast_math
    return is_approximate(op)


@cache
def _frame() -> jinja2.Template:
    text = (files(__package__) / "frame.metal.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(text)
