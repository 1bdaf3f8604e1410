import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

CASES = """
import pytest
from tests.sampling import sampled, slow

@sampled(one_in=4, per=["device"])
@pytest.mark.parametrize("device", ["cpu", "interp", "cuda"])
@pytest.mark.parametrize("n", range(12))
def test_it(n, device): ...

@slow
def test_long(): ...
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)

    def passed_and_output(*args, seed="a", exhaustive="0"):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        variables |= {"CUBEC_TEST_SEED": seed, "CUBEC_TEST_EXHAUSTIVE": exhaustive, "PYTHONPATH": str(ROOT)}
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        command = [sys.executable, "-m", "pytest", "-p", "tests.sampling", "-rps", *args]
        output = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
        return set(re.findall(r"PASSED \S+::(\S+)", output)), output

    return passed_and_output


def test_the_sample_changes_with_the_seed_but_not_in_size(run):
    (first, output), (second, _) = run(), run(seed="b")
    assert first != second
    for passed in first, second:
        assert [sum(device in name for name in passed) for device in ("cpu", "interp", "cuda")] == [3, 3, 12]
    assert "sample: CUBEC_TEST_SEED=a " in output
    assert re.findall(r"SKIPPED \[(\d+)\].*CUBEC_TEST_EXHAUSTIVE=1 runs it", output) == ["18", "1"]
    assert run("-k", "interp")[0] == {name for name in first if "interp" in name}


def test_a_vulkan_case_takes_no_others_place(run, tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES.replace(', per=["device"]', "").replace("interp", "vulkan"))
    passed, _ = run(seed="b")
    assert [sum(device in name for name in passed) for device in ("cpu", "vulkan")] == [3, 3]


def test_the_switch_runs_every_case_and_so_does_naming_each(run):
    everything, _ = run(exhaustive="1")
    assert len(everything) == 37
    named = everything - {"test_long"}
    assert run(*(f"test_cases.py::{name}" for name in named))[0] == named
