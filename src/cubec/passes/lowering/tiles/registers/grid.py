"""Makes a kernel persistent: each cube that starts does the work of many that were asked for."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer

_BAND = 8
"""Cubes that run together cover so many positions of y, so that they share their loads in the cache."""


def depends_on_x(op: Op) -> bool:
    return isinstance(op, ops.Topology) and op.flat is ops.CubePos and op.axis in (0, None)


def loop_over_cubes(kernel: Kernel, cluster: int) -> ops.For:
    """The kernel has no return. The cubes of a cluster are neighbours along x."""
    statements = kernel.body.statements()
    positions = [op for op in kernel.body.all_ops() if isinstance(op, ops.Topology)]
    writer = Writer(kernel.body, kernel.index_bits, kernel.loc)

    def of(kind: type[Op], detail: int | None = None) -> Term:
        return Term(writer, writer.op(kind, ty=t.INDEX, detail=detail))

    counts = [of(ops.RequestedCubes, axis) for axis in range(3)]
    width, lines = counts[0] // cluster, counts[1] * counts[2]
    first, step = of(ops.CubePos.axes[0]), of(ops.CubeCount.axes[0])
    height = lines.min(_BAND)
    loop = writer.open_for([each.value for each in (first // cluster, width * lines, step // cluster)])
    loop.counter.name = "job"
    with writer.inside(loop.body):
        band, within = _divide(Term(writer, loop.counter), height * width)
        x, line = _divide(within, (lines - band * height).min(height))
        # Bands go back and forth, and the last goes forth. That evens out work which shrinks along x.
        x = (((lines - 1) // _BAND - band) & 1).eq(0).select(x, width - 1 - x) * cluster + first % cluster
        z, y = _divide(band * height + line, counts[1])
        flat = (z * counts[1] + y) * counts[0] + x
        known = {ops.CubePos: [x, y, z, flat], ops.CubeCount: [*counts, counts[0] * lines]}
    loop.body.adopt(statements)
    for op in positions:
        op.replace_with(known[op.flat][3 if op.axis is None else op.axis].value)
    return loop


def _divide(number: Term, by: Term) -> tuple[Term, Term]:
    quotient = number // by
    return quotient, number - quotient * by
