"""What a compile looks like after one of its steps."""

import re
from collections.abc import Callable
from typing import NamedTuple

from cubec.passes.pipeline import Pass
from cubec.target.record import Language

OWN_PASS_PREFIX = "own-"
"""It starts the name of the stage after a pass of the user's."""

CUBE = Language("cube", "cube", r"^ +(?![ }]|case |default |line )|^ +\} else if ", "cube")


class Stage(NamedTuple):
    number: int
    name: str
    """`input`, the name of a pass, or one of the emitter's steps."""
    language: Language
    text: str
    seconds: float
    """The time since the stage before, less that of printing, verifying and observing."""
    step: Pass | None = None
    is_unchanged: bool = False
    """Whether it follows a pass that changed nothing."""

    @property
    def suffix(self) -> str:
        return self.language.suffix

    @property
    def file_name(self) -> str:
        return f"{self.number:02}-{'unchanged-by-' * self.is_unchanged}{self.name}.{self.suffix}"

    @property
    def ops(self) -> int:
        """How many ops, instructions or statements the text has."""
        return len(re.findall(self.language.statement, self.text, re.MULTILINE))


Observer = Callable[[Stage], None]
"""Takes each stage, in order."""
