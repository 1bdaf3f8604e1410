"""The same few tiled kernels on every run, and proof that they would show a wrong lowering."""

import re
from dataclasses import replace

import pytest

import cubec
from cubec.ir import ops
from cubec.ir.core import OPS, Literal
from cubec.passes.transforms import simplify_tiles
from tests.fuzz.case import Block, Case, Part
from tests.fuzz.compare import ALLOWED, examine, subject
from tests.fuzz.shrink import shrink
from tests.fuzz.test_long_mode import long_mode
from tests.fuzz.test_random_kernels import skip_if_missing
from tests.fuzz.tiles.generator import generate
from tests.sampling import share

SEEDS = {
    "cpu": range(6, 10),
    "interp:sm_90": range(11, 18),
    "interp:sm_80": range(20, 27),
    "standin": range(30, 32),
    "cuda": range(100, 130),
    "vulkan": range(40, 42),
}


@pytest.mark.parametrize("device", SEEDS)
def test_random_tiles_agree_with_the_interpreter(device):
    skip_if_missing(device)
    properties = subject(device).reference.properties
    seeds = share(SEEDS[device], 1 if device == "cuda" else 2)
    findings = {seed: examine(generate(seed, properties), device) for seed in seeds}
    for seed, finding in findings.items():
        command = f"python -m tests.fuzz --tiles --device {device} --seeds {seed}:{seed + 1}"
        assert not finding or finding.kind in ALLOWED, f"{finding}\nto shrink it: {command}"
    assert None in findings.values()


def test_every_op_of_tiles_is_generated():
    missing = {opcode for opcode, op in OPS.items() if issubclass(op, ops.TileOp)}
    missing |= {"call", "break", "continue", "return", "switch", "loop", "units", "stages"}
    for seed in range(500):
        missing -= set(re.findall(r"\w+", generate(seed, cubec.properties("sm_90")).source))
        if not missing:
            break
    assert not missing


def test_a_wrong_lowering_is_caught_and_shrunk(monkeypatch):
    def forget_the_sum(kernel, context):
        for op in kernel.body.all_ops():
            if isinstance(op, ops.TileMatmul):
                op.args = (*op.args[:2], Literal(op.result.ty, 0))

    monkeypatch.setattr(simplify_tiles, "merge_common", forget_the_sum)
    cases = (generate(seed, cubec.properties("host"), 4) for seed in range(1000))
    case = next(
        each for each in cases if re.search(r"<[248], [248], f32> = tile_matmul.*,.*, %", each.source)
    )

    def mismatches(smaller):
        return (finding := examine(smaller, "cpu")) and finding.kind == "mismatch"

    assert mismatches(case)
    small = shrink(case, mismatches, attempts=10)
    assert len(small.source) < len(case.source)
    finding = examine(small, "cpu")
    assert str(cubec.parse(small.as_cube(finding))) == str(cubec.parse(small.source))
    exec(small.as_test("cpu", finding), written := {})
    assert written["CASE"] == replace(small, source=f"\n{small.source}")


def test_a_sum_that_depends_on_its_order_is_no_mismatch():
    source = """kernel @k(%x: mut buffer<f32>) tiled {
      %t: tile<4, f32> = tile_load %x[0], 0.1
      %total = tile_sum %t, 0
      store %x[0], %total
    }"""
    case = Case(source, (1,), {"x": Part("x", 0, (2,))}, {"x": Block("f32", 4, "00")}, opt_level=2)
    assert re.match("error in the interpreter: .*tile_sum .* depends on the order", str(examine(case, "cpu")))


def test_the_long_mode_takes_a_span_of_seeds(tmp_path):
    done = long_mode("--tiles", "--device", "interp", "--seeds", "3:5", "--out", tmp_path)
    assert (done.returncode, "2 agreed" in done.stdout) == (0, True)
