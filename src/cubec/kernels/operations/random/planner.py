"""`random_bits`, `random_uniform` and `random_normal`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cubec import lang
from cubec.clients import Client
from cubec.diagnostics import LaunchError
from cubec.kernels.framework.nesting import buffer, indices, launch_nested
from cubec.kernels.framework.operands import option_value
from cubec.kernels.framework.planning import FLOATS, Plan, Scalar, ceil_div
from cubec.kernels.operations.operation import Operation
from cubec.kernels.operations.random.kernels import Draw, draw_blocks
from cubec.lang.parameters.survey import Typed
from cubec.runtime.arrays import as_shape
from cubec.runtime.interop.registry import adapter_for
from cubec.runtime.readback import is_scalar_array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


_UNITS = 256


def _plan_random(plan: Plan, draw: Draw, wanted: Any, phase: int, *lengths: Any) -> None:
    """`phase` is the offset modulo 4."""
    dtype = plan.dtype(wanted)
    plan.check_dtype("dtype", dtype, ("uint32", "uint64") if draw is lang.random_bits else FLOATS)
    try:
        shape = as_shape(lengths)
    except (TypeError, ValueError) as error:
        raise plan.error(f"'shape' must be integers, none negative: {error}") from None
    out = plan.result(shape, dtype).flat()
    per_block = 2 if dtype.itemsize == 8 else 4
    skipped = phase % per_block
    is_aligned = not skipped and out.alignment >= per_block * dtype.itemsize
    seed, block = Scalar(0, "seed"), Scalar(1 if per_block == 4 else 2, "offset")
    numbers = Typed(lang.u64, seed), Typed(lang.u64, block), *indices(skipped)
    cubes = ceil_div(out.size + skipped, per_block * _UNITS) if out.size else 0
    args = buffer(out, writable=True), *numbers, draw, is_aligned
    launch_nested(plan, draw_blocks, cubes, args, units=_UNITS)


def _generator(name: str, draw: Draw, usual: Any, meaning: str) -> Any:
    operation = Operation(name, _plan_random, operands=())

    def generate(
        shape: int | Sequence[int],
        *,
        seed: int,
        offset: int = 0,
        dtype: DTypeLike = usual,
        out: Any = None,
        stream: object = None,
        client: Client | None = None,
    ) -> Any:
        if type(offset) is not int:
            offset = option_value(name, offset)
        # A seed in an array is read, and checked, at each run.
        is_unread = type(seed) is not int and is_scalar_array(seed)
        for argument, number in (("seed", 0 if is_unread else seed), ("offset", offset)):
            if (
                isinstance(number, bool)
                or not isinstance(number, int | np.integer)
                or not 0 <= number < 2**64
            ):
                raise LaunchError(
                    f"kernels.{name}: '{argument}' must be an integer from 0 to 2**64 - 1, not {number!r}"
                )
        if is_unread:
            call: dict[str, Any] = {"shape": shape, "seed": seed, "offset": offset, "dtype": dtype}
            call |= {"out": out, "stream": stream, "client": client}
            if (deferred := adapter_for(type(seed)).defer(seed, generate, call, shape, dtype)) is not None:
                return deferred
        lengths, start = shape if isinstance(shape, tuple | list) else (shape,), int(offset)
        options = draw, dtype, start % 4, *lengths
        return operation((out,), options, stream, client, (seed, start // 4, start // 2))

    generate.__name__ = generate.__qualname__ = name
    generate.__doc__ = f"{meaning} They are the seed's sequence from the value numbered `offset` on."
    return generate


random_bits = _generator("random_bits", lang.random_bits, np.uint32, "Random uint32 or uint64 words.")
random_uniform = _generator(
    "random_uniform", lang.random_uniform, np.float32, "Floats spread evenly over [0, 1)."
)
random_normal = _generator(
    "random_normal", lang.random_normal, np.float32, "Normal floats, of mean 0 and variance 1."
)
