"""The host's time for a small call of the library on tensors: python benchmarks/library_calls.py cpu|cuda"""

import sys

import torch
from harness import USUAL, compare, print_table
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import cubec
from cubec import kernels
from cubec.tools.bench.comparing import Check
from cubec.tools.bench.timing import Timer

CALLS = 1000
"""In a run, so that a table's milliseconds are the microseconds of one call."""
FIRST_KEYS = 24


def row(name, ours, theirs, sync):
    """Each takes the number of the call, and gives a tensor."""

    def repeated(call):
        def run():
            for number in range(CALLS):
                result = call(number)
            return result

        return run

    exact = theirs(CALLS - 1).double()
    check = Check(lambda run: ((run() - exact).abs().max() / exact.abs().max()).item(), 2**-5)
    runs = {"cubec": repeated(ours), "PyTorch": repeated(theirs)}
    return compare(name, runs, check, USUAL._replace(batches=2), Timer(sync))


def rows(device):
    dtype, width = (torch.bfloat16, 256) if device == "cuda" else (torch.float32, 32)
    sync = cubec.client(device).sync

    def randn(*shape):
        return torch.randn(shape, device=device, dtype=dtype)

    x, matrix, vector = randn(4, width), randn(width, width), randn(width)
    shape, transposed = (width,), matrix.T
    yield row("silu", lambda _: kernels.silu(x), lambda _: functional.silu(x), sync)
    yield row("sum", lambda _: kernels.sum(x, 1), lambda _: torch.sum(x, 1), sync)
    yield row("softmax", lambda _: kernels.softmax(x), lambda _: functional.softmax(x, -1), sync)
    yield row(
        "rms_norm",
        lambda _: kernels.rms_norm(x, vector),
        lambda _: functional.rms_norm(x, shape, vector),
        sync,
    )
    yield row("matmul", lambda _: kernels.matmul(x, transposed), lambda _: torch.matmul(x, transposed), sync)

    def attending(attend, keys):
        return lambda number: attend(query, keys[number], keys[number])

    # Each call of the second has a length that no call before it in the run had, as in a model of one layer.
    depth = width // 4
    query, cache = randn(1, 1, 1, depth), randn(1, 1, FIRST_KEYS + CALLS, depth)
    growing = [cache[:, :, : FIRST_KEYS + number] for number in range(CALLS)]
    for name, keys in {"attention": growing[:1] * CALLS, "attention, with a new length": growing}.items():
        peers = kernels.attention, functional.scaled_dot_product_attention
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN would build a plan for each length.
            yield row(name, *(attending(attend, keys) for attend in peers), sync)

    def training(norm):
        return lambda _: torch.autograd.grad(norm(leaf), leaf, x)[0]

    leaf = randn(4, width).requires_grad_()
    norms = (lambda x: kernels.rms_norm(x, vector), lambda x: functional.rms_norm(x, shape, vector))
    yield row("rms_norm and its gradient", *map(training, norms), sync)


if __name__ == "__main__":
    print_table("1,000 calls", rows(sys.argv[1]))
