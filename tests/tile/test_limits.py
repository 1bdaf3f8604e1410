"""The size of a tiled kernel is limited after its lowering too."""

import pytest

import cubec
from cubec.ir import limits, recursion


def repeating(op, count, side=64, name="k"):
    tile = f"tile<{side}, {side}, f32>"
    return f"""kernel @{name}(%x: mut tensor<f32, 2>) tiled {{
      %t0: {tile} = tile_load %x[0, 0], 0.0
      {"; ".join(f"%t{k + 1} = {op.replace('_t', f'%t{k}')}" for k in range(count))}
      tile_store %x[0, 0], %t{count}
    }}\n"""


@pytest.mark.parametrize("target", ["obj", "ptx"])
def test_the_lowering_stops_at_the_op_that_crosses_the_limit(target, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPS", 1000)
    module = cubec.parse(repeating("tile_cumsum _t, 1", 200), "k.cube")
    with pytest.raises(cubec.CompileError, match=r"k.cube:3:.*1,000 ops once its tiles are lowered"):
        cubec.compile(module, target=target)


def test_lowered_kernels_count_towards_the_limit_of_a_compile(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MODULE_OPS", 100)
    module = cubec.parse("".join(repeating("mul _t, _t", 5, name=name) for name in "ab"))
    with pytest.raises(cubec.CompileError, match="more than 100 ops between them"):
        cubec.compile(module, target="msl")


def test_a_chain_of_ops_that_is_longer_than_the_recursion_limit(monkeypatch):
    monkeypatch.setattr(recursion, "_LIMIT", 1007)
    assert cubec.compile(cubec.parse(repeating("mul _t, _t", 1100, side=2)), target="msl").code
