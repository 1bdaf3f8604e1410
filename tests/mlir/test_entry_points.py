"""MLIR goes wherever the text form does."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cubec
from cubec.cli.main import main
from tests.helpers import ROOT
from tests.mlir.running import blank, generic, kernel_text, launch

EXAMPLE = ROOT / "examples" / "transpose.mlir"
X = np.arange(20 * 3, dtype=np.float32).reshape(20, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "k.mlir")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("compile k.mlir --target msl", 0, "threadgroup float tile[272];"),
        ("check k.mlir --arch sm_90", 0, "ok"),
        ("opt k.mlir", 0, "kernel @transpose(%x: contiguous tensor<f32, 2>, %y: mut contiguous"),
        ("explore k.mlir --target msl -o -", 0, "gpu.barrier"),
        ("fmt k.mlir", 1, "fmt lays out the text form, not MLIR"),
        ("compile k.mlir --target msl -D n=1", 1, "no comptime constant 'n'"),
        (
            "run k.mlir --device interp --mode validate --cube-count 1 --arg x=zeros:2x3 --arg y=zeros:3x1",
            1,
            "k.mlir:37:7",
        ),
    ],
)
def test_commands(line, status, words, capfd):
    assert main(line.split()) == status
    assert words in "".join(capfd.readouterr())


def test_a_module_and_a_kernel_pickle():
    module = pickle.loads(pickle.dumps(cubec.load("k.mlir")))
    np.testing.assert_array_equal(launch("interp", module, (1, 2), X, blank(3, 20))[1], X.T)
    y = blank(3, 20)
    pickle.loads(pickle.dumps(cubec.client("cpu").kernel(cubec.load("k.mlir")))).launch((1, 2), X, y)
    np.testing.assert_array_equal(y, X.T)


def test_locations_are_skipped_in_every_form():
    text = kernel_text("", 'gpu.barrier loc(fused<"a">["b":1:2 to 3:4, callsite("c" at "d":5:6)])')
    assert "sync_cube" in str(cubec.parse(generic(text, "--mlir-print-debuginfo")))


def test_kernels_of_one_name_take_those_of_their_modules():
    text = kernel_text("", "") + kernel_text("", "").replace("@m", "@n").replace(
        "attributes {", "attributes {cubec.index = 64, "
    )
    module = cubec.parse(generic(text))
    assert module.kernels == ("m.k", "n.k") and str(module).count("index(64)") == 1


def test_only_a_miss_of_the_cache_on_mlir_imports_its_parser(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", "cache")
    script = """if True:
        import sys
        from cubec.cli.main import main
        assert main(["compile", sys.argv[1], "--target", "msl", "-o", "out"]) == 0
        print(*(name for name in ("xdsl", "xdsl.parser", "xdsl.dialects.builtin") if name in sys.modules))
    """
    files = [ROOT / "examples" / "sum.cube", "k.mlir", "k.mlir"]
    loaded = [
        subprocess.check_output([sys.executable, "-c", script, file], text=True).split() for file in files
    ]
    assert loaded == [[], ["xdsl", "xdsl.parser", "xdsl.dialects.builtin"], []]
