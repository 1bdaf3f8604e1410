"""Twelve programs on tiles, each beside the same algorithm in Triton: python -m benchmarks.tiles --help

A program is a module, which needs neither PyTorch nor Triton to be imported. It has:

- `CASES`, the sizes to time, by name, and `SMALL`, a size that needs no GPU;
- `TOLERANCE`, the error that rounding to `bf16` on the way may add to that of a result's own type;
- `inputs(draw, **size)` and `outputs(**size)`, the arguments and the shape and type of each result;
- `exact(xp, *inputs)`, the results from inputs of 64 bits, by NumPy or PyTorch;
- `candidates(**size)` and `launches(*inputs, *outputs, **candidate)`, for cubec;
- `triton_candidates` and `run_triton`, the same for Triton, and perhaps `OTHERS`, more peers by name.
"""

from importlib import import_module

CLASSIC = (
    "softmax",
    "layer_norm",
    "layer_norm_backward",
    "dropout",
    "cross_entropy",
    "matmul",
    "int4_matmul",
    "attention",
)
NAMES = (*CLASSIC, "convolution", "linear_attention", "embedding_bag", "quantize")


def program(name):
    return import_module(f"{__name__}.{name}")
