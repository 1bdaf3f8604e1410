"""Runs a few lines on tiles, and the same lines on NumPy's arrays."""

import math
import textwrap
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from cubec import lang, tile
from cubec.runtime.dtypes import dtype_of
from tests.lang.running import define

CUBES = 3
SENTINEL = 0x7B
TYPES = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64", "e4m3", "e5m2"]
NAMES = {dtype_of(name): name for name in [*TYPES, "bool"]}

_FOR_NUMPY = {
    **{name: dtype_of(name).type for name in TYPES},
    **{name: getattr(np, name) for name in dir(lang) if isinstance(getattr(np, name, None), np.ufunc)},
    "select": np.where,
    "unroll": iter,
    "cubec": SimpleNamespace(func=np.vectorize),
    "math": math,
    "np": np,
    "tile": np,
}


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def numbers(shape, element="f32", seed=0, low=-4, high=5):
    """Whole and small, so that a sum is the same in any order."""
    low, high = (0, 2) if element == "bool" else (max(low, 0) if element[0] == "u" else low, high)
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype_of(element))


def tiles(shape, element="f32", seed=0, **limits):
    """One for each cube."""
    return numbers((CUBES, *shape), element, seed, **limits)


def blank(shape, element="f32"):
    dtype = dtype_of(element)
    return np.full((*shape, dtype.itemsize), 1 if element == "bool" else SENTINEL, np.uint8).view(dtype)[
        ..., 0
    ]


def kernel_of(parameters, body, before="", hints="", **given):
    head = f"{textwrap.dedent(before)}\n@tile.kernel{hints}\ndef k({parameters}):\n"
    return define(head + textwrap.indent(textwrap.dedent(body).strip(), "    "), tile=tile, **given)["k"]


def launch(client, kernel, cubes, *args):
    """Arrays keep their strides and alignment on the device, and all that they are views of comes back."""
    arrays = [each for each in args if isinstance(each, np.ndarray)]
    skip_without(client, *(NAMES[each.dtype] for each in arrays))
    bytes_of = {id(base): base.reshape(-1).view(np.uint8) for base in map(_base, arrays)}
    copies = {key: client.array(each) for key, each in bytes_of.items()}

    def on_device(array):
        key = id(_base(array))
        offset = array.ctypes.data - bytes_of[key].ctypes.data
        return copies[key]._derive(lambda x: np.ndarray(array.shape, array.dtype, x, offset, array.strides))

    kernel.launch(cubes, *(on_device(x) if isinstance(x, np.ndarray) else x for x in args), client=client)
    client.sync()
    for key, copy in copies.items():
        bytes_of[key][:] = copy.numpy()


def _base(array):
    return _base(array.base) if isinstance(array.base, np.ndarray) else array


def skip_without(client, *elements):
    for element in elements:
        if not client.properties.supports_type(element):
            pytest.skip(f"{client.name} has no {element}")


def run(client, body, cubes=CUBES, before="", hints="", mutable="out", **arrays):
    """The body's parameters are named by the keywords. It may write to the arrays that `mutable` names."""
    parameters = ", ".join(
        f"{name}: {'Mut' * (name in mutable.split())}Tensor[{NAMES[x.dtype]}, {x.ndim}]"
        if isinstance(x, np.ndarray)
        else f"{name}: i32"
        for name, x in arrays.items()
    )
    launch(client, kernel_of(parameters, body, before, hints), cubes, *arrays.values())


def computed(client, body, shape, element, before="", hints="", **inputs):
    """What each cube leaves in `r`, which must have that shape and type. It starts with a tile of each input.

    The body may be an expression alone, and has the cube's position as `n`.
    """
    lines = [
        "n = i32(cube_pos())",
        *(
            f"{name} = tile.load({name}_, (n{', 0' * (x.ndim - 1)}), {x.shape[1:]})"
            for name, x in inputs.items()
        ),
        _statements(body),
        "note(r)",
        f"tile.store(out, (n{', 0' * len(shape)}), r)",
    ]
    arrays = {f"{name}_": x for name, x in inputs.items()} | {"out": blank((CUBES + 1, *shape), element)}
    expect = f"""
def note(r):
    found = getattr(r, "shape", ()), str(r.type)
    assert found == {(tuple(shape), element)}, found
"""
    run(client, "\n".join(lines), before=textwrap.dedent(before) + expect, hints=hints, **arrays)
    assert arrays["out"][CUBES:].tobytes() == blank(shape, element).tobytes()
    return arrays["out"][:CUBES]


def _statements(body):
    body = textwrap.dedent(body).strip()
    return body if "\n" in body or body.startswith("r = ") else f"r = {body}"


def by_numpy(body, before="", **inputs):
    results = []
    for n in range(CUBES):
        names = {**_FOR_NUMPY, "n": np.int32(n), **{name: x[n].copy() for name, x in inputs.items()}}
        with np.errstate(all="ignore"):
            exec(f"{textwrap.dedent(before)}\n{_statements(body)}", names)
        results.append(names["r"])
    return np.stack(np.broadcast_arrays(*results))


def check(client, body, element=None, numpy=None, ulps=0, before="", hints="", **inputs):
    """The kernel agrees with NumPy, which runs the same lines or those of `numpy`.

    `element` is the result's type, where that is not NumPy's.
    """
    expected = by_numpy(numpy or body, before, **inputs)
    element = element or NAMES[expected.dtype]
    found = computed(client, body, expected.shape[1:], element, before, hints, **inputs)
    assert_same(found, expected.astype(found.dtype), ulps)


def assert_same(found, expected, ulps=0):
    assert found.shape == expected.shape
    if found.dtype.kind in "iub":
        return np.testing.assert_array_equal(found, expected)
    allowed = ulps * float(ml_dtypes.finfo(found.dtype).eps)
    wide = [each.astype(np.float64) for each in (found, expected)]
    return np.testing.assert_allclose(*wide, rtol=allowed, atol=allowed / 16)
