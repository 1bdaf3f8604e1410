"""`map` and the activations."""

import math

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.operations.map import planner as maps
from tests.kernels.devices import CUDA_PROFILES, assemble, assert_close, bf16, on, phantom, random

GAIN = 2


def axpy(a, x, y):
    return a * x + y


def gained(x):
    return GAIN * x


@cubec.func
def collatz_steps(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def test_broadcasting_and_scalars(device):
    x, y = random((5, 37, 67)), random((37, 1), seed=1)
    for a in (2.0, -0.75):
        wanted = np.float32(a) * x + y
        np.testing.assert_array_equal(device.call(kernels.map, axpy, a, x, y, like=wanted), wanted)


@on("cpu", "interp:sm_90", "cuda")
def test_operands_of_any_layout_and_width(device):
    x, y = random((40, 131), np.float16), random((131, 80), np.int8)
    for a, b in [(x[:, 1:], y[1:, ::2].T), (x[::-1], y[:, 3]), (x[0, 0, ...], y), (x[:0], y[:, 0])]:
        wanted = (3 * a.astype(np.float32) + b).astype(np.float16)
        np.testing.assert_array_equal(device.call(kernels.map, axpy, 3, a, b, like=wanted), wanted)


@on("cpu", "interp:sm_90", "cuda")
def test_a_function_may_branch_and_loop(device):
    n = np.resize(np.array([1, 2, 3, 6, 7, 27, 97], np.int32), 2501)
    wanted = np.resize(np.array([0, 1, 7, 8, 16, 111, 118], np.int32), 2501)
    np.testing.assert_array_equal(device.call(kernels.map, collatz_steps, n, like=wanted), wanted)


@on("cpu", "standin", "interp:sm_90", "cuda")
def test_in_place(device):
    x = random(3003)
    whole = device.put(x)
    kernels.map(gained, whole[1:], out=whole[1:], client=device.client)
    np.testing.assert_array_equal(whole.numpy(), [x[0], *(2 * x[1:])])


def test_a_large_transposed_operand():
    x = random((300, 300))
    np.testing.assert_array_equal(kernels.map(axpy, 2.0, x.T, x), 2 * x.T + x)


def test_the_type_of_the_result():
    def mapped(*args, **keywords):
        result = kernels.map(*args, client=cubec.client("interp"), **keywords)
        return result.dtype, result.tolist()

    small, halves = np.array([100, 200], np.uint8), np.array([1, 3], bf16)
    assert mapped(axpy, 2, small, 1) == (np.uint8, [201, 145])
    assert mapped(axpy, -2, small, 1) == (np.int32, [-199, -399])
    assert mapped(axpy, np.int64(2), small, True) == (np.int64, [201, 401])
    assert mapped(axpy, 0.1, np.ones(1), 0) == (np.float64, [0.1])
    assert mapped(lambda x: x > 2, halves) == (np.bool_, [False, True])
    assert mapped(max, halves, 2.0) == (bf16, [2, 3])
    assert mapped(lambda x: 7, halves) == (np.int32, [7, 7])
    assert mapped(axpy, 257.0, halves, 0, dtype="float32") == (np.float32, [257, 771])


def test_a_changed_global_is_seen(monkeypatch):
    x = np.ones(3, np.float32)
    assert kernels.map(gained, x).tolist() == [2, 2, 2]
    monkeypatch.setitem(globals(), "GAIN", 5)
    assert kernels.map(gained, x).tolist() == [5, 5, 5]


EXACT = {
    ("relu",): lambda x: np.where(x < 0, 0, x),
    ("sigmoid",): lambda x: 1 / (1 + np.exp(-x)),
    ("silu",): lambda x: x / (1 + np.exp(-x)),
    ("gelu", "none"): lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    ("gelu", "tanh"): lambda x: x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def activate(device, which, x):
    with np.errstate(all="ignore"):
        exact = EXACT[which](x.astype(np.float64))
    return device.call(getattr(kernels, which[0]), x, *which[1:], like=x), exact


@on("cpu", "cuda")
@pytest.mark.parametrize("dtype", [np.float16, bf16])
@pytest.mark.parametrize("which", EXACT, ids="-".join)
def test_every_narrow_input(device, which, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    got, exact = activate(device, which, x)
    finite, info = np.isfinite(exact), ml_dtypes.finfo(dtype)
    np.testing.assert_array_equal(got[~finite].astype(np.float32), exact[~finite])
    got, exact = got[finite].astype(np.float64), exact[finite]
    ulp = float(info.eps) * 2 ** np.floor(np.log2(np.maximum(np.abs(exact), float(info.smallest_normal))))
    assert (np.abs(got - exact) <= np.maximum(0.65 * ulp, 2.0**-119)).all()


@on("cpu", "cuda")
@pytest.mark.parametrize("which", EXACT, ids="-".join)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_activations(device, which, dtype):
    x = np.append(np.linspace(-30, 30, 4001), [np.nan, np.inf, -np.inf, 1e-30]).astype(dtype)
    got, exact = activate(device, which, x)
    # As in PyTorch, a GELU's error in the tail is relative to x.
    assert_close(got, exact, ulps=3, scale=np.abs(x) if which[0] == "gelu" else 0)


def test_gelu_on_every_device(device):
    for shape in [(37, 131), (1,), (0, 3)]:
        got, exact = activate(device, ("gelu", "tanh" if 0 in shape else "none"), 3 * random(shape, bf16))
        assert_close(got, exact, ulps=1)


ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kernels.map(3, ONES), cubec.LaunchError, "'function' must be a function"),
        (lambda: kernels.map(abs, 1.0), cubec.LaunchError, "at least one array"),
        (lambda: kernels.map(max, ONES, np.ones(4)), cubec.LaunchError, r"\[3\] and \[4\] do not broadcast"),
        (lambda: kernels.map(max, ONES, [1]), cubec.LaunchError, "not an array"),
        (lambda: kernels.map(max, ONES, 2**70), cubec.LaunchError, "64 bits"),
        (lambda: kernels.map(max, ONES, 1e300), cubec.LaunchError, "'operand 1'"),
        (lambda: kernels.map(abs, ONES, dtype="text"), cubec.LaunchError, "'dtype'"),
        (lambda: kernels.map(lambda x: (x, x), ONES), cubec.CompileError, "returned a tuple"),
        (lambda: kernels.map(axpy, ONES), cubec.CompileError, "missing"),
        (lambda: kernels.gelu(ONES, "erf"), cubec.LaunchError, "'approximate'"),
        (lambda: kernels.relu(np.ones(3, int)), cubec.LaunchError, "'x' has the dtype int64"),
    ],
)
def test_misuse(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("arch", CUDA_PROFILES)
def test_ptxas_takes_it(arch):
    (report,) = assemble(arch, kernels.gelu, phantom((1 << 20,), bf16))
    assert " 0 bytes spill stores" in report


@on("cpu", "cuda")
def test_a_bool_is_a_run_time_argument(device):
    def choose(x, keeps):
        return x * keeps

    x, before = np.arange(3000, dtype=np.float32), len(maps._MAP._programs)
    for keeps in (True, False, np.True_):
        np.testing.assert_array_equal(device.call(kernels.map, choose, x, keeps, like=x), x * keeps)
    assert len(maps._MAP._programs) <= before + 1
