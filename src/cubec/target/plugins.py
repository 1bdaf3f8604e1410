"""The targets that installed packages add, through entry points."""

import hashlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from cubec.support.forks import no_fork
from cubec.target.record import Lazy, Target

GROUP = "cubec.targets"
_RESERVED = ("interp",)
_REQUIRED = ("profile", "pipeline", "matrices", "emitter")


def add_installed(targets: list[Target]) -> None:
    """Each is tried once, even if its import asks for the targets again."""
    with no_fork:
        _add(targets, list(_untried()))


@cache
def _untried() -> Iterator[EntryPoint]:
    return iter(sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)))


def _add(targets: list[Target], entries: Sequence[EntryPoint]) -> None:
    """One that cannot be used is left out with a warning, so that it cannot stop the others."""
    for entry in entries:
        try:
            targets.append(_loaded(entry, targets))
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.module
            message = (
                f"the target '{entry.name}' of the package {package} is left out, since {entry.value} gives "
                f"{type(error).__name__}: {error}. Update or uninstall that package"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _loaded(entry: EntryPoint, others: Sequence[Target]) -> Target:
    target = entry.load()
    if not isinstance(target, Target):
        raise TypeError(f"it is {target!r}, not what cubec.define_target gives")
    owners = dict.fromkeys(_RESERVED, "the interpreter")
    owners |= {name: f"the target '{other.name}'" for other in others for name in other.names}
    for name in target.names:
        if name in owners:
            raise ValueError(f"the name '{name}' already belongs to {owners[name]}")
    if not target.formats or target.default_arch not in target.arches:
        raise ValueError("it needs a format, and a default_arch that is one of its arches")
    modules = {entry.module}
    # A part that cannot be imported shows now, and not in the middle of a compile.
    for field in (name for name, member in vars(Target).items() if isinstance(member, Lazy)):
        if (part := getattr(target, field)) is None and field in _REQUIRED:
            raise ValueError(f"it has no {field}")
        spelled = vars(target)[field]
        modules.add(
            spelled.partition(":")[0] if isinstance(spelled, str) else getattr(part, "__module__", "")
        )
    packages = {module.partition(".")[0] for module in modules if module} - {"cubec"}
    return replace(target, plugin=_digest(entry, sorted(packages)))


def _digest(entry: EntryPoint, packages: Sequence[str]) -> str:
    """Of their files, since an editable install keeps its version through any edit."""
    digest = hashlib.sha256(ascii(entry.dist and entry.dist.version).encode())
    for module in filter(None, map(sys.modules.get, packages)):
        roots = getattr(module, "__path__", ())
        files = [path for root in roots for path in Path(root).rglob("*") if "__pycache__" not in path.parts]
        for path in filter(Path.is_file, sorted(files) or [Path(getattr(module, "__file__", None) or "")]):
            digest.update(ascii(path.name).encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
