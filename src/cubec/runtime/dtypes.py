"""The NumPy dtype that holds each element type of the IR."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec import types as t
from cubec.runtime.errors import BadType, reworded

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_ML_DTYPES: dict[t.Type, str] = {
    t.BF16: "bfloat16",
    t.E4M3: "float8_e4m3fn",
    t.E5M2: "float8_e5m2",
    t.E2M3: "float6_e2m3fn",
    t.E3M2: "float6_e3m2fn",
    t.E2M1: "float4_e2m1fn",
    t.UE8M0: "float8_e8m0fnu",
}
DTYPE_NAMES: dict[t.Type, str] = {
    t.BOOL: "bool",
    **{element: f"int{bits}" for bits, element in t.SIGNED.items()},
    **{element: f"uint{bits}" for bits, element in t.UNSIGNED.items()},
    t.F16: "float16",
    t.F32: "float32",
    t.FLEX32: "float32",
    t.TF32: "float32",
    t.F64: "float64",
    t.E2M1X2: "uint8",
    **_ML_DTYPES,
}
"""`index` is absent: it is `u32` or `u64`, as the kernel says."""

COMPLEX_NAMES = ("complex64", "complex128")

_ELEMENT_DTYPES: dict[np.dtype[Any], np.dtype[Any]] = {}
"""NumPy's own object for each dtype seen so far, which a launch recognises by identity."""


@cache
def named_dtype(name: str) -> np.dtype[Any]:
    """ml_dtypes can take most of a second to import, so it waits until one of its types is wanted."""
    if name in _ML_DTYPES.values():
        import ml_dtypes  # noqa: F401

    return np.dtype(name)


def dtype_of(element: t.Type | str) -> np.dtype[Any]:
    """The dtype of an element or packed type, which may be given by its text."""
    return named_dtype(DTYPE_NAMES[t.parse_type(element) if isinstance(element, str) else element])


def has_gaps(dtype: np.dtype[Any]) -> bool:
    """Whether a record has bytes that belong to none of its fields."""
    fields = [dtype[name] for name in dtype.names or ()]
    return bool(fields) and (
        sum(field.itemsize for field in fields) < dtype.itemsize
        or any(has_gaps(field.base) for field in fields)
    )


def element_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype of an Array: that of an element type, a complex number or a record, in native byte order."""
    try:
        native = (named_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)).newbyteorder("=")
    except (SyntaxError, TypeError, ValueError) as error:
        raise reworded(error, f"take {dtype!r} for a dtype") from None
    if native not in _ELEMENT_DTYPES:
        if native.names is not None:
            if native.hasobject or not native.itemsize:
                held = "Python objects" if native.hasobject else "nothing"
                raise BadType(f"the records of {native} hold {held}; give them fields that are numbers")
            return native
        if native.name not in (*DTYPE_NAMES.values(), *COMPLEX_NAMES):
            raise BadType(f"no element type of a kernel has the dtype {native}")
        _ELEMENT_DTYPES[native] = named_dtype(native.name)
    return _ELEMENT_DTYPES[native]
