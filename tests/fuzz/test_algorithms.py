"""A few series of launches on every run, and proof that they would show a condition that goes untested."""

import pytest

import cubec
from cubec.passes.analysis.launch import Launch
from cubec.runtime import fast_launch
from cubec.runtime.variants import LoadedVariant
from tests.fuzz.algorithms import generate
from tests.fuzz.compare import defined_launches, examine, subject
from tests.fuzz.shrink import shrink
from tests.fuzz.test_random_kernels import skip_if_missing
from tests.sampling import share

SEEDS = {
    "cpu": range(8),
    "cpu:x86-64-v3": range(100, 102),
    "cuda": range(200, 230),
    "passes:sm_90": range(300, 304),
}


def findings(device, seeds):
    for seed in seeds:
        case = generate(seed, subject(device).reference.properties)
        if finding := examine(case, device):
            yield seed, case, finding


@pytest.mark.parametrize("device", SEEDS)
def test_random_algorithms_agree_with_the_interpreter(device):
    skip_if_missing(device)
    for seed, _, finding in findings(device, share(SEEDS[device], 1 if device == "cuda" else 3)):
        options = f"--algorithms --device {device} --seed {seed} --count 1"
        pytest.fail(f"{finding}\nto shrink it: python -m tests.fuzz {options}")


def test_few_launches_are_left_out():
    reference = subject("passes:sm_90").reference
    cases = [generate(seed, reference.properties) for seed in range(8)]
    kept = [run for case in cases for run in defined_launches(case, cubec.parse(case.source), reference)]
    assert len(kept) > 0.8 * sum(len(case.launches()) for case in cases)


@pytest.mark.parametrize(
    ("owner", "name", "wrong"),
    [
        (fast_launch, "_suits", lambda assumptions, names: "True"),
        (LoadedVariant, "suits", lambda self, values: True),
        (Launch, "are_apart", lambda self, a, b: True),
    ],
    ids=["the fast launch", "the slow launch", "overlaps"],
)
def test_a_condition_that_goes_untested_is_caught(owner, name, wrong, monkeypatch):
    monkeypatch.setattr(owner, name, wrong)
    _, _, finding = next(findings("passes", range(3, 100)))
    assert finding.kind == "mismatch"


def test_a_series_shrinks_to_a_test_with_fewer_launches(monkeypatch):
    monkeypatch.setattr(LoadedVariant, "suits", lambda self, values: True)
    _, case, finding = next(findings("passes", range(4, 100)))
    small = shrink(case, lambda smaller: examine(smaller, "passes"), attempts=3)
    assert len(small.later) < len(case.later)
    written = {}
    exec(small.as_test("passes", finding), written)
    with pytest.raises(AssertionError):
        written["test_it_agrees_with_the_interpreter"]()
    monkeypatch.undo()
    written["test_it_agrees_with_the_interpreter"]()
