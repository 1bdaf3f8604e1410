"""Fills and copies. The host reaches memory that it cannot map through staging buffers."""

from __future__ import annotations

import ctypes
from collections import deque
from ctypes import byref

import numpy as np

from cubec.diagnostics import DeviceError
from cubec.runtime.addresses import host_address, numpy_at
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.blocks import MemoryBlock
from cubec.runtime.vulkan.commands import CommandBuffer, VulkanQueue
from cubec.runtime.vulkan.context import VulkanContext
from cubec.runtime.vulkan.heaps import VulkanHeap

# A large transfer goes in pieces, so that the host copies one while the device copies another.
_PIECE_BYTES = 4 << 20
_PIECES_IN_FLIGHT = 4
_FILL_UNIT = 4

_Place = tuple[MemoryBlock, int]


class HostBytes:
    """Bytes that both sides address. They go back to their heap when nothing refers to this."""

    span = None

    def __init__(self, heap: VulkanHeap, nbytes: int) -> None:
        self._heap, self.span = heap, heap.take(nbytes)
        if self.span is None:
            raise DeviceError(f"the host is out of memory: cannot pin {nbytes} bytes")
        block, offset, _ = self.span
        self.place, self.host, self.address = (block, offset), block.host + offset, block.address + offset

    def array(self, nbytes: int) -> np.ndarray:
        return numpy_at(self.host, np.dtype(np.uint8), (nbytes,), owner=self)

    def __del__(self) -> None:
        if self.span:
            self._heap.give_back(self.span)


class Transfers:
    def __init__(
        self, context: VulkanContext, queue: VulkanQueue, arrays: VulkanHeap, host: VulkanHeap
    ) -> None:
        self._api, self._queue, self._arrays, self._host = context.api, queue, arrays, host

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        block, offset = self._arrays.locate(address)
        head = min(-offset % _FILL_UNIT, nbytes)
        tail = (nbytes - head) % _FILL_UNIT
        if body := nbytes - head - tail:
            self._queue.add(self._record_fill, block, offset + head, body, byte * 0x01010101)
        for start, length in (0, head), (nbytes - tail, tail):
            if length:
                self.write(address + start, np.full(length, byte, np.uint8), may_queue=False)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        self._queue_copy(self._arrays.locate(destination), self._arrays.locate(source), nbytes)

    def write(self, address: int, source: np.ndarray, may_queue: bool) -> None:
        """The source has been read by the time it returns, unless it is pinned and `may_queue` is set."""
        queue, host, nbytes = self._queue, host_address(source), source.nbytes
        block, offset = self._arrays.locate(address)
        if block.host and queue.has_finished(queue.last):
            ctypes.memmove(block.host + offset, host, nbytes)
        elif pinned := self._host.locate_mapped(host):
            self._queue_copy((block, offset), pinned, nbytes, source)
            if not may_queue:
                queue.wait()
        else:
            batches: deque[int] = deque()
            for start in range(0, nbytes, _PIECE_BYTES):
                if len(batches) == _PIECES_IN_FLIGHT:
                    queue.wait_for(batches.popleft())
                length = min(_PIECE_BYTES, nbytes - start)
                staging = self._staging(length)
                ctypes.memmove(staging.host, host + start, length)
                self._queue_copy((block, offset + start), staging.place, length, staging)
                batches.append(queue.last)

    def read(self, address: int, destination: np.ndarray, may_queue: bool) -> None:
        queue, host, nbytes = self._queue, host_address(destination), destination.nbytes
        block, offset = self._arrays.locate(address)
        if pinned := self._host.locate_mapped(host):
            self._queue_copy(pinned, (block, offset), nbytes, destination)
            if not may_queue:
                queue.wait()
        elif block.host:
            queue.wait()
            ctypes.memmove(host, block.host + offset, nbytes)
        else:
            pieces: deque[tuple[int, HostBytes, int, int]] = deque()
            for start in range(0, nbytes, _PIECE_BYTES):
                length = min(_PIECE_BYTES, nbytes - start)
                staging = self._staging(length)
                self._queue_copy(staging.place, (block, offset + start), length, staging)
                pieces.append((queue.last, staging, host + start, length))
                while len(pieces) >= (_PIECES_IN_FLIGHT if start + length < nbytes else 1):
                    batch, staging, into, size = pieces.popleft()
                    queue.wait_for(batch)
                    ctypes.memmove(into, staging.host, size)

    def _staging(self, nbytes: int) -> HostBytes:
        try:
            return HostBytes(self._host, nbytes)
        except DeviceError:
            self._queue.wait()  # That frees the staging of earlier transfers.
            return HostBytes(self._host, nbytes)

    def _queue_copy(self, into: _Place, out_of: _Place, nbytes: int, keep: object = None) -> None:
        region = vk.BufferCopy(srcOffset=out_of[1], dstOffset=into[1], size=nbytes)

        def record(recording: CommandBuffer) -> None:
            recording.kept.append(keep)
            self._api.CmdCopyBuffer(recording.commands, out_of[0].buffer, into[0].buffer, 1, byref(region))

        self._queue.add(record)

    def _record_fill(
        self, recording: CommandBuffer, block: MemoryBlock, offset: int, size: int, word: int
    ) -> None:
        self._api.CmdFillBuffer(recording.commands, block.buffer, offset, size, word)
