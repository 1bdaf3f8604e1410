"""Random integer expressions and control flow give what CPython gives, where nothing overflows."""

import pytest

from tests.lang import loop_programs
from tests.lang.programs import check
from tests.lang.running import client_or_skip
from tests.sampling import sampled


@pytest.mark.parametrize(("device", "seeds"), [("interp", range(40)), ("cpu", range(4))])
def test_random_programs(device, seeds):
    compared = [check(seed, device) for seed in seeds]
    assert sum(map(bool, compared)) > len(seeds) / 2, "too many programs overflow on every input"


@sampled(one_in=3)
@pytest.mark.parametrize(
    ("device", "seeds"),
    [("interp", range(75)), ("interp", range(75, 150)), ("cpu", range(8)), ("cuda", range(60))],
)
def test_random_loops_in_each_spelling(device, seeds):
    client_or_skip(device)
    verdicts = [loop_programs.check(seed, device) for seed in seeds]
    assert verdicts.count("agreed") > len(seeds) / 3 and "faulted" in verdicts
