"""Leaves out cases, so that the tests fit a small machine, and reports each one as skipped.

`@sampled(one_in=4)` runs a quarter of a test's cases: those whose names hash lowest with the commit. `@slow`
runs none. A case on a CUDA device, or one that the command line names, is always in the sample.
"""

import hashlib
import os
import subprocess
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest

from tests.helpers import ROOT

_LEFT_OUT = pytest.StashKey[bool]()
_EVERYTHING = os.environ.get("CUBEC_TEST_EXHAUSTIVE") == "1"

slow = pytest.mark.slow


def sampled(one_in, per=()):
    """`one_in` is a number, or a function that gives it from a case's parameters, which it gets by name.

    Cases are drawn separately for each `one_in` and each value of the parameters in `per`. Keeping the
    expensive ones apart in that way makes every commit's sample cost about the same.
    """
    return pytest.mark.sampled(one_in=one_in, per=per)


def draw(cases, count, name=str):
    """The same `count` cases in every process of a run."""
    return sorted(cases, key=lambda case: hashlib.sha256(f"{SEED} {name(case)}".encode()).digest())[:count]


def share(cases, one_in):
    """For a test that loops over its cases."""
    return cases if _EVERYTHING else draw(cases, max(1, round(len(cases) / one_in)))


def skip_as_slow():
    if not _EVERYTHING:
        pytest.skip("too slow for every run; CUBEC_TEST_EXHAUSTIVE=1 runs it")


def skip_unless_drawn(item, one_in):
    """For a share of many tests' cases together, where even one case of each would cost too much."""
    is_drawn = draw(range(one_in), 1, name=lambda lot: f"{item.nodeid} {lot}") == [0]
    if not (_EVERYTHING or is_drawn or _is_named(item)):
        pytest.skip(_NOT_IN_SAMPLE)


def _is_named(item):
    return any(arg.endswith(f"::{item.name}") for arg in item.config.args)


def _commit():
    """In a copy without history, a digest of the source stands for it."""
    if (ROOT / ".git").exists():
        # A container's user often does not own the checkout.
        git = ["git", "-c", f"safe.directory={ROOT}", "rev-parse", "HEAD"]
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(git, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(ROOT.glob("src/**/*.py"))))).hexdigest()


# xdist's workers inherit the variable, so they agree even if a commit is made while they start.
SEED = os.environ["CUBEC_TEST_SEED"] = os.environ.get("CUBEC_TEST_SEED") or _commit()[:10]
_NOT_IN_SAMPLE = f"not in the sample of CUBEC_TEST_SEED={SEED}; CUBEC_TEST_EXHAUSTIVE=1 runs it"


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "sampled(one_in, per): runs a share of the cases; see tests/sampling.py"
    )
    config.addinivalue_line("markers", "slow: runs only with CUBEC_TEST_EXHAUSTIVE=1")


def pytest_report_header():
    share = "every case runs" if _EVERYTHING else "CUBEC_TEST_EXHAUSTIVE=1 runs every case"
    return f"sample: CUBEC_TEST_SEED={SEED} repeats it; {share}"


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Here a test still has all its cases, so the sample does not depend on `-k` or `--last-failed`."""
    made = yield
    groups = defaultdict(list)
    for item in made if isinstance(made, list) and not _EVERYTHING else ():
        if (mark := item.get_closest_marker("sampled")) and not item.get_closest_marker("slow"):
            params, one_in = item.callspec.params, mark.kwargs["one_in"]
            words = [each for each in params.values() if isinstance(each, str)]
            if not any(each.startswith("cuda") for each in words):
                one_in = one_in(**params) if callable(one_in) else one_in
                # A Vulkan case is often skipped later on, so it must not take another's place.
                groups[one_in, "vulkan" in words, *(params[name] for name in mark.kwargs["per"])].append(item)
    for (one_in, *_), items in groups.items():
        drawn = set(draw(items, max(1, round(len(items) / one_in)), name=lambda item: item.nodeid))
        for item in items:
            item.stash[_LEFT_OUT] = item not in drawn and not _is_named(item)
    return made


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Skips from one place, so that the summary folds them into one line."""
    if item.get_closest_marker("slow"):
        skip_as_slow()
    if item.stash.get(_LEFT_OUT, False):
        pytest.skip(_NOT_IN_SAMPLE)
