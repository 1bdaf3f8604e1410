"""Ten programs in the manner of Numba's and Warp's tutorials, each checked against NumPy.

They were written from the user docs alone. Their value is in their idioms, so do not tidy those.
"""

# ruff: noqa: B905, F403, F405, E741, RUF005, RUF046, RET505, UP018

import cmath
import math
from dataclasses import dataclass

import numpy as np
import pytest

import cubec
from cubec.lang import *
from tests.lang.running import client_or_skip
from tests.sampling import sampled

vec3 = Vec[f32, 3]


TPB = 8


@cubec.kernel(cube_dim=(TPB, TPB))
def jacobi_relax(A: Tensor[f64, 2], Anew: MutTensor[f64, 2], error: MutBuffer[Atomic[f64]]):
    tile = shared(shape=(TPB + 2, TPB + 2), dtype=np.float64)
    err_sm = shared((TPB, TPB), dtype=f64)
    tx, ty = unit_pos_x(), unit_pos_y()
    i, j = absolute_pos_x(), absolute_pos_y()
    n, m = A.shape

    if j < n and i < m:
        tile[ty + 1, tx + 1] = A[j, i]
        if tx == 0 and i > 0:
            tile[ty + 1, 0] = A[j, i - 1]
        if tx == cube_dim_x() - 1 and i < m - 1:
            tile[ty + 1, -1] = A[j, i + 1]
        if ty == 0 and j > 0:
            tile[0, tx + 1] = A[j - 1, i]
        if ty == cube_dim_y() - 1 and j < n - 1:
            tile[-1, tx + 1] = A[j + 1, i]
    sync_cube()

    err_sm[ty, tx] = 0
    if 1 <= j < n - 1 and 1 <= i < m - 1:
        total = 0.0
        for dy, dx in ((0, 1), (0, -1), (-1, 0), (1, 0)):
            total += tile[ty + 1 + dy, tx + 1 + dx]
        Anew[j, i] = 0.25 * total
        err_sm[ty, tx] = abs(Anew[j, i] - A[j, i])
    elif j < n and i < m:
        Anew[j, i] = A[j, i]
    sync_cube()

    t = cube_dim_y() // 2
    while t > 0:
        if ty < t:
            err_sm[ty, tx] = max(err_sm[ty, tx], err_sm[ty + t, tx])
        t //= 2
        sync_cube()
    if tx == 0 and ty == 0:
        atomic_max(error, 0, err_sm[0].max())


def laplace(client):
    A = np.random.default_rng(1).random((19, 21))
    Anew, error = client.array(np.full_like(A, np.nan)), client.array(np.full(1, -1.0))
    jacobi_relax.launch((3, 3), client.array(A), Anew, error)
    want = A.copy()
    want[1:-1, 1:-1] = 0.25 * (A[1:-1, 2:] + A[1:-1, :-2] + A[:-2, 1:-1] + A[2:, 1:-1])
    np.testing.assert_array_equal(Anew.numpy(), want)
    assert error.numpy()[0] == np.abs(want - A).max()


ROOTS = tuple(cmath.rect(1, 2 * math.pi * k / 3) for k in range(3))
PALETTE = np.array([[255, 40, 0], [0, 255, 40], [40, 0, 255]], dtype=np.uint8)


@cubec.func
def newton(x, y, max_iters):
    z = complex(x, y)
    for it in range(max_iters):
        z -= (z**3 - 1) / (3 * z**2)
        for k, root in enumerate(ROOTS):
            if abs(z - root) < 1e-6:
                return k, it
    return -1, max_iters


@cubec.kernel(cube_dim=(8, 4))
def newton_kernel(min_x: f64, max_x: f64, min_y: f64, max_y: f64, image: MutTensor[u8, 3], iters: int):
    height, width = image.shape[:2]
    pixel_size_x = (max_x - min_x) / width
    pixel_size_y = (max_y - min_y) / height

    startX, startY = absolute_pos_x(), absolute_pos_y()
    gridX = cube_count_x() * cube_dim_x()
    gridY = cube_count_y() * cube_dim_y()
    for x in range(startX, width, gridX):
        real = min_x + x * pixel_size_x
        for y in range(startY, height, gridY):
            imag = min_y + y * pixel_size_y
            root, it = newton(real, imag, iters)
            if root < 0:
                image[y, x, :] = 0
                continue
            for c in range(3):
                image[y, x, c] = PALETTE[root, c] * (1 - it / iters)


def newton_fractal(client):
    height, width, iters = 11, 19, 10
    image = client.array(np.full((height, width, 3), 7, np.uint8))
    newton_kernel.launch((2, 2), -1.5, 1.6, -1.1, 1.2, image, iters)
    z = -1.5 + np.arange(width) * (3.1 / width) + 1j * (-1.1 + np.arange(height)[:, None] * (2.3 / height))
    want, done = np.zeros((height, width, 3), np.uint8), np.zeros(z.shape, bool)
    for it in range(iters):
        z = z - (z**3 - 1) / (3 * z**2)
        for k, root in enumerate(ROOTS):
            hit = (np.abs(z - root) < 1e-6) & ~done
            want[hit] = PALETTE[k] * (1 - it / iters)
            done |= hit
    assert done.any() and not done.all()
    np.testing.assert_array_equal(image.numpy(), want)


@dataclass
class Springs:
    indices: Buffer[int]
    rest_length: Buffer[float]
    stiffness: float
    damping: float


@cubec.kernel(cube_dim=32)
def eval_springs(x: Buffer[vec3], v: Buffer[vec3], springs: Springs, f: MutBuffer[Atomic[vec3]]):
    tid = absolute_pos()
    if tid >= springs.rest_length.shape[0]:
        return
    i = springs.indices[tid * 2 + 0]
    j = springs.indices[tid * 2 + 1]

    xij = x[i] - x[j]
    vij = v[i] - v[j]
    l = magnitude(xij)
    l_inv = 1.0 / l
    dir = xij * l_inv
    c = l - springs.rest_length[tid]
    dcdt = dot(dir, vij)
    fs = dir * (springs.stiffness * c + springs.damping * dcdt)

    atomic_sub(f, i, fs)
    atomic_add(f, j, fs)


@cubec.kernel(cube_dim=32)
def integrate_particles(
    x: Buffer[vec3],
    v: Buffer[vec3],
    f: MutBuffer[vec3],
    w: Buffer[float],
    gravity: vec3,
    dt: float,
    x_new: MutBuffer[vec3],
    v_new: MutBuffer[vec3],
):
    tid = absolute_pos()
    if tid >= x.shape[0]:
        return
    inv_mass = w[tid]
    g = vec3()
    if inv_mass > 0.0:
        g = gravity
    v1 = v[tid] + (f[tid] * inv_mass + g) * dt
    x1 = x[tid] + v1 * dt
    if x1[1] < 0.0:
        x1[1] = 0.0
        v1 = vec3(v1[0], -0.5 * v1[1], v1[2])
    x_new[tid] = x1
    v_new[tid] = v1
    f[tid] = vec3(0.0)


def cloth(client):
    rng, side, dt = np.random.default_rng(3), 7, 0.01
    n, ids = side * side, np.arange(side * side, dtype=np.int32).reshape(side, side)
    x = np.stack([ids % side, 0 * ids, ids // side], -1).reshape(n, 3) + rng.normal(0, 0.1, (n, 3))
    x, v = x.astype(np.float32), rng.normal(size=(n, 3)).astype(np.float32)
    w = (np.arange(n) >= side).astype(np.float32)
    i = np.concatenate([ids[:, :-1].ravel(), ids[:-1].ravel()])
    j = np.concatenate([ids[:, 1:].ravel(), ids[1:].ravel()])
    springs = Springs(
        client.array(np.stack([i, j], 1).ravel()), client.array(np.ones(len(i), np.float32)), 100.0, 2.0
    )
    d_x, d_v, f = client.array(x), client.array(v), client.zeros((n, 3), np.float32)
    x_new, v_new = client.array(np.full_like(x, np.nan)), client.array(np.full_like(x, np.nan))
    eval_springs.launch(cubec.units(len(i)), d_x, d_v, springs, f)
    integrate_particles.launch(
        cubec.units(n), d_x, d_v, f, client.array(w), vec3(0.0, -9.8, 0.0), dt, x_new, v_new
    )

    length = np.linalg.norm(x[i] - x[j], axis=1, keepdims=True)
    d = (x[i] - x[j]) / length
    fs = d * (100 * (length - 1) + 2 * (d * (v[i] - v[j])).sum(1, keepdims=True))
    force = np.zeros((n, 3))
    np.subtract.at(force, i, fs)
    np.add.at(force, j, fs)
    v1 = v + (force + [0, -9.8, 0]) * w[:, None] * dt
    x1 = x + v1 * dt
    v1[x1[:, 1] < 0, 1] *= -0.5
    x1[:, 1] = np.maximum(x1[:, 1], 0)
    np.testing.assert_allclose(x_new.numpy(), x1, atol=1e-5)
    np.testing.assert_allclose(v_new.numpy(), v1, atol=1e-5)
    assert not f.numpy().any()


@cubec.kernel(cube_dim=32)
def price_barrier_option(
    seed: int,
    S0: float,
    K: float,
    B: float,
    sigma: float,
    r: float,
    T: float,
    noise: MutTensor[f32, 2],
    payoffs: MutBuffer[f32],
    knocked_out: MutBuffer[Atomic[i64]],
):
    n_paths, n_steps = noise.shape
    dt = T / n_steps
    for path in range(absolute_pos(), n_paths, cube_count_x() * cube_dim_x()):
        rng = RandomState(seed, path)
        for n in range(n_steps):
            noise[path, n] = rng.normal(np.float32)

        s_curr = S0
        running_average = 0
        for n, z in enumerate(noise[path], 1):
            s_curr *= math.exp((r - 0.5 * sigma**2) * dt + sigma * math.sqrt(dt) * z)
            running_average += (s_curr - running_average) / n
            if running_average <= B:
                atomic_add(knocked_out, 0, 1)
                payoffs[path] = 0
                break
        else:
            payoffs[path] = math.exp(-r * T) * max(running_average - K, 0)


def barrier_option(client):
    n_paths, n_steps = 100, 8
    noise = client.array(np.full((n_paths, n_steps), np.nan, np.float32))
    payoffs, knocked_out = client.array(np.full(n_paths, np.nan, np.float32)), client.zeros(1, np.int64)
    price_barrier_option.launch(2, 42, 120, 110, 105, 0.35, 0.05, 1, noise, payoffs, knocked_out)
    z = noise.numpy().astype(np.float64)
    assert abs(z.mean()) < 0.15 and abs(z.std() - 1) < 0.1 and len(np.unique(z)) > 790
    s = 120 * np.exp(np.cumsum((0.05 - 0.5 * 0.35**2) / n_steps + 0.35 * z / math.sqrt(n_steps), axis=1))
    average = np.cumsum(s, axis=1) / np.arange(1, n_steps + 1)
    out = (average <= 105).any(axis=1)
    want = np.where(out, 0, math.exp(-0.05) * np.maximum(average[:, -1] - 110, 0))
    np.testing.assert_allclose(payoffs.numpy(), want, atol=1e-3)
    assert knocked_out.numpy()[0] == out.sum() > 0


NBINS = 16


@cubec.func
def compute_bin(x, n, xmin, xmax):
    if x == xmax:
        return n - 1
    bin = np.int32(n * (x - xmin) / (xmax - xmin))
    if bin < 0 or bin >= n:
        return None
    else:
        return bin


@cubec.kernel(cube_dim=(8, 8))
def rgb_histogram(
    image: Tensor[u8, 3], xmin: int, xmax: int, histo: MutTensor[Atomic[u32], 2], gray: MutTensor[u8, 2]
):
    local_histo = shared((3, NBINS), dtype=Atomic[u32])
    tid = unit_pos_y() * cube_dim_x() + unit_pos_x()
    if tid < local_histo.size:
        c, b = divmod(tid, NBINS)
        local_histo[c, b] = 0
    sync_cube()

    x, y = absolute_pos_x(), absolute_pos_y()
    if y < image.shape[0] and x < image.shape[1]:
        r, g, b = image[y, x]
        gray[y, x] = round(0.25 * r + 0.5 * g + 0.25 * b)
        for channel, value in enumerate((r, g, b)):
            bin_number = compute_bin(value, NBINS, xmin, xmax)
            if bin_number is not None:
                atomic_add(local_histo, (channel, bin_number), 1)
    sync_cube()

    if tid < NBINS:
        for c in range(histo.shape[0]):
            atomic_add(histo, (c, tid), local_histo[c, tid])


def colour_histogram(client):
    image = np.random.default_rng(5).integers(0, 256, (13, 18, 3), dtype=np.uint8)
    image[0, 0] = 0, 192, 193
    histo, gray = (
        client.array(np.full((3, NBINS), 1000, np.uint32)),
        client.array(np.full((13, 18), 7, np.uint8)),
    )
    rgb_histogram.launch(cubec.units(18, 13), client.array(image), 0, 192, histo, gray)
    want = [np.histogram(image[..., c], NBINS, (0, 192))[0] for c in range(3)]
    np.testing.assert_array_equal(histo.numpy() - 1000, want)
    np.testing.assert_array_equal(gray.numpy(), np.rint(image @ [0.25, 0.5, 0.25]))


vec4 = Vec[f32, 4]


@dataclass
class Camera:
    pos: vec3
    width: int
    height: int


@cubec.func
def sdf_box(upper: vec3, p: vec3):
    q = abs(p) - upper
    return magnitude(max(q, vec3(0.0))) + min(max(q.x, max(q.y, q.z)), 0.0)


@cubec.func
def sdf_plane(p: vec3, plane: vec4):
    return plane[0] * p[0] + plane[1] * p[1] + plane[2] * p[2] + plane[3]


@cubec.func
def scene_sdf(p: vec3) -> float:
    hollow = max(sdf_box(vec3(1.0, 0.5, 0.5), p), -(magnitude(p) - 0.6))
    return min(hollow, sdf_plane(p, vec4(0.0, 1.0, 0.0, 1.0)))


@cubec.func
def scene_normal(p: vec3) -> vec3:
    eps = 1.0e-2
    n = vec3()
    for axis in range(3):
        e = vec3()
        e[axis] = eps
        n[axis] = scene_sdf(p + e) - scene_sdf(p - e)
    return normalize(n)


@cubec.kernel(cube_dim=32)
def draw(cam: Camera, pixels: MutBuffer[vec3]):
    tid = absolute_pos()
    if tid >= cam.width * cam.height:
        return
    x = tid % cam.width
    y = tid // cam.width
    sx = (2.0 * float(x) - float(cam.width)) / float(cam.height)
    sy = (2.0 * float(y) - float(cam.height)) / float(cam.height)
    ro = cam.pos
    rd = normalize(vec3(sx, sy, -2.0))

    t = float(0.0)
    for _ in range(16):
        d = scene_sdf(ro + rd * t)
        t += d

    if d < 0.01:
        n = scene_normal(ro + rd * t)
        light = normalize(vec3(0.6, 0.4, 0.5))
        diffuse = clamp(dot(n, light), 0.0, 1.0)
        color = lerp(vec3(0.1, 0.1, 0.2), vec3(0.85, 0.9, 0.95), diffuse)
        pixels[tid] = pow(color, 1.0 / 2.2)
    else:
        pixels[tid] = vec3(0.4, 0.45, 0.5) * 1.5


def raymarch(client):
    width, height, pos = 10, 7, (0.3, 0.2, 2.5)
    pixels = client.array(np.full((width * height, 3), np.nan, np.float32))
    draw.launch(cubec.units(width * height), Camera(vec3(*pos), width, height), pixels)

    def sdf(p):
        q = np.abs(p) - [1, 0.5, 0.5]
        box = np.linalg.norm(np.maximum(q, 0), axis=1) + np.minimum(q.max(1), 0)
        return np.minimum(np.maximum(box, 0.6 - np.linalg.norm(p, axis=1)), p[:, 1] + 1)[:, None]

    def unit(v):
        return v / np.linalg.norm(v, axis=-1, keepdims=True)

    y, x = np.divmod(np.arange(width * height), width)
    rd, t = unit(np.stack([(2 * x - width) / height, (2 * y - height) / height, 0 * x - 2], 1)), 0
    for _ in range(16):
        d = sdf(pos + rd * t)
        t = t + d
    p = pos + rd * t
    n = unit(np.hstack([sdf(p + e) - sdf(p - e) for e in 0.01 * np.eye(3)]))
    diffuse = np.clip(n @ unit(np.array([0.6, 0.4, 0.5])), 0, 1)[:, None]
    lit = ((1 - diffuse) * [0.1, 0.1, 0.2] + diffuse * [0.85, 0.9, 0.95]) ** (1 / 2.2)
    assert 10 < (d < 0.01).sum() < 60
    np.testing.assert_allclose(pixels.numpy(), np.where(d < 0.01, lit, [0.6, 0.675, 0.75]), atol=1e-3)


quat = Vec[f32, 4]


@dataclass
class Body:
    pos: vec3
    rot: quat
    vel: vec3
    omega: vec3
    steps: int


@cubec.func
def quat_mul(a: quat, b: quat) -> quat:
    av, bv = vec3(a.x, a.y, a.z), vec3(b[0], b[1], b[2])
    return quat(a.w * bv + b.w * av + cross(av, bv), a.w * b.w - dot(av, bv))


@cubec.func
def quat_rotate(q: quat, v: vec3) -> vec3:
    u = q[:3]
    return v + 2.0 * cross(u, cross(u, v) + q.w * v)


@cubec.kernel(cube_dim=16)
def integrate_bodies(
    bodies: Buffer[Body],
    torque: Buffer[vec3],
    inv_inertia: Tensor[f32, 3],
    dt: float,
    bodies_new: MutBuffer[Body],
):
    tid = absolute_pos()
    if tid < bodies.size:
        b = bodies[tid]
        inverse = quat(-b.rot.x, -b.rot.y, -b.rot.z, b.rot.w)
        tb = quat_rotate(inverse, torque[tid])
        alpha = vec3()
        for r, row in enumerate(inv_inertia[tid]):
            for m, t in zip(row, tb):
                alpha[r] += m * t

        w1 = b.omega + quat_rotate(b.rot, alpha) * dt
        v1 = b.vel + vec3(0.0, -9.8, 0.0) * dt
        r1 = normalize(b.rot + quat_mul(quat(w1, 0.0), b.rot) * 0.5 * dt)
        w1 *= 1.0 - 0.1 * dt
        bodies_new[tid] = Body(pos=b.pos + v1 * dt, rot=r1, vel=v1, omega=w1, steps=b.steps + 1)


def rigid_bodies(client):
    rng, n, dt = np.random.default_rng(7), 40, 0.05
    dtype = np.dtype(
        [("pos", "f4", 3), ("rot", "f4", 4), ("vel", "f4", 3), ("omega", "f4", 3), ("steps", "i4")]
    )
    bodies = np.zeros(n, dtype)
    for name in ("pos", "rot", "vel", "omega"):
        bodies[name] = rng.normal(size=bodies[name].shape)
    bodies["rot"] /= np.linalg.norm(bodies["rot"], axis=1, keepdims=True)
    bodies["steps"] = np.arange(n)
    torque, inv_inertia = rng.random((n, 3), np.float32), rng.random((n, 3, 3), np.float32)
    new = client.array(np.full(n, -77, dtype))
    integrate_bodies.launch(
        cubec.units(n), client.array(bodies), client.array(torque), client.array(inv_inertia), dt, new
    )

    u, s = bodies["rot"][:, :3], bodies["rot"][:, 3:]
    skew = np.cross(np.eye(3), u[:, None, :])
    R = np.eye(3) + 2 * s[:, :, None] * skew + 2 * skew @ skew
    w1 = bodies["omega"] + np.einsum("nij,njk,nlk,nl->ni", R, inv_inertia, R, torque) * dt
    v1 = bodies["vel"] + np.array([0, -9.8, 0]) * dt
    r1 = bodies["rot"] + 0.5 * dt * np.hstack([s * w1 + np.cross(w1, u), -(w1 * u).sum(1, keepdims=True)])
    got = new.numpy()
    np.testing.assert_allclose(got["pos"], bodies["pos"] + v1 * dt, atol=1e-5)
    np.testing.assert_allclose(got["rot"], r1 / np.linalg.norm(r1, axis=1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(got["vel"], v1, atol=1e-5)
    np.testing.assert_allclose(got["omega"], w1 * (1 - 0.1 * dt), atol=1e-5)
    np.testing.assert_array_equal(got["steps"], np.arange(n) + 1)


CLUSTERS, FEATURES = 5, 4


@cubec.func
def squared_distance(a, b):
    total = 0
    for p, q in zip(a, b):
        total += (p - q) ** 2
    return total


@cubec.kernel(cube_dim=32)
def assign_clusters(
    points: Tensor[f32, 2],
    centroids: Tensor[f32, 2],
    labels: MutBuffer[i64],
    sums: MutTensor[Atomic[f32], 2],
    counts: MutBuffer[Atomic[i32]],
):
    s_centroids = shared((CLUSTERS, FEATURES), np.float32)
    for k in range(unit_pos_x(), CLUSTERS * FEATURES, cube_dim_x()):
        s_centroids[k // FEATURES][k % FEATURES] = centroids[k // FEATURES][k % FEATURES]
    sync_cube()

    i = absolute_pos()
    if i >= len(points):
        return
    point = local(FEATURES, dtype=points.dtype)
    point[:] = points[i, :]
    best, best_dist = -1, np.inf
    for k, centroid in enumerate(s_centroids):
        dist = squared_distance(point, centroid)
        if dist < best_dist:
            best, best_dist = k, dist
    labels[i] = best
    atomic_add(counts, best, 1)
    for d, value in enumerate(point):
        atomic_add(sums[best], d, value)


@cubec.kernel(cube_dim=(2, FEATURES))
def update_centroids(sums: Tensor[f32, 2], counts: Buffer[i32], centroids: MutTensor[f32, 2]):
    k, d = absolute_pos_x(), absolute_pos_y()
    if k < centroids.shape[0]:
        centroids[k, d] = sums[k, d] / counts[k] if counts[k] else np.nan


def kmeans(client):
    points = np.random.default_rng(8).random((90, FEATURES), np.float32)
    centroids = points[:CLUSTERS].copy()
    centroids[-1] = 50
    labels, new = client.array(np.full(90, -7)), client.array(np.full_like(centroids, -7))
    sums, counts = client.zeros(centroids.shape, np.float32), client.zeros(CLUSTERS, np.int32)
    assign_clusters.launch(
        cubec.units(90), client.array(points), client.array(centroids), labels, sums, counts
    )
    update_centroids.launch(cubec.units(centroids.shape), sums, counts, new)
    want = ((points[:, None] - centroids) ** 2).sum(-1).argmin(1)
    np.testing.assert_array_equal(labels.numpy(), want)
    means = [points[want == k].mean(0) for k in range(CLUSTERS - 1)]
    np.testing.assert_allclose(new.numpy(), [*means, [np.nan] * FEATURES], rtol=1e-5)


visibility = np.dtype(
    [("u", np.float32), ("v", np.float32), ("value", np.complex64), ("flagged", np.bool_)], align=True
)
TAPER = np.array([0.25, 0.5, 0.25], dtype=np.float32)


@cubec.kernel(cube_dim=32)
def grid_visibilities(vis: Buffer[visibility], shift: f32, grid: MutTensor[Atomic[f32], 3]):
    i = absolute_pos()
    if i >= vis.size or vis[i].flagged:
        return
    taper = constant(f32, TAPER)
    sample = vis[i]
    value = sample["value"] * cmath.exp(-2j * math.pi * shift * sample["u"])
    ny, nx, _ = grid.shape
    iu = int(math.floor(sample.u + 0.5))
    iv = int(math.floor(sample.v + 0.5))
    for dv, wv in zip(range(-1, 2), taper):
        for du, wu in zip(range(-1, 2), taper):
            weighted = value * wu * wv
            cell = ((iv + dv) % ny, (iu + du) % nx)
            atomic_add(grid, (*cell, 0), weighted.real)
            atomic_add(grid, cell + (1,), weighted.imag)


@cubec.kernel(cube_dim=(4, 4))
def dirty_image(grid: Tensor[complex64, 2], image: MutTensor[complex64, 2]):
    x, y = absolute_pos_x(), absolute_pos_y()
    ny, nx = grid.shape
    if x < nx and y < ny:
        acc = 0j
        for v in range(ny):
            for u in range(nx):
                phase = 2 * np.pi * (u * x / nx + v * y / ny)
                acc += grid[v, u] * complex(math.cos(phase), math.sin(phase))
        image[y, x] = acc / grid.size


def gridding(client):
    rng, n, ny, nx = np.random.default_rng(9), 70, 5, 6
    vis = np.zeros(n, visibility)
    vis["u"], vis["v"] = rng.uniform(-3, 3, (2, n))
    vis["value"] = rng.normal(size=n) + 1j * rng.normal(size=n)
    vis["flagged"] = rng.random(n) < 0.2
    grid, image = client.zeros((ny, nx, 2), np.float32), client.array(np.full((ny, nx), np.nan, np.complex64))
    grid_visibilities.launch(cubec.units(n), client.array(vis), 0.1, grid)
    dirty_image.launch((2, 2), client.array(grid.numpy().view(np.complex64)[..., 0]), image)
    good, want = vis[~vis["flagged"]], np.zeros((ny, nx), complex)
    iu, iv = (np.floor(good[name] + 0.5).astype(int) for name in "uv")
    for a, b in np.ndindex(3, 3):
        value = good["value"] * np.exp(-0.2j * np.pi * good["u"]) * TAPER[a] * TAPER[b]
        np.add.at(want, ((iv + a - 1) % ny, (iu + b - 1) % nx), value)
    np.testing.assert_allclose(image.numpy(), np.fft.ifft2(want), atol=1e-5)


vec3i = Vec[i32, 3]
CELLS, RADIUS = 3, 1.0


@cubec.func
def cell_of(p: vec3):
    return vec3i(floor(p / RADIUS))


@cubec.kernel(cube_dim=32)
def build_cell_lists(x: Buffer[vec3], head: MutTensor[Atomic[i32], 3], link: MutBuffer[i32]):
    tid = absolute_pos()
    if tid < x.shape[0]:
        c = cell_of(x[tid])
        link[tid] = atomic_swap(head, (c.x, c.y, c.z), tid)


@cubec.kernel(cube_dim=32)
def compute_density(
    x: Buffer[vec3],
    head: Tensor[i32, 3],
    link: Buffer[i32],
    rho: MutBuffer[float],
    lower: MutBuffer[Atomic[vec3]],
    upper: MutBuffer[Atomic[vec3]],
):
    tid = absolute_pos()
    if tid >= x.shape[0]:
        return
    p = x[tid]
    lo = max(cell_of(p) - vec3i(1), vec3i(0))
    hi = min(cell_of(p) + vec3i(1), vec3i(CELLS - 1))
    density = float(0.0)
    for i in range(lo[0], hi[0] + 1):
        for j in range(lo[1], hi[1] + 1):
            for k in range(lo[2], hi[2] + 1):
                index = head[i, j, k]
                while index != -1:
                    if index != tid:
                        d = p - x[index]
                        density += max(RADIUS * RADIUS - dot(d, d), 0.0) ** 3.0
                    index = link[index]
    rho[tid] = 315.0 / (64.0 * np.pi * RADIUS**9) * density
    atomic_min(lower, 0, p)
    atomic_max(upper, 0, p)


def sph_density(client):
    n = 60
    x = np.random.default_rng(10).random((n, 3), np.float32) * CELLS
    d_x, head = client.array(x), client.array(np.full((CELLS,) * 3, -1, np.int32))
    link, rho = client.array(np.full(n, -7, np.int32)), client.array(np.full(n, np.nan, np.float32))
    lower, upper = (client.array(np.full((1, 3), v, np.float32)) for v in (np.inf, -np.inf))
    build_cell_lists.launch(cubec.units(n), d_x, head, link)
    compute_density.launch(cubec.units(n), d_x, head, link, rho, lower, upper)
    weights = np.maximum(1 - ((x[:, None] - x).astype(np.float64) ** 2).sum(-1), 0) ** 3
    np.testing.assert_allclose(rho.numpy(), 315 / (64 * np.pi) * (weights.sum(1) - 1), atol=1e-5)
    np.testing.assert_array_equal(lower.numpy()[0], x.min(0))
    np.testing.assert_array_equal(upper.numpy()[0], x.max(0))


PROGRAMS = [
    laplace,
    newton_fractal,
    cloth,
    barrier_option,
    colour_histogram,
    raymarch,
    rigid_bodies,
    kmeans,
    gridding,
    sph_density,
]


@sampled(one_in=5, per=["device"])
@pytest.mark.parametrize("device", ["interp", "cpu", "cuda"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_program_agrees_with_numpy(program, device):
    program(client_or_skip(device))
