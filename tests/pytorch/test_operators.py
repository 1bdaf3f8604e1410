"""`cubec.torch.op`."""

import inspect
from typing import TypeVar

import pytest
import torch
from torch import Tensor

import cubec
import cubec.torch
from cubec import kernels
from cubec.lang import Buffer, Comptime, MutBuffer, absolute_pos
from tests.sampling import sampled, slow

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
T = TypeVar("T")


@cubec.kernel(cube_dim=64)
def multiply(x: Buffer[T], y: Buffer[T], z: MutBuffer[T], factor: T):
    if (i := absolute_pos()) < len(z):
        z[i] = factor * x[i] * y[i]


@cubec.autotune({"block": [64, 128]}, progress=False)
@cubec.kernel(cube_dim="block")
def add_one(x: MutBuffer[T], block: Comptime[int]):
    if (i := absolute_pos()) < len(x):
        x[i] += 1


def times(x, y, factor):
    z = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    multiply.launch(cubec.units(x.numel()), x.contiguous(), y.contiguous(), z, factor)
    return z


def product_backward(dz: Tensor, x: Tensor, y: Tensor, factor: float) -> tuple[Tensor, Tensor]:
    return times(dz, y, factor), times(dz, x, factor)


@cubec.torch.op(backward=product_backward)
def product(x: Tensor, order: Tensor, y: Tensor, *, factor: float = 2.0) -> Tensor:
    return times(x, y, factor)


def pair_backward(dy: "Tensor", dtotal: Tensor, result: list[Tensor]) -> "Tensor":
    return times(dy, result[0].sqrt(), 2.0) + dtotal


@cubec.torch.op(backward=pair_backward)
def square_and_sum(x: Tensor, axes: list[int], unused: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return times(x, x, 1.0), kernels.sum(x, tuple(axes), keepdims=True)


@cubec.torch.op(mutates=["x"])
def increment(x: Tensor) -> None:
    add_one.launch(cubec.units(x.numel()), x)


@cubec.torch.op
def square(x: Tensor) -> Tensor:
    return times(x, x, 1.0)


def inputs(device="cpu", length=130):
    x, y = (torch.rand(length, device=device, dtype=torch.float64).add(1).requires_grad_() for _ in range(2))
    return x, torch.arange(3, device=device), y


def test_gradcheck(device):
    assert torch.autograd.gradcheck(lambda *given: product(*given, factor=3.0), inputs(device, 5))
    assert torch.autograd.gradcheck(lambda x: square_and_sum(x, [0]), inputs(device, 5)[:1])


@sampled(one_in=3)
@pytest.mark.parametrize("name", ["product", "pair", "increment"])
def test_opcheck(device, name):
    x, order, y = inputs(device)
    call = {"product": (product, (x, order, y)), "pair": (square_and_sum, (x, [0]))}
    results = torch.library.opcheck(*call.get(name, (increment, (x.detach(),))))
    assert set(results.values()) == {"SUCCESS"}


def step(x, order, y):
    more = y.detach().clone()
    increment(more)
    return (product(x, order, y) * more).sum()


def check_step(function, device, length):
    x, _, y = given = inputs(device, length)
    loss, expected = function(*given), (2 * x * y * (y.detach() + 1)).sum()
    torch.testing.assert_close(*((each, *torch.autograd.grad(each, (x, y))) for each in (loss, expected)))


def test_operators_compile_whole_for_any_length(device, compiled):
    function = compiled(step, dynamic=True)
    check_step(function, device, 130)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_step(function, device, 200)


@slow
def test_inductor(device, compiled):
    check_step(compiled(step, backend="inductor"), device, 130)


def test_an_operator_in_a_cuda_graph(cuda):
    x = torch.zeros(130, device="cuda")
    square(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = square(x)
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [9] * 130


@cubec.torch.op(mutates="z")
def square_into(x: Tensor, z: Tensor) -> None:
    multiply.launch(cubec.units(x.numel()), x, x, z, 1.0)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_backward_raises_if_it_reaches_a_write(compiled, mode):
    def filled(x):
        z = torch.full((2, len(x)), -7.0, dtype=x.dtype)
        square_into(x, z[1])
        return z[1] + x

    def overwritten(x):
        z = x + 1
        square_into(x.detach(), z)
        return z + x

    x = inputs()[0]
    for function in (filled, overwritten):
        y = (compiled(function) if mode == "compiled" else function)(x)
        torch.testing.assert_close(y, x * x + x)
        with pytest.raises(RuntimeError, match="square_into has no gradient"):
            y.sum().backward()
    square_into(torch.ones_like(x), x)
    assert x.is_leaf and (x == 1).all()


def test_compiled_code_may_return_what_has_no_gradient(compiled):
    x = inputs()[0]
    loss, *_ = compiled(lambda x: (2 * x.sum(), square(x), kernels.map(abs, x)))(x)
    loss.backward()
    assert (x.grad == 2).all()


def test_a_tangent_is_refused(compiled):
    x = inputs()[0].detach()
    with pytest.raises(cubec.LaunchError, match="square: a tensor has a tangent"):
        torch.func.jvp(lambda x: square(x) + x, (x,), (x,))
    assert torch.equal(torch.func.jvp(lambda y: square(x) * y, (x,), (x,))[1], x * x * x)
    with pytest.raises(RuntimeError, match="relu: a tensor has a tangent"):
        compiled(lambda x: torch.func.jvp(lambda x: kernels.relu(x) + x, (x,), (x,)))(x)


def test_a_generic_launch_orders_no_streams(monkeypatch):
    """A CUDA graph's capture would fail."""
    monkeypatch.setattr(cubec.Client, "from_dlpack", None)
    x = torch.full([130], 3, dtype=torch.int32)
    assert times(x, x, 2).tolist() == [18] * 130


def test_with_no_backward_it_raises_only_in_backward(compiled):
    x = inputs()[0]
    for function in (square, compiled(lambda x: square(x))):
        y = function(x)
        torch.testing.assert_close(y, x * x)
        with pytest.raises(RuntimeError, match="square has no gradient"):
            y.sum().backward()


def test_a_wrong_backward_is_named():
    def forward(x: Tensor, y: Tensor) -> Tensor:
        return x * y

    def out_of_order(x: Tensor, dz: Tensor) -> Tensor: ...

    def misspelt(dz: Tensor, why: Tensor) -> Tensor: ...

    def too_few(dz: Tensor, y: Tensor) -> Tensor:
        return dz * y

    with pytest.raises(cubec.LaunchError, match=r"gradients first.*\(x, y, result\)"):
        cubec.torch.op(forward, backward=out_of_order)
    with pytest.raises(cubec.LaunchError, match="writes its arguments"):
        cubec.torch.op(forward, backward=too_few, mutates="x")
    for backward, words in [(misspelt, "each of 1 results"), (too_few, "2 tensors of floats.*returns 1")]:
        with pytest.raises(cubec.LaunchError, match=words):
            cubec.torch.op(forward, backward=backward)(*inputs()[::2]).sum().backward()


@pytest.mark.parametrize("annotation", [Tensor, tuple[Tensor, Tensor], list[Tensor]], ids=str)
@pytest.mark.parametrize("gradients", [None, (torch.ones(2), None)], ids=["all", "one"])
def test_a_gradient_of_none_is_named(annotation, gradients):
    def forward(x: Tensor, y: Tensor) -> Tensor:
        return x * y

    def backward(dz: Tensor) -> annotation:
        return gradients

    with pytest.raises(cubec.LaunchError, match=r"forward: its backward returns None .*torch\.zeros_like"):
        cubec.torch.op(forward, backward=backward)(*inputs()[::2]).sum().backward()


def test_an_optional_gradient_is_refused_at_once():
    def backward(dz: Tensor) -> tuple[Tensor, Tensor | None]: ...

    with pytest.raises(cubec.LaunchError, match=r"backward's annotations; .*torch\.zeros_like"):
        cubec.torch.op(product.__wrapped__, backward=backward, name="tests::optional")


def test_the_plain_function_is_kept():
    x = torch.arange(3.0)
    assert inspect.isfunction(product.__wrapped__)
    assert product.__wrapped__(x, None, x, factor=3.0).tolist() == [0, 3, 12]
