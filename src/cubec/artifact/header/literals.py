"""The user's text and numbers, as literals of C."""

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from cubec import types as t
from cubec.artifact.manifest import Site

# A question mark may start a trigraph.
_UNSAFE = re.compile(rb'[^ -~]|["\\?]')
_ESCAPES = {b"\n": rb"\n", b"\t": rb"\t"}
_MARKS = re.compile(r"\{\{|\}\}|\{\}")
_LETTERS = {"bool": "t", "i8": "b", "i16": "h", "i32": "i", "i64": "I", "u64": "U", "f64": "F"}
_LETTERS |= dict.fromkeys(("u8", "u16", "u32"), "u") | dict.fromkeys(("f32", "flex32", "tf32"), "f")
"""How `cubec2_write` is told a value's type. The floats that C lacks are shown as their bits."""


def string(text: str) -> str:
    """One line of ASCII, which is safe after `//` too."""
    encoded = text.replace("\0", "\\0").encode(errors="backslashreplace")
    escaped = _UNSAFE.sub(lambda unsafe: _ESCAPES.get(unsafe[0]) or b"\\%03o" % unsafe[0][0], encoded)
    return f'"{escaped.decode()}"'


class CodeArray(NamedTuple):
    element: str
    initialiser: str


def array(code: str | bytes) -> CodeArray:
    """Text is a string. Bytes are little-endian words, which aligns them as the driver needs."""
    if isinstance(code, str):
        return CodeArray("char", "\n".join(f"    {string(line)}" for line in code.splitlines(keepends=True)))
    words = [f"{word:#x}u," for (word,) in struct.iter_unpack("<Q", code + bytes(-len(code) % 8))]
    lines = ("    " + " ".join(words[start : start + 5]) for start in range(0, len(words), 5))
    return CodeArray("uint64_t", "\n".join(["{", *lines, "}"]))


def braced(numbers: Iterable[int]) -> str:
    return f"{{{', '.join(map(str, numbers))}}}"


def integer(number: int) -> str:
    if number == -(1 << 63):
        return "INT64_MIN"  # Its digits, without the sign, fit no signed type.
    return f"({number})" if number < 0 else f"{number}{'u' * (number >= 1 << 63)}"


def site(given: Site) -> str:
    """The initialiser of a `cubec2_site`."""
    types = [t.parse_type(name) for name in given["types"]]
    values = map(_marks_of, types)
    text = f"{given['text']}\n" if given["kind"] == "print" else given["text"]
    text = _MARKS.sub(lambda mark: next(values) if mark[0] == "{}" else mark[0][0], text.replace("%", "%%"))
    if given["kind"] != "print":
        text = f"{given['location'].replace('%', '%%')}: {text}"
    words = sum(t.lanes_of(ty) * (2 if t.element_of(ty).bits > 32 else 1) for ty in types)
    return f"{{{string(text)}, {words}}}"


def _marks_of(ty: t.Type) -> str:
    mark = "%" + _LETTERS.get(str(t.lane_of(ty)), "x")
    return f"[{', '.join([mark] * ty.lanes)}]" if isinstance(ty, t.Vector) else mark
