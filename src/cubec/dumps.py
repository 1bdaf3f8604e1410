"""Writes the stages of a compile to a folder."""

import hashlib
import os
import re
from collections.abc import Sequence

from cubec.diagnostics import CompileError, Location
from cubec.files import save_file
from cubec.stages import Stage


def write_stage(folder: str, stage: Stage) -> None:
    """Each is written as it comes, since those before a failure are the ones most wanted."""
    try:
        os.makedirs(folder, exist_ok=True)
    except (OSError, ValueError) as error:
        message = f"cannot make this folder: {getattr(error, 'strerror', error)}"
        raise CompileError.at(Location(folder), message, "name another one for the dumps") from None
    save_file(os.path.join(folder, stage.file_name), stage.text.encode(errors="backslashreplace"), "a dump")


def folder_name(kernels: Sequence[str], arch: str, facts: object) -> str:
    """One that any file system takes, and that only compiles with the same `facts` share."""
    readable = re.sub(r"[^A-Za-z0-9_+]", "_", "+".join(kernels))[:60]
    return f"{readable}-{arch}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:10]}"
