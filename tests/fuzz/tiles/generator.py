"""Chooses what a tiled kernel is about, and puts it together."""

import math

from cubec import types as t
from cubec.target.device import TypeUsage
from tests.fuzz.case import Case
from tests.fuzz.draft import Launch
from tests.fuzz.generator import DEFAULT_SIZE
from tests.fuzz.numbers import Choices
from tests.fuzz.tiles import accesses, statements
from tests.fuzz.tiles.draft import Counter, TileDraft

_CUBE_COUNTS = [(2,), (3,), (5,), (2, 2), (2, 2), (3, 2), (1, 3), (2, 3), (2, 1, 2), (2, 2, 2)]
_FACTORS = {t.F16: 8, t.BF16: 5, t.F32: 4, t.I8: 2, t.E4M3: 1.5, t.E5M2: 0.5, t.U8: 0.5, t.F64: 1, t.TF32: 1}
_FACTORS |= {t.I32: 0.5, t.I16: 0.3}
_OTHERS = [t.F16, t.BF16, t.F32, t.F64, t.I8, t.U8, t.I16, t.U16, t.I32, t.I32, t.U32, t.I64, t.U64, t.BOOL]
_TINY, _SMALL, _LARGE = (1, 2, 2, 4, 4, 8), (8, 16, 16, 32, 32), (16, 32, 64, 64, 64, 128, 128, 256)


def generate(seed, properties, size=DEFAULT_SIZE):
    """The same arguments always give the same case."""
    rng = Choices(f"tiles {seed}", properties)
    theme = rng.choices([None, statements.matmul_loop, statements.attention_loop], [55, 32, 13])[0]
    sides = _sides(rng, theme)
    bits = 64 if t.U64 in properties.features.address_types and rng.random() < 0.1 else 32
    counts = [each for each in _CUBE_COUNTS if math.prod(each) <= 4 or math.prod(sides) < 1 << 17]
    launch = Launch((1,), rng.choice(counts), 1, bits)
    mode = rng.choices(["checked", "validate", "unchecked"], [8, 1, 1])[0]
    g = TileDraft(rng, properties, launch, _types(rng, properties), mode, sides)
    _positions(g)

    # Large tiles get fewer statements, or most kernels would be refused.
    most = max(size // (4 if theme or math.prod(sides) > 1 << 17 else 2), 1)
    if theme:
        statements.fill(g, g.pick([0, 0, 0, 1, 2]))
        statements.nested(g, theme) if g.chance(0.2) else theme(g)
        statements.fill(g, g.rng.randint(0, most) * g.chance(0.5))
    else:
        accesses.load(g)
        statements.fill(g, g.rng.randint(1, most))
    statements.close(g)
    arguments = {name: argument for name, (_, argument) in g.parameters.items()}
    level = g.weighted({2: 17, 0: 2, 3: 1})
    return Case(_source(g), launch.cube_count, arguments, g.blocks, mode, g.chance(0.85), opt_level=level)


def _sides(rng, theme):
    mixed = (*_TINY, *_SMALL, *_LARGE)
    (pool,) = rng.choices([_TINY, _SMALL, _LARGE, mixed], [1, 2, 8, 2] if theme else [2, 4, 3, 3])
    m, n, k = rng.choices(pool, k=3)
    if theme and pool is _LARGE and rng.random() < 0.7:
        m, k = rng.choice([64, 128]), min(k, 64)
    return m, n, min(k, 1 << 14 >> max(m, n).bit_length() - 1)


def _types(rng, properties):
    """The first is that of most matmuls."""

    def stored(elements):
        return [each for each in elements if TypeUsage.Buffer in properties.type_usage(each)]

    factors = stored(_FACTORS)
    (first,) = rng.choices(factors, [_FACTORS[each] for each in factors])
    return [first, first, t.F32, rng.choice(stored(_OTHERS))]


def _positions(g):
    counts = g.launch.cube_count
    named = {"": math.prod(counts)} if g.chance(0.15) else dict(zip(("_x", "_y", "_z"), counts, strict=False))
    for suffix, count in named.items():
        g.cube.append(Counter(count, value=g.new(t.INDEX, f"cube_pos{suffix}", count, listed=False)))


def _source(g):
    attributes = f" units({g.pick([32, 64, 128, 128, 256, 256, 512])})" * g.chance(0.2)
    attributes += f" stages({g.pick([1, 2, 2, 3, 4, 5])})" * g.chance(0.3)
    attributes += " index(64)" * (g.bits == 64)
    parameters = [f"    %{name}: {ty}," for name, (ty, _) in g.parameters.items()]
    return "\n".join(
        [*g.funcs, "kernel @fuzz(", *parameters, f") tiled{attributes} {{", *g.kernel.lines, "}\n"]
    )
