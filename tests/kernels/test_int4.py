import numpy as np
import pytest

import cubec
from cubec import kernels
from tests.kernels.devices import bf16, mostly_interpreted, on, random


def weights_in(packed, scales):
    pairs = packed.reshape(len(scales), -1, packed.shape[1]).astype(np.float64)
    steps = np.concatenate([pairs % 16, pairs // 16], axis=1) - 8
    return (steps * scales[:, None].astype(np.float64)).reshape(-1, packed.shape[1])


@mostly_interpreted
@pytest.mark.parametrize(("dtype", "group"), [(bf16, 128), (np.float16, 32), (np.float32, 256)], ids=str)
def test_each_weight_goes_to_the_nearest_step(device, dtype, group):
    w = random((300, 70), dtype)
    w[:, 3] = 0
    packed, scales = (x.numpy() for x in kernels.quantize_int4(device.put(w), group, client=device.client))
    steps = np.repeat(scales.astype(np.float64), group, axis=0)[:300]
    assert (abs(weights_in(packed, scales)[:300] - w.astype(np.float64)) <= steps * 0.5001).all()
    assert (steps <= abs(w.astype(np.float64)).max() / 6.9).all()


@mostly_interpreted
@pytest.mark.parametrize(("dtype", "group"), [(bf16, 128), (np.float16, 32), (np.float32, 256)], ids=str)
@pytest.mark.parametrize("lead", [(), (2, 35)], ids=str)
def test_the_product_is_that_of_the_weights_that_the_bytes_stand_for(device, dtype, group, lead):
    groups = -(-600 // group)
    a, packed = random((*lead, 600), dtype, 1), random((groups * group // 2, 90), np.uint8, 2)
    scales, bias = (2.0 ** random((groups, 90), np.int8, 3).clip(-2, 1)).astype(dtype), random(90, seed=4)
    exact = np.maximum(a.astype(np.float64) @ weights_in(packed, scales)[:600] + bias, 0)
    options = {"bias": bias, "activation": "relu", "dtype": np.float32}
    got = device.call(kernels.int4_matmul, a, packed, scales, like=exact.astype(np.float32), **options)
    np.testing.assert_allclose(got, exact, atol=exact.max() * 2**-16)


@on("interp")
def test_a_weight_that_is_not_finite_shows_in_its_column(device):
    w = random((64, 8))
    w[5, 1], w[40, 2] = np.nan, np.inf
    held = kernels.quantize_int4(w, 32, client=device.client)
    got = kernels.int4_matmul(random((2, 64)), *held, client=device.client)
    assert np.isfinite(got).all(axis=0).tolist() == [True, False, False, *[True] * 5]


def test_wrong_shapes_and_groups_are_refused():
    with pytest.raises(cubec.LaunchError, match="'group' must be one of 32, 64, 128, 256, not 48"):
        kernels.quantize_int4(random((96, 4)), 48)
    with pytest.raises(cubec.LaunchError, match="it needs two axes"):
        kernels.quantize_int4(random(64))
    with pytest.raises(cubec.LaunchError, match="a row for each column of 'a'"):
        kernels.int4_matmul(random((2, 200)), random((32, 4), np.uint8), random((2, 4)))
