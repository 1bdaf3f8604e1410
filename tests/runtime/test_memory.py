import gc
import sys

import numpy as np
import pytest

import cubec
from cubec.runtime.memory import BlockPool, size_class
from tests.helpers import ROOT
from tests.runtime.kernels import CUBES, SIZE, load, slow_fill

GRID = np.arange(6 * 10, dtype=np.float32).reshape(6, 10)
VIEWS = {
    "rows": lambda a: a[2:5],
    "one row": lambda a: a[-1],
    "one item": lambda a: a[3, np.int64(4)],
    "columns": lambda a: a[:, 1::3],
    "reversed": lambda a: a[::-1, ::-2],
    "new axis": lambda a: a[None, ..., 2],
    "empty": lambda a: a[4:2],
    "transposed": lambda a: a.T,
    "reshaped": lambda a: a[1:4].reshape(5, -1),
    "as bytes": lambda a: a[1].view(np.uint8),
}


def test_usage_follows_allocations_and_cleanup_empties_the_pool(client):
    gc.collect()
    client.memory_cleanup()
    before = client.memory_usage()
    arrays = [client.empty(size, np.uint8) for size in (1, 70_000_001)]
    view = arrays[1][5:]
    del arrays[1]
    during = client.memory_usage()
    assert during.number_allocs == before.number_allocs + 2
    assert during.bytes_in_use == before.bytes_in_use + 70_000_002
    assert during.bytes_padding > before.bytes_padding
    assert during.bytes_reserved >= during.bytes_in_use + during.bytes_padding
    del arrays, view
    client.sync()
    assert client.memory_usage().bytes_in_use == before.bytes_in_use
    assert client.memory_usage().bytes_reserved >= 70_000_001
    client.memory_cleanup()
    assert client.memory_usage() == before


def test_a_freed_block_is_used_again(client):
    client.memory_cleanup()
    address = client.empty(3 << 20, np.uint8).address
    assert client.empty(3 << 20, np.uint8).address == address


def test_the_pool_keeps_no_more_than_its_limit():
    pool = BlockPool(1000)
    for size in (400, 400, 2000, 300):
        pool.give_back(size, object())
        assert 0 < pool.kept_bytes() <= 1000
    assert pool.take(300) and not pool.take(300)


@pytest.mark.parametrize("nbytes", [1, 64, 65, 1000, 1025, (1 << 30) + 1])
def test_a_size_class_wastes_at_most_an_eighth(nbytes):
    assert nbytes <= size_class(nbytes) <= nbytes + max(nbytes // 8, 63)


def test_the_client_works_after_running_out_of_memory(client):
    with pytest.raises(cubec.DeviceError, match="out of memory"):
        client.empty(client.properties.memory.max_page_size + 1, np.uint8)
    assert client.array(GRID).numpy().tolist() == GRID.tolist()


def test_a_failed_allocation_leaves_the_gpus_memory_to_others(cuda):
    kept = cuda.array(GRID)
    with pytest.raises(cubec.DeviceError, match="out of memory"):
        cuda.empty(cuda.properties.memory.max_page_size, np.uint8)
    assert cuda.memory_usage().bytes_reserved < 1 << 30
    assert cuda.empty(2 << 30, np.uint8).nbytes == 2 << 30
    cuda.memory_cleanup()
    assert cuda.array(kept).numpy().tolist() == GRID.tolist()


@pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)
def test_a_view_reads_as_numpys_does(client, take):
    view = take(client.array(GRID))
    np.testing.assert_array_equal(view.numpy(), np.asarray(take(GRID)), strict=True)
    np.testing.assert_array_equal(client.array(view).numpy(), take(GRID))


def test_a_kernel_writes_through_a_view(client):
    x = client.zeros(SIZE + 20, np.float32)
    for _ in range(3):
        load(client, "add").launch(CUBES, x[7:-13], 1.0)
    assert x.numpy().tolist() == [0] * 7 + [3] * SIZE + [0] * 13


def test_strided_views_are_tensors_but_not_buffers(client):
    both = client.array(np.hstack([GRID[:, :6], np.full((6, 6), -1, np.float32)]))
    load(client, "copy2d").launch((1, 2), both[:, :6].T, both[:, 6:])
    np.testing.assert_array_equal(both.numpy(), np.hstack([GRID[:, :6], GRID[:, :6].T]))
    with pytest.raises(cubec.LaunchError, match="overlaps 'from'"):
        load(client, "copy2d").launch((1, 2), both[:, :6], both[:, 5:11])
    with pytest.raises(cubec.LaunchError, match="C-contiguous"):
        load(client, "add").launch(1, both[:, 0], 1.0)


@pytest.mark.parametrize(
    ("take", "error"),
    [
        (lambda a: a[6], IndexError),
        (lambda a: a[[0, 1]], TypeError),
        (lambda a: a[True], TypeError),
        (lambda a: a.T.reshape(60), ValueError),
        (lambda a: a.reshape(7, -1), ValueError),
        (lambda a: a.view("U1"), TypeError),
    ],
)
def test_what_cannot_be_a_view_is_refused(client, take, error):
    with pytest.raises(error):
        take(client.array(GRID))


def test_pinned_copies_follow_their_stream(client):
    stream, x = client.stream(), client.zeros(SIZE, np.float32)
    up, down = client.pinned(SIZE, np.float32), client.pinned(SIZE, np.float32)
    up[:], down[:] = np.arange(SIZE), -1
    slow_fill(client, x, 2.0, stream=stream)
    x.copy_from(up, stream=stream)
    del up
    load(client, "add").launch(CUBES, x, 1.0, stream=stream)
    x.copy_to(down, stream=stream)
    stream.sync()
    assert down.tolist() == list(range(1, SIZE + 1))


def test_copies_go_between_devices_in_order(client):
    x, other = client.zeros(SIZE, np.float32), cubec.client("interp")
    slow_fill(client, x, 2.0, stream=client.stream())
    there = other.array(x)
    load(other, "add").launch(CUBES, there, 1.0)
    x[1:].copy_from(there[1:])
    assert (there.device, client.array(x).numpy().tolist()) == ("interp", [2] + [3] * (SIZE - 1))


def test_an_overlapping_copy_reads_before_it_writes(client):
    x = client.array(np.arange(100_000, dtype=np.int32))
    x[3:].copy_from(x[:-3])
    assert x.numpy().tolist() == [0, 1, 2, *range(99_997)]


def test_a_copy_needs_the_same_shape_and_dtype(client):
    x = client.array(GRID)
    for wrong in (GRID[1:], GRID.astype(np.float64)):
        with pytest.raises(ValueError, match="cannot copy"):
            x.copy_from(wrong)
    with pytest.raises(ValueError, match="read-only"):
        x.copy_to(np.broadcast_to(np.float32(0), GRID.shape))


def test_launches_and_allocations_leave_nothing_behind(client):
    x, add, stream = client.zeros(SIZE, np.float32), load(client, "add"), client.stream()

    def blocks_after(rounds):
        for _ in range(rounds):
            add.launch(CUBES, x, 1.0)
            add.launch(CUBES, client.empty(SIZE, np.float32), 1.0, stream=stream)
            if client.name.startswith("vulkan"):
                client.sync()  # Its command buffers are pooled, and grow with the work in flight.
        client.sync()
        gc.collect()
        return sys.getallocatedblocks(), client.memory_usage().number_allocs

    blocks, arrays = blocks_after(100)
    later_blocks, later_arrays = blocks_after(3000)
    assert later_blocks - blocks < 300 and later_arrays == arrays


def test_resources_are_known_before_a_launch(client):
    resources = client.kernel(ROOT / "examples/matmul.cube").resources
    assert resources.shared_bytes == 2048
    if client.name.startswith("cuda"):
        assert 16 <= resources.registers <= 255 and resources.spill_bytes == resources.local_bytes == 0


def test_spills_are_told_from_local_arrays(cuda):
    lines = [f"%v{n} = load %x[{n}]" for n in range(100)] + ["sync_cube"]
    lines += [f"store %x[{100 - n}], %v{n}" for n in range(100)]
    spilling = "kernel @k(%x: mut buffer<f64>) cube_dim(1024) {\n" + "\n".join(lines) + "\n}"
    indexing = """kernel @k(%x: mut buffer<index>, %n: index) cube_dim(32) {
      %own: local<index, 64> = alloc
      for %i in range(%n) { %v = load %x[%i]; store %own[%v], %i }
      %last = load %own[%n]
      store %x[0], %last
    }"""
    spills, arrays = (cuda.kernel(cubec.parse(text)).resources for text in (spilling, indexing))
    assert spills.spill_bytes >= 400 and spills.registers <= 64
    assert (arrays.spill_bytes, arrays.local_bytes) == (0, 256)


def test_an_array_gives_no_answer_that_ignores_its_values(client):
    x = client.array(GRID)
    assert [row.numpy().tolist() for row in x] == GRID.tolist()
    for question in (lambda: bool(x[0, :2]), lambda: 0.0 in x[0], lambda: list(x[0, 0])):
        with pytest.raises(TypeError, match="an Array"):
            question()


def test_an_arrays_layout_cannot_be_set(client):
    x = client.array(GRID)
    for name, value in (("shape", (600,)), ("dtype", np.dtype(np.float64)), ("writable", False)):
        with pytest.raises(AttributeError, match=f"cannot set '{name}'"):
            setattr(x, name, value)
    np.testing.assert_array_equal(x.numpy(), GRID, strict=True)


@pytest.mark.parametrize("shape", [(0, 1 << 70), (0, 1 << 40, 1 << 40), (1,) * 65])
def test_a_shape_that_could_never_be_read_back_is_refused(client, shape):
    with pytest.raises(ValueError):
        client.empty(shape, np.float32)


@pytest.mark.parametrize("length", [1 << 58, 1 << 70])
def test_too_much_pinned_memory_is_a_device_error(client, length):
    with pytest.raises(cubec.DeviceError, match="pin"):
        client.pinned(length, np.float32)
