"""The `gpu` ops."""

import numpy as np
import pytest

import cubec
from tests.mlir.running import (
    SENTINEL,
    blank,
    generic,
    kernel,
    kernel_text,
    launch,
    on_each_device,
    whole_numbers,
)
from tests.sampling import sampled


def stored(statements, ty):
    """Puts the result of each statement, whose name is #, in its own row of %out."""
    return "\n".join(
        f"""{statement.replace("#", f"%r{k}_")}
        %row{k} = arith.constant {k} : index
        memref.store %r{k}_, %out[%row{k}, %at] : memref<?x?x{ty}>"""
        for k, statement in enumerate(statements)
    )


@on_each_device
def test_ids(device):
    ids = [
        f"{op} {axis}"
        for op in ("thread_id", "block_id", "block_dim", "grid_dim", "global_id")
        for axis in "xyz"
    ]
    ids += ["lane_id", "subgroup_id : index", "subgroup_size : index", "num_subgroups : index"]
    position = """
        %gy = gpu.global_id y
        %gz = gpu.global_id z
        %at = affine.apply affine_map<(x, y, z) -> (x + 10 * y + 120 * z)>(%i, %gy, %gz)
    """
    text = kernel_text("%out: memref<?x?xindex>", position + stored([f"# = gpu.{op}" for op in ids], "index"))
    module = cubec.parse(generic(text.replace("4, 1, 1", "5, 4, 2"), "--lower-affine"))
    (out,) = launch(device, module, (2, 3, 1), blank(len(ids), 240, dtype=np.int64))
    place, dim = np.indices((2, 12, 10)).reshape(3, -1)[::-1], np.array([[5], [4], [2]])
    flat = [1, 5, 20] @ (place % dim)
    wanted = [*place % dim, *place // dim, 5, 4, 2, 2, 3, 1, *place, flat % 32, flat // 32, 32, 2]
    np.testing.assert_array_equal(out, np.broadcast_arrays(*wanted))


PRELUDE = """
    %at = arith.addi %i, %c0 : index
    %v = memref.load %x[%i] : memref<?xi32>
    %three = arith.constant 3 : i32
    %width = arith.constant 32 : i32
    %invalid = arith.constant 1000 : i32
"""
PARAMS = "%x: memref<?xi32>, %out: memref<?x?xi32>"


@on_each_device
def test_shuffles(device):
    x, lane = np.arange(128, dtype=np.int32).reshape(4, 32), np.arange(32)
    sources = {"xor": lane ^ 3, "up": lane - 3, "down": lane + 3, "idx": lane * 0 + 3}
    wanted = {
        f"""#v, #ok = gpu.shuffle {mode} %v, %three, %width : i32
            # = arith.select #ok, #v, %invalid : i32""": np.where(
            source == source % 32, x[:, source % 32], 1000
        )
        for mode, source in sources.items()
    }
    wanted["#, #ok = gpu.rotate %v, 3, 32 : i32"] = np.roll(x, -3, 1)
    wanted["# = gpu.subgroup_broadcast %v, specific_lane %three : i32"] = x[:, [3] * 32]
    wanted["# = gpu.subgroup_broadcast %v, first_active_lane : i32"] = x[:, [0] * 32]
    clusters = x.reshape(4, 4, 4, 2).sum(2, keepdims=True).repeat(4, 2)
    wanted["# = gpu.subgroup_reduce add %v cluster(size = 4, stride = 2) : (i32) -> i32"] = clusters
    module = kernel(PARAMS, PRELUDE + stored(wanted, "i32"), block=64)
    _, out = launch(device, module, 2, x.ravel(), blank(len(wanted), 128, dtype=np.int32))
    for found, (statement, values) in zip(out, wanted.items(), strict=True):
        np.testing.assert_array_equal(found, values.ravel(), statement)


REDUCTIONS = {
    "add": np.sum,
    "minsi": np.min,
    "maxui": lambda values: values.view(np.uint32).max().astype(np.int32),
    "or": np.bitwise_or.reduce,
    "xor": np.bitwise_xor.reduce,
}


@sampled(one_in=2)
@on_each_device
def test_reductions_over_a_block_whose_last_subgroup_is_partial(device):
    statements = [f"# = gpu.all_reduce {kind} %v {{}} : (i32) -> i32" for kind in REDUCTIONS]
    statements.append("""# = gpu.all_reduce %v {
      ^bb0(%p: i32, %q: i32):
        %sum = arith.addi %p, %q : i32
        "gpu.yield"(%sum) : (i32) -> ()
      } : (i32) -> i32""")
    x = 37 * whole_numbers(2, 43, dtype=np.int32)
    module = kernel(PARAMS, PRELUDE + stored(statements, "i32"), block=43)
    _, out = launch(device, module, 2, x.ravel(), blank(len(statements), 86, dtype=np.int32))
    assert out.tolist() == [[rule(row) for row in x for _ in row] for rule in [*REDUCTIONS.values(), np.sum]]


@sampled(one_in=2)
@on_each_device
def test_reductions_over_the_active_lanes(device):
    statements = [f"# = gpu.subgroup_reduce {kind} %v : (i32) -> i32" for kind in REDUCTIONS]
    body = f"{PRELUDE} %low = arith.cmpi slt, %v, %three : i32\nscf.if %low {{ {stored(statements, 'i32')} }}"
    x = whole_numbers(2, 32, dtype=np.int32)
    _, out = launch(device, kernel(PARAMS, body, block=32), 2, x.ravel(), blank(5, 64, dtype=np.int32))
    for found, rule in zip(out, REDUCTIONS.values(), strict=True):
        assert found.tolist() == [rule(row[row < 3]) if v < 3 else SENTINEL for row in x for v in row]


def test_printf(capsys):
    body = '%n = arith.constant -1 : i8\ngpu.printf "{%lld}: %d is %u, 100%%\\n", %i, %n, %n : index, i8, i8'
    cubec.client("interp").kernel(kernel("", body, block=1)).launch(2)
    cubec.client("interp").sync()
    assert capsys.readouterr().out == "{0}: -1 is 255, 100%\n{1}: -1 is 255, 100%\n"


def test_a_barrier_that_only_some_threads_reach_is_refused_at_its_line():
    module = kernel("", "%low = arith.cmpi slt, %i, %c2 : index\nscf.if %low { gpu.barrier }")
    with pytest.raises(cubec.CompileError, match=r'not uniform.*\n.*"gpu\.barrier"'):
        cubec.client("cpu").kernel(module)
