"""A GPU as a device. Its default stream is CUDA's legacy one, which PyTorch and CuPy start on too."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubec.artifact import Argument, Artifact, KernelManifest
from cubec.diagnostics import DeviceError
from cubec.runtime.addresses import host_address, numpy_at
from cubec.runtime.cuda.code import CudaCode
from cubec.runtime.cuda.context import CudaContext
from cubec.runtime.cuda.driver import checked, driver, failure
from cubec.runtime.cuda.pools import DriverPool, OwnPool
from cubec.runtime.cuda.streams import CudaStream, driver_stream
from cubec.runtime.cuda.tensor_maps import map_encoder
from cubec.runtime.device import Allocation, Code, Device, GraphNode
from cubec.runtime.interop import dlpack
from cubec.runtime.memory import DeviceMemory
from cubec.runtime.streams import Stream
from cubec.support.fork_hooks import register_at_fork
from cubec.target.device import DeviceProperties

_LARGE_BYTES = 1 << 30
_DEFAULT_STREAMS = (0, dlpack.LEGACY_STREAM, 2)
"""2 is the per-thread stream, which no other thread can wait for. The legacy stream orders them all."""


class _Releaser:
    """Releases a resource of the driver's when it is collected."""


class CudaDevice(Device):
    target = "ptx"
    _pool: DriverPool | OwnPool

    def __init__(
        self, name: str, properties: DeviceProperties, index: int, chip: str, has_pools: bool
    ) -> None:
        super().__init__(name, properties)
        self.chip = chip
        self.context = CudaContext(index)
        self.dlpack_device = dlpack.CUDA, index
        self.default_stream = CudaStream(self, 0)
        self._lent: set[int] = set()
        """Allocations that other frameworks may be using on streams that we cannot hold on to."""
        self._pool = DriverPool(self.context, index) if has_pools else OwnPool(self)
        # No thread has this number. It sends a child's launches down the slow path, where they are refused.
        register_at_fork(after_in_child=lambda: self.captures.setdefault(0, None))

    def check_usable(self) -> None:
        driver()

    def wait(self) -> None:
        with self.context as api:
            checked(api.cuCtxSynchronize(), f"finish the work on {self.name}")

    # Memory

    def _allocate(self, nbytes: int) -> Allocation | None:
        # On its way to failing, the driver's pool takes all the memory there is, and keeps it.
        if nbytes > _LARGE_BYTES and nbytes > self._obtainable_bytes():
            return None
        if not (allocation := self._pool.allocate(nbytes)):
            self.clean_up()
            return None
        address, size, give_back = allocation

        def free(stream: Stream) -> None:
            if address in self._lent:
                self._lent.remove(address)
                self.wait()
            give_back(stream)

        return Allocation(address, size, free)

    def _obtainable_bytes(self) -> int:
        """What the GPU has free, and what the pool keeps for reuse."""
        with self.context as api:
            free = checked(api.cuMemGetInfo()[:2], "read the free memory")
        usage = self.memory_usage()
        return int(free) + usage.bytes_reserved - usage.bytes_in_use

    def pinned(self, nbytes: int) -> np.ndarray:
        owner = _Releaser()
        with self.context as api:
            reply = api.cuMemHostAlloc(max(nbytes, 1), api.CU_MEMHOSTALLOC_PORTABLE)
            address = int(checked(reply, f"pin {nbytes} bytes"))
        self.context.release_with(owner, api.cuMemFreeHost, address)
        return numpy_at(address, np.dtype(np.uint8), (nbytes,), owner=owner)

    def visible_to_host(self, nbytes: int) -> tuple[int, np.ndarray]:
        # Another framework may be capturing a graph, which by default forbids allocating.
        with self.context as api:
            relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            mode = checked(api.cuThreadExchangeStreamCaptureMode(relaxed), "allocate during a capture")
            try:
                return super().visible_to_host(nbytes)
            finally:
                api.cuThreadExchangeStreamCaptureMode(mode)

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        with self.context as api:
            checked(api.cuMemsetD8Async(address, byte, nbytes, dlpack.LEGACY_STREAM), "fill memory")

    def write(self, address: int, source: np.ndarray, stream: Stream | None = None) -> None:
        with self.context as api:
            reply = api.cuMemcpyHtoDAsync(address, host_address(source), source.nbytes, driver_stream(stream))
            checked(reply, f"copy to {self.name}")
        self._finish_copy(source, stream)

    def read(self, address: int, destination: np.ndarray, stream: Stream | None = None) -> None:
        with self.context as api:
            host = host_address(destination)
            reply = api.cuMemcpyDtoHAsync(host, address, destination.nbytes, driver_stream(stream))
            checked(reply, f"copy from {self.name}")
        self._finish_copy(destination, stream)

    def _finish_copy(self, host: np.ndarray, stream: Stream | None) -> None:
        if stream is None:
            self.default_stream.sync()
        else:
            self.keep_until_done(stream, host)

    def copy(self, destination: int, source: int, origin: Device, nbytes: int, stream: Stream) -> None:
        assert isinstance(origin, CudaDevice)
        with self.context as api:
            if origin is self:
                reply = api.cuMemcpyAsync(destination, source, nbytes, driver_stream(stream))
            else:  # One GPU cannot address another's pool.
                ends = destination, self.context.handle, source, origin.context.handle
                reply = api.cuMemcpyPeerAsync(*ends, nbytes, driver_stream(stream))
            checked(reply, f"copy to {self.name}")

    def lend(self, memory: DeviceMemory, stream: int | None) -> None:
        if stream != dlpack.UNKNOWN_STREAM:
            theirs = self.as_stream(stream)
            memory.use(self.default_stream, writes=True)
            if theirs is self.default_stream:
                return
            theirs.wait(self.default_stream)
        if memory.address in self._live:
            self._lent.add(memory.address)

    def place_of(self, address: int) -> tuple[int, int]:
        with self.context as api:
            ordinal = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            status, index = api.cuPointerGetAttribute(ordinal, address)
        if status:
            raise BufferError(f"its address {address:#x} is not in CUDA's memory")
        return dlpack.CUDA, int(index)

    # Work

    def load(self, artifact: Artifact, kernel: KernelManifest) -> Code:
        return CudaCode(self.context, artifact, kernel, self.properties.hardware.max_shared_memory_size)

    def resident_cubes(self, code: Code) -> int:
        assert isinstance(code, CudaCode)
        processors = self.properties.hardware.num_streaming_multiprocessors or 1
        return min(super().resident_cubes(code), code.cubes_that_fit(processors))

    def encode_tensor_map(
        self, argument: Argument, address: int, shape: Sequence[int], strides: Sequence[int]
    ) -> bytes:
        encode = map_encoder(argument["element"], tuple(argument["tile"]), argument["swizzle"])
        with self.context:
            status, encoded = encode(address, shape, strides)
        if status:
            raise failure(status, f"describe the array for '{argument['name']}' ({argument['type']})")
        return encoded

    def new_stream(self) -> Stream:
        with self.context as api:
            handle = checked(
                api.cuStreamCreate(int(api.CUstream_flags.CU_STREAM_NON_BLOCKING)), "create a stream"
            )
        stream = CudaStream(self, int(handle))
        self.context.release_with(stream, api.cuStreamDestroy, handle)
        return stream

    def as_stream(self, stream: Any) -> Stream:
        """Also takes a stream of PyTorch, CuPy or cuda.core, or the driver's handle of one."""
        if stream is None or isinstance(stream, Stream):
            return super().as_stream(stream)
        if hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        else:
            handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if type(handle) is not int or not 0 <= handle < 1 << 64:
            raise DeviceError(f"{stream!r} is not a CUDA stream; make one with client.stream()")
        return self.default_stream if handle in _DEFAULT_STREAMS else CudaStream(self, handle, stream)

    def instantiate(self, nodes: Sequence[GraphNode]) -> Callable[[Stream], None]:
        # Built node by node: the driver's stream capture fails if any thread syncs or frees meanwhile.
        with self.context as api:
            graph = checked(api.cuGraphCreate(0), "create a graph")
            try:
                previous: list[Any] = []
                for node in nodes:
                    assert isinstance(node.code, CudaCode)
                    previous = [node.code.add_to(graph, previous, node)]
                runnable = checked(api.cuGraphInstantiate(graph, 0), "instantiate a graph")
            finally:
                api.cuGraphDestroy(graph)

        one_at_a_time = threading.Lock()  # The driver's graphs are not safe for threads.

        def replay(stream: Stream, _keep_loaded: object = nodes) -> None:
            with self.context, one_at_a_time:
                checked(api.cuGraphLaunch(runnable, driver_stream(stream)), "replay a graph")

        self.context.release_with(replay, api.cuGraphExecDestroy, runnable)
        return replay
