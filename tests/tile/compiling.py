"""Compiles a kernel of tiles for a launch that is only described, so that its arrays may have any size."""

import math
from typing import NamedTuple

from cubec.artifact.conditions import Sample
from cubec.driver.compilation import Compilation
from cubec.options import CompileOptions


class Array(NamedTuple):
    shape: tuple
    strides: tuple = ()
    """By default it is contiguous."""

    def values(self, address):
        strides = self.strides or [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return [address, *self.shape, *strides]


def compilation(kernel, arch, grid, *args, remarks=None, **choices):
    """The arrays are aligned, and lie far apart."""
    options = CompileOptions.choose({"sm_": "ptx", "app": "msl"}.get(arch[:3], "obj"), arch)
    values = list((*grid, 1, 1)[:3])
    for number, arg in enumerate(args, 1):
        values += arg.values(number << 40) if isinstance(arg, Array) else [arg]
    module = kernel.module(options.properties, **choices)
    return Compilation(module, options, remarks=remarks, sample=Sample(tuple(values)))


def lowered(*args, **keywords):
    """The text of the kernel of units, which costs much less than its PTX."""
    made = compilation(*args, **keywords)
    made.check(lowers_tiles=True)
    return str(made.passes.module())
