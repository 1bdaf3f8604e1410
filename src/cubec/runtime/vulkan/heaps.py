"""Memory of one type. A driver may allow only 4,096 allocations, so arrays are cut from large blocks."""

from __future__ import annotations

import threading
from bisect import bisect
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from cubec.runtime.memory import bytes_to_keep, size_class
from cubec.runtime.vulkan.blocks import ALIGNMENT, MemoryBlock
from cubec.runtime.vulkan.capabilities import MemoryChoice
from cubec.runtime.vulkan.commands import VulkanQueue
from cubec.runtime.vulkan.context import VulkanContext

_address_of = attrgetter("address")


class MemorySpan(NamedTuple):
    block: MemoryBlock
    offset: int
    size: int


class VulkanHeap:
    """A freed span waits for the next request of its size, and is merged when no hole fits a request.

    The collector may free a span in the middle of any method, so that is one operation on a list.
    """

    def __init__(
        self, context: VulkanContext, queue: VulkanQueue, memory_type: MemoryChoice, block_bytes: int
    ) -> None:
        self._context, self._queue, self.memory_type = context, queue, memory_type
        self._block_bytes = min(block_bytes, memory_type.heap_bytes // 8 // ALIGNMENT * ALIGNMENT)
        facts = context.adapter.facts
        self._largest: int = min(facts["maxMemoryAllocationSize"], facts["maxBufferSize"])
        # A device has two heaps, and two lasting blocks.
        self._most_blocks: int = facts["maxMemoryAllocationCount"] // 2 - 1
        self._lock = threading.Lock()
        self._blocks: list[MemoryBlock] = []
        """By address. It is replaced and never changed, so reading it takes no lock."""
        self._freed: dict[int, list[MemorySpan]] = {}

    def take(self, nbytes: int) -> MemorySpan | None:
        """None if the memory has run out."""
        size = max(min(size_class(nbytes), self._largest - ALIGNMENT), nbytes, 1)
        size += -size % ALIGNMENT
        with suppress(LookupError):
            return self._freed[size].pop()
        with self._lock:
            if span := self._cut(size):
                return span
            self._merge_freed()
            return self._cut(size) or self._cut_from_new_block(size)

    def give_back(self, span: MemorySpan) -> None:
        self._freed.setdefault(span.size, []).append(span)

    def locate(self, address: int) -> tuple[MemoryBlock, int]:
        """The block that holds a device address, and the offset in it."""
        blocks = self._blocks
        block = blocks[bisect(blocks, address, key=_address_of) - 1]
        return block, address - block.address

    def locate_mapped(self, host: int) -> tuple[MemoryBlock, int] | None:
        found = (block for block in self._blocks if 0 <= host - block.host < block.size)
        return next(((block, host - block.host) for block in found), None)

    def reserved_bytes(self, allocated: int) -> int:
        return sum(block.size for block in self._blocks)

    def trim(self) -> None:
        with self._lock:
            self._merge_freed()
            self._release_unused(0)

    def _cut(self, size: int) -> MemorySpan | None:
        for block in self._blocks:
            # A small array must not keep a large block from being released.
            if (
                block.size <= max(self._block_bytes, size + size // 4)
                and (offset := block.cut(size)) is not None
            ):
                return MemorySpan(block, offset, size)
        return None

    def _cut_from_new_block(self, size: int) -> MemorySpan | None:
        self._release_unused(bytes_to_keep(self.memory_type.heap_bytes))
        # Short of memory, a block that is just large enough may still be had.
        sizes = [self._block_bytes] * (size <= self._block_bytes // 2) + [
            min(size + ALIGNMENT, self._largest)
        ]
        for block in map(MemoryBlock, sizes):
            # Some drivers grant more than the heap has, and then fail the work that uses it.
            fits = self.reserved_bytes(0) + block.size <= self.memory_type.heap_bytes
            if not (fits and len(self._blocks) < self._most_blocks):
                continue
            if block.allocate(self._context, self.memory_type) and (offset := block.cut(size)) is not None:
                self._blocks = sorted([*self._blocks, block], key=_address_of)
                return MemorySpan(block, offset, size)
        return None

    def _merge_freed(self) -> None:
        for spans in self._freed.copy().values():
            with suppress(IndexError):  # Another thread may be taking them too.
                while True:
                    block, offset, size = spans.pop()
                    block.merge(offset, offset + size)

    def _release_unused(self, allowance: int) -> None:
        unused = [block for block in self._blocks if block.is_unused]
        if sum(block.size for block in unused) > allowance:
            self._queue.keep(unused)
            self._blocks = [block for block in self._blocks if not block.is_unused]
