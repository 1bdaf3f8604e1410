"""Guards, views, parameters, atomics and reports."""

import numpy as np
import pytest

import cubec
from cubec.runtime.dtypes import dtype_of
from cubec.types import parse_type
from tests.codegen.msl.running import SENTINEL, assert_as_interpreted, filled, launch, msl
from tests.sampling import sampled


@pytest.mark.parametrize("length", [0, 3])
@pytest.mark.parametrize("lanes", [1, 8])
def test_a_buffer_is_guarded(length, lanes):
    ty = f"vec<u32, {lanes}>" if lanes > 1 else "u32"
    text = f"""
        kernel @k(%x: mut buffer<{ty}>, %out: mut buffer<{ty}>) cube_dim(4) {{
          %i = absolute_pos
          %old = load %x[%i]
          store %x[%i], 5
          store %out[%i], %old
        }}"""
    around, out = np.full((8, lanes), 9, np.uint32), filled((8, lanes), np.uint32)
    launch(text, 2, around[:length], out)
    assert around.T.tolist() == [[5] * length + [9] * (8 - length)] * lanes
    assert out.T.tolist() == [[9] * length + [0] * (8 - length)] * lanes


def test_each_axis_of_a_tensor_is_guarded():
    text = """
        kernel @k(%t: mut tensor<i32, 2>, %out: mut tensor<i32, 2>) cube_dim(2, 4) {
          %x = absolute_pos_x; %y = absolute_pos_y
          %old = load %t[%y, %x]
          store %t[%y, %x], -1
          store %out[%y, %x], %old
        }"""
    whole, out = np.arange(1, 17, dtype=np.int32).reshape(4, 4), filled((4, 4), np.int32)
    launch(text, 2, whole.T[:3, :2], out)
    assert out.tolist() == [[1, 5, 0, 0], [2, 6, 0, 0], [3, 7, 0, 0], [0] * 4]
    assert whole[:, 0].tolist() == [-1, -1, 9, 13]
    assert whole[0].tolist() == [-1, -1, -1, 4]


@pytest.mark.parametrize("opt_level", [0, 2])
def test_arrays_are_guarded(opt_level):
    text = """
        kernel @k(%out: mut tensor<vec<i16, 8>, 2>) cube_dim(5) {
          %unit = unit_pos
          %i = absolute_pos
          %table: constant<vec<i16, 8>, 2> = alloc [1, 2, 3, 4, 5, 6, 7, 8, -1, -2, -3, -4, -5, -6, -7, -8]
          %a = load %table[%unit]
          %any = lt %unit, 9
          if %any {
            %common: shared<vec<i16, 8>, 3> = alloc
            %own: local<vec<i16, 8>, 4> = alloc
            %b = add %a, 100
            store %common[%unit], %b
            store %own[%unit], %b
            store %own[4], %b
            %c = load %common[%unit]; %d = load %own[%unit]; %e = load %common[3]
            store %out[%i, 0], %a; store %out[%i, 1], %c; store %out[%i, 2], %d; store %out[%i, 3], %e
          }
        }"""
    assert_as_interpreted(text, 2, filled((10, 32), np.int16), opt_level=opt_level)


@sampled(one_in=2)
@pytest.mark.parametrize("space", ["global", "shared", "local", "constant"])
@pytest.mark.parametrize("item", ["u32", "f16", "vec<u16, 2>", "vec<u8, 8>", "vec<bool, 2>"])
def test_views_of_slices(space, item):
    values = [n % 3 % 2 if "bool" in item else n for n in range(1, 23)]
    fill = "for %k in range(22) { %byte = load %x[%k]; store %bytes[%k], %byte }; sync_cube"
    declaration = {
        "global": "%bytes = slice %x, 0, 22",
        "constant": f"%bytes: constant<u8, 22> = alloc {values}",
    }.get(space, f"%bytes: {space}<u8, 22> = alloc; {fill}")
    text = f"""
        kernel @k(%x: buffer<u8>, %out: mut tensor<{item}, 2>) cube_dim(1) {{
          %odd: {"local" if space == "global" else space}<u8, 3> = alloc {"[1, 2, 3]" * (space == "constant")}
          {declaration}
          %i = cube_pos
          %whole: slice<{item}, {space}> = view %bytes
          %tail = slice %bytes, 1, 22
          %shifted: slice<{item}, {space}> = view %tail
          %a = load %whole[%i]; %b = load %shifted[%i]
          store %out[%i, 0], %a; store %out[%i, 1], %b
        }}"""
    ty = parse_type(item)
    out = filled((12, 2 * getattr(ty, "lanes", 1)), dtype_of(getattr(ty, "element", ty)))
    assert_as_interpreted(text, 12, np.array(values, np.uint8), out, opt_level=0)


def test_a_vector_of_32_bytes_needs_only_16_aligned():
    text = """
        kernel @k(%x: mut buffer<vec<u64, 4>>) cube_dim(1) {
          %i = cube_pos; %old = load %x[%i]; %new = add %old, 1; store %x[%i], %new
        }"""
    assert "ulong4" not in msl(text)
    x = np.arange(8, dtype=np.uint64)
    launch(text, 2, x)
    assert x.tolist() == list(range(1, 9))


@pytest.mark.parametrize("index", [32, 64])
def test_scalars_lie_where_the_manifest_says(index):
    names = ["u8", "i64", "bool", "f16", "i8", "f32", "bf16", "index", "i16"]
    params = ", ".join(f"%s{n}: {name}" for n, name in enumerate(names))
    body = "; ".join(f"%f{n}: f32 = cast %s{n}; store %out[%row, {n}], %f{n}" for n in range(len(names)))
    text = f"""
        kernel @k({params}, %out: mut tensor<f32, 2>) cube_dim(1) index({index}) {{
          %row = cube_pos; {body}
        }}"""
    values = [200, -(2**40), True, 1.5, -3, 0.25, -2.5, 2 ** (index - 1), -300]
    out = filled((2, len(names)), np.float32)
    launch(text, 2, *values, out)
    assert out.tolist() == [values] * 2


@pytest.mark.parametrize("index", [32, 64])
def test_positions(index):
    flat = ["unit_pos", "cube_pos", "cube_dim", "cube_count", "absolute_pos"]
    names = [name + axis for name in flat for axis in ("", "_x", "_y", "_z")]
    names += ["plane_dim", "plane_pos", "unit_pos_plane"]
    body = "; ".join(f"%{name} = {name}; store %out[%i, {n}], %{name}" for n, name in enumerate(names))
    text = f"""
        kernel @k(%out: mut tensor<index, 2>) cube_dim(5, 3, 4) index({index}) {{
          %i = absolute_pos; {body}
        }}"""
    assert_as_interpreted(text, (2, 3, 2), filled((720, len(names)), f"u{index // 8}"))


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize("name", ["i32", "u32", "f32"])
def test_each_atomic_gives_the_old_value(name, space):
    steps = ["add 5", "sub 2", "min 4", "max 9", "swap 6", "cas 3, 8", "cas 6, 7"]
    steps += ["min -0.0", "cas 0.0, 1", "max 0.0"] if name == "f32" else ["and 5", "or 8", "xor 3"]
    steps += {"i32": ["min -5", "add -2147483648"], "u32": ["max 0x80000000", "sub 0xFFFFFFFF"]}.get(name, [])
    body = "; ".join(
        f"%r{n} = atomic_{opcode} %m[%slot], {operands}; store %out[%i, {n}], %r{n}"
        for n, (opcode, operands) in enumerate(step.split(" ", 1) for step in steps)
    )
    memory = "%m = slice %cells, 0, 6; %slot = absolute_pos"
    if space == "shared":
        memory = f"%m: shared<atomic<{name}>, 2> = alloc; %slot = unit_pos"
    text = f"""
        kernel @k(%cells: mut buffer<atomic<{name}>>, %out: mut tensor<{name}, 2>) cube_dim(4) {{
          %i = absolute_pos
          {memory}
          atomic_store %m[%slot], 3
          {body}
          %last = atomic_load %m[%slot]
          store %out[%i, {len(steps)}], %last
        }}"""
    assert_as_interpreted(text, 2, filled(8, dtype_of(name)), filled((8, len(steps) + 1), dtype_of(name)))


def test_a_fence_makes_buffers_coherent():
    text = """
        kernel @k(%parts: mut buffer<u32>, %done: mut buffer<atomic<u32>>) cube_dim(1) {
          %i = cube_pos
          store %parts[%i], 4
          fence
          %before = atomic_add %done[0], 1
          %last = eq %before, 1
          if %last { fence; %a = load %parts[0]; %b = load %parts[1]; %c = add %a, %b; store %parts[2], %c }
        }"""
    assert "coherent(device) device uint* parts" in msl(text)
    assert "coherent" not in msl(text.replace("fence", "sync_plane"))
    parts = filled(4, np.uint32)
    launch(text, 2, parts, np.zeros(1, np.uint32))
    assert parts.tolist() == [4, 4, 8, SENTINEL]


def test_prints_and_faults_reach_the_host(capsys):
    text = """
        kernel @k(%x: buffer<i64>) cube_dim(1) {
          %i = cube_pos
          %v = load %x[%i]
          print "x[{}] = {} */ \\\\", %i, %v
        }"""
    with pytest.raises(cubec.KernelFault, match=r"index 1, but %x has length 1 .*cube \(1, 0, 0\)"):
        launch(text, 2, np.array([-(2**40)]), mode="validate")
    assert capsys.readouterr().out == f"x[0] = {-(2**40)} */ \\\nx[1] = 0 */ \\\n"


def test_a_contiguous_tensor_may_have_gaps_between_its_rows():
    text = """kernel @k(%x: contiguous tensor<u32, 2>, %y: mut aligned tensor<u32, 2>) cube_dim(3) {
      %row = cube_pos; %column = unit_pos
      %item = load %x[%row, %column]
      store %y[%row, %column], %item
    }"""
    x, y = np.arange(10, dtype=np.uint32).reshape(2, 5), np.full((2, 4), 99, np.uint32)
    launch(text, 2, x[:, 1:4], y[:, :3])
    assert y.tolist() == [[1, 2, 3, 99], [6, 7, 8, 99]]
