"""The short mode: the same few kernels on every run, and proof that they would show a miscompile."""

import re

import pytest

import cubec
from cubec.codegen.mlir import values
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.passes.analysis import ranges
from cubec.passes.transforms import fold
from cubec.target.cpu import cpu_target
from tests.fuzz.compare import ALLOWED, examine, subject
from tests.fuzz.generator import generate
from tests.fuzz.shrink import shrink
from tests.sampling import share

# Each device gets seeds of its own.
SEEDS = {
    "cpu": range(34),
    "cpu:x86-64": range(100, 108),
    "cpu:x86-64-v3": range(200, 205),
    "cpu:x86-64-v4": range(300, 310),
    "cuda": range(400, 450),
    "standin": range(500, 508),
    "passes:host": range(600, 605),
    "passes:sm_90": range(700, 715),
    "passes:vulkan1.3": range(800, 806),
    "vulkan": range(900, 918),
}


def findings(device, seeds, **options):
    properties = subject(device).reference.properties
    for seed in seeds:
        case = generate(seed, properties)
        if (finding := examine(case, device, **options)) and finding.kind not in ALLOWED:
            yield seed, case, finding


def skip_if_missing(device):
    platform, _, arch = device.partition(":")
    if platform == "cuda" and not any(each.client_name == "cuda:0" for each in cubec.devices()):
        pytest.skip("this machine has no CUDA device")
    if platform == "cpu" and arch and not {*cpu_target(arch).features} <= {*cpu_target("host").features}:
        pytest.skip(f"this CPU cannot run code for {arch}")


@pytest.mark.parametrize("device", SEEDS)
def test_random_kernels_agree_with_the_interpreter(device):
    skip_if_missing(device)
    for seed, _, finding in findings(device, share(SEEDS[device], 1 if device == "cuda" else 3)):
        pytest.fail(
            f"{finding}\nto shrink it: python -m tests.fuzz --device {device} --seed {seed} --count 1"
        )


def test_every_op_that_people_write_is_generated():
    # The interpreter, which judges these kernels, cannot run inline PTX. The intrinsic ops and clusters have
    # rules of order that random kernels would break.
    unwritten = (ops.FaultBuffer, ops.FaultSite, ops.InlinePtx, ops.IntrinsicOp, ops.SyncCluster)
    # Tiled kernels have a generator of their own, and only their lowering writes the last two.
    unwritten += (ops.TileOp, ops.TensorMapOf, ops.RequestedCubes)
    missing = {opcode for opcode, op in OPS.items() if not issubclass(op, unwritten)}
    properties = cubec.properties("sm_90")
    for seed in range(5000):
        missing -= set(re.findall(r"\w+", generate(seed, properties).source))
        if not missing:
            break
    assert not missing


def test_kernels_stay_within_an_edited_profile():
    poor = cubec.properties("apple7")
    poor.features.plane.clear()
    poor.features.memory_reinterpret = poor.features.fence = False
    client = cubec.client("interp", properties=poor)
    sources = [generate(seed, poor, 40).source for seed in range(30)]
    assert all(client.kernel(cubec.parse(source)) for source in sources)


def test_a_wrong_fold_is_caught_and_shrunk(monkeypatch):
    monkeypatch.setitem(fold._NEUTRAL, ops.And, 3)
    # With some earlier seeds, this fold takes the bound from a loop.
    _, case, finding = next(findings("cpu", range(62, 100), opt_levels=[3]))
    assert finding[:2] == ("mismatch", "-O3")
    assert examine(case, "cpu", [0]) is None

    small = shrink(case, lambda smaller: examine(smaller, "passes", [3]), attempts=60)
    assert len(small.source) < 0.7 * len(case.source)
    written = {}
    exec(small.as_test("cpu", finding), written)
    with pytest.raises(AssertionError):
        written["test_it_agrees_with_the_interpreter"]()
    monkeypatch.undo()
    written["test_it_agrees_with_the_interpreter"]()


def test_a_wrong_instruction_is_caught(monkeypatch):
    monkeypatch.setitem(values._ON_INTEGERS, ops.Xor, values._ON_INTEGERS[ops.Or])
    _, _, finding = next(findings("cpu", range(100), opt_levels=[0]))
    assert finding[:2] == ("mismatch", "-O0")


def test_a_wrong_proof_of_bounds_is_caught(monkeypatch):
    monkeypatch.setattr(ranges.Ranges, "is_below", lambda self, value, limit: True)
    _, _, finding = next(findings("passes", range(50), opt_levels=[3]))
    assert "it is marked inbounds" in finding.detail


def test_a_bounds_test_that_is_wrongly_dropped_is_caught(monkeypatch):
    monkeypatch.setattr(ranges.Ranges, "ensures", lambda self, condition: True)
    _, _, finding = next(findings("passes", range(50), opt_levels=[3]))
    assert finding.detail.startswith("the fault is None, but the interpreter's is ")
