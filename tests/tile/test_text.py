"""Tiles in the text form and in the Builder, and in the tools that read those."""

import numpy as np
import pytest
from pygments.token import Error, Keyword

import cubec
from cubec.ir import Builder
from cubec.ir.parsing.highlight import CubeLexer
from cubec.tools.reducer.search import reduce
from tests.helpers import FORMATS
from tests.tile.running import assert_same, blank, numbers

SAMPLE = (FORMATS / "tiles-v1.cube").read_text(encoding="utf-8")


def test_a_kernel_from_the_builder_runs(device):
    b = Builder()
    with b.kernel("k", {"x": "tensor<f32, 2>", "y": "mut buffer<f32>"}, tiled=True, stages=2) as (x, y):
        row = b.mul(b.cube_pos(), 8)
        with b.for_(0, b.shape(x, 1), 16, carry=[b.const(0, type="tile<8, 8, f32>")]) as (k, total):
            part = b.tile_load(x[row, k], 0, type="tile<8, 16, f32>")
            b.yield_(b.tile_matmul(part, b.tile_transpose(part, 1, 0), total))
        b.tile_store(y[row], b.tile_sum(*b.results(), 1))
    x = numbers((16, 40))
    out = device.array(blank((16,)))
    device.kernel(cubec.parse(str(b.module()))).launch(2, device.array(x), out)
    assert_same(out.numpy(), np.concatenate([(part @ part.T).sum(1) for part in np.split(x, 2)]))


def test_the_sample_is_as_the_printer_writes_it():
    assert str(cubec.parse(SAMPLE)) == SAMPLE


def test_it_is_highlighted():
    tokens = list(CubeLexer().get_tokens(SAMPLE))
    assert Error not in dict(tokens)
    assert {kind for kind, text in tokens if text == "tile"} == {Keyword.Type}


def test_the_reducer_keeps_a_tiled_kernel_whole():
    def first_failing(variants):
        return next((each for each in variants if "tile_matmul" in each.text), None)

    *_, smallest = reduce(cubec.parse(SAMPLE), first_failing)
    assert smallest.op_count == 1 and "tiled {" in smallest.text
    cubec.client("interp").kernel(cubec.parse(smallest.text)).launch(2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%a: tile<3, f32> = const 0", "a side of a tile is a power of two, not 3"),
        ("%a = tile_load %x[0], 0", "nothing gives the tile of this tile_load a type"),
        ("%a: tile<2, 2, f32> = tile_load %x[0], 0", "has more axes than"),
        ("tile_store %x[0], %t", "mut"),
        ("%a = add %t, %f", "tile_broadcast"),
        ("%a: tile<8, f16> = cast %t", "cast keeps a tile's shape"),
        ("%a = tile_sum %t, 1", "has no axis 1"),
        ("%a = tile_matmul %t, %t, 0", "have no matrix product"),
        ('print "{}", %t', "print does not work on tiles"),
        ("%c = lt %t, 0; if %c { }", "a condition is one bool"),
    ],
)
def test_a_mistake_in_the_text_is_refused_at_its_line(body, message):
    with pytest.raises(cubec.CompileError, match=rf"(?s):3:\d+: error.*{message}"):
        cubec.parse(f"kernel @k(%x: buffer<f32>, %f: f32) tiled {{\n%t: tile<4, f32> = const 1\n{body}\n}}")
