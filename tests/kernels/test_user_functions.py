"""A fault in a map's function or in an activation is shown in the user's code, with no line of ours."""

import math

import numpy as np
import pytest

import cubec
from cubec import kernels
from tests.kernels.devices import on

X = np.full((2, 2), 2, np.float32)


def by_map(function):
    return kernels.map(function, X)


def by_matmul(function):
    return kernels.matmul(X, X, activation=function)


def branches(x):
    return x if x > 3 else -x


def forgets(x):
    x + 1


@cubec.func
def misspells(x):
    return math.sqr(x)


@cubec.func
def takes_two(x, y):
    return x + y


@pytest.mark.parametrize("operation", [by_map, by_matmul])
@pytest.mark.parametrize(
    ("function", "line", "cause"),
    [
        (misspells, "math.sqr(x)", "did you mean 'sqrt'"),
        (forgets, "return kernels.", "forgets returned None"),
        (takes_two, "return kernels.", "argument: 'y'"),
        (lambda: 1, "return kernels.", "takes 0 positional arguments"),
        (lambda x: "x", "return kernels.", "returned a str"),
        (lambda x: 2**70, "return kernels.", "does not fit 64 bits"),
        (lambda x: x & 1, "return kernels.", "f32"),
        (kernels.gelu, "return kernels.", "it is a value in a kernel"),
        (np.mean, "return kernels.", "NumPy cannot take"),
    ],
)
def test_a_fault(operation, function, line, cause):
    with pytest.raises(cubec.CompileError) as caught:
        operation(function)
    message = str(caught.value)
    assert cause in message and line in message.splitlines()[1], message
    places = [text for text in message.splitlines() if not text.startswith(" ")]
    assert all(place.startswith(__file__) for place in places), message


@pytest.mark.parametrize("function", [branches, lambda x: math.sqrt(x)])
def test_an_ordinary_function_may_branch_and_call_math(function):
    np.testing.assert_allclose(by_map(function), np.full((2, 2), function(2.0)), rtol=1e-6)
    np.testing.assert_allclose(by_matmul(function), np.full((2, 2), function(8.0)), rtol=1e-6)


@on("cpu", "cuda")
def test_pythons_own_functions_serve_as_activations(device):
    assert (device.call(kernels.matmul, X, X, activation=math.log2, like=X) == 3).all()
    assert (device.call(kernels.matmul, X, X, activation=np.cbrt, like=X) == 2).all()
