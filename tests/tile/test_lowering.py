"""What tiles become on NVIDIA's GPUs, what the compiler says where it falls short, and what it refuses."""

import ast
import re

import pytest

import cubec
from benchmarks.tiles.attention import attention
from benchmarks.tiles.matmul import matmul
from cubec.artifact.conditions import MOST_DERIVED_MAP_LENGTH
from cubec.lang import f16
from tests.codegen.ptx.test_ptx import assemble
from tests.helpers import known_to_ptxas
from tests.sampling import sampled
from tests.tile.compiling import Array, compilation, lowered
from tests.tile.running import kernel_of

SQUARE = Array((4096, 4096))
TMA_LOAD, TMA_STORE = r"cp\.async\.bulk\.tensor\.\dd\.shared", r"cp\.async\.bulk\.tensor\.\dd\.global"
INSTRUCTIONS = {
    "wgmma": r"wgmma\.mma_async",
    "mma": r"\bmma\.sync",
    "ldmatrix": r"ldmatrix",
    "TMA load": TMA_LOAD,
    "TMA store": TMA_STORE,
    "multicast": r"multicast::cluster",
    "cp.async": r"cp\.async\.cg",
    "load": r"ld\.global",
    "store": r"st\.global",
}


def product(arch):
    bn, bk = (128, 32) if arch == "sm_75" else (256, 64)
    return compilation(matmul, arch, (32, 4096 // bn), *[SQUARE] * 3, T=f16, bm=128, bn=bn, bk=bk).run()


def attend(arch):
    depth, bn = {"sm_90": (128, 128), "sm_80": (128, 64), "sm_75": (64, 64)}[arch]
    arrays, sides = [Array((4, 16, 4096, depth))] * 4, {"depth": depth, "bm": 128, "bn": bn}
    return compilation(attention, arch, (32, 16, 4), *arrays, 0.1, T=f16, causal=True, **sides).run()


def instructions(artifact):
    return {name for name, pattern in INSTRUCTIONS.items() if re.search(pattern, artifact.code)}


@sampled(one_in=2, per=["arch"])
@pytest.mark.parametrize(
    ("program", "arch", "expected"),
    [
        (product, "sm_90", {"wgmma", "TMA load", "TMA store", "multicast"}),
        (attend, "sm_90", {"wgmma", "TMA load", "TMA store"}),
        (product, "sm_80", {"mma", "ldmatrix", "cp.async", "store"}),
        (attend, "sm_80", {"mma", "ldmatrix", "cp.async", "load", "store"}),
        (product, "sm_75", {"mma", "ldmatrix", "load", "store"}),
        (attend, "sm_75", {"mma", "ldmatrix", "load", "store"}),
    ],
)
def test_the_instructions_of_each_generation(program, arch, expected):
    artifact = program(arch)
    (entry,) = artifact.manifest["kernels"]
    assert instructions(artifact) == expected
    assert ("persistent" in entry) == (arch == "sm_90")
    assert entry.get("cluster_dim") == ([2, 1, 1] if "multicast" in expected else None)
    assert set(re.findall(r"st\.global\S*", artifact.code)) <= {"st.global.v4.b32"}


def test_an_odd_count_of_cubes_makes_no_clusters():
    text = lowered(matmul, "sm_90", (33, 16), *[SQUARE] * 3, T=f16, bm=128, bn=256, bk=64)
    assert "persistent(" in text and "tma_load" in text
    assert "cluster_dim" not in text and "tma_multicast" not in text


@sampled(one_in=6)
@pytest.mark.parametrize("arch", ["sm_90", "sm_80", "sm_75"])
@pytest.mark.parametrize("program", [product, attend])
def test_ptxas_neither_spills_nor_serialises(program, arch, tmp_path):
    code = program(arch).code
    report = assemble(code, known_to_ptxas(re.search(r"\.target (\w+)", code)[1]), tmp_path)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    assert "Performance Loss" not in report


@pytest.mark.parametrize(("beyond", "maps"), [(0, ["a", "b", "c"]), (8, ["b"])])
def test_an_axis_that_is_too_long_takes_no_tensor_map(beyond, maps):
    tall, small = Array((MOST_DERIVED_MAP_LENGTH + beyond, 64)), Array((64, 64))
    kernel = kernel_of(
        "a: Tensor[f16, 2], b: Tensor[f16, 2], c: MutTensor[f16, 2]",
        "row = cube_pos() * 64\n"
        "tile.store(c, (row, 0), tile.load(a, (row, 0), (64, 64)) @ tile.load(b, (0, 0), (64, 64)))",
        hints="(index=64)",
    )
    text = lowered(kernel, "sm_90", (1 << 20,), tall, small, tall)
    assert sorted(set(re.findall(r"tensor_map_of %(\w+)", text))) == maps


# Remarks

LOOP = """
acc = tile.zeros(({side}, {side}), f32)
at = 0
for k in range(0, a.shape[1], {side}):
    {first}
    x = tile.load({source}, (0, {position}), ({side}, {side}), {fill})
    {between}
    acc += x{cast} @ tile.load(b, (k, 0), ({side}, {side})){cast}
    {last}
tile.store(c, (0, 0), acc)
"""
PLAIN = {"side": 64, "source": "a", "position": "k", "fill": 0, "cast": "", "type": "f16", "a": SQUARE}
PLAIN |= {"b": SQUARE, "c": SQUARE, "first": "pass", "between": "pass", "last": "pass", "body": LOOP}
AHEAD = "this tile is not loaded ahead of its use"
ODD_ROWS = {"a": Array((4096, 4096), (4097, 1))}
LEAVES = "if k > 999: break"
BY_DATA = {"position": "at", "last": "at = i32(acc.sum()) * 64"}
FMA = "this matmul does not use the tensor cores"
DEEP = """
acc = tile.load(a, (0, 0), (32, {0})) @ tile.load(b, (0, 0), ({0}, 64))
tile.store(c, (0, 0), acc)
"""
WIDE = """
acc = tile.zeros((256, {0}), f32)
acc += tile.load(a, (0, 0), (256, 16)) @ tile.load(b, (0, 0), (16, {0}))
tile.store(c, (0, 0), acc)
"""
TURNED = "x = tile.load(a, (0, 0), (64, 64))\ntile.store(c, (0, 0), x{})"
REMARKS = {
    "fill for TMA": ("sm_90", "x =", AHEAD, "its fill is not 0", {"fill": 1}, {}),
    "fill": ("sm_80", "x =", AHEAD, "its fill is not 0", {"fill": 1}, {}),
    "written": ("sm_80", "x =", AHEAD, "the kernel may write to its array", {"source": "c"}, {}),
    "held over a jump": (
        *("sm_90", "x =", AHEAD, "a break or a continue lies between"),
        *({"between": LEAVES}, {"first": LEAVES}),
    ),
    "position for TMA": ("sm_90", "x =", AHEAD, "depends on a tile", BY_DATA, {}),
    "position": ("sm_80", "x =", AHEAD, "more than the loop's counter", BY_DATA, {}),
    "jump": ("sm_80", "x =", AHEAD, "has no break or continue", {"first": LEAVES}, {}),
    "rows for TMA": ("sm_90", "x =", AHEAD, "multiples of 16 bytes", ODD_ROWS, {}),
    "rows": ("sm_80", "x =", AHEAD, "multiples of 16 bytes", ODD_ROWS, {}),
    "copy_async for TMA": (
        *("sm_90", "x =", "this tile is not loaded by TMA", "multiples of 16 bytes"),
        *(dict.fromkeys("ab", Array((4096, 4096), (4100, 1))), {}),
    ),
    "room": ("sm_86", "x =", AHEAD, "do not fit in shared memory", {"side": 128}, {}),
    "spills": (
        "sm_90",
        "acc +=",
        "spills",
        "make the tiles smaller",
        {"body": WIDE.format(256)},
        {"body": WIDE.format(128)},
    ),
    "small sides": ("sm_80", "acc +=", FMA, "at least 16", {"side": 8}, {"side": 16}),
    "small sides on Metal": ("apple7", "acc +=", FMA, "at least 8", {"side": 4}, {"side": 8}),
    "room on Metal": (
        "apple7",
        "acc =",
        FMA,
        "2 times smaller",
        {"body": DEEP.format(128)},
        {"body": DEEP.format(64)},
    ),
    "f32": (
        *("sm_80", "acc +=", FMA, "cast to a 16-bit float or to tf32"),
        *({"side": 32, "type": "f32"}, {"side": 32, "type": "f32", "cast": ".astype(tf32)"}),
    ),
    "loaded by element": ("sm_75", "x =", "is loaded one element at a time", "a stride of 1", ODD_ROWS, {}),
    "stored by element": (
        *("sm_80", "tile.store", "is stored one element at a time", "a stride of 1"),
        *({"c": Array((4096, 4096), (8192, 2))}, {}),
    ),
    "transposed": (
        *("sm_80", "tile.store", "passes through shared memory", "rearrange the tile outside"),
        *({"body": TURNED.format(".T")}, {"body": TURNED.format("")}),
    ),
}
"""The architecture, the line, words of the remark and of its advice, a case for it and one that is mended."""


def remarks_on(arch, changes):
    """Each with its line."""
    case, remarks = PLAIN | changes, []
    parameters = "a: Tensor[{type}, 2], b: Tensor[{type}, 2], c: MutTensor[{type}, 2]".format(**case)
    kernel = kernel_of(parameters, case["body"].format(**case))
    lowered(kernel, arch, (1,), *(case[name] for name in "abc"), remarks=remarks)
    return [(each.location.excerpt()[0].partition("|")[2].strip(), each) for each in remarks]


@sampled(one_in=2)
@pytest.mark.parametrize("name", REMARKS)
def test_a_remark_is_at_its_line_until_its_advice_is_followed(name):
    arch, start, message, advice, faulty, mended = REMARKS[name]
    found = remarks_on(arch, faulty)
    assert any(
        line.startswith(start) and message in each.message and advice in each.advice for line, each in found
    ), found
    assert not [each for _, each in remarks_on(arch, mended) if message in each.message]


# Refusals

TOO_LARGE = {
    "sum": "tile.store(y, (0, 0), tile.load(x, (0, 0), {shape}) + 1)",
    "transposed": "tile.store(y, (0, 0), tile.load(x, (0, 0), {shape}).T)",
    "outer": "m, n = {shape}\n"
    "tile.store(y, (0, 0), tile.load(x, (0, 0), (m, 16)) @ tile.load(x, (0, 0), (16, n)))",
    "product": "t = tile.load(x, (0, 0), {shape})\nu = tile.load(x, (0, 512), t.T.shape)\n"
    "tile.store(y, (0, 0), t @ u)",
}


@sampled(one_in=2)
@pytest.mark.parametrize(
    ("name", "arch", "hints", "shape"),
    [
        ("sum", "sm_90", "", (1024, 1024)),
        ("sum", "sm_80", "(units=32)", (256, 128)),
        ("transposed", "sm_75", "", (1024, 512)),
        ("product", "sm_75", "", (64, 1024)),
        ("product", "sm_80", "", (32, 4096)),
        ("product", "sm_90", "", (64, 2048)),
        ("outer", "sm_80", "", (512, 512)),
        ("outer", "sm_90", "", (512, 512)),
        ("outer", "sm_90", "(units=512)", (256, 256)),
        ("product", "apple7", "", (32, 1024)),
    ],
)
def test_a_refusal_gives_a_size_that_compiles(name, arch, hints, shape):
    def attempt(shape):
        kernel = kernel_of(
            "x: Tensor[f16, 2], y: MutTensor[f16, 2]", TOO_LARGE[name].format(shape=shape), "", hints
        )
        return lowered(kernel, arch, (1,), SQUARE, SQUARE)

    with pytest.raises(cubec.CompileError, match=r"registers in each|bytes of shared memory") as caught:
        attempt(shape)
    (fault,) = caught.value.diagnostics
    assert "tile.load" in fault.location.excerpt()[0]
    if named := re.search(r"a shape such as (\(.*?\))", str(fault)):
        smaller = ast.literal_eval(named[1])
    else:
        smaller = shape[0], shape[1] // int(re.search(r"(\d+) times smaller", str(fault))[1])
    assert "tile_load" not in attempt(smaller)


@pytest.mark.parametrize(
    ("body", "barriers"),
    [
        ("for at in (0, 1024): tile.store(y, (cube_pos(), at), v)", 0),
        ("for at in (0, 1024): tile.store(y, (0, cube_pos() * 2048 + at), v)", 0),
        ("for at in (0, 1016): tile.store(y, (cube_pos(), at), v)", 1),
        ("for at in (1016, 0): tile.store(y, (0, cube_pos() * 2048 + at), v)", 1),
        ("for k in range(n):\n  for at in (0, 1024): tile.store(y, (k, at), v)", 0),
        ("for k in range(0, n, 8):\n  for at in (0, 1024): tile.store(y, (cube_pos(), k + at), v)", 2),
    ],
)
def test_stores_need_a_barrier_between_them_only_if_they_may_meet(body, barriers):
    kernel = kernel_of("y: MutTensor[f16, 2], n: index", f"v = tile.arange(1024)\n{body}")
    assert lowered(kernel, "sm_90", (2,), SQUARE, 64).count("sync_cube") == barriers


def test_a_transpose_does_not_give_each_lane_a_row_of_its_own_to_store():
    body = "tile.store(y, (0, 0), tile.load(x, (0, 0), (64, 128)).T)"
    kernel = kernel_of("x: Tensor[f32, 2], y: MutTensor[f32, 2]", body, "", "(units=256)")
    assert "shared" in lowered(kernel, "sm_90", (1,), SQUARE, SQUARE)
