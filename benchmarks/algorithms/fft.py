"""Stockham's FFT of radix 2, on one long complex signal, with a launch for each stage."""

import numpy as np
from algorithms.common import Program, U, kernel, parallel, prange, uniform

from cubec import units
from cubec.lang import Buffer, MutBuffer, absolute_pos, complex64, i32


@kernel(256)
def fft_stage(src: Buffer[complex64], twiddles: Buffer[complex64], dst: MutBuffer[complex64], span: i32):
    i, half = absolute_pos(), len(src) // 2
    if i < half:
        k = i % span
        a, turned = src[i], src[i + half] * twiddles[span + k]
        at = i // span * 2 * span + k
        dst[at], dst[at + span] = a + turned, a - turned


@parallel
def fft_stage_loops(src, twiddles, dst, span):
    half = len(src) // 2
    for block in prange(half // 512):
        first = np.int64(block) * 512
        if span < 16:  # Runs this short are not worth a loop each.
            for i in range(first, first + 512):
                k = i & (span - 1)
                a, turned = src[U(i)], src[U(i + half)] * twiddles[U(span + k)]
                dst[U(2 * i - k)], dst[U(2 * i - k + span)] = a + turned, a - turned
        else:
            run = min(span, 512)
            for i in range(first, first + 512, run):
                k = i & (span - 1)
                left, right, w = src[i:], src[i + half :], twiddles[span + k :]
                sums, differences = dst[2 * i - k :], dst[2 * i - k + span :]
                for j in range(run):
                    a, turned = left[j], right[j] * w[j]
                    sums[j], differences[j] = a + turned, a - turned


class Fft(Program):
    sizes = (11,), (20,), (23,)
    outputs = ("spectrum",)
    cuda = """
KERNEL fft_stage(IN(float2) src, IN(float2) twiddles, OUT(float2) dst, int span, int n) {
  int i = POS(x), half = n / 2;
  if (i >= half) return;
  int k = i % span, at = i / span * 2 * span + k;
  float2 a = src[i], b = src[i + half], w = twiddles[span + k];
  float2 turned = make_float2(b.x * w.x - b.y * w.y, b.x * w.y + b.y * w.x);
  dst[at] = make_float2(a.x + turned.x, a.y + turned.y);
  dst[at + span] = make_float2(a.x - turned.x, a.y - turned.y);
}"""

    def make(self, bits):
        """A stage's twiddle factors start at its span."""
        signal = uniform(1 << bits, 2, low=-1).view(np.complex64).ravel()
        angles = np.concatenate([[0], *(-np.pi * np.arange(1 << s) / (1 << s) for s in range(bits))])
        twiddles = np.exp(1j * angles).astype(np.complex64)
        spectrum = np.full_like(signal, np.nan)
        return {"signal": signal, "twiddles": twiddles, "spectrum": spectrum, "scratch": spectrum.copy()}

    def stages(self, d):
        """Each one's source, destination and span. The last writes the spectrum."""
        src, bits = d.signal, len(d.signal).bit_length() - 1
        for stage in range(bits):
            dst = d.spectrum if (bits - stage) % 2 else d.scratch
            yield src, dst, 1 << stage
            src = dst

    def drive(self, go, d):
        for src, dst, span in self.stages(d):
            go(fft_stage, units(len(src) // 2), src, d.twiddles, dst, span, lengths=[len(src)])

    def loops(self, d):
        for src, dst, span in self.stages(d):
            fft_stage_loops(src, d.twiddles, dst, span)

    def reference(self, d):
        return [np.fft.fft(d.signal.astype(complex))]
