"""What kernels in Python use: types, memory, and the IR's ops. docs/python.md is the guide."""

# ruff: noqa: F401
import inspect as _inspect

from cubec import types as _types
from cubec.lang.blocks.activations import gelu, gelu_tanh, relu, sigmoid, silu
from cubec.lang.blocks.collectives import (
    cube_exclusive_sum,
    cube_inclusive_sum,
    cube_max,
    cube_min,
    cube_reduce,
    cube_scan,
    cube_sum,
    plane_maximum,
    plane_minimum,
    plane_reduce,
)
from cubec.lang.blocks.random import RandomState, philox, random_bits, random_normal, random_uniform
from cubec.lang.numerics.functions import (
    cbrt,
    erfc,
    frexp,
    gamma,
    ldexp,
    lgamma,
    log10,
    modf,
    nextafter,
    remainder,
)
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

_TYPES = {name: _ValueType(element) for name, element in _types.ELEMENTS.items() if name != "bool"}
_TYPES["e2m1x2"] = _ValueType(_types.E2M1X2)
globals().update(_TYPES | _OPS)
for _op in _OPS.values():
    _op.__module__ = __name__  # So that a pickle finds it by name.

# Importing a submodule binds its name here too.
__all__ = [name for name, value in globals().items() if name[0] != "_" and not _inspect.ismodule(value)]
