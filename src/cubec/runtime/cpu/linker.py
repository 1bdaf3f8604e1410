"""Links an artifact's object code, if this machine can run it."""

import sys
from functools import cache

import llvmlite.binding as llvm

from cubec.artifact import Artifact, Manifest
from cubec.diagnostics import DeviceError
from cubec.runtime.jit import Library, link_ir, link_object
from cubec.target.cpu import X86_LEVELS, cpu_target

_COFF_SHORT_NAME = 8
"""Windows' object files keep a name of just this length with no zero after it."""


def link_artifact(artifact: Artifact, symbol: str) -> Library:
    """Raises DeviceError if this machine cannot run the code, or if it does not link."""
    if problem := misfit(artifact.manifest):
        raise DeviceError(problem)
    if not isinstance(artifact.code, bytes):
        raise DeviceError("the code of an artifact for the CPU must be the bytes of an object file")
    # LLVM aborts on an empty name, and would take any other from the C library.
    end = b"" if sys.platform == "win32" and len(symbol) == _COFF_SHORT_NAME else b"\0"
    if not symbol or symbol.encode() + end not in artifact.code:
        raise DeviceError(f"cannot link '{symbol}' into this process: the object file has no such symbol")
    return link_object(artifact.code, (symbol,), _stack_probe())


@cache
def _stack_probe() -> dict[str, int]:
    """Windows' own would grow the thread's stack until it reached the pool's, which needs no probes."""
    if sys.platform != "win32":
        return {}
    library = link_ir("define void @cubec_no_probe() nounwind { ret void }", "cubec_no_probe")
    library.keep_for_ever()
    return {"__chkstk": library["cubec_no_probe"]}


def misfit(manifest: Manifest) -> str | None:
    """Why this machine cannot run an artifact's code, or None if it can."""
    host = cpu_target("host")
    triple = manifest.get("triple", host.triple)
    if _platform(triple) != _platform(host.triple):
        return f"the artifact is for {triple}, but this machine is {host.triple}; compile with arch='host'"
    if missing := sorted(set(manifest.get("cpu_features", ())) - set(host.features)):
        return (
            f"the artifact for {manifest['arch']} needs features that this CPU lacks: {', '.join(missing)}; "
            "compile it here, or for an older architecture"
        )
    return None


def rank_object_code(artifact: Artifact, chip: str) -> tuple[int, ...]:
    if misfit(artifact.manifest):
        return ()
    # Another machine's `host` may list more features than a wider level does.
    features = set(artifact.manifest["cpu_features"])
    return sum(features.issuperset(level) for level in X86_LEVELS.values()), len(features)


def _platform(triple: str) -> tuple[str, str]:
    """What must match for code to link and run. Vendors and system versions may differ."""
    return llvm.get_triple_parts(triple).Arch, llvm.get_object_format(triple)
