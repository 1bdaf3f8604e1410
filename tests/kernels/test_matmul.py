import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework.views import ArrayView, packed_strides
from cubec.kernels.operations.matmul import planner, wgmma
from cubec.kernels.operations.matmul.wgmma import WgmmaTiling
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

f16, f32, f64 = map(np.dtype, (np.float16, np.float32, np.float64))
EVERY_VARIANT = ("cpu", "interp", "standin", "interp:sm_80", "interp:sm_90", "cuda")


def operands(m, n, k, dtype, layout="rr"):
    """Each is row-major, or a transposed view."""
    a = random((m, k), dtype, 1) if layout[0] == "r" else random((k, m), dtype, 1).T
    return a, random((k, n), dtype, 2) if layout[1] == "r" else random((n, k), dtype, 2).T


def check(device, a, b, finish=lambda sums: sums, **options):
    exact = finish(a.astype(f64) @ b.astype(f64))
    got = device.call(
        kernels.matmul, a, b, like=np.asarray(exact).astype(options.get("dtype", a.dtype)), **options
    )
    # A sum of k terms of about 1 is wrong by about k roundings of f32 or f64, whatever the result's type.
    summing = np.finfo(f64 if a.dtype == f64 else f32).eps * 4 * a.shape[-1]
    assert_close(got, exact, ulps=1, scale=summing / float(np.spacing(got.dtype.type(1))))


@sampled(one_in=3, per=["device"])
@on(*EVERY_VARIANT)
@pytest.mark.parametrize(("dtype", "layout"), [(bf16, "rr"), (f16, "tt"), (f32, "rt")], ids=str)
def test_ragged_tiny_and_empty_shapes(device, dtype, layout):
    for m, n, k in [(70, 67, 75), (1, 1, 1), (0, 5, 3), (3, 5, 0)]:
        check(device, *operands(m, n, k, dtype, layout))


@sampled(one_in=4)
@on("cpu", "cuda")
@pytest.mark.parametrize("dtype", [bf16, f16, f32, f64], ids=str)
@pytest.mark.parametrize("layout", ["rr", "rt", "tr", "tt"])
def test_many_tiles_in_each_layout(device, dtype, layout):
    shapes = [(520, 1032, 264), (257, 511, 129), (3, 40, 5000)]
    for m, n, k in shapes + [(2100, 2312, 200)] * (device.name != "cpu"):
        check(device, *operands(m, n, k, dtype, layout))


@on("cpu", "interp:sm_80", "cuda")
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 9, 8), (3, 8, 16)),
        ((2, 3, 9, 8), (8, 16)),
        ((9, 8), (2, 8, 16)),
        ((2, 1, 9, 8), (3, 8, 16)),
        ((8,), (2, 8, 16)),
        ((2, 9, 8), (8,)),
        ((8,), (8,)),
        ((0, 9, 8), (8, 16)),
    ],
    ids=str,
)
def test_leading_axes_and_vectors_follow_numpy(device, left, right):
    check(device, random(left, bf16, 1), random(right, bf16, 2))


@on("cpu", "interp:sm_90", "cuda")
def test_operands_and_results_with_any_strides(device):
    a, b = random((2, 40, 61), bf16, 1)[:, ::2, 1::3], random((2, 45, 30), bf16, 2)[:, 3:23, ::-1]
    check(device, a, b)
    whole = device.client.array(np.full((2, 30, 41), 7, bf16))
    kernels.matmul(
        device.put(a), device.put(b), out=whole[:, :, 1::2].transpose(0, 2, 1), client=device.client
    )
    assert_close(whole.numpy()[:, :, 1::2].transpose(0, 2, 1), a.astype(f64) @ b.astype(f64), scale=0.01)
    assert (whole.numpy()[:, :, ::2] == 7).all()


@on("cpu", "cuda")
def test_the_result_may_replace_an_operand(device):
    a, b = operands(300, 300, 300, f32)
    on_device = device.put(a)
    kernels.matmul(on_device, device.put(b), out=on_device)
    assert_close(on_device.numpy(), a.astype(f64) @ b.astype(f64), scale=1000)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / np.sqrt(2))) / 2


@sampled(one_in=2)
@on(*EVERY_VARIANT)
def test_the_epilogue_sees_the_unrounded_sums(device):
    (a, b), bias = operands(33, 41, 24, bf16), random(41, f32, 3)
    check(device, a, b, lambda sums: gelu(sums + bias), bias=bias, activation="gelu")


@on("cpu", "interp:sm_90", "cuda")
def test_a_function_of_ones_own_and_a_wider_result(device):
    @cubec.func
    def leaky(x):
        if x < 0:
            return x / 8
        return x

    for k in (24, 0):
        (a, b), bias = operands(33, 40, k, f16), random(80, f16, 3)[::2]
        finish = lambda sums: np.maximum(sums + bias, (sums + bias) / 8)  # noqa: E731, B023
        check(device, a, b, finish, bias=bias, activation=leaky, dtype=f32)


def test_functions_that_are_equal_but_of_two_classes_are_told_apart():
    class Times(NamedTuple):
        number: float

        def __call__(self, x):
            return x * self.number

    class Plus(Times):
        def __call__(self, x):
            return x + self.number

    ones = np.ones((2, 2), f32)
    assert (kernels.matmul(ones, ones, activation=Times(3.0)) == 6).all()
    assert (kernels.matmul(ones, ones, activation=Plus(3.0)) == 5).all()
    assert (kernels.map(Times(3.0), ones) == 3).all() and (kernels.map(Plus(3.0), ones) == 4).all()


def test_a_change_in_what_an_activation_reads_is_seen():
    ones, factors = np.ones((2, 2), f32), [2.0]

    def scaled(x):
        return x * factors[0]

    assert (kernels.matmul(ones, ones, activation=scaled) == 4).all()
    factors[0] = 3.0
    assert (kernels.matmul(ones, ones, activation=scaled) == 6).all()


def test_short_rows_are_padded_to_16_bytes_only():
    a, b = (
        ArrayView(slot, bf16, shape, packed_strides(shape)) for slot, shape in enumerate([(4096, 3), (3, 3)])
    )
    plan = planner._MATMUL.plan(cubec.properties("sm_90"), [a, b, None, None], (None, None))
    assert plan.scratch_bytes <= 2 * 4096 * 16 + 256


@sampled(one_in=2, per=["device"])
@on("standin", "interp:sm_80", "cuda")
@pytest.mark.parametrize("dtype", [f16, f32], ids=str)
def test_split_k(device, dtype):
    (a, b), bias = operands(5, 7, 1100, dtype), random(7, dtype, 3)
    assert len(kernels_of("sm_80", kernels.matmul, a, b)) == 2
    check(device, a, b, lambda sums: np.maximum(sums + bias, 0), bias=bias, activation="relu")


@sampled(one_in=2)
@on("interp:sm_90", "cuda")
@pytest.mark.parametrize(
    "tiling",
    [WgmmaTiling(128, 192, 2, 1, band=256), WgmmaTiling(128, 128, 1, 2, splits=2, band=128)],
    ids=["down", "across"],
)
def test_cubes_that_share_loads_and_stay_for_several_tiles(device, tiling, monkeypatch):
    monkeypatch.setattr(wgmma, "choose_tiling", lambda plan, problem: tiling)
    monkeypatch.setattr(planner.Plan, "processors", 2)
    monkeypatch.setattr(planner._MATMUL, "_programs", {})
    check(device, *operands(264, 72, 328, bf16))


@pytest.mark.parametrize(
    ("arch", "dtype", "variant"),
    [
        ("sm_90", bf16, "wgmma"),
        ("sm_90", f32, "simt"),
        ("sm_100", bf16, "mma"),
        ("sm_75", f16, "mma"),
        ("sm_75", bf16, "simt"),
        ("apple7", f16, "mma"),
        ("x86-64-v4", bf16, "cpu"),
    ],
    ids=str,
)
def test_the_variant_follows_the_properties(arch, dtype, variant):
    ((module, _),) = kernels_of(arch, kernels.matmul, phantom((64, 64), dtype), phantom((64, 64), dtype))
    assert module.kernels == (f"matmul_{variant}",)


@sampled(one_in=lambda arch: 1 if arch == "sm_90" else 6)
@pytest.mark.parametrize("arch", CUDA_PROFILES)
def test_ptxas_takes_each_profiles_variant_with_no_spills(arch):
    for dtype in [f16, *[f32] * (arch == "sm_120")]:
        (report,) = assemble(arch, kernels.matmul, phantom((4096, 4096), dtype), phantom((4096, 4096), dtype))
        assert " 0 bytes spill stores" in report and "Potential Performance Loss" not in report


@dataclass
class Unhashable:
    def __call__(self, x):
        return x


@pytest.mark.parametrize(
    ("left", "right", "options", "words"),
    [
        ((3, 4), (5, 6), {}, "'b' needs a row for each column of 'a'"),
        ((2, 3, 4), (3, 4, 6), {}, "each leading axis must have one length"),
        ((), (4,), {}, "each needs an axis"),
        ((3, 4), (4, 6), {"bias": np.ones(5, f32)}, r"'bias' must have the shape \(6,\)"),
        ((3, 4), (4, 6), {"bias": np.ones(6, np.int32)}, "'bias' has the dtype int32"),
        ((3, 4), (4, 6), {"activation": "gleu"}, "no activation 'gleu'; did you mean 'gelu'"),
        ((3, 4), (4, 6), {"dtype": "wide"}, "'dtype' must be a NumPy dtype"),
        ((3, 4), (4, 6), {"dtype": "f4,(,"}, "'dtype' must be a NumPy dtype"),
        ((3, 4), (4, 6), {"dtype": f32.newbyteorder()}, "'dtype' has the byte order of another machine"),
        ((3, 4), (4, 6), {"activation": Unhashable()}, "'activation' cannot be hashed"),
        ((3, 4), (4, 6), {"out": np.ones((6, 3), f32)}, r"'out' must be float32\[3, 6\]"),
    ],
)
def test_wrong_shapes_and_options_are_refused(left, right, options, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.matmul(np.ones(left, f32), np.ones(right, f32), **options)


def test_wrong_types_are_refused():
    with pytest.raises(cubec.LaunchError, match="'a' has the dtype float32 and 'b' has float16"):
        kernels.matmul(np.ones((2, 2), f32), np.ones((2, 2), f16))
    with pytest.raises(cubec.LaunchError, match="'a' has the dtype int32"):
        kernels.matmul(np.ones((2, 2), np.int32), np.ones((2, 2), np.int32))


@on("cuda")
@pytest.mark.parametrize("layout", ["rr", "tt"])
def test_the_variant_for_other_gpus_on_this_one(device, layout, monkeypatch):
    monkeypatch.setattr(planner, "has_wgmma", lambda plan: False)
    monkeypatch.setattr(planner._MATMUL, "_programs", {})
    for m, n, k in [(2104, 2312, 200), (257, 511, 129), (3, 40, 5000)]:
        check(device, *operands(m, n, k, bf16, layout))
