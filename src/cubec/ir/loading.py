"""Reads a module from the text form or from MLIR. Each parser loads on first use."""

import os
from collections.abc import Mapping

from cubec.diagnostics import CompileError, Location
from cubec.ir.functions import Source
from cubec.ir.module import Module, is_mlir, parse_with


def load(path: str | os.PathLike[str]) -> Module:
    """Reads and checks a `.cube` or `.mlir` file. Raises CompileError."""
    from cubec.ir.parsing.decoding import read_source

    name = os.fspath(path)
    return parse(read_source(name), name)


def parse(text: str, filename: str = "<text>") -> Module:
    """Reads and checks the text form, or MLIR. Diagnostics name `filename`. Raises CompileError."""
    if not isinstance(text, str):
        raise CompileError.at(None, f"expected text, not {type(text).__name__}", "cubec.load reads a file")
    return parse_source(Source(text, filename), {})


def parse_source(source: Source, constants: Mapping[str, bool | int | float | str]) -> Module:
    """`constants` has other values for some `comptime` constants."""
    if not is_mlir(source):
        return parse_with(source, constants)
    if constants:
        message = f"the module has no comptime constant '{next(iter(constants))}'"
        raise CompileError.at(Location(source.file), message, "MLIR has none")
    from cubec.ir.mlir.reading import parse_mlir

    return parse_mlir(source)
