"""A few seeded rounds of each fuzzer, with no guidance, so that none of them rots."""

import random
import re

import pytest

import cubec
from cubec.diagnostics import InternalError
from cubec.ir import limits
from cubec.ir.core import OPS
from tests.fuzz.inputs import seeds
from tests.fuzz.inputs.targets import MOST_OPS, TARGETS


@pytest.mark.parametrize(
    ("name", "rounds"), [("parser", 60), ("verifier", 25), ("mlir", 20), ("bundle", 150), ("profile", 30)]
)
def test_mutated_seeds_are_taken_or_refused(name, rounds, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPS", MOST_OPS)
    target, choices = TARGETS[name], random.Random(name)
    corpus = target.seeds()
    mutated = [target.mutate(*choices.sample(corpus, 2), choices) for _ in range(rounds)]
    assert set(map(target.examine, mutated)) == {True, False}


def test_the_seeds_use_every_op():
    assert set(OPS) <= set(re.findall(r"\w+", b" ".join(seeds.modules()).decode()))


def test_a_bug_in_a_pass_is_not_taken_for_a_refusal(monkeypatch):
    def crash(*arguments, **options):
        raise InternalError("a pass", "planted", "")

    monkeypatch.setattr(cubec, "compile", crash)
    with pytest.raises(InternalError):
        TARGETS["verifier"].examine(seeds.modules()[0])
