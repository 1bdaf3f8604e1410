"""What every operation gets from the plumbing, shown on a small one."""

import operator
from typing import TypeVar

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.blocks.copies import packed
from cubec.kernels.framework import planning
from cubec.kernels.framework.planning import FLOATS, ceil_div
from cubec.kernels.framework.views import ArrayView
from cubec.kernels.operations import operation
from cubec.kernels.operations.operation import Operation
from cubec.lang import Buffer, Comptime, MutBuffer, Vec, absolute_pos, f32
from tests.kernels.devices import assemble, kernels_of, on, phantom, random
from tests.sampling import sampled

T = TypeVar("T")
Item = Vec[T, "lanes"]


@cubec.kernel(cube_dim=64, mode="unchecked")
def scale_items(x: Buffer[Item], y: MutBuffer[Item], a: f32, lanes: Comptime[int]):
    y.padded[absolute_pos()] = x.padded[absolute_pos()] * a


def plan_scale(plan, x, factor):
    plan.check_dtype("x", x.dtype, FLOATS)
    y = plan.result(x.shape, x.dtype, in_place=True).strided((x.size,), (1,))
    x = (x if x.contiguous else packed(plan, x)).strided((x.size,), (1,))
    lanes = min(x.lanes(), y.lanes())
    plan.launch(scale_items, ceil_div(x.size // lanes, 64), x, y, factor, lanes)


SCALE = Operation("scale", plan_scale, operands=("x",), scalars=("factor",))


def scale(x, factor, *, out=None, stream=None, client=None):
    return SCALE((x, out), (), stream, client, (factor,))


def layouts():
    x = random((6, 10, 12))
    odd = np.zeros(4 * 300 + 1, np.uint8)[1:].view(np.float32)
    odd[:] = random(300)
    many = random((3,) * 6)[(slice(None, None, 2),) * 6]
    wide = np.broadcast_to(x[0, 0], (30, 12))
    return [
        x,
        x.T,
        x[1:, ::3, 1:],
        x[::-1, :, ::-2],
        x.reshape(-1)[1:],
        wide,
        odd,
        many,
        x[:0],
        x[0, 0, 0, ...],
    ]


@sampled(one_in=2)
def test_every_layout(device):
    for factor, x in enumerate(layouts(), 2):
        np.testing.assert_array_equal(device.call(scale, x, factor, like=x), x * factor)


@pytest.mark.parametrize("part", [np.s_[:300], np.s_[7:307], np.s_[299::-1], np.s_[::2], np.s_[300:]])
def test_out_may_overlap_and_have_any_strides(device, part):
    host = random(600)
    whole = device.put(host)
    scale(whole[:300], 2, out=whole[part], client=device.client)
    host[part] = host[:300] * 2
    np.testing.assert_array_equal(whole.numpy(), host)


@on("cpu", "cuda")
def test_graphs_and_streams(device):
    client, host = device.client, random((20, 30))
    x, stream = client.zeros((20, 30), np.float32), client.stream()
    with client.capture() as graph:
        y = scale(scale(x.T, 2), 4)
    x.copy_from(host)
    graph.replay()
    np.testing.assert_array_equal(scale(scale(y.T, 2, stream=stream), 2).numpy(), host * 32)


def test_the_result_is_numpys_only_for_numpy():
    x = random(100)
    for client in (None, cubec.client("interp")):
        result = scale(x, 2, client=client)
        assert type(result) is np.ndarray and (result == x * 2).all()
    assert scale(cubec.client("interp").array(x), 2).device == "interp"


class Stranger:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dlpack_array():
    x, y = random(100), np.zeros(100, np.float32)
    out = Stranger(y)
    assert scale(Stranger(x), 2, out=out) is out and (y == x * 2).all()
    assert (scale(Stranger(x), 4).numpy() == x * 4).all()


@on("cpu", "cuda", vulkan=False)
def test_jax_gets_its_own_arrays(device):
    jax = pytest.importorskip("jax")
    found = [
        each
        for each in (*jax.devices("cpu"), *jax.devices())
        if (each.platform == "cpu") == (device.name == "cpu")
    ]
    if not found:
        pytest.skip("JAX has no such device")
    x = jax.device_put(random(100), found[0])
    for factor in (2, 4):
        y = scale(x, factor)
        assert isinstance(y, jax.Array) and y.device == x.device and (y == x * factor).all()


@on("cpu", "cuda", vulkan=False)
def test_pytorch(device):
    torch = pytest.importorskip("torch")
    x = torch.randn(300, 70, device=device.name)
    out = torch.zeros(70, 300, device=device.name)
    for factor in (2, 4):
        assert scale(x.T, factor, out=out) is out and torch.equal(out, x.T * factor)
        assert torch.equal(scale(x, factor), x * factor)
    with pytest.raises(cubec.LaunchError, match=r"'x'.*negatives"):
        scale(x._neg_view(), 2)
    with pytest.raises(cubec.LaunchError, match="'x'"):
        scale(x.to_sparse(), 2)


@on("cuda")
def test_pytorchs_current_stream_is_followed(device):
    torch = pytest.importorskip("torch")
    x = torch.zeros(2000, 3000, device="cuda")
    scale(x.T, 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 1
        result = scale(x.T, 2)
        x += 1
        assert (result == 2).all()


ONES = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("x", "keywords", "words"),
    [
        ([1.0], {}, "'x': it is a list"),
        (None, {}, "'x': it is a NoneType"),
        (np.ones(4, np.int32), {}, "'x' has the dtype int32"),
        (np.ones(4, np.complex64), {}, "'x'.*complex64"),
        (np.ones(4, ">f4"), {}, "'x'.*byte order"),
        (np.ma.array(ONES), {}, "'x'.*mask"),
        (np.zeros(4, "f4,u1")["f0"], {}, "'x'.*stride 5"),
        (np.ones(4), {"client": "interp:apple7"}, "'client' must be"),
        (ONES, {"factor": "2"}, "'factor'"),
        (ONES, {"stream": 3}, "not a stream"),
        (ONES, {"out": np.ones(5, np.float32)}, r"'out' must be float32\[4\], not float32\[5\]"),
        (ONES, {"out": np.ones(4)}, "'out' must be float32"),
        (ONES, {"out": np.broadcast_to(ONES, 4)}, "'out' is read-only"),
        (ONES, {"out": np.lib.stride_tricks.as_strided(ONES, (4,), (0,))}, "'out' may overlap itself"),
    ],
)
def test_refusals(x, keywords, words):
    with pytest.raises(cubec.LaunchError, match=f"kernels.scale: .*{words}"):
        scale(x, **{"factor": 2} | keywords)


def test_refusals_of_devices():
    with pytest.raises(cubec.LaunchError, match="'out': it is on interp, not on cpu"):
        scale(cubec.client("cpu").array(ONES), 2, out=cubec.client("interp").array(ONES))
    with pytest.raises(cubec.LaunchError, match="float64, which apple7 lacks"):
        scale(np.ones(4), 2, client=cubec.client("interp:apple7"))


def test_plans_are_reused_and_bounded(monkeypatch):
    monkeypatch.setattr(operation, "_MAX_PROGRAMS", 4)
    planned = []
    counted = Operation("scale", lambda *args: planned.append(plan_scale(*args)), ("x",), scalars=("factor",))
    for rank in range(1, 10):
        x = random((2,) * rank)
        for factor in (2, 4):
            assert (counted((x, None), (), None, None, (factor,)) == x * factor).all()
    assert len(planned) == 9 and len(counted._programs) <= 4 and len(counted._families) <= 4


def test_a_long_array_gets_a_wide_index():
    def is_wide(size):
        ((module, _),) = kernels_of("sm_80", scale, phantom((size,), np.float32), 2)
        return "index(64)" in str(module)

    assert is_wide(2**33) and not is_wide(planning.INDEX_LIMIT - 4)
    assemble("sm_80", scale, phantom((2**17, 2**16), np.float32).T, 2)


def test_a_long_array_inside_a_tuple_gets_a_wide_index():
    q, mask = ArrayView(0, np.dtype("f2"), (1 << 16, 64), (64, 1)), (1 << 16, 1 << 16)
    views = [q, q, q, ArrayView(3, np.dtype(bool), mask, (1 << 16, 1)), None, None, None]
    assert kernels.attention  # It is loaded on first use.
    plan = operation.OPERATIONS["attention"].plan(
        cubec.properties("sm_90"), views, (False, None, None, False)
    )
    assert plan.launches[0].kernel._attributes["index"] == 64


def test_views_reshape_as_numpys_do():
    whole = np.arange(720, dtype=np.uint8).reshape(4, 6, 30)
    for array in (whole, whole[:, :3], whole[..., ::2], whole.transpose(1, 0, 2), whole[::2, 1:2]):
        view = ArrayView(0, array.dtype, array.shape, array.strides)
        for shape in ((-1,), (2, -1), (-1, 3), (2, 1, -1, 5), (*array.shape[:2], 3, -1)):
            theirs = array.reshape(shape)
            ours = view.reshape(*theirs.shape)
            assert (ours is not None) == np.shares_memory(theirs, array)
            if ours:
                assert (np.lib.stride_tricks.as_strided(array, ours.shape, ours.strides) == theirs).all()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="this NumPy has only 32 axes")
@on("cpu", "cuda")
def test_as_many_axes_as_numpy_has(device):
    a, b, ones = random((2, 1, 3, 4)), random((5, 4, 4), seed=1), (1,) * 60
    long = a.reshape(2, *ones, 1, 3, 4)
    product = (a @ b).reshape(2, *ones, 5, 3, 4)
    np.testing.assert_allclose(device.call(kernels.matmul, long, b, like=product), product, atol=1e-5)
    sums = (a + b[:, :1]).reshape(product.shape)
    np.testing.assert_array_equal(device.call(kernels.map, operator.add, long, b[:, :1], like=sums), sums)
