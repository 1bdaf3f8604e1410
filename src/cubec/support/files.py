"""Writes files so that a reader sees the old content or the new, and never a part."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cubec.diagnostics import CompileError, Location

DRAFT_NAME = r"\.cubec-[0-9a-f]{16}"
"""What a writer that is killed may leave behind."""
WHERE_TO_WRITE = "name a file that you may write, in a folder that exists and has room"


@contextmanager
def drafted(path: str, data: bytes) -> Iterator[Callable[[], None]]:
    """Writes `data` beside `path`, and gives the call that puts it in place. An unused draft is removed."""
    # Not tempfile, whose files only their owner can read.
    draft = os.path.join(os.path.dirname(path), f".cubec-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            # First, or what replaces a private file could be read meanwhile, and after a kill.
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            file.write(data)
        yield lambda: os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def is_replaceable(path: str) -> bool:
    """Whether renaming is the way to write it. It would destroy a device, and get round a lack of rights."""
    if path.endswith(os.sep):
        return False
    return not os.path.exists(path) or (os.path.isfile(path) and os.access(path, os.W_OK))


def save_file(path: str, data: bytes, what: str) -> None:
    """Raises CompileError, which calls the file `what`."""
    with write_errors(path, what):
        if is_replaceable(path):
            with drafted(os.path.realpath(path), data) as publish:
                publish()
        else:
            with open(path, "wb") as stream:
                stream.write(data)


@contextmanager
def write_errors(path: str, what: str) -> Iterator[None]:
    """Turns a failure to write into a CompileError."""
    try:
        yield
    except (OSError, ValueError) as error:  # The second is for a name that no file can have.
        message = f"cannot write {what}: {getattr(error, 'strerror', error)}"
        raise CompileError.at(Location(path), message, WHERE_TO_WRITE) from None
