"""An input past a limit is refused before the work is done, and one at the limit works."""

import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest

import cubec
from cubec.codegen.cpu.frames import MOST_STACK_BYTES
from cubec.codegen.mlir import effort
from cubec.ir import limits
from cubec.ir.parsing.size_check import check_lines
from cubec.passes.analysis.uniformity import Uniformity
from tests.helpers import ROOT
from tests.ir.texts import errors_of, kernel, round_trip
from tests.sampling import sampled, slow


def nest(depth, inner="store %y[0], 1"):
    return "if %c { " * depth + inner + "}" * depth


def chain(depth, calls):
    funcs = (f"func @f{n + 1}() {{ {f'call @f{n}(); ' * calls} }}\n" for n in range(depth))
    return "func @f0() { fence }\n" + "".join(funcs) + kernel(f"call @f{depth}()")


def repeated(piece, count):
    """`#` stands for the number of the copy, and `^` for the next."""
    return "\n".join(piece.replace("#", str(n)).replace("^", str(n + 1)) for n in range(count))


def compile_text(text):
    return cubec.compile(cubec.parse(text), target="msl")


TOO_DEEP = "blocks are nested more than 256 deep"
TOO_MANY_OPS = "@k has more than 100,000 ops once {} (some count for several)"
INLINED, UNROLLED = map(TOO_MANY_OPS.format, ("its calls are inlined", "this loop is unrolled"))
TOO_LARGE = {
    "size": (lambda: " " * (limits.MAX_SOURCE_BYTES + 1), "the text is over the limit of 16 MiB"),
    "words": (
        lambda: kernel(f"%t: constant<u8, 8000000> = alloc [{'1,' * 8_000_000}]"),
        "the module has more than 2,000,000 words and line ends",
    ),
    "line ends": (lambda: "\n" * 16_000_000, "the module has more than 2,000,000 words and line ends"),
    "cases": (
        lambda: kernel(f"switch %n {{ {repeated('case # { }', 100_000)} }}"),
        "a kernel or func has more than 100,000 ops",
    ),
    "ops": (lambda: kernel("fence\n" * 100_001), "a kernel or func has more than 100,000 ops"),
    "funcs": (lambda: repeated("func @f#() { fence }", 130_000), "the module has more than 250,000 ops"),
    "nesting": (lambda: kernel(nest(limits.MAX_NESTING + 1)), TOO_DEEP),
    "far deeper nesting": (lambda: kernel(nest(500_000)), TOO_DEEP),
    "else if": (lambda: kernel("if %c { } else " * 300 + "{ }"), TOO_DEEP),
    "nesting through a call": (
        lambda: f"func @f(%c: bool) {{ {nest(200, 'fence')} }}\n" + kernel(nest(57, "call @f(%c)")),
        TOO_DEEP + " once calls are inlined",
    ),
    "breaks before barriers": (
        lambda: kernel("unroll for %k in range(1) { " + "if %c { break }; sync_cube\n" * 300 + "}"),
        TOO_DEEP + " once loops are unrolled",
    ),
    "calls": (lambda: chain(300, 1), "calls are nested more than 256 deep"),
    "inlining": (lambda: chain(60, 2), INLINED),
    "routines": (lambda: kernel(repeated("%s# = sin %f", 2501)), INLINED),
    "shuffles": (
        lambda: kernel("%v: vec<f32, 16> = splat %f\n" + repeated("%s# = plane_shuffle_xor %v, 1", 625)),
        INLINED,
    ),
    "narrow floats": (lambda: kernel("unroll for %k in range(10001) { %h: bf16 = cast %f }"), UNROLLED),
    "trips": (lambda: kernel("unroll for %k: u64 in range(0xFFFFFFFFFFFFFFFF) { }"), UNROLLED),
    "trips of a routine": (lambda: kernel("unroll for %k in range(2501) { %s = pow %f, %f }"), UNROLLED),
    "nested trips": (
        lambda: kernel(repeated("unroll for %# in range(10) {", 9) + "fence" + "}" * 9),
        UNROLLED,
    ),
    "local memory": (
        lambda: kernel("%s: local<u8, 0x1000000000000> = alloc"),
        f"@k needs {2**48} bytes of local memory, but apple7 has 8192",
    ),
    "shared memory": (
        lambda: kernel("%s: shared<u8, 0x1000000000000> = alloc"),
        f"@k needs {2**48} bytes of shared memory, but apple7 has 32768",
    ),
    "constant memory": (
        lambda: kernel(f"%s: constant<u64, 8194> = alloc [{'1,' * 8194}]"),
        "@k needs 65552 bytes of constant memory, but apple7 has 65536",
    ),
    "rank": (
        lambda: kernel("", params="%t: tensor<f32, 1000000000>"),
        "a tensor cannot have rank 1000000000",
    ),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_past_a_limit(case):
    text, message = TOO_LARGE[case]
    started = time.process_time()
    assert [fault.message for fault in errors_of(compile_text, text())] == [message]
    assert time.process_time() - started < 10


def test_the_kernels_of_one_compile_share_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MODULE_OPS", 250)
    module = cubec.parse(repeated("kernel @k#() cube_dim(1) { unroll for %k in range(100) { fence } }", 5))
    (fault,) = errors_of(cubec.compile, module, target="msl")
    assert "more than 250 ops between them" in fault.message and fault.location.line == 3
    assert cubec.compile(module, target="msl", kernel="k4").code.count("thread_fence") >= 100


def test_the_glance_counts_each_op_once(monkeypatch):
    body = """
        %u: constant<u8, 2> = alloc [
          1,
          2]  // a; b; {
        if %c { print "a; b \\" {{ c" } else if %c { } else
        { fence } loc("a;b", 1)
        switch %n { case 1, 2 { fence }; default { } }
        store %y[
          %i], 1.0
        for %k in range(
          4) { } loc("{", 2)
    """
    lines = (kernel(body) + "//" * 20_000).splitlines()
    assert len(cubec.parse("\n".join(lines)).functions["k"].body.all_ops()) == 9
    monkeypatch.setattr(limits, "MAX_OPS", 10)  # The case counts too.
    check_lines(lines, "a.cube")
    monkeypatch.setattr(limits, "MAX_OPS", 9)
    assert errors_of(check_lines, lines, "a.cube")[0].location.line == 10


@pytest.mark.parametrize(
    "text", [kernel(nest(limits.MAX_NESTING)), chain(limits.MAX_NESTING - 1, 1)], ids=["blocks", "calls"]
)
def test_at_a_limit(text):
    round_trip(cubec.parse(text))
    assert "cube_k" in compile_text(text).code


def test_a_flood_of_faults_is_cut_short():
    assert len(errors_of(cubec.parse, kernel("neg %g\n" * 500))) == 100
    assert len(errors_of(cubec.parse, kernel("= =\n" * 500))) == 10
    assert len(errors_of(cubec.parse, kernel("= =\n" * 50_000))) == 1


def test_the_page_states_each_limit():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    wanted = [f"| {number:,} |" for number in rows] + [
        f"| {n} |" for n in (limits.OPS_IN_A_ROUTINE, limits.OPS_IN_AN_EMULATION)
    ]
    wanted += [f"{effort.MOST_INSTRUCTIONS:,} instructions", f"{effort.MOST_BLOCKS:,} basic blocks"]
    assert [text for text in (*wanted, f"most {MOST_STACK_BYTES >> 20} MiB") if text not in page] == []


def each_unit(body, funcs=""):
    """`body` computes %r from %i, the unit's position."""
    return funcs + kernel(f"%i = absolute_pos\n{body}\nstore %y[%i], %r", params="%y: mut buffer<index>")


def early_returns(count):
    tests = repeated("%c# = eq %i, #; if %c# { %r = mul %i, 3; return %r }", count)
    return each_unit("%r = call @f(%i)", f"func @f(%i: index) -> index {{ {tests}; return 1 }}")


def delay_line(stages):
    """Each var differs between units only because the next one does."""
    shifts = repeated("%a# = load %v^; store %v#, %a#", stages)
    loop = f"for %k in range({stages + 1}) {{ {shifts}; store %v{stages}, %i }}"
    return each_unit(repeated("%v#: var<index> = alloc 0", stages + 1) + f"\n{loop}\n%r = load %v0")


def loads(count):
    piece = "%j# = add %i, #; %a# = load %y[%j#]; %b# = and %a#, %zero; %s^ = add %s#, %b#"
    body = "%zero = shr %i, 20; %s0 = add %i, 5\n" + repeated(piece, count)
    return each_unit(f"{body}\n%r = add %s{count}, 0")


UNITS = np.arange(192)
STRAINING = {
    "nested branches": (
        lambda: each_unit(
            "%c = lt %i, 100; %v: var<index> = alloc 7\n" + nest(256, "store %v, %i") + "\n%r = load %v"
        ),
        np.where(UNITS < 100, UNITS, 7),
    ),
    "early returns": (lambda: early_returns(70), np.where(UNITS < 70, 3 * UNITS, 1)),
    "a chain of conditions": (
        lambda: each_unit(
            "%c0 = lt %i, 100\n"
            + repeated("%d# = not %c#; %e# = not %d#; %c^ = and %c#, %e#", 500)
            + "\n%v: var<index> = alloc 7; if %c500 { store %y[%i], 0; store %v, %i }; %r = load %v"
        ),
        np.where(UNITS < 100, UNITS, 7),
    ),
    "a delay line": (lambda: delay_line(100), UNITS),
}
TAKING_MINUTES = {
    "a chain of slices": (
        lambda: each_unit(
            "%s0 = slice %y, 0, 2000\n" + repeated("%s^ = slice %s#, 0, 2000", 12000) + "\n%r = len %s12000"
        ),
        np.full(192, 192),
    ),
    "the most ops": (lambda: loads(24_998), UNITS + 5),
    "the most early returns": (lambda: early_returns(24_000), 3 * UNITS),
    "a long delay line": (lambda: delay_line(3000), UNITS),
}

IN_A_SMALL_THREAD = """
import sys, threading
import numpy as np
import cubec

def work(text):
    module, y = cubec.parse(text), np.full(192, 999, np.uint32)
    cubec.client("cpu").kernel(module).launch(3, y)
    cubec.compile(module, target="ptx"), cubec.compile(module, target="msl")
    print(y.tolist())

threading.stack_size(512 << 10)
(thread := threading.Thread(target=work, args=[sys.stdin.read()])).start()
thread.join()
"""


@sampled(one_in=2)
@pytest.mark.parametrize("case", [*STRAINING, *(pytest.param(case, marks=slow) for case in TAKING_MINUTES)])
def test_a_straining_kernel_compiles_and_runs_in_a_thread_with_a_small_stack(case):
    make, expected = (STRAINING | TAKING_MINUTES)[case]
    done = subprocess.run(
        [sys.executable, "-c", IN_A_SMALL_THREAD], input=make(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, done.stdout) == (0, "", f"{expected.tolist()}\n")


def test_the_dumps_of_many_early_returns_are_valid_input(tmp_path):
    cubec.compile(cubec.parse(early_returns(260)), target="msl", opt_level=0, dump_ir=tmp_path)
    y = np.full(192, 999, np.uint32)
    cubec.client("interp").kernel(next(tmp_path.rglob("*legalize.cube"))).launch(3, y)
    assert (y == 3 * UNITS).all()


@pytest.mark.parametrize("device", ["cpu", "interp"])
def test_many_early_exits_of_an_unrolled_loop(device):
    exits = repeated(
        "%b# = eq %i, 1#0; if %b# { break }; %c# = eq %i, #; if %c# { continue }; store %v, #", 40
    )
    exits += "; %s = load %n; %t = add %s, 100; store %n, %t"
    body = f"%v: var<index> = alloc 77; %n: var<index> = alloc 0; unroll for %k in range(2) {{ {exits} }}"
    module = cubec.parse(each_unit(f"{body}; %p = load %v; %q = load %n; %r = add %p, %q"))
    y = np.full(1408, 999, np.uint32)
    cubec.client(device).kernel(module).launch(22, y)
    last = {**{n: n - 1 for n in range(40)}, **{int(f"1{n}0"): n - 1 for n in range(40)}, 0: 77, 100: 77}
    assert y.tolist() == [last.get(unit, 239) for unit in range(1408)]


@pytest.mark.parametrize("level", range(4))
def test_a_kernel_on_its_own_stack_comes_back_from_it(level, monkeypatch):
    monkeypatch.setattr("cubec.codegen.cpu.emitter.MOST_STACK_BYTES", 0)
    artifact = cubec.compile(cubec.parse(loads(3)), target="obj", opt_level=level)
    y = np.full(192, 999, np.uint32)
    cubec.client("cpu").kernel(artifact).launch(3, y)
    assert (y == UNITS + 5).all() and artifact.manifest["kernels"][0]["scratch_bytes"] > 0


@pytest.mark.parametrize("last", ["call @wait()", "store %trips, 2"])
def test_many_early_returns_leave_a_barrier_uniform(last):
    exits = repeated("%c# = eq %n, #; if %c# { return }", 34)
    divergent = "%u = unit_pos; %d = gt %u, 3; if %d { return }; fence"
    funcs = "func @wait() { sync_cube }\n"
    funcs += f"func @f(%n: i32, %trips: var<u32>) {{ {exits}; {last}; {divergent} }}\n"
    body = (
        "%trips: var<u32> = alloc 0; call @f(%n, %trips); %g = load %trips; for %k in range(%g) { sync_cube }"
    )
    assert "threadgroup_barrier" in compile_text(funcs + kernel(body)).code


def test_a_delay_line_of_branches_takes_few_sweeps(monkeypatch):
    stages = repeated("%a# = load %v^; if %a# { store %v#, true }", 50)
    body = repeated("%v#: var<bool> = alloc false", 51) + "\n%u = unit_pos; %d = gt %u, 3\n"
    body += f"for %k in range(%n) {{ {stages}; store %v50, %d }}; %r = load %v0; if %r {{ sync_cube }}"
    sweeps, repetition = [], Uniformity._repetition
    monkeypatch.setattr(Uniformity, "_repetition", lambda *args: sweeps.append(repetition(*args)))
    (fault,) = errors_of(compile_text, kernel(body))
    assert "not uniform" in fault.message and len(sweeps) < 5


@pytest.mark.parametrize(
    "op",
    [
        f'print "{"x" * 200_000}"',
        f'fault_unless false, "assert", "{"x" * 200_000}"',
        f"switch %i {{ case {str([*range(10_000)])[1:-1]} {{ }} default {{ }} }}",
    ],
    ids=["print", "fault", "labels"],
)
def test_long_messages_and_lists_count_in_each_copy(op):
    module = cubec.parse(f"kernel @k(%i: u32) cube_dim(1) {{ unroll for %j in range(1000) {{ {op} }} }}")
    with pytest.raises(cubec.CompileError, match="ops once this loop is unrolled"):
        cubec.compile(module, target="msl")


@pytest.mark.parametrize("op", ['print "#"', "%# = absolute_pos"])
def test_a_long_token_takes_little_memory(op):
    cubec.parse(kernel(""))  # The first parse loads the grammar.
    tracemalloc.start()
    try:
        cubec.parse(kernel(op.replace("#", "x" * 200_000)))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
