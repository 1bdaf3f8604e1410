"""Lennard-Jones forces from a neighbour list, on float4 positions, as in SHOC."""

import itertools
from typing import NamedTuple

import numpy as np
from algorithms.common import F, Program, U, kernel, parallel, prange, uniform

from cubec import units
from cubec.lang import Buffer, MutBuffer, Tensor, Vec, absolute_pos, dot, f32, i32

float3 = Vec[f32, 3]


class Padded(NamedTuple):
    xyz: float3
    w: f32


@kernel(128)
def lennard_jones(near: Tensor[i32, 2], position: Buffer[Padded], force: MutBuffer[Padded], cutoff2: f32):
    i = absolute_pos()
    if i < len(position):
        here, total = position[i].xyz, float3()
        for j in near[:, i]:
            delta = here - position[j].xyz
            r2 = dot(delta, delta)
            if r2 < cutoff2:
                inverse2 = 1 / r2
                inverse6 = inverse2 * inverse2 * inverse2
                total += delta * (inverse2 * inverse6 * (48 * inverse6 - 24))
        force[i] = Padded(total, 0)


@parallel
def lennard_jones_loops(near, position, force, cutoff2):
    for i in prange(len(position)):
        x, y, z = position[i, 0], position[i, 1], position[i, 2]
        fx = fy = fz = F(0)
        for k in range(near.shape[1]):
            j = U(near[i, k])
            dx, dy, dz = x - position[j, 0], y - position[j, 1], z - position[j, 2]
            r2 = dx * dx + dy * dy + dz * dz
            inverse2 = F(1) / r2
            inverse6 = inverse2 * inverse2 * inverse2
            scale = inverse2 * inverse6 * (F(48) * inverse6 - F(24)) if r2 < cutoff2 else F(0)
            fx, fy, fz = fx + dx * scale, fy + dy * scale, fz + dz * scale
        force[i, 0], force[i, 1], force[i, 2], force[i, 3] = fx, fy, fz, 0


class LennardJones(Program):
    sizes = (7,), (56,), (80,)
    outputs, outliers = ("force",), 1e-3
    cuda = """
KERNEL lennard_jones(IN(int) near, IN(float4) position, OUT(float4) force, float cutoff2, int count, int n) {
  int i = POS(x);
  if (i >= n) return;
  float4 p = position[i];
  float fx = 0, fy = 0, fz = 0;
  for (int k = 0; k < count; k++) {
    float4 other = position[near[k * n + i]];
    float dx = p.x - other.x, dy = p.y - other.y, dz = p.z - other.z, r2 = dx * dx + dy * dy + dz * dz;
    if (r2 < cutoff2) {
      float inverse2 = 1 / r2, inverse6 = inverse2 * inverse2 * inverse2;
      float scale = inverse2 * inverse6 * (48 * inverse6 - 24);
      fx += dx * scale; fy += dy * scale; fz += dz * scale;
    }
  }
  force[i] = make_float4(fx, fy, fz, 0);
}"""

    def make(self, side):
        position = uniform(side**3, 4, high=0.2)
        position[:, :3] += np.indices((side,) * 3).reshape(3, -1).T * F(1.1)
        atoms = np.arange(side**3, dtype=np.int32).reshape((side,) * 3)
        steps = [s for s in itertools.product(range(-2, 3), repeat=3) if 0 < np.dot(s, s) <= 6]
        near = np.array([np.roll(atoms, s, (0, 1, 2)).ravel() for s in steps])
        return {"near": near, "by_atom": near.T.copy(), "position": position, "force": np.ones_like(position)}

    def drive(self, go, d):
        go(lennard_jones, units(d.near.shape[1]), d.near, d.position, d.force, 6.25)

    def loops(self, d):
        lennard_jones_loops(d.by_atom, d.position, d.force, F(6.25))

    def reference(self, d):
        delta = (d.position - d.position[d.near].astype(float)) * [1, 1, 1, 0]
        r2 = (delta**2).sum(2, keepdims=True)
        return [(delta * (48 / r2**7 - 24 / r2**4) * (r2 < 6.25)).sum(0)]
