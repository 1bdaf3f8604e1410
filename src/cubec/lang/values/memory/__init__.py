"""Arrays in a kernel: parameters, allocations, views of those, and the atomics on them."""

from cubec.lang.values.memory.allocation import barriers, constant, local, shared
from cubec.lang.values.memory.base import Memory, MemoryPlace, atomic
from cubec.lang.values.memory.computed import ComputedMemory, check_late_reads
from cubec.lang.values.memory.containers import PlainMemory
from cubec.lang.values.memory.records import array_of
from cubec.lang.values.memory.subscripts import FromEnd

__all__ = [
    "ComputedMemory",
    "FromEnd",
    "Memory",
    "MemoryPlace",
    "PlainMemory",
    "array_of",
    "atomic",
    "barriers",
    "check_late_reads",
    "constant",
    "local",
    "shared",
]
