"""Has the driver encode tensor maps. A cache that grows needs new ones at each call, so this uses ctypes."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

from cubec.runtime.cuda.driver import driver, driver_function
from cubec.types import parse_type, size_of

_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_POINTER, _ENUM = ctypes.c_void_p, ctypes.c_int
_ENCODE = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _ENUM, ctypes.c_uint32, *[_POINTER] * 5, *[_ENUM] * 4)
_Room = ctypes.c_char * (_MAP_BYTES + _MAP_ALIGNMENT)

MapEncoder = Callable[[int, Sequence[int], Sequence[int]], tuple[int, bytes]]
"""Takes an address, a shape, and strides in bytes. It gives the driver's status and the map."""


@lru_cache(maxsize=256)
def map_encoder(element: str, tile: tuple[int, ...], swizzle: int) -> MapEncoder:
    """The driver counts axes from the innermost, and takes no stride for that one."""
    api, rank = driver(), len(tile)
    encode = ctypes.cast(driver_function("cuTensorMapEncodeTiled"), _ENCODE)
    bits, swizzled = 8 * size_of(parse_type(element), 32), f"{swizzle}B" if swizzle else "NONE"
    data_type = int(getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{bits}"))
    settings = [
        struct.pack(f"={rank}I", *reversed(tile)),
        struct.pack(f"={rank}I", *[1] * rank),
        int(api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        int(getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzled}")),
        int(api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
        int(api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    ]
    pack = struct.Struct(f"={rank}Q").pack

    def encoded(address: int, shape: Sequence[int], strides: Sequence[int]) -> tuple[int, bytes]:
        start = ctypes.addressof(room := _Room())
        skip = -start % _MAP_ALIGNMENT
        lengths, steps = pack(*shape[::-1]), pack(*strides[-2::-1], 0)
        status = encode(start + skip, data_type, rank, address, lengths, steps, *settings)
        return status, room.raw[skip : skip + _MAP_BYTES]

    return encoded
