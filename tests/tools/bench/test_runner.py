"""The checks, the timing and the tables, without the command."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest

import cubec
from cubec.tools.bench import cases, report, timing
from cubec.tools.bench.arrays import HostArrays, TorchArrays
from cubec.tools.bench.comparing import BenchmarkRow, Measurement
from cubec.tools.bench.peers import Implementation, Peers
from cubec.tools.bench.runner import Runner
from cubec.tools.bench.stalling import stall
from cubec.tools.bench.tables import COPY, Section, table_for
from cubec.tools.bench.timing import Effort, Pace, QueueTimer, time_in_turns

BRIEF = Effort(rounds=2, batch_seconds=1e-5)
SMALL = [
    cases.Matmul("f32", (9, 17, 33)),
    cases.Matmul("f32", (9, 17, 33), batch=3, transposed_b=True),
    cases.ArraySum("f32", (40_001,)),
    cases.Gelu("f32", (1001,)),
    cases.Softmax("f32", (7, 100)),
    cases.LayerNorm("f32", (7, 100)),
    cases.Transpose("f32", (70, 45)),
    cases.Scan("f32", (40_001,)),
    cases.Histogram("u8", (4001,)),
]


@pytest.fixture
def arrays():
    return HostArrays(cubec.client("cpu"))


def error_of(arrays, case, runs_for):
    """The worst error of the runs that `runs_for(operands, out)` gives, or None if there are none."""
    operands, out = [arrays.random(spec) for spec in case.operands()], arrays.empty(case.result())
    exact = arrays.exact(case, operands)
    errors = [arrays.error_of(out, exact, run) for run in runs_for(operands, out)]
    return np.max(errors) if errors else None


def runs_of(peer, case, name=None):
    return lambda operands, out: [
        each.run for each in peer.implementations(case, *operands, out=out) if name in (None, each.name)
    ]


@pytest.mark.parametrize("name", ["numpy", "numba", "torch"])
def test_peers_agree_with_the_exact_results(name, arrays, monkeypatch):
    pytest.importorskip(name)
    peer = Peers("cpu").load(name)
    # Numba's loops run as Python here, since they take ten seconds to compile.
    for attribute, value in list(vars(peer).items()):
        if hasattr(value, "py_func"):
            monkeypatch.setattr(peer, attribute, value.py_func)
            for kind in [kind for kind, function in peer._FUNCTIONS.items() if function is value]:
                monkeypatch.setitem(peer._FUNCTIONS, kind, value.py_func)
    errors = {case: error_of(arrays, case, runs_of(peer, case)) for case in SMALL}
    absent = {case.label for case, error in errors.items() if error is None}
    assert absent == {"numpy": {"GELU"}, "numba": {"matmul"}, "torch": set()}[name]
    assert [
        case for case, error in errors.items() if error is not None and not error <= case.tolerance()
    ] == []


def test_pytorch_can_make_and_check_every_kind_of_cuda_row():
    torch = pytest.importorskip("torch")
    arrays, peer = TorchArrays(torch, "cpu"), Peers("cpu").load("torch")
    for case in (case.shrunk() for section in table_for("cuda", quick=True) for case in section.cases):
        name = "FlashAttention-2" if isinstance(case, cases.Attention) else None
        assert error_of(arrays, case, runs_of(peer, case, name)) <= case.tolerance(), case.name


def test_exact_attention_and_gelu():
    q = k = np.zeros((1, 2, 3, 1))
    v = np.array([3.0, 6, 9, 0, 2, 4]).reshape(q.shape)
    assert cases.Attention("f32", q.shape).exact(np, q, k, v).ravel() == pytest.approx([6, 6, 6, 2, 2, 2])
    causal = cases.Attention("f32", q.shape, causal=True)
    assert causal.exact(np, q, k, v).ravel() == pytest.approx([3, 4.5, 6, 0, 1, 2])
    x = np.linspace(-12, 12, 1001)
    wanted = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x]
    assert cases.Gelu("f32", x.shape).exact(np, x) == pytest.approx(wanted, abs=1e-8)


def test_tf32_does_not_pass_for_f32(arrays):
    def with_ten_bits(operands, out):
        a, b = (operand.astype(np.float16).astype(np.float32) for operand in operands)
        return [lambda: a @ b]

    case = cases.Matmul("f32", (64, 64, 256))
    assert error_of(arrays, case, with_ten_bits) > case.tolerance()


def compared(**variants):
    """A row of transpose, with a peer that has these variants."""

    def implementations(case, x, out):
        return [Implementation("peer", lambda run=run: run(x, out), name) for name, run in variants.items()]

    runner = Runner(cubec.client("cpu"), BRIEF)
    runner.peers.load = lambda name: SimpleNamespace(implementations=implementations)
    return runner.run(cases.Transpose("f32", (70, 45)), [COPY, "peer"])


def one_element_unwritten(x, out):
    out.ravel()[:-1] = x.T.ravel()[:-1]
    return out


def right(x, out):
    return x.T


def raises(x, out):
    raise RuntimeError("no such back end")


def one_element_off(x, out):
    out[...] = x.T
    out[44, 69] += 0.01
    return out


@pytest.mark.parametrize("run", [one_element_off, one_element_unwritten, lambda x, out: x])
def test_a_wrong_unwritten_or_misshapen_result_is_not_timed(run, monkeypatch):
    monkeypatch.setattr("cubec.tools.bench.arrays._CHECKED_AT_ONCE", 1000)
    row = compared(good=right, bad=run)
    assert [(score.verdict, score.rate is None) for score in row.scores] == [
        ("right", False),
        ("right", False),
        ("wrong", True),
    ]
    assert list(row.ratios()) == ["device copy"]
    assert not row.passed


def test_a_peer_that_raises_is_reported_and_its_other_variants_go_on():
    row = compared(only=raises)
    assert (row.scores[2].verdict, row.scores[2].reason) == ("failed", "only: RuntimeError: no such back end")
    assert row.passed
    score = compared(first=raises, second=right).scores[2]
    assert (score.verdict, score.variant) == ("right", "second") and score.reason.startswith("first: ")


def test_rates_count_each_implementations_own_bytes_and_the_fastest_variant(monkeypatch):
    monkeypatch.setattr(
        "cubec.tools.bench.comparing.time_in_turns", lambda *_: [[1, 2, 9], [4] * 3, [8] * 3, [1] * 3]
    )
    row = compared(slow=right, fast=right)
    assert row.scores[0].rate == 2 * 70 * 45 * 4 / 2
    assert row.ratios() == {"device copy": 2, "peer": 0.5}


def test_the_order_rotates_and_all_get_one_head_start():
    paces = {"short": Pace(5e-6, 20e-6), "long": Pace(1e-3, 20e-6), "waits": Pace(4e-3, 4e-3)}
    turns = []
    timer = SimpleNamespace(
        pace=paces.get, start_turn=lambda *turn: turns.append(turn), batch=lambda *_: len(turns)
    )
    samples = time_in_turns(list(paces), timer, Effort(3, 0.02))
    assert samples == [[6, 9, 10], [5, 7, 12], [4, 8, 11]]
    assert {turn[:2] for turn in turns} == {("short", 100), ("long", 20), ("waits", 5)}
    (head_start,) = {turn[2] for turn in turns}
    assert 100 * (20e-6 - 5e-6) < head_start < 4e-3
    assert timing.spread([1, 2, 4, 5, 100]) == 0.75


@pytest.mark.parametrize(("swing", "least", "most"), [(0.0, 9, 9), (0.02, 20, 40), (0.05, 150, 200)])
def test_rounds_go_on_until_each_median_is_sure(swing, least, most):
    times = {"steady": itertools.repeat(1.0), "swinging": itertools.cycle([1 - swing, 1, 1 + swing])}
    timer = SimpleNamespace(
        pace=lambda run: Pace(1.0), start_turn=lambda *_: None, batch=lambda run, _: next(times[run])
    )
    steady, swinging = time_in_turns(list(times), timer, Effort(9, 0.02, extra_seconds=600))
    assert least <= len(steady) == len(swinging) <= most


def test_a_turn_has_its_batches_of_fixed_calls_until_its_time_is_up():
    timer = SimpleNamespace(start_turn=lambda *_: None, batch=lambda seconds, calls: seconds * calls / 10)
    quick, slow = time_in_turns([1, 30], timer, Effort(3, calls=10, batches=5, turn_seconds=500))
    assert (quick, slow) == ([1] * 15, [30] * 6)


def test_a_batch_is_queued_behind_a_stall():
    timer, states = QueueTimer(cubec.client("cpu")), []
    timer._steps_per_second = 1000
    timer.start_turn(None, 2, head_start=0.004)
    timer.batch(lambda: states.append(timer._state.numpy()[0]), 2)
    assert states == [(1 * 1 + 2) ** 2 + 3] * 2
    assert min(timer.pace(lambda: stall.launch(1, timer._state, 1000))) > 0


def test_a_mean_says_when_rows_are_missing():
    def row(ours):
        return BenchmarkRow("case", "B", [Measurement("cubec", rate=ours), Measurement("peer", rate=1.0)])

    rows = [row(0.5), row(8.0), row(None)]
    (line,) = report.mean_lines(rows)
    assert " ".join(line.split()) == "geometric mean of 2 of the 3 peer 2.00"
    means = report.section_data(Section("", (), [], averaged=True), rows)["geometric_means"]
    assert means == {"peer": {"ratio": pytest.approx(2), "rows": 2}}


def test_the_tables():
    def names(*arguments):
        return [case.name for section in table_for(*arguments) for case in section.cases]

    for quick in (False, True):
        assert len(set(names("cuda", quick))) == len(names("cuda", quick)) == 27
    assert len(names("cuda", False, ["other SHAPES"])) == 12
    assert names("cuda", False, ["causal", " f16*8192"]) == [
        "matmul f16 8192x8192x8192",
        "attention bf16 4x16x4096x128 causal",
    ]
    (by_memory,) = table_for("cuda", False, ["memory"])
    assert {case.operands()[0].nbytes for case in by_memory.cases} == {512 << 20}
    assert {section.peers for section in table_for("metal")} == {()}
    assert cases.Attention("bf16", (4, 16, 4096, 128)).amount() == 4 * 64 * 4096**2 * 128
    assert cases.Matmul("f16", (2, 3, 5), batch=7).amount() == 420


def test_a_clients_own_arrays_serve_where_pytorch_is_absent():
    arrays, case = HostArrays(cubec.client("interp")), cases.Matmul("bf16", (3, 4, 5), 2, transposed_b=True)

    def on_the_host(operands, out):
        a, b = map(arrays.widened, operands)
        assert (b.shape, operands[1].strides) == ((2, 5, 4), (40, 2, 10))
        return [arrays.copier((a @ b).astype(out.dtype), out)]

    assert 0 < error_of(arrays, case, on_the_host) <= case.tolerance()
    assert math.isnan(error_of(arrays, case, lambda operands, out: [lambda: out]))
