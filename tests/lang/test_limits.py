"""Past a limit, a diagnostic at the user's line. Just under one, the right result, even in a thread."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cubec
from cubec.lang import limits
from tests.lang.running import kernel_of, results
from tests.sampling import sampled

HELPERS = """
@cubec.func
def down(a, k):
    return a if k == 0 else down(a + 1, k - 1)
@cubec.func
def until_zero(a):
    if a > 0:
        return until_zero(a - 1)
    return 0
@cubec.func
def tree(k):
    return 1 if k == 0 else tree(k - 1) + tree(k - 1)
def ordinary(a):
    return ordinary(a)
def endless(a):
    while True:
        a += 1
"""


def elifs(subject, arms):
    chain = "".join(f"elif {subject} == {arm}:\n    y = {arm}\n" for arm in range(1, arms))
    return f"if {subject} == 0:\n    y = 0\n{chain}else:\n    y = -1\nout[i] = y"


def chain(term, operator, count):
    return f" {operator} ".join([term] * count)


def in_thread(body, device="cpu"):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(results, kernel_of(body, HELPERS, itertools=itertools), device).result()


def assert_refused(body, cause):
    with pytest.raises(cubec.CompileError) as caught:
        in_thread(body)
    lines = str(caught.value).splitlines()
    assert lines[0].startswith("<text ") and cause in lines[0], lines
    assert lines[-1].startswith("  note: ") and len(lines) <= 13, lines


TRIPS, DEPTH, BLOCKS = "over 65,536 items", "more than 1,000 deep", "loops are nested more than 256"
OVER = {
    "unroll": ("for a in unroll(range(10**30)):\n    out[i] += a", TRIPS),
    "iterator": ("a, b = itertools.count()", TRIPS),
    "comprehension": ("[a for a in range(10**9)]", TRIPS),
    "any": ("any(n == a for a in range(10**9))", TRIPS),
    "in": ("n in range(0, 10**9, 2)", TRIPS),
    "star": ("max(*local(i32, 10**9))", TRIPS),
    "constant": ("constant(i32, range(10**9))", "over 1,048,576 items"),
    "local": ("out[i] = local(i32, 2**40)[i]", "bytes of local memory"),
    "shared": ("out[i] = shared(i32, 10**9)[i]", "bytes of shared memory"),
    "calls": ("down(n, 256)", "calls are nested more than 256"),
    "run-time recursion": ("until_zero(n)", BLOCKS),
    "ordinary recursion": ("ordinary(n)", "nest too deeply for Python"),
    "sum": (chain("n", "+", 1001), DEPTH),
    "comparisons": (chain("n", "<=", 1001), DEPTH),
    "and": (chain("x[i]", "and", 3000), BLOCKS),
    "elif": (elifs("n", 256), BLOCKS),
}
UNDER = {
    "calls": ("out[i] = down(n, 255)", "cpu", [255, 256, 257, 258]),
    "sum": ("out[i] = " + chain("n", "+", 999), "cpu", [0, 999, 1998, 2997]),
    "elif": (elifs("n", 255), "interp", [0, 1, 2, 3]),
    "compile-time elif": ("q = 900\n" + elifs("q", 901), "interp", [900] * 4),
    "unpacking": ("*_, out[i] = range(65536)", "interp", [65535] * 4),
}


@sampled(one_in=2)
@pytest.mark.parametrize(("body", "cause"), OVER.values(), ids=OVER)
def test_over(body, cause):
    assert_refused(body, cause)


@sampled(one_in=2)
@pytest.mark.parametrize(("body", "device", "expected"), UNDER.values(), ids=UNDER)
def test_just_under(body, device, expected):
    assert in_thread(body, device) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("tree(40)", "2,000 steps"),
        ("for a in unroll(range(10**4)):\n    for b in unroll(range(10**4)):\n        pass", "2,000 steps"),
        ("for _ in unroll(range(60)):\n    a = 0\n    for _ in range(n):\n        a += 0.5", "2,000 steps"),
        ("endless(n)", "1,000 ops"),
    ],
)
def test_endless_work_is_counted(monkeypatch, body, cause):
    """The real limits take seconds to reach."""
    monkeypatch.setattr(limits, "MAX_STEPS", 2000)
    monkeypatch.setattr(limits, "MAX_OPS", 1000)
    assert_refused(body, cause)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_python_runs_out_of_memory_at_the_users_line():
    script = """
import resource
from tests.lang.running import kernel_of
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
kernel_of("list(range(10**9))").module()
"""
    root = Path(__file__).parents[2]
    errors = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True).stderr
    assert "CompileError: <text 0>:5:5: error: this needs more memory" in errors
    assert "MemoryError" not in errors
