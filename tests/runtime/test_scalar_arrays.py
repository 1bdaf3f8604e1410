"""An array with no axes, used as a number."""

import operator

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang import MutBuffer, absolute_pos, f32, i32
from tests.runtime.kernels import CUBES, SIZE, load, slow_fill


@cubec.kernel(cube_dim=2)
def fill(a: f32, n: i32, on: bool, out: MutBuffer[f32]):
    out[absolute_pos()] = a * n if on else -1


@pytest.fixture(params=["numpy", "cubec", "interp", "torch", "jax"])
def make(request, client):
    if request.param == "torch":
        device = "cpu" if client.name.startswith("vulkan") else client.name
        return lambda value: pytest.importorskip("torch").tensor(value, device=device)
    if request.param == "jax":
        return pytest.importorskip("jax.numpy", reason="needs jax").asarray
    return {"numpy": np.array, "cubec": client.array, "interp": cubec.client("interp").array}[request.param]


def test_scalars_and_cube_counts(client, make):
    for cubes, count in enumerate([make(1), (make(2), 1), 3, 4], 1):
        out = client.array(np.full(8, 77, np.float32))
        fill.launch(count, make(1.5), make(cubes), make(True), out)
        assert out.numpy().tolist() == [1.5 * cubes] * 2 * cubes + [77] * (8 - 2 * cubes)
    with pytest.raises(cubec.LaunchError, match=r"'n'.*takes an integer"):
        fill.launch(1, 1.0, make(1.5), True, out)
    with pytest.raises(cubec.LaunchError, match="cube count must be an integer"):
        fill.launch(make(1.5), 1.0, 1, True, out)


def test_a_scalar_is_read_after_the_work_that_writes_it(client):
    x, out, side = client.zeros(SIZE, np.float32), client.zeros(SIZE, np.float32), client.stream()
    slow_fill(client, x, 3.0, stream=side)
    load(client, "add").launch(CUBES, out, x[5])
    slow_fill(client, x, 4.0, stream=side)
    assert float(x[5]) == 4 and set(out.numpy()) == {3}


def check_replays(client):
    x, out, side = client.zeros((2, 100), np.float32), client.zeros(SIZE, np.float32), client.stream()
    add, seed = load(client, "add"), np.array(0)
    with client.capture() as graph:
        add.launch(CUBES, x, 1.0)
        add.launch(CUBES, out, x[0, 0])
        add.bind(CUBES, out, x[0, 0])()
        normed = kernels.rms_norm(x, eps=x[0, 0])
        drawn = kernels.random_bits(4, seed=seed, client=client)
        with pytest.raises(cubec.DeviceError, match="captured"):
            float(x[0, 0])
        with pytest.raises(cubec.LaunchError, match="a graph would fix"):
            kernels.sum(x, axis=seed)
    for value, stream in ((1, None), (2, side), (3, side)):
        seed[()] = value
        graph.replay(stream=stream)
        assert set(out.numpy()) == {value * (value + 1)}
        np.testing.assert_allclose(normed.numpy(), value / (value**2 + value) ** 0.5, rtol=1e-5)
        assert (drawn.numpy() == kernels.random_bits(4, seed=value, client=client).numpy()).all()


def test_a_graph_reads_its_scalars_at_each_replay(client):
    check_replays(client)


def test_the_librarys_options(cpu):
    x = np.linspace(0, 1, 32, dtype=np.float32).reshape(1, 4, 8)
    number = cpu.zeros((), np.int32)
    for value in (1, 2):
        number.copy_from(np.array(value, np.int32))
        for call in (
            lambda n: kernels.sum(x, axis=n),
            lambda n: kernels.attention(x, x, x, scale=n),
            lambda n: kernels.histogram(x, n, (0, n)),
            lambda n: kernels.random_bits((n, 4), seed=n, offset=n, client=cpu),
        ):
            np.testing.assert_array_equal(call(number), call(value))


def test_a_scalar_that_requires_grad_is_not_taken_for_a_constant():
    torch = pytest.importorskip("torch")
    weight, out = torch.tensor(2.0, requires_grad=True), torch.zeros(2)
    fill.launch(1, weight, 3, True, out)
    normed = kernels.rms_norm(torch.ones(4), eps=weight)
    assert out.tolist() == [6, 6]
    for result in (out, normed):
        with pytest.raises(RuntimeError, match="no gradient"):
            result.sum().backward()
    with pytest.raises(cubec.LaunchError, match="meta or fake"):
        fill.launch(1, torch.ones((), device="meta"), 3, True, torch.zeros(2))


def test_an_array_as_a_python_number(client):
    half, three, z = (client.array(value) for value in (ml_dtypes.bfloat16(0.5), np.uint8(3), 1 + 2j))
    assert (float(half), int(half), bool(half), complex(z), half.item()) == (0.5, 0, True, 1 + 2j, 0.5)
    assert f"{half:.2f} {three} {three:03d}" == "0.50 3 003" and list(range(three)) == [0, 1, 2]
    assert not client.zeros(1, np.float32) and three.reshape(1, 1).item() == 3
    assert client.zeros(three, np.uint8).shape == (3,)
    two = client.zeros(2, np.int32)
    for question, array in ((operator.index, half), (float, z), (int, two), (operator.index, two[:1])):
        with pytest.raises(TypeError, match="Array"):
            question(array)
    with pytest.raises(ValueError, match="2 items"):
        two.item()
