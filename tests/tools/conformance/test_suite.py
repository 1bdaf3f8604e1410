"""The suite's own parts: that it notices a wrong answer, and that its expected values are right."""

import math
import re
from fractions import Fraction
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest

import cubec
from cubec.cli.main import main
from cubec.ir.core import OPS
from cubec.ir.ops import BarrierOp
from cubec.tools.conformance import suite
from cubec.tools.conformance.cases.functions import _erf
from cubec.tools.conformance.elements import BYTE_FLOATS, bits_of, dtype, every_code, noise
from cubec.tools.conformance.rounding import convert, ladder, round_exact
from cubec.tools.conformance.suite import Case, Status, all_cases
from cubec.tools.conformance.table import _is_near
from cubec.tools.conformance.trial import Skip, Subject

CASES = {case.name: case for case in all_cases()}


class Miscompiling:
    """The interpreter, given kernels with a mistake in them."""

    def __init__(self, old, new, device="interp"):
        self._client, self._old, self._new = cubec.client(device), old, new

    def __getattr__(self, name):
        return getattr(self._client, name)

    def kernel(self, module, **options):
        return self._client.kernel(cubec.parse(re.sub(self._old, self._new, module.source.text)), **options)


def test_every_case_has_a_name_of_its_own():
    assert len(CASES) == len(all_cases())


def test_every_op_is_in_some_case():
    seen = set()

    def note_ops(module, **options):
        seen.update(op.opcode for function in module.functions.values() for op in function.body.all_ops())
        raise Skip("only read")

    reader = Subject(SimpleNamespace(properties=cubec.properties("host"), kernel=note_ops))
    for name, case in CASES.items():
        if name == "matrices/casts/f16" or not re.search(
            r"literals$|/vec\d|/uniform$|casts/(to|every)|limits/|/(b?f16|f64|flex32|[iu](8|16|64))", name
        ):
            case.run(reader)
    portable = {
        opcode
        for opcode, op in OPS.items()
        if not issubclass(op, BarrierOp)
        and (not op.feature or cubec.properties("host").features.has(op.feature))
    }
    assert portable - seen == {"fault_buffer", "fault_site"}


@pytest.mark.parametrize(
    ("name", "old", "new", "report"),
    [
        ("arithmetic/ops/i32/loaded", "= floor_div", "= div", "at [0] of (-9, 4): got -2, expected -3"),
        ("arithmetic/ops/f32/literals", "= min ", "= minimum ", "min f32, f32 -> f32 (literals)"),
        ("arithmetic/ops/u8/vec4", r"store %out0\[%at0\].*", "", "got 90"),
        ("functions/bound/exponential/f32/loaded", "= expm1", "= exp", "expm1 f32 -> f32 (loaded), to 2 ULP"),
        ("planes/divergent_arithmetic/f32", "exclusive_sum", "inclusive_sum", "plane_exclusive_sum on f32"),
        ("subscripts/affine/validate/i64/32", "%at = to_index", "%at: index = cast", "index 4294967295"),
        ("subscripts/control/i32/32", r"%y\[%d\], 1", "%y[%d], 1 padded", "units stray, but got None"),
        ("bounds/validate_reports", r"%l\[%at\], 1", "%l[%at], 1 padded", "no KernelFault was raised"),
    ],
)
def test_a_planted_mistake_is_reported(name, old, new, report):
    outcome = CASES[name].run(Subject(Miscompiling(old, new)))
    assert outcome.status is Status.FAILED
    assert report in outcome.reasons[0]


def test_a_last_bit_changes_the_digest_of_its_op():
    case = CASES["functions/bound/exponential/f32/loaded"]
    nudged = Miscompiling(r"(%r\d+): f32 = exp (%x\d+)", r"%e = exp \2; \1 = mul %e, 0.99999994")
    ours, theirs = (case.run(Subject(client)).digests for client in (cubec.client("interp"), nudged))
    changed = [label for label in ours if ours[label] != theirs[label]]
    assert changed == ["exp f32 -> f32 (loaded)", "exp f32 -> f32 (loaded), but for subnormals"]


def test_a_case_that_checks_nothing_fails():
    assert Case("idle", lambda trial: None).run(Subject(cubec.client("interp"))).status is Status.FAILED


def test_what_a_profile_lacks_is_skipped_with_the_reason():
    outcome = CASES["arithmetic/ops/f64/loaded"].run(Subject(cubec.client("interp:apple7")))
    assert (outcome.status, outcome.reasons) == (Status.SKIPPED, ("f64 lacks the usage Arithmetic",))


@pytest.mark.parametrize(
    ("device", "emulated", "status"),
    [
        ("interp:apple7", False, Status.PASSED),
        ("interp:apple7", True, Status.FAILED),
        ("interp", False, Status.FAILED),
    ],
)
def test_only_some_real_gpus_may_flush_subnormals(device, emulated, status):
    flush = r"%size = abs \2; %tiny = lt %size, 1e-38; \1 = select %tiny, 0.0, %size"
    client = Miscompiling(r"(%r\d+): f32 = abs (%x\d+)", flush, device)
    outcome = CASES["arithmetic/ops/f32/loaded"].run(Subject(client, emulated=emulated))
    assert outcome.status is status
    assert ("the device may flush them" in outcome.reasons[0]) == (status is Status.PASSED)


@pytest.mark.parametrize("element", ["f16", "bf16", *BYTE_FLOATS[:5]])
def test_rounding_agrees_with_the_libraries_inside_the_range(element):
    singles = np.concatenate([noise("f32", 5000), every_code("f16").astype(np.float32)])
    with np.errstate(invalid="ignore"):
        singles = singles[np.abs(singles) <= ladder(element)[-1]]
    np.testing.assert_array_equal(bits_of(convert(singles, element)), bits_of(singles.astype(dtype(element))))


def test_rounding_happens_once():
    just_over = Fraction(1) + Fraction(1, 2**24) + Fraction(1, 2**90)
    assert round_exact([just_over, 2**63 + 2**39 + 1], "f32").tolist() == [1 + 2**-23, 2**63 + 2**40]
    assert convert(np.array([1 + 2**-8 + 2**-50]), "bf16").astype(float).tolist() == [1 + 2**-7]


def test_rounding_beyond_the_range():
    values = np.array([math.inf, -1e9, math.nan, 3.0])
    expected = {
        "f16": [math.inf, -math.inf, math.nan, 3],
        "e5m2": [57344, -57344, math.nan, 3],
        "e2m1": [6, -6, 6, 3],
        "ue8m0": [2.0**127, 2.0**-127, math.nan, 4],
    }
    for element, numbers in expected.items():
        np.testing.assert_array_equal(convert(values, element).astype(float), numbers)


@pytest.mark.parametrize(
    ("got", "exact", "near"),
    [
        (1 + 2**-22, 1.0, True),
        (1 + 3 * 2**-23, 1.0, False),
        (0.0, -0.0, False),
        (2**-149, 0.0, False),
        (0.0, 1e-60, True),
        (math.inf, 2.0**128 - 2.0**104, True),
        (math.inf, 2.0**127, False),
        (2.0**128 - 2.0**104, 1e39, False),
        (math.nan, 1.0, False),
        (1.0, math.nan, False),
    ],
)
def test_the_error_bound(got, exact, near):
    assert _is_near(np.array([got], np.float32), np.array([exact], np.longdouble), 2).tolist() == [near]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is a double here")
def test_the_series_for_erf_is_far_closer_than_a_double():
    points = np.linspace(0.01, 7, 50)
    with mpmath.workprec(120):
        for x, got in zip(points, _erf(points.astype(np.longdouble)), strict=True):
            numerator, denominator = got.as_integer_ratio()
            assert abs(mpmath.mpf(numerator) / denominator / mpmath.erf(x) - 1) < 2.0**-57


def test_selftest_prints_a_table_with_the_reasons(capsys):
    assert main(["selftest", "--device", "interp:apple7", "--only", "tickets"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "interp:apple7 (apple7)",
        "FAMILY        PASSED  FAILED  SKIPPED",
        "atomics            3       0        1",
        "all                3       0        1",
        "skipped: atomic<u64> lacks the usage AtomicLoadStore (atomics/tickets/u64)",
        "",
    ]


def test_selftest_takes_every_device_present(capsys):
    assert main(["selftest", "--only", "control/branches"]) == 0
    headings = re.findall(r"^(\S+) \(\S+\)$", capsys.readouterr().out, re.MULTILINE)
    assert headings == [each.client_name for each in cubec.devices() if "vulkan:cpu" not in each.client_name]


def test_selftest_fails_with_a_case(capsys, monkeypatch):
    wrong = Case("made/up", lambda trial: trial.expect("one", np.array([1]), 2))
    monkeypatch.setattr(suite, "all_cases", lambda: (wrong,))
    assert main(["selftest", "--device", "interp"]) == 1
    assert (
        "failed: made/up\n  one: 1 of 1 are wrong\n    at [0]: got 1, expected 2\n" in capsys.readouterr().out
    )


def test_selftest_with_no_such_device_or_case(capsys):
    assert main(["selftest", "--device", "abacus"]) == 2
    assert main(["selftest", "--device", "cuda:999"]) == 1
    assert main(["selftest", "--only", "abacus"]) == 2
    errors = capsys.readouterr().err
    assert "'abacus' is not one of cpu" in errors
    assert "the families are arithmetic" in errors
