"""Finds the kernels of a module. The host's code around them is not read."""

from collections import Counter
from collections.abc import Iterator

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation

from cubec.diagnostics import CompileError, Diagnostic, Location
from cubec.ir import limits
from cubec.ir.mlir.syntax import ParsedText
from cubec.ir.mlir.upstream.attributes import Attributes, name_of
from cubec.ir.mlir.upstream.kernels import build_kernel
from cubec.ir.mlir.upstream.scalars import ScalarBuilder
from cubec.ir.mlir.upstream.symbols import SymbolTable
from cubec.ir.mlir.upstream.translation import cube_name, reported_at
from cubec.ir.mlir_opt import mlir_opt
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
    "scf.forall": ("--scf-forall-to-parallel", *_MAP),
    "linalg.": ("--convert-linalg-to-parallel-loops", *_MAP),
    "affine.parallel": ("--lower-affine", *_MAP),
    "affine.for": ("--affine-parallelize", "--lower-affine", *_MAP),
}


def translate(parsed: ParsedText) -> Module:
    """Raises CompileError, with the first error of each kernel."""
    kernels = [op for op in parsed.module.walk() if name_of(op) == "gpu.func" and _is_kernel(op)]
    if not kernels:
        raise _no_kernel(parsed)
    b, errors, tables = ScalarBuilder(), list[Diagnostic](), dict[Block, SymbolTable]()
    for kernel, name in zip(kernels, _names(parsed, kernels), strict=True):
        try:
            build_kernel(b, parsed, tables, kernel, name)
        except CompileError as error:
            errors += error.diagnostics
            if b.is_full or len(errors) >= limits.MAX_ERRORS:
                break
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
                return CompileError.at(parsed.places[op], message, *_remedies(op, passes, parsed.file))
    remedy = "put the code in a gpu.func that has the attribute gpu.kernel, inside a gpu.module"
    return CompileError.at(Location(parsed.file), message, remedy)


def _remedies(op: Operation, passes: tuple[str, ...], file: str) -> Iterator[str]:
    if name_of(op) == "scf.parallel" and _has_varying_bounds(op):
        yield "a block has one size, so tile the loops with the option no-min-max-bounds"
        return
    on_tensors = any(isinstance(ty, TensorType) for ty in op.operand_types)
    yield f"make one of this {name_of(op)} with `{mlir_opt(file, *[_BUFFERIZE] * on_tensors, *passes)}`"
    if passes is not _OUTLINE:
        yield "a loop that is not tiled gives blocks of one thread; docs/mlir.md shows how to tile it"


def _has_varying_bounds(loop: Operation) -> bool:
    """Whether a parallel loop inside it has a bound that it computes. MLIR cannot map that to a grid."""
    return any(
        isinstance(bound.owner, Operation) and bound.owner.operands and loop.is_ancestor(bound.owner)
        for inner in loop.walk()
        if name_of(inner) == "scf.parallel"
        for bound in inner.operands
    )
