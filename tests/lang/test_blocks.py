"""Random numbers and activations in a kernel of one's own."""

import math

import numpy as np
import pytest

import cubec
from cubec import kernels
from tests.lang.running import SENTINEL, any_client, define

SEED = 0x123456789ABCDEF
KINDS = [("bits", "u32"), ("bits", "u64"), ("uniform", "f32"), ("uniform", "f64"), ("uniform", "f16")]
KINDS += [("normal", "f32"), ("normal", "f64")]


def rows(body, element, columns, device="interp", units=16):
    """The body fills `out[i, :]`."""
    source = f"""
@cubec.kernel(cube_dim={units // 2})
def k(out: MutTensor[{element}, 2], seed: u64):
    i = absolute_pos()
"""
    client = any_client(device)
    dtype = f"{element[0]}{int(element[1:]) // 8}"
    out = client.array(np.full((units, columns), SENTINEL).astype(dtype))
    define(source + "".join(f"    {line}\n" for line in body))["k"].launch(2, out, SEED, client=client)
    return out.numpy()


@pytest.mark.parametrize(("kind", "element"), KINDS)
def test_an_item_is_that_of_the_librarys_array_at_every_width(kind, element):
    widths = 1, 2, 3, 4, 8
    body = [f"values = [random_{kind}(seed, i, type=Vec[{element}, n]) for n in {widths}]"]
    body += ["for at, lane in enumerate([lane for value in values for lane in value]): out[i, at] = lane"]
    found = rows(body, element, sum(widths))
    whole = getattr(kernels, f"random_{kind}")(
        128, seed=SEED, dtype=found.dtype, client=cubec.client("interp")
    )
    assert (found == np.hstack([whole.numpy()[: 16 * n].reshape(16, n) for n in widths])).all()


@pytest.mark.parametrize("device", ["interp", "cpu", "standin", "cuda", "vulkan"])
def test_a_generator_reads_its_subsequence_through_loops_and_funcs(device):
    body = ["def draw(generator): return generator.uniform()", "rng = RandomState(seed, i)", "n = 0"]
    body += ["while n < i % 7:", "    rng.bits()", "    n += 1", "for at in range(6):"]
    body += ["    out[i, at], out[i, 6 + at] = draw(rng), random_uniform(seed, n + at, subsequence=i)"]
    found = rows(body, "f32", 12, device)
    assert (found[:, :6] == found[:, 6:]).all()
    assert np.unique(found).size == 16 * 6


def test_the_subsequence_is_the_upper_half_of_the_counter():
    words = "philox((5, 0, i, 1), (seed & 0xFFFFFFFF, seed >> 32))[2]"
    found = rows([f"out[i, 0], out[i, 1] = {words}, random_bits(seed, 22, subsequence=i + 2**32)"], "u32", 2)
    assert (found[:, 0] == found[:, 1]).all() and np.unique(found).size == 16


def test_draws_of_mixed_sizes_are_independent():
    body = ["rng = RandomState(seed, i)", "a, b, c = rng.normal(), rng.normal(Vec[f32, 3]), rng.normal(f64)"]
    body += ["d = (rng.uniform(Vec[f32, 2]) - 0.5) * math.sqrt(12)"]
    body += ["for at, value in enumerate([a, *b, c, *d]): out[i, at] = value"]
    found = rows(body, "f32", 7, "cpu", 2048)
    np.testing.assert_allclose(found.mean(0), 0, atol=0.09)
    np.testing.assert_allclose(np.cov(found.T), np.eye(7), atol=0.12)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("random_uniform(seed, i, type=i32)", "give one of bf16, f16, f32, f64"),
        ("random_bits(0.5, i)", "a float cannot"),
        ("philox(i, seed)", "four words"),
    ],
)
def test_bad_arguments_are_refused(call, cause):
    with pytest.raises(cubec.CompileError, match=cause):
        rows([call], "f32", 1)


ACTIVATIONS = {
    "relu": lambda x: max(x, 0),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


@pytest.mark.parametrize(("element", "tolerance"), [("f16", 1e-3), ("f32", 3e-7), ("f64", 1e-15)])
def test_activations_keep_their_type(element, tolerance):
    body = [f"x = {element}(i * 0.5 - 4)", f"for at, function in enumerate([{', '.join(ACTIVATIONS)}]):"]
    body += ["    out[i, at] = function(x)", "    assert function(x).type == x.type"]
    expected = [[function(i / 2 - 4) for function in ACTIVATIONS.values()] for i in range(16)]
    np.testing.assert_allclose(rows(body, element, 5), expected, rtol=tolerance, atol=tolerance)
