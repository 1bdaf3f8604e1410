"""The CPU's short cuts, each at the edges where it must give way. The interpreter is the judge."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import cubec
from cubec.codegen.cpu.layout import gang_layout
from cubec.target.cpu import cpu_target
from tests.helpers import ROOT
from tests.passes.running import run
from tests.sampling import sampled

UNITS, CUBES, TOP = 72, 2, 2**32


def kernel_text(body, ty="index"):
    params = f"%x: buffer<u32>, %out: mut buffer<u32>, %a: {ty}, %b: {ty}, %c: {ty}"
    return f"kernel @k({params}) cube_dim({UNITS}) {{\n%unit = unit_pos; %me = absolute_pos\n{body}\n}}"


def agree(text, cases):
    module, x = cubec.parse(text), np.arange(1, 1001, dtype=np.uint32) ** 2
    kernels = [cubec.client(device).kernel(module) for device in ("interp", "cpu")]
    for case in cases:
        expected, found = np.full((2, UNITS * CUBES), 77, np.uint32)
        kernels[0].launch(CUBES, x, expected, *case)
        kernels[1].launch(CUBES, x, found, *case)
        assert found.tolist() == expected.tolist(), case


def strided_loop(ty, inside=""):
    return kernel_text(
        f"""%lane: {ty} = cast %unit; %start = add %a, %lane; %hash: var<u32> = alloc 0
        for %k in range(%start, %b, %c) {{
            %i: index = cast %k; %v = load %x[%i]; %counter: u32 = cast %k; {inside}
            %old = load %hash; %mixed = mul %old, 31; %sum = add %mixed, %v; %new = xor %sum, %counter
            store %hash, %new
        }}
        %result = load %hash; store %out[%me], %result""",
        ty,
    )


def barriers_after_interchange(text):
    return str(run(cubec.parse(text), "interchange-loops", "host")).count("sync_cube")


def test_an_interchanged_loop_makes_the_same_trips():
    ordinary = itertools.product([0, 5, 900], [0, 71, 72, 73, 144, 1100], [0, 72, 200, 2**31 - 1])
    wrapping = [(TOP - 30, 500, 72), (TOP - 400, TOP - 1, 100), (0, TOP - 1, 2**30), (900, 10, TOP - 72)]
    assert barriers_after_interchange(strided_loop("index")) == 1
    agree(strided_loop("index"), [*ordinary, *wrapping])


def test_an_interchanged_loop_may_count_in_signed_numbers():
    low, high = -(2**31), 2**31 - 1
    cases = [(-300, 500, 72), (high - 30, low + 500, 72), (high - 400, high, 100), (low, high, 2**30)]
    assert barriers_after_interchange(strided_loop("i32")) == 1
    agree(strided_loop("i32"), [*cases, (500, -300, -72), (5, low, 3), (high, 0, low)])


@pytest.mark.parametrize(
    ("body", "barriers"),
    [
        ("for %k in range(%a) { %row = mul %k, 72; %i = add %row, %unit; store %out[%i], 1 }", 1),
        ("for %k in range(%a) { %own = mul %unit, %a; %i = add %own, %k; store %out[%i], 1 }", 0),
        ("for %k in range(%a) { %v = load %x[%k]; store %out[%me], %v }", 0),
        ("%low = lt %unit, 9; if %low { for %k in range(%unit, %a, 72) { store %out[%k], 1 } }", 0),
        ("for %k in range(%unit, %a, 72) { store %out[%k], 1; %last = eq %k, %b; if %last { break } }", 0),
    ],
    ids=["rows", "a chunk for each unit", "the same item", "only some units", "an early exit"],
)
def test_only_loops_whose_units_go_through_memory_side_by_side_are_interchanged(body, barriers):
    assert barriers_after_interchange(kernel_text(body)) == barriers


@sampled(one_in=2, per=["ty"])
@pytest.mark.parametrize("ty", ["index", "i32", "u8", "i64"])
@pytest.mark.parametrize("slope", [1, -3])
def test_a_comparison_of_positions_is_decided_rightly_where_they_wrap(ty, slope):
    info = np.iinfo({"index": np.uint32, "i32": np.int32, "u8": np.uint8, "i64": np.int64}[ty])
    ramp = f"%lane: {ty} = cast %unit; %far = mul %lane, {abs(slope)}; "
    ramp += f"%ramp = {'add' if slope > 0 else 'sub'} %a, %far"
    tests = [f"{name} %ramp, %b" for name in ("lt", "ge", "eq")] + ["le %b, %ramp", "ne %b, %ramp"]
    steps = [
        f"%t{n} = {test}; if %t{n} {{ %v = load %out[%me]; %w = xor %v, {1 << n}; store %out[%me], %w }}"
        for n, test in enumerate([*tests, "and %t0, %t4", "or %t1, %t2", "not %t6"])
    ]
    edges = [info.min, info.min + 20, 0, 15, 16, 47, info.max - 20, info.max]
    agree(kernel_text("\n".join([ramp, *steps]), ty), [(a, b, 0) for a in edges for b in edges])


@pytest.mark.parametrize("relation", ["lt", "le", "eq"])
def test_gangs_past_a_limit_are_skipped_but_keep_their_values(relation):
    body = f"""%board: shared<u32, {UNITS}> = alloc
        %mine = load %x[%me]; store %board[%unit], 0; sync_cube
        %low = {relation} %unit, %a
        if %low {{ store %board[%unit], %mine }}
        sync_cube
        %other = sub {UNITS - 1}, %unit; %theirs = load %board[%other]; %sum = add %mine, %theirs
        store %out[%me], %sum"""
    agree(kernel_text(body), [(limit, 0, 0) for limit in (0, 1, 15, 16, 17, 32, 71, 72, TOP - 1)])


def test_what_follows_an_early_return_runs_once_and_keeps_its_vars():
    body = """%gone = ge %me, %a; if %gone { return }
        %v = load %x[%me]; %total: var<u32> = alloc %v
        %old = load %out[%me]; %new = add %old, 1; store %out[%me], %new
        sync_cube
        %kept = load %total; %again = load %out[%me]; %sum = add %kept, %again; store %out[%me], %sum"""
    agree(kernel_text(body), [(limit, 0, 0) for limit in (0, 5, 32, 100, 144)])


def test_a_condition_is_kept_across_a_barrier():
    body = """%first = load %x[0]; %limit: index = cast %first; %low = le %unit, %limit
        sync_cube
        %flag: u32 = cast %low; store %out[%me], %flag"""
    agree(kernel_text(body), [(0, 0, 0)])


def test_a_constant_in_a_subscript_may_undo_a_wrap():
    body = """%board: shared<u32, 200> = alloc
        %below = add %unit, %a; %i = add %below, 100; %v = load %x[%me]; store %board[%i], %v; sync_cube
        %fixed = add %a, 103; %one = load %board[%fixed]; %own = load %board[%i]; %sum = add %one, %own
        store %out[%me], %sum"""
    agree(kernel_text(body), [(a, 0, 0) for a in (0, 20, TOP - 1, TOP - 100)])


def test_vectors_outside_the_hot_loop_do_not_narrow_the_gang():
    nbody = cubec.load(ROOT / "benchmarks" / "kernels" / "nbody.cube").functions["nbody"]
    saxpy4 = cubec.load(ROOT / "examples" / "saxpy.cube").functions["saxpy4"]
    assert [gang_layout(kernel, cpu_target("x86-64-v3"), 2).width for kernel in (nbody, saxpy4)] == [16, 4]


_FRAGMENTED = """
import ctypes, mmap, numpy as np, cubec
client = cubec.client("cpu")
artifact = client.kernel("examples/mandelbrot.cube").artifact
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
reserve = lambda size: libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_long(0))
base = reserve(300 << 30)
while reserve(4096) > base:
    pass
for hole in range(1, 100):
    libc.munmap(ctypes.c_size_t(base + hole * (3 << 30)), ctypes.c_size_t(4096))
out = np.full((32, 32), -1, np.int32)
client.kernel(artifact).launch((1, 4), out, 9)
print(out.min(), out.max())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux places new mappings")
def test_a_kernel_loads_when_the_only_free_pages_are_far_apart():
    done = subprocess.run([sys.executable, "-c", _FRAGMENTED], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1 9\n"), done.stderr
