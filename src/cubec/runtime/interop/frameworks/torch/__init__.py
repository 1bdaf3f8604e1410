"""PyTorch's tensors, streams and generators. `autograd` and `tracing` import PyTorch, so they load late."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from importlib import import_module
from operator import index as as_integer
from typing import Any

from cubec.runtime.addresses import SKEW_MASK
from cubec.runtime.interop.adapter import Adapter, ArrayAllocator, ArrayExpressions, Autograd
from cubec.runtime.interop.frameworks.torch.dynamo import skip_in_dynamo, trace_instead
from cubec.runtime.memory import DeviceMemory

_MAX_SNAPSHOT_BYTES = 1 << 16

_in_graphs: dict[int, Any] = {}
"""Nothing tells when a CUDA graph has gone."""

_ON_HOST = ArrayExpressions(
    "@.dtype is dtype# and @.is_cpu and not @.is_neg()",
    "@.data_ptr()",
    "@.is_contiguous()",
    "@.numel()",
    layout="layout_in_elements#(shape := @.shape, strides := @.stride())",
    # A view of a storage that was freed has its offset for an address.
    lacks_memory="address# <= (offset := @.storage_offset() * itemsize#)",
    storage="@.untyped_storage().nbytes() - offset",
)


class TorchAdapter(Adapter):
    packages = ("torch",)
    has_autograd = True
    on_host = _ON_HOST
    on_cuda = _ON_HOST._replace(
        fits="@.dtype is dtype# and @.is_cuda and @.get_device() == index and not @.is_neg()"
    )
    signature = "@.shape, @.stride(), @.device, @.dtype, @.is_neg()"

    def check_concrete(self, array: Any) -> None:
        self._tracing.check_real(array)

    @contextmanager
    def exporting(self, array: Any) -> Iterator[Any]:
        # PyTorch exports only from its current device, and no tensor that requires grad.
        with sys.modules["torch"].cuda.device(array.device) if array.is_cuda else nullcontext():
            yield array.detach()

    def as_words(self, array: Any, word: Any, has_own_axis: bool) -> Any:
        parts = sys.modules["torch"].view_as_real(array)  # It shares the tensor's place in autograd.
        return parts if has_own_axis else parts.flatten(-2)

    def dtype_name(self, value: object) -> str | None:
        return str(value).removeprefix("torch.") if type(value) is sys.modules["torch"].dtype else None

    def note_export(self, memory: DeviceMemory, address: int) -> None:
        if sys.modules.get("torch"):
            from cubec.runtime.interop.frameworks.torch.autograd import note_export

            note_export(memory, address)

    def current_stream(self, index: int) -> object:
        return sys.modules["torch"].cuda.current_stream(index)

    def stream_handle(self, index: int) -> Callable[[], int]:
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, index)

    def lacks_memory(self, array: Any) -> bool:
        return bool(self._tracing.lacks_storage(array) or (array.numel() and not array.data_ptr()))

    @staticmethod
    def tuning_key(a: Any) -> tuple[Any, ...] | None:
        try:
            return a.dtype, a.shape, a.stride(), a.device, as_integer(a.data_ptr()) & SKEW_MASK
        except (RuntimeError, TypeError):  # What a tracer passes has no address, or a symbol for one.
            return None

    @staticmethod
    def allocator(index: int | None) -> ArrayAllocator:
        """Inductor's own entries to the allocators skip the dispatcher, and take half the time."""
        torch = sys.modules["torch"]
        guards = torch._C._dynamo.guards
        if index is None:
            return guards._empty_strided_cpu  # type: ignore[no-any-return]
        if torch.cuda.device_count() == 1:
            return guards._empty_strided_cuda  # type: ignore[no-any-return]
        current, on_current = torch._C._cuda_getDevice, guards._empty_strided_cuda

        def new(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
            if current() == index:
                return on_current(shape, strides, dtype)
            with torch.cuda.device(index):
                return on_current(shape, strides, dtype)

        return new

    def own_dtype(self, dtype: Any) -> Any:
        if (own := getattr(sys.modules["torch"], dtype.name, None)) is None:
            raise BufferError(f"PyTorch has no dtype {dtype}; pass a cubec array as 'out'")
        return own

    def keep_for_graph(self, array: Any) -> None:
        if array.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing():
            _in_graphs[id(array)] = array

    def adopt(self, array: Any) -> Any:
        return sys.modules["torch"].from_dlpack(array)

    @cached_property
    def autograd(self) -> Autograd:
        import cubec.runtime.interop.frameworks.torch.autograd as module

        return module

    def takes_over(self, array: Any) -> str | None:
        return "cubec.torch.library" if self._tracing.has_listeners(array) else None

    @cached_property
    def _tracing(self) -> Any:
        import cubec.runtime.interop.frameworks.torch.tracing as module

        return module

    def note_operation(self, function: Callable[..., Any]) -> None:
        trace_instead(function, import_module("cubec.torch.dynamo").traced_call)

    def note_entry_point(self, function: Callable[..., Any]) -> None:
        skip_in_dynamo(function)

    def is_immutable(self, value: object) -> bool:
        torch = sys.modules["torch"]
        return type(value) in (torch.device, torch.dtype, torch.finfo, torch.iinfo)

    def snapshot(self, value: Any, of_part: Callable[[object], object]) -> object:
        """`_version` misses a write through `.data` or NumPy. Of a large tensor, a kernel may read little."""
        torch = sys.modules["torch"]
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            return None
        if not (value.is_cpu and value.layout is torch.strided) or value.is_nested or vars(value):
            return None
        if value.nbytes > _MAX_SNAPSHOT_BYTES or not value.is_contiguous() or value.is_quantized:
            return None
        gradient = of_part(value.grad if value.is_leaf or value.retains_grad else None)
        if gradient is None or not value.data_ptr():
            return None
        content = ctypes.string_at(value.data_ptr(), value.nbytes)
        return value.shape, value.dtype, value.requires_grad, content, gradient

    def version(self, value: Any) -> object:
        is_counted = isinstance(value, sys.modules["torch"].Tensor) and not value.is_inference()
        return value._version if is_counted else None

    def generator_state(self, value: Any) -> object:
        is_generator = issubclass(type(value), sys.modules["torch"].Generator)
        return value.get_state().numpy().tobytes() if is_generator else None

    def default_generator(self) -> object:
        return getattr(sys.modules.get("torch"), "default_generator", None)


ADAPTER = TorchAdapter()
