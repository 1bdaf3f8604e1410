"""The start of a kernel that has tensor maps, which sets up barriers before it touches any data.

That much may run while the launch before it is ending, and a `sync_cluster` there has nothing to publish.
"""

from itertools import takewhile

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Effect, Op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.parameters import derived_maps


def starts_early(kernel: Kernel) -> bool:
    return any(isinstance(param.ty, t.TensorMap) for param in kernel.params) or bool(derived_maps(kernel))


def prologue_of(kernel: Kernel) -> list[Op]:
    return list(takewhile(lambda op: all(map(_touches_nothing, op.all_ops())), kernel.body.statements()))


def _touches_nothing(op: Op) -> bool:
    if isinstance(op, ops.Access):
        return op.container.space is t.Space.LOCAL
    return op.effect is Effect.NONE or isinstance(
        op, ops.Alloc | ops.If | ops.For | ops.PlaneOp | ops.SyncCube | ops.BarrierInit
    )
