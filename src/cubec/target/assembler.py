"""Finds ptxas, NVIDIA's assembler."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from cubec.diagnostics import CompileError

_PTXAS = "ptxas.exe" if sys.platform == "win32" else "ptxas"


def find_ptxas() -> str | None:
    """That of NVIDIA's wheel, or else that of a toolkit on the path."""
    package = find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    # nvidia/cu13 is the wheel of CUDA 13, and nvidia/cuda_nvcc that of CUDA 12.
    in_wheels = (path for folder in folders for path in sorted(Path(folder).glob(f"*/bin/{_PTXAS}")))
    found = next(in_wheels, None) or shutil.which("ptxas")
    return found and os.path.abspath(found)


def required_ptxas() -> str:
    if ptxas := find_ptxas():
        return ptxas
    raise CompileError.at(
        None,
        "a cubin needs NVIDIA's assembler, ptxas, which is not installed",
        'install it with pip install "cubec[cubin]", or compile to ptx, which the driver assembles',
    )


def assembler_for(format: str) -> object:
    """Tells one installed assembler from another, without running it."""
    if format != "cubin":
        return None
    status = os.stat(ptxas := required_ptxas())
    return ptxas, status.st_size, status.st_mtime_ns
