"""Makes a var of each item of a local array whose subscripts are all literals, and reads tables likewise."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value
from cubec.ir.functions import Kernel
from cubec.ir.writer import Writer
from cubec.passes.context import Context
from cubec.passes.transforms.forward_vars import forward_vars


def split_arrays(kernel: Kernel, context: Context) -> None:
    has_split = False
    for op in kernel.body.all_ops():
        if not (isinstance(op, ops.Alloc) and isinstance(array := op.container, t.Array)):
            continue
        places = {user: _place(user, int(array.length)) for user in op.result.users()}
        if array.space is t.Space.CONSTANT and len(op.args) == array.length:
            for user, place in places.items():
                if place is not None:
                    user.replace_with(op.args[place])
        elif array.space is t.Space.LOCAL and t.is_value(array.item) and None not in places.values():
            writer, items = Writer.ahead_of(op, kernel.index_bits), dict[int | None, Value]()
            for place in sorted(set(places.values()), key=lambda each: each or 0):
                items[place] = writer.var(Literal(array.item, 0), name=op.result.name)
            for user, place in places.items():
                user.args = items[place], *user.args[2:]
                user.set_detail(ops.Guard.MODE)
            op.remove()
            has_split = True
    if has_split:
        forward_vars(kernel, context)


def _place(op: Op, length: int) -> int | None:
    index = op.args[1] if isinstance(op, ops.Load | ops.Store) else None
    return index.value if isinstance(index, Literal) and 0 <= index.value < length else None
