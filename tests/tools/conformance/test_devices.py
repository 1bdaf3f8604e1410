"""The suite on every device that this machine has, or can stand in for."""

import re
from functools import cache

import pytest

import cubec
from cubec.target.cpu import cpu_target
from cubec.tools.conformance.suite import Status, all_cases
from cubec.tools.conformance.trial import Subject
from tests.codegen.spirv.profiles import bare_client
from tests.sampling import sampled, skip_as_slow
from tests.standin import standin_client
from tests.validation import vulkan_client

ARCHES = ("x86-64", "x86-64-v3", "x86-64-v4")
DEVICES = ("interp", "cpu", *ARCHES, "standin", "cuda", "cuda-O0", "cpu-huge", "cuda-huge")
"""The last two compile each case as they would a huge kernel: unoptimised, and on a stack of its own."""
DEVICES += ("vulkan", "vulkan-bare")
"""The last compiles as for a driver with hardly any optional feature."""


def one_in(case, device):
    if device == "interp":
        return 1
    if device.startswith("vulkan"):  # lavapipe takes seconds to compile matrices.
        return 10 if device == "vulkan" and case.family != "matrices" else 48
    if case.family == "matrices":  # Each takes about half a second to compile.
        return 8 if device in ("cpu", "standin") else 48
    # The baseline lacks instructions for floats that the host has, so those get other code.
    if device == "x86-64" and case.family in ("arithmetic", "casts"):
        return 8
    return {"cpu": 4, "standin": 6}.get(device, 36)


@cache
def absence(device):
    """Why this machine cannot test the device, if it cannot."""
    if device in ARCHES:
        missing = sorted(set(cpu_target(device).features) - set(cpu_target("host").features))
        return missing and f"this CPU cannot run {device}: it lacks {', '.join(missing)}"
    if device.startswith("cuda") and not any(each.client_name == "cuda:0" for each in cubec.devices()):
        return "there is no CUDA device"
    return None


@cache
def subject(device):
    if device == "interp":
        return Subject(cubec.client("interp"), emulated=True)
    if device == "standin":
        return Subject(standin_client(), emulated=True)
    if device == "vulkan":
        return Subject(vulkan_client())
    if device == "vulkan-bare":
        return Subject(bare_client())
    if device in ARCHES:
        return Subject(cubec.client("cpu"), arch=device)
    name, _, level = device.removesuffix("-huge").partition("-O")
    return Subject(cubec.client(name), opt_level=int(level) if level else None)


@cache
def outcome(case, device):
    with pytest.MonkeyPatch.context() as patch:
        if device.endswith("-huge"):
            patch.setattr("cubec.codegen.mlir.effort.MOST_BLOCKS", 0)
            patch.setattr("cubec.codegen.cpu.emitter.MOST_STACK_BYTES", 0)
        return case.run(subject(device))


@sampled(one_in, per=["device"])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_device_conforms_with_the_interpreters_bits(case, device):
    if reason := absence(device):
        pytest.skip(reason)
    if device.startswith("vulkan") and re.search("matrices/control|positions_past", case.name):
        skip_as_slow()
    result = outcome(case, device)
    if result.status is Status.SKIPPED:
        pytest.skip(f"{device}: {result.reasons[0]}")
    if result.status is Status.FAILED:
        pytest.fail("\n".join(result.reasons), pytrace=False)
    if device.startswith("vulkan"):
        reference = outcome(case, "interp").digests
        kept = {label: digest for label, digest in result.digests.items() if "but for subnormals" in label}
        assert [label for label, digest in kept.items() if reference[label] != digest] == []
    elif device not in ("interp", "standin"):
        # A math function passes with any result within its bound, but must give the same one everywhere.
        reference = outcome(case, "interp").digests
        assert [
            label for label, digest in result.digests.items() if reference.get(label, digest) != digest
        ] == []
        if case.family == "functions":
            assert result.digests.keys() == reference.keys()


FLUSHED = [case for case in all_cases() if case.family in ("arithmetic", "casts", "functions", "vectors")]


@sampled(one_in=48)
@pytest.mark.parametrize("case", FLUSHED, ids=lambda case: case.name)
def test_metal_conforms_where_subnormals_are_flushed(case):
    """No expansion needs a subnormal for a normal result, and the suite forgives what Apple may do."""
    result = case.run(Subject(standin_client(flushes=True)))
    if result.status is Status.SKIPPED:
        pytest.skip(result.reasons[0])
    assert result.status is Status.PASSED, "\n".join(result.reasons)


def test_the_digests_cover_math_functions_but_not_fast_math():
    cases = {case.name: case for case in all_cases()}
    exact = outcome(cases["functions/bound/circular/f32/loaded"], "interp").digests
    fast = outcome(cases["functions/fast_math/f32/all"], "interp").digests
    assert "sin f32 -> f32 (loaded)" in exact
    assert "sin f32 -> f32 (loaded)" not in fast
