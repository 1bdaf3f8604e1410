"""From a source to an Artifact, through the disk cache. A hit loads none of the compiler."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from cubec.artifact import Artifact
from cubec.artifact.bundle import pack, unpack_own
from cubec.cache import store
from cubec.driver.cache_key import cache_key
from cubec.driver.sources import Text, expect_module
from cubec.options import DEFAULT_MODE, DEFAULT_OPT_LEVEL, CompileOptions, Passes, target_for
from cubec.support.forks import no_fork
from cubec.support.gc_pause import collector_paused
from cubec.target.device import DeviceProperties

if TYPE_CHECKING:
    from cubec.ir.module import Module
    from cubec.ir.parsing.parser import Constants


def compile(
    module: Module,
    *,
    target: str,
    arch: str | None = None,
    properties: DeviceProperties | None = None,
    kernel: str | None = None,
    mode: str = DEFAULT_MODE,
    opt_level: int = DEFAULT_OPT_LEVEL,
    constants: Constants | None = None,
    dump_ir: str | os.PathLike[str] | None = None,
    line_info: bool | None = None,
    passes: Passes | None = None,
) -> Artifact:
    """Compiles every kernel of a module, or the one named. It needs no device, and raises CompileError.

    With `dump_ir`, every stage is written to a folder of its own in that one. With `line_info`, the code
    says which source line each instruction came from. CUBEC_DUMP_IR and CUBEC_LINE_INFO give the defaults.
    `passes` run once calls are inlined, and before the target's own.
    """
    expect_module(module)
    target_for(target)  # The options would take None to mean the architecture's own format.
    options = CompileOptions.choose(
        target,
        arch,
        properties,
        kernel=kernel,
        mode=mode,
        opt_level=opt_level,
        constants=constants,
        line_info=line_info,
        dump_ir=dump_ir,
        passes=passes,
    )
    return compile_source(module, options)


def after_own_passes(source: Text | Module, options: CompileOptions) -> tuple[Text | Module, CompileOptions]:
    """What is left to compile once the user's passes have run."""
    if not options.passes:
        return source, options
    from cubec.driver.own_passes import run_own_passes

    return run_own_passes(source, options)


def compile_source(source: Text | Module, options: CompileOptions) -> Artifact:
    source, options = after_own_passes(source, options)

    def run() -> Artifact:
        from cubec.driver.compilation import Compilation

        return Compilation(source, options).run()

    with no_fork, collector_paused():
        if options.dump_ir or not store.is_on():
            return run()
        (artifact,) = unpack_own(store.remembered(cache_key(source, options), lambda: pack([run()])))
        return artifact
