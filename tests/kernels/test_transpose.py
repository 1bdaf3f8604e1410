"""`transpose`, and with it the copy that every plan uses."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework import nesting
from cubec.kernels.operations.transpose import planner as copying
from tests.kernels.devices import CUDA_PROFILES, assemble, bf16, kernels_of, on, phantom
from tests.sampling import sampled


def noise(shape, dtype):
    """Every bit is random, so no two elements are likely to be mistaken for each other."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(count).integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def check(device, x, axes=None):
    wanted = np.transpose(x, axes)
    got = device.call(kernels.transpose, x, axes, like=wanted)
    bits = f"u{x.itemsize}"
    np.testing.assert_array_equal(got.view(bits), wanted.view(bits), err_msg=f"{x.shape} {x.strides} {axes}")


def names(arch, x, axes=None):
    found = kernels_of(arch, kernels.transpose, x, axes)
    return [str(module).split("kernel @")[1].split("(")[0] for module, _ in found]


@sampled(one_in=2, per=["dtype"])
@on("cpu", "interp:sm_90", "cuda")
@pytest.mark.parametrize("dtype", [np.uint8, bf16, np.float32, np.int64])
def test_each_size_of_item(device, dtype):
    check(device, noise((259, 271), dtype))
    check(device, noise((1500, 3) if dtype == bf16 else (288, 272), dtype))


@sampled(one_in=2)
@on("cpu", "interp:sm_90", "cuda")
def test_ragged_on_either_side(device):
    for shape in [(72, 131), (67, 136), (68, 136), (403, 131)]:
        check(device, noise(shape, np.float32))


def test_on_every_device(device):
    check(device, noise((35, 33), np.float32))


@sampled(one_in=2)
@on("cpu", "interp:sm_90", "cuda")
def test_strided_batches(device):
    x = noise((3, 70, 75), np.float32)
    for view in [x, x[:, 1:, 2:], x[::2, :-3, 1:-1]]:
        check(device, view, (0, 2, 1))
    check(device, x, (-1, 0, 1))
    check(device, x[:, :5, :5], (0, 2, 1))


def test_narrow_tiny_and_empty(device):
    for shape in [(3, 1100), (1, 1), (1, 9), (2, 3), (), (0, 4), (3, 0, 2)]:
        check(device, noise(shape, np.float32))


@on("cpu", "interp:sm_90", "cuda")
@pytest.mark.parametrize("dtype", [np.uint8, bf16, np.float32])
def test_rows_at_every_misalignment_are_padded(device, dtype):
    x = noise((19, 131), dtype)
    padded = device.client.array(np.full((19, 144), 7, dtype))
    kernels.transpose(device.put(x), (0, 1), out=padded[:, :131], client=device.client)
    wanted = np.full((19, 144), 7, dtype)
    wanted[:, :131] = x
    assert padded.numpy().tobytes() == wanted.tobytes()
    check(device, wanted[:, 3:130], (0, 1))


@on("cpu", "interp:sm_90", "cuda")
def test_long_rows_and_many_axes(device):
    check(device, noise((3, 9001), np.float32)[:, 2:], (0, 1))
    check(device, noise((3,) * 7, np.int16)[::-1, :, ::2], (6, 4, 2, 0, 1, 3, 5))


@on("cpu", "interp:sm_90", "cuda")
def test_only_the_elements_of_out_are_written(device):
    x, wanted = noise((70, 90), np.int32), np.full((95, 77), -1, np.int32)
    whole = device.client.array(wanted)
    kernels.transpose(device.put(x), out=whole[2:92, 3:73], client=device.client)
    wanted[2:92, 3:73] = x.T
    np.testing.assert_array_equal(whole.numpy(), wanted)


@sampled(one_in=2)
@on("cpu", "interp:sm_90", "cuda")
def test_a_wide_index(device, monkeypatch):
    monkeypatch.setattr(nesting, "INDEX_LIMIT", 0)
    monkeypatch.setattr(copying._TRANSPOSE, "_programs", {})
    check(device, noise((3, 70, 75), np.int64), (0, 2, 1))
    check(device, noise((3, 70, 75), np.int64)[::-1], (1, 0, 2))


def test_onto_itself():
    x = noise((40, 40), np.int32)
    wanted = x.T.copy()
    np.testing.assert_array_equal(kernels.transpose(x, out=x), wanted)


def test_the_variant_follows_the_shape():
    assert names("sm_90", phantom((4096, 4096), np.float32)) == ["transpose_vectors"]
    assert names("sm_90", phantom((4096, 3), bf16)) == ["transpose_tiles"]
    assert names("sm_90", phantom((64, 64, 64), bf16), (1, 0, 2)) == ["elementwise"]
    assert names("x86-64-v3", phantom((4096, 4096), bf16)) == ["transpose_tiles"]


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ((0, 0), "each of the array's 2 axes once"),
        (1, "once"),
        ((0, 2), "'axes' is 2"),
        ((0, 1.0), "integer"),
    ],
)
def test_wrong_axes(axes, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.transpose(np.ones((2, 3)), axes)


@sampled(lambda arch: 1 if arch == "sm_90" else 6)
@pytest.mark.parametrize("arch", CUDA_PROFILES)
def test_ptxas_takes_it(arch):
    side = 70001 if arch == "sm_90" else 4096
    (report,) = assemble(arch, kernels.transpose, phantom((side, side), np.float32))
    assert " 0 bytes spill stores" in report
