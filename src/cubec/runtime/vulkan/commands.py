"""A device's queue: it gathers work into command buffers, submits them, and knows which have finished.

Each command follows a barrier, so work runs in the order given, and freed memory can be reused at once.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref
from dataclasses import dataclass
from functools import partial

from cubec.diagnostics import DeviceError
from cubec.runtime.description import DeviceKind
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan.blocks import lasting_block
from cubec.runtime.vulkan.capabilities import MemoryChoice
from cubec.runtime.vulkan.context import VulkanContext
from cubec.support.fork_hooks import register_at_fork

# A submission costs as much as several launches, so there is at most one in this many seconds.
_SUBMIT_INTERVAL = 250e-6
_FLUSH_INTERVAL = 2e-3
_MOST_IN_FLIGHT = 256
# Between waits of this length, Python handles signals.
_WAIT_NANOSECONDS = 50_000_000
# A thread that sleeps in the driver may wake some tenths of a millisecond late, so a wait polls at first.
_SPIN_SECONDS = 0.02
_SUSPECT_SECONDS = 1.0

_COMPUTE = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT
_WORK_STAGES = _COMPUTE | vk.PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
_READS = vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT
_TO_WORK = vk.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_READS | _WRITES)
_BETWEEN_LAUNCHES = vk.MemoryBarrier(
    srcAccessMask=vk.ACCESS_SHADER_WRITE_BIT,
    dstAccessMask=vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_SHADER_WRITE_BIT,
)
_TO_HOST = vk.MemoryBarrier(
    srcAccessMask=_WRITES, dstAccessMask=vk.ACCESS_HOST_READ_BIT | vk.ACCESS_HOST_WRITE_BIT
)
_ONE_TIME = vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)


class CommandBuffer:
    """A command buffer, and what its commands need."""

    def __init__(self, context: VulkanContext, commands: ctypes.c_void_p) -> None:
        self.commands = commands
        self.pipeline: object = None
        """The one that is bound."""
        self.kept: list[object] = []
        """What must live until the commands have run."""
        self._has_transferred = True
        """Whether the last command may have been a transfer. Before the first, that is not known."""

        def barrier(before: int, after: int, memory: ctypes.Structure) -> Callable[[], None]:
            function = context.api.unconverted("CmdPipelineBarrier")
            return partial(function, commands, before, after, 0, 1, byref(memory), 0, None, 0, None)

        self._work_barrier = barrier(_WORK_STAGES, _WORK_STAGES, _TO_WORK)
        self._launch_barrier = barrier(_COMPUTE, _COMPUTE, _BETWEEN_LAUNCHES)
        self.host_barrier = barrier(_WORK_STAGES, vk.PIPELINE_STAGE_HOST_BIT, _TO_HOST)

    def barrier(self, transfers: bool) -> None:
        """Goes before each command. Between two launches a cheaper one serves, which leaves out transfers."""
        (self._work_barrier if transfers or self._has_transferred else self._launch_barrier)()
        self._has_transferred = transfers


@dataclass
class Timestamp:
    number: int
    """That of the batch which it ends."""
    ticks: int = 0


class Batch(CommandBuffer):
    """One submission. It raises the queue's semaphore to its number, and is then used again."""

    def __init__(self, context: VulkanContext, pool: int, semaphore: ctypes.c_uint64) -> None:
        super().__init__(context, context.command_buffer(pool, vk.COMMAND_BUFFER_LEVEL_PRIMARY))
        self.number = ctypes.c_uint64()
        self.queries = 0
        self.timestamp: Timestamp | None = None
        signal = vk.TimelineSemaphoreSubmitInfo(
            signalSemaphoreValueCount=1, pSignalSemaphoreValues=self.number
        )
        self.submit_info = byref(
            vk.SubmitInfo(
                pNext=signal,
                commandBufferCount=1,
                pCommandBuffers=self.commands,
                signalSemaphoreCount=1,
                pSignalSemaphores=semaphore,
            )
        )


class VulkanQueue:
    """Ctrl-C may come after any call. So the state changes first, and the driver's call follows at once."""

    def __init__(self, context: VulkanContext, host_memory: MemoryChoice) -> None:
        self._context, self._api = context, context.api
        self._handle = ctypes.c_void_p()
        self._api.GetDeviceQueue(context.handle, context.family, 0, byref(self._handle))
        self._pool = context.command_pool(vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT)
        timeline = vk.SemaphoreCreateInfo(
            pNext=vk.SemaphoreTypeCreateInfo(semaphoreType=vk.SEMAPHORE_TYPE_TIMELINE)
        )
        self._semaphore = ctypes.c_uint64(context.create(self._api.CreateSemaphore, timeline, "a semaphore"))
        self._marker_block = lasting_block(context, host_memory, 4 * _MOST_IN_FLIGHT)
        self._markers = (ctypes.c_uint32 * _MOST_IN_FLIGHT).from_address(self._marker_block.host)
        """A batch ends by writing its number here, since a lost device's semaphores may say "done" too."""
        self._markers[:] = [0] * _MOST_IN_FLIGHT
        self._lock, self._handle_lock = threading.Lock(), threading.Lock()
        self._open: Batch | None = None
        self._unfinished: deque[Batch] = deque()
        """From the oldest to the open one."""
        self._spare: list[Batch] = []
        self.last = 0
        """The number of the batch that has the latest work."""
        self._due = 0.0
        self._spin_seconds = 0.0 if context.adapter.kind is DeviceKind.CPU else _SPIN_SECONDS
        self._is_watched = False
        self._wake = threading.Semaphore(0)
        threading.Thread(target=self._flush_held_work, name=f"cubec {context.name}", daemon=True).start()
        atexit.register(self._finish_at_exit)
        register_at_fork(after_in_child=self._after_fork)

    def add(self, record: Callable[..., None], *arguments: object, transfers: bool = True) -> None:
        """Queues the commands of `record(recording, *arguments)`."""
        with self._lock:
            batch = self._open or self._begin()
            batch.barrier(transfers)
            record(batch, *arguments)
            if time.perf_counter() >= self._due:
                self._submit()
            elif not self._is_watched:
                self._is_watched = True
                self._wake.release()
        if self._context.failure:
            self._context.check_usable()

    def keep(self, thing: object) -> None:
        """Holds a reference until the work so far is done."""
        with self._lock:
            if self._unfinished:
                self._unfinished[-1].kept.append(thing)

    def timestamp(self) -> Timestamp:
        """It ends its batch, so that waiting for it is not waiting for later work."""
        context, api = self._context, self._api
        with self._lock:
            batch = self._open or self._begin()
            if not batch.queries:
                info = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=1)
                batch.queries = context.create(api.CreateQueryPool, info, "a query pool")
            api.CmdResetQueryPool(batch.commands, batch.queries, 0, 1)
            api.CmdWriteTimestamp(batch.commands, vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, batch.queries, 0)
            stamp = batch.timestamp = Timestamp(self.last)
            self._submit()
            self._due = 0.0  # Time that the next launch spent held would count as the device's.
        context.check_usable()
        return stamp

    def has_finished(self, number: int) -> bool:
        with self._lock:
            self._context.check_usable()
            self._retire()
            return not self._unfinished or self._unfinished[0].number.value > number

    def wait_for(self, number: int) -> None:
        """Until that batch and those before it have finished. Other threads go on queueing meanwhile."""
        with self._lock:
            self._context.check_usable()
            if not self._unfinished:
                return
            if number == self.last:
                self._submit()
        self._await(number)
        with self._lock:
            self._retire()

    def wait(self) -> None:
        self.wait_for(self.last)

    def _begin(self) -> Batch:
        context = self._context
        context.check_usable()
        if len(self._unfinished) >= _MOST_IN_FLIGHT:
            self._await(self._unfinished[0].number.value)
        self._retire()
        batch = self._spare.pop() if self._spare else Batch(context, self._pool, self._semaphore)
        context.check(
            self._api.BeginCommandBuffer(batch.commands, byref(_ONE_TIME)), "begin a command buffer"
        )
        self.last = batch.number.value = self.last + 1
        self._open = batch
        self._unfinished.append(batch)
        return batch

    def _submit(self) -> None:
        if (batch := self._open) is None or self._context.failure:
            return
        end, submit, result = self._api.EndCommandBuffer, self._api.QueueSubmit, vk.SUCCESS
        number, markers = batch.number.value, self._marker_block.buffer
        with self._handle_lock:
            batch.barrier(transfers=True)
            self._api.CmdFillBuffer(batch.commands, markers, number % _MOST_IN_FLIGHT * 4, 4, number % 2**32)
            batch.host_barrier()
            try:
                self._open = None
                result = end(batch.commands)
            finally:
                if result := result or submit(self._handle, 1, batch.submit_info, 0):
                    self._context.lose(result, "submit work")
        self._due = time.perf_counter() + _SUBMIT_INTERVAL

    def _await(self, number: int) -> None:
        context = self._context
        info = vk.SemaphoreWaitInfo(
            semaphoreCount=1, pSemaphores=self._semaphore, pValues=ctypes.c_uint64(number)
        )
        result, start, watcher = vk.TIMEOUT, time.perf_counter(), None
        while result == vk.TIMEOUT and not context.failure:
            waited = time.perf_counter() - start
            if waited > _SUSPECT_SECONDS and not watcher:
                watcher = threading.Thread(target=self._watch_for_loss, daemon=True)
                watcher.start()
            timeout = 0 if waited < self._spin_seconds else _WAIT_NANOSECONDS
            result = self._api.WaitSemaphores(context.handle, byref(info), timeout)
        if result == vk.ERROR_DEVICE_LOST:
            context.lose(result, "finish its work")
        if context.failure:
            context.check_usable()
        context.check(result, "wait for work")

    def _watch_for_loss(self) -> None:
        """NVIDIA's driver notices a kernel's bad address only in this call, which Ctrl-C cannot interrupt."""
        with self._handle_lock:
            if (result := self._api.QueueWaitIdle(self._handle)) == vk.ERROR_DEVICE_LOST:
                self._context.lose(result, "finish its work")

    def _retire(self) -> None:
        if not self._unfinished:
            return
        context, reached = self._context, ctypes.c_uint64()
        result = self._api.GetSemaphoreCounterValue(context.handle, self._semaphore, byref(reached))
        # Windows signals the highest value on all of a lost device's semaphores.
        context.check(vk.ERROR_DEVICE_LOST if reached.value > self.last else result, "finish its work")
        while self._unfinished and (number := self._unfinished[0].number.value) <= reached.value:
            if self._markers[number % _MOST_IN_FLIGHT] != number % 2**32:
                context.check(vk.ERROR_DEVICE_LOST, "finish its work")
            if (batch := self._unfinished[0]).timestamp:
                ticks, flags = ctypes.c_uint64(), vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
                result = self._api.GetQueryPoolResults(
                    context.handle, batch.queries, 0, 1, 8, byref(ticks), 8, flags
                )
                context.check(result, "read a timestamp")
                batch.timestamp.ticks = ticks.value
            batch.pipeline, batch.timestamp, batch.kept = None, None, []
            self._spare.append(self._unfinished.popleft())

    def _flush_held_work(self) -> None:
        """Work that no later call submits must still start, so that the host's own work can overlap it."""
        while self._wake.acquire():
            while self._is_watched:
                seen = self.last
                time.sleep(_FLUSH_INTERVAL)
                if self.last == seen:
                    with self._lock:
                        self._submit()
                        self._is_watched = False

    def _finish_at_exit(self) -> None:
        """A driver may crash if it is unloaded while it works. But Ctrl-C may be for an endless kernel."""
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            with suppress(DeviceError):
                self.wait()

    def _after_fork(self) -> None:
        """The next command must begin a batch, which is refused."""
        self._lock, self._open = threading.Lock(), None
