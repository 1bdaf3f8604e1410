"""Random kernels that are well typed, free of races, sure to end, and within what a profile supports."""

import random
from dataclasses import replace

from cubec import types as t
from cubec.target.device import TypeUsage
from cubec.target.registry import target_of
from tests.fuzz import counters, guards, statements
from tests.fuzz.case import Case
from tests.fuzz.draft import Draft, Launch
from tests.fuzz.numbers import Choices

DEFAULT_SIZE = 16

# A kernel draws on a few features only. It then uses them often enough for them to meet.
_FEATURES = {
    "branches": 0.7,
    "loops": 0.55,
    "vars": 0.5,
    "memory": 0.55,
    "returns": 0.4,
    "calls": 0.3,
    "barriers": 0.3,
    "planes": 0.25,
    "slices": 0.25,
    "views": 0.6,
    "atomics": 0.2,
    "math": 0.1,
    "reports": 0.06,
    "signed": 0.5,
}
_CUBE_DIMS = [
    *[(n,) for n in (1, 2, 3, 4, 7, 8, 16, 17, 31, 32, 33, 48, 64, 65, 100, 128)],
    *[(1, 5), (3, 3), (4, 4), (5, 7), (8, 3), (16, 2), (16, 5), (32, 2), (33, 2)],
    *[(1, 1, 3), (2, 3, 2), (4, 2, 4), (5, 3, 3), (8, 4, 2)],
]
_CUBE_COUNTS = [(2,), (2,), (3,), (5,), (1, 2), (2, 2), (3, 2), (1, 1, 2), (2, 1, 3), (2, 2, 2)]
# Kernels about subscripts have enough units to pass both ends of an array, and few enough to count through.
_SUBSCRIPT_DIMS = [(7,), (8,), (16,), (16,), (17,), (32,), (33,), (4, 4), (8, 3)]
_SUBSCRIPT_COUNTS = [(2,), (2,), (2,), (3,), (1, 2)]
_SUBSCRIPT_SHARE = 0.3
_SUBSCRIPTS = {
    guards.access: 12,
    guards.folded_access: 2,
    guards.var_access: 3,
    counters.counted_loop: 6,
    counters.long_loop: 1,
    counters.overlap: 2,
}
_LANES = {1: 60, 2: 16, 4: 16, 8: 5, 16: 2, 32: 0.5, 64: 0.5}
_HELPERS = """\
func @stir(%hash: var<u32>, %x: u32) { // needed
  %old = load %hash // needed
  %new = fma %old, 31, %x // needed
  store %hash, %new // needed
}
func @publish(%hash: var<u32>, %hashes: mut buffer<u32>, %id: index) { // needed
  %last = load %hash // needed
  store %hashes[%id], %last // needed
}"""


def generate(seed, properties, size=DEFAULT_SIZE, subscripts=False):
    """The same arguments always give the same case. With `subscripts`, it is about nothing else."""
    rng = Choices(seed, properties)
    mixed = not subscripts and random.Random(f"subscripts {seed}").random() < _SUBSCRIPT_SHARE
    features = {"always", *(name for name, share in _FEATURES.items() if rng.random() < share)}
    if not properties.features.has("plane.non_uniform_control_flow"):
        features -= {"planes"}
    if not properties.features.memory_reinterpret:
        features -= {"views"}
    mode = rng.choices(["checked", "validate", "unchecked"], [64, 30, 6])[0]
    if mode == "validate":
        features |= {"memory"}
    launch = _launch(rng, properties)
    if subscripts or mixed:
        launch = replace(
            launch, cube_dim=rng.choice(_SUBSCRIPT_DIMS), cube_count=rng.choice(_SUBSCRIPT_COUNTS)
        )
    g = Draft(rng, properties, launch, _types(rng, properties), features, mode)

    g.parameters["hashes"] = t.Buffer(t.U32, mutable=True), g.buffer(t.U32, g.launch.units, pattern="a5")
    with g.at_the_top():
        g.emit("%hash: var<u32> = alloc 1", needed=True)
        if g.chance(0.7):
            g.emit("%id = absolute_pos", needed=True)
        else:
            for line in (
                "%cube = cube_pos",
                "%unit = unit_pos",
                "%dim = cube_dim",
                "%first = mul %cube, %dim",
            ):
                g.emit(line, needed=True)
            g.emit("%id = add %first, %unit", needed=True)
    lines = rng.randint(size // 2, size * 3 // 2)
    if subscripts or mixed:
        _fill_with_subscripts(g, lines, mixed)
    else:
        statements.fill(g, lines)
    statements.close(g)
    g.emit("call @publish(%hash, %hashes, %id)")

    for ty, (name, slots) in g.outputs.items():
        sentinel = "01" if t.lane_of(ty) is t.BOOL else "a5"
        g.parameters[name[1:]] = t.Buffer(ty, True), g.buffer(ty, slots * g.launch.units, pattern=sentinel)
    arguments = {name: argument for name, (_, argument) in g.parameters.items()}
    return Case(_source(g), g.launch.cube_count, arguments, g.blocks, mode, specialise=rng.random() < 0.5)


def _fill_with_subscripts(g, lines, mixed):
    while g.size < lines * (1 if mixed else 2) and g.may_bind:
        if mixed:
            statements.fill(g, g.rng.randint(0, 4))
        (make,) = g.rng.choices(list(_SUBSCRIPTS), list(_SUBSCRIPTS.values()))
        g.twists = g.pick([0.1, 0.1, 0.3, 0.3, 1.0])
        make(g)


def _launch(rng, properties):
    hardware = properties.hardware
    sizes = [
        n
        for n in (1, 2, 4, 4, 8, 8, 16, 32, 64)
        if hardware.plane_size_min <= n <= hardware.plane_size_max
        or target_of(properties.arch).emulates_planes
    ]
    widths = [bits for bits in (32, 32, 32, 64) if t.UNSIGNED[bits] in properties.features.address_types]
    return Launch(rng.choice(_CUBE_DIMS), rng.choice(_CUBE_COUNTS), rng.choice(sizes), rng.choice(widths))


def _types(rng, properties):
    stored = [
        lane for lane in (*t.ELEMENTS.values(), t.E2M1X2) if TypeUsage.Buffer in properties.type_usage(lane)
    ]
    computed = [lane for lane in stored if TypeUsage.Arithmetic in properties.type_usage(lane)]
    floats = [lane for lane in computed if lane.is_float]
    lanes = [rng.choice(computed), rng.choice(rng.choice([floats, computed, stored]))]
    (count,) = rng.choices(list(_LANES), list(_LANES.values()))
    vectors = [t.Vector(lane, count) for lane in [*lanes, *lanes, t.BOOL]] if count > 1 else []
    return [t.INDEX, t.BOOL, *lanes, *lanes, *vectors]


def _source(g):
    launch = g.launch
    attributes = f"cube_dim({', '.join(map(str, launch.cube_dim))})"
    attributes += " index(64)" * (launch.index_bits == 64)
    attributes += f" plane_dim({launch.plane_dim})" * (launch.plane_dim != 32)
    parts = [
        *g.constants,
        _HELPERS,
        *(func.text for func in g.funcs),
        "kernel @fuzz(",
        *(f"    %{name}: {ty}," for name, (ty, _) in g.parameters.items()),
        f") {attributes} {{",
        *g.prologue,
        *g.kernel.lines,
        "}",
    ]
    return "\n".join(parts) + "\n"
