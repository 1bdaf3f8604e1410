import warnings

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework import planning
from tests.kernels.devices import (
    CUDA_PROFILES,
    assemble,
    assert_close,
    bf16,
    kernels_of,
    on,
    phantom,
    random,
)
from tests.sampling import sampled, skip_unless_drawn

NAMES = ["sum", "prod", "mean", "max", "min", "argmax", "argmin"]
GPU = "interp:sm_90"


def check(device, name, x, axis=None, keepdims=False):
    is_float = x.dtype.kind not in "iub"
    wide = x.astype(np.float64) if is_float else x
    with warnings.catch_warnings(action="ignore"):
        exact = np.asarray(getattr(np, name)(wide, axis, keepdims=keepdims))
        scale = getattr(np, name)(np.abs(np.nan_to_num(wide)), axis, keepdims=keepdims)
    like = exact
    if exact.dtype.kind == "f":
        like = np.empty(exact.shape, x.dtype if is_float else "f8" if device.has("f8") else "f4")
    got = device.call(getattr(kernels, name), x, axis, keepdims=keepdims, like=like)
    if exact.dtype.kind != "f" or name in ("max", "min"):
        np.testing.assert_array_equal(got.astype(exact.dtype), exact)
    elif name == "prod":
        assert_close(got, exact, ulps=1 if got.itemsize == 2 else 200)
    else:
        # Narrow floats add in f32, and are rounded once.
        assert_close(got, exact, ulps=1, scale=np.nan_to_num(scale) * (1e-3 if got.itemsize == 2 else 2))


@pytest.mark.parametrize("name", ["sum", "argmax"])
def test_every_device(device, name):
    x = random((37, 301))
    for axis in (0, 1):
        check(device, name, x, axis)
    check(device, name, x[:3, :1], 1, keepdims=True)
    check(device, name, x[:0], 1)


@sampled(one_in=2)
@on("cpu", GPU, "cuda")
def test_lengths(device):
    shapes = [(1, 1), (300, 3), (70, 32), (9, 127), (5, 1024), (3, 4100), (2, 40_001), (600, 512), (9000, 4)]
    for shape in shapes:
        for axis in (0, 1, None):
            check(device, "sum", random(shape), axis)


@on(GPU, "cuda")
def test_axes_and_layouts(device):
    x = random((4, 5, 6, 40))
    views = x, x.transpose(2, 0, 3, 1), x[1:, ::2, :, 1:], x[::-1], np.broadcast_to(x[:, :1], x.shape)
    for view in views:
        for axis in (None, 1, -1, (0, 2), (3, 0), (0, 1, 3), ()):
            check(device, "sum", view, axis, keepdims=axis == (3, 0))
        check(device, "mean", view, (0, 2))
        for axis in (None, 1, 3):
            check(device, "argmin", view, axis)
    check(device, "sum", x[0, 0, 0, 0, ...])
    got = device.call(kernels.argmin, x, (3, 1), like=np.empty((4, 6), np.int64))
    np.testing.assert_array_equal(got, x.transpose(0, 2, 1, 3).reshape(4, 6, -1).argmin(2))


@on(GPU, "cuda")
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[("sum", dtype) for dtype in (bf16, "f8", "i1", "u4", "?")],
        *[("max", dtype) for dtype in ("f2", "u8", "?")],
        *[("prod", "f4"), ("prod", "i2"), ("mean", "f2"), ("mean", "i4"), ("argmin", "i1")],
    ],
)
def test_dtypes(device, name, dtype):
    x = random((40, 520), dtype)
    if name == "prod":
        x = (1 + x / 50).astype(dtype) if dtype == "f4" else x | 1
    check(device, name, x[:, 1:], 1)
    check(device, name, x, 0)


@on("cpu")
@pytest.mark.parametrize(("name", "dtype"), [("mean", bf16), ("sum", "i1"), ("max", "f8")])
def test_dtypes_on_the_cpu(device, name, dtype):
    check(device, name, random((5, 601), dtype), 1)


@sampled(one_in=2)
@on("cpu", GPU, "cuda")
@pytest.mark.parametrize("name", ["min", "argmax"])
def test_nans_and_ties(device, name):
    x = np.rint(random((8, 20_001)) / 2).clip(-1, 1)
    x[1], x[2], x[3] = -np.inf, np.inf, np.nan
    x[4, [17_000, 19_000]] = x[5, [1, 2, -1]] = x[6, -1] = np.nan
    x[7], x[7, 5::7] = -0.0, 0.0
    check(device, name, x, 1)
    check(device, name, np.ascontiguousarray(x.T), 0)


@on("cpu", GPU, "cuda")
def test_a_long_sum_keeps_its_small_terms(device):
    x = np.full(1 << 21 if device.name != GPU else 1 << 17, 0.1, np.float32)
    for view, axis in ((x, None), (x.reshape(-1, 2), 0)):
        exact = view.astype(np.float64).sum(axis)
        assert_close(device.call(kernels.sum, view, axis, like=exact.astype(np.float32)), exact, ulps=64)


@on("cpu", GPU, "cuda")
def test_a_sum_down_columns_does_not_drift(device):
    for shape in [(256, 600), (1 << 16, 2)]:
        x = np.full(shape, 0.1, np.float32)
        assert_close(device.call(kernels.sum, x, 0, like=x[0]), x.astype(np.float64).sum(0), ulps=1)


@sampled(one_in=2, per=["device"])
@on("cpu", "standin", GPU, "cuda")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_partial_product_overflows(device, dtype):
    if not device.has(dtype):
        pytest.skip("the device has no f64")
    info, length = np.finfo(dtype), 300 if device.name == "standin" else 20_000
    x = np.ones((8, length), dtype)
    x[0] = np.arange(length)
    x[1] = np.resize([2.0**100, 2.0**-100], length)
    x[2] = np.repeat([2.0**-100, 2.0**100], length // 2)
    x[3, [0, 7, -1]] = info.smallest_normal, -3, 2.0 ** (info.maxexp - 1)
    x[4], x[5] = -info.max, info.smallest_normal
    x[6, [1, -1]] = 0, np.inf
    x[7, -1] = np.nan
    wanted = np.array([0, 1, 1, -6, np.inf, 0, np.nan, np.nan], dtype)
    np.testing.assert_array_equal(device.call(kernels.prod, x, 1, like=wanted), wanted)
    np.testing.assert_array_equal(device.call(kernels.prod, x.T.copy(), 0, like=wanted), wanted)


@sampled(one_in=2)
@on("cpu", GPU, "cuda")
def test_products_of_subnormals_and_over_several_axes(device):
    x = np.array([[3 * 2.0**-149, 2.0**100, 2.0**49], [2.0**-100, 2.0**-100, 5 * 2.0**52]], np.float32)
    if not device.name.startswith("vulkan"):  # It may flush them.
        assert device.call(kernels.prod, x, 1, like=x[:, 0]).tolist() == [3, 5 * 2.0**-148]
    x = np.full((2, 3, 5), 2.0**100, np.float32)
    x[1] = 2.0**-99
    assert device.call(kernels.prod, x, (0, 2), like=x[0, :, 0]).tolist() == [32] * 3


@on("cpu", GPU, "cuda")
def test_a_mean_does_not_overflow(device):
    x = np.full((5, 20_000), 3e38, np.float32)
    x[1, ::2], x[2], x[3, 5], x[4, 5] = -1e38, 1.1e-37, np.inf, np.nan
    exact = x.astype(np.float64).mean(1)
    assert_close(device.call(kernels.mean, x, 1, like=x[:, 0]), exact, ulps=32)
    assert_close(device.call(kernels.mean, x.T.copy(), 0, like=x[:, 0]), exact, ulps=32)


def test_nothing_to_reduce(device):
    for name in ("sum", "prod", "mean"):
        check(device, name, np.empty((3, 0), np.float32), 1)


@on(GPU, "cuda")
def test_a_wide_index(device, monkeypatch):
    monkeypatch.setattr(planning, "INDEX_LIMIT", 0)
    for axis in (0, 1):
        check(device, "argmax", random((7, 20_003)), axis)


LONG_BROADCAST = np.broadcast_to(np.uint8(1), 2**32 + 5)


def test_a_broadcast_axis_may_be_longer_than_32_bits():
    (first, _), *_ = kernels_of("sm_90", kernels.sum, LONG_BROADCAST)
    assert "index(64)" in str(first)


def test_such_an_axis_is_summed_to_its_end(request):
    skip_unless_drawn(request.node, 4)
    assert kernels.sum(LONG_BROADCAST, client=cubec.client("cpu")) == LONG_BROADCAST.size


def test_a_result_with_no_axes_is_an_array():
    total = kernels.sum(np.arange(5, dtype=np.int8))
    assert (type(total), total.shape, total.dtype, total) == (np.ndarray, (), np.int64, 10)


@pytest.mark.parametrize(
    ("name", "shape", "keywords", "words"),
    [
        ("sum", (2, 3), {"axis": 2}, "'axis' is 2, but the array has 2 axes"),
        ("sum", (2, 3), {"axis": 1.0}, "'axis' must be an integer"),
        ("sum", (2, 3), {"axis": (1.0,)}, "'axis' must be an integer"),
        ("sum", (2, 3), {"axis": [1]}, "'axis' must be an integer"),
        ("mean", (2, 3), {"axis": (1, -1)}, "'axis' names an axis twice"),
        ("prod", (2, 3), {"keepdims": "no"}, "'keepdims' must be"),
        ("max", (2, 0), {"axis": 1}, "'x' has the shape"),
        ("argmin", (0,), {}, "'x' has the shape"),
        ("argmax", (2,), {"out": np.zeros((), np.int32)}, "'out' must be int64"),
    ],
)
def test_refusals(name, shape, keywords, words):
    for valid in (1, (1,)):
        kernels.sum(np.ones((2, 3), np.float32), valid)
    with pytest.raises(cubec.LaunchError, match=f"kernels.{name}: {words}"):
        getattr(kernels, name)(np.ones(shape, np.float32), **keywords)


@sampled(one_in=3)
@pytest.mark.parametrize(("arch", "name"), list(zip(CUDA_PROFILES, NAMES, strict=True)))
def test_ptxas_accepts_each_profile(arch, name):
    shape, axis = ((24, 1 << 28), 0) if NAMES.index(name) % 2 else ((5000, 1001), 1)
    for report in assemble(arch, getattr(kernels, name), phantom(shape, bf16), axis):
        assert " 0 bytes spill stores" in report
