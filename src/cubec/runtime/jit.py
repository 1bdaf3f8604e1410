"""Links machine code into this process, with LLVM's JIT linker."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from cubec.cache.store import remembered
from cubec.diagnostics import DeviceError
from cubec.target.cpu import cpu_target

_LIBRARIES_IN_A_JIT = 32
"""A JIT keeps 9 KB of each library that it has unloaded, until the JIT itself is freed."""

_library_numbers = itertools.count()


class Library:
    """Linked code: `library[symbol]` is an address, valid while the library lives."""

    def __init__(self, jit: Any, tracker: Any) -> None:
        self._jit, self._tracker = jit, tracker
        # This holds both, so that the collector cannot free the JIT first.
        self._unload = weakref.finalize(self, lambda _jit: tracker.close(), jit)
        self._unload.atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])

    def keep_for_ever(self) -> None:
        self._unload.detach()
        self._tracker.detach()
        self._jit._owned = True


@lru_cache(maxsize=1)
def _jit(batch: int) -> Any:
    _initialize()
    # The older linker maps each section alone, so two may land more than 2 GiB apart. llvmlite has no other
    # on Windows, where the code therefore has the large code model.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")


@cache
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def link_ir(text: str, *symbols: str) -> Library:
    """Its object code goes through the disk cache, as making it takes longer than the rest of a start."""
    code = remembered((text, cpu_target("host")), lambda: _object_code(text))
    return link_object(code, symbols, {})


def _object_code(text: str) -> bytes:
    _initialize()
    host = cpu_target("host")
    machine = llvm.Target.from_triple(host.triple).create_target_machine(
        host.cpu, host.feature_string, jit=True
    )
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = host.triple, str(machine.target_data)
    return bytes(machine.emit_object(module))


def link_object(code: bytes, symbols: tuple[str, ...], imports: Mapping[str, int]) -> Library:
    """What the code needs comes from the addresses in `imports`, or else from the process."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for symbol in symbols:
        builder.export_symbol(symbol)
    number = next(_library_numbers)
    jit = _jit(number // _LIBRARIES_IN_A_JIT)
    try:
        return Library(jit, builder.link(jit, f"cubec{number}"))
    except RuntimeError as error:
        raise DeviceError(f"cannot link '{symbols[0]}' into this process: {str(error).strip()}") from None
