"""Making tiles, rearranging them and taking them apart."""

import numpy as np
import pytest

import cubec
from tests.lang.running import define
from tests.tile.running import CUBES, TYPES, assert_same, blank, check, computed, launch, lines, tiles

A = np.arange(CUBES * 512, dtype=np.float32).reshape(CUBES, 16, 32)
C = -np.arange(CUBES * 256, dtype=np.float32).reshape(CUBES, 4, 8, 8)
V = A[:, 0].copy()


@pytest.mark.parametrize(
    "body",
    lines("""
    tile.zeros((4, 8), f16); tile.zeros(16, i32); tile.zeros([2, 2, 2], dtype=bf16)
    tile.zeros(a.shape, a.dtype); tile.zeros(8, bool)
    tile.ones((4, 8), u8); tile.full((4, 8), 2.5, f32); tile.full(64, n)
    tile.full((2, 32), v); tile.full(8, -math.inf, dtype=np.float32); tile.full(4, True)
    tile.zeros_like(a); tile.ones_like(a, i8); tile.full_like(a, n); tile.zeros_like(a > 0)
    np.zeros_like(a); np.ones_like(v, dtype=f16); np.full_like(a, 3)
    """),
)
def test_a_tile_is_made(device, body):
    check(device, body, a=A, v=V)


@pytest.mark.parametrize(
    "body",
    lines("""
    tile.arange(64); tile.arange(1); tile.arange(3, 19); tile.arange(0, 64, 2); tile.arange(7, -1, -1)
    tile.arange(16)[:, None] * 100 + tile.arange(128) + n; tile.arange(1024).reshape(32, 32).T
    tile.full(4, 7); tile.full(4, a.ndim + a.size + len(a) + a.shape[-1])
    """),
)
def test_whole_numbers_are_i32(device, body):
    check(device, body, "i32", a=A)


@pytest.mark.parametrize(
    "body",
    lines("""
    a.T; a.T.T + a; v.T; c.T; c.transpose(1, 0, 2); c.transpose((2, 0, 1)); c.transpose()
    c.transpose(0, -1, 1); a.reshape(32, 16); a.reshape(-1); a.reshape((4, -1, 2)); a.T.reshape(16, 32)
    c.reshape(16, 16).T; v[:, None]; v[None]; a[:, None, :]; a[..., None]; v[:, None] + v[None, :]; a[:]
    a[3]; a[-1]; a[:, 5]; a[2, 7]; a[n]; a[n, n + 1]; c[..., 1]; c[1, :, None, -2]; v[31]
    a[:8]; a[8:]; a[:, 16:]; a[4:8, 8:16]; a[:, ::2]; a[:, 1::2]; a[1::4]; a[:, 3:4]; v[-8:]
    tile.stack([a, -a]); tile.stack((a, a + 1), -1); tile.stack([v, v + 1, v + 2, v + 3], axis=1)
    tile.stack([a.max(), a.min()]); tile.concatenate([a, -a]); tile.concatenate([a[:, 16:], a[:, :16]], 1)
    tile.unstack(c)[2]; tile.unstack(a.reshape(16, 16, 2), axis=-1)[1]; tile.broadcast_to(v, (4, 32))
    np.transpose(c, (1, 2, 0)); np.reshape(a, (8, 64)); np.expand_dims(v, -1); np.squeeze(a[:1])
    np.swapaxes(c, 0, 2); np.moveaxis(c, -1, 0); np.broadcast_to(v[:, None], (32, 4)); np.ravel(a)
    np.stack([v, -v], axis=-1); np.concatenate((v, -v)); np.split(a, 2, axis=1)[1]
    a.ravel(); a[:, None].squeeze(1); c.swapaxes(1, 2)
    """),
)
def test_a_tile_is_rearranged(device, body):
    check(device, body, a=A, c=C, v=V)


@pytest.mark.parametrize(
    "body",
    [
        "top, bottom = a.reshape(2, 8, 32)\nr = top - 2 * bottom",
        "even, odd = a.reshape(-1, 2).T\nr = tile.stack([odd, -even], -1).reshape(a.shape)",
        "even, odd = tile.unstack(a.reshape(16, 16, 2), axis=-1)\nr = even * odd",
        "r = c[0]\nfor each in c:\n    r = r * 2 + each",
    ],
)
def test_a_tile_is_unpacked(device, body):
    check(device, body, a=A, c=C)


@pytest.mark.parametrize("element", [*TYPES, "bool"])
def test_every_type_is_moved(device, element):
    check(
        device, "tile.concatenate([a.T[::2], tile.broadcast_to(a[:, 3], (4, 16))])", a=tiles((16, 8), element)
    )


def test_taking_an_element_keeps_its_bits(device):
    a = np.tile(np.array([0x8000_0000, 0x7FC0_1234, 0xFF80_0000, 1], np.uint32), (CUBES, 2, 1)).view(
        np.float32
    )
    assert computed(device, "a[1]", (4,), "f32", a=a).tobytes() == a[:, 1].tobytes()


@pytest.mark.parametrize(
    ("shape", "element"), [((8, 16), "f32"), ((2,), "f32"), ((32,), "f16"), ((16,), "f64")]
)
def test_random_tiles_hold_the_items_of_random_uniform(device, shape, element):
    source = f"""
    @cubec.kernel(cube_dim=1)
    def k(out: MutBuffer[{element}]):
        out[absolute_pos()] = random_uniform(7, absolute_pos(), type={element}, subsequence=2)
    """
    expected = blank((CUBES * np.prod(shape),), element)
    launch(cubec.client("interp"), define(source)["k"], expected.size, expected)
    found = computed(device, f"tile.random(7, n, {shape}, dtype={element}, subsequence=2)", shape, element)
    assert_same(found.ravel(), expected)


@pytest.mark.parametrize(
    "body",
    lines("""
    np.tril(a); np.triu(a, 1); np.tril(a, n - 1); np.triu(a > 0); np.tril(a[0]); np.tril(a.reshape(2, 4, 16))
    a.copy(); np.copy(a); a.clip(-1, 2); a.clip(max=a[0]); (a / 2).round()
    """),
)
def test_triangles_and_other_names_of_numpy(device, body):
    check(device, body, a=tiles((8, 16)))
