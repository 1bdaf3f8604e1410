"""What kernels in Python use: types, memory, and the IR's ops. docs/python.md is the guide."""

# ruff: noqa: F401
import inspect as _inspect

from cubec import types as _types
from cubec.lang.values.annotations import (
    Aligned,
    Atomic,
    Buffer,
    Comptime,
    Contiguous,
    MutBuffer,
    MutTensor,
    MutTensorMap,
    NoAlias,
    Swizzled,
    Tensor,
    TensorMap,
    Vec,
)
from cubec.lang.values.annotations import ValueType as _ValueType
from cubec.lang.values.complex_numbers import complex64, complex128
from cubec.lang.values.expr import select
from cubec.lang.values.intrinsics import OPS as _OPS
from cubec.lang.values.intrinsics import bitcast, device, inline_ptx, rint, unroll
from cubec.lang.values.matrices import ldmatrix, matrix, mma_position, stmatrix, wgmma_tile
from cubec.lang.values.memory import barriers, constant, local, shared
from cubec.lang.values.vectors import cross
from cubec.support.lazy import lazy_exports as _lazy_exports

_TYPES = {name: _ValueType(element) for name, element in _types.ELEMENTS.items() if name != "bool"}
_TYPES["e2m1x2"] = _ValueType(_types.E2M1X2)
globals().update(_TYPES | _OPS)
for _op in _OPS.values():
    _op.__module__ = __name__  # So that a pickle finds it by name.

# Importing a submodule binds its name here too.
__all__ = [name for name, value in globals().items() if name[0] != "_" and not _inspect.ismodule(value)]

# The stub's other imports, the building blocks and the math that is no op, are loaded on first use.
__getattr__, _, _IN_STUB = _lazy_exports(__name__)
__all__ += [name for name in _IN_STUB if name not in __all__]


def __dir__() -> list[str]:
    return __all__
