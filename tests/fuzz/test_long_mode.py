"""The long mode outlives what it tests."""

import subprocess
import sys
from dataclasses import replace

from tests.fuzz.case import Block, Case, Part
from tests.fuzz.worker import Worker
from tests.helpers import ROOT
from tests.sampling import slow

FILL = Case(
    "kernel @k(%x: mut buffer<u8>) cube_dim(2) { %i = absolute_pos; store %x[%i], 1 }",
    cube_count=(2,),
    arguments={"x": Part("x", 0, (4,))},
    blocks={"x": Block("u8", 6, "a5")},
)


def long_mode(*arguments):
    command = [sys.executable, "-m", "tests.fuzz", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@slow
def test_a_crash_and_a_hang_cost_one_case_each():
    worker = Worker("cpu", seconds=60)
    # The argument claims to be far longer than its block, and nothing is mapped 128 GiB further on.
    stray = FILL.source.replace("cube_dim(2)", "cube_dim(2) index(64)").replace("[%i]", f"[{1 << 37}]")
    crash = worker.examine(replace(FILL, source=stray, arguments={"x": Part("x", 0, (1 << 38,))}))
    assert (crash.kind, crash.stage) == ("crash", "the interpreter")
    assert worker.examine(FILL) is None
    worker.seconds = 0.5
    assert worker.examine(Case("kernel @k() cube_dim(2) { loop { } }", (2,), {}, {})).kind == "hang"
    worker.stop()


@slow
def test_it_counts_the_kernels_that_agree(tmp_path):
    done = long_mode("--device", "passes", "--count", 3, "--jobs", 2, "--out", tmp_path)
    assert "3 kernels ran" in done.stdout
    assert "3 agreed, 0 mismatched, 0 were refused" in done.stdout
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [])


def test_it_writes_each_failure_as_a_test(tmp_path):
    done = long_mode("--device", "passes", "--count", 1, "--seed", 5, "--timeout", 0, "--out", tmp_path)
    assert (done.returncode, "1 hung" in done.stdout) == (1, True)
    written = {}
    exec((tmp_path / "test_passes_5.py").read_text(), written)
    written["test_it_agrees_with_the_interpreter"]()


def test_a_missing_device_is_an_error_and_no_success():
    done = long_mode("--device", "cdua")
    assert done.returncode == 1
    assert "cannot start cdua: unknown device" in done.stderr
