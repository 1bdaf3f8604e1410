"""The Sobel filter on an image of bytes, with clamped edges."""

import numpy as np
from algorithms.common import Program, inlined, integers, kernel, parallel, prange

from cubec import units
from cubec.lang import MutTensor, Tensor, absolute_pos_x, absolute_pos_y, u8


@kernel((32, 8))
def sobel(image: Tensor[u8, 2], edges: MutTensor[u8, 2]):
    x, y = absolute_pos_x(), absolute_pos_y()
    h, w = image.shape
    if x >= w or y >= h:
        return

    def at(dy, dx):
        return image[min(max(y + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]

    gx = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1)
    gy = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1)
    edges[y, x] = min(abs(gx) + abs(gy), 255)


@inlined
def gradient(above, row, below, w, x, e):
    """Numba widens integers to 64 bits, unless they are narrowed again."""
    short = np.int16
    gx = short(short(above[e] + 2 * row[e] + below[e]) - short(above[w] + 2 * row[w] + below[w]))
    gy = short(short(below[w] + 2 * below[x] + below[e]) - short(above[w] + 2 * above[x] + above[e]))
    return min(short(abs(gx) + abs(gy)), short(255))


@parallel
def sobel_loops(image, edges):
    h, w = image.shape
    for i in prange(h):
        y = np.int64(i)
        above, row, below, out = image[max(y - 1, 0)], image[y], image[min(y + 1, h - 1)], edges[y]
        out[0] = gradient(above, row, below, 0, 0, 1)
        for x in range(w - 2):
            out[x + 1] = gradient(above, row, below, x, x + 1, x + 2)
        out[-1] = gradient(above, row, below, -2, -1, -1)


class Sobel(Program):
    sizes = (19, 75), (4000, 6000), (8000, 12000)
    outputs = ("edges",)
    cuda = """
KERNEL sobel(IN(unsigned char) image, OUT(unsigned char) edges, int h, int w) {
  int x = POS(x), y = POS(y);
  if (x >= w || y >= h) return;
  auto at = [&](int dy, int dx) -> int {
    return image[min(max(y + dy, 0), h - 1) * w + min(max(x + dx, 0), w - 1)];
  };
  int gx = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1);
  int gy = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1);
  edges[y * w + x] = min(abs(gx) + abs(gy), 255);
}"""

    def make(self, h, w):
        """The contrast is low, so only some results saturate. Every result is even, so none is 1."""
        return {"image": integers(100, 200, h, w, dtype=np.uint8), "edges": np.ones((h, w), np.uint8)}

    def drive(self, go, d):
        h, w = d.image.shape
        go(sobel, units(w, h), d.image, d.edges)

    def loops(self, d):
        sobel_loops(d.image, d.edges)

    def reference(self, d):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(d.image.astype(int), 1, "edge"), (3, 3))
        taps = np.outer([1, 2, 1], [-1, 0, 1])
        return [np.minimum(abs(np.tensordot(windows, taps)) + abs(np.tensordot(windows, taps.T)), 255)]
