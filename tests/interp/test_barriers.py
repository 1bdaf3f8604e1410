"""Takes each sync out of the examples and the library in turn. The sanitizer must report each needed one."""

import operator
import re
import runpy
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.interp.cluster import PlaneMachine
from cubec.interp.fibers import Stopped
from cubec.interp.machine import Machine
from cubec.interp.reports import Reports
from cubec.ir import ops
from tests.helpers import ROOT
from tests.kernels.devices import random
from tests.sampling import sampled

EXAMPLES, LIBRARY = ROOT / "examples", Path(kernels.__file__).parent
BLOCKS = LIBRARY.parent / "lang" / "blocks"
CPU, GPU, AMPERE = "interp", "interp:sm_90", "interp:sm_80"
SYNC = re.compile(r'^\s*(emit\(")?sync_(cube|plane|cluster)\b(?!,)', re.MULTILINE)


@cache
def _kernel(file, name):
    if file.endswith(".cube"):
        return cubec.client(CPU).kernel(EXAMPLES / file)
    found = runpy.run_path(str(EXAMPLES / file))[name]
    return found.kernel if hasattr(found, "winner") else found


def example(file, name, cubes, *args, **keywords):
    def run():
        client = cubec.client(CPU)
        where = {} if file.endswith(".cube") else {"client": client}
        _kernel(file, name).launch(cubes, *args, **keywords, **where)
        client.sync()

    return run


def library(device, function, *args, **keywords):
    def run():
        client = cubec.client(device)
        function(*args, client=client, **keywords)
        client.sync()

    return run


HISTOGRAM = "histogram", 2, random(600, np.uint8), np.zeros(256, np.uint32)
SOFTMAX = "softmax", 2, random(600), random(600), 300
MATMUL = "matmul", (1, 2), random((20, 40)), random((40, 16)), random((20, 16))
CASES = {
    EXAMPLES / "histogram.cube": [example("histogram.cube", *HISTOGRAM)],
    EXAMPLES / "softmax.cube": [example("softmax.cube", *SOFTMAX)],
    EXAMPLES / "matmul.cube": [example("matmul.cube", *MATMUL)],
    EXAMPLES / "in_python.py": [example("in_python.py", *each) for each in (HISTOGRAM, SOFTMAX, MATMUL)],
    EXAMPLES / "fft.py": [example("fft.py", "fft_rows", 2, *np.ones((2, 2, 16), np.complex64), 16, False)],
    EXAMPLES / "tutorial/03_reduction.py": [
        example("tutorial/03_reduction.py", "reduce_rows", 2, random((2, 200)), random(2), operator.add, 0.0)
    ],
    EXAMPLES / "tutorial/04_matmul.py": [example("tutorial/04_matmul.py", *MATMUL, tile=16, rows=4)],
    LIBRARY / "operations/reduce/kernels.py": [
        library(GPU, kernels.sum, random((333, 12)), axis=0),
        library(CPU, kernels.sum, random((21, 300)), axis=0),
    ],
    LIBRARY / "operations/histogram/kernels.py": [library(GPU, kernels.histogram, random(3001, np.uint8))],
    LIBRARY / "operations/scan/rows.py": [library(GPU, kernels.cumsum, random(20_000))],
    LIBRARY / "operations/scan/columns.py": [library(CPU, kernels.cumsum, random((21, 300)), axis=0)],
    LIBRARY / "blocks/transpose.py": [
        library(GPU, kernels.transpose, random((72, 131))),
    ],
}
ROWS = random((2, 301))
IN_PLAIN_FUNCTIONS = {
    BLOCKS / "trees.py": (library(GPU, kernels.softmax, random((2, 3000))), 2),
    LIBRARY / "operations/rowwise/simt/rows.py": (library(CPU, kernels.softmax, ROWS, out=ROWS), 3),
}
"""A run, and how many syncs it has. They bear the line of the kernel that called the function."""
FOR_SPEED = {(LIBRARY / "operations/reduce/kernels.py", 0), (LIBRARY / "operations/scan/columns.py", 0)}
"""By their place among the file's syncs. They order nothing, but make a CPU go through memory row by row."""


def lines_with_syncs(file):
    return [number for number, line in enumerate(file.read_text().splitlines(), 1) if SYNC.match(line)]


def is_at(file, line, op):
    return (op.loc.file, op.loc.line) == (str(file), line)


def outcome_without(is_taken_out, run):
    """The fault or None, and the syncs that were passed over."""
    skipped = {}

    def skipping(execute):
        def without(self, op, mask, operands):
            if isinstance(op, ops.SyncCube | ops.SyncPlane) and is_taken_out(op):
                return skipped.setdefault(op)
            return execute(self, op, mask, operands)

        return without

    def fail_at_once(*args, fail=Reports.fail):
        fail(*args)
        raise Stopped

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Reports, "fail", fail_at_once)
        for machine in (Machine, PlaneMachine):
            patch.setattr(machine, "execute", skipping(machine.execute))
        try:
            run()
        except cubec.KernelFault as fault:
            return str(fault), list(skipped)
    return None, list(skipped)


def test_every_file_with_a_sync_has_a_case():
    files = [*EXAMPLES.rglob("*.cube"), *EXAMPLES.rglob("*.py"), *LIBRARY.rglob("*.py"), *BLOCKS.glob("*.py")]
    assert {file for file in files if lines_with_syncs(file)} == {
        *CASES,
        *IN_PLAIN_FUNCTIONS,
    }


@sampled(one_in=2)
@pytest.mark.parametrize("file", CASES, ids=lambda file: "/".join(file.parts[-2:]))
def test_the_lack_of_each_needed_sync_is_reported(file):
    runs = CASES[file]
    for run in runs:
        run()
    for place, line in enumerate(lines_with_syncs(file)):
        outcomes = [outcome_without(partial(is_at, file, line), run) for run in runs]
        faults = [fault for fault, reached in outcomes if reached]
        assert faults, f"no case reaches line {line}"
        assert any(faults) == ((file, place) not in FOR_SPEED), f"line {line}: {faults}"
        for fault in filter(None, faults):
            assert re.search("race on|fresh|unfinished", fault)


@pytest.mark.parametrize("file", IN_PLAIN_FUNCTIONS, ids=lambda file: file.name)
def test_so_is_that_of_each_sync_that_a_plain_function_emits(file):
    run, count = IN_PLAIN_FUNCTIONS[file]
    syncs = {}
    assert outcome_without(syncs.setdefault, run) == (None, []) and len(syncs) == count
    missed = [n for n, sync in enumerate(syncs) if not outcome_without(partial(operator.is_, sync), run)[0]]
    assert not missed


@sampled(one_in=9)
@pytest.mark.parametrize(("target", "device"), [("mlir", CPU), ("ptx", AMPERE), ("msl", "interp:apple7")])
@pytest.mark.parametrize("case", [HISTOGRAM, SOFTMAX, MATMUL], ids=lambda case: case[0])
def test_no_pass_leaves_a_false_alarm(case, target, device, tmp_path):
    (name, cubes, *args), client = case, cubec.client(device)
    cubec.compile(cubec.load(EXAMPLES / f"{name}.cube"), target=target, dump_ir=tmp_path)
    dumps = sorted(tmp_path.rglob("*.cube"))
    assert len(dumps) > 5
    for dump in dumps:
        client.kernel(dump).launch(cubes, *args)
        client.sync()
