"""Bools whose true byte is not 1, as in a view of a mask of bytes."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang import Buffer, MutBuffer, Vec, absolute_pos, i32
from tests.kernels.devices import on, random
from tests.sampling import sampled


@cubec.kernel(cube_dim=1)
def compare_bools(x: Buffer[bool], y: Buffer[bool], out: MutBuffer[i32]):
    i = absolute_pos()
    a, b = x.view(Vec[bool, 4])[i], y.view(Vec[bool, 4])[i]
    out.view(Vec[i32, 4])[i] = i32(a) + 2 * i32(a & b) + 4 * i32(a == b)
    for at in range(4 * i, 4 * i + 4):
        out[len(x) + at] = i32(x[at]) + 2 * i32(x[at] & y[at]) + 4 * i32(x[at] == y[at])


def test_a_kernel_takes_any_byte_but_0_as_true(device):
    raw = np.array([[0, 2, 255, 1, 128, 4, 0, 16], [1, 1, 0, 2, 3, 8, 0, 0]], np.uint8)
    (a, b), out = raw != 0, device.client.array(np.full(16, -1, np.int32))
    compare_bools.launch(2, *map(device.client.array, raw.view(bool)), out, client=device.client)
    assert out.numpy().tolist() == (a + 2 * (a & b) + 4 * (a == b)).tolist() * 2


@sampled(one_in=2, per=["device"])
@on("cpu", "interp:sm_90", "cuda")
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min", "argmax", "argmin"])
def test_reductions(device, name):
    raw = random((40, 520), np.uint8)
    raw[::2, ::2] &= 0x82
    raw[1], raw[:, 1] = 2, 128
    for axis in (0, 1):
        wanted = getattr(np, name)(raw != 0, axis)
        got = device.call(getattr(kernels, name), raw.view(bool), axis, like=wanted)
        assert got.tobytes() == wanted.tobytes()


@sampled(one_in=2)
@on("cpu", "interp:sm_90", "cuda")
def test_scans(device):
    raw = random((9, 40), np.uint8) & 0x82
    for axis in (0, 1):
        wanted = np.cumsum(raw != 0, axis)
        np.testing.assert_array_equal(device.call(kernels.cumsum, raw.view(bool), axis, like=wanted), wanted)
