"""What the CPU's lowering of tiles must get right besides each op: fusion, order, storage and remarks."""

import re
import textwrap

import numpy as np
import pytest

import cubec
from cubec import tile
from cubec.driver.compilation import Compilation
from cubec.ir import ops
from cubec.ir.module import Module
from cubec.options import CompileOptions
from tests.lang.running import define
from tests.passes.running import run
from tests.sampling import sampled

_HEAD = """
@tile.kernel
def k(x: MutTensor[f32, 3], y: MutTensor[f32, 3]):
    n = cube_pos()
    def get(array, shape=(32, 32), at=(0, 0)):
        return tile.load(array, (n, *at), shape, fill=1)
    def put(array, value, at=(0, 0)):
        tile.store(array, (n, *at), value)
"""
_MATMUL = """
    acc = tile.zeros(({0}, {0}), f32)
    for first in range(0, x.shape[2], {0}):
        acc += get(x, ({0}, {0}), (0, first)) @ get(x, ({0}, {0}), (first, 0))
    put(y, acc)
"""
CASES = {
    "a store over a load": "t = get(x); put(x, get(y) + 1); put(y, t)",
    "a store that shifts its own load": "put(x, get(x) * 2, (1, 3))",
    "a scalar store over a load": "t = get(x); x[n, 2, 3] = 9; put(y, t + x[n, 2, 3])",
    "a store later in the loop": "t = get(x)\nfor i in range(x.shape[0]): put(y, t + get(y)); put(x, get(y))",
    "vars that swap": "a, b = get(x), get(y)\nfor i in range(x.shape[0]): a, b = b.T + a, a\nput(y, a - b)",
    "a var as factor and sum": "a = get(x)\nfor i in range(x.shape[0] - 1): a = a.T + a @ get(y)\nput(y, a)",
    "a sum that is read late": """
        a = b = get(x)
        for i in range(x.shape[0]):
            old, a = a, a + get(x) @ get(y)
            b = b + old
        put(y, a + b)
    """,
    "short sides": "t = get(x).reshape(256, 4); put(y, tile.stack([t[:, 1], t.sum(1)], 1).reshape(16, 32))",
    "three axes": "put(y, get(x).reshape(8, 2, 64).transpose(2, 0, 1).cumsum(1).reshape(32, 32), (-2, 5))",
    "narrow products": "put(y, get(x) @ get(x, (32, 2)) + (get(x, (2, 8)) @ get(x, (8, 2))).max(0))",
    "sums of plain items": "tile.atomic_add(y, (n, 3, -1), get(x).T)",
}


def kernel_of(body):
    return define(_HEAD + textwrap.indent(textwrap.dedent(body).strip(), "    "), tile=tile)["k"]


def results(launch, order):
    arrays = np.random.default_rng(0).integers(-3, 4, (2, 3, 33, 33)).astype(np.float32)
    launch(3, *(arrays if order == "rows" else arrays.swapaxes(2, 3)))
    return arrays


def on_interp(module):
    def launch(cubes, *arrays):
        cubec.client("interp").kernel(module).launch(cubes, *arrays)

    return launch


def lowered(module, arch="x86-64-v4"):
    return run(module, "inline simplify-tiles lower-tiles", arch)


@sampled(one_in=3)
@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES)), ids=list(CASES))
def test_the_loops_do_what_whole_tiles_do(number, case):
    """On the interpreter, the sanitizer also sees that lanes wait for each other."""
    kernel, order = kernel_of(CASES[case]), ("rows", "columns")[number % 2]
    expected = results(on_interp(kernel.module()), order)
    found = results(lambda *args: kernel.launch(*args, client=cubec.client("cpu")), order)
    np.testing.assert_array_equal(found, expected)
    arch = ("x86-64-v3", "x86-64", "aarch64")[number % 3]
    np.testing.assert_array_equal(results(on_interp(lowered(kernel.module(), arch)), order), expected)


def test_arrays_that_overlap_in_a_later_launch_get_a_copy():
    kernel, x = (
        kernel_of("put(y, get(x), (1, 0))"),
        np.arange(2 * 33 * 32, dtype=np.float32).reshape(2, 33, 32),
    )
    expected = np.zeros_like(x)
    kernel.launch(2, x, expected, client=cubec.client("cpu"))
    kernel.launch(2, x, x, client=cubec.client("cpu"))
    np.testing.assert_array_equal(x[:, 1:], expected[:, 1:])
    assert expected[1, 1, 0] == 33 * 32


def ops_of(body, kind):
    module: Module = lowered(kernel_of(body).module())
    return [op for op in module.functions["k"].body.all_ops() if isinstance(op, kind)]


def arrays_of(body):
    return [op for op in ops_of(body, ops.Alloc) if op.container.rank]


def test_code_does_not_grow_with_the_tiles():
    assert len(ops_of(_MATMUL.format(512), ops.Op)) == len(ops_of(_MATMUL.format(128), ops.Op))


def test_a_product_needs_only_its_factors_and_its_sum():
    assert len(arrays_of(_MATMUL.format(128))) == 3


def test_a_costly_tile_is_computed_once():
    start = "e = exp(f32(n) * tile.arange(1024).astype(f32)).reshape(32, 32); "
    assert len(ops_of(start + "put(y, e); put(x, e.T + e.sum(0))", ops.Exp)) == 1


def test_arrays_are_used_again():
    steps = "t = get(x)\nfor i in unroll(range({})): t = exp(t - t.max())\nput(y, t)"
    assert len(arrays_of(steps.format(6))) == len(arrays_of(steps.format(3)))


def test_tiles_that_are_too_large_are_refused_with_sizes_that_fit():
    body = "t = [exp(get(x, {0}, (i, 0))) for i in range(5)]; put(y, sum(each / each.sum() for each in t))"
    with pytest.raises(cubec.CompileError, match=r"take [\d,]+ bytes at once") as raised:
        lowered(kernel_of(body.format((1024, 1024))).module())
    assert "t = [exp" in str(raised.value)
    lowered(kernel_of(body.format(re.search(r"(\(\d+, \d+\)) in place of", str(raised.value))[1])).module())


@pytest.mark.parametrize(
    ("remark", "body", "qualifiers"),
    [
        (None, "%t: tile<64, 64, f32> = tile_load %x[0, 0], 0.0", "noalias contiguous"),
        ("may overlap", "%t: tile<64, 64, f32> = tile_load %x[0, 0], 0.0", "contiguous"),
        ("stride of 1", "%t: tile<64, 64, f32> = tile_load %x[0, 0], 0.0", "noalias"),
        ("only 4 of its elements", "%t: tile<64, 4, f32> = tile_load %x[0, 0], 0.0", "noalias contiguous"),
        ("fills only 2 of 16", "%a: tile<2, 64, f32> = tile_load %x[0, 0], 0.0", "noalias contiguous"),
        ("a core's cache", "%t: tile<1024, 1024, f32> = tile_load %y[0, 0], 0.0", "noalias contiguous"),
    ],
)
def test_slow_paths_get_remarks(remark, body, qualifiers):
    if "%a" in body:
        body += "\n%b = tile_transpose %a, 1, 0; %p = tile_matmul %a, %b, 0.0"
        body += "\n%t: tile<1, 4, f32> = tile_reshape %p"
    head = f"kernel @k(%x: {qualifiers} tensor<f32, 2>, %y: mut contiguous tensor<f32, 2>) tiled"
    remarks, module = [], cubec.parse(f"{head} {{\n{body}\ntile_store %y[0, 0], %t\n}}")
    Compilation(module, CompileOptions.choose("mlir", "x86-64-v4"), remarks=remarks).run()
    assert all(remark in each.message for each in remarks)
    assert bool(remarks) == bool(remark)
