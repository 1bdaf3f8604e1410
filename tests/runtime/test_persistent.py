"""Persistent launches, and the tensor maps that a launch derives from its arrays."""

import copy

import numpy as np
import pytest

import cubec
from cubec.artifact.consistency import check_manifest
from tests.lang.running import any_client
from tests.tensor_cores.checkers import noise, ptx, ptxas

VISIT = """
kernel @visit(%visits: mut tensor<atomic<u32>, 1>, %seen: mut buffer<index>) cube_dim(32) persistent(2) {} {{
  %x = requested_cubes 0
  %y = requested_cubes 1
  %z = requested_cubes 2
  %area = mul %x, %y
  %total = mul %area, %z
  %first = cube_pos_x
  %started = cube_count
  for %turn in range(%first, %total, %started) {{ %old = atomic_add %visits[%turn], 1 }}
  %unit = absolute_pos
  %is_first = eq %unit, 0
  if %is_first {{ store %seen[0], %x; store %seen[1], %y; store %seen[2], %z; store %seen[3], %started }}
}}
"""
TURN = """
kernel @turn(%x: tensor<f32, 2>, %y: mut tensor<f32, 2>) cube_dim(32) persistent(1) {
  %from: tensor_map<f32, 4, 8> = tensor_map_of %x, 1, 0
  %to: mut tensor_map<f32, 4, 8> = tensor_map_of %y, 0, 1
  %tile: shared<f32, 32> = alloc
  %full: shared<barrier, 1> = alloc
  %unit = unit_pos
  %leads = eq %unit, 0
  if %leads { barrier_init %full[0], 1 }
  sync_cube
  if %leads {
    %phase: var<u32> = alloc 0
    %first = cube_pos_x
    %started = cube_count_x
    %tiles = requested_cubes 0
    for %turn in range(%first, %tiles, %started) {
      %start = mul %turn, 4
      %row: i32 = cast %start
      %narrow: tensor_map<f32, 4, 4> = tensor_map_of %x, 1, 0
      %wide: tensor_map<f32, 4, 8> = tensor_map_of %x, 1, 0
      %parity = load %phase
      barrier_arrive_expect %full[0], 128
      tma_load %tile[0], %wide[%row, 0], %full[0]
      barrier_wait_parity %full[0], %parity
      %next = xor %parity, 1
      store %phase, %next
      tma_store %to[%row, 0], %tile[0]
      tma_commit
      tma_wait 0
    }
  }
}
"""


@pytest.fixture(params=["interp:sm_90", "cuda"])
def hopper(request):
    client = any_client(request.param)
    return client if client.properties.features.wgmma else pytest.skip("needs a GPU of the sm_90 generation")


def check_visits(client, cluster, specialise):
    kernel = client.kernel(
        cubec.parse(VISIT.format(f"cluster_dim({cluster})" * (cluster > 1))), specialise=specialise
    )
    for count in [(1, 1, 1), (37, 5, 3), (37, 5, 3), (3, 1, 1), (9, 2, 1), (0, 4, 1)]:
        total = int(np.prod(count))
        visits, seen = client.zeros(600, np.uint32), client.array(np.full(4, 99, np.uint32))
        kernel.launch(count, visits, seen)
        kernel.bind(count, visits, seen)()
        with client.capture() as graph:
            kernel.launch(count, visits, seen)
        graph.replay()
        assert visits.numpy().tolist() == [3 * 32] * total + [0] * (600 - total)
        *requested, started = seen.numpy().tolist()
        assert requested == (list(count) if total else [99] * 3)
        if total:
            assert started % cluster == 0 and cluster <= started < total + cluster
        if total > 9 and client.name.startswith("interp"):
            assert started == 2 * cluster


@pytest.mark.parametrize("name", ["interp", "cpu", "standin", "cuda"])
@pytest.mark.parametrize("specialise", [False, True])
def test_a_few_cubes_share_the_requested_ones(name, specialise):
    check_visits(any_client(name), 1, specialise)


def test_whole_clusters_start_whatever_is_requested(hopper):
    check_visits(hopper, 2, True)


def test_maps_follow_their_arrays_through_every_kind_of_launch(hopper):
    kernel = hopper.kernel(cubec.parse(TURN))
    for seed, rows in enumerate([20, 20, 20, 12, 20]):
        x = noise((8, rows), "u32", seed).astype(np.float32)
        on_device, outputs = (
            hopper.array(x),
            [hopper.array(np.full((rows, 8), 7, np.float32)) for _ in range(4)],
        )
        source = hopper.array(np.ascontiguousarray(x.T)).T
        kernel.launch(5, source, outputs[0])
        bound = kernel.bind(5, source, outputs[1])
        bound()
        bound(y=outputs[1])
        bound(y=outputs[2])
        with hopper.capture() as graph:
            kernel.launch(5, source, outputs[3])
        graph.replay()
        for each in outputs:
            np.testing.assert_array_equal(each.numpy(), x.T)
    with pytest.raises(
        cubec.LaunchError, match=r"'x' .* has a tensor map, .* order \(1, 0\), which needs a contiguous"
    ):
        kernel.launch(5, on_device, outputs[0])


@pytest.mark.parametrize(("opt_level", "maps"), [(0, 3), (2, 2)])
def test_equal_maps_are_one_parameter(opt_level, maps):
    artifact = cubec.compile(cubec.parse(TURN), target="ptx", arch="sm_90", opt_level=opt_level)
    (kernel,) = artifact.manifest["kernels"]
    assert [each["role"] for each in kernel["params"][10:]] == ["derived_map"] * maps + ["requested"] * 3
    assert artifact.code.count(".param .align 64 .b8") == artifact.code.count("prefetch.tensormap") == maps
    assert kernel["starts_early"] and "__local_depot" not in artifact.code * opt_level
    assert ptxas(artifact.code).returncode == 0
    check_manifest(artifact.manifest)


def test_persistent_clusters_assemble():
    assert ptxas(ptx(cubec.parse(VISIT.format("cluster_dim(2)")), "sm_90")).returncode == 0


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda kernel: kernel.pop("persistent"), "the params are not those"),
        (lambda kernel: kernel.update(persistent=0), "cannot be persistent"),
        (lambda kernel: kernel["derived_maps"].pop(), "the params are not those"),
        (lambda kernel: kernel["derived_maps"][0].update(axes=[0, 0]), "does not have the axes"),
        (lambda kernel: kernel["derived_maps"][0].update(tile=[4]), "cannot have this tile"),
        (lambda kernel: kernel.update(views=[{"argument": "x", "axis": 2, "alignment": 4}]), "this view"),
    ],
)
def test_a_damaged_manifest_is_refused(edit, problem):
    manifest = copy.deepcopy(cubec.compile(cubec.parse(TURN), target="ptx", arch="sm_90").manifest)
    edit(manifest["kernels"][0])
    with pytest.raises(ValueError, match=problem):
        check_manifest(manifest)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (VISIT.format("cluster_dim(1, 2)"), "its clusters must lie along x"),
        (VISIT.format("").replace("persistent(2)", ""), "requested_cubes needs a persistent kernel"),
        (
            TURN.replace("%from:", "%v: tensor<f32, 2> = view %x, 0\n%from:").replace("of %x", "of %v"),
            "tensor_map_of cannot take a view",
        ),
    ],
    ids=["cluster", "requested", "view"],
)
def test_what_no_launch_could_do_is_refused(text, problem):
    with pytest.raises(cubec.CompileError, match=problem):
        ptx(cubec.parse(text), "sm_90")
