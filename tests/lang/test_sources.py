"""A kernel's source, as people save it and as they define it."""

import importlib
import math
import runpy
import subprocess
import sys

import pytest

import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, f64, i32
from tests.lang.running import kernel_of, results

SOURCE = """\
import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, f64, i32

def make():
    @cubec.kernel(cube_dim=2)
    def größe(entrée: Buffer[i32], out: MutBuffer[f64]):
        µ = absolute_pos()
# A comment at the margin.
        out[µ] = len("é") + entrée[µ]
    return größe"""

SAVED = {
    "utf-8": SOURCE.encode(),
    "byte-order mark": SOURCE.encode("utf-8-sig"),
    "CRLF": SOURCE.replace("\n", "\r\n").encode(),
    "CR": SOURCE.replace("\n", "\r").encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "form feed": SOURCE.replace("\n\n", "\n\f\n").encode(),
    "coding line": ("# coding: latin-1\n" + SOURCE.replace("\n\n", "\n")).encode("latin-1"),
}


def maker(folder, content):
    path = folder / "données 数.py"
    path.write_bytes(content)
    return runpy.run_path(str(path))["make"], path


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_it_runs_and_its_faults_are_underlined(tmp_path, content):
    make, _ = maker(tmp_path, content)
    assert results(make()) == [1, 11, 21, 31]
    make, path = maker(tmp_path, content.replace(b") + ", b") + missing + "))
    with pytest.raises(cubec.CompileError) as caught:
        make().module()
    first, text, carets = str(caught.value).splitlines()[:3]
    assert first.startswith(f"{path}:9:")
    assert text[carets.index("^") : len(carets)] == "missing"


def test_names_that_are_not_ascii_reach_every_target(tmp_path):
    kernel = maker(tmp_path, SOURCE.replace("f64", "f32").encode())[0]()
    assert results(maker(tmp_path, SAVED["utf-8"])[0](), "cpu") == [1, 11, 21, 31]
    module = cubec.parse(str(kernel.module()))
    assert module.kernels == ("größe",)
    for target in ("ptx", "msl"):
        assert cubec.compile(module, target=target).code.isascii()


@pytest.mark.parametrize("now", [b"", b'"""\n' * 11, b"\xff\n" * 12, b"def other(): pass\n" * 12])
def test_a_file_that_changed_after_its_import(tmp_path, now):
    make, path = maker(tmp_path, SAVED["utf-8"])
    path.write_bytes(now)
    with pytest.raises(cubec.CompileError, match="its file may have changed"):
        make()


def test_exec_keeps_no_source():
    with pytest.raises(cubec.CompileError, match=r"not kept the source of größe\n.*in a file"):
        exec(SOURCE + "\nmake()", {})


def test_standard_input_keeps_no_source():
    done = subprocess.run([sys.executable, "-"], input=SAVED["utf-8"] + b"\nmake()", capture_output=True)
    assert done.returncode == 1
    assert b"<stdin>:5:1: error: Python has not kept the source" in done.stderr


EDITED = """\
import math
import cubec
from cubec.lang import Buffer, MutBuffer, absolute_pos, f16, f32, f64, i32

def make(step=1):
    @cubec.kernel(cube_dim=2)
    def k(x: Buffer[i32], out: MutBuffer[f64]):
        total: f32 = math.floor(40.5)  # A comment.
        for a in (1, 2):
            if a in {2, 7}:
                continue
            total += (lambda: step)()
        assert total > 0
        out[absolute_pos()] = total
    return k
"""
EDITS = [
    ("40.5", "77.5"),
    ("floor", "ceil"),
    ("+=", "-="),
    ("continue", "break"),
    ("lambda: step", "lambda: 2"),
    ("        assert", "            assert"),
    ("(1, 2)", "(1.0, 2)"),
    ("x: Buffer[i32], out: MutBuffer[f64]", "out: MutBuffer[f64], x: Buffer[i32]"),
]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_before_a_factory_is_called(tmp_path, old, new):
    make, path = maker(tmp_path, EDITED.encode())
    called, _ = maker(tmp_path, EDITED.encode())
    called()
    path.write_text(EDITED.replace(old, new) + "\n")
    with pytest.raises(cubec.CompileError, match="its file may have changed"):
        make()
    assert results(called()) == [41] * 4


def test_an_edit_that_leaves_the_function_alone(tmp_path):
    make, path = maker(tmp_path, EDITED.encode())
    path.write_text(EDITED.replace("A comment", "Another one") + "def other(): pass\n")
    assert results(make()) == [41] * 4


def test_a_reload(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "edited", None)
    del sys.modules["edited"]
    (tmp_path / "edited.py").write_text(EDITED)
    module = importlib.import_module("edited")
    assert results(module.make()) == [41] * 4
    (tmp_path / "edited.py").write_text(EDITED.replace("40.5", "776.5"))
    assert results(importlib.reload(module).make()) == [777] * 4
    importlib.reload(module)
    (tmp_path / "edited.py").write_text(EDITED.replace("40.5", "776.5").replace(": f32", ": f16") + "\n")
    with pytest.raises(cubec.CompileError, match="its file may have changed"):
        module.make()


def test_assertions_that_pytest_has_rewritten():
    limit = 40

    @cubec.kernel(cube_dim=2)
    def k(x: Buffer[i32], out: MutBuffer[f64]):
        for a in range(2):
            assert -1 < x[a] < limit, "too large"
            assert not (a == 2 * 3 or a not in (0, 1))
        if x[0] > limit:
            assert False, "never"  # noqa: B011
            out[0] = 2
        out[absolute_pos()] = 1

    assert results(k) == [1] * 4


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports came with Python 3.15")
def test_a_kernel_may_be_the_first_to_use_a_lazy_import():
    k = kernel_of("out[i] = cmath.pi + tau * n", "lazy import cmath\nlazy from math import tau\n")
    assert results(k) == pytest.approx([math.pi * odd for odd in (1, 3, 5, 7)])
