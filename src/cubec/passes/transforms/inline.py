"""Replaces every call with the callee's body, but for those that map a func over tiles."""

from cubec.diagnostics import CompileError, Diagnostic, Location, diagnostic
from cubec.ir import limits, ops
from cubec.ir.core import Block, Literal, TypingError, Value
from cubec.ir.functions import Function, Kernel
from cubec.ir.inference import resolve
from cubec.ir.writer import Writer
from cubec.passes.analysis.sizes import check_nesting, size_once_inlined, too_large
from cubec.passes.context import Context
from cubec.passes.utils.cloning import clone_into
from cubec.passes.utils.jumps import JumpRemover, needs_uniformity


def inline(kernel: Kernel, context: Context) -> None:
    reached: dict[Function, tuple[int, int]] = {}
    if size_once_inlined(kernel, reached, 0)[0] > limits.MAX_OPS:
        message = too_large(kernel, "its calls are inlined")
        raise CompileError.at(kernel.loc, message, "call large funcs from a loop, or split the kernel")
    errors: list[Diagnostic] = []
    pending = [op for op in kernel.body.all_ops() if isinstance(op, ops.Call) and not op.is_mapped]
    if not pending:
        return
    may_loop = not needs_uniformity(function.body for function in reached)
    while pending:
        call = pending.pop()
        body = _copy_of_callee(call)
        for op in body.all_ops():
            # A func's literals and bitcasts could not be checked until the width of `index` was known.
            try:
                resolve(type(op), op.args, op.result.ty if op.outputs else None, op.detail, kernel.index_bits)
            except TypingError as error:
                errors.append(diagnostic(op.loc, error.message, error.remedy))
            if isinstance(op, ops.Call) and not op.is_mapped:
                pending.append(op)
        if not errors:
            results = _remove_returns(call, body, kernel.index_bits, may_loop)
            call.block.adopt(body.statements(), call)
            call.replace_with(*results)
    if errors:
        raise CompileError(errors)
    check_nesting(kernel, "calls are inlined")


def _copy_of_callee(call: ops.Call) -> Block:
    def relocate(place: Location | None) -> Location | None:
        return place._replace(caller=call.loc) if place else call.loc

    body = Block()
    clone_into(body, call.detail.body, dict(zip(call.detail.params, call.args, strict=True)), relocate)
    return body


def _remove_returns(call: ops.Call, body: Block, index_bits: int, may_loop: bool) -> tuple[Value, ...]:
    """Makes control run off the end of the body, and gives the values of the call."""
    returns = ops.escaping_jumps(body)
    if not returns and not call.outputs:
        return ()
    if returns == [body.last]:
        results = returns[0].args
        returns[0].remove()
        return results
    writer = Writer(body, index_bits, call.loc, next(iter(body.statements()), None))
    slots = [writer.var(Literal(ty, 0), name="result") for ty in call.detail.gives]
    for jump in returns:
        for slot, value in zip(slots, jump.args, strict=True):
            Writer.ahead_of(jump, index_bits).store(slot, value)
    JumpRemover(returns, "returned", index_bits, may_loop).to_end_of(body)
    return tuple(Writer(body, index_bits, call.loc).load(slot) for slot in slots)
