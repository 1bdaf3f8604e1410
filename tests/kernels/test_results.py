"""Operations with several results, and with kernels of tiles."""

import numpy as np
import pytest

import cubec
from cubec import tile
from cubec.kernels.framework.planning import FLOATS, ceil_div
from cubec.kernels.framework.views import ArrayType
from cubec.kernels.operations.operation import Operation
from cubec.lang import MutTensor, Tensor, cube_pos, f32
from tests.kernels.devices import on, random


@tile.kernel
def add_scaled(x: Tensor[f32, 2], y: Tensor[f32, 2], z: MutTensor[f32, 2], a: f32):
    at = cube_pos() * 8, 0
    tile.store(z, at, tile.load(x, at, (8, 32)) + a * tile.load(y, at, (8, 32)))


def plan_butterfly(plan, x, y, subtracts, factor):
    plan.check_dtype("x", x.dtype, FLOATS)
    total = plan.result(x.shape, x.dtype)
    difference = plan.result(x.shape, x.dtype) if subtracts else plan.no_result()
    plan.launch(add_scaled, ceil_div(x.shape[0], 8), x, y, total, factor)
    if difference:
        plan.launch(add_scaled, ceil_div(x.shape[0], 8), x, y, difference, -1.0)


BUTTERFLY = Operation("butterfly", plan_butterfly, ("x", "y"), scalars=("factor",), results=("sum", "rest"))


def butterfly(x, y, factor=1.0, subtracts=True, *, out=None, client=None):
    return BUTTERFLY((x, y, *BUTTERFLY.outs(out)), (subtracts,), None, client, (factor,))


@on("cpu", "interp:sm_90", "cuda")
def test_each_layout_of_a_tiled_kernel_gets_both_results(device):
    whole = random((32, 32))
    on_device = device.client.array(whole)
    for factor in (1.0, 2.0, 4.0):
        for view in (lambda a: a[:20], lambda a: a.T[:20], lambda a: a[3:, 1:]):
            x = view(on_device)
            total, rest = butterfly(x, x, factor)
            np.testing.assert_allclose(total.numpy(), view(whole) * (1 + factor), rtol=1e-6)
            assert not rest.numpy().any()


def test_a_result_may_be_left_out():
    x = random((20, 32))
    total, rest = butterfly(x, x, subtracts=False)
    assert rest is None and (total == 2 * x).all()
    with pytest.raises(cubec.LaunchError, match=r"'out\[1\]' must be None"):
        butterfly(x, x, subtracts=False, out=(None, np.empty_like(x)))


def test_each_out_may_be_an_operand():
    for _ in range(3):
        x, y = random((20, 32)), random((20, 32)) + 1
        expected = x + y, x - y
        total, rest = butterfly(x, y, out=(x, y))
        assert total is x and rest is y
        np.testing.assert_array_equal((x, y), expected)


def test_wrong_outs_are_named():
    x, out = random((20, 32)), np.empty((20, 32), np.float32)
    for given, message in [
        (out, r"'out' must be a tuple .* \(sum, rest\)"),
        ((out, out), r"'out\[0\]' and 'out\[1\]' may overlap"),
        ((None, out[1:]), r"'out\[1\]' must be float32\[20, 32\]"),
    ]:
        with pytest.raises(cubec.LaunchError, match=message):
            butterfly(x, x, out=given)


def test_result_types_need_no_memory():
    x = ArrayType((1 << 40, 32), np.dtype("f4"))
    assert BUTTERFLY.result_types([x, x], (False,)) == [x, None]
    with pytest.raises(cubec.LaunchError, match="'x' has the dtype int8"):
        BUTTERFLY.result_types([x._replace(dtype=np.dtype("i1")), x], (True,))
