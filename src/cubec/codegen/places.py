"""Source positions as MLIR and LLVM IR write them."""

import re

from cubec.diagnostics import Location


def quoted(text: str) -> str:
    """A string in the syntax that MLIR and LLVM share. It is plain ASCII, so it is safe in a comment too."""
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(plain)}"'


def mlir_location(place: Location) -> str:
    return f"loc({quoted(place.file)}:{place.line}:{place.column})"


class LineTable:
    """The metadata from which LLVM makes `.file` and `.loc` directives, and no other debugging data."""

    def __init__(self, first_number: int) -> None:
        self._first = first_number
        self._nodes: dict[str, str] = {}
        self._unit = self._function = ""

    def function(self, symbol: str, place: Location) -> str:
        """Starts a function, to which the following locations belong."""
        file = self._file(place)
        self._unit = self._unit or self._node(
            f'distinct !DICompileUnit(language: DW_LANG_C99, file: {file}, producer: "cubec", '
            "isOptimized: true, emissionKind: DebugDirectivesOnly)"
        )
        self._function = self._node(
            f"distinct !DISubprogram(name: {quoted(symbol)}, file: {file}, line: {place.line}, "
            f"type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition, unit: {self._unit})"
        )
        return self._function

    def location(self, place: Location) -> str:
        scope = self._node(
            f"!DILexicalBlockFile(scope: {self._function}, file: {self._file(place)}, discriminator: 0)"
        )
        column = place.column if place.column < 1 << 16 else 0
        return self._node(f"!DILocation(line: {place.line}, column: {column}, scope: {scope})")

    def lines(self) -> list[str]:
        if not self._unit:
            return []
        version = self._node('!{i32 2, !"Debug Info Version", i32 3}')
        named = [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{version}}}"]
        return named + [f"{name} = {text}" for text, name in self._nodes.items()]

    def _file(self, place: Location) -> str:
        # NVIDIA's assembler knows no escapes in a string.
        name = re.sub(r'[^ -~]|["\\]', "_", place.file)
        return self._node(f'!DIFile(filename: {quoted(name)}, directory: "")')

    def _node(self, text: str) -> str:
        return self._nodes.setdefault(text, f"!{self._first + len(self._nodes)}")
