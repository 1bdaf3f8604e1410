"""What Python computes while a kernel is compiled is what it would give now, or an error."""

import sys

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang.translator import translation
from tests.lang.running import SENTINEL, define, kernel_of, results
from tests.sampling import sampled

IMPORTS = """
import argparse, collections, dataclasses, datetime, decimal, enum, functools, io, itertools, logging, numbers
import os, pathlib, random, secrets, threading, time, typing, uuid
"""
OWN_MODULE = """
class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))
A = Gain()
"""
ONES = "A = torch.ones(2)"

# What is defined, an expression that gives 1, and what makes it give 2.
CHANGES = {
    "optimizer": (
        "A = torch.optim.SGD([torch.zeros(1)], lr=1)",
        "A.param_groups[0]['lr']",
        "A.param_groups[0]['lr'] = 2",
    ),
    "training": ("A = torch.nn.Dropout()", "2 - A.training", "A.eval()"),
    "parameter's data": (OWN_MODULE, "A.gain.item()", "A.gain.data *= 2"),
    "tensor through NumPy": (ONES, "float(A[1])", "A.numpy()[1] = 2"),
    "tensor's method": (ONES, "A.max().item()", "A.data[1] = 2"),
    "tensor's operator": (ONES, "float((A * A).sum() ** 0) + float(A[0] > 1)", "A.data[0] = 2"),
    "tensor as a table": (ONES, "constant(f32, A)[1]", "A.data[1] = 2"),
    "tensor's items": (ONES, "[float(a) for a in A][1]", "A.data[1] = 2"),
    "large tensor": ("A = torch.ones(1 << 15)", "constant(f32, A[::4096])[1]", "A.data[4096] = 2"),
    "gradient": (ONES + "\nA.grad = A * 1", "float(A.grad[1])", "A.grad.data[1] = 2"),
    "default dtype": (
        "A = None",
        "1 + (torch.get_default_dtype() == torch.float64)",
        "torch.set_default_dtype(torch.float64)",
    ),
    "environment": ("A = os.environ", "int(A['KNOB'])", "A['KNOB'] = '2'"),
    "getenv": ("A = os", "int(A.getenv('KNOB'))", "os.environ['KNOB'] = '2'"),
    "in the environment": ("A = os.environ", "1 + ('UNSET_KNOB' in A)", "A['UNSET_KNOB'] = ''"),
    "file": ("A = file", "int(A.read_text())", "file.write_text('2')"),
    "NumPy's file": ("A = str(file)", "float(np.loadtxt(A))", "file.write_text('2')"),
    "library's variable": ("A = logging", "A.knob", "logging.knob = 2"),
    "logger": ("A = logging.Logger('a', 1)", "A.getEffectiveLevel()", "A.setLevel(2)"),
    "stream": ("A = io.StringIO('1')", "int(A.getvalue())", "A.write('2')"),
    "polynomial": ("A = np.poly1d([1.0])", "float(A(3))", "A.coeffs[0] = 2"),
    "namespace": ("A = argparse.Namespace(a=1)", "A.a", "A.a = 2"),
    "dataclass": ("@dataclasses.dataclass\nclass C:\n    a: int\nA = C(1)", "A.a", "A.a = 2"),
    "order": ("A = collections.OrderedDict({1: 0, 2: 0})", "list(A)[0]", "A.move_to_end(1)"),
    "view of a dict": ("B = {0: 1}\nA = B.values()", "sum(A)", "B[0] = 2"),
    "bound method": ("B = {0: 1}\nA = B.get", "A(0)", "B[0] = 2"),
    "memoryview": ("B = bytearray([1])\nA = memoryview(B)", "A[0]", "B[0] = 2"),
    "objects in an array": ("A = np.array([{0: 1}])", "A[0][0]", "A[0][0] = 2"),
    "record": ("B = np.ones(1, 'i4,i4')\nA = B[0]", "int(A[0])", "B[0] = 2, 2"),
    "dict's subclass": ("class C(dict): pass\nA = C()\nA.a = 1", "A.a", "A.a = 2"),
    "named tuple's method": (
        "B = 1\nclass C(typing.NamedTuple):\n    def get(self): return B\nA = C()",
        "A.get()",
        "B = 2",
    ),
    "func's attribute": ("@cubec.func\ndef A(): pass\nA.a = 1", "A.a", "A.a = 2"),
    "device's array": (
        "B = np.ones(1)\nA = cubec.client('cpu').from_dlpack(B)",
        "float(A.numpy()[0])",
        "B[0] = 2",
    ),
    "thread's variable": ("A = threading.local()\nA.a = 1", "A.a", "A.a = 2"),
    "private slot": (
        "class C:\n    __slots__ = ('__a',)\n    def get(self): return self.__a\nA = C()\nA._C__a = 1",
        "A.get()",
        "A._C__a = 2",
    ),
    "metaclass": ("class M(type):\n    a = 1\nclass A(metaclass=M): pass", "A.a", "M.a = 2"),
    "new attribute": ("def A(): pass", "getattr(A, 'a', 1)", "A.a = 2"),
    "masked array": ("A = np.ma.array([1.0], fill_value=1)", "float(A.fill_value)", "A.fill_value = 2"),
    "cleared cache": ("B = [1]\nA = functools.cache(lambda: B[0])\nA()\nB[0] = 2", "A()", "A.cache_clear()"),
    "computed name": ("B = 1\nA = lambda name: globals()[name]", "A('B')", "B = 2"),
}
WAYS = {
    "directly": ("", "{}"),
    "helper": ("def f(): return {}", "f()"),
    "helper of a value": ("def f(n): return n * 0 + ({})", "f(n)"),
    "helper's argument": ("def f(A): return {}", "f(A)"),
    "func's argument": ("@cubec.func\ndef f(A):\n    return {}", "f(A)"),
    "from a tuple": ("@cubec.func\ndef f(*given):\n    (A,) = given\n    return {}", "f(A)"),
}


@pytest.fixture
def names_of(monkeypatch, tmp_path):
    monkeypatch.setenv("KNOB", "1")
    monkeypatch.setenv("UNSET_KNOB", "")
    monkeypatch.delenv("UNSET_KNOB")
    monkeypatch.setattr("logging.knob", 1, raising=False)
    (file := tmp_path / "knob").write_text("1")

    def names(source):
        given = {"torch": pytest.importorskip("torch")} if "torch" in source else {}
        return define(IMPORTS + source, file=file, **given)

    yield names
    if torch := sys.modules.get("torch"):
        torch.set_default_dtype(torch.float32)


def kernel_text(expression, before=""):
    return f"""{before}
@cubec.kernel(cube_dim=2)
def k(x: Buffer[i32], out: MutBuffer[f64]):
    n = i32(absolute_pos())
    out[n] = {expression}
"""


@sampled(one_in=4)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CHANGES)
def test_a_change(names_of, name, way):
    (before, expression, change), (helper, use) = CHANGES[name], WAYS[way]
    names = names_of(kernel_text(use.format(expression), f"{before}\n{helper.format(expression)}"))
    loaded = names["k"].load(np.zeros(1, "i4"), np.zeros(1), client=cubec.client("interp"))
    assert results(names["k"]) == [1] * 4
    assert names["k"].load(np.zeros(1, "i4"), np.zeros(1), client=cubec.client("interp")) is loaded
    exec(change, names)
    assert results(names["k"]) == [2] * 4


@pytest.mark.parametrize("name", ["optimizer", "training", "parameter's data", "tensor as a table", "file"])
def test_a_change_to_a_comptime_argument(names_of, name):
    before, expression, change = CHANGES[name]
    names = names_of(f"""{before}
@cubec.kernel(cube_dim=1)
def k(out: MutBuffer[f32], A: Comptime[object]):
    out[absolute_pos()] = {expression}
""")
    for expected in (1, 2):
        for _ in range(3):
            names["k"].launch(2, out := np.full(3, SENTINEL, np.float32), names["A"])
            assert out.tolist() == [expected, expected, SENTINEL]
        exec(change, names)


@sampled(one_in=3)
@pytest.mark.parametrize("name", ["training", "parameter's data", "getenv"])
@pytest.mark.parametrize("decorator", ["", "@cubec.func"])
def test_a_change_to_a_function_that_the_library_calls(names_of, name, decorator):
    before, expression, change = CHANGES[name]
    names = names_of(f"{before}\n{decorator}\ndef f(a):\n    return a * ({expression})")
    ones = np.ones((2, 2), np.float32)
    for expected in (1, 2):
        for _ in range(2):
            assert (kernels.map(names["f"], ones) == expected).all()
            assert (kernels.matmul(ones, ones, activation=names["f"]) == 2 * expected).all()
        exec(change, names)


CONFIG = """
class Kind(enum.Enum):
    A = 1
@dataclasses.dataclass(frozen=True)
class C:
    kind: Kind = Kind.A
    sizes: tuple = (1,)
"""
CHEAP = [
    ("", "np.sqrt(1.0) * math.cos(0) * int(np.pi / 3) * int(np.finfo(np.float32).max > 1)"),
    ("def f(a): return functools.reduce(max, itertools.chain([1], np.ones(2))) + 0 * a", "f(n)"),
    (CONFIG + "def f(c, a): return c.kind.value * c.sizes[0] + 0 * a\nA = C()", "f(A, n)"),
    ("def f(a): return int(np.random.default_rng(0).random() < 1) + 0 * a", "f(n)"),
    ("def f(a): return int(random.Random(0).random() < 1) + 0 * a", "f(n)"),
    ("@functools.cache\ndef f(a): return a", "f(1)"),
    ("A = {}\ndef f(a): return A.setdefault(0, 1) + 0 * a", "f(n)"),
    ("A = torch.nn.Dropout(1.0)\ndef f(a): return A.p + 0 * a", "f(n)"),
    ("A = torch.nn.Dropout(1.0)\n@cubec.func\ndef f(layer, a):\n    return layer.p + 0 * a", "f(A, n)"),
    ("", "int(torch.finfo(torch.float16).max > 1)"),
    ("A = torch.nn.Linear(1, 1).double()\nA.bias.data[0] = 1", "constant(f64, A.bias)[0]"),
    *(
        CHANGES[name][:2]
        for name in ("tensor as a table", "optimizer", "parameter's data", "getenv", "file", "computed name")
    ),
]


@pytest.mark.parametrize(("before", "expression"), CHEAP)
def test_a_launch_does_not_translate_again(names_of, monkeypatch, before, expression):
    kernel = names_of(kernel_text(expression, before))["k"]
    assert results(kernel) == [1] * 4
    monkeypatch.setattr(translation, "_build", None)
    assert results(kernel) == [1] * 4


@pytest.mark.parametrize("way", ["directly", "helper of a value"])
def test_a_training_step_is_no_change_to_the_rate(names_of, monkeypatch, way):
    (before, expression, _), (helper, use) = CHANGES["optimizer"], WAYS[way]
    names = names_of(kernel_text(use.format(expression), f"{before}\n{helper.format(expression)}"))
    assert results(names["k"]) == [1] * 4
    names["A"].param_groups[0]["params"][0].add_(1)
    monkeypatch.setattr(translation, "_build", None)
    assert results(names["k"]) == [1] * 4


def test_a_value_that_comes_back_is_not_compiled_again(names_of):
    names, loaded = names_of(kernel_text("A.training", "A = torch.nn.Dropout()")), []
    for step in range(5):
        names["A"].train(step % 2 == 1)
        assert results(names["k"]) == [step % 2] * 4
        loaded.append(names["k"].load(np.zeros(1, "i4"), np.zeros(1), client=cubec.client("interp")))
    assert loaded[3:] == loaded[1:3]


RANDOM, CLOCK, ITERATOR, DIFFERS = (
    "draws random",
    "reads the clock",
    "advances an iterator",
    "is different each",
)
COUNTER = "B = 0\ndef A():\n    global B\n    B += 1\n    return B"
IMPURE = [
    *(
        ("", f"{call} < 2", RANDOM)
        for call in (
            *("random.random()", "random.gauss(0, 1)", "random.Random().random()", "np.random.rand()"),
            *("np.random.default_rng().random()", "random.SystemRandom().random()", "secrets.randbits(1)"),
            *(
                "uuid.uuid4().version",
                "os.urandom(1)[0]",
                "torch.rand(1).item()",
                "torch.ones(1).normal_().item()",
            ),
            *("torch.nn.Linear(1, 1).bias.item()", "torch.manual_seed(0).initial_seed()"),
        )
    ),
    ("A = np.random.default_rng(0)", "A.random() < 2", RANDOM),
    ("A = np.random.RandomState(0).rand", "A() < 2", RANDOM),
    ("A = [random.Random(0)]", "A[0].random() < 2", RANDOM),
    ("A = torch.Generator()", "torch.rand(1, generator=A).item() < 2", RANDOM),
    ("", "np.random.RandomState(B).rand()", f"{RANDOM}|{DIFFERS}"),
    *(
        ("", f"{call} > 0", CLOCK)
        for call in (
            "time.time()",
            "time.perf_counter_ns()",
            "datetime.datetime.now().year",
            "datetime.date.today().day",
        )
    ),
    ("from time import monotonic as A", "A() > 0", CLOCK),
    ("A = itertools.count()", "next(A) < 9", ITERATOR),
    ("A = iter([1, 1, 1])", "next(A)", ITERATOR),
    ("A = (1 for _ in range(9))", "next(A)", ITERATOR),
    ("A = map(abs, [1, 1])", "sum(A)", ITERATOR),
    ("A = itertools.cycle([1, 2]).__next__", "A()", ITERATOR),
    (COUNTER, "A()", DIFFERS),
    ("A = [1, 2, 3]", "A.pop()", DIFFERS),
    ("A = io.StringIO('123')", "int(A.read(1))", DIFFERS),
]


@pytest.mark.parametrize("way", ["directly", "helper", "helper of a value"])
@pytest.mark.parametrize(("before", "expression", "cause"), IMPURE)
def test_an_impure_call_is_refused(names_of, before, expression, cause, way):
    helper, use = WAYS[way]
    names = names_of(kernel_text(use.format(expression), f"B = None\n{before}\n{helper.format(expression)}"))
    with pytest.raises(cubec.CompileError, match=cause) as caught:
        names["k"].module()
    assert "argument" in str(caught.value)
    assert "out[n] = " in str(caught.value)


@pytest.mark.parametrize("call", ["random.random()", "np.random.rand()", "time.time()"])
def test_an_impure_function_is_refused_by_the_library(names_of, call):
    function, ones = names_of(f"f = lambda a: a + {call}")["f"], np.ones((2, 2), np.float32)
    with pytest.raises(cubec.CompileError, match="only once"):
        kernels.map(function, ones)
    with pytest.raises(cubec.CompileError, match="only once"):
        kernels.matmul(ones, ones, activation=function)


@pytest.mark.parametrize(
    "table",
    [
        "np.random.default_rng(3).random(4)",
        "np.random.RandomState(3).rand(4)",
        "np.random.Generator(np.random.PCG64(3)).random(4)",
        "random.Random(3).sample(range(99), 4)",
        "torch.rand(4, generator=torch.Generator().manual_seed(3)).tolist()",
    ],
)
@pytest.mark.parametrize("use", ["{}", "f()"])
def test_a_table_from_a_seeded_generator(names_of, table, use):
    names = names_of(kernel_text(f"constant(f64, {use.format(table)})[n]", f"def f(): return {table}"))
    assert results(names["k"]) == results(names["k"]) == list(names["f"]())


def test_a_cached_helper_under_run_time_control():
    helper = "import functools\nf = functools.cache(lambda a: a + 1)"
    assert results(kernel_of("out[i] = 0\nif n:\n    out[i] = f(1)", helper)) == [0, 2, 2, 2]


def test_numpys_clock_is_refused():
    with pytest.raises(cubec.CompileError, match=CLOCK):
        kernel_of("out[i] = np.datetime64('now').astype('i8')").module()


def test_a_helper_may_log_and_another_thread_may_draw_once(names_of):
    helper = """
thread = threading.Thread(target=np.random.rand)
def f(a):
    logging.Logger("a").error("This reads the clock.")
    if not thread.ident:
        thread.start()
        thread.join()
    return a
"""
    names = names_of(kernel_text("f(n)", helper))
    assert results(names["k"]) == [0, 1, 2, 3]


CLOSURE = """
@cubec.func
def make():
    items = []
    return lambda: items.append(1)
"""


@pytest.mark.parametrize(
    ("before", "body"),
    [
        (CLOSURE, "push = make()\nif n:\n    push()"),
        ("", "rng = np.random.default_rng(0)\nfor _ in range(n):\n    out[i] += rng.random()"),
        ("", "items = [iter((1, 2))]\nfor _ in range(n):\n    out[i] += next(items[0])"),
        ("A = iter(range(9))", "if n:\n    next(A)"),
        ("import logging\nA = logging.Logger('a')", "if n:\n    A.level = 3"),
        ("A = []\npush = A.append", "if n:\n    push(1)"),
    ],
)
def test_a_change_under_run_time_control(before, body):
    with pytest.raises(cubec.CompileError, match=f"cannot change in this way under|{ITERATOR}"):
        kernel_of(body, before).module()


MATCH = """
def kind(a):
    match a:
        case bool(): return 1
        case int(): return 2
        case float(): return 3
@functools.singledispatch
def dispatch(a): return 0
dispatch.register(int, lambda a: 1)
"""
ANYWHERE = [
    *("isinstance(a, int)", "isinstance(a, float)", "isinstance(a, bool)", "isinstance(a, numbers.Integral)"),
    *(
        "isinstance(a, (float, np.floating, np.integer, int))",
        "a.__class__ is int",
        "a is None",
        "callable(a)",
    ),
    *("kind(a)", "dispatch(a)", "np.isscalar(a)", "hasattr(a, 'shape')", "isinstance(a, type)"),
    "type([a]) is list",
]
IN_KERNELS = [
    *("type(a) is int", "type(a) == float", "type(a) in (int, float)", "type(a)(2.5)", "type(a)(a * 2.5)"),
    *(
        "type(a).__name__ == 'bool'",
        "hasattr(a, '__len__')",
        "hasattr(a, 'is_integer') + isinstance(a, int) > 0",
    ),
    *("getattr(a, 'value', 7)", "isinstance(a, collections.abc.Iterable)", "int in list(map(type, [a]))"),
    *("{int: 1, float: 2, bool: 3}[type(a)]", "isinstance(str(a), str)"),
]
ARGUMENTS = "n", "n / 2", "n > 1"


def asked(names_of, question, decorator):
    source = f"{MATCH}\n{decorator}\ndef f(a):\n    return {question}\ndef python(a):\n    return {question}"
    total = " + ".join("{0}" + f"({each}) * {100**place}" for place, each in enumerate(ARGUMENTS))
    names = names_of(kernel_text(total.format("f"), source))
    return results(names["k"]), [eval(total.format("python"), names, {"n": n}) for n in range(4)]


@pytest.mark.parametrize(
    ("question", "decorator"),
    [*((each, "@cubec.func") for each in ANYWHERE + IN_KERNELS), *((each, "") for each in ANYWHERE)],
)
def test_a_run_time_value_answers_as_pythons_number(names_of, question, decorator):
    got, expected = asked(names_of, question, decorator)
    assert got == expected


NOWHERE = [
    *(
        "str(a) == '1'",
        "repr(a) == '1'",
        "'%s' % a == '1'",
        "len(str(a))",
        "str([a]) == '[1]'",
        "hash(a)",
        "id(a) > 0",
    ),
    *("{1: 2}.get(a, 0)", "{'1': 2}.get(str(a), 0)", "f'{a}' in ('1', '2')", "a is True"),
]
NOT_IN_HELPERS = [
    *("type(a) is int", "type(a + 1) == float", "all(type(b) is int for b in [a])", "hasattr(a, '__len__')"),
    "isinstance(a, collections.abc.Iterable)",
]


@pytest.mark.parametrize(
    ("question", "decorator"),
    [
        *(
            (each, "@cubec.func")
            for each in [*NOWHERE, "isinstance(a, np.floating)", "type(Vec[f32, 2](a, a))"]
        ),
        *((each, "") for each in NOWHERE + NOT_IN_HELPERS),
    ],
)
def test_a_question_that_has_no_answer_is_refused(names_of, question, decorator):
    with pytest.raises(cubec.CompileError):
        asked(names_of, question, decorator)


def test_a_helper_may_ask_for_a_class_on_a_path_that_it_does_not_take():
    helper = "def f(a, b):\n    if type(b) is not int:\n        raise TypeError(type(a))\n    return a + b"
    tracer = sys.gettrace()
    assert results(kernel_of("out[i] = f(n, 1)", helper)) == [1, 2, 3, 4]
    assert sys.gettrace() is tracer
