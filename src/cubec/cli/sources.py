"""Turns FILE and the shared options into what the compiler takes, be FILE the text form or Python."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any

import click

from cubec.cli import params
from cubec.cli.inputs import read_text
from cubec.cli.passes import chosen_passes

if TYPE_CHECKING:
    from cubec.driver.sources import Text
    from cubec.ir.module import Module
    from cubec.options import CompileOptions
    from cubec.target.device import DeviceProperties


def is_python(file: str) -> bool:
    return file.lower().endswith(".py")


class SourceFile:
    """FILE, read once. `shared` has the command's --kernel, --mode, -D, and any -O and --passes."""

    def __init__(self, file: str, launches: bool = False, **shared: Any) -> None:
        self.text, self._python, self._shared = read_text(file), None, shared
        shared["passes"] = chosen_passes(shared.get("passes", ()))
        if is_python(file):
            from cubec.cli.python_files import PythonFile
            from cubec.lang.specialising import LAUNCH_MODE

            self._python = PythonFile(file, self.text.content, shared.pop("kernel"), shared.pop("constants"))
            if launches and len(self._python.kernels) > 1:
                raise click.UsageError(f"choose a kernel with --kernel: {', '.join(self._python.kernels)}")
            if not params.was_given("mode"):
                shared["mode"] = LAUNCH_MODE

    def each_kernel(self) -> dict[str, SourceFile]:
        """A Python file's kernels, each as if --kernel had named it."""
        assert self._python
        parts = {name: copy(self) for name in self._python.kernels}
        for name, part in parts.items():
            part._python = self._python.only(name)
        return parts

    def for_device(
        self, device: DeviceProperties, format: str | None = None, **more: Any
    ) -> tuple[Text | Module, CompileOptions]:
        """A kernel in Python can ask about its device, so it is translated for each."""
        from cubec.options import CompileOptions

        shared = dict(self._shared)
        for option, flag in ("mode", "--mode"), ("opt_level", "-O"):
            if self._python and not params.was_given(option):
                shared[option] = self._python.option(option, flag, shared.get(option))
        source = self._python.module(device) if self._python else self.text
        return source, CompileOptions.choose(format, properties=device, **shared, **more)


def check_one_device(arch: str | None, properties: str | None) -> None:
    if arch is not None and properties is not None:
        raise click.UsageError("give either --arch or --properties; a profile names its own architecture")


def chosen_device(format: str | None, arch: str | None, properties: str | None = None) -> DeviceProperties:
    """What --arch names, or what the file of --properties holds."""
    from cubec.options import choose_properties
    from cubec.target.device import DeviceProperties

    return choose_properties(format, arch, None if properties is None else DeviceProperties.load(properties))
