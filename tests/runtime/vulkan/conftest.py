"""Devices that differ from lavapipe as GPUs do. They are lavapipe, with other claims and fewer promises."""

from functools import cache

import pytest

from cubec.clients import Client
from cubec.runtime import VulkanRuntime
from cubec.runtime.description import DeviceKind
from cubec.runtime.vulkan import device
from tests.validation import vulkan_client


def new_client(kind=None, families=None, **facts):
    """A device of its own, unprobed, whose driver seems to have said these things."""
    vulkan_client()
    gpu = device.VulkanGpu

    def edited(name, instance, adapter):
        adapter.kind = kind or adapter.kind
        adapter.facts |= facts
        for family in adapter.queue_families:
            for field, value in (families or {}).items():
                setattr(family, field, value)
        return gpu(name, instance, adapter)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "VulkanGpu", edited)
        return Client(VulkanRuntime._start(VulkanRuntime.find_device()))


@cache
def staged_client():
    return new_client(DeviceKind.DISCRETE)


@pytest.fixture(params=["mapped", "staged"])
def client(request, vulkan):
    """The host cannot reach the arrays of the second, as on a discrete GPU."""
    return vulkan if request.param == "mapped" else staged_client()


@pytest.fixture
def answer(monkeypatch):
    """`answer(client, "QueueSubmit", code)` makes the driver's function do nothing, and return that."""
    return lambda client, name, code: monkeypatch.setattr(client._device.context.api, name, lambda *_: code)
