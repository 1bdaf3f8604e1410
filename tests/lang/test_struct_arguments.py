"""Arrays of structs, complex numbers and vectors of three, as a launch passes them."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pytest

import cubec
from cubec.lang import (
    Buffer,
    Comptime,
    MutBuffer,
    MutTensor,
    Vec,
    absolute_pos,
    absolute_pos_x,
    absolute_pos_y,
    complex64,
    constant,
    f32,
    i16,
    i32,
)
from tests.lang.running import client_or_skip

T = TypeVar("T")
DEVICES = ["cpu", "interp", "cuda"]


@dataclass
class Particle:
    at: Vec[f32, 3]
    age: i16


@cubec.kernel(cube_dim=2)
def move(particles: MutBuffer[Particle]):
    i = absolute_pos()
    if i < len(particles):
        old = particles[i]
        particles[i] = Particle(old.at * 2, old.age + 1)


@cubec.kernel(cube_dim=(2, 2))
def turn(z: MutTensor[complex64, 2]):
    z.padded[absolute_pos_x(), absolute_pos_y()] *= 1j


@cubec.kernel(cube_dim=2)
def reverse(x: Buffer[T], out: MutBuffer[T]):
    i = absolute_pos()
    if i < len(x):
        out[len(x) - 1 - i] = x[i]


@cubec.kernel(cube_dim=3)
def ages_in_rows(x: Buffer[Particle], out: MutTensor[i16, 2], start: i32, step: Comptime[int]):
    rows = x[start : start + 6 : step].reshape(-1, 3)
    row, column = divmod(absolute_pos(), 3)
    if row < len(rows):
        out[row, column] = rows[row, column].age


@pytest.mark.parametrize("device", DEVICES)
def test_a_slice_of_records_takes_another_shape(device):
    client, x = client_or_skip(device), np.zeros(10, [("at", "f4", 3), ("age", "i2")])
    x["age"] = np.arange(10)
    for start in 1, 7, 30:
        out, ages = client.array(np.full((2, 3), -1, "i2")), x["age"][start : start + 6].tolist()
        ages_in_rows.launch(2, client.array(x), out, start, step=1)
        assert out.numpy().ravel().tolist() == ages + [-1] * (6 - len(ages))
    with pytest.raises(cubec.CompileError, match=r"reshape the whole array .* divmod"):
        ages_in_rows.launch(2, client.array(x), out, 0, step=2)


def particles(dtype):
    made = np.zeros(3, dtype)
    made["at"], made["age"] = np.arange(9).reshape(3, 3), [5, 6, 7]
    return made


@pytest.mark.parametrize("device", DEVICES)
def test_records_of_any_layout(device):
    client, fields = client_or_skip(device), [("at", "f4", 3), ("age", "i2")]
    for dtype in np.dtype(fields, align=True), np.dtype(fields), np.dtype([("flag", "u1"), *fields[::-1]]):
        host = particles(dtype)
        if "flag" in dtype.names:
            host["flag"] = 9
        array = client.array(host)
        for _ in range(4):
            move.launch(2, array)
        host["at"] *= 16
        host["age"] += 4
        assert (array.numpy() == host).all()


def test_a_numpy_array_is_changed_in_place_and_never_copied():
    host = particles([("at", "f4", 3), ("age", "i2")])
    move.launch(2, host)
    assert host["age"].tolist() == [6, 7, 8]
    with pytest.raises(cubec.LaunchError, match="takes a C-contiguous array"):
        move.launch(2, host[::2])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(3, [("at", "f4", 3), ("age", "i4")]), "Particle.age is int16, but the array has int32"),
        (np.zeros(3, [("at", "f4", 3)]), "cannot take this array"),
        (np.zeros(16, "u2"), "takes an array of .*'age'.*, not of uint16"),
        (np.zeros(2, "c8"), "not of complex64"),
        ([1, 2], "takes an array, not a value of type list"),
    ],
)
def test_an_array_of_other_items_is_refused(array, message):
    with pytest.raises(cubec.LaunchError, match=f"'particles' .*{message}"):
        move.launch(1, array)


@pytest.mark.parametrize("framework", ["numpy", "cubec", "torch", "torch on cuda", "cupy"])
def test_complex_tensors_of_any_strides(framework):
    host = (np.arange(24) + 1j).astype("c8").reshape(4, 6)
    if framework == "numpy":
        array, read = host.copy(), np.asarray
    elif framework == "cubec":
        array, read = cubec.client("cpu").array(host), np.asarray
    elif framework == "torch":
        array, read = pytest.importorskip("torch").tensor(host), np.asarray
    elif client_or_skip("cuda") and framework == "cupy":
        array, read = pytest.importorskip("cupy").asarray(host), lambda array: array.get()
    else:
        array, read = (
            pytest.importorskip("torch").tensor(host, device="cuda"),
            lambda array: array.cpu().numpy(),
        )
    for part in (lambda a: a, lambda a: a.T, lambda a: a[1:, ::2], lambda a: a[::2, 1:4]):
        for _ in range(3):
            turn.launch(cubec.units(part(array).shape), part(array))
        part(host)[...] *= -1j
        assert (read(array) == host).all()


@pytest.mark.parametrize("dtype", ["c8", "c16", [("a", "u1"), ("b", "f8")], "f4"])
def test_a_type_variable_takes_any_items(dtype):
    x, out = np.arange(1, 4).astype(dtype), np.zeros(3, dtype)
    reverse.launch(2, x, out)
    assert (out == x[::-1]).all()


class Pair(NamedTuple):
    a: f32
    b: f32


def test_plain_arrays_serve_for_items_of_one_type():
    @cubec.kernel(cube_dim=2)
    def k(points: Buffer[Vec[T, 3]], out: MutTensor[Pair, 1]):
        i = absolute_pos()
        out.padded[i] = Pair(points.padded[i].z, len(points))

    points = np.arange(9, dtype="f4").reshape(3, 3)
    for given, out in (points, np.zeros((3, 2), "f4")), (points.reshape(-1), np.zeros(6, "f4")):
        k.launch(2, given, out)
        assert out.reshape(-1).tolist() == [2, 3, 5, 3, 8, 3]
    with pytest.raises(cubec.LaunchError, match=r"'points' takes items of 3 elements.*not \(3, 4\)"):
        k.launch(2, np.zeros((3, 4), "f4"), out)


def test_a_struct_with_a_field_named_imag_is_not_a_complex_number():
    class Backwards(NamedTuple):
        imag: f32
        real: f32

    @cubec.kernel(cube_dim=1)
    def k(x: Buffer[Backwards], out: MutTensor[f32, 2]):
        i = absolute_pos()
        out[i] = constant(Backwards, [Backwards(1, 2), Backwards(3, 4)])[i].imag, x[i].imag

    out = np.full((2, 2), -1, np.float32)
    k.launch(2, np.float32([[5, 6], [7, 8]]), out)
    assert out.tolist() == [[1, 5], [3, 7]]


def test_a_module_has_the_layout_of_c():
    host = particles(np.dtype([("at", "f4", 3), ("age", "i2")], align=True))
    cubec.client("cpu").kernel(move.module()).launch(2, host.view("u2"))
    assert host["age"].tolist() == [6, 7, 8]
    assert "buffer<vec<f64, 2>>" in str(reverse.module(T=np.complex128))


def test_tuning_compares_each_field_as_its_own_type():
    @cubec.kernel(cube_dim=2)
    def k(x: MutBuffer[Particle], error: Comptime[float]):
        x.padded[absolute_pos()] = Particle(Vec[f32, 3](1, 1, 1 + error), 3)

    host = particles([("at", "f4", 3), ("age", "i2")])
    cubec.autotune({"error": [0.0, 1e-6]}, progress=False)(k).launch(2, host)
    assert host["age"].tolist() == [3, 3, 3]
    with pytest.raises(cubec.LaunchError, match=r"first at x.at\[0, 2\]"):
        cubec.autotune({"error": [0.0, 0.5]}, progress=False)(k).launch(2, host)
