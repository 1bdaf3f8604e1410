"""Replaces each `unroll for`, and each short `for`, with a copy of its body for every iteration."""

from cubec import types as t
from cubec.diagnostics import CompileError, Diagnostic, diagnostic
from cubec.ir import limits, ops
from cubec.ir.core import Block, Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.literals import as_signed
from cubec.ir.writer import Writer
from cubec.passes.analysis.arrays import allocations
from cubec.passes.analysis.sizes import check_nesting, too_large, total_weight, weight
from cubec.passes.context import Context
from cubec.passes.utils.cloning import clone_into
from cubec.passes.utils.evaluate import KnownValues
from cubec.passes.utils.jumps import JumpRemover, needs_uniformity, replace_with_block

_SHORT_ITERATIONS, _SHORT_WEIGHT = 16, 640
_MOST_GROWTH = 2_000
_STAYS_ROLLED = (ops.Jump, ops.Loop, ops.SyncCube, ops.PlaneOp, ops.IntrinsicOp, ops.MatrixOp, ops.TemplateOp)


def unroll(kernel: Kernel, context: Context) -> None:
    if any(isinstance(op, ops.For) and op.detail for op in kernel.body.all_ops()):
        unroller = _Unroller(kernel)
        unroller.visit(kernel.body.statements())
        if unroller.errors:
            raise CompileError(unroller.errors)
        check_nesting(kernel, "loops are unrolled")


def unroll_short(kernel: Kernel, context: Context) -> None:
    """Subscripts in the copies are then simple enough to prove, and a small local array becomes registers."""
    all_ops = kernel.body.all_ops()
    loops = [op for op in all_ops if isinstance(op, ops.For)]
    if not loops:
        return
    unroller = _Unroller(kernel)
    for op in all_ops:
        unroller.known.visit(op)
    room, sizes = min(_MOST_GROWTH, limits.MAX_OPS - unroller.size), dict[Op, int]()
    for loop in reversed(loops):
        iterations, inside = unroller.iterations(loop), loop.body.all_ops()
        if iterations is None or len(iterations[: _SHORT_ITERATIONS + 1]) > _SHORT_ITERATIONS:
            continue
        if any(
            isinstance(op, _STAYS_ROLLED) or (isinstance(op, ops.For) and op not in sizes) for op in inside
        ):
            continue
        once = sum(weight(op) + sizes.get(op, 0) for op in inside)
        if len(iterations) * once <= min(_SHORT_WEIGHT, room):
            sizes[loop] = max(len(iterations) - 1, 0) * once
            room -= sizes[loop]
            loop.set_detail(True)
    if sizes:
        unroller.visit(kernel.body.statements())


class _Unroller:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.size = total_weight(kernel.body)
        self.may_loop = not needs_uniformity([kernel.body])
        self.known = KnownValues(kernel)
        self.errors: list[Diagnostic] = []

    def visit(self, statements: list[Op]) -> None:
        for op in statements:
            if op.parent is None:
                return
            self.known.visit(op)
            if isinstance(op, ops.For) and op.detail:
                self._unroll(op)
            else:
                for block in op.blocks:
                    self.visit(block.statements())

    def iterations(self, loop: ops.For) -> range | None:
        start, stop, step = map(self.known.of, loop.args)
        if start is None or stop is None or step is None:
            return None
        signed_step = as_signed(step.value, t.bits_of(t.element_of(step.ty), self.kernel.index_bits))
        return range(start.value, stop.value, signed_step) if signed_step else range(0)

    def _least_size(self, block: Block) -> int:
        """The ops that a block will have at least, so that a hopeless nest is refused before any copying."""
        size = 0
        for op in block.statements():
            self.known.visit(op)
            iterations = self.iterations(op) if isinstance(op, ops.For) and op.detail else None
            copies = 1 if iterations is None else len(iterations[: limits.MAX_OPS + 1])
            size += weight(op) + copies * sum(max(self._least_size(inner), 1) for inner in op.blocks)
        return size

    def _unroll(self, loop: ops.For) -> None:
        iterations = self.iterations(loop)
        if iterations is None:
            unknown = next(arg for arg in loop.args if self.known.of(arg) is None)
            message = f"this loop cannot be unrolled: %{unknown.name} is not known at compile time"
            remedy = "use literals or comptime constants, or drop unroll"
            self.errors.append(diagnostic(loop.loc, message, remedy))
            return
        count = len(iterations[: limits.MAX_OPS + 1])
        if self.size + (count - 1) * max(self._least_size(loop.body), 1) > limits.MAX_OPS:
            message = too_large(self.kernel, "this loop is unrolled")
            remedy = "drop unroll, or unroll an inner loop of fewer iterations"
            raise CompileError.at(loop.loc, message, remedy)
        self.size += (count - 1) * max(total_weight(loop.body), 1)

        unrolled = Block()
        writer = Writer(unrolled, self.kernel.index_bits, loop.loc)
        # The support check counted each array and matrix once. What a fresh array holds is unspecified.
        for alloc in allocations(loop, t.Space.LOCAL):
            alloc.block.detach_op(alloc)
            writer.insert(alloc)
        for matrix in filter(ops.is_matrix_alloc, loop.body.all_ops()):
            zero = Literal(ops.matrix_type(matrix.result).item, 0)
            Writer.behind(matrix, self.kernel.index_bits).emit(ops.MatrixFill, (matrix.result, zero))
            matrix.block.detach_op(matrix)
            writer.insert(matrix)
        left = self._replace_jumps(loop, writer)
        for iteration in iterations:
            copies: dict[Value, Value] = {loop.counter: Literal(loop.counter.ty, iteration)}
            guard = left and writer.open_if(writer.op(ops.Not, writer.load(left)))
            clone_into(guard.then if guard else unrolled, loop.body, copies)
            if isinstance(unrolled.last, ops.Jump):
                break
        statements = unrolled.statements()
        replace_with_block(loop, unrolled)
        self.visit(statements)

    def _replace_jumps(self, loop: ops.For, outside: Writer) -> Value | None:
        """Turns the loop's own jumps into flags. Gives the var that says a `break` was taken, if needed."""
        jumps = [jump for jump in ops.escaping_jumps(loop.body) if not isinstance(jump, ops.Return)]
        bits = self.kernel.index_bits
        breaks = [jump for jump in jumps if isinstance(jump, ops.Break)]
        left = outside.var(False, name="left") if breaks else None
        for jump in breaks:
            assert left is not None
            Writer.ahead_of(jump, bits).store(left, True)
        JumpRemover(jumps, "skipped", bits, self.may_loop).to_end_of(loop.body)
        return left
