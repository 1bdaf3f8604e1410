"""Loops and branches on scalars carry tiles, and whole kernels give what NumPy does."""

import math

import numpy as np
import pytest

import cubec
from cubec import tile
from cubec.lang import Comptime, MutTensor, Tensor, cube_pos_x, cube_pos_y, exp, f16, f32, maximum
from tests.tile.running import CUBES, assert_same, blank, check, computed, launch, numbers, run, tiles

A, B = tiles((16, 16)), tiles((16, 16), seed=1)
_BODIES = {
    "for": "r = a\nfor k in range(n + 1):\n    r = r * 2 + k",
    "in place": "r = a + 0\nfor _ in range(n):\n    r += b\n    r *= 2\n    r @= b",
    "swap": "for _ in range(n):\n    a, b = b, a + b\nr = a",
    "transposed in a loop": "r = a\nfor _ in range(n):\n    r = r.T + b",
    "nested": """
        r = a
        for i in range(n):
            for j in range(i, 3):
                r = r + b * j
            r = r - r.max(0)
    """,
    "unrolled": "r = a\nfor k in unroll(range(3)):\n    r = r + b[k]",
    "while": "r = abs(a)\nwhile r.sum() < 3000 * n:\n    r = r * 2",
    "while any": "r = a\nwhile (r < n).any():\n    r = tile.where(r < n, r + 2, r)",
    "break": "r = a\nfor k in range(9):\n    r = r + b\n    if k == n:\n        break",
    "continue": "r = a\nfor k in range(4):\n    if k == n:\n        continue\n    r = r + a @ b",
    "if": "r = a\nif n == 1:\n    r = a @ b",
    "elif": "if n == 0:\n    r = a\nelif a.max() > n:\n    r = b.T\nelse:\n    r = a - b",
    "expression": "a @ b if n else a + b",
    "match": "match n:\n    case 0:\n        r = a\n    case _:\n        r = b",
    "tuple": "p = a, b[0]\nfor _ in range(n):\n    p = p[0] + p[1], p[0].sum(0)\nr = p[0] + p[1]",
    "list": """
        p = [a, b]
        for _ in range(n):
            for k in unroll(range(2)):
                p[k] = p[k] + p[1 - k]
        r = p[1]
    """,
    "sum": "sum(a * k for k in range(n + 2))",
    "0 becomes a tile": "r = 0\nfor _ in range(n + 1):\n    r += a @ b",
    "0.0 stays in one cube": "r = 0.0\nif n:\n    r = a",
    "-inf becomes a tile": """
        m, total = -math.inf, 0.0
        for k in range(n + 1):
            new = np.maximum(m, (a * k + b).max(axis=1))
            total = total + np.where(new > m, 1, 2)
            m = new
        r = m[:, None] + total
    """,
    "f16 becomes f32": "r = a.astype(f16)\nfor _ in range(n):\n    r = r + b",
}


@pytest.mark.parametrize("name", _BODIES)
def test_tiles_are_carried(device, name):
    check(device, _BODIES[name], "f32", a=A, b=B)


@pytest.mark.parametrize(
    "hints", ["(units=32)", "(units=256, stages=1)", "(stages=4, index=64)", "(opt_level=0)"]
)
def test_hints_change_no_result(device, hints):
    check(device, _BODIES["continue"], hints=hints, a=A, b=B)


def test_a_func_returns_tiles_from_a_loop(device):
    before = """
    @cubec.func
    def doubled(t, times):
        for k in range(5):
            if k == times:
                return t
            t = t * 2
        return -t
    """
    check(device, "doubled(a, n)", "f32", "a * 2**n", before=before, a=A)


def test_a_cube_returns_early(device):
    body = """
    for k in range(4):
        if k > cube_pos():
            return
        tile.store(out, (cube_pos(), k, 0), tile.arange(64) + k)
    """
    out, expected = blank((CUBES, 4, 64)), blank((CUBES, 4, 64))
    run(device, body, out=out)
    for n in range(CUBES):
        expected[n, : n + 1] = np.arange(64) + np.arange(n + 1)[:, None]
    assert_same(out, expected)


def test_each_cube_prints_once(device, capsys):
    computed(device, "print(n, i32(a.sum()))\nr = a", (16, 16), "f32", a=A)
    assert sorted(capsys.readouterr().out.splitlines()) == [f"{n} {A[n].sum():.0f}" for n in range(CUBES)]


def test_an_assertion_fails_in_its_cube(device):
    with pytest.raises(cubec.KernelFault, match=r"(?s)too late.*cube \(2, 0, 0\)"):
        computed(device, 'assert (a + n * 10 < 20).all(), "too late"\nr = a', (16, 16), "f32", a=A)


@tile.kernel
def matmul(
    a: Tensor[f16, 2],
    b: Tensor[f16, 2],
    c: MutTensor[f32, 2],
    bm: Comptime[int],
    bn: Comptime[int],
    bk: Comptime[int],
):
    row, col = cube_pos_x() * bm, cube_pos_y() * bn
    acc = tile.zeros((bm, bn), f32)
    for k in range(0, a.shape[1], bk):
        acc += tile.load(a, (row, k), (bm, bk)) @ tile.load(b, (k, col), (bk, bn))
    tile.store(c, (row, col), acc)


@pytest.mark.parametrize("transposed", ["", "a", "b", "abc"])
@pytest.mark.parametrize(("m", "n", "k"), [(256, 128, 192), (130, 72, 88), (67, 129, 33), (1, 1, 0)])
def test_a_matmul(device, m, n, k, transposed):
    arrays = {"a": numbers((m, k), "f16"), "b": numbers((k, n), "f16", 1), "c": blank((m, n))}
    a, b, c = (x.T.copy().T if name in transposed else x for name, x in arrays.items())
    launch(device, matmul, (math.ceil(m / 128), math.ceil(n / 64)), a, b, c, 128, 64, 32)
    assert_same(c, a.astype(np.float32) @ b.astype(np.float32))


@tile.kernel
def softmax(x: Tensor[f16, 2], y: MutTensor[f32, 2], width: Comptime[int]):
    v = tile.load(x, (cube_pos_x(), 0), (width,), fill=-math.inf).astype(f32)
    e = exp(v - v.max())
    tile.store(y, (cube_pos_x(), 0), e / e.sum())


def _softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("width", [1, 100, 1024])
def test_a_softmax(device, width):
    x, y = numbers((5, width), "f16"), blank((5, width))
    launch(device, softmax, 5, x, y, 1 << (width - 1).bit_length())
    np.testing.assert_allclose(y, _softmax(x.astype(np.float64)), rtol=1e-5)


@tile.kernel
def causal_attention(q: Tensor[f16, 3], k: Tensor[f16, 3], v: Tensor[f16, 3], out: MutTensor[f32, 3]):
    head, row = cube_pos_y(), cube_pos_x() * 64
    queries = tile.load(q[head], (row, 0), (64, 64))
    m, total, acc = -math.inf, 0.0, 0.0
    for key in range(0, row + 64, 32):
        scores = queries @ tile.load(k[head], (key, 0), (32, 64)).T / 64
        scores = tile.where(row + tile.arange(64)[:, None] >= key + tile.arange(32), scores, -math.inf)
        new = maximum(m, scores.max(axis=1))
        p, scale = exp(scores - new[:, None]), exp(m - new)
        total = total * scale + p.sum(axis=1)
        acc = acc * scale[:, None] + p.astype(f16) @ tile.load(v[head], (key, 0), (32, 64))
        m = new
    tile.store(out[head], (row, 0), acc / total[:, None])


@pytest.mark.parametrize(("length", "depth"), [(128, 64), (75, 50)])
def test_attention(device, length, depth):
    q, k, v = (numbers((2, length, depth), "f16", seed) for seed in range(3))
    launch(device, causal_attention, (2, 2), q, k, v, out := blank(q.shape))
    scores = q.astype(np.float64) @ k.swapaxes(1, 2) / 64
    np.testing.assert_allclose(out, _softmax(np.where(np.tri(length), scores, -np.inf)) @ v, atol=4e-3)
