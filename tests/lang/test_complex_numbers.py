"""Complex numbers in a kernel mean what they mean in Python and NumPy."""

import cmath
import random

import numpy as np
import pytest

import cubec
from cubec.lang import complex64, complex128
from tests.lang.running import SENTINEL, any_client, define, kernel_of, results
from tests.sampling import sampled

DEVICES = ["cpu", "interp", "standin", "cuda", "vulkan"]
FUNCTIONS = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905


def computed(expressions, z, w, device="cpu", **given):
    """A row for each expression of `z`, `w`, the float `x = w.real` and the i32 `n = i % 7 - 3`."""
    stores = "\n        ".join(f"out[{row}, i] = {each}" for row, each in enumerate(expressions))
    source = f"""
@cubec.kernel(cube_dim=32)
def k(zs: Buffer[C], ws: Buffer[C], out: MutTensor[C, 2]):
    i = absolute_pos()
    if i < len(zs):
        z, w, x, n = zs[i], ws[i], ws[i].real, i32(i) % 7 - 3
        {stores}
"""
    out, client = np.full((len(expressions), len(z)), SENTINEL, z.dtype), any_client(device)
    placed = client.array(out)
    kernel = define(source, cmath=cmath, C=z.dtype, **given)["k"]
    kernel.launch(len(z) // 32 + 1, client.array(z), client.array(w), placed, client=client)
    return placed.numpy()


def pairs(real, imag, dtype):
    z = np.empty(len(real), dtype)
    z.real, z.imag = real, imag
    return z


def awkward(generator, count, dtype, decades):
    """Parts that are ordinary, near 1, or of any size."""

    def part():
        choices = [
            generator.uniform(0, 3, count),
            1 + generator.normal(size=count) * 10 ** generator.uniform(-9, 0, count),
            10 ** generator.uniform(-3, 3, count),
            10 ** generator.uniform(-decades, decades, count),
        ]
        return np.choose(generator.integers(0, 4, count), choices) * generator.choice([-1, 1], count)

    return pairs(part(), part(), dtype)


@sampled(one_in=2)
@pytest.mark.parametrize(
    ("device", "dtype"),
    [(device, "c8") for device in DEVICES] + [("cpu", "c16"), ("cuda", "c16")],
)
def test_errors_are_within_the_documented_bounds(device, dtype):
    if dtype == "c16" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("NumPy has no wider float here to measure against")
    count = 300 if device in ("interp", "standin") else 20_000
    # Vulkan may flush subnormals, so there operands and results keep away from them.
    decades = 15 if device == "vulkan" else 38.5 if dtype == "c8" else 308.2
    generator, limits = np.random.default_rng(0), np.finfo(dtype)
    z, w = (awkward(generator, count, dtype, decades) for _ in range(2))
    wide_z, wide_w = z.astype(np.clongdouble), w.astype(np.clongdouble)
    with np.errstate(all="ignore"):
        exact = {"z * w": wide_z * wide_w, "z / w": wide_z / wide_w, "abs(z)": abs(wide_z)}
        exact["cmath.phase(z)"] = np.angle(wide_z)
        for name in FUNCTIONS:
            exact[f"cmath.{name}(z)"] = getattr(np, f"arc{name[1:]}" if name[0] == "a" else name)(wide_z)
        for (expression, wanted), found in zip(exact.items(), computed(exact, z, w, device), strict=True):
            is_finite = np.isfinite(wanted.astype(dtype))
            is_finite &= (device != "vulkan") | (abs(wanted) > limits.smallest_normal / limits.eps)
            error = abs(found - wanted) / np.maximum(abs(wanted), limits.smallest_normal) / limits.eps
            assert error[is_finite].max() <= (6 if "cmath" in expression else 2), expression


def random_expression(generator, depth):
    if depth == 0:
        return generator.choice(["z", "w", "z", "w", "x", "n", "1.5", "3", "2j", "(0.5 - 1.25j)"])
    forms = [
        *(
            "({} + {})",
            "({} - {})",
            "({} * {})",
            "({} * {})",
            "({} / (abs({}) + 1))",
            "({} / (z + 9 + 0 * {}))",
        ),
        *("(-{})", "(+{})", "({}) ** 2", "({}).conjugate()", "({}).real", "({}).imag", "abs({})"),
        *("complex({}, {})", "sum([{}, {}, z])", "({} if n > 0 else {})", "select(x > 0, {}, {})"),
    ]
    return generator.choice(forms).format(*(random_expression(generator, depth - 1) for _ in range(2)))


@sampled(one_in=3, per=["device"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("device", ["cpu", "interp", "cuda"])
def test_random_expressions_agree_with_python(device, seed):
    generator, numbers = random.Random(seed), np.random.default_rng(seed).uniform(-2, 2, (4, 35))
    z, w = pairs(*numbers[:2], "c16"), pairs(*numbers[2:], "c16")
    expressions = [random_expression(generator, 3) for _ in range(25)]
    for expression, found in zip(expressions, computed(expressions, z, w, device), strict=True):
        names = [
            {"z": complex(z[i]), "w": complex(w[i]), "x": float(w[i].real), "n": i % 7 - 3}
            for i in range(len(z))
        ]
        wanted = [eval(expression, {"select": lambda c, a, b: a if c else b}, each) for each in names]
        np.testing.assert_allclose(found, wanted, rtol=1e-11, atol=1e-11, err_msg=expression)


SAME_AS_PYTHON = [
    *("z ** n", "z ** (n * 50)", "z ** -3", "z ** 0", "z ** 2.0", "z ** 0.5", "z ** w", "z ** x", "z ** 150"),
    *("2 ** z", "x ** 1j", "1j ** n", "(z - z) ** 2.5", "(z - z) ** (w - w)", "pow(z, 3)", "x / z", "1j / x"),
    *(
        "z == w",
        "z == z",
        "z != w",
        "complex(x) == x",
        "x == 1j",
        "bool(z)",
        "not z - z",
        "z and w",
        "z in (w, z)",
    ),
    *("cmath.log(z, 3)", "cmath.log(z, w)", "cmath.sqrt(x)", "cmath.exp(1j * x)", "cmath.rect(x, n)"),
    *("cmath.phase(x)", "complex(*cmath.polar(z))", "cmath.isclose(z, z * (1 + n * 4e-10))", "complex(z, w)"),
    *("cmath.isnan(z * math.nan)", "cmath.isinf(z)", "cmath.isinf(z + math.inf)", "cmath.isfinite(z)"),
    *(
        "math.prod([z, w, 2])",
        "complex(0, imag=x)",
        "complex(real=n, imag=x)",
        "x.imag + x.real + n.conjugate()",
    ),
    *(
        "isinstance(z, complex)",
        "isinstance(z, float)",
        "type(z) is complex",
        "is_complex(z)",
        "is_complex(x)",
    ),
    *("np.complex128(z)", "np.complex128(1j) * z", "np.float64(2) * z", "np.int32(2) * z", "np.conj(z)"),
    *(
        "np.abs(z)",
        "np.angle(z)",
        "np.real(z)",
        "np.imag(z)",
        "np.exp(z)",
        "np.sqrt(z)",
        "np.square(z)",
        "np.isfinite(z)",
    ),
]


def test_each_spelling_agrees_with_python():
    numbers = np.random.default_rng(1).uniform(-1.2, 1.2, (4, 35))
    z, w = pairs(*numbers[:2], "c16"), pairs(*numbers[2:], "c16")
    helpers = define("def is_complex(z):\n    return isinstance(z, complex)", cmath=cmath)
    rows = computed(SAME_AS_PYTHON, z, w, is_complex=helpers["is_complex"])
    for expression, found in zip(SAME_AS_PYTHON, rows, strict=True):
        names = [
            {"z": complex(z[i]), "w": complex(w[i]), "x": float(w[i].real), "n": i % 7 - 3}
            for i in range(len(z))
        ]
        wanted = [complex(eval(expression, helpers, each)) for each in names]
        np.testing.assert_allclose(found, wanted, rtol=1e-12, err_msg=expression)


def test_the_sign_of_a_zero_chooses_the_side_of_a_cut():
    parts = [-2.0, -0.5, -0.0, 0.0, 0.5, 2.0]
    z = np.array([complex(real, imag) for real in parts for imag in parts if real or imag])
    rows = computed([f"cmath.{name}(z)" for name in FUNCTIONS], z, z)
    for name, found in zip(FUNCTIONS, rows, strict=True):
        wanted = np.array([getattr(cmath, name)(each) for each in z])
        np.testing.assert_allclose(found, wanted, rtol=1e-14, err_msg=name)
        np.testing.assert_array_equal(np.signbit(found.view("f8")), np.signbit(wanted.view("f8")), name)


def test_nothing_overflows_or_underflows_on_the_way():
    z = np.array([3e38 + 3e38j, 3e38 + 3e38j, 1e-44 + 3e-44j, 1 + 1j, 1, 89.5 + 0.8j], "c8")
    w = np.array([2 + 2j, 3e38 - 3e38j, 1e-44 - 1e-44j, 1e30 + 1e-30j, 0, 1], "c8")
    quotients, roots, sines = computed(["z / w", "sqrt(z)", "sinh(z)"], z, w)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(quotients.view("f4"), (z.astype("c16") / w).view("f8"), rtol=3e-7)
    np.testing.assert_allclose(roots, np.sqrt(z.astype("c16")), rtol=3e-7)
    np.testing.assert_allclose(sines[-1], cmath.sinh(z[-1]), rtol=1e-6)


def test_a_product_is_four_products_and_two_sums():
    source = "@cubec.kernel(cube_dim=1)\ndef k(z: MutBuffer[complex64]):\n    z[0] = z[1] * z[2]"
    text = str(define(source)["k"].module())
    assert [text.count(f"= {opcode} ") for opcode in ("mul", "add", "sub", "select")] == [4, 1, 1, 0]


@pytest.mark.parametrize("device", ["interp:sm_90", "cuda"])
def test_planes_exchange_and_add_both_parts(device):
    z = pairs(np.arange(32), np.arange(32) ** 2, "c8")
    expressions = [
        "plane_sum(z)",
        "plane_inclusive_sum(z)",
        "plane_shuffle_xor(z, 1)",
        "plane_broadcast(z, 3)",
    ]
    wanted = [[z.sum()] * 32, z.cumsum(), z[np.arange(32) ^ 1], [z[3]] * 32]
    np.testing.assert_array_equal(computed(expressions, z, z, device), wanted)


@pytest.mark.parametrize(
    ("expression", "ty"),
    [
        ("f32(n) * 1j", "complex64"),
        ("f16(n) * 1j", "complex64"),
        ("n * 1j", "complex128"),  # The kernel's default float is f64.
        ("complex64(n) * n * u64(n)", "complex64"),
        ("complex64(n) * 0.1j * np.complex128(2)", "complex64"),
        ("complex64(n) + f64(n)", "complex128"),
        ("complex64(n) / complex128(n)", "complex128"),
        ("complex64(complex128(n, 1))", "np.complex64"),
        ("np.complex64(n)", "complex64"),
        ("select(n > 0, 1j, f32(n))", "complex64"),
        ("abs(complex64(n))", "f32"),
        ("complex64()", "complex64"),
        ("bitcast(bitcast(complex64(n), u64), complex64)", "complex64"),
    ],
)
def test_promotion(expression, ty):
    assert results(kernel_of(f"out[i] = ({expression}).type == {ty}")) == [1] * 4


def test_outside_a_kernel_the_types_give_numpy_s():
    assert repr(complex64(1, 2)) == repr(np.complex64(1 + 2j))
    assert np.zeros(1, complex128).dtype == np.complex128


@pytest.mark.parametrize(
    ("bad", "cause", "hint", "mended", "last"),
    [
        ("z", "expected a real number, not complex128", "z.real", "z.real", 3),
        ("1j", "expected a real number", "z.imag", "1j.imag", 1),
        ("f32(z)", "expected a real number", "z.imag", "f32(z.imag)", 4),
        ("float(z)", "float does not take a complex number", "z.real", "float(z.real)", 3),
        ("z < 1", "complex numbers have no order", "abs(z)", "abs(z) < 6", 1),
        ("max(z, 1)", "max does not take a complex number", "abs(z)", "max(abs(z), 1)", 5),
        ("z % 2", "complex numbers have no %", "z.real", "z.real % 2", 1),
        ("floor(z)", "floor does not take", "z.real", "floor(z.real)", 3),
        ("x[z]", "expected a real number", "z.real", "x[int(z.real)]", 30),
        ("abs(z * Vec[f32, 2](1))", "does not mix with vec<f32, 2>", "v[0]", "abs(z * Vec[f32, 2](1)[0])", 5),
        ("abs(complex64(n, 4, 0))", "cannot be made of 3", "two parts", "abs(complex64(n, 4))", 5),
    ],
)
def test_a_refusal_gives_a_way_out(bad, cause, hint, mended, last):
    with pytest.raises(cubec.CompileError) as caught:
        results(kernel_of(f"z = n + 4j\nout[i] = {bad}"))
    first, line, _, note = str(caught.value).splitlines()
    assert cause in first and bad in line and hint in note
    assert results(kernel_of(f"z = n + 4j\nout[i] = {mended}"))[3] == last
