"""What a pass may take for granted. A pipeline's order provides it; any other order has to be checked.

Each is tested on the IR and not on which passes have run, since the input may be a dump.
"""

from collections.abc import Callable

from cubec import types as t
from cubec.diagnostics import CompileError
from cubec.ir import ops
from cubec.ir.core import Op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.arrays import allocations
from cubec.passes.checks.barriers import check_barriers
from cubec.passes.checks.support import check_support
from cubec.passes.checks.views import check_views
from cubec.passes.context import Context

Prerequisite = Callable[[str, Kernel, Context], None]
"""Takes the name of what is about to run, and raises CompileError if it cannot."""


def _refuse(name: str, op: Op | None, what: str, earlier: str) -> None:
    if op is not None:
        raise CompileError.at(op.loc, f"{name} cannot run while {what}", f"run the pass {earlier} before it")


def inlined(name: str, kernel: Kernel, context: Context) -> None:
    call = next((op for op in kernel.body.all_ops() if isinstance(op, ops.Call) and not op.is_mapped), None)
    _refuse(name, call, f"{kernel} has calls", "inline")


def checked(name: str, kernel: Kernel, context: Context) -> None:
    for check in (check_support, check_barriers, check_views):
        check(kernel, context)


def hoisted(name: str, kernel: Kernel, context: Context) -> None:
    for alloc in allocations(kernel, t.Space.SHARED):
        if any(isinstance(op, ops.For) and op.detail for op in alloc.ancestors()):
            _refuse(name, alloc, "a shared array is inside a loop that it would copy", "hoist-arrays")


def guarded(name: str, kernel: Kernel, context: Context) -> None:
    for op in kernel.body.all_ops():
        if isinstance(op, ops.Access) and isinstance(op.container, t.Slice) and op.detail is ops.Guard.MODE:
            _refuse(name, op, "an access to a slice says neither padded nor inbounds", "guard-accesses")


def without_matrices(name: str, kernel: Kernel, context: Context) -> None:
    if not context.options.target.matrices.keeps_matrices:
        matrix = next(filter(ops.is_matrix_alloc, kernel.body.all_ops()), None)
        _refuse(name, matrix, f"{kernel} has cooperative matrices", "lower-matrices")
