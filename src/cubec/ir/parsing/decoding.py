"""From the bytes of a `.cube` file to its text."""

from cubec.artifact.bundle import is_bundle
from cubec.diagnostics import CompileError, Location
from cubec.ir import limits
from cubec.ir.mlir_opt import mlir_opt
from cubec.ir.parsing.size_check import check_bytes
from cubec.ir.parsing.syntax import SourceText


def read_source(name: str) -> str:
    try:
        with open(name, "rb") as file:
            data = file.read(limits.MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise CompileError.at(Location(name), f"cannot read it: {error.strerror}", "check the path") from None
    return decode_source(data, name)


def decode_source(data: bytes, name: str) -> str:
    check_bytes(len(data), name)
    if data.startswith(b"ML\xefR"):
        message = "this is MLIR's bytecode, and cubec reads the generic form"
        raise CompileError.at(Location(name), message, f"convert the file with `{mlir_opt(name)}`")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        if is_bundle(data):
            message = "this is a bundle, which is already compiled"
            raise CompileError.at(Location(name), message, "client.kernel loads one") from None
        before = SourceText(error.object[: error.start].decode(), name).lines
        text = SourceText(data.decode("utf-8-sig", "replace"), name)
        remedy = "save it as UTF-8; Windows PowerShell's > writes UTF-16"
        place = text.place(len(before), len(before[-1]) + 1, 1)
        raise CompileError.at(place, "the file is not UTF-8 text", remedy) from None
