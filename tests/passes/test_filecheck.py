"""Each file in filecheck/ is run through the commands in its RUN lines, and FileCheck reads what they print.

A line is `// RUN: [not] cubec … %s … | filecheck [options]`. Both standard streams are checked.
"""

import re
import shlex
from pathlib import Path

import pytest
from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options
from filecheck.parser import Parser

from cubec.cli.main import main

FILES = sorted((Path(__file__).parent / "filecheck").glob("*.cube"))
RUNS = [
    pytest.param(path, line, id=f"{path.stem} {number}")
    for path in FILES
    for number, line in enumerate(
        re.findall(r"^// RUN: (.*)", path.read_text(encoding="utf-8"), re.M) or [""]
    )
]


def matches(checks, options, text):
    options = parse_argv_options(["filecheck", str(checks), *options])
    return Matcher(options, FInput("<output>", text), Parser.from_opts(options)).run() == 0


@pytest.mark.parametrize(("path", "line"), RUNS)
def test_a_file(path, line, capfd, monkeypatch):
    parts = re.fullmatch(r"(not )?cubec (.*) \| filecheck(.*)", line)
    assert parts, "it has no RUN line that can be read"
    monkeypatch.chdir(path.parent)
    status = main(shlex.split(parts[2].replace("%s", path.name)))
    printed = "".join(capfd.readouterr())
    assert status == bool(parts[1]), printed
    assert matches(path, shlex.split(parts[3]), printed), printed


def test_a_pass_that_does_nothing_would_be_noticed(capfd):
    path = Path(__file__).parent / "filecheck" / "fold.cube"
    assert main(["opt", str(path)]) == 0
    assert not matches(path, [], capfd.readouterr().out)
