"""Compiles one kernel for the launches that it meets, through the disk cache."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cubec.artifact import Artifact, KernelManifest
from cubec.artifact.bundle import pack, unpack_own
from cubec.artifact.conditions import MOST_TILED_VARIANTS, Assumptions, Condition, Sample
from cubec.cache import store
from cubec.diagnostics import CompileError
from cubec.driver.cache_key import cache_key
from cubec.driver.compile import after_own_passes, compile_source
from cubec.driver.sources import Text
from cubec.options import CompileOptions
from cubec.support.forks import no_fork
from cubec.support.gc_pause import collector_paused

if TYPE_CHECKING:
    from cubec.driver.compilation import Compilation
    from cubec.ir.module import Module


class VariantCompiler:
    def __init__(self, source: Text | Module, options: CompileOptions) -> None:
        self._source, self._options = after_own_passes(source, options)
        self._is_cached = store.is_on() and not options.dump_ir

    @cached_property
    def _key(self) -> object:
        return cache_key(self._source, self._options)

    def _compilation(self, options: CompileOptions, sample: Sample | None = None) -> Compilation:
        from cubec.driver.compilation import Compilation

        return Compilation(self._source, options, sample=sample)

    def check(self) -> KernelManifest:
        """Raises what a compile would, and describes the arguments."""
        return self._interface

    @cached_property
    def _interface(self) -> KernelManifest:
        def run() -> bytes:
            try:
                manifest = self._compilation(replace(self._options, dump_ir="")).check()
            except CompileError:
                if self._options.dump_ir:  # No variant will dump the stages up to the error.
                    self._compilation(self._options).check()
                raise
            return json.dumps(manifest["kernels"][0]).encode()

        with no_fork, collector_paused():
            manifest: KernelManifest = json.loads(
                store.remembered((self._key,), run) if self._is_cached else run()
            )
        return manifest

    def general(self) -> Artifact:
        return compile_source(self._source, self._options)

    def specialised(self, sample: Sample) -> tuple[Artifact, Assumptions]:
        def run() -> tuple[Artifact, Assumptions]:
            compilation = self._compilation(self._options, sample)
            return compilation.run(), compilation.passes.launch.assumptions()

        def packed() -> bytes:
            artifact, assumptions = run()
            return json.dumps(assumptions).encode() + b"\n" + pack([artifact])

        with no_fork, collector_paused():
            # The cache tries a kernel's variants in turn, since it cannot know what each relies on.
            for slot in range(MOST_TILED_VARIANTS if self._is_cached else 0):
                key = self._key, sorted(sample.volatile), sample.trusts_multiples, sample.relates_sizes, slot
                head, _, code = store.remembered(key, packed).partition(b"\n")
                found = Assumptions(
                    *(tuple(Condition(*each) for each in part) for part in _frozen(json.loads(head)))
                )
                if found.suits(sample.values):
                    return unpack_own(code)[0], found
            return run()


def _frozen(data: Any) -> Any:
    return tuple(map(_frozen, data)) if isinstance(data, list) else data
