"""A kernel with a tensor map may start while the launch before it is ending."""

import numpy as np

import cubec
from cubec import kernels
from tests.lang.running import client_or_skip

KERNEL = """
kernel @k(%map: tensor_map<f32, 4, 4>, %x: noalias buffer<f32>, %y: mut buffer<f32>
) cube_dim(32) cluster_dim(2) {
  %ready: shared<barrier, 1> = alloc
  %first = plane_elect
  if %first { barrier_init %ready[0], 1 }
  sync_cluster
  %i = absolute_pos
  %v = load %x[%i]
  store %y[%i], %v
  sync_cluster
}"""


def test_it_waits_before_it_touches_data_and_only_then_needs_its_writes_ordered():
    artifact = cubec.compile(cubec.parse(KERNEL), target="ptx", arch="sm_90")
    steps = [
        "mbarrier.init",
        "cluster.arrive.relaxed",
        "griddepcontrol.wait",
        "ld.global.b32",
        "cluster.arrive;",
    ]
    places = [artifact.code.index(step) for step in steps]
    assert places == sorted(places) and ".nc" not in artifact.code
    assert artifact.manifest["kernels"][0]["starts_early"]


def test_other_kernels_start_as_ever():
    artifact = cubec.compile(
        cubec.parse(KERNEL.replace("%map: tensor_map<f32, 4, 4>,", "")), target="ptx", arch="sm_90"
    )
    assert "griddepcontrol" not in artifact.code and "relaxed" not in artifact.code
    assert "starts_early" not in artifact.manifest["kernels"][0]


def test_each_product_of_a_chain_sees_the_one_before():
    client, side, steps = client_or_skip("cuda"), 1024, 301
    start = np.random.default_rng(0).integers(-99, 99, (side, side)).astype(np.float16)
    shift = client.array(np.roll(np.eye(side, dtype=np.float16), 1, axis=0))
    a, b = client.array(start), client.zeros(start.shape, np.float16)
    for _ in range(3):
        # Long work in front, so that the launches queue up and do overlap.
        kernels.matmul(*[client.zeros((8192, 8192), np.float16)] * 2)
    for _ in range(steps):
        a, b = kernels.matmul(shift, a, out=b), a
    np.testing.assert_array_equal(a.numpy(), np.roll(start, steps, axis=0))
