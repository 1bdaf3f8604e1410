"""Blocks, staging and the lack of memory."""

import gc
import itertools

import numpy as np
import pytest

from cubec import DeviceError
from cubec.runtime.description import DeviceKind
from cubec.runtime.vulkan import structs as vk
from cubec.runtime.vulkan import transfers
from tests.runtime.vulkan.conftest import new_client, staged_client
from tests.runtime.vulkan.handmade import step, stepped

MIB = 1 << 20


def noise(size):
    return np.random.default_rng(size).integers(1, 256, size, np.uint8)


def test_the_host_maps_no_array_of_a_discrete_gpu(vulkan):
    is_discrete = vulkan._device.context.adapter.kind is DeviceKind.DISCRETE
    for client, is_mapped in (vulkan, not is_discrete), (staged_client(), False):
        block, _ = client._device._pool.locate((kept := client.empty(4, np.uint8)).address)
        assert bool(block.host) == is_mapped and kept.address % 256 == 0


@pytest.mark.parametrize("size", [1, 1000, 1001, 4000, 9003])
def test_a_transfer_goes_in_pieces_and_in_order_with_launches(client, monkeypatch, size):
    monkeypatch.setattr(transfers, "_PIECE_BYTES", 1000)
    kernel, expected = client.kernel(step()), noise(10_000)
    x = client.array(expected)
    kernel.launch(2500, x.view(np.uint32), 7)
    x[3 : 3 + size].copy_from(source := noise(size))
    source[:] = 0  # The copy has read it already.
    kernel.launch(2500, x.view(np.uint32), 9)
    expected = stepped(expected.view(np.uint32), 7).view(np.uint8)
    expected[3 : 3 + size] = noise(size)
    expected = stepped(expected.view(np.uint32), 9).view(np.uint8)
    x[3 : 3 + size].copy_to(part := np.zeros(size, np.uint8))
    assert np.array_equal(part, expected[3 : 3 + size]) and np.array_equal(x.numpy(), expected)


def test_pinned_arrays_are_copied_with_or_without_a_stream(client):
    kernel, x, stream = client.kernel(step()), client.zeros(100, np.uint32), client.stream()
    up, down = client.pinned(110, np.uint32)[10:], client.pinned(100, np.uint32)
    for number, options in enumerate([{}, {"stream": stream}]):
        up[:], down[:] = number + 5, 0
        kernel.launch(100, x, 1)
        x.copy_from(up, **options)
        kernel.launch(100, x, 2)
        x.copy_to(down, **options)
        if options:
            stream.sync()
        assert np.array_equal(down, stepped(up, 2))


@pytest.mark.parametrize(("start", "size"), [(0, 1), (1, 2), (1, 3), (3, 6), (4, 8), (2, 13)])
def test_a_fill_and_a_copy_may_start_and_end_at_any_byte(client, start, size):
    x, y, expected = client.array(noise(16)), client.array(noise(17)), noise(16)
    client._device.fill(x.address + start, size, 0xA5)
    expected[start : start + size] = 0xA5
    y[1:].copy_from(x)
    assert y.numpy().tolist() == [noise(17)[0], *expected]


def test_a_copy_goes_between_two_devices(vulkan):
    assert np.array_equal(vulkan.array(staged_client().array(vulkan.array(noise(99)))).numpy(), noise(99))


def test_arrays_of_any_size_and_lifetime_never_overlap(client):
    random, live = np.random.default_rng(0), {}
    for number in range(400):
        if len(live) > 30:
            del live[random.choice(list(live))]
        live[number] = client.empty(int(2 ** random.uniform(0, 24)), np.uint8)
        spans = sorted((each.address, each.address + each.nbytes) for each in live.values())
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


def test_small_arrays_share_a_block_and_a_clean_up_gives_it_back():
    client = new_client(maxMemoryAllocationCount=4)
    arrays = [client.empty(1000, np.uint8) for _ in range(5000)]
    assert client.memory_usage().bytes_reserved == 128 * MIB
    del arrays
    # The freed ranges merge, so this needs no second block, which the driver would not allow.
    whole = client.empty(120 * MIB, np.uint8)
    with pytest.raises(DeviceError, match="out of memory"):
        client.empty(100 * MIB, np.uint8)
    del whole
    client.memory_cleanup()
    assert client.memory_usage().bytes_reserved == 0


def test_a_block_outlives_its_array_until_the_work_is_done(client, monkeypatch):
    """The validation layer reports a buffer that is destroyed while a command refers to it."""
    monkeypatch.setattr("cubec.runtime.vulkan.heaps.bytes_to_keep", lambda memory: 0)
    large, small = client.empty(130 * MIB, np.uint8), client.zeros(8, np.uint8)
    client._device.queue._due = float("inf")
    large[:8].copy_from(noise(8))
    small.copy_from(large[:8])
    del large
    larger = client.empty(200 * MIB, np.uint8)
    gc.collect()
    assert np.array_equal(small.numpy(), noise(8))
    del larger
    client.memory_cleanup()


@pytest.mark.parametrize("code", [vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_OUT_OF_HOST_MEMORY])
def test_a_lack_of_memory_raises_and_harms_no_array(answer, monkeypatch, code):
    client = staged_client()
    kept = client.array(noise(100))
    answer(client, "AllocateMemory", code)
    with pytest.raises(DeviceError, match=f"is out of memory: cannot allocate {300 * MIB} bytes"):
        client.zeros(300 * MIB, np.uint8)
    with pytest.raises(DeviceError, match="the host is out of memory"):
        client.pinned(300 * MIB, np.uint8)
    with pytest.raises(DeviceError, match="the host is out of memory"):
        kept.numpy()  # The clean-up took the staging memory.
    monkeypatch.undo()
    assert np.array_equal(kept.numpy(), noise(100))


def test_no_allocation_is_larger_than_the_driver_allows():
    most = 201 * MIB
    client = new_client(DeviceKind.DISCRETE, maxMemoryAllocationSize=most)
    assert client.properties.memory.max_page_size == most
    x = client.empty(most - 256, np.uint8)
    x[-9:].copy_from(noise(9))
    assert np.array_equal(x[-9:].numpy(), noise(9)) and client.memory_usage().bytes_reserved == most
    with pytest.raises(DeviceError, match="out of memory"):
        client.empty(most + 1, np.uint8)
