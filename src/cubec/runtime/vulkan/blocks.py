"""One of the driver's allocations, and which of its ranges are free."""

from __future__ import annotations

import ctypes
from bisect import bisect
from ctypes import byref
from typing import Any

from cubec.diagnostics import DeviceError
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.capabilities import MemoryChoice
from cubec.runtime.vulkan.context import VulkanContext
from cubec.runtime.vulkan.functions import OUT_OF_MEMORY

ALIGNMENT = 256
_USAGE = (
    vk.BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.BUFFER_USAGE_TRANSFER_DST_BIT
    | vk.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
)


def buffer_memory_types(context: VulkanContext) -> int:
    """A bit for each type that a buffer may use. It is the same for every size."""
    buffer, needs = _new_buffer(context, ALIGNMENT)
    context.api.DestroyBuffer(context.handle, buffer, None)
    return int(needs.memoryTypeBits)


def _new_buffer(context: VulkanContext, size: int) -> tuple[int, Any]:
    buffer = context.create(
        context.api.CreateBuffer, vk.BufferCreateInfo(size=size, usage=_USAGE), "a buffer"
    )
    needs = vk.MemoryRequirements()
    context.api.GetBufferMemoryRequirements(context.handle, buffer, byref(needs))
    return buffer, needs


class MemoryBlock:
    """One buffer covers it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.buffer = self.address = self.host = 0
        """`host` stays 0 unless it is mapped."""
        self.holes: list[tuple[int, int]] = []
        """The start and the end of each free range, in order. No two touch."""
        self.room = 0

    def allocate(self, context: VulkanContext, memory_type: MemoryChoice) -> bool:
        """Whether there was the memory for it."""
        api, device, memory = context.api, context.handle, ctypes.c_uint64()
        self.buffer, needs = _new_buffer(context, self.size)
        context.destroy_with(self, api.DestroyBuffer, self.buffer)
        info = vk.MemoryAllocateInfo(
            pNext=vk.MemoryAllocateFlagsInfo(flags=vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT),
            allocationSize=needs.size,
            memoryTypeIndex=memory_type.type_index,
        )
        if (result := api.AllocateMemory(device, byref(info), None, byref(memory))) in OUT_OF_MEMORY:
            return False
        context.check(result, f"allocate {self.size} bytes")
        context.destroy_with(self, api.FreeMemory, memory.value)
        context.check(api.BindBufferMemory(device, self.buffer, memory, 0), "bind memory")
        self.address = api.GetBufferDeviceAddress(
            device, byref(vk.BufferDeviceAddressInfo(buffer=self.buffer))
        )
        if memory_type.is_mapped:
            host = ctypes.c_uint64()
            context.check(api.MapMemory(device, memory, 0, vk.WHOLE_SIZE, 0, byref(host)), "map memory")
            self.host = host.value
        start = -self.address % ALIGNMENT
        self.holes, self.room = [(start, self.size)], self.size - start
        return True

    @property
    def is_unused(self) -> bool:
        return len(self.holes) == 1 and self.holes[0][1] - self.holes[0][0] == self.room

    def cut(self, size: int) -> int | None:
        """The offset of the first free range of that size."""
        for index, (start, end) in enumerate(self.holes):
            if end - start >= size:
                self.holes[index : index + 1] = [(start + size, end)] * (start + size < end)
                return start
        return None

    def merge(self, start: int, end: int) -> None:
        holes = self.holes
        first = last = bisect(holes, (start, end))
        if first and holes[first - 1][1] == start:
            first -= 1
            start = holes[first][0]
        if last < len(holes) and holes[last][0] == end:
            end = holes[last][1]
            last += 1
        holes[first:last] = [(start, end)]


def lasting_block(context: VulkanContext, memory_type: MemoryChoice, size: int) -> MemoryBlock:
    """For the runtime's own use, outside the heaps."""
    if not (block := MemoryBlock(size)).allocate(context, memory_type):
        raise DeviceError(f"cannot start {context.name}: it is out of memory")
    return block
