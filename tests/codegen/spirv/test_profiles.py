"""What the passes make for other drivers keeps the meaning, on the interpreter, and its code is valid."""

import pytest

from cubec.tools.conformance.suite import Status, all_cases
from cubec.tools.conformance.trial import Subject
from tests.codegen.spirv.profiles import PROFILES, LoweredForVulkan
from tests.sampling import sampled, skip_as_slow

# The others are about the runtime, or about limits that the interpreter's profile does not share.
CASES = [case for case in all_cases() if case.family not in ("arguments", "limits", "topology", "debug")]


@sampled(lambda case, **_: 12 if case.family in ("planes", "barriers") else 120)
@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_passes(case, name):
    if "matrices/control" in case.name:
        skip_as_slow()
    outcome = case.run(Subject(LoweredForVulkan(PROFILES[name]), emulated=True))
    if outcome.status is Status.SKIPPED:
        pytest.skip(outcome.reasons[0])
    assert outcome.status is Status.PASSED, "\n".join(outcome.reasons)
