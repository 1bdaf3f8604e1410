"""Rodinia's SRAD, a diffusion that removes speckle, here on a torus in flat arrays with a flat launch."""

import numpy as np
from algorithms.common import F, Program, inlined, kernel, neighbours, parallel, prange, uniform

from cubec import units
from cubec.lang import Buffer, MutBuffer, absolute_pos, f32, i32


@kernel(256)
def srad_coefficients(image: Buffer[f32], c: MutBuffer[f32], h: i32, w: i32, q0: f32):
    i = absolute_pos()
    if i < h * w:
        a, (y, x) = image.reshape(h, w), divmod(i, w)
        centre = image[i]
        dn, ds = a[(y - 1) % h, x] - centre, a[(y + 1) % h, x] - centre
        dw, de = a[y, (x - 1) % w] - centre, a[y, (x + 1) % w] - centre
        gradient2 = (dn * dn + ds * ds + dw * dw + de * de) / (centre * centre)
        laplacian = (dn + ds + dw + de) / centre
        scale = 1 + 0.25 * laplacian
        q = (0.5 * gradient2 - 0.0625 * laplacian * laplacian) / (scale * scale)
        c[i] = min(max(1 / (1 + (q - q0) / (q0 * (1 + q0))), 0.0), 1.0)


@kernel(256)
def srad_update(image: Buffer[f32], c: Buffer[f32], out: MutBuffer[f32], h: i32, w: i32, rate: f32):
    i = absolute_pos()
    if i < h * w:
        a, k, (y, x) = image.reshape(h, w), c.reshape(h, w), divmod(i, w)
        centre, south, east = image[i], ((y + 1) % h, x), (y, (x + 1) % w)
        flow = c[i] * (a[(y - 1) % h, x] + a[y, (x - 1) % w] - 2 * centre)
        flow += k[south] * (a[south] - centre) + k[east] * (a[east] - centre)
        out[i] = centre + rate * flow


@inlined
def coefficient(centre, n, s, w, e, q0):
    dn, ds, dw, de = n - centre, s - centre, w - centre, e - centre
    gradient2 = (dn * dn + ds * ds + dw * dw + de * de) / (centre * centre)
    laplacian = (dn + ds + dw + de) / centre
    scale = F(1) + F(0.25) * laplacian
    q = (F(0.5) * gradient2 - F(0.0625) * laplacian * laplacian) / (scale * scale)
    return min(max(F(1) / (F(1) + (q - q0) / (q0 * (F(1) + q0))), F(0)), F(1))


@inlined
def flow_into(centre, n, s, w, e, c, c_south, c_east):
    return c * (n + w - centre - centre) + c_south * (s - centre) + c_east * (e - centre)


@parallel
def srad_loops(image, c, out, q0, rate):
    h, w = image.shape
    for i in prange(h):
        y = np.int64(i)
        n, t, s, k = image[(y - 1) % h], image[y], image[(y + 1) % h], c[y]
        k[0] = coefficient(t[0], n[0], s[0], t[-1], t[1], q0)
        for x in range(w - 2):
            k[x + 1] = coefficient(t[x + 1], n[x + 1], s[x + 1], t[x], t[x + 2], q0)
        k[-1] = coefficient(t[-1], n[-1], s[-1], t[-2], t[0], q0)
    for i in prange(h):
        y = np.int64(i)
        n, t, s, k, below, row = (
            image[(y - 1) % h],
            image[y],
            image[(y + 1) % h],
            c[y],
            c[(y + 1) % h],
            out[y],
        )
        row[0] = t[0] + rate * flow_into(t[0], n[0], s[0], t[-1], t[1], k[0], below[0], k[1])
        for x in range(w - 2):
            flow = flow_into(t[x + 1], n[x + 1], s[x + 1], t[x], t[x + 2], k[x + 1], below[x + 1], k[x + 2])
            row[x + 1] = t[x + 1] + rate * flow
        row[-1] = t[-1] + rate * flow_into(t[-1], n[-1], s[-1], t[-2], t[0], k[-1], below[-1], k[0])


class Srad(Program):
    sizes = (23, 45), (1000, 1500), (4000, 4000)
    outputs = restored = ("a",)
    cuda = """
KERNEL srad_coefficients(IN(float) image, OUT(float) c, int h, int w, float q0) {
  int i = POS(x);
  if (i >= h * w) return;
  int y = i / w, x = i % w;
  float centre = image[i];
  float dn = image[(y - 1 + h) % h * w + x] - centre, ds = image[(y + 1) % h * w + x] - centre;
  float dw = image[y * w + (x - 1 + w) % w] - centre, de = image[y * w + (x + 1) % w] - centre;
  float gradient2 = (dn * dn + ds * ds + dw * dw + de * de) / (centre * centre);
  float laplacian = (dn + ds + dw + de) / centre, scale = 1 + 0.25f * laplacian;
  float q = (0.5f * gradient2 - 0.0625f * laplacian * laplacian) / (scale * scale);
  c[i] = fminf(fmaxf(1 / (1 + (q - q0) / (q0 * (1 + q0))), 0.0f), 1.0f);
}
KERNEL srad_update(IN(float) image, IN(float) c, OUT(float) out, int h, int w, float rate) {
  int i = POS(x);
  if (i >= h * w) return;
  int y = i / w, x = i % w;
  int north = (y - 1 + h) % h * w + x, south = (y + 1) % h * w + x;
  int west = y * w + (x - 1 + w) % w, east = y * w + (x + 1) % w;
  float centre = image[i], flow = c[i] * (image[north] + image[west] - 2 * centre);
  flow += c[south] * (image[south] - centre) + c[east] * (image[east] - centre);
  out[i] = centre + rate * flow;
}"""

    def make(self, h, w):
        a = uniform(h, w, low=1, high=2.7)
        return {"a": a, "b": np.full_like(a, np.nan), "c": np.full_like(a, np.nan)}

    def drive(self, go, d):
        (h, w), (a, b, c) = d.a.shape, (each.reshape(-1) for each in (d.a, d.b, d.c))
        for src, dst in [(a, b), (b, a)] * 2:
            go(srad_coefficients, units(h * w), src, c, h, w, 0.07)
            go(srad_update, units(h * w), src, c, dst, h, w, 0.125)

    def loops(self, d):
        for src, dst in [(d.a, d.b), (d.b, d.a)] * 2:
            srad_loops(src, d.c, dst, F(0.07), F(0.125))

    def reference(self, d):
        image = d.a.astype(float)
        for _ in range(4):
            dn, ds, dw, de = differences = np.array(neighbours(image, "wrap")) - image
            gradient2, laplacian = (differences**2).sum(0) / image**2, differences.sum(0) / image
            q = (gradient2 / 2 - laplacian**2 / 16) / (1 + laplacian / 4) ** 2
            c = (1 / (1 + (q - 0.07) / (0.07 * 1.07))).clip(0, 1)
            _, c_south, _, c_east = neighbours(c, "wrap")
            image = image + 0.125 * (c * (dn + dw) + c_south * ds + c_east * de)
        return [image]
