"""Vectors of three do what the IR's vectors do, and any vector can be made outside a kernel."""

import pickle
import random

import numpy as np
import pytest

import cubec
from cubec.lang import Atomic, Vec, cross, dot, f32, i32, magnitude, normalize
from tests.lang.running import SENTINEL, any_client, define, kernel_of, results
from tests.sampling import sampled, slow

vec3, vec4 = Vec[f32, 3], Vec[f32, 4]
A, B = np.random.default_rng(0).uniform(-4, 4, (2, 9, 4)).astype(np.float32)


def computed(expressions, lanes, device):
    """The first three lanes of each expression, and the names of their types. `p` holds integers."""
    lines = (
        f"r = {each}; out[{9 * row} + i] = V(r); names.append(str(r.type.element))"
        for row, each in enumerate(expressions)
    )
    stores, names = "\n    ".join(lines), []
    source = f"""
@cubec.kernel(cube_dim=3)
def k(left: Buffer[Vec[T, "width"]], right: Buffer[V], out: MutBuffer[V], width: Comptime[int]):
    i = absolute_pos()
    a, b, s, n = left[i], right[i], right[i].x, i32(i) % 3
    p = i32(a * 9)
    {stores}
"""
    client = any_client(device)
    arrays = A[:, :lanes].copy(), B[:, :lanes].copy(), np.full((len(expressions), 9, lanes), SENTINEL, "f4")
    placed = [client.array(each) for each in arrays]
    define(source, V=Vec[f32, lanes], names=names)["k"].launch(3, *placed, lanes, client=client)
    return placed[2].numpy()[..., :3], names[: len(expressions)]


def random_expression(generator, depth):
    if depth == 0:
        return generator.choice(["a", "b", "p"])
    forms = [
        *(
            "({} + {})",
            "({} - {})",
            "({} * {})",
            "({} / (abs({}) + 1))",
            "(s - {})",
            "({} * n)",
            "(2.5 * {})",
        ),
        *("(-{})", "abs({})", "({} // 2)", "(7 % (abs({}) + 1))", "min({}, {})", "max(s, {})", "({}) ** 2"),
        *("select({} < b, {}, 1)", "select(n == 1, {}, {})", "({} if n else {})", "floor({})", "sin({})"),
        *("clamp({}, -1, 2)", "fma({}, s, {})", "int({})", "float({})", "round({})", "math.sqrt(abs({}))"),
        *("(i32({}) >> n)", "(~i32({}) & 12)", "i32({} == {})", "({}).with_lane(n, 5)", "({} + {}[n])"),
        *(
            "divmod({}, 3)[1]",
            "i32(not {})",
            "u8(abs({}))",
            "f16({})",
            "sum([{}, {}])",
            "(np.float32(2) * {})",
        ),
        *(
            "rint({})",
            "np.sign({})",
            "np.fabs({})",
            "relu({})",
            "bitcast(f32({}), Vec[i32, width]) % 5",
            "max([{}, b, {}])",
            "(2.5 * f16({}))",
        ),
    ]
    return (
        "("
        + generator.choice(forms).format(*(random_expression(generator, depth - 1) for _ in range(2)))
        + ")"
    )


@sampled(one_in=3)
@pytest.mark.parametrize(
    ("device", "seed"), [("interp", 0), ("interp", 1), ("interp", 2), ("cpu", 3), ("standin", 4), ("cuda", 5)]
)
def test_three_lanes_are_the_first_three_of_four(device, seed):
    generator = random.Random(seed)
    expressions = [random_expression(generator, 2) for _ in range(30)]
    (found, types), (wanted, wanted_types) = (computed(expressions, lanes, device) for lanes in (3, 4))
    for row, expression in enumerate(expressions):
        assert types[row] == wanted_types[row], expression
        np.testing.assert_array_equal(found[row], wanted[row], expression)


ACROSS_LANES = {
    "cross(a, b)": np.cross,
    "np.cross(a, b)": np.cross,
    "a * dot(a, b)": lambda a, b: a * (a @ b),
    "a * np.dot(a, b)": lambda a, b: a * (a @ b),
    "a * (a @ b)": lambda a, b: a * (a @ b),
    "normalize(a)": lambda a, b: a / np.linalg.norm(a),
    "magnitude(a - b)": lambda a, b: np.linalg.norm(a - b),
    "np.linalg.norm(a)": lambda a, b: np.linalg.norm(a),
    "V(reduce_add(a), reduce_min(a), reduce_max(a))": lambda a, b: [a.sum(), a.min(), a.max()],
    "V(sum(a), min(a), max(a))": lambda a, b: [a.sum(), a.min(), a.max()],
    "V(any(a > 2), all(a > -3), len(a))": lambda a, b: [any(a > 2), all(a > -3), 3],
    "V(a.z, a.y, a[-3])": lambda a, b: a[::-1],
    "V([lane * 2 for lane in a])": lambda a, b: a * 2,
    "V(Vec[f32, 2](a.x, a.y), 1)": lambda a, b: [*a[:2], 1],
    "V()": lambda a, b: 0,
}


@pytest.mark.parametrize("device", ["cpu", "interp", "standin", "cuda", "vulkan"])
def test_what_crosses_lanes_agrees_with_numpy(device):
    rows, _ = computed([f"V({each})" for each in ACROSS_LANES], 3, device)
    for (expression, reference), found in zip(ACROSS_LANES.items(), rows, strict=True):
        wanted = [np.broadcast_to(reference(a[:3], b[:3]), 3) for a, b in zip(A, B, strict=True)]
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, err_msg=expression)


def test_a_lane_out_of_bounds_is_a_fault():
    with pytest.raises(cubec.KernelFault, match=r"Vec\[f32, 3\] has no lane 3"):
        results(kernel_of("out[i] = Vec[f32, 3](1, 2, 3)[n]"))


def test_a_type_describes_itself():
    body = "ty = vec3(n).type\nout[i] = (ty == vec3) + 10 * ty.lanes + 100 * vec3.size + (ty.element == f32)"
    assert results(kernel_of(body, vec3=vec3)) == [1232] * 4
    assert np.zeros(5, vec3).shape == (5, 3)


@pytest.mark.parametrize("lanes", [2, 3, 4])
def test_a_constant_from_outside_the_kernel(lanes):
    steps = pickle.loads(pickle.dumps(Vec[f32, lanes](range(1, lanes + 1))))
    body = """
        v = STEPS
        for _ in range(n):
            v = v + STEPS * 2
        w = STEPS
        w.x = 0
        out[i] = v.y + 100 * STEPS[n % 2] + 1000 * dot(STEPS, w) + (STEPS.type.element != f32)
    """
    dots = 1000 * sum(lane**2 for lane in range(2, lanes + 1))
    assert results(kernel_of(body, STEPS=steps)) == [dots + each for each in (102, 206, 110, 214)]


def test_constants_compute_outside_a_kernel():
    light = normalize(vec3(3, 0, 4)) * np.sqrt(25) - Vec[i32, 3](2, 0, 0) / 2
    assert repr(light) == "Vec[f32, 3](2.0, 0.0, 4.0)"
    assert list(cross(vec3(1, 0, 0), vec3(0, 1, 0))) == [0, 0, 1]
    assert (dot(vec4(1), vec4(1, 2, 3, 4)), magnitude(vec4(1)), vec4(1, 2, 3, 4).w) == (10, 2, 4)
    assert np.asarray(-light).tolist() == [-2, 0, -4]


@pytest.mark.parametrize(
    ("bad", "cause", "hint", "mended", "last"),
    [
        ("v", "expected one number, not Vec[f32, 3]", "v.x", "v.x", 3),
        ("v.w", "Vec[f32, 3] has no lane w", "x, y and z", "v.z", 5),
        ("Vec[f32, 2](n).z", "vec<f32, 2> has no lane z", "x and y", "Vec[f32, 2](n).y", 3),
        ("v[n:].x", "needs its bounds at compile time", "one by one", "Vec[f32, 2](v[n % 2], v[2]).x", 4),
        ("sum(Vec[f32, 8](n)[:5])", "has 5 lanes", "tuple(v)[a:b]", "sum(tuple(Vec[f32, 8](n))[:5])", 15),
        ("sum(v[3:])", "has 0 lanes", "tuple(v)[a:b]", "sum(tuple(v)[3:])", 0),
        ("v[3]", "has no lane 3", "0 to 2", "v[2]", 5),
        ("1 if v > 3 else 0", "a condition is one value", "any(c)", "1 if any(v > 3) else 0", 1),
        ("(v + Vec[f32, 4](1)).x", "3 and 4 lanes do not mix", "one width", "(Vec[f32, 4](v, 0) + 1).x", 4),
        (
            "(v * (1, 2, 3)).y",
            "does not mix with a tuple",
            "Vec[f32, 3](",
            "(v * Vec[f32, 3]((1, 2, 3))).y",
            8,
        ),
        ("Vec[f32, 3](1, 2).x", "cannot be made of 2 values", "one for each", "Vec[f32, 3](1, 2, n).z", 3),
        ("cross(v, 1).x", "three lanes, not an int", "Vec[f32, 3](", "cross(v, Vec[f32, 3](1, 1, 1)).x", -1),
        ("abs(v * 1j)", "cannot take Vec[f32, 3] with a complex", "v.x", "abs(v.x * 1j)", 3),
    ],
)
def test_a_refusal_gives_a_way_out(bad, cause, hint, mended, last):
    with pytest.raises(cubec.CompileError) as caught:
        results(kernel_of(f"v = Vec[f32, 3](n, 4, 5)\nout[i] = {bad}"))
    first, line, _, note = str(caught.value).splitlines()
    assert cause in first and bad in line and hint in note
    assert results(kernel_of(f"v = Vec[f32, 3](n, 4, 5)\nout[i] = {mended}"))[3] == last


SLICINGS = [
    "v[:2] = v[-2:]",
    "v[:] = v[::-1]",
    "v[-3:] = v[:3] * 2 + v[1:2]",
    "v[::2] += i",
    "v[1:] = 7",
    "v[:2] = i, 0.5",
    "v[:3] = rows[i, 1:4]",
    "v[:2] = np.float32([8, 9])",
    "v[:2] = OUTSIDE[1:3]",
    "v[1:3][0] = -1",
    "v[:3] = np.cross(v[:3], v[:-4:-1])",
    "if i % 2: v[np.int64(-2) : 99] *= -1",
]


@pytest.mark.parametrize("device", ["interp", "cuda"])
@pytest.mark.parametrize("lanes", [3, 4, 8])
def test_slices_agree_with_numpy(lanes, device):
    body = "".join(f"    v = x[i]\n    {each}\n    out[{k}, i] = v\n" for k, each in enumerate(SLICINGS))
    head = "def k(x: Buffer[V], rows: Tensor[f32, 2], out: MutTensor[V, 2]):\n    i = absolute_pos()\n"
    kernel = define(f"@cubec.kernel(cube_dim=3)\n{head}{body}", V=Vec[f32, lanes], OUTSIDE=vec4(A[0]))["k"]
    client, x = any_client(device), np.random.default_rng(1).integers(-9, 9, (9, lanes)).astype(np.float32)
    expected = np.stack([x] * len(SLICINGS))
    for k, i in np.ndindex(expected.shape[:2]):
        exec(SLICINGS[k], {"np": np, "v": expected[k, i], "i": i, "rows": B, "OUTSIDE": A[0]})
    out = client.array(np.full_like(expected, SENTINEL))
    kernel.launch(3, client.array(x), client.array(B), out)
    np.testing.assert_array_equal(out.numpy(), expected)


def test_a_slice_is_a_copy_and_keeps_the_element_type():
    body = "v = Vec[u8, 4](n, 4, 5, 6)\nu = v[:2]\nu.x = 9\nassert u.type == Vec[u8, 2]\nout[i] = v.x + u.x"
    assert results(kernel_of(body)) == [9, 10, 11, 12]
    assert repr(Vec[i32, 4](1, 2, 3, 4)[:0:-1]) == "Vec[i32, 3](4, 3, 2)"


def test_a_slice_takes_one_value_for_each_lane():
    with pytest.raises(cubec.CompileError, match="3 values cannot be assigned to 2 lanes"):
        results(kernel_of("v = Vec[f32, 4](n)\nv[:2] = v[1:]"))
    with pytest.raises(cubec.KernelFault):
        results(kernel_of("v = Vec[f32, 4](n)\nv[:2] = x"))


SWAPS_LANES = """
@cubec.kernel(cube_dim=5)
def k(x: Tensor[V, 2], out: MutTensor[V, 2]):
    v = x[cube_pos(), unit_pos()]
    v.x, v.y = v.y, v.x
    out[cube_pos(), unit_pos()] = v
"""


@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
@pytest.mark.parametrize("lanes", [2, 3, 4])
def test_the_lanes_of_a_tensor_may_have_their_own_axis(lanes, device):
    client, kernel = any_client(device), define(SWAPS_LANES, V=Vec[f32, lanes])["k"]
    x = np.arange(4 * 5 * lanes, dtype=np.float32).reshape(4, 5, lanes)
    for shape in [(2, 5, lanes)] * 3 + [(2, 5 * lanes)]:
        out = client.array(np.full(shape, SENTINEL, np.float32))
        kernel.launch(2, client.array(x)[::2], out)
        assert (out.numpy().reshape(2, 5, lanes) == x[::2, :, [1, 0, *range(2, lanes)]]).all()


def test_vectors_along_the_last_axis_must_lie_side_by_side():
    kernel, x = define(SWAPS_LANES, V=vec4)["k"], cubec.client("cpu").zeros((2, 10, 4), np.float32)
    with pytest.raises(cubec.LaunchError, match="last two axes to be contiguous"):
        kernel.launch(2, x[:, ::2], x)


STORES_LANES = """
@cubec.kernel(cube_dim=3)
def k(x: Mut{kind}):
    i = absolute_pos()
    a, b = x{rows}, x{rows}
    a[0, i].y = i
    a[1, i][-1] += 100
    a[2, i][i % len(V())] = 50
    a[3, i][:2] = a[3, i][::-1][:2]
    a[4, i][-2:] *= 2
    a[5, i] = 7
    a[5, i][np.int64(0)] -= 1
    a[5, i] = b[5, i] * 3
    (a[6] if i % 2 else a[7])[i][1] = -1
    a.padded[8, i + 4][i % 2] = -2
"""


@pytest.mark.parametrize(
    "device", ["interp", "cuda", *(pytest.param(x, marks=slow) for x in ("cpu", "standin"))]
)
@pytest.mark.parametrize("lanes", [2, 3, 4])
@pytest.mark.parametrize("kind, rows", [("Tensor[V, 2]", ""), ("Buffer[V]", ".reshape(9, 6)")])
def test_a_store_to_some_lanes_of_an_item(kind, rows, lanes, device):
    client, x = any_client(device), np.arange(18 * 6 * lanes, dtype=np.float32).reshape(18, 6, lanes)
    placed, part = client.array(x), slice(9) if rows else slice(None, None, 2)
    kernel = define(STORES_LANES.format(kind=kind, rows=rows), V=Vec[f32, lanes])["k"]
    kernel.launch(2, placed[part], client=client)
    a, i = x[part], np.arange(6)
    a[0, :, 1] = i
    a[1, :, -1] += 100
    a[2, i, i % lanes] = 50
    a[3, :, :2] = a[3, :, ::-1][:, :2]
    a[4, :, -2:] *= 2
    a[5], a[5, :, 0] = 21, 18
    a[7 - i % 2, i, 1] = -1
    a[8, [4, 5], [0, 1]] = -2
    np.testing.assert_array_equal(placed.numpy(), x)


def test_a_buffer_of_vectors_of_three_takes_other_shapes():
    source = """
    @cubec.kernel(cube_dim=3)
    def k(x: Buffer[Vec[f32, 3]], out: MutBuffer[Vec[f32, 3]]):
        out.reshape(-1, 2).ravel()[absolute_pos()] = x.reshape(3, 2).T[cube_pos(), unit_pos()]
    """
    x, out = A[:6, :3].copy(), np.full((6, 3), SENTINEL, np.float32)
    define(source)["k"].launch(2, x, out, client=cubec.client("interp"))
    assert (out == x[[0, 2, 4, 1, 3, 5]]).all()


A_UNIT_FOR_EACH_LANE = """
@cubec.kernel(cube_dim=units)
def k(x: MutTensor[Item, 1], by_lane: Comptime[bool]):
    if by_lane:
        x[cube_pos()][unit_pos()] += unit_pos() + 1
    else:
        x[cube_pos()] = 0
"""


@pytest.mark.parametrize("is_atomic", [False, True])
@pytest.mark.parametrize("lanes", [3, 4])
def test_units_store_a_lane_each_with_no_race_and_none_out_of_bounds(lanes, is_atomic):
    item, client = Atomic[Vec[i32, lanes]] if is_atomic else Vec[i32, lanes], cubec.client("interp")
    x = np.full(3 * lanes + 1, 10, np.int32)[1:]  # Not aligned as a vector is.
    define(A_UNIT_FOR_EACH_LANE, Item=item, units=lanes)["k"].launch(2, x, True, client=client)
    with pytest.raises(cubec.KernelFault):
        define(A_UNIT_FOR_EACH_LANE, Item=item, units=lanes + 1)["k"].launch(1, x, True, client=client)
        client.sync()
    assert (x == 10 + np.outer([2, 1, 0], np.arange(1, lanes + 1)).ravel()).all()


def test_only_a_module_that_stores_lanes_takes_a_tensor_of_them():
    kernel, properties = define(A_UNIT_FOR_EACH_LANE, Item=vec4, units=1)["k"], cubec.client("cpu").properties
    assert "tensor<f32, 2>" in str(kernel.module(properties, by_lane=True))
    assert "%x: mut tensor<vec<f32, 4>, 1>" in str(kernel.module(properties, by_lane=False))
