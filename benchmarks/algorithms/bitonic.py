"""Bitonic sort: the short strides in shared memory, and a launch for each long one."""

import numpy as np
from algorithms.common import Program, U, inlined, integers, kernel, parallel, prange

from cubec.lang import MutBuffer, absolute_pos, cube_pos, i32, shared, sync_cube, u32, unit_pos


@kernel(256)
def bitonic_shared(keys: MutBuffer[u32], size: i32, last: i32):
    tile = shared(u32, 512)
    tx, base = unit_pos(), cube_pos() * 512
    tile[tx], tile[tx + 256] = keys[base + tx], keys[base + tx + 256]
    while size <= last:
        stride = min(size // 2, 256)
        while stride > 0:
            sync_cube()
            at = 2 * tx - (tx & (stride - 1))
            if (tile[at] > tile[at + stride]) == ((base + at) & size == 0):
                tile[at], tile[at + stride] = tile[at + stride], tile[at]
            stride >>= 1
        size <<= 1
    sync_cube()
    keys[base + tx], keys[base + tx + 256] = tile[tx], tile[tx + 256]


@kernel(256)
def bitonic_global(keys: MutBuffer[u32], size: i32, stride: i32):
    i = absolute_pos()
    at = 2 * i - (i & (stride - 1))
    a, b = keys[at], keys[at + stride]
    if (a > b) == (at & size == 0):
        keys[at], keys[at + stride] = b, a


@inlined
def exchange(keys, at, count, stride, rising):
    low, high = (at, at + stride) if rising else (at + stride, at)
    for k in range(count):
        a, b = keys[np.uint64(low + k)], keys[np.uint64(high + k)]
        keys[np.uint64(low + k)], keys[np.uint64(high + k)] = min(a, b), max(a, b)


@parallel
def bitonic_shared_loops(keys, first, last):
    for block in prange(len(keys) // 512):
        base, size = np.int64(block) * 512, first
        while size <= last:
            stride = min(size // 2, 256)
            while stride > 0:
                for at in range(base, base + 512, 2 * stride):
                    exchange(keys, at, stride, stride, at & size == 0)
                stride >>= 1
            size <<= 1


@parallel
def bitonic_global_loops(keys, size, stride):
    for block in prange(len(keys) // 1024):
        i = np.int64(block) * 512
        at = 2 * i - (i & (stride - 1))
        exchange(keys, at, 512, stride, at & size == 0)


class Bitonic(Program):
    sizes = (11,), (20,), (23,)
    outputs = restored = ("keys",)
    cuda = """
KERNEL bitonic_shared(OUT(unsigned) keys, int size, int last) {
  __shared__ unsigned tile[512];
  int tx = threadIdx.x, base = blockIdx.x * 512;
  tile[tx] = keys[base + tx]; tile[tx + 256] = keys[base + tx + 256];
  for (; size <= last; size <<= 1)
    for (int stride = min(size / 2, 256); stride > 0; stride >>= 1) {
      __syncthreads();
      int at = 2 * tx - (tx & (stride - 1));
      unsigned a = tile[at], b = tile[at + stride];
      if ((a > b) == (((base + at) & size) == 0)) { tile[at] = b; tile[at + stride] = a; }
    }
  __syncthreads();
  keys[base + tx] = tile[tx]; keys[base + tx + 256] = tile[tx + 256];
}
KERNEL bitonic_global(OUT(unsigned) keys, int size, int stride) {
  int i = POS(x), at = 2 * i - (i & (stride - 1));
  unsigned a = keys[at], b = keys[at + stride];
  if ((a > b) == ((at & size) == 0)) { keys[at] = b; keys[at + stride] = a; }
}"""

    def make(self, bits):
        return {"keys": integers(0, 2**32, 1 << bits, dtype=U)}

    def network(self, n, short, long):
        short(2, 512)
        for bits in range(10, n.bit_length()):
            for stride in range(bits - 1, 8, -1):
                long(1 << bits, 1 << stride)
            short(1 << bits, 1 << bits)

    def drive(self, go, d):
        n = d.keys.size
        self.network(
            n,
            lambda *a: go(bitonic_shared, n // 512, d.keys, *a),
            lambda *a: go(bitonic_global, n // 512, d.keys, *a),
        )

    def loops(self, d):
        self.network(
            d.keys.size,
            lambda *a: bitonic_shared_loops(d.keys, *a),
            lambda *a: bitonic_global_loops(d.keys, *a),
        )

    def reference(self, d):
        return [np.sort(d.keys)]
