"""A user's kernels in `cubec.jax.op`."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace
from typing import TypeVar

import numpy as np
import pytest

import cubec
import cubec.jax
from cubec import kernels, tile
from cubec.lang import (
    Atomic,
    Buffer,
    Comptime,
    MutBuffer,
    MutTensor,
    Tensor,
    Vec,
    absolute_pos,
    atomic_add,
    cube_pos_x,
    f32,
    i32,
)
from tests.helpers import ROOT
from tests.sampling import sampled, slow

jax = pytest.importorskip("jax", reason="needs jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("platform")
op, empty, empty_like, mutable = cubec.jax.op, cubec.jax.empty, cubec.jax.empty_like, cubec.jax.mutable

T = TypeVar("T")
SAXPY = ROOT / "examples" / "saxpy.cube"
ERRORS = jax.errors.JaxRuntimeError, ValueError
"""JAX raises the second if a function that it has run before fails before the call returns."""
SIZE = 300
RAMP = np.arange(SIZE, dtype=np.float32)


@cubec.kernel(cube_dim=64)
def multiply(x: Buffer[f32], y: Buffer[f32], a: f32, z: MutBuffer[f32]):
    i = absolute_pos()
    if i < len(z):
        z[i] = a * x[i] * y[i]


def product_backward(dz, x, y, a):
    return product(dz, y, a), product(dz, x, a)


@op(backward=product_backward)
def product(x, y, a=1.0):
    z = mutable(jnp.full_like(x, -77))
    multiply.launch(cubec.units(x.size), x, y, a, z)
    return z


@op
def square(x):
    y = empty_like(x)
    multiply.launch(cubec.units(x.size), x, x, 1.0, y)
    return y


@pytest.mark.parametrize("around", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_result_and_its_gradients(around, platform):
    x, y = jnp.asarray(RAMP), jnp.asarray(RAMP + 1)
    z = around(lambda x, y: product(x, y, a=2.0))(x, y)
    assert z.tolist() == (2 * RAMP * (RAMP + 1)).tolist()
    assert z.devices() == {jax.devices(platform)[0]}
    dx, dy = around(jax.grad(lambda x, y: product(x, y, 2.0).sum(), (0, 1)))(x, y)
    assert (dx.tolist(), dy.tolist()) == ((2 * y).tolist(), (2 * x).tolist())


def test_a_jitted_function_gives_each_gradient_in_any_order():
    jitted = jax.jit(product)
    for place in (0, 1, 0):
        gradient = jax.grad(lambda *arrays: jitted(*arrays).sum(), place)(RAMP, RAMP + 1)
        assert gradient.tolist() == (RAMP + 1 - place).tolist()


def test_a_second_derivative_under_vmap_and_scan():
    def cube(x):
        return jax.lax.scan(lambda total, _: (product(total, x), None), x, length=2)[0].sum()

    curvature = jax.jit(jax.vmap(jax.grad(lambda x: jax.grad(cube)(x).sum())))
    assert curvature(RAMP.reshape(3, 100)).ravel().tolist() == (6 * RAMP).tolist()


def test_the_kernel_gets_xlas_own_buffers_and_stream(platform, monkeypatch):
    seen, launch = [], cubec.lang.kernels.PythonKernel.launch

    def spy(kernel, count, x, *args, **keywords):
        launch(kernel, count, x, *args, **keywords)
        if isinstance(x, cubec.runtime.Array):
            seen.append((x.device, x.address, args[-1].address, args[-1]._memory.home))

    monkeypatch.setattr(cubec.lang.kernels.PythonKernel, "launch", spy)
    x = jnp.asarray(RAMP)
    y = jax.jit(lambda x: square(x))(x).block_until_ready()
    [(device, source, destination, stream)] = seen
    assert device == cubec.client(platform).name
    assert (source, destination) == (x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer())
    assert bool(stream) == (platform == "cuda")


def test_launches_are_in_order_with_xlas_work(platform):
    """Each step is long enough that the next would overtake it on another stream."""
    if platform == "cpu":
        pytest.skip("on the CPU, every launch has ended when it returns")

    def step(_, x):
        return kernels.sum(jnp.stack([product(x + 1, jnp.ones_like(x)), jnp.zeros_like(x)]), 0)

    run = jax.jit(lambda x: jax.lax.fori_loop(0, 20, step, x))
    y = run(jnp.zeros(1 << 24))
    assert (float(y.min()), float(y.max())) == (20, 20)


@cubec.kernel(cube_dim=64)
def count(keys: Buffer[i32], counts: MutBuffer[Atomic[i32]]):
    if absolute_pos() < len(keys):
        atomic_add(counts[keys[absolute_pos()]], 1)


@cubec.kernel(cube_dim=64)
def shift(x: Buffer[f32], y: MutBuffer[f32]):
    i = absolute_pos()
    if 0 < i < len(x):
        y[i] = x[i - 1]


def test_a_mutable_array_starts_with_its_values_and_leaves_them_be():
    @jax.jit
    @op
    def run(keys, start, x):
        counts, x = mutable(start), x + 1
        count.launch(cubec.units(SIZE), keys, counts)
        halfway = counts[1:]
        count.launch(cubec.units(SIZE), keys, counts)
        shifted = mutable(x)  # Nothing needs x later, but the kernel reads it while it writes.
        shift.launch(cubec.units(SIZE), x, shifted)
        return {"halfway": halfway, "counts": counts}, shifted

    start = jnp.array([1, 2, 3])
    found, shifted = run(np.arange(SIZE) % 3, start, RAMP)
    assert (found["halfway"].tolist(), found["counts"].tolist()) == ([102, 103], [201, 202, 203])
    assert start.tolist() == [1, 2, 3]
    assert shifted.tolist() == [1, *range(1, SIZE)]


def test_scalars_and_counts_may_be_tracers():
    @jax.jit
    @op
    def run(x, a, cubes):
        y = mutable(jnp.full_like(x, -77))
        multiply.launch(cubes, x, x, a, y)
        return y

    for a, cubes in (2.0, 2), (3.0, 4):
        assert run(RAMP, a, cubes).tolist() == np.where(64 * cubes > RAMP, a * RAMP**2, -77).tolist()


@cubec.kernel(cube_dim=64)
def reverse(x: Buffer[T], y: MutBuffer[T]):
    if absolute_pos() < len(x):
        y[absolute_pos()] = x[len(x) - 1 - absolute_pos()]


DTYPES = "bool int8 uint16 uint32 int64 uint64 float16 bfloat16 float64 complex64 complex128"


@sampled(one_in=14)
@pytest.mark.parametrize("dtype", [*DTYPES.split(), "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_a_dtype(dtype):
    @jax.jit
    @op
    def run(x):
        y = empty(x.shape, dtype)
        reverse.launch(cubec.units(x.size), x, y)
        return y

    with jax.enable_x64(True):
        x = (2.0 ** (RAMP % 7) - (dtype == "bool")).astype(jnp.dtype(dtype))
        y = np.asarray(run(x))
    assert y.dtype == x.dtype and y.tobytes() == x[::-1].tobytes()


def test_subnormals_survive_and_the_threads_arithmetic_is_left_alone():
    tiny = np.full(SIZE, 1e-40, np.float32)
    assert np.asarray(jax.jit(product)(tiny, RAMP)).tobytes() == (tiny * RAMP).tobytes()
    assert np.longdouble(9) % 7 == 2


@dataclasses.dataclass(frozen=True)
class Scaled:
    values: Buffer[f32]
    factor: f32


@cubec.autotune({"block": [32, 64]}, progress=False)
@cubec.kernel(cube_dim="block")
def unpack(source: Scaled, y: MutBuffer[f32], block: Comptime[int]):
    if absolute_pos() < len(y):
        y[absolute_pos()] += source.values[absolute_pos()] * source.factor


@tile.kernel
def tripled(x: Tensor[f32, 1], y: MutTensor[f32, 1]):
    start = (64 * cube_pos_x(),)
    tile.store(y, start, 3 * tile.load(x, start, (64,)))


class Scaler:
    factor = 3

    @cubec.kernel(cube_dim=64)
    def scale(self, x: Buffer[f32], y: MutBuffer[f32]):
        if absolute_pos() < len(y):
            y[absolute_pos()] = x[absolute_pos()] * self.factor


LAUNCHES = {
    "tuned": lambda x, y, _: unpack.launch(cubec.units(SIZE), Scaled(x, 3.0), y=y),
    "tiles": lambda x, y, _: tripled.launch(5, x, y),
    "method": lambda x, y, _: Scaler().scale.launch(5, x, y),
    "text": lambda x, y, on: cubec.client(on).kernel(cubec.load(SAXPY), "saxpy").launch(2, x, y, 3.0),
}


@sampled(one_in=4)
@pytest.mark.parametrize("kind", LAUNCHES)
def test_another_kind_of_kernel(kind, platform):
    @jax.jit
    @op
    def run(x):
        y = mutable(jnp.zeros_like(x))
        LAUNCHES[kind](x, y, platform)
        return y

    assert run(RAMP).tolist() == (3 * RAMP).tolist()


def test_a_kernel_keeps_the_values_that_its_variables_had():
    @jax.jit
    @op
    def run(x):
        y = mutable(x)
        for factor in (2, 3):

            @cubec.kernel(cube_dim=64)
            def scale(y: MutBuffer[f32]):
                if absolute_pos() < len(y):
                    y[absolute_pos()] *= factor  # noqa: B023

            scale.launch(cubec.units(SIZE), y)
        return y

    assert run(RAMP).tolist() == (6 * RAMP).tolist()


class Settings:
    of_class = 1

    def __init__(self):
        self.own, self.inner = 1, SimpleNamespace(factor=1)

    @cubec.func
    def nested(self):
        return self.inner.factor

    @cubec.kernel(cube_dim=4)
    def scale(self, y: MutBuffer[f32]):
        y[absolute_pos()] *= self.own * self.of_class * self.nested()


NUMBER = IN_HELPER = 1
LANES, SETTINGS, TABLES = 2, Settings(), {"list": [1], "array": np.ones(1)}
MODULE = ModuleType("settings")
MODULE.factor = 1


@cubec.func
def helper():
    return IN_HELPER


@cubec.kernel(cube_dim=4)
def scale_by_globals(y: MutBuffer[f32]):
    both: Vec[f32, LANES] = NUMBER * helper() * MODULE.factor * Settings.of_class * SETTINGS.inner.factor
    y[absolute_pos()] *= both[1] * TABLES["list"][0] * float(TABLES["array"][0])


def test_a_kernel_keeps_the_values_that_its_globals_had(monkeypatch):
    @op
    def run(x):
        scale_by_globals.launch(2, y := mutable(x))
        return y

    x = jnp.ones(8)
    early = jax.jit(lambda x: run(x)).lower(x).compile()
    for owner in vars(MODULE), vars(SETTINGS.inner):
        monkeypatch.setitem(owner, "factor", 2)
    for name in "NUMBER", "IN_HELPER":
        monkeypatch.setitem(globals(), name, 2)
    monkeypatch.setattr(Settings, "of_class", 2)
    TABLES["list"][0] = TABLES["array"][0] = 2
    try:
        assert (early(x).tolist(), jax.jit(lambda x: run(x))(x).tolist()) == ([1] * 8, [2**7] * 8)
    finally:
        TABLES["list"][0] = TABLES["array"][0] = 1


def test_a_method_keeps_the_values_that_its_attributes_had():
    @jax.jit
    @op
    def run(x):
        settings.scale.launch(2, y := mutable(x))
        settings.own, settings.of_class, settings.inner.factor = 2, 3, 5
        settings.scale.launch(2, y)
        return y

    settings = Settings()
    assert run(jnp.ones(8)).tolist() == [30] * 8
    settings.own = 7
    assert run(jnp.ones(8)).tolist() == [30] * 8


@dataclasses.dataclass(frozen=True)
class Weights:
    values: tuple


@sampled(one_in=3)
@pytest.mark.parametrize(
    "weights",
    [[2, 3], np.array([2, 3]), Weights((2, 3)), SimpleNamespace(values=(2, 3))],
    ids=lambda each: type(each).__name__,
)
def test_a_compile_time_argument_is_translated_once(weights):
    @cubec.kernel(cube_dim=64)
    def weigh(y: MutBuffer[f32], weights: Comptime[object]):
        for weight in weights.values if hasattr(weights, "values") else weights:
            y.padded[absolute_pos()] *= int(weight)

    @jax.jit
    @op
    def run(x):
        weigh.launch(5, y := mutable(x), weights)
        return y

    for _ in range(3):
        assert run(RAMP).tolist() == (6 * RAMP).tolist()
    assert sum(map(len, weigh._specialiser._variants.values())) == 1


def test_several_results_and_arguments_without_gradients():
    def backward(dy, dkeys, result, x):
        assert dkeys is None and result[1].dtype == np.int32
        return product(dy, x, 2.0), None

    @op(backward=backward)
    def both(x, keys, unused):
        return square(x), keys + 1

    dx, dunused = jax.jit(jax.grad(lambda x, y: both(x, jnp.arange(3), y)[0].sum(), (0, 1)))(RAMP, RAMP)
    assert (dx.tolist(), dunused.tolist()) == ((2 * RAMP).tolist(), [0] * SIZE)


def test_threads_each_get_their_own_results_and_faults(platform):
    jitted = jax.jit(product)

    def work(number):
        with jax.default_device(jax.devices(platform)[0]):
            try:
                return jitted(RAMP, np.full(SIZE - number % 2, number, np.float32)).tolist()
            except ERRORS as error:
                return "out of bounds" in str(error)

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(work, range(40)))
    assert found == [True if number % 2 else (number * RAMP).tolist() for number in range(40)]


def test_a_fault_is_the_calls_error_each_time(platform):
    run = jax.jit(lambda x, y: jax.lax.fori_loop(0, 3, lambda _, x: product(x, y) + 1, x))
    for _ in range(4):
        with pytest.raises(ERRORS, match=r"KernelFault: .*test_operators.py.*%y has length 5"):
            run(RAMP, RAMP[:5]).block_until_ready()
        assert run(RAMP, np.ones(SIZE, np.float32)).tolist() == (RAMP + 3).tolist()
    cubec.client(platform).sync()


def test_the_host_waits_only_for_a_kernel_that_can_fault(platform, monkeypatch):
    if platform == "cpu":
        pytest.skip("on the CPU, every launch has ended when it returns")

    @op
    def counted(keys):
        count.launch(cubec.units(SIZE), keys, counts := mutable(jnp.zeros(3, np.int32)))
        return counts

    safe, keys = jax.jit(lambda x: kernels.sum(kernels.relu(x))), np.arange(SIZE) % 3
    stream = type(cubec.client(platform).default_stream)
    waits, sync = [], stream.sync
    monkeypatch.setattr(stream, "sync", lambda self: (waits.append(self), sync(self)))
    for _ in range(3):
        assert (float(safe(RAMP)), waits) == (RAMP.sum(), [])
    for done in range(1, 4):
        assert (jax.jit(counted)(keys).tolist(), len(waits)) == ([100] * 3, done)


def test_a_launchs_error_is_the_calls():
    with pytest.raises(ERRORS, match=r"LaunchError: kernel 'multiply'.*'x'.*int32"):
        jax.jit(square)(np.arange(SIZE)).block_until_ready()


@slow
def test_what_a_kernel_prints_is_shown(capsys):
    @cubec.kernel(cube_dim=1)
    def show(x: Buffer[f32], y: MutBuffer[f32]):
        y[0] = x[7]
        print(x[7])

    @op
    def run(x):
        show.launch(1, x, y := empty(1, np.float32))
        return y

    assert jax.jit(run)(RAMP).tolist() == [7]
    assert float(capsys.readouterr().out) == 7


def test_a_launch_with_no_backward_raises_in_the_backward_pass():
    with pytest.raises(NotImplementedError, match="kernel 'multiply' has no gradient"):
        jax.eval_shape(jax.grad(lambda x: square(x).sum()), RAMP)


def in_a_loop(x):
    y = empty_like(x)
    jax.lax.fori_loop(0, 3, lambda *_: multiply.launch(5, x, x, 1.0, y), None)


def gradient_by(backward):
    return jax.grad(lambda x: op(square, backward=backward)(x).sum())


MISTAKES = {
    "it writes 'z', but JAX's arrays never change": lambda x: multiply.launch(5, empty_like(x), x, 1.0, x),
    "it writes 'y', but": lambda x: unpack.launch(5, Scaled(x, 3.0), y=jnp.empty_like(x)),
    "no array to write": lambda x: multiply.launch(5, x, x, 1.0),
    "leave out 'stream'": lambda x: multiply.launch(5, x, x, 1.0, empty_like(x), stream=1),
    "compiled for 'block', which is a tracer": lambda x: unpack.kernel.launch(
        5, Scaled(x, 1.0), empty_like(x), x[0]
    ),
    "made outside the loop": in_a_loop,
    "cannot take a MutableArray": lambda x: product(empty_like(x), x),
    "must take the gradients first": gradient_by(lambda x, dy: dy),
    "a gradient for each of 1 results": gradient_by(lambda dy, dz: dy),
    "each of the 1 arrays of floats among the arguments, but returns 2": gradient_by(lambda dy: (dy, dy)),
    r"of shape \[300\] has the shape \[299\]": gradient_by(lambda dy: dy[1:]),
    "takes functions": lambda x: op("name"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_found_while_tracing(message):
    with pytest.raises(cubec.LaunchError, match=message):
        jax.eval_shape(op(MISTAKES[message]), RAMP)


def test_a_launch_outside_an_op_says_where_it_belongs():
    with pytest.raises(cubec.LaunchError, match=r"cubec\.jax\.op"):
        jax.eval_shape(lambda x: multiply.launch(5, x, x, 1.0, x), RAMP)
