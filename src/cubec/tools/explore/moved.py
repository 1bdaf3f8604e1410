"""LLVM drops the location of an instruction that it hoists or sinks, but keeps its name."""

import re
from collections.abc import Iterator, Sequence

from cubec.tools.explore.positions import Line

_FUNCTION = re.compile(r"define [^@]*(@[^(]+)\(")
_SCOPE = re.compile(r"!dbg (!\d+)")
_RESULT = re.compile(r"  (%[\w.$]+) = (?!phi |alloca )")
_COPY_SUFFIX = re.compile(r"\.(?:\d+|le\d*|us\d*|not\d*|peel\d*|prol\d*|epil\d*)$")


def with_lost_places(optimised: str, translated: Sequence[Line]) -> str:
    """The optimised LLVM IR, in which a moved instruction has the place that it had before."""
    names = _results([line.text for line in translated])
    places = {name: line.place for name, line in zip(names, translated, strict=True) if name and line.place}
    lines = optimised.rstrip("\n").split("\n")
    first = 1 + max(map(int, re.findall(r"(?m)^!(\d+) = ", optimised)), default=0)
    nodes: dict[str, str] = {}

    def node(text: str) -> str:
        return nodes.setdefault(text, f"!{first + len(nodes)}")

    scope = None
    for number, result in enumerate(list(_results(lines))):
        if _FUNCTION.match(lines[number]):
            scope = _SCOPE.search(lines[number])
        if not (result and scope) or "!dbg" in lines[number]:
            continue
        function, name = result
        while (function, name) not in places and _COPY_SUFFIX.search(name):
            name = _COPY_SUFFIX.sub("", name)
        if place := places.get((function, name)):
            file = node(f'!DIFile(filename: "{place.file}", directory: "")')
            block = node(f"!DILexicalBlockFile(scope: {scope[1]}, file: {file}, discriminator: 0)")
            at = node(f"!DILocation(line: {place.line}, column: {place.column}, scope: {block})")
            lines[number] += f", !dbg {at}"
    return "\n".join([*lines, *(f"{name} = {text}" for text, name in nodes.items()), ""])


def _results(lines: Sequence[str]) -> Iterator[tuple[str, str] | None]:
    """For each line, its function and the name of its result."""
    function = ""
    for line in lines:
        if found := _FUNCTION.match(line):
            function = found[1]
        result = _RESULT.match(line)
        yield (function, result[1]) if result else None
