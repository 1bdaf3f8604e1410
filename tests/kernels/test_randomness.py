"""The random numbers."""

import math

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang import MutBuffer, cube_pos, philox, u32, unroll
from tests.kernels.devices import CUDA_PROFILES, assemble, assert_close, bf16, on

# Those of the authors' Random123: a counter, a key, and what they give.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
SEED = 0x299F31D0_A4093822


@cubec.kernel(cube_dim=1)
def answer(rows: MutBuffer[u32]):
    row = rows[cube_pos() * 10 :]
    words = philox([row[place] for place in range(4)], [row[4], row[5]])
    for step in unroll(range(4)):
        row[6 + step] = words[step]


def sequence(first, count):
    """The words of SEED from that one on."""
    words = []
    for block in range(first // 4, (first + count) // 4 + 1):
        (b, a), c, d, (k1, k0) = divmod(block, 2**32), 0, 0, divmod(SEED, 2**32)
        for _ in range(10):
            (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
            a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
            k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
        words += [a, b, c, d]
    return np.array(words[first % 4 :][:count], np.uint32)


def draw(device, function, shape, dtype, **keywords):
    return device.call(function, shape, like=np.empty(shape, dtype), seed=SEED, dtype=dtype, **keywords)


@on("cpu", "cuda")
def test_known_answers(device):
    wanted = np.array([[int(word, 16) for word in row.split()] for row in KNOWN_ANSWERS], np.uint32)
    rows = device.put(wanted * (np.arange(10) < 6).astype(np.uint32))
    answer.launch(3, rows)
    np.testing.assert_array_equal(rows.numpy(), wanted)


def test_bits_at_any_offset(device):
    for count, offset in [(2051, 0), (1025, 2**34 - 7), (1, 2), (0, 3)]:
        got = draw(device, kernels.random_bits, count, np.uint32, offset=offset)
        np.testing.assert_array_equal(got, sequence(offset, count))


@on("interp:sm_90", "cuda")
def test_uniform_floats_are_the_top_bits(device):
    wide = sequence(6, 1400).view(np.uint64)
    np.testing.assert_array_equal(draw(device, kernels.random_bits, 700, np.uint64, offset=3), wide)
    got = draw(device, kernels.random_uniform, 700, np.float64, offset=3)
    np.testing.assert_array_equal(got, (wide >> 11) / 2**53)
    for dtype, bits in [(np.float32, 24), (np.float16, 11), (bf16, 8)]:
        got = draw(device, kernels.random_uniform, (3, 401), dtype).astype(np.float64)
        np.testing.assert_array_equal(got.reshape(-1), (sequence(0, 1203) >> 32 - bits) / 2**bits)


def test_normal_floats_have_the_same_bits_everywhere(device):
    got = draw(device, kernels.random_normal, 1500, np.float32)
    far, around = sequence(0, 1500).reshape(-1, 2).T
    chance = ((far.astype(np.float32) + np.float32(0.5)) / 2**32).astype(np.float64)
    radius, angle = np.sqrt(-2 * np.log(chance)), ((around >> 8) / 2**24 - 0.5) * math.tau
    assert_close(got, np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(-1), 4, scale=4)
    assert got.tobytes() == kernels.random_normal(1500, seed=SEED, out=np.empty_like(got)).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_floats_are_normal(dtype):
    count = 400_000
    x = kernels.random_normal(count, seed=1, dtype=dtype, client=cubec.client("cpu")).numpy()
    for edge in (-3, -1, 0, 0.5, 2):
        share = math.erfc(-edge / math.sqrt(2)) / 2
        assert abs((x < edge).mean() - share) < 4 * math.sqrt(share * (1 - share) / count)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 4 / math.sqrt(count)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"seed": -1}, "'seed' must be"),
        ({"offset": 1.0}, "'offset' must be"),
        ({"shape": (2, -1)}, "'shape' must be"),
        ({"shape": 2.0}, "'shape' must be"),
        ({"dtype": np.int32}, "'dtype' has the dtype int32"),
        ({"out": np.empty(4, np.float32)}, r"'out' must be float32\[3\]"),
    ],
)
def test_misuse(keywords, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.random_uniform(**{"shape": 3, "seed": 0} | keywords)


@pytest.mark.parametrize("arch", CUDA_PROFILES)
def test_ptxas_takes_it(arch):
    assemble(arch, kernels.random_uniform, 1 << 33 if arch == "sm_90" else 1000, seed=0)
