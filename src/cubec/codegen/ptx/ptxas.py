"""Runs NVIDIA's assembler, for a cubin or for the registers and spills of each kernel."""

import re
import subprocess
import tempfile
from pathlib import Path

from cubec.artifact import Artifact
from cubec.diagnostics import CompileError
from cubec.target.assembler import find_ptxas, required_ptxas

_PATIENCE_SECONDS = 120


def cubin(ptx: str, line_info: bool) -> bytes:
    """At the assembler's usual level, as when the driver loads the PTX."""
    ptxas = required_ptxas()
    code, report = _assemble(ptxas, ptx, ["--generate-line-info"] * line_info)
    if code is None:
        raise CompileError.at(
            None,
            f"{ptxas} could not assemble the PTX",
            *report.strip().splitlines()[:10],
            "compile to ptx to read those lines; "
            "for a newer assembler, run pip install --upgrade nvidia-cuda-nvcc",
        )
    return code


def resources(artifact: Artifact) -> dict[str, list[tuple[str, str]]]:
    if artifact.manifest["target"] != "ptx":
        report = "they are measured for --target ptx"
    elif ptxas := find_ptxas():
        _, report = _assemble(ptxas, str(artifact.code), ["-v"], _PATIENCE_SECONDS)
    else:
        report = "ptxas is not installed"
    return {kernel["symbol"]: _measured(report, kernel["symbol"]) for kernel in artifact.manifest["kernels"]}


def _assemble(ptxas: str, ptx: str, flags: list[str], seconds: int | None = None) -> tuple[bytes | None, str]:
    """The cubin, unless the assembler fails, and its report."""
    (target,) = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    command = [ptxas, *flags, f"-arch={target}", "kernel.ptx", "-o", "kernel.cubin"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=seconds)
            made = Path(folder, "kernel.cubin")
            code = made.read_bytes() if done.returncode == 0 and made.exists() else None
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, f"ptxas failed: {error}"
    return code, done.stdout + done.stderr


def _measured(report: str, symbol: str) -> list[tuple[str, str]]:
    found = re.search(
        rf"properties for {re.escape(symbol)}\s+(\d+) bytes stack frame, (\d+) bytes spill stores, "
        r"(\d+) bytes spill loads.*?Used (\d+) registers",
        report,
        re.DOTALL,
    )
    if not found:
        return [("registers", "unknown: " + (report.strip() or "ptxas said nothing").splitlines()[0])]
    stack, stores, loads, registers = map(int, found.groups())
    spills = f"{stores:,} B stored, {loads:,} B loaded" if stores or loads else "none"
    return [("registers", str(registers)), ("spills", spills), ("stack", f"{stack:,} B")]
