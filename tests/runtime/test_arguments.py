"""What a launch makes of its arguments, and which it refuses."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

import cubec
from cubec import LaunchError
from cubec.clients import Client
from cubec.runtime.cpu.device import CpuDevice
from tests.runtime.handmade import Echo, buffer, build, counter, scalar, tensor


@pytest.fixture(params=["cpu", "cuda"])
def client(request):
    """The devices that run kernels made from LLVM IR."""
    return request.getfixturevalue(request.param)


def floats(*shape):
    """A writable NumPy array that is aligned to 64 bytes."""
    room = np.zeros(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("element", "value", "bits"),
    [
        ("bool", True, 1),
        ("bool", np.False_, 0),
        ("i8", -128, 0x80),
        ("i16", np.int64(-2), 0xFFFE),
        ("u32", 2**32 - 1, 2**32 - 1),
        ("i64", -(2**63), 2**63),
        ("u64", np.uint64(2**64 - 1), 2**64 - 1),
        ("packed<e2m1, 2>", 0xF1, 0xF1),
        ("f64", 0.1, 0x3FB999999999999A),
        ("f32", 0.1, 0x3DCCCCCD),
        ("f32", -0.0, 0x80000000),
        ("f32", -math.inf, 0xFF800000),
        ("f32", math.nan, 0x7FC00000),
        ("f32", 3.4028235e38, 0x7F7FFFFF),
        ("f32", 3, 0x40400000),
        ("f32", np.float32(1.5), 0x3FC00000),
        ("f32", np.float64(1.5), 0x3FC00000),
        ("f32", bfloat16(1.5), 0x3FC00000),
        ("flex32", 1.5, 0x3FC00000),
        # Each is just over a tie, which a first rounding to f64 or f32 would turn into one.
        ("f32", 2**60 + 2**36 + 1, 0x5D800001),
        ("f16", 1 + 2**-11 + 2**-40, 0x3C01),
        ("bf16", 1 + 2**-8 + 2**-40, 0x3F81),
        ("tf32", 1 + 2**-11 + 2**-40, 0x3F802000),
        ("e4m3", 1 + 2**-4 + 2**-40, 0x39),
        ("e4m3", 1e9, 0x7E),
        ("bf16", -0.0, 0x8000),
    ],
)
def test_a_scalar_arrives_with_the_right_bits(client, element, value, bits):
    echo = Echo(client, scalar("before", "u8"), scalar("a", element), scalar("after", "u8"))
    assert echo(1, value, 2) == {"before.scalar": 1, "a.scalar": bits, "after.scalar": 2}


@pytest.mark.parametrize("index_bits", [32, 64])
def test_an_array_becomes_a_pointer_and_sizes_in_items(client, index_bits):
    echo = Echo(client, buffer("b", lanes=4), tensor("t", 3, lanes=2), index_bits=index_bits)
    b, t = client.zeros((3, 4), np.float32), client.zeros((2, 3, 10), np.float32)
    assert echo(b, t) == {
        "b.pointer": b.address,
        "b.length": 3,
        "t.pointer": t.address,
        "t.shape0": 2,
        "t.shape1": 3,
        "t.shape2": 5,
        "t.stride0": 15,
        "t.stride1": 5,
        "t.stride2": 1,
    }


def test_an_array_may_be_empty(client):
    echo = Echo(client, buffer("b", lanes=4, alignment=16), tensor("t", 2, mutable=True, noalias=True))
    seen = echo(client.zeros(0, np.float32), client.zeros((5, 0), np.float32))
    assert (seen["b.length"], seen["t.shape0"], seen["t.shape1"]) == (0, 5, 0)


@pytest.mark.parametrize(
    ("rules", "array", "strides"),
    [
        ({"mutable": True}, floats(4, 6).T, (1, 6)),
        ({"mutable": True}, floats(4, 7)[1::2, ::3], (14, 3)),
        ({}, np.broadcast_to(floats(5), (3, 5)), (0, 1)),
        ({}, as_strided(floats(9), (4, 4), (4, 4)), (1, 1)),
        ({"mutable": True}, as_strided(floats(9), (1, 4), (-3, 4)), (0, 1)),
        ({"mutable": True}, as_strided(floats(9), (1, 4), (2**40, 4)), (0, 1)),
        ({"mutable": True}, as_strided(floats(9), (3, 0), (-4, 1)), (0, 0)),
        ({"lanes": 4}, floats(3, 12)[:, 4:], (3, 1)),
    ],
)
def test_a_numpy_view_is_a_tensor_in_place(cpu, rules, array, strides):
    seen = Echo(cpu, tensor("t", 2, **rules))(array)
    assert seen["t.pointer"] == array.ctypes.data
    assert (seen["t.shape0"], seen["t.shape1"] * rules.get("lanes", 1)) == array.shape
    assert (seen["t.stride0"], seen["t.stride1"]) == strides


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        (scalar("p", "u32"), 2**32, "cannot hold the int 4294967296: its range is 0 to 4294967295"),
        (scalar("p", "u8"), np.int8(-1), "cannot hold the int -1"),
        (scalar("p", "i32"), 1.0, "takes an integer, not the float 1.0"),
        (scalar("p", "i32"), True, "takes an integer, not the bool True"),
        (scalar("p", "i64"), np.timedelta64(1, "s"), "takes an integer"),
        (scalar("p", "bool"), 1, "takes True or False, not the int 1"),
        (scalar("p", "f32"), "1", "takes a real number, not a value of type str"),
        (scalar("p", "f32"), 1j, "takes a real number"),
        (scalar("p", "f32"), floats(1), "takes a real number, not an array of shape (1,)"),
        (scalar("p", "f16"), 65520.0, "cannot hold the float 65520.0: its largest value is 65504.0"),
        (scalar("p", "bf16"), -1e39, "cannot hold the float -1e+39"),
        pytest.param(scalar("p", "f64"), 10**5000, "cannot hold an integer of 16610 bits", id="huge"),
        (buffer("p"), 1.5, "takes an array, not the float 1.5"),
        (buffer("p"), [1.0], "takes an array, not a value of type list"),
        (buffer("p"), np.zeros(4), "takes an array of float32, not of float64"),
        (buffer("p"), floats(4).view(np.dtype("f4").newbyteorder()), "byte order"),
        (buffer("p", "bf16"), np.zeros(4, np.float16), "takes an array of bfloat16, not of float16"),
        (buffer("p"), floats(8)[::2], "C-contiguous"),
        (buffer("p"), floats(2, 3).T, "C-contiguous"),
        (buffer("p", lanes=4), floats(6), "takes vectors of 4, but the array has 6 elements"),
        (buffer("p", lanes=4, alignment=16), floats(9)[1:], "aligned to 16 bytes"),
        (buffer("p"), floats(4).view(np.uint8)[1:9].view(np.float32), "aligned to 4 bytes"),
        (buffer("p", mutable=True), read_only(floats(4)), "read-only"),
        (
            buffer("p", max_length=3),
            floats(4),
            "at most 3 items, but the array holds 4 items; give the kernel",
        ),
        (tensor("p", 2), floats(4), "rank 2, not one of shape (4,)"),
        (tensor("p", 2), floats(2, 3)[::-1], "stride -12 of axis 0, which is negative"),
        (tensor("p", 1), as_strided(floats(9), (2,), (6,)), "not a multiple of the item's 4 bytes"),
        (tensor("p", 2, lanes=4), floats(2, 6)[:, :4], "not a multiple of the item's 16 bytes"),
        (tensor("p", 2, lanes=4), floats(4, 6), "the last axis has 6 elements"),
        (tensor("p", 2, lanes=4), floats(4, 4).T, "needs a contiguous last axis"),
        (tensor("p", 2, mutable=True), as_strided(floats(5), (3, 5), (0, 4)), "may overlap itself"),
        (tensor("p", 2, mutable=True), as_strided(floats(9), (2, 4), (12, 4)), "may overlap itself"),
        (tensor("p", 2, max_length=11), floats(3, 4), "spans 12 items"),
        (tensor("p", 1, max_length=8), floats(9)[::4], "spans 9 items"),
        (tensor("p", 1, max_length=8), np.broadcast_to(floats(1), 9), "has 9 items on axis 0"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_runs(cpu, argument, value, message):
    arguments = [buffer("out", "u32", mutable=True), argument]
    kernel = cpu.kernel(build("cpu", arguments, "store i32 0, ptr %out.pointer"))
    out = np.full(1, 7, np.uint32)
    for cubes in (2, 0):
        with pytest.raises(LaunchError) as refusal:
            kernel.launch(cubes, out, value)
        assert str(refusal.value).startswith(f"kernel 'k': parameter 'p' ({argument['type']}) ")
        assert message in str(refusal.value)
    assert out[0] == 7


def test_an_array_may_be_as_long_as_the_limit_and_read_only(cpu):
    seen = Echo(cpu, buffer("b", max_length=4), tensor("t", 1, max_length=9))(
        read_only(floats(4)), floats(9)[::4]
    )
    assert (seen["b.length"], seen["t.shape0"]) == (4, 3)


def test_the_number_of_arguments_must_be_right(client):
    kernel, out = client.kernel(counter(client.name)), client.zeros(2, np.uint32)
    with pytest.raises(
        LaunchError, match=r"2 arguments \(out: buffer<u32>, step: u32\), but got 1; 'step' is"
    ):
        kernel.launch(2, out)
    with pytest.raises(LaunchError, match=r"but got 3$"):
        kernel.launch(2, out, 1, 1)


def test_an_array_of_another_device_is_refused(client):
    stranger = Client(CpuDevice()).zeros(2, np.uint32)
    with pytest.raises(LaunchError, match=f"'out'.* takes an array on {client.name}, not one on cpu"):
        client.kernel(counter(client.name)).launch(2, stranger, 1)


@pytest.mark.parametrize(
    ("x", "y", "refused"),
    [
        ({"noalias": True}, {"mutable": True}, "'x'.* overlaps 'y'"),
        ({}, {"noalias": True, "mutable": True}, "'y'.* overlaps 'x'"),
        ({"noalias": True}, {"noalias": True}, None),
        ({"mutable": True}, {"mutable": True}, None),
    ],
)
def test_noalias_forbids_overlap_only_if_one_is_written(client, x, y, refused):
    echo = Echo(client, buffer("x", **x), buffer("y", **y))
    a, b = client.zeros(8, np.float32), client.zeros(8, np.float32)
    assert echo(a, b)["y.pointer"] == b.address
    if refused:
        with pytest.raises(LaunchError, match=refused):
            echo(a, a)
    else:
        assert echo(a, a)["y.pointer"] == a.address


def test_noalias_is_exact_for_views(cpu):
    echo = Echo(cpu, tensor("x", 2, noalias=True), tensor("y", 2, mutable=True))
    whole = floats(4, 8)
    for x, y in [(whole[:2], whole[2:]), (whole[:, :4], whole[:, 4:]), (whole, whole[:0])]:
        assert echo(x, y)["x.pointer"] == whole.ctypes.data
    assert echo(whole, cpu.zeros((4, 8), np.float32))["y.shape1"] == 8
    with pytest.raises(LaunchError, match="overlaps"):
        echo(whole[:, :5], whole[:, 4:])


@pytest.mark.parametrize("count", [5, np.int64(5), (5,), (5, 3), [5, 3, 2], (np.uint8(200), np.uint8(2))])
def test_the_cube_count_reaches_the_kernel(client, count):
    body = "\n".join(
        f"%{axis} = getelementptr [3 x i32], ptr %out.pointer, i64 %cube, i64 {place}\n"
        f"store i32 %count.{axis}, ptr %{axis}"
        for place, axis in enumerate("xyz")
    )
    axes = [*np.atleast_1d(count).tolist(), 1, 1][:3]
    out = client.array(np.full((math.prod(axes) + 1, 3), 7, np.uint32))
    client.kernel(build(client.name, [buffer("out", "u32", mutable=True)], body)).launch(count, out)
    assert out.numpy().tolist() == [axes] * math.prod(axes) + [[7, 7, 7]]


@pytest.mark.parametrize("count", [0, (3, 0), (0, 2**40, 2)])
def test_a_cube_count_with_a_zero_does_nothing(client, count):
    out = client.array(np.full(4, 7, np.uint32))
    client.kernel(counter(client.name)).launch(count, out, 1)
    assert (out.numpy() == 7).all()


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (-1, "is negative"),
        ((0, -1), "is negative"),
        (2.0, "must be an integer or a tuple of integers, not the float 2.0"),
        ((2, True), "not the bool True"),
        (None, "not None"),
        ((), "1 to 3 axes, not 0"),
        ((1, 1, 1, 1), "1 to 3 axes, not 4"),
        ((1, 2**32), "over the device's limit"),
        (2**24, r"makes 4294967296 units, but a 32-bit index .* index\(64\)"),
        ((2**12, 2**12), r"index\(64\)"),
    ],
)
def test_a_wrong_cube_count_is_refused(client, count, message):
    kernel = client.kernel(build(client.name, [], cube_dim=[64, 2, 2]))
    with pytest.raises(LaunchError, match=f"kernel 'k': the cube count .*{message}"):
        kernel.launch(count)


@pytest.mark.parametrize(("index_bits", "cubes"), [(32, 2**16 - 1), (64, 2**16 + 1)])
def test_the_units_may_fill_the_index(cpu, index_bits, cubes):
    out = np.full(cubes, 7, np.uint32)
    cpu.kernel(counter("cpu", cube_dim=[2**16, 1, 1], index_bits=index_bits)).launch(cubes, out, 1)
    assert (out == 8).all()


@pytest.mark.parametrize("axis", range(3))
def test_metal_refuses_2_to_the_32_units_along_an_axis(axis):
    def along(n):
        return tuple(n if each == axis else 1 for each in range(3))

    module = cubec.parse(f"kernel @k() cube_dim{along(32)} index(64) {{ }}")
    metal, cpu = (cubec.client(device).kernel(module) for device in ("interp:apple7", "interp"))
    for count in (along(2**27), 2**27)[: 1 + (axis == 0)]:
        with pytest.raises(cubec.LaunchError, match="at most 4294967295 units along an axis"):
            metal.launch(count)
    assert metal._counts.check(along(2**27 - 1)) == along(2**27 - 1)
    assert cpu._counts.check(along(2**27)) == along(2**27)
