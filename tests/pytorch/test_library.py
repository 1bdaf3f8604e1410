"""The library on tensors: its results, its gradients, and its place in compiled code and CUDA graphs."""

import re

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import cubec
from cubec import kernels
from cubec.kernels.operations.operation import Operation
from cubec.torch import library
from tests.kernels.test_results import butterfly
from tests.sampling import sampled, slow

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
WARM = 3


def randn(*shape, device="cpu", dtype=torch.float32, grad=False):
    return torch.randn(*shape, device=device, dtype=dtype, requires_grad=grad)


def ours(x, weight, bias):
    hidden = kernels.matmul(x, weight.T, bias=bias)
    return kernels.mean(kernels.relu(hidden) * hidden, 1)


def theirs(x, weight, bias):
    hidden = functional.linear(x, weight, bias)
    return (hidden.relu() * hidden).mean(1)


def layer(device="cpu", rows=6):
    return [randn(*shape, device=device, grad=True) for shape in [(rows, 8), (16, 8), (16,)]]


def assert_same_with_gradients(function, reference, inputs):
    got, expected = function(*inputs), reference(*inputs)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    dy = torch.randn_like(got)
    gradients = [torch.autograd.grad(y, inputs, dy) for y in (got, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


# Results


def test_a_result_is_a_tensor_from_pytorchs_allocator(device):
    client, x = cubec.client(device), randn(6, 8, device=device)
    kernels.map(abs, x, dtype=torch.bfloat16)
    before = client.memory_usage().bytes_in_use
    for _ in range(WARM):
        y = kernels.map(abs, x, dtype=torch.bfloat16)
        assert type(y) is torch.Tensor and y.device == x.device and y.untyped_storage().resizable()
        torch.testing.assert_close(y, x.abs().bfloat16())
    assert client.memory_usage().bytes_in_use <= before
    assert kernels.relu(x[:0]).shape == (0, 8)
    with torch.inference_mode():
        assert kernels.relu(x).is_inference()


def test_the_first_operand_that_is_not_numpys_decides():
    x, host = randn(20, 32), np.ones((20, 32), np.float32)
    array = cubec.client("cpu").array(host)
    for operands, kind in [((host, x), torch.Tensor), ((x, array), torch.Tensor), ((array, x), type(array))]:
        for _ in range(WARM):
            total, rest = butterfly(*operands)
            assert type(total) is type(rest) is kind
            np.testing.assert_array_equal(np.asarray(total), x.numpy() + 1)


@slow
def test_a_histogram_is_a_tensor(device):
    x = torch.arange(12.0, device=device)
    assert torch.equal(kernels.histogram(x, 3), torch.full([3], 4, device=device))


def test_a_dtype_that_pytorch_lacks_is_refused():
    with pytest.raises(cubec.LaunchError, match="PyTorch has no dtype float4_e2m1fn"):
        kernels.map(abs, randn(4), dtype="float4_e2m1fn")


@slow
def test_a_growing_cache_gives_tensors(device):
    query, cache = randn(1, 4, 1, 64, device=device), randn(1, 4, 100, 64, device=device)
    for length in range(60, 80):
        for keys in (cache[:, :, :length], cache[:, :, :length].clone()):
            expected = functional.scaled_dot_product_attention(query, keys, keys)
            torch.testing.assert_close(kernels.attention(query, keys, keys), expected, rtol=1e-4, atol=1e-4)


# Autograd


def test_a_layer_has_pytorchs_gradients(device):
    for _ in range(WARM):
        inputs = layer(device)
        with torch.no_grad():
            assert not ours(*inputs).requires_grad
        assert_same_with_gradients(ours, theirs, inputs)
    assert_same_with_gradients(lambda *given: checkpoint(ours, *given, use_reentrant=False), theirs, inputs)


DIFFERENTIABLE = {
    "matmul": (lambda a, b, c: kernels.matmul(a, b, bias=c, activation="gelu"), (2, 3, 4), (4, 5), (5,)),
    "vector": (kernels.matmul, (4,), (2, 4, 3)),
    "gelu": (lambda x: kernels.gelu(x, "tanh"), (7,)),
    **{name: (getattr(kernels, name), (3, 4)) for name in ("sigmoid", "sum", "max", "prod", "cumsum")},
    "mean": (lambda x: kernels.mean(x, (0, 2), keepdims=True), (2, 3, 4)),
    "attention": (
        lambda *qkv: kernels.attention(*qkv, causal="lower_right"),
        (2, 3, 4),
        (1, 5, 4),
        (1, 5, 2),
    ),
    "softmax": (lambda x: kernels.softmax(x, 0), (3, 4)),
    "layer_norm": (kernels.layer_norm, (2, 3, 4), (4,), (4,)),
    "rms_norm": (kernels.rms_norm, (3, 4), (4,)),
    "cross_entropy": (lambda x: kernels.cross_entropy(x, torch.arange(3, device=x.device), 1), (3, 4)),
    "mean_loss": (
        lambda x: kernels.cross_entropy(
            x, torch.arange(3, device=x.device), 1, reduction="mean", label_smoothing=0.1
        ),
        (3, 4),
    ),
    "transpose": (lambda x: kernels.transpose(x, (1, 2, 0)), (2, 3, 4)),
}


@sampled(one_in=14)
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck_and_opcheck(device, name, monkeypatch):
    function, *shapes = DIFFERENTIABLE[name]
    inputs = [randn(*shape, device=device, dtype=torch.float64, grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs)
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(Operation, "__call__", lambda *call: calls.append(call) or [None, None])
        function(*inputs)
    [(operation, given, options, _, _, *scalars)] = calls
    text, operands = library.prepare(options), list(given[: -len(operation.outs(None))])
    operator = getattr(torch.ops.cubec, operation.name).default
    results = torch.library.opcheck(operator, (operands, text, list(*scalars) or None, None))
    assert set(results.values()) == {"SUCCESS"}


@slow
def test_a_second_derivative_is_right_or_raises():
    a, b = (randn(3, 3, dtype=torch.float64, grad=True) for _ in range(2))
    assert torch.autograd.gradgradcheck(kernels.matmul, (a, b))
    (slope,) = torch.autograd.grad(kernels.silu(a).sum(), a, create_graph=True)
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.autograd.grad(slope.sum() + a.sum(), a)


@slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_narrow_operands_with_a_wide_bias_and_result(device, dtype):
    x, weight, bias = layer(device, rows=300)
    x, weight = (each.detach().to(dtype).requires_grad_() for each in (x, weight))
    y = kernels.matmul(x, weight.T, bias=bias, dtype=torch.float32)
    dy = torch.randn_like(y)
    dx, dweight, dbias = torch.autograd.grad(y, (x, weight, bias), dy)
    assert dweight.is_contiguous()
    torch.testing.assert_close(dbias, dy.sum(0), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(dx, dy.to(dtype) @ weight, rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(dweight, dy.to(dtype).T @ x, rtol=2e-2, atol=0.2)


@slow
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_attention_with_a_mask_has_pytorchs_gradients(device, compiled, mode):
    mask = randn(40, 40, device=device)

    def attend(q, k, v):
        return kernels.attention(q.transpose(1, 2), k, v, mask=mask, scale=0.3)

    def reference(q, k, v):
        return functional.scaled_dot_product_attention(
            q.transpose(1, 2), k, v, mask, scale=0.3, enable_gqa=True
        )

    inputs = [randn(*shape, device=device, grad=True) for shape in [(2, 40, 4, 16), *[(2, 2, 40, 16)] * 2]]
    function = compiled(attend, dynamic=True) if mode == "compiled" else attend
    assert_same_with_gradients(function, reference, inputs)
    mask.requires_grad_()
    with pytest.raises(RuntimeError, match="no gradient for 'mask'"):
        function(*inputs).sum().backward()
    with pytest.raises(RuntimeError, match="no gradient if it is given 'return_lse'"):
        kernels.attention(*inputs[1:], inputs[2], return_lse=True)[1].sum().backward()


def test_a_write_to_what_backward_needs_is_seen():
    x = randn(8, grad=True) * 1
    y = kernels.relu(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_what_has_no_gradient_raises_only_in_backward(compiled, mode):
    def step(x):
        total, rest = butterfly(x, x, 2.0, False)
        assert rest is None
        return total + x

    x = randn(20, 32, grad=True)
    y = (compiled(step) if mode == "compiled" else step)(x)
    torch.testing.assert_close(y, 4 * x)
    with pytest.raises(RuntimeError, match=r"kernels\.butterfly has no gradient.*no_grad"):
        y.sum().backward()


# Compilers and tracers


def test_a_layer_compiles_whole_for_any_length(device, compiled):
    function = compiled(ours, dynamic=True)
    assert_same_with_gradients(function, theirs, layer(device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_with_gradients(function, theirs, layer(device, rows=11))


@slow
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor(device, compiled, mode):
    function = compiled(ours, backend="inductor", mode=mode)
    for _ in range(4):
        assert_same_with_gradients(function, theirs, layer(device))


def scaling(factor):
    return lambda value, more: value * factor + more


@cubec.func
def halved(value):
    return value / 2


@slow
def test_functions_scalars_dtypes_and_out_compile(compiled):
    def step(x, function, more, axis):
        out = torch.empty_like(x, dtype=torch.float16)
        kernels.map(function, x, more, dtype=np.float16, out=out)
        noise = kernels.random_uniform(x.shape, seed=5, out=torch.empty_like(x))
        return kernels.map(halved, out, dtype=torch.float32) + noise, kernels.argmax(x, axis)

    function, x = compiled(step), randn(4, 6)
    for given in [(scaling(2), 1.0, 0), (scaling(3), 1.0, 0), (scaling(3), 2.5, 1), (scaling(4), 4, -1)]:
        torch.testing.assert_close(function(x, *given), step(x, *given))


def test_each_closure_gets_a_graph_of_its_own(compiled):
    function, x = compiled(lambda x, own: kernels.map(own, x, 1.0), backend="eager"), randn(8)
    for factor in (2, 3):
        torch.testing.assert_close(function(x, scaling(factor)), x * factor + 1)


@slow
def test_functions_that_compiled_code_makes(compiled):
    x = randn(8)
    plain = compiled(lambda x: kernels.map(lambda value: value + 1, x, dtype=np.dtype("f8")), backend="eager")
    torch.testing.assert_close(plain(x), x.double() + 1)
    closing = torch.compile(lambda x, factor: kernels.map(scaling(factor), x, 0.0), backend="eager")
    for factor in (2, 3, 4):
        torch.testing.assert_close(closing(x, factor), x * factor)


@slow
def test_a_scale_that_comes_of_a_shape_compiles(compiled):
    def step(q, k):
        return kernels.attention(q, k, k, scale=2 * q.shape[-1] ** -0.5)

    function = compiled(step, dynamic=True)
    for depth, keys in [(8, 5), (8, 9), (16, 9)]:
        q, k = randn(2, 3, depth), randn(2, keys, depth)
        torch.testing.assert_close(function(q, k), step(q, k))


@slow
def test_the_other_operations_compile(compiled):
    def step(x, weight, targets):
        packed, scales = kernels.quantize_int4(weight, 32)
        y = kernels.layer_norm(kernels.int4_matmul(x, packed, scales))
        dx, dweight = kernels.rms_norm_backward(y, kernels.softmax(y))
        attended, lse = kernels.attention(x, x, x, causal=True, window=3, return_lse=True)
        return dx, dweight, attended, lse, kernels.cross_entropy(kernels.cumsum(y), targets)

    function, weight = compiled(step, dynamic=True), randn(64, 16)
    for rows in (5, 7):
        inputs = randn(rows, 64), weight, torch.arange(rows)
        torch.testing.assert_close(function(*inputs), step(*inputs))


class Model(torch.nn.Module):
    def forward(self, x, weight, bias):
        return ours(x, weight, bias)


@sampled(one_in=2)
@pytest.mark.parametrize(
    "trace",
    [
        lambda inputs: make_fx(ours)(*inputs),
        lambda inputs: make_fx(ours, tracing_mode="symbolic")(*inputs),
        lambda inputs: torch.fx.symbolic_trace(ours),
        lambda inputs: torch.export.export(Model(), tuple(inputs)).module(),
    ],
    ids=["make_fx", "symbolic", "fx", "export"],
)
def test_a_tracer_records_the_calls(trace):
    for _ in range(WARM):
        inputs = [each.detach() for each in layer()]
        ours(*inputs)
    traced = trace(inputs)
    assert "cubec.matmul" in traced.code
    assert_same_with_gradients(traced, theirs, layer())


@sampled(one_in=4)
@pytest.mark.parametrize("name", ["matmul", "gelu", "max", "prod"])
def test_a_backward_graph_holds_no_random_name(name):
    function, *shapes = DIFFERENTIABLE[name]
    inputs = [randn(*shape, grad=True) for shape in shapes]
    traced = make_fx(lambda *given: torch.autograd.grad(function(*given).sum(), given), tracing_mode="fake")
    code = traced(*inputs).code
    assert "'#_" in code and not re.search(r"#[0-9a-f]{16}", code)


def test_meta_tensors_give_shapes_and_errors():
    x = torch.empty(5, 1 << 40, device="meta")
    y = kernels.argmax(x, 0)
    assert (y.shape, y.dtype, y.device.type) == ((1 << 40,), torch.int64, "meta")
    with pytest.raises(cubec.LaunchError, match="'b' needs a row for each column"):
        kernels.matmul(x, x)


@slow
def test_other_arrays_are_a_graph_break():
    torch.compiler.reset()
    array = cubec.client("cpu").array(np.full(8, -1, np.float32))
    step = torch.compile(lambda x: torch.from_dlpack(kernels.relu(array)) + kernels.relu(x), backend="eager")
    assert step(torch.ones(8)).tolist() == [1] * 8


# CUDA


@pytest.mark.parametrize("warm", [1, WARM])
def test_a_training_step_in_a_cuda_graph(cuda, warm):
    inputs, long = layer("cuda", rows=64 + warm), randn(3, 1 << 20, device="cuda")

    def step(function, total):
        y = function(*inputs)
        return y.detach(), *torch.autograd.grad(y.sum(), inputs), total(long.T, 0), total(long, (0, 1))

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(warm):
            step(ours, kernels.sum)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step(ours, kernels.sum)
    for _ in range(2):
        for tensor in (*inputs, long):
            tensor.detach().normal_()
        litter = [torch.full([size], 7.0, device="cuda") for size in (100, 10_000, 1_000_000)]
        graph.replay()
        torch.testing.assert_close(results, step(theirs, torch.sum), rtol=1e-3, atol=1e-2)
        assert all((each == 7).all() for each in litter)


def test_a_histogram_in_a_cuda_graph(cuda):
    x = torch.zeros(12, device="cuda")
    kernels.histogram(x, 3, (0, 12))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        counts = kernels.histogram(x, 3, (0, 12))
    x.copy_(torch.arange(12))
    graph.replay()
    assert counts.tolist() == [4, 4, 4]


def test_cupy_gets_its_own_arrays(cuda):
    cupy = pytest.importorskip("cupy", reason="needs cupy")
    with cupy.cuda.Stream():
        x = cupy.ones((3, 1 << 20), cupy.float32)
        for _ in range(WARM):
            total = kernels.sum(x, 1)
            assert type(total) is cupy.ndarray and total.tolist() == [1 << 20] * 3
