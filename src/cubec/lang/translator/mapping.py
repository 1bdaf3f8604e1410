"""Maps a func over the elements of tiles, if it branches on them. It becomes a func of the IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Value, defining_op
from cubec.ir.functions import Function
from cubec.ir.writer import Writer
from cubec.lang.session import Misuse, session
from cubec.lang.translator.funcs import Func
from cubec.lang.translator.mutations import guarding_objects
from cubec.lang.values.expr import Expr, broadcast, common_type, compute, convert, is_number, is_tile, literal
from cubec.lang.values.objects import leaves, split
from cubec.lang.values.promotion import common_shape
from cubec.passes.utils.cloning import clone_into


def branch_on_tile() -> NoReturn:
    current = session()
    frame = current.frames[-1]
    if any(map(is_tile, leaves(frame.arguments))) and not is_mapped(frame.func, frame.arguments):
        current.learn((frame.func.definition, "mapped"), True)
    raise Misuse(
        "a condition is one value, not a tile",
        "use tile.where(c, a, b) or c.any(); or pass the tile to a func, which is then mapped over it",
    )


def is_mapped(func: Func, args: Sequence[Any]) -> bool:
    return bool(session().lesson((func.definition, "mapped"))) and any(map(is_tile, leaves(tuple(args))))


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    found = split(value)
    return found[0].make([_changed(part, change) for part in found[1]]) if found else change(value)


def map_over_tiles(name: str, args: Any, call: Callable[[Any], Any]) -> Any:
    """The call is translated in place, for one element, and is then moved out."""
    current, builder = session(), session().builder
    shape = common_shape(each.ty for each in leaves(args) if is_tile(each))
    arguments: dict[Value, Value] = {}

    def one_element(value: Any) -> Any:
        if not is_tile(value):
            return value
        element = compute(
            "const", literal(False, t.BOOL) if value.ty.element is t.BOOL else convert(0, value.ty.element)
        )
        arguments[element.value] = broadcast(value, shape).value
        return element

    scalars = _changed(args, one_element)
    with guarding_objects(current.frames, (), ()), builder.if_(True):
        result = _changed(call(scalars), lambda x: convert(x, common_type(x)) if is_number(x) else x)
    holder = next(reversed(builder._open)).last
    assert isinstance(holder, ops.If)
    results = [each.value for each in leaves(result) if type(each) is Expr]
    inside = holder.then.all_ops()
    own = {
        *(each for op in inside for each in op.outputs),
        *(x for op in inside for b in op.blocks for x in b.params),
    }
    used = [*arguments, *(arg for op in inside for arg in op.args), *results]
    outer = [each for each in dict.fromkeys(used) if each not in own and not isinstance(each, Literal)]

    functions = builder._module.functions
    name = f"{name}.{len(functions)}"
    function = Function.declare(name, [each.ty for each in results], current.place)
    copies: dict[Value, Value] = {
        each: function.body.add_param(each.ty, f"p{at}") for at, each in enumerate(outer)
    }
    clone_into(function.body, holder.then, copies)
    for op in function.body.all_ops():
        if isinstance(op, ops.Return):  # It follows a `raise`, so what it gives does not matter.
            op.args = tuple(Literal(ty, 0) for ty in function.gives)
            op.set_detail(function.gives)
    writer = Writer(function.body, current.index_bits, current.place)
    writer.emit(ops.Return, [copies.get(each, each) for each in results], detail=function.gives)
    holder.remove()
    for placeholder in filter(None, map(defining_op, arguments)):
        placeholder.remove()
    functions[name] = function
    called = builder.call(name, *(arguments.get(each, each) for each in outer))
    tiles = iter(called if isinstance(called, tuple) else [called])
    return _changed(result, lambda each: Expr(next(tiles)) if type(each) is Expr else each)
