"""CuPy's arrays and streams."""

import sys
from collections.abc import Callable
from typing import Any

from cubec.runtime.addresses import SKEW_MASK
from cubec.runtime.interop.adapter import Adapter, ArrayAllocator, ArrayExpressions


class CuPyAdapter(Adapter):
    packages = ("cupy",)
    on_cuda = ArrayExpressions(
        "@.dtype == dtype# and @.data.device_id == index",
        "@.data.ptr",
        "@._c_contiguous",
        lacks_memory="not address#",
    )
    signature = "@.shape, @.strides, @.data.device_id, @.dtype"

    def as_words(self, array: Any, word: Any, has_own_axis: bool) -> Any:
        return (array[..., None] if has_own_axis else array).view(word)

    def current_stream(self, index: int) -> object:
        return sys.modules["cupy"].cuda.get_current_stream(index)

    def stream_handle(self, index: int) -> Callable[[], int]:
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda: current(index).ptr

    @staticmethod
    def tuning_key(a: Any) -> tuple[Any, ...]:
        return a.dtype, a.shape, a.strides, a.data.device_id, a.data.ptr & SKEW_MASK

    @staticmethod
    def allocator(index: int | None) -> ArrayAllocator:
        cupy = sys.modules["cupy"]

        def new(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
            with cupy.cuda.Device(index):
                return cupy.empty(shape, dtype)

        return new

    def adopt(self, array: Any) -> Any:
        return sys.modules["cupy"].from_dlpack(array)


ADAPTER = CuPyAdapter()
