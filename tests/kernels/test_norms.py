import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework import planning
from tests.kernels.devices import CUDA_PROFILES, assemble, assert_close, bf16, on, phantom, random
from tests.sampling import sampled

GPU = "interp:sm_90"


def exact_softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        x = x.astype(np.float64)
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)


def exact_norm(name, x, weight=None, bias=None, eps=1e-5):
    x, length = x.astype(np.float64), max(x.shape[-1], 1)
    for _ in range(2 * (name == "layer_norm")):
        x = x - x.sum(-1, keepdims=True) / length
    x = x / np.sqrt((x * x).sum(-1, keepdims=True) / length + eps)
    return x * (1 if weight is None else weight.astype("f8")) + (0 if bias is None else bias.astype("f8"))


def check_softmax(device, x, axis=-1):
    got = device.call(kernels.softmax, x, axis, like=x)
    assert_close(got, exact_softmax(x, axis), ulps=1 if x.itemsize == 2 else 16)


def check_norm(device, name, x, *tables, eps=1e-5):
    got = device.call(getattr(kernels, name), x, *tables, eps=eps, like=x)
    ulps, scale = (1, 1e-3) if x.itemsize == 2 else (16, 2)
    assert_close(got, exact_norm(name, x, *tables, eps=eps), ulps, scale)


def check_layer_norm(device, x):
    check_norm(device, "layer_norm", x, *(random(x.shape[-1], x.dtype, seed) for seed in (1, 2)))


@sampled(one_in=3, per=["device"])
@pytest.mark.parametrize("shape", [(37, 301), (300, 1), (0, 5), (5, 0)])
def test_every_device(device, shape):
    x = random(shape)
    check_softmax(device, x)
    check_layer_norm(device, x)
    check_norm(device, "rms_norm", x, random(shape[1], seed=1))


@sampled(one_in=3)
@on("cpu", GPU, "cuda")
@pytest.mark.parametrize("shape", [(300, 3), (70, 13), (50, 128), (3, 4096), (2, 20_001)])
def test_lengths(device, shape):
    check_softmax(device, random(shape))
    check_layer_norm(device, random(shape))


@sampled(one_in=2)
@on("cpu", GPU, "cuda")
@pytest.mark.parametrize("dtype", [bf16, "f8"])
def test_dtypes(device, dtype):
    x = random((21, 203), dtype)
    check_softmax(device, x)
    check_norm(
        device, "layer_norm", x, random(203, dtype, 1), random(203, "f8" if dtype == "f8" else "f4", 2)
    )


@sampled(one_in=2)
@on("interp", GPU, "cuda")
def test_axes_and_layouts(device):
    x = random((3, 5, 301))
    for view in (x, x.transpose(1, 0, 2), x[1:, ::2], np.broadcast_to(x[:1, :1], x.shape), x[..., ::-1]):
        for axis in range(3):
            check_softmax(device, view, axis)
    check_softmax(device, random((9000, 40)), 0)
    weights = random(700)
    check_norm(device, "layer_norm", x, weights[1:603:2], np.broadcast_to(weights[0, ...], 301))
    check_norm(device, "layer_norm", x.reshape(-1)[1:1281].reshape(10, 128), None, weights[3:131])
    check_norm(device, "rms_norm", x.T, eps=0.5)


@sampled(one_in=lambda length, **_: 6 if length > 4096 else 2, per=["length"])
@on("cpu", GPU, "cuda")
@pytest.mark.parametrize("length", [301, 300_003])
def test_hard_values(device, length):
    x = random((6, length))
    x[0, :-7], x[1], x[2, 5], x[3, -1] = -np.inf, -np.inf, np.nan, np.inf
    x[4] -= 1e4
    x[5] += 1e4
    check_softmax(device, x)
    x = random((3, length))
    x[0] += 1e5
    x[1, 0] = 1e4
    x[2] += np.linspace(-1e3, 1e3, length)
    check_layer_norm(device, x)
    # Its last bit is worth 0.125, and only eps is left to divide by.
    x[:] = 1234567.8
    assert np.abs(device.call(kernels.layer_norm, x, like=x)).max() < 1e-4


@sampled(one_in=lambda length, **_: 6 if length > 4096 else 2, per=["length"])
@on("cpu", "standin", GPU, "cuda")
@pytest.mark.parametrize("length", [5, 301, 4096, 200_003])
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_squares_out_of_range(device, name, length):
    x, weight = random((7, length)), random(length, seed=1)
    x[1] *= 1e20
    x[2] = np.sign(x[2]) * 3e38
    x[3] *= 3e17  # Only the sum of many overflows.
    x[4, -1] = -1e30
    x[5], x[6] = 3e38, 1.234e15
    check_norm(device, name, x, weight)
    x[1], x[2, : length // 2], x[2, length // 2 :], x[5:] = x[0] * 1e-30, 1e-25, -1e-35, x[0]
    check_norm(device, name, x, weight, eps=0.0)


@sampled(one_in=2)
@on("cpu", GPU, "cuda")
@pytest.mark.parametrize(("dtype", "size"), [(bf16, 2.0**120), ("f8", 2.0**1000)], ids=str)
def test_squares_out_of_range_in_other_dtypes(device, dtype, size):
    x = random((21, 203), dtype)
    large, tables = (x.astype("f8") * size).astype(dtype), [random(203, dtype, seed) for seed in (1, 2)]
    got = device.call(kernels.layer_norm, large, *tables, like=x)
    assert_close(got, exact_norm("layer_norm", x, *tables, eps=0), *((1, 1e-3) if dtype == bf16 else (16, 2)))


@sampled(one_in=9)
@on("cpu", GPU, "cuda")
@pytest.mark.parametrize("shape", [(70, 10, 3), (5, 300, 2), (3, 7, 70)])
def test_softmax_between_other_axes(device, shape):
    check_softmax(device, random(shape), 1)


@sampled(one_in=4)
@on("cpu", "cuda")
def test_softmax_down_columns_does_not_drift(device):
    for length in (256, 1 << 21):
        x = np.full((length, 2), 0.1, np.float32)
        x[0] += 1
        assert_close(device.call(kernels.softmax, x, 0, like=x), exact_softmax(x.T.copy()).T, ulps=4)


@sampled(one_in=3)
@on("cpu", GPU, "cuda")
def test_in_place(device):
    for shape in ((37, 301), (2, 200_003)):
        host = random(shape)
        x = device.put(host)
        kernels.softmax(x, out=x)
        assert_close(x.numpy(), exact_softmax(host), ulps=16)
    host = random(200_003)
    x = device.put(host)
    kernels.layer_norm(x, x, x, out=x)
    assert_close(x.numpy(), exact_norm("layer_norm", host, host, host), ulps=8, scale=2)


@on(GPU, "cuda")
def test_a_wide_index(device, monkeypatch):
    monkeypatch.setattr(planning, "INDEX_LIMIT", 0)
    check_layer_norm(device, random((7, 303), np.float16))


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("softmax", (X, 2), "'axis' is 2"),
        ("softmax", (X, None), "'axis' must be an integer"),
        ("softmax", (X.astype(int),), "'x' has the dtype int64"),
        ("layer_norm", (X[0, 0, ...],), "'x' has no axis"),
        ("layer_norm", (X, X[:, 0]), r"'weight' must have the shape \(3,\)"),
        ("layer_norm", (X, None, np.ones(3)), "'bias' has the dtype float64"),
        ("rms_norm", (X, None, "small"), "'eps'"),
        ("rms_norm", (X, 1e-5), "cannot take 'weight'"),
    ],
)
def test_refusals(name, args, words):
    with pytest.raises(cubec.LaunchError, match=f"kernels.{name}: {words}"):
        getattr(kernels, name)(*args)


@pytest.mark.parametrize(
    ("arch", "length"), list(zip(CUDA_PROFILES, [128, 1001, 77, 4096, 36864, 5, 768], strict=True))
)
def test_ptxas_accepts_each_profile(arch, length):
    x, weight = phantom((1000, length), bf16), phantom((length,), bf16)
    if CUDA_PROFILES.index(arch) % 2:
        assemble(arch, kernels.layer_norm, x, weight, weight)
    else:
        assemble(arch, kernels.softmax, x)
