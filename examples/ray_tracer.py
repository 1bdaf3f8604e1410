"""A ray tracer for spheres, with shadows and mirrors: python examples/ray_tracer.py [IMAGE.ppm]

One unit computes one pixel, as the mean of several rays through random points in it.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cubec
from cubec.lang import (
    Buffer,
    MutTensor,
    RandomState,
    Vec,
    absolute_pos_x,
    absolute_pos_y,
    cross,
    dot,
    f32,
    normalize,
)

vec3 = Vec[f32, 3]
SUN = normalize(vec3(-2, 3, 2))
HORIZON, ZENITH = vec3(0.9, 0.9, 0.85), vec3(0.2, 0.4, 0.9)
AMBIENT, BOUNCES = 0.15, 4
NEAR = 1e-2  # A ray ignores what is nearer, so that rounding cannot make it hit the surface that it leaves.


class Ray(NamedTuple):
    origin: vec3
    direction: vec3  # Of length 1.

    def at(self, distance):
        return self.origin + distance * self.direction


class Sphere(NamedTuple):
    centre: vec3
    radius: f32
    colour: vec3
    mirror: f32  # The share of the light that it reflects.

    def distance_along(self, ray):
        """To where the ray enters the sphere, or infinity if it does not."""
        middle = dot(self.centre - ray.origin, ray.direction)
        offset = ray.at(middle) - self.centre
        half_chord_squared = self.radius**2 - dot(offset, offset)
        if half_chord_squared < 0:
            return math.inf
        distance = middle - math.sqrt(half_chord_squared)
        return distance if distance > NEAR else math.inf


@dataclass
class Hit:
    distance: f32
    sphere: Sphere

    @property
    def is_sky(self):
        return self.distance == math.inf


@dataclass
class Camera:
    eye: vec3
    target: vec3
    zoom: f32  # The distance to the image, over the image's height.

    def ray(self, x, y):
        """Through the point that is `x` heights right of the image's centre, and `y` heights above it."""
        forward = normalize(self.target - self.eye)
        right = normalize(cross(forward, vec3(0, 1, 0)))
        return Ray(self.eye, normalize(self.zoom * forward + x * right + y * cross(right, forward)))


@cubec.func
def first_hit(ray, spheres):
    nearest = Hit(math.inf, spheres[0])
    for sphere in spheres:
        distance = sphere.distance_along(ray)
        if distance < nearest.distance:
            nearest = Hit(distance, sphere)
    return nearest


@cubec.func
def light_along(ray, spheres):
    light, share = vec3(), 1.0
    for _ in range(BOUNCES):
        hit = first_hit(ray, spheres)
        if hit.is_sky:
            return light + share * (HORIZON + (ZENITH - HORIZON) * max(ray.direction.y, 0))
        sphere, point = hit.sphere, ray.at(hit.distance)
        normal = normalize(point - sphere.centre)
        sunlight = max(dot(normal, SUN), 0) if first_hit(Ray(point, SUN), spheres).is_sky else 0
        light += share * (1 - sphere.mirror) * (AMBIENT + sunlight) * sphere.colour
        share *= sphere.mirror
        if share == 0:
            break
        ray = Ray(point, ray.direction - 2 * dot(ray.direction, normal) * normal)
    return light


@cubec.kernel(cube_dim=(16, 8))
def trace(image: MutTensor[vec3, 2], spheres: Buffer[Sphere], camera: Camera, samples: int, seed: int):
    column, row = absolute_pos_x(), absolute_pos_y()
    height, width = image.shape
    if column < width and row < height:
        random, total = RandomState(seed, row * width + column), vec3()
        for _ in range(samples):
            x, y = column + random.uniform(), row + random.uniform()
            total += light_along(camera.ray((x - width / 2) / height, (height / 2 - y) / height), spheres)
        image[row, column] = total / samples


CAMERA = Camera(eye=vec3(0, 2, 7), target=vec3(0, 0.8, 0), zoom=1.6)
SPHERES = np.array(
    [
        ((0, -200, 0), 200, (0.5, 0.55, 0.45), 0.1),
        ((0, 1.2, -0.5), 1.2, (0.8, 0.8, 0.8), 0.85),
        ((-2.2, 0.8, 0.4), 0.8, (0.85, 0.1, 0.08), 0.1),
        ((2.1, 0.7, 0.8), 0.7, (0.1, 0.25, 0.85), 0.3),
        ((0.6, 0.35, 2.2), 0.35, (0.85, 0.65, 0.1), 0),
    ],
    [("centre", "f4", 3), ("radius", "f4"), ("colour", "f4", 3), ("mirror", "f4")],
)


def render(client, width, height, samples, seed=0):
    image = client.array(np.full((height, width, 3), np.nan, np.float32))
    spheres = client.array(SPHERES)
    trace.launch(cubec.units(width, height), image, spheres, CAMERA, samples, seed, client=client)
    return image.numpy()


def render_in_numpy(width, height, grid=16):
    """The same picture, with none of the code above. Each pixel has `grid` by `grid` evenly spaced rays."""
    centre, radius, colour, mirror = (SPHERES[name].astype(float) for name in SPHERES.dtype.names)
    eye, target, sun, horizon, zenith = np.array([CAMERA.eye, CAMERA.target, SUN, HORIZON, ZENITH], float)

    def unit(v):
        return v / np.linalg.norm(v, axis=-1, keepdims=True)

    def distances(origins, directions):
        """For each ray and sphere, the smaller root of a quadratic."""
        apart = origins[:, None] - centre
        b = (apart * directions[:, None]).sum(2)
        with np.errstate(invalid="ignore"):
            roots = -b - np.sqrt(b * b - (apart * apart).sum(2) + radius**2)
        return np.where(roots > NEAR, roots, np.inf)

    def shade(origins, directions, bounces):
        found = distances(origins, directions)
        light = horizon + (zenith - horizon) * directions[:, 1:2].clip(0)
        hits = np.isfinite(found.min(1))
        k, incoming = found[hits].argmin(1), directions[hits]
        points = origins[hits] + found[hits].min(1, keepdims=True) * incoming
        normals = unit(points - centre[k])
        is_lit = np.isinf(distances(points, sun[None]).min(1))
        matte = colour[k] * (AMBIENT + is_lit * (normals @ sun).clip(0))[:, None]
        outgoing = incoming - 2 * (incoming * normals).sum(1, keepdims=True) * normals
        reflected = shade(points, outgoing, bounces - 1) if bounces > 1 else 0
        light[hits] = matte + mirror[k, None] * (reflected - matte)
        return light

    forward = unit(target - eye)
    up = unit([0, 1, 0] - forward[1] * forward)
    y, x = (np.indices((height * grid, width * grid)).reshape(2, -1, 1) + 0.5) / (height * grid)
    rays = unit(CAMERA.zoom * forward + (x - width / height / 2) * np.cross(forward, up) + (0.5 - y) * up)
    light = shade(np.broadcast_to(eye, rays.shape), rays, BOUNCES)
    return light.reshape(height, grid, width, grid, 3).mean((1, 3))


def write_ppm(path, image):
    height, width, _ = image.shape
    pixels = np.rint(255 * image.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
    Path(path).write_bytes(f"P6 {width} {height} 255\n".encode() + pixels.tobytes())


if __name__ == "__main__":
    client = cubec.client()
    # The two sample different points of each pixel, so they differ a little at the edges of shapes.
    error = abs(render(client, 24, 16, samples=4096) - render_in_numpy(24, 16))
    assert error.max() < 0.03, error.max()
    assert error.mean() < 0.002, error.mean()
    path = sys.argv[1] if len(sys.argv) > 1 else "spheres.ppm"
    write_ppm(path, render(client, 720, 480, samples=16))
    print(f"the picture matches NumPy on {client.name}, and is in {path}")
