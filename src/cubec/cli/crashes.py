"""Describes a bug of ours, and saves what is needed to see it again."""

import shlex
from collections.abc import Sequence

from cubec.diagnostics import Diagnostic, InternalError, diagnostic


def describe_crash(error: Exception, arguments: Sequence[str], source: str) -> Diagnostic:
    from cubec.reproducers import save_reproducer

    known = isinstance(error, InternalError)
    summary = str(error) if known else f"internal error: {type(error).__name__}: {error}"
    # The compiler saves its own, with a command that needs no other file.
    saved = getattr(error, "__notes__", ()) if known else ()
    note = saved[0] if saved else save_reproducer(error, source, f"$ {shlex.join(['cubec', *arguments])}")
    return diagnostic(None, summary, note)
