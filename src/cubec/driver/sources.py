"""What a kernel is loaded from, in a form that needs no parser until the cache misses."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cubec.artifact.bundle import Bundle, is_bundle, unpack
from cubec.diagnostics import CompileError, Location
from cubec.ir.limits import MAX_SOURCE_BYTES

if TYPE_CHECKING:
    from cubec.ir.module import Module


class Text(NamedTuple):
    """A module in the text form or in MLIR. Bytes are a file's, not yet decoded."""

    content: str | bytes
    name: str

    def parse(self, constants: Mapping[str, Any]) -> Module:
        from cubec.ir.functions import Source
        from cubec.ir.loading import parse_source
        from cubec.ir.parsing.decoding import decode_source

        text = self.content if isinstance(self.content, str) else decode_source(self.content, self.name)
        return parse_source(Source(text, self.name), constants)


def text_of(module: Module) -> tuple[Text, dict[str, str]]:
    """What parses back to this module, and the constants to parse it with."""
    from cubec.ir.literals import literal_text
    from cubec.ir.printer import print_module

    if module.source is None:
        return Text(print_module(module, locations=True), "<module>"), {}
    return Text(*module.source), {name: literal_text(value) for name, value in module.constants.items()}


def read_input(path: str | os.PathLike[str] | None) -> Text | Bundle:
    """A source file or a bundle, told apart by content. None is standard input. Raises CompileError."""
    name = "<stdin>" if path is None else os.fspath(path)
    try:
        with open(0 if path is None else name, "rb", closefd=path is not None) as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
            return unpack(data + file.read(), name) if is_bundle(data) else Text(data, name)
    except OSError as error:
        remedy = "" if path is None else "check the path"
        raise CompileError.at(Location(name), f"cannot read it: {error.strerror}", remedy) from None


def expect_module(module: object) -> None:
    from cubec.ir.module import Module

    if not isinstance(module, Module):
        remedy = "cubec.load(path)" if isinstance(module, os.PathLike) else "cubec.load or cubec.parse"
        if hasattr(module, "launch"):
            remedy += ", or a Python kernel's .module(properties)"
        raise CompileError.at(None, f"expected a module, not {type(module).__name__}", f"use {remedy}")


def parsed(source: Text | Module, constants: Mapping[str, Any]) -> Module:
    """The module, with these values for its comptime constants."""
    if isinstance(source, Text):
        return source.parse(constants)
    return Text(*source.source or (str(source), "<module>")).parse(constants) if constants else source
