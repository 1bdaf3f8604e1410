"""The passes that a user adds to a compile. They run first, and the rest is a compile of what they leave.

No fingerprint could cover all that a Python function reads. So they run before the cache is asked, and its
key holds the IR that they made.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cubec.diagnostics import CompileError
from cubec.driver.cache_key import cache_key
from cubec.driver.dumps import folder_name, write_stage
from cubec.driver.opt import run_in_order
from cubec.driver.pass_manager import PassManager
from cubec.driver.rewritten import Rewritten
from cubec.driver.sources import Text
from cubec.driver.stages import Observer, Stage
from cubec.ir.module import Module
from cubec.options import CompileOptions


def run_own_passes(
    source: Text | Module, options: CompileOptions, observer: Observer | None = None
) -> tuple[Rewritten, CompileOptions]:
    """What is left to compile. After a failure, the observer and the dumps get the stages before it."""
    stages: list[Stage] = []
    manager = PassManager(source, options, stages.append)
    origin = cache_key(source, options)
    try:
        run_in_order(manager, [*["inline"] * (not isinstance(manager.input, Rewritten)), *options.passes])
    except CompileError:
        observers = [observer] if observer else []
        if options.dump_ir:
            names = [kernel.symbol for kernel in manager.kernels]
            folder = folder_name(names, options.properties.arch, (origin, "failed"), None)
            observers.append(partial(write_stage, os.path.join(options.dump_ir, folder)))
        for stage in _marked(stages, inlined=None):
            for each in observers:
                each(stage)
        raise
    module = Rewritten(**vars(manager.module()), stages=_marked(stages, inlined=stages[-1]), origin=origin)
    module.constants = manager.input.constants  # The manifest lists them, even once they are resolved.
    return module, replace(options, passes=(), constants={})


def _marked(stages: Sequence[Stage], inlined: Stage | None) -> tuple[Stage, ...]:
    """An observer may read the kernels at the stage that inlines. They match only the last one."""
    return tuple(
        stage._replace(step=stage.step and stage.step._replace(inlines=stage is inlined)) for stage in stages
    )
