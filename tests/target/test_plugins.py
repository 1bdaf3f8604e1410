"""A package adds a target through an entry point. Plugins load once, so each case has a process."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.docs.pages import PAGES
from tests.helpers import ROOT
from tests.target.test_toy_target import TEXT

PLUGIN = """
import cubec
from dataclasses import replace
from tests.target.test_toy_target import TOY, ToyEmitter

cubec.devices()  # It asks for the targets while it is being loaded.

class Emitter(ToyEmitter):
    def emit(self, *args):
        return "// {}\\n" + super().emit(*args)

TARGET = replace(TOY, emitter="toy_plugin:Emitter")
OTHER = replace(TOY, name="other", formats=("other",), arches=("other1",), default_arch="other1")
TAKES_A_FORMAT = replace(OTHER, formats=("ptx",))
TAKES_AN_ARCH = replace(OTHER, arches=("other1", "sm_90"))
TAKES_A_NAME = replace(OTHER, name="toy")
LACKS_A_PART = replace(OTHER, emitter="toy_plugin:Missing")
"""
FAULTS = {
    "absent:TARGET": "No module named 'absent'",
    "toy_plugin:Emitter": "not what cubec.define_target gives",
    "toy_plugin:TAKES_A_FORMAT": "the name 'ptx' already belongs to the target 'cuda'",
    "toy_plugin:TAKES_AN_ARCH": "the name 'sm_90' already belongs to the target 'cuda'",
    "toy_plugin:TAKES_A_NAME": "the name 'toy' already belongs to the target 'toy'",
    "toy_plugin:LACKS_A_PART": "has no attribute 'Missing'",
}


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = [str(tmp_path / "site"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path))
    Path("site/toys-1.0.dist-info").mkdir(parents=True)
    Path("site/toys-1.0.dist-info/METADATA").write_text("Name: toys\nVersion: 1.0\n")
    Path("site/toy_plugin.py").write_text(PLUGIN.format("first"))
    Path("k.cube").write_text(TEXT)
    declare()


def declare(*others):
    """The entry point of the docs, and others beside it."""
    (block,) = (each for each in PAGES["extending"].blocks() if each.language == "toml")
    ((group, entries),) = tomllib.loads(block.text)["project"]["entry-points"].items()
    entries |= {f"z{at}": each for at, each in enumerate(others)}
    lines = [f"[{group}]", *map(" = ".join, entries.items())]
    Path("site/toys-1.0.dist-info/entry_points.txt").write_text("\n".join(lines))


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_command_finds_it_and_the_cache_sees_an_edit(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", os.path.abspath("cache"))
    command = ["-m", "cubec", "compile", "k.cube", "--target", "toytext", "--arch", "toy3"]
    assert python(*command).stdout.startswith("// first\n// for toy3")
    Path("site/toy_plugin.py").write_text(PLUGIN.format("the second"))
    assert python(*command).stdout.startswith("// the second\n")


def test_it_is_loaded_only_when_named_and_faulty_ones_are_left_out():
    declare(*FAULTS)
    script = """
import sys, numpy as np, cubec
from cubec.cli.main import main

best = cubec.client()
best.kernel("k.cube").launch(1, best.array(np.ones(1, np.float32)))
assert main("compile k.cube --target msl --arch apple8 -o k.metal".split()) == 0
assert main("run k.cube --device interp:sm_90 --cube-count 1 --arg x=zeros:1".split()) == 0
assert "cubec.target.plugins" not in sys.modules

x = np.arange(300, dtype=np.float32)
cubec.client("toy").kernel("k.cube").launch(3, x)
assert x.tolist() == list(range(0, 600, 2))
assert [d.client_name for d in cubec.devices() if "vulkan" not in d.client_name][-1] == "toy:0"
assert ".entry" in cubec.compile(cubec.load("k.cube"), target="ptx", arch="sm_90").code
"""
    warnings = python("-c", script).stderr
    assert warnings.count("of the package toys is left out") == len(FAULTS)
    assert all(words in warnings for words in FAULTS.values())


@pytest.mark.parametrize(
    "first_use",
    [
        "assert cubec.properties('toy1').arch == 'toy1'",
        "assert 'toy:0' in [d.client_name for d in cubec.devices()] and 'toy' not in cubec.client().name",
    ],
)
def test_any_first_use_finds_it(first_use):
    python("-c", f"import cubec; {first_use}")


def test_the_target_of_the_docs_needs_only_public_names(monkeypatch):
    monkeypatch.setenv("CUBEC_CACHE", "on")
    monkeypatch.setenv("CUBEC_CACHE_DIR", os.path.abspath("cache"))
    (block,) = (each for each in PAGES["extending"].blocks() if each.marks.get("file") == "toy_plugin.py")
    for word in ("for", "made for"):
        Path("site/toy_plugin.py").write_text(block.text.replace("; for", f"; {word}"))
        code = python("-m", "cubec", "compile", "k.cube", "--target", "toytext").stdout
        assert code.startswith(f"; {word} toy1\ncube_double:\n") and "  store\n" in code
