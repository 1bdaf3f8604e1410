"""tinygrad, on the back end in the examples, agrees with NumPy and trains a network."""

import re
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tinygrad import Context, GlobalCounters, Tensor, TinyJit, Variable, dtypes, nn

import cubec
from examples.tinygrad_backend import device as backend
from examples.tinygrad_backend import register
from tests.codegen.ptx.test_ptx import assemble
from tests.sampling import sampled, skip_unless_drawn

FILLER = 0x7F
"""Each byte of new memory. Floats and integers made of it are huge, so an item that is not written shows."""


class Record:
    """What went through the back end."""

    def __init__(self):
        self.launches = Counter()
        self.cubes = []


@pytest.fixture
def record(monkeypatch):
    seen, load, launch = Record(), backend.CubecProgram.__init__, backend.CubecProgram.__call__

    def loading(program, dev, obj):
        load(program, dev, obj)
        program.text = obj.lib.decode()

    def launching(program, *bufs, global_size, **options):
        seen.launches[program.text] += 1
        seen.cubes.append(np.prod(global_size))
        return launch(program, *bufs, global_size=global_size, **options)

    def allocating(allocator, size, options):
        return allocator.dev.client.array(np.full(size, FILLER, np.uint8))

    monkeypatch.setattr(backend.CubecProgram, "__init__", loading)
    monkeypatch.setattr(backend.CubecProgram, "__call__", launching)
    monkeypatch.setattr(backend.CubecAllocator, "_alloc", allocating)
    return seen


def on(name):
    try:
        return Context(DEV=register(cubec.client(name)), PARALLEL=0)
    except cubec.DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["cpu", "cuda"])
def device(request, record):
    with on(request.param):
        yield
    assert record.launches, "tinygrad ran its kernels elsewhere"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(*shape, dtype=np.int32):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def convolve(x, w, padding, stride):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,ocij->nohw", windows, w)


def negate_a_slice(a):
    part = a.realize()[1:1025].contiguous().realize()
    part.assign(-part).realize()
    return a


def same(function, *inputs):
    return function, function, inputs


# tinygrad's form, NumPy's, and the inputs.
CASES = {
    "arithmetic": same(lambda a, b: (a * b - a) / (b * b + 1) - (-a), normal(64, 36), normal(36)),
    "odd size": same(lambda a: a * 2 + 1, normal(1009)),
    "functions": (
        lambda a: a.exp() + a.sin() + (a.abs() + 1).log() + a.abs().sqrt() + a.tanh() + a.floor(),
        lambda a: np.exp(a) + np.sin(a) + np.log(abs(a) + 1) + np.sqrt(abs(a)) + np.tanh(a) + np.floor(a),
        [normal(40, 50)],
    ),
    "choice": (
        lambda a, b: ((a < b) & (a != 0.5) | (b == 0)).where(a.maximum(0), -np.inf),
        lambda a, b: np.where((a < b) & (a != 0.5) | (b == 0), np.maximum(a, 0), -np.inf),
        [normal(700), normal(2, 700)],
    ),
    "integers": same(
        lambda a, b: (a // (b | 1) + a % 7) ^ (a >> 3) ^ (b << 2), integers(600), integers(2, 600)
    ),
    "bytes": same(lambda a: a * 3 - (a >> 1), integers(900, dtype=np.uint8)),
    "longs": same(lambda a: a * a + ~a, integers(900, dtype=np.uint64)),
    "doubles": same(lambda a: a / 3 + a * a, normal(900).astype(np.float64)),
    "halves": same(lambda a: a * a, normal(1024).astype(np.float16)),
    "casts": (
        lambda a: (a * 9).cast(dtypes.int32) + a.bitcast(dtypes.int32),
        lambda a: (a * 9).astype(np.int32) + a.view(np.int32),
        [normal(1000)],
    ),
    "bf16": (
        lambda a: a.cast(dtypes.bfloat16).contiguous().float(),
        lambda a: a.astype(ml_dtypes.bfloat16).astype(np.float32),
        [normal(1000)],
    ),
    "pad": (
        lambda a: a.pad(((1, 2), (4, 8)), value=3),
        lambda a: np.pad(a, ((1, 2), (4, 8)), constant_values=3),
        [normal(30, 40)],
    ),
    "offset": (lambda a: a.realize()[1:1025].contiguous() + 1, lambda a: a[1:1025] + 1, [normal(1030)]),
    "offset store": (negate_a_slice, lambda a: np.concatenate([a[:1], -a[1:1025], a[1025:]]), [normal(1030)]),
    "nan": (lambda a: (a > 0).where(a, np.nan), lambda a: np.where(a > 0, a, np.nan), [normal(1000)]),
    "gather": same(lambda a, at: a[at], normal(50, 8), integers(200) % 50),
    "sum": same(lambda a: a.sum(), normal(70000)),
    "row sums": same(lambda a: a.sum(1), normal(33, 256)),
    "column means": same(lambda a: a.mean(0), normal(37, 300)),
    "max": same(lambda a: a.max(1), normal(9, 512)),
    "argmax": same(lambda a: a.argmax(1), normal(50, 64)),
    "any": same(lambda a: (a > 2).any(1), normal(50, 32)),
    "cumsum": same(lambda a: a.cumsum(1), normal(20, 50)),
    "matmul": same(lambda a, b: a @ b, normal(64, 96), normal(96, 128)),
    "odd matmul": same(lambda a, b: a @ b, normal(3, 17, 29), normal(29, 13)),
    "matvec": same(lambda a, b: a @ b, normal(128), normal(128, 256)),
    "convolution": (
        lambda x, w: x.conv2d(w, padding=1),
        lambda x, w: convolve(x, w, 1, 1),
        [normal(2, 3, 12, 12), normal(8, 3, 3, 3)],
    ),
    "strided convolution": (
        lambda x, w: x.conv2d(w, padding=2, stride=2),
        lambda x, w: convolve(x, w, 2, 2),
        [normal(3, 2, 11, 9), normal(5, 2, 3, 2)],
    ),
    "softmax": (lambda a: (a * 30).softmax(), lambda a: softmax(a * 30), [normal(37, 256)]),
}


def check(case):
    ours, reference, inputs = CASES[case]
    result, expected = ours(*map(Tensor, inputs)).numpy(), reference(*inputs)
    assert result.shape == expected.shape
    if expected.dtype.kind == "f":
        tolerance = 1e-12 if expected.dtype == np.float64 else 1e-4
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(result, expected)


@sampled(one_in=3)
@pytest.mark.parametrize("case", CASES)
def test_it_matches_numpy(case, device, record):
    check(case)
    assert max(record.cubes) > 1


def test_a_size_can_be_chosen_at_launch(device, record):
    x = normal(40, 64)
    for rows in (5, 33):
        result = Tensor(x)[: Variable("rows", 1, 40).bind(rows)].sum(0).numpy()
        np.testing.assert_allclose(result, x[:rows].sum(0), atol=1e-4)
    assert set(record.launches.values()) == {2}


def test_tinygrad_can_time_a_kernel(device):
    before = GlobalCounters.time_sum_s
    x = Tensor(normal(1009)).realize()
    with Context(DEBUG=2):
        (x * 2 + 1).realize()
    assert GlobalCounters.time_sum_s > before


def train(steps):
    """Tells horizontal stripes from vertical ones, in noise. Gives each step's loss, and the accuracy."""
    labels = np.arange(32, dtype=np.int32) % 2
    stripes = np.tile(np.float32([1, -1]), (6, 3))
    images = Tensor((np.stack([stripes, stripes.T])[labels] + normal(32, 6, 6))[:, None])
    targets = Tensor(labels)
    Tensor.manual_seed(0)
    convolution, linear = nn.Conv2d(1, 4, 3), nn.Linear(64, 2)
    optimiser = nn.optim.SGD(nn.state.get_parameters([convolution, linear]), lr=0.1)

    @TinyJit
    def step():
        optimiser.zero_grad()
        scores = linear(convolution(images).relu().flatten(1))
        loss = scores.sparse_categorical_crossentropy(targets).backward()
        Tensor.realize(loss, scores, *optimiser.schedule_step())
        return loss, scores

    losses = []
    with Context(TRAINING=1):
        for _ in range(steps):
            loss, scores = step()
            losses.append(loss.item())
    return losses, (scores.numpy().argmax(1) == labels).mean()


def test_it_trains_a_network(device, record):
    losses, accuracy = train(30)
    assert losses[0] > 0.4 and losses[-1] < losses[0] / 5 and accuracy == 1
    assert record.launches.total() > 30 * 5


def test_the_kernels_for_a_gpu_are_sound_and_pass_ptxas(record, tmp_path, request):
    """The interpreter holds them to a GPU's limits and alignments, and checks every access."""
    skip_unless_drawn(request.node, 3)
    with on("interp:sm_90"):
        for case in CASES:
            check(case)
        train(1)
    everything = "\n".join(record.launches)
    gated = [rf"if .*\n(.*(const|cast|view|div).*\n)*.*{access} %arg" for access in ("load", "store")]
    for wanted in ("shared<", "sync_cube", "vec<f32, 4>", *gated):
        assert re.search(wanted, everything), wanted
    kernels = [
        text.removeprefix("cube 1").replace("kernel @", f"kernel @k{n}_")
        for n, text in enumerate(record.launches)
    ]
    code = cubec.compile(cubec.parse("\n".join(kernels)), target="ptx", arch="sm_90", mode="unchecked").code
    assert assemble(code, "sm_90", tmp_path).count("Compiling entry function") == len(kernels)
