"""One compile, with no cache: the target's passes, then its emitter."""

import os
from functools import partial

from cubec.artifact import MANIFEST_VERSION, Artifact, Manifest
from cubec.artifact.conditions import Sample
from cubec.driver.cache_key import cache_key
from cubec.driver.dumps import describe_launch, folder_name, write_stage, write_variant
from cubec.driver.pass_manager import PassManager
from cubec.driver.rewritten import Rewritten
from cubec.driver.sources import Text
from cubec.driver.stages import Observer
from cubec.ir.literals import literal_text
from cubec.ir.module import Module
from cubec.ir.recursion import deep_recursion
from cubec.options import CompileOptions
from cubec.passes.lowering.legality import is_basic
from cubec.passes.pipeline import Pass, pipeline_for
from cubec.passes.remarks import Remark
from cubec.support.gc_pause import collector_paused
from cubec.support.names import Namer


class Compilation:
    def __init__(
        self,
        source: Text | Module,
        options: CompileOptions,
        observer: Observer | None = None,
        remarks: list[Remark] | None = None,
        sample: Sample | None = None,
    ) -> None:
        if options.passes:
            from cubec.driver.own_passes import run_own_passes

            source, options = run_own_passes(source, options, observer)
        self.options = options
        self._variant_dump: tuple[str, list[Remark]] | None = None
        remarks = [] if sample and options.dump_ir else remarks
        self.passes = PassManager(source, options, observer, remarks, sample)
        if options.dump_ir:
            names = [kernel.symbol for kernel in self.passes.kernels]
            key = cache_key(source, options)
            folder = os.path.join(options.dump_ir, folder_name(names, options.properties.arch, key, sample))
            self.passes.observers.insert(0, partial(write_stage, folder))
            self._variant_dump = (folder, remarks) if sample and remarks is not None else None

    @collector_paused()
    @deep_recursion()
    def run(self) -> Artifact:
        passes, target = self.passes, self.options.target
        emitter = target.emitter(self.options)
        context = passes.run(self._steps(), emitter.is_legal)
        manifest = self._manifest(target.abi.binds_pointers)
        described = list(zip(passes.kernels, manifest["kernels"], strict=True))
        with passes.crashes.reported(f"the {self.options.format} emitter", passes.kernels[0]):
            code = emitter.emit(
                described, manifest, context, lambda name, text: passes.show(name, target.stages[name], text)
            )
        self._dump_variant()
        return Artifact(code, manifest)

    @collector_paused()
    @deep_recursion()
    def check(self, lowers_tiles: bool = False) -> Manifest:
        """In place of `run`: refuses what that would, and describes the kernels' parameters, with no code.

        Whether tiles fit a device depends on the launch, and is found only if it `lowers_tiles`.
        """
        steps = self._steps()
        while not (steps[-1].validates or (lowers_tiles and steps[-1].fixes_interface)):
            steps.pop()
        self.passes.run(steps, is_basic)
        self._dump_variant()
        return self._manifest(binds_pointers=False)

    def _dump_variant(self) -> None:
        if self._variant_dump:
            (folder, remarks), launch = self._variant_dump, self.passes.launch
            described = describe_launch(self.passes.kernels[0], self.options, launch.named_values())
            write_variant(folder, described, launch.description(), remarks)

    def _steps(self) -> list[Pass]:
        is_inlined = isinstance(self.passes.input, Rewritten)
        steps = [step for step in pipeline_for(self.options) if self.passes.tiled or not step.for_tiles]
        return [step for step in steps if not (step.inlines and is_inlined)]

    def _manifest(self, binds_pointers: bool) -> Manifest:
        passes, options, symbols = self.passes, self.options, Namer()
        return {
            "version": MANIFEST_VERSION,
            "target": options.format,
            "arch": options.properties.arch,
            "options": {
                "mode": str(options.mode),
                "opt_level": options.opt_level,
                "constants": {name: literal_text(value) for name, value in passes.input.constants.items()},
            },
            "kernels": [
                passes.interfaces[kernel].manifest(kernel, symbols.symbol(kernel.symbol), binds_pointers)
                for kernel in passes.kernels
            ],
        }
