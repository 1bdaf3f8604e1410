"""A client: arrays, streams and kernels on one device."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec.clients.loading import Loader
from cubec.diagnostics import DeviceError
from cubec.runtime.addresses import can_read_tensor
from cubec.runtime.arrays import Array, Shape, as_shape
from cubec.runtime.borrowing import borrow
from cubec.runtime.dtypes import element_dtype
from cubec.runtime.errors import BadType, reworded
from cubec.runtime.graphs import Graph
from cubec.runtime.interop import dlpack
from cubec.runtime.interop.registry import adapter_for, is_foreign_array
from cubec.runtime.streams import Profile, Stream
from cubec.support.fork_hooks import register_at_fork
from cubec.target.device import DeviceProperties
from cubec.target.registry import CPU, TARGETS, runtime_named, target_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from cubec.runtime.description import DeviceId
    from cubec.runtime.device import Device
    from cubec.runtime.discovery import Runtime
    from cubec.runtime.memory import MemoryUsage

_clients: dict[tuple[str, DeviceId | str], Client] = {}
starting = threading.Lock()
# A child must not inherit the lock from a thread that it does not have.
register_at_fork(before=starting.acquire, after_in_parent=starting.release, after_in_child=starting.release)


class Client(Loader):
    """One device: it makes arrays there, and loads kernels. Any thread may use it."""

    def array(self, source: ArrayLike) -> Array:
        """A C-contiguous copy, on this device, of a NumPy array, any client's, or another framework's."""
        if not isinstance(source, Array | np.ndarray) and is_foreign_array(source):
            with _sharing(source):
                adapter_for(type(source)).check_concrete(source)
                kind = source.__dlpack_device__()[0] if hasattr(source, "__dlpack_device__") else None
                holder = started_client(CPU.name) if kind in dlpack.HOST_TYPES else self
                source = borrow(holder._device, source, may_be_copy=True)
        try:
            original = source if isinstance(source, Array) else np.asanyarray(source)
        except (TypeError, ValueError) as error:
            raise reworded(error, f"make an array of this {type(source).__name__}") from None
        array = self.empty(original.shape, original.dtype)
        array.copy_from(original)
        return array

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        self._device.refuse_in_capture("fill an array")
        array = self.empty(shape, dtype)
        if array.size:
            self._device.fill(array.address, array.nbytes, 0)
        return array

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = Array._new(self._device, shape, dtype)
        self._device.faults.poll()
        return array

    def from_dlpack(self, source: object) -> Array:
        """Another framework's array on this device, with no copy. The CUDA array interface will do too."""
        if not is_foreign_array(source):
            raise BadType(f"{type(source).__name__} has neither DLPack nor the CUDA array interface")
        with _sharing(source):
            return borrow(self._device, source)

    def pinned(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """An empty NumPy array that the device copies at full speed, and while it computes."""
        lengths, element = as_shape(shape), element_dtype(dtype)
        nbytes = math.prod(lengths) * element.itemsize
        with suppress(MemoryError):
            if nbytes <= sys.maxsize:
                return self._device.pinned(nbytes).view(element).reshape(lengths)
        raise DeviceError(f"the host is out of memory: cannot pin {nbytes} bytes")

    def can_read_tensor(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Whether a `tensor` parameter takes an array of this layout as it is. Strides count elements."""
        return can_read_tensor(shape, strides)

    def memory_usage(self) -> MemoryUsage:
        return self._device.memory_usage()

    def memory_cleanup(self) -> None:
        """Waits for the device, and gives the system back the memory that the pool keeps for reuse."""
        self._device.clean_up()

    def sync(self) -> None:
        """Waits for every stream, prints what kernels printed, and raises this thread's first KernelFault."""
        self._device.sync()

    @property
    def default_stream(self) -> Stream:
        return self._device.default_stream

    def stream(self) -> Stream:
        """A new stream, for `launch(…, stream=)`."""
        return self._device.new_stream()

    def capture(self) -> Graph:
        """`with client.capture() as graph:` records this thread's launches for `graph.replay()`."""
        return Graph(self._device)

    def profile(self, *, stream: object = None) -> Profile:
        """`with client.profile() as profile:` times one stream's work, for `profile.seconds`."""
        self._device.refuse_in_capture("time the device")
        return Profile(self._device.launch_stream(stream), self.properties.timing_method)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._properties is self._device.properties:
            return started_client, (self.name,)
        return profiled_client, (self.name, self._properties.to_json())

    def __repr__(self) -> str:
        profile = f" as {self._properties.arch}" * (self._properties is not self._device.properties)
        return f"<Client {self.name}{profile}>"


def started_client(name: str) -> Client:
    """The one client of a device. The first call starts the device."""
    target = name.partition(":")[0]
    if (target, name) not in _clients:
        runtime = runtime_named(target)
        runtime.device_id(name)  # A malformed name is the first thing to report.
        device = runtime.find_device(name)
        with starting:
            # Several names may lead to one device.
            if (target, device) not in _clients:
                _clients[target, device] = Client(_start(runtime, device))
            _clients[target, name] = _clients[target, device]
    return _clients[target, name]


def _start(runtime: type[Runtime], device: DeviceId) -> Device:
    start = next(target.start for target in TARGETS if target.name == runtime.name)
    return start(runtime, device) if start else runtime._start(device)


def profiled_client(name: str, profile: str) -> Client:
    """The one client of a device that compiles for this profile, which is JSON."""
    device, properties = started_client(name)._device, DeviceProperties.from_json(profile)
    own, actual = device.properties.arch, device.properties.hardware
    if target_of(properties.arch) is not target_of(own):
        raise DeviceError(
            f"{name} ({own}) cannot run code for {properties.arch}; "
            f'the interpreter can, with cubec.client("interp:{properties.arch}")'
        )
    properties.hardware.num_cpu_cores = actual.num_cpu_cores
    properties.hardware.num_streaming_multiprocessors = actual.num_streaming_multiprocessors
    key = name.partition(":")[0], f"{device.name} {properties.to_json()}"
    return _clients.setdefault(key, Client(device, properties))


@contextmanager
def _sharing(source: object) -> Iterator[None]:
    try:
        yield
    except BufferError as error:
        raise DeviceError(f"cannot share this {type(source).__name__}: {error}") from None
