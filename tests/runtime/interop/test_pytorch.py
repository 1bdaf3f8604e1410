"""Autograd and the tracers hear of all that cubec does to a tensor, or the call is refused."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import cubec
from cubec import kernels
from cubec.lang import Buffer, Comptime, MutBuffer, absolute_pos, f32
from tests.runtime.kernels import CUBES, SIZE, load
from tests.sampling import sampled

torch = pytest.importorskip("torch", reason="needs torch")

WARM = 4
"""Rounds enough for the last ones to take the fast path."""
NO_GRADIENT = "cubec's kernels have no gradient|kernels.map has no gradient"


@cubec.kernel(cube_dim=64)
def double(x: Buffer[f32], y: MutBuffer[f32]):
    i = absolute_pos()
    if i < len(y):
        y[i] = 2 * x[i]


@cubec.autotune({"block": [64, 128]}, progress=False)
@cubec.kernel(cube_dim="block")
def tuned_double(x: Buffer[f32], y: MutBuffer[f32], block: Comptime[int]):
    i = absolute_pos()
    if i < len(y):
        y[i] = 2 * x[i]


@cubec.kernel(cube_dim=64)
def descend(weight: MutBuffer[f32], gradient: Buffer[f32], momentum: MutBuffer[f32]):
    i = absolute_pos()
    if i < len(weight):
        momentum[i] += gradient[i]
        weight[i] -= momentum[i]


def twice(value):
    return 2 * value


def replay(client, x, y):
    with client.capture() as graph:
        double.launch(CUBES, x, y)
    graph.replay()


def through_an_array(client, x, y):
    result = client.empty(SIZE, np.float32)
    double.launch(CUBES, x, result)
    result.copy_to(client.from_dlpack(y))


WRITERS = {
    "launch": lambda client, x, y: double.launch(CUBES, x, y),
    "stream": lambda client, x, y: double.launch(CUBES, x, y, stream=client.default_stream),
    "loaded": lambda client, x, y: double.load(x, y).launch(CUBES, x, y),
    "tuned": lambda client, x, y: tuned_double.launch(CUBES, x, y),
    "view": lambda client, x, y: double.launch(CUBES, x.view(2, -1), y.view(2, -1)),
    "borrowed": lambda client, x, y: double.launch(CUBES, x, client.from_dlpack(y).reshape(2, -1)),
    "library": lambda client, x, y: kernels.map(twice, x, out=y),
    "library, borrowed": lambda client, x, y: kernels.map(
        twice, client.from_dlpack(x), out=client.from_dlpack(y)[:]
    ),
    "replay": replay,
    "copy_to": through_an_array,
}
writers = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@pytest.fixture
def full(client):
    return lambda value, **options: torch.full([SIZE], float(value), device=client.name, **options)


@writers
def test_a_write_is_seen_by_autograd(client, full, write):
    for _ in range(WARM):
        weight, x, saved = full(1, requires_grad=True), full(25), full(3)
        loss = (weight * saved).sum()
        write(client, x, saved)
        assert set(saved.tolist()) == {50} and x._version == 0 and not saved.requires_grad
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_each_replay_is_a_write_and_what_runs_nothing_is_none(client, full):
    x, y = full(1), full(7)
    with client.capture() as graph:
        double.launch(CUBES, x, y)
        kernels.relu(x, out=y)
    double.launch(0, x, y)
    tuned_double.winner(CUBES, x, y)
    with pytest.raises(cubec.LaunchError):
        double.launch(CUBES, x.double(), y)
    assert y._version == 0
    for _ in range(WARM):
        before = y._version
        graph.replay()
        assert y._version > before and x._version == 0


@writers
def test_a_write_to_an_array_is_one_to_the_tensors_made_of_it(client, full, write):
    if write in (WRITERS["view"], WRITERS["library, borrowed"]):
        write = lambda client, x, y: kernels.map(twice, x[:], out=y[:])  # noqa: E731
    x, ours = full(25), client.zeros(SIZE, np.float32)
    for _ in range(WARM):
        write(client, x, ours)
    for saved in (torch.from_dlpack(ours), torch.from_dlpack(ours[::-1][::-1]), torch.from_dlpack(ours)):
        loss = (full(1, requires_grad=True) * saved).sum()
        write(client, x, ours)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_export_is_no_write_and_keeps_nothing_alive(client, full):
    weight, used = full(3, requires_grad=True), client.memory_usage().bytes_in_use
    result = kernels.relu(client.from_dlpack(weight))
    loss = (weight * weight * torch.from_dlpack(result).detach()).sum()
    copy = torch.from_dlpack(result, copy=True).detach()
    torch.from_dlpack(result), torch.from_dlpack(client.from_dlpack(weight))
    loss.backward()
    assert set(weight.grad.tolist()) == {18}
    version = copy._version
    kernels.relu(full(1), out=result)
    assert copy._version == version
    del result, loss, copy
    assert client.memory_usage().bytes_in_use <= used


def test_a_copy_from_the_host_is_a_write(client, full):
    y = full(7)
    client.from_dlpack(y)[:2].copy_from(np.ones(2, np.float32))
    assert y._version > 0 and y[:3].tolist() == [1, 1, 7]


def test_tensors_and_borrowed_arrays_take_the_fast_path(client, full):
    x, y, copy = full(1), full(7), load(client, "copy")
    for out in (client.zeros(SIZE, np.float32), y, client.from_dlpack(y)):
        for _ in range(WARM):
            copy.launch(CUBES, x, out)
        assert copy._fast_launch(CUBES, (x, out))
    assert y._version == 2 * (WARM + 1)


@writers
def test_inference_tensors_are_written(client, full, write):
    with torch.inference_mode():
        x, y = full(1), full(7)
        write(client, x, y)
    for _ in range(WARM):
        write(client, y, x)
    assert set(x.tolist()) == {4}


@writers
def test_backward_through_a_write_raises(client, full, write):
    for _ in range(WARM):
        write(client, full(1), full(7))
        x, y = full(1, requires_grad=True), full(7)
        write(client, x, y)
        assert set(y.tolist()) == {2}
        with pytest.raises(RuntimeError, match=NO_GRADIENT):
            torch.autograd.grad(y.sum() + x.sum(), x)


@writers
def test_a_result_that_is_overwritten_has_no_stale_gradient(client, full, write):
    for _ in range(WARM):
        x = full(1, requires_grad=True)
        y = x + 1
        write(client, full(5), y)
        with pytest.raises(RuntimeError, match=NO_GRADIENT):
            (y.sum() + x.sum()).backward()


@writers
def test_no_grad_and_detach_make_a_constant(client, full, write):
    x, first, second = full(1, requires_grad=True), full(7), full(7)
    with torch.no_grad():
        write(client, x, first)
    write(client, x.detach(), second)
    (x * first * second).sum().backward()
    assert set(x.grad.tolist()) == {4}


@pytest.mark.parametrize(
    "take",
    [
        torch.from_dlpack,
        torch.as_tensor,
        lambda result: torch.from_dlpack(result, copy=True),
        lambda result: torch.from_dlpack(result.reshape(2, -1).T),
        lambda result: torch.from_dlpack(kernels.relu(result)),
        lambda result: torch.from_dlpack(cubec.client(result.device).array(result)),
    ],
)
def test_backward_through_an_array_that_the_library_made_raises(client, full, take):
    for _ in range(WARM):
        kernels.softmax(client.from_dlpack(full(1)))
        x = full(1, requires_grad=True)
        result = kernels.softmax(client.from_dlpack(x))
        assert isinstance(result, cubec.runtime.Array) and np.allclose(result.numpy(), 1 / SIZE)
        y = take(result)
        assert y.sum().item() == pytest.approx(1)
        with pytest.raises(RuntimeError, match=NO_GRADIENT):
            ((y * 3).sum() + x.sum()).backward()


def test_a_result_that_is_captured_or_replayed_later_is_in_the_graph(client, full):
    x, middle = full(1, requires_grad=True), client.zeros(SIZE, np.float32)
    with client.capture() as graph:
        captured, later = kernels.relu(client.from_dlpack(x)), kernels.relu(middle)
        tensor = kernels.relu(x)
    early = torch.from_dlpack(captured)
    kernels.relu(x, out=middle)
    graph.replay()
    for y in (early, torch.from_dlpack(later), tensor):
        with pytest.raises(RuntimeError, match=NO_GRADIENT):
            (y.sum() + x.sum()).backward()


def test_a_tensor_that_was_made_before_the_write_joins_the_graph(client, full):
    x, out = full(1, requires_grad=True), client.zeros(SIZE, np.float32)
    y = torch.from_dlpack(out).view(2, -1)
    for _ in range(2):
        kernels.relu(x, out=out)
        with pytest.raises(RuntimeError, match=NO_GRADIENT):
            torch.autograd.grad(y.sum() + x.sum(), x)


def test_inference_with_parameters_leaves_training_as_it_was(client):
    layer, x = torch.nn.Linear(8, 4, device=client.name), torch.ones(3, 8, device=client.name)
    y = kernels.matmul(x, layer.weight.T, bias=layer.bias)
    torch.testing.assert_close(y, layer(x))
    rows = torch.zeros(2, 4, device=client.name)
    for row in rows:  # PyTorch itself would refuse to write these views.
        kernels.relu(layer.bias, out=row)
    torch.testing.assert_close(rows[1], layer.bias.relu())
    layer(x).sum().backward()
    assert set(layer.bias.grad.tolist()) == {3}


def test_integers_and_copies_of_a_tensor_are_constants(client, full):
    x = full(1, requires_grad=True)
    place = kernels.argmax(x)
    for constant in (place, kernels.map(twice, place, dtype=np.float32), client.array(x)):
        assert not torch.from_dlpack(constant).requires_grad


@sampled(one_in=2)
@pytest.mark.parametrize("kind", ["tensor", "array"])
def test_a_refilled_buffer_lets_earlier_graphs_go(client, full, kind):
    out = full(7) if kind == "tensor" else client.zeros(SIZE, np.float32)
    x = full(1, requires_grad=True)
    kernels.relu(x, out=out)
    first = weakref.ref(x)
    x = full(2, requires_grad=True)
    kernels.relu(x, out=out)
    gc.collect()
    assert first() is None
    kernels.relu(full(3)[:5], out=out[:5])
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        torch.autograd.grad(torch.as_tensor(out).sum() + x.sum(), x)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        y = torch.empty_like(x)
        double.launch(CUBES, x, y)
        context.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(context, gradient):
        assert len(context.saved_tensors) == 2
        return kernels.map(twice, gradient)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_training_with_a_function_and_a_step_of_kernels(full, mode):
    weight, momentum = torch.nn.Parameter(full(0)), full(0)
    for _ in range(WARM):
        weight.grad = None
        Double.apply(weight).sum().backward()
        with mode():
            descend.launch(CUBES, weight, weight.grad, momentum)
            kernels.map(lambda value, step: value + step, weight, weight.grad, out=weight)
    assert set(weight.tolist()) == {-12} and weight.is_leaf and not momentum.requires_grad


@writers
def test_a_leaf_is_not_written_from_another_tensor_with_a_gradient(client, full, write):
    x, leaf = full(1, requires_grad=True), full(7, requires_grad=True)
    if write is through_an_array:
        write = lambda client, x, y: client.from_dlpack(x).copy_to(client.from_dlpack(y))  # noqa: E731
    with pytest.raises(cubec.CubecError, match=r"leaf tensor.*torch\.no_grad"):
        write(client, x, leaf)
    assert set(leaf.tolist()) == {7}


def test_a_tangent_is_not_dropped(full):
    for _ in range(WARM):
        double.launch(CUBES, full(1), full(7))
        kernels.relu(full(1))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(full(1), full(1))
        for call in (lambda: double.launch(CUBES, dual, full(7)), lambda: kernels.relu(dual)):
            with pytest.raises(cubec.LaunchError, match="has a tangent"):
                call()


@pytest.mark.parametrize("name", ["copy", "copy2d", "library"])
def test_a_warm_call_refuses_a_shrunk_storage(client, full, name):
    x, y = full(1).view(2, -1)[1:], full(7).view(2, -1)[1:]

    def call():
        return kernels.relu(x, out=y) if name == "library" else load(client, name).launch(CUBES, x, y)

    for _ in range(WARM):
        call()
    y.untyped_storage().resize_(4 * SIZE - 1)
    with pytest.raises(cubec.LaunchError, match="freed or shrunk"):
        call()


# Tracers


def step_with(client, write):
    def step(x):
        y = torch.empty_like(x)
        write(client, x + 1, y)
        return y + 1

    return step


def export(step, x):
    class Model(torch.nn.Module):
        def forward(self, x):
            return step(x)

    return torch.export.export(Model(), (x,)).module()


def make_fx(step, x, **options):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(step, **options)(x)


def faked(step, x):
    with torch._subclasses.FakeTensorMode() as mode:
        step(mode.from_tensor(x))


RECORDERS = {
    "jit": torch.jit.trace,
    "fx": lambda step, x: torch.fx.symbolic_trace(step),
    "make_fx": make_fx,
    "make_fx, before dispatch": lambda step, x: make_fx(step, x, pre_dispatch=True),
    "export": export,
}
TRANSFORMS = {
    "fake": faked,
    "meta": lambda step, x: step(x.to("meta")),
    "vmap": lambda step, x: torch.vmap(step)(x[None]),
    "grad": lambda step, x: torch.func.grad(lambda x: step(x).sum())(x),
    "functionalize": lambda step, x: torch.func.functionalize(step)(x),
}
quiet = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@quiet
@pytest.mark.parametrize("trace", (RECORDERS | TRANSFORMS).values(), ids=RECORDERS | TRANSFORMS)
def test_a_tracer_is_refused(client, full, trace):
    for name, write in WRITERS.items():
        if name == "library" and trace in (*list(RECORDERS.values())[1:], faked, TRANSFORMS["meta"]):
            continue  # They see its operator.
        step = step_with(client, write)
        for _ in range(WARM):
            step(full(1))
        with pytest.raises(cubec.CubecError, match=r"torch\.library\.custom_op"):
            trace(step, full(1))


@quiet
@pytest.mark.parametrize("trace", RECORDERS.values(), ids=RECORDERS)
def test_a_tracer_is_refused_work_on_tensors_from_outside(client, full, trace):
    x, y = full(1), full(7)
    borrowed = client.from_dlpack(x), client.from_dlpack(y)
    ours = client.zeros(SIZE, np.float32)
    torch.from_dlpack(ours)
    with client.capture() as graph:
        double.launch(CUBES, x, y)
    for call in (
        lambda: double.launch(CUBES, ours, ours),
        graph.replay,
        lambda: double.launch(CUBES, x, y),
        lambda: double.launch(CUBES, *borrowed),
        lambda: kernels.relu(borrowed[0], out=y),
        lambda: borrowed[0].copy_to(borrowed[1]),
    ):
        for _ in range(WARM):
            call()
        with pytest.raises(cubec.CubecError, match="is recording"):
            trace(lambda z: (call(), z + y)[1], full(1))  # noqa: B023


@torch.library.custom_op("cubec_tests::double", mutates_args=())
def double_op(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    double.launch(CUBES, x, y)
    return y


double_op.register_fake(torch.empty_like)


@quiet
def test_the_way_out_works(full):
    def step(x):
        return double_op(x + 1) + 1

    whole = torch.compile(step, backend="aot_eager", fullgraph=True)
    for traced in (whole, *(trace(step, full(1)) for trace in RECORDERS.values())):
        assert set(traced(full(2)).tolist()) == {7}
    assert set(torch.vmap(step)(full(2)[None])[0].tolist()) == {7}
    assert set(torch.jit.trace(Double.apply, full(1))(full(2)).tolist()) == {4}


@sampled(one_in=2)
@quiet
@writers
def test_a_call_is_a_graph_break(client, full, write):
    torch.compiler.reset()
    step = torch.compile(step_with(client, write), backend="aot_eager")
    for value in range(WARM):
        assert set(step(full(value)).tolist()) == {2 * value + 3}
    x = full(1, requires_grad=True)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        (step(x).sum() + x.sum()).backward()


@quiet
def test_results_and_functions_under_compile(client, full):
    def step(x):
        return torch.from_dlpack(kernels.relu(client.from_dlpack(x - 1))) + x

    x = full(3, requires_grad=True)
    y = torch.compile(step, backend="aot_eager")(x)
    assert set(y.tolist()) == {5}
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        y.sum().backward()
    x = full(3, requires_grad=True)
    torch.compile(lambda x: Double.apply(x * 3).sum(), backend="aot_eager")(x).backward()
    assert set(x.grad.tolist()) == {6}


@quiet
def test_a_whole_graph_is_refused(cpu):
    step = torch.compile(step_with(cpu, WRITERS["launch"]), backend="eager", fullgraph=True)
    with pytest.raises(torch._dynamo.exc.Unsupported, match=r"torch\.library\.custom_op"):
        step(torch.ones(SIZE))


def test_torch_may_be_imported_after_cubec(tmp_path):
    script = tmp_path / "late.py"
    script.write_text("""
import sys
import numpy as np
import cubec
from cubec import kernels
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32

@cubec.kernel(cube_dim=2)
def double(x: Buffer[f32], y: MutBuffer[f32]):
    y[absolute_pos()] = 2 * x[absolute_pos()]

double.launch(2, np.ones(4, np.float32), np.ones(4, np.float32))
assert "torch" not in sys.modules
import torch

def step(x):
    y = torch.empty_like(x)
    double.launch(2, x + 1, y)
    return kernels.cumsum(y) + 1

print(torch.compile(step, backend="eager")(torch.ones(4)).tolist())
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout == "[5.0, 9.0, 13.0, 17.0]\n", done.stderr
