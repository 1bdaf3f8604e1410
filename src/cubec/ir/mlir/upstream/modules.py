"""Finds the kernels of a module."""

from cubec.diagnostics import CompileError, Location
from cubec.ir.mlir.syntax import ParsedText
from cubec.ir.module import Module


def translate(parsed: ParsedText) -> Module:
    raise CompileError.at(Location(parsed.file), "cubec translates no op of upstream MLIR yet")
