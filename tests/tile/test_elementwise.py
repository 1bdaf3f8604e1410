"""Operators and functions work element by element, with NumPy's broadcasting and the rules for scalars."""

import math

import numpy as np
import pytest

import cubec
from cubec.runtime.dtypes import dtype_of
from tests.lang.running import define
from tests.tile.running import (
    CUBES,
    NAMES,
    TYPES,
    assert_same,
    blank,
    check,
    computed,
    kernel_of,
    launch,
    lines,
    tiles,
)

A, B = tiles((16, 32)), tiles((16, 32), seed=1)
I, J = tiles((16, 32), "i32", low=-50, high=50), tiles((16, 32), "i32", seed=1, low=1, high=9)  # noqa: E741


@pytest.mark.parametrize(
    "body",
    lines("""
    a + b; a - b; a * b; a / b; -a; +a; abs(a); a ** 2; 2 - a; 3 / a; a // 3; a % 3; np.float32(2) * a
    a < b; a >= 1; 0 == a; a != b; (a < b) & (a > 0); (a < b) | (a > 0); (a < b) ^ True; ~(a < b)
    i + j; i - j; i * j; i // j; i % j; i << j; i >> j; 1 << j; i & j; i | 3; i ^ j; ~i; j ** 2
    divmod(i, j)[1]; i * n; n - i
    np.where(a < b, a, b); np.where(a < b, a, 0); np.maximum(a, b); np.minimum(a, 0); np.abs(a)
    np.clip(a, -1, b); np.square(a); np.sign(a); np.floor(a / 3); np.round(a / 4); np.isnan(a / b)
    np.isfinite(a / b); np.logical_not(a); np.logical_and(a, b); np.float32(i); np.fmax(a / b, 0)
    tile.where(a > 0, i, j); tile.where(n > 0, a, b); tile.where(a > 0, n, 7); select(a > b, a, -math.inf)
    maximum(a / b, b); minimum(a, b); copysign(a, b); f32(i); f16(a); i32(a / 3); a.astype(i8)
    a.astype(np.float16); i.astype(a.dtype); a.astype(bool); a.sum().astype(f16); (a > 0).astype(f32)
    """),
)
def test_it_agrees_with_numpy(device, body):
    check(device, body, a=A, b=B, i=I, j=J)


@pytest.mark.parametrize(
    ("body", "element", "numpy"),
    [
        ("max(a, b)", "f32", "np.maximum(a, b)"),
        ("min(a, 0, b)", "f32", "np.minimum(np.minimum(a, 0), b)"),
        ("not a < b", "bool", "a >= b"),
        ("a < b and i > 0", "bool", "(a < b) & (i > 0)"),
        ("a < b or n > 0", "bool", "(a < b) | (n > 0)"),
        ("n > 0 and a < b", "bool", "(a < b) & (n > 0)"),
        ("-2 < a <= b", "bool", "(-2 < a) & (a <= b)"),
        ("i / j", "f32", None),
        ("int(i / j)", "i32", "np.trunc(i / j)"),
        ("math.ceil(i / j)", "i32", "np.ceil(i / j)"),
        ("float(i)", "f32", "i"),
        ("a + i", "f32", None),
        ("a * (a > 0)", "f32", None),
        ("(a > 0) + (b > 0)", "i32", "(a > 0) * 1 + (b > 0)"),
        ("tile.where(a > 0, 1.0, 0.5)", "f32", None),
        ("a.astype(f16) * 0.5", "f16", None),
        ("i.astype(i8) * 100", "i32", "i * 100"),
        ("j ** (j & 3)", "i32", None),
        ("fma(a, b, 1)", "f32", "a * b + 1"),
        ("clamp(a, -1, 2)", "f32", "np.clip(a, -1, 2)"),
        ("relu(a)", "f32", "np.maximum(a, 0)"),
        ("bitcast(a, u32)", "u32", "a.view(u32)"),
        ("count_ones(j)", "u32", "np.bitwise_count(j)"),
        ("np.gcd(i, j)", "i32", None),
    ],
)
def test_the_rules_are_those_of_scalars(device, body, element, numpy):
    check(device, body, element, numpy, a=A, b=B, i=I, j=J)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((16, 32), (32,)),
        ((64, 1), (1, 16)),
        ((2, 1, 8), (4, 1)),
        ((1,), (128,)),
        ((1, 1), (1,)),
        ((256, 4), (256, 1)),
    ],
)
def test_shapes_broadcast(device, left, right):
    check(device, "tile.where(a < b, a * 8 + b, b)", a=tiles(left), b=tiles(right, seed=1))


def _edges(element):
    special = [0.0, -0.0, 1.0, -1.5, 0.1, 2.5, 88.0, 1e-3, 300.0, -7e4, 3e9, math.inf, -math.inf, math.nan]
    ordinary = np.random.default_rng(0).uniform(-3, 3, CUBES * 64 - len(special))
    with np.errstate(over="ignore"):
        return np.array([*special, *ordinary]).reshape(CUBES, 4, 16).astype(blank((), element).dtype)


def _by_units(body, a, b):
    """What a kernel of units gives for each element."""
    found = []
    source = f"""
    @cubec.kernel(cube_dim=64)
    def k(x: Buffer[{NAMES[a.dtype]}], y: Buffer[{NAMES[b.dtype]}], out: MutBuffer[T]):
        a, b = x[absolute_pos()], y[absolute_pos()]
        r = {body}
        note(r)
        out[absolute_pos()] = r
    """
    kernel = define(source, note=lambda r: found.append(str(r.type)))["k"]
    reference, flat = cubec.client("interp"), [each.flatten() for each in (a, b)]
    launch(reference, kernel, CUBES, *flat, blank((a.size,), "f64"))
    launch(reference, kernel, CUBES, *flat, out := blank((a.size,), found[0]))
    return out.reshape(a.shape)


_FUNCTIONS = """
    sqrt rsqrt recip exp exp2 expm1 log log2 log1p log10 erf erfc sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh cbrt gamma lgamma floor ceil trunc rint is_nan is_inf sigmoid silu gelu gelu_tanh
    math.exp math.sqrt math.isfinite math.radians np.tanh np.sinc np.signbit
"""


@pytest.mark.parametrize(
    ("body", "element"),
    [
        *((f"{name}(a)", "f32") for name in _FUNCTIONS.split()),
        *(
            (f"{name}(a, b)", "f32")
            for name in ["hypot", "atan2", "rem", "remainder", "nextafter", "np.logaddexp"]
        ),
        *(
            (body, "f32")
            for body in ["a ** b", "a % b", "a // b", "frexp(a)[0]", "ldexp(a, 3)", "modf(a)[1]"]
        ),
        *(
            (body, element)
            for body in ["exp(a)", "a * b + a", "min(a, b)"]
            for element in ["f16", "bf16", "f64"]
        ),
        *((f"{element}(a)", "f32") for element in TYPES),
        *(("f32(a)", element) for element in ["f16", "bf16", "f64", "e4m3", "e5m2"]),
    ],
)
def test_an_element_has_the_value_that_a_unit_computes(device, body, element):
    a = _edges(element)
    b = np.roll(a, 3)
    expected = _by_units(body, a, b)
    assert_same(computed(device, body, a.shape[1:], NAMES[expected.dtype], a=a, b=b), expected)


@pytest.mark.parametrize("element", TYPES[:8])
def test_integers_of_every_width(device, element):
    a, b = tiles((8, 16), element, high=11), tiles((8, 16), element, 1, low=1, high=5)
    check(device, f"{element}((a * b + a // b ^ b) >> 1)", a=a, b=b)


_FUNCS = """
@cubec.func
def leaky(x, slope=0.5):
    if x > 0:
        return x
    return x * slope

@cubec.func
def steps(x):
    count = 0
    while x != 1:
        x = x // 2 if x % 2 == 0 else 3 * x + 1
        count += 1
    return count

@cubec.func
def ordered(x, y):
    if y < x:
        x, y = y, x
    return x, y

@cubec.func
def twice(x):
    return leaky(leaky(x) - 1) if x < 3 else x

@cubec.func
def picked(x, j):
    table = [x, x * 2, x * 3, x * 4]
    if j > 3:
        return x
    return table[j]
"""


@pytest.mark.parametrize(
    ("body", "element"),
    [
        ("leaky(a)", "f32"),
        ("leaky(a, slope=b[:, :1])", "f32"),
        ("leaky(a, f32(n))", "f32"),
        ("leaky(a) + leaky(b[0]) + leaky(a[0, 0])", "f32"),
        ("steps(j)", "i32"),
        ("low, high = ordered(a, b)\nr = high * 10 + low", "f32"),
        ("twice(a)", "f32"),
        ("picked(a, j)", "f32"),
        ("r = a\nfor _ in range(n):\n    r = leaky(r - 1)", "f32"),
    ],
)
def test_a_func_that_branches_is_mapped(device, body, element):
    check(device, body, element, before=_FUNCS, a=A, b=B, j=J)


def test_a_func_that_does_not_branch_takes_whole_tiles(device):
    before = "@cubec.func\ndef centred(x):\n    return x - x.max(axis=1, keepdims=True)"
    check(device, "centred(a)", numpy="a - a.max(axis=1, keepdims=True)", before=before, a=A)


def test_a_mapped_func_may_read_an_array(device):
    before = """
    @cubec.func
    def first_above(x, limits):
        for at in range(len(limits)):
            if limits[at] > x:
                return i32(at)
        return -1
    """
    numpy = "above = b[0] > a[..., None]\nr = np.where(above.any(-1), above.argmax(-1), -1)"
    check(device, "first_above(a, b_[n, 0])", "i32", numpy, before=before, a=A, b=B)


@pytest.mark.parametrize(
    ("check_of_x", "message"),
    [
        ('assert x < 100, "too large"', "too large"),
        ('if x > 99: raise ValueError(f"it is {x}")', "it is 100"),
    ],
)
def test_a_fault_in_a_mapped_func_names_its_cube(device, check_of_x, message):
    before = f"@cubec.func\ndef limited(x):\n    {check_of_x}\n    return x"
    check(device, "limited(i)", numpy="i", before=before, i=I)
    wrong = I.copy()
    wrong[2, 5, 7] = 100
    with pytest.raises(cubec.KernelFault, match=rf"(?s){message}.*cube \(2, 0, 0\)"):
        computed(device, "limited(i)", I.shape[1:], "i32", before, i=wrong)


def test_validate_mode_checks_each_element(device):
    with pytest.raises(cubec.KernelFault, match="the shift count -50 is negative"):
        computed(device, "j << i", I.shape[1:], "i32", hints='(mode="validate")', i=np.minimum(I, -50), j=J)


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(("source", "width"), [("u8", 2), ("u8", 256), ("i8", 256), ("u16", 256)])
def test_every_byte_becomes_a_float_less_its_zero_point(device, element, source, width):
    fields = [
        "(x & 15).astype(T) - 8",
        "(x >> 4).astype(T) - 3",
        "x.astype(T) - 128",
        "(x & 7).astype(T) - 0.5",
    ]
    fields += ["(x & 127).astype(T) - 127", "(x & 3).astype(T) - 200", "(x & 3).astype(T) - -1"]
    body = f"x = tile.load(a, (cube_pos() * 32, 0), (32, {width}))\n"
    body += "".join(f"tile.store(y, ({at}, cube_pos() * 32, 0), {each})\n" for at, each in enumerate(fields))
    x = np.random.default_rng(0).integers(0, 256, (128, width)).astype(dtype_of(source))
    kernel = kernel_of(
        f"a: Tensor[{source}, 2], y: MutTensor[{element}, 3]", body.replace("T)", f"{element})")
    )
    launch(device, kernel, 4, x, y := blank((len(fields), *x.shape), element))
    for found, field in zip(y, fields, strict=True):
        expected = eval(field, {"x": x, "T": dtype_of(element)}).astype(y.dtype)
        assert found.tobytes() == expected.tobytes(), field
