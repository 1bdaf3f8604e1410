"""Calls of the library on tracers, against JAX's own functions."""

import numpy as np
import pytest

import cubec
from cubec import kernels
from tests.sampling import sampled, slow

jax = pytest.importorskip("jax", reason="needs jax")
jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("platform")


def normal(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape), dtype) for shape in shapes]


def assert_close(ours, theirs, tolerance=2e-5):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert isinstance(one, jax.Array) and (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(np.float64(one), np.float64(other), rtol=tolerance, atol=tolerance)


def product(a, b):
    return jnp.matmul(a, b, precision="highest")


def attention(q, k, v, mask=0):
    return product(jax.nn.softmax(product(q, k.mT) / np.float32(q.shape[-1] ** 0.5) + mask), v)


def layer_norm(x, weight, bias):
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias


def hypot(x, y, scale):
    return (x * x + y * y) ** 0.5 * scale


def softmax(x):
    return kernels.softmax(x, 0)


CASES = {
    "matmul": (kernels.matmul, product, (2, 9, 8), (8, 5)),
    "fused": (
        lambda a, b, bias: kernels.matmul(a, b, bias=bias, activation="silu"),
        lambda a, b, bias: jax.nn.silu(product(a, b) + bias),
        *[(9, 8), (8, 5), (5,)],
    ),
    "column": (kernels.matmul, product, (9, 8), (8,)),
    "row": (kernels.matmul, product, (8,), (2, 8, 5)),
    "dot": (kernels.matmul, product, (8,), (8,)),
    "attention": (kernels.attention, attention, (2, 5, 8), (2, 7, 8), (2, 7, 8)),
    "gelu": (kernels.gelu, lambda x: jax.nn.gelu(x, approximate=False), (3, 700)),
    "softmax": (softmax, lambda x: jax.nn.softmax(x, 0), (7, 5)),
    "layer_norm": (kernels.layer_norm, layer_norm, (5, 33), (33,), (33,)),
    "cross_entropy": (
        lambda x: kernels.cross_entropy(x, jnp.arange(5)),
        lambda x: -jnp.diagonal(jax.nn.log_softmax(x)),
        (5, 9),
    ),
    "sum": (kernels.sum, jnp.sum, (7, 5)),
    "mean": (lambda x: kernels.mean(x, (0, -1)), lambda x: x.mean((0, -1)), (3, 4, 5)),
    "max": (lambda x: kernels.max(x, 1, keepdims=True), lambda x: x.max(1, keepdims=True), (7, 5)),
    "argmax": (kernels.argmax, jnp.argmax, (7, 5)),
    "cumsum": (lambda x: kernels.cumsum(x, None), jnp.cumsum, (7, 5)),
    "transpose": (kernels.transpose, jnp.transpose, (3, 4, 5)),
    "map": (lambda x, y: kernels.map(hypot, x, y, 0.5), lambda x, y: hypot(x, y, 0.5), (7, 5), (5,)),
    "empty": (kernels.matmul, product, (0, 8), (8, 5)),
}
WITHOUT_GRADIENT = ("argmax", "map")


@sampled(one_in=16)
@pytest.mark.parametrize("name", CASES)
def test_under_jit(name):
    ours, theirs, *shapes = CASES[name]
    arrays = normal(*shapes)
    assert_close(jax.jit(ours)(*arrays), jax.jit(theirs)(*arrays))


def loss_gradient(function, count):
    return jax.grad(lambda *arrays: jnp.sin(function(*arrays)).sum(), tuple(range(count)))


@sampled(one_in=30)
@pytest.mark.parametrize("name", [name for name in CASES if name not in WITHOUT_GRADIENT])
@pytest.mark.parametrize("around", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_the_gradient(name, around):
    ours, theirs, *shapes = CASES[name]
    arrays = normal(*shapes)
    expected = jax.jit(loss_gradient(theirs, len(arrays)))(*arrays)
    assert_close(around(loss_gradient(ours, len(arrays)))(*arrays), expected, 1e-4)


@sampled(one_in=30)
@pytest.mark.parametrize(
    ("name", "mapped"),
    [
        (name, mapped)
        for name, case in CASES.items()
        for mapped in [*range(len(case) - 2), *["all"] * (len(case) > 3)]
    ],
)
def test_under_vmap(name, mapped):
    ours, theirs, *shapes = CASES[name]
    axes = [-1 if mapped in ("all", place) else None for place in range(len(shapes))]
    arrays = normal(*[(*shape, 3) if axis else shape for shape, axis in zip(shapes, axes, strict=True)])
    assert_close(jax.jit(jax.vmap(ours, axes))(*arrays), jax.jit(jax.vmap(theirs, axes))(*arrays))


def test_vmap_makes_one_call_of_a_layer_and_its_gradient():
    def loss(matmul, relu):
        def layer(w, x):
            return relu(matmul(x, w)).sum()

        return jax.jit(jax.grad(lambda w, x: jax.vmap(jax.vmap(layer, (None, 0)), (None, 0))(w, x).sum()))

    ours, arrays = loss(kernels.matmul, kernels.relu), normal((8, 5), (2, 3, 8))
    assert "while" not in ours.lower(*arrays).as_text()
    assert_close(ours(*arrays), loss(product, jax.nn.relu)(*arrays))


@slow
@pytest.mark.parametrize("around", [jax.checkpoint, jax.jit], ids=["checkpoint", "jit"])
def test_a_scan_over_layers_gives_each_gradient_in_any_order(around):
    def model(matmul):
        layer = around(matmul)
        return lambda x, weights: jax.lax.scan(
            lambda x, w: (layer(x, w), None), layer(x, weights[0]), weights
        )[0].sum()

    ours, arrays = model(kernels.matmul), normal((9, 8), (2, 8, 8))
    expected = jax.grad(model(product), (0, 1))(*arrays)
    for place in (0, 1, 0):
        assert_close(jax.jit(jax.grad(ours, place))(*arrays), expected[place], 1e-4)


@slow
@pytest.mark.parametrize("axis", [None, 0])
def test_a_second_derivative_of_a_scan(axis):
    def curvature(matmul):
        layer = matmul if axis is None else jax.vmap(matmul, (axis, None))

        def loss(a, b):
            return jnp.sin(jax.lax.scan(lambda a, _: (layer(a, b) / 4, None), a, length=2)[0]).sum()

        return jax.jit(jax.grad(lambda a, b: jax.grad(loss)(a, b).sum(), (0, 1)))

    arrays = normal((9, 8), (8, 8))
    assert_close(curvature(kernels.matmul)(*arrays), curvature(product)(*arrays), 1e-4)


@slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_other_floats_and_their_gradients(dtype):
    def step(matmul):
        return jax.jit(jax.value_and_grad(lambda a, b: matmul(a, b)[3, 4], (0, 1)))

    with jax.enable_x64(dtype == "float64"):
        arrays = normal((16, 8), (8, 24), dtype=dtype)
        assert_close(step(kernels.matmul)(*arrays), step(product)(*arrays), 4 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("x64", [False, True])
def test_an_integer_sum_is_as_wide_as_jax_allows(x64):
    with jax.enable_x64(x64):
        total = jax.jit(kernels.sum)(jnp.arange(1000, dtype=np.int32))
        assert (total.dtype, int(total)) == (np.int64 if x64 else np.int32, 499500)


def test_a_function_keeps_the_values_that_its_variables_had():
    def scaled(x):
        for factor in (2, 3):
            x = kernels.map(lambda item: item * factor, x)  # noqa: B023
        return x

    assert jax.jit(scaled)(jnp.ones(100)).tolist() == [6] * 100


def test_what_has_no_gradient_raises_only_if_the_loss_needs_it():
    def double(x):
        return kernels.map(lambda item: 2 * item, x)

    [x] = normal((5,))
    with pytest.raises(NotImplementedError, match=r"kernels\.map has no gradient.*stop_gradient"):
        jax.eval_shape(jax.grad(lambda x: double(x).sum()), x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.eval_shape(jax.jacfwd(kernels.relu), x)
    with pytest.raises(NotImplementedError, match="no gradient for a scalar"):
        jax.eval_shape(jax.grad(lambda eps: kernels.rms_norm(x + 0 * eps, eps=eps).sum()), 1.0)
    gradient, beside = jax.jit(jax.grad(lambda x: (x[kernels.argmax(x)], double(x)), has_aux=True))(x)
    assert_close((gradient, beside), (jnp.float32(x == x.max()), 2 * x))


def test_a_mask_has_no_gradient():
    q, mask = normal((2, 5, 8), (5, 5))
    with pytest.raises(NotImplementedError, match="no gradient for 'mask'"):
        jax.eval_shape(jax.grad(lambda mask: kernels.attention(q, q, q, mask=mask).sum()), mask)


@slow
def test_the_gradient_of_mapped_attention_with_a_mask():
    def step(function):
        return jax.jit(jax.grad(lambda q, mask: jax.vmap(lambda q: function(q, q, q, mask=mask))(q).sum()))

    arrays = normal((3, 2, 5, 8), (5, 5))
    assert_close(step(kernels.attention)(*arrays), step(attention)(*arrays), 1e-4)


@sampled(one_in=2)
@pytest.mark.parametrize("name", ["eps", "seed"])
def test_a_scalar_may_be_a_tracer(name):
    def call(x, number):
        if name == "eps":
            return kernels.rms_norm(x, eps=number)
        return kernels.random_bits(
            8, seed=number, out=None if isinstance(x, jax.Array) else np.empty(8, "u4")
        )

    x, jitted = np.ones(8, np.float32), jax.jit(call)
    for number in (3, 15):
        np.testing.assert_allclose(jitted(x, number), call(x, number), rtol=1e-6)


@slow
def test_the_gradient_with_a_scalar_that_is_a_tracer():
    def step(norm):
        return jax.jit(jax.grad(lambda x, eps: jnp.sin(jax.jit(norm)(x, eps)).sum()))

    [x] = normal((3, 8))
    expected = step(lambda x, eps: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps))(x, 0.5)
    assert_close(step(lambda x, eps: kernels.rms_norm(x, eps=eps))(x, 0.5), expected)


def test_a_histogram():
    [x] = normal((1000,))
    counts = jax.jit(lambda x: kernels.histogram(x, 8, (-2, 2)))(x)
    assert counts.tolist() == np.histogram(np.asarray(x), 8, (-2, 2))[0].tolist()


MISTAKES = {
    "'b' needs a row for each column": lambda x: kernels.matmul(x, x),
    "leave out 'out'": lambda x: kernels.relu(x, out=x),
    "leave out 'stream'": lambda x: kernels.relu(x, stream=1),
    "leave out 'client'": lambda x: kernels.relu(x, client=cubec.client("cpu")),
    "an option is a tracer": lambda x: kernels.sum(x, x[0, 0].astype(int)),
    "cannot take 'b': it is a list": lambda x: kernels.matmul(x, [1, 2, 3]),
    "convert it with jnp.from_dlpack": lambda x: kernels.matmul(x, cubec.client("cpu").zeros(3, "f4")),
    "reads a tracer from outside itself, in x": lambda x: kernels.map(lambda item: item * x, x),
    "float4_e2m1fn from XLA": lambda x: kernels.transpose(x.astype(jnp.float4_e2m1fn)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_found_while_tracing(message):
    with pytest.raises(cubec.LaunchError, match=message):
        jax.eval_shape(MISTAKES[message], jax.ShapeDtypeStruct((2, 3), np.float32))


@pytest.mark.parametrize(("dtype", "count"), [("float16", 70_000), ("bfloat16", 257)])
def test_a_means_gradient_does_not_round_the_count(dtype, count):
    gradient = jax.jit(jax.grad(lambda x: kernels.mean(x) * 1024))(jnp.ones(count, dtype))
    assert gradient[0] == jnp.asarray(1024 / count, dtype)


def test_the_only_tracer_may_be_a_scalar():
    (x,) = normal((3, 8))
    expected = x / jnp.sqrt((x * x).mean(1, keepdims=True) + 0.5)
    assert_close(jax.jit(lambda eps: kernels.rms_norm(x, eps=eps))(0.5), expected)
