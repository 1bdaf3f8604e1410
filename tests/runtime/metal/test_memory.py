"""Buffers: views, transfers in order with the GPU's work, reuse, and running out."""

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec import DeviceError, LaunchError
from tests.runtime import test_records
from tests.runtime.metal.fake.objects import Gpu
from tests.runtime.metal.kernels import SENTINEL, add_on, compiled, full
from tests.sampling import slow


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, ml_dtypes.bfloat16, np.int64])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (4, 6)])
def test_arrays_go_there_and_back(metal, dtype, shape):
    values = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    there = metal.array(values)
    np.testing.assert_array_equal(metal.array(there).numpy(), values)
    np.testing.assert_array_equal(there.T.numpy(), values.T)
    np.testing.assert_array_equal(metal.zeros(shape, dtype).numpy(), np.zeros(shape, dtype))


def test_views_are_bound_at_their_offsets(metal):
    whole = metal.array(np.arange(20, dtype=np.int32))
    add_on(metal).launch(2, whole[1:8], whole[11:18], 100)
    assert whole.numpy().tolist() == [*range(11), *range(101, 108), 18, 19]


def test_strided_views_are_tensors(metal):
    text = """
    kernel @copy(%x: tensor<i32, 2>, %y: mut tensor<i32, 2>) cube_dim(2, 2) {
      %j = absolute_pos_x; %i = absolute_pos_y; %v = load %x[%i, %j]; store %y[%i, %j], %v
    }"""
    values, expected = np.arange(48, dtype=np.int32).reshape(6, 8), np.full((6, 8), SENTINEL, np.int32)
    x, y = metal.array(values), metal.array(expected)
    metal.kernel(compiled(text)).launch((2, 2), x.T[2:5, 1:5], y[1::2, 3:7])
    expected[1::2, 3:7] = values.T[2:5, 1:5]
    np.testing.assert_array_equal(y.numpy(), expected)


def test_empty_arrays_are_arguments(metal):
    add, y = add_on(metal), full(metal)
    add.launch(2, y[:0], metal.empty(0, np.int32), 1)
    add.launch(2, metal.empty(0, np.int32), y, 5)
    assert y.numpy().tolist() == [5] * 8


def test_an_overlap_with_a_written_argument_is_refused(metal):
    add, whole = add_on(metal), full(metal, 1, 16)
    for _ in range(3):  # Then the launch has a fast launch, which must refuse too.
        add.launch(2, whole[:8], whole[8:], 1)
    for x, y in ((whole, whole), (whole[:9], whole[8:])):
        with pytest.raises(LaunchError, match=r"'y' .* overlaps 'x'; metal\S* allows that only if neither"):
            add.launch(2, x, y, 5)
    assert whole.numpy().tolist() == [1] * 8 + [2] * 8


def test_the_host_reads_and_writes_in_order_with_kernels(metal):
    add, x, y, z = add_on(metal), full(metal, 1), full(metal), full(metal)
    add.launch(2, x, y, 10)
    x.copy_from(np.full(8, 2, np.int32))
    add.launch(2, x, z, 20)
    got = np.empty((2, 8), np.int32)
    z.copy_to(got[0])
    y.copy_to(got[1])
    assert got.tolist() == [[22] * 8, [11] * 8]


def test_the_host_does_not_wait_for_work_on_other_buffers(metal, gpu):
    add_on(metal).launch(2, full(metal, 1), y := full(metal), 1)
    after = metal.default_stream.record()
    full(metal, 5, size=1000).copy_to(np.empty(1000, np.int32))
    assert not after.done
    assert y.numpy().tolist() == [2] * 8


@pytest.mark.parametrize(("start", "size"), [(4, 8), (1, 8), (4, 7)])
def test_a_copy_follows_the_kernel_before_it(metal, start, size):
    y, z = full(metal), metal.array(np.full(16, 9, np.uint8))
    add_on(metal).launch(2, full(metal, 0), y, 0x01010101)
    z[start : start + size].copy_from(y.view(np.uint8)[:size])
    assert z.numpy().tolist() == [9] * start + [1] * size + [9] * (16 - start - size)


def test_a_copy_between_gpus_waits_for_both(install):
    install(Gpu(registry_id=1), Gpu(registry_id=2))
    first, second = cubec.client("metal:0"), cubec.client("metal:1")
    source, target, earlier = full(first), full(second, 1), full(second)
    add_on(first).launch(2, full(first, 4), source, 1)
    add_on(second).launch(2, target, earlier, 1)
    target.copy_from(source)
    assert (target.numpy().tolist(), earlier.numpy().tolist()) == ([5] * 8, [2] * 8)


@pytest.mark.parametrize(
    "reuse",
    [
        lambda metal: full(metal, 8),
        lambda metal: metal.zeros(8, np.int32),
        lambda metal: metal.zeros(31, np.uint8),
    ],
    ids=["write", "blit", "fill on the host"],
)
def test_a_dropped_array_keeps_its_contents_for_queued_work(metal, gpu, reuse):
    add, y = add_on(metal), full(metal)
    add.launch(2, full(metal, 3), y, 0)
    buffers = set(gpu.buffers)
    again = reuse(metal)
    assert set(gpu.buffers) == buffers
    assert y.numpy().tolist() == [3] * 8
    assert 3 not in again.numpy()


def test_buffers_are_pooled_until_a_clean_up(metal, gpu):
    at_rest = dict(gpu.buffers)
    for _ in range(200):
        metal.zeros(1000, np.int32)
    assert len(gpu.buffers) == len(at_rest) + 1
    usage = metal.memory_usage()
    assert (usage.number_allocs, usage.bytes_reserved) == (0, 4096)
    metal.memory_cleanup()
    assert gpu.buffers == at_rest


@slow
def test_out_of_memory_leaves_the_client_working(install):
    install(gpu := Gpu(memory=1 << 20, buffer=600_001))
    metal = cubec.client("metal")
    with pytest.raises(DeviceError, match="out of memory"):
        metal.empty(600_002, np.uint8)
    largest = metal.zeros(600_001, np.uint8)
    with pytest.raises(DeviceError, match="cannot allocate 500000 bytes with 600001 in use"):
        metal.empty(500_000, np.uint8)
    del largest
    # The second fits only once the GPU has let go of the first.
    metal.zeros(500_000, np.uint8)
    assert not metal.zeros(580_000, np.uint8).numpy().any()
    gpu.grants_memory = False
    with pytest.raises(DeviceError, match="out of memory"):
        metal.empty(8, np.uint8)


@pytest.mark.parametrize("dtype", test_records.DTYPES, ids=str)
def test_complex_numbers_and_records(metal, dtype):
    test_records.check_copies_and_views(metal, dtype)
