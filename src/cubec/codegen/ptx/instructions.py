"""What the lowerings of NVIDIA's own ops share: the PTX version that they need, and their operands."""

import re
from collections.abc import Sequence

from cubec import types as t
from cubec.codegen.mlir.lowering import Lowering
from cubec.codegen.mlir.model import I32, Ty, V
from cubec.codegen.ptx.inline import assemble
from cubec.ir import ops
from cubec.ir.core import Value

_FIRST_VERSION = {75: 63, 80: 70, 86: 71, 87: 74, 88: 90, 89: 78, 90: 78}
_FIRST_VERSION |= {100: 86, 103: 88, 107: 94, 110: 90, 120: 87, 121: 88}
_NEWER_THAN_LLVM = {107: (100, 90)}
"""A generation of the same family that LLVM knows, and the last PTX version that it does."""


class Isa:
    """The least that a module asks of the driver. It starts at the architecture's first version."""

    def __init__(self, arch: str) -> None:
        self.target = arch
        self.generation = int(arch.removeprefix("sm_"))
        self.version = _FIRST_VERSION[self.generation]

    def need(self, version: int, this_chip_alone: bool = False) -> None:
        self.version = max(self.version, version)
        if this_chip_alone:
            self.target = f"sm_{self.generation}a"

    def for_llvm(self) -> tuple[str, str]:
        """The processor and the features."""
        known, version = _NEWER_THAN_LLVM.get(self.generation, (self.generation, self.version))
        return self.target.replace(str(self.generation), str(known)), f"+ptx{version}"

    def declared_in(self, ptx: str) -> str:
        """LLVM's PTX, with the version and the target that it may have no name for."""
        directives = f".version {self.version / 10:.1f}\n.target {self.target}"
        return re.sub(r"^\.version .*\n\.target \w+", directives, ptx, count=1, flags=re.MULTILINE)


class Instructions:
    def __init__(self, lowering: Lowering, isa: Isa) -> None:
        self.lowering = lowering
        self.b = lowering.b
        self.isa = isa

    def write(
        self,
        version: int,
        text: str,
        operands: Sequence[V] = (),
        gives: Sequence[Ty] = (),
        tied: Sequence[V] = (),
    ) -> list[V]:
        self.isa.need(version)
        return assemble(self.b, text, operands, gives, tied)

    def value(self, op: ops.IntrinsicOp, name: str) -> V:
        return self.lowering.operand(op.named(name)[0])

    def address(self, op: ops.IntrinsicOp, name: str) -> V:
        """Of a place in shared memory, in 32 bits."""
        memory, index = op.named(name)
        b, bound = self.b, self.lowering.memories[memory]
        distance = b.arith("muli", b.resize(self.lowering.operand(index), I32), bound.item_bytes)
        return b.arith("addi", b.op("llvm.ptrtoint", I32, bound.pointer), distance)

    def words(self, value: Value) -> list[V]:
        """The registers that hold a vector. They have 32 bits, unless it is of `f64`."""
        held = self.lowering.operand(value)
        is_whole = held.ty.bits == 32 or t.lane_of(value.ty) is t.F64
        whole = held if is_whole else self.b.bitcast(held, I32.times(held.ty.bytes // 4))
        return [self.b.shuffle(whole, [word]) for word in range(whole.ty.lanes)]

    def define(self, result: Value, words: Sequence[V]) -> None:
        self.lowering.define(
            result, self.b.bitcast(self.b.concatenate(words), self.lowering.type_of(result.ty))
        )
