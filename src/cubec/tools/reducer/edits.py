"""The ways to make a module smaller. An edit may break the module, or the failure; the search checks both."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Block, Effect, Literal, Op, Parameter, Value, defining_op
from cubec.ir.functions import Function, Kernel, KernelAttributes
from cubec.ir.literals import typed_literal
from cubec.ir.module import Module
from cubec.passes.utils.cloning import clone_into
from cubec.passes.utils.jumps import replace_with_block

Needed = Callable[[Op], bool]
"""Whether a statement must stay as it is, with every use of its result, for as long as it has a purpose."""


class Edit(NamedTuple):
    name: str
    sites: Callable[[Module, Needed], Sequence[Any]]
    """Where it applies. Copies of one module give matching sites."""
    apply: Callable[[Module, Any], None]
    sweeps: bool = True
    """Whether what the edit leaves unused goes with it."""


def copy_of(module: Module) -> Module:
    copy = Module({}, dict(module.constants), by_line=module.by_line)
    for symbol, old in module.functions.items():
        new = copy.functions[symbol] = type(old).declare(symbol, old.gives, old.loc)
        if isinstance(old, Kernel):
            new.settings = old.settings
        params: dict[Value, Value] = {p: new.body.add_param(p.ty, p.name, p.place) for p in old.params}
        clone_into(new.body, old.body, params)
    for call in _calls(copy):
        call.set_detail(copy.functions[call.detail.symbol])
    return copy


def statements(module: Module) -> list[Op]:
    return [op for function in module.functions.values() for op in function.body.all_ops()]


def unused(module: Module) -> list[Op]:
    """The funcs and statements that nothing depends on."""
    called = {call.detail for call in _calls(module)}
    found: list[Op] = [each for each in module.functions.values() if not (each.is_kernel or each in called)]
    for op in reversed(statements(module)):
        if isinstance(op, ops.Store) and isinstance(op.container, t.Var | t.Array):
            memory = op.args[0]
            if defining_op(memory) and all(isinstance(user, ops.Store) for user in memory.users()):
                found.append(op)
        elif op.blocks:
            if not isinstance(op, ops.Loop) and all(block.is_empty for block in op.blocks):
                found.append(op)
        elif op.effect is not Effect.ACTS and not op.is_used:
            found.append(op)
    return found


def sweep(module: Module, spared: Collection[Op]) -> None:
    """Removes what is unused, and what that leaves unused."""
    while dead := [op for op in unused(module) if op not in spared]:
        # Following operands takes a long chain in one go.
        while dead:
            op = dead.pop()
            sources = [source for source in map(defining_op, op.args) if source and source not in spared]
            remove(module, op)
            dead += [each for each in sources if each.effect is not Effect.ACTS and not each.is_used]


def remove(module: Module, op: Op) -> None:
    """Removes a function or a statement whose results are unused."""
    if isinstance(op, Function):
        del module.functions[op.symbol]
    elif _is_there(op):
        op.remove()


def _is_there(op: Op) -> bool:
    """An edit at one site may take another site with it."""
    return isinstance([op, *op.ancestors()][-1], Function)


def _calls(module: Module) -> list[ops.Call]:
    return [op for op in statements(module) if isinstance(op, ops.Call)]


def _where(wanted: Callable[[Op], object]) -> Callable[[Module, Needed], list[Op]]:
    """From the end, so that uses go before their definitions, and a body before its construct."""
    return lambda module, needed: [op for op in reversed(statements(module)) if wanted(op) and not needed(op)]


def _kernels(module: Module, needed: Needed) -> list[Function]:
    return [module.functions[name] for name in module.kernels]


def _is_droppable(op: Op) -> bool:
    return not op.blocks and not (isinstance(op, ops.Return) and op.args)


def _is_visible_effect(op: Op) -> bool:
    private = isinstance(op, ops.Store) and isinstance(op.container, t.Var)
    return op.effect is Effect.ACTS and not op.outputs and _is_droppable(op) and not private


def _literal(number: int, ty: t.Type) -> Literal:
    return typed_literal(bool(number) if t.lane_of(ty) is t.BOOL else number, ty, 32)


def _earlier(op: Op) -> Iterator[Op]:
    """The statements whose results `op` can see, the nearest first."""
    for outer in (op, *op.ancestors()):
        before = outer.prev_op
        while isinstance(before, Op):
            yield before
            before = before.prev_op


def _nearest_value(op: Op, ty: t.Type) -> Value:
    """What best keeps data flowing without `op`: what it loads, an operand, or an earlier result."""
    if isinstance(op, ops.Load):
        for before in _earlier(op):
            stores = isinstance(before, ops.Store) and before.args[0] is op.args[0]
            if (stores or before is defining_op(op.args[0])) and before.args and before.args[-1].ty == ty:
                return before.args[-1]
    operands = [arg for arg in op.args if arg.ty == ty and not isinstance(arg, Literal)]
    for before in _earlier(op):
        for output in before.outputs:
            # The latest operand has the most behind it.
            if output in operands or (not operands and output.ty == ty):
                return output
    return operands[0] if operands else _literal(1, ty)


def _drop(stand_in: Callable[[Op, t.Type], Value], module: Module, op: Op) -> None:
    """No other value can stand for memory, so its users go too."""
    if not _is_there(op):
        return
    for output in op.outputs:
        if not t.is_value(output.ty):
            for user in output.users():
                _drop(stand_in, module, user)
        elif output.users():
            output.replace_with(stand_in(op, output.ty))
    op.remove()


def _flatten(arm: int, module: Module, op: Op) -> None:
    """Runs one block, once, in place of its construct."""
    if not _is_there(op):
        return
    block = op.blocks[min(arm, len(op.blocks) - 1)]
    if isinstance(op, ops.Repetition):
        for jump in ops.escaping_jumps(block):
            if not isinstance(jump, ops.Return):
                jump.remove()
    if isinstance(op, ops.For):
        op.counter.replace_with(op.args[0])
    replace_with_block(op, block)


def _arms(module: Module, needed: Needed) -> list[Block]:
    constructs = _where(lambda op: len(op.blocks) > 1)(module, needed)
    return [block for op in constructs for block in op.blocks[1:] if not block.is_empty]


def _take_arm(module: Module, block: Block) -> None:
    assert block.holder is not None
    _flatten(block.holder.blocks.index(block), module, block.holder)


def _can_inline(op: Op) -> bool:
    """An early return would need flags, and so more statements."""
    return isinstance(op, ops.Call) and ops.escaping_jumps(op.detail.body) in ([], [op.detail.body.last])


def _inline(module: Module, call: ops.Call) -> None:
    body = Block()
    clone_into(body, call.detail.body, dict(zip(call.detail.params, call.args, strict=True)))
    results: Sequence[Value] = ()
    if isinstance(last := body.last, ops.Return):
        results = last.args
        last.remove()
    if len(results) == len(call.outputs):
        call.block.adopt(body.statements(), call)
        call.replace_with(*results)
    if all(other.detail is not call.detail for other in _calls(module)):
        module.functions.pop(call.detail.symbol, None)


def _operands(module: Module, needed: Needed) -> list[tuple[Op, int]]:
    return [
        (op, position)
        for op in _where(lambda op: True)(module, needed)
        for position, arg in enumerate(op.args)
        if t.is_value(arg.ty) and not isinstance(arg, Literal)
        if (source := defining_op(arg)) is None or not needed(source)
    ]


def _fix_operand(number: int, module: Module, site: tuple[Op, int]) -> None:
    op, position = site
    op.args = (*op.args[:position], _literal(number, op.args[position].ty), *op.args[position + 1 :])


def _unused_parameters(module: Module, needed: Needed) -> list[Parameter]:
    return [param for function in module.functions.values() for param in function.params if not param.users()]


def _drop_parameter(module: Module, param: Parameter) -> None:
    body = param.block
    position = body.params.index(param)
    body.params = [kept for kept in body.params if kept is not param]
    for call in _calls(module):
        if call.detail is body.holder:
            call.args = call.args[:position] + call.args[position + 1 :]


def _attributes(module: Module, needed: Needed) -> list[tuple[Kernel, str, object]]:
    plainest = vars(KernelAttributes((1,)))
    return [
        (kernel, name, value)
        for kernel in module.functions.values()
        if isinstance(kernel, Kernel) and not needed(kernel)
        for name, value in plainest.items()
        if getattr(kernel.settings, name) != value and name != "tiled"
    ]


def _reset_attribute(module: Module, site: tuple[Kernel, str, Any]) -> None:
    kernel, name, value = site
    kernel.settings = replace(kernel.settings, **{name: value})


def _drop_constant(module: Module, name: str) -> None:
    """The printer then writes its value."""
    del module.constants[name]


def _written_locations(module: Module, needed: Needed) -> list[Op]:
    return [op for op in (*module.functions.values(), *statements(module)) if op.loc and op.loc.text is None]


def _drop_location(module: Module, op: Op) -> None:
    op.loc = None
    for param in op.params if isinstance(op, Function) else ():
        param.place = None


_bypass = partial(_drop, _nearest_value)
_by_one = partial(_drop, lambda op, ty: _literal(1, ty))

STAGES = (
    (
        Edit("drop kernels", _kernels, remove),
        Edit("drop unused code", lambda module, needed: unused(module), remove),
        Edit("drop effects", _where(_is_visible_effect), _bypass),
        Edit("bypass statements", _where(_is_droppable), _bypass),
        Edit("drop control", _where(lambda op: op.blocks), remove),
        Edit("flatten control", _where(lambda op: op.blocks), partial(_flatten, 0)),
    ),
    (
        Edit("take other arms", _arms, _take_arm),
        Edit("inline calls", _where(_can_inline), _inline, sweeps=False),
        Edit("make results 1", _where(lambda op: op.outputs), _by_one),
        Edit("make operands 0", _operands, partial(_fix_operand, 0)),
    ),
    (
        # A compiler can fail on code that nothing uses.
        Edit("drop statements alone", _where(_is_droppable), _bypass, sweeps=False),
        Edit("drop parameters", _unused_parameters, _drop_parameter),
        Edit("drop attributes", _attributes, _reset_attribute),
        Edit("drop constants", lambda module, needed: list(module.constants), _drop_constant),
        Edit("drop locations", _written_locations, _drop_location),
    ),
)
"""Those that remove the most for each try come first."""
