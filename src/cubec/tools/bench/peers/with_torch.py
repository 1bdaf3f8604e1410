"""PyTorch in eager mode, with `out=` wherever it takes one. On CUDA it reaches cuBLAS and cuDNN."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from cubec.tools.bench import cases
from cubec.tools.bench.peers import Implementation

TITLE, VERSION = "PyTorch", str(torch.__version__)

_ATTENTIONS = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def prepare(device: str) -> None:
    if device.startswith("cuda"):
        if not torch.cuda.is_available():
            raise ImportError(f"PyTorch {VERSION} cannot use CUDA")
        torch.cuda.set_device(torch.device(device).index or 0)
    torch.set_float32_matmul_precision("highest")


def implementations(case: cases.BenchmarkCase, *operands: Any, out: Any) -> Iterator[Implementation]:
    x, *others = map(torch.as_tensor, operands)
    out = torch.as_tensor(out)
    match case:
        case cases.Matmul(bias_gelu=True):
            b, bias = others
            weight = b.T
            yield Implementation("gelu(linear)", lambda: functional.gelu(functional.linear(x, weight, bias)))
            if x.is_cuda:  # One kernel, whose GELU is the approximation by tanh.
                yield Implementation(
                    "cuBLASLt, fused", lambda: torch._addmm_activation(bias, x, b, use_gelu=True)
                )
        case cases.Matmul():
            yield Implementation("cuBLAS" if x.is_cuda else TITLE, partial(torch.matmul, x, *others, out=out))
        case cases.Attention(causal=causal):
            for name, backend in _ATTENTIONS.items():
                yield Implementation(name, partial(_attention, backend, x, *others, causal=causal))
        case cases.ArraySum():
            yield Implementation(TITLE, partial(torch.sum, x, 0, out=out))
        case cases.Gelu():
            yield Implementation(TITLE, partial(functional.gelu, x, out=out))
        case cases.Softmax():
            yield Implementation(TITLE, partial(torch.softmax, x, -1, out=out))
        case cases.LayerNorm():
            yield Implementation(
                TITLE, partial(functional.layer_norm, x, x.shape[-1:], *others, cases.EPSILON)
            )
        case cases.Transpose():
            yield Implementation(TITLE, partial(out.copy_, x.T))
        case cases.Scan():
            yield Implementation(TITLE, partial(torch.cumsum, x, 0, out=out))
        case cases.Histogram():
            yield Implementation(TITLE, partial(torch.bincount, x, minlength=cases.BINS))


def _attention(backend: Any, *operands: Any, causal: bool) -> Any:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(*operands, is_causal=causal)
