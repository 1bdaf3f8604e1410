"""The package as a user gets it. All but the first test need CUBEC_TEST_EXHAUSTIVE=1."""

import shutil
import sys
import tomllib
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import cubec
from tests.helpers import ROOT
from tests.release.environments import Environment, interpreter, require_index
from tests.release.programs import run
from tests.release.surface import PACKAGES
from tests.sampling import slow

PROGRAM = Path(__file__).with_name("user_program.py")


@pytest.fixture
def source(tmp_path):
    """A copy of what is packaged, since a build writes beside its source."""
    require_index()
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "MANIFEST.in", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel_of(source):
    folder = source.with_name(f"wheel of {source.name}")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source, cwd=source.parent)
    return folder / f"cubec-{cubec.__version__}-py3-none-any.whl"


def git_url_of(source):
    git = [shutil.which("git") or pytest.skip("needs git"), "-c", "user.name=test", "-c", "user.email="]
    for command in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "All"]):
        run(*git, *command, cwd=source)
    return f"git+{source.as_uri()}"


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def install_and_use(version, source, package_of, *others):
    interpreter(version)
    home = source.with_name("a user's folder")
    home.mkdir()
    shutil.copy(ROOT / "examples" / "saxpy.cube", home)
    shutil.copy(PROGRAM, home)
    packaged = files_in(source / "src" / "cubec")
    user = Environment(version, home)
    user.install(package_of(source), *others)
    shutil.rmtree(source)
    assert files_in(home / f"venv/lib/python{version}/site-packages/cubec") == packaged

    assert user.run("python", PROGRAM.name) == "done\n"
    user.run("cubec", "explore", "saxpy.cube", "--kernel", "saxpy", "--target", "ptx", "-o", "page.html")
    assert "cube_saxpy" in (home / "page.html").read_text(encoding="utf-8")
    return user


def test_the_wheel_works_on_a_later_python_and_is_typed(source):
    user = install_and_use("3.13", source, wheel_of)
    # Packages share some names, so each has a function of its own.
    imports = [
        f"def package_{number}() -> None:\n    from {name} import {', '.join(import_module(name).__all__)}\n"
        for number, name in enumerate(PACKAGES)
    ]
    (user.folder / "every_name.py").write_text("".join(imports))
    installed = ["--python-version", "3.13", "--python-executable", user.bin / "python"]
    user.run(sys.executable, "-m", "mypy", "--strict", *installed, PROGRAM.name, "every_name.py")


@slow
@pytest.mark.parametrize(
    ("version", "package_of"), [("3.11", wheel_of), ("3.11", git_url_of), ("3.15", git_url_of)]
)
def test_the_other_ways_work(source, version, package_of):
    install_and_use(version, source, package_of)


@slow
def test_the_frontend_follows_the_newest_python(source):
    """It reads bytecode and annotations, which change with each version."""
    user = install_and_use("3.15", source, wheel_of, "pytest", "hypothesis", "mpmath")
    names = ("annotations", "changes", "compile_time", "math_functions", "sources")
    files = (ROOT / "tests" / "lang" / f"test_{name}.py" for name in names)
    user.run("python", "-m", "pytest", "-p", "no:cacheprovider", *files)


@slow
def test_the_oldest_dependencies_work(source):
    project = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = [
        each
        for each in map(Requirement, project["dependencies"])
        if not each.marker or each.marker.evaluate()
    ]
    oldest = [
        f"{each.name}=={bound.version}"
        for each in needed
        for bound in each.specifier
        if bound.operator == ">="
    ]
    assert len(oldest) == len(needed)
    install_and_use("3.11", source, wheel_of, "--only-binary=:all:", *oldest)


@slow
def test_the_sdist_builds_the_same_wheel(source, tmp_path):
    pytest.importorskip("build")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, source, cwd=tmp_path)

    def contents(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    assert contents(wheel_of(tmp_path / f"cubec-{cubec.__version__}.tar.gz")) == contents(wheel_of(source))
