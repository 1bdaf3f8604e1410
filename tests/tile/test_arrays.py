"""Tiles come from arrays and go to them, whatever the strides, and stop at the edges."""

import numpy as np
import pytest

import cubec
from cubec.target.device import TypeUsage
from cubec.types import Atomic, parse_type
from tests.tile.running import CUBES, TYPES, assert_same, blank, kernel_of, launch, lines, numbers, run

_LAYOUTS = {
    "aligned": lambda make: make((48, 64)),
    "ragged": lambda make: make((37, 45)),
    "tiny": lambda make: make((1, 3)),
    "empty": lambda make: make((4, 8))[:, :0],
    "transposed": lambda make: make((64, 40)).T,
    "in a larger one": lambda make: make((50, 80))[8:45, 16:61],
    "misaligned": lambda make: make((40, 64))[:, 1:],
    "with gaps": lambda make: make((80, 150))[::2, ::3],
}


def counting(shape, element="f32"):
    return (np.arange(np.prod(shape)) + 1).astype(blank((), element).dtype).reshape(shape)


def loaded(x, corner, shape, fill=0):
    places = np.indices(shape) + np.reshape(corner[len(corner) - len(shape) :], (-1, *[1] * len(shape)))
    return gathered(x, (*corner[: len(corner) - len(shape)], *places), fill)


def gathered(x, indices, fill=0):
    indices = np.broadcast_arrays(*indices)
    inside = np.all([(at >= 0) & (at < side) for at, side in zip(indices, x.shape, strict=True)], axis=0)
    result = np.full(inside.shape, fill, x.dtype)
    result[inside] = x[tuple(at[inside] for at in indices)]
    return result


def stored(x, corner, value):
    """`x` after the store."""
    origins = loaded(np.arange(x.size).reshape(x.shape), corner, value.shape, -1)
    result = x.copy()
    result.flat[origins[origins >= 0]] = value[origins >= 0]
    return result


@pytest.mark.parametrize("layout", _LAYOUTS)
@pytest.mark.parametrize("element", ["f32", "f16"])
def test_a_load_fills_what_is_past_an_edge(device, layout, element):
    x, out = _LAYOUTS[layout](lambda shape: counting(shape, element)), blank((4, 3, 16, 32), element)
    body = """
    i, j = cube_pos_x(), cube_pos_y()
    tile.store(out, (i, j, 0, 0), tile.load(x, (i * 16, j * 32), (16, 32), fill=-1))
    """
    run(device, body, (4, 3), x=x, out=out)
    assert_same(out, loaded(x, (0, 0), (64, 96), -1).reshape(4, 16, 3, 32).swapaxes(1, 2))


@pytest.mark.parametrize("layout", _LAYOUTS)
@pytest.mark.parametrize("element", ["f32", "f16"])
def test_a_store_drops_what_is_past_an_edge(device, layout, element):
    whole = []
    out, x = (
        _LAYOUTS[layout](lambda shape: whole.append(blank(shape, element)) or whole[0]),
        counting((64, 96)),
    )
    body = """
    corner = cube_pos_x() * 16, cube_pos_y() * 32
    tile.store(out, corner, tile.load(x, corner, (16, 32)))
    """
    run(device, body, (4, 3), x=x, out=out)
    expected = blank(whole[0].shape, element)
    _LAYOUTS[layout](lambda shape: expected)[...] = x[: out.shape[0], : out.shape[1]]
    assert_same(whole[0], expected)


@pytest.mark.parametrize(
    ("row", "column"),
    [(-3, -5), (0, -8), (5, 1), (-16, 0), (30, 60), (0, 1 << 30), (-(1 << 31), (1 << 31) - 1)],
)
def test_a_corner_may_be_anywhere(device, row, column):
    x, got, put = counting((3, 40, 64)), blank((3, 16, 32)), blank((3, 40, 64))
    body = """
    t = tile.load(x, (cube_pos(), row, column), (16, 32))
    tile.store(got, (cube_pos(), 0, 0), t)
    tile.store(put, (cube_pos(), row, column), t + 1)
    """
    run(device, body, mutable="got put", x=x, got=got, put=put, row=row, column=column)
    for n in range(CUBES):
        assert_same(got[n], loaded(x[n], (row, column), (16, 32)))
        assert_same(put[n], stored(blank((40, 64)), (row, column), got[n] + 1))


@pytest.mark.parametrize(
    "corner", lines("i64(n) << 32; (u64(1) << 63) * u64(n); u64(0) - u64(n); i8(n * -16)")
)
def test_a_coordinate_of_any_type_keeps_its_value(device, corner):
    x, out = counting((16,)), blank((2, 16))
    run(device, f"n = cube_pos()\ntile.store(out, (n, 0), tile.load(x, {corner}, 16))", 2, x=x, out=out)
    assert_same(out, np.stack([x, 0 * x]))


@pytest.mark.parametrize("element", [*TYPES, "bool"])
def test_every_type_is_loaded_and_stored(device, element):
    x, out = numbers((21, 70), element), blank((24, 128), element)
    body = "tile.store(out, (cube_pos() * 8, 0), tile.load(x, (cube_pos() * 8, 0), (8, 128), fill=True))"
    run(device, body, x=x, out=out)
    assert_same(out, loaded(x, (0, 0), (24, 128), 1))


def test_a_broadcast_array_is_loaded(device):
    x, out = np.broadcast_to(counting((1, 20)), (10, 20)), blank((12, 32))
    run(device, "at = cube_pos() * 4, 0\ntile.store(out, at, tile.load(x, at, (4, 32)))", x=x, out=out)
    assert_same(out, loaded(x, (0, 0), (12, 32)))


def test_buffers(device):
    body = "tile.store(out, cube_pos() * 64, 2 * tile.load(x, cube_pos() * 64, 64))"
    x, out = counting((150,)), blank((170,))
    launch(device, kernel_of("x: Buffer[f32], out: MutBuffer[f32]", body), CUBES, x, out[:160])
    assert_same(out, stored(blank((170,)), (0,), loaded(2 * x, (0,), (160,))))


_VIEWS = lines("""
    x[n]; x[n].T; x[:, n]; x[..., n]; x[n, 2:9]; x[n, :, 3:]; x[n, ::2, 1::3]; x[n, ::-1]; x[n, n:, : n + 5].T
    x.T[n]; x[1:][n]
""")


@pytest.mark.parametrize("view", _VIEWS)
def test_a_view_has_its_own_edges(device, view):
    x, got, put = counting((4, 10, 14)), blank((CUBES, 16, 8)), blank((4, 10, 14))
    body = f"""
    n = cube_pos()
    t = tile.load({view}, (-1, 2), (16, 8), fill=-1)
    tile.store(got, (n, 0, 0), t)
    tile.store({view.replace("x", "put")}, (-1, 2), -t)
    """
    run(device, body, mutable="got put", x=x, got=got, put=put)
    expected = blank(put.shape)
    for n in range(CUBES):
        assert_same(got[n], loaded(eval(view, {"x": x, "n": n}), (-1, 2), (16, 8), -1))
        part = eval(view, {"x": expected, "n": n})
        part[...] = stored(part, (-1, 2), -got[n])
    assert_same(put, expected)


def test_a_slice_of_a_buffer_has_its_own_edges(device):
    body = "n = cube_pos()\ntile.store(out[n * 20 : n * 20 + 12], 0, tile.load(x[n:9], -2, 16, 77))"
    x, out, expected = counting((30,)), blank((60,)), blank((60,))
    launch(device, kernel_of("x: Buffer[f32], out: MutBuffer[f32]", body), CUBES, x, out)
    for n in range(CUBES):
        expected[n * 20 :][:12] = loaded(x[n:9], (-2,), (16,), 77)[:12]
    assert_same(out, expected)


@pytest.mark.parametrize(
    ("source", "target"), [("f32", "bf16"), ("i32", "f16"), ("f32", "i32"), ("i32", "u8")]
)
def test_a_store_converts(device, source, target):
    x, out = (counting((CUBES, 32)) * 1.7).astype(blank((), source).dtype), blank((CUBES, 32), target)
    run(device, "tile.store(out, (cube_pos(), 0), tile.load(x, (cube_pos(), 0), 32))", x=x, out=out)
    assert_same(out, x.astype(out.dtype))


def test_scalars_are_loaded_and_stored_beside_tiles(device):
    x, starts, out = counting((100,)), np.int32([90, 3, 40]), blank((CUBES, 2))
    body = """
    t = tile.load(x, starts[cube_pos()], 16)
    out[cube_pos(), 0] = t.sum()
    tile.store(out, (cube_pos(), 1), t.max())
    """
    run(device, body, x=x, starts=starts, out=out)
    assert out.tolist() == [[x[at:][:16].sum(), x[at:][:16].max()] for at in starts]


def test_a_cube_sees_its_own_stores(device):
    out = counting((CUBES, 64, 64))
    expected = out.swapaxes(1, 2) + 1
    expected[:, 0, 0] = expected[:, 63, 1]
    body = """
    at = cube_pos(), 0, 0
    tile.store(out, at, tile.load(out, at, (64, 64)).T)
    out[at] = out[cube_pos(), 63, 1]
    tile.store(out, at, tile.load(out, at, (64, 64)) + 1)
    """
    run(device, body, out=out)
    assert_same(out, expected)


@pytest.mark.parametrize(
    "indices", lines("i[:, None], j; i, j[:8]; n, j; i[:, None], n; u8(i), i64(i); n, 1")
)
def test_a_gather(device, indices):
    x, rows, columns = (
        counting((10, 40))[:, ::2],
        numbers((8,), "i32", 0, -2, 13),
        numbers((32,), "i32", 1, -3, 25),
    )
    names = {"i": rows, "j": columns, "u8": np.uint8, "i64": np.int64}
    expected = np.stack(
        [np.atleast_1d(gathered(x, eval(indices, names | {"n": n}), 5)) for n in range(CUBES)]
    )
    body = f"""
    n, i, j = cube_pos(), tile.load(rows, 0, 8), tile.load(columns, 0, 32)
    tile.store(out, (n{", 0" * (expected.ndim - 1)}), tile.gather(x, ({indices}), fill=5))
    """
    run(device, body, x=x, rows=rows, columns=columns, out=(out := blank(expected.shape)))
    assert_same(out, expected)


@pytest.mark.parametrize("table", ["[1.5, 2.5, -3.0]", "TABLE"])
def test_a_gather_from_a_table(device, table):
    out = blank((CUBES, 4))
    body = f"tile.store(out, (cube_pos(), 0), tile.gather({table}, tile.arange(4) - cube_pos()))"
    run(device, body, before="TABLE = np.float32([1.5, 2.5, -3])", out=out)
    assert out.tolist() == [[1.5, 2.5, -3, 0], [0, 1.5, 2.5, -3], [0, 0, 1.5, 2.5]]


@pytest.mark.parametrize("value", ["t", "t[0]", "7"])
def test_a_scatter(device, value):
    order, x = np.random.default_rng(0).permutation(64).astype(np.int32) - 5, counting((4, 64))
    out, expected = blank((11, 50)), blank((11, 50))
    body = f"""
    t = tile.load(x, (0, 0), (4, 64))
    tile.scatter(out, (tile.arange(4)[:, None] * 3 + cube_pos(), tile.load(order, 0, 64)), {value})
    """
    run(device, body, x=x, order=order, out=out)
    inside = (order >= 0) & (order < 50)
    expected[:, order[inside]] = np.broadcast_to(eval(value, {"t": x}), x.shape).repeat(3, 0)[:11, inside]
    assert_same(out, expected)


def test_one_of_the_elements_that_meet_in_a_scatter_stays(device):
    out = blank((CUBES, 4), "i32")
    run(device, "i = tile.arange(256)\ntile.scatter(out, (cube_pos(), i % 4), i)", out=out)
    assert ((out % 4 == np.arange(4)) & (out >= 0) & (out < 256)).all()


@pytest.mark.parametrize("element", ["f32", "f16", "bf16", "f64", "i32", "u32", "i64"])
def test_atomic_adds(device, element):
    if TypeUsage.AtomicAdd not in device.properties.type_usage(Atomic(parse_type(element))):
        pytest.skip(f"{device.name} has no atomic add of {element}")
    x, sums, bins = (
        numbers((CUBES, 8, 32), element, high=3),
        numbers((7, 30), element),
        numbers((4,), element),
    )
    expected_sums = sums + x.astype(np.float64).sum(0)[:7, 2:]
    expected_bins = bins + [x[..., at::5].astype(np.float64).sum() for at in range(4)]
    body = """
    t = tile.load(x, (cube_pos(), 0, 0), (8, 32))
    tile.atomic_add(sums, (0, -2), t)
    tile.scatter_add(bins, tile.arange(32) % 5, t)
    """
    run(device, body, mutable="sums bins", x=x, sums=sums, bins=bins)
    assert_same(sums, expected_sums)
    assert_same(bins, expected_bins)


def test_an_array_of_atomics_takes_tiles_and_scalars(device):
    body = "tile.atomic_add(out, 0, tile.arange(8))\nout[0] += 1"
    launch(device, kernel_of("out: MutBuffer[Atomic[i32]]", body), CUBES, out := np.zeros(6, np.int32))
    assert out.tolist() == [3, 3, 6, 9, 12, 15]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("tile.store(out, n * 7, t)", r"race on %out\[7\]: this tile_store writes what the tile_store"),
        ("tile.store(out, n * 8, tile.load(out, n * 8 + 1, 8))", "tile_store writes what the tile_load"),
        (
            "tile.store(out, n * 8, t)\nprint(tile.load(out, 0, 8).sum())",
            "tile_load reads what the tile_store",
        ),
        ("tile.scatter(out, tile.arange(8) * (n + 1), t)", "this tile_scatter writes"),
        ("tile.atomic_add(out, 0, t)\nprint(out[3])", "load reads what the tile_atomic_add"),
        ("tile.store(out, n * 8, t)\nprint(peek(t, out).sum())", "load reads what the tile_store"),
        ("tile.store(out, n * 8, unset(t))", "reads fresh local memory"),
    ],
)
def test_the_sanitizer_watches_tiles(body, words):
    before = """
    @cubec.func
    def peek(x, array):
        return array[9] if x > 3 else x

    @cubec.func
    def unset(x):
        own = local(f32, 2)
        if x > 3:
            own[0] = x
        return own[0]
    """
    body = f"n, t = cube_pos(), f32(tile.arange(8))\n{body}"
    with pytest.raises(cubec.KernelFault, match=words):
        run(cubec.client("interp"), body, before=before, out=blank((32,)))


def test_a_reshaped_buffer_has_its_own_edges(device):
    body = "at = cube_pos() * 2, 0\ntile.store(out, at, tile.load(x.reshape(-1, 7), at, (2, 8)))"
    x, out = counting((35,)), blank((6, 8))
    launch(device, kernel_of("x: Buffer[f32], out: MutTensor[f32, 2]", body), CUBES, x, out)
    assert_same(out, loaded(x.reshape(-1, 7), (0, 0), (6, 8)))
