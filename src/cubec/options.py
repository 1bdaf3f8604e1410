"""The options of a compile. Choosing them loads none of the compiler."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from cubec.diagnostics import CompileError, CubecError
from cubec.target.device import DeviceProperties
from cubec.target.record import NATIVE, Target
from cubec.target.registry import TARGETS, by_arch, by_format, look_for, nearest_name, target_of, targets_with

if TYPE_CHECKING:
    from cubec.ir.rewriting.rewriter import Rewriter

OwnPass = Callable[["Rewriter"], object]
Passes = str | OwnPass | Iterable[str | OwnPass]
"""Functions, and names as `cubec opt` takes them."""

DEFAULT_MODE = "checked"
DEFAULT_OPT_LEVEL = 2


class Mode(StrEnum):
    """What an access that is out of bounds does, unless it says `padded`."""

    CHECKED = "checked"
    VALIDATE = "validate"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class CompileOptions:
    """All that shapes an artifact, besides its source and the compiler itself. `choose` makes one."""

    format: str
    """What `--target` names: one of the formats of `target`."""
    properties: DeviceProperties
    kernel: str | None
    mode: Mode
    opt_level: int
    constants: Mapping[str, Any]
    line_info: bool
    """Whether the emitter writes source positions into the code."""
    dump_ir: str
    """The folder that gets a folder of dumps for each compile. It is empty for none."""
    one_kernel: bool
    """Whether a module of several kernels is an error, if none is named."""
    passes: tuple[str | OwnPass, ...] = ()
    """The user's, which run before the target's."""

    @property
    def target(self) -> Target:
        return target_of(self.properties.arch)

    @classmethod
    def choose(
        cls,
        format: str | None = None,
        arch: str | None = None,
        properties: DeviceProperties | None = None,
        *,
        kernel: str | None = None,
        mode: str = DEFAULT_MODE,
        opt_level: int = DEFAULT_OPT_LEVEL,
        constants: Mapping[str, Any] | None = None,
        line_info: bool | None = None,
        dump_ir: str | os.PathLike[str] | None = None,
        one_kernel: bool = False,
        passes: Passes | None = None,
    ) -> CompileOptions:
        """Checks a caller's choices. With no format, it is the one that the architecture's devices load.

        The environment gives `line_info` and `dump_ir` if they are None.
        """
        device = choose_properties(format, arch, properties)
        expect("mode", mode, Mode)
        expect("optimisation level", opt_level, range(4))
        return cls(
            format or target_of(device.arch).loaded_format,
            device,
            kernel,
            Mode(mode),
            int(opt_level),
            constants or {},
            _line_info_setting() if line_info is None else bool(line_info),
            _dump_folder(os.environ.get("CUBEC_DUMP_IR", "") if dump_ir is None else dump_ir),
            one_kernel,
            listed_passes(passes),
        )


def listed_passes(given: Passes | None) -> tuple[str | OwnPass, ...]:
    if given is None:
        return ()
    if isinstance(given, set | frozenset):
        raise CompileError.at(None, "passes run in order, and a set has none", "give them in a list")
    passes = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for item in passes:
        if not (isinstance(item, str) or callable(item)):
            message = f"a pass is a name or a function, not {type(item).__name__}"
            raise CompileError.at(None, message, "write passes=[my_pass], and do not call it")
    return passes


def expect(what: str, given: object, choices: Iterable[object]) -> None:
    if given not in list(choices):
        names = list(map(str, choices))
        hint = "leave out the quotes" if given in names else nearest_name(str(given), names)
        listed = f"choose one of {', '.join(names)}"
        raise CompileError.at(None, f"unknown {what} {given!r}", hint, listed)


def target_for(format: object) -> Target:
    look_for(format)
    for target in TARGETS:
        if format == target.name and format not in target.formats:
            raise CompileError.at(
                None, f"{format!r} names a device", f"did you mean {target.loaded_format!r}?"
            )
    expect("target", format, by_format())
    return by_format()[str(format)]


def choose_properties(
    format: str | None, arch: str | None, given: DeviceProperties | None
) -> DeviceProperties:
    if not isinstance(given, DeviceProperties | None):
        message = f"properties takes DeviceProperties, not {type(given).__name__}"
        raise CompileError.at(None, message, 'give a name as arch="sm_90", or use DeviceProperties.load')
    if given is not None and arch is not None:
        raise CompileError.at(
            None, "give either an architecture or DeviceProperties", "properties name their own"
        )
    named = given.arch if given else arch
    look_for(named)
    if format is None and named is not None:
        target = by_arch().get(str(named)) or target_of(named)
    else:
        target = target_for(format)
        named = target.default_arch if named is None else named
        owners = targets_with(str(format))
        if by_arch().get(str(named)) not in owners:
            expect(f"{format} architecture", named, [name for each in owners for name in each.arch_choices])
        target = by_arch()[named]
    if arch == NATIVE and target.native_profile:
        return target.native_profile()
    return given or target.profile(named)


def _dump_folder(folder: object) -> str:
    if not isinstance(folder, str | os.PathLike):
        message = f"dump_ir is the path of a folder, not {folder!r}"
        raise CompileError.at(None, message, 'write dump_ir="dumps"')
    return os.path.expanduser(folder)


def _line_info_setting() -> bool:
    setting = os.environ.get("CUBEC_LINE_INFO") or "off"
    if setting.lower() not in ("on", "1", "off", "0"):
        raise CubecError(f"CUBEC_LINE_INFO is {setting!r}; give on or off")
    return setting.lower() in ("on", "1")
