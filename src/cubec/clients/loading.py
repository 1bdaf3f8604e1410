"""The half of a client that turns sources into loaded kernels."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cubec.artifact import Artifact
from cubec.artifact.bundle import Bundle
from cubec.clients.origins import Origin
from cubec.diagnostics import CompileError
from cubec.driver.compile import after_own_passes, compile_source
from cubec.driver.sources import Text, read_input
from cubec.driver.variants import VariantCompiler
from cubec.options import CompileOptions, Passes, listed_passes
from cubec.runtime.errors import BadType
from cubec.runtime.interop.registry import entry_point
from cubec.runtime.kernel import Kernel, choose_kernel
from cubec.support.forks import no_fork
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir.module import Module
    from cubec.runtime.device import Device
    from cubec.runtime.variants import Compiler


class Loader:
    def __init__(self, device: Device, properties: DeviceProperties | None = None) -> None:
        self._device, self._properties = device, properties or device.properties

    @property
    def name(self) -> str:
        return self._device.name

    @property
    def properties(self) -> DeviceProperties:
        """What this client's kernels are checked against and compiled for."""
        return self._properties

    @entry_point
    def kernel(
        self,
        source: Module | Artifact | str | os.PathLike[str] | Text | Bundle,
        name: str | None = None,
        *,
        mode: str | None = None,
        opt_level: int | None = None,
        constants: Mapping[str, Any] | None = None,
        dump_ir: str | os.PathLike[str] | None = None,
        line_info: bool | None = None,
        specialise: bool | None = None,
        passes: Passes | None = None,
    ) -> Kernel:
        """Loads a kernel of a module, a source file, a bundle or an artifact. The only kernel needs no name.

        The options are those of `cubec.compile`, with its defaults. With `specialise`, a launch compiles the
        source for the layout and the sizes of its arguments, unless an earlier launch's code suits them.
        That is the default for a tiled kernel.
        """
        given = {"mode": mode, "opt_level": opt_level, "constants": constants or None, "line_info": line_info}
        options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
        found = read_input(source) if isinstance(source, str | os.PathLike) else source
        passes = listed_passes(passes)
        with no_fork:
            if isinstance(found, Bundle | Artifact):
                kernel = self._load_compiled(found, name)
                others = {"dump_ir": dump_ir, "specialise": specialise or None, "passes": passes or None}
                _check_options(kernel.artifact, options | others)
            else:
                _check_source(found)
                chosen = CompileOptions.choose(
                    properties=self.properties,
                    kernel=name,
                    one_kernel=True,
                    dump_ir=dump_ir,
                    passes=passes,
                    **options,
                )
                if passes:
                    # The kernel pickles as the IR that they leave, which has the constants' values in it.
                    found, chosen = after_own_passes(found, chosen)
                    options.pop("constants", None)
                kernel = Kernel(self._device, self._build(found, chosen, specialise), name)
            kernel._origin = Origin(self, found, name, {**options, "specialise": specialise})
        return kernel

    def _build(
        self, source: Text | Module, options: CompileOptions, specialise: bool | None
    ) -> Artifact | Compiler:
        if specialise and options.opt_level >= 2:
            return VariantCompiler(source, options)
        if specialise is not False and _may_be_tiled(source):
            compiler = VariantCompiler(source, options)
            if "tiled" in compiler.check():
                return compiler
        return compile_source(source, options)

    def _load_compiled(self, source: Bundle | Artifact, name: str | None) -> Kernel:
        if isinstance(source, Artifact):
            return Kernel(self._device, source, name)
        from cubec.clients.choosing import best_artifact

        name = choose_kernel(source.kernels(), name)
        try:
            return Kernel(self._device, best_artifact(source, name, self._device), name)
        except (LookupError, ValueError, struct.error) as error:
            raise source.damaged(f"the manifest of '{name}' does not hold together ({error!r})") from error


def _may_be_tiled(source: Text | Module) -> bool:
    """A text is not parsed, since its code may be in the cache."""
    if isinstance(source, Text):
        return "tiled" in source.content if isinstance(source.content, str) else b"tiled" in source.content
    from cubec.ir import functions

    return any(
        isinstance(each, functions.Kernel) and each.settings.tiled for each in source.functions.values()
    )


def _check_source(source: object) -> None:
    if isinstance(source, Text):
        return
    from cubec.ir.module import Module

    if not isinstance(source, Module):
        raise BadType(f"a kernel comes from a Module, a path or an Artifact, not a {type(source).__name__}")


def _check_options(artifact: Artifact, options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if value != artifact.manifest["options"].get(option):
            raise CompileError.at(
                None,
                f"cannot set {option} for an artifact, which is already compiled",
                f"pass {option} when you compile it, or load the kernel from its source",
            )
