"""Writes the stages of a compile to a folder, in place of an earlier compile's but never of a user's edit."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from cubec.artifact.conditions import Sample
from cubec.diagnostics import CompileError, Location
from cubec.driver.stages import Stage
from cubec.ir.functions import Kernel
from cubec.options import CompileOptions
from cubec.passes.remarks import Remark
from cubec.support.files import drafted, write_errors

_CHECKSUMS = ".checksums.cubec"
"""A line for each dump in the folder, with its SHA-256 and its name. It shows which have been edited."""


def write_stage(folder: str, stage: Stage) -> None:
    """Each is written as it comes, since those before a failure are the ones most wanted."""
    try:
        os.makedirs(folder, exist_ok=True)
    except (OSError, ValueError) as error:
        message = f"cannot make this folder: {getattr(error, 'strerror', error)}"
        raise CompileError.at(Location(folder), message, "name another one for the dumps") from None
    _write(Path(folder, stage.file_name), stage.text, is_first=stage.number == 0)


def write_variant(folder: str, launch: str, conditions: str, remarks: Sequence[Remark]) -> None:
    _write(Path(folder, "launch.txt"), launch)
    _write(Path(folder, "conditions.txt"), conditions)
    _write(Path(folder, "remarks.txt"), "".join(f"{each}\n" for each in dict.fromkeys(remarks)))


def _write(path: Path, text: str, is_first: bool = False) -> None:
    data = text.encode(errors="backslashreplace")
    with write_errors(str(path), "a dump"), drafted(str(path), data) as publish:
        if is_first:
            _remove_earlier_dumps(path.parent)
        with suppress(FileNotFoundError):
            if path.read_bytes() != data:
                _set_aside(path)
        with open(path.with_name(_CHECKSUMS), "ab") as checksums:
            checksums.write(_checksum_line(path, data) + b"\n")
        publish()


def _remove_earlier_dumps(folder: Path) -> None:
    """They would pass for this compile's. Another process may be removing them too."""
    with suppress(FileNotFoundError):
        lines = set((folder / _CHECKSUMS).read_bytes().splitlines())
        names = {os.fsdecode(line.partition(b"  ")[2]) for line in lines}
        for path in [each for each in folder.iterdir() if each.name in names]:
            with suppress(FileNotFoundError):
                if _checksum_line(path, path.read_bytes()) in lines:
                    path.unlink()
                else:
                    _set_aside(path)
        (folder / _CHECKSUMS).unlink()


def _checksum_line(path: Path, data: bytes) -> bytes:
    return os.fsencode(f"{hashlib.sha256(data).hexdigest()}  {path.name}")


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.edited{number}") for number in count(1))
    path.rename(next(name for name in names if not os.path.lexists(name)))


def folder_name(kernels: Sequence[str], arch: str, facts: object, sample: Sample | None) -> str:
    """One that any file system takes. Only compiles with the same `facts` share its hash."""
    readable = re.sub(r"[^A-Za-z0-9_+]", "_", "+".join(kernels))[:60]
    variant = f"-variant{sample.number + 1}" if sample else ""
    return f"{readable}-{arch}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:10]}{variant}"


def describe_launch(kernel: Kernel, options: CompileOptions, values: Mapping[str, object]) -> str:
    """What tells a variant's folder from the others of its kernel."""
    params = ", ".join(f"%{param.name}: {param.ty}" for param in kernel.params)
    lines = [
        f"kernel @{kernel.symbol}({params}) cube_dim{tuple(map(int, kernel.cube_dim))}",
        f"{options.properties.arch}, {options.mode} mode, -O{options.opt_level}",
        "",
        "This variant was compiled for a launch with:",
        *(f"  {name} = {value}" for name, value in values.items()),
    ]
    return "".join(f"{line}\n" for line in lines)
