"""A Vulkan device, started."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from cubec.artifact import Artifact, KernelManifest
from cubec.diagnostics import DeviceError
from cubec.runtime.device import Allocation, Code, Device, GraphNode
from cubec.runtime.streams import Stream
from cubec.runtime.vulkan.blocks import ALIGNMENT, buffer_memory_types, lasting_block
from cubec.runtime.vulkan.capabilities import (
    array_memory,
    claimed_properties,
    host_memory,
    missing_requirements,
)
from cubec.runtime.vulkan.code import RecordedGraph, VulkanCode, obstacle, pipeline_layout
from cubec.runtime.vulkan.commands import VulkanQueue
from cubec.runtime.vulkan.context import VulkanContext
from cubec.runtime.vulkan.heaps import VulkanHeap
from cubec.runtime.vulkan.instance import VulkanAdapter, VulkanInstance
from cubec.runtime.vulkan.streams import VulkanStream
from cubec.runtime.vulkan.transfers import HostBytes, Transfers

_ARRAY_BLOCK_BYTES = 128 << 20
_HOST_BLOCK_BYTES = 32 << 20
_stream_handles = count(1)


class VulkanGpu(Device):
    target = "spirv"
    _pool: VulkanHeap

    def __init__(self, name: str, instance: VulkanInstance, adapter: VulkanAdapter) -> None:
        if missing := missing_requirements(adapter):
            raise DeviceError(
                f"{name} ({adapter.name}) lacks what kernels need: {', '.join(missing)}; "
                "update its driver, or use the device 'cpu'"
            )
        super().__init__(name, claimed_properties(adapter))
        self.context = context = VulkanContext(name, instance, adapter)
        allowed = buffer_memory_types(context)
        for_arrays, for_host = array_memory(adapter, allowed), host_memory(adapter, allowed)
        params_bytes = self.properties.hardware.max_parameter_bytes + ALIGNMENT
        self.params_block = lasting_block(context, for_arrays, params_bytes)
        """Where a launch's params go if the push constants have no room for them."""
        self.queue = VulkanQueue(context, for_host)
        self.default_stream = VulkanStream(self)
        self._pool = VulkanHeap(context, self.queue, for_arrays, _ARRAY_BLOCK_BYTES)
        self._host = VulkanHeap(context, self.queue, for_host, _HOST_BLOCK_BYTES)
        self._transfers = Transfers(context, self.queue, self._pool, self._host)
        self._layouts: dict[int, int] = {}

    def check_usable(self) -> None:
        self.context.check_usable()

    def wait(self) -> None:
        self.queue.wait()

    # Memory

    def _allocate(self, nbytes: int) -> Allocation | None:
        self.check_usable()
        if (span := self._pool.take(nbytes)) is None:
            return None
        # At once: the queue puts the next owner's work after this one's.
        return Allocation(span.block.address + span.offset, span.size, lambda _: self._pool.give_back(span))

    def clean_up(self) -> None:
        super().clean_up()
        self._host.trim()

    def pinned(self, nbytes: int) -> np.ndarray:
        return self.visible_to_host(nbytes)[1]

    def visible_to_host(self, nbytes: int) -> tuple[int, np.ndarray]:
        self.check_usable()
        memory = HostBytes(self._host, nbytes)
        return memory.address, memory.array(nbytes)

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        self.check_usable()
        self._transfers.fill(address, nbytes, byte)

    def write(self, address: int, source: np.ndarray, stream: Stream | None = None) -> None:
        self._transfers.write(address, source, may_queue=stream is not None)

    def read(self, address: int, destination: np.ndarray, stream: Stream | None = None) -> None:
        self._transfers.read(address, destination, may_queue=stream is not None)

    def copy(self, destination: int, source: int, origin: Device, nbytes: int, stream: Stream) -> None:
        if origin is self:
            self._transfers.copy(destination, source, nbytes)
        else:
            origin.read(source, staged := np.empty(nbytes, np.uint8))
            self.write(destination, staged)

    # Work

    def load(self, artifact: Artifact, kernel: KernelManifest) -> Code:
        self.check_usable()
        return VulkanCode(self, artifact, kernel)

    def can_load(self, artifact: Artifact, kernel: KernelManifest) -> bool:
        return not obstacle(self, artifact, kernel)

    def layout(self, push_bytes: int) -> int:
        if push_bytes not in self._layouts:
            self._layouts[push_bytes] = pipeline_layout(self.context, push_bytes)
        return self._layouts[push_bytes]

    def new_stream(self) -> Stream:
        return VulkanStream(self, next(_stream_handles))

    def instantiate(self, nodes: Sequence[GraphNode]) -> Callable[[Stream], None]:
        self.check_usable()
        return RecordedGraph(self, nodes).replay
