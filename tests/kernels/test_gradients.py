"""The rules that PyTorch and JAX share, run on NumPy's arrays against finite differences."""

import numpy as np
import pytest

from cubec import kernels
from cubec.kernels import gradients
from cubec.kernels.operations.operation import Operation
from tests.sampling import slow

FUNCTIONS = gradients.ArrayFunctions(np.broadcast_to, np.flip, lambda matrix: matrix.flags.f_contiguous)


def recorded(function, *arrays):
    """Of the one operation that `function` calls, whose first operands are `arrays`."""
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Operation, "__call__", lambda *call: calls.append(call))
        function(*arrays)
    [(operation, given, options, _, _, *scalars)] = calls
    operands = given[: -len(operation.outs(None))]
    wanted = [array is not None and array.dtype.kind == "f" for array in operands]
    return gradients.record(operation, operands, options, *(scalars or [()]), wanted, FUNCTIONS)


def check(function, *arrays):
    rng = np.random.default_rng(1)
    result, saved, backward = recorded(function, *arrays)
    np.testing.assert_array_equal(result, function(*arrays))
    dy = np.asarray(rng.standard_normal(result.shape))
    for place, (array, gradient) in enumerate(zip(arrays, backward(dy, *saved), strict=False)):
        assert (gradient.shape, gradient.dtype) == (array.shape, array.dtype)
        step = 1e-6 * rng.standard_normal(array.shape)
        up, down = (
            function(*arrays[:place], np.asarray(array + s), *arrays[place + 1 :]) for s in (step, -step)
        )
        np.testing.assert_allclose(
            (gradient * step).sum(), (dy * (up - down)).sum() / 2, rtol=1e-6, atol=1e-13
        )


def fused(activation):
    return lambda a, b, bias: kernels.matmul(a, b, bias=bias, activation=activation)


CASES = {
    "matrices": (kernels.matmul, (3, 4), (4, 5)),
    "batch": (fused(None), (2, 3, 4), (4, 5), (5,)),
    "broadcast": (kernels.matmul, (2, 1, 3, 4), (3, 4, 5)),
    "row": (fused(None), (4,), (2, 4, 5), (5,)),
    "column": (fused("silu"), (2, 3, 4), (4,), (1,)),
    "dot": (kernels.matmul, (4,), (4,)),
    "empty": (kernels.matmul, (2, 0, 4), (4, 5)),
    "fused": (fused("gelu"), (3, 4), (4, 5), (5,)),
    "gelu_tanh": (lambda x: kernels.gelu(x, "tanh"), (50,)),
    **{name: (getattr(kernels, name), (5, 10)) for name in ("gelu", "relu", "silu", "sigmoid", "sum", "min")},
    "mean": (lambda x: kernels.mean(x, (0, -1)), (3, 4, 5)),
    "max": (lambda x: kernels.max(x, 1, keepdims=True), (3, 4, 5)),
    "prod": (lambda x: kernels.prod(x, 1), (3, 4)),
    "softmax": (lambda x: kernels.softmax(x, 0), (3, 4)),
    "layer_norm": (kernels.layer_norm, (3, 4), (4,), (4,)),
    "rms_norm": (lambda x: kernels.rms_norm(x, eps=0.5), (3, 4)),
    "cross_entropy": (lambda x: kernels.cross_entropy(x, np.array([0, 1, 3]), 1), (3, 4)),
    "reversed": (kernels.transpose, (3, 4, 5)),
    "transpose": (lambda x: kernels.transpose(x, (1, -1, 0)), (3, 4, 5)),
    "cumsum": (lambda x: kernels.cumsum(x, None), (3, 4)),
    "scan": (lambda x: kernels.scan(x, 0, exclusive=True), (3, 4)),
}


@slow
@pytest.mark.parametrize("name", CASES)
def test_a_rule_agrees_with_finite_differences(name):
    function, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    check(function, *(rng.standard_normal(shape) for shape in shapes))


@slow
def test_a_transposed_matrix_gets_a_gradient_of_its_layout():
    a, w = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(5, 4)
    check(kernels.matmul, a, w.T)
    y, saved, backward = recorded(kernels.matmul, a, w.T)
    assert backward(y, *saved)[1].T.flags.c_contiguous


@slow
def test_ties_share_a_gradient_and_zeros_have_one():
    x = np.array([[2.0, 0, 2], [0, 3, 0]])
    for function, expected in [
        (kernels.max, [[0.5, 0, 0.5], [0, 1, 0]]),
        (kernels.prod, [[0, 4, 0], [0] * 3]),
    ]:
        _, saved, backward = recorded(lambda x, function=function: function(x, 1), x)
        assert backward(np.ones(2), *saved)[0].tolist() == expected


@pytest.mark.parametrize(
    "function",
    [lambda x: kernels.map(abs, x), lambda x: kernels.scan(x, op="max"), lambda x: fused(abs)(x, x, None)],
)
def test_what_has_no_gradient_says_so(function):
    with pytest.raises(gradients.MissingGradient, match="has no gradient"):
        recorded(function, np.ones((2, 2)))
