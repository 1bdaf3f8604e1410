"""Rodinia's k-means: each point's nearest centre, and a count of each. Features are the first axis."""

import math

import numpy as np
from algorithms.common import F, Program, integers, kernel, parallel, prange, uniform, up

from cubec import units
from cubec.lang import (
    Atomic,
    MutBuffer,
    Tensor,
    absolute_pos,
    f32,
    i32,
    shared,
    sync_cube,
    unit_pos,
)


@kernel(256)
def kmeans(
    points: Tensor[f32, 2], centres: Tensor[f32, 2], member: MutBuffer[i32], counts: MutBuffer[Atomic[i32]]
):
    ours = shared(Atomic[i32], 32)
    i, tx = absolute_pos(), unit_pos()
    if tx < 32:
        ours[tx] = 0
    sync_cube()
    if i < points.shape[1]:
        nearest, least = -1, math.inf
        for c, centre in enumerate(centres):
            distance = sum((p - q) ** 2 for p, q in zip(points[:, i], centre, strict=True))
            if distance < least:
                nearest, least = c, distance
        member[i] = nearest
        ours[nearest] += 1
    sync_cube()
    if tx < len(centres):
        counts[tx] += ours[tx]


@parallel
def kmeans_loops(points, centres, member, partial):
    features = len(points)
    for block in prange(len(partial)):
        first = np.int64(block) * 512
        nearest = member[first : first + 512]
        least, distance = np.empty(len(nearest), F), np.empty(len(nearest), F)
        for c in range(len(centres)):
            for i in range(len(nearest)):
                distance[i] = 0
            for f in range(features):
                row, centre = points[f, first:], centres[c, f]
                for i in range(len(nearest)):
                    distance[i] += (row[i] - centre) * (row[i] - centre)
            for i in range(len(nearest)):
                if c == 0 or distance[i] < least[i]:
                    nearest[i], least[i] = c, distance[i]
        for i in range(len(nearest)):
            partial[block, nearest[i]] += 1


class Kmeans(Program):
    sizes = (7, 601, 5), (34, 500_000, 16), (34, 2_000_000, 16)
    outputs = ("member", "counts")
    cuda = """
KERNEL kmeans(IN(float) points, IN(float) centres, OUT(int) member, OUT(int) counts,
              int clusters, int features, int n) {
  __shared__ int ours[32];
  int i = POS(x), tx = threadIdx.x;
  if (tx < 32) ours[tx] = 0;
  __syncthreads();
  if (i < n) {
    int nearest = -1;
    float least = 3e38f;
    for (int c = 0; c < clusters; c++) {
      float distance = 0;
      for (int f = 0; f < features; f++) {
        float d = points[f * n + i] - centres[c * features + f];
        distance += d * d;
      }
      if (distance < least) { nearest = c; least = distance; }
    }
    member[i] = nearest;
    atomicAdd(&ours[nearest], 1);
  }
  __syncthreads();
  if (tx < clusters) atomicAdd(&counts[tx], ours[tx]);
}"""

    def make(self, features, n, clusters):
        centres = uniform(clusters, features, high=10)
        points = uniform(features, n) + centres.T.take(integers(0, clusters, n), axis=1)
        return {
            "points": points,
            "centres": centres,
            "member": np.zeros(n, np.int32),
            "counts": np.zeros(clusters, np.int32),
        }

    def drive(self, go, d):
        go(kmeans, units(d.member.size), d.points, d.centres, d.member, d.counts, lengths=[d.counts.size])

    def loops(self, d):
        partial = np.zeros((up(d.member.size, 512), d.counts.size), np.int32)
        kmeans_loops(d.points, d.centres, d.member, partial)
        d.counts += partial.sum(0)

    def reference(self, d):
        member = ((d.points[None] - d.centres[:, :, None]) ** 2).sum(1).argmin(0)
        return [member, np.bincount(member, minlength=d.counts.size)]
