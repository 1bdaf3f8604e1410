"""What the code says to a GPU's driver, which lavapipe would run rightly either way."""

import re

import numpy as np
import pytest

import cubec
from tests.codegen.spirv.profiles import profile, validate

SHARED_ONLY, ALL_MEMORY = 0x6108, 0x6148


def code_of(params, body):
    module = cubec.parse(f"kernel @k({params}) cube_dim(64) {{\n%i = absolute_pos\n{body}\n}}")
    validate(cubec.compile(module, target="spirv", properties=profile()).code)
    return cubec.compile(module, target="spvasm", properties=profile()).code


EXCHANGE = "%j = xor %u, 1; store %s[%u], %v; sync_cube; %w = load %s[%j]"
LOOPED = """%w = alloc %v
for %k in range(%n) { %a = load %w; store %s[%u], %a; sync_cube; %b = load %s[%k]; store %w, %b }"""
SUMMED = """%a: var<f32> = alloc 0.3
for %k in range(40) { %old = load %a; %new = add %old, TERM; store %a, %new }
%r = load %a"""


@pytest.mark.parametrize(
    ("x", "body", "expected"),
    [
        ("noalias", f"{EXCHANGE}; store %y[%i], %w", ["shared"]),
        ("", f"{EXCHANGE}; store %y[%i], %w", ["all"]),
        (
            "noalias",
            'store %y[%i], %v; sync_cube; %w = load %y[%u]; store %s[%u], %w; print "{}", %w',
            ["all"],
        ),
        (
            "noalias",
            "sync_cube; store %y[%i], %v; sync_cube; store %y[%u], %v; sync_cube",
            ["shared", "all", "shared"],
        ),
        ("noalias", "for %k in range(%n) { sync_cube; store %y[%k], %v }", ["all"]),
        ("noalias", "store %y[%i], %v; sync_cube; fence", ["all", "memory"]),
        ("", f"{LOOPED}; %c = load %w; store %y[%i], %c", ["memory", "shared", "memory"]),
    ],
)
def test_a_barrier_orders_global_memory_only_between_accesses_that_may_conflict(x, body, expected):
    params = f"%x: {x} buffer<f32>, %y: mut buffer<f32>, %n: index"
    code = code_of(params, f"%s: shared<f32, 64> = alloc; %u = unit_pos; %v = load %x[%i]\n{body}")
    names = {
        ("Control", SHARED_ONLY): "shared",
        ("Control", ALL_MEMORY): "all",
        ("Memory", ALL_MEMORY): "memory",
    }
    found = re.findall(r"Op(\w+)Barrier .*%u32_(\d+)", code)
    assert [names[kind, int(semantics)] for kind, semantics in found] == expected


@pytest.mark.parametrize(("sync", "own_scope"), [("sync_cube", 2), ("sync_plane", 3)])
@pytest.mark.parametrize("after", ["", "fence"])
def test_the_barriers_of_a_kernel_with_a_fence_reach_the_whole_device(sync, own_scope, after):
    body = f"store %y[%i], 1; {sync}\n{after}\n%j = xor %i, 1; %seen = load %y[%j]; store %z[%i], %seen"
    code = code_of("%y: mut buffer<u32>, %z: mut buffer<u32>", body)
    scopes = re.findall(r"Barrier .*%u32_(\d+) %u32_\d+", code)
    assert list(map(int, scopes)) == ([5, 5] if after else [own_scope])


@pytest.mark.parametrize(("between", "expected"), [("", ["Store", "Load"]), ("fence", ["Exchange", "Or"])])
def test_the_atomics_of_a_kernel_with_a_fence_all_read_and_write(between, expected):
    body = f"atomic_store %flags[%i], 1\n{between}\n%seen = atomic_load %flags[0]; store %y[%i], %seen"
    assert (
        re.findall(r"OpAtomic(\w+)", code_of("%flags: mut buffer<atomic<u32>>, %y: mut buffer<u32>", body))
        == expected
    )


@pytest.mark.parametrize(
    ("body", "hidden"),
    [
        ("%r = add %v, 0.1", 0),
        ("%c = gt %v, 0.0; %a: f32 = select %c, 0.3, 0.7; %r = add %a, 0.1", 1),
        (SUMMED.replace("TERM", "0.1"), 1),
        (SUMMED.replace("TERM", "%v"), 0),
        ("%h: f16 = cast %v; %r: f32 = cast %h", 1),
    ],
)
def test_the_driver_is_given_no_rounding_to_fold(body, hidden):
    code = code_of("%y: mut buffer<f32>", f"%v = load %y[%i]\n{body}\nstore %y[%i], %r")
    assert code.count("OpBitwiseXor") == hidden


def test_a_loop_of_constants_rounds_its_ties_to_even(vulkan):
    text = """kernel @k(%y: mut buffer<f32>) cube_dim(1) {
      %sum: var<f32> = alloc 0.0537877231836319
      for %k in range(40) { %old = load %sum; %new = add %old, -0.019473249092698097; store %sum, %new }
      %i = absolute_pos; %result = load %sum; store %y[%i], %result
    }"""
    terms = np.array([0.0537877231836319, *[-0.019473249092698097] * 40], np.float32)
    vulkan.kernel(cubec.parse(text)).launch(2, y := vulkan.array(np.full(2, np.nan, np.float32)))
    assert y.numpy().tolist() == [np.cumsum(terms)[-1]] * 2
