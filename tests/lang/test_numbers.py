"""Ordinary Python on narrow types, quotients and subscripts gives Python's answer, or an error."""

import math

import ml_dtypes
import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang import constant, i32
from tests.lang.running import SENTINEL, client_or_skip, define, kernel_of, results

DEVICES = ["interp", "cpu", "cuda"]


def run(device, item, x, body, result="i64", mode=None):
    """What `body` leaves in `got`, in each of two cubes."""
    client = client_or_skip(device)
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    head = f"@cubec.kernel(cube_dim=1, mode={mode!r})\ndef k(x: Buffer[{item}], out: MutBuffer[{result}]):\n"
    kernel = define(f"{head}    i = absolute_pos()\n{lines}    out[i] = got")["k"]
    out = client.array(np.full(2, 77, {"i64": "i8", "u64": "u8", "f32": "f4"}[result]))
    kernel.launch(2, client.array(x), out)
    first, second = out.numpy().tolist()
    assert first == second
    return first


SUMS = [
    "got = {start}\nfor j in range({n}):\n    got += x[j]",
    "got = {start}\nfor j in unroll(range({n})):\n    got += x[j]",
    "got = {start}\nfor j in tuple(range({n})):\n    got = got + x[j]",
    "got = {start}\nfor v in x:\n    got += v",
    "got = sum((x[j] for j in range({n})), {start})",
    "got, k = {start}, 0\nwhile k < {n}:\n    got, k = got + x[k], k + 1",
]


@pytest.mark.parametrize("spelling", SUMS)
@pytest.mark.parametrize(
    ("item", "x", "start", "result"),
    [
        ("u8", np.full(4, 200, np.uint8), "0", "i64"),
        ("i16", np.full(4, -30000, np.int16), "0", "i64"),
        ("u32", np.full(4, 2**32 - 1, np.uint32), "0", "i64"),
        ("u64", np.full(4, 2**60 + 1, np.uint64), "0", "u64"),
        ("bf16", np.ones(260, ml_dtypes.bfloat16), "0", "f32"),
        ("f16", np.full(4, 60000, np.float16), "0.0", "f32"),
    ],
)
def test_a_sum_is_the_same_however_it_is_spelled(spelling, item, x, start, result):
    assert run("interp", item, x, spelling.format(start=start, n=len(x)), result) == sum(x.tolist())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("item", "x", "text"),
    [
        ("u8", [255, 250, 245], "(77 * x[0] + 150 * x[1] + 29 * x[2]) >> 8"),
        ("u8", [3, 200], "abs(x[0] - x[1]) + (x[1] << 8 | x[0]) + -x[1] + ~x[0] + x[1] ** 2"),
        ("u16", [65535, 65534], "x[0] * x[1] >> 16"),
        ("i8", [-128, -1], "x[0] // x[1] + abs(x[0])"),
        ("i64", [1_700_000_123_456], "int(x[0] / 1000) + math.floor(-x[0] / 1000.0)"),
        ("i32", [2**24 + 1, 256], "math.ceil(x[0] / x[1]) + math.ceil(float(x[0]) / 256)"),
        ("i32", [2**30 + 2, 2**30 + 6, -4], "round(x[0] / 4) - round(x[1] / x[2]) + math.trunc(x[1] / x[2])"),
        ("i32", [999_999_999], "(x[0] < 1e9) + 2 * (x[0] >= 999_999_999.5) + 4 * (x[0] == 1e9)"),
        ("i32", [59_999_999, 10_000_000], "int(min(x[0] / x[1], 9)) + 10 * int(max(5, min(x[0] / x[1], 3)))"),
        ("i64", [1_700_000_000_000, -60], "int(abs(x[0] / x[1])) + math.floor(-(x[0] / x[1]))"),
        ("i64", [2**60 + 1], "min(math.inf, x[0]) + max(x[0], -math.inf)"),
    ],
)
def test_an_expression_of_integers_is_pythons(device, item, x, text):
    array = np.array(x, f"{item[0]}{int(item[1:]) // 8}")
    assert run(device, item, array, f"got = {text}") == eval(text, {"x": x, "math": math})


@pytest.mark.parametrize("loop", ["range(3)", "unroll(range(3))", "(0, 1, 2)"])
@pytest.mark.parametrize(
    ("item", "result", "start", "step"),
    [
        ("u8", "u64", 0xCBF29CE484222325, "(got ^ x[j]) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF"),
        ("u8", "u64", 0xCBF29CE484222325, "(got ^ x[j]) * 0x100000001B3 % 2**64"),
        ("u32", "u64", 2**63, "max(got, x[j])"),
        ("u32", "u64", 0, "(got * 31 - x[j]) & 0xFFFFFFFFFFFFFFFF"),
        ("u32", "i64", 0, "got + abs(x[j] - 200 * j) + x[j] * 2**24 * (j + 1)"),
    ],
)
def test_hashes_and_checksums_are_pythons(loop, item, result, start, step):
    x, expected = [200, 250, 3], start
    for j in range(3):
        expected = eval(step, {"got": expected, "x": x, "j": j})
    body = f"got = {start}\nfor j in {loop}:\n    got = {step}"
    assert run("interp", item, np.array(x, f"u{int(item[1:]) // 8}"), body, result) == expected


def test_a_conversion_of_a_quotient_is_exact_and_saturates():
    x = np.array([2**40 + 3, 2, -7], np.int64)
    body = "got = i64(x[0] / x[1]) + u8(x[0] / x[1]) + u8(x[2] / x[1]) + int(ceil(x[0] / x[1]))"
    assert run("interp", "i64", x, body) == 2**39 + 1 + 255 + 0 + 2**39 + 2


def test_an_integer_is_not_rounded_to_a_half():
    x = np.zeros(100_000, np.float16)
    x[0] = 1000
    assert run("cpu", "f16", x, "got = x[0] / len(x) + x[1] * len(x)", "f32") == pytest.approx(0.01)


@pytest.mark.parametrize("loop", ["range(2)", "unroll(range(2))"])
@pytest.mark.parametrize("step", ["best = min(best, x[j])", "if x[j] < best:\n        best = x[j]"])
def test_the_least_integer_from_infinity_is_exact_or_refused(loop, step):
    body = f"best = math.inf\nfor j in {loop}:\n    {step}\ngot = int(best)"
    assert run("interp", "i32", np.array([2**31 - 2, 2**24 + 1], np.int32), body) == 2**24 + 1
    with pytest.raises(cubec.CompileError, match=r"write an integer in place of the float, such as i64\("):
        run("interp", "i64", np.array([1, 2], np.int64), body)


def test_a_sum_from_zero_that_goes_negative_cannot_meet_a_u64():
    body = "k, got = 0, u64(0)\nfor j in range(2):\n    got += x[j] // 2 + k\n    k -= 1"
    with pytest.raises(cubec.CompileError, match="no type holds both"):
        run("interp", "u64", np.ones(2, np.uint64), body, "u64")


def test_a_numpy_float_is_a_python_number():
    kernel = kernel_of("out[i] = f32(n) * np.sqrt(2.0) + np.float32(0.5) * n + np.pi", item="f32")
    assert "f64" not in str(kernel.module())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x[-x[0]]", r"4:11: load is out of bounds: index -1, but %x has length 4 "),
        ("x[i - x[3]]", r"index -[34], but"),
        ("x[len(x) * x[3] * 2**28]", "index 4294967296, but"),
        ("x[x[0] + 3]", "index 4, but"),
        ("x[0] << -x[1]", "the shift count -2 is negative"),
        ("x[1] ** -x[1]", "an integer to the power -2 is a fraction"),
        ("Vec[i32, 2](7)[x[1]]", "has no lane 2"),
        ("0\nfor j in range(0, 4, x[0] - 1):\n    got += j", "the step of a range cannot be zero"),
    ],
)
def test_what_python_would_raise_is_a_fault(device, text, message):
    x = np.array([1, 2, 3, 4], np.int32)
    with pytest.raises(cubec.KernelFault, match=message):
        run(device, "i32", x, f"got = {text}")
    run(device, "i32", x, f"got = {text}", mode="checked")


@pytest.mark.parametrize("device", DEVICES)
def test_a_subscript_of_64_bits_never_wraps(device):
    x = np.array([2**30, 5, 6, 7], np.int32)
    assert (
        run(device, "i32", x, "got = x[len(x) * x[0] + 1] + x.padded[i - len(x) * x[0]]", mode="checked") == 0
    )


@pytest.mark.parametrize("loop", ["range(3)", "unroll(range(3))"])
def test_a_padded_subscript_counts_from_the_end_only_as_written(loop):
    body = f"out[i] = 100 * x.padded[-1]\nfor j in {loop}:\n    out[i] += x.padded[j - 1]"
    assert results(kernel_of(body)) == [3010] * 4


def test_a_faulty_store_touches_nothing_and_the_unit_goes_on():
    out = np.full(5, SENTINEL, np.float64)
    with pytest.raises(cubec.KernelFault, match="store is out of bounds: index -4, but %out has length 4"):
        kernel_of("out[n - 4] = 9\nout[i] = n").launch(1, np.zeros(4, np.int32), out[1:])
    assert out.tolist() == [SENTINEL, 0, 1, SENTINEL, SENTINEL]


def test_a_map_computes_in_32_bits_and_gives_the_type_of_its_arrays():
    r, g, b = np.random.default_rng(0).integers(0, 256, (3, 5000), np.uint8)
    grey = kernels.map(lambda r, g, b: (77 * r + 150 * g + 29 * b) >> 8, r, g, b)
    assert grey.dtype == np.uint8
    assert (grey == (77 * r.astype(int) + 150 * g.astype(int) + 29 * b.astype(int)) >> 8).all()
    assert (kernels.map(lambda a, b: a + b, r, g, dtype=np.int32) == r.astype(int) + g).all()
    assert kernels.map(lambda x: x * np.sqrt(2.0), np.ones(3, np.float32)).dtype == np.float32


def test_a_maps_function_is_validated():
    def look_up(k):
        return constant(i32, [5, 6, 7])[k]

    assert kernels.map(look_up, np.array([2, 0], np.int32)).tolist() == [7, 5]
    with pytest.raises(cubec.KernelFault, match="index -2, but memory has length 3"):
        kernels.map(look_up, np.array([2, -2], np.int32))
