import itertools
import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

import cubec
from cubec.ir.parsing import syntax
from cubec.options import CompileOptions, Mode
from cubec.passes.pipeline import pipeline_for
from cubec.target.registry import by_format
from tests.cli.calling import COMMAND, COMPILE, listing, shell
from tests.helpers import require


@pytest.mark.parametrize("target", by_format())
def test_each_target_gives_what_python_gives(cli, target):
    if target == "cubin":
        require("ptxas")
    artifact = cubec.compile(cubec.load("saxpy.cube"), target=target, kernel="saxpy4")
    outcome = cli(f"compile saxpy.cube --target {target} --kernel saxpy4 -o out --manifest out.json")
    assert outcome == (0, "", "")
    assert Path("out").read_bytes() == (
        artifact.code if target in ("obj", "cubin", "spirv") else artifact.code.encode()
    )
    assert json.loads(Path("out.json").read_text()) == artifact.manifest


@pytest.mark.parametrize("mode", Mode)
def test_options_reach_the_compiler(cli, mode):
    Path("k.cube").write_text("comptime %a: u8 = 1; comptime %b: f32 = 1; kernel @k() cube_dim(%a) { }")
    line = f"compile k.cube --target msl --arch apple9 --mode {mode} -O1 -Da=0x10 -D b=-inf"
    manifest = json.loads(cli(line + " -o /dev/null --manifest -").out)
    assert manifest["arch"] == "apple9"
    assert manifest["options"] == {"mode": mode, "opt_level": 1, "constants": {"a": "16", "b": "-inf"}}


def test_a_profile_names_the_architecture(cli):
    cubec.properties("sm_86").save("small.json")
    assert ".target sm_86" in cli("compile saxpy.cube --target ptx --properties small.json").out


def test_the_null_device_is_not_taken_for_standard_output():
    done = subprocess.run([*COMMAND, *COMPILE.split(), "-o", os.devnull], capture_output=True, check=True)
    assert done.stdout == b""


def test_standard_input_gives_the_same_code_whatever_the_hash_seed(cli):
    expected = cli("compile saxpy.cube --target ptx")
    assert shell("cat saxpy.cube | cubec compile - --target ptx", PYTHONHASHSEED="7") == expected


def passes_for_units(target, **options):
    steps = pipeline_for(CompileOptions.choose(target, **options))
    return [step.name for step in steps if not step.for_tiles]


def test_dumps_are_numbered_and_compile(cli):
    plain = cli("compile saxpy.cube --target ptx")
    assert cli("compile saxpy.cube --target ptx --dump-ir a/b") == plain
    dumps = sorted(Path("a/b").glob("[0-9]*"))
    stages = ["input", *passes_for_units("ptx")]
    assert [path.name.replace("unchanged-by-", "") for path in dumps][: len(stages)] == [
        f"{n:02}-{name}.cube" for n, name in enumerate(stages)
    ]
    assert {".mlir", ".ll"} <= {path.suffix for path in dumps}
    assert dumps[-1].read_text() == plain.out
    assert cli(f"compile {dumps[len(stages) - 1]} --target msl").status == 0
    cli(f"compile {dumps[3]} --target msl --dump-ir a/b").assert_failed(2, "a dump might overwrite")


def test_a_refusal_keeps_the_dumps_before_it(cli):
    Path("k.cube").write_text("kernel @k(%d: f64) cube_dim(1) { }")
    cli("compile k.cube --target msl --dump-ir d").assert_failed(1, "does not support f64")
    assert max(os.listdir("d")) == "02-unchanged-by-resolve-comptime.cube"


def test_times_go_to_standard_error(cli):
    timed = cli(COMPILE + " -O0 --time-passes")
    assert timed.out == cli(COMPILE + " -O0").out
    rows = re.findall(r"^ *[\d.]+ ms +[\d.]+% +(?:(\d+) ops +)?(.*)$", timed.err, re.MULTILINE)
    counts, names = map(list, zip(*rows, strict=True))
    kernels = cubec.load("saxpy.cube").functions.values()
    assert int(counts[0]) == sum(len(kernel.body.all_ops()) for kernel in kernels) < int(counts[-3])
    assert {"check-support (no change)", "guard-accesses"} <= set(names)
    assert [name.removesuffix(" (no change)") for name in names] == [
        "parse",
        *passes_for_units("msl", opt_level=0),
        "code.metal",
        "total",
    ]


def test_a_tiled_kernel_adds_the_passes_for_tiles(cli):
    Path("k.cube").write_text("kernel @k(%y: mut buffer<i32>) tiled { tile_store %y[0], 1: tile<8, i32> }")
    assert cli("compile k.cube --target msl --dump-ir d").status == 0
    dumped = [re.sub(r"\d+-(unchanged-by-)?", "", path.stem) for path in sorted(Path("d").glob("*.cube"))]
    assert dumped == ["input", *(step.name for step in pipeline_for(CompileOptions.choose("msl")))]
    assert set(dumped) - {"input", *passes_for_units("msl")} == {"simplify-tiles", "lower-tiles"}


@pytest.mark.parametrize("line", [COMPILE, "opt saxpy.cube --passes dce"])
def test_the_parse_is_not_charged_for_building_the_grammar(cli, monkeypatch, line):
    # A clock that jumps by 1000 s when the grammar is built.
    syntax._parser.cache_clear()
    ticks = itertools.count()
    monkeypatch.setattr(
        time, "perf_counter", lambda: next(ticks) / 1e6 + 1000 * syntax._parser.cache_info().currsize
    )
    milliseconds, *_, name = cli(f"{line} --time-passes").err.splitlines()[0].split()
    assert name == "parse"
    assert float(milliseconds) < 1e6


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("compile saxpy.cube", 2, "Missing option '--target'"),
        ("compile saxpy.cube --target pxt", 2, "did you mean 'ptx'?"),
        ("compile saxpy.cube --target PTX", 2, "did you mean 'ptx'?"),
        ("compile saxpy.cube --target ptx --arch sm90", 2, "did you mean 'sm_90'?"),
        (COMPILE + " --arch sm_90", 2, "or cubin or ptx, not msl"),
        (COMPILE + " --arch apple7 --properties p.json", 2, "give either --arch or --properties"),
        (COMPILE + " --mode validated", 2, "did you mean 'validate'?"),
        (COMPILE + " -O4", 2, "4 is not in the range"),
        (COMPILE + " -D tile", 2, "'tile' is not of the form NAME=VALUE"),
        (COMPILE + " -D a=1 -D a=2", 2, "'a' is given twice"),
        (COMPILE + " -o ./saxpy.cube", 2, "./saxpy.cube is an input"),
        (COMPILE + " -o a --manifest a", 2, "a is taken by another output"),
        (COMPILE + " --manifest -", 2, "<stdout> is taken by another output"),
        (COMPILE + " -o ''", 2, "the name of an output is empty"),
        ("compile none.cube --target msl", 1, "none.cube: error: cannot read it: No such file"),
        ("compile . --target msl", 1, ".: error: cannot read it: Is a directory"),
        ("compile /dev/null --target msl", 1, "the module has no kernel"),
        (COMPILE + " --kernel saxyp", 1, "did you mean 'saxpy'?"),
        (COMPILE + " -D tile=1", 1, "the module has no comptime constant 'tile'"),
        (COMPILE + " --properties saxpy.cube", 1, "saxpy.cube:1:1: error: not valid JSON"),
        (COMPILE + " -o no/out", 1, "no/out: error: cannot write it: No such file"),
        (COMPILE + " -o .", 1, "cannot write it: Is a directory"),
        (COMPILE + " -o new/", 1, "cannot write it: Is a directory"),
        (COMPILE + " -o out --manifest no/out.json", 1, "no/out.json: error: cannot write it"),
        (COMPILE + " --dump-ir saxpy.cube", 1, "cannot make this folder: File exists"),
    ],
)
def test_a_failure_says_why_and_writes_nothing(cli, line, status, words):
    cli(line).assert_failed(status, words)
    assert listing() == ["saxpy.cube"]
