"""Turns a tiled kernel into a kernel of units."""

from dataclasses import replace

from cubec.ir.functions import Kernel
from cubec.passes.checks.support import check_support
from cubec.passes.context import Context
from cubec.passes.transforms.hoist_arrays import hoist_arrays
from cubec.passes.transforms.inline import inline


def lower_tiles(kernel: Kernel, context: Context) -> None:
    if not kernel.settings.tiled:
        return
    # Imported here, since most programs have no tiles.
    if context.options.properties.hardware.plane_size_min == 1:
        from cubec.passes.lowering.tiles.loops import lower
    else:
        from cubec.passes.lowering.tiles.registers import lower

    lower(kernel, context)
    context.launch.finish_tiles()
    kernel.settings = replace(kernel.settings, tiled=False, units=None, stages=None)
    inline(kernel, context)
    hoist_arrays(kernel, context)
    check_support(kernel, context)
