"""Refuses a text that is past a limit before it is parsed, which would take minutes and gigabytes."""

import re
from itertools import islice

from cubec.diagnostics import CompileError, Location
from cubec.ir import limits

_SURELY_SMALL = 16 << 10
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//[^\n]*')
_WORD = re.compile(r"[\w.]+|[\n;]")
_BRACKETS = re.compile(r"\[[^][]*+]|\([^()]*+\)")
_PIECE = re.compile(r"(\{)|(\})|((?:else(?!\s+if)|default|loc|line)\b)?(?(3)|[^\s;])[^\n;{}]*")
"""A brace, the words before or after one that make no op, or a statement."""


def too_deep(place: Location | None) -> CompileError:
    message = f"blocks are nested more than {limits.MAX_NESTING} deep"
    return CompileError.at(place, message, "a switch can replace a chain of else if")


def check_bytes(size: int, name: str) -> None:
    if size > limits.MAX_SOURCE_BYTES:
        message = f"the text is over the limit of {limits.MAX_SOURCE_BYTES >> 20} MiB"
        raise CompileError.at(Location(name), message, "split the module, and pass data in buffers")


def check_lines(lines: list[str], file: str) -> None:
    """A quick estimate: the parser and the passes count exactly, and may still refuse the text."""
    text = "\n".join(lines)
    if len(text) <= _SURELY_SMALL:
        return
    code = _STRING_OR_COMMENT.sub("", text)

    def place(found: re.Match[str]) -> Location:
        before = found.string[: found.start()]
        return Location(file, before.count("\n") + before.count("\r") + 1, text="")

    if word := next(islice(_WORD.finditer(code), limits.MAX_WORDS, None), None):
        message = f"the module has more than {limits.MAX_WORDS:,} words and line ends"
        raise CompileError.at(place(word), message, "split the module, and pass data in buffers")
    # A list may take many lines, and is still part of one statement, so its line ends are set apart.
    code = _BRACKETS.sub(lambda found: "\r" * found[0].count("\n"), code)
    depth = in_module = in_function = 0
    for piece in _PIECE.finditer(code):
        if piece[1]:
            depth += 1
            # A switch and its case take two braces.
            if depth > 2 * limits.MAX_NESTING + 1:
                raise too_deep(place(piece))
        elif piece[2]:
            depth = max(depth - 1, 0)
        elif not piece[3]:
            in_module, in_function = in_module + 1, in_function + 1 if depth else 0
            if in_function > limits.MAX_OPS:
                message = f"a kernel or func has more than {limits.MAX_OPS:,} ops"
                raise CompileError.at(place(piece), message, "use loops, or split the kernel")
            if in_module > limits.MAX_MODULE_OPS:
                message = f"the module has more than {limits.MAX_MODULE_OPS:,} ops"
                raise CompileError.at(place(piece), message, "split the module")
