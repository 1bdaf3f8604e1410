"""A launch's size in units, from which the cube count follows."""

from typing import Any


class units:
    """In place of a cube count: enough cubes for this many units along x, y and z.

    It takes up to three integers, or one shape. The last cube along an axis may have units to spare.
    """

    __slots__ = ("_sizes",)

    def __init__(self, *sizes: Any) -> None:
        self._sizes = sizes

    def __repr__(self) -> str:
        return f"units({', '.join(map(repr, self._sizes))})"
