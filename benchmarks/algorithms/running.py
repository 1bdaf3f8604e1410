"""The three ways to run a program, and the check of its outputs."""

from functools import cache
from types import SimpleNamespace

import numpy as np
from algorithms.common import as_tuple, up

import cubec

PRELUDE = """
#define KERNEL extern "C" __global__ void
#define IN(T) const T *__restrict__
#define OUT(T) T *__restrict__
#define POS(axis) ((int)(blockIdx.axis * blockDim.axis + threadIdx.axis))
#define UNROLL _Pragma("unroll")
"""


class Runner:
    """Has its own copy of the inputs. It is also the `go` of `Program.drive`."""

    def __init__(self, program, inputs):
        self.program = program
        self.data = SimpleNamespace(**{name: self.put(array) for name, array in inputs.items()})
        self._fresh = {name: self.put(inputs[name]) for name in program.restored}

    def run(self):
        self.program.drive(self, self.data)

    def restore(self):
        for name, fresh in self._fresh.items():
            self.copy(getattr(self.data, name), fresh)

    def copy(self, destination, source):
        destination[...] = source

    def outputs(self):
        return [self.get(getattr(self.data, name)) for name in self.program.outputs]


class Cubec(Runner):
    def __init__(self, program, inputs, client, mode="default"):
        self.put, self._mode = client.array, mode
        super().__init__(program, inputs)

    def get(self, array):
        return array.numpy()

    def copy(self, destination, source):
        destination.copy_from(source)

    def __call__(self, kernel, grid, *arguments, lengths=()):
        kernel.modes[self._mode].launch(grid, *arguments)


class CudaC(Runner):
    """A kernel takes its twin's arguments, then `lengths`, then the first array's shape if it is not flat."""

    def __init__(self, program, inputs):
        import cupy

        self.put, self.get = cupy.array, cupy.asnumpy
        self._kernel = cache(cupy.RawModule(code=PRELUDE + program.cuda).get_function)
        super().__init__(program, inputs)

    def __call__(self, kernel, grid, *arguments, lengths=()):
        shape = arguments[0].shape if arguments[0].ndim > 1 else ()
        values = tuple(
            np.int32(each) if type(each) is int else np.float32(each) if type(each) is float else each
            for each in (*arguments, *lengths, *shape)
        )
        if isinstance(grid, cubec.units):
            grid = tuple(map(up, grid._sizes, kernel.cube_dim))
        self._kernel(kernel.name)(as_tuple(grid), kernel.cube_dim, values)


class Numba(Runner):
    put = get = staticmethod(np.array)

    def run(self):
        self.program.loops(self.data)


def reference(program, inputs):
    return program.reference(SimpleNamespace(**inputs))


def share_wrong(program, outputs, expected):
    """Of the worst output. A program is right if this is at most its `outliers`."""

    def share(ours, theirs):
        if ours.shape != theirs.shape:
            return 1.0
        if ours.dtype.kind not in "fc":
            return np.count_nonzero(ours != theirs) / ours.size
        size = abs(theirs)
        return (
            1 - np.count_nonzero(abs(ours - theirs) <= program.tolerance * (size + size.mean())) / ours.size
        )

    return max(share(*pair) for pair in zip(outputs, expected, strict=True))
