"""Runs passes on copies of a module's kernels, for `compile`, `check`, `opt` and `explore`."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from cubec.artifact.conditions import Sample
from cubec.codegen.manifest import Interface
from cubec.diagnostics import CompileError, Diagnostic, Location, Note, suggestion
from cubec.driver.crashes import CrashReporter
from cubec.driver.rewritten import Rewritten
from cubec.driver.sources import Text, parsed
from cubec.driver.stages import CUBE, Observer, Stage
from cubec.ir import limits, ops
from cubec.ir.functions import Function, Kernel
from cubec.ir.module import Module
from cubec.ir.printer import print_module
from cubec.ir.recursion import deep_recursion
from cubec.ir.verifier import verify
from cubec.options import CompileOptions
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.sizes import total_weight
from cubec.passes.context import Context, Legality
from cubec.passes.pipeline import Pass
from cubec.passes.remarks import Remark
from cubec.passes.utils.cloning import clone_kernel
from cubec.target.record import Language


class PassManager:
    """An observer sees every stage, and the IR is then verified after each pass."""

    @deep_recursion()
    def __init__(
        self,
        source: Text | Module,
        options: CompileOptions,
        observer: Observer | None = None,
        remarks: list[Remark] | None = None,
        sample: Sample | None = None,
    ) -> None:
        """With a `sample`, the only kernel is specialised for that launch. It must have passed its checks."""
        self._started = time.perf_counter()
        self.input = parsed(source, options.constants)
        self.options = options
        self.kernels = [clone_kernel(kernel) for kernel in _chosen_kernels(self.input, options)]
        self.launch = Launch(self.kernels[0], sample)
        self.tiled = {kernel for kernel in self.kernels if kernel.settings.tiled}
        self.interfaces: dict[Kernel, Interface] = {}
        self.observers = [observer] if observer else []
        command = ["compile", "--target", options.format]
        command += ["--kernel", options.kernel] if options.kernel else []
        self.crashes = CrashReporter(partial(str, self.input), command, options)
        self._remarks, self._is_checked = remarks, sample is not None
        self._constants = self.input.constants
        self._sizes: dict[Kernel, int] = {}
        self._total_size = self._stages = 0
        self._shown = ""

    @deep_recursion()
    def run(self, steps: Sequence[Pass], is_legal: Legality, *, any_order: bool = False) -> Context:
        """Raises CompileError, with the errors of all the validating passes in a row.

        With `any_order`, each pass's prerequisites are tested before it, and the IR is verified after it.
        """
        context = Context(self.options, is_legal, self._remarks, self.launch, self.tiled)
        errors: list[Diagnostic] = []
        going = list(self.kernels)
        self._show_input()
        for step, following in zip_longest(steps, steps[1:]):
            if any_order:
                self._prepare(step, going, context._replace(remarks=None))
            for kernel in list(going):
                try:
                    with nullcontext() if step.is_users else self.crashes.reported(_title(step), kernel):
                        is_tiled = kernel in self.tiled
                        # Remarks on the units that tiles have become would mean nothing to the author.
                        is_lowered = is_tiled and not kernel.settings.tiled
                        if not (step.only_reads and self._is_checked):
                            step.run(kernel, context._replace(remarks=None) if is_lowered else context)
                        if step.fixes_interface and (is_tiled or not step.for_tiles):
                            self.interfaces[kernel] = Interface(kernel, self.options.properties, is_tiled)
                except CompileError as error:
                    if not step.validates:
                        raise
                    errors += error.diagnostics
                    if not step.only_reads:
                        going.remove(kernel)
                if step.grows and len(self.kernels) > 1:
                    self._check_size(kernel)
            if errors and not (following and following.validates):
                raise CompileError(sorted(errors, key=lambda error: (error.location or Location(""))[:3]))
            if not errors and (self.observers or any_order):
                self._inspect(step)
        return context

    def module(self) -> Module:
        """The kernels as they are now, and the funcs that they still call."""
        functions: list[Function] = list(self.kernels)
        for function in functions:
            called = {op.detail: None for op in function.body.all_ops() if isinstance(op, ops.Call)}
            functions += [callee for callee in called if callee not in functions]
        named = {function.symbol: function for function in functions}
        return Module(named, self._constants, by_line=self.input.by_line)

    def show(self, name: str, language: Language, text: Callable[[], str], step: Pass | None = None) -> None:
        if self.observers:
            seconds = time.perf_counter() - self._started
            before, self._shown = self._shown, text()
            is_unchanged = step is not None and self._shown == before
            stage = Stage(self._stages, name, language, self._shown, seconds, step, is_unchanged)
            for observer in self.observers:
                observer(stage)
            self._stages += 1
            self._started = time.perf_counter()

    def start_reproducer_here(self, *flags: str) -> None:
        """A crash from now on is reproduced from the IR as it is now, with none of the user's passes."""
        text = print_module(self.module(), locations=True)
        self.crashes = CrashReporter(lambda: text, ["opt", *flags], self.options)

    def _show_input(self) -> None:
        if not isinstance(self.input, Rewritten):
            self.show("input", CUBE, partial(_dump, self.input))
            return
        for stage in self.input.stages:
            for observer in self.observers:
                observer(stage)
        self._stages, self._started = len(self.input.stages), time.perf_counter()
        self._shown = self.input.stages[-1].text

    def _prepare(self, step: Pass, kernels: list[Kernel], context: Context) -> None:
        self.start_reproducer_here("--passes", step.spelling or step.name)
        for kernel in kernels:
            with self.crashes.reported(_title(step), kernel):
                for need in step.needs:
                    need(_title(step), kernel, context)
        self._started = time.perf_counter()

    def _inspect(self, step: Pass) -> None:
        # Until they are resolved, a dump must say which literals are comptime constants.
        if step.resolves_comptime and len(self.module().functions) == len(self.kernels):
            self._constants = {}
        if step.is_users:
            self._verify_after_user(step)
        self.show(step.name, CUBE, lambda: _dump(self.module()), step)
        self.crashes.verify(_title(step), self.module())
        self._started = time.perf_counter()

    def _verify_after_user(self, step: Pass) -> None:
        try:
            verify(self.module())
        except CompileError as error:
            note = Note(f"the pass {step.spelling} left it so")
            raise CompileError([replace(each, notes=(note,)) for each in error.diagnostics]) from None

    def _check_size(self, kernel: Kernel) -> None:
        size = total_weight(kernel.body)
        self._total_size += size - self._sizes.get(kernel, 0)
        self._sizes[kernel] = size
        if self._total_size > limits.MAX_MODULE_OPS:
            most = limits.MAX_MODULE_OPS
            message = f"the kernels have more than {most:,} ops between them, inlined and unrolled"
            raise CompileError.at(
                kernel.loc, message, "compile one at a time, with --kernel, or split the module"
            )


def _dump(module: Module) -> str:
    return print_module(module, locations=True, for_reading=True)


def _title(step: Pass) -> str:
    return f"the pass {step.name}"


def _chosen_kernels(module: Module, options: CompileOptions) -> list[Kernel]:
    name = options.kernel
    if options.one_kernel:
        from cubec.runtime.kernel import choose_kernel

        name = choose_kernel(module.kernels, name)
    kernels = [function for function in module.functions.values() if isinstance(function, Kernel)]
    place = Location(module.source.file) if module.source else None
    if not kernels:
        raise CompileError.at(
            place, "the module has no kernel", "write one: kernel @name(…) cube_dim(256) { }"
        )
    if name is not None and name not in module.kernels:
        listed = f"its kernels are {', '.join(module.kernels)}"
        raise CompileError.at(
            place, f"the module has no kernel {name!r}", suggestion(str(name), module.kernels), listed
        )
    return [kernel for kernel in kernels if name in (None, kernel.symbol)]
