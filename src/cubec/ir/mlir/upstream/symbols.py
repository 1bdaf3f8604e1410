"""The funcs and globals that a kernel can reach, and what it does to each memref."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Flag, auto
from functools import cached_property

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, Region, SSAValue

from cubec.ir.core import TypingError
from cubec.ir.mlir.upstream.attributes import Attributes, Malformed, name_of

_WRITERS = {
    *("memref.store", "vector.store", "vector.maskedstore", "vector.compressstore"),
    *("vector.scatter", "vector.transfer_write"),
}
_ATOMICS = {"memref.atomic_rmw", "memref.generic_atomic_rmw"}


class MemRefUse(Flag):
    READ = 0
    WRITTEN = auto()
    ATOMIC = auto()


def only_block(region: Region) -> Block:
    if len(region.blocks) > 1:
        raise TypingError(
            "this region has several blocks, and cubec's control flow is structured",
            "write it with scf.if, scf.for and scf.while, and do not run --convert-scf-to-cf",
        )
    if region.first_block is None:
        raise Malformed("a region is empty")
    return region.first_block


class SymbolTable:
    """Of the module that holds a kernel."""

    def __init__(self, module: Block) -> None:
        named = ((Attributes(op), op) for op in module.ops)
        self._ops: dict[str, Operation] = {
            found.text("sym_name"): op for found, op in named if "sym_name" in found
        }

    def find(self, user: Operation, attribute: str) -> Operation:
        name = Attributes(user).text(attribute)
        if name not in self._ops:
            raise TypingError(f"@{name} is not defined in the kernel's gpu.module", "move it there")
        return self._ops[name]

    def callee(self, call: Operation) -> Block | None:
        """None where the call is at fault, which its own translation reports."""
        try:
            return only_block(self.find(call, "callee").regions[0])
        except (TypingError, Malformed, IndexError):
            return None

    def reachable(self, function: Operation) -> Iterator[Operation]:
        pending, seen = [function], {function}
        while pending:
            for op in pending.pop().walk():
                yield op
                body = self.callee(op) if name_of(op) == "func.call" else None
                if body and (callee := body.parent_op()) and callee not in seen:
                    seen.add(callee)
                    pending.append(callee)

    def use_of(self, *memrefs: SSAValue) -> MemRefUse:
        """Follows views and calls, since a container's type must say all this before the first access."""
        found, pending, seen = MemRefUse.READ, list(memrefs), set(memrefs)
        while pending:
            for use in pending.pop().uses:
                op, name = use.operation, name_of(use.operation)
                if name in _ATOMICS:
                    found |= MemRefUse.WRITTEN | MemRefUse.ATOMIC
                elif name in _WRITERS or (name, use.index) == ("memref.copy", 1):
                    found |= MemRefUse.WRITTEN
                for alias in self._aliases(op, name, use.index):
                    if isinstance(alias.type, MemRefType) and alias not in seen:
                        seen.add(alias)
                        pending.append(alias)
        return found

    @cached_property
    def _calls(self) -> dict[Block | None, list[Operation]]:
        """By their callees' bodies."""
        calls = defaultdict(list)
        for op in (op for top in self._ops.values() for op in top.walk() if name_of(op) == "func.call"):
            calls[self.callee(op)].append(op)
        return calls

    def _aliases(self, op: Operation, name: str, position: int) -> tuple[SSAValue, ...]:
        parent, own = op.parent_op(), slice(position, position + 1)
        if name == "func.call":
            return body.args[own] if (body := self.callee(op)) else ()
        if name == "func.return":
            return tuple(alias for call in self._calls.get(op.parent, ()) for alias in call.results[own])
        if name in ("scf.yield", "memref.alloca_scope.return") and parent:
            return tuple(parent.results[own])
        return tuple(op.results[own] if name == "memref.distinct_objects" else op.results)
