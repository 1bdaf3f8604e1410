"""The rows for each kind of device."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cubec.tools.bench.cases import (
    ArraySum,
    Attention,
    BenchmarkCase,
    Gelu,
    Histogram,
    LayerNorm,
    Matmul,
    Scan,
    Softmax,
    Transpose,
)

COPY = "copy"
"""The peer that copies the first operand on the device, and so shows the memory's bandwidth."""


class Section(NamedTuple):
    title: str
    peers: tuple[str, ...]
    """COPY, or modules of `cubec.tools.bench.peers`."""
    cases: Sequence[BenchmarkCase]
    averaged: bool = False


_CUDA = [
    Section(
        "Large matmul",
        ("torch", "triton"),
        [
            Matmul("bf16", (4096, 4096, 4096)),
            Matmul("bf16", (8192, 8192, 8192)),
            Matmul("f16", (4096, 4096, 4096)),
            Matmul("f16", (8192, 8192, 8192)),
        ],
    ),
    Section(
        "Other shapes",
        ("torch",),
        [
            Matmul("bf16", (1024, 1024, 1024)),
            Matmul("bf16", (2048, 2048, 2048)),
            Matmul("bf16", (3072, 3072, 3072)),
            Matmul("bf16", (1024, 8192, 8192)),
            Matmul("bf16", (16384, 1024, 4096)),
            Matmul("bf16", (8192, 8192, 1024)),
            Matmul("bf16", (1024, 1024, 16384)),
            Matmul("bf16", (3000, 3000, 3000)),
            Matmul("bf16", (5000, 3000, 2000)),
            Matmul("bf16", (4097, 4095, 4099)),
            Matmul("bf16", (4096, 4096, 4096), transposed_b=True),
            Matmul("bf16", (1024, 1024, 1024), batch=32),
        ],
        averaged=True,
    ),
    Section("Epilogue", ("torch",), [Matmul("bf16", (4096, 4096, 4096), transposed_b=True, bias_gelu=True)]),
    Section("Without tensor cores", ("torch",), [Matmul("f32", (4096, 4096, 4096))]),
    Section(
        "Attention",
        ("torch",),
        [
            Attention("bf16", (4, 16, 4096, 128)),
            Attention("bf16", (4, 16, 4096, 128), causal=True),
        ],
    ),
    Section(
        "Bound by memory",
        (COPY, "torch"),
        [
            ArraySum("f32", (1 << 27,)),
            Gelu("f32", (1 << 27,)),
            Softmax("f32", (32768, 4096)),
            LayerNorm("f32", (32768, 4096)),
            Transpose("f32", (16384, 8192)),
            Scan("f32", (1 << 27,)),
            Histogram("u8", (1 << 29,)),
        ],
    ),
]

_CPU = [
    Section("Bound by arithmetic", ("numpy", "torch"), [Matmul("f32", (2048, 2048, 2048))]),
    Section(
        "Bound by memory",
        ("numpy", "numba", "torch"),
        [
            ArraySum("f32", (1 << 24,)),
            Gelu("f32", (1 << 24,)),
            Softmax("f32", (4096, 4096)),
            LayerNorm("f32", (4096, 4096)),
            Transpose("f32", (4096, 4096)),
            Scan("f32", (1 << 24,)),
            Histogram("u8", (1 << 25,)),
        ],
    ),
]

_TABLES = {"cuda": _CUDA, "cpu": _CPU}
_ALONE = [section._replace(peers=()) for section in _CPU]
"""For a device of any other platform."""


def table_for(device: str, quick: bool = False, patterns: Sequence[str] = ()) -> list[Section]:
    """With patterns, only the rows whose name or section's title holds one."""
    sections = []
    for section in _TABLES.get(device.partition(":")[0], _ALONE):
        cases = [case.shrunk() if quick else case for case in section.cases]
        if patterns and not _holds(section.title, patterns):
            cases = [case for case in cases if _holds(case.name, patterns)]
        if cases:
            sections.append(section._replace(cases=cases))
    return sections


def _holds(text: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(text.lower(), f"*{pattern.lower()}*") for pattern in patterns)
