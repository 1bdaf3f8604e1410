"""Bad input gives the user's line, a caret, the cause and a way out, with none of our frames."""

import traceback
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec.lang import Vec, f32
from tests.lang.running import define, kernel_of, results

HELPERS = """
def branch(a):
    return 1 if a else 2
def push(items):
    items.append(1)
@cubec.func
def forever(a):
    return forever(a)
@cubec.func
def sometimes(a):
    if a:
        return 1
import functools
@functools.wraps(push)
def wrapper(items, scale):
    return scale + None
LOG = []
def log():
    LOG.append(1)
"""
CHANGES = "a Python object cannot change"
ATOMIC = "a = shared(Atomic[u32], 1)\n"

# The body, what the carets cover, and the cause.
BAD = [
    ("out[i] = missing", "missing", "not defined"),
    ("try:\n    pass\nfinally:\n    pass", "try:", "cannot use try"),
    ("raise ValueError", "raise ValueError", "raises at compile time: ValueError"),
    ("[a := b for b in (1, 2)]", "a := b", "cannot be used in a comprehension"),
    ("return 1", "return 1", "returns nothing"),
    ("x[i] = 1", "x[i]", "read-only"),
    (ATOMIC + "a[0] += 0.5", "a[0] += 0.5", "a float cannot go into u32"),
    ("local(u8, 1)[0] = 256", "local(u8, 1)[0]", "does not fit"),
    ("local(i32, 0)", "local(i32, 0)", "cannot have length 0"),
    ("local(i32, 2**70)", "local(i32, 2**70)", "does not fit 64 bits"),
    ("out[n / 2] = 1", "out[n / 2]", "a subscript is one integer"),
    ("u64(n) + n", "u64(n) + n", "no type holds both"),
    ("x + (1, 2)", "x + (1, 2)", "does not mix with"),
    ("np.mean(n)", "np.mean(n)", "NumPy cannot take"),
    ("max(n, 1, first=1)", "max(n, 1, first=1)", "in a kernel, max"),
    ("assert device() is None", "assert device() is None", "fails at compile time"),
    ("wrapper([], scale=3)", "return scale + None", "unsupported operand"),
    ("out[0] = not x == 0", "x == 0", "neither true nor false"),
    ("f32(n) & 1", "f32(n) & 1", "f32"),
    ("~(n > 0)", "~(n > 0)", "~ of a bool"),
    ("(n > 0) is True", "(n > 0) is True", "`is` compares"),
    ("if Vec[i32, 2](n) > 0:\n    pass", "if Vec[i32, 2](n) > 0:", "not a vector"),
    ("[a for a in (1, 2) if a > n]", "[a for a in (1, 2) if a > n]", "length cannot depend"),
    ("for a in range(0, n, 0):\n    pass", "for a in range(0, n, 0):", "cannot be zero"),
    ("if range(n):\n    pass", "range(n)", "known only when the kernel runs"),
    ("match f32(n):\n    case 1:\n        pass", "match f32(n):", "one integer"),
    ("print('{}'.format(n))", "'{}'.format(n)", "no text"),
    ("[n].sort(key=branch)", "return 1 if a else 2", "ordinary Python cannot branch"),
    ("list(map(sometimes, [n]))", "list(map(sometimes, [n]))", "whether this result is None"),
    ("for a in range(n):\n    if a:\n        out[i] = y\n    y = 1", "y", "may have no value"),
    ("def f():\n    n += 1\nf()", "n", "has no value"),
    ("v = Vec[i32, 2](0)\ndef f():\n    v[0] = 1\nf()", "v[0]", "not a local variable"),
    ("a = x\nif n:\n    a = out\na[0]", "a", "cannot choose between"),
    ("a = []\nfor _ in range(n):\n    b = a\n    b.append(1)", "b.append(1)", CHANGES),
    ("a = []\nif n:\n    push(a)", "push(a)", CHANGES),
    ("a = []\nn and not push(a)", "n and not push(a)", CHANGES),
    ("a = [1, 2]\nwhile a.pop() > n:\n    pass", "while a.pop() > n:", CHANGES),
    ("if n:\n    log()", "log()", CHANGES),
    ("a = iter((1, 2))\nif n:\n    next(a)", "a", "an iterator"),
    (
        "atomic_swap(shared(Atomic[Vec[f32, 3]], 1)[0], 0)",
        "atomic_swap(shared(Atomic[Vec[f32, 3]], 1)[0], 0)",
        "all the parts",
    ),
    (ATOMIC + "a[0] *= 2", "a[0] *= 2", "takes only +="),
    ("atomic_add(out[0], 1)", "atomic_add(out[0], 1)", "takes an item of atomic memory"),
    ("exp()", "exp()", "exp: missing a required argument: 'x'"),
    ("plane_shuffle(n)", "plane_shuffle(n)", "plane_shuffle: missing a required argument: 'i'"),
    ("inline_ptx('exit;')", "inline_ptx('exit;')", "inline_ptx"),
    ("if n:\n    sync_cube()", "sync_cube()", "sync_cube"),
]


def refusal(action, kind=cubec.CompileError):
    with pytest.raises(kind) as caught:
        action()
    assert str(Path(cubec.__file__).parent) not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def underlined(message):
    _, text, carets = message.splitlines()[:3]
    return text[carets.index("^") : len(carets)]


@pytest.mark.parametrize(("body", "place", "cause"), BAD, ids=[body for body, _, _ in BAD])
def test_bad_kernel(body, place, cause):
    message = refusal(lambda: results(kernel_of(body, HELPERS), "cpu"))
    assert cause in message.splitlines()[0], message
    assert underlined(message) == place, message
    assert "note: " in message
    assert len(message.splitlines()) <= 16


@pytest.mark.parametrize(
    ("body", "meant"),
    [
        ("absolute_poss()", "absolute_pos"),
        ("cubec.lang.sync_cubes()", "sync_cube"),
        ("math.sqr(n)", "sqrt"),
        ("x.paded[i]", "padded"),
        ("n.type.lane", "lanes"),
        ("shared(f32, shap=4)", "shape"),
        ("bitcast(n, typ=f32)", "type"),
        ("branch(aa=1)", "a"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(body, meant):
    assert f"did you mean '{meant}'?" in refusal(kernel_of(body, HELPERS).module)


def test_recursion_is_short():
    message = refusal(kernel_of("forever(n)", HELPERS).module)
    assert "forever(a)" in message
    assert "use a loop" in message
    assert len(message.splitlines()) <= 13


def test_a_support_error_has_the_users_line():
    module = kernel_of("out[i] = f64(n) * 3").module(cubec.properties("apple7"))
    with pytest.raises(cubec.CompileError, match=r"apple7 does not support f64.*\n.*MutBuffer\[f64\]"):
        cubec.compile(module, target="msl")


def test_inline_ptx_reaches_ptx():
    kernel = kernel_of("out[i] = inline_ptx('brev.b32 $0, $1;', n, type=u32)")
    assert "brev.b32 %r" in cubec.compile(kernel.module(), target="ptx").code


X, OUT = np.zeros(4, np.int32), np.zeros(4)
DEFINED = "@cubec.kernel(cube_dim={})\ndef k({}):\n    pass"


def nested(kind):
    return reduce(lambda inner, _: kind([inner]), range(20_000), 0)


def launch_often(cube_count):
    kernel = kernel_of("pass")
    for count in (1, 1, 1, cube_count):
        kernel.launch(count, X, OUT)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: kernel_of("missing").load(X, OUT), "not defined"),
        (lambda: kernel_of("pass").module(width=2), "no choice 'width'"),
        (lambda: kernel_of("pass").launch(1, X), "missing a required argument"),
        (lambda: kernel_of("pass").launch(1, OUT, OUT), "'x'"),
        (lambda: launch_often((1, -1)), "cube count"),
        (lambda: kernel_of("pass")(X, OUT), "launched, not called"),
        (lambda: define(HELPERS)["sometimes"](1), "only from a kernel"),
        (lambda: f32(1), "only inside a kernel"),
        (lambda: cubec.lang.absolute_pos(), "only inside a kernel"),
        (lambda: cubec.kernel(refusal), "write @cubec.kernel(cube_dim=256)"),
        (lambda: cubec.kernel(index=64), "argument: 'cube_dim'"),
        (lambda: cubec.kernel(cube_dims=4), "did you mean 'cube_dim'?"),
        (lambda: cubec.autotune({"a": [1]}, progres=False), "did you mean 'progress'?"),
        (lambda: kernel_of("pass").launch(1, X, outt=OUT), "did you mean 'out'?"),
        (lambda: kernel_of("pass").launch(1, X, OUT, steam=None), "did you mean 'stream'?"),
        (lambda: cubec.kernel(cube_dim=1)(lambda x: 0).launch(1, 1), "'x' has no type"),
        (lambda: kernel_of("pass").launch(1, X, OUT, client="cpu"), "what cubec.client() gives"),
        (lambda: kernel_of("pass").module("sm_90"), "pass cubec.properties("),
        (lambda: define(DEFINED.format("'blok'", "block: Comptime[int]"))["k"].launch(1, 1), "mean 'block'"),
        (lambda: define(DEFINED.format(1, "a: Comptime[list]"))["k"].launch(1, nested(list)), "too deeply"),
        (lambda: define(DEFINED.format(1, "a: Comptime[tuple]"))["k"].launch(1, nested(tuple)), "too deeply"),
        (lambda: cubec.func(), "with no parentheses"),
        (lambda: kernel_of("atomic_add(out[0], 0, 1.0)").module(), "write atomic_add(x[i], v)"),
        (lambda: cubec.func(3), "not a Python function"),
        (lambda: Vec[f32], "write it like"),
        (lambda: define(DEFINED.format(1, "a"))["k"].launch(1, 1), "'a' has no type"),
        (lambda: define(DEFINED.format(1, "a: str"))["k"].launch(1, 1), "kernel type"),
        (lambda: define(DEFINED.format(1, "a: 'f33'"))["k"].launch(1, 1), "did you mean 'f3"),
        (lambda: define(DEFINED.format("1, mode='cheked'", ""))["k"].launch(1), "checked"),
        (lambda: define(DEFINED.format("1, fast_math=['no_nan']", ""))["k"].launch(1), "not_nan"),
        (lambda: define(DEFINED.format("'n'", ""))["k"].module(), "no compile-time parameter 'n'"),
        (lambda: define(DEFINED.format(0, ""))["k"].module(), "cube_dim"),
    ],
)
def test_bad_call(action, cause):
    assert cause in refusal(action, cubec.CubecError)
