"""A page that is wrong fails."""

import click
import pytest

import cubec
from tests.docs import commands
from tests.docs.pages import Page
from tests.docs.reader import Reader

GOOD_KERNEL = "kernel @k(%x: f64) cube_dim(1) { %y = add %x, %x }"


@pytest.mark.parametrize(
    "blocks",
    [
        [("", "unmarked")],
        [("python slwo", "pass")],
        [("python", "print(1 + 1)  # 3")],
        [("python", "1 + 1  # 3")],
        [("python fails", "pass")],
        [("python", "print('a b c')"), ("text output", "a … d")],
        [("python", "print('{\"a\": 1}')"), ("json output", '{"a": 2}')],
        [("python from=examples/in_python.py", "def saxpy5(")],
        [("sh", "false | true")],
        [("sh slow", "cubec compile examples/absent.cube")],
        [("sh slow", "cubec compile --targte ptx")],
        [("sh slow", "python scripts/math_errors.py --absent")],
        [("sh", 'pip install ".[absent]"')],
        [("console", "$ echo a\nb")],
        [("cube", GOOD_KERNEL)],
        [("cube arch=host fails", GOOD_KERNEL)],
    ],
    ids=lambda blocks: " ".join(blocks[-1]),
)
def test_the_last_block_is_refused(blocks, folder):
    (folder / "page.md").write_text("".join(f"```{fence}\n{text}\n```\n" for fence, text in blocks))
    page = Page(folder / "page.md")
    reader, (*good, bad) = Reader(page), page.blocks()
    for block in good:
        reader.follow(block)
    with pytest.raises((AssertionError, pytest.fail.Exception, click.UsageError, cubec.CompileError)):
        reader.follow(bad)


@pytest.mark.parametrize(
    ("command", "is_whole"),
    [
        ("cubec devices", True),
        ("cubec opt --list", True),
        ("cubec compile examples/sum.cube --target ptx", True),
        ("cubec opt", False),
        ("cubec compile --target ptx", False),
        ("cubec compile FILE --target ptx", False),
    ],
)
def test_a_command_in_prose_runs_if_it_is_whole(command, is_whole):
    assert commands.is_whole(command.split()) == is_whole
