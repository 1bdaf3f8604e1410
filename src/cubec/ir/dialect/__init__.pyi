from cubec.ir.dialect.definitions import OPS as OPS
from cubec.ir.dialect.definitions import Cube as Cube
from cubec.ir.dialect.exporting import to_xdsl as to_xdsl
from cubec.ir.dialect.importing import from_xdsl as from_xdsl
