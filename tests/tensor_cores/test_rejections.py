import pytest

import cubec
from cubec.lang import (
    MutBuffer,
    Swizzled,
    TensorMap,
    barrier_arrive,
    barrier_init,
    barrier_wait,
    barriers,
    f16,
    f32,
    ldmatrix,
    matrix,
    mma_position,
    pipeline_new,
    pipeline_wait,
    shared,
    tma_load,
    unit_pos,
    wgmma_tile,
)
from tests.tensor_cores.checkers import ptx
from tests.tensor_cores.snippets import BODY_LINE, kernel, launch

REFUSED = """
%d = mma 1, 1, 1 => nothing gives an operand of this mma a type
mma %h8, %h8, %f4 => k / 2 elements of a, k / 4 of b and 4 of c
mma %s, %h4, %f4 => works on vectors
mma %h8, %h4 => takes 3 operands, not 2
mma %e16, %h8, %f4 => does not support mma of e4m3 * f16 + f32 16x8x32
mma_scaled %e16, %e8, %f4, %p, %p => takes numbers as its scales, not pipeline
if %leads { mma %h8, %h4, %f4 } => mma needs every unit of the plane
if %leads { return }; mma %h8, %h4, %f4 => only some units take this return
ldmatrix %s[0] => nothing gives this ldmatrix a type
%v: f32 = ldmatrix %x[0] => needs shared memory
%v: f32 = ldmatrix %w => a subscript for each axis
%v: vec<f32, 8> = ldmatrix %w[0] => 4, 8 or 16 bytes of f32 for each unit
%v: vec<f32, 2> = ldmatrix_transposed %w[0] => numbers of 16 bits, not f32
stmatrix %w[0], %p => not pipeline
%r: slice<f32, shared> = view %w; stmatrix %r[0], %f4 => read-only
pipeline_commit 0 => a literal cannot stand for a pipeline
pipeline_wait %p, 8 => a literal from 0 to 7
pipeline_wait %p, %unit => a literal from 0 to 7
copy_async %p, %s[0], %x[0] => cannot copy f32 to f16
copy_async %p, %w[0], %w[1] => needs a buffer or a tensor as its source
%r: slice<f16, global> = view %x; copy_async %p, %s[0], %r[0] => use items of 4, 8 or 16 bytes
%q = select true, %p, %p => not on pipeline
%q: u64 = bitcast %t => not on tile<f16, 64>
%q: local<tile<f16, 64>, 2> = alloc => memory cannot hold tile<f16, 64>
%q = load %map[0, 0] => only the tma_ ops may
%q = shape %map, 0 => only the tma_ ops may
%q = load %b[0] => cannot touch a barrier
barrier_init %w[0], 1 => needs an item of shared<barrier, n>
barrier_init %b[0], 0 => barrier_init takes from 1 to 1048575 as its arrivals, not 0
barrier_init %b[0], 1048576 => as its arrivals, not 1048576
barrier_arrive_expect %b[0], 1048576 => takes from 0 to 1048575 as its bytes
barrier_arrive_at %b[0], 1 => or a larger cluster_dim
tma_multicast %s[0], %map[0, 0], %b[0], 0 => takes from 1 to 1 as its cubes, not 0
tma_multicast %s[0], %map[0, 0], %b[0], 3 => as its cubes, not 3
barrier_wait %b[0], 0 => a literal cannot stand for a barrier_token
tma_load %s[0], %map[%unit, 0], %b[0] => needs i32 here
tma_load %s[0], %map[0], %b[0] => a subscript for each axis as its map
tma_load %w[0], %map[0, 0], %b[0] => does not fit shared<f32, 128>
tma_load %s[0], %x[0], %b[0] => needs a tensor_map
tma_commit 1 => takes no operands
if %leads { sync_cluster } => sync_cluster is under control that is not uniform
wgmma_tile %s[0], 0 => needs the tile type to give
%q: tile<f32, 32> = wgmma_tile %s[0], 0 => does not fit
%q: tile<f16, 8> = wgmma_tile %s[0], 0 => a swizzled row takes 32, 64 or 128
%q: tile<f32, 32, transposed> = wgmma_tile %w[0], 0 => cannot be transposed
wgmma %acc, 1, %t, true => nothing gives the a of this wgmma a type
wgmma %acc, %t, %h8, true => and then a tile
wgmma %w, %t, %t, true => needs a local array of f32 or i32
%q: local<f32, 3> = alloc; wgmma %q, %t, %t, true => does not support wgmma of f16 * f16 + f32 64x6x16
%q: local<f32, 132> = alloc; wgmma %q, %t, %t, true => up to 256 columns
registers_lower 25 => from 24 to 256, in steps of 8
registers_lower 256 => would raise them
registers_raise 24; wgmma %acc, %t, %t, true => needs 30 registers, but each unit of @k starts with 24
""".strip().splitlines()


def refusal(text):
    with pytest.raises(cubec.CompileError) as caught:
        ptx(cubec.parse(text), "sm_90")
    return str(caught.value)


@pytest.mark.parametrize("case", REFUSED, ids=range(len(REFUSED)))
def test_a_misuse_is_reported_at_its_line(case):
    body, message = case.split(" => ")
    shown = refusal(kernel(body))
    assert f"<text>:{BODY_LINE}:" in shown and message in shown


@pytest.mark.parametrize(
    ("ty", "message"),
    [
        ("tensor_map<f16>", "write it like tensor_map<f16, 128, 64>"),
        ("tensor_map<f16, swizzled, 8>", "not a valid tensor_map"),
        ("tensor_map<f16, 257, 8>", "each from 1 to 256"),
        ("tensor_map<f16, 1, 1, 1, 1, 1, 8>", "up to 5 sides"),
        ("tensor_map<f16, 8, 4>", "a multiple of 16 bytes"),
        ("tensor_map<f16, 8, 128, swizzled>", "32, 64 or 128 bytes if it is swizzled"),
        ("tensor_map<index, 8, 8>", "cannot hold index"),
        ("noalias tensor_map<f16, 8>", "cannot be noalias"),
        ("tile<f16, 64>", "a kernel cannot take"),
    ],
)
def test_a_bad_parameter(ty, message):
    assert message in refusal(kernel("", params=f"%m: {ty}"))


def test_a_store_needs_a_mut_map():
    assert "read-only" in refusal(kernel("tma_store %m[0], %s[0]", params="%m: tensor_map<f16, 8>"))


def test_a_cube_is_made_of_whole_planes_and_warpgroups():
    assert "make cube_dim a multiple of 32" in refusal(kernel("mma %h8, %h4, %f4", units=48))
    assert "make cube_dim a multiple of 128" in refusal(kernel("wgmma_fence", units=64))


def test_no_array_fits_a_bare_tensor_map():
    with pytest.raises(cubec.LaunchError, match="give it an element and a tile"):
        launch(cubec.client("interp:sm_90"), kernel("store %x[0], 1", params="%m: tensor_map"))


def test_a_func_takes_handles_but_gives_none():
    funcs = """
    func @wait(%b: shared<barrier, 2>, %token: barrier_token) { barrier_wait %b[0], %token }
    func @square(%acc: local<f32, 4>, %t: tile<f16, 64>) { wgmma %acc, %t, %t, false }
    """
    body = "for %k in range(%unit, 4096, 128) { store %s[%k], 2 }; fence_async; "
    body += "if %leads { barrier_init %b[0], 128 }; sync_cube; "
    body += "%token = barrier_arrive %b[0]; call @wait(%b, %token); %q: tile<f16, 64> = wgmma_tile %s[0], 0; "
    body += "wgmma_fence; call @square(%acc, %q); wgmma_commit; wgmma_wait 0; "
    text = kernel(body + "%v = load %acc[1]; store %x[%unit], %v", funcs=funcs)
    assert (launch(cubec.client("interp:sm_90"), text, 1) == 64).all()
    assert "wgmma.mma_async" in ptx(cubec.parse(text), "sm_90")
    gives = "func @new() -> pipeline { %p = pipeline_new; return %p }"
    assert "a func cannot give pipeline" in refusal(kernel("", funcs=gives))


def _carries_a_token(b, s, m):
    token = barrier_arrive(b[0])
    for _ in range(unit_pos()):
        barrier_wait(b[0], token)
        token = barrier_arrive(b[0])


PYTHON = {
    "write x.at": lambda b, s, m: ldmatrix(s[0], 4),
    "it loads 1, 2 or 4": lambda b, s, m: ldmatrix(s.at[0], 3),
    "takes a place as its memory": lambda b, s, m: wgmma_tile(s, 64),
    "takes a place as its barrier": lambda b, s, m: barrier_init(b, 1),
    "missing a required argument: 'arrivals'": lambda b, s, m: barrier_init(b[0]),
    "write barrier_init(barrier, arrivals)": lambda b, s, m: barrier_init(b[0], 1, b[1]),
    "a literal from 0 to 7": lambda b, s, m: pipeline_wait(pipeline_new(), unit_pos()),
    "takes 2 subscripts, not 1": lambda b, s, m: tma_load(s.at[0], m[0], b[0]),
    "is not a value": lambda b, s, m: m[0, 0] + 1,
    "cannot be used as 'c'": lambda b, s, m: matrix(f16, 16, 16, "c"),
    "not 'c'": lambda b, s, m: mma_position("c", 0, f16),
    "needs a tensor_map": lambda b, s, m: tma_load(s.at[0], s.at[0], b[0]),
    "barrier_init": lambda b, s, m: barrier_init(b[0], "one"),
    "token": cubec.func(_carries_a_token),
}


@pytest.mark.parametrize("message", PYTHON)
def test_a_misuse_in_python(message):
    misuse = PYTHON[message]

    @cubec.kernel(cube_dim=32)
    def k(out: MutBuffer[f32], m: Swizzled[TensorMap[f16, 8, 64]]):
        misuse(barriers(2), shared(f16, 512), m)

    with pytest.raises(cubec.CompileError) as caught:
        k.module(cubec.properties("sm_90"))
    first = caught.value.diagnostics[0]
    assert message in " ".join([first.message, *(note.message for note in first.notes)])
    assert __file__ in str(caught.value)
