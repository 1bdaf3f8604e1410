"""Which loops cannot wrap, and which accesses step evenly through memory as their loop goes."""

from cubec import types as t
from cubec.ir import ops
from cubec.ir.core import Op, Value, defining_op
from cubec.ir.functions import Kernel
from cubec.passes.analysis.aliases import synchronises
from cubec.passes.analysis.launch import Launch
from cubec.passes.analysis.ranges import Ranges
from cubec.passes.analysis.relations import extent
from cubec.passes.utils.linear import Linear

_SHORT = 1 << 29
_LARGEST = Linear((1 << 31) - 1)
_MOST_DEPTH = 4


class Overflow:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.long_loops = {op for op in kernel.body.all_ops() if isinstance(op, ops.Repetition)}
        """Those whose counter may come near an end of its type."""
        self.stepping: dict[Op, frozenset[Op]] = {}
        """Accesses to global memory, in bounds, with a subscript that is linear in a short loop's counter.

        Each has the sums, products and casts that lead there from the counter, none of which wraps.
        """
        if self.long_loops and kernel.index_bits == 32:
            self._ranges = Ranges(kernel, launch)
            self._ranges.walk(self._visit)

    def _visit(self, op: Op) -> None:
        if isinstance(op, ops.For) and self._is_short(op):
            self.long_loops.remove(op)
        elif _is_unchecked(op):
            assert isinstance(op, ops.Access)
            loop = next((each for each in op.ancestors() if isinstance(each, ops.Repetition)), None)
            if isinstance(loop, ops.For) and loop not in self.long_loops:
                # The facts here hold wherever the address is computed, since that is at the access.
                paths = [self._path(subscript, loop.counter, _MOST_DEPTH) for subscript in op.subscripts]
                if any(path is not None for path in paths):
                    self.stepping[op] = frozenset(step for path in paths for step in path or ())

    def _is_short(self, loop: ops.For) -> bool:
        ranges, inside = self._ranges, loop.body.all_ops()
        if not _is_word(loop.counter) or any(map(synchronises, inside)):
            return False
        if all(low >= 0 and high <= _SHORT for low, high in map(ranges.of, loop.args)):
            return True
        # Or every value of the counter is in bounds of something short.
        certain = [op for op in loop.body.statements() if isinstance(op, ops.Access) and _is_unchecked(op)]
        limits = [
            extent(op.memory, len(op.subscripts) - 1)
            for op in certain
            if _is_counter(op.subscripts[-1], loop)
        ]
        is_plain = loop.literal_step(32) == 1 and not ops.escaping_jumps(loop.body)
        return is_plain and any(ranges.relations.proves(Linear(_SHORT) - limit) for limit in limits)

    def _path(self, value: Value, counter: Value, depth: int) -> list[Op] | None:
        op, relations = defining_op(value), self._ranges.relations
        if value is counter:
            return []
        if not (depth and isinstance(op, ops.Add | ops.Mul | ops.Cast) and all(map(_is_word, op.args))):
            return None
        paths = [path for arg in op.args if (path := self._path(arg, counter, depth - 1)) is not None]
        if len(paths) != 1:
            return None
        if not isinstance(op, ops.Cast):
            a, b = map(relations.form, op.args)
            result = a + b if isinstance(op, ops.Add) else relations.times(a, b)
            if not (result and relations.ensures(a, b, _LARGEST - result)):
                return None
        return [*paths[0], op]


def _is_word(value: Value) -> bool:
    return value.ty in (t.INDEX, t.I32, t.U32)


def _is_unchecked(op: Op) -> bool:
    return (
        isinstance(op, ops.Access)
        and op.detail is ops.Guard.INBOUNDS
        and op.container.space is t.Space.GLOBAL
    )


def _is_counter(subscript: Value, loop: ops.For) -> bool:
    op = defining_op(subscript)
    return loop.counter is (op.args[0] if isinstance(op, ops.Cast) else subscript)
