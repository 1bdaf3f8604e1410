"""Types as a frontend sees them: their text, which stays fixed while the classes behind it change."""

from __future__ import annotations

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir.callers import calling_place
from cubec.ir.core import TypingError


def type_from_text(text: str) -> t.Type:
    """Raises TypingError. The parser takes a while to set up, so it waits for a type that needs it."""
    if text in t.NAMED_TYPES:
        return t.NAMED_TYPES[text]
    from cubec.ir.parsing import parser

    return parser.type_from_text(text)


class Type(str):
    """The text of a type, as the printer spells it: `Type("vec<f32,4>") == "vec<f32, 4>"`."""

    __slots__ = ()

    def __new__(cls, text: str) -> Type:
        try:
            return super().__new__(cls, str(type_from_text(str(text))))
        except TypingError as error:
            raise CompileError.at(calling_place(), error.message, error.remedy) from None

    @property
    def item(self) -> Type:
        """What memory of this type holds. For any other type, itself."""
        return Type(str(self._item))

    @property
    def lane(self) -> Type:
        """One lane of the item, or the whole item if it is not a vector."""
        return Type(str(t.lane_of(self._item)))

    @property
    def lanes(self) -> int:
        """The lanes of the item: 1 if it is not a vector."""
        return int(t.lanes_of(self._item))

    @property
    def kind(self) -> str | None:
        """What the item's elements are: "bool", "signed", "unsigned" or "float". None if it has none."""
        lane = t.lane_of(self._item)
        return t.element_of(lane).kind.value if isinstance(lane, t.Element | t.Packed | t.Atomic) else None

    @property
    def space(self) -> str | None:
        """Where memory of this type is: "global", "shared", "local" or "constant". None for other types."""
        ty = type_from_text(self)
        return ty.space.value if isinstance(ty, t.Container) else None

    @property
    def _item(self) -> t.Type:
        ty = type_from_text(self)
        return ty.item if isinstance(ty, t.Container) else ty
