"""Does what a page says, block by block, as its reader would."""

import ast
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import pytest

import cubec
from tests.docs import commands
from tests.helpers import ROOT, require
from tests.sampling import skip_as_slow

_MARKS = {"file", "arch", "needs", "slow", "fails", "output", "from", "by", "diagram"}
_TARGETS = {"sm_": "ptx", "app": "msl"}
_STARTED_THIS_RUN = re.compile(
    r"(^|&& )(\w+=\S+ )*(python3? -m venv|\S*pip install|\S*pytest\b)[^&\n]*", re.MULTILINE
)


class Reader:
    """Works in the current folder, which must be empty."""

    def __init__(self, page):
        self.page = page
        self.names = {"__name__": "__main__"}
        self.output = None
        """What the last block printed, or None if it did not run."""
        for folder in ("examples", "scripts", "benchmarks"):
            shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
        _add_program("python", sys.executable)
        _add_program("python3", sys.executable)
        _add_program("cubec", sys.executable, "-m", "cubec")
        _add_program("xdsl-opt", sys.executable, "-m", "xdsl.tools.xdsl_opt")
        _add_program("pygmentize", sys.executable, "-m", "pygments")

    def follow(self, block):
        marks = block.marks
        assert set(marks) <= _MARKS, "tests/docs/__init__.py lists the marks"
        if "file" in marks:
            Path(marks["file"]).parent.mkdir(parents=True, exist_ok=True)
            Path(marks["file"]).write_text(block.text, encoding="utf-8")
        if "output" in marks:
            self._compare_output(block)
        elif "by" in marks:
            assert f'PAGES["{self.page.name}"]' in (ROOT / marks["by"]).read_text(encoding="utf-8")
        elif "diagram" not in marks:
            self.output = None
            if block.language in ("sh", "console"):
                _check_commands(block)
            skip_unless_possible(marks.get("needs", "").split(","), "slow" in marks)
            self.output = self._run(block)

    def _run(self, block):
        marks, fails = block.marks, "fails" in block.marks
        path = Path(marks.get("file", f"line_{block.line}.{block.language.replace('python', 'py')}"))
        path.write_text(block.text, encoding="utf-8")
        if "from" in marks:
            return _compare_excerpt(block.text, marks["from"])
        match block.language:
            case "sh":
                return shell(f"sh -n {path}") if "file" in marks else shell(block.text, fails)
            case "console":
                for command, shown in _exchanges(block.text):
                    assert_shows(shown, shell(command, fails))
                return ""
            case "c":
                skip_unless_possible(["cc"])
                return shell(f"cc -fsyntax-only -Wall -Werror -include stdint.h -I . {path}")
        if not fails:
            return self._run_in_process(block, path)
        with pytest.raises(cubec.CubecError) as caught:
            self._run_in_process(block, path)
        return str(caught.value)

    def _run_in_process(self, block, path):
        if block.language == "cube":
            for arch in block.marks.get("arch", "host,sm_90,apple7").split(","):
                cubec.compile(cubec.load(path), target=_TARGETS.get(arch[:3], "obj"), arch=arch)
        else:
            assert block.language == "python", "nothing runs this block: see tests/docs/__init__.py"
            return self._python(block.text, path)
        return ""

    def _python(self, text, path):
        lines, file = text.splitlines(), str(path.resolve())
        with redirect_stdout(io.StringIO()) as printed:
            for statement in ast.parse(text).body:
                if not isinstance(statement, ast.Expr):
                    exec(compile(ast.Module([statement], []), file, "exec"), self.names)
                    continue
                start, comment = printed.tell(), lines[statement.end_lineno - 1].partition("  # ")[2]
                value = eval(compile(ast.Expression(statement.value), file, "eval"), self.names)
                if comment and ast.unparse(statement).startswith("print("):
                    assert_shows(comment, printed.getvalue()[start:])
                elif _is_literal(comment):
                    assert value == ast.literal_eval(comment), ast.unparse(statement)
        return printed.getvalue()

    def _compare_output(self, block):
        if self.output is None:
            pytest.skip("the block that prints this did not run")
        if block.language == "json" and "…" not in block.text:
            whole = self.output.lstrip().startswith(("{", "["))
            assert json.loads(block.text) == json.loads(
                self.output if whole else self.output.splitlines()[-1]
            )
        else:
            assert_shows(block.text, self.output)


def shell(script, fails=False):
    """Runs it in a Reader's folder, and gives what it printed."""
    import_paths = [ROOT / entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = {
        **os.environ,
        "PATH": f"{Path('.venv/bin').resolve()}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(str, [*import_paths, ROOT])),
        "PYTHONUNBUFFERED": "1",
        "CUBEC_CACHE": "on",
        "CUBEC_CACHE_DIR": str(Path(".cache").resolve()),
    }
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", _STARTED_THIS_RUN.sub(r"\1true ", script)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=environment,
    )
    if done.returncode not in ((1, 2) if fails else (0,)):
        pytest.fail(f"{script}\nended with {done.returncode}:\n{done.stdout}", pytrace=False)
    return done.stdout


def skip_unless_possible(needs, slow=False):
    if slow:
        skip_as_slow()
    for need in filter(None, needs):
        if need == "cc":
            _add_program("cc", shutil.which("cc") or require("clang"))
        elif need in ("cuda", "metal", "vulkan"):
            try:
                cubec.client(need)
            except cubec.DeviceError as error:
                pytest.skip(str(error))
        elif not (shutil.which(need) or find_spec(need)):
            pytest.skip(f"needs {need}")


def assert_shows(shown, text):
    def tidy(text):
        return "\n".join(line.expandtabs().rstrip() for line in text.strip("\n").splitlines())

    parts = (re.escape(part).replace("\\\n", "[\n ]") for part in re.split(r"\s*…\s*", tidy(shown)))
    if not re.fullmatch(".*".join(parts), tidy(text), re.DOTALL):
        pytest.fail(f"the page shows:\n{shown}\nbut it is:\n{text}", pytrace=False)


def _is_literal(text):
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return False
    return True


def _compare_excerpt(shown, name):
    def unindented(text):
        return re.sub(r"(?m)^[ \t]+", "", text)

    path = Path(name) if Path(name).exists() else ROOT / name
    assert_shows(f"…{unindented(shown)}…", unindented(path.read_text(encoding="utf-8")))
    return ""


def _exchanges(text):
    assert text.startswith("$ ")
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)


def _check_commands(block):
    scripts = [block.text] if block.language == "sh" else [command for command, _ in _exchanges(block.text)]
    for words in commands.simple_commands("\n".join(scripts)):
        commands.check(words)


def _add_program(name, *command):
    path = Path(".venv/bin") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
    path.chmod(0o755)
