"""Measures the worst error of each math function, and prints a Markdown table.

NumPy or the C library judges the results, in the next wider float. The exhaustive column of an op on a GPU
is judged by CUDA's own double functions, through CuPy. The exit status is 1 if a bound is broken.
"""

import argparse
import ctypes
import ctypes.util
import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, TypeVar

import mpmath
import numpy as np
from numpy.typing import NDArray

import cubec
from cubec import lang
from cubec.clients import Client
from cubec.ir import ops
from cubec.ir.core import OPS
from cubec.lang import Buffer, Comptime, MutBuffer, Vec, absolute_pos, bitcast, f32, u32

Floats = NDArray[Any]
T = TypeVar("T")
_LANES = "lanes"

DTYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
BOUNDS = {name: op.ulps for name, op in OPS.items() if issubclass(op, ops.MathOp)} | {"rem": 0}
FRONTEND_BOUNDS = {"log10": 1, "cbrt": 1, "erfc": 4, "gamma": 4, "lgamma": 2}
"""Of the functions of `cubec.lang` that are no ops."""
BINARY = ("pow", "powi", "hypot", "atan2", "rem")
LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant > 60
CUBE_DIM = 256


def _erf(x: Floats) -> Floats:
    if x.dtype == np.float64:
        return np.fromiter(map(math.erf, x.tolist()), np.float64, x.size)
    # Every term of this series is positive, so nothing cancels.
    near = np.clip(x, -6.5, 6.5)
    square, total = near * near, np.ones_like(x)
    for n in range(140, 0, -1):
        total = 1 + total * square / (n + 0.5)
    result = near * total * np.exp(-square) / np.sqrt(np.arctan(x.dtype.type(1)))
    return np.where(abs(x) >= 6.5, np.sign(x), result)


class _LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result to a Python float, unless its type is a subclass."""


def _from_c(name: str) -> Callable[[Floats], Floats]:
    def function(x: Floats) -> Floats:
        library = ctypes.CDLL(ctypes.util.find_library("m"))
        if x.dtype == np.float64:
            double = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((name, library))
            return np.fromiter(map(double, x.tolist()), np.float64, x.size)
        wide = ctypes.CFUNCTYPE(_LongDouble, ctypes.c_longdouble)((f"{name}l", library))
        return np.frombuffer(b"".join(map(wide, x.astype(np.float64).tolist())), np.longdouble)

    return function


_REFERENCES: dict[str, Callable[..., Floats]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "powi": np.power,
    "erf": _erf,
    "rem": np.fmod,
    "erfc": _from_c("erfc"),
    "gamma": _from_c("tgamma"),
    "lgamma": _from_c("lgamma"),
}


def reference(name: str, *arguments: Floats) -> Floats:
    wide: Any = np.float64 if arguments[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        # Adding -0 changes nothing but a signalling NaN, which C's pow and hypot treat apart.
        return (_REFERENCES.get(name) or getattr(np, name))(*(x.astype(wide) + -0.0 for x in arguments))


def ulp_errors(found: Floats, exact: Floats) -> Floats:
    """Infinite for a wrong sign, and for a zero, an infinity or a NaN that should be there and is not."""
    info = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        found = found.astype(exact.dtype)
        # Infinity counts as the step after the largest float.
        top = np.ldexp(exact.dtype.type(1), info.maxexp)
        held = np.clip(exact, -top, top)
        place = np.maximum(np.frexp(held)[1] - 1, info.minexp).clip(max=info.maxexp - 1) - info.nmant
        errors = np.ldexp(abs(np.clip(found, -top, top) - held), -place).astype(np.float64)
    missed = ((exact == 0) | np.isinf(exact)) & (found != exact)
    errors[missed | np.isnan(found) | (np.signbit(found) != np.signbit(exact))] = np.inf
    return np.where(np.isnan(exact), np.where(np.isnan(found), 0, np.inf), errors)


def errors_of(name: str, found: Floats, *arguments: Floats) -> Floats:
    """lgamma has roots among the negative numbers, where the last place is never taken below that of 1."""
    exact = reference(name, *arguments)
    errors = ulp_errors(found, exact)
    if name == "lgamma":
        near_root = (arguments[0] < 0) & (abs(exact) < 1)
        errors[near_root] = abs(found[near_root] - exact[near_root]) / np.finfo(found.dtype).eps
    return errors


@cubec.kernel(cube_dim=CUBE_DIM)
def _apply(
    x: Buffer[Vec[T, _LANES]], out: MutBuffer[Vec[T, _LANES]], function: Comptime[Any], lanes: Comptime[int]
) -> None:
    out.padded[absolute_pos()] = function(x.padded[absolute_pos()])


@cubec.kernel(cube_dim=CUBE_DIM)
def _sweep(out: MutBuffer[f32], first: u32, stride: u32, function: Comptime[Any]) -> None:
    out[absolute_pos()] = function(bitcast(u32(absolute_pos()) * stride + first, f32))


def load(client: Client, name: str, element: str, lanes: int = 1) -> Callable[..., Floats]:
    """The function on NumPy arrays, whose length the lanes must divide."""

    def item(lane: str) -> str:
        return f"vec<{lane}, {lanes}>" if lanes > 1 else lane

    inputs = {"x": element} | ({"y": "i32" if name == "powi" else element} if name in BINARY else {})
    text = f"""
        kernel @apply({"".join(f"%{x}s: buffer<{item(lane)}>, " for x, lane in inputs.items())}
                      %out: mut buffer<{item(element)}>) cube_dim({CUBE_DIM}) {{
          %i = absolute_pos
          {"; ".join(f"%{x} = load %{x}s[%i]" for x in inputs)}
          %result = {name} {", ".join(f"%{x}" for x in inputs)}
          store %out[%i], %result
        }}"""
    kernel: Any = _apply if name in FRONTEND_BOUNDS else client.kernel(cubec.parse(text))
    choices = (getattr(lang, name), lanes) if name in FRONTEND_BOUNDS else ()

    def apply(*arguments: Floats) -> Floats:
        out = client.array(np.full_like(arguments[0], -12345))
        kernel.launch(-(-out.size // (lanes * CUBE_DIM)), *map(client.array, arguments), out, *choices)
        results: Floats = out.numpy()
        return results

    return apply


def random_cases(name: str, dtype: Any, count: int) -> list[Floats]:
    """A quarter are random bits. The others lie where the function is neither trivial nor out of range."""
    rng, info, size = np.random.default_rng(0), np.finfo(dtype), count // 4

    def any_bits() -> Floats:
        return np.frombuffer(rng.bytes(size * info.bits // 8), dtype)

    def spread(low: int, high: int) -> Floats:
        """Either sign, and a size between these powers of two."""
        sizes: Floats = np.ldexp(rng.uniform(1, 2, size), rng.integers(low, high, size))
        return np.where(rng.choice([True, False], size), -sizes, sizes)

    def joined(*parts: Floats) -> Floats:
        return np.concatenate([part.astype(dtype) for part in parts])

    with np.errstate(all="ignore"):
        near_one = 1 + spread(-info.nmant - 1, 0)
        if name in ("pow", "powi"):
            x = joined(any_bits(), near_one, rng.uniform(0.5, 2, size), spread(-8, 8))
            # The exponents that give results of every size, up to overflow and down to zero.
            logs = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, x.size)
            y = np.nan_to_num(logs / np.log2(abs(x.astype(np.float64))))
            y[::3] *= rng.uniform(0, 0.05, y[::3].size)
            if name == "powi":
                return [x, y.clip(-(2**31), 2**31 - 1).astype(np.int32)]
            y = np.where(x < 0, y.round(), y).astype(dtype)
            y[: size // 2] = any_bits()[: size // 2]
            return [x, y]
        if name in BINARY:
            x = joined(
                any_bits(), any_bits(), spread(-3, 3), spread(info.minexp - info.nmant, info.minexp + 60)
            )
            ratios = np.concatenate([spread(-info.nmant - 4, 8), spread(-2, 2), spread(-60, 8)])
            return [x, joined(any_bits(), x[size:] * ratios)]
        wide = spread(-info.nmant - 3, 45 if name in ("sin", "cos", "tan", "asinh", "acosh") else 11)
        reach = 1 if name in ("asin", "acos", "atanh") else {"erfc": 28, "gamma": 40}.get(name, 4)
        return [
            joined(any_bits(), wide, near_one * rng.choice([-1, 1], size), rng.uniform(-reach, reach, size))
        ]


def special_values(dtype: Any) -> Floats:
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        1.5,
        2,
        3,
        whole + 1,
        2 * whole,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array([*sizes, *(-float(size) for size in sizes)], dtype)


def hard_cases(name: str, dtype: Any) -> list[Floats]:
    """Special values, and the floats round each place where a routine switches, cancels or overflows."""
    info = np.finfo(dtype)
    specials = special_values(dtype)
    if name in BINARY:
        firsts = np.concatenate([specials, _neighbours(np.array([1, -1, 0.5**0.5, 2**0.5], dtype), 2)])
        counts = [0, 1, 2, 3, 4, 5, 127, 255, 256, 257, 2047, 2**24 + 1, 10**9 + 7, 2**31 - 1]
        seconds = np.array([*counts, *(-n for n in counts), -(2**31)], np.int32) if name == "powi" else firsts
        return [np.repeat(firsts, seconds.size), np.tile(seconds, firsts.size)]
    least = info.minexp - info.nmant
    exponents = [0.5, 1.5, 2.5, info.nmant + 2, info.maxexp, info.maxexp + 1, -info.minexp, -least, 1 - least]
    places = [*exponents, *(exponent * math.log(2) for exponent in exponents)]
    places += [0.8125, 4, 6, 20, 0.5**0.5, 2**0.5, 1 - 0.5**0.5, 2**0.5 - 1]
    places += [2.0**n for n in (-info.nmant - 2, -info.nmant - 1, -info.nmant, info.nmant // 2, 17, 40, 64)]
    if name in ("sin", "cos", "tan"):
        places += [n * math.pi / 4 for n in range(1, 9)] + _nearest_to_quarter_turns(dtype)
    if name in FRONTEND_BOUNDS:
        places += [*range(1, 30), 2.4570247382208, 2.7476826467274, 35.04, 171.6243769563, 1e3, 1e10, 1e22]
        places += [4.085e36, 2.5599833278516e305 if dtype == np.float64 else 10.05]
    sizes = np.array(places, dtype)
    return [_neighbours(np.concatenate([specials, sizes, -sizes]), 2)]


def _neighbours(x: Floats, reach: int) -> Floats:
    bits = x.view(f"i{x.itemsize}")
    around: Floats = bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)
    return around.ravel().view(x.dtype)


@cache
def _nearest_to_quarter_turns(dtype: Any) -> list[float]:
    """For each exponent, the float closest to a multiple of pi/2: its significand is a convergent's."""
    info = np.finfo(dtype)
    with mpmath.workprec(1400):
        two_over_pi = Fraction(int(mpmath.ldexp(2 / mpmath.pi, 1300)), 1 << 1300)
    found = []
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        numerator, denominator = (two_over_pi * Fraction(2) ** exponent % 1).as_integer_ratio()
        earlier, best = 0, 1
        while (following := denominator // numerator * best + earlier) < 2 << info.nmant:
            earlier, best, numerator, denominator = best, following, denominator % numerator, numerator
        found.append(math.ldexp(best, exponent))
    return found


def all_cases(name: str, dtype: Any, count: int) -> list[Floats]:
    cases = zip(random_cases(name, dtype, count), hard_cases(name, dtype), strict=True)
    return [np.concatenate(parts) for parts in cases]


def sampled_error(
    routine: Callable[..., Floats], name: str, element: str, count: int
) -> tuple[float, list[float]]:
    """The worst error, and its arguments."""
    arguments = all_cases(name, DTYPES[element], count)
    errors = errors_of(name, routine(*arguments), *arguments)
    return errors.max(), [x[errors.argmax()].item() for x in arguments]


# The rules of ulp_errors. The error goes above the input's bits, so that one maximum keeps both.
_JUDGE = """
// CuPy compiles with subnormals flushed, which a plain conversion would do to them.
__device__ double widen(float x) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
}

extern "C" __global__ void judge(unsigned long long results, unsigned first, unsigned stride,
                                 unsigned long long *worst) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, bits = i * stride + first;
  double found = widen(((const float *)results)[i]), exact = FUNCTION(widen(__uint_as_float(bits)));
  double top = ldexp(1.0, 128), held = fmin(fmax(exact, -top), top);
  int place = min(max(ilogb(held), -126), 127) - 23;
  float error = (float)ldexp(fabs(fmin(fmax(found, -top), top) - held), -place);
  bool missed = (exact == 0 || isinf(exact)) && found != exact;
  bool flipped = (__double_as_longlong(found) ^ __double_as_longlong(exact)) < 0;
  bool wrong = isnan(exact) ? !isnan(found) : missed || flipped || isnan(found);
  unsigned error_bits = wrong ? 0x7F800000u : isnan(exact) ? 0u : __float_as_uint(error);
  if (error_bits > *(volatile unsigned long long *)worst >> 32)
    atomicMax(worst, (unsigned long long)error_bits << 32 | bits);
}"""


def _judge_on_gpu(name: str, results: Any, first: int, stride: int) -> tuple[float, float]:
    import cupy

    # Errors below half an ULP can rise with every input, and then every thread would queue for the atomic.
    worst = cupy.asarray(np.array([0, 0.5], np.float32).view(np.uint64))
    judge = cupy.RawKernel(_JUDGE.replace("FUNCTION", name), "judge")
    arguments = (np.uint64(results.address), np.uint32(first), np.uint32(stride), worst)
    judge((results.size // CUBE_DIM,), (CUBE_DIM,), arguments)
    x, error = worst.get().view(np.float32).tolist()
    return error, x


def _judge_on_host(name: str, results: Any, first: int, stride: int) -> tuple[float, float]:
    x = (np.arange(results.size, dtype=np.uint32) * np.uint32(stride) + np.uint32(first)).view(np.float32)
    errors = errors_of(name, results.numpy(), x)
    return errors.max(), x[errors.argmax()].item()


def swept_error(client: Client, name: str, stride: int) -> tuple[float, list[float]]:
    """The worst error over every `stride`th f32, and its argument. The last chunk may wrap round."""
    on_gpu = client.name.startswith("cuda") and name in BOUNDS
    judge = _judge_on_gpu if on_gpu else _judge_on_host
    cubes = min(1 << 20 if on_gpu else 1 << 10, -(-(1 << 32) // (stride * CUBE_DIM)))
    results = client.zeros(cubes * CUBE_DIM, np.float32)
    worst = []
    for first in range(0, 1 << 32, results.size * stride):
        _sweep.launch(cubes, results, first, stride, getattr(lang, name))
        client.sync()
        worst.append(judge(name, results, first, stride))
    error, x = max(worst)
    return error, [x]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="all of them by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--exhaustive", action="store_true", help="add a column for all 2^32 inputs of f32")
    parser.add_argument("--stride", type=int, default=1, help="with --exhaustive, take every Nth input")
    parser.add_argument("--where", action="store_true", help="show the arguments of each worst error")
    options = parser.parse_args(argv)
    bounds = BOUNDS | FRONTEND_BOUNDS
    if unknown := set(options.functions) - set(bounds):
        parser.error(f"no such function: {', '.join(sorted(unknown))}")
    if not LONG_DOUBLE_IS_WIDER:
        parser.error("this machine has no float wider than f64 to judge by")
    client = cubec.client(options.device)

    swept = "f32, all inputs" if options.stride == 1 else f"f32, one input in {options.stride}"
    titles = ["Function", "Bound", "f32, sampled", "f64, sampled", *[swept] * options.exhaustive]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    broken = False
    for name in options.functions or bounds:
        results = [
            sampled_error(load(client, name, element), name, element, options.samples) for element in DTYPES
        ]
        if options.exhaustive and name not in BINARY:
            results.append(swept_error(client, name, options.stride))
        cells = [f"`{name}`", str(bounds[name])]
        for error, arguments in results:
            over = error > bounds[name]
            broken |= over
            cells.append(f"{error:.2f}" + f" at {arguments}" * bool(over or options.where))
        print(f"| {' | '.join(cells + [''] * (len(titles) - len(cells)))} |", flush=True)
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
