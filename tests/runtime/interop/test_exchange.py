"""Arrays go both ways between cubec and other frameworks, with no copy, and in order with their streams."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

import cubec
from tests.runtime.kernels import CUBES, SIZE, load, slow_fill

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def needs(package):
    return pytest.importorskip(package, reason=f"needs {package}")


def place_of(client):
    return "cuda" if client.name.startswith("cuda") else "cpu"


class OnlyDlpack:
    """A framework that cubec has never heard of, from before DLPack 1."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OnlyCudaInterface:
    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


@pytest.mark.parametrize("take", [np.asarray, np.from_dlpack])
def test_numpy_shares_a_cpu_array_and_keeps_it(take):
    client = cubec.client("cpu")
    x = client.array(np.arange(12, dtype=np.int16).reshape(3, 4))
    shared = take(x[1:, ::2])
    shared += 100
    assert x.numpy()[1].tolist() == [104, 5, 106, 7]
    del x
    client.zeros((3, 4), np.int16)
    assert shared.tolist() == [[104, 106], [108, 110]]


@pytest.mark.parametrize(
    "dtype", [np.bool_, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
def test_dlpack_round_trips_dtype_and_layout(client, dtype):
    host = np.arange(12).reshape(3, 4).astype(dtype)
    view = client.array(host)[1:].T
    back = client.from_dlpack(OnlyDlpack(view))
    assert (back.address, back.strides, back.dtype) == (view.address, view.strides, np.dtype(dtype))
    del view
    client.zeros((3, 4), dtype)
    np.testing.assert_array_equal(back.numpy(), host[1:].T)


def test_any_dlpack_array_is_an_argument(client):
    x = client.zeros(SIZE, np.float32)
    slow_fill(client, x, 2.0, stream=client.stream())
    load(client, "add").launch(CUBES, OnlyDlpack(x), 1.0)
    assert set(x.numpy().tolist()) == {3}


def test_a_borrowed_array_is_let_go():
    host = np.zeros(SIZE, np.float32)
    alive, client = weakref.ref(host), cubec.client("cpu")
    borrowed = client.from_dlpack(OnlyDlpack(host))
    del host
    assert alive() is not None
    del borrowed
    assert alive() is None


def test_what_cannot_be_shared_says_why():
    client = cubec.client("cpu")
    with pytest.raises(cubec.LaunchError, match=r"parameter 'x'.*not of complex64"):
        load(client, "add").launch(1, OnlyDlpack(np.zeros(4, np.complex64)), 1.0)
    with pytest.raises(TypeError, match="neither DLPack"):
        client.from_dlpack([1, 2])
    with pytest.raises(BufferError, match="no type for float4"):
        client.zeros(4, ml_dtypes.float4_e2m1fn).__dlpack__()
    assert not hasattr(client.zeros(4, np.uint8), "__cuda_array_interface__")


def test_torch_both_ways(client):
    torch = needs("torch")
    theirs = torch.nn.Parameter(torch.ones(SIZE, device=place_of(client)))
    for _ in range(4):
        load(client, "add").launch(CUBES, theirs, 1.0)
    assert set(theirs.tolist()) == {5}
    with pytest.raises(cubec.LaunchError, match="array of float32"):
        load(client, "add").launch(CUBES, torch.nn.Parameter(theirs.double()), 1.0)

    grid = torch.arange(30.0, device=place_of(client)).reshape(5, 6)
    ours = client.zeros((6, 5), np.float32)
    for _ in range(4):
        grid += 1
        load(client, "copy2d").launch((1, 2), grid.T, torch.from_dlpack(ours))
    np.testing.assert_array_equal(ours.numpy(), grid.T.cpu().numpy())
    halves = client.from_dlpack(grid.bfloat16())
    assert halves.dtype == ml_dtypes.bfloat16 and torch.from_dlpack(halves).equal(grid.bfloat16())


def test_array_copies_any_frameworks_array_from_the_host(client):
    host = cubec.client("cpu").array(np.arange(6).astype(ml_dtypes.bfloat16))
    copy = client.array(OnlyDlpack(host[::2]))
    assert (copy.dtype, copy.numpy().tolist()) == (ml_dtypes.bfloat16, [0, 2, 4])


def test_array_copies_a_tensor_that_wants_gradients(client):
    torch = needs("torch")
    for place in {"cpu", place_of(client)}:
        assert client.array(torch.ones(3, device=place, requires_grad=True)).numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("protocol", ["from_dlpack", "asarray"])
def test_an_array_is_not_reused_while_cupys_side_stream_reads_it(cuda, protocol):
    cupy, threes = needs("cupy"), cuda.array(np.full(SIZE, 3, np.float32))
    with cupy.cuda.Stream(non_blocking=True):
        theirs, busy, result = getattr(cupy, protocol)(threes), *cupy.zeros((2, SIZE), np.float32)
        load(cuda, "copy").launch(CUBES, busy, result)
        slow_fill(cuda, busy, 1.0)
        load(cuda, "copy").launch(CUBES, theirs, result)
        del threes, theirs
        eights = cuda.array(np.full(SIZE, 8, np.float32))
        assert set(result.tolist()) == {3} and set(eights.numpy().tolist()) == {8}


def test_jax_both_ways_but_never_written(client):
    jax = needs("jax")
    with jax.default_device(jax.devices(place_of(client))[0]):
        theirs, ours = jax.numpy.arange(SIZE, dtype=np.float32) * 2, client.zeros(SIZE, np.float32)
        load(client, "copy").launch(CUBES, theirs, ours)
        with pytest.raises(cubec.LaunchError, match="read-only"):
            load(client, "add").launch(CUBES, theirs, 1.0)
        back = jax.dlpack.from_dlpack(ours)
        assert back.unsafe_buffer_pointer() == ours.address
        assert back.tolist() == list(range(0, 2 * SIZE, 2))


def test_an_array_on_the_wrong_device_is_refused(cuda):
    torch = needs("torch")
    with pytest.raises(cubec.LaunchError, match="on the host, not on cuda:0"):
        load(cuda, "add").launch(CUBES, torch.zeros(SIZE), 1.0)
    with pytest.raises(cubec.LaunchError, match="on cuda:0, not on cpu"):
        load(cubec.client("cpu"), "add").launch(CUBES, torch.zeros(SIZE, device="cuda"), 1.0)
    with pytest.raises(TypeError, match="copy it to the host"):
        np.asarray(cuda.zeros(1, np.uint8))


@pytest.mark.parametrize("stream", ["theirs", "given", "ours"])
def test_a_launch_is_in_order_with_torchs_side_stream(cuda, stream):
    torch, add = needs("torch"), load(cuda, "add")
    side = torch.cuda.Stream()
    options = {"theirs": {}, "given": {"stream": side}, "ours": {"stream": cuda.stream()}}[stream]
    for _ in range(4):  # The later rounds take the fast launch.
        with torch.cuda.stream(side):
            x = torch.zeros(SIZE, device="cuda")
            torch.cuda._sleep(50_000_000)
            x.fill_(2)
            add.launch(CUBES, x, 1.0, **options)
            x *= 2
            assert set(x.tolist()) == {6}
            slow_fill(cuda, x, 4.0, **options)
            assert set((x * 2).tolist()) == {8}


def test_a_launch_is_in_order_with_cupys_stream(cuda):
    cupy, copy = needs("cupy"), load(cuda, "copy")
    ours = cuda.zeros(SIZE, np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(SIZE, np.float32)
        for value in range(4):
            slow_fill(cuda, x, float(value))
            x += 1
            copy.launch(CUBES, x, ours)
            assert set(x.tolist()) == {value + 1}
    del x
    gc.collect()
    assert set(ours.numpy().tolist()) == {4}


@pytest.mark.parametrize("protocol", ["from_dlpack", "asarray"])
def test_cupy_waits_for_the_array_that_it_takes(cuda, protocol):
    cupy, x = needs("cupy"), cuda.zeros(SIZE, np.float32)
    slow_fill(cuda, x, 2.0, stream=cuda.stream())
    with cupy.cuda.Stream(non_blocking=True):
        theirs = getattr(cupy, protocol)(x)
        assert theirs.data.ptr == x.address
        del x
        cuda.zeros(SIZE, np.float32)
        assert set((theirs + 1).tolist()) == {3}


def test_the_cuda_array_interface_alone_is_enough(cuda):
    cupy = needs("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(SIZE, np.float32)
        slow_fill(cuda, x, 2.0)
        load(cuda, "add").launch(CUBES, OnlyCudaInterface(x), 1.0)
        assert set(x.tolist()) == {3}


def test_torchs_graph_captures_a_launch(cuda):
    torch, add = needs("torch"), load(cuda, "add")
    x, graph = torch.zeros(SIZE, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(3):
            add.launch(CUBES, x, 1.0)
    graph.replay()
    graph.replay()
    assert set(x.tolist()) == {6}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn(cuda):
    x, add = cuda.zeros(SIZE, np.float32), load(cuda, "add")
    for _ in range(3):
        add.launch(CUBES, x, 1.0)
    forking = multiprocessing.get_context("fork")
    errors = forking.SimpleQueue()

    def child():
        for action in (lambda: add.launch(CUBES, x, 1.0), x.numpy, lambda: cuda.empty(1, np.uint8)):
            try:
                action()
                errors.put("no error")
            except cubec.DeviceError as error:
                errors.put(str(error))

    process = forking.Process(target=child)
    process.start()
    process.join(30)
    assert process.exitcode == 0
    assert all("'spawn'" in errors.get() for _ in range(3))
    assert set(x.numpy().tolist()) == {3}


def test_importing_and_using_the_cpu_does_not_start_cuda():
    script = "import cubec, sys; cubec.client('cpu').zeros(1, 'f4'); print('cuda.bindings' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_a_tensor_whose_memory_is_not_its_values_is_refused(client):
    torch, copy, out = needs("torch"), load(client, "copy"), client.zeros(1, np.float32)
    good, freed = torch.ones(1, device=place_of(client)), torch.ones(200, device=place_of(client))
    negated = torch.tensor([1 + 2j], device=place_of(client)).conj().imag
    view = freed[128:]
    freed.untyped_storage().resize_(0)
    for _ in range(3):  # The later rounds meet the fast launch.
        with pytest.raises(cubec.LaunchError, match="resolve_neg"):
            copy.launch(1, negated, out)
        with pytest.raises(cubec.LaunchError, match="has no memory"):
            copy.launch(1, freed, out)
        with pytest.raises(cubec.LaunchError, match="has no memory"):
            copy.launch(1, view, out)
        copy.launch(1, good, out)
    shrunk = torch.ones(200, device=place_of(client))
    shrunk.untyped_storage().resize_(799)
    with pytest.raises(cubec.DeviceError, match="freed or shrunk"):
        client.from_dlpack(shrunk)
    with pytest.raises(cubec.DeviceError, match="has no memory"):
        client.from_dlpack(view)
    copy.launch(1, negated.resolve_neg(), out)
    assert out.numpy().tolist() == [-2]


def test_a_producer_is_asked_not_to_copy_and_a_copy_is_refused(cpu):
    class Copying(OnlyDlpack):
        """It copies unless it is told not to, or even then."""

        def __dlpack__(self, *, stream=None, max_version=None, copy=None):
            return self.array.__dlpack__(max_version=max_version, copy=always or copy is not False)

    x, always = np.ones(SIZE, np.float32), False
    load(cpu, "add").launch(CUBES, Copying(x), 1.0)
    assert set(x) == {2}
    always = True
    with pytest.raises(cubec.LaunchError, match=r"only a copy.*client\.array"):
        load(cpu, "add").launch(CUBES, Copying(x), 1.0)
    with pytest.raises(cubec.DeviceError, match="only a copy"):
        cpu.from_dlpack(Copying(x))
    assert set(cpu.array(Copying(x)).numpy()) == {2}


def test_jaxs_tracers_are_refused_and_its_callback_works(cpu):
    jax, out = needs("jax"), np.zeros(SIZE, np.float32)
    x = jax.device_put(np.full(SIZE, -1, np.float32), jax.devices("cpu")[0])
    for call in (cpu.array, lambda x: load(cpu, "copy").launch(CUBES, x, out)):
        for transform in (jax.jit, jax.grad, jax.vmap):
            with pytest.raises(cubec.CubecError, match=r"cubec\.jax\.op"):
                transform(call)(x)
    relu = jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(cubec.kernels.relu(x)), x, x))
    assert set(relu(x).tolist()) == {0}


def test_a_mask_or_a_class_is_not_taken_for_an_array(cpu):
    with pytest.raises(cubec.DeviceError, match="has a mask"):
        cpu.from_dlpack(np.ma.array([1.0], mask=True))
    with pytest.raises(cubec.LaunchError, match="takes an array, not a value of type type"):
        load(cpu, "add").launch(1, np.ndarray, 1.0)


def test_a_negative_stride_is_never_exported(cpu):
    x = cpu.array(np.arange(6).reshape(2, 3))
    with pytest.raises(BufferError, match="negative stride"):
        x[::-1].__dlpack__()
    assert np.from_dlpack(x[::-1], copy=True).tolist() == [[3, 4, 5], [0, 1, 2]]
    row = np.from_dlpack(x[::-1][:1, ::2])
    assert row.tolist() == [[3, 5]] and min(row.strides) > 0


def test_an_array_of_our_own_keeps_its_stream_order_through_from_dlpack(client):
    x, y = client.zeros(SIZE, np.float32), client.zeros(SIZE, np.float32)
    same, copy = client.from_dlpack(x), load(client, "copy")
    assert same._memory is x._memory
    slow_fill(client, x, 2.0, stream=client.stream())
    copy.launch(CUBES, same, y)
    assert set(y.numpy().tolist()) == {2}
