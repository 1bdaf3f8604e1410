import pkgutil
import re
from functools import cache
from importlib.metadata import entry_points
from itertools import product
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.docs import commands
from tests.docs.pages import PAGES
from tests.docs.reader import Reader, shell, skip_unless_possible
from tests.helpers import ROOT

_COMMAND = re.compile(r"(\w+=\S+ )*(cubec|python3?|pytest|pip|pygmentize) ")
_THE_READERS_FILES = {"passes/transforms/shifts.py", "tests/passes/filecheck/shifts.cube"}
_SLOW = re.compile(r"cubec (bench|selftest)|python (benchmarks/|scripts/|-m tests|-m benchmarks)")
_NEEDS = {
    "python -m benchmarks.tiles": ["cuda", "torch"],
    "python benchmarks/plain_kernels.py cpu": ["numba"],
}


def _commands_in_prose():
    """Each command once, with the first page that has it."""
    found = {}
    for name in PAGES:
        for span in filter(_COMMAND.match, PAGES[name].spans()):
            choices = (word.split("|") if len(word) > 1 else [word] for word in span.split(" "))
            for words in product(*choices):
                found.setdefault(" ".join(words), name)
    return [(name, command) for command, name in found.items()]


@pytest.mark.parametrize("name", [name for name in PAGES if any(PAGES[name].blocks())])
def test_the_blocks(name, folder, subtests):
    reader = Reader(PAGES[name])
    for block in PAGES[name].blocks():
        with subtests.test(f"{name}.md:{block.line}"):
            reader.follow(block)


@pytest.mark.parametrize(("name", "command"), _commands_in_prose())
def test_a_command_in_prose(name, command, folder):
    parts = list(commands.simple_commands(command))
    for words in parts:
        commands.check(words)
    if all(map(commands.is_whole, parts)):
        if command.startswith("pygmentize") and not entry_points(group="pygments.lexers", name="cube"):
            pytest.skip("cubec is not installed, so Pygments does not know it")
        Reader(PAGES[name])
        needs = _NEEDS.get(command) or re.findall("cuda|metal|vulkan", command)
        skip_unless_possible(needs, slow=bool(_SLOW.search(command)))
        shell(command)


@pytest.mark.parametrize("name", PAGES)
def test_the_links(name):
    for link in PAGES[name].links():
        if not link.startswith("https://"):
            file, _, anchor = unquote(link).partition("#")
            path = PAGES[name].path.parent / file if file else PAGES[name].path
            assert path.exists(), link
            assert not anchor or anchor in PAGES[path.stem].anchors(), link


@pytest.mark.parametrize("name", PAGES)
def test_the_files_names_and_variables_in_prose_exist(name):
    for span in PAGES[name].spans():
        if re.fullmatch(r"[a-z]\w*/(\w+/)*(\w+\.(py|pyi|cube|ll))?", span) and span not in _THE_READERS_FILES:
            assert any(f"/{span}" in f"{path}/" for path in _paths()), span
        elif found := re.match(r"cubec(\.\w+)+", span):
            if extra := re.match(r"cubec\.(jax|torch)\.", span):
                pytest.importorskip(extra[1], reason=f"{found[0]} needs {extra[1]}")
            pkgutil.resolve_name(found[0])
        elif found := re.match(r"CUBEC_[A-Z_]+\b", span):
            assert any(found[0] in source for source in _sources()), span


@cache
def _paths():
    folders = ("src", "tests", "examples", "scripts", "benchmarks")
    return [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*")]


@cache
def _sources():
    return [Path(path).read_text("utf-8") for path in _paths() if path.endswith((".py", ".jinja"))]


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if f"docs/{name}.md" not in PAGES["README"].links()] == ["README"]


def test_ci_runs_the_readmes_test_command():
    (command,) = (block.text for block in PAGES["README"].blocks() if "pytest" in block.text)
    assert command.replace(" && ", "\n") in (ROOT / ".ci" / "run").read_text(encoding="utf-8")
