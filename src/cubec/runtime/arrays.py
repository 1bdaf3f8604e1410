"""Arrays in a device's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import numpy as np

from cubec.runtime import copies
from cubec.runtime.addresses import ArrayLayout, can_read_tensor, host_address
from cubec.runtime.array_base import ArrayBase
from cubec.runtime.dtypes import element_dtype
from cubec.runtime.errors import BadType, BadValue, reworded
from cubec.runtime.interop import dlpack
from cubec.runtime.interop.registry import ADAPTERS, adapter_for
from cubec.runtime.memory import DeviceMemory

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from cubec.runtime.device import Device

Shape = SupportsIndex | Sequence[SupportsIndex]
Subscript = int | slice | EllipsisType | None

_MOST_AXES = 64
"""NumPy's limit."""


class Array(ArrayBase):
    """An array on one device. A client makes one; subscripts, `reshape`, `transpose` and `view` share it."""

    __slots__ = ()

    @classmethod
    def _new(cls, device: Device, shape: Shape, dtype: DTypeLike) -> Array:
        lengths, element = as_shape(shape), element_dtype(dtype)
        nbytes = math.prod(lengths) * element.itemsize
        if not nbytes:
            try:
                np.empty(lengths, element)  # It refuses lengths too long for a view or a copy.
            except ValueError as error:
                raise reworded(error, f"make an array of shape {lengths}") from None
        memory = device.allocate(nbytes) if nbytes else DeviceMemory(0, device.default_stream)
        return cls(device, memory, ArrayLayout(memory.address, element, lengths, None, True))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> np.ndarray:
        """A copy in host memory. Waits for the device, as `client.sync()` does."""
        self._device.sync()
        copy = np.empty(self.shape, self.dtype)
        self.copy_to(copy)
        return copy

    def copy_from(self, source: Array | np.ndarray, *, stream: object = None) -> None:
        """Fills it from an array of its shape and dtype, on the host or on any device.

        With a stream, the copy may still be reading a pinned source when this returns.
        """
        copies.copy(self, source, stream)

    def copy_to(self, destination: Array | np.ndarray, *, stream: object = None) -> None:
        """The reverse of `copy_from`. With a stream, a pinned destination is whole only after its sync."""
        copies.copy(destination, self, stream)

    # An array of one item as a number. Each of these waits for the device, as `numpy` does.

    def item(self) -> Any:
        """Its only item, as a Python number."""
        if self.size != 1:
            raise BadValue(f"{self!r} has {self.size} items, not one; use its numpy()")
        return self.numpy().item()

    def _number(self, kind: type[Any]) -> Any:
        if self.size != 1 or self.dtype.names or (self.dtype.kind == "c" and kind in (int, float)):
            raise BadType(f"{self!r} is not one {kind.__name__}; use its numpy()")
        return kind(self.item())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise BadType(
                f"an Array of {self.size} items has no truth value; test its numpy(), or use 'is None'"
            )
        return bool(self._number(bool))

    def __int__(self) -> int:
        return int(self._number(int))

    def __float__(self) -> float:
        return float(self._number(float))

    def __complex__(self) -> complex:
        return complex(self._number(complex))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise BadType(f"only an integer Array with no axes is an index, not {self!r}")
        return int(self)

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if self.shape else format(self.item(), spec)

    # Views. NumPy works out their layouts, and never touches the memory.

    def _derive(self, change: Callable[[np.ndarray], np.ndarray]) -> Array:
        try:
            view = change(self._outline())
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            # A debugger that showed NumPy's frames would read the device's addresses on the host.
            raise reworded(error.with_traceback(None), f"make this view of {self!r}") from None
        address = host_address(view) if view.size else 0
        layout = ArrayLayout(address, view.dtype, view.shape, view.strides, self.writable)
        return Array(self._device, self._memory, layout)

    def __getitem__(self, subscripts: str | Subscript | tuple[Subscript, ...]) -> Array:
        if isinstance(subscripts, str) and self.dtype.names:
            if subscripts not in self.dtype.names:
                raise BadValue(
                    f"there is no field '{subscripts}'; the fields are: {', '.join(self.dtype.names)}"
                )
            return self._derive(operator.itemgetter(subscripts))
        parts = subscripts if isinstance(subscripts, tuple) else (subscripts,)
        for part in parts:
            if isinstance(part, bool) or not isinstance(part, Subscript | np.integer):
                raise BadType(f"an Array takes integers, slices, ... and None, not {type(part).__name__}")
        key: Any = tuple(int(part) if isinstance(part, np.integer) else part for part in parts)
        return self._derive(lambda outline: outline[key if ... in key else (*key, ...)])

    def __len__(self) -> int:
        if not self.shape:
            raise BadType("an Array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: object) -> NoReturn:
        # Python would otherwise search the views, not the values.
        raise BadType("an Array cannot be searched; search its numpy()")

    def reshape(self, *shape: Shape) -> Array:
        if not self.contiguous:
            raise BadValue("only a contiguous Array can be reshaped; copy it with client.array(array)")
        return self._derive(lambda outline: outline.reshape(*shape))  # type: ignore[arg-type]

    def transpose(self, *axes: int) -> Array:
        return self._derive(lambda outline: outline.transpose(*axes))

    @property
    def T(self) -> Array:
        return self.transpose()

    def view(self, dtype: DTypeLike) -> Array:
        """The same bytes as another dtype."""
        element = element_dtype(dtype)
        return self._derive(lambda outline: outline.view(element))

    @property
    def real(self) -> Array:
        """The real parts of complex numbers. Any other array is its own real part, as in NumPy."""
        return self._derive(lambda outline: outline.real) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Array:
        if self.dtype.kind != "c":
            raise AttributeError(f"an Array of {self.dtype} has no imaginary parts")
        return self._derive(lambda outline: outline.imag)

    # Exchange with other frameworks

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if not self._device.reads_host_memory:
            raise BadType(f"this array is on {self.device}; copy it to the host with its numpy()")
        return np.asarray(self._outline(), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._device.dlpack_device is None:
            raise BufferError(f"{self.device} does not share its arrays; copy it with its numpy()")
        return self._device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != dlpack.HOST or copy is False:
                raise BufferError(f"this array is on {self.device}, and can be copied only to the host")
            host = self.numpy()
            layout = ArrayLayout(host_address(host), self.dtype, self.shape, None, True)
            if self._is_in_graph():
                adapter_for(type(self._memory.tensor)).note_export(self._memory, layout.address)
            return dlpack.write_capsule(layout, dlpack.HOST, host, max_version, copied=True)
        shared = self
        if copy:
            shared = Array._new(self._device, self.shape, self.dtype)
            shared.copy_from(self)
        # PyTorch aborts the process on a negative stride.
        if not can_read_tensor(self.shape, shared.strides):
            raise BufferError(
                "an array with a negative stride is not shared; copy it with client.array(array)"
            )
        strides = tuple(map(abs, shared.strides))
        self._device.lend(shared._memory, stream)
        layout = ArrayLayout(shared.address, self.dtype, self.shape, strides, shared.writable)
        for adapter in ADAPTERS:
            adapter.note_export(shared._memory, layout.address)
        return dlpack.write_capsule(layout, device, shared._memory, max_version, copied=bool(copy))

    def _is_in_graph(self) -> bool:
        tensor = self._memory.tensor
        return tensor is not None and adapter_for(type(tensor)).autograd.is_in_graph(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if (self._device.dlpack_device or dlpack.HOST)[0] != dlpack.CUDA:
            raise AttributeError(f"this array is on {self.device}, not on a CUDA device")
        if self._is_in_graph():
            # `torch.as_tensor` then turns to DLPack, which keeps the graph.
            raise AttributeError("this array comes from tensors that require grad; share it by DLPack")
        # Its consumer waits for the stream that is named here, and then uses one of its own.
        self._device.lend(self._memory, dlpack.LEGACY_STREAM)
        self._device.lend(self._memory, dlpack.UNKNOWN_STREAM)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            **({"descr": self.dtype.descr} if self.dtype.names else {}),
            "data": (self.address if self.size else 0, not self.writable),
            "strides": None if self.contiguous else self.strides,
            "stream": dlpack.LEGACY_STREAM,
        }

    def __reduce__(self) -> NoReturn:
        # `copy.copy` would otherwise give a second name for the same memory.
        raise BadType("an Array cannot be copied or pickled; use its numpy()")

    def __repr__(self) -> str:
        return f"<Array {self.dtype}{list(self.shape)} on {self.device}>"


def as_shape(shape: Shape) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError as error:
        raise reworded(error, f"take {shape!r} for a shape") from None
    if any(length < 0 for length in lengths):
        raise BadValue(f"the shape {lengths} has a negative length")
    if len(lengths) > _MOST_AXES:
        raise BadValue(f"an array has at most {_MOST_AXES} axes, not {len(lengths)}")
    return lengths
