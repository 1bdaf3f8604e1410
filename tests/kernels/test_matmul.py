import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework.views import ArrayView, packed_strides
from cubec.kernels.operations.matmul import planner
from cubec.kernels.operations.matmul.kernels import MatmulTile
from tests.kernels.devices import (
    CUDA_PROFILES,
    Device,
    assert_close,
    bf16,
    by_cost,
    mostly_interpreted,
    on,
    phantom,
    ptxas_report,
    random,
    tiled_code,
)
from tests.sampling import sampled

f16, f32, f64 = map(np.dtype, (np.float16, np.float32, np.float64))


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


@mostly_interpreted
@pytest.mark.parametrize(("dtype", "layout"), [(bf16, "rr"), (f16, "tt"), (f32, "rt")], ids=str)
def test_ragged_tiny_and_empty_shapes(device, dtype, layout):
    for m, n, k in [(70, 67, 75), (1, 1, 1), (0, 5, 3), (3, 5, 0)]:
        check(device, *operands(m, n, k, dtype, layout))


@by_cost
@on("interp", "cpu", "cuda")
@pytest.mark.parametrize("dtype", [bf16, f16, f32, f64], ids=str)
@pytest.mark.parametrize("layout", ["rr", "rt", "tr", "tt"])
def test_many_tiles_in_each_layout(device, dtype, layout):
    shapes = [(520, 1032, 264), (257, 511, 129), (3, 40, 5000)]
    for m, n, k in shapes + [(2100, 2312, 200)] * (device.name != "cpu"):
        check(device, *operands(m, n, k, dtype, layout))


@by_cost
@on("interp", "cpu", "interp:sm_80", "cuda")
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


@by_cost
@on("interp", "cpu", "interp:sm_90", "cuda")
def test_operands_and_results_with_any_strides(device):
    a, b = random((2, 40, 61), bf16, 1)[:, ::2, 1::3], random((2, 45, 30), bf16, 2)[:, 3:23, ::-1]
    check(device, a, b)
    whole = device.client.array(np.full((2, 30, 41), 7, bf16))
    kernels.matmul(
        device.put(a), device.put(b), out=whole[:, :, 1::2].transpose(0, 2, 1), client=device.client
    )
    assert_close(whole.numpy()[:, :, 1::2].transpose(0, 2, 1), a.astype(f64) @ b.astype(f64), scale=0.01)
    assert (whole.numpy()[:, :, ::2] == 7).all()


@by_cost
@on("interp", "cpu", "cuda")
def test_the_result_may_replace_an_operand(device):
    a, b = operands(300, 300, 300, f32)
    on_device = device.put(a)
    kernels.matmul(on_device, device.put(b), out=on_device)
    assert_close(on_device.numpy(), a.astype(f64) @ b.astype(f64), scale=1000)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / np.sqrt(2))) / 2


@mostly_interpreted
def test_the_epilogue_sees_the_unrounded_sums(device):
    (a, b), bias = operands(33, 41, 24, bf16), random(41, f32, 3)
    check(device, a, b, lambda sums: gelu(sums + bias), bias=bias, activation="gelu")


@by_cost
@on("interp", "cpu", "interp:sm_90", "cuda")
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
    plan = planner._MATMUL.plan(cubec.properties("sm_90"), [a, b, *[None] * 4], (None, None))
    assert plan.scratch_bytes <= 2 * 4096 * 16 + 256


@by_cost
@on("interp", "cpu", "standin", "interp:sm_80", "cuda")
@pytest.mark.parametrize("dtype", [f16, f32], ids=str)
def test_split_k(device, dtype, monkeypatch):
    monkeypatch.setattr(planner, "choose_tiling", lambda *sizes: (MatmulTile(16, 16, 32), 6))
    monkeypatch.setattr(planner._MATMUL, "_programs", {})
    a, b, bias = random((2, 5, 200), dtype, 1), random((2, 200, 7), dtype, 2), random(7, dtype, 3)
    check(device, a, b, lambda sums: np.maximum(sums + bias, 0), bias=bias, activation="relu")


def test_a_long_sum_with_few_results_is_split():
    a, b = (ArrayView(slot, f16, x, packed_strides(x)) for slot, x in enumerate([(8, 8192), (8192, 8)]))
    plan = planner._MATMUL.plan(cubec.properties("sm_80"), [a, b, *[None] * 4], (None, None))
    assert [each.kernel.__name__ for each in plan.launches] == ["matmul_tiles", "add_splits"]


@on("interp", "cuda")
def test_more_batches_than_an_axis_of_the_grid_holds(device, monkeypatch):
    monkeypatch.setattr("cubec.kernels.blocks.tiles._MOST_ALONG_Y", 3 if device.name == "interp" else 65535)
    batches = 7 if device.name == "interp" else 70_001
    check(device, random((batches, 3, 8), bf16, 1), random((batches, 8, 8), bf16, 2))


@on("interp")
@pytest.mark.parametrize("size", [MatmulTile(16, 1, 32), MatmulTile(1, 16, 32)], ids=["column", "row"])
def test_split_k_of_a_vector(device, size, monkeypatch):
    monkeypatch.setattr(planner, "choose_tiling", lambda *sizes: (size, 3))
    monkeypatch.setattr(planner._MATMUL, "_programs", {})
    check(device, *operands(*(side if side == 1 else 40 for side in size[:2]), 100, f32))


@mostly_interpreted
@pytest.mark.parametrize("layout", ["rr", "rt", "tr"])
@pytest.mark.parametrize(("m", "n"), [(1, 530), (530, 1)])
def test_a_matrix_times_a_vector(device, m, n, layout):
    check(device, *operands(m, n, 600, f32, layout))


E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)


@mostly_interpreted
@pytest.mark.parametrize(
    ("left", "right"), [(E4M3, E4M3), (E4M3, E5M2), (np.int8, np.int8), (f16, f16)], ids=str
)
@pytest.mark.parametrize("shapes", [((), ()), ((2, 70, 1), (1, 40))], ids=["whole", "lines"])
def test_bytes_and_scales(device, left, right, shapes):
    a, b, bias = random((2, 70, 300), left, 1), random((300, 40), right, 2), random(40, f32, 3)
    a_scale, b_scale = (np.array(1 + abs(random(shape, f32, 4))) for shape in shapes)
    exact = a.astype(f64) @ b.astype(f64) * a_scale * b_scale + bias
    options = {"bias": bias, "a_scale": a_scale, "b_scale": b_scale, "dtype": f32}
    got = device.call(kernels.matmul, a, b, like=exact.astype(f32), **options)
    # Hopper adds each step's products of 8-bit floats with about 14 bits.
    assert abs(got - exact).max() <= abs(exact).max() * (2**-10 if left == E4M3 else 2**-18)


@mostly_interpreted
def test_a_product_of_bytes_is_exact(device):
    a, b = operands(33, 40, 4000, np.int8)
    a[0], b[:, 0], a[0, 0] = 127, 127, 2
    exact = a.astype(np.int32) @ b.astype(np.int32)
    assert (device.call(kernels.matmul, a, b, like=exact) == exact).all()


@on("cpu", "cuda")
@pytest.mark.parametrize("k", [131_072, 2_100_000])
def test_a_float_product_of_bytes_outgrows_32_bits(device, k):
    a = np.full((2, k), -128, np.int8)
    exact = np.full((2, 2), 128.0**2 * k, f32)
    assert (device.call(kernels.matmul, a, a.T, like=exact, dtype=f32) == exact).all()


@sampled(one_in=lambda arch, **others: 2 if arch == "sm_90" else 12)
@pytest.mark.parametrize("arch", CUDA_PROFILES)
@pytest.mark.parametrize("dtype", [f16, f32], ids=str)
def test_each_profile_gets_its_instructions_and_fits_the_registers(arch, dtype):
    (artifact,) = tiled_code(arch, kernels.matmul, phantom((4096, 4096), dtype), phantom((4096, 4096), dtype))
    assert ("fma.rn" if dtype == f32 else "wgmma" if arch == "sm_90" else "mma.sync") in artifact.code
    report = ptxas_report(artifact.code)
    # With `fma`, a unit has 128 sums, and a few of its addresses may not fit beside them.
    assert int(re.search(r"(\d+) bytes spill stores", report)[1]) <= (128 if dtype == f32 else 0)
    assert "Potential Performance Loss" not in report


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
        ((3, 4), (4, 6), {"a_scale": np.ones(3, f32)}, "'a_scale' has the shape .* each row of 'a'"),
        ((3, 4), (4, 6), {"b_scale": np.ones(6)}, "'b_scale' has the dtype float64"),
        ((3, 4), (4, 6), {"dtype": np.int32}, "'dtype' has the dtype int32"),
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
def test_the_code_for_older_gpus_on_this_one(device, layout):
    older = Device(cubec.client("cuda", properties=cubec.properties("sm_80")))
    for m, n, k in [(2104, 2312, 200), (257, 511, 129), (3, 40, 5000)]:
        check(older, *operands(m, n, k, bf16, layout))
