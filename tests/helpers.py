"""The outside programs that judge our output, and the snapshots of that output."""

import difflib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SNAPSHOTS = ROOT / "tests" / "snapshots"
FORMATS = ROOT / "tests" / "release" / "formats"
"""Files that stand for those that users already have. None is ever made again."""
EXAMPLES = sorted((ROOT / "examples").glob("*.cube"))

WINDOWS = sys.platform == "win32"
forks = pytest.mark.skipif(WINDOWS, reason="Windows has no fork")

# The major versions that will do, the best first, and where to get one.
_LLVM_TOOLS = {
    "clang": (range(19, 40), "clang 19 or later (Debian's clang-19)"),
    "mlir-opt": ([22], "mlir-opt 22 (Debian's mlir-22-tools)"),
    "mlir-translate": ([22], "mlir-translate 22 (Debian's mlir-22-tools)"),
}


def require(name):
    """The path of one of LLVM's or SPIR-V's tools, or of "ptxas". Without it the test is skipped."""
    if path := _find(name):
        return path
    if name.startswith("spirv-"):
        return lacks(f"{name} (conda-forge's spirv-tools)")
    return lacks("ptxas (the nvidia-cuda-nvcc wheel)" if name == "ptxas" else _LLVM_TOOLS[name][1])


def lacks(wanted):
    """Skips a test for want of a tool, or fails it where every tool must be there."""
    if os.environ.get("CUBEC_TEST_REQUIRE_TOOLS") == "1":
        pytest.fail(f"needs {wanted}, and CUBEC_TEST_REQUIRE_TOOLS=1 allows no skip", pytrace=False)
    pytest.skip(f"needs {wanted}")


@cache
def ptxas_arches():
    text = subprocess.run([require("ptxas"), "--help"], capture_output=True, text=True).stdout
    return set(re.findall(r"'(sm_\w+)'", text))


def known_to_ptxas(arch):
    """Skips the test if the assembler is older than the architecture."""
    return arch if arch in ptxas_arches() else pytest.skip(f"needs a ptxas that knows {arch}")


@cache
def _find(name):
    if name == "ptxas":
        from_wheel = next(
            Path(sysconfig.get_path("platlib")).glob(f"nvidia/*/bin/ptxas{'.exe' * WINDOWS}"), None
        )
        return str(from_wheel) if from_wheel else shutil.which(name)
    if name.startswith("spirv-"):
        return shutil.which(name)
    majors, _ = _LLVM_TOOLS[name]
    for major in majors:
        if path := shutil.which(f"{name}-{major}"):
            return path
    path = shutil.which(name)
    return path if path and _major_version(path) in majors else None


def _major_version(path):
    banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"version (\d+)", banner)
    return found and int(found[1])


def check_snapshot(relative_name, text):
    """Fails unless a file under tests/snapshots holds this text. CUBEC_UPDATE_SNAPSHOTS=1 rewrites it."""
    path = SNAPSHOTS / relative_name
    remedy = "if that is meant, run the tests with CUBEC_UPDATE_SNAPSHOTS=1"
    if os.environ.get("CUBEC_UPDATE_SNAPSHOTS") == "1":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    elif not path.exists():
        pytest.fail(f"the snapshot {relative_name} is new; {remedy}", pytrace=False)
    elif (saved := path.read_text(encoding="utf-8")) != text:
        lines = difflib.unified_diff(saved.splitlines(True), text.splitlines(True), "saved", "now")
        pytest.fail(f"the snapshot {relative_name} has changed; {remedy}\n{''.join(lines)}", pytrace=False)
