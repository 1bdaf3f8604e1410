"""NumPy's arrays, which a device that reads the host's memory takes as they are."""

from operator import attrgetter

import numpy as np

from cubec.runtime.addresses import DATA_FIELD
from cubec.runtime.interop.adapter import Adapter, ArrayAllocator, ArrayExpressions


class NumPyAdapter(Adapter):
    on_host = ArrayExpressions(
        "@.dtype is dtype#",
        f"word_at(id(@) + {DATA_FIELD}).value",
        "@.flags.c_contiguous",
        writable="@.flags.writeable",
    )
    signature = "@.shape, @.strides, type(@), @.dtype, @.flags.writeable"
    tuning_key = attrgetter("dtype", "shape", "strides")

    def owns(self, kind: type) -> bool:
        return issubclass(kind, np.ndarray)

    @staticmethod
    def allocator(index: int | None) -> ArrayAllocator:
        return lambda shape, strides, dtype: np.empty(shape, dtype)


ADAPTER = NumPyAdapter()
