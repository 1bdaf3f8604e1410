"""`scan` and `cumsum`."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.operations.scan import planner as scans
from cubec.kernels.operations.scan import rows as scan_rows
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
from tests.sampling import sampled

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def whole_numbers(shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return random(shape, np.int8).astype(dtype)


def check(device, x, axis=-1, op="sum", first=None):
    """`first` is what an exclusive scan starts with."""
    wanted = UFUNCS[op].accumulate(x.reshape(-1) if axis is None else x, axis or 0)
    if first is not None:
        wanted = np.roll(wanted, 1, axis or 0)
        np.moveaxis(wanted, axis or 0, 0)[:1] = first
    got = device.call(kernels.scan, x, axis, op, first is not None, like=wanted)
    np.testing.assert_array_equal(got, wanted, err_msg=f"{x.shape} {axis} {op}")


@pytest.fixture
def small_tiles(monkeypatch):
    """They make a deep tree of a short array, and compile quickly."""
    monkeypatch.setattr(scan_rows, "_shape", lambda plan: (32, 1))
    monkeypatch.setattr(scans._SCAN, "_programs", {})
    monkeypatch.setattr(scans._CUMSUM, "_programs", {})


def test_rows_across_tiles(device):
    check(device, whole_numbers((2, 4501)))
    if device.name != "standin":
        check(device, whole_numbers((501, 21)))


@sampled(one_in=2)
@on("cpu", "standin", "interp:sm_90", "cuda")
def test_the_levels_of_the_tree(device, small_tiles):
    tiles = {"interp:sm_90": 35, "standin": 70}.get(device.client.name, 2100)
    size = tiles * (32 if device.name == "cpu" else 128)
    for rows in (2, 7, 64) if tiles > 35 else (7,):
        check(device, whole_numbers((rows, size // rows | 1)))


@on("cpu", "cuda")
def test_long_float_sums_are_accurate_and_the_same_on_every_run(device):
    x = np.abs(random(3_000_001))
    runs = [device.call(kernels.cumsum, x, like=x) for _ in range(3)]
    assert_close(runs[0], np.cumsum(x, dtype=np.float64), ulps=6)
    assert runs[0].tobytes() == runs[1].tobytes() == runs[2].tobytes()


@sampled(one_in=2)
@on("cpu", "interp:sm_90", "cuda")
def test_sums_down_columns_do_not_drift(device):
    for shape in [(250, 12), (10_000 if device.name == "interp:sm_90" else 1 << 20, 2)]:
        x = np.full(shape, 0.1, np.float32)
        x[-9, 0] = np.inf
        assert_close(device.call(kernels.cumsum, x, 0, like=x), np.cumsum(x, 0, np.float64), ulps=2)
    zeros = np.full((9, 2), -0.0, np.float32)
    assert np.signbit(device.call(kernels.cumsum, zeros, 0, like=zeros)).all()


@sampled(one_in=3)
@on("cpu", "standin", "interp:sm_90", "cuda")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_partial_product_overflows(device, dtype, small_tiles):
    if not device.has(dtype):
        pytest.skip("the device has no f64")
    powers = np.zeros((3, 1500), int)
    powers[0], powers[1], powers[2, ::2] = 100, np.repeat([100, -100, -100, 100], 375), 1
    x = np.ldexp(1.0, powers).astype(dtype)
    with np.errstate(over="ignore"):
        wanted = np.ldexp(1.0, powers.cumsum(1)).astype(dtype)
    x[0, 0], wanted[0] = 0, 0
    x[2, 900], x[2, 1200], wanted[2, 900:], wanted[2, 1200:] = 0, np.inf, 0, np.nan
    np.testing.assert_array_equal(device.call(kernels.scan, x, 1, "prod", like=x), wanted)
    wanted = np.concatenate([np.ones((1, 3), dtype), wanted.T[:-1]])
    np.testing.assert_array_equal(device.call(kernels.scan, x.T.copy(), 0, "prod", True, like=x.T), wanted)


@on("interp:sm_90", "cuda")
def test_each_operator_and_type(device, small_tiles):
    check(device, random((2, 100), np.int32), first=0)
    check(device, random(200, np.uint8) | 1, op="prod")
    check(device, random((9, 50), np.int8), op="min", first=127)
    check(device, random(50, np.bool_), op="max", first=False)
    x = np.cumsum(random((2, 100), np.float64), 1)
    x[0, 50] = np.nan
    check(device, x, op="max")
    x = random(1003, bf16)
    exact = np.cumsum(x.astype(np.float64))
    assert_close(device.call(kernels.cumsum, x, like=x), exact, ulps=0.51, scale=0.1)


def test_columns_and_short_rows(device):
    for shape, axis in [((3, 21, 300), 1), ((333, 12), 0), ((700, 3), 1)]:
        check(device, whole_numbers(shape), axis, first=0)


@on("interp", "interp:sm_90", "cuda")
def test_a_long_narrow_column(device):
    check(device, random((1001, 2), np.int16), 0, "max")


@on("interp:sm_90", "cuda")
def test_layouts_and_edges(device, small_tiles):
    x = whole_numbers((30, 40))
    for view, axis in [(x.T, None), (x.reshape(-1)[1:], 0), (x[:1, :1], 1), (x[:0], 1), (x[0, 0, ...], None)]:
        check(device, view, axis)
    zeros = np.full(9, -0.0, np.float32)
    assert np.signbit(device.call(kernels.cumsum, zeros, like=zeros)).all()


@on("cpu", "cuda")
def test_in_place(device):
    x = whole_numbers((3, 9001))
    own = device.put(x)
    np.testing.assert_array_equal(kernels.cumsum(own, out=own).numpy(), np.cumsum(x, 1))


def test_it_waits_only_with_forward_progress():
    def waits(arch):
        found = kernels_of(arch, kernels.cumsum, phantom((1 << 20,), np.float32))
        return any("atomic_load" in str(module) for module, _ in found)

    assert waits("sm_80") and not waits("apple7")


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"axis": 2}, "'axis' is 2"),
        ({"op": "mean"}, "'op' must be one of"),
        ({"exclusive": 1}, "'exclusive'"),
    ],
)
def test_misuse(keywords, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.scan(np.ones((2, 3)), **keywords)


@sampled(lambda arch: 1 if arch == "sm_90" else 6)
@pytest.mark.parametrize("arch", CUDA_PROFILES)
def test_ptxas_takes_it(arch):
    size = 1 << 33 if arch == "sm_90" else 1 << 22
    assemble(arch, kernels.cumsum, phantom((size,), np.float32))
