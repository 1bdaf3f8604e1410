"""Adds the pass and the op of docs/extending.md to a copy of the source."""

import os
import re
import shutil
from pathlib import Path

import cubec
from tests.docs.pages import PAGES
from tests.docs.reader import Reader, shell

PAGE = PAGES["extending"]

USE_THE_OP = """
import numpy as np
import cubec
from cubec.lang import MutBuffer, abs_diff, absolute_pos, u32

@cubec.kernel(cube_dim=2)
def distance(x: MutBuffer[u32]):
    x[absolute_pos()] = abs_diff(x[absolute_pos()], 5)

for device in ("interp", "cpu"):
    x = np.array([0, 3, 5, 11], np.uint32)
    distance.launch(2, x, client=cubec.client(device))
    assert x.tolist() == [5, 2, 0, 6]
assert "sad.u32" in cubec.compile(distance.module(cubec.properties("sm_80")), target="ptx").code
assert "kernel void" in cubec.compile(distance.module(cubec.properties("apple7")), target="msl").code
"""


def apply(diff, package):
    for name, hunk in re.findall(r"^@@ (.*)\n((?:[-+ ].*\n)+)", diff, re.MULTILINE):
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != skip) for skip in "+-")
        text = (package / name).read_text(encoding="utf-8")
        assert text.count(old) == 1, f"{name} has changed"
        (package / name).write_text(text.replace(old, new), encoding="utf-8")


def test_the_steps_give_a_pass_and_an_op(folder, monkeypatch):
    Reader(PAGE)
    package = Path(shutil.copytree(Path(cubec.__file__).parent, folder / "src" / "cubec"))
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    (folder / "docs").mkdir()
    for block in (
        block for block in PAGE.blocks() if block.marks.get("by") == "tests/docs/test_extending.py"
    ):
        match block.language:
            case "python":
                (package / "passes" / "transforms" / "shifts.py").write_text(block.text, encoding="utf-8")
            case "cube":
                Path("shifts.cube").write_text(block.text, encoding="utf-8")
                shell("cubec opt shifts.cube --passes shifts | python -m filecheck shifts.cube")
            case "diff":
                apply(block.text, package)
            case _:
                shell(block.text)

    Path("use.py").write_text(USE_THE_OP, encoding="utf-8")
    shell("python use.py")
    assert "`abs_diff`" in Path("docs/ops.md").read_text(encoding="utf-8")
    assert "def abs_diff" in (package / "ir" / "op_methods.pyi").read_text(encoding="utf-8")
