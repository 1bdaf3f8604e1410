"""What the runtime, the library, the autotuner and the guards ask about a framework's objects.

Every adapter is imported with the runtime, so none may import its framework before it is given one of that
framework's objects. The defaults serve any array that has DLPack or the CUDA array interface.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from cubec.runtime.array_base import ArrayBase
from cubec.runtime.memory import ArrayAccess, DeviceMemory

ArrayAllocator = Callable[[tuple[int, ...], tuple[int, ...], Any], Any]
"""Takes a shape, its contiguous strides in elements, and one of the framework's dtypes."""


class ArrayExpressions(NamedTuple):
    """The Python expressions with which a fast launch reads one class of array.

    `@` stands for the array, and `#` for its position among the arguments. They may use `index`, the number
    of the device, and `dtype#` and `itemsize#`, which are those of the parameter.
    """

    fits: str
    """Whether it is on this device and has the dtype."""
    address: str
    contiguous: str
    size: str = "@.size"
    writable: str = "True"
    layout: str = "layout#(@.shape, @.strides)"
    """For strides that count elements and not bytes, call `layout_in_elements#`."""
    lacks_memory: str | None = None
    """Whether it has given its memory up."""
    storage: str | None = None
    """The bytes from its address to the end of a resizable storage. `layout` must set `shape`, `strides`."""


class Autograd(Protocol):
    """A framework's automatic differentiation, which must hear of each kernel that touches its tensors."""

    def no_grad(self) -> AbstractContextManager[object]: ...

    def record(self, operands: Iterable[tuple[Any, ArrayAccess]]) -> None:
        """Tells it of work on these tensors and Arrays that is about to run. Raises BufferError."""

    def quick_record(self, tensors: Iterable[Any], written: Sequence[Any]) -> bool:
        """Does what `record` does in the common case. In any other, it does nothing and gives False."""

    def inline_record(self, lines: list[str], tensors: dict[str, bool], names: dict[str, Any]) -> list[str]:
        """Adds `quick_record` to the lines of a fast launch. `tensors` says which variables are written."""

    def is_in_graph(self, array: ArrayBase) -> bool:
        """Whether a tensor that is made from the array now must be part of the autograd graph."""


class Adapter:
    packages: tuple[str, ...] = ()
    """The top-level packages that define the framework's classes."""

    def owns(self, kind: type) -> bool:
        """Whether the class is the framework's, or extends one that is."""
        return any(str(base.__module__).partition(".")[0] in self.packages for base in kind.__mro__)

    # Sharing memory

    has_writable_arrays = True

    def check_concrete(self, array: Any) -> None:
        """Raises BufferError for what a tracer or a transform passes in place of an array."""

    def exporting(self, array: Any) -> AbstractContextManager[Any]:
        """The context in which `__dlpack__` is called, and the object that it is called on."""
        return nullcontext(array)

    def as_words(self, array: Any, word: np.dtype[Any], has_own_axis: bool) -> Any:
        """A view of an array of records or complex numbers, with each item as several words.

        They lie along a new last axis, or else along the old one. None if only DLPack can give it.
        """
        return None

    def dtype_name(self, value: object) -> str | None:
        """NumPy's name for it, if it is a dtype of a class of the framework's own."""
        return None

    def note_export(self, memory: DeviceMemory, address: int) -> None:
        """A capsule of our memory is on its way to a consumer, which may be this framework."""

    def current_stream(self, index: int) -> object:
        """Where the framework now puts its work for that CUDA device. None if it has no such notion."""
        return None

    def stream_handle(self, index: int) -> Callable[[], int]:
        """A quick function that gives the driver's handle of `current_stream`. Override both or neither."""
        raise NotImplementedError

    # Reading an array directly. Without these it is read by DLPack, which costs several launches.

    on_host: ArrayExpressions | None = None
    on_cuda: ArrayExpressions | None = None
    """A framework that has this must have a `current_stream`."""
    signature: str | None = None
    """Expressions for the shape, the strides, and all else that a plan of the library may depend on.

    The address is added from `on_host` or `on_cuda`, so a framework that has this must have one of those.
    """
    tuning_key: Callable[[Any], tuple[Any, ...] | None] | None = None
    """Gives the dtype and shape, and then all else that may decide the fastest candidate."""

    def lacks_memory(self, array: Any) -> bool:
        """Whether its storage has been freed or shrunk. `signature` need not tell."""
        return False

    # The library's results

    allocator: Callable[[int | None], ArrayAllocator] | None = None
    """For a CUDA device, or with None for the host. A framework that has this must have a `signature`."""

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        """Raises BufferError if the framework has no such dtype."""
        return dtype

    def adopt(self, array: ArrayBase) -> Any:
        """The framework's array on the same memory."""
        return array

    def keep_for_graph(self, array: Any) -> None:
        """If the framework is capturing a graph, this array of the library's must outlive it."""

    # Autograd and compilers

    has_autograd = False

    @cached_property
    def autograd(self) -> Autograd:
        """A framework that sets `has_autograd` must override this. No other is asked for it."""
        raise NotImplementedError

    def takes_over(self, array: Any) -> str | None:
        """The module that makes a call of the library, if a tracer or autograd must hear of this array's.

        Its function `call` takes the `Operation`, and then what a call of that takes.
        """
        return None

    def defer(
        self, array: Any, function: Callable[..., Any], keywords: dict[str, Any], shape: Any, dtype: Any
    ) -> Any:
        """For a function of the library that reads `array` before it plans, and so cannot be taken over.

        If that is a tracer's, this gives the result of a call that is made later, with an `out`. Else None.
        """
        return None

    def note_entry_point(self, function: Callable[..., Any]) -> None:
        """Users call this function of ours, so a compiler of Python must not trace into it."""

    def note_operation(self, function: Callable[..., Any]) -> None:
        """This is `Operation.__call__`, which a compiler of Python may replace with a call that it knows."""

    # The guards of a kernel that reads the framework's objects at compile time

    def is_immutable(self, value: object) -> bool:
        return False

    def snapshot(self, value: Any, of_part: Callable[[object], object]) -> object:
        """A copy of its state, to compare with a later one. None if there is no quick way to take it."""
        return None

    def version(self, value: Any) -> object:
        """A counter that each write in place changes, if it has one."""
        return None

    def generator_state(self, value: Any) -> object:
        """How far it has got, if it is a generator of random numbers."""
        return None

    def default_generator(self) -> object:
        """The generator that the framework's functions draw from, if the framework has been imported."""
        return None
