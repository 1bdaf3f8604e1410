"""A transformer's operations beside PyTorch's: python benchmarks/transformer_ops.py cpu|cuda [--quick]

Each result is checked against a wider type. Work that is bound by memory goes round several sets of arrays,
which together are larger than the caches.
"""

import itertools
import sys
from functools import partial

import torch
from harness import print_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as by_torch

import cubec
from cubec import kernels
from cubec.tools.bench.arrays import TorchArrays
from cubec.tools.bench.comparing import OURS, Check, compare
from cubec.tools.bench.peers import Implementation
from cubec.tools.bench.timing import Effort, QueueTimer, Timer

bf16, f32, f64 = torch.bfloat16, torch.float32, torch.float64
TOLERANCES = {bf16: 2**-4, f32: 1e-4, f64: 1e-12}
CACHE_BYTES = 300 << 20
BACKENDS = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


class Bench:
    def __init__(self, device, shrink):
        self.device, self.shrink = device, shrink
        self.timer = QueueTimer(cubec.client(device)) if device == "cuda" else Timer()

    def normal(self, dtype, *shape):
        return torch.randn(shape, device=self.device).to(dtype)

    def copies(self, *arrays):
        count = max(CACHE_BYTES // self.shrink // sum(each.nbytes for each in arrays), 1)
        return [arrays, *([each.clone() for each in arrays] for _ in range(count - 1))]

    def row(self, name, dtype, runs):
        """Each run is a name, a function, its sets of equal arguments, and the exact result."""
        pairs = []
        for peer, function, sets, exact in runs:
            error = partial(TorchArrays(torch, self.device).error, exact=exact)
            check = Check(lambda run, error=error: error(run()), TOLERANCES[dtype])
            pairs.append((Implementation(peer, partial(call_next, function, itertools.cycle(sets))), check))
        return compare(name, pairs, self.timer, Effort(rounds=7, batch_seconds=0.01, extra_seconds=0.2))

    def attention(self, dtype, batch, heads, shared_heads, queries, keys):
        keys, queries = keys // self.shrink, -(-queries // self.shrink)
        q, k = (
            self.normal(dtype, batch, heads, queries, 128),
            self.normal(dtype, batch, shared_heads, keys, 128),
        )
        sets = self.copies(k, v := self.normal(dtype, *k.shape))
        exact = torch.stack([exact_attention(*each) for each in zip(q, k, v, strict=True)])
        peer = partial(by_torch, q, enable_gqa=heads != shared_heads)
        runs = [(OURS, partial(kernels.attention, q), sets, exact), ("PyTorch", peer, sets, exact)]
        return self.row(f"attention {name_of(dtype)}, batch {batch}, {queries} by {keys}", dtype, runs)

    def attention_backward(self):
        *given, dout = (self.normal(bf16, 4, 16, 4096 // self.shrink, 128) for _ in range(4))
        wide = [each[-1].double().requires_grad_() for each in given]
        exact = torch.cat(torch.autograd.grad(exact_attention(*wide), wide, dout[-1].double()))
        leaves = [each.requires_grad_() for each in given]
        outputs = {OURS: kernels.attention(*leaves)}
        for name, backend in BACKENDS.items():
            with sdpa_kernel(backend):
                outputs[name] = by_torch(*leaves)
        runs = {
            name: partial(torch.autograd.grad, y, leaves, dout, retain_graph=True)
            for name, y in outputs.items()
        }
        error = TorchArrays(torch, self.device).error
        check = Check(lambda run: error(torch.cat([each[-1] for each in run()]), exact), TOLERANCES[bf16])
        pairs = [(Implementation(*named), check) for named in runs.items()]
        return compare("attention's backward bf16", pairs, self.timer, Effort(rounds=7, batch_seconds=0.02))

    def matmul(self, dtype, m, n, k, weights=""):
        m, n, k = m if m <= 32 else m // self.shrink, n // self.shrink, k // self.shrink
        a, w = self.normal(dtype, m, k), self.normal(dtype, n, k).T
        sets, exact = self.copies(w), a.double() @ w.double()
        ours = OURS, partial(kernels.matmul, a), sets, exact
        if weights:
            packed, scales = kernels.quantize_int4(w)
            pairs = packed.reshape(len(scales), -1, n).double()
            rounded = (torch.cat([pairs % 16, pairs // 16], 1) - 8) * scales[:, None]
            held = self.copies(packed, scales)
            ours = OURS, partial(kernels.int4_matmul, a), held, a.double() @ rounded.reshape(-1, n)[:k]
        runs = [ours, ("PyTorch", partial(torch.matmul, a), sets, exact)]
        return self.row(f"matmul {name_of(dtype)} {m}x{n}x{k} {weights}", dtype, runs)

    def fp8_matmul(self):
        side, scale = 8192 // self.shrink, torch.full((), 0.5, device=self.device)
        a, b = (self.normal(torch.float8_e4m3fn, side, side) for _ in "ab")
        sets, exact = [(a, b.T)], a.double() @ b.T.double() / 4
        ours = partial(kernels.matmul, a_scale=scale, b_scale=scale, dtype=bf16)
        peer = partial(torch._scaled_mm, scale_a=scale, scale_b=scale, out_dtype=bf16)
        return self.row(
            f"matmul e4m3 {side}^3", bf16, [(OURS, ours, sets, exact), ("PyTorch", peer, sets, exact)]
        )


def call_next(function, arguments):
    return function(*next(arguments))


def name_of(dtype):
    return {bf16: "bf16", f32: "f32", f64: "f64"}[dtype]


def exact_attention(q, k, v):
    """Of one batch. The heads that share their keys go together."""
    rows = q.double().reshape(len(k), -1, q.shape[-1])
    return ((rows @ k.double().mT / q.shape[-1] ** 0.5).softmax(-1) @ v.double()).reshape(q.shape)


def on_cuda(bench):
    for batch, keys in itertools.product((1, 16), (8192, 32768)):
        yield bench.attention(bf16, batch, 32, 8, 1, keys)
    yield bench.attention(f32, 1, 16, 16, 4096, 4096)
    yield bench.fp8_matmul()
    yield bench.matmul(f64, 4096, 4096, 4096)
    for weights, rows in itertools.product(("", "int4"), (1, 8, 32)):
        yield bench.matmul(bf16, rows, 14336, 4096, weights)


def on_cpu(bench):
    yield bench.attention(f32, 1, 32, 8, 1, 8192)
    yield bench.matmul(f32, 1, 14336, 4096)
    yield bench.matmul(f32, 1, 4096, 14336)


if __name__ == "__main__":
    bench = Bench(sys.argv[1], 16 if "--quick" in sys.argv else 1)
    print_table("Beside PyTorch", {"cpu": on_cpu, "cuda": on_cuda}[bench.device](bench))
    if bench.device == "cuda":
        print_table("Backward", [bench.attention_backward()])
