"""Optimises LLVM IR and makes machine code from it, through llvmlite.

An error inside LLVM's back ends ends the process, so the module is verified first, and nothing that a
target lacks may reach here.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


class LlvmModule:
    """`load` comes first. `workers.py` calls the methods, where the stack has room for them."""

    def load(self, text: str, triple: str, cpu: str, features: str, opt_level: int, quick: bool) -> None:
        _initialize()
        # The only linker that llvmlite has on Windows may put the sections any distance apart.
        is_far = triple == "x86_64-pc-windows-msvc"
        reloc, model = ("static", "large") if is_far else ("pic", "small")
        # LLVM's level 0 picks instructions by a simpler selector that few vector programs test.
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu, features, opt=0 if quick else max(opt_level, 1), reloc=reloc, codemodel=model
        )
        self._module = llvm.parse_assembly(text, llvm.create_context())
        # In a cycle, such as a traceback makes, the collector might free the context before its module.
        weakref.finalize(self, self._module.close).atexit = False
        self._module.data_layout = str(self._machine.target_data)
        self._module.verify()
        self._module.name = "cubec"
        # The comments in PTX show which blocks start loops.
        self._machine.set_asm_verbosity(triple.startswith("nvptx"))

    def optimise(self, opt_level: int, quick: bool) -> None:
        is_gpu = self._module.triple.startswith("nvptx")
        # Even turning slots into values takes quadratic time, but a GPU has too little memory for them.
        if is_gpu or not quick:
            self._run_passes(0 if quick else opt_level, is_gpu)

    def _run_passes(self, opt_level: int, is_gpu: bool) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=opt_level)
        # The code has the vectors it should have already.
        options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._machine, options)
        if opt_level in (1, 2) and not is_gpu:
            # Kernels call nothing, and the module's later passes take a fifth of the time for no gain.
            with _freed(builder.getFunctionPassManager()) as passes:
                for function in self._module.functions:
                    if not function.is_declaration:
                        passes.run(function, builder)
        else:
            with _freed(_module_passes(builder, opt_level)) as passes:
                passes.run(self._module, builder)

    def text(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        """Code generation changes the module, so each request works on a copy."""
        with self._module.clone() as copy:
            return str(self._machine.emit_assembly(copy))

    def object_code(self) -> bytes:
        with self._module.clone() as copy:
            return bytes(self._machine.emit_object(copy))


def _module_passes(builder: Any, opt_level: int) -> Any:
    if opt_level:
        return builder.getModulePassManager()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


@contextmanager
def _freed(passes: Any) -> Iterator[Any]:
    """llvmlite never frees a pass manager: the empty `_dispose` of its first base hides the real one."""
    try:
        yield passes
    finally:
        NewPassManager._dispose(passes)
        passes.detach()
