"""A fast Fourier transform of each row of a complex matrix. One cube transforms one row in shared memory."""

import cmath

import numpy as np

import cubec
from cubec.lang import Comptime, MutTensor, Tensor, complex64, cube_pos, shared, sync_cube, unit_pos

UNITS = 128


@cubec.kernel(cube_dim=UNITS)
def fft_rows(
    x: Tensor[complex64, 2], out: MutTensor[complex64, 2], n: Comptime[int], inverse: Comptime[bool]
):
    """Stockham's form of the radix-2 transform, which leaves its result in order, with no bit reversal."""
    row, half = cube_pos(), n // 2
    source, target = shared(complex64, n), shared(complex64, n)
    for i in range(unit_pos(), n, UNITS):
        source[i] = x[row, i]
    sync_cube()

    # Each stage joins pairs of transforms of `size` points into transforms of twice as many.
    for stage in range(n.bit_length() - 1):
        size = 1 << stage
        for i in range(unit_pos(), half, UNITS):
            k = i % size
            twiddle = cmath.rect(1, (cmath.pi if inverse else -cmath.pi) * k / size)
            even, odd = source[i], twiddle * source[i + half]
            target[2 * i - k] = even + odd
            target[2 * i - k + size] = even - odd
        sync_cube()
        source, target = target, source  # The next stage reads what this one wrote.

    for i in range(unit_pos(), n, UNITS):
        out[row, i] = source[i] / n if inverse else source[i]


def fft(x, client, inverse=False):
    """As `np.fft.fft` or `np.fft.ifft`, for a matrix whose rows have a power of two of items, up to 2048."""
    rows, n = x.shape
    if n.bit_count() != 1:
        raise ValueError(f"a row has {n} items, which is not a power of two")
    out = client.array(np.full(x.shape, np.nan, np.complex64))
    fft_rows.launch(rows, client.array(x), out, n, inverse, client=client)
    return out.numpy()


if __name__ == "__main__":
    client = cubec.client()
    signals = np.random.default_rng(0).standard_normal((50, 2048), np.float32).view(np.complex64)
    spectra = fft(signals, client)
    np.testing.assert_allclose(spectra, np.fft.fft(signals), atol=1e-4)
    np.testing.assert_allclose(fft(spectra, client, inverse=True), signals, atol=1e-5)
    print(f"the transforms match NumPy on {client.name}")
