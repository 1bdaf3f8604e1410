"""What `cubec explore` puts in its page."""

import os
import re
import shutil
import tempfile
from functools import partial
from html.parser import HTMLParser

import pytest

import cubec
from cubec.cli.main import main
from cubec.passes import pipeline
from tests.helpers import ROOT, require
from tests.tools.explore.pages import KERNELS, MARKUP, ODD_KERNEL, ODD_NAME, REFUSED, SAXPY, SOFTMAX, Page


@pytest.fixture
def explore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    return partial(Page, tmp_path / "page.html")


@pytest.mark.parametrize("target", ["ptx", "asm", "msl"])
def test_a_line_is_traced_through_every_stage(explore, target):
    page = explore(SAXPY, target, "--kernel", "saxpy", *["--arch", "x86-64-v3"] * (target == "asm"))
    assert page.stages[-1]["name"] == {"ptx": "PTX", "asm": "assembly", "msl": "MSL"}[target]
    for stage in (stage for stage in page.stages if "lines" in stage):
        assert "fma" in page.text_from(stage, 9), stage["name"]
        assert "fma" not in page.text_from(stage, 7), stage["name"]
        assert not re.search(r"\bloc\b|!dbg|!DI", "\n".join(text for text, _ in page.lines(stage)))


@pytest.mark.parametrize("target", ["ptx", "msl"])
def test_the_last_stage_is_the_code_that_compile_gives(explore, target):
    page = explore(SAXPY, target)
    shown = "\n".join(text for text, _ in page.lines(page.stages[-1]))
    assert shown.split() == cubec.compile(cubec.load(SAXPY), target=target).code.split()


def test_each_copy_of_a_func_knows_its_call(explore):
    page = explore(SOFTMAX, "ptx")
    barriers = [place for text, place in page.lines(page.stages[-1]) if "bar" in text]
    assert {(place[1], *place[3][0]) for place in barriers} == {
        (line, 0, call) for line in (46, 59, 62) for call in (17, 31)
    }
    assert page.stage("check-support")["hunks"] == []
    lines = page.lines(page.stage("prove-bounds"))
    proved = [lines[start][0] for _, _, start, _, _ in page.stage("prove-bounds")["hunks"]]
    assert proved == [text for text, _ in lines if text.endswith("inbounds")] != []


def test_cse_only_removes_lines(explore):
    hunks = [
        hunk for stage in explore(SOFTMAX, "ptx").stages if stage["name"] == "cse" for hunk in stage["hunks"]
    ]
    assert hunks and all(start == end for _, _, start, end, _ in hunks)


def test_each_copy_of_a_python_func_knows_its_call(explore):
    page = explore(KERNELS, "ptx", "--kernel", "softmax")
    calls = {page.line_of("top = cube_reduce"), page.line_of("scale = recip")}
    for stage in (stage for stage in page.stages[1:] if "lines" in stage):
        barriers = [
            place
            for text, place in page.lines(stage)
            if re.search(r"sync_cube|bar\.sync|barrier", text) and place
        ]
        assert {place[3][0][1] for place in barriers} == calls, stage["name"]
    assert page.stage("inline")["hunks"] == []


def test_an_error_in_a_python_func_names_its_call_once(tmp_path, capsys):
    (tmp_path / "k.py").write_text(
        "import cubec\n@cubec.func\ndef f():\n    gone\n@cubec.kernel(cube_dim=1)\ndef k():\n    f()\n"
    )
    assert main(["explore", str(tmp_path / "k.py"), "--target", "msl", "-o", str(tmp_path / "page")]) == 1
    assert re.findall(r"k.py:(\d+):5: (\w+)", capsys.readouterr().err) == [("4", "error"), ("7", "note")]


@pytest.mark.parametrize(("target", "arch", "opcode"), [("ptx", "sm_80", "rcp"), ("asm", "x86-64-v3", "div")])
def test_an_instruction_that_llvm_moves_keeps_its_line(explore, target, arch, opcode):
    page = explore(SOFTMAX, target, "--arch", arch)
    line = page.line_of("= recip")
    assert "fdiv" in page.text_from(page.stages[-2], line)
    assert opcode in page.text_from(page.stages[-1], line)


def test_a_python_kernel_takes_the_options_of_compile(explore):
    file = ROOT / "examples" / "tutorial" / "02_generic.py"
    page = explore(file, "msl", "--kernel", "gelu", "-D", "T=f16", "-D", "width=4", "-O0")
    assert "-O0 · T=f16 · width=4" in page.html
    source = [text for text, _ in page.lines(page.stages[0])]
    assert source == file.read_text().splitlines()
    stores = [place for text, place in page.lines(page.stage("input")) if "store" in text]
    assert "] =" in source[stores[-1][1] - 1]


@pytest.mark.parametrize("target", ["ptx", "msl"])
def test_names_and_strings_stay_text(explore, tmp_path, target):
    (tmp_path / "a\\b").mkdir()
    (tmp_path / "a\\b" / ODD_NAME).write_text(ODD_KERNEL, encoding="utf-8")
    page = explore(f"./a\\b/{ODD_NAME}", target)
    assert page.data["files"] == [f"a\\b/{ODD_NAME}"]
    assert MARKUP in page.text_from(page.stages[0], 2)
    assert page.text_from(page.stages[-1], 5)
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page.html)
    assert [tag for tag, _ in tags if tag in ("script", "img", "b")] == ["script"] * 3
    assert not [tag for tag, attributes in tags if {"src", "href"} & attributes.keys()]


def test_a_place_brings_in_code_and_no_other_file(explore, tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    (tmp_path / "front.py").write_text("wait()\n")
    body = "\n".join(f'sync_cube loc("{file}", 1, 1)' for file in ("notes.txt", "front.py", "gone.py"))
    (tmp_path / "k.cube").write_text(f"kernel @k() cube_dim(4) {{\n{body}\n}}")
    page = explore("k.cube", "msl")
    assert [stage["name"] for stage in page.stages if "isSource" in stage] == ["k.cube", "front.py"]
    assert "private" not in page.html


def test_only_the_times_differ_between_runs(explore):
    first, second = (re.sub(r'id="times">[^<]*', "", explore(SAXPY, "ptx").html) for _ in range(2))
    assert first == second


def test_resources_come_from_ptxas_if_it_is_installed(explore, tmp_path, monkeypatch):
    monkeypatch.setattr("cubec.target.assembler.find_spec", lambda name: None)
    without = explore(SOFTMAX, "ptx").resources()
    assert (without["shared memory"], without["registers"]) == (
        "1,024 B",
        "unknown: ptxas is not installed",
    )
    os.symlink(require("ptxas"), tmp_path / "ptxas")
    measured = explore(SOFTMAX, "ptx").resources()
    assert 8 <= int(measured["registers"]) <= 40
    assert measured["spills"] == "none"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 'ptxas fatal : too old' >&2; exit 1", {"registers": "unknown: ptxas fatal : too old"}),
        (
            "echo 'properties for cube_saxpy\n 8 bytes stack frame, 4 bytes spill stores, "
            "12 bytes spill loads\nUsed 255 registers'",
            {"registers": "255", "spills": "4 B stored, 12 B loaded", "stack": "8 B"},
        ),
    ],
)
def test_spills_and_a_failing_ptxas_are_shown(explore, tmp_path, script, expected, monkeypatch):
    monkeypatch.setattr("cubec.target.assembler.find_spec", lambda name: None)
    (tmp_path / "ptxas").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "ptxas").chmod(0o755)
    assert explore(SAXPY, "ptx", "--kernel", "saxpy").resources().items() >= expected.items()


def test_no_room_for_ptxas_costs_only_its_figures(explore, tmp_path, monkeypatch):
    (tmp_path / "ptxas").touch(0o755)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    assert "unknown: ptxas failed" in explore(SAXPY, "ptx", "--kernel", "saxpy").resources()["registers"]


def test_a_refusal_names_the_users_lines_and_ends_the_page(explore, tmp_path, capsys):
    (tmp_path / "k.cube").write_text(REFUSED)
    page = explore("k.cube", "msl", status=1)
    assert capsys.readouterr().err.startswith("k.cube:5:1: error")
    assert [stage["name"] for stage in page.stages] == [
        "k.cube",
        "input",
        "inline",
        "resolve-comptime",
        "errors",
    ]
    assert page.text_from(page.stages[-1], 5).startswith("k.cube:5:1: error: apple7 does not")
    assert page.text_from(page.stages[-1], 2) == "k.cube:2:1: note: in this call"
    assert "cubec.alias" not in page.html


def test_a_refusal_quotes_no_file_that_is_not_code(explore, tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    (tmp_path / "k.cube").write_text(REFUSED.replace("i32", 'i32 loc("notes.txt", 1, 1)'))
    assert "private" not in explore("k.cube", "msl", status=1).html


def test_a_crash_ends_the_page_and_leaves_one_reproducer(explore, tmp_path, monkeypatch):
    crash = pipeline.Pass("odd", lambda kernel, context: 1 / 0)
    monkeypatch.setattr(pipeline, "METAL", (pipeline.METAL[0], crash))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    page = explore(SAXPY, "msl", status=70)
    assert [stage["name"] for stage in page.stages[-2:]] == ["inline", "errors"]
    assert "internal error in the pass odd" in page.lines(page.stages[-1])[0][0]
    assert len(list(tmp_path.glob("cubec-crash-*"))) == 1


def test_a_file_that_does_not_parse_gives_no_page(tmp_path):
    (tmp_path / "k.cube").write_text("kernel")
    assert main(["explore", str(tmp_path / "k.cube"), "--target", "msl", "-o", str(tmp_path / "page")]) == 1
    assert os.listdir(tmp_path) == ["k.cube"]


def test_the_page_never_replaces_its_source(tmp_path, capsys):
    file = shutil.copy(SAXPY, tmp_path)
    assert main(["explore", file, "--target", "msl", "-o", file]) == 2
    assert "is an input" in capsys.readouterr().err
