"""Every CUDA architecture, and the formats before and after PTX."""

import subprocess

import llvmlite.binding as llvm
import pytest

import cubec
from cubec.cli.main import main
from cubec.target.registry import CUDA
from tests.helpers import ROOT, known_to_ptxas, ptxas_arches, require
from tests.sampling import sampled

SOFTMAX = ROOT / "examples" / "softmax.cube"
ONE_CHIP = "kernel @k() cube_dim(128) { registers_lower 24 }"


def test_every_architecture_that_the_assembler_knows_is_taken():
    assert ptxas_arches() <= {*CUDA.arches, *CUDA.arch_variants}


@sampled(one_in=2)
@pytest.mark.parametrize("arch", CUDA.arches)
def test_each_architecture_assembles(arch):
    module = cubec.parse(SOFTMAX.read_text() + ONE_CHIP * (int(arch[3:]) >= 90))
    cubin = cubec.compile(module, target="cubin", arch=known_to_ptxas(arch))
    assert cubin.code.startswith(b"\x7fELF") and b".text.cube_softmax" in cubin.code
    assert f"-arch {arch}{'a' * (int(arch[3:]) >= 90)} ".encode() in cubin.code
    assert (cubin.manifest["target"], cubin.manifest["arch"]) == ("cubin", arch)


def test_nvidias_suffixes_say_whether_code_may_be_for_one_chip(capfd):
    assert cubec.properties("sm_90a") == cubec.properties("sm_90")
    assert ".target sm_121a\n" in cubec.compile(cubec.parse(ONE_CHIP), target="ptx", arch="sm_121a").code
    with pytest.raises(cubec.CompileError, match="register_reallocation"):
        cubec.compile(cubec.parse(ONE_CHIP), target="ptx", arch="sm_120f")
    assert main(["compile", str(SOFTMAX), "--target", "ptx", "--arch", "sm_120f"]) == 0
    assert ".target sm_120\n" in capfd.readouterr().out


@pytest.mark.parametrize("target", ["ptx", "llvm"])
@pytest.mark.parametrize("arch", ["sm_70", "sm_85", "sm_80a", "sm_90f"])
def test_an_unreal_architecture_is_refused_with_the_list(target, arch, capfd):
    with pytest.raises(cubec.CompileError, match="sm_87, sm_88, sm_89, sm_90, sm_100, sm_103"):
        cubec.compile(cubec.load(SOFTMAX), target=target, arch=arch)
    assert main(["compile", str(SOFTMAX), "--target", target, "--arch", arch]) == 2
    assert "sm_110, sm_120, sm_121" in capfd.readouterr().err


def test_mlir_and_llvm_take_a_cuda_architecture(capfd):
    assert main(["compile", str(SOFTMAX), "--target", "mlir", "--arch", "sm_90"]) == 0
    mlir = capfd.readouterr().out
    assert "nvptx64-nvidia-cuda" in mlir
    subprocess.run([require("mlir-opt")], input=mlir, text=True, check=True, capture_output=True)

    code = cubec.compile(cubec.parse(ONE_CHIP), target="llvm", arch="sm_90").code
    assert code.startswith("; For llc -mcpu=sm_90a -mattr=+ptx80\n")
    module = llvm.parse_assembly(code)
    module.verify()
    assert module.triple == "nvptx64-nvidia-cuda" and "ptx_kernel" in str(module.get_function("cube_k"))
    assert "triple" in cubec.compile(cubec.load(SOFTMAX), target="llvm").manifest


@pytest.fixture
def no_wheel(monkeypatch, tmp_path):
    monkeypatch.setattr("cubec.target.assembler.find_spec", lambda name: None)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_a_cubin_with_no_assembler(no_wheel):
    with pytest.raises(cubec.CompileError, match=r"(?s)ptxas, which is not installed.*cubec\[cubin\]"):
        cubec.compile(cubec.load(SOFTMAX), target="cubin")


def test_another_assembler_misses_the_cache_and_its_refusal_is_shown(no_wheel, monkeypatch, tmp_path):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", str(tmp_path / "cache"))
    module, ptxas = cubec.parse("kernel @k() cube_dim(1) { }"), tmp_path / "ptxas"
    for code in ("old", "newer"):
        ptxas.write_text(f"#!/bin/sh\nprintf {code} > kernel.cubin")
        ptxas.chmod(0o755)
        assert cubec.compile(module, target="cubin").code == code.encode()
    ptxas.write_text("#!/bin/sh\necho Unsupported .version >&2; exit 1")
    with pytest.raises(cubec.CompileError, match=r"(?s)could not assemble.*Unsupported \.version"):
        cubec.compile(module, target="cubin")
