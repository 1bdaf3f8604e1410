"""Reductions, running sums and matrix products."""

import numpy as np
import pytest

from tests.tile.running import TYPES, assert_same, check, computed, lines, tiles

A, B, C = tiles((16, 32)), tiles((32, 64), seed=1), tiles((4, 8, 16))
_GIVES = {"argmax": "i32", "argmin": "i32"}


@pytest.mark.parametrize("name", ["sum", "max", "min", "mean", "argmax", "argmin", "any", "all"])
@pytest.mark.parametrize("how", ["a.{}()", "a.{}(0)", "a.{}(axis=-1, keepdims=True)", "np.{}(c, axis=1)"])
def test_a_reduction(device, name, how):
    check(device, how.format(name), _GIVES.get(name), a=A, c=C)


@pytest.mark.parametrize(
    "body",
    lines("""
    c.sum((0, 2)); c.max(axis=(1, 2), keepdims=True); c.min(keepdims=True); c.sum(0).sum(1); a[:1].sum(0)
    a[:, :8].prod(1); np.prod(a[:4], axis=0); a - a.max(1)[:, None]; a / a.sum(); a.T.sum(1); np.amax(a, 1)
    a.cumsum(0); a.cumsum(axis=-1); c.cumsum(1); a.cumsum(); np.cumsum(a, axis=1); a[:1].cumsum(0)
    """),
)
def test_axes(device, body):
    check(device, body, a=A, c=C)


@pytest.mark.parametrize(
    "body",
    lines(
        "a.var(); (a + 4096).var(1); c.std((0, 2), keepdims=True); np.var(a, axis=0, ddof=1); np.std(c, 1)"
    ),
)
def test_variances(device, body):
    check(device, body, ulps=8, a=A, c=C)


@pytest.mark.parametrize("shape", [(1,), (2,), (32,), (4096,), (2, 1024), (512, 4), (128, 128)])
def test_sizes(device, shape):
    check(device, "a.sum(0, keepdims=True) + a.max(-1, keepdims=True) + a.cumsum(-1)", a=tiles(shape))


@pytest.mark.parametrize("element", [*TYPES, "bool"])
def test_sums_have_at_least_32_bits(device, element):
    a = tiles((4, 256), element, low=3, high=9)
    wide = element if element[1:] in ("32", "64") else "i32" if a.dtype.kind in "iub" else "f32"
    numpy = "r = a.astype(f64).sum(1, keepdims=True) + a.astype(f64).cumsum(1)"
    check(device, "a.sum(1, keepdims=True) + a.cumsum(1)", wide, numpy, a=a)


@pytest.mark.parametrize("element", [*TYPES, "bool"])
def test_extremes_keep_their_type(device, element):
    body = "tile.stack([a.max(1), a.min(1)])"
    check(device, body, element, f"a = a.astype(f64)\nr = {body}", a=tiles((32, 4), element))


@pytest.mark.parametrize("name", ["max", "min", "sum", "argmax", "argmin"])
def test_nans_and_infinities(device, name):
    a = A.copy()
    a[:, 1, 9] = a[:, 1, 20] = np.nan
    a[:, 2], a[:, 3, 4] = -np.inf, np.inf
    check(device, f"a.{name}(1)", _GIVES.get(name), a=a)


def test_a_sum_of_integers_wraps(device):
    check(device, "a.sum(1)", "i32", a=tiles((4, 64), "i32", low=1 << 29, high=1 << 30))


@pytest.mark.parametrize(
    "body",
    lines("""
    a @ b; a @ a.T; a.T @ a; b.T @ a.T; (a + 1) @ abs(b); a @ b + 1; n * f32(2) + a @ b; a @ b - a @ -b
    a[0] @ b; a @ b[:, 0]; a[0] @ a[1]; a[:, :1] @ b[:1]; (a @ b) @ b.T; (a @ b).sum(1); (a @ b).T
    np.dot(a, b); np.matmul(a, b); a.dot(b); np.outer(a[0], b[0]); tile.ones((16, 32), f32) @ b
    """),
)
def test_products(device, body):
    check(device, body, "f32", a=A, b=B)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 1, 1),
        (2, 4, 8),
        (8, 8, 8),
        (16, 8, 16),
        (64, 64, 64),
        (128, 256, 32),
        (256, 16, 16),
        (16, 128, 256),
    ],
)
@pytest.mark.parametrize("element", ["f16", "f32", "i8"])
def test_sizes_of_products(device, m, n, k, element):
    a, b = tiles((m, k), element), tiles((k, n), element, 1)
    if a[0].nbytes + b[0].nbytes > device.properties.hardware.max_shared_memory_size == 32 << 10:
        pytest.skip("the factors do not fit in this device's shared memory")
    check(device, "a @ b", "i32" if element == "i8" else "f32", "f64(a) @ f64(b)", a=a, b=b)


@pytest.mark.parametrize(
    ("left", "right", "gives"),
    [
        *((each, each, "f32") for each in ["bf16", "e4m3", "e5m2"]),
        *((each, each, "i32") for each in ["u8", "i16", "u16", "i32", "bool"]),
        ("f64", "f64", "f64"),
        ("i8", "u8", "i32"),
        ("e4m3", "e5m2", "f32"),
        ("f16", "f32", "f32"),
        ("f16", "bf16", "f32"),
        ("i8", "f16", "f32"),
    ],
)
def test_types_of_products(device, left, right, gives):
    check(device, "a @ b.T", gives, "f64(a) @ f64(b).T", a=tiles((64, 32), left), b=tiles((32, 32), right, 1))


def test_a_product_of_f32_keeps_every_bit_of_its_operands(device):
    a = np.random.default_rng(0).standard_normal((3, 64, 32)).astype(np.float32)
    identity = "f32(tile.arange(32)[:, None] == tile.arange(32))"
    assert_same(computed(device, f"a @ {identity}", (64, 32), "f32", a=a), a)


def test_a_product_of_tf32(device):
    check(device, "a.astype(tf32) @ b.astype(tf32)", numpy="a @ b", a=A, b=B)


def test_a_product_of_integers_wraps(device):
    check(device, "a @ a.T", a=tiles((16, 16), "i32", low=1 << 29, high=1 << 30))


@pytest.mark.parametrize(
    "call",
    lines(
        "np.sum(t, 1); np.mean(t, 0); np.cumsum(t, 1); np.transpose(t); np.clip(t, 0, 1); np.reshape(t, -1)"
    ),
)
def test_numpy_takes_tiles_in_an_ordinary_function(device, call):
    check(device, "helper(a)", before=f"def helper(t):\n    return {call}", a=A)
