"""What to do about an op that has no translation."""

from cubec.ir.core import TypingError
from cubec.ir.mlir_opt import mlir_opt

_PASSES = {
    "affine": ["--lower-affine"],
    "linalg": ["--convert-linalg-to-loops", "--lower-affine"],
    "scf.forall": ["--scf-forall-to-for"],
}
_WORKGROUP = "declare each array in the gpu.func's workgroup(…) list, with a static size"
_ADVICE = {
    "gpu.dynamic_shared_memory": _WORKGROUP,
    "memref.view": _WORKGROUP,
    "memref.reshape": "use memref.collapse_shape and memref.expand_shape",
    "math.erfc": "subtract math.erf from 1, if a small result need not be accurate",
    "index": "use the arith op, which takes an index too",
    "tensor": "bufferize the program before its kernels are outlined",
}


def unsupported(name: str, file: str) -> TypingError:
    dialect = name.partition(".")[0]
    if passes := _PASSES.get(name) or _PASSES.get(dialect):
        remedy = f"lower it with `{mlir_opt(file, *passes)}`"
    else:
        listed = "write it with the arith, math, scf, memref, vector and gpu ops that docs/mlir.md lists"
        remedy = _ADVICE.get(name) or _ADVICE.get(dialect) or listed
    return TypingError(f"cubec does not read {name}", remedy)
