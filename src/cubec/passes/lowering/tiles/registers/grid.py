"""Makes a kernel persistent: each cube that starts does the work of many that were asked for."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Effect, Literal, Op, Parameter, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.ir.terms import Term
from cubec.ir.writer import Writer
from cubec.passes.lowering.tiles.registers.layouts import holds_tile, tile_of

_MOST_WGMMAS = 16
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
        is_last = band.eq((lines - 1) // _BAND)
        ways = zip(_divide(within, (lines - 1) % _BAND + 1), _divide(within, _BAND), strict=True)
        x, line = (is_last.select(*each) for each in ways)
        # Bands go back and forth, and the last goes forth. That evens out work which shrinks along x.
        x = (((lines - 1) // _BAND - band) & 1).eq(0).select(x, width - 1 - x) * cluster + first % cluster
        z, y = _divide(band * height + line, counts[1])
        flat = (z * counts[1] + y) * counts[0] + x
        known = {ops.CubePos: [x, y, z, flat], ops.CubeCount: [*counts, counts[0] * lines]}
    loop.body.adopt(statements)
    for op in positions:
        op.replace_with(known[op.flat][3 if op.axis is None else op.axis].value)
    # Reciprocals take uniform registers, and many `wgmma`s need those for their descriptors.
    lefts = [
        tile_of(op.args[0])
        for op in loop.all_ops()
        if isinstance(op, ops.TileMatmul) and op.block is not loop.body
    ]
    if sum(each.shape[1] * each.element.bits for each in lefts) <= _MOST_WGMMAS * 256:
        _divide_by_multiplying(loop, kernel.index_bits)
    return loop


def _divide(number: Term, by: Term | int) -> tuple[Term, Term]:
    return number // by, number % by


def _divide_by_multiplying(loop: ops.For, index_bits: int) -> None:
    """The tensor cores idle while a job's place is found, and each division takes over a hundred cycles."""
    for op in loop.body.statements():
        is_pure = op.effect is Effect.NONE and not op.blocks and not isinstance(op, ops.Alloc)
        if is_pure and not any(map(holds_tile, op.outputs)) and all(_is_fixed(x, loop) for x in op.args):
            loop.block.adopt([op], loop)
    for op in loop.body.all_ops():
        if not isinstance(op, ops.Div | ops.FloorDiv | ops.Rem | ops.Mod) or op.result.ty not in (
            t.INDEX,
            t.U32,
        ):
            continue
        if _is_fixed(op.args[1], loop) and not isinstance(op.args[1], Literal):
            outside, writer = Writer.ahead_of(loop, index_bits), Writer.ahead_of(op, index_bits)
            number, by = (Term(writer, each) for each in op.args)
            reciprocal = outside.op(ops.FloorDiv, Literal(by.ty, (1 << by.bits) - 1), by.value)
            # The estimate is right, or one too small. With a divisor of 0, it is right.
            estimate = number.apply(ops.MulHi, Term(writer, reciprocal))
            rest = number - estimate * by
            ways = (estimate + 1, estimate) if isinstance(op, ops.Div | ops.FloorDiv) else (rest - by, rest)
            op.replace_with((rest > by - 1).select(*ways).value)


def _is_fixed(value: Value, loop: ops.For) -> bool:
    op = value.block.holder if isinstance(value, Parameter) else defining_op(value)
    return op is None or (op is not loop and loop not in op.ancestors())
