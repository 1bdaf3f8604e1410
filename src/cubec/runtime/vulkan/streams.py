"""Streams and events. A device's streams share its one queue, so none ever has to wait for another."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cubec.runtime.streams import Event, Stream
from cubec.runtime.vulkan.capabilities import timestamp_bits
from cubec.target.device import TimingMethod

if TYPE_CHECKING:
    from cubec.runtime.vulkan.device import VulkanGpu


class VulkanEvent(Event):
    _device: VulkanGpu

    def __init__(self, device: VulkanGpu) -> None:
        super().__init__(device)
        self._stamp = device.queue.timestamp()

    @property
    def done(self) -> bool:
        return self._device.queue.has_finished(self._stamp.number)

    def sync(self) -> None:
        self._device.queue.wait_for(self._stamp.number)
        self._device.faults.poll()

    def _seconds_since(self, start: Event) -> float:
        assert isinstance(start, VulkanEvent)
        if start._stamp.number > self._stamp.number:
            return -start._seconds_since(self)
        adapter = self._device.context.adapter
        ticks = (self._stamp.ticks - start._stamp.ticks) % (1 << timestamp_bits(adapter))
        return ticks * float(adapter.facts["timestampPeriod"]) / 1e9


class VulkanStream(Stream):
    _device: VulkanGpu

    def record(self) -> Event:
        if self._device.properties.timing_method is TimingMethod.Device:
            return VulkanEvent(self._device)
        self._device.wait()
        return Event(self._device)

    def sync(self) -> None:
        self._device.wait()
        self._device.faults.poll()
