"""A mistake is refused at its line, and the kernel runs once the hint has been followed."""

import numpy as np
import pytest

import cubec
from cubec import tile
from tests.lang.running import define
from tests.tile.running import blank, numbers, run

_FUNCS = """
@cubec.func
def clipped(x):
    return x if x > 0 else 0

@cubec.func
def noisy(x):
    if x > 0:
        print(x)
    return x
"""
# What is wrong; the start of the message; part of the hint; what follows the hint.
_MISTAKES = """
r = tile.zeros((3, 8)) | a side of a tile is a power of two, not 3 | use 4 | r = tile.zeros((4, 8))
r = tile.arange(100) | a side of a tile is a power of two, not 100 | use 128 | r = tile.arange(128)
r = tile.zeros(m) | a side of a tile must be an integer that is known | Comptime | r = tile.zeros(2)
r = tile.zeros((2048, 1024)) | a tile of shape (2048, 1024) has over | smaller | r = tile.zeros((8, 1024))
r = tile.zeros(4, Vec[f32, 2]) | a tile cannot be made of vec | such as f32 | r = tile.zeros(4, f32)
r = tile.zeros_like(m) | expected a tile, not i32 | tile.full | r = tile.zeros_like(tile.full(4, m))
r = tile.full(4, m / 2, i32) | a float cannot go into | i32(x) | r = tile.full(4, i32(m / 2), i32)
r = tile.broadcast_to(t, 8) | the shape (4, 8) does not broadcast | or 1 | r = tile.broadcast_to(t[0], (2, 8))
r = tile.load(x, 0, 8) | tensor<f32, 2> takes 2 coordinates | each axis | r = tile.load(x, (0, 0), 8)
r = tile.load(x, (0, 0), (2, 2, 2)) | tensor<f32, 2> has no tile | at most | r = tile.load(x, (0, 0), (2, 2))
r = tile.load(x, (m / 2, 0), 8) | a coordinate is an integer | // | r = tile.load(x, (m // 2, 0), 8)
r = tile.load(x, (0, i), 8) | a corner's coordinate is one integer | tile.gather | r = tile.gather(x, (0, i))
r = tile.load(x, (0, 0), 8, other=1) | there is no parameter 'other' | fill | r = tile.load(x, (0, 0), 8, 1)
r = tile.load(x, (0, 0), 8, i) | fill is one number | tile.where | r = tile.where(i < 3, t, i)
r = tile.load(local(f32, 2), 0, 2) | a tile cannot come from | tile.stack | r = tile.stack([m, m + 1])
r = tile.gather(x, (t, 0)) | a coordinate is an integer | i32(x) | r = tile.gather(x, (i32(t), 0))
tile.store(x, (0, 0), t) | x is read-only | MutTensor | tile.store(out, (0, 0), t)
out[0, 0] = t | one item cannot hold a tile | reduce | out[0, 0] = t.sum()
r = x[0, i] | a subscript is one integer, not a tile | tile.gather | r = tile.gather(x, (0, i))
r = [1, 2][i] | a subscript is one integer, not a tile | tile.gather | r = tile.gather([1, 2], i)
r = t @ x | a tile has no product with an array | tile.load | r = t @ tile.load(x, (0, 0), (8, 8))
r = t + x | an array takes no arithmetic | tile.load | r = t + tile.load(x, (0, 0), t.shape)
r = t - t.max(1) | tiles of the shapes (4, 8) and (4,) do not | t[:, None] | r = t - t.max(1)[:, None]
r = t @ t | the shapes (4, 8) and (4, 8) have no matrix product | (8, n) | r = t @ t.T
r = t[None] @ t.T[None] | @ takes tiles of one or two axes | a[0] @ b[0] | r = t[None][0] @ t.T[None][0]
r = t.reshape(-1, -1) | the shape (-1, -1) has more than one | but one | r = t.reshape(8, -1)
r = t[::-1] | a tile cannot be reversed | gather | r = tile.gather(x, (3 - tile.arange(4)[:, None], i))
r = tile.arange(8, 0) | range(8, 0, 1) has no numbers | start, stop | r = tile.arange(0, 8)
r = tile.arange(0, 8, 0) | range(0, 8, 0) has no numbers | tile.arange(n) | r = tile.arange(8)
r = tile.arange(8, step=3) | a side of a tile is a power of two, not 3 | use 4 | r = tile.arange(8, step=2)
r = t.astype(tile.float16) | cubec.tile has no float16 | write f16 | r = t.astype(f16)
tile.atomic_max(out, (0, 0), t) | cubec.tile has no atomic_max | be added | tile.atomic_add(out, (0, 0), t)
r = u32(t) @ u32(t.T) | tile_matmul cannot sum u32 | to i32 | r = i32(t) @ i32(t.T)
t[0] = 1 | a tile is a value | tile.where | r = tile.where(i == 0, 1, t)
r = t[0][i] | a tile cannot be the subscript of a tile | tile.gather | r = tile.gather(x, (0, i))
r = t[1:3] | a side of 4 has no slice | a multiple of its length | r = t[2:4]
r = t[m : m + 2] | the ends of a tile's slice must be known | tile.load | r = tile.load(x, (m, 0), (2, 8))
r = t[4] | a side of 4 has no element 4 | 0 to 3 | r = t[3]
r = t[0.5] | a float cannot be the subscript | an integer | r = t[0]
r = t[0, 0, 0] | tile<4, 8, f32> takes 2 subscripts | each axis | r = t[0, 0, None]
r = t.sum(2) | this tile has no axis 2 | 0 to 1 | r = t.sum(1)
r = t.sum(m) | an axis must be an integer that is known | a number | r = t.sum(1)
r = t.sum(dim=1) | there is no parameter 'dim' | axis | r = t.sum(axis=1)
r = t.reshape(4, 4) | the shape (4, 8) cannot become (4, 4) | its 32 elements | r = t.reshape(8, 4)
r = t.transpose(0, 0) | [0, 0] is not a permutation of 2 axes | each axis once | r = t.transpose(1, 0)
r = t.to(f16) | a tile has no attribute 'to' | t.astype(f16) | r = t.astype(f16)
r = t.exp() | a tile has no attribute 'exp' | exp(t) | r = exp(t)
r = t.view(i32) | a tile has no attribute 'view' | bitcast(t, i32) | r = bitcast(t, i32)
r = t[0].item() | a tile has no attribute 'item' | t[0, 0] | r = t[0, 0]
r = t.sort() | a tile has no attribute 'sort' | docs/tiles.md | r = t.max(1)
r = t.cumprod(1) | a tile has no attribute 'cumprod' | log(t) | r = exp(log(abs(t) + 1).cumsum(1))
r = np.sort(t) | np.sort cannot take a tile | t.argmax | r = tile.where(i == t.argmax(1)[:, None], -9, t)
r = np.roll(t, 1) | np.roll cannot take a tile | tile.gather | r = tile.gather(x, (0, (i + 7) % 8))
r = np.einsum("ij,kj", t, t) | np.einsum cannot take a tile | a @ b | r = t @ t.T
r = np.diag(t[0]) | np.diag cannot take a tile | i[:, None] == i | r = tile.where(i[:, None] == i, t[0], 0)
r = np.repeat(i, 2) | np.repeat cannot | broadcast_to | r = tile.broadcast_to(i[:, None], (8, 2)).reshape(16)
r = np.linalg.norm(t, axis=1) | np.linalg.norm cannot take a tile | sqrt | r = sqrt((t * t).sum(1))
r = t * np.ones(8) | expected a number, not a ndarray | tile.gather | r = t * tile.gather(np.ones(8), i)
r = tile.where(np.ones(8), t, 0) | expected a number | tile.gather | r = tile.gather(np.ones(8), i)
r = np.median(t) | this function of NumPy cannot take a tile | reductions | r = t.mean()
r = t.sum().max() | f32 has no attribute 'max' | only a tile | r = t.sum(0).max()
r = tile.sum(t) | cubec.tile has no sum | t.sum | r = t.sum()
r = tile.exp(t) | cubec.tile has no exp | from cubec.lang import exp | r = exp(t)
r = tile.dot(t, t.T) | cubec.tile has no dot | a @ b | r = t @ t.T
r = tile.stack([i, i, i]) | 3 tiles cannot be joined | with zeros | r = tile.stack([i, i, i, 0])
r = tile.concatenate([t, t[:2]]) | tiles of the shapes (4, 8), (2, 8) | one | r = tile.concatenate([t, t])
r = t if t > 0 else 0 | a condition is one value, not a tile | tile.where | r = tile.where(t > 0, t, 0)
r = t if t > 0 else 0 | a condition is one value, not a tile | pass the tile to a func | r = clipped(t)
assert t < 9 | a condition is one value, not a tile | c.any() | assert not (t >= 9).any()
if m: r = t[0] | 'r' cannot have the shape (4, 8) on one | broadcast_to | r = tile.broadcast_to(t[0], t.shape)
print(t) | print cannot show a tile | t[0, 0] | print(t[0, 0])
r = max(tile.arange(64)) | this would take a tile apart into 64 | t.max() | r = tile.arange(64).max()
r = t + unit_pos() | a tiled kernel has no unit_pos | cube_pos | r = t + cube_pos()
r = t + shared(f32, 4)[0] | a tiled kernel has no shared | tiles | r = t + tile.zeros(4)[0]
r = plane_sum(t) | plane_sum does not work on tiles | reduce | r = t.sum()
"""


def _run(line):
    body = f"r = t = tile.load(x, (0, 0), (4, 8))\ni = tile.arange(8)\n{line}\ntile.store(out, (4, 0), r)"
    out = blank((8, 8))
    run(cubec.client("interp"), body, 1, _FUNCS, x=numbers((8, 8)), out=out, m=1)
    return out


@pytest.mark.parametrize("row", _MISTAKES.strip().splitlines(), ids=lambda row: row.partition(" | ")[0])
def test_a_mistake_has_a_hint_that_works(row):
    wrong, message, hint, right = row.split(" | ")
    with pytest.raises(cubec.CompileError) as refusal:
        _run(wrong)
    found = refusal.value.diagnostics[0]
    assert found.message.startswith(message)
    assert hint in found.notes[-1].message
    assert f" {wrong}\n" in str(refusal.value)
    assert _run(right)[4, 0] != blank(())


def test_a_mapped_func_only_computes():
    with pytest.raises(
        cubec.CompileError, match=r"(?s)print cannot be part of a func that is mapped.*print\(x\)"
    ):
        _run("r = noisy(t)")


def test_a_kernel_of_units_has_no_tiles():
    source = "def k(out: MutBuffer[f32]):\n    tile.store(out, 0, tile.ones(4))"
    out, client = np.zeros(4, np.float32), cubec.client("interp")
    with pytest.raises(cubec.CompileError, match=r"mark it @tile\.kernel"):
        define(f"@cubec.kernel(cube_dim=1)\n{source}", tile=tile)["k"].launch(1, out, client=client)
    define(f"@tile.kernel\n{source}", tile=tile)["k"].launch(1, out, client=client)
    assert out.all()


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ("units=48", "(?s)units takes.*make it 64, or leave it out"),
        ("stages=0", "(?s)stages takes.*make it 1, or leave it out"),
        ("cube_dim=64", "tile.kernel: .*cube_dim"),
    ],
)
def test_a_wrong_hint_is_refused(hints, message):
    with pytest.raises((cubec.CompileError, TypeError), match=message):
        run(cubec.client("interp"), "out[0] = 1", 1, hints=f"({hints})", out=blank((1,)))
