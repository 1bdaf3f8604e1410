import numpy as np
import pytest

import cubec
from cubec import types as t
from cubec.lang import (
    Buffer,
    MutBuffer,
    MutTensor,
    Tensor,
    Vec,
    cube_pos,
    f16,
    f32,
    ldmatrix,
    mma,
    mma_position,
    shared,
    sync_cube,
    unit_pos,
    unroll,
)
from cubec.runtime.dtypes import dtype_of
from cubec.target.mma import CUDA_TARGET
from tests.sampling import sampled
from tests.tensor_cores.checkers import PROFILES, Out, noise, numbers, since
from tests.tensor_cores.layouts import exact_product, share_of_a, share_of_acc, share_of_b

FEATURES = {arch: cubec.properties(arch).features for arch in PROFILES}
PRODUCTS = sorted({product for features in FEATURES.values() for product in features.mma}, key=str)
PLANES = 4

MMA = """
kernel @k(%as: buffer<{a}>, %bs: buffer<{b}>, %cs: buffer<{c}>, %out: mut buffer<{c}>{scales}) cube_dim(64) {{
  %i = absolute_pos
  %a = load %as[%i]
  %b = load %bs[%i]
  %c = load %cs[%i]
  {product}
  store %out[%i], %d
}}
"""


def vector(lane, lanes):
    return f"vec<{lane}, {lanes}>" if lanes > 1 else str(lane)


@pytest.mark.parametrize("product", PRODUCTS, ids=str)
def test_every_product(checker, product):
    a_type, b_type, cd_type, m, n, k = product[:6]
    a, b = numbers((PLANES, m, k), a_type, 1), numbers((PLANES, k, n), b_type, 2)
    c, run = numbers((PLANES, m, n), cd_type, 3), max(4 // a.itemsize, 1)
    types = {"a": vector(a_type, k // 2), "b": vector(b_type, k // 4), "c": vector(cd_type, 4)}
    checker.check(
        [arch for arch in PROFILES if product in FEATURES[arch].mma],
        MMA.format(**types, scales="", product="%d = mma %a, %b, %c"),
        2,
        *(share_of_a(a, run), share_of_b(b, run), share_of_acc(c)),
        Out(share_of_acc((exact_product(a, b) + c).astype(c.dtype))),
    )


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_the_target_gives_each_element_its_position(bits):
    run, lanes = 32 // bits, np.arange(32)
    shares = {
        "a": ((16, 8 * run), lambda a: share_of_a(a, run)),
        "b": ((8 * run, 8), lambda b: share_of_b(b, run)),
        "acc": ((16, 64), share_of_acc),
    }
    for use, (shape, share) in shares.items():
        rows, columns = map(share, np.indices(shape))
        for index in range(rows.shape[1]):
            row, column = CUDA_TARGET.mma.position(use, lanes, index, bits)
            assert (row == rows[:, index]).all() and (column == columns[:, index]).all()


@cubec.kernel(cube_dim=32)
def by_position(a: Tensor[f16, 3], b: Tensor[f16, 3], out: MutTensor[f32, 3]):
    cube = cube_pos()
    left = Vec[f16, 8](*[a[cube, *mma_position("a", i, f16)] for i in range(8)])
    right = Vec[f16, 4](*[b[cube, *mma_position("b", i, f16)] for i in range(4)])
    sums = mma(left, right, Vec[f32, 4](0))
    for i in unroll(range(4)):
        out[cube, *mma_position("acc", i, f32)] = sums[i]


def test_a_kernel_finds_its_elements_by_mma_position(checker):
    a, b = numbers((2, 16, 16), "f16", 1), numbers((2, 16, 8), "f16", 2)
    checker.check(since("sm_80"), by_position, 2, a, b, Out(exact_product(a, b).astype(np.float32)))


def _paired(nibbles):
    bits = np.ascontiguousarray(nibbles).view(np.uint8)
    return bits[..., ::2] | bits[..., 1::2] << 4


@sampled(one_in=3, per=["checker"])
@pytest.mark.parametrize("product", sorted(FEATURES["sm_120"].scaled_mma, key=str), ids=str)
def test_scaled_products(checker, product):
    a_type, b_type, _, m, n, k, scales_type, blocks = product
    packed = isinstance(a_type, t.Packed)
    a, b = numbers((PLANES, m, k), t.element_of(a_type), 1), numbers((PLANES, k, n), t.element_of(b_type), 2)
    c = numbers((PLANES, m, n), "f32", 3)
    a_scales, b_scales = 2.0 ** np.random.default_rng(4).integers(-2, 3, (2, PLANES, 32, blocks))
    of_rows, of_columns = np.hstack([a_scales[:, 0::4], a_scales[:, 1::4]]), b_scales[:, 0::4]
    scaled_a = a.astype(float) * of_rows.repeat(k // blocks, 2)
    scaled_b = b.astype(float) * of_columns.repeat(k // blocks, 2).swapaxes(1, 2)
    shares = [share_of_a(a, k // 8), share_of_b(b, k // 8)]
    scale = vector(scales_type, blocks)
    text = MMA.format(
        a=vector(a_type, 16),
        b=vector(b_type, 8),
        c="vec<f32, 4>",
        scales=f", %ss: buffer<{scale}>, %ts: buffer<{scale}>",
        product="%s = load %ss[%i]; %t = load %ts[%i]; %d = mma_scaled %a, %b, %c, %s, %t",
    )
    checker.check(
        ["sm_120"],
        text,
        2,
        *(map(_paired, shares) if packed else shares),
        share_of_acc(c),
        Out(share_of_acc((scaled_a @ scaled_b + c).astype(np.float32))),
        *(scales.astype(dtype_of(str(scales_type))) for scales in (a_scales, b_scales)),
    )


BLOCKS = """
kernel @k(%from: buffer<{source}>, %rows: buffer<index>, %to: mut buffer<{target}>) cube_dim(64) {{
  %i = absolute_pos
  %unit = unit_pos
  %first = mul %i, {row}
  %mine = mul %unit, {row}
  %start = load %rows[%i]
  %tile: shared<{element}, {items}> = alloc
  {body}
}}
"""
EACH_ITEM = "for %k in range({row}) {{ %there = add %first, %k; %here = add %mine, %k; {move} }}"
MOVES = [
    *((element, blocks, "") for element in ("f16", "u8", "f32") for blocks in (1, 2, 4)),
    *(("bf16", blocks, "_transposed") for blocks in (1, 2, 4)),
    ("e4m3", 4, ""),
    ("tf32", 2, ""),
    ("i32", 4, ""),
]


def _blocks(element, blocks, transposed):
    """Four planes' rows, the row that each lane names, and what each lane then holds."""
    memory = noise((PLANES, 32, 128 // t.size_of(t.parse_type(element), 32) // 8), element)
    named = np.array([np.random.default_rng(plane).permutation(32) for plane in range(PLANES)])
    halves = np.take_along_axis(memory.view(np.uint16), named[..., None], 1).reshape(PLANES, 4, 8, 8)
    halves = (halves.swapaxes(2, 3) if transposed else halves)[:, :blocks].reshape(PLANES, blocks, 32, 2)
    held = np.ascontiguousarray(halves.swapaxes(1, 2)).view(memory.dtype).reshape(PLANES, 32, -1)
    starts = (named + 32 * (np.arange(PLANES) % 2)[:, None]) * memory.shape[2]
    return memory, named, starts.astype(np.uint32), held


@sampled(one_in=3, per=["checker"])
@pytest.mark.parametrize(("element", "blocks", "transposed"), MOVES)
def test_ldmatrix(checker, element, blocks, transposed):
    memory, _, starts, held = _blocks(element, blocks, transposed)
    row, share = memory.shape[2], vector(element, held.shape[2])
    body = EACH_ITEM.format(row=row, move="%v = load %from[%there]; store %tile[%here], %v")
    body += f"; sync_cube; %held: {share} = ldmatrix{transposed} %tile[%start]; store %to[%i], %held"
    text = BLOCKS.format(source=element, target=share, element=element, row=row, items=64 * row, body=body)
    checker.check(PROFILES, text, 2, memory, starts, Out(held))


@sampled(one_in=3, per=["checker"])
@pytest.mark.parametrize(("element", "blocks", "transposed"), MOVES)
def test_stmatrix(checker, element, blocks, transposed):
    memory, named, starts, held = _blocks(element, blocks, transposed)
    row, share = memory.shape[2], vector(element, held.shape[2])
    np.put_along_axis(memory.view(np.uint16), named[:, 8 * blocks :, None], 0, 1)
    body = EACH_ITEM.format(row=row, move="store %tile[%here], 0")
    body += f"; sync_cube; %held = load %from[%i]; stmatrix{transposed} %tile[%start], %held; sync_cube; "
    body += EACH_ITEM.format(row=row, move="%v = load %tile[%here]; store %to[%there], %v")
    text = BLOCKS.format(source=share, target=element, element=element, row=row, items=64 * row, body=body)
    checker.check(since("sm_90"), text, 2, held, starts, Out(memory))


@cubec.kernel(cube_dim=32)
def through_shared(both: Buffer[Vec[f16, 8]], out: MutBuffer[Vec[f32, 4]]):
    """Each cube has a 16 by 16 and then a 16 by 8 matrix, both by rows."""
    lane, staged = unit_pos(), shared(Vec[f16, 8], 48)
    for i in range(lane, 48, 32):
        staged[i] = both[48 * cube_pos() + i]
    sync_cube()
    a, b = staged[:32].view(f16), staged[32:].view(f16)
    left = ldmatrix(a.at[lane % 16 * 16 + lane // 16 * 8], 4)
    right = ldmatrix(b.at[lane % 16 * 8], 2, transposed=True)
    out[32 * cube_pos() + lane] = mma(left, right, Vec[f32, 4](0))


def test_ldmatrix_gives_what_mma_takes_from_views_of_slices(checker):
    a, b = numbers((2, 16, 16), "f16", 1), numbers((2, 16, 8), "f16", 2)
    both = np.hstack([a.reshape(2, -1), b.reshape(2, -1)])
    expected = share_of_acc(exact_product(a, b).astype(np.float32))
    checker.check(since("sm_80"), through_shared, 2, both, Out(expected))
