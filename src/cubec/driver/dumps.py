"""Writes the stages of a compile to a folder."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cubec.artifact.conditions import Sample
from cubec.diagnostics import CompileError, Location
from cubec.driver.stages import OWN_PASS_PREFIX, UNCHANGED_PREFIX, Stage
from cubec.ir.functions import Kernel
from cubec.options import CompileOptions
from cubec.passes.pipeline import known_passes
from cubec.passes.remarks import Remark
from cubec.support.files import save_file
from cubec.target.registry import TARGETS

_FIRST = "00-input.cube"


def write_stage(folder: str, stage: Stage) -> None:
    """Each is written as it comes, since those before a failure are the ones most wanted."""
    try:
        os.makedirs(folder, exist_ok=True)
    except (OSError, ValueError) as error:
        message = f"cannot make this folder: {getattr(error, 'strerror', error)}"
        raise CompileError.at(Location(folder), message, "name another one for the dumps") from None
    path = os.path.join(folder, stage.file_name)
    follows_a_run = stage.file_name == _FIRST and os.path.isfile(path)
    save_file(path, stage.text.encode(errors="backslashreplace"), "a dump")
    if follows_a_run:
        _remove_later_stages(folder)


def write_variant(folder: str, launch: str, conditions: str, remarks: Sequence[Remark]) -> None:
    for name, text in (
        ("launch", launch),
        ("conditions", conditions),
        ("remarks", "".join(f"{each}\n" for each in dict.fromkeys(remarks))),
    ):
        save_file(os.path.join(folder, f"{name}.txt"), text.encode(errors="backslashreplace"), "a dump")


def _remove_later_stages(folder: str) -> None:
    """Those of an earlier compile would pass for this one's."""
    names = [f"{name}.cube" for name in known_passes()]
    names += [f"{name}.{language.suffix}" for target in TARGETS for name, language in target.stages.items()]
    stages = "|".join([rf"{OWN_PASS_PREFIX}\w+\.cube", *map(re.escape, names)])
    later = rf"[0-9]{{2,}}-(?:{UNCHANGED_PREFIX})?(?:{stages})"
    with suppress(OSError), os.scandir(folder) as listing:
        for file in listing:
            if re.fullmatch(later, file.name) and file.is_file(follow_symlinks=False):
                with suppress(OSError):
                    os.unlink(file.path)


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
