"""The public `Module`. The parser and the printer load on first use."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from cubec.ir.functions import Definitions, Source
from cubec.ir.literals import literal_text

_MLIR_START = re.compile(
    r'(?:[\s\ufeff]|//.*+)*+(?:"\w+\.|[#!][\w$.]+ *=|module\b|(?:builtin|cube|func|gpu)\.\w)'
)


class Module(Definitions):
    """Kernels and funcs. `str` gives the text form."""

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of the kernels."""
        return tuple(name for name, function in self.functions.items() if function.is_kernel)

    def __str__(self) -> str:
        from cubec.ir.printer import print_module

        return print_module(self)

    def __repr__(self) -> str:
        return f"<Module of {', '.join('@' + name for name in self.functions) or 'nothing'}>"

    def _repr_html_(self) -> str:
        """A notebook shows the text form, in colour."""
        from cubec.ir.parsing.highlight import for_notebook

        return for_notebook(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as text: the linked ops would overflow pickle's stack."""
        from cubec.ir.printer import print_module

        if self.source and is_mlir(self.source):
            return parse_with, (Source(print_module(self, locations=True), "<module>"), {})
        constants = {name: literal_text(literal) for name, literal in self.constants.items()}
        return parse_with, (
            self.source or Source(print_module(self, locations=self.by_line), "<module>"),
            constants,
        )


def is_mlir(source: Source) -> bool:
    """By its first words too, so that `mlir-opt` can pipe into a command."""
    return str(source.file).lower().endswith(".mlir") or _MLIR_START.match(source.text) is not None


def parse_with(source: Source, constants: Mapping[str, bool | int | float | str]) -> Module:
    """Parses the text form, with other values for some `comptime` constants."""
    from cubec.ir.parsing.parser import read_into

    module = Module()
    read_into(module, source, constants)
    return module
