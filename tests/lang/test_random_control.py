"""Random programs of loops, jumps, `else`, `:=` and None do what Python does, or fault where it raises."""

import random
import textwrap

import numpy as np
import pytest

import cubec
from tests.lang.running import SENTINEL, define, kernel_of, results
from tests.sampling import sampled

BEFORE = """
import dataclasses

@dataclasses.dataclass
class S:
    v: int
"""
LOOPS = (
    "for {k} in (2, n, 1):",
    "for {k}, name in [(1, 'a'), (3, 'b')]:",
    "for {k} in range(n):",
    "for {k} in range(2):",
    "for {k} in reversed(range(3)):",
    "{k} = 0\nwhile ({k} := {k} + 1) < n + 1:",
)


def block(rng, depth, counters):
    return "\n".join(statement(rng, depth, counters) for _ in range(rng.randint(1, 3)))


def statement(rng, depth, counters):
    def number():
        return rng.choice(["n", "a", "b", "s.v", "1", *counters])

    def test():
        plain = f"({number()} + {number()}) % 3 == {rng.randrange(3)}"
        named = f"n > 1 {rng.choice(['and', 'or'])} (b := {number()} + 1) % 2"
        return rng.choice([plain, plain, plain, named, "h is None", "h and h[0] > 1"])

    def inner(more=()):
        return textwrap.indent(block(rng, depth - 1, [*counters, *more]), "    ")

    kind = rng.random()
    if depth and kind < 0.25:
        return f"if {test()}:\n{inner()}" + f"\nelse:\n{inner()}" * (rng.random() < 0.3)
    if depth and kind < 0.55:
        head = rng.choice(LOOPS).format(k=f"k{depth}")
        return f"{head}\n{inner([f'k{depth}'])}" + f"\nelse:\n{inner()}" * (rng.random() < 0.5)
    if kind < 0.75:
        jumps = ["break", "continue"] * 4 * bool(counters) + [f"return a + {number()}"] * 2 + ["return None"]
        return f"if {test()}:\n    {rng.choice(jumps)}"
    return rng.choice(
        [
            f"a = (a * 3 + {number()}) % 101",
            f"b += {number()}",
            f"s.v = (s.v * 2 + {number()}) % 97",
            f"h = {number()}, a",
            "h = None",
            "a += h[1] if h is not None else 5",
            f"late = {number()}",
            "if n == 3 and a % 2:\n    a += late",
            f"if {test()} and a == 4:\n    raise ValueError('four')",
        ]
    )


def agrees(seed, device="interp"):
    rng = random.Random(seed)
    body = f"a, b, h = n, 2, None\nif n != 1:\n    late = 3\n{block(rng, 3, [])}\nreturn a + 7 * b"
    source = f"{BEFORE}\ndef f(n, s):\n{textwrap.indent(body, '    ')}\n"
    use = "s = S(n)\nr = f(n, s)\nout[i] = 1000 * s.v + (-1 if r is None else r)"
    plain = define(f"{source}def g(n, i, out):\n{textwrap.indent(use, '    ')}")["g"]
    kernel, expected = kernel_of(use, source.replace("def f(", "@cubec.func\ndef f(")), np.full(4, SENTINEL)
    try:
        for n in range(4):
            plain(n, n, expected)
    except ValueError:
        with pytest.raises(cubec.KernelFault, match="ValueError: four"):
            results(kernel, device)
    else:
        assert results(kernel, device) == expected.tolist(), source


@sampled(one_in=4)
@pytest.mark.parametrize("seed", range(40))
def test_control_is_pythons(seed):
    agrees(seed)
