"""What a pass or an emitter has to say about code that it could not make fast."""

from typing import NamedTuple

from cubec.diagnostics import Location
from cubec.ir.core import Literal, Value
from cubec.ir.literals import literal_text


class Remark(NamedTuple):
    location: Location | None
    message: str
    advice: str = ""

    def __str__(self) -> str:
        place = self.location
        lines = (
            [f"{place}: remark: {self.message}", *place.excerpt()] if place else [f"remark: {self.message}"]
        )
        while place and (place := place.caller):
            lines.append(f"{place}: note: in this call")
        return "\n".join(lines + [f"  note: {self.advice}"] * bool(self.advice))


def name_of(value: Value, otherwise: str) -> str:
    """As the user wrote it. Numbered names are the printer's, or a frontend's."""
    if isinstance(value, Literal):
        return literal_text(value)
    return f"%{value.name}" if value.name and not value.name.isdigit() else otherwise
