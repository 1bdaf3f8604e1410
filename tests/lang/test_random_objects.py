"""Random views against NumPy, and random programs that change and share objects against Python."""

import os
import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
from tests.lang.running import SENTINEL, define, kernel_of, results
from tests.sampling import sampled

EXHAUSTIVE = os.environ.get("CUBEC_TEST_EXHAUSTIVE") == "1"
OBJECTS = """
import copy, dataclasses

@dataclasses.dataclass
class S:
    v: int
    w: list
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.funcs, self.count = [], 0

    def place(self, counters):
        index = self.pick(["0", "1", "n % 2", *(f"{k} % 2" for k in counters)])
        return self.pick("abc") + self.pick([".v", f".w[{index}]"])

    def number(self, counters):
        return f"({self.place(counters)} + {self.pick(['1', '3', 'n', *counters])} * 5) % 23"

    def test(self, counters):
        return f"({self.place(counters)} + {self.pick(['n', *counters])}) % {self.pick('23')}"

    def block(self, depth, counters, returns):
        return "".join(self.statement(depth, counters, returns) for _ in range(self.random.randint(1, 3)))

    def inner(self, *arguments):
        return textwrap.indent(self.block(*arguments), "    ")

    def statement(self, depth, counters, returns):
        x, y = self.random.sample("abc", 2)
        number, test = self.number(counters), self.test(counters)
        kind = self.random.random()
        if depth and kind < 0.2:
            arm = f"else:\n{self.inner(depth - 1, counters, returns)}" * self.pick([0, 1])
            return f"if {test}:\n{self.inner(depth - 1, counters, returns)}{arm}"
        if depth and kind < 0.35:
            k = f"k{len(counters)}"
            return f"for {k} in range(n):\n{self.inner(depth - 1, [*counters, k], returns)}"
        if depth and kind < 0.45:
            self.count += 1
            name, gives = f"f{self.count}", self.pick(["{}", "copy.deepcopy({})", "S({}.v, [1, n])"])
            body = f"{self.inner(depth - 1, [], gives)}    return {gives.format(self.pick('abc'))}\n"
            self.funcs.append(f"@cubec.func\ndef {name}(a, b, c, n):\n{body}")
            return self.call(name, x, test)
        jumps = ["break", "continue"] * bool(counters) + [f"return {returns}".format(x)] * bool(returns)
        if jumps and kind < 0.55:
            return f"if {test}:\n    {self.pick(jumps)}\n"
        rebindings = [f"{x} = S({number}, [2, n])", f"{x}, {y} = {y}, {x}", f"{x} = copy.deepcopy({y})"]
        rebindings += [f"{x}.w = [{number}, 4]", self.pick([f"{x} = {y}", f"{x}.w = {y}.w"])]
        if kind < 0.7:
            return self.pick(rebindings) + "\n"
        return f"{self.place(counters)} {self.pick(['=', '+='])} {number}\n"

    def call(self, name, x, test):
        call = f"{name}(b, c, a, n)"
        return self.pick([f"{x} = {call}\n", f"{call}\n", f"{x}.v = {call}.v if {test} else 2\n"])


def program(seed):
    writer = Writer(seed)
    body = (
        "a, b, c = S(1, [2, 3]), S(n, [5, n]), S(7, [8, 9])\n"
        + writer.block(3, [], "")
        + writer.block(2, [], "")
    )
    total = " + ".join(
        f"{each}.v * {3 + at} + {each}.w[0] * {11 + at} + {each}.w[1] * {17 + at}"
        for at, each in enumerate("abc")
    )
    return OBJECTS + "".join(writer.funcs), f"{body}out[i] = {total}"


def agrees(seed):
    """False if the kernel is refused."""
    before, body = program(seed)
    head, out = "def f(out, i):\n    n = i\n", [SENTINEL] * 4
    function = define(before + head + textwrap.indent(body, "    "), cubec=SimpleNamespace(func=lambda f: f))[
        "f"
    ]
    for unit in range(4):
        function(out, unit)
    try:
        found = results(kernel_of(body, before))
    except cubec.CompileError as error:
        assert "the same object" in str(error) or "in place and replace" in str(error), (
            seed,
            before,
            body,
        )
        return False
    assert found == out, (seed, before, body)
    return True


@sampled(one_in=2)
@pytest.mark.parametrize("first", range(2))
def test_changes_to_objects_are_pythons_or_are_refused(first):
    accepted = [agrees(seed) for seed in range(first, 2000 if EXHAUSTIVE else 40, 2)]
    assert sum(accepted) > len(accepted) / 2


def random_view(rng):
    def end():
        return rng.choice(["", "", "1", "-1", "3", "9", "-9", "n", "n - 2", "i"])

    def part():
        return f"{end()}:{end()}:{rng.choice(['', '', '2', '-1', '-2'])}"

    text, rank = "t", 3
    for _ in range(rng.randint(1, 3)):
        parts = [rng.choice([part(), part(), ":", "0", "-1"]) for _ in range(rng.randint(1, rank))]
        parts[0] = parts[0] if rank - sum(":" not in each for each in parts) else part()
        rank -= sum(":" not in each for each in parts)
        text += f"[{', '.join(parts)}]" + ".T" * (rng.random() < 0.2)
    return text, rank


VIEWED = """
@cubec.kernel(cube_dim=2)
def k(x: {kind}, out: MutBuffer[i64]):
    i = absolute_pos()
    n, t, total = i32(i), {source}, i64(0)
    view = {view} if n != 2 else {view}
    for a in {view} if {is_direct} else view:
        for b in {second}:
            for c in {third}:
                total = (total * 31 + c) % 1000003
    out[i] = total
"""


@pytest.mark.parametrize("seed", range(300 if EXHAUSTIVE else 12))
def test_views_are_numpys(seed):
    rng, x = random.Random(seed), np.arange(1, 61, dtype=np.int32).reshape(3, 4, 5)
    while True:
        view, rank = random_view(rng)
        try:
            wanted = [eval(view, {"t": x, "n": n, "i": n}).ravel().tolist() for n in range(4)]
            break
        except IndexError:
            continue
    kind, source = rng.choice([("Tensor[i32, 3]", "x"), ("Buffer[i32]", "x.reshape(3, 4, 5)")])
    inner = {"second": "a" if rank > 1 else "[a]", "third": "b" if rank > 2 else "[b]"}
    kernel = define(VIEWED.format(kind=kind, source=source, view=view, is_direct=seed % 2, **inner))["k"]
    kernel.launch(2, x, out := np.full(4, SENTINEL), client=cubec.client("cpu" if seed % 3 else "interp"))
    assert out.tolist() == [
        sum(v * 31**at for at, v in enumerate(each[::-1])) % 1000003 for each in wanted
    ], view
