"""Stops a lowering as soon as it has written too many ops, since one op of tiles may become thousands."""

from cubec.diagnostics import CompileError
from cubec.ir import limits, ops
from cubec.ir.core import Block, Op
from cubec.ir.functions import Function, Kernel
from cubec.ir.writer import OpT, Writer
from cubec.passes.analysis.sizes import size_once_inlined, too_large, weight


class CountingWriter(Writer):
    def __init__(self, kernel: Kernel, block: Block, before: Op | None = None) -> None:
        super().__init__(block, kernel.index_bits, kernel.loc, before)
        self.kernel, self._size = kernel, 0
        self._funcs: dict[Function, tuple[int, int]] = {}

    def insert(self, op: OpT) -> OpT:
        if isinstance(op, ops.Call):
            self._size += size_once_inlined(op.detail, self._funcs, 0)[0]
        elif not isinstance(op, ops.SyncCube):  # Most of these are removed again.
            self._size += weight(op)
        if self._size > limits.MAX_OPS:
            message = too_large(self.kernel, "its tiles are lowered")
            raise CompileError.at(
                self.loc, message, "make the tiles smaller, or use loops that are not unrolled"
            )
        return super().insert(op)
