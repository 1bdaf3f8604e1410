"""SHA-256, with a unit for each padded message."""

import hashlib

import numpy as np
from algorithms.common import Program, U, inlined, integers, kernel, parallel, prange, up_loops

from cubec import units
from cubec.lang import MutTensor, Tensor, absolute_pos, u8, u32, unroll

PRIMES = [n for n in range(2, 312) if all(n % k for k in range(2, n))]
SHA_START = np.array([int(p ** (1 / 2) % 1 * 2**32) for p in PRIMES[:8]], U)
SHA_ROUNDS = np.array([int(p ** (1 / 3) % 1 * 2**32) for p in PRIMES], U)


def rotr(x, n):
    return (x >> n) | (x << (32 - n))


@kernel(128)
def sha256(messages: Tensor[u8, 2], digests: MutTensor[u32, 2]):
    i = absolute_pos()
    if i >= len(messages):
        return
    state = list(SHA_START)
    for start in range(0, messages.shape[1], 64):
        block = [u32(messages[i, start + k]) for k in range(64)]
        w = [block[k] << 24 | block[k + 1] << 16 | block[k + 2] << 8 | block[k + 3] for k in range(0, 64, 4)]
        for _ in unroll(range(48)):
            p, q = w[-15], w[-2]
            s0, s1 = rotr(p, 7) ^ rotr(p, 18) ^ p >> 3, rotr(q, 17) ^ rotr(q, 19) ^ q >> 10
            w.append(w[-16] + s0 + w[-7] + s1)
        a, b, c, d, e, f, g, h = state
        for word, constant in zip(w, SHA_ROUNDS, strict=True):
            t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + (e & f ^ ~e & g) + constant + word
            t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + (a & b ^ a & c ^ b & c)
            a, b, c, d, e, f, g, h = t1 + t2, a, b, c, d + t1, e, f, g
        state = [old + new for old, new in zip(state, (a, b, c, d, e, f, g, h), strict=True)]
    digests[i] = state


@inlined
def turn(x, n):
    return U(U(x >> U(n)) | U(x << U(32 - n)))


@parallel
def sha256_loops(messages, digests):
    for block in prange(up_loops(len(messages), 64)):
        w = np.empty(64, U)
        for i in range(np.int64(block) * 64, min(np.int64(block) * 64 + 64, len(messages))):
            s = digests[i]
            for k in range(8):
                s[k] = SHA_START[k]
            for start in range(0, messages.shape[1], 64):
                m = messages[i, start:]
                for t in range(16):
                    w[t] = U(m[4 * t]) << 24 | U(m[4 * t + 1]) << 16 | U(m[4 * t + 2]) << 8 | U(m[4 * t + 3])
                for t in range(48):
                    p, q = w[t + 1], w[t + 14]
                    s0, s1 = turn(p, 7) ^ turn(p, 18) ^ p >> U(3), turn(q, 17) ^ turn(q, 19) ^ q >> U(10)
                    w[t + 16] = w[t] + s0 + w[t + 9] + s1
                a, b, c, d, e, f, g, h = s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
                for t in range(64):
                    t1 = U(
                        h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + (e & f ^ ~e & g) + SHA_ROUNDS[t] + w[t]
                    )
                    t2 = U((turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + (a & b ^ a & c ^ b & c))
                    a, b, c, d, e, f, g, h = U(t1 + t2), a, b, c, U(d + t1), e, f, g
                for k, word in enumerate((a, b, c, d, e, f, g, h)):
                    s[k] += word


def in_constant_memory(name, table):
    return f"__constant__ unsigned {name}[] = {{{', '.join(f'{word}u' for word in table)}}};\n"


class Sha256(Program):
    sizes = (131,), (1 << 18,), (1 << 20,)
    outputs, length = ("digests",), 101
    cuda = in_constant_memory("sha_start", SHA_START) + in_constant_memory("sha_rounds", SHA_ROUNDS)
    cuda += """
__device__ inline unsigned rotr(unsigned x, int n) { return x >> n | x << (32 - n); }
KERNEL sha256(IN(unsigned char) messages, OUT(unsigned) digests, int n, int length) {
  int i = POS(x);
  if (i >= n) return;
  unsigned s[8], w[64];
  UNROLL for (int k = 0; k < 8; k++) s[k] = sha_start[k];
  for (int start = 0; start < length; start += 64) {
    const unsigned char *m = messages + i * length + start;
    UNROLL for (int t = 0; t < 16; t++)
      w[t] = (unsigned)m[4 * t] << 24 | m[4 * t + 1] << 16 | m[4 * t + 2] << 8 | m[4 * t + 3];
    UNROLL for (int t = 16; t < 64; t++) {
      unsigned p = w[t - 15], q = w[t - 2];
      w[t] = w[t - 16] + (rotr(p, 7) ^ rotr(p, 18) ^ p >> 3) + w[t - 7]
           + (rotr(q, 17) ^ rotr(q, 19) ^ q >> 10);
    }
    unsigned a = s[0], b = s[1], c = s[2], d = s[3], e = s[4], f = s[5], g = s[6], h = s[7];
    UNROLL for (int t = 0; t < 64; t++) {
      unsigned t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g))
                  + sha_rounds[t] + w[t];
      unsigned t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      h = g; g = f; f = e; e = d + t1; d = c; c = b; b = a; a = t1 + t2;
    }
    s[0] += a; s[1] += b; s[2] += c; s[3] += d; s[4] += e; s[5] += f; s[6] += g; s[7] += h;
  }
  UNROLL for (int k = 0; k < 8; k++) digests[8 * i + k] = s[k];
}"""

    def make(self, n):
        messages = integers(0, 256, n, 128, dtype=np.uint8)
        messages[:, self.length :] = list(b"\x80" + (8 * self.length).to_bytes(127 - self.length, "big"))
        return {"messages": messages, "digests": np.zeros((n, 8), U)}

    def drive(self, go, d):
        go(sha256, units(len(d.messages)), d.messages, d.digests)

    def loops(self, d):
        sha256_loops(d.messages, d.digests)

    def reference(self, d):
        return [
            np.array([np.frombuffer(hashlib.sha256(m[: self.length]).digest(), ">u4") for m in d.messages])
        ]
