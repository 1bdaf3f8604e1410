"""What a pass may know besides its kernel."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.options import CompileOptions
from cubec.passes.analysis.launch import Launch
from cubec.passes.remarks import Remark

Legality = Callable[[Op, Kernel], bool]
"""Whether an emitter takes an op as it is. Legalisation expands every other."""


class Context(NamedTuple):
    options: CompileOptions
    is_legal: Legality
    remarks: list[Remark] | None = None
    """Where remarks go, if they are wanted."""
    launch: Launch = Launch()
    tiled: Collection[Kernel] = ()
    """The kernels that were written in tiles, even once those are lowered."""
