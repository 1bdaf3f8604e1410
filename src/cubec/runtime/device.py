"""What a platform's started device must provide."""

from __future__ import annotations

import gc
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cubec.artifact import Argument, Artifact, KernelManifest
from cubec.artifact.conditions import MOST_PERSISTENT_CUBES
from cubec.diagnostics import DeviceError
from cubec.runtime.addresses import host_address
from cubec.runtime.faults import FaultLog
from cubec.runtime.memory import DeviceMemory, MemoryPool, MemoryUsage
from cubec.runtime.streams import Event, Stream
from cubec.support.fork_hooks import register_at_fork
from cubec.target.device import DeviceProperties

Dispatch = Callable[[int, int, int, bytes, int], None]
"""Runs x by y by z cubes, none of them 0, on a block of params, in the stream with that handle.

The address of each param with a `binding` follows the block, 8 bytes for each, in order of binding.
The code stays loaded while this lives.
"""


@dataclass(frozen=True)
class Resources:
    """What a loaded kernel takes. A figure is None where the platform does not tell."""

    shared_bytes: int
    registers: int | None = None
    """For each unit, as are `spill_bytes` and `local_bytes`."""
    spill_bytes: int | None = None
    local_bytes: int | None = None
    """Local arrays that did not fit in registers, and spills."""


class Code:
    """A kernel, loaded."""

    def __init__(self, dispatch: Dispatch, kernel: KernelManifest) -> None:
        self.dispatch = dispatch
        self.kernel = kernel

    def resources(self) -> Resources:
        return Resources(self.kernel["shared_bytes"])


class GraphNode(NamedTuple):
    """A launch in a graph."""

    code: Code
    cube_count: tuple[int, int, int]
    params: bytes


class Allocation(NamedTuple):
    address: int
    size: int
    """With padding."""
    free: Callable[[Stream], None]
    """Gives it back once the work now in the stream is done. It may be called by the collector."""


class _ThreadStream(threading.local):
    """Where the calling thread's launches go if neither `stream=` nor their arrays say otherwise."""

    stream: Stream | None = None
    handle = 0


class Device(ABC):
    """A started device. Any thread may call it. Where a method takes no stream, it uses the default one."""

    target: ClassVar[str]
    """The target of the artifacts that it loads."""
    reads_host_memory: ClassVar[bool] = False
    """Whether a NumPy array is an argument as it is."""
    takes_overlapping_arguments: ClassVar[bool] = True
    """If not, a launch is checked as though every parameter were `noalias`."""
    dlpack_device: tuple[int, int] | None = None
    """DLPack's type and number for its memory, if it exchanges arrays."""
    _pool: MemoryPool

    def __init__(self, name: str, properties: DeviceProperties) -> None:
        self.name = name
        self.properties = properties
        self.chip = properties.arch
        """A GPU may be later than its profile, as sm_103 is than sm_100."""
        self.faults = FaultLog(self)
        self.default_stream = Stream(self)
        self.current = _ThreadStream()
        self.captures: dict[int, Any] = {}
        """Each capturing thread's Graph. Any entry, even None, sends all launches down the slow path."""
        self._live: dict[int, tuple[int, int]] = {}
        self._awaited: deque[tuple[Event, object]] = deque()
        _DEVICES.add(self)
        _CAPTURES.append(self.captures)

    def check_usable(self) -> None:  # noqa: B027
        """Raises DeviceError if this process may not use the device."""

    def check_ready(self) -> None:
        """What comes before any new work: it raises if the device is unusable, or this thread has a fault."""
        self.check_usable()
        self.faults.poll()

    @property
    def capture(self) -> Any:
        """The Graph that this thread is capturing, or None."""
        return self.captures.get(threading.get_ident())

    def refuse_in_capture(self, action: str) -> None:
        if self.capture:
            raise DeviceError(f"cannot {action} while a graph is being captured; only launches are recorded")

    def sync(self) -> None:
        """Waits for all work, then prints what kernels printed and raises this thread's first fault."""
        self.refuse_in_capture("wait for the device")
        try:
            self.faults.sync()
        finally:
            self._release_finished()

    @abstractmethod
    def wait(self) -> None:
        """Until every stream is idle."""

    # Memory

    def allocate(self, nbytes: int) -> DeviceMemory:
        """Memory of unspecified contents, aligned for any item."""
        if nbytes > (most := self.properties.memory.max_page_size):
            raise DeviceError(
                f"{self.name} is out of memory: cannot allocate {nbytes} bytes, as no array may exceed {most}"
            )
        if not (allocation := self._allocate(nbytes)):
            gc.collect()
            self.clean_up()
            allocation = self._allocate(nbytes)
        if not allocation:
            in_use = self.memory_usage().bytes_in_use
            raise DeviceError(
                f"{self.name} is out of memory: cannot allocate {nbytes} bytes with {in_use} in use"
            )
        address, size, free = allocation
        self._live[address] = nbytes, size

        def release(stream: Stream) -> None:
            del self._live[address]
            free(stream)

        return DeviceMemory(address, self.default_stream, release=release)

    def memory_usage(self) -> MemoryUsage:
        live = self._live.copy().values()
        in_use, padded = sum(nbytes for nbytes, _ in live), sum(size for _, size in live)
        return MemoryUsage(len(live), in_use, padded - in_use, self._pool.reserved_bytes(padded))

    def clean_up(self) -> None:
        """Gives what the pool keeps back to the system."""
        self.wait()
        self._release_finished()
        self._pool.trim()

    def keep_until_done(self, stream: Stream, thing: object) -> None:
        """Holds a reference while the work now in the stream may use it."""
        self._release_finished()
        self._awaited.append((stream.record(), thing))

    def _release_finished(self) -> None:
        with suppress(IndexError):
            while True:
                event, _ = oldest = self._awaited.popleft()
                if not event.done:
                    return self._awaited.appendleft(oldest)

    @abstractmethod
    def _allocate(self, nbytes: int) -> Allocation | None:
        """None if the device is out of memory."""

    def can_load(self, artifact: Artifact, kernel: KernelManifest) -> bool:
        """For a target whose devices differ within one architecture."""
        return True

    def pinned(self, nbytes: int) -> np.ndarray:
        """Host bytes that the device copies to and from at its best speed."""
        return np.empty(nbytes, np.uint8)

    def visible_to_host(self, nbytes: int) -> tuple[int, np.ndarray]:
        """Bytes that the host can read while kernels write them, and their address on the device."""
        page = self.pinned(nbytes)
        return host_address(page), page

    @abstractmethod
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    @abstractmethod
    def write(self, address: int, source: np.ndarray, stream: Stream | None = None) -> None:
        """Copies a C-contiguous array to the device. Only with a stream may it return before it is done."""

    @abstractmethod
    def read(self, address: int, destination: np.ndarray, stream: Stream | None = None) -> None:
        """Fills a C-contiguous array from the device. Only with a stream may it return before it is done."""

    @abstractmethod
    def copy(self, destination: int, source: int, origin: Device, nbytes: int, stream: Stream) -> None:
        """From `origin`, which is any device of this one's class. The two ranges do not overlap."""

    # Work

    @abstractmethod
    def load(self, artifact: Artifact, kernel: KernelManifest) -> Code: ...

    def resident_cubes(self, code: Code) -> int:
        """The most cubes of a `persistent` kernel that a launch starts."""
        hardware = self.properties.hardware
        processors = hardware.num_streaming_multiprocessors or hardware.num_cpu_cores
        return code.kernel["persistent"] * processors if processors else MOST_PERSISTENT_CUBES

    def encode_tensor_map(
        self, argument: Argument, address: int, shape: Sequence[int], strides: Sequence[int]
    ) -> bytes:
        """The 128 bytes that stand for an array which suits a tensor map. Strides count bytes."""
        raise DeviceError(f"{self.name} has no tensor maps")

    def new_stream(self) -> Stream:
        return Stream(self)

    def as_stream(self, stream: object) -> Stream:
        """What a `stream=` argument stands for."""
        if stream is None:
            return self.default_stream
        if isinstance(stream, Stream) and stream._device is self:
            return stream
        raise DeviceError(f"{stream!r} is not a stream of {self.name}; make one with client.stream()")

    def launch_stream(self, stream: object) -> Stream:
        """What the `stream=` of a launch stands for."""
        return self.as_stream(self.current.stream if stream is None else stream)

    @contextmanager
    def launching_on(self, stream: Stream) -> Iterator[None]:
        """For a framework that calls us with a stream of its own. It holds for this thread alone."""
        current = self.current
        before = current.stream, current.handle
        current.stream, current.handle = stream, stream.handle
        try:
            yield
        finally:
            current.stream, current.handle = before

    def lend(self, memory: DeviceMemory, stream: int | None) -> None:  # noqa: B027
        """Makes another framework's stream, as DLPack names it, wait until it may use the memory.

        `dlpack.UNKNOWN_STREAM` stands for one that sees to that by itself.
        """

    def place_of(self, address: int) -> tuple[int, int]:
        """DLPack's type and number for the device that holds an address."""
        raise BufferError(f"{self.name} cannot tell whose memory that is")

    def instantiate(self, nodes: Sequence[GraphNode]) -> Callable[[Stream], None]:
        """What runs these launches, one after another, in a stream."""

        def replay(stream: Stream) -> None:
            for code, (x, y, z), params in nodes:
                code.dispatch(x, y, z, params, stream.handle)

        return replay


_DEVICES: weakref.WeakSet[Device] = weakref.WeakSet()
_CAPTURES: list[dict[int, Any]] = []
"""Each device's `captures`, since going through a weak set is slow."""


def is_capturing() -> bool:
    """Whether this thread is capturing a graph on any device."""
    return any(_CAPTURES) and any(device.capture for device in list(_DEVICES))


def _after_fork() -> None:
    for device in _DEVICES:
        device.faults.reset()
        # No capture would ever end here, and new threads get the numbers of the parent's.
        for thread in [thread for thread, graph in device.captures.items() if graph]:
            del device.captures[thread]


register_at_fork(after_in_child=_after_fork)
