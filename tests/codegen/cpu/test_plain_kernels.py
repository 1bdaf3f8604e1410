"""Python kernels in the shapes that the CPU has special code for, against NumPy."""

from typing import TypeVar

import numpy as np
import pytest

import cubec
from cubec.lang import (
    Atomic,
    Buffer,
    Comptime,
    MutBuffer,
    MutTensor,
    Tensor,
    Vec,
    absolute_pos,
    absolute_pos_x,
    absolute_pos_y,
    atomic_add,
    f32,
    i32,
    unroll,
)

T = TypeVar("T")


def numbers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(1, 100, shape).astype(dtype)


@pytest.mark.parametrize("side", [8, 24])
def test_a_fault_names_its_cube_and_unit_when_gangs_span_cubes(side):
    @cubec.kernel(cube_dim=(side, 3))
    def follow(at: Tensor[i32, 2], x: Buffer[i32], out: MutTensor[i32, 2]):
        column, row = absolute_pos_x(), absolute_pos_y()
        out[row, column] = x[at[row, column]]

    at, x, out = numbers(6, 5 * side), numbers(100), np.full((6, 5 * side), -7, np.int32)
    at[4, 3 * side + 5] = 100
    with pytest.raises(cubec.KernelFault, match=r"index 100") as fault:
        follow.launch((5, 2), at, x, out)
    assert f"cube (3, 1, 0), unit {side + 5})" in str(fault.value)
    assert np.array_equal(out, np.append(x, 0)[at])


@cubec.kernel(cube_dim=32)
def reverse_fields(x: Buffer[T], y: MutBuffer[T], n: i32, pitch: Comptime[int], fields: Comptime[int]):
    i = absolute_pos()
    if i < n:
        record = [x[pitch * i + k] for k in range(fields)]
        for k in unroll(range(fields)):
            y[pitch * i + k] = record[fields - 1 - k]


@pytest.mark.parametrize(
    ("dtype", "pitch", "fields"),
    [
        ("f4", 3, 3),
        ("f4", 4, 3),
        ("f4", 2, 2),
        ("f4", 7, 6),
        ("f8", 5, 3),
        ("u1", 3, 3),
        ("u1", 21, 19),
        ("i2", 9, 7),
    ],
)
def test_neighbouring_items_move_together(dtype, pitch, fields):
    x, y = numbers(70, pitch, dtype=dtype), np.full((72, pitch), 111, dtype)
    expected = y.copy()
    expected[:70, :fields] = x[:, :fields][:, ::-1]
    reverse_fields.launch(3, x.ravel()[: x.size - pitch + fields], y.ravel(), 70, pitch, fields)
    assert np.array_equal(y, expected)


@pytest.mark.parametrize("words", [3, 4])
def test_three_fields_of_a_struct_are_gathered_together(words, tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEC_DUMP_IR", str(tmp_path))

    @cubec.kernel(cube_dim=32, mode="checked")
    def follow(at: Buffer[i32], x: Buffer[tuple[(i32,) * words]], y: MutBuffer[i32]):
        a, b, c = x[at[absolute_pos()]][:3]
        y[absolute_pos()] = a * 10_000 + b * 100 + c

    at, x, y = numbers(64) - 10, numbers(70, words), np.full(64, -7, np.int32)
    at[:2] = 69, 70
    follow.launch(2, at, x, y)
    assert np.array_equal(y, np.where((at >= 0) & (at < 70), x[at % 70, :3] @ [10_000, 100, 1], 0))
    (dump,) = tmp_path.glob("*variant1")
    assert "one unit at a time" not in (dump / "remarks.txt").read_text()
    # The fourth word is loaded too, but only from an array that ends with one.
    assert ("x_length % 4" in (dump / "conditions.txt").read_text()) == (words == 4)


def test_a_slice_counts_from_the_end_after_one_that_did_not(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEC_DUMP_IR", str(tmp_path))

    @cubec.kernel(cube_dim=2)
    def window(x: Buffer[i32], y: MutBuffer[i32], first: i32):
        start = first + absolute_pos()
        y[absolute_pos()] = sum(x[start : start + 3])

    x, y = numbers(20), np.full(4, -7, np.int32)
    for first in 2, -9, -2, 16:
        window.launch(2, x, y, first)
        assert y.tolist() == [x[start : start + 3].sum() for start in range(first, first + 4)]
    (dump,) = tmp_path.glob("*variant1/*-prove-bounds.cube")
    assert "select" not in dump.read_text()


def test_a_reshape_that_does_not_fit_faults_after_one_that_did():
    @cubec.kernel(cube_dim=(8, 4))
    def transpose(x: Buffer[i32], y: MutBuffer[i32], n: i32):
        column, row = absolute_pos_x(), absolute_pos_y()
        if column < n and row < n:
            y.reshape(n, n)[row, column] = x.reshape(n, n)[column, row]

    x, y = numbers(21 * 21), np.full(21 * 21, -7, np.int32)
    transpose.launch(cubec.units(21, 21), x, y, 21)
    assert np.array_equal(y, x.reshape(21, 21).T.ravel())
    for n in 20, 22:
        with pytest.raises(cubec.KernelFault, match=f"441 items cannot take a shape of {n * n}"):
            transpose.launch(cubec.units(n, n), x, y, n)


@pytest.mark.parametrize("dtype", ["i4", "f8", "i2"])
def test_each_unit_goes_along_its_own_row(dtype):
    @cubec.kernel(cube_dim=32)
    def weigh(a: Tensor[T, 2], y: MutBuffer[i32], start: i32):
        i = absolute_pos()
        if i < a.shape[0]:
            for j in range(start, i32(a.shape[1])):
                y[i] += i32(a[i, j]) * j

    for start, columns in (0, 8), (1, 12), (2, 5), (9, 4):
        a, y = numbers(50, columns, dtype=dtype), np.full(52, -7, np.int32)
        weigh.launch(2, a, y, start)
        assert y.tolist() == [*(a[:, start:] @ np.arange(start, columns) - 7), -7, -7]


def test_gathered_vectors_are_zero_out_of_bounds():
    @cubec.kernel(cube_dim=32)
    def mix(at: Buffer[i32], x: Buffer[Vec[i32, 4]], y: MutBuffer[i32]):
        a, b, _, d = x.padded[at[absolute_pos()]]
        y[absolute_pos()] = a + 100 * b + 10_000 * d

    at, x, y = numbers(64) - 9, numbers(80, 4), np.full(64, -7, np.int32)
    mix.launch(2, at, x, y)
    assert np.array_equal(y, np.where((at >= 0) & (at < 80), x[at % 80] @ [1, 100, 0, 10_000], 0))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_a_vector_divided_by_a_uniform_value(dtype):
    @cubec.kernel(cube_dim=32)
    def divide(x: Buffer[T], out: MutTensor[T, 2], by: T):
        i = absolute_pos()
        out[0, i], out[1, i] = x[i] // by, x[i] % by

    ends = np.array([0, 1, 2, 3, 7, 2**16 + 1, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 2, 2**32 - 1], np.uint32)
    x = np.append(ends, np.random.default_rng(0).integers(0, 2**32, 53, np.uint32)).view(dtype)
    for by in ends.view(dtype):
        divide.launch(2, x, out := np.full((2, 64), 77, dtype), by)
        expected = [divmod(each, int(by)) if by else (0, each) for each in x.tolist()]
        assert np.array_equal(out.T, np.array(expected).astype(dtype))


def test_called_powers_of_one_base_have_the_bits_of_inlined_ones():
    @cubec.kernel(cube_dim=32)
    def powers(x: Buffer[T], out: MutTensor[T, 2], exponents: Comptime[tuple]):
        i = absolute_pos()
        for k, exponent in enumerate(exponents):
            out[k, i] = x[i] ** exponent

    exponents = (*np.linspace(-4.5, 4.5, 19).tolist(), 2.0)
    x = np.append([0, -0.0, 1, -1, np.inf, -np.inf], np.linspace(-9, 9, 58))
    called, inlined = np.full((2, len(exponents), 64), 77.0)
    powers.launch(2, x, called, exponents)
    powers.launch(2, x, inlined, exponents, client=cubec.client("interp"))
    assert np.array_equal(called, inlined, equal_nan=True)


@pytest.mark.parametrize("name", ["add", "sub", "min", "max", "and", "or", "xor"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_updates_of_a_small_buffer_all_arrive(name, dtype):
    update = getattr(cubec.lang, f"atomic_{name}")
    ufunc = getattr(np, {"sub": "subtract", "min": "minimum", "max": "maximum"}.get(name, name), None)

    @cubec.kernel(cube_dim=64, mode="checked")
    def tally(at: Buffer[i32], x: Buffer[T], bins: MutBuffer[Atomic[T]]):
        update(bins[at[absolute_pos()]], x[absolute_pos()])

    for length in 3, 50, 9000:
        at, x = numbers(6400) * 7 % (length + 1), (numbers(1, 6400)[0] - 50).astype(dtype)
        bins = (numbers(length + 1) - 50).astype(dtype)
        expected = bins.copy()
        (ufunc or getattr(np, f"bitwise_{name}")).at(expected, at[at < length], x[at < length])
        tally.launch(100, at, x, bins[:length])
        assert np.array_equal(bins, expected)


def test_a_gangs_additions_to_one_item_are_those_of_its_units_in_turn():
    @cubec.kernel(cube_dim=40)
    def compact(
        x: Buffer[i32], kept: MutBuffer[i32], count: MutBuffer[Atomic[i32]], total: MutBuffer[Atomic[f32]]
    ):
        value = x[absolute_pos()]
        if value > 30:
            kept[atomic_add(count[0], 1)] = value
            atomic_add(total[0], 0.1)

    x, kept = numbers(4000), np.full(4001, -7, np.int32)
    count, total, wanted = np.array([1], np.int32), np.array([5], np.float32), np.sort(x[x > 30])
    compact.launch(100, x, kept, count, total)
    assert count[0] == len(wanted) + 1 and np.array_equal(np.sort(kept[1 : count[0]]), wanted)
    assert total[0] == np.cumsum(np.array([5, *[0.1] * len(wanted)], np.float32))[-1]


@pytest.mark.parametrize("count", [np.int32(27), np.int64(27)], ids=["i32", "i64"])
def test_a_loop_along_rows_is_unrolled_whatever_its_counters_width(count, tmp_path, monkeypatch):
    @cubec.kernel(cube_dim=32)
    def rows(a: Tensor[i32, 2], y: MutBuffer[i32], n: T):
        i = absolute_pos()
        for j in range(n):
            y[i] = 3 * y[i] % 1000 + a[i, j]

    monkeypatch.setenv("CUBEC_DUMP_IR", str(tmp_path))
    a, y, expected = numbers(64, 27), np.full(64, 7, np.int32), 7
    rows.launch(2, a, y, count)
    for column in a.T:
        expected = 3 * expected % 1000 + column
    assert np.array_equal(y, expected) and list(tmp_path.glob("*/[0-9][0-9]-unroll-rows.cube"))
