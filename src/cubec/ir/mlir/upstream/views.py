"""A memref as a way from its indices to an item of a container."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cubec import types as t
from cubec.ir import limits
from cubec.ir.core import Subscripted, TypingError, Value
from cubec.ir.mlir.upstream.attributes import Malformed
from cubec.ir.mlir.upstream.scalars import ScalarBuilder, index

Indices = Sequence[Value]


@dataclass(frozen=True)
class MemRefView:
    memory: Value
    extents: Indices
    """The container's own."""
    sizes: Indices
    locate: Callable[[Indices], Indices] = lambda indices: indices
    """From indices to the container's subscripts. It builds its ops wherever it is called."""
    is_row_major: bool = True
    """Whether MLIR's offsets into the container count its items in row-major order."""
    depth: int = 0
    """How many views lie between it and the container."""

    @property
    def container(self) -> t.Container:
        assert isinstance(self.memory.ty, t.Container)
        return self.memory.ty

    @property
    def is_atomic(self) -> bool:
        return isinstance(self.container.item, t.Atomic)

    def seen_as(self, sizes: Indices, to_parent: Callable[[Indices], Indices]) -> MemRefView:
        if self.depth >= limits.MAX_NESTING:
            message = f"views of views are nested more than {limits.MAX_NESTING} deep"
            raise TypingError(message, "take this view of the original memref")
        return replace(
            self, sizes=sizes, locate=lambda indices: self.locate(to_parent(indices)), depth=self.depth + 1
        )

    def _located(self, b: ScalarBuilder, indices: Indices) -> Indices:
        b.count_lanes(self.depth * max(len(indices), len(self.extents)))
        return self.locate(indices)

    def item(self, b: ScalarBuilder, indices: Indices) -> Subscripted:
        if len(indices) != len(self.sizes):
            raise Malformed(f"the memref has rank {len(self.sizes)}, but there are {len(indices)} indices")
        return self.memory[tuple(map(b.subscript, self._located(b, indices)))]

    def read(self, b: ScalarBuilder, indices: Indices) -> Value:
        return (b.atomic_load if self.is_atomic else b.load)(self.item(b, indices))

    def write(self, b: ScalarBuilder, indices: Indices, value: Value) -> None:
        if not self.container.mutable:
            raise TypingError("this memref is a constant", "copy it to a memref.alloca")
        (b.atomic_store if self.is_atomic else b.store)(self.item(b, indices), value)

    def offset_of(self, b: ScalarBuilder, indices: Indices) -> Value:
        self._expect_row_major()
        return b.linearize(self._located(b, indices), self.extents)

    def with_layout(self, b: ScalarBuilder, offset: Value, sizes: Indices, strides: Indices) -> MemRefView:
        """The offset counts from the start of the container."""
        self._expect_row_major()

        def locate(indices: Indices) -> Indices:
            flat = offset
            for position, stride in zip(indices, strides, strict=True):
                flat = b.plus(flat, b.times(position, stride))
            return b.delinearize(flat, self.extents)

        return replace(self, sizes=sizes, locate=locate, depth=1)

    def _expect_row_major(self) -> None:
        if not self.is_row_major:
            raise TypingError(
                "this needs the address of a strided argument, and a tensor has only its elements",
                "use memref.subview, or give the argument the default layout",
            )


def row_major(b: ScalarBuilder, memory: Value, sizes: Sequence[int]) -> MemRefView:
    """A flat container, seen with a static shape."""
    shape = [index(size) for size in sizes]
    return MemRefView(memory, [b.product(shape)], shape, lambda indices: [b.linearize(indices, shape)])
