"""Each body runs as a kernel and as plain Python on NumPy arrays, and the two must agree."""

import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
import cubec.kernels
from tests.lang.running import SENTINEL, client_or_skip, define, kernel_of, results
from tests.sampling import sampled
from tests.standin import standin_client

BEFORE = """
import copy, dataclasses, functools, itertools
from typing import NamedTuple

class Point(NamedTuple):
    x: i32
    y: i32

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __rmul__(self, k):
        return Point(k * self.x, k * self.y)

    def __lt__(self, other):
        return self.y < other.y

    @property
    def larger(self):
        return self.x if self.x > self.y else self.y

@dataclasses.dataclass
class Box:
    low: i32
    high: i32

    def grow(self, v):
        if v < self.low:
            self.low = v
        elif v > self.high:
            self.high = v

    def __mul__(self, k):
        return Box(min(self.low * k, self.high * k), max(self.low * k, self.high * k))

@dataclasses.dataclass(frozen=True, slots=True)
class Hit:
    t: f32
    at: Point

class Lcg:
    def __init__(self, seed):
        self.__state = seed if seed > 0 else 7

    def __call__(self):
        self.__state = (self.__state * 75 + 74) % 65537
        return self.__state

class Base:
    @cubec.func
    def apply(self, v):
        return v + 1

class Child(Base):
    __scale = 3

    @cubec.func
    def apply(self, v):
        return self.__scale * sum(super(Child, self).apply(k) for k in (v,)) + super().apply(v)

def distance(p, q):
    return np.sqrt(np.sum((p - q) ** 2))

def spread(p):
    return p.max() - p.min()

def doubled(p):
    return np.add(p, p)[0]

def collatz(v):
    steps = 0
    while v > 1:
        v = v // 2 if v % 2 == 0 else 3 * v + 1
        steps += 1
    return steps

@cubec.func
def record(box, v):
    if v == 0:
        box.low = -1
        return False
    for k in range(v):
        if k == 2:
            box.high = 100
            return True
        box.high += 1
    box.low = -2
    return True

@cubec.func
def nearest(v):
    while True:
        if v > 2:
            return Hit(1.5, Point(v, 1))
        if v == 1:
            return Hit(v, Point(0, v))
        v += 2

RELU, HALF = (lambda v: max(v, 0)), cubec.func(lambda v: v // 2 if v > 1 else -1)
STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))
BOXES = [Box(1, 2), Box(3, 5), Box(8, 13), Box(21, 34)]
GRID = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
WIDE = [[r * c for c in range(20)] for r in range(4)]
ITEM = np.dtype([("id", "i4"), ("mass", "f4"), ("pos", "i4", 2)])
"""
FILLED = (
    "t = local(i32, (3, 4))\nfor r in range(3):\n    for c in range(4):\n        t[r, c] = 10 * r + c + n\n"
)
PAIR = "a, b = local(i32, 4), local(i32, 4)\na[:] = n\nb[:] = 1, 2, 3, 4\n"

BODIES = {
    "axes": FILLED + "out[i] = t[n % 3, n] + t[n % 3][-1] + t.size + t.ndim + len(t) + t.shape[1]",
    "row slice": FILLED + "s = t[1, n:]\nout[i] = 100 * len(s) + s[0] + s[-1]",
    "column": FILLED + "out[i] = sum(t[:, n]) + t.T[n, 2] + t[..., 1][2]",
    "steps": FILLED + "out[i] = t[::-1, 1::2][n % 3, n % 2] + sum(x[n::2]) + sum(x[:: n + 1]) + x[n::-1][0]",
    "reshape": FILLED
    + "out[i] = t.ravel()[n + 5] + t.reshape(-1, 2)[n, 1] + x.reshape(2, 2)[n // 2, 1] + t[2].ravel()[n]",
    "copy a row": FILLED
    + "t[0] = t[n % 3]\nt[1, :2] = x[2:]\nt[2].fill(5)\nout[i] = sum(v for row in t for v in row)",
    "unpack a row": "a, b = x.reshape(-1, 2)[n % 2]\nout[i] = a - b + n",
    "swap": PAIR
    + """
for _ in range(n):
    for k in range(4):
        b[k] = a[k] + a[k - 1 & 3] + k
    a, b = b, a
out[i] = a[n] + len(b)""",
    "choose": PAIR + "out[i] = (a if n > 1 else b)[1] + (a, b, a[1:], b[2:])[n][1] + (x if n else b)[3]",
    "swap rows": FILLED
    + "p, q = t[0], t[1]\nfor _ in range(n):\n    q[0] += p[1]\n    p, q = q, p\nout[i] = p[0]",
    "shrink": "s = x\nwhile len(s) > n + 1:\n    s = s[1:]\nout[i] = s[0]",
    "allocated in a branch": """
if n > 1:
    a = local(i32, 2)
else:
    a = local(i32, 3)
a[0] = n
out[i] = a[0] + len(a)""",
    "enumerate": "out[i] = 0\nfor j, v in enumerate(x[n:], 1):\n    out[i] += (j - 2) * v",
    "zip": "out[i] = 0\nfor a, b, c in zip(x, range(n, -5, -2), (3, 5, 7)):\n    out[i] += a * b + c",
    "reversed": """
v = 0
for j in reversed(range(n)):
    v = v * 10 + j + 1
for a in reversed(x[:n]):
    v = v * 2 + a
out[i] = v""",
    "run-time steps": "out[i] = sum(j * k for j, k in enumerate(reversed(range(5, n * 7 - 9, n * 2 - 3))))",
    "break": PAIR
    + """
for j, v in enumerate(b):
    if v > n:
        break
for k in reversed(range(5)):
    a[0] = k
    if k == n:
        break
out[i] = a[0]""",
    "reductions": """
out[i] = max(x[n:]) + min((v - n for v in x[:n]), default=-7) + math.prod(k + 1 for k in range(n))""",
    "filter": """
out[i] = sum(1 for k in range(4) if x[k] > 5 * n) + sum([k * m for k in range(n) for m in range(k)], 2)""",
    "search": """
out[i] = any(x[k] == 20 for k in range(n + 1)) + 2 * all(x[n:]) + 4 * (2 in range(n)) + len(range(1, n))""",
    "tuples": """
dx, dy = STEPS[n]
out[i] = 10 * dx + dy + (1.5, 2, n, 4)[n] + b'abcd'[n] + range(3, 99, 4)[n]""",
    "tables": """
out[i] = GRID[n % 2, 1, n] + GRID[1][n % 3][2] + sum(GRID[0, :, n]) + WIDE[n][n + 9] + BOXES[n].high""",
    "accumulators": """
acc = [0] * 3
for k in range(n):
    for j in range(3):
        acc[j] += x[k] * j + 0.5
out[i] = sum(acc) + acc[n % 3]""",
    "nested lists": """
acc = [[0] * 2 for _ in range(2)]
for k in range(n + 2):
    acc[k % 2][n % 2] += k
out[i] = acc[0][0] + 9 * acc[1][1] + 5 * acc[0][1]""",
    "rebuilt list": """
acc = [0, 1]
for k in range(n):
    acc = [a + k for a in acc[::-1]]
    acc[0] *= 2
out[i] = acc[0] - 3 * acc[1]""",
    "swapped lists": """
p, q = [1, 2], [0, 0]
for k in range(n):
    q[0], q[1] = p[0] + p[1], p[1] + k
    p, q = q, p
out[i] = p[0] * 10 + q[1]""",
    "alias of a list": """
a = [0, 0]
b = a
if n > 1:
    a[1] = n
d = {'s': 1}
while d['s'] < n:
    d['s'] *= 2
out[i] = b[1] + d['s']""",
    "operators": """
p = Point(0, 0)
for k in range(n):
    p = p + k * Point(1, n)
out[i] = p.larger + (p < Point(9, 1)) + (n * p)._replace(x=1).y""",
    "methods": """
box = Box(12, 13)
for v in x[n:]:
    box.grow(v)
box = box * (n - 1)
out[i] = box.low * 100 + box.high + (box == Box(0, 0))""",
    "early returns": """
box = Box(0, 0)
found = record(box, n)
out[i] = found + 10 * box.low + 100 * box.high""",
    "returned struct": "hit = nearest(n)\nout[i] = hit.t + hit.at.x + 10 * hit.at.y",
    "best so far": """
best = Box(99, 0)
for k in range(n):
    box = Box(abs(k - 1), k)
    if box.low < best.low:
        best = box
best.high += 1
out[i] = best.low + 10 * best.high""",
    "generator state": """
rng, v = Lcg(n), 0
for _ in range(n):
    v += rng() if v % 2 else rng() + rng()
out[i] = v + rng()""",
    "super": "out[i] = Child().apply(n)",
    "ordinary": """
out[i] = collatz(n + 5) + (1, 2, 3)[collatz(4)] + RELU(n - 2) + HALF(n) + functools.partial(collatz, n)()""",
    "complex": """
z = 0
for _ in range(n):
    z = z * z + (0.5 + 1j)
out[i] = z.real + (1, 1j, 2, 2j)[n].imag""",
    "jumps in a loop over Python's items": """
total = 0
for dx in (-1, 0, 1):
    for f, dy in [(abs, -1), (float, 0), (RELU, 1)]:
        if dx == dy == 0 or n + dx < 1:
            continue
        if n + dy > 3:
            break
        total = total * 2 + f(dy) + dx
    else:
        total += 100
out[i] = total""",
    "a counter after its loop": """
for k in range(20):
    if k * n > 4:
        break
if n > 1:
    y = 100
out[i] = k + (y if n > 1 else 0)""",
    "named expressions": """
k = v = 0
while k < n and (v := x[k]) < 15:
    k += 1
out[i] = v + k + (0 if n < 2 or (w := n * 100) > 250 else w)""",
    "None on some paths": """
def first_above(limit):
    for k, v in enumerate(x):
        if v > limit:
            return Point(k, v)
def height(p, otherwise=-1):
    return otherwise if p is None else p.y
best = None
for k in range(n):
    if best is None or x[k] > best.high:
        best = Box(k, x[k])
if best:
    best.low += 1
p = first_above(n * 12)
out[i] = height(p) + 100 * (p or Point(9, 9)).x + 1000 * isinstance(p, Point)
out[i] += best.low / 4 if best else 0""",
    "least and greatest": """
best = (math.inf, -1)
for k in range(4):
    best = min(best, (abs(x[k] - 7.0 * n), k))
a = max(range(4), key=lambda k: (k + n) % 3) + 10 * min(Point(1, n), Point(2, 1)).x
b = min((x[k] % 20, -k) for k in range(n + 1))[1] + 10 * max(range(n), key=lambda k: k % 2, default=7)
out[i] = best[1] + 10 * a + 1000 * b""",
    "floats stored as integers": """
a = local(i32, 3)
a[:] = 2.9, n * -1.5, x[n] / 4
a[0] += n * 0.6
out[i] = a[0] + 10 * a[1] + 100 * a[2]""",
    "sorted": """
window = []
for k in range(4):
    window.append((x[k] * (n + 1)) % 7)
places = [k for k, _ in sorted(enumerate(window), key=lambda pair: pair[1] // 2, reverse=True)]
out[i] = sorted(window)[2] + sum(k * 10 ** (place + 1) for place, k in enumerate(places))""",
    "reductions of arrays": """
t = x.reshape(2, 2)
a = x[n:].sum() + t[n % 2].mean() + np.max(t.T) + x[n:].min() + t[1].prod() + t[n % 2] @ t[1]
b = t.T[:, ::-1].argmax() + 4 * np.argmin(x[::-1][n:]) + 16 * x[: n + 1].any() + 32 * x[n:].all()
out[i] = a + 10000 * (b + 64 * (n * 20 in x)) + round(np.linalg.norm(x[n:]))""",
    "arithmetic on arrays": """
t = x.reshape(2, 2)
d = t[n % 2] - t[1] * n
a = np.sum((x[n:] - n) ** 2) + d @ d + np.abs(15 - x).min() + (x > n * 10).sum() + np.argmin(abs(-x + 9 * n))
b = (t - t[n % 2]).T[0].sum() + np.where(x == 10 * n, x, 1).sum() + np.sqrt(x * x)[n] + sum(v for v in x // 3)
out[i] = a + 10000 * b""",
    "statistics of arrays": """
a = round(x[n:].var() + np.std(x - n)) + np.count_nonzero(~(x > 10 * n))
out[i] = a + 1000 * ((x / 4).astype(np.int32) * GRID[0, 1])[n]""",
    "arrays in plain functions": "out[i] = distance(x, x - n) + spread(x[n:]) + doubled(x) * np.ndim(x)",
    "arrays updated whole": FILLED
    + """
t[0] += x
t[1] = t[0] * 2 - t[2]
t[2, 1:] *= n
t[:, 0] = t[:, 0] / 3
u = t
u -= x & 4
t[:] = np.maximum(t, 3) + 1
out[i] = (t * x).sum() + t[1, 0]""",
    "products of ranges": """
total = 0
for a, b in itertools.product(range(n), (5, 7)):
    total = total * 2 + a * b
for a, b in np.ndindex(2, n):
    total = total * 2 + a - b
out[i] = total + sum(k * v for k, v in enumerate(x.reshape(2, -1).T.flat))""",
    "records": """
r = local(ITEM, 2)
r[0] = n, 1.5, (2, 3)
r[1] = r[0]
p = r[n % 2]
if n > 1:
    p['id'] += 5
    p['pos'][1] = n
r[0]['mass'] *= 2
out[i] = r['id'][1] + r[0]['mass'] + r[0]['pos'][1]""",
}


def in_python(body):
    head = "def f(x, out, i):\n    n = i\n"
    plain = {
        "cubec": SimpleNamespace(func=lambda function: function),
        "local": lambda item, shape: np.zeros(shape, item if isinstance(item, np.dtype) else np.int64),
    }
    out = np.full(4, SENTINEL, np.float64)
    function = define(BEFORE + head + textwrap.indent(body, "    "), **plain)["f"]
    for unit in range(4):
        function(np.arange(0, 40, 10), out, unit)
    return out.tolist()


@sampled(one_in=lambda name, device: 1 if device == "interp" else 4)
@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
@pytest.mark.parametrize("name", BODIES)
def test_agrees_with_python(name, device):
    client_or_skip(device)
    assert results(kernel_of(BODIES[name], BEFORE), device) == in_python(BODIES[name])


@sampled(one_in=5)
@pytest.mark.parametrize("name", BODIES)
def test_agrees_with_python_in_msl(name):
    client, out = standin_client(), np.full(4, SENTINEL, np.float32)
    x, out = client.array(np.arange(0, 40, 10, dtype=np.int32)), client.array(out)
    kernel_of(BODIES[name], BEFORE, item="f32").launch(2, x, out, client=client)
    assert out.numpy().tolist() == pytest.approx(in_python(BODIES[name]))


# The body, the cause, and what following the hint gives.
REFUSED = [
    (
        "a = Box(0, 0)\nb = Box(1, 1)\nif n:\n    b = a\nb.low = 5\nout[i] = a.low",
        "another name is the same object",
        ("b = a", "b = copy.deepcopy(a)"),
    ),
    (
        "a, b = Box(0, 0), Box(1, 1)\nfor k in range(n):\n    a.low += 1\n    if k == 1:\n"
        "        b = a\nout[i] = b.low",
        "another name is the same object",
        ("b = a", "b = copy.deepcopy(a)"),
    ),
    ("h = [None]\nif n:\n    h[0] = Box(n, n)\nout[i] = h[0].low", "in place of None", ("None", "Box(0, 0)")),
    ("out[i] = min(Box(n, 1), Box(2, 2)).low", "not supported", (")).low", "), key=lambda b: b.low).low")),
    ("a = x.copy()\nout[i] = a[1]", r"b\[:\] = a", ("x.copy()", "local(i32, 4)\na[:] = x")),
    ("out[i] = x.reshape(2, 2).sum(axis=1)[0]", "reduce a view", (".sum(axis=1)[0]", "[0].sum()")),
    ("out[i] = [0, 1].index(n % 2)", "with if or a loop", ("[0, 1].index(n % 2)", "1 if n % 2 else 0")),
    ("p = Point(n, n)\np.x = 1\nout[i] = p.x", "_replace", ("p.x = 1", "p = p._replace(x=1)")),
    ("a = np.zeros(2)\na[0] = n\nout[i] = a[0]", "use local", ("np.zeros(2)", "local(f64, 2)")),
    ("BOXES[n].low = 1\nout[i] = 0", "made outside it", ("BOXES[n].low", "out[i]")),
    ("out[i] = {0: 1, 1: 2}[n % 2]", "use a tuple", ("{0: 1, 1: 2}", "(1, 2)")),
    (
        "out[i] = (abs, float)[n % 2](n)",
        "use match or if",
        ("(abs, float)[n % 2](n)", "float(n) if n % 2 else abs(n)"),
    ),
    (
        "a = [[0]] * 2 + [[1]]\na[n % 2][0] = 1\nout[i] = a[0][0]",
        "make each anew",
        ("[[0]] * 2", "[[0] for _ in range(2)]"),
    ),
    ("a = local(i32, n + 1)\nout[i] = len(a)", "take a slice", ("n + 1)", "4)[: n + 1]")),
    (
        PAIR + "a[1:] = a[:3]\nout[i] = a[1]",
        "in a loop",
        ("a[1:] = a[:3]", "for k in (3, 2, 1): a[k] = a[k - 1]"),
    ),
    (
        PAIR + "d = a - b\na[0] = 9\nout[i] = d[0]",
        "may have changed",
        ("d = a - b", "d = local(i32, 4)\nd[:] = a - b"),
    ),
    (
        PAIR + "d = a - b\nfor k in range(n + 1):\n    out[i] = d[0]\n    a[0] = k",
        "write the arithmetic here",
        ("d[0]", "(a - b)[0]"),
    ),
    (PAIR + "for v in a * 2:\n    b[0] = v\nout[i] = b[0]", "store it first", ("b[0] = v", "out[i] = v")),
    ("d = x + 1\nd[0] = 2\nout[i] = d[n]", "has no memory", ("d = x + 1", "d = local(i32, 4)\nd[:] = x + 1")),
    (PAIR + "a += a[::-1]\nout[i] = a[0]", "may overlap", ("a += a[::-1]", "b[:] = a[::-1]\na += b")),
    ("out[i] = 1 if x > n else 0", "neither true", ("x > n", "(x > n).any()")),
    ("out[i] = (x * WIDE[1][:4]).sum()", "with constant", ("WIDE[1][:4]", "constant(i32, WIDE[1][:4])")),
    ("out[i] = np.array_equal(x, x)", r"all\(a == b", ("np.array_equal(x, x)", "all(x == x)")),
    ("out[i] = np.cumsum(x)[3]", "write a loop", ("np.cumsum(x)[3]", "sum(v for v in x)")),
    ("syncthreads()\nout[i] = 0", r"sync_cube\(\)", ("syncthreads", "sync_cube")),
    ("out[i] = np.array([n, 1, 2])[n % 2]", r"Vec\[", ("np.array([n, 1, 2])", "Vec[i32, 3](n, 1, 2)")),
    (
        PAIR + "d = a + 1 if n else b\nout[i] = d[0]",
        "cannot choose",
        ("d = a + 1 if n else b", "c = local(i32, 4)\nc[:] = a + 1\nd = c if n else b"),
    ),
    ("a = local(4)\nout[i] = len(a)", "a type and a shape", ("(4)", "(f32, 4)")),
    ("out[i] = len(list(x[n:]))", "loop over it", ("len(list(x[n:]))", "sum(1 for _ in x[n:])")),
    (
        "h = shared(Atomic[i32], 2)\nh[n % 2] = 0\nh[n % 2] = h[n % 2] + 1\nout[i] = h[n % 2]",
        r"x\[i\] \+= v",
        ("= h[n % 2] + 1", "+= 1"),
    ),
]


@pytest.mark.parametrize(("body", "cause", "remedy"), REFUSED, ids=[cause for _, cause, _ in REFUSED])
def test_a_refusal_has_a_way_out(body, cause, remedy):
    with pytest.raises(cubec.CompileError, match=rf"(?s)^<text \d+>:\d+.*{cause}"):
        results(kernel_of(body, BEFORE))
    assert SENTINEL not in results(kernel_of(body.replace(*remedy), BEFORE))


@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
@pytest.mark.parametrize(
    ("access", "fault"),
    [
        ("t[0, n + 1]", "index 4, but axis 1 of %t has length 4"),
        ("t[n, 0]", "index 3, but axis 0 of %t has length 3"),
        ("t[1][2 - n]", "index -1, but axis 1 of %t has length 4"),
        ("t[0, :3][n]", "index 3, but the slice has length 3"),
        ("t[:2, 1:][0, n]", "index 3, but the slice has length 3"),
        ("(1, n, 3)[n]", "index 3, but the sequence has length 3"),
    ],
)
def test_each_axis_is_checked(access, fault, device):
    client = client_or_skip(device)
    kernel = kernel_of(f"{FILLED}out[i] = {access}")
    with pytest.raises(cubec.KernelFault, match=fault):
        results(kernel, device)
    out = client.array(np.full(4, SENTINEL, np.float64))
    checked = client.kernel(kernel.module(client.properties), mode="checked")
    checked.launch(2, client.array(np.zeros(4, np.int32)), out)
    assert [bool(value) for value in out.numpy()[1:]] == [True, True, False]


@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
def test_a_histogram_in_plain_words(device):
    client = client_or_skip(device)
    kernel = define("""
        @cubec.kernel(cube_dim=(8, 4))
        def k(x: Buffer[u8], counts: MutTensor[Atomic[u32], 2]):
            own = shared(Atomic[u32], (4, 8))
            own[unit_pos_y(), unit_pos_x()] = 0
            sync_cube()
            for v in x[absolute_pos() :: cube_count() * cube_dim()]:
                own[v // 8][v % 8] += 1
            sync_cube()
            cell = counts[unit_pos_y()][unit_pos_x()]
            atomic_add(cell, own[unit_pos_y(), unit_pos_x()])
    """)["k"]
    x = np.random.default_rng(0).integers(0, 32, 1000).astype(np.uint8)
    counts = client.array(np.zeros((4, 8), np.uint32))
    kernel.launch(3, client.array(x), counts)
    assert counts.numpy().ravel().tolist() == np.bincount(x).tolist()
    assert str(kernel.module()).count("atomic_load") == 1


PARTICLES = """
import copy, dataclasses

@dataclasses.dataclass
class Particle:
    alive: bool
    pos: Vec[f32, 3]
    spin: complex64
    age: i64

@cubec.kernel(cube_dim=2)
def k(src: Buffer[Particle], dst: MutTensor[Particle, 2]):
    i = absolute_pos()
    staged = shared(Particle, 2)
    staged[unit_pos()] = src[i]
    sync_cube()
    dst[0, i] = staged[1 - unit_pos()]
    p = dst[0, i]
    if p.alive:
        p.pos.y += 1
        p.age *= 2
    q = copy.deepcopy(src[i])
    q.spin *= 1j
    dst[1][i] = q
    dst[1, i].pos.z = -1
    dst.age[1, i] += 1

@cubec.kernel(cube_dim=2)
def read_only(src: Buffer[Particle]):
    p = src[0]
    p.age = 0
"""


@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
@pytest.mark.parametrize("align", [True, False])
def test_arrays_of_structs(device, align):
    client, names = client_or_skip(device), define(PARTICLES)
    dtype = np.dtype([("alive", "?"), ("pos", "f4", 3), ("spin", "c8"), ("age", "i8")], align=align)
    src = np.array([(n % 3 > 0, (n, n + 1, n + 2), n + 2j, 2**40 + n) for n in range(4)], dtype)
    dst = client.array(np.array([[(True, SENTINEL, SENTINEL, SENTINEL)] * 4] * 2, dtype))
    names["k"].launch(2, client.array(src), dst)
    expected = np.stack([src[[1, 0, 3, 2]], src])
    alive = expected["alive"][0]
    expected["pos"][0, alive, 1] += 1
    expected["age"][0, alive] *= 2
    expected["spin"][1] *= 1j
    expected["pos"][1, :, 2] = -1
    expected["age"][1] += 1
    assert (dst.numpy() == expected).all()
    with pytest.raises(cubec.CompileError, match="read-only"):
        names["read_only"].launch(1, client.array(src))


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("if n:\n    y = 1\nout[i] = y", "'y' has no value here"),
        ("for a in range(n):\n    pass\nout[i] = a", "'a' has no value here"),
        ("for a in range(2):\n    if n:\n        continue\n    y = 1\nout[i] = y", "'y' has no value here"),
        ("n > 0 and (y := n)\nout[i] = y", "'y' has no value here"),
        ("h = Box(n, n) if n else None\nout[i] = h.low", "this is None here"),
        ("out[i] = (x[:2] + x[n:]).sum()", "do not match the length"),
        ("out[i] = x[:n].max()", "max of an empty array"),
        ("if n == 2:\n    raise IndexError(f'no row {n}')", "IndexError: no row 2"),
        ("def stop():\n    raise ValueError\nif n == 2:\n    stop()\n    out[i] = 1", "ValueError"),
    ],
)
def test_it_faults_where_python_raises(body, fault):
    with pytest.raises((UnboundLocalError, AttributeError, ValueError, IndexError)):
        in_python(body)
    with pytest.raises(cubec.KernelFault, match=fault):
        results(kernel_of(body, BEFORE))


def test_numbas_spellings_of_allocations_and_atomics():
    body = """
    h = shared((2, 2), dtype=Atomic[i32])
    a, b = local(shape=2, dtype=np.int32), local((1, 3), f32)
    h[unit_pos(), :] = 0
    sync_cube()
    atomic_add(h, (1, 0), n)
    atomic_max(h, 0, 1, n)
    atomic_add(h[0], 0, 1)
    sync_cube()
    out[i] = h[1, 0] + 10 * h[0, 1] + 100 * atomic_load(h, 0, 0) + 1000 * (len(a) + b.size)"""
    assert results(kernel_of(body)) == [5211, 5211, 5235, 5235]


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("sign(n - 1) * sign(-2.5)", [1, 0, -1, -1]),
        ("lerp(8, x[i], n / 4)", [8, 8.5, 14, 24.5]),
        ("lerp(Vec[f32, 3](0, 4, 0), Vec[f32, 3](n), 0.25).y", [3, 3.25, 3.5, 3.75]),
        ("smoothstep(5, 25, x[i])", [0, 0.15625, 0.84375, 1]),
        ("smoothstep(0, 4, Vec[f32, 2](9, n)).y", [0, 0.15625, 0.5, 0.84375]),
        ("(x + 1).padded[n + 2]", [21, 31, 0, 0]),
    ],
)
def test_a_value(value, wanted):
    assert results(kernel_of(f"out[i] = {value}")) == wanted


def test_a_nan_wins_a_search_of_an_array():
    body = (
        "a = local(f64, 4)\na[:] = 1, 5, 0, 2\na[n] = math.nan\nout[i] = a.argmin() + math.isnan(a.max()) / 2"
    )
    assert results(kernel_of(body)) == [0.5, 1.5, 2.5, 3.5]


ATOMIC_PARTS = """
@cubec.kernel(cube_dim=4)
def k(values: Buffer[ITEM], totals: MutTensor[Atomic[ITEM], 1]):
    partial = shared(Atomic[ITEM], 2)
    if unit_pos() < 2:
        partial[unit_pos()] = 0
    sync_cube()
    atomic_add(partial[unit_pos() % 2], 3 * values[absolute_pos()])
    partial[unit_pos() % 2] -= values[absolute_pos()]
    sync_cube()
    if unit_pos() < 2:
        totals[unit_pos()] += partial[unit_pos()]
"""


@pytest.mark.parametrize("device", ["interp:sm_90", "cpu", "cuda"])
@pytest.mark.parametrize("lanes", [2, 3, 4, None])
def test_atomic_vectors_and_complex_numbers(lanes, device):
    client = client_or_skip(device)
    item = cubec.lang.Vec[cubec.lang.f32, lanes] if lanes else cubec.lang.complex64
    values = np.arange(8 * (lanes or 2), dtype=np.float32)
    values = values.reshape(8, lanes) if lanes else values.view(np.complex64)
    totals = client.array(np.full_like(values[:2], SENTINEL))
    define(ATOMIC_PARTS, ITEM=item)["k"].launch(2, client.array(values), totals)
    assert (totals.numpy() == [SENTINEL + 2 * values[k::2].sum(0) for k in range(2)]).all()


def test_vectors_have_lanes_to_assign():
    body = """
    v, w, four = Vec[i32, 3](1, 2, 3), Vec[i32, 2](0), local(Vec[i32, 4], (2, 2))
    four[1, 1] = 1
    for k in range(n):
        v.x += k
        v[k] *= 2
        w.y = v.x
        four[1, 1].z += 1
    out[i] = v.x + 10 * v.y + 100 * v.z + 1000 * w.y + 10000 * four[1, 1].z
    """
    assert results(kernel_of(body)) == [10321, 22322, 33343, 45645]


def test_structs_print_as_python_shows_them(capsys):
    results(kernel_of("out[i] = 0\nif n == 3:\n    print(Hit(0.5, Point(n, 1)), f'{Box(n, 2)}')", BEFORE))
    assert "Hit(t=0.5, at=Point(x=3, y=1)) Box(low=3, high=2)" in capsys.readouterr().out


def test_a_map_takes_a_lambda_that_needs_translation():
    x = np.array([-1, 4], np.float32)
    assert cubec.kernels.map(lambda v: max(v, 0) if v else 9, x).tolist() == [0, 4]
