"""Finds the kernels of a module. The host's code around them is not read."""

from collections import Counter

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation

from cubec.diagnostics import CompileError, Diagnostic, Location
from cubec.ir import limits
from cubec.ir.mlir.syntax import ParsedText, mlir_opt
from cubec.ir.mlir.upstream.attributes import Attributes, name_of
from cubec.ir.mlir.upstream.kernels import build_kernel
from cubec.ir.mlir.upstream.scalars import ScalarBuilder
from cubec.ir.mlir.upstream.translation import cube_name, reported_at
from cubec.ir.module import Module

_BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries"
_OUTLINE = (
    "--canonicalize",
    "--gpu-launch-sink-index-computations",
    "--gpu-kernel-outlining",
    "--lower-affine",
)
_MAP = ("--gpu-map-parallel-loops", "--convert-parallel-loops-to-gpu", *_OUTLINE)
_WAYS_TO_A_KERNEL = {
    "gpu.launch": _OUTLINE,
    "scf.parallel": _MAP,
    "linalg.": ("--convert-linalg-to-parallel-loops", *_MAP),
}


def translate(parsed: ParsedText) -> Module:
    """Raises CompileError, with the first error of each kernel."""
    kernels = [op for op in parsed.module.walk() if name_of(op) == "gpu.func" and _is_kernel(op)]
    if not kernels:
        raise _no_kernel(parsed)
    b, errors = ScalarBuilder(), list[Diagnostic]()
    for kernel, name in zip(kernels, _names(parsed, kernels), strict=True):
        try:
            build_kernel(b, parsed, kernel, name)
        except CompileError as error:
            errors += error.diagnostics
    if errors:
        raise CompileError(errors[: limits.MAX_ERRORS])
    return b.module()


def _is_kernel(function: Operation) -> bool:
    return any(name in Attributes(function) for name in ("gpu.kernel", "kernel"))


def _names(parsed: ParsedText, kernels: list[Operation]) -> list[str]:
    """Outlining gives all the kernels of a func one name, and tells them apart by their modules' names."""

    def symbol(op: Operation) -> str:
        with reported_at(parsed.places.get(op, Location(parsed.file)), op):
            return cube_name(Attributes(op).text("sym_name"))

    counts = Counter(map(symbol, kernels))
    return [
        symbol(kernel)
        if counts[symbol(kernel)] == 1
        else f"{symbol(kernel.parent_op() or kernel)}.{symbol(kernel)}"
        for kernel in kernels
    ]


def _no_kernel(parsed: ParsedText) -> CompileError:
    message = "the module has no gpu.func that is a kernel"
    for prefix, passes in _WAYS_TO_A_KERNEL.items():
        for op in parsed.module.walk():
            if name_of(op).startswith(prefix):
                on_tensors = any(isinstance(ty, TensorType) for ty in op.operand_types)
                command = mlir_opt(parsed.file, *[_BUFFERIZE] * on_tensors, *passes)
                remedy = f"make one of this {name_of(op)} with `{command}`"
                return CompileError.at(parsed.places[op], message, remedy)
    remedy = "put the code in a gpu.func that has the attribute gpu.kernel, inside a gpu.module"
    return CompileError.at(Location(parsed.file), message, remedy)
