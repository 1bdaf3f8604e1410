"""What LLVM may assume of a kernel's memory, so that it can reorder, cache and merge accesses."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Parameter, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.aliases import root_of, synchronises
from cubec.passes.analysis.launch import Launch

VECTOR_BYTES = 16


def unaliased(kernel: Kernel, launch: Launch) -> list[Value]:
    """The params for LLVM's `noalias`, which lets a read-only one be loaded by `ld.global.nc`.

    That also rules out writes by other threads, which a barrier is there to show.
    """
    all_ops = kernel.body.all_ops()
    params = [each for each in kernel.params if isinstance(each.ty, t.Buffer | t.Tensor)]
    accesses = [op for op in all_ops if isinstance(op, ops.Access) and root_of(op.memory) in params]
    written = [each for each in params if ops.container_type(each).mutable]
    if not _reads_after_writing(accesses):
        launch = Launch()  # It would test for overlaps to no purpose.
    is_alone = not any(synchronises(op) or isinstance(op, ops.AtomicAccess) for op in all_ops)
    return [
        param
        for param in params
        if (param not in written or is_alone)
        and all(
            launch.are_apart(param, other)
            for other in (params if param in written else written)
            if other is not param
        )
    ]


def _reads_after_writing(accesses: list[ops.Access]) -> bool:
    """Whether a load may follow a store to another param, if only in a later iteration."""
    stored: set[Value] = set()
    outermost = {
        op: [each for each in op.ancestors() if isinstance(each, ops.Repetition)][-1:] for op in accesses
    }
    by_loop: dict[object, set[Value]] = {}
    for op in accesses:
        for loop in outermost[op] if op.writes else ():
            by_loop.setdefault(loop, set()).add(root_of(op.memory))
    for op in accesses:
        stored.update(*(by_loop.get(loop, ()) for loop in outermost[op]), [root_of(op.memory)] * op.writes)
        if isinstance(op, ops.Load) and stored - {root_of(op.memory)}:
            return True
    return False


def has_constant_offsets(param: Value) -> bool:
    """As in `x[i + 1]`. An instruction has room for such a constant."""
    for access in param.users():
        op = defining_op(access.subscripts[-1]) if isinstance(access, ops.Access) else None
        op = defining_op(op.args[0]) if isinstance(op, ops.Cast) else op
        if isinstance(op, ops.Add | ops.Sub) and any(isinstance(arg, Literal) for arg in op.args):
            return True
    return False


def suits_vectors(param: Value, index_bits: int) -> bool:
    """Whether one thread goes through neighbouring items of it, which might merge into wider accesses."""
    if t.size_of(ops.container_type(param).item, index_bits) >= VECTOR_BYTES:
        return False
    accesses = [op for op in param.users() if isinstance(op, ops.Load | ops.Store)]
    subscripts = {op.subscripts[-1] for op in accesses if op.detail is ops.Guard.INBOUNDS}
    counters = [each for each in subscripts if _is_even(each, may_count=True) and not _is_even(each)]
    return bool(counters) or (len(subscripts) > 1 and any(map(_is_even, subscripts)))


def _is_even(value: Value, may_count: bool = False, depth: int = 4) -> bool:
    """With `may_count`, in every other iteration of a loop."""
    if isinstance(value, Literal):
        return value.value % 2 == 0
    if isinstance(value, Parameter) and isinstance(loop := value.block.holder, ops.For):
        start, _, step = loop.args
        return _is_even(start) and (_is_even(step) or (may_count and isinstance(step, Literal)))
    op = defining_op(value)
    if (
        not depth
        or not isinstance(op, ops.Add | ops.Cast | ops.Mul | ops.Shl)
        or not t.is_integer(op.args[0].ty)
    ):
        return False
    if isinstance(op, ops.Shl):
        return isinstance(op.args[1], Literal) and op.args[1].value > 0
    if isinstance(op, ops.Mul):
        return any(_is_even(arg, False, depth - 1) for arg in op.args)
    return all(_is_even(arg, may_count, depth - 1) for arg in op.args)
