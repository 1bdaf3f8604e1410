"""Writes the header. docs/manifest.md describes what a C program finds in it."""

import hashlib
import re

import jinja2

from cubec.artifact.conditions import MOST_PERSISTENT_CUBES
from cubec.artifact.header import literals
from cubec.artifact.header.declarations import KernelDeclaration
from cubec.artifact.manifest import MANIFEST_VERSION, FaultWord, KernelManifest, Manifest
from cubec.diagnostics import CompileError
from cubec.support.names import Namer
from cubec.target.registry import CUDA


def c_header(manifest: Manifest, code: str | bytes) -> str:
    if (version := manifest["version"]) > MANIFEST_VERSION:
        problem = f"the manifest has version {version}, but this cubec reads up to version {MANIFEST_VERSION}"
        raise CompileError.at(None, problem, "upgrade cubec, or compile the kernel again")
    is_cuda = manifest["target"] in CUDA.abi.header_formats
    if not is_cuda and "triple" not in manifest:
        raise CompileError.at(
            None,
            f"{manifest['target']} for {manifest['arch']} has no C header",
            "compile with target='obj' for the CPU, or with 'ptx' or 'cubin' for CUDA",
        )
    for each in manifest["kernels"]:
        _refuse_what_it_cannot_launch(each, is_cuda)
    # The prefixes differ, so that a program can have one kernel for both.
    kernels = [KernelDeclaration(each, "cubecuda" if is_cuda else "cubec") for each in manifest["kernels"]]
    _add_macros(kernels, _comptime_macros(manifest["options"]["constants"]))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("cuda.h.jinja" if is_cuda else "cpu.h.jinja").render(
        manifest=manifest,
        # By content, so that two different kernels of one name are an error, and neither is silently lost.
        digest=hashlib.sha256(ascii((manifest, is_cuda and code)).encode()).hexdigest()[:16].upper(),
        fault_words=FaultWord,
        most_resident=MOST_PERSISTENT_CUBES,
        code=is_cuda and literals.array(code),
        kernels=kernels,
    )


def _refuse_what_it_cannot_launch(kernel: KernelManifest, is_cuda: bool) -> None:
    if views := kernel.get("views"):
        problem = (
            f"kernel '{kernel['name']}' views '{views[0]['argument']}' in a layout that a header cannot check"
        )
        raise CompileError.at(None, problem, "declare the tensor aligned, and view it along its last axis")
    if "persistent" in kernel and not is_cuda:
        problem = f"kernel '{kernel['name']}' is persistent, which only the header for CUDA can launch"
        raise CompileError.at(None, problem, "take persistent off, and use cube_count")


def _add_macros(kernels: list[KernelDeclaration], macros: dict[str, str]) -> None:
    """The constant UNITS of the kernel k would otherwise be the units of the kernel k_COMPTIME."""
    taken = {f"{kernel.macro}_{name}" for kernel in kernels for name in kernel.constants}
    for kernel in kernels:
        for wanted, value in macros.items():
            name, number = wanted, 0
            while f"{kernel.macro}_{name}" in taken:
                name = f"{wanted}_{(number := number + 1)}"
            taken.add(f"{kernel.macro}_{name}")
            kernel.constants[name] = value


def _comptime_macros(constants: dict[str, str]) -> dict[str, str]:
    """Those that can size an array or decide an `#if`."""
    namer = Namer()
    numbers = {name: {"true": "1", "false": "0"}.get(text, text) for name, text in constants.items()}
    return {
        f"COMPTIME_{namer.fresh(name)}": literals.integer(int(text))
        for name, text in numbers.items()
        if re.fullmatch(r"-?\d+", text)
    }
