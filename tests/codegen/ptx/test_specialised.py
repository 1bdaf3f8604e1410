"""What a plain kernel's PTX gains from a look at its launch."""

import re

import pytest

import cubec
from cubec.artifact.conditions import Sample
from cubec.driver.variants import VariantCompiler
from cubec.lang import Buffer, MutBuffer, Tensor, absolute_pos, cube_count, cube_dim, f32, i32
from cubec.options import CompileOptions

A, X, Y = 1 << 20, 2 << 20, 3 << 20


@cubec.kernel(cube_dim=64)
def rows(a: Tensor[f32, 2], x: Buffer[f32], y: MutBuffer[f32]):
    i = absolute_pos()
    while i < a.shape[0]:
        for j in range(a.shape[1]):
            y[i] += a[i, j] * x[j]
        i += cube_count() * cube_dim()


@cubec.kernel(cube_dim=64)
def torus(x: Buffer[f32], y: MutBuffer[f32], h: i32, w: i32):
    i = absolute_pos()
    if i < h * w:
        row, column = i // w, i % w
        y[i] = x[(row - 1) % h * w + (column + 1) % w]


def ptx(kernel, *values):
    options = CompileOptions.choose("ptx", "sm_90", mode="validate")
    artifact, _ = VariantCompiler(kernel.module(options.properties), options).specialised(Sample(values))
    assert not artifact.manifest["kernels"][0]["sites"]
    return artifact.code


def innermost_loops(code):
    return re.findall(r"^(\$L__\w+):\n((?:\t.*\n)*?)\t@%p\d+ bra \t\1;", code, re.MULTILINE)


@pytest.mark.parametrize(("y", "is_apart"), [(Y, True), (X + 4, False)])
def test_a_sum_stays_in_a_register_unless_the_arrays_overlap(y, is_apart):
    loops = innermost_loops(ptx(rows, 2, 1, 1, A, 100, 96, 96, 1, X, 96, y, 100))
    assert loops
    for _, body in loops:
        assert ("st.global" not in body) == is_apart
    assert any("nounroll" not in body for _, body in loops)


@pytest.mark.parametrize(("a", "stride", "is_aligned"), [(A, 96, True), (A + 4, 96, False), (A, 97, False)])
def test_aligned_rows_are_read_as_vectors(a, stride, is_aligned):
    code = ptx(rows, 2, 1, 1, a, 100, 96, stride, 1, X + 4, 96, Y, 100)
    assert "ld.global.nc" in code and ("ld.global.nc.v" in code) == is_aligned


def test_periodic_subscripts_take_one_division_in_32_bits_on_one_axis():
    code = ptx(torus, 4, 1, 1, X, 200, Y, 200, 10, 20)
    assert re.findall(r"\b(?:div|rem)\.\w+", code) == ["div.u32"]
    assert "ctaid.y" not in code
