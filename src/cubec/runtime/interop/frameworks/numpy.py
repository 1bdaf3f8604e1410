"""NumPy's arrays, which a device that reads the host's memory takes as they are."""

from operator import attrgetter
from typing import Any

import numpy as np

from cubec.runtime.addresses import DATA_FIELD, SKEW_MASK, word_at
from cubec.runtime.interop.adapter import Adapter, ArrayAllocator, ArrayExpressions


class NumPyAdapter(Adapter):
    on_host = ArrayExpressions(
        "@.dtype is dtype#",
        f"word_at(id(@) + {DATA_FIELD}).value",
        "@.flags.c_contiguous",
        writable="@.flags.writeable",
    )
    tuning_key = attrgetter("dtype", "shape", "strides")

    def owns(self, kind: type) -> bool:
        return issubclass(kind, np.ndarray)

    @staticmethod
    def signature(a: Any) -> tuple[tuple[Any, ...], int]:
        address = word_at(id(a) + DATA_FIELD).value
        return (a.shape, a.strides, type(a), a.dtype, a.flags.writeable, address & SKEW_MASK), address

    @staticmethod
    def allocator(index: int | None) -> ArrayAllocator:
        return lambda shape, strides, dtype: np.empty(shape, dtype)


ADAPTER = NumPyAdapter()
