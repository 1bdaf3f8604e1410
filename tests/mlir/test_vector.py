"""The `vector` ops. Thread %i has its own %a, %b and %u, and the mask %some of its first %i % 5 lanes."""

import numpy as np

from tests.mlir.running import SENTINEL, blank, kernel, launch, on_each_device, whole_numbers
from tests.sampling import sampled

THREADS = 8
V3, V4, V23, V34, V24 = (f"vector<{shape}xf32>" for shape in ("3", "4", "2x3", "3x4", "2x4"))
X, MASK = "memref<?x?xf32>", "vector<4xi1>"
DATA = whole_numbers(THREADS + 2, 9)
PRELUDE = f"""
    %a = vector.load %x[%i, %c0] : {X}, {V23}
    %b = vector.load %x[%i, %c3] : {X}, {V34}
    %u = vector.load %x[%i, %c5] : {X}, {V4}
    %s = memref.load %x[%i, %c8] : {X}
    %count = arith.remui %i, %c5 : index
    %lane = arith.remui %i, %c3 : index
    %some = vector.create_mask %count : {MASK}
    %holes = arith.constant dense<[true, false, true, true]> : {MASK}
    %steps = arith.constant dense<[0, 11, -2, 3]> : vector<4xi32>
    %pad = arith.constant 99.0 : f32
"""


def expected(i):
    a, b, u, s = DATA[i : i + 2, :3], DATA[i : i + 3, 3:7], DATA[i, 5:], DATA[i, 8]
    some, lane, holes = np.arange(4) < i % 5, i % 3, np.array([True, False, True, True])
    padded = np.pad(DATA, (0, 4), constant_values=99)
    maps = "affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>"
    patched = b.copy()
    patched[1:, 1:] = a
    return {
        f"vector.broadcast %u : {V4} to @": np.tile(u, (2, 1)),
        "vector.broadcast %s : f32 to @": np.full(3, s),
        f"vector.transpose %a, [1, 0] : {V23} to @": a.T,
        f"vector.shuffle %u, %u [7, 0, 5] : {V4}, {V4}": u[[3, 0, 1]],
        f"vector.extract %b[%lane] : @ from {V34}": b[lane],
        f"""#e = vector.extract %a[1, %lane] : f32 from {V23}
            # = vector.insert #e, %u[2] : f32 into @""": np.where(np.arange(4) == 2, a[1, lane], u),
        f"vector.insert %u, %b[%lane] : {V4} into @": np.where(np.arange(3)[:, None] == lane, u, b),
        f"vector.extract_strided_slice %b {{offsets = [1], sizes = [2], strides = [1]}} : {V34} to @": b[1:],
        f"vector.insert_strided_slice %a, %b {{offsets = [1, 1], strides = [1, 1]}} : {V23} into @": patched,
        f"#n = arith.negf %u : {V4} # = vector.interleave %u, #n : {V4} -> @": np.stack([u, -u], 1).ravel(),
        f"#e, # = vector.deinterleave %b : {V34} -> @": b[:, 1::2],
        "vector.fma %u, %u, %u : @": u * u + u,
        f"#r = vector.reduction <add>, %u, %s : {V4} into f32 # = vector.broadcast #r : f32 to @": [
            u.sum() + s
        ],
        f"""#r = vector.mask %some {{ vector.reduction <maximumf>, %u : {V4} into f32 }} : {MASK} -> f32
            # = vector.broadcast #r : f32 to @""": [u[some].max(initial=-np.inf)],
        f"""#z = vector.transfer_read %x[%i, %c8], %pad : {X}, vector<f32>
            #e = vector.extract #z[] : f32 from vector<f32>
            #r = vector.multi_reduction <add>, %b, #e [0, 1] : {V34} to f32
            #v = vector.insert #r, #z[] : f32 into vector<f32>
            # = vector.broadcast #v : vector<f32> to @""": [b.sum() + s],
        f"vector.multi_reduction <mul>, %b, %u [0] : {V34} to @": u * b.prod(0),
        f"#, #l = vector.scan <add>, %b, %u {{inclusive = true, reduction_dim = 0}} : @, {V4}": b.cumsum(0),
        f"#, #l = vector.scan <add>, %b, %u {{inclusive = false, reduction_dim = 0}} : @, {V4}": u
        + b.cumsum(0)
        - b,
        f"""#r = vector.extract %a[0] : {V3} from {V23}
            # = vector.outerproduct #r, %u, %b : {V3}, {V4}""": np.outer(a[0], u) + b,
        f"""#z = vector.broadcast %u : {V4} to @
            # = vector.contract {{indexing_maps = [{maps}],
              iterator_types = ["parallel", "parallel", "reduction"]}}
              %a, %b, #z : {V23}, {V34} into @""": a @ b + u,
        f"#y = vector.bitcast %u : {V4} to vector<16xi8> # = arith.sitofp #y : vector<16xi8> to @": u.view(
            np.int8
        ),
        f"#y = vector.bitcast %u : {V4} to vector<2xi64> # = vector.bitcast #y : vector<2xi64> to @": u,
        """#m = vector.create_mask %i : vector<8xi1> #y = vector.bitcast #m : vector<8xi1> to vector<1xi8>
            # = arith.uitofp #y : vector<1xi8> to @""": [2**i - 1],
        """#s = vector.step : vector<3xindex> #n = arith.index_cast #s : vector<3xindex> to vector<3xi32>
            # = arith.sitofp #n : vector<3xi32> to @""": [0, 1, 2],
        "#m = vector.constant_mask [1, 2] : vector<2x3xi1> # = arith.uitofp #m : vector<2x3xi1> to @": [
            [1, 1, 0],
            [0, 0, 0],
        ],
        f"vector.maskedload %x[%i, %c1], %some, %u : {X}, {MASK}, @ into @": np.where(some, DATA[i, 1:5], u),
        f"vector.expandload %x[%i, %c1], %holes, %u : {X}, {MASK}, @ into @": np.where(
            holes, DATA[i, [1, 0, 2, 3]], u
        ),
        f"vector.gather %x[%i, %c2][%steps], %some, %u : {X}, vector<4xi32>, {MASK}, @ into @": np.where(
            some, DATA.ravel()[9 * i + 2 + np.array([0, 11, -2, 3])], u
        ),
        f"vector.transfer_read %x[%i, %i], %pad : {X}, @": padded[i : i + 4, i : i + 3],
        f"""#m = vector.create_mask %count, %c2 : vector<4x3xi1>
            # = vector.transfer_read %x[%i, %i], %pad, #m
              {{in_bounds = [false, true, false], permutation_map = affine_map<(r, c) -> (c, 0, r)>}}
              : {X}, @""": np.where(some[:, None] & (np.arange(3) < 2), padded[i : i + 4, i : i + 3], 99)
        .T[:, None]
        .repeat(2, 1),
    }


@sampled(one_in=2)
@on_each_device
def test_ops_that_give_a_vector(device):
    body, out = [PRELUDE], "memref<?x?x?xf32>"
    for k, (statement, wanted) in enumerate(expected(0).items()):
        ty, flat = f"vector<{'x'.join(map(str, np.shape(wanted)))}xf32>", f"vector<{np.size(wanted)}xf32>"
        body += [
            (statement if "#" in statement else f"# = {statement}").replace("#", f"%r{k}_").replace("@", ty),
            f"%flat{k} = vector.shape_cast %r{k}_ : {ty} to {flat}",
            f"%row{k} = arith.constant {k} : index",
            f"vector.store %flat{k}, %out[%i, %row{k}, %c0] : {out}, {flat}",
        ]
    module = kernel(f"%x: {X}, %out: {out}", "\n".join(body))
    _, found = launch(device, module, 2, DATA, blank(THREADS, len(expected(0)), 24), mode="validate")
    for i in range(THREADS):
        for row, (statement, wanted) in zip(found[i], expected(i).items(), strict=True):
            assert row.tolist() == [*np.ravel(wanted), *[SENTINEL] * (24 - np.size(wanted))], (i, statement)


@sampled(one_in=2)
@on_each_device
def test_stores(device):
    out = "memref<?x?x?xf32>"
    module = kernel(
        f"%x: {X}, %out: {out}",
        f"""{PRELUDE}
        vector.maskedstore %out[%i, %c0, %c1], %some, %u : {out}, {MASK}, {V4}
        vector.compressstore %out[%i, %c1, %c1], %holes, %u : {out}, {MASK}, {V4}
        vector.scatter %out[%i, %c2, %c2][%steps], %some, %u : {out}, vector<4xi32>, {MASK}, {V4}
        vector.transfer_write %a, %out[%i, %c4, %i] {{permutation_map = affine_map<(t, r, c) -> (c, r)>}}
            : {V23}, {out}
        """,
    )
    _, found = launch(device, module, 2, DATA, blank(THREADS, 6, 8), mode="validate")
    for i in range(THREADS):
        wanted, u, count = blank(6, 8), DATA[i, 5:], i % 5
        wanted[0, 1 : 1 + count] = u[:count]
        wanted[1, 1:4] = u[[0, 2, 3]]
        wanted.flat[18 + np.array([0, 11, -2, 3])[:count]] = u[:count]
        wanted[4:, i : i + 2] = DATA[i : i + 2, :2].T[:, : 8 - i]
        np.testing.assert_array_equal(found[i], wanted)
