"""The backward passes of softmax and the norms, and cross-entropy."""

from functools import partial

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.kernels.framework import planning
from tests.kernels.devices import CUDA_PROFILES, assemble, assert_close, bf16, on, phantom, random
from tests.kernels.test_norms import GPU, exact_softmax
from tests.sampling import sampled, slow

CPU = pytest.param("cpu", marks=slow)
"""Its kernels take the longest to compile."""
NORMS = ["layer_norm", "rms_norm"]


def assert_within(got, exact, size):
    """`size` is that of the terms that cancel in each result."""
    ulps, share = (1, 2e-2) if got.itemsize == 2 else (16, 1)
    assert_close(got, exact, ulps, np.nan_to_num(size) * share)


def check_softmax(device, dy, y, axis=-1):
    got = device.call(kernels.softmax_backward, dy, y, axis, like=y)
    dy, y = dy.astype("f8"), y.astype("f8")
    size = y * (abs(dy) + abs(dy * y).sum(axis, keepdims=True))
    assert_within(got, y * (dy - (dy * y).sum(axis, keepdims=True)), size)


def exact_norm(name, dy, x, weight, eps):
    dy, x, length = dy.astype("f8"), x.astype("f8"), max(x.shape[-1], 1)

    def mean(terms):
        return terms.sum(-1, keepdims=True) / length

    for _ in range(2 * (name == "layer_norm")):
        x = x - mean(x)
    scale = (mean(x * x) + eps) ** -0.5
    normed, gradient = x * scale, dy * (1 if weight is None else weight.astype("f8"))
    dx = gradient - normed * mean(gradient * normed) - mean(gradient) * (name == "layer_norm")
    rows = tuple(range(x.ndim - 1))
    results = [
        (dx * scale, scale * (1 + abs(gradient) + abs(normed))),
        ((dy * normed).sum(rows), (abs(dy) * (1 + abs(normed))).sum(rows)),
        (dy.sum(rows), abs(dy).sum(rows)),
    ]
    return results[: 2 + (name == "layer_norm")]


def run_norm(device, name, dy, x, weight, eps=1e-5):
    table = np.full(x.shape[-1], 77, (x if weight is None else weight).dtype)
    others = [device.put(table) for _ in range(1 + (name == "layer_norm"))]

    def backward(*args, out, client):
        return getattr(kernels, f"{name}_backward")(*args, out=(out, *others), client=client)[0]

    return [device.call(backward, dy, x, weight, eps, like=x), *(each.numpy() for each in others)]


def check_norm(device, name, x, weight, eps=1e-5, dy=None):
    dy = random(x.shape, x.dtype, 3) if dy is None else dy
    pairs = zip(run_norm(device, name, dy, x, weight, eps), exact_norm(name, dy, x, weight, eps), strict=True)
    for got, (exact, size) in pairs:
        assert_within(got, exact, size)


def check_cross_entropy(device, logits, targets=None, ignored=-100):
    *shape, classes = logits.shape
    if targets is None:
        targets = np.random.default_rng(1).integers(0, classes, shape)
        targets.reshape(-1)[1::3] = ignored
    dloss = random(shape, logits.dtype, 2)
    loss = device.call(kernels.cross_entropy, logits, targets, ignored, like=dloss)
    dlogits = device.call(kernels.cross_entropy_backward, dloss, logits, targets, ignored, like=logits)

    is_target = np.arange(classes) == targets[..., None]
    valid, wide = np.where(is_target.any(-1), 1, np.nan), logits.astype("f8")
    with np.errstate(invalid="ignore"):
        wide = wide - wide.max(-1, keepdims=True)
        exact = np.log(np.exp(wide).sum(-1)) - np.where(is_target, wide, 0).sum(-1)
    assert_within(loss, np.where(targets == ignored, 0, exact * valid), 1)
    exact = (exact_softmax(logits) - is_target) * (dloss.astype("f8") * valid)[..., None]
    size = is_target * abs(dloss.astype("f8"))[..., None]
    assert_within(dlogits, np.where((targets == ignored)[..., None], 0, exact), size)


def check(device, name, x):
    if name == "softmax":
        check_softmax(device, random(x.shape, x.dtype, 1), exact_softmax(x).astype(x.dtype))
    elif name == "cross_entropy":
        check_cross_entropy(device, x)
    else:
        check_norm(device, name, x, random(x.shape[-1], x.dtype, 1))


each_operation = pytest.mark.parametrize("name", ["softmax", "cross_entropy", *NORMS])


@sampled(one_in=8)
@each_operation
def test_every_device(device, name):
    check(device, name, random((37, 301)))


@sampled(one_in=28)
@on(CPU, GPU, "cuda")
@each_operation
@pytest.mark.parametrize(
    "shape", [(13,), (300, 1), (700, 3), (2, 25, 128), (3, 4096), (2, 5120), (3, 70_001)]
)
def test_lengths(device, name, shape):
    check(device, name, random(shape))


@sampled(one_in=12)
@on(CPU, GPU, "cuda")
@each_operation
@pytest.mark.parametrize("dtype", ["f2", bf16, "f8"], ids=str)
def test_dtypes(device, name, dtype):
    check(device, name, random((21, 200), dtype))


@sampled(one_in=8)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize("name", NORMS)
def test_weights(device, name):
    x = random((21, 200), bf16)
    check_norm(device, name, x, None, eps=0.5)
    check_norm(device, name, x, random(401)[1::2])


@on(CPU, GPU, "cuda")
def test_no_elements(device):
    for shape in ((0, 5), (5, 0)):
        check(device, "softmax", random(shape))
        check(device, "layer_norm", random(shape))
    check(device, "cross_entropy", random((0, 5)))


LAYOUTS = {
    "transposed": lambda x: x.transpose(1, 0, 2),
    "columns": lambda x: x.T,
    "sliced": lambda x: x[1:, ::2, 1:],
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
    "reversed": lambda x: x[..., ::-1],
}


@sampled(one_in=30)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes_and_layouts(device, layout):
    x = LAYOUTS[layout](random((3, 5, 301)))
    for axis in range(3):
        check_softmax(device, x, exact_softmax(x, axis).astype("f4"), axis)
    check_cross_entropy(device, x)
    check_norm(device, "layer_norm", x, None)
    check_norm(device, "rms_norm", random(x.shape), None, dy=x)


@sampled(one_in=12)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize("classes", [301, 70_001])
def test_hard_logits_and_targets(device, classes):
    logits = random((12, classes))
    logits[0, :-7], logits[1], logits[2, 5], logits[3, -1] = -np.inf, -np.inf, np.nan, np.inf
    logits[4] += 1e4
    logits[5, 0], logits[6], logits[7, 9] = -np.inf, np.nan, -1e4
    targets = np.array([classes - 1, 0, 0, 0, 3, 0, 7, 9, classes, -1, 2**32 + 1, -100])
    check_cross_entropy(device, logits, targets, ignored=7)


@sampled(one_in=4)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u4"])
def test_targets_of_other_dtypes(device, dtype):
    check_cross_entropy(device, random((4, 200)), np.array([0, 156, 199, 200], dtype))


@sampled(one_in=12)
@on(CPU, pytest.param("standin", marks=slow), GPU, "cuda")
@pytest.mark.parametrize("length", [301, 70_001])
@pytest.mark.parametrize("name", NORMS)
def test_hard_rows(device, name, length):
    x, weight = random((7, length)), random(length, seed=1)
    x[0] += 1e5
    x[1] *= 1e20
    x[2] *= 3e17
    x[3, -1] = -1e30
    # The inverse of 3e38 is subnormal, which Vulkan may flush.
    x[4], x[5] = 3e36 if device.name.startswith("vulkan") else 3e38, 1234567.8
    check_norm(device, name, x, weight)
    x[:6] = x[6] * 1e-30
    check_norm(device, name, x, weight, eps=0.0)


@sampled(one_in=8)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize("name", NORMS)
def test_a_cube_goes_through_several_blocks_of_rows(device, name, monkeypatch):
    monkeypatch.setattr(planning.Plan, "processors", 1)
    x = random((35, 768), bf16)
    x[20] *= 2.0**100
    check_norm(device, name, x, random(768, bf16, 1))


@on(CPU, "cuda")
def test_sums_over_many_rows_do_not_drift_or_change(device):
    x, dy = random((200_000, 24)), np.full((200_000, 24), 0.1, np.float32)
    first, second = (run_norm(device, "layer_norm", dy, x, None) for _ in range(2))
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))
    assert_close(first[2], dy.astype("f8").sum(0), ulps=64)


@sampled(one_in=12)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize("shape", [(37, 301), (2, 70_001)])
def test_in_place(device, shape):
    x, dy, dloss = (device.put(random(each, seed=k)) for k, each in enumerate((shape, shape, shape[:1])))
    targets = device.put(np.arange(shape[0]))
    expected = kernels.softmax_backward(dy, x).numpy()
    assert_close(kernels.softmax_backward(dy, x, out=dy).numpy(), expected, 4, 1)
    expected = kernels.rms_norm_backward(dy, x)[0].numpy()
    assert_close(kernels.rms_norm_backward(dy, x, out=(dy, None))[0].numpy(), expected, 4, 1)
    expected = kernels.cross_entropy_backward(dloss, x, targets).numpy()
    assert_close(kernels.cross_entropy_backward(dloss, x, targets, out=x).numpy(), expected, 4, 1)


@sampled(one_in=8)
@on(GPU, "cuda")
@each_operation
def test_a_wide_index(device, name, monkeypatch):
    monkeypatch.setattr(planning, "INDEX_LIMIT", 0)
    check(device, name, random((7, 303), np.float16))


@slow
@each_operation
def test_as_pytorch(name):
    torch = pytest.importorskip("torch")
    x, dy, weight, bias = (random(shape, "f8", k) for k, shape in enumerate([(5, 33), (5, 33), 33, 33]))
    leaves = [torch.tensor(each, requires_grad=True) for each in (x, weight, bias)]
    targets, functions = np.array([0, -100, 32, 7, 7]), torch.nn.functional
    if name == "softmax":
        result, got = leaves[0].softmax(0), [kernels.softmax_backward(dy, exact_softmax(x, 0), 0)]
    elif name == "cross_entropy":
        result, dy = functions.cross_entropy(leaves[0], torch.tensor(targets), reduction="none"), dy[:, 0]
        np.testing.assert_allclose(kernels.cross_entropy(x, targets), result.detach(), rtol=1e-13)
        got = [kernels.cross_entropy_backward(dy, x, targets)]
    else:
        got = getattr(kernels, f"{name}_backward")(dy, x, weight, 0.1)
        result = getattr(functions, name)(leaves[0], (33,), *leaves[1 : len(got)], eps=0.1)
    for own, theirs in zip(
        got, torch.autograd.grad(result, leaves[: len(got)], torch.tensor(dy)), strict=True
    ):
        np.testing.assert_allclose(own, theirs, atol=1e-13)


@sampled(one_in=16)
@on(CPU, GPU, "cuda")
@pytest.mark.parametrize(
    ("shape", "dtype", "is_weighted", "reduction", "smoothing"),
    [
        ((2, 7, 33), "f4", True, "mean", 0.1),
        ((7, 33), "f8", False, "none", 0.3),
        ((7, 33), "f2", True, "sum", 0),
        ((4100, 3), "f2", False, "mean", 0),
        ((3, 70_001), "f4", True, "none", 1),
        ((3, 40_001), "f4", False, "sum", 0.5),
        ((13,), "f4", True, "mean", 0.2),
        ((0, 5), "f4", False, "mean", 0),
    ],
)
def test_cross_entropys_options_are_pytorchs(device, shape, dtype, is_weighted, reduction, smoothing):
    torch = pytest.importorskip("torch")
    logits, classes = random(shape, dtype) + np.dtype(dtype).type(100), shape[-1]
    targets = np.array(np.random.default_rng(1).integers(0, classes, shape[:-1]))
    targets.reshape(-1)[1::3] = -100
    weight = abs(random(classes, dtype, 3)) if is_weighted else None
    dloss = np.array(random(shape[:-1] if reduction == "none" else (), dtype, 2))
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours = options | {"weight": device.put(weight) if is_weighted else None}
    loss = device.call(partial(kernels.cross_entropy, **ours), logits, targets, like=dloss)
    dlogits = device.call(
        partial(kernels.cross_entropy_backward, **ours), dloss, logits, targets, like=logits
    )

    leaf = torch.tensor(logits.astype("f8").reshape(-1, classes), requires_grad=True)
    theirs = torch.tensor(weight.astype("f8")) if is_weighted else None
    exact = torch.nn.functional.cross_entropy(leaf, torch.tensor(targets).ravel(), theirs, **options)
    exact.backward(torch.tensor(dloss.astype("f8")).reshape(exact.shape))
    assert_within(loss, exact.detach().numpy().reshape(loss.shape), 1)
    assert_within(dlogits, leaf.grad.numpy().reshape(shape), abs(leaf.grad.numpy()).max(initial=0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reduction": "avg"}, "'reduction' must be 'none', 'sum' or 'mean'"),
        ({"label_smoothing": 1.5}, "'label_smoothing' must be a number from 0 to 1"),
        ({"weight": np.ones(2, np.float32)}, r"'weight' must have the shape \(3,\)"),
    ],
)
def test_a_wrong_option_of_cross_entropy(options, words):
    with pytest.raises(cubec.LaunchError, match=words):
        kernels.cross_entropy(X, TARGETS, **options)


X, TARGETS = np.ones((2, 3), np.float32), np.zeros(2, np.int64)


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("softmax_backward", (X.T, X), r"'dy' must have the shape \(2, 3\)"),
        ("softmax_backward", (X.astype("f2"), X), "'dy' has the dtype float16"),
        ("softmax_backward", (X, X, 2), "'axis' is 2"),
        ("layer_norm_backward", (X[0], X), "'dy' must have the shape"),
        ("layer_norm_backward", (X, X, X[:, 0]), r"'weight' must have the shape \(3,\)"),
        ("rms_norm_backward", (X, X.astype(int)), "'x' has the dtype int64"),
        ("cross_entropy", (X, X), "'targets' has the dtype float32"),
        ("cross_entropy", (X.T, TARGETS), r"'targets' must have the shape \(3,\)"),
        ("cross_entropy", (X[:, :0], TARGETS), "'logits' .* needs a last axis of classes"),
        ("cross_entropy", (X, TARGETS, 0.5), "'ignore_index' must be an integer"),
        ("cross_entropy", (X, TARGETS, 2**63), "'ignore_index' must be an integer"),
        ("cross_entropy_backward", (X, X, TARGETS), r"'dloss' must have the shape \(2,\)"),
    ],
)
def test_refusals(name, args, words):
    with pytest.raises(cubec.LaunchError, match=f"kernels.{name}: {words}"):
        getattr(kernels, name)(*args)


@slow
@pytest.mark.parametrize(
    ("arch", "length"), list(zip(CUDA_PROFILES, [8192, 1001, 32768, 4096, 50257, 5, 768], strict=True))
)
def test_ptxas_accepts_each_profile(arch, length):
    x, targets = phantom((1000, length), bf16), phantom((1000,), np.int64)
    assemble(arch, kernels.layer_norm_backward, x, x, phantom((length,), bf16))
    assemble(arch, kernels.cross_entropy_backward, phantom((1000,), bf16), x, targets)
    options = {"weight": phantom((length,), bf16), "reduction": "mean", "label_smoothing": 0.1}
    assemble(arch, partial(kernels.cross_entropy, **options), x, targets)
    assemble(arch, partial(kernels.cross_entropy_backward, **options), phantom((), bf16), x, targets)
