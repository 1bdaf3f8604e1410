"""Memrefs as tensors: layouts, views, the kinds of memory, and atomics."""

import numpy as np
import pytest

import cubec
from tests.mlir.running import SENTINEL, blank, kernel, launch, on_each_device, whole_numbers
from tests.sampling import sampled

X = np.arange(8 * 6 * 4, dtype=np.float32).reshape(8, 6, 4)
SOURCE = "memref<8x6x4xf32>"
VIEWS = [
    (
        f"# = memref.subview %x[1, %c2, 1] [3, %c2, 1] [2, %c3, 1] : {SOURCE} to @",
        "memref<3x?xf32, strided<[48, ?], offset: ?>>",
        X[1:7:2, 2::3, 1],
    ),
    (
        f"# = memref.subview %x[2, 3, 1] [1, 1, 3] [1, 1, 1] : {SOURCE} to @",
        "memref<1x3xf32, strided<[4, 1], offset: 61>>",
        X[2, 3:4, 1:],
    ),
    (
        f"# = memref.subview %x[2, 3, 1] [1, 1, 1] [1, 1, 1] : {SOURCE} to @",
        "memref<f32, strided<[], offset: 61>>",
        X[2, 3, 1],
    ),
    (
        f"# = memref.transpose %x (a, b, c) -> (c, a, b) : {SOURCE} to @",
        "memref<4x8x6xf32, strided<[1, 24, 4]>>",
        X.transpose(2, 0, 1),
    ),
    (f"# = memref.collapse_shape %x [[0], [1, 2]] : {SOURCE} into @", "memref<8x24xf32>", X.reshape(8, 24)),
    (
        f"""#a = memref.cast %x : {SOURCE} to memref<?x6x4xf32>
        # = memref.expand_shape #a [[0, 1], [2], [3]] output_shape [%c4, 2, 6, 4]
            : memref<?x6x4xf32> into @""",
        "memref<?x2x6x4xf32>",
        X.reshape(4, 2, 6, 4),
    ),
    (
        f"# = memref.reinterpret_cast %x to offset: [5], sizes: [7, 3], strides: [%c2, 25] : {SOURCE} to @",
        "memref<7x3xf32, strided<[?, 25], offset: 5>>",
        5 + 2 * np.arange(7)[:, None] + 25 * np.arange(3),
    ),
    (
        f"""#a = memref.subview %x[1, 2, 1] [3, 2, 1] [2, 3, 1]
            : {SOURCE} to memref<3x2xf32, strided<[48, 12], offset: 33>>
        #base, #offset, #m, #n, #s, #t = memref.extract_strided_metadata #a
          : memref<3x2xf32, strided<[48, 12], offset: 33>> -> memref<f32>, index, index, index, index, index
        # = memref.reinterpret_cast #base to offset: [#offset], sizes: [#n, #m], strides: [#t, #s]
            : memref<f32> to @""",
        "memref<?x?xf32, strided<[?, ?], offset: ?>>",
        X[1:7:2, 2::3, 1].T,
    ),
]


@sampled(one_in=2)
@on_each_device
def test_views(device):
    params, body = [f"%x: {SOURCE}"], []
    for k, (statement, ty, wanted) in enumerate(VIEWS):
        out = f"memref<{'?x' * wanted.ndim}f32>"
        params.append(f"%out{k}: {out}")
        body += [
            statement.replace("#", f"%v{k}_").replace("@", ty),
            f"memref.copy %v{k}_, %out{k} : {ty} to {out}",
        ]
    text = "%is = arith.cmpi eq, %i, %c5 : index\nscf.if %is {" + "\n".join(body) + "}"
    outs = [blank(*wanted.shape) for *_, wanted in VIEWS]
    _, *outs = launch(device, kernel(", ".join(params), text), 2, X, *outs, mode="validate")
    for found, (statement, _, wanted) in zip(outs, VIEWS, strict=True):
        np.testing.assert_array_equal(found, wanted, statement)


def test_a_strided_argument_takes_any_layout_and_is_written_through_a_view_in_a_func():
    ty, row = "memref<?x?xi32, strided<[?, ?], offset: ?>>", "memref<?xi32, strided<[?], offset: ?>>"
    module = kernel(
        f"%x: {ty}, %fill: memref<i32>",
        f"""
        %axis = arith.remui %i, %c2 : index
        %size = memref.dim %x, %axis : {ty}
        %value = memref.load %fill[] : memref<i32>
        %row = func.call @row(%x, %i) : ({ty}, index) -> {row}
        %narrow = arith.index_cast %size : index to i32
        memref.store %narrow, %row[%c0] : {row}
        memref.store %value, %row[%c2] : {row}
        """,
        beside=f"""
        func.func @row(%x: {ty}, %i: index) -> {row} {{
          %one = arith.constant 1 : index
          %n = memref.dim %x, %one : {ty}
          %row = memref.subview %x[%i, 0] [1, %n] [1, 1] : {ty} to {row}
          return %row : {row}
        }}""",
    )
    whole, fill = blank(7, 9, dtype=np.int32), np.array(5, np.int32)
    wanted = whole.copy()
    wanted[1, 1:], wanted[5, 1:] = [8, 3] * 4, 5
    fill.flags.writeable = False
    cubec.client("cpu").kernel(module).launch(2, whole[1::2, 1:].T, fill)
    np.testing.assert_array_equal(whole, wanted)


@pytest.mark.parametrize("device", ["interp", "cpu", "standin", "cuda"])
def test_a_wrong_static_shape_is_a_fault(device):
    module = kernel(
        "%x: memref<?x4xf32>, %s: memref<f32>",
        "%v = memref.load %s[] : memref<f32>\nmemref.store %v, %x[%i, %c0] : memref<?x4xf32>",
    )
    with pytest.raises(
        cubec.KernelFault, match=r"k\.mlir:3:.*%arg0 is a memref<\?x4xf32>, but has 5 items on axis 1"
    ):
        launch(device, module, 2, blank(8, 5), blank())
    if device == "cpu":
        x = blank(8, 4)
        with pytest.raises(cubec.KernelFault, match="%arg1 is a memref<f32>, but has 2 items"):
            cubec.client("cpu").kernel(module).launch(2, x, np.ones(2, np.float32))
        assert (x == SENTINEL).all()


def test_the_default_layout_needs_contiguous_rows():
    module = kernel("%x: memref<?x?xf32>", "")
    with pytest.raises(cubec.LaunchError, match="contiguous"):
        cubec.client("cpu").kernel(module).launch(2, blank(8, 5).T)


@on_each_device
def test_the_kinds_of_memory(device):
    shared, padded = (
        "memref<4xf32, #gpu.address_space<workgroup>>",
        "memref<4x2xf32, strided<[3, 1], offset: 2>, 3>",
    )
    module = kernel(
        "%x: memref<?xvector<4xf32>>, %out: memref<?xvector<4xf32>>",
        f"""
        %t = gpu.thread_id x
        %v = memref.load %x[%i] : memref<?xvector<4xf32>>
        %e:4 = vector.to_elements %v : vector<4xf32>
        %global = memref.get_global @shared : {shared}
        memref.store %e#0, %global[%t] : {shared}
        %tile = memref.alloc() : {padded}
        memref.store %e#1, %tile[%t, %c1] : {padded}
        %stack = memref.alloca() : memref<4xf32>
        vector.store %v, %stack[%c0] : memref<4xf32>, vector<4xf32>
        gpu.barrier
        %other = arith.subi %c3, %t : index
        %again = memref.get_global @shared : {shared}
        %a = memref.load %again[%other] : {shared}
        %b = memref.load %tile[%other, %c1] : {padded}
        %picked = memref.load %stack[%t] : memref<4xf32>
        memref.store %picked, %own[] : memref<f32, #gpu.address_space<private>>
        %c = memref.load %own[] : memref<f32, #gpu.address_space<private>>
        %table = memref.get_global @table : memref<2x4xf32>
        %d = memref.load %table[%c1, %t] : memref<2x4xf32>
        %all = vector.from_elements %a, %b, %c, %d : vector<4xf32>
        vector.store %all, %out[%i] : memref<?xvector<4xf32>>, vector<4xf32>
        """,
        memory="private(%own: memref<f32, #gpu.address_space<private>>)",
        beside=f"""
        memref.global "private" @shared : {shared} = uninitialized
        memref.global "private" constant @table : memref<2x4xf32>
            = dense<[[0., 1., 2., 3.], [4., 5., 6., 0x7F800000]]>""",
    )
    x = whole_numbers(2, 4, 4)
    _, out = launch(device, module, 2, x.ravel(), blank(32), mode="validate")
    wanted = [x[:, ::-1, 0], x[:, ::-1, 1], x.diagonal(0, 1, 2), np.tile([4, 5, 6, np.inf], (2, 1))]
    np.testing.assert_array_equal(out.reshape(2, 4, 4), np.stack(wanted, axis=-1))


def unsigned(ufunc):
    return lambda values: ufunc.reduce(values.view(np.uint32)).astype(np.int32)


@sampled(one_in=2)
@on_each_device
def test_atomics(device):
    integers = {
        "addi": np.sum,
        "muli": lambda values: np.prod(values, dtype=np.int32),
        "maxs": np.max,
        "mins": np.min,
    }
    integers |= {"maxu": unsigned(np.maximum), "minu": unsigned(np.minimum), "andi": np.bitwise_and.reduce}
    integers |= {"ori": np.bitwise_or.reduce, "xori": np.bitwise_xor.reduce}
    floats = {"addf": np.sum, "mulf": np.prod, "maximumf": np.max, "minimumf": np.min}
    floats |= {"maxnumf": np.nanmax, "minnumf": np.nanmin}
    body = ["%n = memref.load %ns[%i] : memref<?xi32>"]
    body += [
        f"%n{k} = memref.atomic_rmw {kind} %n, %whole[%c{k}] : (i32, memref<?xi32>) -> i32"
        for k, kind in enumerate(integers)
    ]
    for row in range(2):
        body.append(f"%f{row} = memref.load %fs[%c{row}, %i] : memref<?x?xf32>")
        body += [
            f"%f{row}{k} = memref.atomic_rmw {kind} %f{row}, %real[%c{row}, %c{k}]"
            " : (f32, memref<?x?xf32>) -> f32"
            for k, kind in enumerate(floats)
        ]
    body.append("""
        %one = arith.constant 1 : i32
        %ticket = memref.generic_atomic_rmw %count[] : memref<i32> {
        ^bb0(%old: i32):
          %new = arith.addi %old, %one : i32
          memref.atomic_yield %new : i32
        }
        %was = memref.atomic_rmw assign %ticket, %ns[%i] : (i32, memref<?xi32>) -> i32
        %same = arith.cmpi eq, %was, %n : i32
        cf.assert %same, "assign gives the old value"
    """)
    params = "%ns: memref<?xi32>, %fs: memref<?x?xf32>, %whole: memref<?xi32>"
    params += ", %real: memref<?x?xf32>, %count: memref<i32>"
    ns = 2 * whole_numbers(96, dtype=np.int32) + 1
    fs = np.tile(np.float32([2, -0.5, 1, 1]), (2, 24))
    fs[1, 50] = np.nan
    arrays = ns, fs, np.full(9, 3, np.int32), np.ones((2, 6), np.float32), np.zeros((), np.int32)
    tickets, _, whole, real, count = launch(device, kernel(params, "\n".join(body), block=32), 3, *arrays)
    assert whole.tolist() == [rule(np.append(ns, np.int32(3))) for rule in integers.values()]
    np.testing.assert_array_equal(real, [[rule(np.append(row, 1)) for rule in floats.values()] for row in fs])
    assert (sorted(tickets), count) == (list(range(96)), 96)
