"""A module that a user's passes have made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cubec.ir.module import Module

if TYPE_CHECKING:
    from cubec.driver.stages import Stage


@dataclass(eq=False, repr=False)
class Rewritten(Module):
    """Its calls are inlined. A compile of it goes on from its stages."""

    stages: tuple[Stage, ...] = ()
    """From the input to the last of those passes."""
    origin: object = None
    """The input's part of the cache's key. The text of inlined ops does not say which calls led to them."""
