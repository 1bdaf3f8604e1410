"""Writes a command's outputs: each file whole, and none unless all can be written."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import click

from cubec.diagnostics import CompileError, Location
from cubec.support.files import WHERE_TO_WRITE, drafted, is_replaceable

STDOUT = "-"


def check_outputs(paths: Iterable[str], inputs: Iterable[str | None]) -> None:
    """Refuses outputs that would overwrite an input, or each other."""
    taken = {_place(path): "an input" for path in inputs if path not in (None, "-")}
    for path in paths:
        if not path:
            raise click.UsageError("the name of an output is empty")
        if path != STDOUT and _place(path) == _place(os.devnull):
            continue
        place = STDOUT if _descriptor(path) == 1 else _place(path)
        if place in taken:
            raise click.UsageError(f"{_name(path)} is {taken[place]}; write to another file")
        taken[place] = "taken by another output"


def _place(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


def refuse_terminal(path: str, remedy: str) -> None:
    if (descriptor := _descriptor(path)) and os.isatty(descriptor):
        raise click.UsageError(f"binary output is not written to a terminal; {remedy}")


def show(text: str = "") -> None:
    """Prints a line or more for a person to read, in the terminal's encoding."""
    with _writing(STDOUT):
        click.echo(text)


def write_outputs(outputs: Mapping[str, str | bytes]) -> None:
    """Files are drafted beside their places, and renamed once the drafts and the streams are written."""
    encoded = {
        path: data.encode(errors="backslashreplace") if isinstance(data, str) else data
        for path, data in outputs.items()
    }
    files = [path for path in encoded if not _descriptor(path) and is_replaceable(path)]
    with ExitStack() as cleanup:
        publishers = {}
        for path in files:
            with _writing(path):
                publishers[path] = cleanup.enter_context(drafted(os.path.realpath(path), encoded[path]))
        for path in (path for path in encoded if path not in files):
            descriptor = _descriptor(path)
            with _writing(path), open(descriptor or path, "wb", closefd=not descriptor) as stream:
                stream.write(encoded[path])
        for path, publish in publishers.items():
            with _writing(path):
                publish()


def _descriptor(path: str) -> int | None:
    """1 or 2 for a path such as /dev/stdout, which may be a file that the shell is appending to."""
    if path == STDOUT:
        return 1
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.stat(path)
            # Windows gives NUL, the console and every pipe the number 0.
            if status.st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has seen enough, and click ends the command in silence.
    except OSError as error:
        remedy = "" if path == STDOUT else WHERE_TO_WRITE
        raise CompileError.at(Location(_name(path)), f"cannot write it: {error.strerror}", remedy) from None


def _name(path: str) -> str:
    return "<stdout>" if path == STDOUT else path
