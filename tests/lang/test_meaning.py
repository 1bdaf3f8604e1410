"""What the language's expressions, statements and memory mean."""

import ast
import math
import re
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec import lang, tile
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.lang.values import intrinsics
from cubec.lang.values.matrices import PLAIN_INTRINSICS
from tests.lang.running import SENTINEL, client_or_skip, define, kernel_of, results

TYPES = {
    "u8(n) + 1": "i32",
    "u8(n) & 15": "u8",
    "u16(n) * u16(n)": "i64",
    "u32(n) ^ u8(n) << 8": "u32",
    "u64(n) + (u8(n) + 1)": "u64",
    "u32(n) + (u8(n) - 1)": "i64",
    "add_sat(u8(n), 1)": "u8",
    "reduce_add(Vec[u8, 4](1))": "i32",
    "u8(n) + 256": "i32",
    "u8(n) + -1": "i32",
    "n + 2**40": "i64",
    "u32(n) + n": "i64",
    "u8(n) + i8(n)": "i32",
    "i + u32(n)": "index",
    "i - 1": "i64",
    "Vec[index, 2](i) - 1": "vec<i64, 2>",
    "n / 2": "f32",
    "f16(n) * 2.5": "f16",
    "f16(n) * 1e10": "f32",
    "f16(n) * 100000": "f32",
    "f16(n) + i64(n)": "f32",
    "2 * bf16(n)": "bf16",
    "bf16(n) + 257": "f32",
    "f16(n) if n else 0": "f16",
    "max(f16(n), 0)": "f16",
    "math.exp(f16(n))": "f32",
    "exp(f16(n))": "f16",
    "min(math.inf, n)": "i32",
    "min(1e30, n)": "f64",
    "f16(n) + bf16(n)": "f32",
    "e4m3(n) + f16(n)": "f16",
    "f32(n) + np.float64(1)": "f32",
    "(n > 0) + (n > 1)": "i32",
    "Vec[u8, 4](1) * f32(n)": "vec<f32, 4>",
    "0 if n else u64(n)": "u64",
    "select(n, 1, 2**63)": "u64",
    "n if n else 0.5": "f32",
    "round(f32(n))": "i32",
    "round(f64(n))": "i64",
    "int(u8(n))": "i32",
    "int(n > 0)": "i32",
    "int(u32(n))": "i64",
    "int(u64(n))": "u64",
    "int(i)": "index",
    "u64(n) ^ int(u8(n))": "u64",
    "float(f16(n))": "f32",
    "f16(n) + 1e-8": "f32",
    "u8(n) << n": "i32",
    "math.floor(Vec[i16, 2](n))": "vec<i32, 2>",
}


@pytest.mark.parametrize("text", TYPES)
def test_type(text):
    seen = []
    kernel_of(f"note(({text}).type)", item="f32", note=seen.append).module()
    assert str(seen[-1]) == TYPES[text]


@pytest.mark.parametrize("item", ["f64", "Vec[f64, 2]", "Atomic[f64]"])
def test_an_f64_parameter_widens_only_the_floats_that_have_no_type(item):
    seen = []
    kernel_of("note((n / 2).type); note((f32(n) * 0.1).type)", item=item, note=seen.append).module()
    assert list(map(str, seen)) == ["f64", "f32"]


@pytest.mark.parametrize(
    "text",
    [
        "(0.1 if n else 0.2) * 3e9",
        "1e300 if n else 0.0",
        "select(n, 0.1, 0.2)",
        "n * 0.1 + 1 / (n + 3)",
        "math.sin(2 * math.pi * n / 7)",
        "math.log(n + 2, 3) + math.log(7, n + 2)",
        "math.hypot(n, 2, 3) + math.hypot(-n)",
        "math.radians(n) + math.degrees(n)",
        "float(f32(n)) / 3 + f32(n) * 1e40",
        "float(f32(n)) / 3",
        "abs(int(u8(n)) - int(u8(n + 10))) + (int(u8(n)) << 8)",
        "int(u32(n)) - int(u32(n + 1))",
        "int(n * 3e9) + math.floor(n * -3e9 - 0.5)",
    ],
)
def test_with_an_f64_parameter_numbers_are_pythons(text):
    plain = {"math": math, "u8": int, "u32": int, "f32": float, "select": lambda test, a, b: a if test else b}
    expected = [eval(text, plain | {"n": n}) for n in range(4)]
    np.testing.assert_allclose(results(kernel_of(f"out[i] = {text}"), "cpu"), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("got = difference(u8(n), u8(250))", -247),
        ("got = widened(u8(200)) * 2", 400),
        ("def inner(a: int, *, b: float):\n    return a + a - b\ngot = inner(u8(200), b=u8(n))", 397),
        ("def inner(a) -> i32:\n    return a\ngot = inner(u8(200)) * 2", 400),
        (
            "def inner(a: 'i32', b: 'out.item'):\n    return a * 2 + b / 3\ngot = inner(u8(200), u8(1))",
            400 + 1 / 3,
        ),
        ("got = doubled(Vec[u8, 2](n, 200))[1]", 400),
        ("got: float = f64(0.1)", 0.1),
        ("got: int = i64(n) << 40", 3 << 40),
        ("got = 0\nfor k in range(u8(n + 197)):\n    got += k * k", 2646700),
        ("table = local(float, 1)\ntable[0] = 0.1\ngot = table[0]", 0.1),
    ],
)
def test_annotations_and_counters_lose_nothing(body, expected):
    funcs = """
    @cubec.func
    def difference(a: float, b: int):
        return a - b
    @cubec.func
    def widened(a) -> i32:
        return a
    @cubec.func
    def doubled(a: Vec[i32, 2]):
        return a + a
    """
    assert results(kernel_of(f"{body}\nout[i] = got", funcs))[3] == expected


@pytest.mark.parametrize(
    "hint",
    ["OnlyForMypy", "f32 | None", "the row's index", "math.nothing", "Vec", "Vec[int, 2]", "Vec[f32, 'w']"],
)
def test_a_hint_that_is_no_whole_kernel_type_changes_nothing(hint):
    funcs = f"""
    @cubec.func
    def outer(a: {hint!r}):
        return a + a
    """
    body = f"def inner(a: {hint!r}):\n    return a + a\nout[i] = outer(inner(Vec[i64, 2](n, 2**40 + 1)))[1]"
    assert results(kernel_of(body, funcs)) == [2**42 + 4] * 4


def test_a_float_parameter_is_the_default_float():
    @cubec.kernel(cube_dim=1)
    def fill(out: lang.MutBuffer[lang.f64], value: float):
        out[lang.absolute_pos()] = value

    out = np.full(2, np.nan)
    fill.launch(2, out, 0.1)
    assert out.tolist() == [0.1, 0.1]


def test_the_logarithm_of_a_power_of_two_is_exact():
    kernel = kernel_of("out[i] = int(math.log(1 << n * 2 + 13, 2))", item="f32")
    out = np.full(4, SENTINEL, np.float32)
    kernel.launch(2, np.zeros(4, np.int32), out)
    assert out.tolist() == [13, 15, 17, 19]


def test_the_device_is_asked_about_a_type_by_its_name_in_python():
    assert results(kernel_of("out[i] = device().supports_type(f64)")) == [1] * 4
    assert not cubec.properties("apple7").supports_type(lang.f64)
    assert results(kernel_of("out[i] = device().supports_type(Vec[f64, 2])")) == [1] * 4
    assert not cubec.properties("apple7").supports_type(lang.Vec[lang.f64, 2])


@pytest.mark.parametrize(
    "text",
    [
        "(n - 9) // 4",
        "(n + 9) % -4",
        "(i - 9) % 4",
        "~i",
        "(n - 2) >> 32 + n",
        "(n & 0) << 40",
        "(-1) ** (n + 63)",
        "int((n % 2 * 2 - 1) ** (n - 3) + 2 ** (3 - n))",
        "2.0 ** (n - 2)",
        "(n + 1) ** -1 if n < 2 else 0",
        "(n - 4.5) // 2 + (n - 4.5) % 2",
        "round(n + 0.5) + 10 * math.floor(0.5 - n) + int(-1.5 * n)",
        "(n, 1) < (2, n)",
        "(n, (1, 2)) == (2, (1, n))",
        "[n] >= [2, 0]",
        "(n, 1) in [(0, 0), (3, 1)]",
        "n in range(1, 10**9)",
        "n / 2 in range(5)",
        "n not in {1, 2}",
        "n and 7 or 9",
        "isinstance(n, int) + 2 * isinstance(n / 2, int) + pow(n, 2)",
        "sum(a * n for a in range(4) if a != 2)",
        "[f() for f in [lambda: n for n in (5, 6)]][0]",
        "any(n == a for a in (0, 3)) + 2 * all([n, n - 1])",
        "len(f'{\"a\"!r}') + n",
    ],
)
def test_expression_is_pythons(text):
    expected = [eval(text, {"n": n, "i": n, "math": __import__("math")}) for n in range(4)]
    assert results(kernel_of(f"out[i] = {text}")) == expected


PROGRAMS = {
    "slice": ("out[i] = x[1:].padded[i] + len(x[i:]) + x[:-1][-1]", [34, 43, 52, 21]),
    "slice from the end": ("out[i] = len(x[: i - 2]) + 10 * len(x[n - 6 :])", [42, 43, 40, 31]),
    "a subscript past 32 bits": ("out[i] = x.padded[i64(n) << 32 | 1] + x[np.int64(-1)]", [40, 30, 30, 30]),
    "any stops early": (
        "a = local(i32, 1)\na[0] = 0\ndef f(b):\n    a[0] += 1\n    return b >= n\n"
        "out[i] = 10 * any(f(b) for b in range(3)) + a[0]",
        [11, 12, 13, 3],
    ),
    "view": ("out[i] = x.view(u8)[4 * i] + len(x.view(Vec[i32, 2]))", [2, 12, 22, 32]),
    "padded": ("out.padded[i] = x.padded[i - 1]", [0, 0, 10, 20]),
    "shared": (
        "s = shared(i32, 2)\ns[unit_pos()] = n\nsync_cube()\nout[i] = s[1 - unit_pos()]",
        [1, 0, 3, 2],
    ),
    "local": ("a = local(i32, 2)\na[0], a[-1] = n, 5\na[0] += 1\nout[i] = sum(a)", [6, 7, 8, 9]),
    "constant": ("out[i] = constant(f32, np.arange(4) / 2)[i]", [0, 0.5, 1, 1.5]),
    "loop over memory": ("s = 0\nfor v in x[i:]:\n    s += v\nout[i] = s", [60, 60, 50, 30]),
    "lanes": ("v = Vec[i32, 2](1, 2) * 3\nif n:\n    v[1] += n\nout[i] = v[n % 2]", [3, 7, 3, 9]),
    "and guards its right": (
        """
        s = shared(Atomic[u32], 1)
        atomic_store(s[0], 0)
        sync_cube()
        i < 3 and atomic_add(s[0], 1) >= 0
        sync_cube()
        out[i] = atomic_load(s[0])
        """,
        [2, 2, 1, 1],
    ),
    "every arm assigns": (
        "if n > 2:\n    return\nelif n:\n    y = 1\nelse:\n    y = 2\nout[i] = y",
        [2, 1, 1, SENTINEL],
    ),
    "a sure trip assigns": ("for a in range(3):\n    y = a + n\nout[i] = y + a", [4, 5, 6, 7]),
    "assigned before break": ("while True:\n    y = n\n    break\nout[i] = y", [0, 1, 2, 3]),
    "a step of 128": ("s = 0\nfor a in range(u8(n), u8(200), 128):\n    s += 1\nout[i] = s", [2] * 4),
    "a list has two names": ("a = b = [1]\na += [n]\nout[i] = b[1]", [0, 1, 2, 3]),
    "a list of the loop's own": (
        "for a in range(2):\n    b = [a]\n    b.append(n)\n    out[i] = sum(b)",
        [1, 2, 3, 4],
    ),
    "a dead branch is not read": ("if device().hardware is None:\n    missing()\nout[i] = n", [0, 1, 2, 3]),
    "nested def": (
        "def f(a, b=2):\n    if a:\n        return a * b\n    return n - 1\nout[i] = f(n)",
        [-1, 2, 4, 6],
    ),
    "doubling a subscript": (
        "a = i - 0\nfor _ in unroll(range(40)):\n    a += a\nout[i] = x[a * 0 + i]",
        [0, 10, 20, 30],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    body, expected = PROGRAMS[name]
    assert results(kernel_of(body)) == expected


def test_widening_many_variables_restarts_once_for_each():
    starts, names = [], [f"a{number}" for number in range(12)]
    adds = "".join(f"    {name} += 0.5\n" for name in reversed(names))
    body = f"note(0)\n{' = '.join(names)} = 0\nfor _ in range(n):\n{adds}out[i] = {' + '.join(names)}"
    assert results(kernel_of(body, note=starts.append)) == [0, 6, 12, 18]
    assert len(starts) <= 13


def test_a_func_may_change_its_own_list_after_a_return():
    func = """
    @cubec.func
    def f(n):
        items = [1]
        if n == 0:
            return 0
        items.append(n)
        return sum(items)
    """
    assert results(kernel_of("out[i] = f(n)", func)) == [0, 2, 3, 4]


@pytest.mark.parametrize(
    ("guard", "expected"),
    [
        ("n > 0 and False", 2),
        ("x[i] > 0 and n and 0 and missing", 2),
        ("n < 3 < 2", 2),
        ("not (n > 0 or True)", 2),
        ("(n > 0 and False) or (x[i] > 0 and None)", 2),
        ("all(each for each in (n > 0, False))", 2),
        ("noted(n) and False", 12),
    ],
)
def test_a_compile_time_operand_guards_code_that_cannot_compile(guard, expected):
    body = f"""
        def noted(a):
            out[i] += 10
            return a
        out[i] = 0
        while {guard}:
            missing
        out[i] = 0
        if {guard}:
            missing
        out[i] += 2
    """
    assert results(kernel_of(body)) == [expected] * 4


def test_variables_that_widen_before_they_are_read_share_one_new_start():
    walks = []
    body = """
        note(1)
        out[i] = 0
        for _ in unroll(range(5)):
            a = 0
            if n % 2:
                a = 0.5
            out[i] += a
    """
    assert results(kernel_of(body, note=walks.append)) == [0, 2.5, 0, 2.5]
    assert len(walks) == 2


@pytest.mark.parametrize("device", ["cpu", "interp", "cuda"])
def test_strings_stay_text(device, capsys):
    text = '{} {0} { %s %n \\n " */ é 数\n;'
    kernel = kernel_of(f"if n == 3:\n    print({text!r}, n, sep='{{}}')\nassert n != 2, {text!r}")
    client = client_or_skip(device)
    with pytest.raises(cubec.KernelFault) as caught:
        kernel.launch(2, client.zeros(4, np.int32), client.zeros(4, np.float64))
        client.sync()
    assert text in str(caught.value)
    assert capsys.readouterr().out == text + "{}3\n"


def test_print_and_assert(capsys):
    kernel = kernel_of(
        "if n == 3:\n    print(f'{n=} {{}}', (n, 'a'), str([n]), sep='|')\nassert n != 2, 'not two'"
    )
    with pytest.raises(cubec.KernelFault, match="not two") as caught:
        results(kernel, "cpu")
    assert ":7:5: assertion failed" in str(caught.value)
    assert capsys.readouterr().out == "n=3 {}|(3, a)|[3]\n"


FORMED = """
@cubec.kernel(cube_dim=128)
def k(x: MutBuffer[f16], words: Buffer[u32], tiles: MutTensorMap[f16, 8, 16]):
    a, b, c = matrix(f16, 16, 16, "a"), matrix(f16, 16, 16, "b"), matrix(f32, 16, 16, "acc")
    halves, floats, bars, queue = shared(f16, 1024), shared(f32, 256), barriers(1), pipeline_new()
    matrix_fill(c, 1)
    matrix_load(b, x.at[0], 16, 1)
    matrix_cast(a, c)
    matrix_mma(c, a, b, c)
    matrix_store(c, floats.at[0], 16, 1)
    left, right = ldmatrix(halves.at[0], 4), ldmatrix(halves.at[0], 2, transposed=True)
    mma_scaled(left, right, mma(left, right, Vec[f32, 4](0)), ue8m0(x[0]), ue8m0(x[1]))
    stmatrix(halves.at[0], left)
    stmatrix(halves.at[0], right, transposed=True)
    barrier_init(bars.at[0], 128)
    barrier_wait(bars.at[0], barrier_arrive(bars.at[0]))
    barrier_arrive_expect(bars.at[0], 256)
    barrier_arrive_at(bars.at[0], 0)
    barrier_wait_parity(bars.at[0], 1)
    copy_async(queue, halves.view(u32).at[0], words.at[0])
    pipeline_commit(queue)
    pipeline_wait(queue, 0)
    pipeline_arrive(queue, bars.at[0])
    tma_load(halves.at[0], tiles.at[0, 0], bars.at[0])
    tma_multicast(halves.at[0], tiles.at[0, 0], bars.at[0], 1)
    tma_store(tiles.at[0, 0], halves.at[0])
    tma_commit(), tma_wait(0), fence_async(), sync_warpgroups(1)
    wgmma_fence()
    wgmma(local(f32, 4), left, wgmma_tile(halves.at[0], 16), True)
    wgmma_commit(), wgmma_wait(0), registers_lower(40), registers_raise(232)
"""


TILED = """
@tile.kernel
def k(x: MutTensor[f32, 2]):
    i, t = tile.arange(16), tile.load(x, (0, 0), (16, 16))
    tile.store(x, (0, 0), t @ t.T + t.cumsum(0))
    tile.atomic_add(x, (0, 0), t + t.sum(0)[:, None])
    tile.scatter(x, (i, i), t.min(0) + t.max(0))
    tile.scatter_add(x, (i, i), tile.gather(x, (i, i)) + t.prod(0))
"""


def test_every_op_is_reachable(monkeypatch):
    monkeypatch.setattr("cubec.lang.translator.tidying.tidy", lambda body: None)  # The results are not used.
    special = {name: ", ".join("n" * len(op.takes)) for name, op in OPS.items() if getattr(op, "formula", 0)}
    special |= {"fma": "f, f, f", "powi": "f, n", "dot": "v, v", "atomic_load": "a[0]"}
    special |= {"atomic_cas": "a[0], 1, 2", "plane_broadcast": "f, 0", "assume_uniform": "f"}
    patterns = {
        r"(unit|cube|absolute|plane)_(pos|dim|count).*|plane_elect|sync.*|fence": "",
        r"atomic.*": "a[0], 1",
        r"plane_shuffle.*": "f, 1",
        r"reduce.*|magnitude|normalize": "v",
        r"div|rem|m..imum|mul_hi|..._sat|hypot|atan2|copysign": "n, n",
        r".*": "n",
    }
    calls = "\n    ".join(
        f"{name}({special.get(name) or next(v for k, v in patterns.items() if re.fullmatch(k, name))})"
        for name in intrinsics.OPS
        if name not in PLAIN_INTRINSICS
    )
    source = f"""
@cubec.kernel(cube_dim=2)
def k(n: i32, f: f32, x: MutBuffer[f32], t: Tensor[f32, 2], a: MutBuffer[Atomic[u32]]):
    v = Vec[f32, 2](f, f) + f
    v[0] = v[1]
    {calls}
    n + n - n * n // n % n, -n, abs(n), min(n, n), max(n, n), f**f, rint(f), bitcast(f, u32)
    n & n | n ^ ~n << n >> n, n == n, n != n, n < n, n <= n, n > n, n >= n
    x[1:].view(u32)[0] = len(x) + t.shape[0] + t.strides[0]
    t[0, 1:][n]
    inline_ptx("exit;")
    print(x[n], n << n)
    assert n
    for _ in range(n):
        while f:
            if n:
                continue
            n = 1
            break
    match n:
        case 1:
            return
"""
    formed = define(FORMED)["k"].module(cubec.properties("sm_90"))
    text = f"{define(source)['k'].module()}{formed}{define(TILED, tile=tile)['k'].module()}"
    # Funcs are inlined and numbers are literals. Only passes report faults, make maps and share out cubes.
    never = ops.Call, ops.Const, ops.FaultBuffer, ops.FaultSite, ops.TensorMapOf, ops.RequestedCubes
    wanted = {name for name, op in OPS.items() if op not in never}
    assert wanted - set(re.findall(r"(?m)(?:^ +|= )(\w+)", text)) == set()


def test_editors_see_every_name():
    stub = ast.parse(Path(lang.__file__).with_suffix(".pyi").read_text())
    names = {getattr(node, "asname", None) for node in ast.walk(stub)}
    names |= {node.name for node in stub.body if isinstance(node, ast.FunctionDef)}
    (branches,) = [node for node in stub.body if isinstance(node, ast.If)]
    types = {node.target.id for node in branches.body}
    assert types == {target.id for node in branches.orelse for target in node.targets}
    assert (names | types) - {None} == set(lang.__all__)


def test_atomics_give_each_old_value_once():
    source = """
    @cubec.kernel(cube_dim=32)
    def k(counter: MutBuffer[Atomic[T]], old: MutBuffer[T]):
        old[absolute_pos()] = atomic_add(counter[0], 1)
    """
    counter, old = np.zeros(1, np.int32), np.full(128, SENTINEL, np.int32)
    define(source)["k"].launch(4, counter, old)
    assert (counter[0], sorted(old)) == (128, list(range(128)))


def test_an_inner_scopes_own_names_leave_the_kernels_alone():
    body = """
    def doubled(lane):
        pair = lane + lane
        return pair
    if n > 0:
        for lane in unroll(range(2)):
            pair = (10, 20)[lane]
        out[i] = (1, 2)[pair // 20]
    out[i] += sum([doubled(lane) for lane in (100, 200)])
    """
    assert results(kernel_of(body)) == [SENTINEL + 600, 602, 602, 602]
