"""Reductions and scans over a cube and a plane. The interpreter runs them under the sanitizer."""

import numpy as np
import pytest

import cubec
from tests.lang.running import SENTINEL, any_client, define
from tests.sampling import sampled

CUBES = 2
PRELUDE = """
from typing import NamedTuple

class Affine(NamedTuple):
    scale: u32
    shift: u32

def then(f, g):
    return Affine(g.scale * f.scale, g.scale * f.shift + g.shift)
"""


def run(body, device, x, columns, cube_dim, plane_dim=32, dtype=None):
    """`v` is the unit's item of `x`, and `out[i, column]` its results."""
    source = f"""{PRELUDE}
@cubec.kernel(cube_dim={cube_dim}, plane_dim={plane_dim})
def k(x: Buffer[T], out: MutTensor[{dtype or "T"}, 2]):
    u = unit_pos()
    i = cube_pos() * cube_dim() + u
    v = x[i]
"""
    kernel = define(source + "".join(f"    {line}\n" for line in body))["k"]
    client = any_client(device)
    out = client.array(np.full((x.size, columns), SENTINEL).astype({None: x.dtype, "f32": "f4"}[dtype]))
    kernel.launch(CUBES, client.array(x.ravel()), out, client=client)
    return out.numpy().reshape(*x.shape, columns)


SHAPES = [("interp", 1, 32), ("interp", 20, 32), ("interp", 64, 32), ("interp", (5, 7, 3), 32)]
SHAPES += [("interp", 70, 1), ("interp", 128, 64), ("cpu", (16, 16), 32), ("cpu", 200, 4), ("cpu", 96, 32)]
SHAPES += [("standin", 100, 32), ("cuda", 100, 32), ("cuda", 256, 32), ("cuda", 1024, 32)]
SHAPES += [("vulkan", 100, 8), ("vulkan", 100, 32)]


@sampled(one_in=6, per=["device"])
@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize(("device", "cube_dim", "plane_dim"), SHAPES)
def test_every_collective_covers_the_units_that_are_left(device, cube_dim, plane_dim, returns):
    x = np.random.default_rng(1).integers(1, 1000, (CUBES, np.prod(cube_dim)), np.uint32)
    if returns:  # Scattered units, and whole planes.
        x[x % 3 == 0] = x[0, :33] = x[1, 32:64] = 0
    body = ["if v == 0: return"] * returns + [
        "out[i, 0], out[i, 1], out[i, 2] = cube_sum(v), cube_min(v), cube_max(v)",
        "out[i, 3], out[i, 4] = cube_inclusive_sum(v), cube_exclusive_sum(v)",
        "f = Affine(v | 1, v)",
        "out[i, 5], out[i, 6] = cube_reduce(f, then).shift, cube_scan(f, then).shift",
        "out[i, 7] = cube_scan(f, then, initial=Affine(1, 5)).shift",
        "out[i, 8] = cube_reduce(v, max, commutative=True)",
    ]
    for values, found in zip(x, run(body, device, x, 9, cube_dim, plane_dim), strict=True):
        left = values[values != 0].tolist()
        plain, started = [0], [5]
        for v in left:
            plain.append(((v | 1) * plain[-1] + v) % 2**32)
            started.append(((v | 1) * started[-1] + v) % 2**32)
        totals = sum(left), min(left, default=0), max(left, default=0)
        expected = [
            [*totals, sum(left[: n + 1]), sum(left[:n]), plain[-1], plain[n + 1], started[n], totals[2]]
            for n in range(len(left))
        ]
        assert found[values != 0].tolist() == expected
        assert (found[values == 0].view(np.int32) == SENTINEL).all()


@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
@pytest.mark.parametrize("leaving", ["pass", "if u % 3 == step or u // 32 == step: return"])
def test_a_loop_may_hold_them_even_if_units_return_later_in_it(device, leaving):
    x = np.arange(CUBES * 128, dtype=np.int32).reshape(CUBES, -1)
    body = ["for step in range(3):", "    out[i, step] = cube_sum(v + step) + cube_inclusive_sum(1)"]
    found, unit = run([*body, f"    {leaving}"], device, x, 3, 128), np.arange(128)
    left = unit >= 0
    for step in range(3):
        expected = (x[:, left] + step).sum(1, keepdims=True) + np.arange(1, left.sum() + 1)
        assert (found[:, left, step] == expected).all()
        left &= (leaving == "pass") | (unit % 3 != step) & (unit // 32 != step)


def test_a_result_may_steer_a_loop_with_a_barrier():
    x = np.arange(CUBES * 64, dtype=np.int32).reshape(CUBES, -1)
    body = ["n = 0", "while cube_max(v) > 0:", "    v, n = v // 2, n + 1", "out[i, 0] = n"]
    assert (run(body, "interp", x, 1, 64)[..., 0].T == [6, 7]).all()


@pytest.mark.parametrize("cube_dim", [8, 64])
def test_a_call_that_only_some_units_reach_is_refused(cube_dim):
    with pytest.raises(cubec.CompileError, match=r"(?s)not uniform.*cube_sum"):
        run(["if u < 3:", "    out[i, 0] = cube_sum(v)"], "interp", np.ones((2, cube_dim), "i4"), 1, cube_dim)


@pytest.mark.parametrize("device", ["cpu", "standin", "cuda", "vulkan"])
def test_floats_have_the_same_bits_everywhere(device):
    x = np.random.default_rng(2).normal(size=(CUBES, 160)).astype(np.float32)
    body = ["out[i, 0], out[i, 1] = cube_sum(v), cube_inclusive_sum(v)"]
    found = run(body, device, x, 2, 160)
    assert (found == run(body, "interp", x, 2, 160)).all()
    np.testing.assert_allclose(found[..., 1], x.cumsum(1), atol=1e-5)


@pytest.mark.parametrize(
    ("expression", "total"),
    [
        ("cube_sum(u8(200))", 200 * 96),
        ("cube_sum(f16(1000))", 96000),
        ("cube_sum(u < 5)", 5),
        ("cube_max(u == 70)", 1),
        ("cube_reduce(u == 70, lambda a, b: a or b)", 1),
        ("cube_sum((v, 2))[1]", 192),
        ("cube_sum(Vec[f32, 4](v, 2, 3, 4))[2]", 288),
        ("cube_max(Vec[f32, 3](v, u, 3)).y", 95),
        ("cube_sum(complex64(v, 2)).imag", 192),
        ("cube_reduce(u8(200), lambda a, b: a + b)", 200 * 96),
        ("cube_reduce((u % 50, u), lambda a, b: b if b[0] > a[0] else a)[1]", 49),
        ("cube_reduce(f32(u), np.maximum)", 95),
    ],
)
def test_values_of_every_kind(expression, total):
    found = run([f"out[i, 0] = {expression}"], "interp", np.ones((CUBES, 96), np.float32), 1, 96)
    assert (found == total).all()


def test_a_combine_with_other_fields_is_refused():
    with pytest.raises(cubec.CompileError, match="the same fields"):
        run(["cube_reduce((v, v), lambda a, b: a[0])"], "interp", np.ones((2, 4), "i4"), 1, 4)


@pytest.mark.parametrize("device", ["interp", "cpu", "standin", "cuda", "vulkan"])
def test_plane_reductions_cover_the_active_units_and_keep_a_nan(device):
    x = np.arange(CUBES * 32, dtype=np.float32).reshape(CUBES, -1)
    x[0, 3] = x[1, 4] = np.nan
    body = ["if u % 2:", "    out[i, 0], out[i, 1] = plane_minimum(v), plane_maximum(v)"]
    found = run([*body, "    out[i, 2] = plane_reduce(v, lambda a, b: b)"], device, x, 3, 32)
    np.testing.assert_array_equal(found[:, 1::2], np.repeat([[[np.nan, np.nan, 31]], [[33, 63, 63]]], 16, 1))
