"""`kernel.bind`: a call does what `launch` would."""

import numpy as np
import pytest

import cubec
from cubec.lang import Buffer, Comptime, MutBuffer, absolute_pos, f32
from cubec.runtime.bound import Call
from tests.runtime.kernels import CUBES, SIZE, load, slow_fill

OFFSET = 0


@cubec.kernel(cube_dim=2)
def power(x: Buffer[f32], out: MutBuffer[f32], a: f32 = 1.0, n: Comptime[int] = 1):
    out[absolute_pos()] = a * x[absolute_pos()] ** n + OFFSET


@pytest.fixture(params=["cubec", "numpy", "torch"])
def make(request, client):
    if request.param == "numpy" and client.name != "cpu":
        pytest.skip("only the CPU takes NumPy's arrays")
    if request.param == "torch" and client.name.startswith("vulkan"):
        pytest.skip("PyTorch has no tensors on Vulkan")
    if request.param == "torch":
        torch = pytest.importorskip("torch")
        return lambda value, size=SIZE: torch.full([size], float(value), device=client.name)
    put = client.array if request.param == "cubec" else np.array
    return lambda value, size=SIZE: put(np.full(size, value, np.float32))


def values_of(array):
    return set(np.ravel(array.tolist() if hasattr(array, "tolist") else array.numpy()))


def test_calls_take_the_fast_launch_and_replacements_last_for_one(client, make, monkeypatch):
    x, other = make(0), make(100, 70)
    add = load(client, "add").bind(CUBES, x, 1.0)
    for _ in range(2):
        add()
        add(amount=10.0)
        add(amount=2.0, x=other)
        monkeypatch.setattr(Call, "run", None)
    assert values_of(x) == {22} and values_of(other) == {104}


def test_wrong_arguments(client, make):
    copy = load(client, "copy2d")
    with pytest.raises(cubec.LaunchError, match=r"'from'.*rank 2"):
        copy.bind(1, make(0), make(0))
    x, y, z = (make(value, 64).reshape(8, 8) for value in (1, 2, 3))
    bound = copy.bind(1, x, y)
    for _ in range(2):
        bound(to=z)
        with pytest.raises(cubec.LaunchError, match="overlaps"):
            bound(to=x)
        with pytest.raises(cubec.LaunchError, match=r"no parameter 'too'.*'to'"):
            bound(too=z)
    assert values_of(z) == {1} and values_of(y) == {2}


def test_streams_and_graphs(client):
    x, out, side = client.zeros(SIZE, np.float32), client.zeros(SIZE, np.float32), client.stream()
    copy, add = load(client, "copy").bind(CUBES, x, out), load(client, "add").bind(CUBES, out, 1.0)
    slow_fill(client, x, 3.0, stream=side)
    copy()
    add(stream=side)
    add(stream=side)
    with client.capture() as graph:
        add()
        add(amount=10.0)
    assert values_of(out) == {5}
    graph.replay()
    assert values_of(out) == {16}


def test_a_python_kernel(client, make, monkeypatch):
    x, out = make(3, 4), make(77, 4)
    bound = power.bind(2, x, out=out)
    for replaced, expected in 2 * [({}, 3), ({"a": 2.0}, 6), ({"n": 2}, 9), ({"x": make(5, 6)}, 5)]:
        bound(**replaced)
        assert values_of(out) == {expected}
    monkeypatch.setitem(globals(), "OFFSET", 100)
    bound()
    assert values_of(out) == {103}
    with pytest.raises(cubec.KernelFault, match="out of bounds"):
        bound(x=make(5, 3))
        client.sync()


def test_a_tensor_may_change_after_it_is_bound(cpu):
    torch = pytest.importorskip("torch")
    x, out = torch.ones(4), torch.zeros(4)
    bound = load(cpu, "copy").bind(1, x, out)
    x.data = torch.full([4], 2.0)
    bound()
    assert out.tolist() == [2] * 4 and out._version == 1
    x.requires_grad_()
    bound()
    with pytest.raises(RuntimeError, match="no gradient"):
        out.sum().backward()


def test_an_array_may_join_autograd_after_it_is_bound(cpu):
    torch = pytest.importorskip("torch")
    x = cpu.zeros(4, np.float32)
    add = load(cpu, "add").bind(1, x, 1.0)
    tensor = torch.from_dlpack(x)
    add(), add()
    assert tensor._version == 2 and tensor.tolist() == [2] * 4


def test_counts_that_are_empty_or_in_an_array(client):
    x, count = client.zeros(SIZE, np.float32), client.zeros(1, np.uint32)
    load(client, "add").bind(0, x, 1.0)()
    add = load(client, "add").bind(count, x, 1.0)
    add()
    count.copy_from(np.array([2], np.uint32))
    add()
    assert x.numpy().tolist() == [1] * 128 + [0] * 72


def test_a_tuned_kernel_binds_its_winner(client):
    tuned = cubec.autotune({"n": [2]}, progress=False)(power)
    x, out = client.array(np.full(4, 3, np.float32)), client.zeros(4, np.float32)
    bound = tuned.bind(lambda n: (client.array(np.int32(n)), 1), x, out, client.array(np.float32(2)))
    bound()
    assert values_of(out) == {18}
    bound(a=3.0)
    assert values_of(out) == {27}
