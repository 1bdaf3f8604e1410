"""Subscripts that are affine in most gangs, with the numbers for which they are not."""

import itertools

import numpy as np
import pytest

import cubec
from cubec.lang import MutTensor, Tensor, absolute_pos_x, absolute_pos_y, f32
from tests.codegen.cpu.test_gangs import agree, kernel_text
from tests.sampling import sampled

FAMILIES = {
    "divisions": ["div %i, %b", "rem %i, %b", "floor_div %i, %b", "mod %i, %b", "mod %i, 96"],
    "clamps": ["min %i, %b", "max %b, %i", "select %below, %i, %wrapped"],
    "bits": ["and %i, %b", "and %i, %mask", "xor %i, %b", "or %b, %i", "shr %i, 6", "and %i, 127"],
}
EDGES = {
    "index": [0, 5, 2**31 - 40, 2**32 - 40],
    "i32": [0, 5, -70, 2**31 - 40],
    "i64": [0, -70, 2**32 - 40, 2**63 - 40],
}


@sampled(one_in=3, per=["family"])
@pytest.mark.parametrize("ty", EDGES)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_use_agrees_with_the_interpreter(family, ty):
    lines = [
        f"%lane: {ty} = cast %me; %i = add %a, %lane; %mask = sub %b, 1; %wrapped = sub %i, %b",
        "%below = lt %i, %b; %hash: var<u32> = alloc 0",
    ]
    for n, expression in enumerate(FAMILIES[family]):
        lines.append(
            f"""%e{n} = {expression}; %moved{n} = add %e{n}, %c; %at{n} = to_index %moved{n}
            %v{n} = load %x[%at{n}]; %raw{n}: u32 = cast %e{n}; %old{n} = load %hash; %m{n} = mul %old{n}, 31
            %s{n} = add %m{n}, %v{n}; %new{n} = xor %s{n}, %raw{n}; store %hash, %new{n}
            %low{n} = lt %e{n}, 40
            if %low{n} {{ %w{n} = load %x[%at{n}]; %more{n} = add %new{n}, %w{n}; store %hash, %more{n} }}"""
        )
    lines.append("%result = load %hash; store %out[%me], %result")
    others = [0, 1, 3, 64, 100, 128, EDGES[ty][2], EDGES[ty][3]]
    agree(kernel_text("\n".join(lines), ty), itertools.product(EDGES[ty], others, [0, 950]))


@cubec.kernel(cube_dim=(32, 2))
def stencil(a: Tensor[f32, 2], out: MutTensor[f32, 2]):
    x, y = absolute_pos_x(), absolute_pos_y()
    rows, cols = out.shape
    if y < rows and 0 < x < cols - 1:
        out[y, x] = a[y, x - 1] + 2 * a[y, x + 1] + 4 * a[(y - 1) % rows, x] + 8 * a.padded[y + 1, x + 2]


LAYOUTS = {
    "contiguous": lambda a: a,
    "transposed": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
}


@pytest.mark.parametrize("cols", [2, 33, 64, 101])
@pytest.mark.parametrize("destination", LAYOUTS)
@pytest.mark.parametrize("source", LAYOUTS)
def test_the_edges_of_a_stencil(source, destination, cols):
    a = np.random.default_rng(cols).integers(0, 99, (5, cols)).astype(np.float32)
    expected, out = np.full_like(a, -1), LAYOUTS[destination](np.full_like(a, -1))
    below = np.pad(a, ((0, 1), (0, 1)))[1:, 3:]
    expected[:, 1:-1] = a[:, :-2] + 2 * a[:, 2:] + 4 * np.roll(a, 1, 0)[:, 1:-1] + 8 * below
    stencil.launch((4, 3), LAYOUTS[source](a), out, client=cubec.client("cpu"))
    assert out.tolist() == expected.tolist()
