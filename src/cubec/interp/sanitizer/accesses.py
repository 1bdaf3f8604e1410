"""One op's accesses to one container, and the words for what is wrong with them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from cubec.interp.memory import Window
from cubec.interp.values import Mask, Values
from cubec.ir import ops
from cubec.ir.core import Op, Value


class AccessKind(Enum):
    READ = "reads"
    WRITE = "writes"
    ATOMIC_READ = "reads atomically"
    ATOMIC_WRITE = "writes atomically"
    SCATTER = "scatters to"
    """A store that a `tile_scatter` was lowered to."""

    @property
    def writes(self) -> bool:
        return self in (AccessKind.WRITE, AccessKind.ATOMIC_WRITE, AccessKind.SCATTER)

    @staticmethod
    def of(op: ops.Access) -> AccessKind:
        if op.atomic:
            return AccessKind.ATOMIC_WRITE if op.writes else AccessKind.ATOMIC_READ
        return AccessKind.WRITE if op.writes else AccessKind.READ


@dataclass(slots=True)
class Accesses:
    op: Op
    kind: AccessKind
    window: Window
    addresses: Values
    units: Values
    """The unit of each address. They rise, or at least their planes do."""
    size: int = 0
    """The bytes at each address, if that is not an item."""

    @staticmethod
    def of_units(op: Op, kind: AccessKind, window: Window, subscripts: list[Values], mask: Mask) -> Accesses:
        return Accesses(op, kind, window, window.addresses(subscripts, mask), np.flatnonzero(mask))

    @staticmethod
    def of_tile(op: Op, kind: AccessKind, window: Window, items: Values, unit: int) -> Accesses:
        """One unit's access to items that fill whole pieces of 16 bytes."""
        pieces = items[items & 15 == 0]
        return Accesses(op, kind, window, pieces, np.full(len(pieces), unit), 16)

    def place(self, position: int) -> str:
        """The container of one access, with the subscript if it takes just one."""
        window, name = self.window, name_of(self.window.origin)
        if len(window.shape) > 1 or not window.strides[0]:
            return name
        offset = self.addresses[position] - window.start[self.units[position] % len(window.start)]
        index = offset // (window.item_bytes * window.strides[0])
        return f"{name}[{index}]" if 0 <= index < window.shape[0].max() else name


class PastAccess(NamedTuple):
    """What happened at one time."""

    op: Op
    kind: AccessKind
    container: Value
    unit: int | None = None
    """Which started it, counted through the launch, if the agent is no unit."""


def name_of(container: Value) -> str:
    return f"%{container.name}" if container.name else "memory"


def wait_for(op: Op) -> str:
    """How an asynchronous op is brought to its end."""
    if isinstance(op, ops.CopyAsync):
        return "commit it and add a pipeline_wait, and a sync for other units"
    if isinstance(op, ops.TmaStore):
        return "tma_wait frees its tile, and only the next launch sees its stores"
    return "commit it and add a wgmma_wait" if isinstance(op, ops.Wgmma) else "wait for its barrier"
