"""Colour for the text form. Importing this loads Pygments, so do it only where colour is wanted."""

from typing import ClassVar

from pygments import highlight
from pygments.lexer import RegexLexer, default, include, words
from pygments.token import (
    Comment,
    Keyword,
    Name,
    Number,
    Operator,
    Punctuation,
    String,
    Text,
    Token,
    Whitespace,
)

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_USERS_NAME = r"(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])+"
_NUMBER = r"[-+]?\.?[0-9](?:[eE][-+]|[A-Za-z0-9_.])*|nan\(\w+\)|(?:[-+]?inf|nan|true|false)\b"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_KEYWORDS = "call case comptime cube default else for func if in kernel loop range switch unroll"
_JUMPS = "break continue return"


class CubeLexer(RegexLexer):
    """The text form. Ops and types are known by their place, as in the grammar, so none is listed here."""

    name = "cube"
    aliases = ("cube", "cubec")
    filenames = ("*.cube",)
    mimetypes = ("text/x-cube",)

    tokens: ClassVar = {
        "atoms": [
            (r"[^\S\n]+", Whitespace),
            (r"//.*", Comment.Single),
            ("%" + _USERS_NAME, Name.Variable),
            (_NUMBER, Number),
        ],
        "root": [
            include("atoms"),
            (r"\n", Whitespace),
            (r"(?:kernel|func)\b", Keyword, "operands"),
            (rf"loc\(\s*{_STRING}[\s\d,]*\)", Comment.Special),
            (rf"line\b[ \t]*(?:{_STRING},[ \t]*)?\d+", Comment.Special),
            (words(f"{_KEYWORDS} {_JUMPS}".split(), suffix=r"\b"), Keyword),
            (_NAME, Name.Builtin, "operands"),
            include("rest"),
        ],
        "operands": [
            include("atoms"),
            (r"(?=[\n;{}])", Text, "#pop"),
            (rf"loc\(\s*{_STRING}[\s\d,]*\)", Comment.Special),
            (r"\(", Punctuation, "list"),
            (r"\[", Punctuation, "list"),
            (r"->", Operator, "results"),
            (_NAME, Name.Attribute),
            include("rest"),
        ],
        "list": [
            (r"[)\]]", Punctuation, "#pop"),
            (r"\n", Whitespace),
            include("operands"),
        ],
        "results": [
            include("atoms"),
            (_NAME, Keyword.Type),
            (r"[<>(),]", Punctuation),
            default("#pop"),
        ],
        "type": [
            (r"[^\S\n]+", Whitespace),
            (r"(?:mut|noalias|aligned|contiguous)\b", Keyword),
            (_NAME + "(?=<)", Keyword.Type),
            (r"<", Punctuation, ("#pop", "type arguments")),
            (_NAME, Keyword.Type, "#pop"),
            default("#pop"),
        ],
        "type arguments": [
            include("atoms"),
            (_NAME, Keyword.Type),
            (r"<", Punctuation, "#push"),
            (r">", Punctuation, "#pop"),
            (r",", Punctuation),
            default("#pop"),
        ],
        "rest": [
            ("@" + _USERS_NAME, Name.Function),
            (_STRING, String),
            (r":", Punctuation, "type"),
            (r"=", Operator),
            (r"[][(){},;]", Punctuation),
        ],
    }


def for_terminal(text: str) -> str:
    """With the terminal's own 16 colours, which suit its background."""
    from pygments.formatters.terminal import TerminalFormatter

    colours = {
        Comment: "brightblack",
        Keyword: "magenta",
        Keyword.Type: "cyan",
        Name.Builtin: "blue",
        Name.Function: "*yellow*",
        Name.Attribute: "magenta",
        Number: "yellow",
        String: "green",
        Token: "",
    }
    formatter = TerminalFormatter(colorscheme={token: (colour, colour) for token, colour in colours.items()})
    return str(highlight(text, CubeLexer(stripnl=False, ensurenl=False), formatter))


def for_notebook(text: str) -> str:
    """HTML with its styles inline, in colours of middle lightness, for a light or a dark page."""
    from pygments.formatters.html import HtmlFormatter
    from pygments.style import Style

    class Middling(Style):
        styles: ClassVar = {
            Comment: "#7d8590",
            Keyword: "#b052d6",
            Keyword.Type: "#12918a",
            Name.Builtin: "#2f7de1",
            Name.Function: "bold",
            Name.Attribute: "#b052d6",
            Number: "#c2701b",
            String: "#3a9445",
        }

    formatter = HtmlFormatter(style=Middling, noclasses=True, nowrap=True)
    return f"<pre>{highlight(text, CubeLexer(), formatter)}</pre>"
