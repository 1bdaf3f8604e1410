"""What xDSL's tools load through the entry point `xdsl.universe`."""

from xdsl.ir import Dialect
from xdsl.universe import Universe


def _cube() -> Dialect:
    from cubec.ir.dialect.definitions import Cube

    return Cube


UNIVERSE = Universe(all_dialects={"cube": _cube})
