import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework.views import ArrayView, packed_strides
from cubec.kernels.operations.attention import planner
from tests.kernels.devices import (
    CUDA_PROFILES,
    Device,
    assert_close,
    bf16,
    by_cost,
    mostly_interpreted,
    on,
    phantom,
    ptxas_report,
    random,
    tiled_code,
)
from tests.sampling import skip_unless_drawn

f16, f32, f64 = map(np.dtype, (np.float16, np.float32, np.float64))


def exact_weights(q, k, causal=False, scale=None, mask=None, key_lengths=None, window=None):
    """With the log-sum-exp, and the scale."""
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = q @ k.swapaxes(-1, -2) * scale
    queries, keys = scores.shape[-2:]
    lengths = keys if key_lengths is None else key_lengths[..., None, None, None]
    ahead = np.arange(keys) - np.arange(queries)[:, None] - (lengths - queries) * (causal == "lower_right")
    seen = (np.arange(keys) < lengths) & ((ahead <= 0) | (not causal)) & (abs(ahead) < (window or np.inf))
    if mask is not None:
        scores, seen = (scores, seen & mask) if mask.dtype == bool else (scores + mask, seen)
    scores = np.where(seen, scores, -np.inf)
    peak = scores.max(axis=-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights / np.maximum(total, 1), (peak + np.log(total))[..., 0], scale


def widened(q, *others):
    """With a head of each for each of `q`'s. A NaN stands for what lies past a sequence's length."""
    q, *others = (np.nan_to_num(x.astype(f64), neginf=-np.inf) for x in (q, *others))
    return q, *(
        np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) if q.ndim > 2 and q.size else x for x in others
    )


def exact_attention(q, k, v, **options):
    q, k, v = widened(q, k, v)
    return exact_weights(q, k, **options)[0] @ v


def check(device, q, k, v, **options):
    exact = exact_attention(q, k, v, **options)
    got = device.call(kernels.attention, q, k, v, like=exact.astype(q.dtype), **options)
    # Tensor cores take weights that are rounded to 16 bits. In wider types the scores' own error leads.
    assert_close(got, exact, *((1, 2) if q.dtype.itemsize == 2 else (16, 2)))


def operands(dtype, heads, queries, keys, depth, value_depth=None, batches=1, shared_heads=None):
    lead = batches, shared_heads or heads
    q = random((batches, heads, queries, depth), dtype, 1)
    return q, random((*lead, keys, depth), dtype, 2), random((*lead, keys, value_depth or depth), dtype, 3)


@mostly_interpreted
@pytest.mark.parametrize("causal", [False, True])
def test_ragged_tiny_and_empty_shapes(device, causal):
    for queries, keys in [(131, 133), (0, 4)] if causal else [(3, 133), (1, 1)]:
        check(device, *operands(bf16, 1, queries, keys, 8), causal=causal)


@by_cost
@on("interp", "cpu", "cuda")
@pytest.mark.parametrize("dtype", [bf16, f16, f32, f64], ids=str)
@pytest.mark.parametrize("causal", [False, True])
def test_depths_lengths_and_shared_heads(device, dtype, causal):
    shapes = [
        (300, 517, 64, 64),
        (517, 300, 128, 128),
        (129, 257, 200, 136),
        (70, 90, 21, 3),
        (40, 50, 260, 8),
    ]
    for queries, keys, depth, value_depth in shapes:
        check(device, *operands(dtype, 4, queries, keys, depth, value_depth, 2, 2), causal=causal)


@on("cuda")
@pytest.mark.parametrize("causal", [False, True])
def test_more_tiles_than_cubes(device, causal):
    check(device, *operands(bf16, 40, 650, 650, 128, batches=2), causal=causal)


@by_cost
@on("interp", "cpu", "cuda")
def test_layouts_axes_and_scales(device):
    q, k, v = (random((2, 50, 3, 16), f16, seed).transpose(0, 2, 1, 3) for seed in range(3))
    for scale in (0.3, -0.3, 0.0, 5):
        check(device, q, k, v, scale=scale)
    check(device, q[0, 0], k[0, 0], v[0, 0, :, 1::2])
    check(device, q[None], k[None], v[None])
    check(device, q[..., :0], k[..., :0], v)


@by_cost
@on("interp", "cpu", "cuda")
def test_large_scores_do_not_overflow(device):
    q, k, v = operands(bf16, 2, 140, 300, 64)
    check(device, q * bf16.type(32), k, v, causal=True)


@mostly_interpreted
@pytest.mark.parametrize("scale", [None, 1.0, 1e5])
def test_scores_of_every_size(device, scale):
    """Each query has its own size, up to f32's greatest. Keys of several blocks tie for the peak."""
    sizes = 1.37 * 2.0 ** np.r_[0:40, 40:127:8, 126]
    q, k = np.zeros((2 * len(sizes), 8), bf16), np.zeros((140, 8), bf16)
    q[:, 0], k[:, 0] = np.r_[sizes, -sizes], np.resize([1.5, 1.75, 1.25], 140)
    k[70, 0] = 1.125
    check(device, q, k, random((140, 8), bf16), scale=scale)


@mostly_interpreted
def test_large_scores_that_are_close(device):
    """They are whole numbers up to 2**24, so are exact, and their peak grows from block to block."""
    q, k = np.zeros((8, 8), bf16), np.zeros((140, 8), bf16)
    q[:, 0], q[:, 1] = np.arange(8, 16) * 2.0**20, 1
    k[:, 0], k[:, 1] = 1, np.arange(140) // 30
    v = np.repeat(k[:, 1:2], 8, axis=1)
    check(device, q, k, v, scale=1.0)


@mostly_interpreted
@pytest.mark.parametrize(("dtype", "size"), [(bf16, 1e5), (f16, 1e4)], ids=str)
def test_large_random_scores_pick_one_value(device, dtype, size):
    q, k, v = operands(dtype, 1, 40, 140, 8)
    check(device, *((x.astype(f32) * size).astype(dtype) for x in (q, k)), v)


@by_cost
@on("cpu", "cuda")
def test_many_keys(device):
    check(device, *operands(f32, 1, 2100, 2500, 4), causal=True)
    q, v = np.zeros((1, 1), f32), np.full((1 << 20, 1), 0.1, f32)
    assert_close(device.call(kernels.attention, q, v, v, like=q), v[:1], ulps=256)


@by_cost
@on("interp", "cpu", "cuda")
@pytest.mark.parametrize("dtype", [bf16, f32], ids=str)
def test_first_keys_whose_scores_are_minus_infinity_have_no_weight(device, dtype):
    q, k, v = operands(dtype, 1, 3, 140, 8)
    q[..., 0], k[..., :130, 0] = 1, -np.inf
    check(device, q, k, v)


def with_holes(shape):
    mask = random(shape, bool, 5)
    mask[..., 0, :] = False
    return mask


LENGTHS = np.array([0, 150, 257], np.int32)
VISIBILITIES = {
    "all": lambda queries: {},
    "causal": lambda queries: {"causal": True},
    "cache": lambda queries: {"causal": "lower_right"},
    "lengths": lambda queries: {"key_lengths": LENGTHS},
    "caches": lambda queries: {
        "causal": "lower_right",
        "key_lengths": LENGTHS.astype(np.int64),
        "window": 140,
    },
    "window": lambda queries: {"window": 9},
    "bools": lambda queries: {"mask": with_holes((3, 1, queries, 300)), "causal": "lower_right"},
    "floats": lambda queries: {
        "mask": np.where(with_holes((4, queries, 1)), random(300), -np.inf),
        "scale": -0.2,
    },
}


def visible_case(name, dtype, queries, depths=(24, 40)):
    options, (q, k, v) = VISIBILITIES[name](queries), operands(dtype, 4, queries, 300, *depths, 3, 2)
    for batch, length in enumerate(options.get("key_lengths", ())):
        k[batch, :, length:] = v[batch, :, length:] = np.nan
    return (q, k, v), options


def on_device(device, function, *arrays, **options):
    options = {name: device.put(each) for name, each in options.items()}
    return [x.numpy() for x in function(*map(device.put, arrays), client=device.client, **options)]


@mostly_interpreted
@pytest.mark.parametrize("name", VISIBILITIES)
@pytest.mark.parametrize(("dtype", "queries"), [(bf16, 140), (f32, 3)], ids=str)
def test_masks_lengths_and_windows(device, name, dtype, queries):
    (q, k, v), options = visible_case(name, dtype, queries)
    check(device, q, k, v, **options)


@mostly_interpreted
@pytest.mark.parametrize("name", ["caches", "floats"])
@pytest.mark.parametrize("queries", [1, 70])
def test_split_keys_and_the_log_sum_exp(device, name, queries, monkeypatch):
    monkeypatch.setattr(planner.Plan, "processors", 256)
    monkeypatch.setattr(planner, "_SHORTEST_SPLIT", 100)
    monkeypatch.setattr(planner._ATTENTION, "_programs", {})
    (q, k, v), options = visible_case(name, f16, queries)
    out, lse = on_device(device, kernels.attention, q, k, v, return_lse=True, **options)
    assert_close(out, exact_attention(q, k, v, **options), 1, 2)
    assert_close(lse, exact_weights(*widened(q, k), **options)[1], 16, 2)


def test_one_query_of_a_long_cache_fills_the_device():
    shapes = (1, 32, 1, 128), (1, 8, 8192, 128), (1, 8, 8192, 128)
    views = [ArrayView(slot, bf16, shape, packed_strides(shape)) for slot, shape in enumerate(shapes)]
    plan = planner._ATTENTION.plan(
        cubec.properties("sm_90"), [*views, *[None] * 4], (False, None, None, False)
    )
    assert [each.kernel.__name__ for each in plan.launches] == ["attention_tiles", "join_splits"]
    assert plan.processors // 2 < np.prod(plan.launches[0].cube_count) <= plan.processors


@on("interp", "cuda")
@pytest.mark.parametrize("length", [-1, 9])
def test_a_length_past_the_keys_is_a_fault(device, length):
    q, k, v = map(device.put, operands(f32, 1, 2, 8, 4))
    with pytest.raises(cubec.KernelFault, match="key_lengths must be from 0 to the number of keys"):
        kernels.attention(q, k, v, key_lengths=device.put(np.array([length])), client=device.client)
        device.client.sync()


def check_gradients(device, q, k, v, **options):
    dout = random((*q.shape[:-1], v.shape[-1]), q.dtype, 7)
    results = on_device(device, kernels.attention, q, k, v, return_lse=True, **options)
    got = on_device(device, kernels.attention_backward, dout, q, k, v, *results, **options)
    q, k, v, dout = widened(q, k, v, dout)
    weights, _, scale = exact_weights(q, k, **options)
    dweights = dout @ v.swapaxes(-1, -2)
    dscores = scale * weights * (dweights - (weights * dweights).sum(axis=-1, keepdims=True))
    each_head = dscores @ k, dscores.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ dout
    for found, exact in zip(got, each_head, strict=True):
        exact = exact.reshape(*found.shape[:2], -1, *found.shape[2:]).sum(axis=2)
        assert_close(found, exact, 2 if found.itemsize == 2 else 32, abs(exact).max())


@mostly_interpreted
@pytest.mark.parametrize("name", VISIBILITIES)
def test_the_gradients(device, name):
    arrays, options = visible_case(name, f32 if name in ("cache", "floats") else bf16, 140)
    check_gradients(device, *arrays, **options)


@mostly_interpreted
@pytest.mark.parametrize(("dtype", "depths"), [(f16, (128, 128)), (bf16, (270, 8)), (f64, (3, 300))], ids=str)
def test_the_gradients_at_other_depths(device, dtype, depths):
    if not device.has(dtype):
        pytest.skip("this device has no f64")
    check_gradients(device, *operands(dtype, 2, 70, 90, *depths, 1, 1), causal=True)


@pytest.mark.parametrize("arch", [*CUDA_PROFILES, "apple7"])
@pytest.mark.parametrize(
    ("dtype", "depth"), [(f16, 64), (f16, 128), (f16, 256), (f32, 128), (f64, 128)], ids=str
)
def test_the_blocks_fit_each_profile(request, arch, dtype, depth):
    skip_unless_drawn(request.node, 10 if arch == "sm_90" else 70)
    if not cubec.properties(arch).supports_type(dtype.name.replace("float", "f")):
        pytest.skip("this device has no f64")
    x, lse = phantom((4, 16, 4096, depth), dtype), phantom((4, 16, 4096), f64 if dtype == f64 else f32)
    artifacts = tiled_code(arch, kernels.attention, x, x, x, causal=True)
    artifacts += tiled_code(arch, kernels.attention_backward, x, x, x, x, x, lse, causal=True)
    assert len(artifacts) == 3
    for artifact in artifacts if (arch, dtype) == ("sm_90", f16) else ():
        assert "wgmma" in artifact.code and "Potential Performance Loss" not in ptxas_report(artifact.code)


PADDING_ADVICE = r"for a padding mask .* pass mask\[:, None, None\]\.bool\(\)$"


@pytest.mark.parametrize(
    ("shapes", "options", "words"),
    [
        ([(4,), (4,), (4,)], {}, "at least a length and a depth"),
        ([(3, 4), (5, 6), (5, 6)], {}, "need the same depth"),
        ([(3, 4), (5, 4), (6, 4)], {}, "may differ only in the last axis"),
        ([(3, 2, 4), (2, 5, 4), (2, 5, 4)], {}, "the heads of 'k' must divide those of 'q'"),
        ([(2, 1, 2, 4), (3, 1, 5, 4), (3, 1, 5, 4)], {}, "the same axes before the heads"),
        ([(3, 4), (0, 4), (0, 4)], {}, "needs at least one key"),
        ([(3, 4)] * 3, {"mask": np.ones((2, 3), bool)}, r"'mask' has the shape \(2, 3\), which does not"),
        ([(3, 4)] * 3, {"mask": np.ones(3, np.int32)}, "dtype int32; convert it to bool, true where"),
        ([(2, 1, 3, 4)] * 3, {"mask": np.ones((2, 3), np.int64)}, f"dtype int64; {PADDING_ADVICE}"),
        ([(2, 1, 3, 4)] * 3, {"mask": np.ones((2, 3), bool)}, rf"\(2, 1, 3, 3\); {PADDING_ADVICE}"),
        ([(2, 1, 3, 4)] * 3, {"key_lengths": np.ones(3, int)}, r"'key_lengths' must have the shape \(2,\)"),
        ([(2, 1, 3, 4)] * 3, {"key_lengths": np.ones(2)}, "'key_lengths' has the dtype float64"),
        ([(3, 4)] * 3, {"window": 0}, "'window' must be a whole number"),
        ([(3, 4)] * 3, {"causal": "end"}, "or \"lower_right\", not 'end'"),
        ([(3, 4)] * 3, {"scale": np.nan}, "'scale' must be a finite number"),
        ([(3, 4)] * 3, {"scale": 10**400}, "'scale' must be a finite number"),
        ([(3, 4)] * 3, {"causal": np.tri(3, dtype=bool)}, "'causal' must be True or False"),
    ],
)
def test_wrong_shapes_and_options_are_refused(shapes, options, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.attention(*(np.ones(shape, f32) for shape in shapes), **options)


def test_mixed_types_are_refused():
    with pytest.raises(cubec.LaunchError, match="have the dtypes float32, float16 and float32"):
        kernels.attention(np.ones((2, 2), f32), np.ones((2, 2), f16), np.ones((2, 2), f32))


@on("cuda")
@pytest.mark.parametrize("causal", [False, True])
def test_the_code_for_older_gpus_on_this_one(device, causal):
    older = Device(cubec.client("cuda", properties=cubec.properties("sm_80")))
    for queries, keys, depth, value_depth in [(300, 517, 128, 128), (517, 300, 200, 40), (1, 1, 8, 8)]:
        check(older, *operands(bf16, 4, queries, keys, depth, value_depth, 2, 2), causal=causal)
    check_gradients(older, *operands(bf16, 4, 150, 200, 64, 64, 2, 2), causal=causal)
