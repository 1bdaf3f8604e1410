"""`cubec fmt`"""

import codecs
import os
import re
from collections.abc import Sequence

import click

from cubec.cli.colours import coloured
from cubec.cli.inputs import read_text
from cubec.cli.outputs import STDOUT, write_outputs
from cubec.cli.sources import is_python
from cubec.diagnostics import CompileError, Diagnostic, Location, diagnostic


@click.command("fmt")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Write nothing, and fail if a file would change.")
@click.option("--diff", is_flag=True, help="Write nothing, and print what would change.")
def command(files: Sequence[str], check: bool, diff: bool) -> None:
    """Lay out .cube files in place, keeping their comments.

    FILE may be - to format standard input to standard output. A file with errors is left as it is.
    """
    errors: list[Diagnostic] = []
    for file in dict.fromkeys(files):
        try:
            if is_python(file):
                raise CompileError.at(
                    Location(file), "fmt lays out the text form, not Python", "name .cube files"
                )
            name, old, new = _before_and_after(file)
            if diff:
                write_outputs({STDOUT: _difference(name, old, new)})
            if check and new != old:
                place = Location(name, _first_changed_line(old, new))
                errors.append(diagnostic(place, "the layout is not canonical", "run cubec fmt on this file"))
            if not check and not diff:
                _save(file, old, new)
        except CompileError as error:
            errors += error.diagnostics
    if errors:
        raise CompileError(errors)


def _before_and_after(file: str) -> tuple[str, bytes, bytes]:
    """A byte order mark and CRLF stay, since an editor or git would only put them back."""
    from cubec.ir.functions import Source
    from cubec.ir.module import is_mlir
    from cubec.ir.parsing.decoding import decode_source
    from cubec.ir.parsing.formatter import format_text

    old, name = read_text(file)
    assert isinstance(old, bytes)
    text = decode_source(old, name)
    if is_mlir(Source(text, name)):
        remedy = "mlir-opt lays out MLIR, and cubec opt prints it in the text form"
        raise CompileError.at(Location(name), "fmt lays out the text form, not MLIR", remedy)
    new = format_text(text, name).encode()
    if re.match(rb"[^\r\n]*\r\n", old):
        new = new.replace(b"\n", b"\r\n")
    return name, old, codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8) + new


def _save(file: str, old: bytes, new: bytes) -> None:
    if file != STDOUT and not os.path.isfile(file):
        raise CompileError.at(
            Location(file), "only a file can be laid out in place", "pipe it to cubec fmt -"
        )
    if file == STDOUT or new != old:
        write_outputs({file: coloured(new.decode(), file)})


def _first_changed_line(old: bytes, new: bytes) -> int:
    lines = old.splitlines(keepends=True)
    pairs = enumerate(zip(lines, [*new.splitlines(keepends=True), b""], strict=False), 1)
    return next((number for number, (before, after) in pairs if before != after), len(lines))


def _difference(name: str, old: bytes, new: bytes) -> bytes:
    import difflib

    label = os.fsencode(name)
    lines = difflib.diff_bytes(difflib.unified_diff, old.splitlines(True), new.splitlines(True), label, label)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
