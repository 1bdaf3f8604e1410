"""The matrix cases on the IR that the passes leave, for the architectures that this machine cannot run."""

import re
import subprocess

import pytest

import cubec
from cubec.driver.compilation import Compilation
from cubec.ir.module import Module
from cubec.ir.printer import print_module
from cubec.options import CompileOptions
from cubec.target.registry import by_format
from cubec.tools.conformance.cases.matrices import PRODUCTS
from cubec.tools.conformance.suite import Status, all_cases
from cubec.tools.conformance.trial import Subject
from tests.helpers import require
from tests.sampling import sampled

CASES = {
    case.name.partition("/")[2]: case
    for case in all_cases()
    if case.family == "matrices" or case.name == "planes/uniform_values/32"
}
SUPPORTED = {
    "sm_75": ["product/f16/f16/f16", "casts/f16", "uniform_values/32"],
    "sm_80": ["product/tf32/tf32/f32", "product/i8/u8/i32", "sides/32/16/32", "control/32/64", "casts/bf16"],
    "sm_89": ["product/e4m3/e5m2/f32", "product/bf16/bf16/f32", "validate_reports"],
    "x86-64-v4": ["sides/32/16/32"],
}
"""The architectures, each with some cases that it may not skip."""


class AfterThePasses:
    """The interpreter, given lowered kernels. It keeps the code that they became."""

    def __init__(self, arch):
        self._client, self.codes = cubec.client(f"interp:{arch}"), []

    def __getattr__(self, name):
        return getattr(self._client, name)

    def kernel(self, module, mode="checked", **options):
        arch = self.properties.arch
        compilation = Compilation(
            module,
            CompileOptions.choose(
                "ptx" if arch in by_format()["ptx"].arches else "mlir", arch, mode=mode, **options
            ),
        )
        self.codes.append(compilation.run().code)
        lowered = print_module(
            Module({kernel.symbol: kernel for kernel in compilation.passes.kernels}), locations=True
        )
        assert "matrix<" not in lowered
        return self._client.kernel(cubec.parse(lowered), mode=mode)


@sampled(one_in=64, per=["arch"])
@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("arch", SUPPORTED)
def test_lowered_matrices_keep_their_meaning(arch, name, opt_level, tmp_path):
    client = AfterThePasses(arch)
    outcome = CASES[name].run(Subject(client, opt_level=opt_level, emulated=True))
    if outcome.status is Status.SKIPPED and name not in SUPPORTED[arch]:
        pytest.skip(outcome.reasons[0])
    assert outcome.status is Status.PASSED, "\n".join(outcome.reasons)
    for code in client.codes if arch in by_format()["ptx"].arch_choices else ():
        assert ("shfl.sync" if name.startswith("uniform") else "mma.sync") in code
        if name.startswith("product"):
            assert "ldmatrix" in code and "ld.shared" in code
            assert bool(re.search(r"ldmatrix\S*\.trans", code)) == ("f16/" in name)
        (tmp_path / "k.ptx").write_text(code)
        done = subprocess.run(
            [require("ptxas"), "-arch", arch, "k.ptx"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


def test_there_is_a_case_for_every_product_of_every_profile():
    arches = [
        arch
        for target in ("ptx", "msl", "obj")
        for arch in by_format()[target].arch_choices
        if arch != "native"
    ]
    products = [product for arch in arches for product in cubec.properties(arch).features.cmma]
    assert {tuple(map(str, product[:3])) for product in products} == set(PRODUCTS)
