"""The functions of `math` and NumPy that the frontend writes out, and `approx`."""

import inspect
import itertools
import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec import lang
from cubec.lang.translator.numpy_functions import _BY_NAME
from cubec.lang.translator.python_functions import _AT_RUN_TIME
from scripts import math_errors as errors
from tests.lang.running import SENTINEL, any_client, define, kernel_of, results
from tests.sampling import sampled

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def kernel_for(expression, count, item="T"):
    names = "xyz"[:count]
    source = f"""
    @cubec.kernel(cube_dim=32)
    def k({"".join(f"{name}s: Buffer[{item}], " for name in names)}out: MutBuffer[{item}]):
        i = absolute_pos()
        if i < len(out):
            {"; ".join(f"{name} = {name}s[i]" for name in names)}
            out[i] = {expression}
    """
    return define(source)["k"]


def apply(expression, *arrays, device="interp", item="T"):
    client = any_client(device)
    out = client.array(np.full(arrays[0].size, SENTINEL).astype(arrays[0].dtype))
    kernel_for(expression, len(arrays), item).launch(
        -(-out.size // 32), *map(client.array, arrays), out, client=client
    )
    client.sync()
    return out.numpy()


def assert_same(found, expected):
    expected = np.asarray(expected).astype(found.dtype)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def grid(values, count, dtype):
    return [np.array(column, dtype) for column in zip(*itertools.product(values, repeat=count), strict=True)]


@pytest.mark.skipif(not errors.LONG_DOUBLE_IS_WIDER, reason="NumPy has no float wider than f64 here")
@pytest.mark.parametrize("element", errors.DTYPES)
@pytest.mark.parametrize("name", errors.FRONTEND_BOUNDS)
def test_error_is_within_the_bound(name, element):
    routine = errors.load(cubec.client("cpu"), name, element)
    error, arguments = errors.sampled_error(routine, name, element, 20_000)
    assert error <= errors.FRONTEND_BOUNDS[name], f"at {arguments}"


@pytest.mark.parametrize("device", ["cpu", "standin", "cuda", "vulkan"])
def test_vectors_and_every_target_give_the_same_bits(device):
    x = np.linspace(-9.3, 9.1, 256, dtype=np.float32)
    text = "log10(abs(x)) + cbrt(x) + erfc(x) + math.lgamma(x) + math.gamma(x) + remainder(x, 0.7)"
    assert_same(apply(text, x, device=device, item="Vec[T, 2]"), apply(text, x))


@each_float
def test_results_that_a_float_can_hold_are_exact(dtype):
    n = np.arange(11 if dtype is np.float32 else 23)
    assert_same(apply("math.log10(x)", np.array([10 ** int(each) for each in n], dtype)), n)
    assert_same(apply("math.cbrt(x)", (-(n**3.0)).astype(dtype)), -n.astype(dtype))
    assert_same(apply("math.gamma(x + 1)", n.astype(dtype)), [float(math.factorial(each)) for each in n])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "text",
    [
        "np.frexp(x)[0]",
        "np.frexp(x)[1]",
        "np.modf(x)[0]",
        "np.modf(x)[1]",
        "np.nextafter(x, y)",
        "np.sign(x)",
        "np.heaviside(x, y)",
        "np.clip(x, -0.75, 2)",
    ],
)
def test_exact_functions_are_as_in_c(text, dtype):
    x, y = grid(errors.special_values(dtype), 2, dtype)
    if dtype is np.float16:  # Here NumPy differs from C, and gives x if that equals y.
        y = np.where(x == y, x, y)
    with np.errstate(all="ignore"):
        assert_same(apply(text, x, y), eval(text))


@each_float
def test_ldexp_rounds_once(dtype):
    x, n = errors.random_cases("exp", dtype, 4000)[0], np.random.default_rng(0).integers(-2, 3, 4000)
    x[:26] = errors.special_values(dtype)
    n = np.random.default_rng(1).integers(0, np.finfo(dtype).maxexp + 60, 4000) * n
    n[::97], n[1::97] = 2**30, -(2**30)
    with np.errstate(all="ignore"):
        assert_same(apply("math.ldexp(x, int(y))", x, n.astype(dtype)), np.ldexp(x, n.astype(np.int32)))


@each_float
def test_remainder_and_ulp_are_exact(dtype):
    x, y = errors.all_cases("rem", dtype, 400)
    pairs = zip(x.tolist(), y.tolist(), strict=True)
    expected = [math.nan if math.isinf(a) or b == 0 else math.remainder(a, b) for a, b in pairs]
    assert_same(apply("math.remainder(x, y)", x, y), expected)
    sizes = np.maximum([math.ulp(each) for each in x.tolist()], 0) * 2.0 ** (29 * (dtype is np.float32))
    assert_same(apply("math.ulp(x)", x), np.maximum(sizes, np.finfo(dtype).smallest_subnormal))


@pytest.mark.parametrize("digits", [0, 2, 5, -1])
def test_round_is_pythons(digits):
    x = np.array([*np.arange(-3000, 3000, 5) / 1000, *range(-50, 50, 5), 1e300, -1e-300, math.inf])
    assert_same(apply(f"round(x, {digits})", x), [round(each, digits) for each in x.tolist()])


INTEGERS = [0, 1, 2, 3, 12, 15, 18, 25, 35, -4, -15, -250, 46340**2 - 1, 2**31 - 1]


@sampled(one_in=2, per=["text"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    "text",
    [
        "math.gcd(x, y)",
        "math.gcd(x, y, 12)",
        "math.lcm(x % 999, y % 999 - 20)",
        "math.isqrt(abs(x))",
        "x.bit_length()",
        "x.bit_count()",
        "round(x // 2, -1)",
        "pow(x, abs(y), 1009)",
        "pow(x, 65537, y | 1)",
        "math.factorial(x % 13)",
        "math.comb(x % 30, y % 30)",
        "math.perm(x % 12, y % 14)",
    ],
)
def test_functions_of_integers_are_pythons(text, dtype):
    large = [2**63 - 1, 3037000499**2, 3037000499**2 - 1, -(2**62) - 57] * (dtype is np.int64)
    xs, ys = grid(INTEGERS + large, 2, dtype)
    expected = [eval(text, {"math": math, "x": int(x), "y": int(y)}) for x, y in zip(xs, ys, strict=True)]
    assert apply(text, xs, ys, device="cpu").tolist() == expected


def test_integer_functions_reach_64_bits_and_take_vectors():
    n = np.array([66, 65, 20, 2], np.int64)
    assert apply("math.comb(x, x // 2)", n).tolist() == [math.comb(each, each // 2) for each in n.tolist()]
    assert apply("math.gcd(x, 30)", n, item="Vec[T, 2]").tolist() == [6, 5, 10, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("math.factorial(x + 20)", "does not fit an i64"),
        ("math.comb(x + 66, 33)", "does not fit an i64"),
        ("math.isqrt(-x)", "negative"),
        ("pow(x, -x, 7)", "negative"),
        ("pow(x, 2, x - 1)", "modulus"),
    ],
)
def test_where_python_raises_or_needs_more_bits_there_is_a_fault(text, cause):
    with pytest.raises(cubec.KernelFault, match=cause):
        apply(text, np.ones(2, np.int64))


@pytest.mark.parametrize(
    "text",
    ["math.dist((x, 1), (y, 3))", "math.isclose(x, y, rel_tol=0.5)", "math.isclose(x, y)", "x.is_integer()"],
)
def test_other_functions_are_pythons(text):
    xs, ys = grid([0, 1, 1 + 1e-10, -2.5, 1.9, math.inf, math.nan], 2, np.float64)
    expected = [eval(text, {"math": math, "x": float(x), "y": float(y)}) for x, y in zip(xs, ys, strict=True)]
    np.testing.assert_allclose(apply(text, xs, ys), expected, rtol=1e-15)


@pytest.mark.skipif(not hasattr(math, "isnormal"), reason="these came with Python 3.15")
@each_float
def test_the_functions_of_python_3_15(dtype):
    x, y = grid(errors.special_values(dtype), 2, dtype)
    least = np.finfo(dtype).smallest_normal
    for text, expected in {
        "math.fmax(x, y)": np.fmax(x, y),
        "math.fmin(x, 1)": np.fmin(x, 1),
        "math.signbit(x)": np.signbit(x),
        "math.isnormal(x)": np.isfinite(x) & (abs(x) >= least),
        "math.issubnormal(x)": (x != 0) & (abs(x) < least),
    }.items():
        np.testing.assert_array_equal(apply(text, x, y), expected, text)


def test_every_function_of_math_has_a_form():
    assert [
        each for each in vars(math).values() if inspect.isbuiltin(each) and each not in _AT_RUN_TIME
    ] == []


@pytest.mark.parametrize("name", [name for name in _BY_NAME if isinstance(getattr(np, name), np.ufunc)])
def test_ufuncs_are_numpys(name):
    ufunc = getattr(np, name)
    takes_floats = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
    arrays = grid(
        [-2.5, -0.3, 0, 0.5, 1, 3.5] if takes_floats else [0, 1, 6, 15], ufunc.nin, "if"[takes_floats]
    )
    text = f"np.{name}({', '.join('xy'[: ufunc.nin])})" + "[1]" * (ufunc.nout - 1)
    if name == "ldexp":
        text = "int(np.ldexp(1.0, y))"
    with np.errstate(all="ignore"):
        expected = 2 ** arrays[1] if name == "ldexp" else ufunc(*arrays)
    np.testing.assert_allclose(apply(text, *arrays), expected[1] if ufunc.nout > 1 else expected, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "np.where(x > 0, x, 7)",
        "np.round(x, 1)",
        "np.sinc(x)",
        "np.int32(x)",
        "np.float16(x)",
        "np.isclose(x, 1.3)",
        "np.abs(x + 2j)",
        "np.conj(x + 2j).imag",
        "np.angle(x + 2j)",
        "np.exp(x * 1j).real",
        "np.real(x) + np.imag(x * 1j)",
    ],
)
def test_numpys_other_functions(text):
    x = np.array([-2.57, 0, 0.25, 1.3])
    np.testing.assert_allclose(apply(text, x), eval(text), rtol=1e-14)


@pytest.mark.parametrize(
    ("wrong", "cause", "right"),
    [
        ("math.fsum([n, 1.0])", "fsum is not available.*write sum", "sum([f64(n), 1.0])"),
        ("np.sqrt([x[i]])", "takes no such sequence", "np.sqrt(x[i])"),
        ("np.sqrt(n, dtype='f4')", "only its operands", "np.sqrt(n)"),
        ("np.spacing(n)", "spacing is not available", "math.ulp(n)"),
        ("round(n / 3, n)", "digits at compile time", "rint(n / 3 * 10.0**n) / 10.0**n"),
        ("math.gcd(n / 2, 4)", "takes integers", "math.gcd(int(n / 2), 4)"),
        ("tan(n, approx=True)", "tan has no approximation", "tan(n)"),
        ("erfc(n, approx=True)", "erfc has no approximation", "erfc(n)"),
        ("div(n, 3, approx=True)", "integers has no approximation", "div(f32(n), 3, approx=True)"),
        ("atan2(n)", r"missing.*'x'.*write atan2\(y, x\)", "atan2(x=n, y=1)"),
        ("clamp(n, lo=1, high=2)", "no parameter 'lo'", "clamp(n, low=1, high=2)"),
    ],
)
def test_a_refusal_gives_the_cause_and_a_way_out(wrong, cause, right):
    with pytest.raises(cubec.CompileError, match=f"(?s){cause}"):
        results(kernel_of(f"out[i] = {wrong}"))
    assert SENTINEL not in results(kernel_of(f"out[i] = {right}"))


APPROXIMATED = {"sqrt": "sqrt", "rsqrt": "rsqrt", "recip": "rcp", "div": "div", "exp2": "ex2", "log2": "lg2"}
APPROXIMATED |= {"sin": "sin", "cos": "cos", "exp": "ex2", "log": "lg2", "tanh": "ex2"}


@pytest.mark.parametrize("name", APPROXIMATED)
def test_approx_asks_for_the_hardwares_estimate(name):
    call = f"{name}(x{', 3.3 - x' * (name == 'div')}"
    module = kernel_for(f"{call}, approx=True)", 1, "f32").module(cubec.properties("sm_90"))
    assert f"{APPROXIMATED[name]}.approx" in cubec.compile(module, target="ptx").code.replace(
        "full", "approx"
    )
    for dtype, tolerance in (np.float16, 2e-3), (np.float32, 2e-6), (np.float64, 0):
        x = np.linspace(0.5, 3, 40).astype(dtype)
        np.testing.assert_allclose(apply(f"{call}, approx=True)", x), apply(f"{call})", x), tolerance)


def test_the_stub_has_the_signatures_and_summaries_of_the_code():
    generator = runpy.run_path(str(Path(errors.__file__).with_name("generate_stub.py")))
    assert generator["lang_stub"]() == generator["LANG_STUB"].read_text(), "run scripts/generate_stub.py"
    assert str(inspect.signature(lang.rsqrt)) == "(x, *, approx=False)"
    assert [name for name in lang.__all__ if not getattr(lang, name).__doc__] == []


@pytest.mark.parametrize("call", ["np.sqrt(v)", "math.log10(v)"])
def test_an_ordinary_helper_may_call_them(call):
    out = results(kernel_of("out[i] = helper(f32(i + 1))", f"def helper(v):\n    return {call}\n"))
    np.testing.assert_allclose(out, [eval(call) for v in range(1, len(out) + 1)], rtol=1e-6)
