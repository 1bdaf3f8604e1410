"""What the loops need to know of a CPU."""

from typing import NamedTuple

from cubec.target.cpu import cpu_target
from cubec.target.device import DeviceProperties
from cubec.target.registry import CPU, target_of


class VectorUnit(NamedTuple):
    lanes: int
    """Of 32 bits each, in one register."""
    registers: int = 16
    has_fma: bool = True

    @property
    def lane_bits(self) -> int:
        return self.lanes.bit_length() - 1

    def block(self, element_bits: int, columns: int) -> tuple[int, int]:
        """The rows and the vectors of a product whose sums fill three quarters of the registers."""
        each = element_bits // 32
        vectors = max(min(columns // self.lanes, self.registers // 8 // each), 1)
        return min(self.registers * 3 // 4 // (vectors * each), 8), vectors


def vector_unit(device: DeviceProperties) -> VectorUnit:
    if target_of(device.arch) is not CPU:
        return VectorUnit(4)
    cpu = cpu_target(device.arch)
    is_arm = "neon" in cpu.features
    registers = 32 if is_arm or cpu.vector_bits == 512 else 16
    return VectorUnit(cpu.vector_bits // 32, registers, is_arm or "fma" in cpu.features)
