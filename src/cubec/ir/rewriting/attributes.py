"""What an op says besides its operands, and how an op that is built in another's place inherits that."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from cubec.ir import ops
from cubec.ir.core import Literal, Op, Value, defining_op
from cubec.ir.ops.generic import Lanewise
from cubec.ir.type_names import Type

FLAGS = ("padded", "inbounds", "approx")
_ACCESSES = (ops.Access, ops.MatrixAccess)
_OPTIONAL = (*_ACCESSES, Lanewise, ops.Assert)
"""The ops whose detail a Builder's call may leave out: a flag, or a message."""


def attributes_of(op: Op) -> dict[str, Any]:
    if isinstance(op, ops.For):
        return {"type": Type(str(op.counter.ty)), "unroll": bool(op.detail)}
    if isinstance(op, ops.Control):
        return {}
    flag = op.to_arguments()[1]
    found: dict[str, Any] = {"type": Type(str(op.result.ty))} if op.outputs else {}
    return found | ({str(flag): True} if flag else {})


class Inheritance:
    """A new op inherits from one of its opcode that is replaced, if it was built at that op, gives its
    result, or has its operands.
    """

    def __init__(self) -> None:
        self._undecided: dict[Op, Op] = {}
        """The new ops that may still inherit, each with the op that it was built at."""
        self._built: defaultdict[Hashable, list[Op]] = defaultdict(list)
        """By the op that they were built at, and by their `_identity`."""
        self._replaced: dict[Hashable, tuple[Op, Hashable]] = {}
        """Each op that is gone and its identity, by the same two keys."""

    def built(self, op: Op, at: Op) -> None:
        """For an op whose call has named no flag."""
        if isinstance(op, _OPTIONAL) and not op.detail:
            self._undecided[op] = at
            for key in (_identity(op), (type(op), at)):
                self._built[key].append(op)
                if key in self._replaced:
                    self._inherit(op, *self._replaced[key])

    def replaced(self, op: Op, values: Sequence[Value]) -> None:
        if isinstance(op, _OPTIONAL) and op.detail:
            identity = _identity(op)
            heirs: list[Op] = [new for new in map(defining_op, values) if new and type(new) is type(op)]
            for key in (identity, (type(op), op)):
                heirs += self._built.pop(key, ())
                self._replaced[key] = op, identity
            for heir in heirs:
                self._inherit(heir, op, identity)
        for inner in op.all_ops()[1:]:
            # Which new op stands for which is unknown here, and only `padded` is safe on any of them.
            if isinstance(inner, _ACCESSES) and inner.detail is ops.Guard.PADDED:
                for heir in self._built.get((type(inner), op), ()):
                    if heir.args and isinstance(heir, _ACCESSES) and heir.memory is inner.memory:
                        self._inherit(heir, inner, None)

    def _inherit(self, heir: Op, old: Op, identity: Hashable) -> None:
        at = self._undecided.get(heir)
        # `inbounds` is a promise about one item at one place. It says nothing of any other.
        if at and (old.detail is not ops.Guard.INBOUNDS or (at is old and _identity(heir) == identity)):
            del self._undecided[heir]
            heir.set_detail(old.detail)


def _identity(op: Op) -> Hashable:
    """The opcode and the operands. For an access, only those that say where it is."""
    args = (op.memory, *op.subscripts) if isinstance(op, ops.Access) and op.args else op.args
    return type(op), *((arg.ty, arg.value) if isinstance(arg, Literal) else arg for arg in args)
