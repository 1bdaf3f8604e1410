"""Execution masks: which units of a gang are active."""

from cubec.codegen.mlir.builder import TRUE, FunctionBuilder, StackSlot, broadcast_of, const, const_lanes
from cubec.codegen.mlir.model import F32, I1, I32, Ty, V

Mask = V | None
"""None says that every unit is active, and that the compiler knows it."""
_REGISTER_LANES = 8


class Masks:
    """Without mask registers, a mask is kept as whole 32-bit lanes of ones or zeros, as blends take it.

    LLVM would otherwise pack a vector of bits into bytes at the end of every block, and unpack it again.
    For the same reason, logic on a gang's bools is done on such masks.
    """

    def __init__(self, builder: FunctionBuilder, width: int, has_mask_registers: bool) -> None:
        self.b = builder
        self.width = width
        self.ty = (I1 if has_mask_registers else I32).times(width)
        self.word = Ty("i", width)
        self.none = const(0, self.ty)
        self._behind: dict[V, V] = {}

    def value(self, mask: Mask) -> V:
        return const(-1, self.ty) if mask is None else mask

    def first(self, count: int) -> V:
        return const_lanes([-(unit < count) for unit in range(self.width)], self.ty.scalar)

    def are_wide(self, ty: Ty) -> bool:
        """Whether it is a bool for each unit, and a mask has another type."""
        return ty == I1.times(self.width) != self.ty

    def of(self, bools: V) -> V:
        b = self.b
        if not self.are_wide(bools.ty):
            return bools
        if isinstance(bools.constant, int):
            return const(-bools.constant, self.ty)
        if scalar := broadcast_of(bools):
            return b.tile(b.resize(scalar, I32, signed=True), self.width)
        return self._behind.get(bools) or opaque(b, b.resize(bools, I32, signed=True))

    def where(self, mask: Mask, condition: V) -> V:
        chosen = self.of(condition)
        return chosen if mask is None else self.b.arith("andi", mask, chosen)

    def without(self, mask: Mask, others: V) -> V:
        """`others` lie within `mask`. LLVM is slow to simplify a long chain of and-nots, but not of xors."""
        return self.b.arith("xori", self.value(mask), others)

    def bools(self, mask: V) -> V:
        if mask.ty.bits == 1:
            return mask
        bools = self.b.compare("slt", mask, 0)
        self._behind[bools] = mask
        return bools

    def bits(self, mask: Mask) -> V:
        """One bit for each unit, in a scalar. It also takes a vector of bools."""
        return const(-1, self.word) if mask is None else self.b.bitcast(self.bools(mask), self.word)

    def any(self, mask: V) -> V:
        # Joining the registers of a wide mask costs less than packing their sign bits.
        while mask.ty.bits > 1 and mask.ty.lanes > _REGISTER_LANES:
            half = mask.ty.lanes // 2
            mask = self.b.arith(
                "ori", self.b.shuffle(mask, range(half)), self.b.shuffle(mask, range(half, 2 * half))
            )
        return self.b.compare("ne", self.b.bitcast(self.bools(mask), Ty("i", mask.ty.lanes)), 0)

    def all(self, mask: Mask) -> V:
        return TRUE if mask is None else self.b.compare("eq", self.bits(mask), -1)

    def blend(self, mask: Mask, active: V, inactive: V) -> V:
        if mask is None:
            return active
        if self.are_wide(active.ty):
            return self.bools(self.blend(mask, self.of(active), self.of(inactive)))
        return self.b.select(self.b.repeat(self.bools(mask), active.ty.lanes // self.width), active, inactive)


class MaskSlot(StackSlot):
    """A bool for each unit, kept as a mask."""

    def __init__(self, masks: Masks, hint: str | None) -> None:
        super().__init__(masks.b, masks.ty, hint)
        self._masks, self.ty = masks, I1.times(masks.width)

    def get(self) -> V:
        return self._masks.bools(self._builder.load(self.address, self._masks.ty, 1))

    def set(self, value: V) -> None:
        self._builder.store(self._masks.of(value), self.address, 1)


def opaque(b: FunctionBuilder, vector: V) -> V:
    """The same 32-bit lanes, at no cost, but LLVM no longer sees how they were made."""
    floats = b.bitcast(vector, vector.ty.of(F32))
    return b.bitcast(b.intrinsic("arithmetic.fence", floats.ty, floats), vector.ty)
