"""`view %t, axis`: tensors of wider or atomic items, and what a launch checks for them."""

import numpy as np
import pytest

import cubec
from tests.lang.running import any_client
from tests.tensor_cores.checkers import Assembler, Out, Runner, noise, ptx, run, since

_COPY = """
kernel @k(%x: {qualifier} tensor<u16, 2>, %y: mut {qualifier} tensor<u16, 2>, %sizes: mut buffer<index>)
    cube_dim(4, 4) {{
  %i = absolute_pos_x
  %j = absolute_pos_y
  for %turn in range(0, 2) {{
    %half: tensor<u32, 2> = view %x, {axis}
    %from: tensor<vec<u32, 4>, 2> = view %half, {axis}
    %to: mut tensor<vec<u32, 4>, 2> = view %y, {axis}
    %item = load %from[%i, %j] padded
    sync_cube
    store %to[%i, %j], %item padded
    %flat = absolute_pos
    %is_first = eq %flat, 0
    if %is_first {{
      %length = shape %from, {axis}
      %stride = stride %from, {other}
      store %sizes[0], %length
      store %sizes[1], %stride
    }}
  }}
}}
"""
_COUNT = """
kernel @k(%y: mut tensor<u32, 2>) cube_dim(32) {
  %counts: mut tensor<atomic<u32>, 2> = view %y, 1
  %unit = unit_pos
  %row = rem %unit, 4
  %column = cube_pos
  %old = atomic_add %counts[%row, %column], 1 padded
}
"""
_STAGE = """
kernel @k(%x: tensor<f16, 2>, %y: mut tensor<f16, 2>) cube_dim(4) {
  %from: tensor<vec<u32, 4>, 2> = view %x, 1
  %to: mut tensor<vec<u32, 4>, 2> = view %y, 1
  %stage: shared<vec<u32, 4>, 4> = alloc
  %unit = unit_pos
  %row = cube_pos
  %queue = pipeline_new
  copy_async %queue, %stage[%unit], %from[%row, %unit]
  pipeline_commit %queue
  pipeline_wait %queue, 0
  %item = load %stage[%unit]
  store %to[%row, %unit], %item
}
"""


@pytest.fixture(params=["interp", "cpu", "standin", "cuda"])
def client(request):
    return any_client(request.param)


def copier(axis, qualifier=""):
    return cubec.parse(_COPY.format(axis=axis, other=1 - axis, qualifier=qualifier))


@pytest.mark.parametrize(("axis", "specialise"), [(1, False), (1, True), (0, True)])
def test_a_view_moves_whole_items_and_pads_past_them(client, axis, specialise):
    x, expected = noise((6, 48), "u16")[:5, 8:35], np.full((9, 64), 0x7B7B, np.uint16)
    expected[:7, :40] = 0
    expected[:5, :24] = x[:, :24]
    y, sizes = client.array(np.full_like(expected, 0x7B7B)), Out(np.uint32([3, 6]))
    source, target = client.array(x.base.view(np.uint16).reshape(6, 48))[:5, 8:35], y[:7, :43]
    kernel = client.kernel(copier(axis), specialise=specialise)
    run(client, kernel, (2, 2), *((source, target) if axis else (source.T, target.T)), sizes)
    np.testing.assert_array_equal(y.numpy(), expected)


def test_a_plain_tensor_may_be_seen_as_atomic(client):
    y = client.zeros((4, 8), np.uint32)
    client.kernel(cubec.parse(_COUNT)).launch(7, y[:3, :5])
    assert y.numpy().tolist() == [[8] * 5 + [0] * 3] * 3 + [[0] * 8]


def test_a_view_whose_items_keep_their_size_takes_any_strides(client):
    y = client.zeros((4, 8), np.uint32)
    client.kernel(cubec.parse(_COUNT)).launch(7, y[:3, ::2])
    assert y.numpy().tolist() == [[8, 0] * 4] * 3 + [[0] * 8]


@pytest.mark.parametrize("where", ["interp", "ptxas", "cuda"])
def test_an_asynchronous_copy_from_a_view_fills_with_zeros(where):
    checker = (
        Assembler(False) if where == "ptxas" else Runner(any_client("cuda") if where == "cuda" else None)
    )
    x, expected = noise((2, 24), "f16"), np.zeros((3, 32), np.float16)
    expected[:2, :24] = x
    checker.check(since("sm_80"), _STAGE, 3, x, Out(expected))


def test_a_view_is_addressed_with_no_division_and_moves_16_bytes():
    code = ptx(copier(1), "sm_80")
    assert "div." not in code and "ld.global.v4.b32" in code.replace("v2.b64", "v4.b32")


@pytest.mark.parametrize(
    ("part", "problem"),
    [
        (np.s_[:, 1:33], "an address aligned to 16 bytes"),
        (np.s_[:, ::2], "to be contiguous, but has a stride of 4 bytes"),
    ],
)
def test_every_kind_of_launch_refuses_a_layout_that_the_view_cannot_have(cpu, part, problem):
    kernel, sizes = cpu.kernel(copier(1)), cpu.zeros(2, np.uint32)
    x, y = cpu.zeros((4, 64), np.uint16), cpu.zeros((4, 64), np.uint16)
    for _ in range(3):
        kernel.launch(1, x[:, :32], y, sizes)
    for launch in (kernel.launch, kernel.bind):
        with pytest.raises(cubec.LaunchError, match=f"'x' .* is viewed along axis 1, which needs {problem}"):
            launch(1, x[part], y, sizes)
    with pytest.raises(cubec.LaunchError, match="multiples of 16 bytes, but axis 0 has 72"):
        kernel.launch(1, cpu.zeros((4, 36), np.uint16), y, sizes)
    kernel.launch(1, cpu.zeros((1, 36), np.uint16), y, sizes)


def test_the_manifest_lists_only_what_no_qualifier_declares():
    plain, declared = (cubec.compile(copier(1, each), target="obj") for each in ("", "aligned"))
    assert plain.manifest["kernels"][0]["views"][0] == {"argument": "x", "axis": 1, "alignment": 16}
    assert "views" not in declared.manifest["kernels"][0] and "cubec_k" in declared.header
    with pytest.raises(cubec.CompileError, match="views 'x' in a layout that a header cannot check"):
        _ = plain.header


def test_a_view_of_a_view_keeps_its_axis(cpu):
    text = _COPY.format(axis=1, other=0, qualifier="").replace("view %x, 1", "view %x, 0")
    with pytest.raises(cubec.CompileError, match="a view along axis 0 cannot be viewed along axis 1"):
        cpu.kernel(cubec.parse(text))
