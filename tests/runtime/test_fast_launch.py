"""After two launches, arguments of the same classes take a fast launch. It must let nothing wrong through."""

import pickle
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
from tests.runtime import kernels

MODULE = """
kernel @k(%x: noalias buffer<vec<f32, 4>>, %y: mut buffer<vec<f32, 4>>, %t: tensor<i32, 2>, %a: f32, %n: u8)
    cube_dim(4) {
  %i = absolute_pos
  %v = load %x[%i]
  %corner = load %t[1, 0]
  %c: f32 = cast %corner
  %nf: f32 = cast %n
  %sum = fma %a, %nf, %c
  %wide: vec<f32, 4> = splat %sum
  %r = add %v, %wide
  store %y[%i], %r
}"""


@pytest.fixture(params=["arrays", "numpy"])
def warm(request, client):
    if request.param == "numpy" and client.name != "cpu":
        pytest.skip("only the CPU takes NumPy arrays as they are")
    place = client.array if request.param == "arrays" else np.array
    kernel = client.kernel(cubec.parse(MODULE))
    good = {
        "count": 3,
        "x": place(np.ones(40, np.float32)),
        "y": place(np.full(40, -1, np.float32)),
        "t": place(np.arange(6, dtype=np.int32).reshape(2, 3)),
        "a": 2.0,
        "n": 5,
    }
    for _ in range(2):
        kernel.launch(*good.values())
    return kernel, good, place


def values_of(array):
    return set((array if isinstance(array, np.ndarray) else array.numpy()).tolist())


def test_the_fast_launch_is_taken_and_packs_new_values(warm, monkeypatch):
    kernel, good, _ = warm
    monkeypatch.delattr(type(kernel), "_launch_checked")
    kernel.launch(*(good | {"count": (1, 3), "t": good["t"].T, "a": 0.5, "n": 200}).values())
    assert values_of(good["y"]) == {1 + 0.5 * 200 + 1}


@pytest.mark.parametrize("count", [namedtuple("Size", "x y")(1, 3), [1, 3], np.int64(3)], ids=repr)
def test_any_count_on_the_host_takes_the_fast_launch(warm, monkeypatch, count):
    """PyTorch's shapes are a subclass of tuple."""
    kernel, good, _ = warm
    monkeypatch.delattr(type(kernel), "_launch_checked")
    kernel.launch(*(good | {"count": count, "n": 9}).values())
    assert values_of(good["y"]) == {22}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda good, place: {"count": -1}, "negative"),
        (lambda good, place: {"count": (1 << 15, 1 << 15, 2)}, r"index\(64\)"),
        (lambda good, place: {"count": (np.ones(2, int),)}, "must be an integer"),
        (lambda good, place: {"x": np.ma.array(np.ones(40, np.float32), mask=True)}, "ignore the mask"),
        (lambda good, place: {"count": True}, "must be an integer"),
        (lambda good, place: {"x": place(np.ones(40, np.int32))}, "array of float32"),
        (lambda good, place: {"x": good["x"][:39]}, "vectors of 4"),
        (lambda good, place: {"x": good["x"][::2]}, "C-contiguous"),
        (lambda good, place: {"x": good["x"].view(np.uint8)[1:33].view(np.float32)}, "aligned"),
        (lambda good, place: {"x": good["y"][36:]}, "overlaps 'y'"),
        (lambda good, place: {"x": cubec.client("interp").zeros(40, np.float32)}, "not one on interp"),
        (lambda good, place: {"t": good["t"][0]}, "rank 2"),
        (lambda good, place: {"t": good["t"][::-1]}, "negative"),
        (lambda good, place: {"a": 1e39}, "cannot hold"),
        (lambda good, place: {"n": 256}, "cannot hold"),
        (lambda good, place: {"n": 1.0}, "takes an integer"),
        (lambda good, place: {"extra": 1}, "but got 6"),
    ],
)
def test_a_wrong_argument_is_still_refused(warm, change, cause):
    kernel, good, place = warm
    with pytest.raises(cubec.LaunchError, match=cause):
        kernel.launch(*(good | {"n": 9} | change(good, place)).values())
    assert values_of(good["y"]) == {14}


def test_a_read_only_array_is_still_refused():
    client, frozen = cubec.client("cpu"), np.zeros(40, np.float32)
    frozen.flags.writeable = False
    kernel, rest = client.kernel(cubec.parse(MODULE)), (np.ones((2, 2), np.int32), 1.0, 1)
    for wrap in (np.asarray, client.from_dlpack):
        for _ in range(3):
            kernel.launch(3, frozen, wrap(np.zeros(40, np.float32)), *rest)
        with pytest.raises(cubec.LaunchError, match="read-only"):
            kernel.launch(3, np.ones(40, np.float32), wrap(frozen), *rest)


def test_a_count_with_a_zero_still_runs_nothing(warm):
    kernel, good, _ = warm
    kernel.launch(*(good | {"count": (3, 0), "n": 9}).values())
    assert values_of(good["y"]) == {14}


def test_an_unpickled_array_does_not_spoil_the_fast_launch(cpu, monkeypatch):
    kernel, x, y = cpu.kernel(cubec.parse(MODULE)), np.ones(40, np.float32), np.zeros(40, np.float32)
    for _ in range(2):
        kernel.launch(3, pickle.loads(pickle.dumps(x)), y, np.ones((2, 2), np.int32), 1.0, 1)
    monkeypatch.delattr(type(kernel), "_launch_checked")
    kernel.launch(3, x, y, np.ones((2, 2), np.int32), 2.0, 3)
    assert values_of(y) == {8}


def test_a_fast_launch_for_cuda_takes_only_a_cuda_tensor_with_memory(cpu, monkeypatch):
    """No GPU is needed: a tensor on the host poses as one on a device with the number 0."""
    torch = pytest.importorskip("torch", reason="needs torch")

    class Posing(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return 0

    whole, out = torch.ones(200).as_subclass(Posing), torch.full([200], 77.0).as_subclass(Posing)
    view, elsewhere = whole[128:], torch.ones(200).as_subclass(Posing)
    elsewhere.is_cuda = False
    kernel = cpu.kernel(cubec.parse(kernels.MODULE), "copy")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 0, raising=False)
    monkeypatch.setattr(type(cpu._device), "reads_host_memory", False)
    for _ in range(2):
        kernel._learn((whole, out))
    assert kernel._fast_launch(4, (view, out))
    assert out.tolist() == [1] * 72 + [0] * 128
    assert not kernel._fast_launch(4, (elsewhere, out))
    whole.untyped_storage().resize_(0)
    assert not kernel._fast_launch(4, (view, out))


def test_a_fast_launch_follows_cupys_current_stream(cpu, monkeypatch):
    """No GPU is needed: arrays on the host pose as CuPy's on a device with the number 0."""

    class Posing:
        __module__ = "cupy"
        _c_contiguous = True

        def __init__(self, values, device_id=0):
            self.values, self.dtype, self.size = values, values.dtype, values.size
            self.data = SimpleNamespace(ptr=values.ctypes.data, device_id=device_id)

    current, streams = SimpleNamespace(ptr=5), []
    cuda = SimpleNamespace(get_current_stream={0: current}.get)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    x, out = Posing(np.ones(200, np.float32)), Posing(np.full(200, 77, np.float32))
    kernel = cpu.kernel(cubec.parse(kernels.MODULE), "copy")
    variant = kernel._variants.general()
    run = variant.launcher.dispatch
    spy = variant.launcher._replace(dispatch=lambda *args: (streams.append(args[-1]), run(*args)))
    monkeypatch.setattr(variant, "launcher", spy)
    monkeypatch.setattr(type(cpu._device), "reads_host_memory", False)
    for _ in range(2):
        kernel._learn((x, out))
    for handle in 5, 6:
        current.ptr = handle
        assert kernel._fast_launch(4, (x, out))
    assert streams == [5, 6] and set(out.values) == {1}
    assert not kernel._fast_launch(4, (Posing(x.values, device_id=1), out))


@pytest.mark.parametrize("library", ["arrays", "numpy", "torch"])
def test_noalias_tensors_take_the_fast_launch_unless_their_ranges_meet(cpu, library):
    wrap = {"arrays": cpu.from_dlpack, "numpy": np.asarray}.get(library)
    wrap = wrap or pytest.importorskip("torch", reason="needs torch").from_numpy
    kernel, whole = cpu.kernel(cubec.parse(kernels.MODULE), "copy2d"), np.empty(800, np.float32)

    def block(start):
        """It spans 9 * 20 + 9 items."""
        return whole[start : start + 200].reshape(10, 20)[:, :9]

    def launch(how, start):
        whole[:] = np.arange(800)
        expected = block(300).copy()
        launched = how((2, 2), (wrap(block(300)), wrap(block(start))))
        return launched, np.array_equal(block(start), expected)

    def checked(count, args):
        kernel.launch(count, *args)

    for _ in range(2):
        launch(checked, 0)
    for start in 300 - 189, 300 + 189:
        assert launch(kernel._fast_launch, start) == (True, True)
    for start in 300 - 188, 300 + 188:
        assert launch(kernel._fast_launch, start) == (False, False)
        with pytest.raises(cubec.LaunchError, match="overlaps 'from'"):
            launch(checked, start)
    assert launch(kernel._fast_launch, 310) == (False, False)
    assert launch(checked, 310) == (None, True)
